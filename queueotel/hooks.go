package queueotel

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
)

type telemetryKey struct{}

// attach returns a context whose inserts and pulls report to t. A context gets the hooks only once,
// and they use the telemetry that was attached last, so nothing is reported twice.
func (t *telemetry) attach(ctx context.Context) context.Context {
	if ctx.Value(telemetryKey{}) == nil {
		ctx = queue.WithHooks(queue.WithMetadataHook(ctx, inject), queue.Hooks{Insert: traceInsert, Pull: tracePull})
	}
	return context.WithValue(ctx, telemetryKey{}, t)
}

func telemetryOf(ctx context.Context) *telemetry { return ctx.Value(telemetryKey{}).(*telemetry) }

func traceInsert(ctx context.Context, kind, queueName string, jobs int) (context.Context, func(error)) {
	operation, destination := "insert", queueName
	if queueName == "" {
		operation, destination = "publish", kind
	}
	name, attrs := operation, []attribute.KeyValue{system, semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeSend}
	if jobs > 1 { // they may differ in kind and queue
		attrs = append(attrs, semconv.MessagingBatchMessageCount(jobs))
	} else {
		name, attrs = operation+" "+destination, append(attrs, semconv.MessagingDestinationName(destination), kindKey.String(kind))
	}
	ctx, span := telemetryOf(ctx).tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attrs...))
	return ctx, func(err error) {
		if err != nil {
			span.SetAttributes(errorType(err))
			span.SetStatus(codes.Error, fmt.Sprint(err))
		}
		span.End()
	}
}

// tracePull starts a span in the trace of the pull's caller. A span has only one parent, so it
// links to the spans that inserted the jobs.
func tracePull(ctx context.Context, jobs []*queue.Info) (context.Context, func(error)) {
	var links []trace.Link
	for _, job := range jobs {
		if inserter := origin(job); inserter.IsValid() {
			links = append(links, trace.Link{SpanContext: inserter, Attributes: detailsOf(job)})
		}
	}
	attrs := append(labelsOf(jobs[0]), semconv.MessagingOperationTypeProcess)
	if len(jobs) > 1 {
		attrs = append(attrs, semconv.MessagingBatchMessageCount(len(jobs)))
	} else {
		attrs = append(attrs, detailsOf(jobs[0])...)
	}
	t := telemetryOf(ctx)
	ctx, span := t.tracer.Start(ctx, "process "+jobs[0].Queue,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attrs...), trace.WithLinks(links...))
	return ctx, t.beginCall(ctx, span, jobs).returned
}
