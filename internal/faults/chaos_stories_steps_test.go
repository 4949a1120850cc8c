//go:build faults

package faults

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// newWorkflow inserts a job to be joined, and returns a workflow that joins it and awaits a new signal.
func (c *client) newWorkflow() (workflow, error) {
	joined, err := c.insert(plain{}, queue.StateCompleted, urgent, queue.Delay(300*time.Millisecond))
	return workflow{Text: c.newKey(), Join: joined}, err
}

func (c *client) signal(w workflow) error {
	return c.transact(func(tx pgx.Tx, _ int64) error { return queue.Signal(c.ctx, tx, w.Text, w.Text) })
}

// awaitSuspended waits for a workflow that has no dependencies, and whose signal has not been sent.
func (c *client) awaitSuspended(id int64) error {
	for deadline := time.Now().Add(3 * patience); ; time.Sleep(100 * time.Millisecond) {
		job, err := c.get(id)
		switch {
		case err != nil || job.State == queue.StateBlocked:
			return err
		case job.State.Finished() || time.Now().After(deadline):
			return fmt.Errorf("job %d is %s, and was never seen suspended", id, job.State)
		}
	}
}

// steps sends a workflow's signal at about the time when it begins to wait. The workflow then fails
// once, so that a further run passes over all of its steps.
func (c *client) steps(pause func()) error {
	w, err := c.newWorkflow()
	if err != nil {
		return err
	}
	w.Fails = 1
	if _, err = c.insertExpecting(w, expectation{state: queue.StateCompleted, after: []int64{w.Join}}, urgent); err != nil {
		return err
	}
	pause()
	pause()
	return c.signal(w)
}

// cancelledSteps cancels two workflows that have been suspended, and then sends their signal. One must
// stay cancelled, as must its dependants. The other is retried, and must keep its finished steps.
func (c *client) cancelledSteps(pause func()) error {
	w, err := c.newWorkflow()
	if err != nil {
		return err
	}
	dropped, err := c.insertExpecting(w, expectation{state: queue.StateCancelled, neverRuns: true}, urgent)
	if err != nil {
		return err
	}
	retried, err := c.insertExpecting(w, expectation{state: queue.StateCompleted, after: []int64{w.Join}}, urgent, queue.Unique(c.newKey()))
	if err != nil {
		return err
	}
	if err := c.insertCancelledChain(dropped); err != nil {
		return err
	}
	for _, id := range []int64{dropped, retried} {
		if err := c.awaitSuspended(id); err != nil {
			return err
		}
		pause() // so that the cancel may also meet it as it wakes from its sleep
		if err := c.steer(queue.Cancel, id); err != nil {
			return err
		}
		if _, err := c.wait(id, queue.StateCancelled); err != nil {
			return err
		}
	}
	if err := c.signal(w); err != nil {
		return err
	}
	return c.steer(queue.Retry, retried)
}

// insertWithKey commits a workflow, and requires it to be a duplicate of holder or, if that is 0, of no job.
func (c *client) insertWithKey(w workflow, holder int64, after []int64, opts ...queue.InsertOption) (int64, error) {
	var in queue.Inserted
	err := c.transact(func(tx pgx.Tx, batch int64) (err error) {
		w.Batch = batch
		in, err = queue.Insert(c.ctx, tx, queue.With(w, urgent), opts...)
		return err
	})
	if err != nil {
		return 0, err
	}
	if !in.Duplicate {
		c.expect(expectation{state: queue.StateCompleted, batch: w.Batch, after: append(after, w.Join)}, in.ID)
	}
	if in.Duplicate != (holder != 0) || in.Duplicate && in.ID != holder {
		return 0, fmt.Errorf("an insert returned %+v, though the holder of its key was %d", in, holder)
	}
	return in.ID, nil
}

// uniqueSteps has a workflow with a dependency and a dependant. It must hold its key
// while it is blocked, running or suspended, and free it when it completes.
func (c *client) uniqueSteps(pause func()) error {
	w, err := c.newWorkflow()
	if err != nil {
		return err
	}
	dependency, err := c.insert(transactional{Sleep: 50 * time.Millisecond, Fails: 1}, queue.StateCompleted, urgent)
	if err != nil {
		return err
	}
	key := queue.Unique(c.newKey())
	holder, err := c.insertWithKey(w, 0, []int64{dependency}, key, queue.After(dependency))
	if err != nil {
		return err
	}
	dependant, err := c.insertExpecting(batched{}, expectation{state: queue.StateCompleted, after: []int64{holder}}, urgent, queue.After(holder))
	if err != nil {
		return err
	}
	for range 3 {
		pause()
		if _, err := c.insertWithKey(w, holder, nil, key); err != nil {
			return err
		}
	}
	if err := c.signal(w); err != nil {
		return err
	}
	if _, err := c.wait(dependant, queue.StateCompleted); err != nil {
		return err
	}
	_, err = c.insertWithKey(w, 0, nil, key) // its signal has come before its wait
	return err
}

// debouncedSteps gives a suspended workflow a successor, which must wait until the first has ended.
func (c *client) debouncedSteps(pause func()) error {
	w, err := c.newWorkflow()
	if err != nil {
		return err
	}
	w.Result = true
	key := queue.Debounce(c.newKey(), 0)
	first, err := c.insertWithKey(w, 0, nil, key)
	if err != nil {
		return err
	}
	if err := c.awaitSuspended(first); err != nil {
		return err
	}
	if _, err := c.insertWithKey(w, 0, []int64{first}, key); err != nil {
		return err
	}
	pause()
	return c.signal(w)
}
