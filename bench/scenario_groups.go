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
	const plainJobs, jobs = "plain jobs", usual / 2
	s := scenario{
		name: "groups", order: 130,
		method: "As `workoff-100`, with 100,000 jobs where they are in groups. Jobs are dealt to their groups in turn, " +
			"and the groups' names are scattered among those of the others. " +
			"`Concurrency` is 1,000. `GroupConcurrency` is 2, and applies wherever `Ordered` does not. The saturated group's two running jobs " +
			"never return, and keep two of the workers. A held group has a failed job with a due one behind it. " +
			"The pool first meets those on the clock, so the two rows with `Ordered` spread that cost over 200,000 jobs.",
		variants: []variant{{name: plainJobs, data: backlog(usual), measure: workOff(usual, workers(100))}},
	}
	c := workers(100)
	c.Slow = time.Hour
	add := func(title string, n int, data dataset, baseline string, share float64) (name string) {
		s.variants = append(s.variants, variant{name: data.name, data: data, measure: workOff(n, c)})
		s.rows = append(s.rows, row{title: title, variant: data.name, metric: rate, baselines: []string{baseline}, target: atLeast(share)})
		return data.name
	}

	var (
		inOrder = limited(queue.Limits{Ordered: true})
		singles = each(jobs, func(i int) queue.Payload { return queue.With(newJob(i), group(i)) })
		future  = each(otherGroups, func(i int) queue.Payload { return queue.With(newJob(i), group(^i), queue.Delay(24*time.Hour)) })
		heads   = each(otherGroups, func(i int) queue.Payload { return queue.With(foreignJob(i), group(^i)) })
		held    = each(otherGroups, func(i int) queue.Payload { return queue.With(newJob(i), group(^i)) })
		fail    = endForeign(queue.Permanent(errors.New("failed on purpose")))
	)
	add("A `Concurrency` limit that is not reached", usual, backlog(usual).plus("Concurrency", limited(queue.Limits{Concurrency: 1000})), plainJobs, 0.7)
	grouped := add("1,000 groups with `GroupConcurrency`", jobs, limitedGroups, plainJobs, 0.3)
	ordered := add("1,000 groups with `Ordered`", usual, seeded("Ordered", inOrder, inGroups(usual)), plainJobs, 0.3)
	add("100,000 groups with one job each", jobs, seeded("singles", perGroup, singles), plainJobs, 0.3)
	add("1,000 groups beside a saturated one with 1,000,000 waiting", jobs, bigTenant.plus("saturated", perGroup, inGroups(jobs)), grouped, 0.8)
	add("1,000 groups beside 100,000 with only future jobs", jobs, seeded("future", perGroup, future, inGroups(jobs)), grouped, 0.8)
	add("1,000 ordered groups beside 100,000 held ones with due jobs", usual, seeded("held", inOrder, heads, fail, held, inGroups(usual)), ordered, 0.5)
	register(s)
}

var (
	perGroup      = limited(queue.Limits{GroupConcurrency: groupLimit})
	limitedGroups = seeded("GroupConcurrency", perGroup, inGroups(usual/2))
	// bigTenant is a million slow jobs in one group.
	bigTenant = seeded("a big tenant", each(million, func(i int) queue.Payload { return queue.With(slow(newJob(i)), group(-1)) }))
)

// inGroups deals n jobs to 1,000 groups in turn.
func inGroups(n int) step {
	return each(n, func(i int) queue.Payload { return queue.With(newJob(i), group(i%1000)) })
}

// group gives each i a group of its own; negative ones are for backgrounds. An
// odd multiplier scatters the names, so that no set of groups is a run in an index.
func group(i int) queue.InsertOption {
	return queue.Group(fmt.Sprintf("tenant-%08x", uint32(i)*2654435761))
}
