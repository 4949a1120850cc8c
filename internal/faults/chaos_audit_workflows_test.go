//go:build faults

package faults

import "github.com/queue/queue"

// delivery is the event of one batch, for one subscription.
type delivery struct {
	batch        int64
	subscription string
}

// checkSubscriptions requires that each event which was committed has one job for each subscription.
// The other checks require that each of those completed, and took effect once.
func (a *audit) checkSubscriptions() {
	for _, batch := range a.client.published {
		for _, name := range subscriptions {
			if n := a.deliveries[delivery{batch, name}]; n != 1 {
				a.violated("the event of batch %d reached the subscription %s %d times", batch, name, n)
			}
		}
	}
}

// checkDependant requires that no handler began its script before the jobs that it waited for had
// ended. A dependant that was stranded has not reached its expected state, which is checked elsewhere.
func (a *audit) checkDependant(id int64, want *expectation) {
	for _, w := range a.runsOf(id) {
		if want.neverRuns {
			a.violated("job %d ran, though it should never have been released", id)
		}
		if w.start < want.notBefore {
			a.violated("job %d started before its dependency was deleted", id)
		}
		for _, dependency := range want.after {
			if finished := a.finishedAt[dependency]; finished == 0 || finished > w.start {
				a.violated("job %d started before its dependency, job %d, had ended", id, dependency)
			}
		}
	}
}

// checkSteps requires that every run gets the same value from a step, and that no run which was claimed
// after the one that stored the step calls its function. The value is the name of the run that stored it.
// That need not be the earliest run to return it: one that was frozen may load a later run's step.
func (a *audit) checkSteps() {
	type step struct {
		job  int64
		name string
	}
	values := map[step]string{}
	for _, e := range a.steps {
		if e.What != stepReturned {
			continue
		}
		key := step{e.Job, e.Step}
		if other, seen := values[key]; seen && other != e.Value {
			a.violated("the %s step of job %d returned both %q and %q", e.Step, e.Job, other, e.Value)
		}
		values[key] = e.Value
	}
	storedBy := map[step]int64{} // when that run was claimed
	for _, e := range a.steps {
		if key := (step{e.Job, e.Step}); e.What == stepCalled && e.Value == values[key] {
			storedBy[key] = e.Claimed
		}
	}
	for _, e := range a.steps {
		switch claimed, stored := storedBy[step{e.Job, e.Step}]; {
		case e.What == stepReturned && !stored:
			a.violated("the %s step of job %d returned %q, which no call of its function did", e.Step, e.Job, e.Value)
		case e.What == stepCalled && stored && e.Claimed > claimed:
			a.violated("job %d ran its %s step in %s, though %s had finished it", e.Job, e.Step, runName(e.Claimed), runName(claimed))
		}
	}

	var (
		id   int64
		name string
	)
	effects := map[int64][]string{}
	a.forEachRow(`select job, run from step_effect`, []any{&id, &name}, func() error {
		effects[id] = append(effects[id], name)
		return nil
	})
	for _, job := range a.workflows {
		got, want := effects[job.id], values[step{job.id, txStep}]
		if job.state == queue.StateCancelled && want == "" && len(got) <= 1 {
			continue // it was cancelled before the step had returned, and perhaps before it had committed
		}
		if len(got) != 1 || got[0] != want {
			a.violated("the transactional step of job %d returned %q, and took effect in %q", job.id, want, got)
		}
	}
}
