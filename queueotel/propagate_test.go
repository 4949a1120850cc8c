package queueotel_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
)

func TestAttemptContinuesTheInsertingTrace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, request := r.tracer.Start(queueotel.Propagate(t.Context()), "request") // started after Propagate, as in a server
	r.insert(ctx)

	var inHandler trace.SpanContext
	spans := r.work(t.Context(), func(ctx context.Context, _ *queue.Job[task]) error {
		inHandler = trace.SpanContextFromContext(ctx)
		return nil
	}, queue.Config{})

	require.Len(t, spans, 1)
	assert.Equal(t, request.SpanContext().WithRemote(true), spans[0].Parent())
	assert.Equal(t, request.SpanContext().TraceID(), spans[0].SpanContext().TraceID())
	require.Len(t, spans[0].Links(), 1)
	assert.Equal(t, spans[0].Parent(), spans[0].Links()[0].SpanContext)
	assert.Equal(t, spans[0].SpanContext(), inHandler)
}

func TestNewTracesOnlyLink(t *testing.T) {
	t.Parallel()
	r := newRig(t, queueotel.WithNewTraces())
	ctx, request := r.tracer.Start(t.Context(), "request")
	r.insert(queueotel.Propagate(ctx))

	spans := r.work(t.Context(), succeed, queue.Config{})

	require.Len(t, spans, 1)
	assert.False(t, spans[0].Parent().IsValid())
	assert.NotEqual(t, request.SpanContext().TraceID(), spans[0].SpanContext().TraceID())
	require.Len(t, spans[0].Links(), 1)
	assert.Equal(t, request.SpanContext().SpanID(), spans[0].Links()[0].SpanContext.SpanID())
}

func TestJobsThatAHandlerInsertsContinueItsAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, queueotel.WithNewTraces())
	ctx, _ := r.tracer.Start(queueotel.Propagate(t.Context()), "request")
	state, err := trace.ParseTraceState("vendor=1")
	require.NoError(t, err)
	r.insert(trace.ContextWithSpanContext(ctx, trace.SpanContextFromContext(ctx).WithTraceState(state)))

	spans := r.work(t.Context(), func(ctx context.Context, job *queue.Job[task]) (err error) {
		if job.Payload.N == 0 {
			_, err = queue.Insert(ctx, r.db, task{N: 1})
		}
		return err
	}, queue.Config{Queues: map[string]int{"default": 1}})

	require.Len(t, spans, 2)
	assert.Equal(t, state, spans[0].Links()[0].SpanContext.TraceState())
	inserts := r.ended(trace.SpanKindProducer)
	require.Len(t, inserts, 1)
	assert.Equal(t, spans[0].SpanContext(), inserts[0].Parent())
	assert.Equal(t, inserts[0].SpanContext().WithRemote(true), spans[1].Links()[0].SpanContext, "with none of the first trace's state")
}

func TestUntracedJobsStartTheirOwnTraces(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	plain, err := queue.Get(t.Context(), r.db, r.insert(queueotel.Propagate(t.Context())))
	require.NoError(t, err)
	assert.Empty(t, plain.Metadata)
	r.insert(queue.WithMetadata(t.Context(), "traceparent", "garbage"))

	startup, _ := r.tracer.Start(t.Context(), "startup")
	spans := r.work(startup, succeed, queue.Config{})

	require.Len(t, spans, 2)
	for _, span := range spans {
		assert.False(t, span.Parent().IsValid())
		assert.Empty(t, span.Links())
	}
}

func TestUnsampledRequestLeavesNoSpan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	unsampled := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}})
	r.insert(queueotel.Propagate(trace.ContextWithSpanContext(t.Context(), unsampled)))

	assert.Empty(t, r.work(t.Context(), succeed, queue.Config{}))
	assert.Contains(t, r.metrics(), "messaging.queue.attempts")
}
