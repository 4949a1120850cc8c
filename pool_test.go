package queue_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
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

// neverPoll leaves notifications and timers as the only ways to find a job.
const neverPoll = time.Hour

func TestFourPoolsRunEachOfTwentyThousandJobsOnce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	const jobs = 20_000
	var runs [jobs]atomic.Int32
	var started [4]atomic.Bool
	allStarted := make(chan struct{})
	for i := range started {
		testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
			runs[job.Payload.N].Add(1)
			started[i].Store(true)
			select { // so that a pool which is slow to log in still finds jobs
			case <-allStarted:
			case <-ctx.Done():
			}
			return nil
		}), queue.Config{Queues: testkit.Workers(50)})
	}
	testkit.InsertTasks(t, db, jobs)
	for i := range started {
		testkit.Eventually(t, "each pool has started a job", started[i].Load)
	}
	close(allStarted)
	testkit.AwaitCount(t, db, queue.StateCompleted, jobs)
	for n := range runs {
		require.EqualValues(t, 1, runs[n].Load(), "job %d", n)
	}
}

func TestOneWakeUpFillsEveryWorkerAndNoMore(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `analyze`) // while the tables are empty
	g := testkit.NewGate()
	queues := map[string]int{"wide": 100}
	for i := range 8 {
		queues[fmt.Sprint("q", i)] = i + 1
	}
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: queues, Poll: neverPoll, Logger: testkit.Silent})

	tx := testkit.Begin(t, db)
	for name := range queues {
		for priority := -1; priority <= 1; priority++ {
			testkit.InsertTasks(t, tx, 60, queue.OnQueue(name), queue.Priority(priority))
		}
	}
	require.NoError(t, tx.Commit(t.Context()))
	started := map[string]int{}
	for range 136 {
		started[testkit.Receive(t, g.Started).Queue]++
	}
	assert.Equal(t, queues, started)
	assert.Equal(t, 136, testkit.Count(t, db, queue.StateRunning))
	close(g.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 9*180)
}

func TestHigherPriorityThenOldestDueGoesFirst(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Task{N: 4}, queue.Priority(-4))
	testkit.Insert(t, db, testkit.Task{N: 2})
	testkit.Insert(t, db, testkit.Task{N: 3})
	testkit.Insert(t, db, testkit.Task{N: 1}, queue.RunAt(time.Now().Add(-time.Hour)))
	testkit.Insert(t, db, testkit.Task{N: 0}, queue.Priority(4))
	testkit.Insert(t, db, testkit.Task{N: 9}, queue.Priority(4), queue.Delay(time.Hour))
	var order []int
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		order = append(order, job.Payload.N)
		return nil
	}))
	assert.Equal(t, []int{0, 1, 2, 3, 4}, order)
}

func TestScheduledJobsAndRetriesStartWithoutAPoll(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		assert.False(t, job.StartedAt.Before(job.RunAt), "never early")
		t.Log("started late by", job.StartedAt.Sub(job.RunAt))
		if job.Attempt == 1 {
			return queue.RetryAfter(testkit.ErrBoom, 1500*time.Millisecond)
		}
		return nil
	}), queue.Config{Poll: neverPoll})
	testkit.Insert(t, db, testkit.Task{}, queue.Delay(1500*time.Millisecond))
	testkit.Insert(t, db, testkit.Task{}, queue.Delay(1700*time.Millisecond), queue.Group("g"))
	testkit.AwaitCount(t, db, queue.StateCompleted, 2)
}

func TestPollingFindsAJobThatCommitsBehindTheCursorUnannounced(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted)
	testkit.AwaitState(t, db, insertUnannounced(t, db, testkit.Task{}, 1, 365*24*time.Hour), queue.StateCompleted)
}

// insertUnannounced inserts n jobs that are long overdue, sends no notification, and
// returns the id of the first.
func insertUnannounced(t *testing.T, db *pgxpool.Pool, p queue.Payload, n int, overdue time.Duration) int64 {
	t.Helper()
	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `set local queue.notify = off`)
	inserted, err := queue.InsertMany(t.Context(), tx, slices.Repeat([]queue.Payload{p}, n), queue.RunAt(time.Now().Add(-overdue)))
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	return inserted[0].ID
}

func TestPoolLeavesOtherKindsAndQueuesUntouched(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	others := []int64{testkit.Insert(t, db, testkit.Chore{}), testkit.Insert(t, db, testkit.Chore{}, queue.Group("g")), testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("elsewhere"))}
	testkit.Insert(t, db, testkit.Task{})
	testkit.Insert(t, db, testkit.Task{}, queue.Group("g"))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateCompleted, 2)
	for _, id := range others {
		job := testkit.Get(t, db, id)
		assert.Equal(t, []any{queue.StateReady, 0, job.CreatedAt}, []any{job.State, job.Attempt, job.UpdatedAt})
	}
}

func TestEndingRunStopsClaimsAndLetsJobsFinish(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	g := testkit.NewGate()
	pool, err := queue.NewPool(db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(1), ShutdownGrace: testkit.Patience})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()

	testkit.Receive(t, g.Started)
	require.ErrorContains(t, pool.Run(ctx), "already running")
	cancel()
	testkit.Eventually(t, "the pool says that it is stopping", func() bool { return pool.Health() != nil })
	close(g.Open)
	require.NoError(t, testkit.Receive(t, done))
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, ids[0]).State)
	assert.Zero(t, testkit.Get(t, db, ids[1]).Attempt)
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.lease`))
}

func TestLargePayloadsAreClaimedInBoundedReplies(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for _, c := range []struct {
		group  string
		limits queue.Limits
	}{{}, {group: "g"}, {limits: queue.Limits{Concurrency: 100}}} {
		db := queuetest.NewDB(t)
		require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
		big := queue.Raw("task", fmt.Appendf(nil, `{"Pad":"%s"}`, strings.Repeat("x", 3<<20)))
		_, err := queue.InsertMany(t.Context(), db, []queue.Payload{big, big, big, big, big, big}, queue.Group(c.group))
		require.NoError(t, err)
		testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Poll: neverPoll})
		testkit.AwaitCount(t, db, queue.StateCompleted, 6)
		assert.LessOrEqual(t, testkit.Scalar[int](t, db, `select max(n) from (select count(*) n from queue.jobs group by started_at) c`), 2)
	}
}

func TestErrorsCountTowardsAClaimsReplyAtTheirFullSize(t *testing.T) {
	t.Parallel()
	const jobs, attempts = 70, 40 // with errors of 4,000 bytes, which compress well, they make 11 MB
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, jobs, queue.MaxAttempts(100))
	testkit.Exec(t, db, `insert into queue.job_detail (id, errors)
		select id, (select jsonb_agg(jsonb_build_object('message', repeat('x', 4000))) from generate_series(1, $1)) from queue.job`, attempts)
	// A dequeue that gets all that it asks for leaves a cursor. The next would then claim twice: from there, and from the head.
	testkit.Exec(t, db, `select queue.fail(receipt, 'once more', '0') from queue.dequeue(max_jobs => $1)`, jobs+1)

	claimed := testkit.Scalar[int](t, db, `select count(*) from queue.dequeue(max_jobs => $1)`, jobs)
	assert.InDelta(t, (8<<20)/(attempts*4000), claimed, 2)
}

func TestExpiredJobIsCancelledAndNeverRuns(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	plain, grouped := testkit.Insert(t, db, testkit.Task{}, queue.Expires(time.Microsecond)), testkit.Insert(t, db, testkit.Task{}, queue.Expires(time.Microsecond), queue.Group("g"))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	for _, id := range []int64{plain, grouped} {
		job := testkit.AwaitState(t, db, id, queue.StateCancelled)
		assert.Zero(t, job.Attempt)
		assert.Contains(t, job.Errors[0].Message, "expired")
	}
}

func TestRetention(t *testing.T) {
	t.Parallel()
	for name, retention := range map[string]time.Duration{"none": queue.NoRetention, "short": 50 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			failed := testkit.Insert(t, db, queue.Raw("task", []byte(`[]`)), queue.MaxAttempts(1))
			cancelled := testkit.Insert(t, db, testkit.Task{}, queue.Delay(time.Hour))
			testkit.InsertTasks(t, db, 12_000)
			testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Retention: retention, Queues: testkit.Workers(200)})
			require.NoError(t, queue.Cancel(t.Context(), db, cancelled))
			testkit.Eventually(t, "only the failed job is left", func() bool { return testkit.Count(t, db) == 1 })
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, failed).State)
			_, err := queue.Get(t.Context(), db, cancelled)
			require.ErrorIs(t, err, queue.ErrNotFound)
		})
	}
}

func TestLargePayloadsInOneQueueDoNotStarveAnother(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	big := queue.Raw("task", fmt.Appendf(nil, `{"Pad":"%s"}`, strings.Repeat("x", 5<<20)))
	_, err := queue.InsertMany(t.Context(), db, []queue.Payload{big, big, big, big, big}, queue.OnQueue("a"))
	require.NoError(t, err)
	small := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("b"))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"a": 20, "b": 1}, Logger: testkit.Silent})
	testkit.AwaitCount(t, db, queue.StateCompleted, 6)
	assert.LessOrEqual(t, testkit.Scalar[int](t, db, `select count(*) from queue.jobs where started_at < $1`, testkit.Get(t, db, small).StartedAt), 1)
}

func TestSlowRecordingIsNotTakenForALostConnection(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `
		create sequence tries;
		create function slow() returns trigger language plpgsql as $$ begin perform nextval('tries'), pg_sleep(3); return new; end $$;
		create trigger slow before insert on queue.done for each row execute function slow()`)
	id := testkit.Insert(t, db, testkit.Task{})
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.Eventually(t, "the outcome is being recorded", func() bool { return testkit.Scalar[bool](t, db, `select is_called from tries`) })
	// Losing its other connections makes the pool reconcile.
	testkit.Exec(t, db, `select pg_terminate_backend(pid) from pg_stat_activity
		where datname = current_database() and state = 'idle' and query ~ '\._(claim|heartbeat|upkeep|reconcile)\('`)
	testkit.AwaitState(t, db, id, queue.StateCompleted)
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select last_value from tries`))
}

func TestHealthShowsHandlersThatCannotBegin(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `alter function queue._begin_attempt rename to away`)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Task]) error { return nil })
	pool, err := queue.NewPool(db, reg, queue.Config{Logger: testkit.Silent})
	require.NoError(t, err)
	done := make(chan error, 1)
	go func() { done <- pool.RunUntilIdle(t.Context()) }()
	testkit.Eventually(t, "it says so", func() bool { return strings.Contains(fmt.Sprint(pool.Health()), "begin a handler's transaction") })

	testkit.Exec(t, db, `alter function queue.away rename to _begin_attempt`)
	require.NoError(t, testkit.Receive(t, done))
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
}

// Stepping over so many jobs is too costly to do within a claim.
func TestJobBehindALongStretchOfOtherKindsIsFound(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	db := queuetest.NewDB(t)
	insertUnannounced(t, db, testkit.Chore{}, 200_000, 2*time.Hour)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted)

	// The next scan from the head comes after 40 times as long as the last one took, and a stall counts too.
	late := insertUnannounced(t, db, testkit.Task{}, 1, time.Hour)
	testkit.EventuallyWithin(t, 5*testkit.Patience, "the job is found", func() bool { return testkit.Get(t, db, late).State == queue.StateCompleted })
}

func TestFinishingDoesNotTouchThePayload(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	const jobs = 40 // of 1 MiB each, which takes several claims
	db := queuetest.NewDB(t)
	big := queue.Raw("task", fmt.Appendf(nil, `{"Pad":"%s"}`, strings.Repeat("x", 1<<20)))
	_, err := queue.InsertMany(t.Context(), db, slices.Repeat([]queue.Payload{big}, jobs))
	require.NoError(t, err)
	g := testkit.NewGate()
	stop := testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(jobs), ShutdownGrace: testkit.Patience, Logger: testkit.Silent})
	for range jobs {
		testkit.Receive(t, g.Started)
	}

	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `lock queue.job`) // the table of payloads
	close(g.Open)
	testkit.Eventually(t, "every outcome is stored", func() bool { return testkit.Scalar[int](t, db, `select count(*) from queue.done`) == jobs })
	require.NoError(t, tx.Rollback(t.Context()))
	stop()
	assert.Equal(t, jobs, testkit.Count(t, db, queue.StateCompleted))
}
