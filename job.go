package queue

import (
	"context"
	"fmt"

	"github.com/queue/queue/internal/model"
)

// Payload is a job's data: any value that survives a JSON round trip. Kind names
// the handler that works it, and must be the same for every value of the type.
//
// A type can also have a method
//
//	Options() []InsertOption
//
// that gives its defaults, which the options of a call override.
type Payload interface {
	Kind() string
}

// State is where a job is in its life. Its Finished method reports whether it is
// completed, failed or cancelled.
type State = model.State

// A job is in exactly one state. The last three are final, unless it is retried.
const (
	StateReady     = model.StateReady     // due, and waiting for a worker
	StateScheduled = model.StateScheduled // not yet due
	StateRetrying  = model.StateRetrying  // waiting out its backoff
	StateBlocked   = model.StateBlocked   // waiting for other jobs, a signal or the end of a sleep
	StateRunning   = model.StateRunning
	StateCompleted = model.StateCompleted
	StateFailed    = model.StateFailed    // for good; kept until retried or deleted
	StateCancelled = model.StateCancelled // or expired
)

// States returns every state, in the order of a job's life.
func States() []State { return model.States() }

// Info is what is stored about a job: its ID, Kind, Queue, State, Attempt, Errors,
// times, Metadata, RawPayload, Progress and Result, and more. [model.Info] describes
// each field, and the methods DecodeResult and DecodeProgress.
type Info = model.Info

// AttemptError is why one attempt failed: its Attempt, the time At which it did, the
// Message and, for a panic, the Stack.
type AttemptError = model.AttemptError

// Job is what a handler is given. To unit-test a handler, pass it a literal.
type Job[T Payload] struct {
	Info
	Payload T

	attempt *attempt // nil in a literal
}

// SetResult sets a value to store, as JSON, if this attempt completes the job.
// Read it back with DecodeResult. Once the handler has returned, it returns [ErrLeaseLost].
func (j *Job[T]) SetResult(result any) error {
	data, err := encode(result)
	if err == nil && j.attempt != nil {
		err = j.attempt.setResult(string(data))
	}
	if err != nil {
		return fmt.Errorf("queue: set result: %w", err)
	}
	j.Result = data
	return nil
}

// Fail fails this job alone with err, whatever its handler returns. It lets a batch handler or a
// pull complete the rest of its jobs. err means what it would if a handler returned it, so it
// can be [Permanent] or a [Snooze]. Fail(nil) does nothing.
//
// What a transactional handler has written for this job still commits with the others, so write
// it in a savepoint, or not at all.
func (j *Job[T]) Fail(err error) {
	if err != nil && j.attempt != nil && !j.attempt.over() {
		j.attempt.ownErr.Store(&err)
	}
}

// SetProgress stores a value, as JSON, before it returns. Other processes can
// watch it, and the next attempt can resume from it with DecodeProgress.
// It returns [ErrLeaseLost] if the job is no longer this attempt's.
//
// A transactional handler always starts without progress, since the writes that
// an earlier attempt's progress describes were rolled back.
func (j *Job[T]) SetProgress(ctx context.Context, progress any) error {
	data, err := encode(progress)
	if err == nil && j.attempt != nil {
		err = j.attempt.setProgress(ctx, string(data))
	}
	if err != nil {
		return fmt.Errorf("queue: set progress: %w", err)
	}
	j.Progress = data
	return nil
}
