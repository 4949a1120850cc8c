// Package pace decides when a pool claims, how many jobs it asks for, and from where in
// each queue. It does no I/O, starts no goroutine and never reads the clock: callers pass
// the time, and tell it what each claim found.
package pace

import (
	"time"

	"github.com/queue/queue/internal/model"
)

// cursor lets a claim start where the last one stopped. While any old snapshot is open,
// dead index entries pile up at the head of a queue, and a claim that walked them every
// time would get slower without bound.
//
// A job can commit behind the cursor. To find it, every claim goes back by overlap, and
// some claims rescan the last second, the last 30 seconds or the whole queue. Each of the
// three rescans gets at most 2.5% of the pool's time. On a healthy table they are so cheap
// that they run every few milliseconds. While the queue has a backlog, that time would be
// taken from its jobs, so the two deeper rescans get a quarter as much, unless they are slow.
type cursor struct {
	priorities [model.MaxPriority - model.MinPriority + 1]position // the highest first
	claimedAt  time.Time                                           // of the last claim, by the database's clock
	rescans    [len(rescanDepths)]rescan
	backlog    bool // the last claim found all the jobs that it asked for
}

const (
	overlap = 50 * time.Millisecond
	// rescanPause is how many times as long as a rescan took it waits before the next.
	rescanPause = 40
	// backlogPause is the same for the deeper rescans, while the queue has a backlog.
	backlogPause = 4 * rescanPause
	// slowHeadScan is the most that a claim spends on a rescan from the head. A slower one
	// would stall claims, so the caller runs it beside them.
	slowHeadScan = 20 * time.Millisecond
)

// How late a commit each rescan finds. The last is from the head.
var rescanDepths = [...]time.Duration{time.Second, 30 * time.Second, 200 * 365 * 24 * time.Hour}

type rescan struct {
	since  time.Time // when it last ran, by the database's clock
	ranAt  time.Time // the same, by ours
	cost   time.Duration
	dueAt  time.Time
	urgent bool // there is a sign of jobs behind the cursor, so a backlog does not put it off
}

// position is where the cursor stands in one priority.
type position struct {
	at    time.Time
	id    int64
	empty bool // the last claim found no more jobs there
	depth int  // how many of rescanDepths it has gone back by, with the cost not yet recorded
}

func (p *position) rewind(to time.Time) {
	if p.at.After(to) {
		p.at, p.id = to, 0
	}
}

// skipTo moves the position forward, never back.
func (p *position) skipTo(at time.Time, id int64) {
	if order := at.Compare(p.at); order > 0 || order == 0 && id > p.id {
		p.at, p.id = at, id
	}
}

func (c *cursor) in(priority int) *position { return &c.priorities[model.MaxPriority-priority] }

func (c *cursor) headScan() *rescan { return &c.rescans[len(rescanDepths)-1] }

// restart sends the next claim to the head, whatever that costs.
func (c *cursor) restart() { *c.headScan() = rescan{} }

// rescanSoon brings the next rescan from the head forward, by giving it a tenth of the time.
func (c *cursor) rescanSoon() {
	r := c.headScan()
	r.dueAt, r.urgent = r.ranAt.Add(max(r.cost-time.Millisecond, 0)*rescanPause/4), true
}

// isDue reports whether the next claim should do the rescan of rescanDepths[d].
func (c *cursor) isDue(d int, now time.Time) bool {
	r := &c.rescans[d]
	switch {
	case r.dueAt.After(now):
		return false
	case r.cost > slowHeadScan:
		// A longer pause would give a slow rescan still more to read. One from the head is left to the caller.
		return r != c.headScan()
	case c.backlog && d > 0 && !r.urgent:
		return now.Sub(r.ranAt) >= backlogPause*r.cost
	}
	return true
}

// positions returns where the cursor stands in each priority, or in those that are not empty.
func (c *cursor) positions(skipEmpty bool) []model.Position {
	out := make([]model.Position, 0, len(c.priorities))
	for i, p := range c.priorities {
		if !skipEmpty || !p.empty {
			out = append(out, model.Position{Priority: model.MaxPriority - i, AfterAt: p.at, AfterID: p.id})
		}
	}
	return out
}

// startOfClaim rewinds the cursor for a claim, as far as the deepest rescan that is due,
// and returns where to read from. A claim that skips the empty priorities does no rescan.
func (c *cursor) startOfClaim(now time.Time, skipEmpty bool) []model.Position {
	depth, back := 0, c.claimedAt.Add(-overlap)
	for d := len(rescanDepths) - 1; d >= 0 && !skipEmpty; d-- {
		if c.isDue(d, now) {
			depth, back = d+1, c.rescans[d].since.Add(-rescanDepths[d])
			break
		}
	}
	for d := range depth {
		c.rescans[d].dueAt = now.Add(rescanPause * c.rescans[d].cost)
	}
	for i := range c.priorities {
		if p := &c.priorities[i]; !skipEmpty || !p.empty {
			p.rewind(back)
			p.depth = max(p.depth, depth)
		}
	}
	return c.positions(skipEmpty)
}

// markEmpty takes in a claim that stopped in the priority lowest, and so found the end of
// each one above it. Those move up to the claim's time, which also steps over the jobs of
// kinds that this pool lacks.
func (c *cursor) markEmpty(read []model.Position, lowest int, claim *model.Claim) {
	for _, from := range read {
		p := c.in(from.Priority)
		if p.empty = from.Priority > lowest; p.empty {
			p.at, p.id = claim.Now, 0
		}
	}
}

// recordScanCost puts off the next rescan by what this claim cost, if it was a rescan.
func (c *cursor) recordScanCost(read []model.Position, lowest int, claim *model.Claim, now time.Time) {
	c.claimedAt = claim.Now
	depth := 0
	for _, from := range read {
		if p := c.in(from.Priority); from.Priority >= lowest {
			depth, p.depth = max(depth, p.depth), 0
		}
	}
	for d := range depth { // a rescan does the work of the shallower ones too
		r := &c.rescans[d]
		r.since, r.ranAt, r.urgent = claim.Now, now, false
		if d == depth-1 {
			r.cost, r.dueAt = claim.Scan, now.Add(rescanPause*claim.Scan)
		} else if r.cost == 0 { // not yet measured
			r.dueAt = now.Add(min(rescanPause*claim.Scan, rescanDepths[d]))
		}
	}
}
