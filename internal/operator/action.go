// Package operator holds what the dashboard and queuectl must agree on: which jobs
// an action takes, and how a count is spelt.
package operator

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/steering"
)

// Action is a way to steer jobs.
type Action struct {
	Name, Past string // as in "retry" and "Retried"
	One        func(context.Context, queue.DB, int64) error
	Many       func(context.Context, queue.DB, queue.Filter) (int64, error)

	rule steering.Rule
}

// The actions.
var (
	Retry  = Action{Name: "retry", Past: "Retried", One: queue.Retry, Many: queue.RetryMany, rule: steering.Retry}
	Cancel = Action{Name: "cancel", Past: "Cancelled", One: queue.Cancel, Many: queue.CancelMany, rule: steering.Cancel}
	Delete = Action{Name: "delete", Past: "Deleted", One: queue.Delete, Many: queue.DeleteMany, rule: steering.Delete}
)

// Spares reports whether the action leaves jobs in this state as they are. It is
// false for "", which stands for no state in particular.
func (a Action) Spares(state queue.State) bool { return state != "" && !steering.Allows(a.rule, state) }

// States returns the states that Many takes when its filter has these, so that a
// count to be confirmed is of jobs that will change.
func (a Action) States(named []queue.State) []queue.State { return steering.States(a.rule, named) }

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
