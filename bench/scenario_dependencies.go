package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

const seconds = "s"

func init() {
	const (
		fanIn, small, independent = "100,000 and a dependant", "10,000 and a dependant", "100,000 plain jobs"
		snapshot                  = ", old snapshot"
	)
	register(scenario{
		name: "fan-in", order: 160,
		method: "One transaction inserts the jobs, 10,000 at a time, and then one job with `AfterEnd` for all of them. A pool with 100 workers then starts. " +
			"The clock runs from before the first insert until the last outcome is committed. The plain jobs are inserted and worked in the same way.",
		variants: []variant{
			{name: independent, measure: insertAndWork(100_000, false)},
			{name: fanIn, measure: insertAndWork(100_000, true)},
			{name: independent + snapshot, measure: underSnapshot(insertAndWork(100_000, false))},
			{name: fanIn + snapshot, measure: underSnapshot(insertAndWork(100_000, true))},
			{name: small, measure: insertAndWork(10_000, true)},
		},
		rows: []row{
			{title: "Insert and work a fan-in of 100,000", variant: fanIn, metric: rate, baselines: []string{independent}, target: atLeast(0.6)},
			{title: "The same, under an old snapshot", variant: fanIn + snapshot, metric: rate, baselines: []string{independent + snapshot}, target: atLeast(0.6)},
			{title: "The time of a fan-in of 100,000, against one of 10,000", variant: fanIn, metric: seconds, baselines: []string{small}, target: atMost(12)},
		},
	})

	const link, insert = "link", "insert"
	register(scenario{
		name: "chain", order: 161,
		method: "600 jobs, each `After` the one before, are committed beside a running pool. A link is the time from one handler's first line " +
			"to the next one's. The baseline is as in `latency`, with 200 jobs.",
		variants: []variant{{name: insert, measure: latency(medianJobs)}, {name: link, measure: chainLinks}},
		rows:     []row{{title: "A link of a chain, median, against insert to handler", variant: link, metric: p50, baselines: []string{insert}, target: atMost(3)}},
	})

	const alone, beside, idling = "alone", "beside blocked jobs", "idle"
	blocked := seeded("blocked", blockedJobs(million))
	register(scenario{
		name: "blocked", order: 162,
		method: "As `workoff-100` and `idle`. The blocked jobs are on the same queue and were inserted first. Each waits for a job that is due tomorrow.",
		variants: []variant{
			{name: alone, data: backlog(usual), measure: workOff(usual, workers(100))},
			{name: beside, data: blocked.plus("blocked and plain", plain(usual)), measure: workOff(usual, workers(100))},
			{name: idling, data: blocked, measure: idle(workers(20))},
		},
		rows: []row{
			{title: "Beside 1,000,000 blocked jobs", variant: beside, metric: rate, baselines: []string{alone}, target: atLeast(0.9)},
			{title: "An idle pool beside 1,000,000 blocked jobs", variant: idling, metric: statementRate, target: atMost(5)},
		},
	})
}

// insertAndWork times jobs from their insert to their end, with or without a job that waits for them all.
func insertAndWork(jobs int, withDependant bool) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		start, err := t.preparePool(ctx, workers(100), nil)
		if err != nil {
			return nil, err
		}
		insert := func(tx pgx.Tx) error {
			var ids []int64
			err := inBatches(t.count(jobs), newJob, func(batch []noop) error {
				inserted, err := queue.InsertMany(ctx, tx, batch)
				ids = append(ids, queue.IDs(inserted)...)
				return err
			})
			if err != nil {
				return err
			}
			var opts []queue.InsertOption
			if withDependant {
				opts = append(opts, queue.AfterEnd(ids...))
			}
			_, err = queue.Insert(ctx, tx, newJob(0), opts...)
			return err
		}
		n := t.count(jobs) + 1
		got, err := t.drainRate(ctx, n, patience, func() {
			if err := pgx.BeginFunc(ctx, t.db, insert); err != nil {
				t.fail(err)
			}
			start()
		})
		if err != nil {
			return nil, err
		}
		if got[cutOff] > 0 {
			return nil, errors.New("the jobs did not finish")
		}
		got[seconds] = float64(n) / got[rate]
		return got, nil
	}
}

func chainLinks(ctx context.Context, t *trial) (sample, error) {
	n := max(t.count(600), 2)
	started := make(chan time.Time, n+1) // listen works one job of its own
	if err := t.listen(ctx, workers(100), func(noop) { started <- time.Now() }); err != nil {
		return nil, err
	}
	<-started
	if _, err := t.startClock(ctx); err != nil {
		return nil, err
	}
	err := pgx.BeginFunc(ctx, t.db, func(tx pgx.Tx) error {
		var previous []int64
		for i := range n {
			inserted, err := queue.Insert(ctx, tx, newJob(i), queue.After(previous...))
			if err != nil {
				return fmt.Errorf("link %d: %w", i, err)
			}
			previous = []int64{inserted.ID}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := t.awaitAll(ctx, n); err != nil {
		return nil, err
	}
	var links waits
	for last := <-started; len(started) > 0; {
		next := <-started
		links.add(next.Sub(last))
		last = next
	}
	return sample{p50: links.percentile(50), p99: links.percentile(99)}, nil
}

// blockedJobs inserts n jobs, of which each batch waits for a job of its own that is due tomorrow.
func blockedJobs(n int) step {
	return func(ctx context.Context, t *trial) error {
		return inBatches(t.count(n), newJob, func(batch []noop) error {
			tomorrow, err := queue.Insert(ctx, t.db, newJob(0), queue.Delay(24*time.Hour))
			if err == nil {
				_, err = queue.InsertMany(ctx, t.db, batch, queue.After(tomorrow.ID))
			}
			return err
		})
	}
}
