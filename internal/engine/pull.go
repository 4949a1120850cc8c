package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// Pull takes jobs without a running pool. From its claim on, a batch is handled by the same parts as
// in a pool: the lease, the supervision of its handler, its transaction and the recorder.
//
// Only the claimer is left out. That shares workers and connections among queues, and keeps cursors from
// one claim to the next. A pull has one queue, one worker and one connection, which it borrows from the
// application, and it lasts for one call.
type Pull struct {
	*runtime
	Queue string
	Max   int // of jobs
	// Waited says that Run found no job at first, and had to wait for one.
	Waited bool
}

// NewPull prepares a pull. The caller must set its fields, and call Run once.
func NewPull(app *pgxpool.Pool, s *Settings) (*Pull, error) {
	rt, err := newRuntime(app, s)
	return &Pull{runtime: rt}, err
}

// Run works the jobs that are due, and returns how many. With await, it first waits for one.
func (p *Pull) Run(ctx context.Context, await bool) (int, error) {
	defer p.conns.Close()
	n, next, err := p.takeDue(ctx)
	if n > 0 || err != nil || !await {
		return n, err
	}
	p.Waited = true

	listening, stop := context.WithCancel(ctx)
	var listener sync.WaitGroup
	listener.Go(func() { p.conns.Listen(listening, p.Schema.Channel(), p.inbox.notify) })
	defer func() { stop(); listener.Wait() }()

	var recheck pace.Recheck
	for n == 0 && err == nil {
		pause, _ := recheck.Next(p.Poll)
		if !wait(ctx, min(next, pause), p.inbox.arrived) {
			return 0, ctx.Err()
		}
		if !p.inbox.take().Empty() {
			recheck.Restart()
		}
		n, next, err = p.takeDue(ctx)
	}
	return n, err
}

// takeDue works up to Max of the jobs that are due. If there are none, next is when to look again.
//
// A claim stops short at a job that must run in a smaller batch. The rest are claimed only once
// that batch has run, because a job is claimed only when its handler can begin.
func (p *Pull) takeDue(ctx context.Context) (n int, next time.Duration, err error) {
	for {
		claim, err := p.takeBatch(ctx, p.Max-n)
		n += len(claim.Jobs)
		switch {
		case err != nil && n > 0 && len(claim.Jobs) == 0 && ctx.Err() != nil:
			return n, 0, nil //nolint:nilerr // the caller's context ended between two batches
		case err == nil && claim.Truncated && n < p.Max:
			continue
		case claim.Next.IsZero():
			return n, p.Poll, err
		default:
			return n, claim.Next.Sub(claim.Now), err
		}
	}
}

// takeBatch makes one claim, and works its jobs under a lease of their own.
func (p *Pull) takeBatch(ctx context.Context, jobs int) (claim model.Claim, err error) {
	borrowed, err := p.conns.Borrow(ctx)
	if err != nil {
		return claim, err
	}
	defer borrowed.Release()
	do := func(ctx context.Context, timeout time.Duration, fn conn.Call) error {
		if !borrowed.Usable() {
			return p.conns.Do(ctx, timeout, fn)
		}
		return borrowed.Do(ctx, timeout, fn)
	}
	if err := cmp.Or(p.upkeep(ctx, borrowed), ctx.Err()); err != nil {
		return claim, err
	}

	// Once jobs may have been claimed, the caller's context must not stop the bookkeeping.
	own := context.WithoutCancel(ctx)
	if claim, err = p.claim(own, do, jobs); err != nil || len(claim.Jobs) == 0 {
		return claim, err
	}
	b := p.newBatch(ctx, slices.SortedFunc(slices.Values(claim.Jobs), model.CompareClaimed))
	b.conn = borrowed
	lease, _ := p.lease.current()
	p.inFlight.add([]*Batch{b}, lease)

	alive, stop := context.WithCancel(own)
	var loops, handler sync.WaitGroup
	loops.Go(func() { p.lease.keep(alive, func() {}) })
	loops.Go(func() { p.inFlight.supervise(alive) })
	handler.Go(func() { p.Work(b) })
	for p.inFlight.count() > 0 { // until it has returned, or been abandoned
		<-p.inFlight.emptied
	}
	err = p.recorder.flush(own, do)
	stop()
	loops.Wait()
	_ = p.lease.leave(own, do, err == nil) // a lease that stays behind expires
	handler.Wait()                         // even an abandoned one, which may be using the caller's variables
	return claim, err
}

// upkeep checks the schema and, since there may be no pool anywhere, does a share of the
// upkeep. The borrowed connection remembers when, so that a loop of pulls does it only as
// often as a pool would.
func (p *Pull) upkeep(ctx context.Context, borrowed *conn.HandlerConn) error {
	memory, key := borrowed.Conn().PgConn().CustomData(), "queue.upkeep:"+p.Schema.Name
	if last, _ := memory[key].(time.Time); time.Since(last) < p.upkeepInterval() {
		return nil
	}
	var more bool
	err := borrowed.Do(ctx, p.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) error {
		if err := p.Schema.Check(ctx, db); err != nil {
			return err
		}
		found, err := p.Schema.Upkeep(ctx, db, 0, nil, time.Time{})
		more = found.More
		return err
	})
	if conn.IsLockTimeout(err) { // the upkeep can wait for its next turn, and the claim may not need that lock
		err = nil
	}
	if err == nil && !more {
		memory[key] = time.Now()
	}
	return err
}

func (p *Pull) claim(ctx context.Context, do doFunc, jobs int) (claim model.Claim, err error) {
	id, sent := newLeaseID(), time.Now()
	err = do(ctx, p.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		claim, err = p.Schema.Pull(ctx, db, id, p.Lease, p.Queue, jobs, p.Poll)
		return err
	})
	switch {
	case conn.IsLockTimeout(err): // the queue is busy with another claim
		return model.Claim{}, nil
	case conn.IsAboutSession(err): // the claim may have committed all the same
		p.lease.renewed(id, sent)
		_ = p.lease.leave(ctx, do, false)
		return model.Claim{}, err
	case err != nil:
		return model.Claim{}, err
	case len(claim.Jobs) > 0:
		p.lease.renewed(id, sent)
	}
	return claim, nil
}
