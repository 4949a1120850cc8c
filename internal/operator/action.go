// Package operator holds what the dashboard and queuectl must agree on: which jobs
// an action takes, how its outcome is worded, and how values are spelt.
package operator

import (
	"context"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/steering"
)

// Action is a way to steer jobs.
type Action struct {
	Name, Past string // as in "retry" and "Retried"

	one  func(context.Context, queue.DB, int64) error
	many func(context.Context, queue.DB, queue.Filter) (int64, error)
	rule steering.Rule
}

// The actions.
var (
	Retry  = Action{Name: "retry", Past: "Retried", one: queue.Retry, many: queue.RetryMany, rule: steering.Retry}
	Cancel = Action{Name: "cancel", Past: "Cancelled", one: queue.Cancel, many: queue.CancelMany, rule: steering.Cancel}
	Delete = Action{Name: "delete", Past: "Deleted", one: queue.Delete, many: queue.DeleteMany, rule: steering.Delete}
)

// Spares reports whether the action leaves jobs in this state as they are. It is
// false for "", which stands for no state in particular.
func (a Action) Spares(state queue.State) bool { return state != "" && !steering.Allows(a.rule, state) }

// States returns the states that the action takes when its filter has these, so that a
// count to be confirmed is of jobs that will change.
func (a Action) States(named []queue.State) []queue.State { return steering.States(a.rule, named) }

// Now reads the database's clock, which a job's times come from.
func Now(ctx context.Context, db queue.DB) (now time.Time, err error) {
	err = db.QueryRow(ctx, "select clock_timestamp()").Scan(&now)
	return now, err
}

// Until keeps a change that was offered at t from reaching the jobs that have been
// inserted, or have changed their state, since. Those were not counted.
func Until(f queue.Filter, t time.Time) queue.Filter {
	f.UnchangedSince = t
	return f
}
