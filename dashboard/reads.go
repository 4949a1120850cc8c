package dashboard

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/queue/queue"
)

const (
	// A shared read is kept for restFactor times as long as it took, so however many
	// people watch, it uses about 1% of one connection's time.
	restFactor = 100
	leastRest  = time.Second
	mostRest   = 30 * time.Second
)

// reads are those that cost enough to share between viewers and refreshes.
type reads struct {
	changes       atomic.Int64 // made through this dashboard; each outdates every read
	stats         *shared[[]queue.QueueStats]
	findings      *shared[[]queue.Finding]
	failures      *shared[[]queue.FailureGroup]
	pools         *shared[[]queue.PoolInfo]
	schedules     *shared[[]queue.ScheduleInfo]
	sqlWorkers    *shared[[]queue.SQLWorkerInfo]
	subscriptions *shared[[]queue.SubscriptionInfo]
	throughput    map[string]*shared[[]queue.Period] // by the name of a span
	timings       map[string]*shared[[]queue.Timing] // likewise
}

func newReads(db queue.DB) *reads {
	r := &reads{throughput: map[string]*shared[[]queue.Period]{}, timings: map[string]*shared[[]queue.Timing]{}}
	r.stats = share(db, &r.changes, queue.Stats)
	r.findings = share(db, &r.changes, queue.Diagnose)
	r.failures = share(db, &r.changes, queue.Failures)
	r.pools = share(db, &r.changes, queue.Pools)
	r.schedules = share(db, &r.changes, queue.Schedules)
	r.sqlWorkers = share(db, &r.changes, queue.SQLWorkers)
	r.subscriptions = share(db, &r.changes, queue.Subscriptions)
	for _, s := range spans {
		r.timings[s.Name] = share(db, &r.changes, func(ctx context.Context, db queue.DB) ([]queue.Timing, error) {
			return queue.Timings(ctx, db, s.length)
		})
		r.throughput[s.Name] = share(db, &r.changes, func(ctx context.Context, db queue.DB) ([]queue.Period, error) {
			return queue.Throughput(ctx, db, s.length, s.step)
		})
	}
	return r
}

// shared is one read and its latest result, which callers must not modify.
type shared[T any] struct {
	db      queue.DB
	read    func(context.Context, queue.DB) (T, error)
	changes *atomic.Int64

	turn      chan struct{} // guards the rest; unlike for a mutex, a viewer who leaves stops waiting
	value     T
	err       error
	at, until time.Time
	seen      int64 // changes, when the read began
}

func share[T any](db queue.DB, changes *atomic.Int64, read func(context.Context, queue.DB) (T, error)) *shared[T] {
	return &shared[T]{db: db, read: read, changes: changes, turn: make(chan struct{}, 1)}
}

// get returns the result and its age, reading again if it has had its rest.
func (s *shared[T]) get(ctx context.Context) (value T, age time.Duration, err error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return value, 0, ctx.Err()
	}
	if changes := s.changes.Load(); changes != s.seen || !time.Now().Before(s.until) {
		// Others are waiting for this result, so it outlives the viewer who asked first.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		s.at, s.seen = time.Now(), changes
		s.value, s.err = s.read(ctx, s.db)
		rest := leastRest
		if s.err == nil {
			rest = min(max(restFactor*time.Since(s.at), leastRest), mostRest)
		}
		s.until = time.Now().Add(rest)
	}
	return s.value, time.Since(s.at), s.err
}
