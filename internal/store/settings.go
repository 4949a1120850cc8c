package store

import (
	"context"

	"github.com/queue/queue/internal/model"
)

// SetPaused pauses or resumes a queue.
func (s Schema) SetPaused(ctx context.Context, db DB, queue string, paused bool) error {
	return s.exec(ctx, db, `select @._set_paused($1, $2) where @._require_utf8()`, queue, paused)
}

// GetLimits decodes a queue's limits into the public type.
func GetLimits[T any](ctx context.Context, s Schema, db DB, queue string) (T, error) {
	return document[T](ctx, s, db, `select @._get_limits($1)::text where @._require_utf8()`, queue)
}

// SetLimits replaces a queue's limits. If expected is not nil and they are no longer that, it reports false instead.
func SetLimits[T any](ctx context.Context, s Schema, db DB, queue string, limits T, expected *T) (bool, error) {
	return value[bool](ctx, s, db, `select @._set_limits($1, $2::text::jsonb, nullif($3::text, 'null')::jsonb) where @._require_utf8()`,
		queue, toJSON(limits), toJSON(expected))
}

// GetGroupLimits returns the groups of a queue that have limits of their own: all, or only the named one.
func GetGroupLimits[T any](ctx context.Context, s Schema, db DB, queue, group string) (map[string]T, error) {
	return document[map[string]T](ctx, s, db,
		`select @._get_group_limits($1, nullif($2, ''))::text where @._require_utf8()`, queue, group)
}

// SetGroupLimits is SetLimits for one group.
func SetGroupLimits[T any](ctx context.Context, s Schema, db DB, queue, group string, limits T, expected *T) (bool, error) {
	return value[bool](ctx, s, db, `select @._set_group_limits($1, $2, $3::text::jsonb, nullif($4::text, 'null')::jsonb) where @._require_utf8()`,
		queue, group, toJSON(limits), toJSON(expected))
}

// SetAlert stores the job to insert when another fails for good.
func (s Schema) SetAlert(ctx context.Context, db DB, job model.NewJob) error {
	return s.exec(ctx, db, `select @._set_alert($1::text::jsonb, $2) where @._require_utf8()`, toJSON(job.Spec), string(job.Payload))
}

// DeleteAlert turns alerts off.
func (s Schema) DeleteAlert(ctx context.Context, db DB) error {
	return s.exec(ctx, db, `select @._set_alert(null, null)`)
}
