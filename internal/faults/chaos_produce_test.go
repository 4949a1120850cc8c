//go:build faults

package faults

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

const (
	batchEvery = 120 * time.Millisecond
	maxMixed   = 100     // how many of a batch's jobs can be of any sort; the rest are bulk
	fanIn      = 50      // how many of a batch's jobs its summary waits for
	maxBacklog = 100_000 // so that jobs are worked while the faults come, and not afterwards
)

// order is a job that the producer is about to insert.
type order struct {
	script
	inTx, inBatch bool
	opts          []queue.InsertOption
}

func (o order) payload(batch int64) queue.Payload {
	if o.Batch = batch; o.inBatch {
		return queue.With(batched(o.script), o.opts...)
	} else if o.inTx {
		return queue.With(transactional(o.script), o.opts...)
	}
	return queue.With(plain(o.script), o.opts...)
}

// produce commits the plan's jobs, spread over its length, and rolls back a tenth
// as many. It alone inserts on the ordered queue, so ids there are in commit order.
func (c *client) produce(p plan, random *rand.Rand) error {
	interval := batchEvery * p.spacing()
	batches := int(p.length()/interval) + 1
	size := (p.jobs + batches - 1) / batches
	start := time.Now()
	for n := 0; n < batches; {
		time.Sleep(time.Until(start.Add(time.Duration(n) * interval)))
		if n%5 == 0 {
			if err := c.awaitRoom(); err != nil {
				return err
			}
		}
		orders, keep := drawBatch(random, size), random.IntN(11) > 0
		var (
			ids     []int64
			summary queue.Inserted
		)
		err := c.transact(func(tx pgx.Tx, batch int64) error {
			payloads := make([]queue.Payload, len(orders))
			for i, o := range orders {
				payloads[i] = o.payload(batch)
			}
			inserted, err := queue.InsertMany(c.ctx, tx, payloads)
			if err != nil {
				return err
			}
			ids = queue.IDs(inserted)
			if summary, err = queue.Insert(c.ctx, tx, plain{Batch: batch}, queue.AfterEnd(summarized(ids)...)); err == nil && !keep {
				time.Sleep(5 * time.Millisecond) // time for a pool to see what it must not
				return errRollback
			}
			return err
		})
		if errors.Is(err, errRollback) {
			c.rolledBack += len(orders) + 1
			continue
		} else if err != nil {
			return err
		}
		c.expect(expectation{state: queue.StateCompleted, after: summarized(ids)}, summary.ID)
		c.expect(expectation{state: queue.StateCompleted}, ids...)
		for i, o := range orders {
			if o.Doomed {
				c.expect(expectation{state: queue.StateFailed, alerts: 1}, ids[i])
			}
		}
		n++
	}
	return nil
}

// summarized returns the jobs that a batch's summary waits for. The last ones include those of other queues.
func summarized(ids []int64) []int64 { return slices.Clone(ids[max(len(ids)-fanIn, 0):]) }

// awaitRoom waits until the backlog is below its bound.
func (c *client) awaitRoom() error {
	for deadline := time.Now().Add(2 * patience); time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) {
		var backlog int
		err := c.persist(func() error { return c.db.QueryRow(c.ctx, countUnfinished).Scan(&backlog) })
		if err != nil || backlog < maxBacklog {
			return err
		}
	}
	return errors.New("the backlog does not shrink")
}

var onBulkQueue = []queue.InsertOption{queue.OnQueue("bulk")}

// drawBulk returns a job that is cheap to work. Such jobs have a queue of their own, since
// a claim stops at the first transactional job for which the pool has no connection.
func drawBulk(random *rand.Rand) order {
	o := order{opts: onBulkQueue, inBatch: random.IntN(20) == 0}
	switch n := random.IntN(1000); {
	case n < 5:
		o.Fails = 1
	case n < 15 && !o.inBatch:
		o.Sleep, o.Result = 200*time.Millisecond, true // long enough for a fault to catch
	}
	return o
}

// drawBatch returns size ordinary jobs, a burst for one limited queue, and a job to pull.
func drawBatch(random *rand.Rand, size int) (orders []order) {
	for range size - maxMixed {
		orders = append(orders, drawBulk(random))
	}
	for range min(size, maxMixed) {
		var o order
		switch n := random.IntN(1000); {
		case n < 30:
			o.inTx = true
		case n < 33:
			o.inTx, o.Sleep = true, 50*time.Millisecond // long enough for a fault to catch
		case n < 43:
			o.Sleep, o.Result = 200*time.Millisecond, true
		case n < 45:
			o.opts = []queue.InsertOption{queue.Delay(300 * time.Millisecond), queue.Priority(random.IntN(9) - 4)}
		case n < 145:
			o.inBatch = true
		case n < 150:
			o.inBatch, o.Sleep, o.Result = true, 50*time.Millisecond, true
		}
		switch n := random.IntN(1000); {
		case n < 15:
			o.Fails = 1 + random.IntN(2)
		case n < 20:
			o.Panics = 1
		case n < 22:
			o.Doomed = true
		}
		orders = append(orders, o)
	}

	limited := slices.Sorted(maps.Keys(chaosLimits))[random.IntN(len(chaosLimits))]
	for range 10 {
		orders = append(orders, order{
			script: script{Sleep: 5 * time.Millisecond, Result: true, Fails: random.IntN(10) / 9}, inTx: random.IntN(5) == 0,
			opts: []queue.InsertOption{queue.OnQueue(limited), queue.Group(fmt.Sprint("g", random.IntN(3)))},
		})
	}
	return append(orders, order{
		script: script{Sleep: 20 * time.Millisecond, Fails: random.IntN(10) / 9}, inTx: true,
		opts: []queue.InsertOption{queue.OnQueue("pulled")},
	})
}
