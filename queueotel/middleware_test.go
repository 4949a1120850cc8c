package queueotel_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
)

func TestNamesFollowTheConventions(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert(t.Context(), queue.OnQueue("mail"), queue.Group("acme"), queue.Priority(2))

	spans := r.work(t.Context(), succeed, queue.Config{Queues: map[string]int{"mail": 1}})

	labels := map[string]string{
		"messaging.system.name": "queue", "messaging.operation.name": "process",
		"messaging.destination.name": "mail", "messaging.queue.job.kind": "task",
	}
	require.Len(t, spans, 1)
	assert.Equal(t, "process mail", spans[0].Name())
	assert.Subset(t, spelt(spans[0].Attributes()), labels)
	assert.Subset(t, spelt(spans[0].Attributes()), map[string]string{
		"messaging.operation.type": "process", "messaging.message.id": "1", "messaging.message.body.size": "7",
		"messaging.queue.job.group": "acme", "messaging.queue.job.attempt": "1", "messaging.queue.job.priority": "2",
	})

	consumed := data[metricdata.Sum[int64]](r, "messaging.client.consumed.messages").DataPoints
	require.Len(t, consumed, 1)
	assert.EqualValues(t, 1, consumed[0].Value)
	assert.Equal(t, labels, spelt(consumed[0].Attributes.ToSlice()))
	for _, name := range []string{"messaging.process.duration", "messaging.queue.wait.duration"} {
		points := data[metricdata.Histogram[float64]](r, name).DataPoints
		require.Len(t, points, 1)
		assert.Equal(t, "s", r.metrics()[name].Unit)
		assert.EqualValues(t, 1, points[0].Count)
		assert.Contains(t, points[0].Bounds, 0.005)
		assert.Equal(t, labels, spelt(points[0].Attributes.ToSlice()))
	}
}

func TestWaitCountsFromWhenTheJobCouldFirstRun(t *testing.T) {
	t.Parallel()
	start := time.Now()
	for name, c := range map[string]struct{ created, due, want time.Duration }{
		"scheduled": {-time.Hour, -3 * time.Second, 3 * time.Second},
		"backdated": {-2 * time.Second, -time.Hour, 2 * time.Second},
		"early":     {-time.Hour, time.Second, 0},
	} {
		r := newRig(t)
		job := &queue.Info{CreatedAt: start.Add(c.created), RunAt: start.Add(c.due), StartedAt: start}
		require.NoError(t, queueotel.Middleware(r.options...)(t.Context(), job, func(context.Context) error { return nil }))
		assert.InDelta(t, c.want.Seconds(), data[metricdata.Histogram[float64]](r, "messaging.queue.wait.duration").DataPoints[0].Sum, 1e-9, name)
	}
}

func TestOutcomeAgreesWithWhatIsStored(t *testing.T) {
	t.Parallel()
	type attempt struct {
		context.Context
		cancelJob func() error
		stopPool  func()
	}
	missing := fmt.Errorf("load: %w", &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist})
	for name, c := range map[string]struct {
		do                 func(attempt) error
		attempts           int
		outcome, errorType string
		state              queue.State
	}{
		"success":        {func(attempt) error { return nil }, 1, "completed", "", queue.StateCompleted},
		"snooze":         {func(attempt) error { return queue.Snooze(time.Hour) }, 1, "snoozed", "", queue.StateScheduled},
		"retry":          {func(attempt) error { return queue.RetryAfter(missing, time.Hour) }, 2, "retried", "*fs.PathError", queue.StateRetrying},
		"last attempt":   {func(attempt) error { return missing }, 1, "failed", "*fs.PathError", queue.StateFailed},
		"permanent":      {func(attempt) error { return queue.Permanent(missing) }, 2, "failed", "*fs.PathError", queue.StateFailed},
		"panic":          {func(attempt) error { panic("boom") }, 1, "failed", "panic", queue.StateFailed},
		"nested":         {func(attempt) error { return fmt.Errorf("a: %w", queue.Permanent(queue.RetryAfter(missing, 0))) }, 2, "failed", "*fs.PathError", queue.StateFailed},
		"panicked error": {func(attempt) error { panic(queue.Permanent(missing)) }, 1, "failed", "panic", queue.StateFailed},
		"sleep":          {func(a attempt) error { return queue.Sleep(a, "nap", time.Hour) }, 1, "suspended", "", queue.StateBlocked},
		"goexit":         {func(attempt) error { runtime.Goexit(); return nil }, 1, "failed", "*", queue.StateFailed},
		"cancel": {func(a attempt) error {
			err := a.cancelJob()
			<-a.Done()
			return errors.Join(err, a.Err())
		}, 2, "cancelled", "", queue.StateCancelled},
		"shutdown": {func(a attempt) error {
			a.stopPool()
			<-a.Done()
			return a.Err()
		}, 1, "interrupted", "", queue.StateReady},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			id := r.insert(t.Context(), queue.MaxAttempts(c.attempts))
			ctx, stop := context.WithCancel(t.Context())
			defer stop()

			spans := r.work(ctx, func(ctx context.Context, _ *queue.Job[task]) error {
				return c.do(attempt{ctx, func() error { return queue.Cancel(t.Context(), r.db, id) }, stop})
			}, queue.Config{ShutdownGrace: 2 * time.Second})

			job, err := queue.Get(t.Context(), r.db, id)
			require.NoError(t, err)
			assert.Equal(t, c.state, job.State)
			require.Len(t, spans, 1)
			attrs := spelt(spans[0].Attributes())
			assert.Equal(t, c.outcome, attrs["messaging.queue.outcome"])
			assert.Equal(t, c.errorType != "", spans[0].Status().Code == codes.Error)
			assert.Equal(t, c.errorType != "", attrs["error.type"] != "")
			assert.Contains(t, attrs["error.type"], c.errorType)

			ended := data[metricdata.Sum[int64]](r, "messaging.queue.attempts").DataPoints
			require.Len(t, ended, 1)
			assert.Equal(t, c.outcome, spelt(ended[0].Attributes.ToSlice())["messaging.queue.outcome"])
			ran := data[metricdata.Histogram[float64]](r, "messaging.process.duration").DataPoints
			require.Len(t, ran, 1)
			assert.Equal(t, attrs["error.type"], spelt(ran[0].Attributes.ToSlice())["error.type"])
		})
	}
}
