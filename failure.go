package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
)

// This file decides what becomes of an attempt that did not complete.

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

// outcomeOf decides one job's error. Reading the error and asking the backoff both run the
// user's code, so each is isolated.
func (a *attempt) outcomeOf(err error, delays map[int]time.Duration) model.Outcome {
	var (
		o        model.Outcome
		hasDelay bool
		verdict  = model.Retry
	)
	c := a.call
	if broke := crash.Isolate(func() error {
		o, hasDelay = classify(err, context.Cause(c.batch.Ctx))
		verdict = a.spare(o.Verdict, err)
		return nil
	}); broke != nil {
		o = model.Outcome{Verdict: model.Retry, Failure: model.NewFailure(fmt.Errorf("reading the handler's %T: %w", err, broke))}
	}
	half := (min(c.passed, cmp.Or(a.job.MaxBatch, c.passed)) + 1) / 2 // new jobs may have made the batch larger than this one's share
	switch {
	case a.late.Load(): // a smaller batch may get through the middleware whole
		o.Failure = model.NewFailure(err)
		o.Failure.MaxBatch = max(half, 1)
	case verdict == model.Release && o.Verdict != model.Release:
		o = model.Outcome{Verdict: model.Release}
	case verdict != o.Verdict: // smaller batches will show, at once, whose permanent error it was
		o.Verdict, o.Delay, o.Failure.MaxBatch = verdict, 0, half
	case verdict == model.Retry && !hasDelay:
		c.worker.backOff(c.handler, a.job.AttemptNumber, &o, delays)
		if a.sharesError() && o.Verdict == model.Fail { // the policy allows no more, but the job gets one try alone
			o.Verdict, o.Delay, o.Failure.MaxBatch = model.Retry, 0, 1
		} else if c.handler.takesBatch && a.failedWithCall() {
			o.Failure.MaxBatch = half
		}
	}
	o.Attempt = a.job.Attempt
	return o
}

// spare softens the verdict on err if the job may not be to blame. It gets its attempt back if the call
// was stopped by a pull's caller or by another job's cancellation, and it does not fail for good
// through an error that it shares.
func (a *attempt) spare(verdict model.Verdict, err error) model.Verdict {
	if verdict != model.Retry && verdict != model.Fail {
		return verdict
	}
	c := a.call
	cause := context.Cause(c.batch.Ctx)
	stopped := c.worker.isPull() && c.worker.gaveUp() || errors.Is(cause, ErrCancelled) && !a.cancelled()
	switch {
	case stopped && (a.failedWithCall() || errors.Is(err, c.batch.Ctx.Err()) || errors.Is(err, cause)):
		return model.Release
	case a.sharesError():
		return model.Retry
	}
	return verdict
}

// verdictOf reads a handler's error, given why its context ended, if it did.
func verdictOf(err, cause error) model.Verdict {
	_, snoozed := crash.Outside[snooze](err)
	_, permanent := crash.Outside[*backoff.PermanentError](err)
	_, panicked := errors.AsType[*crash.Error](err)
	interrupted := errors.Is(cause, ErrShutdown) || errors.Is(cause, ErrLeaseLost)
	switch {
	case errors.Is(cause, ErrSuspended):
		return model.Suspend
	case err == nil:
		return model.Complete
	case snoozed:
		return model.Snooze
	case panicked && !permanent:
		return model.Retry
	case errors.Is(err, errNotBegun), errors.Is(err, engine.ErrNoAttemptUsed),
		interrupted && (errors.Is(err, context.Canceled) || errors.Is(err, cause)):
		return model.Release
	case permanent:
		return model.Fail
	case interrupted:
		return model.Release
	}
	return model.Retry
}

// classify adds to the verdict what else the error says.
func classify(err, cause error) (o model.Outcome, hasDelay bool) {
	o.Verdict = verdictOf(err, cause)
	if s, ok := crash.Outside[snooze](err); ok {
		o.Delay = min(max(time.Duration(s), minSnooze), maxDelay)
	} else if after, ok := crash.Outside[*retryAfter](err); ok {
		o.Delay, hasDelay = min(max(after.delay, 0), maxDelay), true
	}
	if _, panicked := errors.AsType[*crash.Error](err); !panicked && errors.Is(cause, ErrCancelled) && errors.Is(err, context.Canceled) {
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
// [StateReady] for an attempt that is given back, to [StateBlocked] for a suspension,
// or else to the state of that name. It cannot foresee a [backoff.Stop].
func NextState(ctx context.Context, job *Info, err error) State {
	cause := context.Cause(ctx)
	if c, ok := ctx.Value(callKey{}).(*call); ok && c.handler.takesBatch {
		if a := c.attemptOf(job.ID); a != nil {
			if c.worker.isPull() { // its hook is given only the error of the whole call
				err = a.errorGiven(err)
			}
			return expectedState(a.spare(verdictOf(err, cause), err), job, a.cancelled())
		}
	}
	return expectedState(verdictOf(err, cause), job, errors.Is(cause, ErrCancelled))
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

// backOff sets the delay of a retry, or fails the job if the policy says to stop.
func (w *worker) backOff(h *handler, attempt int, o *model.Outcome, known map[int]time.Duration) {
	policy := h.backoff
	if policy == nil {
		policy = w.backoff
	}
	if delay, ok := known[attempt]; ok {
		o.Delay = delay
	} else if broke := crash.Isolate(func() error { o.Delay = nthDelay(policy, attempt); return nil }); broke != nil {
		o.Delay = nthDelay(nil, attempt)
		both := model.NewFailure(fmt.Errorf("%.2048s; then the backoff failed: %w", o.Failure.Message, broke))
		o.Failure = &model.Failure{Message: both.Message, Stack: cmp.Or(o.Failure.Stack, both.Stack)}
	}
	if known[attempt] = o.Delay; o.Delay == backoff.Stop {
		o.Verdict = model.Fail
	}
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
