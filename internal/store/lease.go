package store

import (
	"context"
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
	queues, completed, errored := tallyColumns(r.Tally)
	return document[model.Heartbeat](ctx, s, db, `select @._heartbeat($1, $2, $3, $4, $5, $6, $7)::text`,
		lease, Version, queues, completed, errored, r.WaitingKinds, r.MaxConns)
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

// Leave ends a lease. Unless it is known to hold no job, its jobs are given back.
func (s Schema) Leave(ctx context.Context, db DB, lease int64, holdsNothing bool, t model.Tally) error {
	queues, completed, errored := tallyColumns(t)
	return s.exec(ctx, db, `select @._leave($1, $2, $3, $4, $5)`, lease, holdsNothing, queues, completed, errored)
}

func tallyColumns(t model.Tally) (queues []string, completed, errored []int64) {
	for queue, n := range t {
		queues, completed, errored = append(queues, queue), append(completed, n.Completed), append(errored, n.Errored)
	}
	return queues, completed, errored
}

// Upkeep rescues, expires and prunes. Given a lease, it also reviews the schedules, of
// which that pool declares the named ones. It prunes only jobs whose retention has ended
// since prunedAt, or all of them if that is zero.
func (s Schema) Upkeep(ctx context.Context, db DB, lease int64, declared []string, prunedAt time.Time) (model.Upkeep, error) {
	return document[model.Upkeep](ctx, s, db, `select @._upkeep($1, coalesce($2::text[], '{}'), coalesce($3::timestamptz, '-infinity'))::text`,
		lease, declared, nullTime(prunedAt))
}
