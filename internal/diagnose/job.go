package diagnose

import (
	"context"
	"fmt"
	"slices"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Job says why a job that is neither running nor finished does not run.
func Job(ctx context.Context, s store.Schema, db store.DB, job *model.Info) ([]Finding, error) {
	status, err := s.JobStatus(ctx, db, job)
	if err != nil {
		return nil, err
	}
	return explain(job, status), nil
}

func explain(job *model.Info, status store.JobStatus) (found []Finding) {
	q, now := status.QueueStatus, status.Now
	add := func(code, problem, advice string) {
		found = append(found, Finding{Code: code, Problem: problem, Advice: advice, Queue: job.Queue})
	}
	switch left := spellWait(job.RunAt.Sub(now)); {
	case !job.ExpiresAt.IsZero() && !job.ExpiresAt.After(now):
		add("expired", "It has expired, so it will not start and the next pool to look will cancel it.", "Retry it to run it all the same.")
	case !job.ExpiresAt.IsZero() && !job.ExpiresAt.After(job.RunAt):
		add("expired", "It will expire before it is next due, and then be cancelled.", "Retry it to run it now.")
	case job.State == model.StateRetrying:
		add("not_due", fmt.Sprintf("Attempt %d failed, and the next is due in %v.", job.Attempt, left), "Wait, or retry it to run it now.")
	case job.State == model.StateScheduled:
		add("not_due", fmt.Sprintf("It is not due for another %v.", left), "Wait, or retry it to run it now.")
	}

	if job.State == model.StateBlocked {
		found = append(found, explainBlocked(job, status)...)
	}
	if status.KeyHolder != 0 {
		found = append(found, Finding{
			Code: "held_key", Queue: job.Queue, JobID: status.KeyHolder,
			Problem: fmt.Sprintf("It waits for job %d, which has the same key. A key runs one job at a time.", status.KeyHolder),
			Advice:  "Wait for that job to end, or cancel it to let this one start.",
		})
	}

	if job.State != model.StateReady || status.KeyHolder != 0 {
		q.Running, q.RateStatus, q.Groups, q.Shortages = 0, store.RateStatus{}, nil, nil // these will have changed by the time it can start
	}
	found = slices.Concat(found, unworked(q), restrained(q), shortOfConnections(q))
	if status.Head != nil && status.Head.Head != job.ID {
		found = append(found, holdsGroup(q.Queue, *status.Head))
	}

	switch kind, waited := q.Ready[0], now.Sub(job.RunAt); {
	case len(found) > 0:
	case q.Pools > 0 && kind.Idle == 0:
		add("busy", fmt.Sprintf("Every worker of queue %q that could take it is busy.", q.Queue), adviceForBusy)
	case waited < kind.Linger:
		add("lingering", fmt.Sprintf("It waits for a batch of %d to fill, for at most another %v.", kind.BatchSize, spellWait(kind.Linger-waited)),
			"Wait, or give its handler a shorter Linger.")
	case q.Pools == 0 && q.SQLWorkers:
		add("next", fmt.Sprintf("Queue %q has SQL workers, so it starts when one of them takes it.", q.Queue),
			"Wait. If the queue's oldest wait keeps growing, check that those workers are running.")
	case q.Pools == 0:
		add("next", fmt.Sprintf("Queue %q is worked by Dequeue, so it starts when a later call takes it.", q.Queue),
			"Wait. If the queue's oldest wait keeps growing, check that the caller of Dequeue is running.")
	default:
		add("next", "Nothing holds it back. It starts once the jobs ahead of it, by priority and then by age, have started.",
			"Wait. If the queue's oldest wait keeps growing, give it more workers.")
	}
	return found
}

// explainBlocked says what a blocked job waits for, and why that will not come, if it will not.
func explainBlocked(job *model.Info, status store.JobStatus) (found []Finding) {
	f := Finding{Queue: job.Queue}
	left := spellWait(status.WakeAt.Sub(status.Now))
	switch status.Awaits {
	case model.WaitJobs:
		f.Code, f.Problem = "dependencies", "It waits for other jobs: "+model.DependencyProgress(job.Dependencies)+"."
		f.Advice = "Wait for them, or cancel it."
	case model.WaitSignal:
		f.Code, f.Advice = "signal", "Wait, or send that signal."
		f.Problem = fmt.Sprintf("It waits for the signal %q, with no timeout.", status.Signal)
		if !status.WakeAt.IsZero() {
			f.Problem = fmt.Sprintf("It waits for the signal %q, for at most another %v.", status.Signal, left)
		}
	case model.WaitTime:
		f.Code, f.Problem, f.Advice = "sleep", fmt.Sprintf("It sleeps for another %v.", left), "Wait, or cancel it."
	default:
		return nil // it has been released since it was read
	}
	if status.BehindFailure != nil {
		found = append(found, behindFailure(*status.BehindFailure))
	}
	for _, stuck := range status.Deadlocked {
		found = append(found, deadlocked(stuck))
	}
	return append(found, f)
}
