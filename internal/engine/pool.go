package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// After the grace, these add up to less than 5 s. With the default grace a pool therefore
// stops within the 30 s that Kubernetes allows.
const (
	timeToReturn = 2 * time.Second         // for cancelled handlers
	timeToRecord = 1500 * time.Millisecond // for their outcomes
	timeToLeave  = time.Second
)

// Pool is one run of a worker pool.
type Pool struct {
	*runtime
	claimer *claimer
	upkeep  *upkeep
	working atomic.Bool // from start-up until the drain
}

// NewPool prepares a pool. The caller must call Run, once.
func NewPool(app *pgxpool.Pool, s *Settings) (*Pool, error) {
	rt, err := newRuntime(app, s)
	if err != nil {
		return nil, err
	}
	return &Pool{runtime: rt, claimer: newClaimer(rt), upkeep: newUpkeep(rt)}, nil
}

// Run works jobs until ctx ends or, with untilIdle, until it can start no more. Then it drains.
func (p *Pool) Run(ctx context.Context, untilIdle bool) error {
	defer p.conns.Close()
	p.claimer.noLinger = untilIdle
	if err := p.prepare(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	// There are two contexts. stop ends the search for work. life outlasts the drain, and
	// ends the loops that running jobs depend on.
	stop, stopNow := context.WithCancel(ctx)
	defer stopNow()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	var (
		loops      errgroup.Group
		leftBehind atomic.Bool
	)
	start := func(loop func()) { loops.Go(func() error { loop(); return nil }) }
	start(func() { p.lease.keep(life, func() { leftBehind.Store(true); stopNow() }) })
	start(func() { p.recorder.run(life) })
	start(func() { p.inFlight.supervise(life) })
	start(func() { p.upkeep.run(life, stop) })
	start(func() { p.conns.Listen(stop, p.Schema.Channel(), p.inbox.notify) })
	// The reserve must outlast the claimer, which hands connections back to it even after
	// life has ended. Closing the connections waits for every one of them.
	claiming, claimsOver := context.WithCancel(context.WithoutCancel(life))
	start(func() {
		defer claimsOver()
		defer stopNow()
		p.claimer.run(life, stop, func() bool { return untilIdle && p.upkeep.finished() })
	})
	if len(p.TxKinds) > 0 {
		start(func() { p.reserve.Run(claiming, p.inbox.arrived.raise) })
	}

	for _, reserve := range p.claimer.sqlReserves {
		start(func() { reserve.Run(claiming, p.conns.LongTimeout(), p.inbox.arrived.raise) })
	}

	p.working.Store(true)
	<-stop.Done()
	p.working.Store(false)

	p.drain(life, claiming)
	end()
	_ = loops.Wait() // the loops return no errors
	err := p.leave(context.WithoutCancel(ctx))
	if leftBehind.Load() {
		err = errors.Join(p.Schema.ErrTooNew(), err)
	}
	return err
}

// prepare waits for the database, or for ctx to end. It checks the schema's version, and stores
// the pool's subscriptions. It returns only errors that waiting cannot mend.
func (p *Pool) prepare(ctx context.Context) error {
	failures := conn.NewFailureLog("reach the database", p.Log)
	for {
		err := p.conns.Do(ctx, p.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) error {
			err := p.Schema.Check(ctx, db)
			for i := 0; i < len(p.Subscriptions) && err == nil; i++ {
				err = p.Schema.Subscribe(ctx, db, p.Subscriptions[i])
			}
			return err
		})
		switch {
		case err == nil:
			failures.Succeeded()
			return nil
		case errors.Is(err, store.ErrVersion), conn.IsRefusedLogin(err):
			return err
		case ctx.Err() != nil || !wait(ctx, failures.Failed(err), nil):
			return nil //nolint:nilerr // being told to stop is no failure
		}
	}
}

// drain lets running jobs finish, then cancels them, then abandons them, and waits for their
// outcomes to be stored. Outcomes may use the grace too, so that a short outage does not make
// finished jobs run again.
func (p *Pool) drain(ctx, claiming context.Context) {
	within := func(d time.Duration, done func() bool) bool {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		for !done() && wait(ctx, 5*time.Millisecond, nil) {
		}
		return done()
	}
	within(p.Grace, func() bool { return claiming.Err() != nil && p.idle() })
	p.inFlight.interrupt(ErrShutdown)
	if !within(timeToReturn, func() bool { return p.inFlight.count() == 0 }) {
		p.inFlight.abandonAll()
	}
	within(timeToRecord, p.idle)
}

// leave gives up the lease, and with it any job that the pool did not account for.
func (p *Pool) leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeToLeave)
	defer cancel()
	if err := p.lease.leave(ctx, p.conns.Do, false); err != nil {
		p.Log.Warn("queue: could not give up the lease; it will expire", "error", err)
	}
	return p.recorder.unrecorded()
}

// Health reports whether the pool is working and, if so, what it is failing to do.
func (p *Pool) Health() (working bool, err error) {
	for _, reserve := range p.claimer.sqlReserves {
		err = errors.Join(err, reserve.Err())
	}
	return p.working.Load(),
		errors.Join(err, p.lease.err(), p.claimer.failures.Err(), p.recorder.failures.Err(), p.upkeep.failures.Err(), p.reserve.Err())
}
