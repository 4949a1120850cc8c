package suite

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

type sqlTaskFunc = func(context.Context, *sql.Tx, *queue.Job[testkit.Task]) error

// withEachSQLDriver runs test on a database with a ledger, opened with pgx's driver and with lib/pq.
func withEachSQLDriver(t *testing.T, test func(t *testing.T, db *pgxpool.Pool, std *sql.DB)) {
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			std, err := sql.Open(driver, db.Config().ConnString())
			require.NoError(t, err)
			t.Cleanup(func() { _ = std.Close() })
			test(t, db, std)
		})
	}
}

func sqlTasks(std *sql.DB, fn sqlTaskFunc, opts ...queue.HandlerOption) *queue.Registry {
	reg := queue.NewRegistry()
	queue.RegisterSQLTx(reg, std, fn, opts...)
	return reg
}

func writeTask(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
	return writeLedger(ctx, queue.SQL(tx), job.Payload.N)
}

func runToIdle(t *testing.T, db *pgxpool.Pool, reg *queue.Registry, cfg queue.Config) {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = testkit.Silent
	}
	pool, err := queue.NewPool(db, reg, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	require.NoError(t, pool.RunUntilIdle(ctx))
	require.NoError(t, ctx.Err(), "the pool never became idle")
}

func TestSQLTxCommitsWithItsJob(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		testkit.Exec(t, db, `do $$ begin
			execute format('alter database %I set default_transaction_isolation = serializable', current_database()); end $$`)
		std.SetMaxOpenConns(5)
		testkit.InsertTasks(t, db, 50)
		testkit.InsertTasks(t, db, 1, queue.Priority(-1), queue.Group("a duplicate"), queue.Unique("k"), queue.MaxAttempts(1))
		runToIdle(t, db, sqlTasks(std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
			var isolation string
			assert.NoError(t, tx.QueryRowContext(ctx, `show transaction_isolation`).Scan(&isolation))
			assert.Equal(t, "read committed", isolation)
			_, err := queue.Insert(ctx, queue.SQL(tx), testkit.Chore{})
			return errors.Join(err, job.SetResult("done"), writeTask(ctx, tx, job))
		}), queue.Config{})

		assert.Len(t, testkit.Ledger(t, db), 50)
		assert.Equal(t, 50, testkit.Scalar[int](t, db, `select count(*) from queue.jobs where state = 'completed' and attempt = 1 and result::text = '"done"'`))
		assert.Equal(t, 50, testkit.Count(t, db, queue.StateReady), "the follow-ups")
		assert.Equal(t, 1, testkit.Count(t, db, queue.StateFailed), "the job whose commit broke the ledger's deferred constraint")
		assert.Zero(t, std.Stats().InUse)
	})
}

func TestSQLTxIsEndedOnlyByTheReturnValue(t *testing.T) {
	t.Parallel()
	send := func(statement string) func(*sql.Tx) error {
		return func(tx *sql.Tx) error { _, _ = tx.Exec(statement); return nil }
	}
	endings := []struct {
		end  func(*sql.Tx) error
		want string
	}{
		{func(*sql.Tx) error { return testkit.ErrBoom }, "boom"},
		{func(*sql.Tx) error { panic("kaboom") }, "panic: kaboom"},
		{(*sql.Tx).Commit, "must not commit"},
		{func(tx *sql.Tx) error { _ = tx.Commit(); return nil }, "ended its transaction itself"},
		{(*sql.Tx).Rollback, "ended its transaction itself"},
		{send(`commit`), "ended its transaction itself"},
		{send(`rollback`), "ended its transaction itself"},
		{send(`select 1 / 0`), "a statement in its transaction had failed"},
		{send(`select pg_terminate_backend(pg_backend_pid())`), "commit the job's transaction"},
		{func(tx *sql.Tx) error {
			_, err := tx.Query(`select generate_series(1, 100000)`) //nolint:rowserrcheck,sqlclosecheck // the mistake under test
			return err
		}, "commit the job's transaction"},
	}
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		std.SetMaxOpenConns(1)
		ids := testkit.InsertTasks(t, db, len(endings)+1, queue.MaxAttempts(1))
		var kept atomic.Pointer[sql.Tx]
		testkit.StartPool(t, db, sqlTasks(std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
			if earlier := kept.Swap(tx); earlier != nil {
				assert.ErrorIs(t, writeLedger(ctx, queue.SQL(earlier), 99), sql.ErrTxDone)
			}
			if err := writeTask(ctx, tx, job); err != nil || job.Payload.N == len(endings) {
				return err
			}
			return endings[job.Payload.N].end(tx)
		}), queue.Config{Logger: testkit.Silent})

		testkit.AwaitState(t, db, ids[len(endings)], queue.StateCompleted)
		for i, ending := range endings {
			failures := testkit.AwaitState(t, db, ids[i], queue.StateFailed).Errors
			assert.Contains(t, failures[len(failures)-1].Message, ending.want, "ending %d", i)
		}
		assert.Equal(t, []int{len(endings)}, testkit.Ledger(t, db))
	})
}

func TestSQLTxOfALostJobCommitsNothing(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		testkit.Insert(t, db, testkit.Task{})
		var got error
		runToIdle(t, db, sqlTasks(std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
			_, err := db.Exec(ctx, `delete from queue.running; delete from queue.job`)
			return errors.Join(err, writeTask(ctx, tx, job))
		}), queue.Config{Middleware: []queue.Middleware{func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
			got = next(ctx)
			return got
		}}})
		require.ErrorIs(t, got, queue.ErrLeaseLost)
		assert.Empty(t, testkit.Ledger(t, db))
	})
}

func TestSQLTxJobIsClaimedOnlyWithAConnection(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		std.SetMaxOpenConns(3)
		var held []*sql.Conn
		for range 3 {
			conn, err := std.Conn(t.Context())
			require.NoError(t, err)
			held = append(held, conn)
		}
		gate := testkit.NewGate()
		reg := sqlTasks(std, func(ctx context.Context, _ *sql.Tx, job *queue.Job[testkit.Task]) error { return gate.Handle(ctx, job) })
		queue.Register(reg, testkit.Ignore[testkit.Chore])
		testkit.InsertTasks(t, db, 10)
		testkit.StartPool(t, db, reg, queue.Config{Poll: time.Hour})
		requireReady := func(n int) {
			t.Helper()
			testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Chore{}), queue.StateCompleted) // other kinds go on
			require.Equal(t, n, testkit.Count(t, db, queue.StateReady))
		}
		requireReady(10)
		testkit.Eventually(t, "the pool reports the shortage", func() bool {
			return testkit.Scalar[bool](t, db, `select exists (select from queue.connection_shortage where kinds = '{task}')`)
		})

		for _, conn := range held {
			require.NoError(t, conn.Close())
		}
		testkit.Receive(t, gate.Started)
		testkit.Receive(t, gate.Started)
		requireReady(8)
		require.NoError(t, std.PingContext(t.Context()), "one connection is left to the application")

		close(gate.Open)
		testkit.AwaitCount(t, db, queue.StateCompleted, 12)
		assert.Equal(t, 1, testkit.Scalar[int](t, db, `select max(attempt) from queue.jobs`))
		testkit.Eventually(t, "the idle pool holds no connection", func() bool { return std.Stats().InUse == 0 })
	})
}

func TestSQLTxJobsAreNotStarvedByOtherKinds(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		testkit.InsertTasks(t, db, 5)
		for range 2 {
			testkit.Insert(t, db, testkit.Chore{})
		}
		reg := sqlTasks(std, writeTask)
		queue.Register(reg, func(ctx context.Context, _ *queue.Job[testkit.Chore]) error {
			_, err := queue.Insert(ctx, db, testkit.Chore{}) // so there is always another
			return err
		})
		testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(1)})
		testkit.Eventually(t, "the tasks have run", func() bool { return len(testkit.Ledger(t, db)) == 5 })
	})
}

func TestAbandonedSQLTxReleasesItsLocks(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		std.SetMaxOpenConns(1)
		id := testkit.Insert(t, db, testkit.Task{})
		late := make(chan error, 1)
		testkit.StartPool(t, db, sqlTasks(std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
			ctx = context.WithoutCancel(ctx)
			err := writeTask(ctx, tx, job)
			if job.Attempt == 1 {
				assert.NoError(t, queue.Cancel(ctx, db, id))
				_, err = tx.ExecContext(ctx, `select pg_sleep(3600)`)
				late <- errors.Join(err, writeLedger(ctx, queue.SQL(tx), 99))
				return nil
			}
			return err
		}), queue.Config{ShutdownGrace: 50 * time.Millisecond})
		require.Error(t, testkit.Receive(t, late))
		testkit.AwaitState(t, db, id, queue.StateCancelled)
		require.NoError(t, queue.Retry(t.Context(), db, id))
		testkit.AwaitState(t, db, id, queue.StateCompleted)
		assert.Equal(t, []int{0}, testkit.Ledger(t, db))
	})
}

func TestSQLTxWithoutADatabaseLeavesItsJobs(t *testing.T) {
	t.Parallel()
	_, err := queue.NewPool(testkit.EmptyDB(t), sqlTasks(nil, writeTask), queue.Config{})
	require.ErrorContains(t, err, "the *sql.DB is nil")

	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		require.NoError(t, std.Close())
		id := testkit.Insert(t, db, testkit.Task{})
		pool, err := queue.NewPool(db, sqlTasks(std, writeTask), queue.Config{Logger: testkit.Silent})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- pool.Run(ctx) }()
		testkit.Eventually(t, "Health says why", func() bool {
			err := pool.Health()
			return err != nil && err.Error() == "queue: unhealthy: cannot get a connection from a handler's *sql.DB: sql: database is closed"
		})
		stop()
		require.NoError(t, testkit.Receive(t, done))
		assert.Zero(t, testkit.Get(t, db, id).Attempt)
	})
}

func TestSQLTxLeavesAConnectionThatTurnedReadOnly(t *testing.T) {
	t.Parallel()
	withEachSQLDriver(t, func(t *testing.T, db *pgxpool.Pool, std *sql.DB) {
		std.SetMaxOpenConns(1)
		id := testkit.Insert(t, db, testkit.Task{})
		var first int
		runToIdle(t, db, sqlTasks(std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
			var pid int
			err := tx.QueryRowContext(ctx, `select pg_backend_pid()`).Scan(&pid)
			if first == 0 || pid == first {
				first = pid
				_, err = tx.ExecContext(ctx, `set transaction read only`)
			}
			return errors.Join(err, writeTask(ctx, tx, job))
		}, queue.Backoff(testkit.NoBackoff)), queue.Config{})
		assert.Equal(t, 2, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
	})
}
