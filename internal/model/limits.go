package model

import "time"

// Limits bound how a queue's jobs start, exactly, across every pool and pull. A
// job that they hold back uses no attempt and no worker. Zero means no limit, and
// the limits for groups do not apply to jobs that have none.
type Limits struct {
	// Concurrency is the most jobs that run at once.
	Concurrency int `json:"concurrency,omitzero"`
	// GroupConcurrency is the same for each group.
	GroupConcurrency int `json:"group_concurrency,omitzero"`
	// Rate is the most attempts that start in a period.
	Rate Rate `json:"rate,omitzero"`
	// GroupRate is the same for each group.
	GroupRate Rate `json:"group_rate,omitzero"`
	// Ordered runs each group's jobs one at a time, by id, whatever their kind or
	// priority. A job that is not yet due, or has failed for good, holds those
	// behind it until it completes or is cancelled or deleted.
	//
	// Ids follow the order of inserts. Between transactions that overlap, a job
	// can be overtaken only while it is uncommitted.
	Ordered bool `json:"ordered,omitzero"`
}

// Rate allows at most Jobs starts in any span of length Per. They may all come at
// once; for an even flow, use a smaller number and a shorter span.
type Rate struct {
	Jobs int           `json:"jobs"`
	Per  time.Duration `json:"per"`
}

// GroupLimits are the limits of one group. A field that is zero leaves the queue's limit for groups in force.
type GroupLimits struct {
	// Concurrency replaces the queue's GroupConcurrency, and Rate its GroupRate.
	Concurrency int  `json:"concurrency,omitzero"`
	Rate        Rate `json:"rate,omitzero"`
	// Weight is how many jobs the group gets in each turn, up to 1,000. Other groups get 1.
	Weight int `json:"weight,omitzero"`
}
