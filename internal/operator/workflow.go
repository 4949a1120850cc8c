package operator

import (
	"context"
	"fmt"
	"slices"

	"github.com/queue/queue"
)

// shownRelatives is how many dependencies, and how many dependants, a [Workflow] holds.
const shownRelatives = 6

// Workflow is a job's place among others, and its steps. It stays small however many jobs wait for each other.
type Workflow struct {
	// Dependencies are some of the jobs that it waits for: the failed ones first, then the unfinished.
	Dependencies []*queue.Info
	// Dependants are the newest of the jobs that wait for it.
	Dependants     []*queue.Info
	MoreDependants bool
	Steps          []queue.StepInfo
}

// WorkflowOf reads a job's workflow.
func WorkflowOf(ctx context.Context, db queue.DB, job *queue.Info) (w Workflow, err error) {
	counts := job.Dependencies
	for _, part := range []struct {
		jobs   int
		states []queue.State
	}{
		{counts.Failed, []queue.State{queue.StateFailed}},
		{unfinished(counts), slices.DeleteFunc(queue.States(), queue.State.Finished)},
		{counts.Cancelled + counts.Completed, []queue.State{queue.StateCancelled, queue.StateCompleted}},
	} {
		limit := min(part.jobs, shownRelatives-len(w.Dependencies))
		if limit <= 0 {
			continue
		}
		found, err := FillPage(ctx, db, queue.Filter{DependenciesOf: job.ID, States: part.states}, queue.Page{Limit: limit}, nil)
		if err != nil {
			return w, err
		}
		for _, dependency := range found.Jobs { // one can end between two of these reads
			if !slices.ContainsFunc(w.Dependencies, func(d *queue.Info) bool { return d.ID == dependency.ID }) {
				w.Dependencies = append(w.Dependencies, dependency)
			}
		}
	}
	found, err := FillPage(ctx, db, queue.Filter{DependantsOf: job.ID}, queue.Page{Limit: shownRelatives}, nil)
	if err != nil {
		return w, err
	}
	w.Dependants, w.MoreDependants = found.Jobs, found.Next != 0
	w.Steps, err = queue.Steps(ctx, db, job.ID)
	return w, err
}

func unfinished(d queue.Dependencies) int { return d.Total - d.Completed - d.Failed - d.Cancelled }

// DescribeWait says what a step waits for or, once it has finished, waited for. It is "" for a step that runs a function.
func DescribeWait(step queue.StepInfo) string {
	waiting := step.FinishedAt.IsZero()
	switch {
	case step.Awaits == "time" && waiting:
		return "sleeping"
	case step.Awaits == "time":
		return "slept"
	case step.Awaits == "jobs" && waiting:
		return "waiting for jobs"
	case step.Awaits == "jobs":
		return "waited for jobs"
	case step.Awaits == "signal" && waiting:
		return fmt.Sprintf("waiting for the signal %q", step.Signal)
	case step.Awaits == "signal" && step.Result == nil:
		return fmt.Sprintf("timed out without the signal %q", step.Signal)
	case step.Awaits == "signal":
		return fmt.Sprintf("received the signal %q", step.Signal)
	}
	return ""
}
