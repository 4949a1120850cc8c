package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/engine"
)

// Pool works jobs. Any number of pools, in any number of processes, can share a
// database; none is special.
type Pool struct {
	db       *pgxpool.Pool
	settings *engine.Settings

	started atomic.Bool
	running atomic.Pointer[engine.Pool]
}

// NewPool returns a pool for the handlers now in reg, or every mistake in reg and cfg in
// one error. The pool takes no connections from db. It opens up to five of its own with
// db's configuration, a sixth while an outcome waits for a locked key, and more for [RegisterTx] handlers.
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
	schedules := declare(&p, cfg.Schedules)
	settings := cfg.settings(&p, reg.handlers)
	if len(p) > 0 {
		return nil, fmt.Errorf("queue: new pool:\n%w", errors.Join(p...))
	}

	w := &worker{handlers: maps.Clone(reg.handlers), middleware: slices.Clone(cfg.Middleware), backoff: cfg.Backoff, log: settings.Log}
	settings.Schedules, settings.Work = schedules, w.work
	// A pool that names its queues has been set up on purpose, and another pool may work the rest.
	if len(cfg.Queues) == 0 {
		for _, kind := range settings.Lease.Kinds {
			if h := reg.handlers[kind]; kind == h.kinds[0] && h.queue != "" && h.queue != defaultQueue {
				w.log.Warn("queue: this pool does not work the default queue of a kind that it handles; add it to Config.Queues",
					"kind", kind, "queue", h.queue)
			}
		}
	}
	return &Pool{db: db, settings: settings}, nil
}

// Run works jobs until ctx ends, riding out any database outage. It then stops
// claiming, gives running jobs [Config.ShutdownGrace] to finish and be recorded,
// cancels the rest with [ErrShutdown], and returns at most 5 s after that.
//
// It returns an error if it cannot start (a schema that needs migrating, a refused
// login), or if it had to stop with outcomes unrecorded. If a migration makes the
// schema too new for this library, it stops as above and returns [ErrSchema].
// Handlers' contexts have the values of ctx.
func (p *Pool) Run(ctx context.Context) error { return wrap("run", p.run(ctx, false)) }

// RunUntilIdle is like [Pool.Run], but also returns once it runs no job and can
// start none. Jobs that a limit holds back are left. It suits batch processes and tests.
//
// It does not return before it has done the upkeep that is due: firing schedules,
// pruning, and rescuing its queues' jobs from pools whose leases have expired, which
// can take a quarter of their [Config.Lease].
func (p *Pool) RunUntilIdle(ctx context.Context) error { return wrap("run", p.run(ctx, true)) }

func (p *Pool) run(ctx context.Context, untilIdle bool) error {
	if !p.started.CompareAndSwap(false, true) {
		return errors.New("the pool is already running")
	}
	defer p.started.Store(false)

	running, err := engine.NewPool(p.db, p.settings)
	if err != nil {
		return err
	}
	p.running.Store(running)
	return running.Run(context.WithValue(ctx, schemaKey{}, p.settings.Schema.Name), untilIdle)
}

// Health returns nil while the pool is running and able to claim, record and rescue
// jobs, and otherwise says why not. It makes no query, so it suits a readiness probe.
func (p *Pool) Health() error {
	if running := p.running.Load(); running != nil {
		if working, err := running.Health(); working {
			return wrap("unhealthy", err)
		}
	}
	return errors.New("queue: the pool is not running")
}
