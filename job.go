package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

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

// Info is what is stored about a job. Times are by the database's clock, and
// zero where they do not apply.
type Info struct {
	ID       int64  `json:"id"`
	Kind     string `json:"kind"`
	Queue    string `json:"queue"`
	Group    string `json:"group,omitzero"`
	Priority int    `json:"priority"`
	State    State  `json:"state"`
	// CancelRequested is set on a running job that has been told to stop.
	CancelRequested bool `json:"cancel_requested,omitzero"`

	// Attempt counts attempts so far, so in a handler it starts from 1.
	Attempt     int `json:"attempt"`
	MaxAttempts int `json:"max_attempts"`
	Snoozes     int `json:"snoozes,omitzero"`
	// Errors holds the first failure and the latest 49, oldest first.
	Errors []AttemptError `json:"errors,omitzero"`

	CreatedAt  time.Time `json:"created_at"`
	RunAt      time.Time `json:"run_at"`              // when it is, or last was, due
	StartedAt  time.Time `json:"started_at,omitzero"` // of the latest attempt
	FinishedAt time.Time `json:"finished_at,omitzero"`
	UpdatedAt  time.Time `json:"updated_at"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`

	// Schedule and Tick name the schedule that inserted the job, and the time for
	// which it did. Neither a late start nor a retry moves Tick.
	Schedule string    `json:"schedule,omitzero"`
	Tick     time.Time `json:"tick,omitzero"`
	// AlertFor is the id of the job whose failure led to this one. See [SetAlert].
	AlertFor int64 `json:"alert_for,omitzero"`
	// FollowUpFor is the id of the job that gave this one to [OnFailure], and has failed or expired.
	FollowUpFor int64 `json:"follow_up_for,omitzero"`
	// Dependencies counts the jobs that it waits for or, once it has been released, waited for.
	Dependencies Dependencies `json:"dependencies,omitzero"`
	Tags         []string     `json:"tags,omitzero"`

	Metadata   map[string]string `json:"metadata,omitzero"`
	RawPayload json.RawMessage   `json:"payload"`
	Progress   json.RawMessage   `json:"progress,omitzero"`
	Result     json.RawMessage   `json:"result,omitzero"`
}

// AttemptError is why one attempt failed. Message is cut at 4 KiB, and Stack,
// which only a panic has, at 8 KiB.
type AttemptError = struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Message string    `json:"message"`
	Stack   string    `json:"stack,omitzero"`
}

// DecodeResult decodes the job's result into the pointer into. It is an error if
// there is none.
func (i *Info) DecodeResult(into any) error {
	if i.Result == nil {
		return fmt.Errorf("queue: job %d (%s) has no result", i.ID, i.State)
	}
	return wrap("decode result", decode(i.Result, into))
}

// DecodeProgress decodes the job's progress into the pointer into, which it
// leaves as it is if there is none.
func (i *Info) DecodeProgress(into any) error {
	if i.Progress == nil {
		return nil
	}
	return wrap("decode progress", decode(i.Progress, into))
}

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
