package model

import (
	"cmp"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Attempt identifies one run of one job. Every write on its behalf must name it.
type Attempt struct {
	JobID int64
	// Token is the claim's. It is random, because a restore or a failover could make a
	// sequence give the same number twice.
	Token int64
	// Row is where the claim left the job's row. It is only a hint.
	Row pgtype.TID
}

// Owner is the number that marks the attempt's transaction on the server, so that
// others can end it. A rescue works out the same number from the job's row.
func (a Attempt) Owner() int64 { return a.JobID ^ a.Token }

// Claimed is a job as a claim returns it. One is allocated for every attempt, so it holds only
// the fields of Info that every job has.
type Claimed struct {
	Attempt                     Attempt
	Kind, Queue, Group          string
	Priority                    int
	AttemptNumber, MaxAttempts  int
	CreatedAt, RunAt, StartedAt time.Time
	Payload                     []byte

	Extra    *Info // its other fields, such as metadata and errors; nil if it has none
	MaxBatch int   // the largest batch that it may be part of, or 0 for any
	HasSteps bool  // an earlier attempt stored a step
}

// Info returns the job as its handler sees it.
func (c *Claimed) Info() (job Info) {
	if c.Extra != nil {
		job = *c.Extra
	}
	job.ID, job.Kind, job.Queue, job.Group, job.Priority = c.Attempt.JobID, c.Kind, c.Queue, c.Group, c.Priority
	job.State, job.Attempt, job.MaxAttempts, job.RawPayload = StateRunning, c.AttemptNumber, c.MaxAttempts, c.Payload
	job.CreatedAt, job.RunAt, job.StartedAt, job.UpdatedAt = c.CreatedAt, c.RunAt, c.StartedAt, c.StartedAt
	return job
}

// Metadata returns the job's metadata, which may be nil.
func (c *Claimed) Metadata() map[string]string {
	if c.Extra == nil {
		return nil
	}
	return c.Extra.Metadata
}

// CompareClaimed orders jobs as a queue does: by priority, and then by when they fell due.
func CompareClaimed(a, b *Claimed) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), a.RunAt.Compare(b.RunAt), cmp.Compare(a.Attempt.JobID, b.Attempt.JobID))
}

// Position is a place among the due jobs of one priority of a queue, which are ordered
// by when they fell due and then by id.
type Position struct {
	Priority int       `json:"priority"`
	AfterAt  time.Time `json:"after_at"`
	AfterID  int64     `json:"after_id"`
}

// ClaimRequest asks for up to Jobs jobs of a queue, from each of the positions in turn.
type ClaimRequest struct {
	Queue string
	Jobs  int
	From  []Position
}

// Claimer says who claims, and what it can run.
type Claimer struct {
	Lease int64
	Epoch int32
	Kinds []string
	// TxKinds are those of Kinds whose handlers need a connection. A claim takes at most
	// Connections jobs of them.
	TxKinds     []string
	Connections int
	// Linger is not nil if the jobs of each queue are for one call of a batch handler.
	Linger  *time.Duration
	Horizon time.Duration // how far ahead to look for Claim.Next
}

// Claim is the answer to a claim.
type Claim struct {
	Jobs []*Claimed `json:"-"`
	Now  time.Time  `json:"now"`  // by the database's clock
	Next time.Time  `json:"next"` // when the next job falls due; zero if none does, or it did not look
	// Truncated says that the claim stopped early, as when it ran out of bytes or
	// connections. Few jobs then do not mean an empty queue.
	Truncated bool          `json:"truncated"`
	Paused    []string      `json:"paused"`    // queues that it did not read
	Lingering []string      `json:"lingering"` // queues that it left, to let a batch fill
	Fair      []string      `json:"fair"`      // queues that have limits or groups, and so need a fair claim
	Positions []Position    `json:"positions"` // from a fair claim: where the ungrouped jobs begin
	Scan      time.Duration `json:"scan"`      // how long finding the jobs took
}
