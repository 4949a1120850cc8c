package pace

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
)

const (
	// gather is how long a claim may wait for more workers to come free, so that short jobs
	// are claimed in large batches.
	gather = time.Millisecond
	// A claim is full when it is so large that its fixed cost no longer matters. That takes
	// fullJobs jobs, or fewer if their payloads add up to fullBytes.
	fullJobs, fullBytes = 200, 256 << 10
	// maxBatch is the most jobs that one claim takes from a queue.
	maxBatch = 5000
	// Under a steady trickle of jobs, claims are spaced by trickleGap once a burst is used up.
	trickleGap, trickleBurst = 2 * time.Millisecond, 16
	// A queue with a backlog is checked for grouped jobs only every classifyEvery. So are its
	// empty priorities, if it shares its claim with more than manyQueues.
	classifyEvery, manyQueues = 50 * time.Millisecond, 4
)

// Planner plans the claims of one pool for one set of kinds.
type Planner struct {
	queues []*queue
	byName map[string]*queue
	poll   time.Duration
	shared int // the workers that the unnamed queues share
	// BatchSize, if it is set, is how many jobs each claim asks for while a worker is free.
	BatchSize int

	justChecked bool // the last plan was a check of idle queues

	fullClaim int       // how many jobs make a full claim, if they are as large as the last claim's
	turns     int64     // that unnamed queues have had
	pollAt    time.Time // when every queue is next looked at
	claimedAt time.Time // of the last claim that took a job
	pacedTo   time.Time // no recheck comes sooner
}

// queue is what the planner knows of one queue.
type queue struct {
	name     string
	workers  int
	unnamed  bool
	lastTurn int64 // of an unnamed queue, by Planner.turns
	cursor   cursor

	fair       bool      // it has limits or groups, and so needs a claim of its own
	mayHave    bool      // it may have due jobs
	active     bool      // its last claim took a job, or a check of idle queues has since found one
	heldBack   bool      // its last fair claim took fewer jobs than it asked for
	recheckAt  time.Time // when to look again; zero for the next poll
	recheck    Recheck   // spaces the looks after that one
	classifyAt time.Time
	classified bool // the claim in flight checks it for grouped jobs
	limit      int  // of its next claim; lowered when a claim is truncated
	took       int  // how many jobs its last claim took
}

// NewPlanner returns a planner for queues with these numbers of workers, which looks at
// each at least every poll.
func NewPlanner(workers map[string]int, poll time.Duration) *Planner {
	p := &Planner{byName: map[string]*queue{}, poll: poll, shared: workers[model.AnyQueue], fullClaim: fullJobs}
	for _, name := range slices.Sorted(maps.Keys(workers)) {
		if name == model.AnyQueue {
			continue
		}
		q := &queue{name: name, workers: workers[name], limit: maxBatch}
		p.queues, p.byName[name] = append(p.queues, q), q
	}
	return p
}

// SetUnnamed says which queues share the workers of [model.AnyQueue]. The names must be sorted.
func (p *Planner) SetUnnamed(names []string) {
	p.queues = slices.DeleteFunc(p.queues, func(q *queue) bool {
		_, stays := slices.BinarySearch(names, q.name)
		if q.unnamed && !stays {
			delete(p.byName, q.name)
		}
		return q.unnamed && !stays
	})
	for _, name := range names {
		if p.byName[name] == nil { // it has had no turn, so it goes first
			q := &queue{name: name, workers: p.shared, unnamed: true, limit: maxBatch, mayHave: true}
			p.queues, p.byName[name] = slices.Insert(p.queues, 0, q), q
		}
	}
}

// Wakeups is what has happened since the last plan.
type Wakeups struct {
	Notified   []string // queues that may have new jobs
	SlotFreed  []string // queues of which an outcome was stored, which under limits frees a slot
	Everywhere bool     // any queue may have jobs, even behind its cursor
}

// Empty reports whether nothing has happened.
func (w Wakeups) Empty() bool { return len(w.Notified)+len(w.SlotFreed) == 0 && !w.Everywhere }

// Wake takes in what has happened.
func (p *Planner) Wake(w Wakeups, now time.Time) {
	for _, name := range w.Notified {
		q := p.byName[name]
		q.recheckAt = now
		q.recheck.Restart()
	}
	for _, name := range w.SlotFreed {
		if q := p.byName[name]; q != nil { // an unnamed queue may have been dropped
			q.mayHave = q.mayHave || q.fair
		}
	}
	if w.Everywhere {
		for _, q := range p.queues {
			q.cursor.rescanSoon()
			q.recheck.Restart()
			q.lookNow()
		}
	}
}

// Restart has every queue read from its head. Once AllEmpty, no job can have been missed.
func (p *Planner) Restart() {
	for _, q := range p.queues {
		q.cursor.restart()
		q.lookNow()
	}
}

// AllEmpty reports whether the latest look at each queue found no more jobs to start.
func (p *Planner) AllEmpty() bool {
	return !slices.ContainsFunc(p.queues, func(q *queue) bool { return q.mayHave })
}

// HeldBack lists the queues that limits left short of jobs. Their outcomes should be
// stored at once, since each frees a slot that is wanted.
func (p *Planner) HeldBack() (names []string) {
	for _, q := range p.queues {
		if q.fair && q.heldBack {
			names = append(names, q.name)
		}
	}
	return names
}

func (q *queue) lookNow() {
	q.fair = q.fair && q.mayHave // idle queues are polled together, in one plain claim
	q.mayHave, q.classifyAt = true, time.Time{}
}

// Plan is what to claim now. If that is nothing, Wait is how long until the next timer.
type Plan struct {
	Idle     []string             // queues to check for work; if there are any, nothing is claimed yet
	Plain    []model.ClaimRequest // for one statement
	Classify bool                 // that statement must look for grouped jobs
	Fair     []model.ClaimRequest // for a statement each
	// PlainFirst says that Plain's statement comes before those of Fair. The order matters
	// when connections are scarce, since the first statement may take them all.
	PlainFirst bool
	Wait       time.Duration
}

// Empty reports whether there is nothing to claim.
func (p Plan) Empty() bool { return len(p.Idle)+len(p.Plain)+len(p.Fair) == 0 }

// Plan decides what to claim. free says how many more jobs of a queue can start, and
// anyRunning whether waiting could free more workers.
func (p *Planner) Plan(now time.Time, free func(queue string) int, anyRunning bool) Plan {
	plan := Plan{Wait: p.runTimers(now).Sub(now)}
	// If checks are slower than the poll, another is always due. So claims take turns with them.
	idle := p.idleToCheck()
	if idle != nil && !p.justChecked {
		return Plan{Idle: idle}
	}
	if p.justChecked = false; idle != nil {
		plan.Wait = 0
	}
	var requests []model.ClaimRequest
	wanted, sharers, sharedTaken := 0, 0, 0
	workers, freeWorkers := 0, 0 // of the queues that may have jobs
	for _, q := range p.queues {
		if q.mayHave && q.unnamed {
			sharers++
		}
	}
	for _, q := range p.queues {
		if !q.mayHave || idle != nil && q.needsIdleCheck() {
			continue
		}
		available := free(q.name)
		workers, freeWorkers = workers+q.workers, freeWorkers+available
		// A queue with many workers or large jobs is claimed in parts, so that one part runs while the next is fetched.
		jobs := min(available, max(q.workers/2, p.fullClaim))
		if q.unnamed { // they split what is free evenly, and at least one each for as long as it lasts
			left := jobs - sharedTaken
			jobs, sharers = min(left, max(left/sharers, 1), q.limit), sharers-1
			if p.BatchSize > 0 {
				jobs = min(jobs, 1)
			}
			sharedTaken += max(jobs, 0)
		}
		if jobs > 0 {
			jobs = cmp.Or(p.BatchSize, min(jobs, q.limit))
			requests, wanted = append(requests, model.ClaimRequest{Queue: q.name, Jobs: jobs}), wanted+jobs
		}
	}
	worthWaiting := anyRunning && wanted < p.fullClaim && workers-freeWorkers > Stragglers(workers)
	if left := gather - now.Sub(p.claimedAt); wanted > 0 && worthWaiting && left > 0 {
		return Plan{Wait: left}
	}
	for _, r := range requests {
		q := p.byName[r.Queue]
		if q.classified = !q.classifyAt.After(now); q.classified {
			q.classifyAt = now.Add(classifyEvery)
		}
		r.From = q.cursor.startOfClaim(now, !q.fair && !q.classified && len(requests) > manyQueues)
		if q.fair {
			plan.Fair = append(plan.Fair, r)
		} else {
			plan.PlainFirst = plan.PlainFirst || len(plan.Fair) == 0
			plan.Plain, plan.Classify = append(plan.Plain, r), plan.Classify || q.classified
		}
		if q.unnamed {
			p.turns++
			q.lastTurn = p.turns
		}
	}
	if sharedTaken > 0 { // those that have had their turn go to the back
		slices.SortStableFunc(p.queues, func(a, b *queue) int { return cmp.Compare(a.lastTurn, b.lastTurn) })
	}
	return plan
}

// Stragglers is how many of a queue's workers a claim does not wait for. The last few may be on
// long jobs, and would add little to the claim anyway.
func Stragglers(workers int) int { return workers / 10 }

// runTimers marks the queues whose poll or recheck is due, and returns when the next is.
func (p *Planner) runTimers(now time.Time) (next time.Time) {
	polling := !p.pollAt.After(now)
	if polling {
		p.pollAt = now.Add(p.poll)
	}
	next = p.pollAt
	for _, q := range p.queues {
		at := q.recheckAt
		if !at.IsZero() && at.Before(p.pacedTo) {
			at = p.pacedTo
		}
		switch {
		case polling:
			q.lookNow()
		case at.IsZero() || q.mayHave:
		case !at.After(now):
			q.mayHave = true
		case at.Before(next):
			next = at
		}
	}
	return next
}
