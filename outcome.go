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

// decide turns how a call ended into an outcome for each of its jobs.
func (w *worker) decide(c *call, callErr error) []model.Outcome {
	if suspension := c.steps.suspended(); suspension != nil {
		return []model.Outcome{*suspension}
	}
	outcomes := make([]model.Outcome, len(c.attempts))
	var delays map[int]time.Duration // by attempt number, so that the jobs of a batch come back together
	reported := false
	for i := range c.attempts {
		a := &c.attempts[i]
		err, own := a.errorGiven(callErr), a.ownErr.Load() != nil || a.excluded
		if a.final != nil {
			err = *a.final
		}
		if err == nil {
			outcomes[i] = a.completion()
			continue
		}
		if delays == nil {
			delays = map[int]time.Duration{}
		}
		outcomes[i] = w.outcomeOf(c, a, err, own, delays)
		switch {
		case w.onError == nil || outcomes[i].Verdict == model.Snooze:
		case own:
			w.onError(fmt.Errorf("job %d: %w", a.job.Info.ID, err))
		case !reported:
			reported = true
			w.onError(err)
		}
	}
	return outcomes
}

// outcomeOf decides one job's error, which is its own or else that of the whole call.
// Reading the error and asking the backoff both run the user's code, so each is isolated.
func (w *worker) outcomeOf(c *call, a *attempt, err error, own bool, delays map[int]time.Duration) model.Outcome {
	var (
		o        model.Outcome
		hasDelay bool
	)
	cause, shared := context.Cause(c.batch.Ctx), !own && c.passed > 1
	if broke := crash.Isolate(func() error { o, hasDelay = classify(err, cause); return nil }); broke != nil {
		o = model.Outcome{Verdict: model.Retry, Failure: model.NewFailure(fmt.Errorf("reading the handler's %T: %w", err, broke))}
	}
	switch {
	case !own && (w.gaveUp != nil && w.gaveUp() || len(c.attempts) > 1 && errors.Is(cause, ErrCancelled)): // the job is not to blame
		o = model.Outcome{Verdict: model.Release}
	case shared && o.Verdict == model.Fail: // smaller batches will show whose fault it was
		o.Verdict, o.Delay, hasDelay = model.Retry, 0, false
	case o.Verdict == model.Retry && !hasDelay:
		w.backOff(c.handler, a.job.Info.Attempt, &o, delays)
		if shared && o.Verdict == model.Fail { // the policy allows no more, but the job gets one try alone
			o.Verdict, o.Delay, o.Failure.MaxBatch = model.Retry, 0, 1
		}
	}
	if c.handler.takesBatch && !own && o.Verdict == model.Retry && !hasDelay && o.Failure.MaxBatch == 0 {
		o.Failure.MaxBatch = max(1, (min(c.passed, cmp.Or(a.job.MaxBatch, c.passed))+1)/2)
	}
	o.Attempt = a.job.Attempt
	w.logFailure(a, o)
	return o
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
	return verdictOf(err, cause).NextState(job, errors.Is(cause, ErrCancelled))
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

func (w *worker) logFailure(a *attempt, o model.Outcome) {
	if o.Failure == nil {
		return
	}
	ctx, job := a.call.batch.Ctx, &a.job.Info
	level, message := slog.LevelWarn, "queue: attempt failed"
	switch o.Verdict.NextState(job, errors.Is(context.Cause(ctx), ErrCancelled)) {
	case StateCancelled:
		level, message = slog.LevelInfo, "queue: job cancelled"
	case StateFailed:
		level, message = slog.LevelError, "queue: job failed for good"
	case StateReady:
		message = "queue: attempt given back"
	}
	args := []any{"job", job.ID, "kind", job.Kind, "queue", job.Queue, "attempt", job.Attempt, "error", o.Failure.Message}
	if o.Failure.Stack != "" {
		args = append(args, "stack", o.Failure.Stack)
	}
	w.log.Log(ctx, level, message, args...)
}
