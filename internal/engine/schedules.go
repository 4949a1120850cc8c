package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/cron"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// onTime is how late a tick may fire and not count as missed.
const onTime = time.Minute

// keepSchedules adopts and fires the schedules that a round found, and reports
// whether any changed, and whether any met an obstacle that will pass. One that fails
// is tried again in the next round.
func (u *upkeep) keepSchedules(ctx context.Context, found model.Upkeep, lease int64) (changed, delayed bool) {
	record := func(name string, done bool, err error) {
		changed, delayed = changed || done, delayed || conn.IsLockTimeout(err) || conn.IsOutage(err)
		if err != nil && !conn.IsLockTimeout(err) && ctx.Err() == nil {
			u.misfires.Failed(fmt.Errorf("schedule %q: %w", name, err))
		}
	}
	for _, name := range found.Schedules.Adopt {
		done, err := u.adopt(ctx, u.Schedules[name], lease)
		record(name, done, err)
	}
	for _, due := range found.Schedules.Due {
		done, err := u.fire(ctx, due, found.Now)
		record(due.Name, done, err)
	}
	return changed, delayed
}

func (u *upkeep) adopt(ctx context.Context, s model.Schedule, lease int64) (stored bool, err error) {
	err = u.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
		stored, err = PutSchedule(ctx, u.Schema, db, s, lease)
		return err
	})
	return stored, err
}

// PutSchedule is store.Schema.SetSchedule, with the first tick worked out from the
// database's clock.
func PutSchedule(ctx context.Context, schema store.Schema, db store.DB, s model.Schedule, lease int64) (bool, error) {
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

func (u *upkeep) fire(ctx context.Context, s model.Schedule, now time.Time) (fired bool, err error) {
	timing, err := Timing(s)
	if err != nil {
		return false, err
	}
	ticks, next := timing.Due(s.NextAt, now, max(s.CatchUp, 1))
	if s.CatchUp < 0 {
		ticks = slices.DeleteFunc(ticks, func(tick time.Time) bool { return now.Sub(tick) > onTime })
	}
	err = u.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
		fired, err = u.Schema.FireSchedule(ctx, db, s, ticks, next)
		return err
	})
	if fired {
		u.inbox.notify(s.Spec.Queue)
	}
	return fired, err
}

// Timing parses when a stored schedule ticks.
func Timing(s model.Schedule) (cron.Schedule, error) {
	location, err := time.LoadLocation(s.Location)
	if err != nil {
		return cron.Schedule{}, fmt.Errorf("%w (if the system has no zone files, import time/tzdata)", err)
	}
	return cron.Parse(s.Cron, location)
}
