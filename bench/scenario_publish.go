package main

import (
	"context"
	"fmt"
	"time"

	"github.com/queue/queue"
)

const callTime = "µs/call"

func init() {
	const publishing, inserting = "Publish", "one Insert"
	register(scenario{
		name: "publish", order: 151,
		method: "One connection makes 5,000 calls, each a transaction of its own. `Publish` inserts a job for each of 10 subscriptions, " +
			"which have a queue each. `Insert` inserts one job. No pool runs.",
		variants: []variant{
			{publishing, ours{}, dataset{}, timeCalls(10, func(ctx context.Context, db queue.DB, job noop) error {
				_, err := queue.Publish(ctx, db, job)
				return err
			})},
			{inserting, ours{}, dataset{}, timeCalls(1, func(ctx context.Context, db queue.DB, job noop) error {
				_, err := queue.Insert(ctx, db, job)
				return err
			})},
		},
		rows: []row{{title: "Publish to 10 subscriptions", variant: publishing, metric: callTime, baselines: []string{inserting}, target: atMost(3)}},
	})
}

// timeCalls measures a call that must insert jobsEach jobs, where there are that many subscriptions.
func timeCalls(jobsEach int, call func(context.Context, queue.DB, noop) error) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		for i := range jobsEach {
			name := fmt.Sprint("service-", i)
			if err := queue.Subscribe(ctx, t.db, noop{}.Kind(), name, queue.OnQueue(name)); err != nil {
				return nil, err
			}
		}
		began, err := t.startClock(ctx)
		calls := t.count(5000)
		for i := 0; i < calls && err == nil; i++ {
			err = call(ctx, t.db, newJob(i))
		}
		if err != nil {
			return nil, err
		}
		took := time.Since(began)
		stored, err := queue.Count(ctx, t.db, queue.Filter{})
		if err == nil && stored != int64(calls*jobsEach) {
			err = fmt.Errorf("%d calls inserted %d jobs", calls, stored)
		}
		return sample{callTime: float64(took.Microseconds()) / float64(calls)}, err
	}
}
