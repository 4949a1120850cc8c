package main

import (
	"context"
	"sync"
	"time"

	"github.com/queue/queue"
)

// Metrics that show whether a rate falls as a run goes on.
const earlyRate, lateRate = "jobs/s for the first third", "jobs/s for the last third"

// slowdownLimit stops a run whose every job costs more than the last.
const slowdownLimit = 15 * time.Second

func init() {
	const free, held = "no snapshot", "old snapshot"
	add := func(name string, order int, title, method string, data dataset, m measurement) {
		register(scenario{
			name: name, order: order, method: method,
			variants: []variant{{name: free, data: data, measure: m}, {name: held, data: data, measure: underSnapshot(m)}},
			rows: []row{
				{title: title + " under an old snapshot", variant: held, metric: rate, baselines: []string{free}, target: atLeast(0.7)},
				{
					title: title + " under an old snapshot: the last third", variant: held, metric: lateRate,
					baselines: []string{held}, baseMetric: earlyRate, baseLabel: "the first third", target: atLeast(0.8),
				},
			},
		})
	}
	add("groups-snapshot", 132, "1,000 groups",
		"As `groups` with `GroupConcurrency`, and with a snapshot held as in `snapshot`. A run is stopped after 15 s. "+
			"The rate counts as flat if the last third of the jobs go at four fifths of the rate of the first third.",
		limitedGroups, workOffInThirds(usual/2, workers(100)))
	add("debounce", 133, "Inserts with one `Debounce` key",
		"One connection inserts 9,000 jobs with one key, each in a transaction of its own, so each replaces the one before. "+
			"No pool runs. The snapshot, the time limit and the thirds are as in `groups-snapshot`.",
		dataset{}, debounce(9000))
}

// A timeline holds the moment at which each job was done.
type timeline struct {
	mu      sync.Mutex
	moments []time.Time // guarded by mu
}

func (l *timeline) mark() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.moments = append(l.moments, time.Now())
}

// addThirds adds the rates of the first and the last third, if there were jobs enough.
func (l *timeline) addThirds(got sample) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.moments) - 1
	if third := last / 3; third > 0 {
		got[earlyRate] = float64(third) / l.moments[third].Sub(l.moments[0]).Seconds()
		got[lateRate] = float64(third) / l.moments[last].Sub(l.moments[last-third]).Seconds()
	}
}

func workOffInThirds(n int, c poolSpec) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		var done timeline
		start, err := t.preparePool(ctx, c, func(noop) { done.mark() })
		if err != nil {
			return nil, err
		}
		got, err := t.drainRate(ctx, t.count(n), t.limit(slowdownLimit), start)
		if err == nil {
			done.addThirds(got)
		}
		return got, err
	}
}

func debounce(n int) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		began, err := t.startClock(ctx)
		if err != nil {
			return nil, err
		}
		var done timeline
		got, limit, inserted := sample{}, t.limit(slowdownLimit), 0
		for ; inserted < t.count(n); inserted++ {
			if time.Since(began) > limit {
				got[cutOff] = limit.Seconds()
				break
			}
			if _, err := queue.Insert(ctx, t.db, newJob(inserted), queue.Debounce("the one key", time.Hour)); err != nil {
				return nil, err
			}
			done.mark()
		}
		got[rate] = float64(inserted) / time.Since(began).Seconds()
		done.addThirds(got)
		return got, nil
	}
}
