package store

import (
	"context"
	"time"

	"github.com/queue/queue/internal/model"
)

// AdvanceTime moves the stored times back by d, except those of schedules, which it returns.
func (s Schema) AdvanceTime(ctx context.Context, db DB, d time.Duration) ([]model.Schedule, error) {
	return document[[]model.Schedule](ctx, s, db, `select @._advance_time(@._micros($1))::text`, d.Microseconds())
}
