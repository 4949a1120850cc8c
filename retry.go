package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/queue/queue/internal/failure"
	"github.com/queue/queue/internal/model"
)

// Permanent makes a handler's error fail the job at once, with no more attempts.
// It is [backoff.Permanent], so either will do. Permanent(nil) is nil.
func Permanent(err error) error { return backoff.Permanent(err) }

// RetryAfter fails the attempt with err, and sets the wait before the next in
// place of the backoff.
func RetryAfter(err error, d time.Duration) error {
	return &failure.RetryAfter{Err: cmp.Or(err, errors.New("the handler asked to be retried")), Delay: d}
}

// Snooze is what a handler returns to run again after d, at least 100 ms. It is
// not a failure: it uses no attempt and does not lengthen the backoff.
func Snooze(d time.Duration) error { return failure.Snooze(d) }

// NextState tells [Middleware] which state job will be in if its attempt ends with err.
// Pass it the context and the job that the middleware got.
//
// A snooze gives [StateScheduled], even for a job that has failed before. An attempt that
// is given back, as in a shutdown, gives [StateReady], and a suspension gives
// [StateBlocked]. The answer is a forecast: it does not know whether the backoff will
// return [backoff.Stop]. For the state that was stored, use [AfterStored].
func NextState(ctx context.Context, job *Info, err error) State {
	if c, ok := ctx.Value(callKey{}).(*call); ok && c.handler.takesBatch {
		if a := c.attemptOf(job.ID); a != nil {
			if c.worker.isPull() { // its hook is given only the error of the whole call
				err = a.errorGiven(err)
			}
			return expectedState(a.failure(err).Verdict(), job, a.cancelled())
		}
	}
	alone := failure.Attempt{Err: err, Ctx: ctx, NotBegun: errNotBegun}
	return expectedState(alone.Verdict(), job, errors.Is(context.Cause(ctx), ErrCancelled))
}

// expectedState forecasts a job's state for middleware and the log, which come before the
// outcome is stored. It decides nothing: _apply_outcomes does, and [AfterStored] tells its choice.
func expectedState(v model.Verdict, job *Info, cancelled bool) State {
	switch {
	case v == model.Complete:
		return StateCompleted
	case cancelled:
		return StateCancelled
	case v == model.Snooze:
		return StateScheduled
	case v == model.Suspend:
		return StateBlocked
	case v == model.Release:
		return StateReady
	case v == model.Fail || job.Attempt >= job.MaxAttempts:
		return StateFailed
	}
	return StateRetrying
}

// failedWithCall reports whether the job's error is that of the whole call, and not one of its own.
func (a *attempt) failedWithCall() bool {
	return a.call.failed.Load() && a.ownErr.Load() == nil && !a.excluded
}

// sharesError reports whether other jobs failed with the same error, so that any of them may be its cause.
func (a *attempt) sharesError() bool { return a.failedWithCall() && a.call.passed > 1 }

// cancelled reports whether someone has cancelled this job, and not just another in its batch.
func (a *attempt) cancelled() bool {
	b := a.call.batch
	return errors.Is(context.Cause(b.Ctx), ErrCancelled) && (len(b.Jobs) == 1 || b.Cancelled(a.job.Attempt.JobID))
}

// failure gathers what decides the attempt, if it ends with err.
func (a *attempt) failure(err error) failure.Attempt {
	c := a.call
	otherCancelled := errors.Is(context.Cause(c.batch.Ctx), ErrCancelled) && !a.cancelled()
	return failure.Attempt{
		Err: err, Ctx: c.batch.Ctx, NotBegun: errNotBegun, Stopped: otherCancelled || c.worker.isPull() && c.worker.gaveUp(),
		TakesBatch: c.handler.takesBatch, FromCall: a.failedWithCall(), Shared: a.sharesError(), Late: a.late.Load(),
	}
}

// outcomeOf decides one job's error.
func (a *attempt) outcomeOf(err error, delays map[int]time.Duration) model.Outcome {
	policy := a.call.handler.backoff
	if policy == nil {
		policy = a.call.worker.backoff
	}
	return a.failure(err).Outcome(a.job, a.call.passed, policy, delays)
}

// report passes a job's error to a pull's caller, or logs it for a pool.
func (a *attempt) report(o model.Outcome, err error) {
	switch w := a.call.worker; {
	case w.isPull() && a.failedWithCall():
		w.onError(err)
	case w.isPull():
		w.onError(fmt.Errorf("job %d: %w", a.job.Attempt.JobID, err))
	case o.Failure != nil:
		a.logFailure(o)
	}
}

func (a *attempt) logFailure(o model.Outcome) {
	job := new(a.job.Info())
	level, message := slog.LevelWarn, "queue: attempt failed"
	switch expectedState(o.Verdict, (*Info)(job), a.cancelled()) {
	case StateCancelled:
		level, message = slog.LevelInfo, "queue: job cancelled"
	case StateFailed:
		level, message = slog.LevelError, "queue: job failed for good"
	case StateReady:
		message = "queue: attempt given back"
	}
	args := []any{"job", job.ID, "kind", job.Kind, "queue", job.Queue, "attempt", job.Attempt, "error", o.Failure.Message}
	if a.sharesError() {
		args = append(args, "batch", a.call.passed)
	}
	if o.Failure.Stack != "" {
		args = append(args, "stack", o.Failure.Stack)
	}
	a.call.worker.log.Log(a.call.batch.Ctx, level, message, args...)
}
