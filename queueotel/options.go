package queueotel

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/queue/queue/queueotel"

// Option changes where telemetry goes or how it is shaped. With none, it goes to
// the global providers, and an attempt's span is a child of the one that inserted the job.
type Option func(*config)

// WithTracerProvider sets the tracer provider. The default is the global one.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithMeterProvider sets the meter provider. The default is the global one.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithNewTraces starts a trace for each attempt, which only links to the inserting
// one. It suits jobs that run long after their request, or that insert their own successor.
func WithNewTraces() Option { return func(c *config) { c.newTraces = true } }

type config struct {
	tracers   trace.TracerProvider
	meters    metric.MeterProvider
	newTraces bool
}

func configure(opts []Option) config {
	c := config{tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

func (c config) tracer() trace.Tracer {
	return c.tracers.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
}

func (c config) meter() metric.Meter {
	return c.meters.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}
