package main

import (
	"context"
	"time"

	"github.com/queue/queue"
)

func init() {
	register(scenario{
		name: "tenant", order: 140,
		method: "With no limits set, 20 workers are kept busy by one group's 1,000,000 jobs of 10 ms each. 50 jobs, each of a new group, " +
			"arrive at random times. The figure is the longest time from before `Insert` to the handler, the wait for a free worker included.",
		variants: []variant{{name: us, data: bigTenant, measure: newTenants}},
		rows:     []row{{title: "A new tenant's job beside a tenant with 1,000,000 waiting", variant: us, metric: longest, target: below(1000)}},
	})
}

func newTenants(ctx context.Context, t *trial) (sample, error) {
	c := workers(20)
	c.Slow = 10 * time.Millisecond
	var w waits
	if err := t.listen(ctx, c, w.observe); err != nil {
		return nil, err
	}
	return t.trickle(ctx, &w, t.count(50), 50*time.Millisecond, func(ctx context.Context, job noop) error {
		_, err := queue.Insert(ctx, t.db, job, group(job.User))
		return err
	})
}
