package suite

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func panicWith(value any) error { panic(value) }

func TestMiddlewareGetsAPanicError(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	values := []any{
		"kaboom", 42, testkit.ErrBoom, context.Canceled, queue.ErrShutdown,
		queue.Permanent(testkit.ErrBoom), queue.Snooze(time.Minute), queue.RetryAfter(testkit.ErrBoom, time.Minute),
	}
	ids := testkit.InsertTasks(t, db, len(values))
	seen := make([]error, len(values))
	var log testkit.LogBook
	reg := testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error { return panicWith(values[job.Payload.N]) }, testkit.Hourly)
	runToIdle(t, db, reg, queue.Config{Logger: log.Logger(), Middleware: []queue.Middleware{
		func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
			err := next(ctx)
			seen[job.ID-ids[0]] = err
			err = errors.Join(errors.New("reported"), fmt.Errorf("wrapped: %w", err))
			assert.Equal(t, queue.StateRetrying, queue.NextState(ctx, job, err))
			return err
		},
	}})

	for i, value := range values {
		var panicked *queue.PanicError
		require.ErrorAs(t, seen[i], &panicked)
		assert.Equal(t, value, panicked.Value)
		assert.Contains(t, panicked.Stack, "suite.panicWith")
		inner, _ := value.(error)
		assert.Equal(t, inner, errors.Unwrap(panicked))

		job := testkit.Get(t, db, ids[i])
		assert.Equal(t, queue.StateRetrying, job.State, "panic(%v) is only a panic", value)
		assert.Equal(t, 1, job.Attempt)
		assert.Greater(t, job.RunAt.Sub(job.CreatedAt), 59*time.Minute, "the backoff applies")
		require.Len(t, job.Errors, 1)
		assert.Contains(t, job.Errors[0].Message, fmt.Sprint("panic: ", value))
		assert.Contains(t, job.Errors[0].Stack, "suite.panicWith")
	}
	assert.Regexp(t, `attempt failed.*panic: kaboom" stack=.*suite\.panicWith`, log.String())
}

func TestMiddlewareCanDecideWhatAPanicMeans(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	runToIdle(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.Payload.N == 1 {
			runtime.Goexit()
		}
		return panicWith(queue.Snooze(time.Minute))
	}, testkit.Hourly), queue.Config{Middleware: []queue.Middleware{
		func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
			return queue.Permanent(next(ctx))
		},
	}})
	assert.Equal(t, queue.StateFailed, testkit.Get(t, db, ids[0]).State)
	assert.Contains(t, testkit.AwaitState(t, db, ids[1], queue.StateRetrying).Errors[0].Message, "runtime.Goexit")
}
