package upgrade

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// documentedRole creates a role, with exactly the grants that docs/deployment.md gives to the role of this name.
func documentedRole(t *testing.T, db *pgxpool.Pool, name string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	role := newRole(t, db)
	inStatement := strings.NewReplacer(" to "+name+";", " to "+role+";", "'"+name+"'", strings.ReplaceAll(role, `"`, "'"))
	for _, block := range regexp.MustCompile("(?s)```sql\r?\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if grants := inStatement.Replace(block[1]); grants != block[1] {
			testkit.Exec(t, db, grants)
			return role
		}
	}
	require.FailNow(t, "the docs give no grants to "+name)
	return ""
}

func requireDenied(t *testing.T, db queue.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(t.Context(), statement)
		require.Equal(t, "42501", conn.SQLState(err), "%s: %v", statement, err)
	}
}

// tablesOpenTo lists the tables and views on which db's role has any of the privileges.
func tablesOpenTo(t *testing.T, db queue.DB, privileges string) []string {
	t.Helper()
	return testkit.Scalar[[]string](t, db, `
		select array(select relname::text from pg_class where relnamespace = 'queue'::regnamespace and relkind in ('r', 'v')
		             and has_table_privilege(oid, $1) order by 1)`, privileges)
}

// withAndWithoutPublicFunctions runs test on a new schema, and on one where public may execute nothing.
// It calls test's check again after a later upgrade.
func withAndWithoutPublicFunctions(t *testing.T, test func(t *testing.T, db *pgxpool.Pool) (check func())) {
	for name, setUp := range map[string]string{"public": `select`, "revoked": `revoke execute on all functions in schema queue from public`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			testkit.Exec(t, db, setUp)
			check := test(t, db)
			check()
			migrateTo(t, db, nextVersion(t, store.Version, "create table extra ();", ""))
			check()
		})
	}
}

func TestProducerInsertsInEveryWayAndReadsNoJob(t *testing.T) {
	t.Parallel()
	withAndWithoutPublicFunctions(t, func(t *testing.T, db *pgxpool.Pool) func() {
		producer, ctx := as(t, db, documentedRole(t, db, "producer")), t.Context()
		require.NoError(t, queue.Subscribe(ctx, db, "task", "audit"))
		round := ""
		return func() {
			round += "again"
			before := testkit.Count(t, db)
			require.NoError(t, queue.Migrate(ctx, producer), "an up-to-date schema")
			first := testkit.Insert(t, producer, testkit.Task{})
			waiting := testkit.Insert(t, producer, testkit.Task{}, queue.After(first))
			options := []queue.InsertOption{
				queue.Group("g"), queue.Delay(time.Hour), queue.Tag("t"), queue.AfterEnd(first), queue.Before(waiting), queue.OnFailure(testkit.Chore{}),
				queue.Unique(round), queue.UniqueFor(round, time.Hour), queue.Debounce(round, time.Hour),
			}
			for i, option := range options {
				id := testkit.Insert(t, producer, testkit.Task{}, option)
				published, err := queue.Publish(ctx, producer, testkit.Task{}, option)
				require.NoError(t, err)
				require.Len(t, published, 1)
				if i >= len(options)-3 {
					testkit.RequireDuplicate(t, producer, id, testkit.Task{}, option)
				}
			}
			testkit.InsertTasks(t, producer, 10)
			require.NoError(t, queue.Signal(ctx, producer, round, 1))
			testkit.Exec(t, producer, `select queue.insert('a', '{}'), queue.insert('b', '{}'::jsonb, unique_key => $1, tags => '{t}'),
				queue.publish('task', '{}'::json), queue.signal($1 || ' in SQL'), queue._next_job_id()`, round)
			assert.Equal(t, 2+2*len(options)+10+3, testkit.Count(t, db)-before)

			assert.Equal(t, []string{"queue_migration", "routine_revision"}, tablesOpenTo(t, producer, "select"))
			assert.Empty(t, tablesOpenTo(t, producer, "insert, update, delete, truncate"))
			_, err := queue.Get(ctx, producer, first)
			assert.Equal(t, "42501", conn.SQLState(err))
			requireDenied(t, producer, `select queue.dequeue()`, `select queue.cancel(1)`, `select queue.subscribe('task', 'mine')`,
				`select queue.grant_sql_worker(current_user)`)
		}
	})
}

func TestSQLWorkerNeedsOnlyThePublicFunctions(t *testing.T) {
	t.Parallel()
	withAndWithoutPublicFunctions(t, func(t *testing.T, db *pgxpool.Pool) func() {
		worker := as(t, db, documentedRole(t, db, "worker"))
		return func() {
			ids := testkit.InsertTasks(t, db, 3)
			receipts := testkit.Scalar[[]string](t, worker, `select array(select receipt from queue.dequeue(max_jobs => 3))`)
			require.Len(t, receipts, 3)
			for _, call := range []struct {
				sql string
				arg any
			}{
				{`queue.extend($1, '1 hour')`, receipts[0]},
				{`queue.complete($1, '{}'::jsonb)`, receipts[0]},
				{`(queue.complete_many($1))[1]`, receipts[1:2]},
				{`queue.fail($1, 'boom', permanent => true)`, receipts[2]},
				{`queue.retry($1)`, ids[2]},
				{`queue.cancel($1)`, ids[2]},
				{`queue.subscribe('task', $1) <> queue.channel()`, "mine"},
				{`queue.unsubscribe('task', $1)`, "mine"},
			} {
				require.True(t, testkit.Scalar[bool](t, worker, `select `+call.sql, call.arg), call.sql)
			}
			assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, ids[0]).State)
			assert.Equal(t, []string{"queue_migration", "routine_revision"}, tablesOpenTo(t, worker, "select, insert, update, delete"))
			requireDenied(t, worker, `select queue.insert('task', '{}')`)
		}
	})
}

func TestFunctionsWithTheOwnersRightsPinTheirSearchPath(t *testing.T) {
	t.Parallel()
	assert.Equal(t, []bool{true}, testkit.Scalar[[]bool](t, queuetest.NewDB(t), `
		select array_agg(distinct coalesce('search_path=pg_catalog, pg_temp' = any(proconfig), false) and not has_function_privilege('public', oid, 'execute'))
		from pg_proc where pronamespace = 'queue'::regnamespace and prosecdef`))
}

func TestHandlerMayLeaveARoleInForce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	roles := []string{documentedRole(t, db, "producer"), newRole(t, db)} // the second has no rights at all
	app := as(t, db, documentedRole(t, db, "app"))
	std := sql.OpenDB(stdlib.GetConnector(*app.Config().ConnConfig))
	t.Cleanup(func() { _ = std.Close() })
	handle := func(ctx context.Context, tx queue.DB, job *queue.Job[testkit.Task]) error {
		_, err := tx.Exec(ctx, `set local role `+roles[job.Payload.N])
		if err == nil && job.Payload.N == 0 {
			_, err = queue.Insert(ctx, tx, testkit.Chore{})
		}
		return err
	}
	withPgx, withSQL := queue.NewRegistry(), queue.NewRegistry()
	queue.RegisterTx(withPgx, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error { return handle(ctx, tx, job) })
	queue.RegisterSQLTx(withSQL, std, func(ctx context.Context, tx *sql.Tx, job *queue.Job[testkit.Task]) error {
		return handle(ctx, queue.SQL(tx), job)
	})
	for _, reg := range []*queue.Registry{withPgx, withSQL} {
		testkit.InsertTasks(t, db, 2)
		queuetest.WorkAll(t, app, reg)
	}
	testkit.InsertTasks(t, db, 2)
	for range 2 {
		_, err := queue.TryDequeue(t.Context(), app, queue.Pull{}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
			return handle(ctx, tx, jobs[0])
		})
		require.NoError(t, err)
	}
	assert.Equal(t, 6, testkit.Count(t, db, queue.StateCompleted))
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateReady), "the follow-ups")
}

// The grants are given before an upgrade from version 1, or on a new schema.
func TestDocumentedGrantsForAnAppAndAReader(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *pgxpool.Pool{"upgraded": version1, "new": testkit.EmptyDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, ctx := open(t), t.Context()
			generous := newRole(t, db)
			testkit.Exec(t, db, `alter default privileges grant execute on functions to `+generous)
			if name == "new" {
				require.NoError(t, queue.Migrate(ctx, db))
			}
			testkit.Exec(t, db, `grant usage on schema queue to `+generous)
			app, reader := as(t, db, documentedRole(t, db, "app")), as(t, db, documentedRole(t, db, "reader"))
			require.NoError(t, queue.Migrate(ctx, db))

			require.NoError(t, errors.Join(queue.Migrate(ctx, app), queue.SetGroupLimits(ctx, app, "new", "g", queue.GroupLimits{Weight: 2}),
				queue.Subscribe(ctx, app, "task", "audit"), queue.Unsubscribe(ctx, app, "task", "audit")))
			testkit.StartPool(t, app, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"*": 1}})
			id := testkit.Insert(t, app, testkit.Task{}, queue.OnQueue("new"), queue.Group("g"), queue.Unique("k"), queue.Tag("t"))
			testkit.AwaitState(t, reader, id, queue.StateCompleted)

			for _, role := range []*pgxpool.Pool{reader, as(t, db, generous)} {
				assert.Empty(t, tablesOpenTo(t, role, "insert, update, delete, truncate"))
				assert.Empty(t, testkit.Scalar[[]string](t, role, `
					select array(select proname::text from pg_proc where prosecdef and has_function_privilege(oid, 'execute'))`))
				requireDenied(t, role, `select queue.insert('task', '{}')`, `select queue.publish('task', '{}')`, `select queue.signal('s')`,
					`select queue.dequeue()`, `select queue.cancel(1)`, `select queue.retry(1)`, `select queue.grant_producer(current_user)`)
			}
		})
	}
}
