package testkit

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/queuetest"
)

// EmptyDB returns a database that is not migrated.
func EmptyDB(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db, err := pgxpool.New(t.Context(), testdb.New(t))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// Exec runs a statement that must succeed.
func Exec(t *testing.T, db queue.DB, sql string, args ...any) {
	t.Helper()
	_, err := db.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

// Scalar returns the one value of a query.
func Scalar[T any](t *testing.T, db queue.DB, sql string, args ...any) (v T) {
	t.Helper()
	require.NoError(t, db.QueryRow(t.Context(), sql, args...).Scan(&v))
	return v
}

// Begin begins a transaction, which is rolled back when the test ends.
func Begin(t *testing.T, db *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// Reconfigured returns another pool for db's database.
func Reconfigured(t *testing.T, db *pgxpool.Pool, change func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	cfg := db.Config()
	change(cfg)
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// LedgerDB has a table for handlers to write to.
func LedgerDB(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db := queuetest.NewDB(t)
	Exec(t, db, `create table ledger (n int unique deferrable initially deferred)`)
	return db
}

// Ledger returns what has been written to the table of [LedgerDB].
func Ledger(t *testing.T, db queue.DB) []int {
	t.Helper()
	return Scalar[[]int](t, db, `select array(select n from ledger order by n)`)
}
