package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// patience ends a measurement that should have taken seconds.
	patience      = 3 * time.Minute
	checkInterval = 2 * time.Millisecond
	// When a run is cut off, a job that was handled in time still counts if its
	// outcome is committed this much later. River holds outcomes for up to 250 ms.
	commitGrace = 500 * time.Millisecond
)

// preparePool prepares a pool in this process, and returns the function that starts
// it. It runs until the trial ends. observe, if not nil, sees each noop job.
func (t *trial) preparePool(ctx context.Context, c poolSpec, observe func(noop), adjust ...func(*pgxpool.Config)) (start func(), err error) {
	db, err := t.connect(ctx, adjust...)
	if err != nil {
		return nil, err
	}
	run, err := t.system.worker(db, c, func(job noop) {
		if observe != nil {
			observe(job)
		}
		t.handled.Add(1)
	})
	if err != nil {
		return nil, err
	}
	return t.background(ctx, run), nil
}

// background returns the function that starts run, which the trial's end stops.
func (t *trial) background(ctx context.Context, run func(context.Context) error) (start func()) {
	var wg sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	t.cleanup(func() { stop(); wg.Wait() })
	return func() {
		wg.Go(func() {
			if err := run(ctx); err != nil {
				t.fail(err)
			}
		})
	}
}

// listen starts a pool, and returns once it has gone quiet after working a job on
// each queue. Those jobs have no stamp, and are left out of t.handled.
func (t *trial) listen(ctx context.Context, c poolSpec, observe func(noop)) error {
	start, err := t.preparePool(ctx, c, observe)
	if err != nil {
		return err
	}
	in, err := t.system.inserter(t.db)
	if err != nil {
		return err
	}
	for name := range c.Queues {
		if err := in.insert(ctx, newJob(0), name); err != nil {
			return err
		}
	}
	start()
	if err := t.awaitAll(ctx, len(c.Queues)); err != nil {
		return err
	}
	t.handled.Store(0)
	return sleep(ctx, 300*time.Millisecond)
}

// awaitHandled reports whether n jobs reached their handlers before the deadline.
func (t *trial) awaitHandled(ctx context.Context, n int, deadline time.Time) (bool, error) {
	for t.handled.Load() < int64(n) {
		if time.Now().After(deadline) {
			return false, nil
		}
		if err := sleep(ctx, checkInterval); err != nil {
			return false, err
		}
	}
	return true, nil
}

// awaitAll is awaitHandled where running out of patience is a failure.
func (t *trial) awaitAll(ctx context.Context, n int) error {
	all, err := t.awaitHandled(ctx, n, time.Now().Add(patience))
	if err == nil && !all {
		err = fmt.Errorf("only %d of %d jobs started within %v", t.handled.Load(), n, patience)
	}
	return err
}

// awaitCommitted returns the time at which no noop job was running any more. A
// query sees what was committed when it began, however long it then takes.
func (t *trial) awaitCommitted(ctx context.Context, db *pgxpool.Pool) (time.Time, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(checkInterval) {
		asked, running := time.Now(), false
		if err := db.QueryRow(ctx, t.system.anyRunning()).Scan(&running); err != nil || !running {
			return asked, err
		}
	}
	return time.Time{}, errors.New("the last outcomes were never committed")
}

// A drained is the end of a timed run of workers.
type drained struct {
	took     time.Duration
	timedOut bool
	// completed is what the database held at that moment.
	completed int64
}

// drain times workers from their start until the outcomes of n jobs are
// committed, or for limit at most. The database is asked nothing until the
// handlers have counted n, so the watching costs the run nothing.
func (t *trial) drain(ctx context.Context, n int, limit time.Duration, start func()) (d drained, err error) {
	watcher, err := t.connect(ctx, func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["enable_seqscan"] = "off" })
	if err != nil {
		return d, err
	}
	if _, err := watcher.Exec(ctx, t.system.anyRunning()); err != nil { // dials and prepares
		return d, err
	}
	began, err := t.startClock(ctx)
	if err != nil {
		return d, err
	}
	start()
	all, err := t.awaitHandled(ctx, n, began.Add(limit))
	if err != nil {
		return d, err
	}
	ended, handled := time.Now(), t.handled.Load()
	if all {
		ended, err = t.awaitCommitted(ctx, watcher)
	} else {
		err = sleep(ctx, commitGrace)
	}
	if err != nil {
		return d, err
	}
	d.took, d.timedOut = ended.Sub(began), !all
	d.completed, err = t.system.completed(ctx, t.db)
	if d.timedOut {
		d.completed = min(d.completed, handled)
	}
	return d, err
}

// drainRate is drain for jobs whose history is kept, and checks that it is all there.
func (t *trial) drainRate(ctx context.Context, n int, limit time.Duration, start func()) (sample, error) {
	d, err := t.drain(ctx, n, limit, start)
	if err != nil {
		return nil, err
	}
	got := sample{rate: float64(d.completed) / d.took.Seconds()}
	if d.timedOut {
		got[cutOff] = limit.Seconds()
	} else if handled := t.handled.Load(); d.completed != int64(n) || handled != int64(n) {
		return nil, fmt.Errorf("of %d jobs, %d were handled and %d completed", n, handled, d.completed)
	}
	return got, nil
}

// workOff measures the rate at which c works off n jobs.
func workOff(n int, c poolSpec) measurement { return workOffWithin(n, c, patience) }

// workOffWithin stops after limit, with the rate so far.
func workOffWithin(n int, c poolSpec, limit time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		start, err := t.preparePool(ctx, c, nil)
		if err != nil {
			return nil, err
		}
		return t.drainRate(ctx, t.count(n), t.limit(limit), start)
	}
}
