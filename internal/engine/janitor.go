package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/queue/queue/internal/cron"
	"github.com/queue/queue/internal/store"
)

// onTime is how late a tick may fire and not count as missed.
const onTime = time.Minute

// Janitor rescues, expires, prunes and fires schedules. Every pool runs one.
type Janitor struct {
	link     *Link
	lease    *Lease
	wake     func(queue string)
	declared map[string]store.Schedule
	names    []string // of declared
	trouble  trouble

	prunedTo time.Time
	prunedAt time.Time // when prunedTo last went back to the start
}

// NewJanitor returns a janitor for a pool that declares these schedules, by name.
func NewJanitor(link *Link, lease *Lease, declared map[string]store.Schedule, wake func(queue string)) *Janitor {
	return &Janitor{
		link: link, lease: lease, wake: wake, declared: declared, names: slices.Sorted(maps.Keys(declared)),
		trouble: trouble{what: "do upkeep", log: link.Log},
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
			j.trouble.succeeded()
		} else if ctx.Err() == nil {
			pause = j.trouble.failed(err)
		}
	}
}

// round returns how long to wait before the next.
func (j *Janitor) round(ctx context.Context, lease int64) (time.Duration, error) {
	if time.Since(j.prunedAt) > time.Minute {
		j.prunedTo, j.prunedAt = time.Time{}, time.Now()
	}
	var upkeep store.Upkeep
	err := j.link.doSpare(ctx, func(ctx context.Context, conn store.Conn) (err error) {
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

	again := upkeep.More
	var errs []error
	note := func(name string, changed bool, err error) {
		again = again || changed
		if err != nil && !store.IsLockTimeout(err) {
			errs = append(errs, fmt.Errorf("schedule %q: %w", name, err))
		}
	}
	for _, name := range upkeep.Schedules.Adopt {
		changed, err := j.adopt(ctx, j.declared[name], lease)
		note(name, changed, err)
	}
	for _, due := range upkeep.Schedules.Due {
		changed, err := j.fire(ctx, due, upkeep.Now)
		note(due.Name, changed, err)
	}

	pause := j.link.upkeepInterval()
	if again {
		pause = 0
	} else if next := upkeep.Schedules.Next; !next.IsZero() {
		pause = min(pause, next.Sub(upkeep.Now)-time.Since(began))
	}
	return pause, errors.Join(errs...)
}

func (j *Janitor) adopt(ctx context.Context, s store.Schedule, lease int64) (stored bool, err error) {
	err = j.link.doSpare(ctx, func(ctx context.Context, conn store.Conn) (err error) {
		stored, err = PutSchedule(ctx, j.link.Schema, conn, s, lease)
		return err
	})
	return stored, err
}

// PutSchedule is store.Schema.SetSchedule, with the first tick worked out from the
// database's clock.
func PutSchedule(ctx context.Context, schema store.Schema, db store.DB, s store.Schedule, lease int64) (bool, error) {
	timing, err := Timing(s)
	if err != nil {
		return false, err
	}
	now, err := schema.Now(ctx, db)
	if err != nil {
		return false, err
	}
	s.NextAt = timing.Next(now)
	return schema.SetSchedule(ctx, db, s, lease)
}

func (j *Janitor) fire(ctx context.Context, s store.Schedule, now time.Time) (fired bool, err error) {
	timing, err := Timing(s)
	if err != nil {
		return false, err
	}
	ticks, next := timing.Due(s.NextAt, now, max(s.CatchUp, 1))
	if s.CatchUp < 0 {
		ticks = slices.DeleteFunc(ticks, func(tick time.Time) bool { return now.Sub(tick) > onTime })
	}
	err = j.link.doSpare(ctx, func(ctx context.Context, conn store.Conn) (err error) {
		fired, err = j.link.Schema.Fire(ctx, conn, s, ticks, next)
		return err
	})
	if fired {
		j.wake(s.Spec.Queue)
	}
	return fired, err
}

// Timing parses when a stored schedule ticks.
func Timing(s store.Schedule) (cron.Schedule, error) {
	location, err := time.LoadLocation(s.Location)
	if err != nil {
		return cron.Schedule{}, fmt.Errorf("%w (if the system has no zone files, import time/tzdata)", err)
	}
	return cron.Parse(s.Cron, location)
}
