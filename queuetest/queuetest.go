// Package queuetest tests code that uses queue, against a real PostgreSQL.
//
// A process's tests share one server: the one at QUEUE_TEST_DATABASE_URL, else a
// container of QUEUE_TEST_POSTGRES_IMAGE, else a throwaway server of the installed
// PostgreSQL, else a container, else a download. What is started goes away with
// the process, so no TestMain is needed.
package queuetest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
)

// NewDB returns a migrated database of the test's own, dropped when the test ends.
// If no server can be had, the test fails; it is never skipped.
func NewDB(t testing.TB) *pgxpool.Pool {
	t.Helper()
	db, err := pgxpool.New(context.Background(), testdb.New(t))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	require.NoError(t, queue.Migrate(t.Context(), db))
	return db
}
