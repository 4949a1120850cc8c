package upgrade

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
)

// patience is how long a test waits for something that should take seconds.
const patience = 90 * time.Second

var (
	errBoom = errors.New("boom")
	silent  = slog.New(slog.DiscardHandler)
)

type task struct{ N int }

func (task) Kind() string { return "task" }

type chore struct{ Name string }

func (chore) Kind() string { return "chore" }

func tasks(fn func(context.Context, *queue.Job[task]) error) *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, fn)
	return reg
}

func accept(context.Context, pgx.Tx, []*queue.Job[task]) error { return nil }

func succeed(context.Context, *queue.Job[task]) error { return nil }

// emptyDB returns a database that is not migrated.
func emptyDB(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db, err := pgxpool.New(t.Context(), testdb.New(t))
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// startPool runs a pool until the test ends or stop is called, and returns once it is healthy.
func startPool(t *testing.T, db *pgxpool.Pool, reg *queue.Registry, cfg queue.Config) (stop func()) {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	if cfg.ShutdownGrace == 0 {
		cfg.ShutdownGrace = time.Second
	}
	pool, err := queue.NewPool(db, reg, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- pool.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	eventually(t, "the pool is healthy", func() bool { return pool.Health() == nil })
	return stop
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		require.FailNow(t, "gave up waiting on a channel")
	}
	return v
}

func insertJob(t *testing.T, db queue.DB, p queue.Payload, opts ...queue.InsertOption) int64 {
	t.Helper()
	in, err := queue.Insert(t.Context(), db, p, opts...)
	require.NoError(t, err)
	return in.ID
}

func getJob(t *testing.T, db queue.DB, id int64) *queue.Info {
	t.Helper()
	job, err := queue.Get(t.Context(), db, id)
	require.NoError(t, err)
	return job
}

func awaitState(t *testing.T, db queue.DB, id int64, state queue.State) (job *queue.Info) {
	t.Helper()
	eventually(t, "the job is "+string(state), func() bool {
		job = getJob(t, db, id)
		return job.State == state
	})
	return job
}

func countJobs(t *testing.T, db queue.DB, states ...queue.State) int {
	t.Helper()
	n, err := queue.Count(t.Context(), db, queue.Filter{States: states})
	require.NoError(t, err)
	return int(n)
}

func execSQL(t *testing.T, db queue.DB, sql string, args ...any) {
	t.Helper()
	_, err := db.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func scalar[T any](t *testing.T, db queue.DB, sql string, args ...any) (v T) {
	t.Helper()
	require.NoError(t, db.QueryRow(t.Context(), sql, args...).Scan(&v))
	return v
}

func beginTx(t *testing.T, db *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// awaitLockWait returns once some session of the database waits for a lock.
func awaitLockWait(t *testing.T, db queue.DB) {
	t.Helper()
	eventually(t, "a session waits for a lock", func() bool {
		return scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	})
}

func requireDuplicate(t *testing.T, db queue.DB, of int64, p queue.Payload, opt queue.InsertOption) {
	t.Helper()
	in, err := queue.Insert(t.Context(), db, p, opt)
	require.NoError(t, err)
	require.Equal(t, queue.Inserted{ID: of, Duplicate: true}, in)
}

// connect opens a connection apart from the pool, for a test that changes its session.
func connect(t *testing.T, db *pgxpool.Pool) *pgx.Conn {
	t.Helper()
	conn, err := pgx.ConnectConfig(t.Context(), db.Config().ConnConfig)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// inBackground runs fn on a goroutine, and delivers its error.
func inBackground(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}
