package model

import (
	"math/bits"
	"time"
)

// Histogram counts durations. Element i counts those under 2^i ms that fit no earlier one.
type Histogram [32]int64

// Add counts a duration.
func (h *Histogram) Add(d time.Duration) {
	h[min(bits.Len64(uint64(max(d.Milliseconds(), 0))), len(h)-1)]++
}

// Counts is the attempts of one queue and kind that have ended. Those that were given back are not in it.
type Counts struct {
	Queue     string    `json:"queue"`
	Kind      string    `json:"kind"`
	Completed int64     `json:"completed"`
	Errored   int64     `json:"errored"`
	Cancelled int64     `json:"cancelled"`
	Waited    Histogram `json:"waited"` // from when they fell due until they started
	Ran       Histogram `json:"ran"`
}

// Tally is the Counts of each queue and kind.
type Tally map[[2]string]*Counts

// Of returns the counts of a queue and a kind, for the caller to add to.
func (t Tally) Of(queue, kind string) *Counts {
	c := t[[2]string{queue, kind}]
	if c == nil {
		c = &Counts{Queue: queue, Kind: kind}
		t[[2]string{queue, kind}] = c
	}
	return c
}
