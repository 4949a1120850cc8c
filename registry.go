package queue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/model"
)

// Registry maps kinds to handlers. Fill it from one goroutine, before [NewPool],
// which reports every mistake made in doing so.
type Registry struct {
	handlers map[string]*handler // by kind and by alias
	problems problems
}

// NewRegistry returns an empty registry.
func NewRegistry() *Registry { return &Registry{} }

// Register sets the handler for T's kind. Returning nil completes the job; an
// error or a panic retries it. A job can run more than once, so the handler's
// effects should be safe to repeat.
func Register[T Payload](reg *Registry, fn func(context.Context, *Job[T]) error, opts ...HandlerOption) {
	register(reg, handler{hasFunc: fn != nil}, func(ctx context.Context, _ handlerTx, jobs []*Job[T]) error { return fn(ctx, jobs[0]) }, opts)
}

// RegisterTx is like [Register], for a handler whose writes must happen exactly
// once. What it writes through tx commits together with the job's completion when
// it returns nil, and is rolled back otherwise. Only the return value decides:
// tx.Commit and tx.Rollback do nothing. Once the handler has returned, calls on tx
// fail with [pgx.ErrTxClosed].
//
// The transaction is READ COMMITTED. A pool opens separate connections for these
// handlers, up to the MaxConns of the pgxpool.Pool given to [NewPool], and claims a job
// only when one of them is free.
func RegisterTx[T Payload](reg *Registry, fn func(context.Context, pgx.Tx, *Job[T]) error, opts ...HandlerOption) {
	register(reg, handler{hasFunc: fn != nil, inTx: true}, func(ctx context.Context, tx handlerTx, jobs []*Job[T]) error { return fn(ctx, tx.pgx, jobs[0]) }, opts)
}

// RegisterSQLTx is [RegisterTx] for database/sql, and the libraries on top of it. db must lead to the
// pool's database. A job is claimed only when db has a connection for it, and handlers leave one of
// db's MaxOpenConns to the application.
//
// Only the return value ends the transaction. If the handler calls tx.Commit or tx.Rollback, its
// writes are rolled back and the attempt fails.
func RegisterSQLTx[T Payload](reg *Registry, db *sql.DB, fn func(context.Context, *sql.Tx, *Job[T]) error, opts ...HandlerOption) {
	if db == nil {
		reg.problems.addf("handler for %s: the *sql.DB is nil", reflect.TypeFor[T]())
	}
	register(reg, handler{hasFunc: fn != nil, inTx: true, sqlDB: db},
		func(ctx context.Context, tx handlerTx, jobs []*Job[T]) error { return fn(ctx, tx.std, jobs[0]) }, opts)
}

// HandlerOption changes how a kind is worked.
type HandlerOption func(*handler)

// Timeout ends the handler's context after d. The default is 30 minutes.
func Timeout(d time.Duration) HandlerOption { return func(h *handler) { h.timeout = d } }

// Backoff replaces the pool's backoff for this kind. See [Config.Backoff].
func Backoff(policy func() backoff.BackOff) HandlerOption {
	return func(h *handler) { h.backoff = policy }
}

// Aliases makes the handler also work jobs stored under the kind's earlier names.
func Aliases(oldKinds ...string) HandlerOption {
	return func(h *handler) { h.kinds = append(h.kinds, oldKinds...) }
}

// handler is a typed handler with its type erased.
type handler struct {
	typ     reflect.Type
	kinds   []string // its kind, then its aliases
	queue   string   // its type's default
	timeout time.Duration
	backoff func() backoff.BackOff

	hasFunc, inTx bool
	sqlDB         *sql.DB // where its transaction comes from, if not from the pool
	takesBatch    bool    // it is a batch handler, or a pull's function
	batchSize     *int
	linger        time.Duration

	subscribe    *subscriptionOption
	subscription *model.Subscription // made from it

	// bind makes the typed jobs of a batch.
	bind func([]attempt) typedBatch
}

// typedBatch is the typed jobs of a batch, and their handler.
type typedBatch interface {
	// decode reads the payload of the batch's job i.
	decode(i int) error
	// call runs the handler on the jobs that are not excluded.
	call(context.Context, handlerTx) error
}

// batchFunc is the shape that every sort of handler is given.
type batchFunc[T Payload] func(context.Context, handlerTx, []*Job[T]) error

// handlerTx is a handler's transaction, of whichever sort it takes.
type handlerTx struct {
	pgx pgx.Tx
	std *sql.Tx
}

// withPgx gives that shape to a function that takes a batch in a pgx transaction.
func withPgx[T Payload](fn func(context.Context, pgx.Tx, []*Job[T]) error) batchFunc[T] {
	return func(ctx context.Context, tx handlerTx, jobs []*Job[T]) error { return fn(ctx, tx.pgx, jobs) }
}

type jobsOf[T Payload] struct {
	jobs []*Job[T]
	fn   batchFunc[T]
}

func (fn batchFunc[T]) bind(attempts []attempt) typedBatch {
	jobs := make([]*Job[T], len(attempts))
	for i := range attempts {
		a := &attempts[i]
		jobs[i] = &Job[T]{Info: Info(a.job.Info()), attempt: a}
		a.info = &jobs[i].Info
	}
	return &jobsOf[T]{jobs, fn}
}

func (b *jobsOf[T]) decode(i int) error {
	return decodePayload(b.jobs[i].RawPayload, &b.jobs[i].Payload)
}

func (b *jobsOf[T]) call(ctx context.Context, tx handlerTx) error {
	jobs := b.jobs
	if len(jobs) > 1 {
		jobs = slices.DeleteFunc(slices.Clone(jobs), func(job *Job[T]) bool { return job.attempt.excluded })
	}
	return b.fn(ctx, tx, jobs)
}

func register[T Payload](reg *Registry, base handler, fn batchFunc[T], opts []HandlerOption) {
	h, err := newHandler(base, fn, opts)
	reg.problems.add(err)
	if reg.handlers == nil {
		reg.handlers = map[string]*handler{}
	}
	for _, kind := range h.kinds {
		if other := reg.handlers[kind]; other != nil && kind != "" {
			reg.problems.addf("kind %q is registered twice, for %s and for %s", kind, other.typ, h.typ)
		}
		reg.handlers[kind] = h
	}
}

// newHandler completes base, which says how the handler is called. It learns what it can of T from its zero value, and checks it all.
func newHandler[T Payload](base handler, fn batchFunc[T], opts []HandlerOption) (*handler, error) {
	h := &base
	h.typ, h.timeout, h.bind = reflect.TypeFor[T](), 30*time.Minute, fn.bind
	var p problems
	p.add(crash.Isolate(func() error {
		zero, err := lossless.Sample[T]()
		if err == nil {
			h.kinds = []string{zero.Kind()}
			// Options may need a real payload; inserts will check them.
			_ = crash.Isolate(func() error { o, _ := defaultsOf(zero); h.queue = o.queue; return nil })
		}
		return err
	}))
	for _, opt := range opts {
		if opt != nil {
			opt(h)
		}
	}
	if h.subscribe != nil && len(h.kinds) > 0 {
		sub, queue, err := newSubscription(h.kinds[0], h.subscribe.name, cmp.Or(h.queue, defaultQueue), h.subscribe.opts)
		p.add(err)
		h.subscription, h.queue = &sub, queue
		for i, kind := range h.kinds {
			h.kinds[i] = model.Subscription{Kind: kind, Name: sub.Name}.JobKind()
		}
	}
	for _, kind := range h.kinds {
		p.add(model.CheckName("kind", kind, maxName))
	}
	if !h.hasFunc {
		p.add(errors.New("the function is nil"))
	}
	if h.timeout <= 0 {
		p.addf("Timeout must be positive, not %v", h.timeout)
	}
	switch {
	case !h.takesBatch && (h.batchSize != nil || h.linger != 0):
		p.addf("BatchSize and Linger need RegisterBatch or RegisterBatchTx")
	case h.batchSize != nil && (*h.batchSize < 1 || *h.batchSize > maxBatchSize):
		p.addf("BatchSize must be from 1 to %d, not %d", maxBatchSize, *h.batchSize)
	case h.linger < 0:
		p.addf("Linger must not be negative, not %v", h.linger)
	}
	for i, err := range p {
		p[i] = fmt.Errorf("handler for %s: %w", h.typ, err)
	}
	return h, errors.Join(p...)
}
