package pace

import (
	"time"

	"github.com/queue/queue/internal/model"
)

// HeadScan is a search for jobs behind a queue's cursor that is too slow to be part of a
// claim. The caller runs it, fills in Found and Cost, and passes it to ApplyHeadScan.
type HeadScan struct {
	Queue  string
	Behind []model.Position
	Found  []model.Position // the first job behind each position that has one
	Cost   time.Duration
}

// NextHeadScan returns a scan that is due, or nil.
func (p *Planner) NextHeadScan(now time.Time) *HeadScan {
	for _, q := range p.queues {
		if r := q.cursor.headScan(); r.cost > slowHeadScan && !r.dueAt.After(now) {
			// If the scan never runs, this cost keeps it out of the claims.
			return &HeadScan{Queue: q.name, Behind: q.cursor.positions(false), Cost: 2 * slowHeadScan}
		}
	}
	return nil
}

// ApplyHeadScan rewinds the cursor to the jobs that a scan found.
func (p *Planner) ApplyHeadScan(scan *HeadScan, now time.Time) {
	q := p.byName[scan.Queue]
	if q == nil { // an unnamed queue that has been dropped
		return
	}
	r := q.cursor.headScan()
	r.cost, r.ranAt, r.dueAt, r.urgent = scan.Cost, now, now.Add(rescanPause*scan.Cost), false
	for _, job := range scan.Found {
		q.cursor.in(job.Priority).rewind(job.AfterAt.Add(-time.Microsecond))
		q.mayHave, q.classifyAt = true, time.Time{}
	}
}
