package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/cron"
	"github.com/queue/queue/internal/store"
)

// onTime is how late a tick may fire and not count as missed.
const onTime = time.Minute

// keepSchedules adopts and fires the schedules that a round found, and reports
// whether any changed, and whether any met an obstacle that will pass. One that fails
// is tried again in the next round.
func (j *Janitor) keepSchedules(ctx context.Context, upkeep store.Upkeep, lease int64) (changed, delayed bool) {
	note := func(name string, done bool, err error) {
		changed, delayed = changed || done, delayed || dbconn.IsLockTimeout(err) || dbconn.IsOutage(err)
		if err != nil && !dbconn.IsLockTimeout(err) && ctx.Err() == nil {
			j.misfires.Failed(fmt.Errorf("schedule %q: %w", name, err))
		}
	}
	for _, name := range upkeep.Schedules.Adopt {
		done, err := j.adopt(ctx, j.declared[name], lease)
		note(name, done, err)
	}
	for _, due := range upkeep.Schedules.Due {
		done, err := j.fire(ctx, due, upkeep.Now)
		note(due.Name, done, err)
	}
	return changed, delayed
}

func (j *Janitor) adopt(ctx context.Context, s store.Schedule, lease int64) (stored bool, err error) {
	err = j.link.DoShared(ctx, func(ctx context.Context, conn store.Conn) (err error) {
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
	err = j.link.DoShared(ctx, func(ctx context.Context, conn store.Conn) (err error) {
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
