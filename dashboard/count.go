package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// countTime is how long into a request an exact count of a large table is given up.
const countTime = 300 * time.Millisecond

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

// count counts the jobs that match f, which is s or a narrowing of it. Where the tables
// are large and that takes too long, it estimates them from the statistics.
func (d *dashboard) count(ctx context.Context, req request, s selection, f queue.Filter) (matches, error) {
	stats, _, err := d.reads.stats.get(ctx)
	if err != nil {
		return matches{}, err
	}
	counting := ctx
	if slices.ContainsFunc(stats, func(q queue.QueueStats) bool { return len(q.Estimated) > 0 }) {
		var cancel context.CancelFunc
		counting, cancel = context.WithDeadline(ctx, req.began.Add(countTime))
		defer cancel()
	}
	n, err := queue.Count(counting, d.db, f)
	if err == nil || counting.Err() == nil || ctx.Err() != nil {
		return matches{amount: amount{N: n}}, err
	}
	estimate := matches{amount{Estimated: true}, s.beyondStats()}
	for _, c := range countStates(stats, s.Queue, columns...) {
		if f.States == nil || slices.Contains(f.States, c.State) {
			estimate.add(c.Count)
		}
	}
	return estimate, nil
}
