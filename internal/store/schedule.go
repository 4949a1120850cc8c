package store

import (
	"context"
	"time"

	"github.com/queue/queue/internal/model"
)

// Now reads the database's clock.
func (s Schema) Now(ctx context.Context, db DB) (time.Time, error) {
	return document[time.Time](ctx, s, db, `select to_json(@._utc(clock_timestamp()))::text`)
}

// SetSchedule stores a schedule for the pool with this lease, or with lease 0
// from run time. It reports false if a live pool's declaration stands in the way.
func (s Schema) SetSchedule(ctx context.Context, db DB, sc model.Schedule, lease int64) (bool, error) {
	return value[bool](ctx, s, db,
		`select @._set_schedule($1, $2, $3, $4, $5::text::jsonb, $6, $7, nullif($8::bigint, 0)) where @._require_utf8()`,
		sc.Name, sc.Cron, sc.Location, sc.CatchUp, toJSON(sc.Spec), sc.Payload, sc.NextAt, lease)
}

// DeleteSchedule deletes a schedule unless a live pool declares it.
func (s Schema) DeleteSchedule(ctx context.Context, db DB, name string) (deleted, existed bool, err error) {
	err = db.QueryRow(s.mark(ctx), s.sql(`select deleted, existed from @._delete_schedule($1) where @._require_utf8()`), name).Scan(&deleted, &existed)
	return deleted, existed, s.explain(err)
}

// FireSchedule inserts a job for each tick and moves the schedule on to next, unless it
// has changed since it was read or another pool is firing it.
func (s Schema) FireSchedule(ctx context.Context, db DB, sc model.Schedule, ticks []time.Time, next time.Time) (bool, error) {
	return value[bool](ctx, s, db, `select @._fire_schedule($1, $2, $3, $4, $5)`, sc.Name, sc.Revision, sc.NextAt, ticks, next)
}

// Schedules decodes the stored schedules into the public type, in the order of their names.
func Schedules[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._list_schedules()::text where @._require_utf8()`)
}

// RunSchedule inserts a schedule's job now. It returns nil if there is no such schedule.
func (s Schema) RunSchedule(ctx context.Context, db DB, name string) (*model.Inserted, error) {
	return document[*model.Inserted](ctx, s, db, `select coalesce(@._run_schedule($1)::text, 'null') where @._require_utf8()`, name)
}
