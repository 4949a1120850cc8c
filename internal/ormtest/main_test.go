package ormtest

import (
	"database/sql"
	_ "embed"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	_ "github.com/uptrace/bun/driver/pgdriver"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
)

// Purchase is the application's own row.
type Purchase struct {
	ID   int64 `bun:",pk,autoincrement"`
	Item string
}

// Receipt is the job that must exist exactly when its Purchase does.
type Receipt struct{ Item string }

func (Receipt) Kind() string { return "receipt" }

//go:embed schema.sql
var applicationSchema string

// database is a test's own database. Its pool is separate from the connections
// of the library under test, so it sees only what they have committed.
type database struct {
	t    *testing.T
	url  string
	pool *pgxpool.Pool
}

// unmigrated returns a database that has only the application's table.
func unmigrated(t *testing.T) database {
	t.Helper()
	url := testdb.New(t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), applicationSchema)
	require.NoError(t, err)
	return database{t, url, pool}
}

func migrated(t *testing.T) database {
	t.Helper()
	d := unmigrated(t)
	require.NoError(t, queue.Migrate(t.Context(), d.pool))
	return d
}

// The names under which the drivers register with database/sql.
const (
	pgxDriver = "pgx"
	pqDriver  = "postgres"
	bunDriver = "pg"
)

func (d database) open(driver string) *sql.DB {
	d.t.Helper()
	db, err := sql.Open(driver, d.url)
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = db.Close() })
	return db
}

// jobs returns the Item of each committed job, in the order of their ids.
func (d database) jobs() []string {
	return d.column(`select payload->>'Item' from queue.jobs order by id`)
}

// purchases returns the item of each committed purchase, in the order of their ids.
func (d database) purchases() []string { return d.column(`select item from purchases order by id`) }

func (d database) column(query string) []string {
	d.t.Helper()
	rows, err := d.pool.Query(d.t.Context(), query)
	require.NoError(d.t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(d.t, err)
	return values
}
