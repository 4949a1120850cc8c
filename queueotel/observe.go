package queueotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/queue/queue"
)

// statsTimeout keeps a database that hangs from holding up the program's other
// metrics, since a Prometheus scrape collects without a deadline.
const statsTimeout = 5 * time.Second

// Observe reports each queue's depth and oldest wait, from one [queue.Stats] at each
// collection, until the registration is undone. db must be safe for concurrent use,
// as a pool is. Every process that observes reports the same numbers, so take their
// maximum and not their sum.
//
// A read that fails or takes over 5 s is reported to [otel.Handle], and that
// collection goes on without these gauges.
func Observe(db queue.DB, opts ...Option) (metric.Registration, error) {
	meter := configure(opts).meter()
	depth, depthErr := meter.Int64ObservableGauge("messaging.queue.depth", metric.WithUnit("{job}"),
		metric.WithDescription("Number of jobs that are waiting, running or failed, by state."))
	oldest, oldestErr := meter.Float64ObservableGauge("messaging.queue.oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("Time since the oldest ready job fell due, or 0 if none is ready."))

	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statsTimeout)
		defer cancel()
		queues, err := queue.Stats(ctx, db)
		if err != nil {
			// Returned, it would make a periodic reader drop every other metric too.
			otel.Handle(fmt.Errorf("queueotel: %w", err))
		}
		for _, q := range queues {
			name := semconv.MessagingDestinationName(q.Name)
			o.ObserveFloat64(oldest, q.OldestWait.Seconds(), metric.WithAttributes(system, name))
			for state, n := range q.Counts {
				if state != queue.StateCompleted && state != queue.StateCancelled { // those only measure retention
					o.ObserveInt64(depth, n, metric.WithAttributes(system, name, stateKey.String(string(state))))
				}
			}
		}
		return nil
	}, depth, oldest)
	if err := errors.Join(depthErr, oldestErr, err); err != nil {
		return nil, fmt.Errorf("queueotel: observe: %w", err)
	}
	return registration, nil
}
