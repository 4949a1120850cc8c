//go:build faults

package faults

// checkSubscriptions requires that each event which was committed has one job for each subscription.
// The other checks require that each of those completed, and took effect once.
func (a *audit) checkSubscriptions() {
	type delivery struct {
		batch int64
		kind  string
	}
	jobs := map[delivery]int{}
	for _, job := range a.jobs {
		jobs[delivery{job.script.Batch, job.kind}]++
	}
	for _, batch := range a.client.published {
		for _, name := range subscriptions {
			if n := jobs[delivery{batch, announced{}.Kind() + "/" + name}]; n != 1 {
				a.violated("the event of batch %d reached the subscription %s %d times", batch, name, n)
			}
		}
	}
}

// checkDependants requires that no handler began its script before the jobs that it waited for had
// ended. A dependant that was stranded has not reached its expected state, which is checked elsewhere.
func (a *audit) checkDependants() {
	for r, w := range a.runs {
		want := a.client.want[r.job]
		if want.neverRuns {
			a.violated("job %d ran, though its dependency was cancelled", r.job)
		}
		for _, id := range want.after {
			if dependency := a.jobs[id]; dependency == nil || dependency.finished == 0 || dependency.finished > w.start {
				a.violated("job %d started before its dependency, job %d, had ended", r.job, id)
			}
		}
	}
}

func (a *audit) checkFollowUps() {
	followUps := map[int64]int{}
	for _, job := range a.jobs {
		followUps[job.followUpFor]++
	}
	for id, want := range a.client.want {
		if followUps[id] != want.followUps {
			a.violated("job %d has %d follow-ups, not %d", id, followUps[id], want.followUps)
		}
	}
}

// checkSteps requires that once a step has returned, no later run calls its function and every run gets
// the same value. A run that was frozen may call it late, so runs are compared by their claims.
func (a *audit) checkSteps() {
	type step struct {
		job  int64
		name string
	}
	first := map[step]event{} // its return in the earliest run
	for _, e := range a.steps {
		key := step{e.Job, e.Step}
		if earliest, seen := first[key]; e.What == stepReturned && (!seen || e.Claimed < earliest.Claimed) {
			first[key] = e
		}
	}
	for _, e := range a.steps {
		switch earliest, finished := first[step{e.Job, e.Step}]; {
		case e.What == stepCalled && finished && e.Claimed > earliest.Claimed:
			a.violated("job %d ran its finished %s step again", e.Job, e.Step)
		case e.What == stepReturned && e.Value != earliest.Value:
			a.violated("the %s step of job %d returned both %q and %q", e.Step, e.Job, earliest.Value, e.Value)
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
	for _, job := range a.jobs {
		got, want := effects[job.id], first[step{job.id, txStep}].Value
		if job.kind == (workflow{}).Kind() && (len(got) != 1 || got[0] != want) {
			a.violated("the transactional step of job %d returned %q, and took effect in %q", job.id, want, got)
		}
	}
}
