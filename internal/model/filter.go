package model

import (
	"fmt"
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
	// that have none.
	Errors []string
	// CreatedBefore matches jobs inserted before this time.
	CreatedBefore time.Time
	// FinishedBefore matches jobs that completed, failed or were cancelled before it.
	FinishedBefore time.Time
}

// CheckFilter says what is wrong with a filter, if anything.
func CheckFilter(f Filter) error {
	for _, state := range f.States {
		if !slices.Contains(States(), state) {
			return fmt.Errorf("%.40q is not a state; use one of %v", state, States())
		}
	}
	for _, name := range slices.Concat(f.Kinds, f.Queues, f.Groups, f.Errors) {
		if !Storable(name) {
			return fmt.Errorf("the filter's %.40q holds NUL or invalid UTF-8", name)
		}
	}
	return nil
}

// MatchesAll reports whether a filter has no condition.
func MatchesAll(f Filter) bool {
	return f.States == nil && f.Kinds == nil && f.Queues == nil && f.Groups == nil && f.Errors == nil &&
		f.CreatedBefore.IsZero() && f.FinishedBefore.IsZero()
}
