package store

import (
	"context"
	"time"

	"github.com/queue/queue/internal/model"
)

// Stats decodes a description of each queue into the public type. All come from one snapshot.
func Stats[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._queue_stats($1::text[])::text where @._require_utf8()`, stateNames(model.States()))
}

// Pools decodes the live pools into the public type, oldest first.
func Pools[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._list_pools()::text where @._require_utf8()`)
}

// Throughput decodes the attempts that ended in each step of the last span into the public type.
func Throughput[T any](ctx context.Context, s Schema, db DB, span, step time.Duration) ([]T, error) {
	return document[[]T](ctx, s, db,
		`select @._throughput(@._micros($1), @._micros($2))::text where @._require_utf8()`, span.Microseconds(), step.Microseconds())
}

// Failures decodes the largest groups of failed and retrying jobs into the public type.
func Failures[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._failure_groups()::text where @._require_utf8()`)
}

// SQLWorkers decodes the live SQL workers into the public type.
func SQLWorkers[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._list_sql_workers()::text where @._require_utf8()`)
}

// Timings decodes the durations of the attempts that ended in the last span into the public type.
func Timings[T any](ctx context.Context, s Schema, db DB, span time.Duration) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._timings(@._micros($1))::text where @._require_utf8()`, span.Microseconds())
}
