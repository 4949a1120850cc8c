package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/store"
)

// After the grace, these add up to less than 5 s, so that with the default grace
// Run returns inside the 30 s that Kubernetes allows.
const (
	timeToReturn = 2 * time.Second         // for cancelled handlers
	timeToRecord = 1500 * time.Millisecond // for their outcomes
	timeToLeave  = time.Second
)

// Pool works jobs. Any number of pools, in any number of processes, can share a
// database; none is special.
type Pool struct {
	db        *pgxpool.Pool
	settings  engine.Settings
	worker    worker
	schedules map[string]store.Schedule

	started atomic.Bool
	working atomic.Pointer[parts] // set from start-up until the drain
}

// parts are the machinery of one run.
type parts struct {
	link       *engine.Link
	roster     *engine.Roster
	lease      *engine.Lease
	dispatcher *engine.Dispatcher
	recorder   *engine.Recorder
	janitor    *engine.Janitor
}

// NewPool returns a pool for the handlers now in reg, or every mistake in reg and
// cfg in one error. The pool takes no connections from db: it makes up to five of
// its own in the same way, and more for [RegisterTx] handlers.
func NewPool(db *pgxpool.Pool, reg *Registry, cfg Config) (*Pool, error) {
	var p problems
	if db == nil {
		p.addf("the database is nil")
	}
	if reg == nil {
		reg = NewRegistry()
	}
	p = append(p, reg.problems...)
	if len(reg.handlers) == 0 && len(reg.problems) == 0 && len(cfg.Schedules) == 0 {
		p.addf("the registry has no handlers; call queue.Register before NewPool")
	}
	if slices.ContainsFunc(cfg.Middleware, func(m Middleware) bool { return m == nil }) {
		p.addf("Middleware holds a nil function")
	}
	kinds := slices.AppendSeq([]string{}, maps.Keys(reg.handlers))
	slices.Sort(kinds)
	pool := &Pool{db: db, schedules: declare(&p, cfg.Schedules)}
	pool.settings = cfg.settings(&p, kinds)
	if len(p) > 0 {
		return nil, fmt.Errorf("queue: new pool:\n%w", errors.Join(p...))
	}

	log := pool.settings.Log
	pool.worker = worker{maps.Clone(reg.handlers), slices.Clone(cfg.Middleware), cfg.Backoff, log}
	for _, kind := range kinds {
		// Not an error: its jobs may be inserted with OnQueue, or be another pool's.
		if h := reg.handlers[kind]; kind == h.kinds[0] && h.queue != "" && pool.settings.Member.Queues[h.queue] == 0 {
			log.Warn("queue: this pool does not work the default queue of a kind that it handles; add it to Config.Queues",
				"kind", kind, "queue", h.queue)
		}
	}
	return pool, nil
}

// Run works jobs until ctx ends, riding out any database outage. It then stops
// claiming, gives running jobs [Config.ShutdownGrace] to finish and be recorded,
// cancels the rest with [ErrShutdown], and returns at most 5 s after that.
//
// It returns an error if it cannot start (a schema that needs migrating, a refused
// login), or if it had to stop with outcomes unrecorded. Handlers' contexts have
// the values of ctx.
func (p *Pool) Run(ctx context.Context) error { return wrap("run", p.run(ctx, false)) }

// RunUntilIdle is like [Pool.Run], but also returns once it runs no job and can
// start none. Jobs that a limit holds back are left. It suits batch processes and tests.
//
// It does not return before it has done the upkeep that is due: firing schedules,
// pruning, and rescuing its queues' jobs from pools whose leases have expired, which
// can take a quarter of their [Config.Lease].
func (p *Pool) RunUntilIdle(ctx context.Context) error { return wrap("run", p.run(ctx, true)) }

func (p *Pool) run(stop context.Context, untilIdle bool) error {
	if !p.started.CompareAndSwap(false, true) {
		return errors.New("the pool is already running")
	}
	defer p.started.Store(false)

	link, err := engine.NewLink(p.db, p.settings)
	if err != nil {
		return err
	}
	defer link.Close()
	if err := link.AwaitSchema(stop); err != nil || stop.Err() != nil {
		return err
	}

	m := &parts{link: link, roster: engine.NewRoster(link)}
	m.lease = engine.NewLease(link, m.roster)
	m.recorder = engine.NewRecorder(link, m.roster, m.lease)
	m.dispatcher = engine.NewDispatcher(link, m.roster, m.lease, p.worker.work)
	m.janitor = engine.NewJanitor(link, m.lease, p.schedules, m.dispatcher.Wake)

	// Two contexts: stop ends the search for work, and life, which outlasts the
	// drain, ends the loops that running jobs depend on.
	base := context.WithValue(context.WithoutCancel(stop), schemaKey{}, p.settings.Schema.Name)
	life, end := context.WithCancel(base)
	defer end()
	stop, stopNow := context.WithCancel(stop)
	defer stopNow()
	var loops errgroup.Group
	start := func(loop func()) { loops.Go(func() error { loop(); return nil }) }
	start(func() { m.lease.Keep(life) })
	start(func() { m.recorder.Run(life) })
	start(func() { m.roster.Supervise(life) })
	start(func() { m.janitor.Run(life, stop) })
	start(func() { link.Listen(stop, p.settings.Schema.Channel(), m.dispatcher.Wake) })
	claimsOver := make(chan struct{})
	start(func() {
		defer close(claimsOver)
		defer stopNow()
		m.dispatcher.Run(life, stop, func() bool { return untilIdle && m.janitor.CaughtUp() })
	})

	p.working.Store(m)
	<-stop.Done()
	p.working.Store(nil)

	m.drain(base, claimsOver)
	end()
	_ = loops.Wait() // the loops return no errors
	return m.leave(base)
}

// drain lets running jobs finish, then cancels them, then abandons them, and waits
// for their outcomes to be stored. Outcomes may use the grace too, so that a short
// outage does not make finished jobs run again.
func (m *parts) drain(ctx context.Context, claimsOver <-chan struct{}) {
	within := func(d time.Duration, await func(context.Context) bool) bool {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return await(ctx)
	}
	finished := within(m.link.Grace, func(ctx context.Context) bool {
		select {
		case <-claimsOver:
			return m.roster.AwaitOutcomes(ctx)
		case <-ctx.Done():
			return false
		}
	})
	m.roster.Interrupt(ErrShutdown)
	if !finished && !within(timeToReturn, m.roster.AwaitHandlers) {
		m.roster.Abandon(0)
	}
	within(timeToRecord, m.roster.AwaitOutcomes)
}

// leave gives up the lease, and with it any job that the pool did not account for.
func (m *parts) leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeToLeave)
	defer cancel()
	_, unrecorded := m.roster.Counts()
	if err := m.lease.Leave(ctx); err != nil {
		m.link.Log.Warn("queue: could not give up the lease; it will expire", "error", err)
	}
	if unrecorded > 0 {
		return errors.Join(fmt.Errorf("stopped with %d outcomes unrecorded, so those jobs will run again", unrecorded), m.recorder.Err())
	}
	return nil
}

// Health returns nil while the pool is running and able to claim, record and rescue
// jobs, and otherwise says why not. It makes no query, so it suits a readiness probe.
func (p *Pool) Health() error {
	m := p.working.Load()
	if m == nil {
		return errors.New("queue: the pool is not running")
	}
	return wrap("unhealthy", errors.Join(m.lease.Err(), m.dispatcher.Err(), m.recorder.Err(), m.janitor.Err(), m.link.HandlerErr()))
}
