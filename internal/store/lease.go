package store

import (
	"context"
	"encoding/json"
	"time"
)

// Member describes a pool or a pull to the others.
type Member struct {
	Process  string
	Queues   map[string]int
	Kinds    []string
	Duration time.Duration // of its lease
	Keep     time.Duration // its retention
	Pull     bool
}

// Join creates a lease. A member that joins again passes the time of its first
// lease, which is returned, so that it does not pass for a newer deploy.
func (s Schema) Join(ctx context.Context, db DB, lease int64, m Member, since time.Time) (time.Time, error) {
	queues, err := json.Marshal(m.Queues)
	if err != nil {
		return since, err
	}
	return document[time.Time](ctx, s, db, `
		insert into @.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values ($1, coalesce($2, now()), clock_timestamp() + @.micros($3), @.micros($3), @.micros($4), $5, $6, $7::text::jsonb, $8)
		returning to_json(@.utc(started_at))::text`,
		lease, nullTime(since), m.Duration.Microseconds(), m.Keep.Microseconds(), m.Pull, m.Process, string(queues), m.Kinds)
}

// Tally counts ended attempts by queue.
type Tally map[string]struct{ Completed, Errored int64 }

// Add adds to a queue's counts.
func (t *Tally) Add(queue string, completed, errored int64) {
	if *t == nil {
		*t = Tally{}
	}
	n := (*t)[queue]
	n.Completed, n.Errored = n.Completed+completed, n.Errored+errored
	(*t)[queue] = n
}

func (t Tally) columns() (queues []string, completed, errored []int64) {
	for queue, n := range t {
		queues, completed, errored = append(queues, queue), append(completed, n.Completed), append(errored, n.Errored)
	}
	return queues, completed, errored
}

// Heartbeat renews a lease, if it is still alive, and returns the ids, in order,
// of its jobs that someone has cancelled.
func (s Schema) Heartbeat(ctx context.Context, db DB, lease int64, t Tally) (cancelled []int64, alive bool, err error) {
	queues, completed, errored := t.columns()
	cancelled, err = value[[]int64](ctx, s, db, `select @.heartbeat($1, $2, $3, $4)`, lease, queues, completed, errored)
	return cancelled, cancelled != nil, err
}

// Reconcile moves a lease to a new epoch and releases its jobs other than those
// held. It reports false if some were locked.
func (s Schema) Reconcile(ctx context.Context, db DB, lease int64, epoch int32, heldIDs, heldTokens []int64) (bool, error) {
	return value[bool](ctx, s, db, `select @.reconcile($1, $2, $3, $4)`, lease, epoch, heldIDs, heldTokens)
}

// Leave ends a lease and, unless it is known to be settled, releases its jobs.
func (s Schema) Leave(ctx context.Context, db DB, lease int64, settled bool, t Tally) error {
	queues, completed, errored := t.columns()
	return s.exec(ctx, db, `select @.leave($1, $2, $3, $4, $5)`, lease, settled, queues, completed, errored)
}

// Upkeep is what one round of maintenance found.
type Upkeep struct {
	Now       time.Time `json:"now"`
	Rescued   int       `json:"rescued"`
	PrunedTo  time.Time `json:"pruned_to"`
	More      bool      `json:"more"`    // a step reached its bound
	Overdue   bool      `json:"overdue"` // jobs of this pool's queues are under an expired lease, not yet rescued
	Schedules struct {
		Adopt []string   `json:"adopt"`
		Due   []Schedule `json:"due"`
		Next  time.Time  `json:"next"`
	} `json:"schedules"`
}

// Maintain rescues, expires and prunes. Given a lease, it also reviews the
// schedules, of which that pool declares the named ones.
func (s Schema) Maintain(ctx context.Context, db DB, lease int64, declared []string, prunedTo time.Time) (Upkeep, error) {
	return document[Upkeep](ctx, s, db, `select @.maintain($1, coalesce($2::text[], '{}'), $3)::text`, lease, declared, prunedTo)
}
