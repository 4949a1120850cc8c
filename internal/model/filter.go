package model

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Filter is queue.Filter, which says what the fields mean. The root package converts between the two,
// so the compiler keeps their fields the same.
//
// The JSON names are those that the routine _filter_condition reads. A nil slice is left out, and so sets
// no condition. An empty one is kept, and matches nothing. Package store encodes the fields that have no name.
type Filter struct {
	States         []State  `json:"states,omitzero"`
	Kinds          []string `json:"kinds,omitzero"`
	Queues         []string `json:"queues,omitzero"`
	Groups         []string `json:"groups,omitzero"`
	Errors         []string `json:"errors,omitzero"`
	Tag            string   `json:"tag,omitzero"`
	Schedule       string   `json:"schedule,omitzero"`
	DependenciesOf int64    `json:"dependencies_of,omitzero"`
	DependantsOf   int64    `json:"dependants_of,omitzero"`

	PayloadContains, ErrorContains, Contains                                   string    `json:"-"`
	CreatedAfter, CreatedBefore, FinishedAfter, FinishedBefore, UnchangedSince time.Time `json:"-"`
}

// Check says what is wrong with a filter, if anything.
func (f Filter) Check() error {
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
func (f Filter) MatchesAll() bool {
	// A zero time that has a location is not the zero value of its type.
	for _, t := range []*time.Time{&f.CreatedAfter, &f.CreatedBefore, &f.FinishedAfter, &f.FinishedBefore, &f.UnchangedSince} {
		*t = t.UTC()
	}
	return reflect.ValueOf(f).IsZero()
}
