package main

import (
	"context"
	"errors"
	"time"
)

const (
	pruneJobs = 400_000
	pruneRate = "pruned/s"
)

func init() {
	const worked = "jobs worked"
	register(scenario{
		name: "prune", order: 120,
		method: "100 workers work off 400,000 jobs with a `Retention` of 1 ms. The rate of pruning is from the jobs that are gone " +
			"when the last outcome is committed. A pool that has caught up prunes once a second, so up to a second's jobs remain.",
		variants: []variant{{name: worked, data: backlog(pruneJobs), measure: prune}},
		rows:     []row{{title: "Pruning while working at full speed", variant: worked, metric: pruneRate, baselines: []string{worked}, baseMetric: rate}},
	})
}

func prune(ctx context.Context, t *trial) (sample, error) {
	c, n := workers(100), t.count(pruneJobs)
	c.Retention = time.Millisecond
	start, err := t.preparePool(ctx, c, nil)
	if err != nil {
		return nil, err
	}
	d, err := t.drain(ctx, n, patience, start)
	if err != nil {
		return nil, err
	}
	if d.timedOut {
		return nil, errors.New("the jobs did not finish")
	}
	return sample{
		rate:        float64(n) / d.took.Seconds(),
		pruneRate:   float64(int64(n)-d.completed) / d.took.Seconds(),
		"jobs left": float64(d.completed),
	}, nil
}
