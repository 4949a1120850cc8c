package queuetest

import (
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// WorkAll works the due jobs that reg has handlers for, one at a time in each
// queue, and those that they insert, and returns when it can start no more. A failed
// attempt is logged and recorded as in production; to bring a retry or a
// scheduled job forward, call [queue.Retry].
//
// If a Config is given, its schema, middleware and so on are used, but not its
// Queues. Its Logger defaults to the test's output.
func WorkAll(t testing.TB, db *pgxpool.Pool, reg *queue.Registry, config ...queue.Config) {
	t.Helper()
	var cfg queue.Config
	if len(config) > 0 {
		cfg = config[0]
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	cfg.Queues = map[string]int{"default": 1}
	for first := true; ; first = false {
		known := len(cfg.Queues)
		for _, job := range list(t, queue.InSchema(db, cfg.Schema), queue.Filter{States: []queue.State{queue.StateReady}}) {
			cfg.Queues[job.Queue] = 1
		}
		if !first && len(cfg.Queues) == known {
			return
		}
		pool, err := queue.NewPool(db, reg, cfg)
		require.NoError(t, err)
		require.NoError(t, pool.RunUntilIdle(t.Context()))
	}
}
