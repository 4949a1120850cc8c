package suite

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestTransactionalWritesCommitExactlyWithTheJob(t *testing.T) {
	t.Parallel()
	run := func(sql string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error { _, _ = tx.Exec(ctx, sql); return nil }
	}
	for name, c := range map[string]struct {
		then func(context.Context, pgx.Tx) error
		want string // in the attempt's error; empty if the job completes
	}{
		"returns nil":         {func(context.Context, pgx.Tx) error { return nil }, ""},
		"defers Rollback":     {func(ctx context.Context, tx pgx.Tx) error { defer tx.Rollback(ctx); return tx.Commit(ctx) }, ""}, //nolint:errcheck // the habit
		"undoes a savepoint":  {func(ctx context.Context, tx pgx.Tx) error { _ = pgx.BeginFunc(ctx, tx, writeAndFail(ctx)); return nil }, ""},
		"fails":               {func(context.Context, pgx.Tx) error { return testkit.ErrBoom }, "boom"},
		"panics":              {func(context.Context, pgx.Tx) error { panic("kaboom") }, "kaboom"},
		"exits":               {func(context.Context, pgx.Tx) error { runtime.Goexit(); return nil }, "Goexit"},
		"commits, then fails": {func(ctx context.Context, tx pgx.Tx) error { _ = tx.Commit(ctx); return testkit.ErrBoom }, "boom"},
		"commits with SQL":    {run("commit"), "ended its transaction"},
		"starts afresh":       {run("rollback; begin"), "commit"},
		"swallows an error":   {run("select 1/0"), "had failed"},
		"fails at commit":     {run("insert into ledger values (1)"), "duplicate key"},
		"leaves rows open":    {func(ctx context.Context, tx pgx.Tx) error { _, err := tx.Query(ctx, "select 1"); return err }, "busy"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			id := testkit.Insert(t, db, testkit.Task{})
			reg := queue.NewRegistry()
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
				assert.Nil(t, job.Progress)
				assert.NoError(t, job.SetResult(job.Attempt))
				if _, err := tx.Exec(ctx, `insert into ledger values ($1)`, job.Attempt); err != nil || job.Attempt > 1 {
					return err
				}
				assert.NoError(t, job.SetProgress(ctx, "half"))
				return c.then(ctx, tx)
			})
			if name == "panics" || name == "exits" {
				queuetest.WorkAllExpectingPanic(t, db, reg, queue.Config{Backoff: testkit.NoBackoff})
			} else {
				queuetest.WorkAll(t, db, reg, queue.Config{Backoff: testkit.NoBackoff})
			}

			job := testkit.Get(t, db, id)
			assert.Equal(t, queue.StateCompleted, job.State)
			assert.Equal(t, []int{job.Attempt}, testkit.Ledger(t, db))
			var result int
			require.NoError(t, job.DecodeResult(&result))
			assert.Equal(t, job.Attempt, result)
			if c.want == "" {
				assert.Empty(t, job.Errors)
			} else {
				require.Len(t, job.Errors, 1)
				assert.Contains(t, job.Errors[0].Message, c.want)
			}
		})
	}
}

func writeAndFail(ctx context.Context) func(pgx.Tx) error {
	return func(tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, `insert into ledger values (99)`)
		return testkit.ErrBoom
	}
}

func TestTransactionalHandlersLeaveTheApplicationItsConnections(t *testing.T) {
	t.Parallel()
	cfg := testkit.LedgerDB(t).Config()
	cfg.MaxConns = 4
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	testkit.InsertTasks(t, db, 60)

	g := testkit.NewGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
		if err := g.Handle(ctx, job); err != nil {
			return err
		}
		if err := db.Ping(ctx); err != nil { // a second connection, while it holds one
			return err
		}
		_, err := tx.Exec(ctx, `insert into ledger values ($1)`, job.Payload.N)
		return err
	})
	testkit.StartPool(t, db, reg, queue.Config{})
	for range 4 {
		testkit.Receive(t, g.Started)
	}
	assert.Equal(t, 4, testkit.Count(t, db, queue.StateRunning), "a job is claimed only with a connection in hand")
	close(g.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 60)
	assert.Len(t, testkit.Ledger(t, db), 60)
}

func TestJobLockedBySomeoneElseCostsItsHandlerNoAttempt(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	g := testkit.NewGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, job *queue.Job[testkit.Task]) error { return g.Handle(ctx, job) })
	testkit.StartPool(t, db, reg, queue.Config{Lease: 8 * time.Second})
	testkit.Receive(t, g.Started)
	tx := testkit.Begin(t, db)
	require.NoError(t, queue.Cancel(t.Context(), tx, id))
	close(g.Open)

	testkit.AwaitLockWait(t, db)
	testkit.Eventually(t, "the completion gives up", func() bool {
		return !testkit.Scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	})
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Empty(t, testkit.AwaitState(t, db, id, queue.StateCompleted).Errors)
}

func TestHandlerThatLeavesARoleInForceCompletes(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			db := testkit.Reconfigured(t, queuetest.NewDB(t), func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
			ids := testkit.InsertTasks(t, db, 2, queue.MaxAttempts(1))
			reg := queue.NewRegistry()
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
				_, err := tx.Exec(ctx, []string{`set local role pg_monitor`, `set local role pg_monitor; set local role none`}[job.Payload.N])
				return err
			})
			queuetest.WorkAll(t, db, reg)

			assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, ids[0]).State)
			assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, ids[1]).State)
		})
	}
}

func TestJobIsClaimedOnlyWhenItsHandlerCanBegin(t *testing.T) {
	t.Parallel()
	cfg := queuetest.NewDB(t).Config()
	cfg.MaxConns = 4
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	testkit.InsertTasks(t, db, 200, queue.MaxAttempts(1))
	g := testkit.NewGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, job *queue.Job[testkit.Task]) error { return g.Handle(ctx, job) })
	queue.Register(reg, testkit.Ignore[testkit.Chore])

	// Each pool takes four, which leaves the rest for a pool that comes later.
	for pools := 1; pools <= 2; pools++ {
		testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(200)})
		for range 4 {
			testkit.Receive(t, g.Started)
		}
		for _, group := range []string{"", "g"} {
			testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Chore{}, queue.Group(group)), queue.StateCompleted) // plain kinds go on
		}
		assert.Equal(t, 4*pools, testkit.Count(t, db, queue.StateRunning))
	}

	// Limits and expiry apply at the claim, so they apply when the handler begins.
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Rate: queue.Rate{Jobs: 10, Per: time.Hour}}))
	expired := testkit.Insert(t, db, testkit.Task{}, queue.Priority(4), queue.Expires(100*time.Millisecond))
	assert.Zero(t, testkit.AwaitState(t, db, expired, queue.StateCancelled).StartedAt)
	close(g.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 4+8+10)
	assert.Len(t, g.Started, 10)
}

func TestJobThatIsGivenBackAgainAndAgainShowsWhy(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `alter function queue._begin_attempt rename to away`)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Task]) error { return nil })
	pool, err := queue.NewPool(db, reg, queue.Config{Logger: testkit.Silent})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()
	defer func() { stop(); assert.NoError(t, <-done) }()

	testkit.Eventually(t, "the job has an error", func() bool { return len(testkit.Get(t, db, id).Errors) > 0 })
	assert.Contains(t, testkit.Get(t, db, id).Errors[0].Message, "_begin_attempt")
	testkit.Exec(t, db, `alter function queue.away rename to _begin_attempt`)
	assert.Equal(t, 1, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
}
