package main

import (
	"fmt"

	"github.com/queue/queue"
)

func init() {
	register(scenario{
		name: "processes", order: 100,
		method: "200,000 jobs, and 100 workers in all. The processes have been launched, but have not connected, when the clock starts.",
		variants: []variant{
			{name: "1 process", data: backlog(usual), measure: workOffApart(usual, 1, workers(100))},
			{name: "4 processes", data: backlog(usual), measure: workOffApart(usual, 4, workers(25))},
		},
		rows: []row{{title: "4 processes on one queue", variant: "4 processes", metric: rate, baselines: []string{"1 process"}, target: atLeast(0.7)}},
	})

	dealt := func(i int) queue.Payload { return queue.With(newJob(i), queue.OnQueue(queueName(i%50))) }
	register(scenario{
		name: "queues", order: 101,
		method: "200,000 jobs are dealt in turn to 50 queues with 2 workers each, against one queue with 100.",
		variants: []variant{
			{name: "1 queue", data: backlog(usual), measure: workOff(usual, workers(100))},
			{name: "50 queues", data: seeded("50 queues", each(usual, dealt)), measure: workOff(usual, manyQueues(50, 2))},
		},
		rows: []row{{title: "50 queues in one pool", variant: "50 queues", metric: rate, baselines: []string{"1 queue"}, target: atLeast(0.7)}},
	})
}

func queueName(i int) string {
	if i == 0 {
		return defaultQueue // or the pool warns that it is missing
	}
	return fmt.Sprint("queue-", i)
}

func manyQueues(queues, workersEach int) poolSpec {
	c := poolSpec{Queues: map[string]int{}}
	for i := range queues {
		c.Queues[queueName(i)] = workersEach
	}
	return c
}
