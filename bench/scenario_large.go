package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

func init() {
	const jobs = 20_000
	data := sized(jobs, 10_000)
	register(scenario{
		name: "large", order: 24,
		method: "As `workoff-100`, with 20,000 jobs of 10 KB. A payload is text, of which two thirds are random hexadecimal digits.",
		variants: []variant{
			{us, ours{}, data, workOff(jobs, workers(100))},
			{riverTuned, tunedRiver, data, workOffWithin(jobs, workers(100), riverLimit)},
		},
		rows: []row{againstRiver("Work off jobs of 10 KB, 100 workers", rate, atLeast(2.5))},
	})

	register(scenario{
		name: "insert-large", order: 42,
		method:   "As `insert-many`, with the 20,000 jobs of `large`, 1,000 a call.",
		variants: contenders(insertInBulk(jobs, 1000, jobsOfSize(10_000), inserter.insertMany)),
		rows:     []row{againstRiver("Bulk insert of jobs of 10 KB", rate, atLeast(1))},
	})

	const mebibyteJobs = 300
	holding := workers(100)
	holding.Hold = 2 * time.Second
	register(scenario{
		name: "memory", order: 81,
		method: "A separate process with 100 workers works off 300 jobs of 1 MiB. Each takes 2 s, so that every worker holds one at once. " +
			"The memory is the process's peak RSS.",
		variants: []variant{{name: us, data: sized(mebibyteJobs, 1<<20), measure: workOffApart(mebibyteJobs, 1, holding)}},
		rows:     []row{{title: "A process's memory with 100 jobs of 1 MiB running", variant: us, metric: peakRSS}},
	})
}

// sized is a backlog of n jobs of about size bytes each.
func sized(n, size int) dataset {
	return seeded(fmt.Sprint(n, " jobs of ", size, " bytes"), func(ctx context.Context, t *trial) error {
		in, err := t.system.inserter(t.db)
		if err != nil {
			return err
		}
		return inBatches(t.count(n), jobsOfSize(size), func(jobs []noop) error { return in.insertMany(ctx, jobs) })
	})
}

func jobsOfSize(size int) func(i int) noop {
	return func(i int) noop {
		var text strings.Builder
		for random := rand.New(rand.NewPCG(uint64(i), 0)); text.Len() < size; {
			fmt.Fprintf(&text, "item %016x%016x ships to ", random.Uint64(), random.Uint64())
		}
		job := newJob(i)
		job.Subject = text.String()
		return job
	}
}
