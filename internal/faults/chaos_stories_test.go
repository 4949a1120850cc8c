//go:build faults

package faults

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// story is a few steps with one feature, which a client goes through again and
// again while the faults come. It returns what it finds wrong on the way, and
// leaves expectations for the audit.
type story struct {
	name string
	tell func(c *client, pause func()) error
}

var stories = []story{
	{"Unique", (*client).unique},
	{"UniqueFor", (*client).uniqueFor},
	{"Debounce", (*client).debounce},
	{"result", (*client).result},
	{"Cancel", (*client).cancel},
	{"Retry", (*client).retry},
	{"Delete", (*client).delete},
	{"Pause", (*client).pause},
	{"Publish", (*client).publish},
	{"After", (*client).after},
	{"Before", (*client).before},
	{"OnFailure", (*client).onFailure},
	{"expired dependency", (*client).expiredDependency},
	{"deleted dependency", (*client).deletedDependency},
	{"steps", (*client).steps},
	{"cancelled steps", (*client).cancelledSteps},
	{"Unique steps", (*client).uniqueSteps},
	{"Debounce steps", (*client).debouncedSteps},
}

// urgent puts a story's job ahead of any backlog.
var urgent = queue.Priority(4)

// retell tells a story at least once, and until the run has finished.
func (c *client) retell(s story, rest time.Duration, random *rand.Rand, finished *atomic.Bool) error {
	pause := func() { time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond) }
	for again := true; again; again = !finished.Load() {
		if err := s.tell(c, pause); err != nil {
			return err
		}
		c.mu.Lock()
		c.told[s.name]++
		c.mu.Unlock()
		pause()
		time.Sleep(rest)
	}
	return nil
}

// keyed is an insert with a unique key.
type keyed struct {
	queue.Inserted
	batch int64
	after time.Time // when the call returned
}

// insertKeyed inserts with one key several times. A duplicate must name the latest
// job; for each insert that was none, allowed is given that job as it is afterwards.
func (c *client) insertKeyed(key queue.InsertOption, work script, pause func(), allowed func(earlier *queue.Info, in keyed) bool, duplicate func(keyed)) error {
	var latest int64
	for range 5 {
		var in keyed
		if err := c.transact(func(tx pgx.Tx, batch int64) (err error) {
			in.batch, work.Batch = batch, batch
			in.Inserted, err = queue.Insert(c.ctx, tx, transactional(work), key, urgent)
			in.after = time.Now()
			return err
		}); err != nil {
			return err
		}
		switch {
		case in.Duplicate && in.ID != latest:
			return fmt.Errorf("a duplicate of job %d was reported as one of job %d", latest, in.ID)
		case in.Duplicate:
			duplicate(in)
		default:
			c.expect(expectation{state: queue.StateCompleted, batch: in.batch}, in.ID)
			if latest != 0 {
				earlier, err := c.get(latest)
				if err != nil {
					return err
				}
				if !allowed(earlier, in) {
					return fmt.Errorf("job %d was inserted by %v beside its twin %+v", in.ID, in.after, earlier)
				}
			}
			latest = in.ID
		}
		pause()
	}
	return nil
}

func (c *client) newKey() string { return fmt.Sprint(c.batches.Add(1)) }

func (c *client) unique(pause func()) error {
	return c.insertKeyed(queue.Unique(c.newKey()), script{Sleep: 50 * time.Millisecond}, pause, func(earlier *queue.Info, in keyed) bool {
		return earlier.State.Finished() && earlier.FinishedAt.Before(in.after)
	}, func(keyed) {})
}

func (c *client) uniqueFor(pause func()) error {
	const period = 250 * time.Millisecond
	return c.insertKeyed(queue.UniqueFor(c.newKey(), period), script{Sleep: 50 * time.Millisecond}, pause, func(earlier *queue.Info, in keyed) bool {
		return in.after.Sub(earlier.CreatedAt) >= period
	}, func(keyed) {})
}

// debounce inserts jobs that are slow and fail once, so that a key's next job often comes
// while the last one runs or waits for its retry.
func (c *client) debounce(pause func()) error {
	work := script{Sleep: 150 * time.Millisecond, Result: true, Fails: 1}
	return c.insertKeyed(queue.Debounce(c.newKey(), 100*time.Millisecond), work, pause, func(earlier *queue.Info, _ keyed) bool {
		return !earlier.StartedAt.IsZero()
	}, func(in keyed) {
		c.expect(expectation{state: queue.StateCompleted, batch: in.batch}, in.ID)
	})
}

func (c *client) result(func()) error {
	id, err := c.insert(plain{Sleep: 50 * time.Millisecond, Progress: true, Result: true, Fails: 1}, queue.StateCompleted, urgent)
	if err != nil {
		return err
	}
	job, err := c.wait(id, queue.StateCompleted)
	if err != nil {
		return err
	}
	var progress, result string
	if err := errors.Join(job.DecodeProgress(&progress), job.DecodeResult(&result)); err != nil {
		return err
	}
	if last := runName(job.StartedAt.UnixMicro()); progress != last || result != last {
		return fmt.Errorf("job %d was last claimed by %s, but has the progress of %s and the result of %s", id, last, progress, result)
	}
	return nil
}

// cancel stops a job that would never end by itself, before it starts or after.
func (c *client) cancel(pause func()) error {
	id, err := c.insert(plain{Hold: true}, queue.StateCancelled, urgent, queue.Delay(50*time.Millisecond))
	if err != nil {
		return err
	}
	pause()
	if err := c.steer(queue.Cancel, id); err != nil {
		return err
	}
	_, err = c.wait(id, queue.StateCancelled)
	return err
}

// retry brings a job back from cancelled, and then from failed.
func (c *client) retry(pause func()) error {
	id, err := c.insert(transactional{Doomed: true}, queue.StateFailed, urgent, queue.Delay(never))
	if err == nil {
		err = c.steer(queue.Cancel, id)
	}
	for range 2 {
		if pause(); err == nil {
			err = c.steer(queue.Retry, id)
		}
		if err == nil {
			_, err = c.wait(id, queue.StateFailed)
		}
	}
	c.expect(expectation{state: queue.StateFailed, alerts: 2}, id)
	return err
}

// delete races the job's start.
func (c *client) delete(pause func()) error {
	id, err := c.insert(plain{Sleep: 50 * time.Millisecond}, queue.StateCompleted, urgent, queue.Delay(100*time.Millisecond))
	if err != nil {
		return err
	}
	pause()
	if err = c.steer(queue.Delete, id); errors.Is(err, queue.ErrWrongState) {
		return nil
	}
	c.expect(expectation{}, id)
	return err
}

func (c *client) pause(pause func()) error {
	if err := c.transact(func(tx pgx.Tx, _ int64) error { return queue.Pause(c.ctx, tx, "paused") }); err != nil {
		return err
	}
	id, err := c.insert(plain{}, queue.StateCompleted, queue.OnQueue("paused"))
	if err != nil {
		return err
	}
	pause()
	resumed := time.Now()
	if err := c.transact(func(tx pgx.Tx, _ int64) error { return queue.Resume(c.ctx, tx, "paused") }); err != nil {
		return err
	}
	job, err := c.wait(id, queue.StateCompleted)
	if err == nil && job.FinishedAt.Before(resumed) {
		err = fmt.Errorf("job %d ran on a paused queue", id)
	}
	return err
}

// publish commits one event, and rolls another back.
func (c *client) publish(func()) error {
	var (
		jobs      []queue.Inserted
		published int64
	)
	for _, end := range []error{errRollback, nil} {
		err := c.transact(func(tx pgx.Tx, batch int64) (err error) {
			published = batch
			jobs, err = queue.Publish(c.ctx, tx, announced{Batch: batch, Sleep: 10 * time.Millisecond, Fails: int(batch % 2)}, urgent)
			return cmp.Or(err, end)
		})
		if !errors.Is(err, end) {
			return err
		}
	}
	c.expect(expectation{state: queue.StateCompleted}, queue.IDs(jobs)...)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.published = append(c.published, published)
	return nil
}
