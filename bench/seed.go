package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/queue/queue"
)

const (
	usual     = 200_000 // jobs to work off
	million   = 1_000_000
	batchSize = 10_000 // jobs in a bulk insert
)

// A step is part of the seeding of a dataset. Its counts are before scaling.
type step = func(context.Context, *trial) error

func seeded(name string, steps ...step) dataset {
	return dataset{name: name, seed: func(ctx context.Context, t *trial) error {
		for _, step := range steps {
			if err := step(ctx, t); err != nil {
				return err
			}
		}
		return nil
	}}
}

// plus is d with more steps. It begins as a copy of d, which is seeded only once.
func (d dataset) plus(name string, steps ...step) dataset {
	more := seeded(name, steps...)
	more.base = &d
	return more
}

// foreignMillion is the background of several datasets.
var foreignMillion = seeded("1,000,000 foreign jobs", each(million, foreignJob))

// backlog is n plain jobs, for any system.
func backlog(n int) dataset { return seeded(fmt.Sprint(n, " plain jobs"), plain(n)) }

func plain(n int) step {
	return func(ctx context.Context, t *trial) error {
		in, err := t.system.inserter(t.db)
		if err != nil {
			return err
		}
		return inBatches(t.count(n), newJob, func(jobs []noop) error { return in.insertMany(ctx, jobs) })
	}
}

// each inserts job(i) for each i below n. Like the steps below, it is for us only.
func each(n int, job func(i int) queue.Payload) step {
	return func(ctx context.Context, t *trial) error {
		return inBatches(t.count(n), job, func(jobs []queue.Payload) error {
			_, err := queue.InsertMany(ctx, t.db, jobs)
			return err
		})
	}
}

func foreignJob(i int) queue.Payload { return foreign(newJob(i)) }

// endForeign works every foreign job, with a handler that returns outcome.
func endForeign(outcome error) step {
	return func(ctx context.Context, t *trial) error {
		reg := queue.NewRegistry()
		queue.Register(reg, func(context.Context, *queue.Job[foreign]) error { return outcome })
		pool, err := queue.NewPool(t.db, reg, queue.Config{Queues: workers(1000).Queues, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		return pool.RunUntilIdle(ctx)
	}
}

func limited(limits queue.Limits) step {
	return func(ctx context.Context, t *trial) error { return queue.SetLimits(ctx, t.db, defaultQueue, limits) }
}

func statement(sql string) step {
	return func(ctx context.Context, t *trial) error { return t.exec(ctx, sql) }
}

func inBatches[T any](n int, job func(i int) T, insert func([]T) error) error {
	batch := make([]T, 0, batchSize)
	for i := range n {
		if batch = append(batch, job(i)); len(batch) == batchSize || i == n-1 {
			if err := insert(batch); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return nil
}
