package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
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

// worker calls the handlers, for a pool or a pull.
type worker struct {
	handlers   map[string]*handler
	middleware []Middleware
	backoff    func() backoff.BackOff
	log        *slog.Logger

	// A pull sets these.
	gaveUp  func() bool // whether its caller has stopped the call, through no fault of the jobs
	onError func(error)
}

// attempt is one job of a running batch.
type attempt struct {
	batch  *engine.Batch
	job    *model.Claimed
	info   *Info // the handler's copy of job.Info
	result atomic.Pointer[string]
	err    error // of this job alone, as when its payload does not decode
	// returned is set once the handler has returned. The batch lasts longer, through
	// its commit and the middleware.
	returned atomic.Bool
}

func (a *attempt) setProgress(ctx context.Context, progress string) error {
	if a.returned.Load() {
		return ErrLeaseLost
	}
	return a.batch.SetProgress(ctx, a.job.Attempt, progress)
}

func (a *attempt) setResult(result string) error {
	if a.returned.Load() || a.batch.Ended() {
		return ErrLeaseLost
	}
	a.result.Store(&result)
	return nil
}

func (a *attempt) completion() model.Outcome {
	o := model.Outcome{Attempt: a.job.Attempt, Verdict: model.Complete}
	if result := a.result.Load(); result != nil {
		o.Result = *result
	}
	return o
}

// work runs one batch from start to end. However the user's code ends, every job gets an outcome.
func (w *worker) work(b *engine.Batch) {
	h := w.handlers[b.Jobs[0].Info.Kind]
	attempts := make([]attempt, len(b.Jobs))
	for i, job := range b.Jobs {
		attempts[i].batch, attempts[i].job = b, job
	}
	crash.Guard(
		func() error { return w.run(h, b, attempts) },
		func(err error) { b.End(w.decide(h, attempts, err)) },
	)
}

// run gives the handler its context, and calls it inside the middleware.
func (w *worker) run(h *handler, b *engine.Batch, attempts []attempt) error {
	deadline, ok := b.Begin(h.timeout)
	if !ok {
		return fmt.Errorf("%w: %w", errNotBegun, context.Cause(b.Ctx))
	}
	jobs := h.bind(attempts)
	for i := range attempts {
		if h.inTx {
			attempts[i].info.Progress = nil
		}
	}
	ctx, cancel := context.WithDeadline(context.WithValue(incomingMetadata(b.Ctx, b.Jobs), batchKey{}, b), deadline)
	defer cancel()

	return through(ctx, w.middleware, attempts[0].info, func(ctx context.Context) error {
		if err := decodeAll(jobs, attempts); err != nil {
			return err
		}
		return crash.Recovering(func() error {
			if !h.inTx {
				return callHandler(ctx, nil, jobs, attempts)
			}
			return b.Transact(ctx, func(tx pgx.Tx) ([]model.Outcome, error) {
				err := callHandler(ctx, tx, jobs, attempts)
				return completions(attempts), err
			})
		})
	})
}

// callHandler lets the jobs take a result and progress only while their handler runs.
func callHandler(ctx context.Context, tx pgx.Tx, jobs typedBatch, attempts []attempt) error {
	setReturned := func(returned bool) {
		for i := range attempts {
			attempts[i].returned.Store(returned)
		}
	}
	setReturned(false) // middleware may call the handler again
	defer setReturned(true)
	return jobs.call(ctx, tx)
}

// batchKey marks a handler's context with its batch.
type batchKey struct{}

// errNotBegun is the error of a batch that was interrupted before its handler was called.
var errNotBegun = errors.New("the handler did not begin")

// through calls last inside the middleware, of which the first is outermost.
func through(ctx context.Context, middleware []Middleware, job *Info, last func(context.Context) error) error {
	if len(middleware) == 0 {
		return last(ctx)
	}
	return middleware[0](ctx, job, func(ctx context.Context) error { return through(ctx, middleware[1:], job, last) })
}

// decodeAll decodes the payloads. Among several jobs, one that does not decode fails alone.
// It returns an error if no job is left to call the handler with.
func decodeAll(jobs typedBatch, attempts []attempt) (err error) {
	if len(attempts) == 1 {
		return crash.Recovering(func() error { return jobs.decode(0) })
	}
	left := len(attempts)
	for i := range attempts {
		if attempts[i].err = crash.Recovering(func() error { return jobs.decode(i) }); attempts[i].err != nil {
			left, err = left-1, attempts[i].err
		}
	}
	if left > 0 {
		return nil
	}
	return err
}

// completions returns the outcomes of the jobs that have no error of their own.
func completions(attempts []attempt) []model.Outcome {
	outcomes := make([]model.Outcome, 0, len(attempts))
	for i := range attempts {
		if attempts[i].err == nil {
			outcomes = append(outcomes, attempts[i].completion())
		}
	}
	return outcomes
}

// decide turns what a batch's handler returned into an outcome for each of its jobs.
func (w *worker) decide(h *handler, attempts []attempt, batchErr error) []model.Outcome {
	outcomes := make([]model.Outcome, len(attempts))
	report := false
	for i := range attempts {
		a := &attempts[i]
		switch {
		case a.err != nil:
			outcomes[i] = w.outcomeOf(h, a, a.err, false)
			w.report(fmt.Errorf("job %d: %w", a.job.Info.ID, a.err))
		case batchErr != nil:
			outcomes[i] = w.outcomeOf(h, a, batchErr, len(attempts) > 1)
			report = outcomes[i].Verdict != model.Snooze
		default:
			outcomes[i] = a.completion()
		}
	}
	if report {
		w.report(batchErr)
	}
	return outcomes
}

func (w *worker) report(err error) {
	if w.onError != nil {
		w.onError(err)
	}
}

// outcomeOf decides one job's error; shared says that it is the error of several jobs.
// Reading the error and asking the backoff both run the user's code, so each is isolated.
func (w *worker) outcomeOf(h *handler, a *attempt, err error, shared bool) model.Outcome {
	var (
		o        model.Outcome
		hasDelay bool
	)
	cause := context.Cause(a.batch.Ctx)
	if broke := crash.Isolate(func() error { o, hasDelay = classify(err, cause); return nil }); broke != nil {
		o = model.Outcome{Verdict: model.Retry, Failure: model.NewFailure(fmt.Errorf("reading the handler's %T: %w", err, broke))}
	}
	switch {
	case w.gaveUp != nil && w.gaveUp(), shared && errors.Is(cause, ErrCancelled): // the others are not to blame
		o = model.Outcome{Verdict: model.Release}
	case shared && o.Verdict == model.Fail: // next time each runs alone, which shows whose fault it was
		o.Verdict, o.Delay = model.Retry, 0
	case o.Verdict == model.Retry && !hasDelay:
		w.backOff(h, a.job.Info.Attempt, &o)
	}
	o.Attempt = a.job.Attempt
	w.logFailure(a, o)
	return o
}

// verdictOf reads a handler's error, given why its context ended, if it did.
func verdictOf(err, cause error) model.Verdict {
	_, snoozed := errors.AsType[snooze](err)
	_, permanent := errors.AsType[*backoff.PermanentError](err)
	_, panicked := errors.AsType[*crash.Error](err)
	interrupted := errors.Is(cause, ErrShutdown) || errors.Is(cause, ErrLeaseLost)
	switch {
	case err == nil:
		return model.Complete
	case snoozed:
		return model.Snooze
	case errors.Is(err, errNotBegun), errors.Is(err, engine.ErrNoAttemptUsed),
		interrupted && (errors.Is(err, context.Canceled) || errors.Is(err, cause)):
		return model.Release
	case permanent:
		return model.Fail
	case interrupted && !panicked:
		return model.Release
	}
	return model.Retry
}

// classify adds to the verdict what else the error says.
func classify(err, cause error) (o model.Outcome, hasDelay bool) {
	o.Verdict = verdictOf(err, cause)
	if s, ok := errors.AsType[snooze](err); ok {
		o.Delay = min(max(time.Duration(s), minSnooze), maxDelay)
	} else if after, ok := errors.AsType[*retryAfter](err); ok {
		o.Delay, hasDelay = min(max(after.delay, 0), maxDelay), true
	}
	if errors.Is(cause, ErrCancelled) && errors.Is(err, context.Canceled) {
		err = cause
	}
	// A job that is given back again and again must show why, so that error is stored too.
	if o.Verdict == model.Retry || o.Verdict == model.Fail || errors.Is(err, engine.ErrNoAttemptUsed) {
		o.Failure = model.NewFailure(err)
	}
	return o, hasDelay
}

// NextState tells [Middleware] where err, from an attempt on job under ctx, leads:
// to [StateScheduled] for a snooze, even of a job that has failed before, to
// [StateReady] for an attempt that is given back, or else to the state of that
// name. It cannot foresee a [backoff.Stop].
func NextState(ctx context.Context, job *Info, err error) State {
	cause := context.Cause(ctx)
	return verdictOf(err, cause).NextState(job, errors.Is(cause, ErrCancelled))
}

// backOff sets the delay of a retry, or fails the job if the policy says to stop.
func (w *worker) backOff(h *handler, attempt int, o *model.Outcome) {
	policy := h.backoff
	if policy == nil {
		policy = w.backoff
	}
	if broke := crash.Isolate(func() error { o.Delay = nthDelay(policy, attempt); return nil }); broke != nil {
		o.Delay = nthDelay(nil, attempt)
		both := model.NewFailure(fmt.Errorf("%.2048s; then the backoff failed: %w", o.Failure.Message, broke))
		o.Failure = &model.Failure{Message: both.Message, Stack: cmp.Or(o.Failure.Stack, both.Stack)}
	}
	if o.Delay == backoff.Stop {
		o.Verdict = model.Fail
	}
}

func (w *worker) logFailure(a *attempt, o model.Outcome) {
	if o.Failure == nil {
		return
	}
	ctx, job := a.batch.Ctx, &a.job.Info
	level, message := slog.LevelWarn, "queue: attempt failed"
	switch o.Verdict.NextState(job, errors.Is(context.Cause(ctx), ErrCancelled)) {
	case StateCancelled:
		level, message = slog.LevelInfo, "queue: job cancelled"
	case StateFailed:
		level, message = slog.LevelError, "queue: job failed for good"
	case StateReady:
		message = "queue: attempt given back"
	}
	w.log.Log(ctx, level, message, "job", job.ID, "kind", job.Kind, "queue", job.Queue, "attempt", job.Attempt, "error", o.Failure.Message)
}
