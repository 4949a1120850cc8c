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
		`Queue "default" has reached its rate of 1 per 1h.`:                                    {Rate: hourly},
		`In queue "default", group "a" has reached the limit of 1 running at once in a group.`: {GroupConcurrency: 1},
		`In queue "default", group "a" has reached the rate of 1 per 1h in a group.`:           {GroupRate: hourly},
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

	testkit.Eventually(t, "the pool reports its shortage", func() bool {
		return testkit.Scalar[bool](t, db, `select exists (select from queue.connection_shortage where until > now())`)
	})
	tx := testkit.Begin(t, db) // so that the pool cannot see what follows
	testkit.Exec(t, tx, `update queue.connection_shortage set until = now() + '1 hour'`)
	found := diagnose(t, tx)
	require.Equal(t, []string{"connections"}, codesOf(t, found))
	assert.Equal(t, []any{"default", "task", false}, []any{found[0].Queue, found[0].Kind, found[0].Urgent})
	assert.Contains(t, found[0].Problem, "MaxConns is 4")
	assert.Equal(t, found, explainJob(t, tx, ids[9]))

	assert.Equal(t, []string{"next"}, codesOf(t, explainJob(t, tx, testkit.Insert(t, tx, testkit.Chore{}))), "a plain handler needs no connection")
	assert.Equal(t, []string{"not_due"}, codesOf(t, explainJob(t, tx, testkit.Insert(t, tx, testkit.Task{}, queue.Delay(time.Hour)))))
	testkit.Exec(t, tx, `update queue.connection_shortage set until = now()`)
	testkit.Exec(t, tx, `update queue.waiting set run_at = clock_timestamp()`) // or their age might be a finding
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
	testkit.Slow(t)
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

// backdate makes every waiting job fall due this much earlier, as if it had waited that long.
func backdate(t *testing.T, db queue.DB, by time.Duration) {
	t.Helper()
	testkit.Exec(t, db, `update queue.waiting set run_at = run_at - $1::interval`, by)
}

func TestDiagnoseNamesWhatHoldsShortJobsSteadily(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for name, c := range map[string]struct {
		limits  queue.Limits
		problem string
	}{
		"concurrency":       {queue.Limits{Concurrency: 5}, "its limit of 5 running at once"},
		"group concurrency": {queue.Limits{GroupConcurrency: 2}, `group "a" has reached the limit of 2 running at once`},
		"order":             {queue.Limits{Ordered: true}, `group "a" has reached the limit of 1 running at once`},
		"workers":           {queue.Limits{}, "(10 in all) are not keeping up"},
		"a loose limit":     {queue.Limits{Concurrency: 50}, "(10 in all) are not keeping up"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, g := queuetest.NewDB(t), testkit.NewGate()
			defer close(g.Open)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
			testkit.InsertTasks(t, db, 100, queue.Group("a"))
			testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(10)})
			g.Open <- nil
			testkit.AwaitCount(t, db, queue.StateCompleted, 1)

			// The instant between the end of some jobs and the start of the next ones.
			between := testkit.Begin(t, db)
			testkit.Exec(t, between, `lock queue.running; delete from queue.running`)
			found := diagnose(t, between)
			require.NoError(t, between.Rollback(t.Context()))
			require.Len(t, found, 1)
			assert.Contains(t, found[0].Problem, c.problem)

			for range 20 {
				g.Open <- nil
				assert.Equal(t, codesOf(t, found), codesOf(t, diagnose(t, db)))
			}
		})
	}
}

func TestDiagnoseARateThatHasRoomForAnInstant(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Concurrency: 5, Rate: queue.Rate{Jobs: 1, Per: time.Hour}}))
	testkit.InsertTasks(t, db, 20)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateCompleted, 1)

	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `update queue.start_log set at = clock_timestamp() - interval '1 hour'`)
	found := diagnose(t, tx)
	require.Len(t, found, 1)
	assert.Contains(t, found[0].Problem, "its rate of 1 per")
}

func TestDiagnoseGivesNoAllClearWhileReadyJobsGrowOld(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(1)})

	tx := testkit.Begin(t, db) // so that the pool cannot see the job
	testkit.Insert(t, tx, testkit.Task{})
	backdate(t, tx, 10*time.Second)
	assert.False(t, findingOf(t, diagnose(t, tx), "stalled").Urgent)
	backdate(t, tx, time.Minute)
	assert.True(t, findingOf(t, diagnose(t, tx), "stalled").Urgent)

	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateRunning)
	assert.Equal(t, []string{"busy"}, codesOf(t, diagnose(t, tx)))
}

func TestDiagnoseAfterTheLastPoolDies(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{
		Schedules: []queue.Schedule{{Name: "yearly", Cron: "0 0 1 6 *", Payload: testkit.Task{}}},
	})
	testkit.InsertTasks(t, db, 2)
	testkit.AwaitCount(t, db, queue.StateRunning, 2)
	testkit.Eventually(t, "the schedule is stored", func() bool { return len(testkit.Schedules(t, db)) == 1 })
	assert.Empty(t, diagnose(t, db))

	tx := testkit.Begin(t, db) // so that the pool cannot mend what follows
	testkit.Exec(t, tx, `update queue.schedule set next_at = now() - interval '1 minute', lease_id = 1`)
	assert.Empty(t, diagnose(t, tx), "the queue's pool no longer declares the schedule")
	testkit.Exec(t, tx, `update queue.lease set expires_at = now()`)
	found := diagnose(t, tx)
	require.Equal(t, []string{"lost_jobs", "overdue_schedule"}, codesOf(t, found))
	assert.Contains(t, found[0].Problem, "2 jobs are still marked as running")
	assert.Equal(t, []any{true, true, "yearly"}, []any{found[0].Urgent, found[1].Urgent, found[1].Schedule})
}

func TestDiagnoseGroupsHeldByEachSortOfJob(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Ordered: true}))
	failed := testkit.Insert(t, db, testkit.Task{}, queue.Group("failed"))
	markFailed(t, db, "boom", failed)
	delayed := testkit.InsertTasks(t, db, 50, queue.Group("failed"), queue.Delay(time.Hour))
	blocked := testkit.Insert(t, db, testkit.Task{}, queue.Group("blocked"), queue.After(delayed[0]))
	long := testkit.Insert(t, db, testkit.Task{}, queue.Group("long"))
	for _, group := range []string{"failed", "blocked", "long"} {
		testkit.Insert(t, db, testkit.Task{}, queue.Group(group))
	}
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	testkit.AwaitState(t, db, long, queue.StateRunning)
	testkit.Exec(t, db, `update queue.running set started_at = started_at - interval '1 minute'`)

	found := diagnose(t, db)
	require.Equal(t, []string{"held_group", "held_group", "held_group"}, codesOf(t, found))
	assert.Equal(t, []int64{failed, blocked, long}, []int64{found[0].JobID, found[1].JobID, found[2].JobID})
	assert.Contains(t, found[1].Problem, "still blocked")
	assert.Contains(t, found[2].Problem, "still running")
}

func TestJobsBehindAFailureAreNamed(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	parts := testkit.InsertTasks(t, db, 3)
	summary := testkit.Insert(t, db, testkit.Task{}, queue.After(parts...))
	report := testkit.Insert(t, db, testkit.Task{}, queue.After(summary))
	callback := testkit.Insert(t, db, testkit.Task{}, queue.AfterEnd(parts[1], testkit.Insert(t, db, testkit.Task{}, queue.Delay(time.Hour))))
	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.ID == parts[1] {
			return queue.Permanent(testkit.ErrBoom)
		}
		return nil
	}), queue.Config{Logger: testkit.Silent})
	testkit.AwaitCount(t, db, queue.StateCompleted, 2)
	testkit.AwaitCount(t, db, queue.StateFailed, 1)

	found := diagnose(t, db)
	require.Equal(t, []string{"failed_dependency"}, codesOf(t, found))
	assert.Equal(t, []any{parts[1], true}, []any{found[0].JobID, found[0].Urgent})
	for id, counts := range map[int64]string{summary: "2 of 3 completed, 1 failed.", report: "0 of 1 completed."} {
		explained := explainJob(t, db, id)
		require.Equal(t, []string{"failed_dependency", "dependencies"}, codesOf(t, explained))
		assert.Equal(t, found[0], explained[0])
		assert.Equal(t, "It waits for other jobs: "+counts, explained[1].Problem)
	}
	assert.Equal(t, []string{"dependencies"}, codesOf(t, explainJob(t, db, callback)), "a failure is an end")

	require.NoError(t, queue.Cancel(t.Context(), db, summary))
	assert.Empty(t, diagnose(t, db))
}

func TestADependencyBehindItsDependantIsNamed(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	later := testkit.Insert(t, db, testkit.Task{}, queue.Delay(time.Hour))
	between := testkit.Insert(t, db, testkit.Task{}, queue.After(later))
	first := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"), queue.After(between))
	second := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"), queue.Before(between))
	assert.NotContains(t, codesOf(t, diagnose(t, db)), "deadlock", "the queue is not ordered")

	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Ordered: true}))
	found := findingOf(t, diagnose(t, db), "deadlock")
	assert.True(t, found.Urgent)
	assert.Contains(t, found.Problem, fmt.Sprintf(`Job %d waits for job %d, which is behind it in group "a"`, first, second))
	assert.Equal(t, found, findingOf(t, explainJob(t, db, first), "deadlock"))
}

func TestExplainASuspendedJob(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		if job.ID == ids[0] {
			return queue.Sleep(ctx, "nap", 90*time.Minute)
		}
		_, err := queue.Await[int](ctx, "paid", 150*time.Minute)
		return err
	}), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateBlocked, 2)

	assert.Contains(t, findingOf(t, explainJob(t, db, ids[0]), "sleep").Problem, "It sleeps for another 1h")
	assert.Contains(t, findingOf(t, explainJob(t, db, ids[1]), "signal").Problem, `the signal "paid", for at most another 2h`)
	assert.Empty(t, diagnose(t, db))
}

func TestDiagnoseASubscriptionThatNobodyWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.Subscribe(t.Context(), db, "task", "audit"))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed, queue.Subscription("mail")), queue.Config{})
	found := diagnose(t, db)
	require.Equal(t, []string{"unworked_subscription"}, codesOf(t, found))
	assert.Equal(t, []any{"task/audit", false}, []any{found[0].Kind, found[0].Urgent})

	_, err := queue.Publish(t.Context(), db, testkit.Task{})
	require.NoError(t, err)
	testkit.AwaitCount(t, db, queue.StateCompleted, 1)
	found = diagnose(t, db)
	require.Len(t, found, 1)
	assert.True(t, found[0].Urgent)
	assert.Equal(t, `Nothing works subscription "audit" to kind "task" in queue "default", and 1 job is ready.`, found[0].Problem)

	subs, err := queue.Subscriptions(t.Context(), db)
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 0}, []int64{subs[0].Backlog, subs[1].Backlog})
}

func TestSQLWorkersCountAsWorkingTheirKinds(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	list := func() []queue.SQLWorkerInfo {
		workers, err := queue.SQLWorkers(t.Context(), db)
		require.NoError(t, err)
		return workers
	}
	testkit.Insert(t, db, testkit.Task{})
	testkit.Exec(t, db, `set local application_name = 'thumbs'; select from queue.dequeue(kinds => '{task}', lease => '1 hour')`)
	workers := list()
	require.Len(t, workers, 1)
	assert.Contains(t, workers[0].Name, " thumbs")
	assert.Equal(t, []any{"default", []string{"task"}}, []any{workers[0].Queue, workers[0].Kinds})

	assert.Contains(t, findingOf(t, explainJob(t, db, testkit.Insert(t, db, testkit.Task{})), "next").Problem, "SQL workers")
	testkit.Insert(t, db, testkit.Chore{})
	assert.Equal(t, "chore", findingOf(t, diagnose(t, db), "unhandled_kind").Kind)
	testkit.Exec(t, db, `update queue.sql_worker set kinds = null`)
	backdate(t, db, time.Minute)
	assert.Equal(t, []string{"busy"}, codesOf(t, diagnose(t, db)), "it takes any kind, but has not")

	testkit.Exec(t, db, `update queue.sql_worker set seen_at = seen_at - interval '10 minutes'; update queue.running set started_at = started_at - interval '10 minutes'`)
	assert.Len(t, list(), 1, "it is busy with a long job")
	testkit.Exec(t, db, `update queue.running set deadline = now()`)
	assert.Empty(t, list())
	assert.Equal(t, []string{"no_pool", "lost_jobs"}, codesOf(t, diagnose(t, db)))
}

func TestDiagnoseAPoolThatWorksEveryQueue(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	running := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("a"))
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: map[string]int{"*": 1, "named": 3}})
	testkit.AwaitState(t, db, running, queue.StateRunning)

	waiting := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("b"))
	assert.Equal(t, []string{"busy"}, codesOf(t, explainJob(t, db, waiting)), "another queue has the one worker")
	backdate(t, db, time.Hour)
	assert.Equal(t, []string{"busy"}, codesOf(t, diagnose(t, db)))
	workers := map[string]int{}
	for name, q := range statsByName(t, db) {
		workers[name] = q.Workers
	}
	assert.Equal(t, map[string]int{"a": 1, "b": 1, "named": 3}, workers)
}

func TestDiagnoseNamesAGroupsOwnLimit(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{GroupConcurrency: 1}))
	require.NoError(t, queue.SetGroupLimits(t.Context(), db, "default", "gold", queue.GroupLimits{Concurrency: 3}))
	testkit.InsertTasks(t, db, 2, queue.Group("free"))
	gold := testkit.InsertTasks(t, db, 4, queue.Group("gold"))
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateRunning, 4)

	found := diagnose(t, db)
	require.Equal(t, []string{"limit", "limit"}, codesOf(t, found))
	assert.Contains(t, found[0].Problem, `group "free" has reached the limit of 1 `)
	assert.Contains(t, found[1].Problem, `group "gold" has reached the limit of 3 `)
	assert.Equal(t, found[1:], explainJob(t, db, gold[3]))
}

func TestASlowLoginIsNoShortageOfConnections(t *testing.T) {
	t.Parallel()
	db, reg := queuetest.NewDB(t), queue.NewRegistry()
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Task]) error { return nil })
	slow := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) {
		cfg.AfterConnect = func(context.Context, *pgx.Conn) error { time.Sleep(500 * time.Millisecond); return nil }
	})
	testkit.Insert(t, db, testkit.Task{})
	testkit.StartPool(t, slow, reg, queue.Config{})

	testkit.Eventually(t, "a heartbeat has reported the job", func() bool { return testkit.Scalar[bool](t, db, `select exists (select from queue.tally)`) })
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.connection_shortage`))
}

func TestALingeringBatchIsNoFault(t *testing.T) {
	t.Parallel()
	db, reg := queuetest.NewDB(t), queue.NewRegistry()
	queue.RegisterBatchTx(reg, testkit.Accept, queue.BatchSize(5), queue.Linger(time.Hour))
	testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(1)})

	tx := testkit.Begin(t, db) // so that the pool cannot see the jobs
	ids := testkit.InsertTasks(t, tx, 4)
	backdate(t, tx, 10*time.Minute)
	assert.Empty(t, diagnose(t, tx))
	assert.Contains(t, findingOf(t, explainJob(t, tx, ids[0]), "lingering").Problem, "a batch of 5")

	fifth := testkit.Insert(t, tx, testkit.Task{})
	assert.Equal(t, []string{"stalled"}, codesOf(t, diagnose(t, tx)), "the batch is full")
	testkit.Exec(t, tx, `delete from queue.waiting where id = $1`, fifth)
	backdate(t, tx, time.Hour)
	assert.Equal(t, []string{"stalled"}, codesOf(t, diagnose(t, tx)), "its time is up")
}
