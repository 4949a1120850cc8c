package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
)

// CreateLease creates a pool's lease, and returns when the pool started. A pool that
// joins again passes that time as since, so that it does not pass for a newer deploy.
func (s Schema) CreateLease(ctx context.Context, db DB, lease int64, spec model.LeaseSpec, since time.Time) (time.Time, error) {
	return document[time.Time](ctx, s, db, `select to_json(@._utc(@._create_lease($1, $2::text::jsonb, $3)))::text`,
		lease, toJSON(spec), nullTime(since))
}

// Heartbeat renews a lease, if it is still alive.
func (s Schema) Heartbeat(ctx context.Context, db DB, lease int64, r model.Report) (model.Heartbeat, error) {
	return document[model.Heartbeat](ctx, s, db, `select @._heartbeat($1, $2, $3, $4::text::jsonb, $5, $6)::text`,
		lease, Version, r.Number, tallyJSON(r.Tally), r.WaitingKinds, r.MaxConns)
}

// Reconcile moves a lease to a new epoch, and gives back its jobs other than those that
// the pool holds. It reports false if some of them were locked.
func (s Schema) Reconcile(ctx context.Context, db DB, lease int64, epoch int32, held []model.Attempt) (bool, error) {
	ids, tokens := make([]int64, len(held)), make([]int64, len(held))
	for i, a := range held {
		ids[i], tokens[i] = a.JobID, a.Token
	}
	return value[bool](ctx, s, db, `select @._reconcile($1, $2, $3, $4)`, lease, epoch, ids, tokens)
}

// Leave ends a lease. Unless it is known to hold no job, its jobs are given back. The
// tally gains the counts of the last heartbeat's report, unless it has them, and then those since.
func (s Schema) Leave(ctx context.Context, db DB, lease int64, holdsNothing bool, last model.Report, since model.Tally) error {
	return s.exec(ctx, db, `select @._leave($1, $2, $3, $4::text::jsonb, $5::text::jsonb)`,
		lease, holdsNothing, last.Number, tallyJSON(last.Tally), tallyJSON(since))
}

func tallyJSON(t model.Tally) string { return toJSON(slices.Collect(maps.Values(t))) }

// FindQueues lists the queues that have waiting jobs.
func (s Schema) FindQueues(ctx context.Context, db DB) ([]string, error) {
	return document[[]string](ctx, s, db, `select @._find_queues()::text`)
}

// AdoptQueues makes the retention of the pools that work [model.AnyQueue] apply to these queues.
func (s Schema) AdoptQueues(ctx context.Context, db DB, queues []string) error {
	return s.exec(ctx, db, `select @._adopt_queues($1)`, queues)
}

// Upkeep rescues, expires and prunes. Given a lease, it also reviews the schedules, of
// which that pool declares the named ones. It prunes only jobs whose retention has ended
// since prunedAt, or all of them if that is zero.
func (s Schema) Upkeep(ctx context.Context, db DB, lease int64, declared []string, prunedAt time.Time) (model.Upkeep, error) {
	return document[model.Upkeep](ctx, s, db, `select @._upkeep($1, coalesce($2::text[], '{}'), coalesce($3::timestamptz, '-infinity'))::text`,
		lease, declared, nullTime(prunedAt))
}
