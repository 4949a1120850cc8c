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
// schema it only reads the version. It never downgrades a schema. What it adds
// gets the owner and the grants of what was there.
//
// An upgrade waits for the open transactions that use the schema, until ctx ends.
// It does so in short tries, and pools and inserts go on between them. The upgrade
// from version 1 also copies every job, and inserts wait while it does.
//
// If db is a transaction, an upgrade needs it to be READ COMMITTED, and keeps
// its locks until that transaction ends.
func Migrate(ctx context.Context, db DB) error {
	return command(ctx, db, "migrate", func(s store.Schema, db store.DB) error {
		if err := conn.CheckEncoding(ctx, db); err != nil {
			return err
		}
		return s.Migrate(ctx, db, store.Current)
	})
}

// MigrationSQL returns what [Migrate] would run on a schema ("" for "queue") that
// is at version from, or 0 if it is new. It is one statement, which fails and
// changes nothing if the schema is at another version. Run it at READ COMMITTED,
// with no statement_timeout.
//
// A release can change the schema's functions without a new version. With from at
// the current version, the statement installs them if they are newer.
func MigrationSQL(schema string, from int) (string, error) {
	s, err := store.NewSchema(schema)
	if err != nil {
		return "", wrap("migration SQL", err)
	}
	text, err := s.Script(store.Current, from)
	return text, wrap("migration SQL", err)
}
