package queueotel

import (
	"errors"
	"reflect"
	"strconv"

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
	queue.StateBlocked:   "suspended",
	"":                   "lost",
}

// labelsOf returns the attributes that an attempt has on metrics too.
func labelsOf(job *queue.Info) []attribute.KeyValue {
	return []attribute.KeyValue{
		system, semconv.MessagingOperationName("process"), semconv.MessagingDestinationName(job.Queue), kindKey.String(job.Kind),
	}
}

// detailsOf returns the attributes that only spans have, because they take too many values for metrics.
func detailsOf(job *queue.Info) []attribute.KeyValue {
	attrs := []attribute.KeyValue{
		semconv.MessagingMessageID(strconv.FormatInt(job.ID, 10)), semconv.MessagingMessageBodySize(len(job.RawPayload)),
		attemptKey.Int(job.Attempt), priorityKey.Int(job.Priority),
	}
	if job.Group != "" {
		attrs = append(attrs, groupKey.String(job.Group))
	}
	return attrs
}

var (
	permanentType  = reflect.TypeFor[*backoff.PermanentError]()
	retryAfterType = reflect.TypeOf(queue.RetryAfter(nil, 0))
	panicType      = reflect.TypeFor[*queue.PanicError]()
)

// errorType names an error as the conventions do. It first looks inside Permanent and
// RetryAfter, which say what to do and not what went wrong.
func errorType(err error) attribute.KeyValue {
	for layer := err; layer != nil && reflect.TypeOf(layer) != panicType; layer = errors.Unwrap(layer) {
		if t := reflect.TypeOf(layer); t == permanentType || t == retryAfterType {
			err = errors.Unwrap(layer)
		}
	}
	return semconv.ErrorType(err)
}
