package queueotel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
)

// buckets are the conventions' own, in seconds, continued because jobs outlast requests.
var buckets = metric.WithExplicitBucketBoundaries(
	0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300, 1800, 7200)

var errNoReturn = errors.New("the attempt ended without returning")

// Middleware traces and measures each attempt. Put it first in [queue.Config]'s
// Middleware, so that it sees the error that decides the attempt. An instrument
// that cannot be made is reported to [otel.Handle], and jobs run all the same.
func Middleware(opts ...Option) queue.Middleware {
	c := configure(opts)
	m, meter := &instruments{tracer: c.tracer(), newTraces: c.newTraces}, c.meter()
	var errs [4]error
	m.consumed, errs[0] = messagingconv.NewClientConsumedMessages(meter)
	m.ran, errs[1] = messagingconv.NewProcessDuration(meter, buckets)
	m.waited, errs[2] = meter.Float64Histogram("messaging.queue.wait.duration", buckets, metric.WithUnit("s"),
		metric.WithDescription("Time from when a job was due until its attempt started."))
	m.ended, errs[3] = meter.Int64Counter("messaging.queue.attempts", metric.WithUnit("{attempt}"),
		metric.WithDescription("Number of attempts that ended, by outcome."))
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(fmt.Errorf("queueotel: %w", err))
	}
	return m.attempt
}

type instruments struct {
	tracer    trace.Tracer
	newTraces bool
	consumed  messagingconv.ClientConsumedMessages
	ran       messagingconv.ProcessDuration
	waited    metric.Float64Histogram
	ended     metric.Int64Counter
}

func (m *instruments) attempt(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
	// Ids and groups are without number, so only spans have them.
	labels := []attribute.KeyValue{
		system, semconv.MessagingOperationName("process"), semconv.MessagingDestinationName(job.Queue), kindKey.String(job.Kind),
	}
	ctx, span := m.start(ctx, job, labels)
	defer span.End()
	set := attribute.NewSet(labels...)
	m.consumed.AddSet(ctx, 1, set)
	m.waited.Record(ctx, waited(job).Seconds(), metric.WithAttributeSet(set))

	began, err := time.Now(), errNoReturn
	defer func() { // deferred, since runtime.Goexit passes through middleware
		state := queue.NextState(ctx, job, err)
		outcome := outcomeKey.String(outcomes[state])
		span.SetAttributes(outcome)
		m.ended.Add(ctx, 1, metric.WithAttributes(append(labels, outcome)...))
		if state == queue.StateRetrying || state == queue.StateFailed {
			class := errorType(err)
			span.SetAttributes(class)
			span.SetStatus(codes.Error, fmt.Sprint(err)) // Sprint survives an Error method that panics
			set = attribute.NewSet(append(labels, class)...)
		}
		m.ran.RecordSet(ctx, time.Since(began).Seconds(), set)
	}()
	err = next(Propagate(ctx))
	return err
}

func (m *instruments) start(ctx context.Context, job *queue.Info, labels []attribute.KeyValue) (context.Context, trace.Span) {
	attrs := slices.Concat(labels, []attribute.KeyValue{
		semconv.MessagingOperationTypeProcess,
		semconv.MessagingMessageID(strconv.FormatInt(job.ID, 10)), semconv.MessagingMessageBodySize(len(job.RawPayload)),
		attemptKey.Int(job.Attempt), priorityKey.Int(job.Priority),
	})
	if job.Group != "" {
		attrs = append(attrs, groupKey.String(job.Group))
	}
	opts := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attrs...)}
	inserter := origin(job)
	if inserter.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: inserter}))
	}
	if m.newTraces {
		opts = append(opts, trace.WithNewRoot())
	}
	// Even an invalid parent replaces any span in the context given to Run, which
	// would otherwise gather every untraced job into one trace.
	return m.tracer.Start(trace.ContextWithRemoteSpanContext(ctx, inserter), "process "+job.Queue, opts...)
}

// waited is by the database's clock alone. A job inserted with a time in the past
// has waited only since its insert.
func waited(job *queue.Info) time.Duration {
	return max(min(job.StartedAt.Sub(job.RunAt), job.StartedAt.Sub(job.CreatedAt)), 0)
}
