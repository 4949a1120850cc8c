package engine

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
)

// A job can enter history in a transaction that commits late. To find it, each round of
// pruning goes back by pruneOverlap, and one in every pruneAllEvery looks at everything.
const pruneOverlap, pruneAllEvery = 10 * time.Second, time.Minute

// upkeep rescues, expires, prunes and fires schedules. Every pool runs one.
type upkeep struct {
	*runtime
	declared []string         // the names of the pool's schedules
	failures *conn.FailureLog // of whole rounds
	misfires *conn.FailureLog // of single schedules
	caughtUp atomic.Bool      // some round has left no work waiting
	// reviewed is how many batches had ended, with every outcome stored, when the latest such
	// round began. awaited says that the claimer is waiting for it to grow.
	reviewed atomic.Int64
	awaited  atomic.Bool

	prunedAt    time.Time // of the last round that left nothing to prune, by the database's clock
	prunedAllAt time.Time
}

func newUpkeep(rt *runtime) *upkeep {
	return &upkeep{
		runtime: rt, declared: slices.Sorted(maps.Keys(rt.Schedules)),
		failures: conn.NewFailureLog("do upkeep", rt.Log), misfires: conn.NewFailureLog("keep a schedule", rt.Log),
	}
}

// run does a round at least each second, until stop ends. Statements use ctx.
func (u *upkeep) run(ctx, stop context.Context) {
	for pause := time.Duration(0); wait(stop, pause, u.suspended); {
		lease, live := u.lease.current()
		if !live {
			pause = 20 * time.Millisecond
			continue
		}
		var err error
		if pause, err = u.round(ctx, lease); err == nil {
			u.failures.Succeeded()
		} else if ctx.Err() == nil {
			pause = u.failures.Failed(err)
		}
	}
}

// finished tells an idle pool whether upkeep has nothing more to release, and otherwise asks for a
// round. Any outcome can leave it work: dependants that were locked or too many, or a job that was
// suspended just as its signal came.
func (u *upkeep) finished() bool {
	if !u.caughtUp.Load() || !u.idle() {
		return false
	}
	if u.reviewed.Load() == u.inFlight.ended.Load() {
		return true
	}
	u.awaited.Store(true)
	u.suspended.raise()
	return false
}

// round returns how long to wait before the next.
func (u *upkeep) round(ctx context.Context, lease int64) (time.Duration, error) {
	if time.Since(u.prunedAllAt) > pruneAllEvery {
		u.prunedAt, u.prunedAllAt = time.Time{}, time.Now()
	}
	ended := u.inFlight.ended.Load()
	allStored := u.idle()
	var found model.Upkeep
	err := u.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
		found, err = u.Schema.Upkeep(ctx, db, lease, u.declared, u.prunedAt)
		return err
	})
	if err != nil {
		return 0, err
	}
	answered := time.Now()
	if !found.More {
		u.prunedAt = found.Now.Add(-pruneOverlap)
	}
	if found.Rescued > 0 {
		u.Log.Warn("queue: took back the jobs of a pool that stopped renewing its lease", "jobs", found.Rescued)
		u.inbox.notify("")
	}

	changed, delayed := u.keepSchedules(ctx, found, lease)
	if changed || found.More {
		return 0, nil
	}
	if !delayed && !found.Overdue && u.caughtUp.CompareAndSwap(false, true) {
		u.inbox.notify("")
	}
	if allStored {
		u.reviewed.Store(ended)
	}
	if u.awaited.CompareAndSwap(true, false) {
		u.inbox.notify("")
	}
	pause := u.upkeepInterval()
	if next := found.Schedules.Next; !next.IsZero() {
		pause = min(pause, next.Sub(found.Now)-time.Since(answered))
	}
	if !found.NextWake.IsZero() { // sleeps that end close together share a round
		pause = min(pause, max(found.NextWake.Sub(found.Now)-time.Since(answered), 20*time.Millisecond))
	}
	return pause, nil
}
