package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/pgserver"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func diagnose(t *testing.T, db queue.DB) []queue.Finding {
	t.Helper()
	found, err := queue.Diagnose(t.Context(), db)
	require.NoError(t, err)
	return found
}

func explainJob(t *testing.T, db queue.DB, id int64) []queue.Finding {
	t.Helper()
	found, err := queue.Explain(t.Context(), db, id)
	require.NoError(t, err)
	return found
}

// codesOf also checks that each finding says what to do.
func codesOf(t *testing.T, found []queue.Finding) (codes []string) {
	t.Helper()
	for _, f := range found {
		assert.NotEmpty(t, f.Advice, f.Problem)
		codes = append(codes, f.Code)
	}
	return codes
}

func findingOf(t *testing.T, found []queue.Finding, code string) queue.Finding {
	t.Helper()
	i := slices.Index(codesOf(t, found), code)
	require.GreaterOrEqual(t, i, 0, "no %s in %+v", code, found)
	return found[i]
}

func TestDiagnoseSchema(t *testing.T) {
	t.Parallel()
	tx := testkit.Begin(t, testkit.EmptyDB(t)) // which an error from the server would abort
	assert.Equal(t, `Schema "queue" has no queue tables.`, findingOf(t, diagnose(t, tx), "schema").Problem)
	require.NoError(t, queue.Migrate(t.Context(), tx))
	assert.Empty(t, diagnose(t, tx))

	testkit.Exec(t, tx, `insert into queue.queue_migration values (99, 99)`)
	assert.Contains(t, findingOf(t, diagnose(t, tx), "schema").Advice, "Upgrade this program")
	testkit.Exec(t, tx, `delete from queue.queue_migration`)
	assert.Contains(t, findingOf(t, diagnose(t, tx), "schema").Advice, "queue.Migrate")
}

func TestDiagnoseQueuesThatNobodyWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	later := testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))
	assert.Empty(t, diagnose(t, db), "nothing is due")
	assert.Equal(t, []string{"no_pool", "not_due"}, codesOf(t, explainJob(t, db, later)))

	id := testkit.Insert(t, db, testkit.Chore{})
	testkit.Insert(t, db, testkit.Chore{}, queue.Group("a"))
	assert.Equal(t, `No live pool works queue "default", and 2 jobs are ready.`, findingOf(t, diagnose(t, db), "no_pool").Problem)

	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	require.NoError(t, queue.Pause(t.Context(), db, "another"))
	found := diagnose(t, db)
	require.Equal(t, []string{"unhandled_kind", "paused"}, codesOf(t, found), "urgent first")
	assert.Equal(t, []any{"default", "chore", true}, []any{found[0].Queue, found[0].Kind, found[0].Urgent})
	assert.Equal(t, []any{"another", false}, []any{found[1].Queue, found[1].Urgent})
	assert.Equal(t, []string{"unhandled_kind"}, codesOf(t, explainJob(t, db, id)))
}

func TestDiagnoseReachedLimits(t *testing.T) {
	t.Parallel()
	hourly := queue.Rate{Jobs: 1, Per: time.Hour}
	for problem, limits := range map[string]queue.Limits{
		`Queue "default" has reached its limit of 1 running at once.`:                          {Concurrency: 1},
		`Queue "default" has reached its rate of 1 per 1h0m0s.`:                                {Rate: hourly},
		`In queue "default", group "a" has reached the limit of 1 running at once in a group.`: {GroupConcurrency: 1},
		`In queue "default", group "a" has reached the rate of 1 per 1h0m0s in a group.`:       {GroupRate: hourly},
	} {
		t.Run(fmt.Sprint(limits), func(t *testing.T) {
			t.Parallel()
			db, g := queuetest.NewDB(t), testkit.NewGate()
			defer close(g.Open)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
			testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
			testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}, queue.Group("a")), queue.StateRunning)
			assert.Empty(t, diagnose(t, db), "the limit holds nothing back yet")

			id := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"))
			for _, found := range [][]queue.Finding{diagnose(t, db), explainJob(t, db, id)} {
				require.Equal(t, []string{"limit"}, codesOf(t, found))
				assert.Equal(t, problem, found[0].Problem)
			}
		})
	}
}

func TestDiagnoseHeldGroups(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Ordered: true}))
	broken, slow := testkit.InsertTasks(t, db, 2, queue.Group("broken")), testkit.InsertTasks(t, db, 2, queue.Group("slow"))
	alone := testkit.Insert(t, db, testkit.Task{}, queue.Group("alone"))
	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.Group == "slow" {
			return queue.RetryAfter(errors.New("later"), time.Hour)
		}
		return queue.Permanent(errors.New("no"))
	}), queue.Config{})
	testkit.AwaitState(t, db, broken[0], queue.StateFailed)
	testkit.AwaitState(t, db, alone, queue.StateFailed)
	testkit.AwaitState(t, db, slow[0], queue.StateRetrying)

	found := diagnose(t, db)
	require.Equal(t, []string{"held_group", "held_group"}, codesOf(t, found))
	assert.Equal(t, []any{"broken", broken[0], true}, []any{found[0].Group, found[0].JobID, found[0].Urgent})
	assert.Equal(t, []any{"slow", slow[0], false}, []any{found[1].Group, found[1].JobID, found[1].Urgent})
	assert.Equal(t, found[:1], explainJob(t, db, broken[1]))
	assert.Equal(t, found[1:], explainJob(t, db, slow[1]))
	assert.Equal(t, []string{"not_due"}, codesOf(t, explainJob(t, db, slow[0])))
	assert.Equal(t, 2, statsByName(t, db)["default"].HeldGroups)
}

func TestExplainAJobThatOnlyWaitsItsTurn(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(1)})

	tx := testkit.Begin(t, db) // so that the pool cannot see the job
	id := testkit.Insert(t, tx, testkit.Task{})
	assert.Equal(t, []string{"next"}, codesOf(t, explainJob(t, tx, id)))
	running := testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateRunning)
	assert.Equal(t, []string{"busy"}, codesOf(t, explainJob(t, tx, id)))
	require.NoError(t, queue.Pause(t.Context(), db, "default"))
	assert.Equal(t, []string{"paused"}, codesOf(t, explainJob(t, tx, id)))
	testkit.Exec(t, tx, `update queue.job set expires_at = now() where id = $1`, id)
	assert.Equal(t, []string{"expired", "paused"}, codesOf(t, explainJob(t, tx, id)))
	testkit.Exec(t, tx, `update queue.job set expires_at = now() + '1 hour' where id = $1`, id)
	testkit.Exec(t, tx, `update queue.waiting set run_at = now() + '2 hours' where id = $1`, id)
	assert.Contains(t, explainJob(t, tx, id)[0].Problem, "will expire before")

	assert.Empty(t, explainJob(t, db, running.ID))
	_, err := queue.Explain(t.Context(), db, id)
	require.ErrorIs(t, err, queue.ErrNotFound)
}

func TestDiagnoseAQueueThatOnlyPullsWork(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Task{})
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	ids := testkit.InsertTasks(t, db, 2)
	assert.Equal(t, []string{"no_pool"}, codesOf(t, diagnose(t, db)), "a pool that has stopped does not count")

	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
	require.NoError(t, err)
	assert.Empty(t, diagnose(t, db))
	assert.Contains(t, findingOf(t, explainJob(t, db, ids[1]), "next").Problem, "Dequeue")

	testkit.Insert(t, db, testkit.Chore{})
	found := diagnose(t, db)
	require.Equal(t, []string{"unhandled_kind"}, codesOf(t, found))
	assert.Equal(t, "chore", found[0].Kind)

	testkit.Exec(t, db, `update queue.tally set minute = minute - interval '61 minutes'`)
	assert.Equal(t, []string{"no_pool"}, codesOf(t, diagnose(t, db)), "the pulls have stopped")
}

func TestDiagnoseAPoolThatIsShortOfConnections(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, job *queue.Job[testkit.Task]) error { return g.Handle(ctx, job) })
	queue.Register(reg, func(context.Context, *queue.Job[testkit.Chore]) error { return nil })
	testkit.StartPool(t, testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 4 }), reg, queue.Config{Queues: testkit.Workers(50)})
	ids := testkit.InsertTasks(t, db, 10)

	var found []queue.Finding
	testkit.Eventually(t, "the pool reports its shortage", func() bool {
		found = diagnose(t, db)
		return len(found) > 0
	})
	require.Equal(t, []string{"connections"}, codesOf(t, found))
	assert.Equal(t, []any{"default", "task", false}, []any{found[0].Queue, found[0].Kind, found[0].Urgent})
	assert.Contains(t, found[0].Problem, "MaxConns is 4")
	assert.Equal(t, found, explainJob(t, db, ids[9]))

	tx := testkit.Begin(t, db) // so that the pool cannot see the jobs
	assert.Equal(t, []string{"next"}, codesOf(t, explainJob(t, tx, testkit.Insert(t, tx, testkit.Chore{}))), "a plain handler needs no connection")
	assert.Equal(t, []string{"not_due"}, codesOf(t, explainJob(t, tx, testkit.Insert(t, tx, testkit.Task{}, queue.Delay(time.Hour)))))
	testkit.Exec(t, tx, `update queue.connection_shortage set until = now()`)
	assert.Empty(t, diagnose(t, tx), "the report has expired")
	require.NoError(t, tx.Rollback(t.Context()))

	close(g.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, len(ids))
	assert.Empty(t, diagnose(t, db))
}

func TestExplainAJobThatWaitsForItsKey(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Concurrency: 1}))
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	first := testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{N: 1}, queue.Debounce("k", 0)), queue.StateRunning)
	second := testkit.Insert(t, db, testkit.Task{N: 2}, queue.Debounce("k", 0))

	found := explainJob(t, db, second)
	require.Equal(t, []string{"held_key"}, codesOf(t, found))
	assert.Equal(t, first.ID, found[0].JobID)
	assert.Empty(t, diagnose(t, db), "it is not the limit that holds the job back")

	assert.EqualValues(t, 1, statsByName(t, db)["default"].Counts[queue.StateReady])
	assert.Equal(t, 1, testkit.Count(t, db, queue.StateReady))
	assert.Equal(t, []int64{second}, listAllIDs(t, db, queue.Filter{States: []queue.State{queue.StateReady}}))
}

// It has a server of its own, since roles, slots and transaction ids belong to the whole server.
func TestDiagnoseWhatHoldsBackVacuum(t *testing.T) {
	t.Parallel()
	pgserver.SkipUnlessInstalled(t)
	server, err := pgserver.Start(t.Context(), map[string]string{
		"fsync": "off", "max_prepared_transactions": "1", "hot_standby_feedback": "on", "wal_receiver_status_interval": "1",
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	connect := func(url string) *pgxpool.Pool {
		db, err := pgxpool.New(t.Context(), url)
		require.NoError(t, err)
		t.Cleanup(db.Close)
		return db
	}
	db := connect(server.URL())
	require.NoError(t, queue.Migrate(t.Context(), db))
	testkit.Exec(t, db, `create role visitor; select pg_create_physical_replication_slot('replica', true)`)
	asVisitor := func() []queue.Finding {
		tx := testkit.Begin(t, db)
		defer func() { _ = tx.Rollback(t.Context()) }()
		testkit.Exec(t, tx, `set local role visitor`)
		return diagnose(t, tx)
	}
	assert.Equal(t, []string{"no_access"}, codesOf(t, asVisitor()))
	testkit.Exec(t, db, `grant usage on schema queue to visitor; grant select on all tables in schema queue to visitor`)
	assert.Empty(t, asVisitor())

	snapshot := func(db *pgxpool.Pool) (pid int) {
		tx, err := db.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		return testkit.Scalar[int](t, tx, `select pg_backend_pid()`)
	}
	standby, err := server.Standby(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, standby.Close()) })
	replica := connect(standby.URL())
	_, err = queue.NewWaiter(ownDB{replica}).Wait(t.Context(), 404)
	require.ErrorIs(t, err, queue.ErrNotFound, "a Waiter can tell on a standby that it is in no transaction")
	snapshot(replica)
	testkit.Eventually(t, "the standby reports its snapshot", func() bool {
		return testkit.Scalar[bool](t, db, `select exists (select from pg_stat_replication where backend_xmin is not null)`)
	})
	pid := snapshot(db)
	testkit.Exec(t, db, `begin; select pg_current_xact_id(); prepare transaction 'it''s'`)
	assert.Empty(t, asVisitor(), "they are all young")

	testkit.Exec(t, db, `do $$ begin for i in 0..100000 loop perform pg_current_xact_id(); commit; end loop; end $$`)
	found := fmt.Sprint(asVisitor())
	assert.Contains(t, found, fmt.Sprintf("pg_terminate_backend(%d)", pid))
	assert.Contains(t, found, "hot_standby_feedback")

	// A role that can see when they began goes by that, and a test cannot wait five minutes.
	schema, err := store.NewSchema("")
	require.NoError(t, err)
	holders, err := schema.Holders(t.Context(), db, 0, 1<<30)
	require.NoError(t, err)
	var names []string
	for _, h := range holders {
		names = append(names, h.Type+" "+h.Name)
	}
	assert.Subset(t, names, []string{fmt.Sprint("session ", pid), "prepared it's"})

	testkit.Exec(t, replica, `alter system set primary_slot_name = 'replica'`)
	testkit.Exec(t, replica, `select pg_reload_conf()`)
	testkit.Eventually(t, "the slot is found", func() bool {
		return slices.ContainsFunc(asVisitor(), func(f queue.Finding) bool {
			return f.Code == "vacuum" && f.Urgent && strings.HasPrefix(f.Problem, "Replication slot 'replica'")
		})
	})
}
