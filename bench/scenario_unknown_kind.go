package main

import (
	"time"

	"github.com/queue/queue"
)

func init() {
	const (
		jobs, limit         = 40_000, 10 * time.Second
		grouped, otherQueue = "grouped jobs", "another queue"
		besideThem          = ", beside them"
	)
	var (
		unknown = seeded("grouped foreign jobs", each(usual, func(i int) queue.Payload { return queue.With(foreignJob(i), group(i%1000)) }))
		onOther = each(jobs, func(i int) queue.Payload { return queue.With(newJob(i), queue.OnQueue(queueName(1))) })
		measure = workOffWithin(jobs, manyQueues(2, 20), limit)
	)
	register(scenario{
		name: "unknown-kind", order: 131,
		method: "As after a deploy that adds a kind: 200,000 jobs in 1,000 groups are of a kind that the pool has no handler for, and were inserted first. " +
			"The pool has two queues with 20 workers each, and works off 40,000 jobs, for 10 s at most. Those are in the same groups, " +
			"or in no group on its other queue. The pool first meets the unknown jobs on the clock.",
		variants: []variant{
			{name: grouped, data: seeded("40,000 grouped jobs", inGroups(jobs)), measure: measure},
			{name: grouped + besideThem, data: unknown.plus("grouped jobs of both kinds", inGroups(jobs)), measure: measure},
			{name: otherQueue, data: seeded("40,000 jobs on another queue", onOther), measure: measure},
			{name: otherQueue + besideThem, data: unknown.plus("grouped foreign jobs and another queue", onOther), measure: measure},
		},
		rows: []row{
			{
				title:   "Grouped jobs beside 200,000 of a kind that the pool lacks",
				variant: grouped + besideThem, metric: rate, baselines: []string{grouped}, target: atLeast(0.8),
			},
			{title: "The pool's other queue, beside those 200,000", variant: otherQueue + besideThem, metric: rate, baselines: []string{otherQueue}, target: atLeast(0.8)},
		},
	})
}
