package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/queue/queue"
)

const (
	groupLimit  = 2
	otherGroups = 100_000
)

func init() {
	const plainJobs = "plain jobs"
	s := scenario{
		name: "groups", order: 130,
		method: "As `workoff-100`. Jobs are dealt to their groups in turn, and the groups' names are scattered among those of the others. " +
			"`Concurrency` is 1,000. `GroupConcurrency` is 2, and applies wherever `Ordered` does not. The saturated group's two running jobs " +
			"never return, and keep two of the workers. A held group has a failed job with a due one behind it, " +
			"and the pool first meets those on the clock.",
		variants: []variant{{name: plainJobs, data: backlog(usual), measure: workOff(usual, workers(100))}},
	}
	c := workers(100)
	c.Slow = time.Hour
	add := func(title string, data dataset, baseline string, share float64) (name string) {
		s.variants = append(s.variants, variant{name: data.name, data: data, measure: workOff(usual, c)})
		s.rows = append(s.rows, row{title: title, variant: data.name, metric: rate, baselines: []string{baseline}, target: atLeast(share)})
		return data.name
	}

	var (
		perGroup = limited(queue.Limits{GroupConcurrency: groupLimit})
		inOrder  = limited(queue.Limits{Ordered: true})
		dealt    = each(usual, func(i int) queue.Payload { return queue.With(newJob(i), group(i%1000)) })
		singles  = each(usual, func(i int) queue.Payload { return queue.With(newJob(i), group(i)) })
		future   = each(otherGroups, func(i int) queue.Payload { return queue.With(newJob(i), group(^i), queue.Delay(24*time.Hour)) })
		heads    = each(otherGroups, func(i int) queue.Payload { return queue.With(foreignJob(i), group(^i)) })
		held     = each(otherGroups, func(i int) queue.Payload { return queue.With(newJob(i), group(^i)) })
		fail     = endForeign(queue.Permanent(errors.New("failed on purpose")))
	)
	add("A `Concurrency` limit that is not reached", seeded("Concurrency", limited(queue.Limits{Concurrency: 1000}), plain(usual)), plainJobs, 0.7)
	grouped := add("1,000 groups with `GroupConcurrency`", seeded("GroupConcurrency", perGroup, dealt), plainJobs, 0.3)
	ordered := add("1,000 groups with `Ordered`", seeded("Ordered", inOrder, dealt), plainJobs, 0.3)
	add("200,000 groups with one job each", seeded("singles", perGroup, singles), plainJobs, 0.3)
	add("1,000 groups beside a saturated one with 1,000,000 waiting", seeded("saturated", perGroup, bigTenant, dealt), grouped, 0.8)
	add("1,000 groups beside 100,000 with only future jobs", seeded("future", perGroup, future, dealt), grouped, 0.8)
	add("1,000 ordered groups beside 100,000 held ones with due jobs", seeded("held", inOrder, heads, fail, held, dealt), ordered, 0.5)
	s.variants = append(s.variants, variant{name: "snapshot", data: seeded(grouped, perGroup, dealt), measure: underSnapshot(workOff(usual, c))})
	s.rows = append(s.rows, row{title: "1,000 groups under an old snapshot", variant: "snapshot", metric: rate, baselines: []string{grouped}})
	register(s)
}

// bigTenant inserts a million slow jobs in one group.
var bigTenant = each(million, func(i int) queue.Payload { return queue.With(slow(newJob(i)), group(-1)) })

// group gives each i a group of its own; negative ones are for backgrounds. An
// odd multiplier scatters the names, so that no set of groups is a run in an index.
func group(i int) queue.InsertOption {
	return queue.Group(fmt.Sprintf("tenant-%08x", uint32(i)*2654435761))
}
