package queue

import (
	"context"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// ErrSchema means that the schema is missing, or of a version that this library
// cannot use. The error says what to run.
var ErrSchema = store.ErrVersion

// Migrate creates the schema or brings it up to date. Every process can call it
// at every start: one does the work, in one transaction, and on an up-to-date
// schema it only reads the version.
func Migrate(ctx context.Context, db DB) error {
	return command(ctx, db, "migrate", func(s store.Schema, db store.DB) error {
		if err := conn.CheckEncoding(ctx, db); err != nil {
			return err
		}
		return s.Migrate(ctx, db, store.Current)
	})
}

// MigrationSQL returns what [Migrate] would run on a schema ("" for "queue") that
// is at version from, or 0 if it is new. Run it in one transaction.
func MigrationSQL(schema string, from int) (string, error) {
	s, err := store.NewSchema(schema)
	if err != nil {
		return "", wrap("migration SQL", err)
	}
	text, err := s.Script(store.Current, from)
	return text, wrap("migration SQL", err)
}
