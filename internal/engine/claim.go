package engine

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// claimer claims jobs for a pool's free workers, and starts them. One goroutine runs it
// and owns its fields; only failures is read by others.
type claimer struct {
	*runtime
	failures   *conn.FailureLog
	runner     runner
	reconciler reconciler

	// all claims every kind. While transactional handlers have no connection to run on,
	// plain claims the other kinds. It is nil unless the pool has both sorts.
	all, plain *source
	ready      []*conn.HandlerConn // taken from the reserve for the current round
	claimed    []*Batch            // in the current round
	idleCheck  bool                // every queue is being read from its head, and no job has turned up yet

	headScans errgroup.Group
}

// source is a set of kinds to claim. Its cursors step over the jobs of other kinds, so
// each source needs a planner of its own.
type source struct {
	*pace.Planner
	kinds, txKinds []string
	headScan       chan *pace.HeadScan // gives the result of the scan that is running; nil if none is
}

func newClaimer(rt *runtime) *claimer {
	c := &claimer{runtime: rt, failures: conn.NewFailureLog("claim jobs", rt.Log), runner: runner{work: rt.Work}}
	c.all = &source{Planner: pace.NewPlanner(rt.Lease.Queues, rt.Poll), kinds: rt.Lease.Kinds, txKinds: rt.TxKinds}
	if plain := slices.DeleteFunc(slices.Clone(rt.Lease.Kinds), c.needsConn); len(plain) > 0 && len(rt.TxKinds) > 0 {
		c.plain = &source{Planner: pace.NewPlanner(rt.Lease.Queues, rt.Poll), kinds: plain}
	}
	return c
}

func (c *claimer) needsConn(kind string) bool {
	_, found := slices.BinarySearch(c.TxKinds, kind)
	return found
}

// run claims until stop ends or, once mayStop is true, until no job is running or due.
// Statements use ctx, so that stopping does not cut off a claim that is in flight.
func (c *claimer) run(ctx, stop context.Context, mayStop func() bool) {
	stop, cancel := context.WithCancel(stop)
	defer func() { cancel(); _ = c.headScans.Wait() }()
	for stop.Err() == nil {
		lease, live := c.lease.current()
		if !live {
			wait(stop, c.Poll, c.lease.revived)
			continue
		}
		if !c.idleCheck && mayStop() && c.idle() {
			c.idleCheck = true
			c.all.Restart()
		}

		pause, err := time.Duration(0), c.reconciler.reconcile(ctx, c.runtime, lease)
		if err == nil && stop.Err() == nil {
			pause, err = c.round(ctx, stop)
		}
		if err != nil {
			c.reconciler.needed = true
			if stop.Err() == nil {
				wait(stop, c.failures.Failed(err), nil)
			}
			continue
		}
		c.failures.Succeeded()
		if c.idleCheck && c.all.AllEmpty() {
			return
		}
		wait(stop, pause, c.inbox.arrived)
	}
}

// round makes the claims that are due. If there are none, it returns how long to wait.
func (c *claimer) round(ctx, stop context.Context) (pause time.Duration, err error) {
	wakeups, now := c.inbox.take(), time.Now()
	c.all.Wake(wakeups, now)
	if c.plain != nil {
		c.plain.Wake(wakeups, now)
	}
	if c.recorder.backlogged() {
		return c.Poll, nil
	}
	defer c.startClaimed()
	if len(c.TxKinds) == 0 {
		return c.claimFrom(ctx, stop, c.all)
	}

	pause = min(c.Poll, 50*time.Millisecond) // if a connection is on its way, it may prove slow
	if c.ready = c.reserve.Take(); len(c.ready) > 0 {
		taken := len(c.ready)
		pause, err = c.claimFrom(ctx, stop, c.all)
		c.reserve.PutBack(c.ready, taken-len(c.ready))
	}
	if err != nil || !c.reserve.Exhausted() {
		return pause, err
	}
	c.lease.reportShortage()
	if c.plain == nil {
		return pause, nil
	}
	c.startClaimed()
	plainPause, err := c.claimFrom(ctx, stop, c.plain)
	return min(pause, plainPause), err
}

func (c *claimer) startClaimed() {
	c.runner.start(c.claimed)
	c.claimed = c.claimed[:0]
}

// claimFrom makes one statement for all plain queues, and one for each queue that has
// limits or groups.
func (c *claimer) claimFrom(ctx, stop context.Context, src *source) (pause time.Duration, err error) {
	c.scanHead(stop, src)
	free := c.inFlight.freeWorkers
	if len(src.txKinds) == len(src.kinds) && len(src.kinds) > 0 {
		free = func(queue string) int { return min(c.inFlight.freeWorkers(queue), len(c.ready)) }
	}
	plan := src.Plan(time.Now(), free, c.inFlight.count() > 0)
	if plan.Empty() {
		return plan.Wait, nil
	}

	if plan.PlainFirst {
		if err := c.claimPlain(ctx, src, plan); err != nil {
			return 0, err
		}
	}
	for _, request := range plan.Fair {
		c.startClaimed() // jobs do not wait for the next statement
		claim, err := c.claim(ctx, src, func(ctx context.Context, db conn.Querier, who model.Claimer) (model.Claim, error) {
			return c.Schema.ClaimFair(ctx, db, who, request)
		})
		switch {
		case conn.IsLockTimeout(err): // a stalled claim elsewhere must not hold up our other queues
			src.Postpone(request.Queue, time.Now())
			c.idleCheck = false
		case err != nil:
			return 0, err
		default:
			src.ApplyFairClaim(request, &claim, time.Now())
			c.recorder.setUrgent(src.HeldBack())
		}
	}
	if len(plan.Plain) == 0 || plan.PlainFirst {
		return 0, nil
	}
	c.startClaimed()
	return 0, c.claimPlain(ctx, src, plan)
}

func (c *claimer) claimPlain(ctx context.Context, src *source, plan pace.Plan) error {
	claim, err := c.claim(ctx, src, func(ctx context.Context, db conn.Querier, who model.Claimer) (model.Claim, error) {
		return c.Schema.Claim(ctx, db, who, plan.Plain, plan.Classify)
	})
	if err == nil {
		src.ApplyClaim(plan.Plain, &claim, time.Now())
	}
	return err
}

// claim runs one statement, and makes a batch of each job that it returns.
func (c *claimer) claim(ctx context.Context, src *source, statement func(context.Context, conn.Querier, model.Claimer) (model.Claim, error)) (claim model.Claim, err error) {
	who := model.Claimer{
		Lease: c.reconciler.lease, Epoch: c.reconciler.epoch, Kinds: src.kinds, TxKinds: src.txKinds,
		Connections: len(c.ready), Horizon: 2 * c.Poll,
	}
	err = c.conns.Do(ctx, c.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		claim, err = statement(ctx, db, who)
		return err
	})
	if err != nil || len(claim.Jobs) == 0 {
		return claim, err
	}
	c.idleCheck = false
	handlers, first := context.WithoutCancel(ctx), len(c.claimed)
	for i, job := range claim.Jobs {
		b := c.newBatch(handlers, claim.Jobs[i:i+1:i+1])
		if c.needsConn(job.Info.Kind) {
			b.conn, c.ready = c.ready[0], c.ready[1:]
		}
		c.claimed = append(c.claimed, b)
	}
	c.inFlight.add(c.claimed[first:], who.Lease)
	return claim, nil
}

// scanHead takes in the result of the source's last scan from the head of a queue, and
// starts the next one if it is due.
func (c *claimer) scanHead(ctx context.Context, src *source) {
	if src.headScan != nil {
		select {
		case scan := <-src.headScan:
			src.ApplyHeadScan(scan, time.Now())
			src.headScan = nil
		default:
			return
		}
	}
	scan := src.NextHeadScan(time.Now())
	if scan == nil {
		return
	}
	result := make(chan *pace.HeadScan, 1)
	src.headScan = result
	c.headScans.Go(func() error {
		// A failure shows in the claims too. Here it only means that nothing was found.
		_ = c.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			began := time.Now()
			scan.Found, err = c.Schema.FindBehind(ctx, db, scan.Queue, src.kinds, scan.Behind)
			scan.Cost = time.Since(began)
			return err
		})
		result <- scan
		c.inbox.arrived.raise()
		return nil
	})
}
