package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrVersion marks a schema that this library cannot work with.
var ErrVersion = errors.New("wrong schema version")

// ErrTooNew is the error for a schema that a later release has migrated beyond this library.
func (s Schema) ErrTooNew() error {
	return fmt.Errorf("%w: schema %q is too new for this library, which knows version %d; run go get -u github.com/queue/queue",
		ErrVersion, s.Name, Version)
}

// Installed describes a schema as it is in the database.
type Installed struct {
	Version  int `json:"version"`  // 0 when there is none
	Oldest   int `json:"oldest"`   // the oldest library Version that can use it
	Revision int `json:"revision"` // of its routines
}

// Installed reads the schema's version. It raises no error if there is none,
// so it is safe inside a transaction.
func (s Schema) Installed(ctx context.Context, db DB) (Installed, error) {
	tables, err := value[int64](ctx, s, db, `
		select count(*) from pg_class c join pg_namespace n on n.oid = c.relnamespace
		where n.nspname = $1 and c.relname in ('queue_migration', 'routine_revision')`, s.Name)
	if err != nil || tables == 0 {
		return Installed{}, err
	}
	revision := `0` // version 1 has no such table
	if tables == 2 {
		revision = `(select max(revision) from @.routine_revision)`
	}
	return document[Installed](ctx, s, db, `
		select json_build_object('version', max(version), 'oldest', max(oldest_library), 'revision', `+revision+`)::text
		from @.queue_migration`)
}

// Check says why this library cannot use the schema, if it cannot.
func (s Schema) Check(ctx context.Context, db DB) error {
	in, err := s.Installed(ctx, db)
	switch {
	case err != nil:
		return err
	case in.Version == 0:
		return fmt.Errorf("%w: schema %q has no queue tables; run queue.Migrate", ErrVersion, s.Name)
	case in.Oldest > Version:
		return s.ErrTooNew()
	case in.Version < Version:
		return fmt.Errorf("%w: schema %q is at version %d and this library needs %d; run queue.Migrate",
			ErrVersion, s.Name, in.Version, Version)
	case in.Version == Version && in.Revision < Revision:
		return fmt.Errorf("%w: the functions of schema %q are at revision %d and this library needs %d; run queue.Migrate",
			ErrVersion, s.Name, in.Revision, Revision)
	}
	return nil
}

// Migrate brings the schema up to a release. When it already is, Migrate only reads
// the version, which needs no DDL rights and blocks nobody.
func (s Schema) Migrate(ctx context.Context, db DB, r Release) error {
	if _, outdated, err := s.outdated(ctx, db, r); !outdated {
		return err
	}
	return atomically(ctx, db, func(tx DB) error {
		return s.withoutTimeouts(ctx, tx, func() error {
			// Another process may be migrating, so look again once it is our turn.
			if err := s.exec(ctx, tx, fmt.Sprintf(`select pg_advisory_xact_lock(%d, %d)`, s.lockSpace(), migrationLockClass)); err != nil {
				return err
			}
			from, outdated, err := s.outdated(ctx, tx, r)
			if !outdated {
				return err
			}
			script, err := s.Script(r, from)
			if err == nil {
				_, err = tx.Exec(ctx, script)
			}
			// Only the detail names the user's object that is in the way.
			var failure *pgconn.PgError
			if errors.As(err, &failure) && failure.Detail != "" {
				err = fmt.Errorf("%w: %s", err, failure.Detail)
			}
			return err
		})
	})
}

func (s Schema) outdated(ctx context.Context, db DB, r Release) (version int, outdated bool, err error) {
	in, err := s.Installed(ctx, db)
	if err == nil && in.Oldest > r.Version {
		err = s.ErrTooNew()
	}
	return in.Version, err == nil && (in.Version < r.Version || in.Version == r.Version && in.Revision < r.Revision), err
}

// withoutTimeouts runs fn free of the database's default timeouts, and then puts them
// back, because the transaction may be the caller's. If fn fails, the rollback does that.
//
// With no timeout, the server would go on waiting and holding locks for a client that has
// died. So it is told to check the connection, where its operating system can.
func (s Schema) withoutTimeouts(ctx context.Context, tx DB, fn func() error) error {
	saved, err := value[string](ctx, s, tx, `
		select json_object_agg(name, setting)::text from pg_settings
		where name in ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout',
		               'client_connection_check_interval')`)
	if err != nil {
		return err
	}
	// The session is idle while a busy client prepares the script. A limit on idle time is also what
	// ends the session of a frozen client, so that one is only raised, to a minute.
	if err := s.exec(ctx, tx, `
		select set_config(key, case key when 'idle_in_transaction_session_timeout' then greatest(value::integer, 60000) else 0 end::text, true)
		from json_each_text($1::text::json) where value <> '0'`, saved); err != nil {
		return err
	}
	if err := s.exec(ctx, tx, `do $$ begin
		perform set_config('client_connection_check_interval', '1s', true);
		exception when invalid_parameter_value then null; end $$`); err != nil {
		return err
	}
	if err := fn(); err != nil {
		return err
	}
	return s.exec(ctx, tx, `select set_config(key, value, true) from json_each_text($1::text::json)`, saved)
}
