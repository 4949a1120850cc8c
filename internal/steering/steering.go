// Package steering says which job states cancel, retry and delete apply to. The
// library changes jobs by these rules, and the dashboard and queuectl count jobs by
// them before they ask for a confirmation.
//
// Package queue imports this one, so states are given by name.
package steering

import "slices"

// Rule is the states that one action takes.
type Rule struct {
	allowed  []string // the states that the action can change
	defaults []string // those that it takes when a filter names none; nil means all of allowed
}

// The rules.
var (
	Cancel = Rule{allowed: []string{"blocked", "scheduled", "ready", "running", "retrying", "failed"}}
	Delete = Rule{allowed: []string{"blocked", "scheduled", "ready", "retrying", "completed", "failed", "cancelled"}}
	// Retrying a waiting job starts it now. Someone who retries a kind means its
	// failed jobs, and not those that are scheduled for next week.
	Retry = Rule{allowed: []string{"scheduled", "ready", "retrying", "failed", "cancelled"}, defaults: []string{"failed"}}
)

// Allows reports whether the action can change a job in this state.
func Allows[State ~string](r Rule, state State) bool {
	return slices.Contains(r.allowed, string(state))
}

// States returns those of the named states that the action can change or, if named
// is nil, the action's defaults. The result is never nil, since a filter would take
// that for every state.
func States[State ~string](r Rule, named []State) []State {
	states := []State{}
	for _, state := range r.allowed {
		byDefault := r.defaults == nil || slices.Contains(r.defaults, state)
		if named == nil && byDefault || slices.Contains(named, State(state)) {
			states = append(states, State(state))
		}
	}
	return states
}
