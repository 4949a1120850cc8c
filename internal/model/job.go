// Package model defines what crosses the library's layers: jobs, their specs and
// outcomes, claims, leases and filters.
package model

import (
	"encoding/json"
	"errors"
	"strconv"
	"time"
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

// Info is queue.Info, which says what the fields mean. The root package converts between the two,
// so the compiler keeps their fields the same. The JSON names here are those that the routines use.
type Info struct {
	ID              int64             `json:"id"`
	Kind            string            `json:"kind"`
	Queue           string            `json:"queue"`
	Group           string            `json:"group,omitzero"`
	Priority        int               `json:"priority"`
	State           State             `json:"state"`
	CancelRequested bool              `json:"cancel_requested,omitzero"`
	Attempt         int               `json:"attempt"`
	MaxAttempts     int               `json:"max_attempts"`
	Snoozes         int               `json:"snoozes,omitzero"`
	Errors          []AttemptError    `json:"errors,omitzero"`
	CreatedAt       time.Time         `json:"created_at"`
	RunAt           time.Time         `json:"run_at"`
	StartedAt       time.Time         `json:"started_at,omitzero"`
	FinishedAt      time.Time         `json:"finished_at,omitzero"`
	UpdatedAt       time.Time         `json:"updated_at"`
	ExpiresAt       time.Time         `json:"expires_at,omitzero"`
	Schedule        string            `json:"schedule,omitzero"`
	Tick            time.Time         `json:"tick,omitzero"`
	AlertFor        int64             `json:"alert_for,omitzero"`
	FollowUpFor     int64             `json:"follow_up_for,omitzero"`
	Dependencies    Dependencies      `json:"dependencies,omitzero"`
	Tags            []string          `json:"tags,omitzero"`
	Metadata        map[string]string `json:"metadata,omitzero"`
	RawPayload      json.RawMessage   `json:"payload"`
	Progress        json.RawMessage   `json:"progress,omitzero"`
	Result          json.RawMessage   `json:"result,omitzero"`
}

// Dependencies is queue.Dependencies. Both name the same struct literal, as the conversion of Info needs.
type Dependencies = struct {
	Total     int `json:"total"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// AttemptError is queue.AttemptError, in the same way.
type AttemptError = struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Message string    `json:"message"`
	Stack   string    `json:"stack,omitzero"`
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
