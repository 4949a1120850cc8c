package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/queue/queue/internal/store"
)

// QueueStats describes one queue at one moment.
type QueueStats struct { //nolint:revive // the statistics of one queue, not of the package
	Name string `json:"name"`
	// Counts has an entry for every state.
	Counts map[State]int64 `json:"counts"`
	// Estimated lists the states whose counts come from a sample. See [Stats].
	Estimated []State `json:"estimated,omitzero"`
	// OldestWait is how long ago the oldest ready job fell due, or 0 if none is
	// ready. Among grouped jobs too many to count, it is the oldest in the sample.
	OldestWait time.Duration `json:"oldest_wait"`
	Paused     bool          `json:"paused"`
	Limits     Limits        `json:"limits,omitzero"`
	// HeldGroups is how many groups of an Ordered queue have ready jobs behind one
	// that has failed, is not due, is blocked or has run for five seconds. It stops at 2,500
	// for each of the first three causes.
	HeldGroups int `json:"held_groups"`
	// Workers is the sum of the live pools' concurrency for this queue. It includes
	// the workers of "*", which other queues share.
	Workers int `json:"workers"`
}

// Stats describes the queues, in order of name. It lists a queue that has jobs, limits, or
// a live pool or SQL worker, and one that is paused or was worked in the last hour.
//
// Its cost does not grow with the tables. Counts are exact while a table is under 16 MiB.
// Beyond that, completed and cancelled jobs are estimated, and so are waiting, blocked and
// failed ones where they are many. [Count] is always exact.
func Stats(ctx context.Context, db DB) ([]QueueStats, error) {
	return query(ctx, db, "stats", func(s store.Schema, db store.DB) ([]QueueStats, error) {
		return store.Stats[QueueStats](ctx, s, db)
	})
}

// PoolInfo describes a running [Pool].
type PoolInfo struct {
	// ID is that of its lease, and changes if the pool is taken for dead and rejoins.
	ID int64 `json:"id,string"`
	// Process is its host's name and its process id.
	Process string `json:"process"`
	// Queues is its [Config.Queues].
	Queues map[string]int `json:"queues"`
	// Kinds are those that it handles, aliases included.
	Kinds []string `json:"kinds"`
	// Running is how many jobs it holds.
	Running   int       `json:"running"`
	StartedAt time.Time `json:"started_at"`
	// SeenAt is its latest heartbeat.
	SeenAt time.Time `json:"seen_at"`
}

// Pools lists the pools whose leases are live, oldest first. A [Dequeue] is not a pool.
func Pools(ctx context.Context, db DB) ([]PoolInfo, error) {
	return query(ctx, db, "list pools", func(s store.Schema, db store.DB) ([]PoolInfo, error) {
		return store.Pools[PoolInfo](ctx, s, db)
	})
}

// SQLWorkerInfo describes the clients that take a queue's jobs with the SQL function
// dequeue, under one name and for one list of kinds.
type SQLWorkerInfo struct {
	// Name is their role, followed by their application_name if they set one.
	Name  string `json:"name"`
	Queue string `json:"queue"`
	// Kinds are those that they ask for, or nil if they take any.
	Kinds []string `json:"kinds"`
	// SeenAt is when one of them last asked for jobs.
	SeenAt time.Time `json:"seen_at"`
}

// SQLWorkers lists, by queue and name, the SQL workers that have asked for jobs in the
// last five minutes, or may still be working the ones that they took.
func SQLWorkers(ctx context.Context, db DB) ([]SQLWorkerInfo, error) {
	return query(ctx, db, "list SQL workers", func(s store.Schema, db store.DB) ([]SQLWorkerInfo, error) {
		return store.SQLWorkers[SQLWorkerInfo](ctx, s, db)
	})
}

// Period counts the attempts of one queue that ended in one interval of a [Throughput].
type Period struct {
	// At is when the interval began.
	At        time.Time `json:"at"`
	Queue     string    `json:"queue"`
	Completed int64     `json:"completed"`
	// Errored counts attempts that failed, whether or not their jobs are retried.
	Errored int64 `json:"errored"`
	// Cancelled counts attempts that ended because their jobs were cancelled.
	Cancelled int64 `json:"cancelled"`
}

// Throughput counts the attempts that ended in the last span, oldest first. It returns a
// [Period] for each queue and each interval of length step. step is a whole number of
// minutes, and the intervals are counted from the Unix epoch. An interval in which a queue
// did nothing is left out.
//
// Pools report these counts with their heartbeats, and they are kept for a day. If a pool
// crashes, the attempts that it was running, and those that ended in its last second, are
// not counted.
func Throughput(ctx context.Context, db DB, span, step time.Duration) ([]Period, error) {
	return query(ctx, db, "throughput", func(s store.Schema, db store.DB) ([]Period, error) {
		if span <= 0 || step <= 0 || step%time.Minute != 0 {
			return nil, fmt.Errorf("the span must be positive and the step a whole number of minutes, not %v and %v", span, step)
		}
		return store.Throughput[Period](ctx, s, db, span, step)
	})
}

// Timing says how long the attempts of a queue, a kind or both took, and how they ended.
type Timing struct {
	// Queue is empty in the Timing of a kind over all queues, and Kind in that of a whole queue.
	Queue string `json:"queue,omitzero"`
	Kind  string `json:"kind,omitzero"`
	// These count attempts, as those of a [Period] do.
	Completed int64 `json:"completed"`
	Errored   int64 `json:"errored"`
	Cancelled int64 `json:"cancelled"`
	// ErrorShare is Errored as a share of Completed and Errored together, from 0 to 1.
	ErrorShare float64 `json:"error_share"`
	// An attempt waits from when its job is due until it starts, and then runs until it ends.
	// A run that ends in a snooze, or in a step's wait, is timed too, but is not counted above.
	// These are 0 if no attempt was timed.
	WaitMedian time.Duration `json:"wait_median"`
	WaitP95    time.Duration `json:"wait_p95"`
	RunMedian  time.Duration `json:"run_median"`
	RunP95     time.Duration `json:"run_p95"`
}

// Timings describes the attempts that ended in the last span, of up to a day. It returns a
// [Timing] for each kind, and then one for each queue, followed by one for each kind in that queue.
//
// It reads what pools report for [Throughput], and no job. The durations are estimated from
// histograms whose buckets double in width from 1 ms, so one can be off by up to a factor of two.
func Timings(ctx context.Context, db DB, span time.Duration) ([]Timing, error) {
	return query(ctx, db, "timings", func(s store.Schema, db store.DB) ([]Timing, error) {
		if span <= 0 {
			return nil, fmt.Errorf("the span must be positive, not %v", span)
		}
		return store.Timings[Timing](ctx, s, db, span)
	})
}

// FailureGroup is the jobs that share a state and a kind, and whose latest errors differ at most in
// ids, numbers and addresses. A [Filter] of that state, kind and error matches them all.
type FailureGroup struct {
	// State is [StateFailed] or [StateRetrying].
	State State  `json:"state"`
	Kind  string `json:"kind"`
	// Error is the message. If the jobs' messages differ, it has <*> in place of each id,
	// number and address, and Examples has up to three of the messages, newest first.
	Error    string   `json:"error"`
	Examples []string `json:"examples,omitzero"`
	Count    int64    `json:"count"`
	// Partial says that there were too many jobs to read, so Count may be too low.
	Partial bool `json:"partial,omitzero"`
	// JobID is the newest of the jobs, and LastAt the time of the latest failure.
	JobID  int64     `json:"job_id"`
	LastAt time.Time `json:"last_at"`
}

// Failures returns the 200 largest groups of failed and retrying jobs, largest first.
//
// It reads the 10,000 newest failed jobs. To find retrying ones, it reads the 10,000 jobs
// of each queue that fall due next. It reads fewer if their errors are long or there are
// many queues. A group that may be incomplete is marked Partial.
func Failures(ctx context.Context, db DB) ([]FailureGroup, error) {
	return query(ctx, db, "list failures", func(s store.Schema, db store.DB) ([]FailureGroup, error) {
		return store.Failures[FailureGroup](ctx, s, db)
	})
}
