package queueotel_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
	"github.com/queue/queue/queuetest"
)

func TestMain(m *testing.M) {
	// When the server is a container, testcontainers stays connected to its reaper until the process ends.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))
}

type task struct{ N int }

func (task) Kind() string { return "task" }

type handler = func(context.Context, *queue.Job[task]) error

func succeed(context.Context, *queue.Job[task]) error { return nil }

// rig is a database, and providers that keep what they are told.
type rig struct {
	*testing.T
	db      *pgxpool.Pool
	spans   *tracetest.SpanRecorder
	reader  *sdkmetric.ManualReader
	tracer  trace.Tracer
	options []queueotel.Option
}

func newRig(t *testing.T, opts ...queueotel.Option) *rig {
	r := &rig{T: t, db: queuetest.NewDB(t), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.tracer = tracers.Tracer("test")
	r.options = append(opts, queueotel.WithTracerProvider(tracers),
		queueotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))
	return r
}

func (r *rig) insert(ctx context.Context, opts ...queue.InsertOption) int64 {
	inserted, err := queue.Insert(ctx, r.db, task{}, opts...)
	require.NoError(r, err)
	return inserted.ID
}

// work runs a pool until it is idle or ctx ends, and returns the attempts' spans.
func (r *rig) work(ctx context.Context, fn handler, config queue.Config) []sdktrace.ReadOnlySpan {
	reg := queue.NewRegistry()
	queue.Register(reg, fn)
	return r.workWith(ctx, reg, config)
}

func (r *rig) workWith(ctx context.Context, reg *queue.Registry, config queue.Config) []sdktrace.ReadOnlySpan {
	config.Middleware = []queue.Middleware{queueotel.Middleware(r.options...)}
	pool, err := queue.NewPool(r.db, reg, config)
	require.NoError(r, err)
	require.NoError(r, pool.RunUntilIdle(ctx))
	return r.ended(trace.SpanKindConsumer)
}

func (r *rig) ended(kind trace.SpanKind) (spans []sdktrace.ReadOnlySpan) {
	for _, span := range r.spans.Ended() {
		if span.SpanKind() == kind {
			spans = append(spans, span)
		}
	}
	return spans
}

// outcomes returns the count of attempts by outcome.
func (r *rig) outcomes() map[string]int64 {
	counts := map[string]int64{}
	for _, point := range data[metricdata.Sum[int64]](r, "messaging.queue.attempts").DataPoints {
		counts[spelt(point.Attributes.ToSlice())["messaging.queue.outcome"]] += point.Value
	}
	return counts
}

func (r *rig) metrics() map[string]metricdata.Metrics {
	var collected metricdata.ResourceMetrics
	require.NoError(r, r.reader.Collect(r.Context(), &collected))
	byName := map[string]metricdata.Metrics{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			byName[m.Name] = m
		}
	}
	return byName
}

func data[T metricdata.Aggregation](r *rig, name string) T {
	value, ok := r.metrics()[name].Data.(T)
	require.True(r, ok, "no %s of type %T", name, value)
	return value
}

func spelt(attrs []attribute.KeyValue) map[string]string {
	out := map[string]string{}
	for _, attr := range attrs {
		out[string(attr.Key)] = attr.Value.String()
	}
	return out
}
