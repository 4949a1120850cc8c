package testdb

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// templatesKept bounds what stays on a long-lived server as the SQL changes. It leaves room for
	// several branches or projects that test on one server.
	templatesKept = 10
	// templateLock is the advisory lock that is held while a template is made.
	templateLock = 0x7175657565746d70

	undefinedDatabase = "3D000"
)

// NewWith is [New] for a database in which sql has been run. The SQL runs once for a server, in a
// template database that is named by its hash, and each test gets a copy. The template stays on
// the server for later processes, until newer templates push it out.
func NewWith(t testing.TB, sql string) string {
	t.Helper()
	return newWithOn(t, requireServer(t), sql)
}

func newWithOn(t testing.TB, server, sql string) string {
	t.Helper()
	return create(t, server, func(ctx context.Context, conn *pgx.Conn, name string) error {
		prefix := templatePrefix(conn)
		template := prefix + shortHash(sql)
		for { // another process may drop the template between its making and the copy
			err := copyDatabase(ctx, conn, name, template)
			if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != undefinedDatabase {
				return err
			}
			err = withConn(server, func(ctx context.Context, conn *pgx.Conn) error {
				return makeTemplate(ctx, conn, server, template, sql)
			})
			if err != nil {
				return fmt.Errorf("make the template %s: %w", template, err)
			}
		}
	})
}

// templatePrefix starts the names of the templates that conn can share. It depends on the role,
// which owns what is in a template, and on the database, within which an advisory lock holds.
func templatePrefix(conn *pgx.Conn) string {
	config := conn.Config()
	return "queue_template_" + shortHash(config.User+"\x00"+config.Database) + "_"
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:10])
}

// makeTemplate fills a draft and then renames it, so a process that is killed leaves no partial
// template. It leaves conn holding a lock, which the caller releases by closing it.
func makeTemplate(ctx context.Context, conn *pgx.Conn, server, template, sql string) error {
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", int64(templateLock)); err != nil {
		return err
	}
	var exists bool
	err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", template).Scan(&exists)
	if err != nil || exists {
		return err
	}

	draft := templatePrefix(conn) + "draft"
	dropDraft := "DROP DATABASE IF EXISTS " + draft + " WITH (FORCE)"
	if _, err := conn.Exec(ctx, dropDraft); err != nil {
		return err
	}
	if err := createEmpty(ctx, conn, draft); err != nil {
		return err
	}
	if err := execute(withDatabase(server, draft), sql); err != nil {
		_, dropErr := conn.Exec(ctx, dropDraft)
		return errors.Join(err, dropErr)
	}
	// A database cannot be copied while anyone is connected to it.
	_, err = conn.Exec(ctx, "ALTER DATABASE "+draft+" ALLOW_CONNECTIONS false; ALTER DATABASE "+draft+" RENAME TO "+template)
	if err != nil {
		return err
	}
	return dropOldTemplates(ctx, conn, template, templatesKept-1)
}

// dropOldTemplates drops all templates but current and the keep newest others.
func dropOldTemplates(ctx context.Context, conn *pgx.Conn, current string, keep int) error {
	var names []string
	err := conn.QueryRow(ctx, `SELECT array(
		SELECT quote_ident(datname) FROM pg_database WHERE starts_with(datname, $1) AND datname <> $2 ORDER BY oid DESC OFFSET $3)`,
		templatePrefix(conn), current, keep).Scan(&names)
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = conn.Exec(ctx, "DROP DATABASE IF EXISTS "+names[i])
	}
	return err
}
