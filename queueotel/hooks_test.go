package queueotel_test

import (
	"context"
	"io/fs"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
)

func TestEachWayToInsertHasOneSpan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx := queueotel.Propagate(queueotel.Propagate(t.Context(), r.options...), r.options...)
	ctx, request := r.tracer.Start(ctx, "request")

	r.insert(ctx, queue.OnQueue("mail"))
	_, err := queue.InsertMany(ctx, r.db, []task{{1}, {2}})
	require.NoError(t, err)
	_, err = queue.Publish(ctx, r.db, task{})
	require.NoError(t, err)
	_, err = queue.Insert(ctx, queue.InSchema(r.db, "missing"), task{})
	require.Error(t, err)

	spans := r.ended(trace.SpanKindProducer)
	require.Len(t, spans, 4)
	for i, name := range []string{"insert mail", "insert", "publish task", "insert default"} {
		assert.Equal(t, name, spans[i].Name())
		assert.Equal(t, request.SpanContext(), spans[i].Parent())
		assert.Equal(t, i == 3, spans[i].Status().Code == codes.Error)
		assert.Equal(t, i == 3, spelt(spans[i].Attributes())["error.type"] != "")
	}
	assert.Equal(t, map[string]string{
		"messaging.system.name": "queue", "messaging.operation.name": "insert", "messaging.operation.type": "send",
		"messaging.destination.name": "mail", "messaging.queue.job.kind": "task",
	}, spelt(spans[0].Attributes()))
	assert.Equal(t, "2", spelt(spans[1].Attributes())["messaging.batch.message_count"])

	attempts := r.work(t.Context(), succeed, queue.Config{Queues: map[string]int{"mail": 1}})
	require.Len(t, attempts, 1)
	assert.Equal(t, spans[0].SpanContext().WithRemote(true), attempts[0].Parent())
}

func TestAPullHasASpanThatLinksToItsJobs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx := queueotel.Propagate(t.Context(), r.options...)
	r.insert(ctx)
	r.insert(ctx)
	ctx, caller := r.tracer.Start(ctx, "caller")

	var inFunction trace.SpanContext
	n, err := queue.TryDequeue(ctx, r.db, queue.Pull{Max: 2}, func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[task]) error {
		inFunction = trace.SpanContextFromContext(ctx)
		return &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist}
	})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Equal(t, 2, n)

	spans := r.ended(trace.SpanKindConsumer)
	require.Len(t, spans, 1)
	assert.Equal(t, "process default", spans[0].Name())
	assert.Equal(t, caller.SpanContext(), spans[0].Parent())
	assert.Equal(t, spans[0].SpanContext(), inFunction)
	assert.Subset(t, spelt(spans[0].Attributes()), map[string]string{
		"messaging.batch.message_count": "2", "messaging.queue.outcome": "retried", "error.type": "*fs.PathError",
	})
	require.Len(t, spans[0].Links(), 2)
	for i, insert := range r.ended(trace.SpanKindProducer) {
		assert.Equal(t, insert.SpanContext().WithRemote(true), spans[0].Links()[i].SpanContext)
	}
	assert.Equal(t, map[string]int64{"retried": 2}, r.outcomes())
}
