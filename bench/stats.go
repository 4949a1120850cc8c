package main

import (
	"math"
	"slices"
	"sync"
	"time"
)

// A stat sums up the runs of one metric.
type stat struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Runs   []float64 `json:"runs"`
}

func newStat(runs []float64) stat {
	sorted, n := slices.Sorted(slices.Values(runs)), len(runs)
	return stat{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Runs: runs}
}

// waits collects how long stamped jobs took to reach their handlers.
type waits struct {
	mu  sync.Mutex
	all []time.Duration // guarded by mu
}

func (w *waits) observe(job noop) {
	if job.Sent != 0 {
		w.add(sinceEpoch() - job.Sent)
	}
}

func (w *waits) add(waited time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, waited)
}

// percentile is by nearest rank, in milliseconds. There must be a wait to rank.
func (w *waits) percentile(p float64) float64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.Sort(w.all)
	rank := int(math.Ceil(p * float64(len(w.all)) / 100))
	return float64(w.all[rank-1]) / float64(time.Millisecond)
}
