package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
)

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
	if broke := isolate(func() error { o, hasDelay = classify(err, cause); return nil }); broke != nil {
		o = model.Outcome{Verdict: model.Retry, Failure: failure(fmt.Errorf("reading the handler's %T: %w", err, broke))}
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
	_, panicked := errors.AsType[*crash](err)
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
	return verdictOf(err, cause).NextState(job, errors.Is(cause, ErrCancelled))
}

// backOff sets the delay of a retry, or fails the job if the policy says to stop.
func (w *worker) backOff(h *handler, attempt int, o *model.Outcome) {
	policy := h.backoff
	if policy == nil {
		policy = w.backoff
	}
	if broke := isolate(func() error { o.Delay = nthDelay(policy, attempt); return nil }); broke != nil {
		o.Delay = nthDelay(nil, attempt)
		both := failure(fmt.Errorf("%.2048s; then the backoff failed: %w", o.Failure.Message, broke))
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
