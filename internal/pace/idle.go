package pace

import (
	"slices"
	"time"
)

// When more than manyIdleQueues idle queues are to be looked at, one cheap statement first finds
// which of them have work, and only those are claimed from.
const manyIdleQueues = 16

// needsIdleCheck reports whether the queue is one for that statement. The statement has no
// cursor, so it is not used for a queue whose head is slow to read.
func (q *queue) needsIdleCheck() bool {
	return q.mayHave && !q.active && !q.fair && q.cursor.headScan().cost <= slowHeadScan
}

// idleToCheck returns those queues, or nil if there are too few.
func (p *Planner) idleToCheck() (names []string) {
	for _, q := range p.queues {
		if q.needsIdleCheck() {
			names = append(names, q.name)
		}
	}
	if len(names) <= manyIdleQueues {
		return nil
	}
	return names
}

// ApplyIdleCheck takes in which of the queues of Plan.Idle have work.
func (p *Planner) ApplyIdleCheck(checked, withWork []string, now time.Time) {
	p.justChecked = true
	slices.Sort(withWork)
	for _, name := range checked {
		q := p.byName[name]
		if _, q.active = slices.BinarySearch(withWork, name); !q.active {
			q.mayHave = false
			q.recheckLater(now, p.poll)
		}
	}
}
