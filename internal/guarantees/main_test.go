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
	"github.com/queue/queue/internal/testkit"
)

// longLease does not lapse during a test, however busy the machine is.
const longLease = time.Hour

// task is the job under test.
type task struct{ Name string }

func (task) Kind() string { return "task" }

// marker is a job that shows how far a pool has got.
type marker struct{}

func (marker) Kind() string { return "marker" }

func logger(t *testing.T) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// startPool runs a pool until the test ends or stop is called. Stop returns once
// the pool has stored every outcome.
func startPool(t *testing.T, db *pgxpool.Pool, reg *queue.Registry, cfg queue.Config) (stop func()) {
	t.Helper()
	cfg.Logger, cfg.ShutdownGrace = logger(t), testkit.Patience // so that no held handler is abandoned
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

func awaitCompleted(t *testing.T, db queue.DB, id int64) *queue.Info {
	t.Helper()
	return testkit.AwaitState(t, db, id, queue.StateCompleted)
}

// revokeLeases does to every lease what a rescuer does to an expired one.
func revokeLeases(t *testing.T, db queue.DB) {
	t.Helper()
	testkit.Exec(t, db, `update queue.lease set revoked = true`)
}
