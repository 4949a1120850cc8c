package pace

import (
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
)

// ApplyClaim moves the cursors and timers on from what a plain claim found.
func (p *Planner) ApplyClaim(requests []model.ClaimRequest, claim *model.Claim, now time.Time) {
	lowest := make(map[*queue]int, len(requests)) // the priority in which each queue's claim stopped
	for _, r := range requests {
		q := p.byName[r.Queue]
		q.took, lowest[q] = 0, model.MaxPriority
	}
	for _, job := range claim.Jobs {
		q := p.byName[job.Queue]
		if q.took++; job.Priority < lowest[q] {
			lowest[q] = job.Priority
		}
		q.cursor.in(job.Priority).skipTo(job.RunAt, job.Attempt.JobID)
	}
	p.takeTurns(claim)

	backlog := false
	for _, r := range requests {
		q := p.byName[r.Queue]
		q.active, q.cursor.backlog = q.took > 0 || claim.Truncated, q.took == r.Jobs
		switch {
		case slices.Contains(claim.Paused, q.name):
			q.mayHave, q.recheckAt = false, time.Time{}
			continue
		case slices.Contains(claim.Fair, q.name):
			q.fair = true
			continue
		case slices.Contains(claim.Lingering, q.name): // its jobs are still there, so its cursor stays
			q.mayHave = false
			q.recheckLater(now, p.poll)
			q.cursor.recordScanCost(r.From, model.MinPriority, claim, now)
			continue
		case q.took == r.Jobs || claim.Truncated:
			backlog = true
		default:
			lowest[q] = model.MinPriority - 1
			q.mayHave, q.classifyAt = !q.classified, time.Time{} // it may still have grouped jobs
			q.recheckLater(now, p.poll)
		}
		q.adjustLimit(claim)
		q.cursor.markEmpty(r.From, lowest[q], claim)
		q.cursor.recordScanCost(r.From, lowest[q], claim, now)
	}
	p.setTimers(claim, backlog, now)
}

// ApplyFairClaim is ApplyClaim for a fair claim.
func (p *Planner) ApplyFairClaim(r model.ClaimRequest, claim *model.Claim, now time.Time) {
	q := p.byName[r.Queue]
	for _, first := range claim.Positions {
		q.cursor.in(first.Priority).skipTo(first.AfterAt, first.AfterID)
	}
	for _, job := range claim.Jobs {
		if job.Group == "" {
			q.cursor.in(job.Priority).skipTo(job.RunAt, job.Attempt.JobID)
		}
	}
	q.cursor.recordScanCost(claim.Positions, model.MinPriority, claim, now)
	q.took, q.heldBack, q.fair = len(claim.Jobs), len(claim.Jobs) < r.Jobs, len(claim.Fair) > 0
	q.active, q.cursor.backlog = q.took > 0, !q.heldBack
	p.takeTurns(claim)
	q.adjustLimit(claim)
	if q.mayHave = !q.heldBack || claim.Truncated; !q.mayHave {
		q.recheckLater(now, p.poll)
	}
	p.setTimers(claim, q.mayHave, now)
}

// takeTurns shares what a truncated claim ran out of: the queues whose last claim took
// nothing come first in the next plan.
func (p *Planner) takeTurns(claim *model.Claim) {
	if claim.Truncated {
		slices.SortStableFunc(p.queues, func(a, b *queue) int { return min(a.took, 1) - min(b.took, 1) })
	}
}

// Postpone leaves a queue alone for a while, because its claim could not get the queue's lock.
func (p *Planner) Postpone(name string, now time.Time) {
	q := p.byName[name]
	q.mayHave, q.recheckAt = false, now.Add(min(p.poll, time.Second))
}

// adjustLimit keeps claims near the size that fits. A truncated claim has locked jobs that
// it could not take, which wastes work and hides them from other pools for a moment.
func (q *queue) adjustLimit(claim *model.Claim) {
	if claim.Truncated && len(claim.Jobs) > 0 {
		q.limit = 2 * len(claim.Jobs)
	} else {
		q.limit = min(4*q.limit, maxBatch)
	}
}

// setTimers sets the timers that all queues share.
func (p *Planner) setTimers(claim *model.Claim, backlog bool, now time.Time) {
	if len(claim.Jobs) > 0 {
		p.claimedAt, p.fullClaim = now, fullClaimOf(claim.Jobs)
		if !backlog {
			if rested := now.Add(-trickleBurst * trickleGap); p.pacedTo.Before(rested) {
				p.pacedTo = rested
			}
			p.pacedTo = p.pacedTo.Add(trickleGap)
		}
	}
	if due := now.Add(claim.Next.Sub(claim.Now)); !claim.Next.IsZero() && due.Before(p.pollAt) {
		p.pollAt = due
	}
}

// fullClaimOf returns how many jobs of the size of these make a full claim.
func fullClaimOf(jobs []*model.Claimed) int {
	bytes := 0
	for _, job := range jobs {
		bytes += len(job.Payload)
	}
	return min(fullJobs, 1+fullBytes/max(bytes/len(jobs), 1))
}

// recheckLater sets the next look at an empty queue. Not every insert sends a notification,
// so after a sign of life the pool looks again in 2, 4, 8 … ms.
func (q *queue) recheckLater(now time.Time, poll time.Duration) {
	if q.took > 0 {
		q.recheck.Restart()
	}
	q.recheckAt = time.Time{}
	if wait, ok := q.recheck.Next(poll); ok {
		q.recheckAt = now.Add(wait)
	}
}
