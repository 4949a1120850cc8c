package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Verdict is how an attempt ended. The SQL function settle says what each does.
type Verdict string

// The verdicts that a worker can reach.
const (
	Complete Verdict = "complete"
	Retry    Verdict = "retry"
	Fail     Verdict = "fail"
	Snooze   Verdict = "snooze"
	Release  Verdict = "release"
)

// Failure is why an attempt failed. Its text must be Storable.
type Failure struct {
	Message string `json:"message"`
	Stack   string `json:"stack,omitzero"`
}

// Outcome is the end of one attempt.
type Outcome struct {
	Job     *Job
	Verdict Verdict
	Delay   time.Duration // for Retry and Snooze
	Failure *Failure
	Result  string
}

// Record stores outcomes, but for those whose rows someone has locked; it
// returns their ids. An outcome whose attempt has lost the job is dropped.
func (s Schema) Record(ctx context.Context, db DB, lease int64, keep time.Duration, outcomes []Outcome) (locked []int64, err error) {
	doneIDs, doneTokens := make([]int64, 0, len(outcomes)), make([]int64, 0, len(outcomes))
	places := make([]pgtype.TID, 0, len(outcomes))
	ids, tokens, delays := []int64{}, []int64{}, []int64{}
	var verdicts, failures, results []string
	for _, o := range outcomes {
		if o.Verdict == Complete && o.Result == "" {
			doneIDs, doneTokens = append(doneIDs, o.Job.ID), append(doneTokens, o.Job.Token)
			places = append(places, o.Job.Place)
			continue
		}
		delay := int64(-1)
		if o.Verdict == Retry || o.Verdict == Snooze {
			delay = o.Delay.Microseconds()
		}
		var failure []byte
		if o.Failure != nil {
			failure, _ = json.Marshal(o.Failure) // two strings cannot fail
		}
		ids, tokens, delays = append(ids, o.Job.ID), append(tokens, o.Job.Token), append(delays, delay)
		verdicts, failures, results = append(verdicts, string(o.Verdict)), append(failures, string(failure)), append(results, o.Result)
	}
	return value[[]int64](ctx, s, db, `select @.record($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		lease, keep.Microseconds(), doneIDs, doneTokens, places, ids, tokens, verdicts, delays, failures, results)
}
