package suite

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// sqlJob is a row of the SQL function dequeue.
type sqlJob struct {
	ID          int64
	Kind        string
	Payload     json.RawMessage
	Attempt     int
	MaxAttempts int
	GroupName   *string
	Priority    int
	Metadata    map[string]string
	CreatedAt   time.Time
	Receipt     string
}

type sqlClient interface {
	queue.DB
	Query(context.Context, string, ...any) (pgx.Rows, error)
}

// sqlDequeue calls dequeue with arguments that are written in SQL.
func sqlDequeue(t *testing.T, db sqlClient, args string) []sqlJob {
	t.Helper()
	rows, _ := db.Query(t.Context(), "select * from queue.dequeue("+args+")")
	jobs, err := pgx.CollectRows(rows, pgx.RowToStructByName[sqlJob])
	require.NoError(t, err)
	return jobs
}

// sqlAwait calls dequeue until it yields a job.
func sqlAwait(t *testing.T, db sqlClient, args string) sqlJob {
	t.Helper()
	var jobs []sqlJob
	testkit.Eventually(t, "dequeue yields a job", func() bool { jobs = sqlDequeue(t, db, args); return len(jobs) > 0 })
	require.Len(t, jobs, 1)
	return jobs[0]
}

func sqlIDs(jobs []sqlJob) (ids []int64) {
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

// sqlSays returns the answer of a function of the schema, such as "complete($1)".
func sqlSays(t *testing.T, db queue.DB, call string, args ...any) bool {
	t.Helper()
	return testkit.Scalar[bool](t, db, "select queue."+call, args...)
}

// lapse leaves a job so little of its lease that it is over before the next statement.
func lapse(t *testing.T, db queue.DB, job sqlJob) {
	t.Helper()
	require.True(t, sqlSays(t, db, "extend($1, '1 microsecond')", job.Receipt))
}

func requireStaleReceipt(t *testing.T, db queue.DB, job sqlJob) {
	t.Helper()
	before := testkit.Get(t, db, job.ID)
	for _, call := range []string{"complete($1)", "fail($1, 'late')", "fail($1, 'late', permanent => true)", "extend($1, '1 hour')"} {
		require.False(t, sqlSays(t, db, call, job.Receipt), call)
	}
	require.Equal(t, before, testkit.Get(t, db, job.ID))
}

func TestASQLWorkerTakesAndEndsJobsInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			db := testkit.Reconfigured(t, queuetest.NewDB(t), func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
			const payload = `{"n": 9007199254740993, "s": "é\u0000"}`
			id := testkit.Scalar[int64](t, db,
				`select queue.insert('mail', $1, priority => 2, max_attempts => 3, group_name => 'acme', metadata => '{"k": "v"}')`, payload)
			others := testkit.InsertTasks(t, db, 3)

			jobs := sqlDequeue(t, db, "max_jobs => 10")
			require.Equal(t, append([]int64{id}, others...), sqlIDs(jobs))
			got, stored := jobs[0], testkit.Get(t, db, id)
			assert.Equal(t, queue.StateRunning, stored.State)
			assert.True(t, stored.CreatedAt.Equal(got.CreatedAt))
			assert.Equal(t, sqlJob{id, "mail", []byte(payload), 1, 3, new("acme"), 2, map[string]string{"k": "v"}, got.CreatedAt, got.Receipt}, got)
			assert.Nil(t, jobs[1].GroupName)
			assert.Empty(t, sqlDequeue(t, db, ""))

			assert.True(t, sqlSays(t, db, "extend($1, $2)", got.Receipt, "1 hour"))
			assert.True(t, sqlSays(t, db, "complete($1, result => $2)", got.Receipt, `{"sent":true}`))
			assert.JSONEq(t, `{"sent":true}`, string(testkit.AwaitState(t, db, id, queue.StateCompleted).Result))
			assert.True(t, sqlSays(t, db, "fail($1, $2, retry_in => $3)", jobs[1].Receipt, "boom", "1 hour"))
			assert.Equal(t, []bool{true, true}, testkit.Scalar[[]bool](t, db, `select queue.complete_many($1)`, []string{jobs[2].Receipt, jobs[3].Receipt}))

			periods, err := queue.Throughput(t.Context(), db, time.Hour, time.Hour)
			require.NoError(t, err)
			var completed, errored int64
			for _, p := range periods {
				completed, errored = completed+p.Completed, errored+p.Errored
			}
			assert.Equal(t, []int64{3, 1}, []int64{completed, errored})
		})
	}
}

func TestDequeueTakesOnlyDueJobsOfItsQueueAndKindsByPriority(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	low := testkit.Insert(t, db, testkit.Task{}, queue.Priority(-1))
	chore := testkit.Insert(t, db, testkit.Chore{}, queue.Priority(4))
	plain := testkit.InsertTasks(t, db, 3)
	elsewhere := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("other"))
	testkit.Insert(t, db, testkit.Task{}, queue.Delay(time.Hour))
	testkit.Insert(t, db, testkit.Task{}, queue.Expires(time.Microsecond))
	session := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })

	assert.Equal(t, plain[:2], sqlIDs(sqlDequeue(t, session, "max_jobs => 2, kinds => '{task}'")))
	high := testkit.Insert(t, db, testkit.Task{}, queue.Priority(1))
	assert.Equal(t, []int64{high, plain[2]}, sqlIDs(sqlDequeue(t, session, "max_jobs => 2, kinds => '{task}'")))
	assert.Equal(t, []int64{chore, low}, sqlIDs(sqlDequeue(t, session, "max_jobs => 10")))
	assert.Equal(t, []int64{elsewhere}, sqlIDs(sqlDequeue(t, session, "'other', 10")))
}

func TestDequeueObeysPausesAndLimits(t *testing.T) {
	t.Parallel()
	hourly := func(n int) queue.Rate { return queue.Rate{Jobs: n, Per: time.Hour} }
	for name, tc := range map[string]struct {
		limits      queue.Limits
		first, then int // how many it yields at first, and once those have completed
	}{
		"concurrency":       {queue.Limits{Concurrency: 3}, 3, 3},
		"group concurrency": {queue.Limits{GroupConcurrency: 2}, 4, 4},
		"rate":              {queue.Limits{Rate: hourly(3)}, 3, 0},
		"group rate":        {queue.Limits{GroupRate: hourly(1)}, 2, 0},
		"ordered":           {queue.Limits{Ordered: true}, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			testkit.InsertTasks(t, db, 5, queue.Group("a"))
			testkit.InsertTasks(t, db, 5, queue.Group("b"))
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", tc.limits))
			require.NoError(t, queue.Pause(t.Context(), db, "default"))
			require.Empty(t, sqlDequeue(t, db, "max_jobs => 10"))
			require.NoError(t, queue.Resume(t.Context(), db, "default"))

			jobs := sqlDequeue(t, db, "max_jobs => 10")
			require.Len(t, jobs, tc.first)
			assert.Empty(t, sqlDequeue(t, db, "max_jobs => 10"))
			n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 10}, testkit.Accept)
			require.NoError(t, err)
			assert.Zero(t, n, "Go counts the SQL worker's jobs against the limit")
			for _, job := range jobs {
				require.True(t, sqlSays(t, db, "complete($1)", job.Receipt))
			}
			assert.Len(t, sqlDequeue(t, db, "max_jobs => 10"), tc.then)
		})
	}
}

func TestASQLWorkerKeepsAGroupsOrderThroughFailures(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Ordered: true}))
	first := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"))
	second := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"), queue.Priority(4))

	lapse(t, db, sqlAwait(t, db, "max_jobs => 5"))
	job := sqlAwait(t, db, "max_jobs => 5")
	require.Equal(t, first, job.ID)
	require.True(t, sqlSays(t, db, "fail($1, 'boom', permanent => true)", job.Receipt))
	require.Empty(t, sqlDequeue(t, db, "max_jobs => 5"))
	require.True(t, sqlSays(t, db, "cancel($1)", first))
	assert.Equal(t, second, sqlAwait(t, db, "max_jobs => 5").ID)
}

func TestFailBacksOffUntilNoAttemptIsLeft(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(5))
	fail := func(args string) (delay time.Duration, stored *queue.Info) {
		require.True(t, sqlSays(t, db, "fail($1, "+args+")", sqlAwait(t, db, "").Receipt))
		stored = testkit.Get(t, db, id)
		return stored.RunAt.Sub(stored.Errors[len(stored.Errors)-1].At), stored
	}
	for _, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		delay, _ := fail("'boom'")
		assert.InEpsilon(t, want, delay, 0.21)
		require.True(t, sqlSays(t, db, "retry($1)", id))
	}
	delay, stored := fail("repeat('€', 5000), retry_in => '1 hour'")
	assert.Equal(t, time.Hour, delay)
	assert.Equal(t, queue.StateRetrying, stored.State)
	assert.Equal(t, strings.Repeat("€", 4096/3), stored.Errors[3].Message)
	assert.Empty(t, sqlDequeue(t, db, ""))

	require.True(t, sqlSays(t, db, "retry($1)", id))
	_, stored = fail("null")
	assert.Equal(t, queue.StateFailed, stored.State)
	assert.Equal(t, "the worker gave no reason", stored.Errors[4].Message)
	require.True(t, sqlSays(t, db, "retry($1)", id))
	assert.Equal(t, 6, sqlAwait(t, db, "").Attempt)
}

func TestAReceiptHoldsOnceAndOnlyWithinItsLease(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	lapsed := sqlAwait(t, db, "lease => '1 microsecond'")
	requireStaleReceipt(t, db, lapsed)

	failed := sqlAwait(t, db, "")
	assert.Equal(t, 2, failed.Attempt)
	assert.Contains(t, testkit.Get(t, db, id).Errors[0].Message, "within its lease")
	requireStaleReceipt(t, db, lapsed)
	require.True(t, sqlSays(t, db, "fail($1, 'boom', retry_in => '0')", failed.Receipt))
	requireStaleReceipt(t, db, failed)

	last := sqlAwait(t, db, "")
	assert.Equal(t, []bool{false, true, false, false}, testkit.Scalar[[]bool](t, db, `select queue.complete_many($1, '{1,2,3,4}')`,
		[]string{failed.Receipt, last.Receipt, last.Receipt, "999:0123456789abcdef"}))
	assert.Equal(t, "2", string(testkit.Get(t, db, id).Result))
	requireStaleReceipt(t, db, last)
	assert.Empty(t, testkit.Scalar[[]bool](t, db, `select queue.complete_many('{}')`))
}

func TestExtendOutlastsTheFirstLease(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 2)
	jobs := sqlDequeue(t, db, "max_jobs => 2, lease => '1 hour'")
	require.True(t, sqlSays(t, db, "extend($1, '3 hours')", jobs[0].Receipt))
	queuetest.Advance(t, db, 2*time.Hour)
	assert.Equal(t, jobs[1].ID, sqlAwait(t, db, "max_jobs => 2").ID)
	assert.True(t, sqlSays(t, db, "complete($1)", jobs[0].Receipt))
}

func TestBadArgumentsOfASQLWorkerAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 2)
	job := sqlAwait(t, db, "")
	for call, want := range map[string]string{
		"complete('rubbish')":                             "'rubbish' is not a receipt",
		"complete(null)":                                  "null is not a receipt",
		"fail('1:2', 'boom')":                             "'1:2' is not a receipt",
		"extend('', '1 hour')":                            "'' is not a receipt",
		"complete_many(array[RECEIPT, 'rubbish'])":        "'rubbish' is not a receipt",
		"complete_many(array[RECEIPT], '{1,2}')":          "one result for each receipt",
		"complete(RECEIPT, 'not JSON')":                   "json",
		"complete(RECEIPT, repeat('1', 17000000))":        "result must be at most 16 MiB",
		"extend(RECEIPT, '0')":                            "lease must be positive",
		"dequeue(queue => '')":                            "queue must be",
		"dequeue(max_jobs => 0)":                          "max_jobs must be",
		"dequeue(max_jobs => null)":                       "max_jobs must be",
		"dequeue(lease => '31 days')":                     "lease must be",
		"dequeue(kinds => '{}')":                          "kinds must be",
		"dequeue(kinds => '{{a},{b}}')":                   "kinds must be",
		"dequeue(kinds => '{chore,null}')":                "kinds must not hold a null",
		"insert('task', '{}', after => '{999}')":          "queue: insert: job 999",
		"insert('task', '{}', tags => '{\"\"}')":          "each tag must be",
		"insert('task', '{}', max_wait => '1 hour')":      "max_wait needs debounce",
		"insert('task', '{}', after_end => '{1, null}')":  "must be lists of ids",
		"publish('task', '{}', priority => 5)":            "queue: publish: priority",
		"subscribe('task', 'a/b')":                        "no slash",
		"subscribe('task', repeat('a', 124))":             "127 bytes together",
		"subscribe('task', 'a', max_attempts => 0)":       "queue: subscribe: max_attempts",
		"subscribe('task', 'a', queue => repeat('q', 0))": "queue: subscribe: queue",
	} {
		_, err := db.Exec(t.Context(), "select queue."+strings.ReplaceAll(call, "RECEIPT", "'"+job.Receipt+"'"))
		assert.ErrorContains(t, err, want, call)
	}
	_, err := testkit.Begin(t, db).Exec(t.Context(), `set transaction isolation level repeatable read; select queue.dequeue()`)
	require.ErrorContains(t, err, "must be READ COMMITTED")
	assert.Equal(t, 1, testkit.Count(t, db, queue.StateReady))
	assert.True(t, sqlSays(t, db, "complete($1)", job.Receipt))
}

func TestACompletionSharesTheWorkersTransaction(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			id := testkit.Insert(t, db, testkit.Task{}, queue.Unique("k"))
			next := testkit.Insert(t, db, testkit.Task{}, queue.After(id))
			job := sqlAwait(t, db, "")
			for n, end := range []func(pgx.Tx, context.Context) error{pgx.Tx.Rollback, pgx.Tx.Commit} {
				tx := testkit.Begin(t, db)
				testkit.Exec(t, tx, "set transaction isolation level "+level)
				testkit.Exec(t, tx, `insert into ledger values ($1)`, n)
				require.True(t, sqlSays(t, tx, "complete($1)", job.Receipt))
				assert.Equal(t, queue.StateRunning, testkit.Get(t, db, id).State)
				assert.Empty(t, sqlDequeue(t, db, ""))
				require.NoError(t, end(tx, t.Context()))
			}
			assert.Equal(t, []int{1}, testkit.Ledger(t, db))
			assert.Equal(t, next, sqlAwait(t, db, "").ID)
		})
	}
}

func TestAllThatFollowsFromAJobsEndFollowsUnderASQLWorker(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		call  string
		state queue.State
		ready []string // the names of the chores that it makes ready
	}{
		"complete":     {"complete($1)", queue.StateCompleted, []string{"after", "after end"}},
		"last attempt": {"fail($1, 'boom')", queue.StateFailed, []string{"after end", "alert", "follow-up"}},
		"lapse":        {"extend($1, '1 microsecond')", queue.StateFailed, []string{"after end", "alert", "follow-up"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			require.NoError(t, queue.SetAlert(t.Context(), db, testkit.Chore{Name: "alert"}))
			id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1), queue.Unique("k"), queue.OnFailure(testkit.Chore{Name: "follow-up"}))
			testkit.Insert(t, db, testkit.Chore{Name: "after"}, queue.After(id))
			testkit.Insert(t, db, testkit.Chore{Name: "after end"}, queue.AfterEnd(id))
			job := sqlAwait(t, db, "max_jobs => 10")
			testkit.RequireDuplicate(t, db, id, testkit.Task{}, queue.Unique("k"))

			require.True(t, sqlSays(t, db, tc.call, job.Receipt))
			assert.Equal(t, tc.ready, testkit.Scalar[[]string](t, db, `select array(select payload->>'Name' from queue.dequeue(max_jobs => 10) order by 1)`))
			assert.Equal(t, tc.state, testkit.Get(t, db, id).State)
			assert.NotEqual(t, id, testkit.Insert(t, db, testkit.Task{}, queue.Unique("k")), "the key is free")
		})
	}
}

func TestCancelAndRetryFromSQL(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	assert.False(t, sqlSays(t, db, "cancel(999)"))
	assert.False(t, sqlSays(t, db, "retry(null)"))
	assert.True(t, sqlSays(t, db, "cancel($1)", id))
	assert.False(t, sqlSays(t, db, "cancel($1)", id))
	assert.Empty(t, sqlDequeue(t, db, ""))

	for _, tc := range []struct {
		call  string
		held  bool
		state queue.State
	}{
		{"extend($1, '1 hour')", false, queue.StateCancelled},
		{"fail($1, 'boom')", true, queue.StateCancelled},
		{"complete($1)", true, queue.StateCompleted},
	} {
		require.True(t, sqlSays(t, db, "retry($1)", id))
		job := sqlAwait(t, db, "")
		assert.False(t, sqlSays(t, db, "retry($1)", id), "it is running")
		require.True(t, sqlSays(t, db, "cancel($1)", id))
		assert.Equal(t, queue.StateRunning, testkit.Get(t, db, id).State)
		assert.Equal(t, tc.held, sqlSays(t, db, tc.call, job.Receipt), tc.call)
		assert.Equal(t, tc.state, testkit.Get(t, db, id).State, tc.call)
	}
	assert.False(t, sqlSays(t, db, "retry($1)", id), "it has completed")
}

func TestSQLWorkersAloneDoTheUpkeep(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 3)
	jobs := sqlDequeue(t, db, "max_jobs => 3")
	old, recent, lapsed := jobs[0], jobs[1], jobs[2]
	require.True(t, sqlSays(t, db, "complete($1)", old.Receipt))
	testkit.Exec(t, db, `update queue.done set finished_at = finished_at - interval '25 hours';
		update queue.done_log set finished_at = finished_at - interval '25 hours'`)
	require.True(t, sqlSays(t, db, "complete($1)", recent.Receipt))

	expired := testkit.Insert(t, db, testkit.Task{}, queue.Expires(time.Microsecond))
	lapse(t, db, lapsed)

	want := map[int64]queue.State{recent.ID: queue.StateCompleted, lapsed.ID: queue.StateReady, expired: queue.StateCancelled}
	testkit.Eventually(t, "a worker of another queue has done the upkeep", func() bool {
		require.Empty(t, sqlDequeue(t, db, "'other'"))
		return assert.ObjectsAreEqual(want, testkit.Scalar[map[int64]queue.State](t, db, `select json_object_agg(id, state) from queue.jobs`))
	})
}

// leaveUnderAPoolsLease hands a SQL worker's job to a pool that has missed its heartbeats for a while.
func leaveUnderAPoolsLease(t *testing.T, db queue.DB, leaseLeft string) int64 {
	t.Helper()
	id := testkit.Insert(t, db, testkit.Task{})
	testkit.Exec(t, db, `select queue.dequeue();
		update queue.running set lease_id = 7, deadline = null;
		insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values (7, now(), now() + interval '`+leaseLeft+`', '45 seconds', '1 day', false, 'slow', '{}', '{}')`)
	return id
}

func TestASQLWorkerRescuesTheJobsOfADeadPool(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := leaveUnderAPoolsLease(t, db, "-1 hour")
	testkit.Exec(t, db, `update queue.lease set duration = '1 second'`)
	job := sqlAwait(t, db, "")
	assert.Equal(t, id, job.ID)
	assert.Equal(t, 2, job.Attempt)
}

func TestAnOpenDequeueDoesNotLockTheLeaseOfASlowPool(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	leaveUnderAPoolsLease(t, db, "14 seconds")
	sqlDequeue(t, testkit.Begin(t, db), "'other'")
	testkit.Exec(t, db, `select from queue.lease for update nowait`)
}

func TestAnOpenDequeueHarmsNoPoolAndARollbackLeavesTheJobsUntouched(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]queue.Limits{"plain": {}, "limited": {Concurrency: 10}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
			ids := testkit.InsertTasks(t, db, 20)
			tx := testkit.Begin(t, db)
			held := sqlDequeue(t, tx, "max_jobs => 2, lease => '1 hour'")
			require.Equal(t, ids[:2], sqlIDs(held))

			var log testkit.LogBook
			testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"default": 4, "other": 4}, Logger: log.Logger()})
			testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("other")), queue.StateCompleted)
			if name == "plain" {
				testkit.AwaitCount(t, db, queue.StateCompleted, 19)
			} else { // nobody can count the open transaction's jobs, so the queue waits for it
				assert.Empty(t, sqlDequeue(t, db, ""))
				assert.Equal(t, 1, testkit.Count(t, db, queue.StateCompleted))
			}

			require.NoError(t, tx.Rollback(t.Context()))
			testkit.AwaitCount(t, db, queue.StateCompleted, 21)
			for _, job := range held {
				stored := testkit.Get(t, db, job.ID)
				assert.Equal(t, 1, stored.Attempt)
				assert.Empty(t, stored.Errors)
				requireStaleReceipt(t, db, job)
			}
			assert.NotContains(t, log.String(), "level=ERROR")
		})
	}
}

func TestAWorkerThatFreezesInATransactionLosesItsJobs(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Concurrency: 10}))
	testkit.InsertTasks(t, db, 2)
	completing, dequeuing := testkit.Begin(t, db), testkit.Begin(t, db)
	require.True(t, sqlSays(t, completing, "complete($1)", sqlAwait(t, db, "lease => '4 seconds'").Receipt))
	sqlAwait(t, dequeuing, "lease => '1 second'")

	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateCompleted, 2)
	require.Error(t, completing.Commit(t.Context()))
	require.Error(t, dequeuing.Commit(t.Context()))
}

func TestTheLimitOnIdleTimeFollowsTheLeaseAndEndsWithTheTransaction(t *testing.T) {
	t.Parallel()
	db := testkit.Reconfigured(t, queuetest.NewDB(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	limit := func(db queue.DB) float64 {
		return testkit.Scalar[float64](t, db, `select date_part('epoch', current_setting('idle_in_transaction_session_timeout')::interval)`)
	}
	testkit.InsertTasks(t, db, 2)
	tx := testkit.Begin(t, db)
	job := sqlAwait(t, tx, "lease => '1 hour'")
	assert.InDelta(t, 3600, limit(tx), 60)
	require.True(t, sqlSays(t, tx, "extend($1, '2 hours')", job.Receipt))
	sqlDequeue(t, tx, "lease => '1 second'")
	assert.InDelta(t, 7200, limit(tx), 60)
	require.NoError(t, tx.Commit(t.Context()))
	assert.Zero(t, limit(db))

	tx = testkit.Begin(t, db)
	testkit.Exec(t, tx, `set local idle_in_transaction_session_timeout = '1 d'`)
	sqlDequeue(t, tx, "lease => '30 days'")
	assert.InDelta(t, 86400, limit(tx), 0)
}

func TestSQLWorkersAndAPoolWorkEachJobOnceWhateverBecomesOfTheirSessions(t *testing.T) {
	t.Parallel()
	for name, afterRelease := range map[string]func(*pgx.Conn) bool{
		"shared": nil,
		"reset":  func(c *pgx.Conn) bool { _, err := c.Exec(context.Background(), "discard all"); return err == nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const jobs = 300
			db := testkit.LedgerDB(t)
			testkit.InsertTasks(t, db, jobs)
			pooler := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) {
				cfg.MaxConns, cfg.AfterRelease, cfg.ConnConfig.DefaultQueryExecMode = 2, afterRelease, pgx.QueryExecModeExec
			})
			reg := queue.NewRegistry()
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
				_, err := tx.Exec(ctx, `insert into ledger values ($1)`, job.Payload.N)
				return err
			})
			testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(1), Lease: time.Minute})

			var workers errgroup.Group
			for size := 1; size <= 3; size++ {
				workers.Go(func() error {
					for {
						var receipts []string
						var numbers []int
						err := pooler.QueryRow(t.Context(), fmt.Sprintf(`select array_agg(receipt), array_agg((payload->>'N')::int)
							from queue.dequeue(max_jobs => %d, lease => '1 hour')`, 3*size)).Scan(&receipts, &numbers)
						if err != nil || receipts == nil {
							return err
						}
						_, err = pooler.Exec(t.Context(),
							`insert into ledger select n from unnest($1::int[], queue.complete_many($2)) j(n, held) where held`, numbers, receipts)
						if err != nil {
							return err
						}
					}
				})
			}
			require.NoError(t, workers.Wait())
			testkit.AwaitCount(t, db, queue.StateCompleted, jobs)
			assert.Len(t, testkit.Ledger(t, db), jobs)
			assert.Equal(t, 1, testkit.Scalar[int](t, db, `select max(attempt) from queue.jobs`))
		})
	}
}

func TestASQLWorkerIsWokenOnTheChannel(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	listener, err := pgx.ConnectConfig(t.Context(), db.Config().ConnConfig)
	require.NoError(t, err)
	defer listener.Close(t.Context())
	testkit.Exec(t, listener, "listen "+pgx.Identifier{testkit.Scalar[string](t, db, `select queue.channel()`)}.Sanitize())
	next := func() string {
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		n, err := listener.WaitForNotification(ctx)
		require.NoError(t, err)
		return n.Payload
	}

	testkit.Exec(t, db, `begin; set local queue.notify = off; select queue.insert('task', '{}', queue => 'silent'); commit`)
	id := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("mail"))
	assert.Equal(t, "mail", next())
	require.True(t, sqlSays(t, db, "retry($1)", id))
	assert.Empty(t, next())
	testkit.Exec(t, db, `select queue.subscribe('task', 'audit', queue => 'audits'); select queue.publish('task', '{}')`)
	assert.Equal(t, "audits", next())
}

func TestDequeueLooksPastGroupsThatTheirLimitsHoldBack(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Ordered: true}))
	testkit.Exec(t, db, `select queue.insert('task', '{}', group_name => 'held ' || g, delay => delay)
		from unnest('{1 hour, 0}'::interval[]) delay, generate_series(1, 2500) g order by delay desc`)
	free := testkit.Insert(t, db, testkit.Task{}, queue.Group("last"))
	assert.Equal(t, []int64{free}, sqlIDs(sqlDequeue(t, db, "")))
}
