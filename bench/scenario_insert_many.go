package main

import (
	"context"
	"slices"
	"time"
)

func init() {
	register(scenario{
		name: "insert-many", order: 40,
		method: "400,000 jobs go into an empty table over one connection, 10,000 a call, encoding included. " +
			"`InsertMany` returns their ids; River's `InsertManyFast`, which uses COPY, does not.",
		variants: contenders(insertInBulk(2*usual, batchSize, newJob, inserter.insertMany)),
		rows:     []row{againstRiver("Bulk insert", rate, atLeast(2.5))},
	})

	register(scenario{
		name: "insert-unique", order: 41,
		method: "As `insert-many`, with 100,000 jobs that each have a key of their own. We use `Unique`. River uses `InsertMany` with " +
			"`UniqueOpts` on one field, because `InsertManyFast` fails the whole call on a duplicate.",
		variants: contenders(insertInBulk(usual/2, batchSize, newJob, inserter.insertUnique)),
		rows:     []row{againstRiver("Bulk insert with unique keys", rate, atLeast(2))},
	})
}

// insertInBulk times the insert of n jobs, perCall at a time. The jobs are made before the clock starts.
func insertInBulk(n, perCall int, job func(i int) noop, insert func(inserter, context.Context, []noop) error) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		jobs := make([]noop, t.count(n))
		for i := range jobs {
			jobs[i] = job(i)
		}
		_, in, err := t.producers(ctx, 1)
		if err != nil {
			return nil, err
		}
		began, err := t.startClock(ctx)
		if err != nil {
			return nil, err
		}
		for batch := range slices.Chunk(jobs, perCall) {
			if err := insert(in, ctx, batch); err != nil {
				return nil, err
			}
		}
		return sample{rate: float64(len(jobs)) / time.Since(began).Seconds()}, nil
	}
}
