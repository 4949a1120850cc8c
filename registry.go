package queue

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/store"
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
	register(reg, fn != nil, false, func(ctx context.Context, _ pgx.Tx, job *Job[T]) error { return fn(ctx, job) }, opts)
}

// RegisterTx is like [Register], for a handler whose writes must happen exactly
// once. What it writes through tx commits together with the job's completion when
// it returns nil, and is rolled back otherwise. Only the return value decides:
// tx.Commit and tx.Rollback do nothing. Once the handler has returned, calls on tx
// fail with [pgx.ErrTxClosed].
//
// The transaction is READ COMMITTED. Its connection is not one of the
// application's: a pool opens as many more as their MaxConns allows.
func RegisterTx[T Payload](reg *Registry, fn func(context.Context, pgx.Tx, *Job[T]) error, opts ...HandlerOption) {
	register(reg, fn != nil, true, fn, opts)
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
	inTx    bool
	// bind makes the typed job of an attempt.
	bind func(*engine.Attempt) boundJob
}

// boundJob is a typed job and its handler.
type boundJob interface {
	info() *Info
	decode() error
	call(context.Context, pgx.Tx) error
}

type binding[T Payload] struct {
	Job[T]
	fn func(context.Context, pgx.Tx, *Job[T]) error
}

func (b *binding[T]) info() *Info                               { return &b.Info }
func (b *binding[T]) decode() error                             { return decodePayload(b.RawPayload, &b.Payload) }
func (b *binding[T]) call(ctx context.Context, tx pgx.Tx) error { return b.fn(ctx, tx, &b.Job) }

func register[T Payload](reg *Registry, hasFunc, inTx bool, fn func(context.Context, pgx.Tx, *Job[T]) error, opts []HandlerOption) {
	h, err := describe[T](hasFunc, opts)
	reg.problems.add(err)
	h.inTx = inTx
	h.bind = func(a *engine.Attempt) boundJob { return &binding[T]{Job[T]{attempt: a}, fn} }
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

// describe learns what it can of T from its zero value, and checks it.
func describe[T Payload](hasFunc bool, opts []HandlerOption) (*handler, error) {
	h := &handler{typ: reflect.TypeFor[T](), timeout: 30 * time.Minute}
	var p problems
	p.add(isolate(func() error {
		zero, err := lossless.Sample[T]()
		if err == nil {
			h.kinds = []string{zero.Kind()}
			// Options may need a real payload; inserts will check them.
			_ = isolate(func() error { o, _ := defaultsOf(zero); h.queue = o.queue; return nil })
		}
		return err
	}))
	for _, opt := range opts {
		if opt != nil {
			opt(h)
		}
	}
	for _, kind := range h.kinds {
		p.add(store.CheckName("kind", kind, maxName))
	}
	if !hasFunc {
		p.add(errors.New("the function is nil"))
	}
	if h.timeout <= 0 {
		p.addf("Timeout must be positive, not %v", h.timeout)
	}
	for i, err := range p {
		p[i] = fmt.Errorf("handler for %s: %w", h.typ, err)
	}
	return h, errors.Join(p...)
}
