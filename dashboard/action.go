package dashboard

import (
	"net/http"
	"slices"
	"strings"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// action is a way to steer jobs, with the words that its confirmation shows.
type action struct {
	operator.Action
	Effect string
}

var actions = []action{
	{operator.Retry, "The job is ready at once. It keeps its errors, and gets one more attempt if it had none left."},
	{operator.Cancel, "A cancelled job does not run again, and a running one is told to stop. Jobs that need it to complete are cancelled too. It can be retried for as long as it is kept."},
	{operator.Delete, "A deleted job is gone for good, with its payload and its errors. Jobs that still need it to complete are cancelled. This cannot be undone."},
}

func actionNamed(name string) (action, error) {
	if i := slices.IndexFunc(actions, func(a action) bool { return a.Name == name }); i >= 0 {
		return actions[i], nil
	}
	return action{}, refusal{http.StatusBadRequest, "There is no such action."}
}

// actionsFor returns those worth offering for a state, or for "" for some state.
func actionsFor(state queue.State) []action {
	return slices.DeleteFunc(slices.Clone(actions), func(a action) bool {
		return a.Spares(state) || a.Name == "retry" && state == queue.StateReady
	})
}

// Label is what the action is called for jobs in a state. A job that has not ended is not run again, but early.
func (a action) Label(state queue.State) string {
	if a.Name == "retry" && state == queue.StateScheduled {
		return "Run now"
	}
	return capitalize(a.Name)
}

// question asks whether to apply the action to what, which is in this state.
func (a action) question(what string, state queue.State) string {
	verb, rest, _ := strings.Cut(a.Label(state), " ")
	return strings.TrimSpace(verb+" "+what+" "+rest) + "?"
}

// filter narrows a selection to the jobs that the action would change.
func (a action) filter(s selection) (queue.Filter, error) {
	f := s.filter()
	switch {
	case s.IsEmpty():
		return f, refusal{http.StatusBadRequest, "Choose a state, a queue, a kind or a group first. No action applies to every job at once."}
	case a.Spares(s.State):
		return f, refusal{http.StatusConflict, "You cannot " + a.Name + " a " + string(s.State) + " job."}
	}
	f.States = a.States(f.States)
	return f, nil
}
