package main

import (
	"context"
	"fmt"
	"time"
)

const (
	// River's rate is steady, so it need not finish a backlog that is sized for ours.
	riverLimit = 8 * time.Second
	// Under a snapshot River slows as it goes, so stopping early flatters it.
	snapshotLimit = 30 * time.Second
)

func init() {
	for i, c := range []struct {
		workers, jobs int
		floor         float64
	}{{20, usual / 2, 3.5}, {100, usual, 3.5}, {1000, usual, 4}} {
		workerCount := number(float64(c.workers))
		register(scenario{
			name: fmt.Sprint("workoff-", c.workers), order: 10 + i,
			method: number(float64(c.jobs)) + " no-op jobs of about 110 bytes are inserted, vacuumed and analysed beforehand. " +
				"The clock runs from before a pool of " + workerCount + " workers starts until the last outcome is committed. River is stopped after 8 s.",
			variants: workingOff(c.jobs, workers(c.workers), doNothing),
			rows:     []row{againstRiver("Work off no-op jobs, "+workerCount+" workers", rate, atLeast(c.floor))},
		})
	}

	register(scenario{
		name: "snapshot", order: 13,
		method: "As `workoff-100`, with a REPEATABLE READ snapshot taken before the clock starts and held to the end. " +
			"River is stopped after 30 s, which favours it, as it slows with every job.",
		variants: []variant{
			{"no snapshot", ours{}, backlog(usual), workOff(usual, workers(100))},
			{us, ours{}, backlog(usual), underSnapshot(workOff(usual, workers(100)))},
			{riverTuned, tunedRiver, backlog(usual), underSnapshot(workOffWithin(usual, workers(100), snapshotLimit))},
		},
		rows: []row{
			againstRiver("Work off under an old snapshot, 100 workers", rate, atLeast(10)),
			{title: "Under an old snapshot, against our own rate", variant: us, metric: rate, baselines: []string{"no snapshot"}, target: atLeast(0.8)},
		},
	})

	register(scenario{
		name: "results", order: 22,
		method:   "As `workoff-100`, with 100,000 jobs. Each keeps a result of about 40 bytes: we use `SetResult`, and River `RecordOutput`.",
		variants: workingOff(usual/2, workers(100), keepResult),
		rows:     []row{againstRiver("Every job keeps a result, 100 workers", rate, atLeast(3))},
	})

	register(scenario{
		name: "failures", order: 23,
		method:   "As `workoff-100`, with 100,000 jobs. Each returns an error, which is stored, and its retry is due in an hour. Neither contender logs it.",
		variants: workingOff(usual/2, workers(100), failOnce),
		rows:     []row{againstRiver("Every job fails, 100 workers", rate, atLeast(3))},
	})
}

// workingOff returns the contenders, each working off n plain jobs with a handler that does task.
func workingOff(n int, c poolSpec, task task) []variant {
	return []variant{
		{us, ours{task}, backlog(n), workOff(n, c)},
		{riverTuned, tunedRiver.doing(task), backlog(n), workOffWithin(n, c, riverLimit)},
	}
}

func underSnapshot(m measurement) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		if err := t.holdSnapshot(ctx); err != nil {
			return nil, err
		}
		return m(ctx, t)
	}
}
