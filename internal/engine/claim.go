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
// and owns its fields; only failures and sqlReserves are read by others.
type claimer struct {
	*runtime
	failures   *conn.FailureLog
	runner     runner
	reconciler reconciler

	sources       []*source
	withoutConn   *source // stands in while transactional handlers have no connection; may be nil
	noLinger      bool    // take the jobs of batch handlers as soon as they are due
	mayBeFinished bool    // every queue is being read from its head, and no job has turned up yet
	turnsResetAt  time.Time

	ready   []*conn.HandlerConn // taken from the reserve for the current round
	claimed []*Batch            // and not yet started

	sqlReserves []*conn.SQLReserve
	unnamed     unnamedQueues
	headScans   errgroup.Group
}

func newClaimer(rt *runtime) *claimer {
	c := &claimer{runtime: rt, failures: conn.NewFailureLog("claim jobs", rt.Log), runner: runner{work: rt.Work}}
	c.sources, c.withoutConn = newSources(rt)
	for _, src := range c.sources {
		if src.sql != nil {
			c.sqlReserves = append(c.sqlReserves, src.sql)
		}
	}
	return c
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
		if !c.mayBeFinished && mayStop() && c.idle() {
			c.mayBeFinished, c.unnamed.searchAt = true, time.Time{}
			for _, src := range c.sources {
				src.Restart()
			}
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
		if c.mayBeFinished && !slices.ContainsFunc(c.sources, func(src *source) bool { return !src.AllEmpty() }) {
			return
		}
		wait(stop, pause, c.inbox.arrived)
	}
}

// round makes the claims that are due. If there are none, it returns how long to wait.
func (c *claimer) round(ctx, stop context.Context) (pause time.Duration, err error) {
	if err := c.applyWakeups(ctx); err != nil {
		return 0, err
	}
	if c.recorder.backlogged() {
		return c.Poll, nil
	}
	defer c.startClaimed()

	// A job is claimed only when its handler can begin, so connections are taken first.
	pause, c.ready = c.untilSearch(), c.reserve.Take()
	taken := len(c.ready)
	for i := 0; i < len(c.sources) && err == nil; i++ {
		next := 50 * time.Millisecond // a connection that is on its way may prove slow
		if src := c.sources[i]; src.sql != nil {
			next, err = c.claimWithSQLConns(ctx, stop, src)
		} else if len(src.txKinds) == 0 || len(c.ready) > 0 {
			next, err = c.claimFrom(ctx, stop, src)
		}
		pause = min(pause, next)
	}
	c.reserve.PutBack(c.ready, taken-len(c.ready))
	if err != nil || len(c.TxKinds) == 0 {
		return pause, err
	}

	exhausted, atLimit := c.reserve.Exhausted()
	if atLimit {
		c.lease.reportShortage(c.TxKinds, c.reserve.Size())
	}
	if !exhausted || c.withoutConn == nil {
		return pause, nil
	}
	next, err := c.claimFrom(ctx, stop, c.withoutConn)
	return min(pause, next), err
}

func (c *claimer) applyWakeups(ctx context.Context) error {
	wakeups, now := c.inbox.take(), time.Now()
	if err := c.findUnnamedQueues(ctx, wakeups, now); err != nil {
		c.inbox.notify("") // the wake-ups are lost
		return err
	}
	for _, src := range c.sources {
		src.Wake(wakeups, now)
	}
	if c.withoutConn != nil {
		c.withoutConn.Wake(wakeups, now)
	}
	if len(c.sources) > 1 {
		reset := len(wakeups.Notified) > 0 || wakeups.Everywhere || now.Sub(c.turnsResetAt) > c.Poll
		if takeTurns(c.sources, reset); reset {
			c.turnsResetAt = now
		}
	}
	return nil
}

func (c *claimer) startClaimed() {
	c.runner.start(c.claimed)
	clear(c.claimed)
	c.claimed = c.claimed[:0]
}

// claimFrom makes one statement for all plain queues, and one for each queue that has
// limits or groups.
func (c *claimer) claimFrom(ctx, stop context.Context, src *source) (pause time.Duration, err error) {
	c.scanHead(stop, src)
	// A claim may wait for more workers to come free, but not once it has borrowed the application's connections.
	mayWait := src.sql == nil && c.inFlight.count() > 0
	plan := src.Plan(time.Now(), c.capacity(src), mayWait)
	if plan.Empty() {
		return plan.Wait, nil
	}
	if src.sql != nil {
		defer func(had int) { src.sql.Used(had - len(src.sqlReady)) }(len(src.sqlReady))
	}

	if plan.Idle != nil {
		return 0, c.checkIdleQueues(ctx, src, plan.Idle)
	}
	if plan.PlainFirst {
		if err := c.claimPlain(ctx, src, plan); err != nil {
			return 0, err
		}
	}
	for _, request := range plan.Fair {
		claim, err := c.claim(ctx, src, func(ctx context.Context, db conn.Querier, who model.Claimer) (model.Claim, error) {
			return c.Schema.ClaimFair(ctx, db, who, request)
		})
		switch {
		case conn.IsLockTimeout(err): // a stalled claim elsewhere must not hold up our other queues
			src.Postpone(request.Queue, time.Now())
			c.mayBeFinished = false
		case err != nil:
			return 0, err
		default:
			src.ApplyFairClaim(request, &claim, time.Now())
			c.recorder.setUrgent(c.heldBack())
		}
	}
	if len(plan.Plain) == 0 || plan.PlainFirst {
		return 0, nil
	}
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

// capacity returns the function that tells a planner how many calls a queue can start.
func (c *claimer) capacity(src *source) func(queue string) int {
	conns := c.connsFor(src)
	return func(queue string) int {
		free := c.inFlight.freeWorkers(queue)
		if len(src.txKinds) == 0 || len(src.txKinds) < len(src.kinds) {
			return free
		}
		if src.sql != nil && conns == 0 && free > 0 {
			src.sqlReady = src.sql.Fetch(free)
			conns = len(src.sqlReady)
		}
		if free = min(free, conns); src.batch != nil && free > 0 {
			conns-- // each queue's batch takes one
		}
		return free
	}
}

func (c *claimer) connsFor(src *source) int {
	if src.sql != nil {
		return len(src.sqlReady)
	}
	return len(c.ready)
}

// heldBack lists the queues whose limits leave some source short of jobs.
func (c *claimer) heldBack() (queues []string) {
	for _, src := range c.sources {
		queues = append(queues, src.HeldBack()...)
	}
	return queues
}

// claim runs one statement, and makes batches of the jobs that it returns.
func (c *claimer) claim(ctx context.Context, src *source, statement func(context.Context, conn.Querier, model.Claimer) (model.Claim, error)) (claim model.Claim, err error) {
	c.startClaimed() // those of the round's earlier statements need not wait for this one
	who := model.Claimer{
		Lease: c.reconciler.lease, Epoch: c.reconciler.epoch, Kinds: src.kinds, TxKinds: src.txKinds,
		Connections: c.connsFor(src), Horizon: c.horizon(),
	}
	if src.batch != nil {
		if who.TxKinds, who.Linger = nil, new(src.batch.Linger); c.noLinger {
			*who.Linger = 0
		}
	}
	err = c.conns.Do(ctx, c.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		claim, err = statement(ctx, db, who)
		return err
	})
	if err != nil || len(claim.Jobs) == 0 {
		return claim, err
	}
	c.mayBeFinished, src.priority = false, claim.Jobs[len(claim.Jobs)-1].Priority

	handlers := context.WithoutCancel(ctx)
	add := func(jobs []*model.Claimed) {
		b := c.newBatch(handlers, jobs)
		if src.sql != nil {
			b.sqlConn, src.sqlReady = src.sqlReady[0], src.sqlReady[1:]
		} else if c.needsConn(jobs[0].Kind) {
			b.conn, c.ready = c.ready[0], c.ready[1:]
		}
		c.claimed = append(c.claimed, b)
	}
	if src.batch == nil {
		for i := range claim.Jobs {
			add(claim.Jobs[i : i+1 : i+1])
		}
	} else {
		byQueue := map[string][]*model.Claimed{}
		for _, job := range slices.SortedFunc(slices.Values(claim.Jobs), model.CompareClaimed) {
			byQueue[job.Queue] = append(byQueue[job.Queue], job)
		}
		for _, jobs := range byQueue {
			add(jobs)
		}
	}
	c.inFlight.add(c.claimed, who.Lease)
	return claim, nil
}
