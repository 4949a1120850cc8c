package queueotel

import (
	"errors"

	"github.com/cenkalti/backoff/v4"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/queue/queue"
)

// The conventions keep a system's own attributes under messaging.{system}.
const (
	kindKey     = attribute.Key("messaging.queue.job.kind")
	groupKey    = attribute.Key("messaging.queue.job.group")
	attemptKey  = attribute.Key("messaging.queue.job.attempt")
	priorityKey = attribute.Key("messaging.queue.job.priority")
	stateKey    = attribute.Key("messaging.queue.job.state")
	outcomeKey  = attribute.Key("messaging.queue.outcome")
)

var system = semconv.MessagingSystemNameKey.String("queue")

// outcomes are the values of outcomeKey, by the state that an attempt leads to.
var outcomes = map[queue.State]string{
	queue.StateCompleted: "completed",
	queue.StateScheduled: "snoozed",
	queue.StateRetrying:  "retried",
	queue.StateFailed:    "failed",
	queue.StateCancelled: "cancelled",
	queue.StateReady:     "interrupted",
}

// errorType looks inside Permanent, which says what to do and not what went wrong.
func errorType(err error) attribute.KeyValue {
	if permanent, ok := errors.AsType[*backoff.PermanentError](err); ok {
		err = permanent.Err
	}
	return semconv.ErrorType(err)
}
