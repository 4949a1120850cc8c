package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

func init() {
	const delayed, awaited, cancelled = "delayed", "awaited", "cancelled"
	register(scenario{
		name: "prompt", order: 65,
		method: "200 jobs arrive 10 ms apart at a pool with workers to spare. A delayed one is due 250 ms after its insert. " +
			"An awaited one is timed from its handler's return to that of a shared `Waiter`; " +
			"a cancelled one from before `Cancel` to the end of its handler's context.",
		variants: []variant{
			{name: delayed, measure: promptness(startsWhenDue)},
			{name: awaited, measure: promptness(waiterReturns)},
			{name: cancelled, measure: promptness(contextEnds)},
		},
		rows: []row{
			{title: "From a job's due time to its handler", variant: delayed, metric: p99, target: below(100)},
			{title: "From a job's end to its waiter", variant: awaited, metric: p99, target: below(100)},
			{title: "From `Cancel` to the running handler", variant: cancelled, metric: longest, target: below(2000)},
		},
	})
}

// An errand runs jobs whose handlers it is given one by one.
type errand struct {
	db       queue.DB
	waiter   *queue.Waiter
	handlers sync.Map // by noop.User, of func(context.Context)
}

// insert adds job i, which handle will work.
func (e *errand) insert(ctx context.Context, i int, handle func(context.Context), opts ...queue.InsertOption) (int64, error) {
	job := newJob(i)
	e.handlers.Store(job.User, handle)
	in, err := queue.Insert(ctx, e.db, job, opts...)
	return in.ID, err
}

// promptness measures how late the ith job's event is, for each of many.
func promptness(lateness func(ctx context.Context, e *errand, i int) (time.Duration, error)) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		n := t.count(200)
		db, _, err := t.producers(ctx, 4)
		if err != nil {
			return nil, err
		}
		e := &errand{db: db, waiter: queue.NewWaiter(db)}
		reg := queue.NewRegistry()
		queue.Register(reg, func(ctx context.Context, job *queue.Job[noop]) error {
			handle, _ := e.handlers.Load(job.Payload.User)
			handle.(func(context.Context))(ctx)
			return nil
		})
		pool, err := queue.NewPool(db, reg, queue.Config{Queues: workers(n).Queues})
		if err != nil {
			return nil, err
		}
		t.background(ctx, pool.Run)()
		if err := sleep(ctx, time.Second); err != nil {
			return nil, err
		}

		var w waits
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		g, ctx := errgroup.WithContext(ctx)
		for i := 0; i < n && sleep(ctx, 10*time.Millisecond) == nil; i++ {
			g.Go(func() error {
				late, err := lateness(ctx, e, i)
				w.add(late)
				return err
			})
		}
		if err := g.Wait(); err != nil {
			return nil, err
		}
		return sample{p99: w.percentile(99), longest: w.percentile(100)}, nil
	}
}

func startsWhenDue(ctx context.Context, e *errand, i int) (time.Duration, error) {
	const delay = 250 * time.Millisecond
	due, started := time.Now().Add(delay), make(chan time.Time, 1)
	if _, err := e.insert(ctx, i, func(context.Context) { started <- time.Now() }, queue.Delay(delay)); err != nil {
		return 0, err
	}
	at, err := receive(ctx, started)
	return at.Sub(due), err
}

func waiterReturns(ctx context.Context, e *errand, i int) (time.Duration, error) {
	ended := make(chan time.Time, 1)
	id, err := e.insert(ctx, i, func(context.Context) { ended <- time.Now() })
	if err == nil {
		_, err = e.waiter.Wait(ctx, id)
	}
	if err != nil {
		return 0, err
	}
	return time.Since(<-ended), nil
}

func contextEnds(ctx context.Context, e *errand, i int) (time.Duration, error) {
	moments := make(chan time.Time, 2)
	id, err := e.insert(ctx, i, func(ctx context.Context) {
		moments <- time.Now()
		<-ctx.Done()
		moments <- time.Now()
	})
	if err == nil {
		_, err = receive(ctx, moments)
	}
	asked := time.Now()
	if err == nil {
		err = queue.Cancel(ctx, e.db, id)
	}
	if err != nil {
		return 0, err
	}
	at, err := receive(ctx, moments)
	return at.Sub(asked), err
}

func receive(ctx context.Context, moments <-chan time.Time) (time.Time, error) {
	select {
	case at := <-moments:
		return at, nil
	case <-ctx.Done():
		return time.Time{}, context.Cause(ctx)
	}
}
