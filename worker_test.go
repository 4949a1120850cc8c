package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// wait is how long after its last failure a job is due again.
func wait(job *queue.Info) time.Duration { return job.RunAt.Sub(job.Errors[len(job.Errors)-1].At) }

func TestJobFailsForGoodWithEachAttemptsError(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(3))
	var log testkit.LogBook
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		assert.Len(t, job.Errors, job.Attempt-1)
		return fmt.Errorf("try %d", job.Attempt)
	}), queue.Config{Backoff: testkit.NoBackoff, Logger: log.Logger()})

	job := testkit.Get(t, db, id)
	assert.Equal(t, queue.StateFailed, job.State)
	require.Len(t, job.Errors, 3)
	for i, e := range job.Errors {
		assert.Equal(t, queue.AttemptError{Attempt: i + 1, At: e.At, Message: fmt.Sprint("try ", i+1)}, e)
	}
	assert.Equal(t, job.Errors[2].At, job.FinishedAt)
	assert.Equal(t, 2, strings.Count(log.String(), "attempt failed"))
	assert.Contains(t, log.String(), "failed for good")
}

func TestWhatAnErrorLeadsTo(t *testing.T) {
	t.Parallel()
	exponential := func(opts ...backoff.ExponentialBackOffOpts) queue.HandlerOption {
		return queue.Backoff(func() backoff.BackOff {
			return backoff.NewExponentialBackOff(append(opts, backoff.WithRandomizationFactor(0))...)
		})
	}
	const year = 365 * 24 * time.Hour
	for name, c := range map[string]struct {
		err         error
		option      queue.HandlerOption
		attempt     int
		least, most time.Duration // zero for a job that fails
	}{
		"default, 5th":       {testkit.ErrBoom, nil, 5, 12800 * time.Millisecond, 19201 * time.Millisecond},
		"default, 300th":     {testkit.ErrBoom, nil, 300, 288 * time.Minute, 433 * time.Minute},
		"the kind's policy":  {testkit.ErrBoom, testkit.Hourly, 1, time.Hour, time.Hour},
		"past 15 minutes":    {testkit.ErrBoom, exponential(backoff.WithInitialInterval(time.Hour)), 1, time.Hour, time.Hour},
		"overflow":           {testkit.ErrBoom, exponential(backoff.WithMaxInterval(math.MaxInt64)), 300, year, year},
		"Stop":               {testkit.ErrBoom, testkit.ConstantBackoff(backoff.Stop), 1, 0, 0},
		"Permanent":          {queue.Permanent(testkit.ErrBoom), nil, 1, 0, 0},
		"backoff.Permanent":  {fmt.Errorf("%w", backoff.Permanent(testkit.ErrBoom)), nil, 1, 0, 0},
		"RetryAfter":         {queue.RetryAfter(testkit.ErrBoom, time.Minute), testkit.Hourly, 1, time.Minute, time.Minute},
		"RetryAfter forever": {queue.RetryAfter(testkit.ErrBoom, math.MaxInt64), nil, 1, year, year},
		"RetryAfter, last":   {queue.RetryAfter(testkit.ErrBoom, time.Minute), nil, 1000, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1000))
			testkit.Exec(t, db, `update queue.waiting set attempt = $1`, c.attempt-1)
			queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(c.err), c.option))

			job := testkit.Get(t, db, id)
			require.Len(t, job.Errors, 1)
			assert.Equal(t, "boom", job.Errors[0].Message)
			if c.most == 0 {
				assert.Equal(t, queue.StateFailed, job.State)
				return
			}
			assert.Equal(t, queue.StateRetrying, job.State)
			assert.GreaterOrEqual(t, wait(job), c.least)
			assert.LessOrEqual(t, wait(job), c.most)
		})
	}
}

func TestSnoozeUsesNoAttemptAndHasAFloor(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	var last time.Time
	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		assert.Equal(t, 1, job.Attempt)
		assert.GreaterOrEqual(t, job.RunAt.Sub(last), 100*time.Millisecond)
		if last = job.StartedAt; job.Snoozes < 3 {
			return queue.Snooze(0)
		}
		return nil
	}), queue.Config{})
	job := testkit.AwaitState(t, db, id, queue.StateCompleted)
	assert.Equal(t, 3, job.Snoozes)
	assert.Empty(t, job.Errors)
}

func TestTimeoutEndsTheContextAndUsesAnAttempt(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.NewGate().Handle, queue.Timeout(10*time.Millisecond)))
	job := testkit.Get(t, db, id)
	assert.Equal(t, queue.StateFailed, job.State)
	assert.Contains(t, job.Errors[0].Message, "deadline exceeded")
}

// explode ends its goroutine in the given way.
func explode(how string) {
	if how == "Goexit" {
		runtime.Goexit()
	}
	panic("kaboom")
}

type explosiveError string

func (e explosiveError) Error() string { explode(string(e)); return "" }

type explosivePayload struct{}

func (explosivePayload) Kind() string { return "explosive" }

func (*explosivePayload) UnmarshalJSON(data []byte) error {
	explode(strings.Trim(string(data), `"`))
	return nil
}

func TestUserCodeThatEndsAbnormally(t *testing.T) {
	t.Parallel()
	for how, want := range map[string]string{"panic": "kaboom", "Goexit": "Goexit"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			reg := testkit.Tasks(testkit.Returning(testkit.ErrBoom), queue.Backoff(func() backoff.BackOff { explode(how); return nil }))
			queue.Register(reg, testkit.Ignore[explosivePayload], testkit.Hourly)
			queue.Register(reg, func(_ context.Context, job *queue.Job[testkit.Chore]) error {
				switch job.Payload.Name {
				case "handler":
					explode(how)
				case "Error":
					return explosiveError(how)
				}
				return nil
			}, testkit.Hourly)
			middleware := func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
				if strings.Contains(string(job.RawPayload), "middleware") {
					explode(how)
				}
				return next(ctx)
			}

			var ids []int64
			for _, p := range []queue.Payload{testkit.Chore{Name: "handler"}, testkit.Chore{Name: "Error"}, testkit.Chore{Name: "middleware"}, testkit.Task{}, queue.Raw("explosive", []byte(`"`+how+`"`))} {
				ids = append(ids, testkit.Insert(t, db, p))
			}
			last := testkit.Insert(t, db, testkit.Chore{Name: "fine"})
			queuetest.WorkAllExpectingPanic(t, db, reg, queue.Config{Middleware: []queue.Middleware{middleware}})

			assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, last).State, "the one worker lives")
			for _, id := range ids {
				job := testkit.Get(t, db, id)
				require.NotEmpty(t, job.Errors, "%s", job.RawPayload)
				assert.Contains(t, job.Errors[0].Message, want, "%s", job.RawPayload)
				assert.Contains(t, job.Errors[0].Stack, "queue_test.explode", "%s", job.RawPayload)
			}
		})
	}
}

func TestErrorsAreMadeStorableAndCapped(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(60))
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(errors.New("a\x00b\xffc"+strings.Repeat("é", 1<<19)))),
		queue.Config{Backoff: testkit.NoBackoff, Logger: testkit.Silent})

	errs := testkit.Get(t, db, id).Errors
	require.Len(t, errs, 50)
	assert.Equal(t, []int{1, 12, 60}, []int{errs[0].Attempt, errs[1].Attempt, errs[49].Attempt})
	assert.Regexp(t, "^a\uFFFDb\uFFFDcé+…$", errs[0].Message)
	assert.LessOrEqual(t, len(errs[0].Message), 4096)
}

func TestOutcomeThatTheServerRefusesHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 40)
	testkit.Exec(t, db, fmt.Sprintf(`alter table queue.done add constraint picky check (id <> %d)`, ids[7]))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitCount(t, db, queue.StateCompleted, 39)

	testkit.Exec(t, db, `alter table queue.done drop constraint picky`)
	assert.Equal(t, 1, testkit.AwaitState(t, db, ids[7], queue.StateCompleted).Attempt, "recorded, not rerun")
}

// onDone runs a statement after each one that finishes jobs, whose rows are the table "batch".
func onDone(t *testing.T, db queue.DB, statement string) {
	t.Helper()
	testkit.Exec(t, db, `create function on_done() returns trigger language plpgsql as $$ begin `+statement+`; return null; end $$;
		create trigger on_done after insert on queue.done referencing new table as batch execute function on_done()`)
}

// holdAll is a handler that lets none of n jobs return until all have started, so
// that their outcomes arrive together.
func holdAll(n int) testkit.TaskFunc {
	var started sync.WaitGroup
	started.Add(n)
	return func(context.Context, *queue.Job[testkit.Task]) error {
		started.Done()
		started.Wait()
		return nil
	}
}

func TestBatchThatIsTooMuchForTheServerIsHalved(t *testing.T) {
	t.Parallel()
	const jobs = 200
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `create sequence refusals`)
	onDone(t, db, `perform pg_sleep(0.01);
		if (select count(*) from batch) > 10 then perform nextval('refusals'); raise out_of_memory; end if`)
	testkit.InsertTasks(t, db, jobs)
	testkit.StartPool(t, db, testkit.Tasks(holdAll(jobs)), queue.Config{Queues: testkit.Workers(jobs), Logger: testkit.Silent})

	testkit.AwaitCount(t, db, queue.StateCompleted, jobs)
	assert.True(t, testkit.Scalar[bool](t, db, `select is_called from refusals`))
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select max(attempt) from queue.jobs`), "recorded, not rerun")
}

func TestLargeResultsAreRecordedInBoundedBatches(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	const jobs = 16
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `create table batches (jobs integer)`)
	onDone(t, db, `perform pg_sleep(0.1); insert into batches select count(*) from batch`)
	testkit.InsertTasks(t, db, jobs)
	hold := holdAll(jobs)
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		return errors.Join(job.SetResult(strings.Repeat("x", 5<<20)), hold(ctx, job))
	}), queue.Config{})

	testkit.AwaitCount(t, db, queue.StateCompleted, jobs)
	assert.LessOrEqual(t, testkit.Scalar[int](t, db, `select max(jobs) from batches`), 4, "a batch ends once it passes 16 MiB")
}

func TestMiddlewareWrapsInOrderAndDecides(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	var calls []string
	named := func(name string) queue.Middleware {
		return func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
			calls = append(calls, name+" "+job.Kind)
			return queue.Permanent(fmt.Errorf("%s: %w", name, next(queue.WithMetadata(ctx, name, ""))))
		}
	}
	queuetest.WorkAllExpectingPanic(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		panic(len(queue.Metadata(ctx)))
	}), queue.Config{Middleware: []queue.Middleware{named("outer"), named("inner")}})

	assert.Equal(t, []string{"outer task", "inner task"}, calls)
	job := testkit.Get(t, db, id)
	assert.Equal(t, queue.StateFailed, job.State)
	assert.Equal(t, "outer: inner: panic: 2", job.Errors[0].Message)
	assert.NotEmpty(t, job.Errors[0].Stack)
}

func TestJobLiteralNeedsNoDatabase(t *testing.T) {
	t.Parallel()
	job := &queue.Job[testkit.Task]{Payload: testkit.Task{N: 1}}
	require.NoError(t, job.SetProgress(t.Context(), 50))
	require.NoError(t, job.SetResult("done"))
	assert.JSONEq(t, `50`, string(job.Progress))
	assert.JSONEq(t, `"done"`, string(job.Result))
	require.ErrorContains(t, job.SetResult(math.NaN()), "NaN")
}

func TestShutdownNeverFailsAJobForGood(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	g := testkit.NewGate()
	stop := testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		err := queue.Permanent(g.Handle(ctx, job))
		assert.Equal(t, queue.StateReady, queue.NextState(ctx, &job.Info, err))
		return err
	}), queue.Config{ShutdownGrace: time.Millisecond})
	testkit.Receive(t, g.Started)
	stop()
	job := testkit.Get(t, db, id)
	assert.Equal(t, []any{queue.StateReady, 0}, []any{job.State, job.Attempt})
}

func TestJobIsReadOnlyOnceItsHandlerHasReturned(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	var kept *queue.Job[testkit.Task]
	writeLate := func() {
		assert.ErrorIs(t, kept.SetProgress(t.Context(), "late"), queue.ErrLeaseLost)
		assert.ErrorIs(t, kept.SetResult("late"), queue.ErrLeaseLost)
	}
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		kept = job
		return errors.Join(job.SetProgress(ctx, "in time"), job.SetResult("in time"))
	}), queue.Config{Middleware: []queue.Middleware{func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
		defer writeLate() // before the attempt has ended
		return next(ctx)
	}}})
	writeLate()
	job := testkit.Get(t, db, id)
	assert.Equal(t, []string{`"in time"`, `"in time"`}, []string{string(job.Progress), string(job.Result)})
}
