package main

import (
	"cmp"
	"context"
	"slices"
)

// A scenario is a set of variants that take turns, and the rows of the table
// that compare them. It holds its own baselines, so no ratio spans two sittings.
type scenario struct {
	name     string
	order    int // in the table
	method   string
	soak     bool // repeated by -soak-runs
	variants []variant
	rows     []row
}

// A variant is one thing to measure, each time in a new copy of its data.
type variant struct {
	name    string
	system  system // the default is ours
	data    dataset
	measure measurement
}

func (v variant) isPeer() bool {
	_, ok := v.system.(peer)
	return ok
}

type measurement func(context.Context, *trial) (sample, error)

// A sample is what one measurement found, by metric.
type sample map[string]float64

// Metrics that several scenarios report.
const (
	rate   = "jobs/s"
	cutOff = "cut off after s" // only in a sample that ran out of time
)

// A row sets one variant's metric against a target: as it is, or as a ratio to
// the best of the baselines.
type row struct {
	title     string
	variant   string
	metric    string
	baselines []string
	// baseMetric is the baselines' metric, if it is another.
	baseMetric string
	// baseLabel names the baseline in the table, where it is another metric of the same variant.
	baseLabel string
	target    target
}

var scenarios []scenario

func register(s scenario) {
	scenarios = append(scenarios, s)
	slices.SortStableFunc(scenarios, func(a, b scenario) int { return cmp.Compare(a.order, b.order) })
}

// The names of the variants that contenders returns.
const (
	us         = "queue"
	riverTuned = "River"
)

// contenders returns one measurement, from an empty schema, for us and for River.
func contenders(m measurement) []variant {
	return []variant{{us, ours{}, dataset{}, m}, {riverTuned, tunedRiver, dataset{}, m}}
}

// againstRiver is the row that compares the contenders.
func againstRiver(title, metric string, goal target) row {
	return row{title: title, variant: us, metric: metric, baselines: []string{riverTuned}, target: goal}
}
