package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

type taskBatch = []*queue.Job[testkit.Task]

func numbersOf(jobs taskBatch) (numbers []int) {
	for _, job := range jobs {
		numbers = append(numbers, job.Payload.N)
	}
	return numbers
}

// batchLog has a batch handler that notes the jobs of each call.
type batchLog struct {
	reg   *queue.Registry
	calls chan []int
}

func newBatchLog(fn func(context.Context, taskBatch) error, opts ...queue.HandlerOption) *batchLog {
	l := &batchLog{queue.NewRegistry(), make(chan []int, 1000)}
	queue.RegisterBatch(l.reg, func(ctx context.Context, jobs taskBatch) error {
		l.calls <- numbersOf(jobs)
		return fn(ctx, jobs)
	}, opts...)
	return l
}

// sizes returns those of the calls that have not been received yet.
func (l *batchLog) sizes() (sizes []int) {
	for len(l.calls) > 0 {
		sizes = append(sizes, len(<-l.calls))
	}
	return sizes
}

func completeBatch(context.Context, taskBatch) error { return nil }

// holdBatch holds each call until it can receive from open.
func holdBatch(open <-chan struct{}) func(context.Context, taskBatch) error {
	return func(ctx context.Context, _ taskBatch) error {
		select {
		case <-open:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// failWithJob makes a handler that fails every batch that has job n.
func failWithJob(n int, fail func(context.Context) error) func(context.Context, taskBatch) error {
	return func(ctx context.Context, jobs taskBatch) error {
		if slices.Contains(numbersOf(jobs), n) {
			return fail(ctx)
		}
		return nil
	}
}

// workOneByOne runs a pool with one worker until it is idle.
func workOneByOne(t *testing.T, db *pgxpool.Pool, reg *queue.Registry, middleware ...queue.Middleware) {
	t.Helper()
	pool, err := queue.NewPool(db, reg, queue.Config{Queues: testkit.Workers(1), Middleware: middleware, Logger: testkit.Silent})
	require.NoError(t, err)
	require.NoError(t, pool.RunUntilIdle(t.Context()))
}

// statesAndAttempts describes each job like "completed 1".
func statesAndAttempts(t *testing.T, db queue.DB, ids []int64) (described []string) {
	t.Helper()
	for _, id := range ids {
		job := testkit.Get(t, db, id)
		described = append(described, fmt.Sprint(job.State, " ", job.Attempt))
	}
	return described
}

func TestBatchesHaveUpToBatchSizeJobsInOrder(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 6)
	testkit.Insert(t, db, testkit.Task{N: 9}, queue.Priority(1))
	l := newBatchLog(completeBatch, queue.BatchSize(3), queue.Linger(time.Hour)) // RunUntilIdle does not linger
	workOneByOne(t, db, l.reg)
	for _, want := range [][]int{{9, 0, 1}, {2, 3, 4}, {5}} {
		assert.Equal(t, want, testkit.Receive(t, l.calls))
	}
	assert.Equal(t, 7, testkit.Count(t, db, queue.StateCompleted))

	testkit.InsertTasks(t, db, 101)
	l = newBatchLog(completeBatch)
	workOneByOne(t, db, l.reg)
	assert.Equal(t, []int{100, 1}, l.sizes())
}

func TestBatchOptionsAreChecked(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for want, reg := range map[string]*queue.Registry{
		"from 1 to 5000, not 0":       newBatchLog(completeBatch, queue.BatchSize(0)).reg,
		"from 1 to 5000, not 5001":    newBatchLog(completeBatch, queue.BatchSize(5001)).reg,
		"Linger must not be negative": newBatchLog(completeBatch, queue.Linger(-1)).reg,
		"need RegisterBatch":          testkit.Tasks(testkit.Succeed, queue.BatchSize(2)),
	} {
		_, err := queue.NewPool(db, reg, queue.Config{})
		assert.ErrorContains(t, err, want)
	}
	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{Options: []queue.HandlerOption{queue.Linger(time.Second)}}, testkit.Accept)
	assert.ErrorContains(t, err, "a pull takes up to Max")
}

func TestLingerHoldsJobsUnclaimedUntilTheBatchIsFullOrOld(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits queue.Limits
		opts   []queue.InsertOption
	}{
		"plain":   {},
		"limited": {limits: queue.Limits{Concurrency: 5}},
		"grouped": {opts: []queue.InsertOption{queue.Group("g")}},
	} {
		start := func(t *testing.T, linger time.Duration) (*pgxpool.Pool, *batchLog) {
			db := queuetest.NewDB(t)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
			l := newBatchLog(completeBatch, queue.BatchSize(3), queue.Linger(linger))
			queue.Register(l.reg, testkit.Ignore[testkit.Chore])
			testkit.StartPool(t, db, l.reg, queue.Config{})
			return db, l
		}
		t.Run(name+", full", func(t *testing.T) {
			t.Parallel()
			db, l := start(t, time.Hour)
			ids := testkit.InsertTasks(t, db, 2, c.opts...)
			for range 2 { // other kinds go on, and do not fill the batch
				testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Chore{}, c.opts...), queue.StateCompleted)
			}
			assert.Equal(t, []string{"ready 0", "ready 0"}, statesAndAttempts(t, db, ids))
			testkit.Insert(t, db, testkit.Task{N: 2}, c.opts...)
			assert.Equal(t, []int{0, 1, 2}, testkit.Receive(t, l.calls))
		})
		t.Run(name+", old", func(t *testing.T) {
			t.Parallel()
			const linger = 300 * time.Millisecond
			db, l := start(t, linger)
			job := testkit.AwaitState(t, db, testkit.InsertTasks(t, db, 2, c.opts...)[0], queue.StateCompleted)
			assert.GreaterOrEqual(t, job.StartedAt.Sub(job.RunAt), linger)
			assert.Equal(t, []int{2}, l.sizes())
		})
	}
}

func TestHalvedBatchDoesNotLingerAgain(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 8)
	l := newBatchLog(func(_ context.Context, jobs taskBatch) error {
		if jobs[0].Payload.N == 0 {
			return queue.Permanent(testkit.ErrBoom)
		}
		return nil
	}, queue.BatchSize(8), queue.Linger(time.Hour))
	testkit.StartPool(t, db, l.reg, queue.Config{Logger: testkit.Silent})
	testkit.AwaitCount(t, db, queue.StateCompleted, 7)
	testkit.AwaitCount(t, db, queue.StateFailed, 1)
}

func TestEndOfLingerNeedsNoPoll(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 2)
	l := newBatchLog(completeBatch, queue.Linger(time.Second))
	testkit.StartPool(t, db, l.reg, queue.Config{Poll: time.Hour})
	assert.Equal(t, []int{0, 1}, testkit.Receive(t, l.calls))
}

func TestFailDecidesSingleJobsWhileTheRestComplete(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := append(testkit.InsertTasks(t, db, 5), testkit.Insert(t, db, queue.Raw("task", []byte(`{"N":""}`))))
	var kept *queue.Job[testkit.Task]
	l := newBatchLog(func(_ context.Context, jobs taskBatch) error {
		for i, err := range []error{nil, testkit.ErrBoom, queue.Permanent(testkit.ErrBoom), queue.Snooze(time.Hour), queue.RetryAfter(testkit.ErrBoom, time.Minute)} {
			jobs[i].Fail(err)
		}
		kept = jobs[0]
		return kept.SetResult("done")
	}, testkit.Hourly)
	workOneByOne(t, db, l.reg, func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		err := next(ctx)
		if job.ID == ids[0] {
			kept.Fail(testkit.ErrBoom) // too late
		}
		return err
	})
	assert.Equal(t, []int{5}, l.sizes(), "the job that does not decode is left out")
	assert.Equal(t, []string{"completed 1", "retrying 1", "failed 1", "scheduled 0", "retrying 1", "retrying 1"}, statesAndAttempts(t, db, ids))
	assert.JSONEq(t, `"done"`, string(testkit.Get(t, db, ids[0]).Result))
	assert.Equal(t, time.Hour, wait(testkit.Get(t, db, ids[1])))
	assert.Equal(t, time.Minute, wait(testkit.Get(t, db, ids[4])))
}

func TestFailOutranksTheErrorOfTheBatch(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 3)
	workOneByOne(t, db, newBatchLog(func(_ context.Context, jobs taskBatch) error {
		jobs[1].Fail(queue.Permanent(testkit.ErrBoom))
		return queue.Snooze(time.Hour)
	}).reg)
	assert.Equal(t, []string{"scheduled 0", "failed 1", "scheduled 0"}, statesAndAttempts(t, db, ids))
}

func TestTransactionalBatchCommitsWithTheJobsThatComplete(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end    func(taskBatch) error
		ledger []int
		jobs   []string
	}{
		"all complete": {func(taskBatch) error { return nil }, []int{0, 1}, []string{"completed 1", "completed 1"}},
		"one fails":    {func(jobs taskBatch) error { jobs[0].Fail(testkit.ErrBoom); return nil }, []int{0, 1}, []string{"retrying 1", "completed 1"}},
		"each fails": {func(jobs taskBatch) error { jobs[0].Fail(testkit.ErrBoom); jobs[1].Fail(testkit.ErrBoom); return nil },
			[]int{}, []string{"retrying 1", "retrying 1"}},
		"error": {func(taskBatch) error { return testkit.ErrBoom }, []int{}, []string{"retrying 1", "retrying 1"}},
		"panic": {func(taskBatch) error { panic("kaboom") }, []int{}, []string{"retrying 1", "retrying 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			ids := []int64{testkit.Insert(t, db, testkit.Task{}), testkit.Insert(t, db, testkit.Task{N: 1}, queue.Unique("key"))}
			reg := queue.NewRegistry()
			queue.RegisterBatchTx(reg, func(ctx context.Context, tx pgx.Tx, jobs taskBatch) error {
				return errors.Join(book(nil)(ctx, tx, jobs), c.end(jobs))
			}, testkit.Hourly)
			workOneByOne(t, db, reg)
			assert.Equal(t, c.ledger, testkit.Ledger(t, db))
			assert.Equal(t, c.jobs, statesAndAttempts(t, db, ids))
			assert.Equal(t, testkit.Count(t, db, queue.StateCompleted),
				testkit.Scalar[int](t, db, `select count(*) from queue.done where xmin in (select xmin from ledger)`), "one transaction wrote both")
		})
	}
}

func TestBatchThatCannotCommitIsHalved(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	testkit.Exec(t, db, `insert into ledger values (2)`) // the constraint is checked at COMMIT
	ids := testkit.InsertTasks(t, db, 4, queue.MaxAttempts(5))
	reg := queue.NewRegistry()
	queue.RegisterBatchTx(reg, book(func() error { return nil }), testkit.ConstantBackoff(0))
	workOneByOne(t, db, reg)
	assert.Equal(t, []int{0, 1, 2, 3}, testkit.Ledger(t, db))
	assert.Equal(t, queue.StateFailed, testkit.Get(t, db, ids[2]).State)
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateCompleted))
}

func TestBatchThatLostOneJobCommitsNothing(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	ids := testkit.InsertTasks(t, db, 3)
	reg := queue.NewRegistry()
	queue.RegisterBatchTx(reg, book(func() error {
		_, err := db.Exec(t.Context(), `with gone as (delete from queue.running where id = $1) delete from queue.job where id = $1`, ids[2])
		return err
	}), testkit.ConstantBackoff(0))
	workOneByOne(t, db, reg)
	assert.Equal(t, []int{0, 1}, testkit.Ledger(t, db))
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateCompleted))
}

func TestBatchHasOneQueueAndNeedsOneConnection(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		testkit.InsertTasks(t, db, 3, queue.OnQueue(name))
	}
	calls, reg := make(chan string, 12), queue.NewRegistry()
	queue.RegisterBatchTx(reg, func(_ context.Context, _ pgx.Tx, jobs taskBatch) error {
		var queues string
		for _, job := range jobs {
			queues += job.Queue
		}
		calls <- queues
		return nil
	})
	small := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	testkit.StartPool(t, small, reg, queue.Config{Queues: map[string]int{"a": 2, "b": 2, "*": 2}})
	testkit.AwaitCount(t, db, queue.StateCompleted, 12)
	assert.ElementsMatch(t, []string{"aaa", "bbb", "ccc", "ddd"}, []string{<-calls, <-calls, <-calls, <-calls})
}

func TestCallCountsOnceAgainstWorkersAndEachLimit(t *testing.T) {
	t.Parallel()
	twoAnHour := queue.Rate{Jobs: 2, Per: time.Hour}
	for name, c := range map[string]struct {
		workers int
		limits  queue.Limits
		group   bool
		frees   bool // the end of a call makes room for another
	}{
		"workers":          {2, queue.Limits{}, false, true},
		"Concurrency":      {9, queue.Limits{Concurrency: 2}, false, true},
		"GroupConcurrency": {9, queue.Limits{GroupConcurrency: 2}, true, true},
		"Rate":             {9, queue.Limits{Rate: twoAnHour}, false, false},
		"Rate, grouped":    {9, queue.Limits{Rate: twoAnHour}, true, false},
		"GroupRate":        {9, queue.Limits{GroupRate: twoAnHour}, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
			var opts []queue.InsertOption
			if c.group {
				opts = append(opts, queue.Group("g"))
			}
			testkit.InsertTasks(t, db, 12, opts...)
			open := make(chan struct{})
			l := newBatchLog(holdBatch(open), queue.BatchSize(4))
			queue.Register(l.reg, testkit.Ignore[testkit.Chore])
			testkit.StartPool(t, db, l.reg, queue.Config{Queues: map[string]int{"default": c.workers, "other": 1}})
			letThePoolClaim := func() {
				for range 2 {
					testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Chore{}, queue.OnQueue("other")), queue.StateCompleted)
				}
			}
			assert.Len(t, testkit.Receive(t, l.calls), 4)
			assert.Len(t, testkit.Receive(t, l.calls), 4)
			letThePoolClaim()
			assert.Equal(t, 8, testkit.Count(t, db, queue.StateRunning))

			close(open)
			if c.frees {
				testkit.AwaitCount(t, db, queue.StateCompleted, 12+2)
			} else {
				testkit.AwaitCount(t, db, queue.StateCompleted, 8+2)
				letThePoolClaim()
				assert.Equal(t, 4, testkit.Count(t, db, queue.StateReady))
			}
		})
	}
}

func TestCallOfSeveralPrioritiesIsOneStart(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Rate: queue.Rate{Jobs: 2, Per: time.Hour}}))
	for priority := range 5 {
		testkit.InsertTasks(t, db, 2, queue.Priority(priority))
	}
	l := newBatchLog(completeBatch, queue.BatchSize(4))
	workOneByOne(t, db, l.reg)
	assert.Equal(t, []int{4, 4}, l.sizes())
}

func TestGroupsShareABatch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits queue.Limits
		want   [][]int
	}{
		"in turns": {queue.Limits{}, [][]int{{0, 1, 10, 11}, {2, 3}}},
		"Ordered":  {queue.Limits{Ordered: true}, [][]int{{0, 10}, {1, 11}, {2}, {3}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
			for _, n := range []int{0, 1, 2, 3, 10, 11} {
				testkit.Insert(t, db, testkit.Task{N: n}, queue.Group(fmt.Sprint(n/10)))
			}
			l := newBatchLog(completeBatch, queue.BatchSize(4))
			workOneByOne(t, db, l.reg)
			for _, want := range c.want {
				assert.ElementsMatch(t, want, testkit.Receive(t, l.calls))
			}
		})
	}
}

func TestFailedBatchIsHalvedUntilTheBadJobIsAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail func(context.Context) error
		want []int // the sizes of the bad job's batches
	}{
		"error":     {func(context.Context) error { return testkit.ErrBoom }, []int{8, 4, 2, 1, 1, 1}},
		"panic":     {func(context.Context) error { panic("kaboom") }, []int{8, 4, 2, 1, 1, 1}},
		"timeout":   {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, []int{8, 4, 2, 1, 1, 1}},
		"Permanent": {func(context.Context) error { return queue.Permanent(testkit.ErrBoom) }, []int{8, 4, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			ids := testkit.InsertTasks(t, db, 8, queue.MaxAttempts(6))
			l := newBatchLog(failWithJob(5, c.fail), testkit.ConstantBackoff(0), queue.Timeout(50*time.Millisecond))
			workOneByOne(t, db, l.reg)
			var sizes []int
			for len(l.calls) > 0 {
				if call := <-l.calls; slices.Contains(call, 5) {
					sizes = append(sizes, len(call))
				}
			}
			assert.Equal(t, c.want, sizes)
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, ids[5]).State)
			assert.Equal(t, 7, testkit.Count(t, db, queue.StateCompleted))
		})
	}
}

func TestBadJobEndsUpAloneThoughNewJobsKeepComing(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	bad := testkit.Insert(t, db, testkit.Task{N: -1}, queue.Priority(1))
	testkit.InsertTasks(t, db, 100)
	handle := failWithJob(-1, func(context.Context) error { return queue.Permanent(testkit.ErrBoom) })
	for n := 1; n > 0; { // a pull stores each batch's outcomes before it claims the next
		var err error
		n, err = queue.TryDequeue(t.Context(), db, queue.Pull{Max: 8}, func(ctx context.Context, _ pgx.Tx, jobs taskBatch) error { return handle(ctx, jobs) })
		if err != nil {
			require.ErrorIs(t, err, testkit.ErrBoom)
		}
	}
	assert.Equal(t, []string{"failed 4"}, statesAndAttempts(t, db, []int64{bad}))
	assert.Equal(t, 100, testkit.Count(t, db, queue.StateCompleted))
}

func TestRetryAfterAndSnoozeKeepABatchWhole(t *testing.T) {
	t.Parallel()
	for attempts, err := range map[int]error{3: queue.RetryAfter(testkit.ErrBoom, 20*time.Millisecond), 1: queue.Snooze(0)} {
		t.Run(err.Error(), func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			ids := testkit.InsertTasks(t, db, 100)
			calls := 0
			l := newBatchLog(func(context.Context, taskBatch) error {
				if calls++; calls < 3 {
					return err
				}
				return nil
			})
			testkit.StartPool(t, db, l.reg, queue.Config{Queues: testkit.Workers(1)})
			testkit.AwaitCount(t, db, queue.StateCompleted, 100)
			assert.Equal(t, []int{100, 100, 100}, l.sizes())
			assert.Equal(t, attempts, testkit.Get(t, db, ids[99]).Attempt)
		})
	}
}

func TestFailedBatchBacksOffAsOneAndIsLoggedOnce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 10)
	var log testkit.LogBook
	l := newBatchLog(failWithJob(0, func(context.Context) error { return testkit.ErrBoom }),
		queue.Backoff(func() backoff.BackOff { return backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Hour)) }))
	testkit.StartPool(t, db, l.reg, queue.Config{Logger: log.Logger()})
	testkit.AwaitCount(t, db, queue.StateRetrying, 10)
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select count(distinct run_at) from queue.jobs`), "they share the backoff's jitter")
	assert.Equal(t, 1, strings.Count(log.String(), "attempt failed"))
	assert.Contains(t, log.String(), "batch=10")
}

func TestLastAttemptIsAlone(t *testing.T) {
	t.Parallel()
	stop := queue.Backoff(func() backoff.BackOff { return &backoff.StopBackOff{} })
	for name, c := range map[string]struct {
		attempts int
		backoff  queue.HandlerOption
		err      error
		want     []int
	}{
		"the only one":     {1, nil, testkit.ErrBoom, []int{1, 1, 1, 1}},
		"after an error":   {2, testkit.ConstantBackoff(0), testkit.ErrBoom, []int{4, 1, 1, 1, 1}},
		"after RetryAfter": {2, nil, queue.RetryAfter(testkit.ErrBoom, 0), []int{4, 1, 1, 1, 1}},
		"by the backoff":   {25, stop, testkit.ErrBoom, []int{4, 1, 1, 1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			ids := testkit.InsertTasks(t, db, 4, queue.MaxAttempts(c.attempts))
			l := newBatchLog(failWithJob(2, func(context.Context) error { return c.err }), c.backoff)
			workOneByOne(t, db, l.reg)
			assert.Equal(t, c.want, l.sizes())
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, ids[2]).State)
			assert.Equal(t, 3, testkit.Count(t, db, queue.StateCompleted))
		})
	}
}

// stateLog collects the states that each job's attempts lead to.
type stateLog struct {
	mu     sync.Mutex
	states map[int64][]queue.State
}

func (l *stateLog) add(id int64, state queue.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.states == nil {
		l.states = map[int64][]queue.State{}
	}
	l.states[id] = append(l.states[id], state)
}

// middleware adds what NextState says.
func (l *stateLog) middleware(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
	err := next(ctx)
	l.add(job.ID, queue.NextState(ctx, job, err))
	return err
}

// interruptedHandlers are the two ways in which a handler passes on the end of its context.
var interruptedHandlers = map[string]func(context.Context, taskBatch) error{
	"returned": func(ctx context.Context, _ taskBatch) error { <-ctx.Done(); return ctx.Err() },
	"given to Fail": func(ctx context.Context, jobs taskBatch) error { //nolint:unparam // a handler's signature
		<-ctx.Done()
		for _, job := range jobs {
			job.Fail(fmt.Errorf("send: %w", ctx.Err()))
		}
		return nil
	},
}

func TestCancellingOneJobCostsItsBatchMatesNothing(t *testing.T) {
	t.Parallel()
	for name, interrupted := range interruptedHandlers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			ids := testkit.InsertTasks(t, db, 3)
			l := newBatchLog(func(ctx context.Context, jobs taskBatch) error {
				if len(jobs) < 3 {
					return nil
				}
				return interrupted(ctx, jobs)
			})
			var told stateLog
			stop := testkit.StartPool(t, db, l.reg, queue.Config{Middleware: []queue.Middleware{told.middleware}})
			testkit.Receive(t, l.calls)
			require.NoError(t, queue.Cancel(t.Context(), db, ids[1]))
			testkit.AwaitCount(t, db, queue.StateCompleted, 2)
			stop()
			assert.Equal(t, []string{"completed 1", "cancelled 1", "completed 1"}, statesAndAttempts(t, db, ids))
			assert.Equal(t, []int{2}, l.sizes())
			mate := []queue.State{queue.StateReady, queue.StateCompleted}
			assert.Equal(t, map[int64][]queue.State{ids[0]: mate, ids[1]: {queue.StateCancelled}, ids[2]: mate}, told.states)
		})
	}
}

func TestShutdownGivesABatchBackWhole(t *testing.T) {
	t.Parallel()
	for name, interrupted := range interruptedHandlers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			ids := testkit.InsertTasks(t, db, 3)
			l := newBatchLog(interrupted)
			stop := testkit.StartPool(t, db, l.reg, queue.Config{ShutdownGrace: time.Millisecond})
			testkit.Receive(t, l.calls)
			stop()
			assert.Equal(t, []string{"ready 0", "ready 0", "ready 0"}, statesAndAttempts(t, db, ids))
			l = newBatchLog(completeBatch)
			workOneByOne(t, db, l.reg)
			assert.Equal(t, []int{3}, l.sizes())
		})
	}
}

func TestAbandonedBatchIsHalved(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 4)
	free := make(chan struct{})
	defer close(free)
	l := newBatchLog(func(_ context.Context, jobs taskBatch) error {
		if jobs[0].Attempt == 1 {
			<-free
		}
		return nil
	}, queue.Timeout(time.Millisecond))
	testkit.StartPool(t, db, l.reg, queue.Config{Logger: testkit.Silent})
	testkit.AwaitCount(t, db, queue.StateCompleted, 4)
	assert.Equal(t, []int{4, 2, 2}, l.sizes())
}

func TestMiddlewareSeesEachJobsOutcome(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 3)
	l := newBatchLog(func(ctx context.Context, jobs taskBatch) error {
		if len(jobs) == 3 {
			jobs[0].Fail(queue.Permanent(testkit.ErrBoom))
			return queue.Permanent(testkit.ErrBoom) // shared, so it fails neither of the others
		}
		return failWithJob(1, func(context.Context) error { return queue.Snooze(time.Hour) })(ctx, jobs)
	}, queue.BatchSize(3))
	var told, stored stateLog
	workOneByOne(t, db, l.reg, told.middleware, func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		assert.True(t, queue.AfterStored(ctx, job, func(state queue.State) { stored.add(job.ID, state) }))
		return next(ctx)
	})
	require.Len(t, told.states, 3)
	assert.Equal(t, []queue.State{queue.StateFailed}, told.states[ids[0]])
	assert.Equal(t, queue.StateRetrying, told.states[ids[1]][0])
	assert.Equal(t, queue.StateRetrying, told.states[ids[2]][0])
	assert.Equal(t, stored.states, told.states)
}

func TestMiddlewareDecidesEachJobOfABatch(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 6)
	l := newBatchLog(func(_ context.Context, jobs taskBatch) error {
		jobs[len(jobs)-1].Fail(queue.Snooze(time.Hour))
		return nil
	}, testkit.Hourly)
	workOneByOne(t, db, l.reg, func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		switch slices.Index(ids, job.ID) {
		case 0:
			return nil
		case 1:
			return testkit.ErrBoom
		case 2:
			panic("kaboom")
		case 3:
			return errors.Join(next(ctx), queue.Permanent(testkit.ErrBoom))
		}
		_ = next(ctx)
		return next(ctx) // the same result, with no second call
	})
	assert.Equal(t, []int{3, 4, 5}, testkit.Receive(t, l.calls))
	assert.Empty(t, l.sizes())
	assert.Equal(t, []string{"completed 1", "retrying 1", "retrying 1", "failed 1", "completed 1", "scheduled 0"}, statesAndAttempts(t, db, ids))
}

func TestMiddlewareThatAdmitsOneJobAtATimeLosesNone(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 4)
	l := newBatchLog(completeBatch)
	var turn sync.Mutex
	workOneByOne(t, db, l.reg, func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
		turn.Lock()
		defer turn.Unlock()
		_ = next(ctx) // hiding the error must not complete a job that has not run
		return nil
	})
	assert.Equal(t, []int{1, 1, 1, 1}, l.sizes())
	assert.Equal(t, slices.Repeat([]string{"completed 1"}, 4), statesAndAttempts(t, db, ids))
}

// Otherwise a handler that relies on middleware's values would pass its tests, and fail under load.
func TestBatchOfOneGetsTheBatchsContextToo(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 1)
	l := newBatchLog(func(ctx context.Context, _ taskBatch) error {
		assert.Empty(t, queue.Metadata(ctx))
		return nil
	})
	workOneByOne(t, db, l.reg, func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
		return next(queue.WithMetadata(ctx, "from", "middleware"))
	})
	assert.Equal(t, []int{1}, l.sizes())
}
