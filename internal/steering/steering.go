// Package steering says which job states cancel, retry and delete apply to. The
// library changes jobs by these rules, and the dashboard and queuectl count jobs by
// them before they ask for a confirmation.
package steering

import (
	"slices"

	"github.com/queue/queue/internal/model"
)

// Rule is the states that one action takes.
type Rule struct {
	spared   []model.State // the states that the action cannot change
	defaults []model.State // those that it takes when a filter names none; nil means all that it can change
}

// The rules.
var (
	Cancel = Rule{spared: []model.State{model.StateCompleted, model.StateCancelled}}
	Delete = Rule{spared: []model.State{model.StateRunning}}
	// Retrying a waiting job starts it now. Someone who retries a kind means its
	// failed jobs, and not those that are scheduled for next week.
	Retry = Rule{spared: []model.State{model.StateBlocked, model.StateRunning, model.StateCompleted}, defaults: []model.State{model.StateFailed}}
)

// Allows reports whether the action can change a job in this state.
func Allows(r Rule, state model.State) bool {
	return slices.Contains(model.States(), state) && !slices.Contains(r.spared, state)
}

// States returns those of the named states that the action can change or, if named
// is nil, the action's defaults. The result is never nil, since a filter would take
// that for every state.
func States(r Rule, named []model.State) []model.State {
	if named == nil {
		named = r.defaults
	}
	return slices.DeleteFunc(model.States(), func(state model.State) bool {
		return !Allows(r, state) || named != nil && !slices.Contains(named, state)
	})
}
