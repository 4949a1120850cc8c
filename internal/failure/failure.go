// Package failure decides what becomes of an attempt that did not complete: whether its job is
// retried, failed, snoozed or given back, after what delay, and in how large a batch.
package failure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
)

const (
	minSnooze = 100 * time.Millisecond
	maxDelay  = 365 * 24 * time.Hour
)

// Attempt is what is known about an attempt when it ends with an error.
type Attempt struct {
	Err error
	// Ctx is the handler's context. If it has ended, its cause says why.
	Ctx context.Context
	// NotBegun is the error that Err wraps if the handler was never called.
	NotBegun error
	// Stopped says that the call was stopped through no fault of this job: by a pull's caller, or
	// because another job of its batch was cancelled.
	Stopped bool

	// The rest matter only for a batch handler or a pull.
	TakesBatch bool
	FromCall   bool // Err is that of the whole call, and not this job's own
	Shared     bool // other jobs failed with that error too, so any of them may be its cause
	Late       bool // middleware held the job back until its batch had gone ahead
}

// Verdict is the verdict of Outcome, unless the backoff policy then says to stop.
func (a Attempt) Verdict() model.Verdict { return a.spare(a.verdictOfError()) }

// Outcome decides the attempt on a job, whose handler was given batchSize jobs. policy is its backoff, or nil
// for the default. The jobs of one batch share delays, which holds the delay for each attempt number, so that
// they come back together.
//
// Reading the error and asking the policy both run the user's code, so each is isolated.
func (a Attempt) Outcome(job *model.Claimed, batchSize int, policy func() backoff.BackOff, delays map[int]time.Duration) model.Outcome {
	var (
		o        model.Outcome
		hasDelay bool
		verdict  = model.Retry
	)
	if broke := crash.Isolate(func() error {
		o, hasDelay = a.readError()
		verdict = a.spare(o.Verdict)
		return nil
	}); broke != nil {
		o = model.Outcome{Verdict: model.Retry, Failure: model.NewFailure(fmt.Errorf("reading the handler's %T: %w", a.Err, broke))}
	}
	half := (min(batchSize, cmp.Or(job.MaxBatch, batchSize)) + 1) / 2 // new jobs may have made the batch larger than this one's share
	switch {
	case a.Late: // a smaller batch may get through the middleware whole
		o.Failure = model.NewFailure(a.Err)
		o.Failure.MaxBatch = max(half, 1)
	case verdict == model.Release && o.Verdict != model.Release:
		o = model.Outcome{Verdict: model.Release}
	case verdict != o.Verdict: // smaller batches will show, at once, whose permanent error it was
		o.Verdict, o.Delay, o.Failure.MaxBatch = verdict, 0, half
	case verdict == model.Retry && !hasDelay:
		backOff(&o, policy, job.AttemptNumber, delays)
		if a.Shared && o.Verdict == model.Fail { // the policy allows no more, but the job gets one try alone
			o.Verdict, o.Delay, o.Failure.MaxBatch = model.Retry, 0, 1
		} else if a.TakesBatch && a.FromCall {
			o.Failure.MaxBatch = half
		}
	}
	o.Attempt = job.Attempt
	return o
}

// verdictOfError is the verdict that the error asks for, given why the context ended, if it did.
func (a Attempt) verdictOfError() model.Verdict {
	err, cause := a.Err, context.Cause(a.Ctx)
	_, snoozed := crash.Outside[Snooze](err)
	_, permanent := crash.Outside[*backoff.PermanentError](err)
	_, panicked := errors.AsType[*crash.Error](err)
	interrupted := errors.Is(cause, engine.ErrShutdown) || errors.Is(cause, engine.ErrLeaseLost)
	switch {
	case errors.Is(cause, engine.ErrSuspended):
		return model.Suspend
	case err == nil:
		return model.Complete
	case snoozed:
		return model.Snooze
	case panicked && !permanent:
		return model.Retry
	case errors.Is(err, a.NotBegun), errors.Is(err, engine.ErrNoAttemptUsed),
		interrupted && (errors.Is(err, context.Canceled) || errors.Is(err, cause)):
		return model.Release
	case permanent:
		return model.Fail
	case interrupted:
		return model.Release
	}
	return model.Retry
}

// readError adds to that verdict what else the error says.
func (a Attempt) readError() (o model.Outcome, hasDelay bool) {
	err, cause := a.Err, context.Cause(a.Ctx)
	o.Verdict = a.verdictOfError()
	if s, ok := crash.Outside[Snooze](err); ok {
		o.Delay = min(max(time.Duration(s), minSnooze), maxDelay)
	} else if after, ok := crash.Outside[*RetryAfter](err); ok {
		o.Delay, hasDelay = min(max(after.Delay, 0), maxDelay), true
	}
	if _, panicked := errors.AsType[*crash.Error](err); !panicked && errors.Is(cause, engine.ErrCancelled) && errors.Is(err, context.Canceled) {
		err = cause
	}
	// A job that is given back again and again must show why, so that error is stored too.
	if o.Verdict == model.Retry || o.Verdict == model.Fail || errors.Is(err, engine.ErrNoAttemptUsed) {
		o.Failure = model.NewFailure(err)
	}
	return o, hasDelay
}

// spare softens a verdict if the job may not be to blame. It gets its attempt back if its error came
// from the call being stopped, and it does not fail for good through an error that it shares.
func (a Attempt) spare(verdict model.Verdict) model.Verdict {
	switch {
	case verdict != model.Retry && verdict != model.Fail:
		return verdict
	case a.Stopped && (a.FromCall || errors.Is(a.Err, a.Ctx.Err()) || errors.Is(a.Err, context.Cause(a.Ctx))):
		return model.Release
	case a.Shared:
		return model.Retry
	}
	return verdict
}

// backOff sets the delay of a retry, or fails the job if the policy says to stop.
func backOff(o *model.Outcome, policy func() backoff.BackOff, attempt int, known map[int]time.Duration) {
	if delay, ok := known[attempt]; ok {
		o.Delay = delay
	} else if policy == nil { // no code of the user's runs, so it need not be isolated
		o.Delay = nthDelay(nil, attempt)
	} else if broke := crash.Isolate(func() error { o.Delay = nthDelay(policy, attempt); return nil }); broke != nil {
		o.Delay = nthDelay(nil, attempt)
		both := model.NewFailure(fmt.Errorf("%.2048s; then the backoff failed: %w", o.Failure.Message, broke))
		o.Failure = &model.Failure{Message: both.Message, Stack: cmp.Or(o.Failure.Stack, both.Stack)}
	}
	if known[attempt] = o.Delay; o.Delay == backoff.Stop {
		o.Verdict = model.Fail
	}
}
