package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"
)

// Version is the schema version that this library needs. Each version is a
// directory of migrations, whose files run in the order of their names.
const Version = 1

//go:embed migrations
var migrations embed.FS

// ErrVersion marks a schema that this library cannot work with.
var ErrVersion = errors.New("wrong schema version")

// script is what a migration's template can refer to.
type script struct{ schema Schema }

func (t script) Schema() string    { return t.schema.ident }
func (t script) Channel() string   { return t.schema.Channel() }
func (t script) LockSpace() uint32 { return t.schema.lockSpace() }
func (script) JSONTypes() []string { return []string{"json", "jsonb"} }

// Name is the schema's name as a string constant.
func (t script) Name() string { return quote(t.schema.Name) }

// Literal is the name of an object in the schema, as a string constant.
func (t script) Literal(object string) string {
	return quote(pgx.Identifier{t.schema.Name, object}.Sanitize())
}

func quote(s string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, "'", "''", "$", `\x24`).Replace(s) + "'"
}

// Pinned leaves the planner one way to run each statement in a function, and in
// those it calls. A queue's table is analysed empty and then holds a million
// rows, so statistics mislead; unlike session settings, these survive a pooler.
func (script) Pinned() string {
	return `
set plan_cache_mode = force_generic_plan set jit = off set enable_seqscan = off set enable_bitmapscan = off
set enable_sort = off set enable_incremental_sort = off set enable_hashjoin = off set enable_mergejoin = off
set enable_memoize = off set enable_material = off`
}

// MigrationSQL returns the statements that take the schema from version from
// to Version. They must run in one transaction.
func (s Schema) MigrationSQL(from int) (string, error) {
	if from < 0 || from > Version {
		return "", fmt.Errorf("cannot start from version %d; this library has versions 0 to %d", from, Version)
	}
	var out strings.Builder
	for version := from + 1; version <= Version; version++ {
		files, err := fs.Glob(migrations, fmt.Sprintf("migrations/%04d/*.sql", version))
		if err != nil {
			return "", err
		}
		for _, file := range files {
			t, err := template.ParseFS(migrations, file)
			if err == nil {
				err = t.Execute(&out, script{s})
			}
			if err != nil {
				return "", err
			}
			out.WriteString("\n")
		}
	}
	return out.String(), nil
}

// Installed describes a schema as it is in the database.
type Installed struct {
	Version int `json:"version"` // 0 when there is none
	Oldest  int `json:"oldest"`  // the oldest library Version that can use it
}

// Installed reads the schema's version. It raises no error if there is none,
// so it is safe inside a transaction.
func (s Schema) Installed(ctx context.Context, db DB) (Installed, error) {
	exists, err := value[bool](ctx, s, db, `
		select exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
		               where n.nspname = $1 and c.relname = 'queue_migration')`, s.Name)
	if err != nil || !exists {
		return Installed{}, err
	}
	return document[Installed](ctx, s, db,
		`select json_build_object('version', max(version), 'oldest', max(oldest_library))::text from @.queue_migration`)
}

// Check says why this library cannot use the schema, if it cannot.
func (s Schema) Check(ctx context.Context, db DB) error {
	in, err := s.Installed(ctx, db)
	switch {
	case err != nil:
		return err
	case in.Version == 0:
		return fmt.Errorf("%w: schema %q has no queue tables; run queue.Migrate", ErrVersion, s.Name)
	case in.Version < Version:
		return fmt.Errorf("%w: schema %q is at version %d and this library needs %d; run queue.Migrate",
			ErrVersion, s.Name, in.Version, Version)
	}
	return s.checkNewer(in)
}

func (s Schema) checkNewer(in Installed) error {
	if in.Oldest > Version {
		return fmt.Errorf("%w: schema %q is at version %d, too new for this library (%d); run go get -u github.com/queue/queue",
			ErrVersion, s.Name, in.Version, Version)
	}
	return nil
}

// Migrate brings the schema up to Version. When it already is, Migrate only
// reads the version, which needs no DDL rights and blocks nobody.
func (s Schema) Migrate(ctx context.Context, db DB) error {
	in, err := s.Installed(ctx, db)
	if err != nil {
		return err
	}
	if in.Version >= Version {
		return s.checkNewer(in)
	}
	return atomically(ctx, db, func(tx DB) error {
		restore, err := value[string](ctx, s, tx, `
			select string_agg(format('set local %s = %L', name, setting), '; ') from pg_settings
			where name in ('statement_timeout', 'lock_timeout', 'transaction_timeout')`)
		if err != nil {
			return err
		}
		// Waiting for a rival must not trip the database's default timeouts.
		if err := s.exec(ctx, tx, fmt.Sprintf(`
			set local statement_timeout = 0; set local lock_timeout = 0;
			select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0';
			select pg_advisory_xact_lock(%d, -1)`, s.lockSpace())); err != nil {
			return err
		}
		in, err := s.Installed(ctx, tx)
		if err != nil {
			return err
		}
		if in.Version >= Version {
			return errors.Join(s.checkNewer(in), s.exec(ctx, tx, restore))
		}
		statements, err := s.MigrationSQL(in.Version)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, statements+restore)
		return err
	})
}
