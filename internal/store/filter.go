package store

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Filter chooses jobs. A job must match every field that is not nil.
type Filter struct {
	IDs                                   []int64
	States, Kinds, Queues, Groups, Errors []string
	CreatedBefore, FinishedBefore         time.Time
}

// IsEmpty reports whether the filter matches every job.
func (f Filter) IsEmpty() bool {
	return f.IDs == nil && f.States == nil && f.Kinds == nil && f.Queues == nil && f.Groups == nil && f.Errors == nil &&
		f.CreatedBefore.IsZero() && f.FinishedBefore.IsZero()
}

// query builds a statement's parameters as its text is written.
type query struct{ args []any }

func (q *query) arg(v any) string {
	q.args = append(q.args, v)
	return fmt.Sprintf("$%d", len(q.args))
}

// where spells the filter as a condition on live_job or past_job.
func (f Filter) where(q *query) string {
	where := "true"
	if f.IDs != nil {
		where += " and id = any(" + q.arg(f.IDs) + "::bigint[])"
	}
	for _, field := range []struct {
		column string
		values []string
	}{
		{"state", f.States}, {"kind", f.Kinds}, {"queue", f.Queues}, {"coalesce(grp, '')", f.Groups},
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

// scopes returns a "view where …" clause for each table, or "" for one that can
// hold no match.
func (f Filter) scopes() (live, past string) {
	isPast := func(state string) bool { return state == "completed" || state == "cancelled" }
	if len(f.States) == 0 || slices.ContainsFunc(f.States, func(s string) bool { return !isPast(s) }) {
		live = "@.live_job where true"
	}
	if f.only("failed") || f.only("running") {
		live += " and stored_state = '" + f.States[0] + "'" // as a constant, to match a partial index
	}
	if len(f.States) == 0 || slices.ContainsFunc(f.States, isPast) {
		past = "@.past_job where true"
	}
	return live, past
}

func (f Filter) only(state string) bool { return len(f.States) == 1 && f.States[0] == state }

// sources returns, for each table that can hold a match, a "view where …" clause.
func (f Filter) sources(q *query) (out []string) {
	where := f.where(q)
	live, past := f.scopes()
	for _, scope := range []string{live, past} {
		if scope != "" {
			out = append(out, scope+" and "+where)
		}
	}
	return out
}

// union joins one select per source; format has a %s for the source.
func union(sources []string, format string) string {
	parts := make([]string, len(sources))
	for i, source := range sources {
		parts[i] = "(" + fmt.Sprintf(format, source) + ")"
	}
	return strings.Join(parts, " union all ")
}
