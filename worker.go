package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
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
// it as a [*PanicError]. What it returns decides the attempt, unless that transaction
// has already committed or the job has been suspended.
//
// For a batch handler it runs around each job, on a goroutine of its own, and next returns that
// job's result. The handler is called once, with the batch's context and not the one given to next.
type Middleware func(ctx context.Context, job *Info, next func(context.Context) error) error

// PanicError is a panic in a handler: the Value given to panic, and the goroutine's Stack. If the
// value is an error, it unwraps to that.
type PanicError = crash.Error

// worker calls the handlers, for a pool or a pull.
type worker struct {
	handlers   map[string]*handler
	middleware []Middleware
	backoff    func() backoff.BackOff
	log        *slog.Logger // a pull has none: it returns its failures

	// A pull sets these.
	gaveUp  func() bool // whether its caller has stopped the call, through no fault of the jobs
	onError func(error)
}

func (w *worker) isPull() bool { return w.onError != nil }

// call is one call of a handler, on the jobs of one batch.
type call struct {
	worker   *worker
	batch    *engine.Batch
	handler  *handler
	attempts []attempt
	jobs     typedBatch
	passed   int // how many jobs the handler was given
	steps    steps
	// failed is set once the handler has returned an error for the whole batch.
	failed atomic.Bool
	// byID finds the attempts of a batch. It is made when NextState first needs it.
	byID     map[int64]*attempt
	byIDOnce sync.Once
	// returned is set once the handler has returned. The batch lasts longer, through its
	// commit and the middleware.
	returned atomic.Bool
}

// callKey marks a handler's context with its call.
type callKey struct{}

// attempt is one job of a call.
type attempt struct {
	call     *call
	job      *model.Claimed
	info     *Info // the handler's copy of the job
	result   atomic.Pointer[string]
	ownErr   atomic.Pointer[error] // from Job.Fail, or from decoding the payload
	excluded bool                  // it is not passed to the handler
	late     atomic.Bool           // its middleware called next after the batch had gone ahead
	final    *error                // what the middleware returned for it, if that ran for each job
}

// errNotBegun is the error of a job that was interrupted before its handler was called.
var errNotBegun = errors.New("the handler did not begin")

// work runs one batch from start to end. However the user's code ends, every job gets an outcome.
func (w *worker) work(b *engine.Batch) {
	c := &call{worker: w, batch: b, handler: w.handlers[b.Jobs[0].Kind], attempts: make([]attempt, len(b.Jobs))}
	c.steps.batch = b
	for i, job := range b.Jobs {
		c.attempts[i].call, c.attempts[i].job = c, job
	}
	crash.Guard(c.run, func(err error) { b.End(c.decide(err)) })
}

// run gives the handler its context, and calls it inside the middleware.
func (c *call) run() error {
	ctx, ok := c.batch.Begin(c.handler.timeout)
	if !ok {
		return fmt.Errorf("%w: %w", errNotBegun, context.Cause(c.batch.Ctx))
	}
	c.jobs = c.handler.bind(c.attempts)
	for i := range c.attempts {
		if c.handler.inTx {
			c.attempts[i].info.Progress = nil
		}
	}
	ctx = context.WithValue(incomingMetadata(ctx, c.batch.Jobs), callKey{}, c)

	switch a, middleware := &c.attempts[0], c.worker.middleware; {
	case c.worker.isPull():
		return aroundPull(ctx, c.attempts, func(ctx context.Context) error {
			err := c.callHandler(ctx)
			c.failed.Store(err != nil)
			return err
		})
	case len(middleware) == 0:
		return c.callHandler(ctx)
	case c.handler.takesBatch:
		return c.throughEach(ctx, middleware)
	default:
		a.final = new(through(ctx, middleware, a.info, func(ctx context.Context) error {
			a.ownErr.Store(nil) // middleware may call next again
			a.excluded = false
			return a.errorGiven(c.callHandler(ctx))
		}))
	}
	return nil
}

// through calls last inside the middleware, of which the first is outermost.
func through(ctx context.Context, middleware []Middleware, job *Info, last func(context.Context) error) error {
	if len(middleware) == 0 {
		return last(ctx)
	}
	return middleware[0](ctx, job, func(ctx context.Context) error { return through(ctx, middleware[1:], job, last) })
}

// callHandler decodes the payloads, and calls the handler in its transaction, if it has one.
// A job that does not decode fails alone.
func (c *call) callHandler(ctx context.Context) error {
	c.passed = 0
	for i := range c.attempts { // counted first, since decoding can end the goroutine
		if !c.attempts[i].excluded {
			c.passed++
		}
	}
	for i := range c.attempts {
		a := &c.attempts[i]
		if a.excluded {
			continue
		}
		if err := crash.Recovering(func() error { return c.jobs.decode(i) }); err != nil {
			a.ownErr.Store(new(err))
			a.excluded = true
			c.passed--
		}
	}
	return crash.Recovering(func() error {
		switch {
		case c.passed == 0:
			return nil
		case c.handler.sqlDB != nil:
			return c.batch.TransactSQL(ctx, func(tx *sql.Tx) ([]model.Outcome, error) {
				err := c.callUser(ctx, handlerTx{std: tx})
				return c.completions(), err
			})
		case !c.handler.inTx:
			return c.callUser(ctx, handlerTx{})
		}
		return c.batch.Transact(ctx, func(tx pgx.Tx) ([]model.Outcome, error) {
			err := c.callUser(ctx, handlerTx{pgx: tx})
			return c.completions(), err
		})
	})
}

func (c *call) callUser(ctx context.Context, tx handlerTx) error {
	c.returned.Store(false) // middleware may call the handler again
	defer c.returned.Store(true)
	c.steps.journal.Rewind()
	return c.jobs.call(ctx, tx)
}

// decide turns how a call ended into an outcome for each of its jobs.
func (c *call) decide(callErr error) []model.Outcome {
	if suspension := c.steps.suspended(); suspension != nil {
		return []model.Outcome{*suspension}
	}
	if callErr != nil {
		c.failed.Store(true)
	}
	outcomes := make([]model.Outcome, len(c.attempts))
	var delays map[int]time.Duration // by attempt number, so that the jobs of a batch come back together
	reported := false                // the error of the whole call
	for i := range c.attempts {
		a := &c.attempts[i]
		err := a.errorGiven(callErr)
		if a.late.Load() { // it has not run, whatever its middleware made of that
			err = errLate
		} else if a.final != nil {
			err = *a.final
		}
		if err == nil {
			outcomes[i] = a.completion()
			continue
		}
		if delays == nil {
			delays = map[int]time.Duration{}
		}
		outcomes[i] = a.outcomeOf(err, delays)
		if fromCall := a.failedWithCall(); outcomes[i].Verdict != model.Snooze && (!fromCall || !reported) {
			reported = reported || fromCall
			a.report(outcomes[i], err)
		}
	}
	return outcomes
}

// completions returns the outcomes of the jobs that the handler was given and did not fail.
func (c *call) completions() []model.Outcome {
	outcomes := make([]model.Outcome, 0, c.passed)
	for i := range c.attempts {
		if a := &c.attempts[i]; !a.excluded && a.ownErr.Load() == nil {
			outcomes = append(outcomes, a.completion())
		}
	}
	return outcomes
}

// attemptOf returns the call's attempt on a job, or nil.
func (c *call) attemptOf(id int64) *attempt {
	c.byIDOnce.Do(func() {
		c.byID = make(map[int64]*attempt, len(c.attempts))
		for i := range c.attempts {
			c.byID[c.attempts[i].job.Attempt.JobID] = &c.attempts[i]
		}
	})
	return c.byID[id]
}

// errorGiven returns the job's error, given what its handler returned.
func (a *attempt) errorGiven(handlerErr error) error {
	if own := a.ownErr.Load(); own != nil {
		return *own
	}
	return handlerErr
}

// over reports whether the handler may no longer change the attempt.
func (a *attempt) over() bool { return a.call.returned.Load() || a.call.batch.Ended() }

func (a *attempt) setResult(result string) error {
	if a.over() {
		return ErrLeaseLost
	}
	a.result.Store(&result)
	return nil
}

func (a *attempt) setProgress(ctx context.Context, progress string) error {
	if a.over() {
		return ErrLeaseLost
	}
	return a.call.batch.SetProgress(ctx, a.job.Attempt, progress)
}

func (a *attempt) completion() model.Outcome {
	o := model.Outcome{Attempt: a.job.Attempt, Verdict: model.Complete}
	if result := a.result.Load(); result != nil {
		o.Result = *result
	}
	return o
}
