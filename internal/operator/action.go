// Package operator holds what the dashboard and queuectl must agree on: which jobs
// an action takes, and how a count is spelt.
package operator

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue"
)

// Action is a way to steer jobs.
type Action struct {
	Name, Past string // as in "retry" and "Retried"
	One        func(context.Context, queue.DB, int64) error
	Many       func(context.Context, queue.DB, queue.Filter) (int64, error)

	spares  []queue.State // the states that it cannot apply to
	assumes []queue.State // the states of a filter that names none, if not all the rest
}

// The actions.
var (
	Retry = Action{
		Name: "retry", Past: "Retried", One: queue.Retry, Many: queue.RetryMany,
		spares:  []queue.State{queue.StateRunning, queue.StateCompleted},
		assumes: []queue.State{queue.StateFailed}, // or retrying a kind would start next week's jobs now
	}
	Cancel = Action{
		Name: "cancel", Past: "Cancelled", One: queue.Cancel, Many: queue.CancelMany,
		spares: []queue.State{queue.StateCompleted, queue.StateCancelled},
	}
	Delete = Action{
		Name: "delete", Past: "Deleted", One: queue.Delete, Many: queue.DeleteMany,
		spares: []queue.State{queue.StateRunning},
	}
)

// Spares reports whether the action leaves jobs in this state as they are.
func (a Action) Spares(state queue.State) bool { return slices.Contains(a.spares, state) }

// States narrows the states asked for to those that the action changes, so that a
// count to be confirmed is of jobs that will change. Given none, it returns those
// that the action takes by default.
func (a Action) States(asked []queue.State) []queue.State {
	if len(asked) == 0 {
		asked = a.assumes
	}
	return slices.DeleteFunc(queue.States(), func(s queue.State) bool {
		return a.Spares(s) || len(asked) > 0 && !slices.Contains(asked, s)
	})
}

// Now reads the database's clock, which a job's times come from.
func Now(ctx context.Context, db queue.DB) (now time.Time, err error) {
	err = db.QueryRow(ctx, "select clock_timestamp()").Scan(&now)
	return now, err
}

// Until keeps a change that was offered at t from reaching the jobs inserted since
// or, if f takes only finished jobs, those that have finished since. It never widens f.
func Until(f queue.Filter, t time.Time) queue.Filter {
	bound := &f.FinishedBefore
	if len(f.States) == 0 || slices.ContainsFunc(f.States, func(s queue.State) bool { return !s.Finished() }) {
		bound = &f.CreatedBefore
	}
	if bound.IsZero() || bound.After(t) {
		*bound = t
	}
	return f
}
