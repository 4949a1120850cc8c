package queueotel

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
)

// w3c stands in for the global propagator, which drops the trace unless someone
// has set it, and may hold baggage that nobody meant to store.
var w3c propagation.TraceContext

// Propagate returns a context whose inserts and pulls are traced. Each insert gets a span,
// which its jobs carry to their attempts. Call it once, on a server's base context or at the
// top of main. Inside [Middleware] a handler's context already does this.
func Propagate(ctx context.Context, opts ...Option) context.Context {
	return newTelemetry(opts).attach(ctx)
}

func inject(ctx context.Context, metadata map[string]string) {
	if trace.SpanContextFromContext(ctx).IsValid() {
		delete(metadata, "tracestate") // one inherited from a handler's job may be another trace's
		w3c.Inject(ctx, propagation.MapCarrier(metadata))
	}
}

// origin returns the span that inserted the job, which is invalid if there was none.
func origin(job *queue.Info) trace.SpanContext {
	return trace.SpanContextFromContext(w3c.Extract(context.Background(), propagation.MapCarrier(job.Metadata)))
}
