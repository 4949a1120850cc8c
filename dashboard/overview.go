package dashboard

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

type overviewData struct {
	Findings   []queue.Finding
	More       []queue.Finding // folded away
	MoreUrgent int             // how many of those are urgent
	Tiles      []stateCount
	OldestWait time.Duration
	Queues     []queueRow
	States     []queue.State
	Estimated  bool
	Spans      []span
	Span       span
	Charted    string // the queue that the charts show, or "" for all
	Charts     []chart
	Timings    []timingTable
}

type stateCount struct {
	State queue.State
	Count amount
}

type queueRow struct {
	queue.QueueStats
	Cells              []stateCount
	Completed, Errored string // sparklines
}

// columns are the states in the order that someone on call cares about them.
var columns = []queue.State{
	queue.StateReady, queue.StateRunning, queue.StateScheduled, queue.StateBlocked, queue.StateRetrying,
	queue.StateFailed, queue.StateCompleted, queue.StateCancelled,
}

// countStates sums the named queue, or with "" all of them, for each of the states.
func countStates(stats []queue.QueueStats, name string, states ...queue.State) []stateCount {
	counts := make([]stateCount, len(states))
	for i, state := range states {
		counts[i].State = state
		for _, q := range stats {
			if name == "" || name == q.Name {
				counts[i].Count.add(amount{q.Counts[state], slices.Contains(q.Estimated, state)})
			}
		}
	}
	return counts
}

func (d *dashboard) overview(ctx context.Context, req request) (view, error) {
	data := overviewData{States: columns, Spans: spans, Charted: req.query.Get("queue")}
	data.Span = spans[max(0, slices.IndexFunc(spans, func(s span) bool { return s.Name == req.query.Get("span") }))]
	var (
		stats   []queue.QueueStats
		periods []queue.Period
		timings []queue.Timing
		ages    [4]time.Duration
		g       errgroup.Group
	)
	g.Go(func() (err error) { stats, ages[0], err = d.reads.stats.get(ctx); return err })
	g.Go(func() (err error) { data.Findings, ages[1], err = d.reads.findings.get(ctx); return err })
	g.Go(func() (err error) { periods, ages[2], err = d.reads.throughput[data.Span.Name].get(ctx); return err })
	g.Go(func() (err error) { timings, ages[3], err = d.reads.timings[data.Span.Name].get(ctx); return err })
	if err := g.Wait(); err != nil {
		return view{}, err
	}
	if len(data.Findings) > 4 {
		data.Findings, data.More = data.Findings[:3], data.Findings[3:]
	}
	for _, f := range data.More {
		if f.Urgent {
			data.MoreUrgent++
		}
	}

	byQueue := map[string][]queue.Period{"": periods}
	for _, p := range periods {
		byQueue[p.Queue] = append(byQueue[p.Queue], p)
	}
	completed, errored := seriesOf(byQueue[data.Charted], data.Span, req.now)
	data.Charts = []chart{
		completed.chart("Completed", "completed", "No job completed in this time."),
		errored.chart("Failed attempts", "failed", "No attempt failed in this time."),
	}
	data.Timings = timingTables(timings, data.Charted)
	data.Tiles = countStates(stats, "", columns[:6]...)
	for i, q := range stats {
		completed, errored := seriesOf(byQueue[q.Name], data.Span, req.now)
		top := max(slices.Max(completed.counts), slices.Max(errored.counts))
		row := queueRow{QueueStats: q, Cells: countStates(stats[i:i+1], "", columns...), Completed: completed.line(top)}
		if 50*slices.Max(errored.counts) > top { // fewer would be a flat red line
			row.Errored = errored.line(top)
		}
		data.Queues = append(data.Queues, row)
		data.OldestWait = max(data.OldestWait, q.OldestWait)
		data.Estimated = data.Estimated || len(q.Estimated) > 0
	}
	return view{Heading: "Overview", Section: "overview", Refresh: live, Age: slices.Max(ages[:]), Data: data}, nil
}
