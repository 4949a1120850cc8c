package queue

import (
	"context"
	"errors"

	"github.com/queue/queue/internal/store"
)

// SetAlert has p inserted whenever a job fails for good, by a crash too, in the
// transaction that fails it. Its handler finds that job's id in its job's AlertFor.
// An alert that fails raises no other, and nor does a job that its handler inserts.
//
// There is one alert for the schema, stored until [DeleteAlert]. It cannot have a
// unique key.
func SetAlert(ctx context.Context, db DB, p Payload, opts ...InsertOption) error {
	return command(ctx, db, "set alert", func(s store.Schema, db store.DB) error {
		job, err := prepareTemplate(p, opts)
		if err != nil {
			return err
		}
		if job.KeyMode != "" {
			return errors.New("an alert cannot have a unique key, since each failure gets its own")
		}
		return s.SetAlert(ctx, db, job)
	})
}

// DeleteAlert undoes [SetAlert].
func DeleteAlert(ctx context.Context, db DB) error {
	return command(ctx, db, "delete alert", func(s store.Schema, db store.DB) error { return s.DeleteAlert(ctx, db) })
}
