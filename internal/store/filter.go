package store

import (
	"fmt"

	"github.com/queue/queue/internal/model"
)

// query builds a statement's parameters as its text is written.
type query struct{ args []any }

func (q *query) arg(v any) string {
	q.args = append(q.args, v)
	return fmt.Sprintf("$%d", len(q.args))
}

// where spells a filter as a condition on the view _job_info.
func (q *query) where(f model.Filter) string {
	where := "true"
	for _, field := range []struct {
		column string
		values []string
	}{
		{"state", stateNames(f.States)}, {"kind", f.Kinds}, {"queue", f.Queues}, {"coalesce(grp, '')", f.Groups},
		{"coalesce(errors->-1->>'message', '')", f.Errors},
	} {
		if field.values != nil {
			where += " and " + field.column + " = any(" + q.arg(field.values) + "::text[])"
		}
	}
	if !f.CreatedBefore.IsZero() {
		where += " and created_at < " + q.arg(f.CreatedBefore) + "::timestamptz"
	}
	if !f.FinishedBefore.IsZero() {
		where += " and finished_at < " + q.arg(f.FinishedBefore) + "::timestamptz"
	}
	return where
}

func stateNames(states []model.State) []string {
	if states == nil {
		return nil
	}
	names := make([]string, len(states))
	for i, state := range states {
		names[i] = string(state)
	}
	return names
}
