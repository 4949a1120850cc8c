package queue_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// forEachConnection runs test on an unmigrated database, once for each type of
// handle that holds one connection, on which a caller can send BEGIN.
func forEachConnection(t *testing.T, test func(t *testing.T, pool *pgxpool.Pool, conn queue.DB)) {
	t.Helper()
	acquire := func(t *testing.T, pool *pgxpool.Pool) *pgxpool.Conn {
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		t.Cleanup(conn.Release)
		return conn
	}
	sqlConn := func(t *testing.T, pool *pgxpool.Pool, driver string) *sql.Conn {
		db, err := sql.Open(driver, pool.Config().ConnString())
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	for name, open := range map[string]func(*testing.T, *pgxpool.Pool) queue.DB{
		"pgx.Conn":         func(t *testing.T, p *pgxpool.Pool) queue.DB { return acquire(t, p).Conn() },
		"pgxpool.Conn":     func(t *testing.T, p *pgxpool.Pool) queue.DB { return acquire(t, p) },
		"wrapped pgx.Conn": func(t *testing.T, p *pgxpool.Pool) queue.DB { return struct{ *pgx.Conn }{acquire(t, p).Conn()} },
		"wrapped pgxpool.Conn": func(t *testing.T, p *pgxpool.Pool) queue.DB {
			return struct{ *pgxpool.Conn }{acquire(t, p)}
		},
		"rerouted pool":   func(t *testing.T, p *pgxpool.Pool) queue.DB { return reroutedPool{p, acquire(t, p)} },
		"sql.Conn on pgx": func(t *testing.T, p *pgxpool.Pool) queue.DB { return queue.SQL(sqlConn(t, p, "pgx")) },
		"sql.Conn on pq":  func(t *testing.T, p *pgxpool.Pool) queue.DB { return queue.SQL(sqlConn(t, p, "postgres")) },
		"wrapped sql.Conn": func(t *testing.T, p *pgxpool.Pool) queue.DB {
			return queue.SQL(struct{ *sql.Conn }{sqlConn(t, p, "pgx")})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testkit.EmptyDB(t)
			test(t, pool, open(t, pool))
		})
	}
}

// reroutedPool is shaped like a transaction manager: it has a pool's BeginTx, but
// sends statements to the connection of the current transaction.
type reroutedPool struct {
	*pgxpool.Pool
	current queue.DB
}

func (p reroutedPool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return p.current.Exec(ctx, sql, args...)
}

func (p reroutedPool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return p.current.QueryRow(ctx, sql, args...)
}

func batchWithAKey(key string) []queue.Payload {
	return []queue.Payload{testkit.Task{N: 1}, queue.With(testkit.Task{N: 2}, queue.Unique(key))}
}

func visibleJobs(t *testing.T, db queue.DB) int {
	t.Helper()
	return testkit.Scalar[int](t, db, `select count(*) from queue.jobs`)
}

func TestOnlyTheCallerEndsATransactionBegunInSQL(t *testing.T) {
	t.Parallel()
	forEachConnection(t, func(t *testing.T, pool *pgxpool.Pool, conn queue.DB) {
		testkit.Exec(t, conn, `begin`)
		require.NoError(t, queue.Migrate(t.Context(), conn))
		testkit.Exec(t, conn, `rollback`)
		require.False(t, testkit.Scalar[bool](t, pool, `select to_regnamespace('queue') is not null`))
		require.NoError(t, queue.Migrate(t.Context(), conn), "outside a transaction")

		for _, step := range []struct {
			end  string
			jobs int
		}{{"rollback", 0}, {"commit", 2}} {
			testkit.Exec(t, conn, `begin`)
			_, err := queue.InsertMany(t.Context(), conn, batchWithAKey("a"))
			require.NoError(t, err)
			assert.Zero(t, visibleJobs(t, pool), "before the %s", step.end)
			testkit.Exec(t, conn, step.end)
			assert.Equal(t, step.jobs, visibleJobs(t, pool), "after the %s", step.end)
		}

		_, err := queue.InsertMany(t.Context(), conn, batchWithAKey("b"))
		require.NoError(t, err)
		assert.Equal(t, 4, visibleJobs(t, pool), "outside a transaction")
	})
}

func TestAnAbortedTransactionIsLeftToItsCaller(t *testing.T) {
	t.Parallel()
	forEachConnection(t, func(t *testing.T, pool *pgxpool.Pool, conn queue.DB) {
		require.NoError(t, queue.Migrate(t.Context(), pool))
		testkit.Exec(t, conn, `begin`)
		testkit.Insert(t, conn, testkit.Task{})
		testkit.Exec(t, conn, `savepoint mine`)
		_, err := conn.Exec(t.Context(), `select 1/0`)
		require.Error(t, err)

		_, err = queue.InsertMany(t.Context(), conn, batchWithAKey("a"))
		require.ErrorContains(t, err, "transaction is aborted")
		testkit.Exec(t, conn, `rollback to mine`)
		testkit.Exec(t, conn, `commit`)
		assert.Equal(t, 1, visibleJobs(t, pool))
	})
}

func TestCallsLeaveTheCallersSettings(t *testing.T) {
	t.Parallel()
	forEachConnection(t, func(t *testing.T, _ *pgxpool.Pool, conn queue.DB) {
		ctx := t.Context()
		settings := func() []string {
			return strings.Split(testkit.Scalar[string](t, conn, `select string_agg(name || '=' || setting, chr(10) order by name) from pg_settings
				where name not like 'plpgsql.%'`), "\n") // these appear when the language is first used
		}
		testkit.Exec(t, conn, `set lock_timeout = '7min'`)
		testkit.Exec(t, conn, `select set_config(name, '9min', false) from pg_settings where name = 'transaction_timeout'`)
		ofSession := settings()
		testkit.Exec(t, conn, `begin isolation level repeatable read`)
		testkit.Exec(t, conn, `set local statement_timeout = '8min'`)
		ofTransaction := settings()

		require.NoError(t, queue.Migrate(ctx, conn))
		assert.Equal(t, ofTransaction, settings(), "after Migrate")
		inserted, err := queue.InsertMany(ctx, conn, batchWithAKey("a"))
		require.NoError(t, err)
		require.NoError(t, queue.Cancel(ctx, conn, inserted[0].ID))
		require.NoError(t, queue.Pause(ctx, conn, "q"))
		require.NoError(t, queue.SetSchedule(ctx, conn, queue.Schedule{Name: "s", Cron: "@daily", Payload: testkit.Task{}}))
		assert.Equal(t, ofTransaction, settings(), "after the other calls")

		testkit.Exec(t, conn, `commit`)
		assert.Equal(t, ofSession, settings(), "after the commit")
	})
}

// interrupter passes statements on, and cancels a context before the one that it has counted down to.
type interrupter struct {
	db        queue.DB
	remaining int
	cancel    context.CancelFunc
}

func (i *interrupter) count() {
	if i.remaining--; i.remaining < 0 {
		i.cancel()
	}
}

func (i *interrupter) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	i.count()
	return i.db.Exec(ctx, sql, args...)
}

func (i *interrupter) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	i.count()
	return i.db.QueryRow(ctx, sql, args...)
}

// A context that ends between two statements does not abort the transaction, which the caller can still commit.
func TestInterruptedCallLeavesNothingInTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("pgx", testkit.EmptyDB(t).Config().ConnString())
	require.NoError(t, err)
	defer db.Close()
	sqlTx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = sqlTx.Rollback() }()
	tx := queue.SQL(sqlTx)

	interruptAtEachStatement := func(call func(context.Context, queue.DB) error, state string) {
		before := testkit.Scalar[string](t, tx, state)
		for statements := 0; ; statements++ {
			ctx, cancel := context.WithCancel(t.Context())
			err := call(ctx, &interrupter{tx, statements, cancel})
			cancel()
			if err == nil {
				require.NotEqual(t, before, testkit.Scalar[string](t, tx, state))
				return
			}
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, before, testkit.Scalar[string](t, tx, state), "interrupted after %d statements", statements)
		}
	}
	testkit.Exec(t, tx, `set local lock_timeout = '7min'`)
	interruptAtEachStatement(queue.Migrate, `select concat(to_regnamespace('queue'), ' ', current_setting('lock_timeout'))`)
	interruptAtEachStatement(func(ctx context.Context, db queue.DB) error {
		_, err := queue.InsertMany(ctx, db, batchWithAKey("a"))
		return err
	}, `select count(*)::text from queue.jobs`)
}

func TestNilSQLHandleIsAnError(t *testing.T) {
	t.Parallel()
	for _, db := range []queue.DB{queue.SQL((*sql.Tx)(nil)), queue.SQL((*sql.DB)(nil)), queue.SQL(queue.SQLHandle(nil))} {
		_, err := queue.Insert(t.Context(), db, testkit.Task{})
		assert.ErrorContains(t, err, "the handle given to queue.SQL is nil")
	}
}

// ownDB is a DB type of an application's, which hides what it wraps.
type ownDB struct{ queue.DB }

func TestInSchemaInsideAnotherDBTypeIsRefused(t *testing.T) {
	t.Parallel()
	const advice = "apply InSchema last"
	db := queuetest.NewDB(t)
	require.NoError(t, queue.Migrate(t.Context(), queue.InSchema(db, "other")))
	hidden := ownDB{queue.InSchema(db, "other")}

	_, err := queue.Insert(t.Context(), hidden, testkit.Task{})
	require.ErrorContains(t, err, advice)
	_, err = queue.InsertMany(t.Context(), ownDB{queue.InSchema(testkit.Begin(t, db), "other")}, []queue.Payload{testkit.Chore{}, queue.With(testkit.Task{}, queue.Unique("k"))})
	require.ErrorContains(t, err, advice)
	require.ErrorContains(t, queue.Pause(t.Context(), hidden, "default"), advice)
	require.ErrorContains(t, queue.DeleteSchedule(t.Context(), hidden, "nightly"), advice)
	require.ErrorContains(t, queue.Migrate(t.Context(), hidden), advice)
	assert.Empty(t, statsByName(t, db))

	assert.Equal(t, 1, testkit.Scalar[int](t, hidden, `select 1`), "the application's own statements pass")
	testkit.Insert(t, queue.InSchema(hidden, "other"), testkit.Task{})
	testkit.Insert(t, queue.InSchema(ownDB{db}, "other"), testkit.Task{})
	assert.Equal(t, 2, testkit.Count(t, queue.InSchema(db, "other")))
}

func TestInspectionWorksThroughAnyHandle(t *testing.T) {
	t.Parallel()
	const schema = `Odd "one's" %s @.$`
	db := testkit.EmptyDB(t)
	require.NoError(t, queue.Migrate(t.Context(), queue.InSchema(db, schema)))
	ids := testkit.InsertTasks(t, queue.InSchema(db, schema), 2)

	std, err := sql.Open("postgres", db.Config().ConnString())
	require.NoError(t, err)
	t.Cleanup(func() { _ = std.Close() })
	config := db.Config()
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.ConnConfig.RuntimeParams["default_transaction_read_only"] = "on"
	simple, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(simple.Close)

	for _, handle := range []queue.DB{db, queue.SQL(std), simple} {
		handle = queue.InSchema(handle, schema)
		asJSON := func(v any, err error) string {
			require.NoError(t, err)
			text, err := json.Marshal(v)
			require.NoError(t, err)
			return string(text)
		}
		assert.Contains(t, asJSON(queue.Stats(t.Context(), handle)), `"ready":2`)
		assert.Contains(t, asJSON(queue.Diagnose(t.Context(), handle)), `"code":"no_pool"`)
		assert.Contains(t, asJSON(queue.Explain(t.Context(), handle, ids[0])), `"code":"no_pool"`)
		assert.Contains(t, asJSON(queue.List(t.Context(), handle, queue.Filter{Queues: []string{"default"}, Errors: []string{""}}, queue.Page{})), `"kind":"task"`)
		assert.Equal(t, "[]", asJSON(queue.Pools(t.Context(), handle)))
		assert.Equal(t, "[]", asJSON(queue.Failures(t.Context(), handle)))
		assert.Equal(t, "[]", asJSON(queue.Throughput(t.Context(), handle, time.Hour, time.Minute)))
	}
}
