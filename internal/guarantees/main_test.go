package guarantees

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

const (
	// patience is how long a test waits for something that should happen at once.
	patience = 60 * time.Second
	// longLease does not lapse during a test, however busy the machine is.
	longLease = time.Hour
)

// task is the job under test.
type task struct{ Name string }

func (task) Kind() string { return "task" }

// marker is a job that shows how far a pool has got.
type marker struct{}

func (marker) Kind() string { return "marker" }

func workers(n int) map[string]int { return map[string]int{"default": n} }

func logger(t *testing.T) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// connect returns another handle on db's database, with changed settings.
func connect(t *testing.T, db *pgxpool.Pool, change func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	cfg := db.Config()
	change(cfg)
	other, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(t, err)
	t.Cleanup(other.Close)
	return other
}

// startPool runs a pool until the test ends or stop is called. Stop returns once
// the pool has stored every outcome.
func startPool(t *testing.T, db *pgxpool.Pool, reg *queue.Registry, cfg queue.Config) (stop func()) {
	t.Helper()
	cfg.Logger, cfg.ShutdownGrace = logger(t), patience // so that no held handler is abandoned
	pool, err := queue.NewPool(db, reg, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- pool.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

func receive[T any](t *testing.T, what string, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		require.FailNow(t, "gave up waiting for "+what)
	}
	return v
}

func insert(t *testing.T, db queue.DB, p queue.Payload, opts ...queue.InsertOption) int64 {
	t.Helper()
	inserted, err := queue.Insert(t.Context(), db, p, opts...)
	require.NoError(t, err)
	return inserted.ID
}

func get(t *testing.T, db queue.DB, id int64) *queue.Info {
	t.Helper()
	job, err := queue.Get(t.Context(), db, id)
	require.NoError(t, err)
	return job
}

func awaitCompleted(t *testing.T, db queue.DB, id int64) (job *queue.Info) {
	t.Helper()
	eventually(t, "the job is completed", func() bool {
		job = get(t, db, id)
		return job.State == queue.StateCompleted
	})
	return job
}

func exec(t *testing.T, db queue.DB, sql string) {
	t.Helper()
	_, err := db.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func scalar[T any](t *testing.T, db queue.DB, sql string) (v T) {
	t.Helper()
	require.NoError(t, db.QueryRow(t.Context(), sql).Scan(&v))
	return v
}

// revokeLeases does to every lease what a rescuer does to an expired one.
func revokeLeases(t *testing.T, db queue.DB) {
	t.Helper()
	exec(t, db, `update queue.lease set revoked = true`)
}
