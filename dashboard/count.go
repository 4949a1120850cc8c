package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

const (
	// countTime is how long into a request an exact count of large tables is given up.
	countTime = 300 * time.Millisecond
	// smallCountTime is the same for tables of few jobs, which are slow only if it reads large payloads.
	smallCountTime = 5 * time.Second
)

// matches is how many jobs a selection holds.
type matches struct {
	amount
	AtMost bool // the estimate is of more jobs than the selection's
}

// Jobs spells the number with its noun.
func (m matches) Jobs() string {
	switch {
	case m.AtMost:
		return "up to " + m.String() + " jobs"
	case m.Estimated:
		return m.String() + " jobs"
	}
	return operator.Count(m.N, "job")
}

// count counts the jobs that match f, which is s or a narrowing of it. If that
// takes too long, it estimates them from the statistics.
func (d *dashboard) count(ctx context.Context, req request, s selection, f queue.Filter) (matches, error) {
	stats, _, err := d.reads.stats.get(ctx)
	if err != nil {
		return matches{}, err
	}
	deadline := req.began.Add(smallCountTime)
	if slices.ContainsFunc(stats, func(q queue.QueueStats) bool { return len(q.Estimated) > 0 }) {
		deadline = req.began.Add(countTime)
	}
	counting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	n, err := queue.Count(counting, d.db, f)
	if err == nil || counting.Err() == nil || ctx.Err() != nil {
		return matches{amount: amount{N: n}}, err
	}
	return matches{amount{total(countStates(stats, s.Queue, columns...), f.States).N, true}, s.beyondStats()}, nil
}

// total sums the counts of these states, or with nil of all.
func total(counts []stateCount, states []queue.State) (sum amount) {
	for _, c := range counts {
		if states == nil || slices.Contains(states, c.State) {
			sum.add(c.Count)
		}
	}
	return sum
}
