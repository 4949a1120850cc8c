package queue

import (
	"context"
	"fmt"

	"github.com/queue/queue/internal/diagnose"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Finding is one reason why jobs do not run, or soon will not.
type Finding struct {
	// Code is stable, for scripts. From [Diagnose] it is schema, no_access, no_pool, unhandled_kind,
	// unworked_subscription, paused, limit, connections, held_group, busy, stalled, lost_jobs,
	// overdue_schedule, failed_dependency, deadlock or vacuum. [Explain] adds not_due, expired,
	// held_key, dependencies, signal, sleep, lingering and next.
	Code string `json:"code"`
	// Urgent marks what is broken until someone acts, as against a pause, a limit
	// or a wait that is working as it was meant to.
	Urgent bool `json:"urgent"`
	// Problem and Advice are sentences for people: what is the matter, and what to do.
	Problem string `json:"problem"`
	Advice  string `json:"advice"`
	// The rest name what it is about, where they apply. JobID is a job that holds others.
	Queue    string `json:"queue,omitzero"`
	Kind     string `json:"kind,omitzero"`
	Group    string `json:"group,omitzero"`
	Schedule string `json:"schedule,omitzero"`
	JobID    int64  `json:"job_id,omitzero"`
}

// Diagnose looks for what keeps jobs from running, and returns the urgent findings
// first; none means that all is well. It changes nothing and needs no special
// privilege. A schema that is missing, outdated or unreadable is a finding, not an error.
//
// A queue always has a finding while a job that could start has been ready for five seconds.
func Diagnose(ctx context.Context, db DB) ([]Finding, error) {
	return query(ctx, db, "diagnose", func(s store.Schema, db store.DB) ([]Finding, error) {
		found, err := diagnose.Schema(ctx, s, db)
		return urgentFirst(found), err
	})
}

// Explain says why a ready, scheduled, retrying or blocked job is not running: at least
// one finding, the urgent ones first. For a job in another state it returns none.
func Explain(ctx context.Context, db DB, id int64) ([]Finding, error) {
	return query(ctx, db, fmt.Sprintf("explain job %d", id), func(s store.Schema, db store.DB) ([]Finding, error) {
		job, err := get(ctx, s, db, id)
		if err != nil || job.State == StateRunning || job.State.Finished() {
			return []Finding{}, err
		}
		found, err := diagnose.Job(ctx, s, db, (*model.Info)(job))
		return urgentFirst(found), err
	})
}

func urgentFirst(found []diagnose.Finding) []Finding {
	out := make([]Finding, 0, len(found))
	for _, urgent := range []bool{true, false} {
		for _, f := range found {
			if f.Urgent == urgent {
				out = append(out, Finding(f))
			}
		}
	}
	return out
}
