package queueotel

import (
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"
)

// buckets are the conventions' own, in seconds, continued because jobs outlast requests.
var buckets = metric.WithExplicitBucketBoundaries(
	0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300, 1800, 7200)

// telemetry is where the spans and measurements of one Middleware or Propagate go.
type telemetry struct {
	tracer      trace.Tracer
	newTraces   bool
	instruments func() *instruments // made at first use, since a process that only inserts needs none
}

type instruments struct {
	consumed messagingconv.ClientConsumedMessages
	ran      messagingconv.ProcessDuration
	waited   metric.Float64Histogram
	ended    metric.Int64Counter
}

func newTelemetry(opts []Option) *telemetry {
	c := configure(opts)
	return &telemetry{c.tracer(), c.newTraces, sync.OnceValue(func() *instruments { return newInstruments(c.meter()) })}
}

func newInstruments(meter metric.Meter) *instruments {
	var (
		m    instruments
		errs [4]error
	)
	m.consumed, errs[0] = messagingconv.NewClientConsumedMessages(meter)
	m.ran, errs[1] = messagingconv.NewProcessDuration(meter, buckets)
	m.waited, errs[2] = meter.Float64Histogram("messaging.queue.wait.duration", buckets, metric.WithUnit("s"),
		metric.WithDescription("Time from when a job was due until its attempt started."))
	m.ended, errs[3] = meter.Int64Counter("messaging.queue.attempts", metric.WithUnit("{attempt}"),
		metric.WithDescription("Number of attempts that ended, by outcome."))
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(fmt.Errorf("queueotel: %w", err))
	}
	return &m
}
