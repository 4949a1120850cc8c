package store

import (
	"context"

	"github.com/queue/queue/internal/model"
)

// SetPaused pauses or resumes a queue.
func (s Schema) SetPaused(ctx context.Context, db DB, queue string, paused bool) error {
	return s.exec(ctx, db, `select @._set_paused($1, $2) where @._require_utf8()`, queue, paused)
}

// SetLimits replaces a queue's limits.
func (s Schema) SetLimits(ctx context.Context, db DB, queue string, limits model.Limits) error {
	return s.exec(ctx, db, `select @._set_limits($1, $2::text::jsonb) where @._require_utf8()`, queue, toJSON(limits))
}

// SetAlert stores the job to insert when another fails for good.
func (s Schema) SetAlert(ctx context.Context, db DB, job model.NewJob) error {
	return s.exec(ctx, db, `select @._set_alert($1::text::jsonb, $2) where @._require_utf8()`, toJSON(job.Spec), string(job.Payload))
}

// DeleteAlert turns alerts off.
func (s Schema) DeleteAlert(ctx context.Context, db DB) error {
	return s.exec(ctx, db, `select @._set_alert(null, null)`)
}
