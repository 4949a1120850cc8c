// Package model defines what crosses the library's layers: jobs, their specs and
// outcomes, claims, leases, filters and limits. The root package gives some of these
// types their public names.
package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/queue/queue/internal/lossless"
)

// State is where a job is in its life.
type State string

// A job is in exactly one state. The last three are final, unless it is retried.
const (
	StateReady     State = "ready"     // due, and waiting for a worker
	StateScheduled State = "scheduled" // not yet due
	StateRetrying  State = "retrying"  // waiting out its backoff
	StateBlocked   State = "blocked"   // waiting for other jobs, a signal or the end of a sleep
	StateRunning   State = "running"
	StateCompleted State = "completed"
	StateFailed    State = "failed"    // for good; kept until retried or deleted
	StateCancelled State = "cancelled" // or expired
)

// States returns every state, in the order of a job's life.
func States() []State {
	return []State{StateBlocked, StateScheduled, StateReady, StateRunning, StateRetrying, StateCompleted, StateFailed, StateCancelled}
}

// Finished reports whether s is completed, failed or cancelled.
func (s State) Finished() bool {
	return s == StateCompleted || s == StateFailed || s == StateCancelled
}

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
	// AlertFor is the id of the job whose failure led to this one. See queue.SetAlert.
	AlertFor int64 `json:"alert_for,omitzero"`
	// FollowUpFor is the id of the job that gave this one to queue.OnFailure, and has failed or expired.
	FollowUpFor int64 `json:"follow_up_for,omitzero"`
	// Dependencies counts the jobs that it waits for or, once it has been released, waited for.
	Dependencies Dependencies `json:"dependencies,omitzero"`
	Tags         []string     `json:"tags,omitzero"`

	Metadata   map[string]string `json:"metadata,omitzero"`
	RawPayload json.RawMessage   `json:"payload"`
	Progress   json.RawMessage   `json:"progress,omitzero"`
	Result     json.RawMessage   `json:"result,omitzero"`
}

// Dependencies counts a job's dependencies, and how those that have ended did so.
type Dependencies struct {
	Total     int `json:"total"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// AttemptError is why one attempt failed. Message is cut at 4 KiB, and Stack,
// which only a panic has, at 8 KiB.
type AttemptError struct {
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
	return decode("result", i.Result, into)
}

// DecodeProgress decodes the job's progress into the pointer into, which it
// leaves as it is if there is none.
func (i *Info) DecodeProgress(into any) error {
	if i.Progress == nil {
		return nil
	}
	return decode("progress", i.Progress, into)
}

func decode(what string, data []byte, into any) error {
	if err := lossless.Unmarshal(data, into); err != nil {
		return fmt.Errorf("queue: decode %s: %w", what, err)
	}
	return nil
}

// AlertKey is the metadata that holds [Info.AlertFor]. It is metadata so that it passes
// on to the jobs that an alert's handler inserts.
const AlertKey = "queue.alert_for"

// FollowUpKey is the metadata that holds [Info.FollowUpFor]. It does not pass on.
const FollowUpKey = "queue.follow_up_for"

// ReadMetadata sets the fields of a job that are stored in its metadata.
func ReadMetadata(job *Info) {
	job.AlertFor, _ = strconv.ParseInt(job.Metadata[AlertKey], 10, 64) // 0 if it is absent
	job.FollowUpFor, _ = strconv.ParseInt(job.Metadata[FollowUpKey], 10, 64)
}

// The errors that a routine can report without raising one.
var (
	ErrNotFound   = errors.New("not found")
	ErrWrongState = errors.New("wrong state")
)

// Inserted says what became of an insert.
type Inserted struct {
	ID int64
	// Duplicate is set when a unique key matched; ID is then the existing job's.
	Duplicate bool
}
