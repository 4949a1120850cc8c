package store

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"time"

	"github.com/queue/queue/internal/model"
)

const selectClaimed = `select id, queue, kind, grp, priority, attempt, max_attempts, run_at, created_at, payload,
	metadata, extra, row_id, trailer from `

// Claim starts an attempt on due jobs of several queues. Only with classify is it sure
// to notice a queue that has grouped jobs.
func (s Schema) Claim(ctx context.Context, conn Conn, c model.Claimer, requests []model.ClaimRequest, classify bool) (model.Claim, error) {
	var (
		queues            []string
		jobs, first, last []int32
		from              positionColumns
	)
	for _, r := range requests {
		queues, jobs = append(queues, r.Queue), append(jobs, int32(r.Jobs))
		first = append(first, int32(len(from.ids)+1))
		from.add(r.From)
		last = append(last, int32(len(from.ids)))
	}
	token := rand.Int64()
	return s.claim(ctx, conn, token, `@._claim(@._new_claimer($1, $2, $3, $4, $5, $6), $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)`,
		c.Lease, c.Epoch, token, c.Kinds, c.TxKinds, nullMicros(c.Linger), c.Connections, c.Horizon.Microseconds(), classify,
		queues, jobs, first, last, from.priorities, from.times, from.ids)
}

// ClaimFair is Claim for one queue that has limits or grouped jobs.
func (s Schema) ClaimFair(ctx context.Context, conn Conn, c model.Claimer, r model.ClaimRequest) (model.Claim, error) {
	var from positionColumns
	from.add(r.From)
	token := rand.Int64()
	return s.claim(ctx, conn, token, `@._claim_fair(@._new_claimer($1, $2, $3, $4, $5, $6), $7, $8, $9, $10, $11, $12, $13)`,
		c.Lease, c.Epoch, token, c.Kinds, c.TxKinds, nullMicros(c.Linger), c.Connections, c.Horizon.Microseconds(),
		r.Queue, r.Jobs, from.priorities, from.times, from.ids)
}

// Pull claims from the head of a queue and, if it takes any job, creates the lease too.
func (s Schema) Pull(ctx context.Context, conn Conn, lease int64, spec model.LeaseSpec, queue string, jobs int, horizon time.Duration) (model.Claim, error) {
	token := rand.Int64()
	return s.claim(ctx, conn, token, `@._pull($1, $2, $3::text::jsonb, $4, $5, $6, $7)`,
		lease, token, toJSON(spec), Version, queue, jobs, horizon.Microseconds())
}

// FindBehind returns, for each position that has a job to claim behind it, where that job is.
func (s Schema) FindBehind(ctx context.Context, db DB, queue string, kinds []string, positions []model.Position) ([]model.Position, error) {
	var c positionColumns
	c.add(positions)
	return document[[]model.Position](ctx, s, db, `select @._find_behind($1, $2, $3, $4, $5)::text`, queue, kinds, c.priorities, c.times, c.ids)
}

// QueuesWithWork returns those of the queues that are not paused and have a job that is due within the horizon.
func (s Schema) QueuesWithWork(ctx context.Context, db DB, queues []string, horizon time.Duration) ([]string, error) {
	return document[[]string](ctx, s, db, `select @._queues_with_work($1, $2)::text`, queues, horizon.Microseconds())
}

func nullMicros(d *time.Duration) *int64 {
	if d == nil {
		return nil
	}
	return new(d.Microseconds())
}

type positionColumns struct {
	priorities []int16
	times      []time.Time
	ids        []int64
}

func (c *positionColumns) add(positions []model.Position) {
	for _, p := range positions {
		c.priorities, c.times, c.ids = append(c.priorities, int16(p.Priority)), append(c.times, p.AfterAt), append(c.ids, p.AfterID)
	}
}

// claim calls a routine that returns rows of the SQL type _claimed.
func (s Schema) claim(ctx context.Context, conn Conn, token int64, call string, args ...any) (model.Claim, error) {
	rows, err := conn.Query(ctx, s.sql(selectClaimed+call), args...)
	if err != nil {
		return model.Claim{}, s.explain(err)
	}
	defer rows.Close()
	var (
		claim model.Claim
		row   claimedRow
	)
	fields := row.fields()
	for rows.Next() {
		if trailer := rows.RawValues()[len(fields)-1]; trailer != nil {
			err = json.Unmarshal(trailer, &claim)
		} else if err = rows.Scan(fields...); err == nil {
			var job *model.Claimed
			job, err = row.job(token)
			claim.Jobs = append(claim.Jobs, job)
		}
		if err != nil {
			return model.Claim{}, err
		}
	}
	if err := rows.Err(); err != nil {
		return model.Claim{}, s.explain(err)
	}
	for _, job := range claim.Jobs {
		job.StartedAt = claim.Now
	}
	return claim, nil
}

// claimedRow is a row of _claimed.
type claimedRow struct {
	attempt                  model.Attempt
	queue, kind, group       repeatedText
	priority                 int16
	number, maxAttempts      int32
	runAt, createdAt         int64
	payload, metadata, extra []byte
}

// repeatedText is a column that is mostly the same from row to row, and is then not copied again.
type repeatedText string

func (t *repeatedText) ScanBytes(v []byte) error {
	if string(*t) != string(v) {
		*t = repeatedText(v)
	}
	return nil
}

func (r *claimedRow) fields() []any {
	return []any{&r.attempt.JobID, &r.queue, &r.kind, &r.group, &r.priority, &r.number, &r.maxAttempts, &r.runAt, &r.createdAt,
		&r.payload, &r.metadata, &r.extra, &r.attempt.Row, nil}
}

func (r *claimedRow) job(token int64) (*model.Claimed, error) {
	r.attempt.Token = token
	job := &model.Claimed{
		Attempt: r.attempt, Kind: string(r.kind), Queue: string(r.queue), Group: string(r.group), Priority: int(r.priority),
		AttemptNumber: int(r.number), MaxAttempts: int(r.maxAttempts), Payload: r.payload,
		RunAt: time.UnixMicro(r.runAt).UTC(), CreatedAt: time.UnixMicro(r.createdAt).UTC(),
	}
	if r.metadata != nil || r.extra != nil {
		job.Extra = new(model.Info)
	}
	if r.metadata != nil {
		if err := json.Unmarshal(r.metadata, &job.Extra.Metadata); err != nil {
			return nil, err
		}
		model.ReadMetadata(job.Extra)
	}
	if r.extra == nil {
		return job, nil
	}
	// Progress is a user's JSON. It travels as a string, so that nothing in it can spoil the rest.
	extra := struct {
		*model.Info
		Progress *string `json:"progress"`
		MaxBatch int     `json:"max_batch"`
		HasSteps bool    `json:"has_steps"`
	}{Info: job.Extra}
	err := json.Unmarshal(r.extra, &extra)
	job.MaxBatch, job.HasSteps = extra.MaxBatch, extra.HasSteps
	if extra.Progress != nil {
		job.Extra.Progress = json.RawMessage(*extra.Progress)
	}
	return job, err
}
