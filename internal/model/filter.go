package model

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Filter chooses jobs: those that match every field that is set, and any one
// value in it. The zero Filter matches all; a slice that is empty but not nil
// matches none.
type Filter struct {
	States []State
	Kinds  []string
	Queues []string
	Groups []string // "" matches jobs with no group
	// Errors matches jobs by the whole message of their latest error, and "" those
	// that have none. It also takes the Error of a queue.FailureGroup, in which
	// <*> stands for an id, a number or an address.
	Errors []string

	// Tag matches the jobs that have this tag, and Schedule those that this schedule inserted.
	Tag      string
	Schedule string
	// DependenciesOf matches the jobs that the job with this id waits for, or last
	// waited for. DependantsOf matches the jobs that wait, or waited, for it.
	DependenciesOf int64
	DependantsOf   int64

	// PayloadContains matches jobs whose payload, as JSON, contains this text, and
	// ErrorContains those with an error whose message does. Contains matches jobs that have
	// it in either. No character is special, and the case of ASCII letters is ignored.
	PayloadContains string
	ErrorContains   string
	Contains        string

	// CreatedAfter and CreatedBefore match jobs inserted at or after, and before, these times.
	CreatedAfter  time.Time
	CreatedBefore time.Time
	// FinishedAfter and FinishedBefore do the same for when a job completed, failed or was cancelled.
	FinishedAfter  time.Time
	FinishedBefore time.Time
	// UnchangedSince matches jobs that have been in their present state since before this
	// time, by the database's clock, and have not been retried or cancelled since. A filter
	// that has it stops gaining jobs at that time, so a change that someone confirms later
	// takes only jobs that were counted. The exception is a job whose transaction was
	// still open when the others were counted.
	UnchangedSince time.Time
}

// CheckFilter says what is wrong with a filter, if anything.
func CheckFilter(f Filter) error {
	for _, state := range f.States {
		if !slices.Contains(States(), state) {
			return fmt.Errorf("%.40q is not a state; use one of %v", state, States())
		}
	}
	for _, name := range slices.Concat(f.Kinds, f.Queues, f.Groups, f.Errors, []string{f.Tag, f.Schedule, f.PayloadContains, f.ErrorContains, f.Contains}) {
		if !Storable(name) {
			return fmt.Errorf("the filter's %.40q holds NUL or invalid UTF-8", name)
		}
	}
	return nil
}

// MatchesAll reports whether a filter has no condition.
func MatchesAll(f Filter) bool {
	// A zero time that has a location is not the zero value of its type.
	for _, t := range []*time.Time{&f.CreatedAfter, &f.CreatedBefore, &f.FinishedAfter, &f.FinishedBefore, &f.UnchangedSince} {
		*t = t.UTC()
	}
	return reflect.ValueOf(f).IsZero()
}
