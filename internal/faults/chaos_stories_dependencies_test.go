//go:build faults

package faults

import (
	"errors"
	"time"

	"github.com/queue/queue"
)

// after inserts a job while its dependencies, one for each sort of handler, are ending.
func (c *client) after(pause func()) error {
	const work = 50 * time.Millisecond
	var ids []int64
	for _, p := range []queue.Payload{plain{Sleep: work, Fails: 1}, transactional{Sleep: work}, batched{}} {
		id, err := c.insert(p, queue.StateCompleted, urgent)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	pause()
	_, err := c.insertExpecting(transactional{}, expectation{state: queue.StateCompleted, after: ids}, urgent, queue.After(ids...))
	return err
}

// before adds a job to a batch at about the time when the batch's only other job ends.
func (c *client) before(pause func()) error {
	first, err := c.insert(plain{Sleep: 150 * time.Millisecond}, queue.StateCompleted, urgent)
	if err != nil {
		return err
	}
	want := expectation{state: queue.StateCompleted, after: []int64{first}}
	summary, err := c.insertExpecting(transactional{}, want, urgent, queue.AfterEnd(first))
	if err != nil {
		return err
	}
	pause()
	added, err := c.insert(plain{Sleep: 50 * time.Millisecond, Fails: 1}, queue.StateCompleted, urgent, queue.Before(summary))
	if errors.Is(err, queue.ErrWrongState) { // the summary has been released
		return nil
	} else if err != nil {
		return err
	}
	want.after = []int64{first, added}
	c.expect(want, summary)
	return nil
}

// onFailure fails a job that has a follow-up and two dependants. One accepts any end. The other
// stays blocked until a second dependency is cancelled.
func (c *client) onFailure(pause func()) error {
	doomed, err := c.insertExpecting(transactional{Sleep: 50 * time.Millisecond, Doomed: true},
		expectation{state: queue.StateFailed, alerts: 1, followUps: 1}, urgent, queue.OnFailure(transactional{}))
	if err != nil {
		return err
	}
	distant, err := c.insert(plain{}, queue.StateCancelled, queue.Delay(never))
	if err != nil {
		return err
	}
	pause()
	_, err = c.insertExpecting(plain{}, expectation{state: queue.StateCancelled, neverRuns: true}, urgent, queue.After(distant, doomed))
	if err != nil {
		return err
	}
	_, err = c.insertExpecting(plain{}, expectation{state: queue.StateCompleted, after: []int64{doomed}}, urgent, queue.AfterEnd(doomed))
	if err != nil {
		return err
	}
	pause()
	return c.steer(queue.Cancel, distant)
}

// expiredDependency inserts dependants at about the time when their dependency expires.
func (c *client) expiredDependency(pause func()) error {
	expiring, err := c.insertExpecting(plain{}, expectation{state: queue.StateCancelled, followUps: 1, neverRuns: true},
		queue.OnQueue("unworked"), queue.Expires(100*time.Millisecond), queue.OnFailure(transactional{}))
	if err != nil {
		return err
	}
	pause()
	if err := c.insertCancelledChain(expiring); err != nil {
		return err
	}
	last, err := c.insertExpecting(transactional{}, expectation{state: queue.StateCompleted, after: []int64{expiring}}, urgent, queue.AfterEnd(expiring))
	if err == nil {
		_, err = c.wait(last, queue.StateCompleted)
	}
	return err
}

// deletedDependency deletes a job that has dependants of both sorts.
func (c *client) deletedDependency(pause func()) error {
	deleted, err := c.insertExpecting(plain{}, expectation{neverRuns: true}, queue.Delay(never))
	if err != nil {
		return err
	}
	if err := c.insertCancelledChain(deleted); err != nil {
		return err
	}
	last, err := c.insert(transactional{}, queue.StateCompleted, urgent, queue.AfterEnd(deleted))
	if err != nil {
		return err
	}
	pause()
	c.expect(expectation{state: queue.StateCompleted, notBefore: time.Now().UnixMicro()}, last)
	if err = c.steer(queue.Delete, deleted); err == nil {
		_, err = c.wait(last, queue.StateCompleted)
	}
	return err
}

// insertCancelledChain inserts a dependant of a job that will not complete, and a dependant of that one.
// Each has a unique key, which its cancellation must free.
func (c *client) insertCancelledChain(id int64) (err error) {
	for i := 0; i < 2 && err == nil; i++ {
		id, err = c.insertExpecting(plain{}, expectation{state: queue.StateCancelled, neverRuns: true}, urgent, queue.After(id), queue.Unique(c.newKey()))
	}
	return err
}
