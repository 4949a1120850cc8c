package queuetest

import (
	"cmp"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
)

// longestRetention keeps finished jobs for the test to look at, however far it advances time.
const longestRetention = 100 * 365 * 24 * time.Hour

// WorkAll works the due jobs that reg has handlers for, one call at a time in each queue,
// and those that they insert or release, and returns when it can start no more. An error is
// logged and recorded as in production; to reach a retry or a scheduled job, call [Advance].
// A panic in a handler or in middleware fails the test.
//
// Like a pool that starts, it stores the subscriptions of reg, so call it once before publishing.
//
// If a Config is given, its schema, middleware and so on are used, but not its Queues. Its
// Logger defaults to the test's output, and its Retention to keeping every job.
func WorkAll(t testing.TB, db *pgxpool.Pool, reg *queue.Registry, config ...queue.Config) {
	t.Helper()
	if panics := workAll(t, db, reg, config); len(panics) > 0 {
		first := panics[0]
		require.Failf(t, "a job panicked", "job %d (%s): %v\nIf the test expects that, call WorkAllExpectingPanic.\n\n%s",
			first.jobID, first.kind, first.err, first.err.Stack)
	}
}

// WorkAllExpectingPanic is [WorkAll] for a test in which a job must panic. It fails the test if none
// does, and returns the panics in the order in which they happened.
func WorkAllExpectingPanic(t testing.TB, db *pgxpool.Pool, reg *queue.Registry, config ...queue.Config) []*queue.PanicError {
	t.Helper()
	var errs []*queue.PanicError
	for _, p := range workAll(t, db, reg, config) {
		errs = append(errs, p.err)
	}
	require.NotEmpty(t, errs, "no job panicked")
	return errs
}

func workAll(t testing.TB, db *pgxpool.Pool, reg *queue.Registry, config []queue.Config) []jobPanic {
	t.Helper()
	require.LessOrEqual(t, len(config), 1, "give at most one Config")
	var (
		cfg     queue.Config
		watcher panicWatcher
	)
	if len(config) > 0 {
		cfg = config[0]
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	cfg.Retention = cmp.Or(cfg.Retention, longestRetention)
	cfg.Middleware = watcher.around(cfg.Middleware)
	cfg.Queues = map[string]int{"default": 1}

	// A run can leave jobs ready in a queue that it did not work, or through upkeep that came after
	// its last claim. So runs follow each other until every ready job has been offered to one.
	offered := map[readyJob]bool{}
	for first := true; ; first = false {
		before := len(offered)
		for _, job := range list(t, queue.InSchema(db, cfg.Schema), queue.Filter{States: []queue.State{queue.StateReady}}) {
			cfg.Queues[job.Queue], offered[identify(job)] = 1, true
		}
		if !first && len(offered) == before {
			return watcher.panics()
		}
		pool, err := queue.NewPool(db, reg, cfg)
		require.NoError(t, err)
		require.NoError(t, pool.RunUntilIdle(t.Context()))
		require.NoError(t, finishUpkeep(t.Context(), db, cfg.Schema))
	}
}

// readyJob identifies one of the times that a job is ready.
type readyJob struct{ id, lastStarted int64 }

func identify(job *queue.Info) readyJob {
	if job.Snoozes > 0 { // snoozing uses no attempt, so such a job could keep WorkAll going for ever
		return readyJob{id: job.ID}
	}
	return readyJob{job.ID, job.StartedAt.UnixMicro()}
}

// finishUpkeep releases the blocked jobs that the last outcomes of a run left to the next round of upkeep.
func finishUpkeep(ctx context.Context, db *pgxpool.Pool, schemaName string) error {
	schema, err := store.NewSchema(schemaName)
	if err != nil {
		return err
	}
	for {
		if found, err := schema.Upkeep(ctx, db, 0, nil, time.Time{}); err != nil || !found.More {
			return err
		}
	}
}
