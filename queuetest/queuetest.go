// Package queuetest tests code that uses queue, against a real PostgreSQL.
//
// A process's tests share one server: the one at QUEUE_TEST_DATABASE_URL, else a
// container of QUEUE_TEST_POSTGRES_IMAGE, else a throwaway server of the installed
// PostgreSQL, else a container, else a download. Containers need an import of
// [github.com/queue/queue/queuetest/docker]. What is started goes away with
// the process, so no TestMain is needed.
package queuetest

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
)

var migration = sync.OnceValues(func() (string, error) { return queue.MigrationSQL("", 0) })

// NewDB returns a migrated database of the test's own, dropped when the test ends.
// If no server can be had, the test fails; it is never skipped.
//
// The database is a copy of a template, which is migrated once and stays on the server.
func NewDB(t testing.TB) *pgxpool.Pool {
	t.Helper()
	sql, err := migration()
	require.NoError(t, err)
	db, err := pgxpool.New(context.Background(), testdb.NewWith(t, sql))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}
