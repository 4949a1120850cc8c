package store

import (
	"context"

	"github.com/queue/queue/internal/model"
)

// Action is a way to steer jobs: the name of its routine.
type Action string

// The actions.
const (
	CancelJobs Action = "_cancel_jobs"
	RetryJobs  Action = "_retry_jobs"
	DeleteJobs Action = "_delete_jobs"
)

// SteerIDs applies an action to those of the jobs that it can change, and returns how many.
func (s Schema) SteerIDs(ctx context.Context, db DB, action Action, ids []int64) (int64, error) {
	return value[int64](ctx, s, db, `select @.`+string(action)+`($1::bigint[], null)`, ids)
}

// Steer applies an action to the jobs that match f, which must name its states,
// in one statement, and returns how many changed.
func (s Schema) Steer(ctx context.Context, db DB, action Action, f model.Filter) (int64, error) {
	return value[int64](ctx, s, db, `select @.`+string(action)+`(@._matching_ids($1::text::jsonb), $2::text[]) where @._require_utf8()`,
		filterJSON(f), stateNames(f.States))
}
