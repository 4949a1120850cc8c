package queueotel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/queue/queue"
)

var errNoReturn = errors.New("the attempt ended without returning")

// call follows the attempts of one span: a single one in a pool, or all those of a pull's call. An
// outcome is stored some time after the handler returns. The span waits for that, and is then ended
// with the time of the return.
type call struct {
	ctx         context.Context
	span        trace.Span
	instruments *instruments
	began       time.Time
	unwatched   []*queue.Info // jobs whose stored outcomes will not be reported, as in a test without a pool

	mu         sync.Mutex // guards the rest
	returnedAt time.Time
	failure    failure // to report for an attempt that is stored as an error
	unstored   int
	outcomes   map[string]bool
}

type failure struct {
	class   attribute.KeyValue
	message string
}

func (t *telemetry) beginCall(ctx context.Context, span trace.Span, jobs []*queue.Info) *call {
	c := &call{
		ctx: ctx, span: span, instruments: t.instruments(), began: time.Now(), unstored: len(jobs), outcomes: map[string]bool{},
		failure: failure{semconv.ErrorTypeKey.String("abandoned"), "the handler did not return after its context ended"},
	}
	for _, job := range jobs {
		labels := labelsOf(job)
		set := attribute.NewSet(labels...)
		c.instruments.consumed.AddSet(ctx, 1, set)
		c.instruments.waited.Record(ctx, waited(job).Seconds(), metric.WithAttributeSet(set))
		if !queue.AfterStored(ctx, job, func(state queue.State) { c.stored(labels, state) }) {
			c.unwatched = append(c.unwatched, job)
		}
	}
	return c
}

// returned notes how the handler ended. It reads the error here, on the handler's goroutine,
// because that runs the user's code.
func (c *call) returned(err error) {
	now, f := time.Now(), failure{class: semconv.ErrorTypeOther}
	if err != nil {
		f = failure{errorType(err), fmt.Sprint(err)} // Sprint survives an Error method that panics
	}
	if panicked, ok := errors.AsType[*queue.PanicError](err); ok {
		c.span.AddEvent("exception", trace.WithTimestamp(now), trace.WithAttributes(
			semconv.ExceptionType("panic"), semconv.ExceptionMessage(f.message), semconv.ExceptionStacktrace(panicked.Stack)))
	}
	c.mu.Lock()
	c.returnedAt, c.failure = now, f
	c.mu.Unlock()
	for _, job := range c.unwatched {
		c.stored(labelsOf(job), queue.NextState(c.ctx, job, err))
	}
}

// stored measures one attempt, and ends the span after the last.
func (c *call) stored(labels []attribute.KeyValue, state queue.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returnedAt.IsZero() { // the handler has been abandoned
		c.returnedAt = time.Now()
	}
	outcome := outcomes[state]
	c.outcomes[outcome] = true
	c.instruments.ended.Add(c.ctx, 1, metric.WithAttributes(labels...), metric.WithAttributes(outcomeKey.String(outcome)))
	if state == queue.StateRetrying || state == queue.StateFailed {
		labels = append(labels, c.failure.class)
		c.span.SetAttributes(c.failure.class)
		c.span.SetStatus(codes.Error, c.failure.message)
	}
	c.instruments.ran.RecordSet(c.ctx, c.returnedAt.Sub(c.began).Seconds(), attribute.NewSet(labels...))

	if c.unstored--; c.unstored > 0 {
		return
	}
	if len(c.outcomes) == 1 {
		c.span.SetAttributes(outcomeKey.String(outcome))
	}
	c.span.End(trace.WithTimestamp(c.returnedAt))
}

// waited is by the database's clock alone. A job inserted with a time in the past
// has waited only since its insert.
func waited(job *queue.Info) time.Duration {
	return max(min(job.StartedAt.Sub(job.RunAt), job.StartedAt.Sub(job.CreatedAt)), 0)
}
