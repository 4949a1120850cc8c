package engine

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// Janitor rescues, expires, prunes and fires schedules. Every pool runs one.
type Janitor struct {
	link     *Link
	lease    *Lease
	wake     func(queue string)
	declared map[string]store.Schedule
	names    []string // of declared
	trouble  *dbconn.FailureLog
	misfires *dbconn.FailureLog // of single schedules
	caughtUp atomic.Bool

	prunedTo time.Time
	prunedAt time.Time // when prunedTo last went back to the start
}

// NewJanitor returns a janitor for a pool that declares these schedules, by name.
func NewJanitor(link *Link, lease *Lease, declared map[string]store.Schedule, wake func(queue string)) *Janitor {
	return &Janitor{
		link: link, lease: lease, wake: wake, declared: declared, names: slices.Sorted(maps.Keys(declared)),
		trouble: dbconn.NewFailureLog("do upkeep", link.Log), misfires: dbconn.NewFailureLog("keep a schedule", link.Log),
	}
}

// Run does a round at least each second, until stop ends. Statements use ctx.
func (j *Janitor) Run(ctx, stop context.Context) {
	for pause := time.Duration(0); wait(stop, pause, nil); {
		lease, live := j.lease.current()
		if !live {
			pause = 20 * time.Millisecond
			continue
		}
		var err error
		if pause, err = j.round(ctx, lease); err == nil {
			j.trouble.Succeeded()
		} else if ctx.Err() == nil {
			pause = j.trouble.Failed(err)
		}
	}
}

// round returns how long to wait before the next.
func (j *Janitor) round(ctx context.Context, lease int64) (time.Duration, error) {
	if time.Since(j.prunedAt) > time.Minute {
		j.prunedTo, j.prunedAt = time.Time{}, time.Now()
	}
	var upkeep store.Upkeep
	err := j.link.DoShared(ctx, func(ctx context.Context, conn store.Conn) (err error) {
		upkeep, err = j.link.Schema.Maintain(ctx, conn, lease, j.names, j.prunedTo)
		return err
	})
	if err != nil {
		return 0, err
	}
	began := time.Now()
	j.prunedTo = upkeep.PrunedTo
	if upkeep.Rescued > 0 {
		j.link.Log.Warn("queue: took back the jobs of a pool that stopped renewing its lease", "jobs", upkeep.Rescued)
		j.wake("")
	}

	changed, delayed := j.keepSchedules(ctx, upkeep, lease)
	again := changed || upkeep.More
	if !again && !delayed && !upkeep.Overdue && j.caughtUp.CompareAndSwap(false, true) {
		j.wake("")
	}

	pause := j.link.upkeepInterval()
	if again {
		pause = 0
	} else if next := upkeep.Schedules.Next; !next.IsZero() {
		pause = min(pause, next.Sub(upkeep.Now)-time.Since(began))
	}
	return pause, nil
}

// CaughtUp reports whether some round has left no upkeep waiting.
func (j *Janitor) CaughtUp() bool { return j.caughtUp.Load() }

// Err says why upkeep is failing, if it is. One bad schedule does not count.
func (j *Janitor) Err() error { return j.trouble.Err() }
