package queue_test

import (
	"context"
	"errors"
	"fmt"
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

// book writes each job to the ledger, and then fails in the given way if it met job 2.
func book(onTwo func() error) func(context.Context, pgx.Tx, []*queue.Job[testkit.Task]) error {
	return func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		met := false
		for _, job := range jobs {
			met = met || job.Payload.N == 2
			if _, err := tx.Exec(ctx, `insert into ledger values ($1)`, job.Payload.N); err != nil {
				return err
			}
		}
		if met {
			return onTwo()
		}
		return nil
	}
}

func TestTryDequeueTakesUpToMax(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	testkit.Insert(t, db, testkit.Chore{})
	testkit.Insert(t, db, testkit.Task{N: 9}, queue.Delay(time.Hour))
	testkit.InsertTasks(t, db, 5)
	for _, want := range []int{3, 2, 0} {
		n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 3}, book(func() error { return nil }))
		require.NoError(t, err)
		assert.Equal(t, want, n)
	}
	assert.Equal(t, []int{0, 1, 2, 3, 4}, testkit.Ledger(t, db))
	assert.Equal(t, 5, testkit.Count(t, db, queue.StateCompleted))
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.lease`))

	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: -1}, testkit.Accept)
	require.ErrorContains(t, err, "Max must")
}

func TestPulledErrorCountsAnAttemptAndBacksOff(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	ids := testkit.InsertTasks(t, db, 3)
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 9, Options: []queue.HandlerOption{testkit.Hourly}}, book(func() error { return testkit.ErrBoom }))
	require.ErrorIs(t, err, testkit.ErrBoom)
	assert.Equal(t, 3, n)
	assert.Empty(t, testkit.Ledger(t, db))
	for _, id := range ids {
		job := testkit.Get(t, db, id)
		assert.Equal(t, []any{queue.StateRetrying, 1, time.Hour}, []any{job.State, job.Attempt, wait(job)})
	}
}

func TestOneBadPulledJobDoesNotFailItsBatchMates(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail     func() error
		attempts int
	}{
		"error":       {func() error { return testkit.ErrBoom }, 3},
		"panic":       {func() error { panic("kaboom") }, 2},
		"Permanent":   {func() error { return queue.Permanent(testkit.ErrBoom) }, 25},
		"one attempt": {func() error { return testkit.ErrBoom }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			ids := testkit.InsertTasks(t, db, 5, queue.MaxAttempts(c.attempts))
			undecodable := testkit.Insert(t, db, queue.Raw("task", []byte(`{"N":""}`)), queue.MaxAttempts(1))
			var failures error
			for {
				n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 9, Options: []queue.HandlerOption{testkit.ConstantBackoff(0)}}, book(c.fail))
				if n == 0 {
					require.NoError(t, err)
					break
				}
				failures = errors.Join(failures, err)
			}
			require.ErrorContains(t, failures, "boom")
			assert.Equal(t, []int{0, 1, 3, 4}, testkit.Ledger(t, db))
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, ids[2]).State)
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, undecodable).State)
		})
	}
}

func TestDequeueWaitsWithoutHoldingAConnection(t *testing.T) {
	t.Parallel()
	cfg := queuetest.NewDB(t).Config()
	cfg.MaxConns = 1
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)

	took := make(chan int)
	go func() {
		// It waits for its lease to be renewed twice, by heartbeats that cannot use the application's one connection.
		n, err := queue.Dequeue(t.Context(), db, queue.Pull{}, func(ctx context.Context, tx pgx.Tx, _ []*queue.Job[testkit.Task]) error {
			for seen := map[int64]bool{}; len(seen) < 3; {
				var expiry time.Time
				if err := tx.QueryRow(ctx, `select expires_at from queue.lease, pg_sleep(0.02)`).Scan(&expiry); err != nil {
					return err
				}
				seen[expiry.UnixMicro()] = true
			}
			return nil
		})
		assert.NoError(t, err)
		took <- n
	}()
	testkit.Eventually(t, "it listens", func() bool {
		return testkit.Scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and query ~ '^(listen|show) ')`)
	})
	id := testkit.Insert(t, db, testkit.Task{})
	assert.Equal(t, 1, testkit.Receive(t, took))
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = queue.Dequeue(ctx, db, queue.Pull{}, testkit.Accept)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestInterruptedPullGivesTheAttemptBack(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	interruptBy := func(ctx context.Context, interrupt func()) {
		_, err := queue.TryDequeue(ctx, db, queue.Pull{Max: 2}, func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[testkit.Task]) error {
			interrupt()
			<-ctx.Done()
			return ctx.Err()
		})
		require.ErrorIs(t, err, context.Canceled)
		job := testkit.Get(t, db, ids[0])
		assert.Equal(t, []any{queue.StateReady, 0}, []any{job.State, job.Attempt})
	}
	interruptBy(context.WithCancel(t.Context()))
	interruptBy(t.Context(), func() { assert.NoError(t, queue.Cancel(t.Context(), db, ids[1])) })
	assert.Equal(t, queue.StateCancelled, testkit.Get(t, db, ids[1]).State)
}

func TestPullThatLosesItsConnectionFailsOnlyThatJob(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 5, queue.MaxAttempts(1)) // so each runs alone
	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 5}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		_, err := tx.Exec(ctx, `select pg_terminate_backend(pg_backend_pid()) where $1 = 0`, jobs[0].Payload.N)
		return err
	})
	require.ErrorContains(t, err, "57P01")
	assert.NotContains(t, err.Error(), "conn closed")
	assert.Equal(t, []int{1, 4}, []int{testkit.Count(t, db, queue.StateFailed), testkit.Count(t, db, queue.StateCompleted)})
}

func TestPullsShareTheirRowsOfTheTally(t *testing.T) {
	t.Parallel()
	const pulls = 30
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, pulls)
	for range pulls {
		_, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
		require.NoError(t, err)
	}
	assert.Equal(t, pulls, testkit.Scalar[int](t, db, `select sum(completed)::integer from queue.tally`))
	assert.Less(t, testkit.Scalar[int](t, db, `select count(*) from queue.tally`), pulls/2)
}

func TestPullThatIgnoresItsContextLosesOnlyThatJob(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	ids := testkit.InsertTasks(t, db, 3, queue.MaxAttempts(1)) // so that each gets a call to itself
	stuck, free, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	handle := func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		if jobs[0].Payload.N == 0 {
			return queue.Snooze(time.Hour)
		}
		_, err := tx.Exec(context.WithoutCancel(ctx), `insert into ledger values (1)`)
		close(stuck)
		<-free
		return err
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, err := queue.TryDequeue(ctx, db, queue.Pull{Max: 3, Lease: 3 * time.Second, Logger: testkit.Silent}, handle)
		ended <- err
	}()
	testkit.Receive(t, stuck)
	cancel()
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})

	assert.Contains(t, testkit.AwaitState(t, db, ids[1], queue.StateFailed).Errors[0].Message, "abandoned")
	assert.Equal(t, queue.StateScheduled, testkit.Get(t, db, ids[0]).State)
	assert.Empty(t, testkit.AwaitState(t, db, ids[2], queue.StateCompleted).Errors)
	close(free)
	require.Error(t, testkit.Receive(t, ended))
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from ledger`))
}

func TestDeadlineCostsAnAttemptOnlyIfThePullDidNotWait(t *testing.T) {
	t.Parallel()
	for waits, attempts := range map[bool]int{true: 0, false: 1} {
		db := queuetest.NewDB(t)
		id := testkit.Insert(t, db, testkit.Task{}, queue.Delay(map[bool]time.Duration{true: time.Hour}[waits]))
		ctx, ended := &manualDeadline{t.Context(), make(chan struct{})}, make(chan error)
		go func() {
			_, err := queue.Dequeue(ctx, db, queue.Pull{}, func(handlerCtx context.Context, _ pgx.Tx, _ []*queue.Job[testkit.Task]) error {
				close(ctx.passed)
				<-handlerCtx.Done()
				return handlerCtx.Err()
			})
			ended <- err
		}()
		if waits {
			testkit.Eventually(t, "it listens", func() bool {
				return testkit.Scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and query ~ '^(listen|show) ')`)
			})
			require.NoError(t, queue.Retry(t.Context(), db, id))
		}
		require.ErrorIs(t, testkit.Receive(t, ended), context.DeadlineExceeded)
		job := testkit.Get(t, db, id)
		assert.Equal(t, attempts, job.Attempt)
		assert.Len(t, job.Errors, attempts)
	}
}

// manualDeadline is a context whose deadline passes when the test closes passed.
type manualDeadline struct {
	context.Context
	passed chan struct{}
}

func (c *manualDeadline) Done() <-chan struct{} { return c.passed }

func (c *manualDeadline) Err() error {
	select {
	case <-c.passed:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestBatchHasTheMetadataThatItsJobsShare(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tenant := queue.WithMetadata(t.Context(), "tenant", "acme")
	for _, ctx := range []context.Context{
		queue.WithMetadata(queue.WithMetadata(tenant, "request", "1"), "only", "here"), queue.WithMetadata(tenant, "request", "2"),
	} {
		_, err := queue.Insert(ctx, db, testkit.Task{})
		require.NoError(t, err)
	}
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 2}, func(ctx context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		assert.Equal(t, map[string]string{"tenant": "acme"}, queue.Metadata(ctx))
		assert.Len(t, jobs[0].Metadata, 3, "each job keeps its own")
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, 2, n)
}

func TestPulledBatchIsHalvedAndEachHalfClaimedOnlyWhenItCanBegin(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err  error
		want []int
	}{
		"error":      {testkit.ErrBoom, []int{4, 4}},
		"RetryAfter": {queue.RetryAfter(testkit.ErrBoom, 0), []int{8}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			testkit.InsertTasks(t, db, 8)
			pull := queue.Pull{Max: 8, Options: []queue.HandlerOption{testkit.ConstantBackoff(0)}}
			_, err := queue.TryDequeue(t.Context(), db, pull, func(context.Context, pgx.Tx, taskBatch) error { return c.err })
			require.ErrorIs(t, err, testkit.ErrBoom)

			var sizes, running []int
			n, err := queue.TryDequeue(t.Context(), db, pull, func(_ context.Context, _ pgx.Tx, jobs taskBatch) error {
				sizes, running = append(sizes, len(jobs)), append(running, testkit.Count(t, db, queue.StateRunning))
				return nil
			})
			require.NoError(t, err)
			assert.Equal(t, 8, n)
			assert.Equal(t, c.want, sizes)
			assert.Equal(t, c.want, running)
		})
	}
}

func TestPullReturnsWhatItsFunctionGaveToFail(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	var told []queue.State
	ctx := queue.WithHooks(t.Context(), queue.Hooks{Pull: func(ctx context.Context, jobs []*queue.Info) (context.Context, func(error)) {
		return ctx, func(err error) {
			told = []queue.State{queue.NextState(ctx, jobs[0], err), queue.NextState(ctx, jobs[1], err)}
		}
	}})
	n, err := queue.TryDequeue(ctx, db, queue.Pull{Max: 2}, func(_ context.Context, _ pgx.Tx, jobs taskBatch) error {
		jobs[1].Fail(queue.Permanent(testkit.ErrBoom))
		return nil
	})
	require.ErrorIs(t, err, testkit.ErrBoom)
	require.ErrorContains(t, err, fmt.Sprint("job ", ids[1]))
	assert.Equal(t, 2, n)
	assert.Equal(t, []string{"completed 1", "failed 1"}, statesAndAttempts(t, db, ids))
	assert.Equal(t, []queue.State{queue.StateCompleted, queue.StateFailed}, told)
}

func TestCancelledPullGivesBackTheJobsThatFailedOfIt(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 3)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := queue.TryDequeue(ctx, db, queue.Pull{Max: 3}, func(ctx context.Context, _ pgx.Tx, jobs taskBatch) error {
		jobs[1].Fail(queue.Permanent(testkit.ErrBoom))
		cancel()
		jobs[2].Fail(ctx.Err())
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"completed 1", "failed 1", "ready 0"}, statesAndAttempts(t, db, ids))
}
