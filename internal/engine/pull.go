package engine

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
)

// Pull takes the jobs of one claim without a running pool. It runs them with a pool's parts,
// but on a connection that it borrows from the application, and one batch at a time.
type Pull struct {
	*runtime
	Queue string
	// Split divides the claimed jobs into batches, in the order in which to run them.
	Split func([]*model.Claimed) [][]*model.Claimed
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
	n, next, err := p.try(ctx)
	if n > 0 || err != nil || !await {
		return n, err
	}
	p.Waited = true

	listening, stop := context.WithCancel(ctx)
	var listener errgroup.Group
	listener.Go(func() error { p.conns.Listen(listening, p.Schema.Channel(), p.inbox.notify); return nil })
	defer func() { stop(); _ = listener.Wait() }()

	// Not every insert sends a notification, so after one it looks again a few times, as a pool does.
	for recheck := p.Poll; wait(ctx, min(next, recheck), p.inbox.arrived); {
		if recheck = min(4*recheck, p.Poll); !p.inbox.take().Empty() {
			recheck = 2 * time.Millisecond
		}
		if n, next, err = p.try(ctx); n > 0 || err != nil {
			return n, err
		}
	}
	return 0, ctx.Err()
}

// try makes one claim and works its jobs. If there are none, next is when to look again.
func (p *Pull) try(ctx context.Context) (n int, next time.Duration, err error) {
	borrowed, err := p.conns.Borrow(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer borrowed.Release()
	do := func(ctx context.Context, timeout time.Duration, fn conn.Call) error {
		if !borrowed.Usable() {
			return p.conns.Do(ctx, timeout, fn)
		}
		return borrowed.Do(ctx, timeout, fn)
	}
	if err := p.upkeep(ctx, borrowed); err != nil {
		return 0, 0, err
	}

	// Once jobs may have been claimed, the caller's context must not stop the bookkeeping.
	own := context.WithoutCancel(ctx)
	claim, err := p.claim(own, ctx, do)
	if err != nil || len(claim.Jobs) == 0 {
		if claim.Next.IsZero() {
			return 0, p.Poll, err
		}
		return 0, claim.Next.Sub(claim.Now), err
	}

	alive, stop := context.WithCancel(own)
	var loops, handlers errgroup.Group
	loops.Go(func() error { p.lease.keep(alive, func() {}); return nil })
	loops.Go(func() error { p.inFlight.supervise(alive); return nil })
	p.execute(ctx, claim.Jobs, borrowed, &handlers)
	err = p.recorder.flush(own, do)
	stop()
	_ = loops.Wait()
	_ = p.lease.leave(own, do, err == nil) // a lease that stays behind expires
	_ = handlers.Wait()                    // even for an abandoned one, which may be using the caller's variables
	return len(claim.Jobs), 0, err
}

// upkeep checks the schema and, since there may be no pool anywhere, does a share of the
// upkeep. The borrowed connection remembers when, so that a loop of pulls does it only as
// often as a pool would.
func (p *Pull) upkeep(ctx context.Context, borrowed *conn.HandlerConn) error {
	memory, key := borrowed.Conn().PgConn().CustomData(), "queue.upkeep:"+p.Schema.Name
	if last, _ := memory[key].(time.Time); time.Since(last) < p.upkeepInterval() {
		return nil
	}
	return borrowed.Do(ctx, p.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) error {
		if err := p.Schema.Check(ctx, db); err != nil {
			return err
		}
		found, err := p.Schema.Upkeep(ctx, db, 0, nil, time.Time{})
		if err == nil && !found.More {
			memory[key] = time.Now()
		}
		return err
	})
}

// claim uses ctx for its statements, and makes no further one once stop has ended.
func (p *Pull) claim(ctx, stop context.Context, do doFunc) (claim model.Claim, err error) {
	for again := true; again && stop.Err() == nil; again = claim.Truncated {
		id, sent := newLeaseID(), time.Now()
		err = do(ctx, p.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
			claim, err = p.Schema.Pull(ctx, db, id, p.Lease, p.Queue, p.Poll)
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
			return claim, nil
		}
	}
	return claim, stop.Err()
}

// execute runs the jobs on a goroutine of handlers, and returns once every batch has ended.
// If one is abandoned, those behind it cannot run, and get their attempts back.
func (p *Pull) execute(ctx context.Context, jobs []*model.Claimed, borrowed *conn.HandlerConn, handlers *errgroup.Group) {
	var batches []*Batch
	for _, jobs := range p.Split(jobs) {
		batches = append(batches, p.newBatch(ctx, jobs))
	}
	lease, _ := p.lease.current()
	p.inFlight.add(batches, lease)
	defer p.inFlight.abandonAll()

	for _, b := range batches {
		if !borrowed.Usable() { // the last handler broke it, or kept hold of it
			borrowed.Release()
			var err error
			if borrowed, err = p.conns.Borrow(ctx); err != nil {
				return
			}
			defer borrowed.Release()
		}
		b.conn = borrowed
		returned := make(chan struct{})
		handlers.Go(func() error { defer close(returned); p.Work(b); return nil })
		select {
		case <-returned:
		case <-p.inFlight.abandoned:
			return
		}
	}
}
