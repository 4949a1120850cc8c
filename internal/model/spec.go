package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"time"
)

// MaxWeight is the greatest weight that a group can have.
const MaxWeight = 1000

// The range of priorities.
const (
	MinPriority = -4
	MaxPriority = 4
)

// KeyMode is the way in which a job is unique. The zero value means that it is not.
type KeyMode string

// The modes of Unique, UniqueFor and Debounce.
const (
	KeyUnique   KeyMode = "unique"
	KeyWindow   KeyMode = "window"
	KeyDebounce KeyMode = "debounce"
)

// Spec is how to insert a job: everything but its payload. Durations are in
// microseconds. Schedules and the alert store it as JSON, so its names cannot change.
type Spec struct {
	Kind        string    `json:"kind"`
	Queue       string    `json:"queue"`
	Group       string    `json:"group,omitzero"`
	Priority    int64     `json:"priority"`
	MaxAttempts int64     `json:"max_attempts"`
	RunAt       time.Time `json:"run_at,omitzero"`
	Delay       int64     `json:"delay,omitzero"`
	Expires     int64     `json:"expires,omitzero"`
	KeyMode     KeyMode   `json:"mode,omitzero"`
	Key         string    `json:"key,omitzero"`    // from HashKey
	Period      int64     `json:"period,omitzero"` // of a KeyWindow
	MaxWait     int64     `json:"max_wait,omitzero"`
	Extras
}

// Extras is what few jobs have. It is stored in side tables, so that the others pay nothing for it.
type Extras struct {
	Tags []string `json:"tags,omitzero"`
	// After and AfterEnd are nil if the option was not given, and empty if it was given no ids.
	After     []int64    `json:"after,omitzero"`
	AfterEnd  []int64    `json:"after_end,omitzero"`
	Before    *int64     `json:"before,omitzero"`
	OnFailure *StoredJob `json:"on_failure,omitzero"`
}

// HasDependencies reports whether the job waits for others, or another waits for it.
func (e *Extras) HasDependencies() bool {
	return e.After != nil || e.AfterEnd != nil || e.Before != nil
}

// Any reports whether there are any extras.
func (e *Extras) Any() bool { return e.Tags != nil || e.OnFailure != nil || e.HasDependencies() }

// StoredJob is a job that is kept to be inserted later.
type StoredJob struct {
	Spec    *Spec  `json:"spec"`
	Payload string `json:"payload"`
}

// Subscription is a stored subscription to the events of a kind.
type Subscription struct {
	Kind, Name string
	// Options is a JSON object with the fields of a Spec that replace the publisher's.
	Options json.RawMessage
}

// JobKind is the kind of the jobs that the subscription gets.
func (s Subscription) JobKind() string { return s.Kind + "/" + s.Name }

// NewJob is a job to insert. The jobs of a batch can share a Spec.
type NewJob struct {
	*Spec
	Payload []byte // compact JSON, so it holds no newline
}

// Origin is what the jobs of one insert take from its context.
type Origin struct {
	Metadata  string  // a JSON object, or ""
	Inserters []int64 // the running jobs whose handler is inserting
}

// HashKey makes a key of any length fit an index. The SQL function _hash_key computes the same.
func HashKey(mode KeyMode, kind, key string) string {
	sum := sha256.Sum256([]byte(string(mode) + strconv.Itoa(len(kind)) + ":" + kind + key))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// CompareKeys orders the results of HashKey as the database does: by their bytes.
func CompareKeys(a, b string) int {
	x, _ := base64.StdEncoding.DecodeString(a) // HashKey encoded them
	y, _ := base64.StdEncoding.DecodeString(b)
	return bytes.Compare(x, y)
}

// Schedule is a stored schedule.
type Schedule struct {
	Name     string    `json:"name"`
	Cron     string    `json:"cron"`
	Location string    `json:"location"`
	CatchUp  int       `json:"catch_up"` // how many missed ticks run
	Spec     Spec      `json:"spec"`
	Payload  string    `json:"-"`
	NextAt   time.Time `json:"next_at"`
	Revision int64     `json:"revision"`
}
