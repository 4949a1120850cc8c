package queueotel

import (
	"context"
	"slices"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
)

// Middleware traces and measures each attempt, and reports its outcome as it was stored. Put it first
// in [queue.Config]'s Middleware, so that it sees the error that decides the attempt. An instrument
// that cannot be made is reported to [go.opentelemetry.io/otel.Handle], and jobs run all the same.
func Middleware(opts ...Option) queue.Middleware {
	t := newTelemetry(opts)
	return func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		ctx, span := t.startAttempt(ctx, job)
		c := t.beginCall(ctx, span, []*queue.Info{job})
		err := errNoReturn
		defer func() { c.returned(err) }() // deferred, since runtime.Goexit passes through middleware
		err = next(t.attach(ctx))
		return err
	}
}

func (t *telemetry) startAttempt(ctx context.Context, job *queue.Info) (context.Context, trace.Span) {
	opts := []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(slices.Concat(labelsOf(job), detailsOf(job))...), trace.WithAttributes(semconv.MessagingOperationTypeProcess),
	}
	inserter := origin(job)
	if inserter.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: inserter}))
	}
	if t.newTraces {
		opts = append(opts, trace.WithNewRoot())
	}
	// Even an invalid parent replaces any span in the context given to Run, which
	// would otherwise gather every untraced job into one trace.
	return t.tracer.Start(trace.ContextWithRemoteSpanContext(ctx, inserter), "process "+job.Queue, opts...)
}
