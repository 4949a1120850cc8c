package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/store"
)

// A handler's context ends with one of these as its [context.Cause], or with
// [context.DeadlineExceeded] at its timeout.
var (
	// ErrShutdown means that the pool is stopping and its grace is over. If the
	// handler returns it or its context's error, the job is ready again with its
	// attempt back.
	ErrShutdown = engine.ErrShutdown
	// ErrLeaseLost means that the job is no longer this attempt's, or soon will not
	// be because the pool cannot reach the database. The handler must stop.
	ErrLeaseLost = engine.ErrLeaseLost
	// ErrCancelled means that someone called [Cancel].
	ErrCancelled = engine.ErrCancelled
)

// Middleware runs around each attempt. It calls next to decode the payload and
// run the handler, with its transaction if it has one; a panic in those reaches
// it as an error. What it returns decides the attempt, unless that transaction
// has already committed.
type Middleware func(ctx context.Context, job *Info, next func(context.Context) error) error

// worker runs attempts.
type worker struct {
	handlers   map[string]*handler
	middleware []Middleware
	backoff    func() backoff.BackOff
	log        *slog.Logger
}

// work is one attempt from start to end. However the user's code ends, it hands in an outcome.
func (w *worker) work(a *engine.Attempt) {
	h := w.handlers[a.Job.Kind]
	guard(func() error { return w.attempt(h, a) }, func(err error) { a.End(w.decide(h, a, err)) })
}

func (w *worker) attempt(h *handler, a *engine.Attempt) error {
	if a.Ctx.Err() != nil {
		return engine.ErrBlameless
	}
	job := h.bind(a)
	if err := job.info().load(a.Job); err != nil {
		return err
	}
	run := func(ctx context.Context) error { return job.call(ctx, nil) }
	if h.inTx {
		conn, done, err := a.Connect()
		if err != nil {
			return err
		}
		defer done()
		job.info().Progress = nil
		run = func(ctx context.Context) error {
			return engine.Transact(ctx, conn, []*engine.Attempt{a}, func(tx pgx.Tx) error { return job.call(ctx, tx) })
		}
	}

	deadline := time.Now().Add(h.timeout)
	a.SetDeadline(deadline)
	ctx, cancel := context.WithDeadline(incomingMetadata(a.Ctx, job.info()), deadline)
	defer cancel()
	return through(ctx, w.middleware, job.info(), func(ctx context.Context) (err error) {
		defer func() {
			if v := recover(); v != nil {
				err = crashed(v)
			}
		}()
		if err := job.decode(); err != nil {
			return err
		}
		return run(ctx)
	})
}

// through calls last inside the middleware, of which the first is outermost.
func through(ctx context.Context, middleware []Middleware, job *Info, last func(context.Context) error) error {
	if len(middleware) == 0 {
		return last(ctx)
	}
	return middleware[0](ctx, job, func(ctx context.Context) error { return through(ctx, middleware[1:], job, last) })
}

// decide turns what a handler returned into an outcome. Reading the error and
// asking the backoff both run the user's code, so each is isolated.
func (w *worker) decide(h *handler, a *engine.Attempt, err error) store.Outcome {
	if err == nil {
		return store.Outcome{Verdict: store.Complete}
	}
	var (
		o        store.Outcome
		hasDelay bool
	)
	if broke := isolate(func() error { o, hasDelay = classify(err, context.Cause(a.Ctx)); return nil }); broke != nil {
		o = store.Outcome{Verdict: store.Retry, Failure: failure(fmt.Errorf("reading the handler's %T: %w", err, broke))}
	}
	if o.Verdict == store.Retry && !hasDelay {
		w.backOff(h, a, &o)
	}
	w.logOutcome(a, o)
	return o
}

// verdictOf reads a handler's error, given why its context ended, if it did.
func verdictOf(err, cause error) store.Verdict {
	_, snoozed := errors.AsType[snooze](err)
	_, permanent := errors.AsType[*backoff.PermanentError](err)
	_, panicked := errors.AsType[*crash](err)
	interrupted := errors.Is(cause, ErrShutdown) || errors.Is(cause, ErrLeaseLost)
	switch {
	case err == nil:
		return store.Complete
	case snoozed:
		return store.Snooze
	case errors.Is(err, engine.ErrBlameless), interrupted && (errors.Is(err, context.Canceled) || errors.Is(err, cause)):
		return store.Release
	case permanent:
		return store.Fail
	case interrupted && !panicked:
		return store.Release
	}
	return store.Retry
}

// classify adds to the verdict what else the error says.
func classify(err, cause error) (o store.Outcome, hasDelay bool) {
	o.Verdict = verdictOf(err, cause)
	if s, ok := errors.AsType[snooze](err); ok {
		o.Delay = min(max(time.Duration(s), minSnooze), maxDelay)
	} else if after, ok := errors.AsType[*retryAfter](err); ok {
		o.Delay, hasDelay = min(max(after.delay, 0), maxDelay), true
	}
	if errors.Is(cause, ErrCancelled) && errors.Is(err, context.Canceled) {
		err = cause
	}
	if o.Verdict == store.Retry || o.Verdict == store.Fail {
		o.Failure = failure(err)
	}
	return o, hasDelay
}

// NextState tells [Middleware] where err, from an attempt on job under ctx, leads:
// to [StateScheduled] for a snooze, even of a job that has failed before, to
// [StateReady] for an attempt that is given back, or else to the state of that
// name. It cannot foresee a [backoff.Stop].
func NextState(ctx context.Context, job *Info, err error) State {
	cause := context.Cause(ctx)
	switch verdict := verdictOf(err, cause); {
	case verdict == store.Complete:
		return StateCompleted
	case errors.Is(cause, ErrCancelled):
		return StateCancelled
	case verdict == store.Snooze:
		return StateScheduled
	case verdict == store.Release:
		return StateReady
	case verdict == store.Fail || job.Attempt >= job.MaxAttempts:
		return StateFailed
	}
	return StateRetrying
}

// backOff sets the delay of a retry, or fails the job if the policy says to stop.
func (w *worker) backOff(h *handler, a *engine.Attempt, o *store.Outcome) {
	policy := h.backoff
	if policy == nil {
		policy = w.backoff
	}
	attempt := int(a.Job.Attempt)
	if broke := isolate(func() error { o.Delay = nthDelay(policy, attempt); return nil }); broke != nil {
		o.Delay = nthDelay(nil, attempt)
		both := failure(fmt.Errorf("%.2048s; then the backoff failed: %w", o.Failure.Message, broke))
		o.Failure = &store.Failure{Message: both.Message, Stack: cmp.Or(o.Failure.Stack, both.Stack)}
	}
	if o.Delay == backoff.Stop {
		o.Verdict = store.Fail
	}
}

func (w *worker) logOutcome(a *engine.Attempt, o store.Outcome) {
	if o.Failure == nil {
		return
	}
	level, message := slog.LevelWarn, "queue: attempt failed"
	if errors.Is(context.Cause(a.Ctx), ErrCancelled) {
		level, message = slog.LevelInfo, "queue: job cancelled"
	} else if o.Verdict == store.Fail || a.Job.Attempt >= a.Job.MaxAttempts {
		level, message = slog.LevelError, "queue: job failed for good"
	}
	w.log.Log(a.Ctx, level, message, "job", a.Job.ID, "kind", a.Job.Kind, "queue", a.Job.Queue,
		"attempt", a.Job.Attempt, "error", o.Failure.Message)
}
