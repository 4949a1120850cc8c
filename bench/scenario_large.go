package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
)

const largeJobs = 30_000

func init() {
	data := seeded("10 KB jobs", func(ctx context.Context, t *trial) error {
		in, err := t.system.inserter(t.db)
		if err != nil {
			return err
		}
		return inBatches(t.count(largeJobs), largeJob, func(jobs []noop) error { return in.insertMany(ctx, jobs) })
	})
	measure := func(ctx context.Context, t *trial) (sample, error) {
		start, err := t.preparePool(ctx, workers(100), nil)
		if err != nil {
			return nil, err
		}
		return t.drainRate(ctx, t.count(largeJobs), patience, start)
	}
	register(scenario{
		name: "large", order: 15,
		method:   "As `workoff-100`, with 30,000 jobs of 10 KB. A payload is text, of which two thirds are random hexadecimal digits.",
		variants: []variant{{us, ours{}, data, measure}, {riverTuned, tunedRiver, data, measure}},
		rows:     []row{{title: "Work off jobs of 10 KB, 100 workers", variant: us, metric: rate, baselines: []string{riverTuned}}},
	})
}

func largeJob(i int) noop {
	var text strings.Builder
	for random := rand.New(rand.NewPCG(uint64(i), 0)); text.Len() < 10_000; {
		fmt.Fprintf(&text, "item %016x%016x ships to ", random.Uint64(), random.Uint64())
	}
	job := newJob(i)
	job.Subject = text.String()
	return job
}
