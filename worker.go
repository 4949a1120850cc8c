package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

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
}

func (a *attempt) setResult(result string) error {
	if a.batch.Ended() {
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
	guard(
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
		return recovering(func() error {
			if !h.inTx {
				return jobs.call(ctx, nil)
			}
			return b.Transact(ctx, func(tx pgx.Tx) ([]model.Outcome, error) {
				err := jobs.call(ctx, tx)
				return completions(attempts), err
			})
		})
	})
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
		return recovering(func() error { return jobs.decode(0) })
	}
	left := len(attempts)
	for i := range attempts {
		if attempts[i].err = recovering(func() error { return jobs.decode(i) }); attempts[i].err != nil {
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
