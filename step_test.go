package queue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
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

// stepHandler is a registry whose tasks run fn, and whose chores fail if they are named "bad".
func stepHandler(fn func(context.Context) error) *queue.Registry {
	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error { return fn(ctx) }, testkit.Hourly)
	queue.Register(reg, func(_ context.Context, job *queue.Job[testkit.Chore]) error {
		if job.Payload.Name == "bad" {
			return queue.Permanent(testkit.ErrBoom)
		}
		return nil
	})
	return reg
}

// runSteps deploys fn as the handler of tasks, works what is due, and requires the job to reach a state.
func runSteps(t *testing.T, db *pgxpool.Pool, id int64, want queue.State, fn func(context.Context) error) *queue.Info {
	t.Helper()
	queuetest.WorkAll(t, db, stepHandler(fn))
	job := testkit.Get(t, db, id)
	require.Equal(t, want, job.State, "%v", job.Errors)
	return job
}

// newStepJob returns a database that has one task and a ledger.
func newStepJob(t *testing.T) (*pgxpool.Pool, int64) {
	t.Helper()
	t.Parallel()
	db := testkit.LedgerDB(t)
	return db, testkit.Insert(t, db, testkit.Task{})
}

func stepGives[T any](v T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return v, nil }
}

func stepMustNotRun(t *testing.T) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { t.Error("a step ran that should not have"); return -1, nil }
}

func stepWrites(n int, result error) func(context.Context, pgx.Tx) (int, error) {
	return func(ctx context.Context, tx pgx.Tx) (int, error) {
		_, err := tx.Exec(ctx, `insert into ledger values ($1)`, n)
		return n, errors.Join(err, result)
	}
}

func awaitGo(ctx context.Context) error {
	_, err := queue.Await[int](ctx, "go", time.Hour)
	return err
}

// endWaits moves every stored deadline to the past.
func endWaits(t *testing.T, db queue.DB) {
	t.Helper()
	testkit.Exec(t, db, `update queue.step set deadline = now() where finished_at is null and deadline is not null;
		update queue.blocked set wake_at = now() where wake_at is not null`)
}

func TestStepsGoByNameAcrossRetriesAndDeploys(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateRetrying, func(ctx context.Context) error {
		for i, name := range []string{"a", "dropped", "b"} {
			_, err := queue.Step(ctx, name, stepGives(i))
			assert.NoError(t, err)
		}
		_, err := queue.Step(ctx, "fails", func(context.Context) (int, error) { return 0, testkit.ErrBoom })
		return err
	})
	require.NoError(t, queue.Retry(t.Context(), db, id))
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
		added, err1 := queue.Step(ctx, "added", stepGives(7))
		b, err2 := queue.Step(ctx, "b", stepMustNotRun(t))
		a, err3 := queue.Step(ctx, "a", stepMustNotRun(t))
		again, err4 := queue.Step(ctx, "fails", stepGives(8))
		assert.Equal(t, []int{7, 2, 0, 8}, []int{added, b, a, again})
		return errors.Join(err1, err2, err3, err4)
	})
}

func TestStepThatADeployChangedFailsTheAttemptByName(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateRetrying, func(ctx context.Context) error {
		_, _ = queue.Step(ctx, "price", stepGives("cheap"))
		_, _ = queue.Step(ctx, "pause", stepGives(1))
		return testkit.ErrBoom
	})
	require.NoError(t, queue.Retry(t.Context(), db, id))
	job := runSteps(t, db, id, queue.StateRetrying, func(ctx context.Context) error {
		assert.ErrorContains(t, queue.Sleep(ctx, "pause", 0), "another sort of step")
		_, err := queue.Step(ctx, "price", stepMustNotRun(t))
		return err
	})
	assert.Contains(t, job.Errors[1].Message, `step "price": decode its value as int`)
}

func TestStepMisuseIsRefusedBeforeAnythingRuns(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
		_, err := queue.Step(ctx, "page", stepGives(1))
		assert.NoError(t, err)
		for name, want := range map[string]string{"page": "number it", "": "empty", "a\x00": "NUL", strings.Repeat("x", 256): "limit is 255"} {
			_, err = queue.Step(ctx, name, stepMustNotRun(t))
			assert.ErrorContains(t, err, want)
		}
		_, err = queue.Step(ctx, "channel", func(context.Context) (chan int, error) { t.Error("it ran"); return nil, nil })
		assert.ErrorContains(t, err, `step "channel"`)
		_, err = queue.Await[int](ctx, "", time.Hour)
		assert.ErrorContains(t, err, "the signal is empty")

		_, err = queue.StepTx(ctx, "outer", func(ctx context.Context, _ pgx.Tx) (struct{}, error) {
			_, err := queue.Step(ctx, "inner", stepMustNotRun(t))
			assert.ErrorContains(t, err, "cannot be nested")
			assert.ErrorContains(t, queue.Sleep(ctx, "nap", time.Hour), `inside step "outer"`)
			return struct{}{}, nil
		})
		return err
	})

	id = testkit.Insert(t, db, testkit.Task{})
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, _ *queue.Job[testkit.Task]) error {
		_, err := queue.Step(ctx, "a", stepMustNotRun(t))
		return err
	}, testkit.Hourly)
	queuetest.WorkAll(t, db, reg)
	assert.Contains(t, testkit.Get(t, db, id).Errors[0].Message, "only in the handlers of Register")
}

func TestStepGivesEveryRunTheSameValue(t *testing.T) {
	db, id := newStepJob(t)
	var got []any
	handler := func(ctx context.Context) error {
		v, err := queue.Step(ctx, "a", stepGives[any](1))
		got = append(got, v)
		return errors.Join(err, awaitGo(ctx))
	}
	runSteps(t, db, id, queue.StateBlocked, handler)
	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	runSteps(t, db, id, queue.StateCompleted, handler)
	assert.Equal(t, got[0], got[1])
}

func TestStepTxCommitsWithItsResultOrNotAtAll(t *testing.T) {
	db, id := newStepJob(t)
	handler := func(ctx context.Context) error {
		n, err := queue.StepTx(ctx, "first", stepWrites(1, nil))
		assert.NoError(t, err)
		assert.Equal(t, 1, n)

		_, err = queue.StepTx(ctx, "second", stepWrites(2, testkit.ErrBoom))
		assert.ErrorIs(t, err, testkit.ErrBoom)
		_, err = queue.StepTx(ctx, "second", stepWrites(1, nil)) // the constraint is checked at the commit
		assert.ErrorContains(t, err, "23505")
		assert.Panics(t, func() {
			_, _ = queue.StepTx(ctx, "second", func(ctx context.Context, tx pgx.Tx) (int, error) {
				_, _ = stepWrites(3, nil)(ctx, tx)
				panic("a bug")
			})
		})
		_, err = queue.StepTx(ctx, "second", func(ctx context.Context, tx pgx.Tx) (int, error) {
			_, err := tx.Exec(ctx, `insert into ledger values (4); commit`)
			return 0, err
		})
		assert.ErrorContains(t, err, "must not commit")
		return testkit.ErrBoom
	}
	runSteps(t, db, id, queue.StateRetrying, handler)
	require.NoError(t, queue.Retry(t.Context(), db, id))
	runSteps(t, db, id, queue.StateRetrying, handler)
	assert.Equal(t, []int{1}, testkit.Ledger(t, db))
}

func TestStepTxSharesOneConnectionWithTransactionalHandlers(t *testing.T) {
	db, _ := newStepJob(t)
	testkit.InsertTasks(t, db, 4)
	testkit.Insert(t, db, testkit.Chore{})
	reg := testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		var g errgroup.Group
		for i := range 4 {
			g.Go(func() error {
				_, err := queue.StepTx(ctx, fmt.Sprint(i), stepWrites(int(job.ID)*10+i, nil))
				return err
			})
		}
		return g.Wait()
	})
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Chore]) error { return nil })
	testkit.StartPool(t, testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 }), reg, queue.Config{})
	testkit.AwaitCount(t, db, queue.StateCompleted, 6)
	assert.Len(t, testkit.Ledger(t, db), 20)
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select max(attempt) from queue.jobs`))
}

func TestStepTxThatGetsNoConnectionInTimeUsesNoAttempt(t *testing.T) {
	t.Parallel()
	db := testkit.LedgerDB(t)
	holding, timedOut := make(chan struct{}), make(chan struct{})
	noteTimeout := sync.OnceFunc(func() { close(timedOut) })
	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		<-holding
		select {
		case <-timedOut:
		default:
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
			defer noteTimeout()
		}
		_, err := queue.StepTx(ctx, "write", stepWrites(1, nil))
		return err
	})
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Chore]) error { close(holding); <-timedOut; return nil })
	testkit.Insert(t, db, testkit.Chore{})
	id := testkit.Insert(t, db, testkit.Task{})
	testkit.StartPool(t, testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 }), reg, queue.Config{})
	assert.Equal(t, 1, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
}

func TestSleepKeepsItsFirstDeadline(t *testing.T) {
	db, id := newStepJob(t)
	sleep := func(d time.Duration) func(context.Context) error {
		return func(ctx context.Context) error { return queue.Sleep(ctx, "nap", d) }
	}
	assert.Zero(t, runSteps(t, db, id, queue.StateBlocked, sleep(time.Hour)).Attempt)

	require.NoError(t, queue.Cancel(t.Context(), db, id))
	assert.Equal(t, queue.StateCancelled, testkit.Get(t, db, id).State)
	require.NoError(t, queue.Retry(t.Context(), db, id))
	runSteps(t, db, id, queue.StateBlocked, sleep(0))

	endWaits(t, db)
	assert.Equal(t, 1, runSteps(t, db, id, queue.StateCompleted, sleep(1<<63-1)).Attempt)
}

func TestSleepsEndByThemselves(t *testing.T) {
	db, id := newStepJob(t)
	testkit.StartPool(t, db, stepHandler(func(ctx context.Context) error {
		if err := errors.Join(queue.Sleep(ctx, "past", -time.Hour), queue.Sleep(ctx, "short", 200*time.Millisecond)); err != nil {
			return err
		}
		if _, err := queue.Await[int](ctx, "never", 50*time.Millisecond); !errors.Is(err, queue.ErrTimeout) {
			return fmt.Errorf("no timeout: %w", err)
		}
		return nil
	}), queue.Config{})
	job := testkit.AwaitState(t, db, id, queue.StateCompleted)
	assert.Equal(t, 1, job.Attempt)
	assert.GreaterOrEqual(t, job.FinishedAt.Sub(job.CreatedAt), 250*time.Millisecond)
}

func TestSuspendedJobHoldsOnlyItsPlaceInItsGroup(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Concurrency: 1, Ordered: true}))
	id := testkit.Insert(t, db, testkit.Task{}, queue.Group("a"), queue.MaxAttempts(1))
	behind := testkit.Insert(t, db, testkit.Chore{}, queue.Group("a"))
	beside := testkit.Insert(t, db, testkit.Chore{}, queue.Group("b"))
	runSteps(t, db, id, queue.StateBlocked, awaitGo)
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, beside).State)
	assert.Zero(t, testkit.Get(t, db, behind).Attempt)

	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	job := runSteps(t, db, id, queue.StateCompleted, awaitGo)
	assert.True(t, testkit.Get(t, db, behind).FinishedAt.After(job.FinishedAt))
}

func TestSuspensionStandsWhateverTheHandlerDoes(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func() error{
		"nil": func() error { return nil }, "permanent": func() error { return queue.Permanent(testkit.ErrBoom) },
		"snooze": func() error { return queue.Snooze(time.Second) }, "panic": func() error { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			db, id := newStepJob(t)
			testkit.StartPool(t, db, stepHandler(func(ctx context.Context) error {
				assert.ErrorIs(t, awaitGo(ctx), queue.ErrSuspended)
				assert.ErrorIs(t, context.Cause(ctx), queue.ErrSuspended)
				_, err := queue.Step(context.WithoutCancel(ctx), "later", stepMustNotRun(t))
				assert.ErrorIs(t, err, queue.ErrSuspended)
				return end()
			}), queue.Config{})
			job := testkit.AwaitState(t, db, id, queue.StateBlocked)
			assert.Zero(t, job.Attempt)
			assert.Empty(t, job.Errors)
		})
	}
}

func TestStepsThatFinishBesideASuspensionAreStored(t *testing.T) {
	db, id := newStepJob(t)
	var runs atomic.Int32
	handler := func(ctx context.Context) error {
		var running sync.WaitGroup
		g, ctx := errgroup.WithContext(ctx)
		for i := range 8 {
			running.Add(1)
			begun := sync.OnceFunc(running.Done)
			g.Go(func() error {
				defer begun()
				_, err := queue.Step(ctx, fmt.Sprint(i), func(ctx context.Context) (int32, error) {
					begun()
					<-ctx.Done()
					return runs.Add(1), nil
				})
				return err
			})
		}
		running.Wait()
		g.Go(func() error { return awaitGo(ctx) })
		g.Go(func() error { _, err := queue.Await[int](ctx, "also", time.Hour); return err })
		return g.Wait()
	}
	runSteps(t, db, id, queue.StateBlocked, handler)
	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	runSteps(t, db, id, queue.StateBlocked, handler)
	require.NoError(t, queue.Signal(t.Context(), db, "also", 1))
	runSteps(t, db, id, queue.StateCompleted, handler)
	assert.EqualValues(t, 8, runs.Load())
}

func TestStepAfterTheHandlerHasReturnedDoesNotRun(t *testing.T) {
	db, id := newStepJob(t)
	var kept context.Context
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error { kept = context.WithoutCancel(ctx); return nil })
	_, err := queue.Step(kept, "late", stepMustNotRun(t))
	assert.ErrorContains(t, err, "the handler has returned")
	assert.ErrorContains(t, queue.Sleep(kept, "late", time.Hour), "the handler has returned")
}

func TestCancelThatArrivesAsTheJobSuspendsWins(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateCancelled, func(ctx context.Context) error {
		err := awaitGo(ctx)
		assert.NoError(t, queue.Cancel(t.Context(), db, id))
		return err
	})
}

func TestStepThatFinishesDuringAShutdownIsStored(t *testing.T) {
	db, id := newStepJob(t)
	begun := make(chan struct{})
	stop := testkit.StartPool(t, db, stepHandler(func(ctx context.Context) error {
		_, err := queue.Step(ctx, "slow", func(ctx context.Context) (int, error) { close(begun); <-ctx.Done(); return 1, nil })
		assert.NoError(t, err)
		_, err = queue.Step(ctx, "next", stepMustNotRun(t))
		return err
	}), queue.Config{})
	testkit.Receive(t, begun)
	stop()
	job := runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
		_, err := queue.Step(ctx, "slow", stepMustNotRun(t))
		return err
	})
	assert.Equal(t, 1, job.Attempt)
}

func TestStepWaitsForALockedJobEvenAfterItsContextEnds(t *testing.T) {
	db, id := newStepJob(t)
	unlocked := make(chan error, 1)
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		_, err := queue.Step(ctx, "a", func(context.Context) (int, error) {
			tx := testkit.Begin(t, db)
			testkit.Exec(t, tx, `select from queue.running for update`)
			time.AfterFunc(300*time.Millisecond, func() { unlocked <- tx.Rollback(t.Context()) })
			cancel()
			return 1, nil
		})
		return err
	})
	require.NoError(t, testkit.Receive(t, unlocked))
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select count(*) from queue.step`))
}

func TestStaleAttemptStoresNoStep(t *testing.T) {
	t.Parallel()
	for name, store := range map[string]func(context.Context) error{
		"Step":   func(ctx context.Context) error { _, err := queue.Step(ctx, "a", stepGives(1)); return err },
		"StepTx": func(ctx context.Context) error { _, err := queue.StepTx(ctx, "a", stepWrites(1, nil)); return err },
		"Await":  awaitGo,
	} {
		t.Run(name, func(t *testing.T) {
			db, id := newStepJob(t)
			runSteps(t, db, id, queue.StateFailed, func(ctx context.Context) error {
				testkit.Exec(t, db, `select queue._end_all(array[$1::bigint], 'fail', 'taken away')`, id)
				assert.ErrorIs(t, store(ctx), queue.ErrLeaseLost)
				_, err := queue.Step(context.WithoutCancel(ctx), "next", stepMustNotRun(t))
				assert.ErrorIs(t, err, queue.ErrLeaseLost)
				return nil
			})
			assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.step`))
			assert.Empty(t, testkit.Ledger(t, db))
		})
	}
}

func TestSuspensionWhoseStepWasLostDoesNotStrandTheJob(t *testing.T) {
	db, id := newStepJob(t)
	lose := sync.OnceFunc(func() { testkit.Exec(t, db, `delete from queue.step`) }) // as a failover can
	handler := func(ctx context.Context) error { defer lose(); return awaitGo(ctx) }
	runSteps(t, db, id, queue.StateBlocked, handler)
	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	runSteps(t, db, id, queue.StateCompleted, handler)
}

// awaitsText is a handler that expects a value from the signal "s".
func awaitsText(t *testing.T, want string, timeout time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		got, err := queue.Await[string](ctx, "s", timeout)
		if err == nil {
			assert.Equal(t, want, got)
		}
		return err
	}
}

func TestSignalThatComesFirstIsKeptAndTheFirstWins(t *testing.T) {
	db, id := newStepJob(t)
	testkit.Insert(t, db, testkit.Task{})
	undone := testkit.Begin(t, db)
	require.NoError(t, queue.Signal(t.Context(), undone, "s", "rolled back"))
	require.NoError(t, undone.Rollback(t.Context()))
	require.NoError(t, queue.Signal(t.Context(), db, "s", "first\x00é"))
	require.NoError(t, queue.Signal(t.Context(), db, "s", "second"))
	assert.False(t, testkit.Scalar[bool](t, db, `select queue.signal('s', '"third"')`))
	runSteps(t, db, id, queue.StateCompleted, awaitsText(t, "first\x00é", -time.Hour))
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateCompleted))
}

func TestSignalCanBeAwaitedAgainAfterATimeout(t *testing.T) {
	db, id := newStepJob(t)
	var timeouts int
	handler := func(ctx context.Context) error {
		for timeouts = 0; ; timeouts++ {
			switch err := awaitGo(ctx); {
			case err == nil:
				assert.ErrorContains(t, awaitGo(ctx), "number it", "a loop must not get the same value for ever")
				return nil
			case !errors.Is(err, queue.ErrTimeout):
				return err
			}
		}
	}
	for range 2 {
		runSteps(t, db, id, queue.StateBlocked, handler)
		endWaits(t, db)
	}
	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	job := runSteps(t, db, id, queue.StateCompleted, handler)
	assert.Equal(t, 2, timeouts)
	assert.Empty(t, job.Errors)
}

func TestSignalFromSQLAndItsBadInput(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateBlocked, awaitsText(t, "", time.Hour))
	for _, bad := range []string{`'', '1'`, `null, '1'`, `repeat('x', 256)`, `'s', '{'`} {
		_, err := db.Exec(t.Context(), `select queue.signal(`+bad+`)`)
		assert.ErrorContains(t, err, "SQLSTATE 22", bad)
	}
	assert.ErrorContains(t, queue.Signal(t.Context(), db, "", 1), "the signal is empty")
	assert.Error(t, queue.Signal(t.Context(), db, "s", make(chan int)))

	assert.True(t, testkit.Scalar[bool](t, db, `select queue.signal('bare') and queue.signal('j', to_json(1)) and queue.signal('s', to_jsonb('hi'::text))`))
	assert.Equal(t, queue.StateReady, testkit.Get(t, db, id).State, "with no pool running")
	runSteps(t, db, id, queue.StateCompleted, awaitsText(t, "hi", time.Hour))
}

func TestSignalDuringTheSuspensionIsSeen(t *testing.T) {
	t.Parallel()
	t.Run("committed before it is stored", func(t *testing.T) {
		db, id := newStepJob(t)
		runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
			return errors.Join(awaitGo(ctx), queue.Signal(t.Context(), db, "go", 1))
		})
	})
	t.Run("sent before it and committed after it", func(t *testing.T) {
		db, id := newStepJob(t)
		tx := testkit.Begin(t, db)
		require.NoError(t, queue.Signal(t.Context(), tx, "go", 1))
		runSteps(t, db, id, queue.StateBlocked, awaitGo)
		require.NoError(t, tx.Commit(t.Context()))
		runSteps(t, db, id, queue.StateCompleted, awaitGo)
	})
	t.Run("under a snapshot that shows the job where it no longer is", func(t *testing.T) {
		db, id := newStepJob(t)
		runSteps(t, db, id, queue.StateBlocked, awaitGo)
		tx := testkit.Begin(t, db)
		testkit.Exec(t, tx, `set transaction isolation level repeatable read; select from queue.jobs`)
		require.NoError(t, errors.Join(queue.Cancel(t.Context(), db, id), queue.Retry(t.Context(), db, id)))
		runSteps(t, db, id, queue.StateBlocked, awaitGo)
		require.NoError(t, queue.Signal(t.Context(), tx, "go", 1))
		require.NoError(t, tx.Commit(t.Context()))
		runSteps(t, db, id, queue.StateCompleted, awaitGo)
	})
}

func TestSignalAtTheTimeoutGivesEveryRunOneAnswer(t *testing.T) {
	db, id := newStepJob(t)
	runSteps(t, db, id, queue.StateBlocked, awaitGo)
	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `insert into queue.sent_signal (name, sent_at, value) values ('go', now(), '1')`) // in time, but it commits late
	endWaits(t, db)
	runSteps(t, db, id, queue.StateRetrying, awaitGo)
	require.NoError(t, tx.Commit(t.Context()))
	require.NoError(t, queue.Retry(t.Context(), db, id))
	for _, e := range runSteps(t, db, id, queue.StateRetrying, awaitGo).Errors {
		assert.Contains(t, e.Message, queue.ErrTimeout.Error())
	}
}

func TestSignalCountsByWhenItWasSentNotByWhenTheJobResumes(t *testing.T) {
	db, late := newStepJob(t)
	runSteps(t, db, late, queue.StateBlocked, awaitGo)
	inTime := testkit.Insert(t, db, testkit.Task{})
	runSteps(t, db, inTime, queue.StateBlocked, awaitGo)
	testkit.Exec(t, db, `update queue.step set deadline = now() where job_id = $1`, late)
	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	testkit.Exec(t, db, `update queue.step set deadline = now() where job_id = $1`, inTime)
	runSteps(t, db, inTime, queue.StateCompleted, awaitGo)
	assert.Contains(t, testkit.Get(t, db, late).Errors[0].Message, queue.ErrTimeout.Error())
}

func TestSignalLastsThirtyDays(t *testing.T) {
	db, id := newStepJob(t)
	age := func(d string) {
		testkit.Exec(t, db, `update queue.sent_signal set sent_at = now() - $1::text::interval`, d)
	}
	require.NoError(t, queue.Signal(t.Context(), db, "s", "old"))
	age("719 hours")
	runSteps(t, db, id, queue.StateCompleted, awaitsText(t, "old", time.Hour))

	// No upkeep runs before the name is used again.
	age("721 hours")
	require.NoError(t, queue.Signal(t.Context(), db, "s", "new"))
	runSteps(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted, awaitsText(t, "new", time.Hour))

	runSteps(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateBlocked, func(ctx context.Context) error {
		age("721 hours")
		return awaitsText(t, "none", time.Hour)(ctx)
	})
}

// joins is a handler that joins the jobs, and reports what it is told other than to wait.
func joins(answer *error, ids ...int64) func(context.Context) error {
	return func(ctx context.Context) error { *answer = queue.Join(ctx, "all", ids...); return nil }
}

func TestJoinOfJobsThatHaveAlreadyEnded(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	good, bad := testkit.Insert(t, db, testkit.Chore{}), testkit.Insert(t, db, testkit.Chore{Name: "bad"})
	cancelled := testkit.Insert(t, db, testkit.Chore{})
	require.NoError(t, queue.Cancel(t.Context(), db, cancelled))
	queuetest.WorkAll(t, db, stepHandler(nil))
	id := testkit.Insert(t, db, testkit.Task{})
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error {
		assert.NoError(t, queue.Join(ctx, "none"))
		assert.NoError(t, queue.Join(ctx, "twice", good, good))
		assert.ErrorIs(t, queue.Join(ctx, "failed", good, bad), queue.ErrNotCompleted)
		assert.ErrorIs(t, queue.Join(ctx, "cancelled", cancelled), queue.ErrNotCompleted)
		assert.ErrorIs(t, queue.Join(ctx, "unknown", good, 999), queue.ErrNotFound)
		assert.ErrorContains(t, queue.Join(ctx, "itself", id), "cycle")
		assert.ErrorContains(t, queue.Join(ctx, "many", make([]int64, 100_001)...), "100000 jobs")
		return nil
	})
}

func TestJoinWaitsForEveryEndAndKeepsItsAnswer(t *testing.T) {
	db, id := newStepJob(t)
	bad, later := testkit.Insert(t, db, testkit.Chore{Name: "bad"}), testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))
	handler := func(ctx context.Context) error { return queue.Join(ctx, "all", bad, later) }
	runSteps(t, db, id, queue.StateBlocked, handler)
	require.NoError(t, queue.Retry(t.Context(), db, later))
	runSteps(t, db, id, queue.StateRetrying, handler)

	require.NoError(t, errors.Join(queue.Delete(t.Context(), db, bad), queue.Retry(t.Context(), db, id)))
	job := runSteps(t, db, id, queue.StateRetrying, handler)
	assert.Contains(t, job.Errors[0].Message, fmt.Sprintf("1 failed or were cancelled, job %d among them", bad))
	assert.Equal(t, job.Errors[0].Message, job.Errors[1].Message)
}

func TestJoinCountsAJobThatCompletedAndWasThenDeleted(t *testing.T) {
	db, id := newStepJob(t)
	first, later := testkit.Insert(t, db, testkit.Chore{}), testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))
	var answer error
	runSteps(t, db, id, queue.StateBlocked, joins(&answer, first, later))
	require.NoError(t, errors.Join(queue.Delete(t.Context(), db, first), queue.Retry(t.Context(), db, later)))
	runSteps(t, db, id, queue.StateCompleted, joins(&answer, first, later))
	assert.NoError(t, answer)
}

func TestJoinOfAJobThatGoesDuringTheSuspensionDoesNotGuessItsEnd(t *testing.T) {
	db, id := newStepJob(t)
	other := testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))
	remove := sync.OnceFunc(func() { assert.NoError(t, queue.Delete(t.Context(), db, other)) })
	var answer error
	runSteps(t, db, id, queue.StateCompleted, func(ctx context.Context) error { defer remove(); return joins(&answer, other)(ctx) })
	assert.ErrorIs(t, answer, queue.ErrNotFound)
}

func TestJobsThatJoinEachOtherAtOnceAreNotStranded(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	var checked sync.WaitGroup
	checked.Add(2)
	once := []func(){sync.OnceFunc(checked.Done), sync.OnceFunc(checked.Done)}
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		err := queue.Join(ctx, "other", ids[1-job.Payload.N])
		once[job.Payload.N]()
		checked.Wait()
		return queue.Permanent(err)
	}), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateFailed, 2)
	assert.Contains(t, fmt.Sprint(testkit.Get(t, db, ids[0]).Errors, testkit.Get(t, db, ids[1]).Errors), "cycle")
}

func TestJobsOfAStepTxOutlastRetentionUntilTheirParentIsDone(t *testing.T) {
	db, id := newStepJob(t)
	var joined atomic.Bool
	reg := stepHandler(func(ctx context.Context) error {
		ids, err := queue.StepTx(ctx, "spawn", func(ctx context.Context, tx pgx.Tx) (ids []int64, err error) {
			ids = append(ids, testkit.Insert(t, tx, testkit.Chore{}))
			testkit.Insert(t, db, testkit.Chore{Name: "a stranger"})
			err = pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
				ids = append(ids, testkit.Insert(t, savepoint, testkit.Chore{}))
				return nil
			})
			return ids, err
		})
		if err = errors.Join(err, awaitGo(ctx)); err == nil {
			err = queue.Join(ctx, "all", ids...)
			joined.Store(assert.NoError(t, err))
		}
		return err
	})
	queuetest.WorkAll(t, db, reg, queue.Config{Retention: queue.NoRetention})
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateCompleted))
	assert.Zero(t, testkit.Get(t, db, id).Dependencies)

	require.NoError(t, queue.Signal(t.Context(), db, "go", 1))
	testkit.StartPool(t, db, reg, queue.Config{Retention: queue.NoRetention})
	testkit.Eventually(t, "the jobs and their steps are pruned", func() bool {
		return testkit.Scalar[bool](t, db, `select not exists (select from queue.job union all select from queue.step union all select from queue.dependency)`)
	})
	assert.True(t, joined.Load())
}

func TestStepLimitsFailTheJobClearly(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for want, c := range map[string]struct {
		stored string // a query for the values of earlier steps
		size   int
	}{
		"a job can have 10000 steps": {`select '1' from generate_series(1, 9999)`, 1},
		"can add up to 64 MiB":       {`select repeat('1', 1 << 20) from generate_series(1, 63)`, 1 << 20},
		"the limit is 16 MiB":        {`select '1'`, 16 << 20},
	} {
		t.Run(want, func(t *testing.T) {
			db, id := newStepJob(t)
			runSteps(t, db, id, queue.StateRetrying, func(context.Context) error { return testkit.ErrBoom })
			testkit.Exec(t, db, `insert into queue.step (job_id, name, started_at, finished_at, value)
				select $1, row_number() over (), now(), now(), v from (`+c.stored+`) s(v)`, id)
			require.NoError(t, queue.Retry(t.Context(), db, id))
			job := runSteps(t, db, id, queue.StateFailed, func(ctx context.Context) error {
				_, err := queue.Step(ctx, "fits", stepGives(1))
				assert.NoError(t, err)
				_, err = queue.Step(ctx, "too much", stepGives(strings.Repeat("x", c.size)))
				return err
			})
			assert.Contains(t, job.Errors[1].Message, want)
		})
	}
}

func TestStepsSimplyRunWithoutADatabase(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	for want := range 2 {
		got, err := queue.Step(ctx, "same", stepGives(want))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	noTx, err := queue.StepTx(ctx, "tx", func(_ context.Context, tx pgx.Tx) (bool, error) { return tx == nil, nil })
	require.NoError(t, errors.Join(err, queue.Sleep(ctx, "nap", time.Hour), queue.Join(ctx, "all", 1)))
	assert.True(t, noTx)
	assert.ErrorIs(t, awaitGo(ctx), queue.ErrTimeout)
}
