package queueotel_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
)

// In each of these tests, what is stored differs from what the handler's error suggests.

func TestABackoffThatStopsIsAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context())

	r.work(t.Context(), func(context.Context, *queue.Job[task]) error { return errors.New("no") },
		queue.Config{Backoff: func() backoff.BackOff { return &backoff.StopBackOff{} }})

	assert.Equal(t, map[string]int64{"failed": 1}, r.outcomes())
}

func TestAHalvedBatchIsRetried(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := queue.InsertMany(t.Context(), r.db, []task{{0}, {1}})
	require.NoError(t, err)
	reg := queue.NewRegistry()
	queue.RegisterBatch(reg, func(_ context.Context, jobs []*queue.Job[task]) error {
		if len(jobs) > 1 || jobs[0].Payload.N == 1 {
			return queue.Permanent(errors.New("no"))
		}
		return nil
	})

	r.workWith(t.Context(), reg, queue.Config{Backoff: func() backoff.BackOff { return &backoff.ZeroBackOff{} }})

	assert.Equal(t, map[string]int64{"retried": 2, "completed": 1, "failed": 1}, r.outcomes())
}

func TestAnAbandonedHandlerIsReportedOnceWithoutWaitingForIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context(), queue.MaxAttempts(1))
	release, returned := make(chan struct{}), make(chan struct{})
	reg := queue.NewRegistry()
	queue.Register(reg, func(context.Context, *queue.Job[task]) error { <-release; return nil }, queue.Timeout(time.Millisecond))
	pool, err := queue.NewPool(r.db, reg, queue.Config{ShutdownGrace: 50 * time.Millisecond, Middleware: []queue.Middleware{
		func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
			defer close(returned)
			return next(ctx)
		},
		queueotel.Middleware(r.options...),
	}})
	require.NoError(t, err)

	require.NoError(t, pool.RunUntilIdle(t.Context()))
	spans := r.spans.Ended()
	close(release)
	<-returned

	require.Len(t, spans, 1)
	assert.Equal(t, codes.Error, spans[0].Status().Code)
	assert.Equal(t, "abandoned", spelt(spans[0].Attributes())["error.type"])
	assert.Equal(t, map[string]int64{"failed": 1}, r.outcomes())
}

func TestAnAttemptThatLostItsJobDidNotComplete(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context(), queue.MaxAttempts(1))

	r.work(t.Context(), func(_ context.Context, job *queue.Job[task]) error {
		// What another pool does to the jobs of one whose lease has expired.
		_, err := r.db.Exec(t.Context(), `select queue._end_all(array[$1::bigint], 'crash', 'rescued')`, job.ID)
		assert.NoError(t, err)
		return nil
	}, queue.Config{})

	assert.Equal(t, map[string]int64{"lost": 1}, r.outcomes())
}

func TestACommittedTransactionCompletesWhateverMiddlewareReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context())
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[task]) error { return nil })
	pool, err := queue.NewPool(r.db, reg, queue.Config{Middleware: []queue.Middleware{
		queueotel.Middleware(r.options...),
		func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
			return errors.Join(next(ctx), errors.New("too late"))
		},
	}})
	require.NoError(t, err)

	require.NoError(t, pool.RunUntilIdle(t.Context()))

	assert.Equal(t, map[string]int64{"completed": 1}, r.outcomes())
}

func TestAPanicsStackIsOnItsSpan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context(), queue.MaxAttempts(1))

	spans := r.work(t.Context(), func(context.Context, *queue.Job[task]) error { panic("boom") }, queue.Config{})

	require.Len(t, spans, 1)
	require.Len(t, spans[0].Events(), 1)
	assert.Contains(t, spelt(spans[0].Events()[0].Attributes)["exception.stacktrace"], t.Name())
}
