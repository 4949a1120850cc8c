package main

import (
	"context"
	"fmt"
	"time"

	"github.com/queue/queue"
)

const stepRate = "steps/s"

func init() {
	const plainJobs, steps, signal, insert = "plain jobs", "steps", "signal", "insert"
	register(scenario{
		name: "steps", order: 152,
		method: "100 jobs run at once, and each stores 2,000 steps with a small result, one after another. " +
			"The clock runs from before the pool starts until the last step is stored. The plain jobs are as in `workoff-100`.",
		variants: []variant{
			{name: plainJobs, data: backlog(usual), measure: workOff(usual, workers(100))},
			{name: steps, measure: storeSteps},
		},
		rows: []row{{
			title: "Steps stored by 100 concurrent jobs", variant: steps, metric: stepRate,
			baselines: []string{plainJobs}, baseMetric: rate, target: atLeast(0.5),
		}},
	})

	register(scenario{
		name: "signal", order: 153,
		method: "200 jobs are suspended, each awaiting a signal of its own. The signals arrive as the jobs of `latency` do. " +
			"The time runs from before `Signal` until `Await` has returned its value.",
		variants: []variant{{name: insert, measure: latency(medianJobs)}, {name: signal, measure: signalLatency}},
		rows:     []row{{title: "From a signal to its handler, median", variant: signal, metric: p50, baselines: []string{insert}, target: atMost(3)}},
	})

	const alone, beside, idling = "alone", "beside sleeping jobs", "idle"
	asleep := foreignMillion.plus("sleeping", suspendForeign(func(ctx context.Context, _ *queue.Job[foreign]) error {
		return queue.Sleep(ctx, "until next month", 30*24*time.Hour)
	}))
	register(scenario{
		name: "sleeping", order: 154,
		method: "As `workoff-100` and `idle`. First, 1,000,000 jobs on the same queue are run until they sleep for 30 days.",
		variants: []variant{
			{name: alone, data: backlog(usual), measure: workOff(usual, workers(100))},
			{name: beside, data: asleep.plus("sleeping and plain", plain(usual)), measure: workOff(usual, workers(100))},
			{name: idling, data: asleep, measure: idle(workers(20))},
		},
		rows: []row{
			{title: "Beside 1,000,000 sleeping jobs", variant: beside, metric: rate, baselines: []string{alone}, target: atLeast(0.9)},
			{title: "An idle pool beside them", variant: idling, metric: statementRate, target: atMost(5)},
		},
	})
}

// foreignPool returns a pool that works foreign jobs.
func (t *trial) foreignPool(ctx context.Context, n int, handle func(context.Context, *queue.Job[foreign]) error) (*queue.Pool, error) {
	db, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	reg := queue.NewRegistry()
	queue.Register(reg, handle, queue.Timeout(patience))
	return queue.NewPool(db, reg, queue.Config{Queues: workers(n).Queues})
}

// suspendForeign runs every foreign job once, with a handler that must suspend it.
func suspendForeign(handle func(context.Context, *queue.Job[foreign]) error) step {
	return func(ctx context.Context, t *trial) error {
		pool, err := t.foreignPool(ctx, 1000, handle)
		if err != nil {
			return err
		}
		if err := pool.RunUntilIdle(ctx); err != nil {
			return err
		}
		var awake int
		err = t.db.QueryRow(ctx, `select (select count(*) from queue.job) - (select count(*) from queue.blocked)`).Scan(&awake)
		if err == nil && awake > 0 {
			err = fmt.Errorf("%d jobs were not suspended", awake)
		}
		return err
	}
}

func storeSteps(ctx context.Context, t *trial) (sample, error) {
	const jobs = 100
	perJob := max(t.count(usual)/jobs, 1)
	pool, err := t.foreignPool(ctx, jobs, func(ctx context.Context, _ *queue.Job[foreign]) error {
		for i := range perJob {
			if _, err := queue.Step(ctx, fmt.Sprint("page ", i), func(context.Context) (int, error) { return i, nil }); err != nil {
				t.fail(err)
				return err
			}
		}
		t.handled.Add(1)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if _, err := queue.InsertMany(ctx, t.db, make([]foreign, jobs)); err != nil {
		return nil, err
	}
	began, err := t.startClock(ctx)
	if err != nil {
		return nil, err
	}
	t.background(ctx, pool.Run)()
	if err := t.awaitAll(ctx, jobs); err != nil {
		return nil, err
	}
	took := time.Since(began)
	var stored int
	err = t.db.QueryRow(ctx, `select count(*) from queue.step`).Scan(&stored)
	if err == nil && stored != jobs*perJob {
		err = fmt.Errorf("%d of %d steps were stored", stored, jobs*perJob)
	}
	return sample{stepRate: float64(stored) / took.Seconds()}, err
}

func signalLatency(ctx context.Context, t *trial) (sample, error) {
	const jobs = medianJobs
	var w waits
	await := func(ctx context.Context, job *queue.Job[foreign]) error {
		stamped, err := queue.Await[noop](ctx, fmt.Sprint(job.Payload.User), time.Hour)
		if err == nil {
			w.observe(stamped)
			t.handled.Add(1)
		}
		return err
	}
	if err := seeded("", each(jobs, foreignJob), suspendForeign(await)).seed(ctx, t); err != nil {
		return nil, err
	}
	pool, err := t.foreignPool(ctx, 100, await)
	if err != nil {
		return nil, err
	}
	db, _, err := t.producers(ctx, 4)
	if err != nil {
		return nil, err
	}
	t.background(ctx, pool.Run)()
	if err := sleep(ctx, time.Second); err != nil { // for the pool to listen and go quiet
		return nil, err
	}
	return t.trickle(ctx, &w, t.count(jobs), 20*time.Millisecond, func(ctx context.Context, job noop) error {
		return queue.Signal(ctx, db, fmt.Sprint(job.User), job)
	})
}
