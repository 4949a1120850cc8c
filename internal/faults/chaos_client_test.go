//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
)

// client is the application in a chaos run. It keeps, in memory, its own account
// of what it committed.
type client struct {
	t          *testing.T
	ctx        context.Context
	db         *pgxpool.Pool
	waiter     *queue.Waiter
	batches    atomic.Int64 // numbers its transactions
	rolledBack int          // jobs; only the producer counts them

	mu        sync.Mutex // guards the rest
	committed map[int64]bool
	want      map[int64]*expectation
	published []int64 // the batches that published an event
	told      map[string]int
	problems  []string // what it found wrong on the way
}

// expectation is what must become of a job.
type expectation struct {
	state  queue.State // deleted, if empty
	alerts int
	batch  int64 // of the payload that runs, if it may have been replaced

	followUps int
	after     []int64 // the jobs that must end before its script begins
	notBefore int64   // the earliest time for its script to begin
	neverRuns bool
}

func newClient(s *scene) *client {
	s.exec(`create table batch (n bigint primary key, committed boolean not null)`)
	return &client{
		t: s.t, ctx: s.t.Context(), db: s.db, waiter: queue.NewWaiter(s.db),
		committed: map[int64]bool{0: true}, // the library's own inserts: ticks, alerts and follow-ups
		want:      map[int64]*expectation{}, told: map[string]int{},
	}
}

var errRollback = errors.New("roll back")

// transact commits fn exactly once, whatever happens to the server, unless it
// fails for another reason. Each try has a batch number of its own.
func (c *client) transact(fn func(tx pgx.Tx, batch int64) error) error {
	return c.persist(func() error {
		batch := c.batches.Add(1)
		err := pgx.BeginFunc(c.ctx, c.db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(c.ctx, `insert into batch values ($1, true)`, batch); err != nil {
				return err
			}
			return fn(tx, batch)
		})
		committed := err == nil
		if isOutage(err) {
			// The commit may have happened. Whichever row gets there first decides.
			if err := c.persist(func() error {
				return c.db.QueryRow(c.ctx, `insert into batch values ($1, false)
					on conflict (n) do update set n = excluded.n returning committed`, batch).Scan(&committed)
			}); err != nil {
				return err
			}
		}
		if !committed {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.committed[batch] = true
		return nil
	})
}

func isOutage(err error) bool { return conn.IsOutage(err) || errors.Is(err, pgconn.ErrConnClosed) }

// persist repeats fn through an outage.
func (c *client) persist(fn func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := fn(); !isOutage(err) || time.Now().After(deadline) {
			return err
		}
	}
}

// expect notes what must become of jobs. They share the note, which saves memory in a long run.
func (c *client) expect(e expectation, ids ...int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		c.want[id] = &e
	}
}

// jobs counts those that it has committed.
func (c *client) jobs() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.want)
}

// report logs an error at once, and keeps it as a violation. The run goes on, so that it is still audited.
func (c *client) report(during string, err error) {
	if err == nil {
		return
	}
	problem := fmt.Sprintf("%s: %v", during, err)
	c.t.Log("violation:", problem)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.problems = append(c.problems, problem)
}

// insert commits one job, which must end in state.
func (c *client) insert(p queue.Payload, state queue.State, opts ...queue.InsertOption) (int64, error) {
	return c.insertExpecting(p, expectation{state: state}, opts...)
}

func (c *client) insertExpecting(p queue.Payload, e expectation, opts ...queue.InsertOption) (int64, error) {
	var in queue.Inserted
	err := c.transact(func(tx pgx.Tx, _ int64) (err error) {
		in, err = queue.Insert(c.ctx, tx, p, opts...)
		return err
	})
	if err == nil {
		c.expect(e, in.ID)
	}
	return in.ID, err
}

// steer commits Cancel, Retry or Delete.
func (c *client) steer(action func(context.Context, queue.DB, int64) error, id int64) error {
	return c.transact(func(tx pgx.Tx, _ int64) error { return action(c.ctx, tx, id) })
}

func (c *client) get(id int64) (job *queue.Info, err error) {
	err = c.persist(func() (err error) { job, err = queue.Get(c.ctx, c.db, id); return err })
	return job, err
}

// wait requires the job to end in state.
func (c *client) wait(id int64, state queue.State) (*queue.Info, error) {
	// In a long run it may queue behind a backlog.
	ctx, cancel := context.WithTimeout(c.ctx, 3*patience)
	defer cancel()
	job, err := c.waiter.Wait(ctx, id)
	if err == nil && job.State != state {
		err = fmt.Errorf("job %d ended as %s, not %s", id, job.State, state)
	}
	return job, err
}
