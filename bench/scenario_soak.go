package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

const soakRate = 3000 // jobs a second

func waitIn(minute int) string    { return fmt.Sprintf("p99 ms for minute %d", minute) }
func backlogIn(minute int) string { return fmt.Sprintf("jobs for minute %d", minute) }

func init() {
	const arrivals = "16 connections insert 3,000 jobs a second, one per transaction, and 100 workers work them. " +
		"A wait runs from before BEGIN to the handler. The backlog is the jobs committed and not yet started, read after every commit; " +
		"it counts as bounded if it stays within one second's jobs."
	keepsUp := func(title string, minutes int) []row {
		return []row{
			{title: title + ": rate kept", variant: us, metric: rate, target: atLeast(0.99 * soakRate)},
			{title: "The same: 99th percentile of the wait in the last minute", variant: us, metric: waitIn(minutes), target: below(250)},
			{title: "The same: greatest backlog in the last minute", variant: us, metric: backlogIn(minutes), target: atMost(soakRate)},
		}
	}
	register(scenario{
		name: "soak-snapshot", order: 300, soak: true,
		method:   "For 5 minutes under an old snapshot, " + arrivals + " The JSON has both for every minute.",
		variants: []variant{{name: us, measure: underSnapshot(soak(5, 0))}},
		rows:     keepsUp("3,000 jobs a second for 5 minutes under a snapshot", 5),
	})

	s := scenario{
		name: "soak", order: 301, soak: true,
		method: "For 15 minutes, with default autovacuum and a `Retention` of one minute, " + arrivals + " The tables' sizes on disk are read every 5 s. " +
			"They count as level if the greatest in the last third is within a tenth of the greatest in the middle third. " +
			"The JSON has the wait, the backlog and the sizes for every minute.",
		variants: []variant{{name: us, measure: soak(15, time.Minute)}},
		rows:     keepsUp("3,000 jobs a second for 15 minutes", 15),
	}
	for _, part := range storageParts {
		s.rows = append(s.rows, row{
			title: "The same: the size of " + part.name + " in the last third", variant: us, metric: part.sizeIn(lastThird),
			baselines: []string{us}, baseMetric: part.sizeIn(middleThird), baseLabel: middleThird, target: atMost(1.1),
		})
	}
	register(s)
}

// soak runs for a number of minutes. With a retention of 0, all history is kept.
func soak(minutes int, retention time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		c := workers(100)
		c.Retention = t.span(retention)
		return t.soak(ctx, minutes, c)
	}
}

func (t *trial) soak(ctx context.Context, minutes int, c poolSpec) (sample, error) {
	perMinute := t.count(60 * soakRate)
	total := minutes * perMinute
	// A job belongs to the minute in which it was to be inserted.
	waited := make([]waits, minutes)
	first := newJob(0).User
	if err := t.listen(ctx, c, func(job noop) { waited[(job.User-first)/perMinute].observe(job) }); err != nil {
		return nil, err
	}
	db, in, err := t.producers(ctx, producerConns)
	if err != nil {
		return nil, err
	}
	began, err := t.startClock(ctx)
	if err != nil {
		return nil, err
	}

	var (
		taken, committed atomic.Int64
		backlogs         [producerConns][]int64 // the greatest that each connection saw, by minute
		sizes            sample
	)
	g, inserting := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		sizes, err = t.watchSizes(inserting, began, minutes)
		return err
	})
	for conn := range producerConns {
		backlogs[conn] = make([]int64, minutes)
		g.Go(func() error {
			for i := int(taken.Add(1) - 1); i < total; i = int(taken.Add(1) - 1) {
				time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / soakRate)))
				job, minute := stampedJob(i), i/perMinute
				if err := pgx.BeginFunc(inserting, db, func(tx pgx.Tx) error { return in.insertTx(inserting, tx, job, defaultQueue) }); err != nil {
					return err
				}
				waiting := committed.Add(1) - t.handled.Load()
				backlogs[conn][minute] = max(backlogs[conn][minute], waiting)
				if (i+1)%perMinute == 0 {
					log.Printf("      minute %d: backlog %d", minute+1, max(waiting, 0))
				}
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	got := sample{rate: float64(total) / time.Since(began).Seconds()}
	maps.Copy(got, sizes)

	if err := t.awaitAll(ctx, total); err != nil {
		return nil, err
	}
	if _, err := t.awaitCommitted(ctx, t.db); err != nil {
		return nil, err
	}
	if err := t.checkAllCompleted(ctx, total, c); err != nil {
		return nil, err
	}
	for minute := range minutes {
		var most int64
		for _, seen := range backlogs {
			most = max(most, seen[minute])
		}
		got[waitIn(minute+1)], got[backlogIn(minute+1)] = waited[minute].percentile(99), float64(most)
	}
	return got, nil
}

// checkAllCompleted allows for history that a short retention has pruned.
func (t *trial) checkAllCompleted(ctx context.Context, n int, c poolSpec) error {
	if c.Retention > 0 {
		others := slices.DeleteFunc(queue.States(), func(s queue.State) bool { return s == queue.StateCompleted })
		left, err := queue.Count(ctx, t.db, queue.Filter{States: others})
		if err == nil && left > 0 {
			err = fmt.Errorf("%d of %d jobs were not completed", left, n)
		}
		return err
	}
	completed, err := t.system.completed(ctx, t.db)
	if completed--; err == nil && completed != int64(n) { // less the job with which listen tried the pool
		err = fmt.Errorf("%d of %d jobs were completed", completed, n)
	}
	return err
}
