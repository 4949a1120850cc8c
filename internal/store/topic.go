package store

import (
	"cmp"
	"context"

	"github.com/queue/queue/internal/model"
)

// Publish inserts a job for each subscription to the job's kind, in the order of their names.
func (s Schema) Publish(ctx context.Context, db DB, job model.NewJob, origin model.Origin) ([]model.Inserted, error) {
	reply, err := document[insertReply](ctx, s, db, `
		select json_build_object('IDs', ids, 'DuplicateOf', duplicate_of, 'Problem', problem)::text
		from @._publish($1::text::jsonb, $2, nullif($3, '')::jsonb, $4) where @._require_utf8()`,
		toJSON(job.Spec), string(job.Payload), origin.Metadata, origin.Inserters)
	inserted := make([]model.Inserted, len(reply.IDs))
	for i := range inserted {
		inserted[i] = reply.inserted(i)
	}
	return inserted, cmp.Or(err, ProblemError(reply.Problem))
}

// Subscribe creates or changes a subscription.
func (s Schema) Subscribe(ctx context.Context, db DB, sub model.Subscription) error {
	return s.exec(ctx, db, `select @._subscribe($1, $2, $3::text::jsonb) where @._require_utf8()`, sub.Kind, sub.Name, string(sub.Options))
}

// Unsubscribe removes a subscription, and reports whether there was one. It does not call the SQL
// function unsubscribe, which only the roles of SQL workers may execute.
func (s Schema) Unsubscribe(ctx context.Context, db DB, kind, name string) (bool, error) {
	return value[bool](ctx, s, db, `
		with gone as (delete from @.subscription where kind = $1 and name = $2 returning 1)
		select exists (select from gone) where @._require_utf8()`, kind, name)
}

// Subscriptions decodes the subscriptions into the public type, by kind and then by name.
func Subscriptions[T any](ctx context.Context, s Schema, db DB) ([]T, error) {
	return document[[]T](ctx, s, db, `select @._list_subscriptions()::text where @._require_utf8()`)
}
