package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

var (
	// ErrSuspended is what [Sleep], [Await] and [Join] return when the job has to wait. The handler's
	// context has then ended, and it should return. Whatever it returns, the job is suspended: it holds
	// no worker and uses no attempt. It later runs again from its first line, past its finished steps.
	ErrSuspended = engine.ErrSuspended
	// ErrTimeout means that the signal of an [Await] did not come in time.
	ErrTimeout = errors.New("the signal did not come in time")
	// ErrNotCompleted means that a job which [Join] waited for has failed or was cancelled.
	ErrNotCompleted = errors.New("not every job completed")
)

// Step calls fn, and stores its result under name before it returns. Once it has, no later run of
// the job calls fn again: Step returns the stored result. An error is not stored. A crash between
// fn's effect and the storing runs fn again; [StepTx] closes that gap for the same database.
//
// Steps work in the handlers of [Register], with the handler's context, from any number of
// goroutines. They go by name alone, so each in a job needs its own. With a context that is not a
// handler's, as in a unit test, Step simply calls fn.
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error)) (T, error) {
	return runStep(ctx, name, func(s *steps, keep func(T) (string, error)) (T, error) {
		began := time.Now()
		v, err := fn(ctx)
		if err != nil || s == nil {
			return v, err
		}
		value, err := keep(v)
		if err == nil {
			_, err = s.batch.SaveStep(ctx, model.StepRequest{Name: name, Value: value, Took: time.Since(began).Microseconds()})
		}
		return v, stepError(name, err)
	})
}

// StepTx is like [Step], but what fn writes through tx commits together with the stored result,
// exactly once. The transaction is like that of [RegisterTx]. With a context that is not a
// handler's, tx is nil.
func StepTx[T any](ctx context.Context, name string, fn func(context.Context, pgx.Tx) (T, error)) (T, error) {
	return runStep(ctx, name, func(s *steps, keep func(T) (string, error)) (v T, err error) {
		if s == nil {
			return fn(ctx, nil)
		}
		var own error
		err = s.batch.TransactStep(ctx, name, func(tx pgx.Tx) (string, error) {
			if v, own = fn(ctx, tx); own != nil {
				return "", own
			}
			return keep(v)
		})
		if own != nil {
			return v, own
		}
		return v, stepError(name, err)
	})
}

// runStep returns a step's stored result, or else calls run. That is given nil if there is no job
// to store steps for. It passes its result to keep, which encodes it and counts it against the limits.
func runStep[T any](ctx context.Context, name string, run func(s *steps, keep func(T) (string, error)) (T, error)) (v T, err error) {
	s, stored, err := beginStep(ctx, name, "")
	if err != nil {
		return v, err
	}
	if stored != nil {
		err = decodeStep(name, *stored, &v)
		return v, err
	}
	kept := false
	defer func() {
		if s != nil && !kept { // the function failed, so the handler may try the step again
			s.forget(name)
		}
	}()
	return run(s, func(result T) (string, error) {
		kept = true
		data, err := encode(result)
		if err == nil {
			err = s.addBytes(len(data))
		}
		return string(data), err
	})
}

// Sleep suspends the job until d after the first time that it reached this step; see
// [ErrSuspended]. With a context that is not a handler's, it returns nil at once.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	_, err := wait(ctx, model.StepRequest{Name: name, Awaits: model.WaitTime, Timeout: new(d.Microseconds())})
	return err
}

// Await returns the value of the [Signal] with this name, which may have been sent earlier. Until
// then it suspends the job; see [ErrSuspended]. If none is sent within timeout of the first time that
// the job reached this step, it returns [ErrTimeout]. Every later run of the job gets the same answer.
// With a context that is not a handler's, it returns ErrTimeout at once.
func Await[T any](ctx context.Context, signal string, timeout time.Duration) (v T, err error) {
	if err := model.CheckName("signal", signal, maxGroup); err != nil {
		return v, wrap("await", err)
	}
	name := signalStep + signal
	stored, err := wait(ctx, model.StepRequest{Name: name, Awaits: model.WaitSignal, Signal: signal, Timeout: new(timeout.Microseconds())})
	var outcome struct{ Value *string }
	if err == nil && stored != nil {
		err = stepError(name, json.Unmarshal([]byte(*stored), &outcome))
	}
	switch {
	case err != nil:
		return v, err
	case outcome.Value == nil:
		return v, stepError(name, ErrTimeout)
	}
	err = decodeStep(name, *outcome.Value, &v)
	return v, err
}

// Signal sends value to every job that awaits this signal, now or within the next 30 days. It takes
// effect when db's transaction commits. The first signal of a name wins, and later ones change nothing.
func Signal(ctx context.Context, db DB, signal string, value any) error {
	return command(ctx, db, "signal", func(s store.Schema, db store.DB) error {
		data, err := encode(value)
		if err := errors.Join(err, model.CheckName("signal", signal, maxGroup)); err != nil {
			return err
		}
		return s.Signal(ctx, db, signal, string(data))
	})
}

// Join suspends the job until those with these ids have ended; see [ErrSuspended]. It then returns
// nil if they all completed, and otherwise [ErrNotCompleted]. Every later run of the job gets the same
// answer. Insert the jobs in a [StepTx], so that each run has the same ids. With a context that is not
// a handler's, it returns nil at once.
func Join(ctx context.Context, name string, ids ...int64) error {
	if len(ids) > maxDependencies {
		return stepError(name, fmt.Errorf("a job can wait for %d others, not %d", maxDependencies, len(ids)))
	}
	stored, err := wait(ctx, model.StepRequest{Name: name, Awaits: model.WaitJobs, Jobs: ids})
	if err != nil || stored == nil {
		return err
	}
	var others []int64
	if err := json.Unmarshal([]byte(*stored), &others); err != nil || len(others) == 0 {
		return stepError(name, err)
	}
	return stepError(name, fmt.Errorf("%w: %d failed or were cancelled, job %d among them", ErrNotCompleted, len(others), others[0]))
}

// wait returns the outcome of a wait that is over, or suspends the job. The outcome is nil if
// there is no job to suspend.
func wait(ctx context.Context, request model.StepRequest) (*string, error) {
	s, stored, err := beginStep(ctx, request.Name, request.Awaits)
	if s == nil || stored != nil || err != nil {
		return stored, err
	}
	reply, err := s.batch.SaveStep(ctx, request)
	switch err = errors.Join(err, store.ProblemError(reply.Problem)); {
	case err != nil:
		s.forget(request.Name)
		return nil, stepError(request.Name, err)
	case reply.Value == nil:
		s.suspend(request)
		return nil, ErrSuspended
	}
	return reply.Value, stepError(request.Name, s.addBytes(len(*reply.Value)))
}

func decodeStep[T any](name, value string, into *T) error {
	if err := decode([]byte(value), into); err != nil {
		return stepError(name, fmt.Errorf("decode the stored value as %T: %w", *into, err))
	}
	return nil
}

func stepError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue: step %.80q: %w", name, err)
}

const (
	maxSteps, maxStepBytes = 10_000, 64 << 20
	signalStep             = "signal:" // with the signal's name, the name of an Await's step
)

// steps is what one run of a handler knows of its job's steps.
type steps struct {
	batch *engine.Batch

	mu           sync.Mutex                  // guards the rest
	stored       map[string]model.StoredStep // by earlier runs; nil until the first step
	used         map[string]bool             // by this run
	count, bytes int                         // of the job's steps
	suspension   *model.Outcome
}

// beginStep reserves a step's name for this run, and returns its stored value if it has finished.
// It returns no steps if ctx is not a handler's.
func beginStep(ctx context.Context, name string, awaits model.WaitKind) (s *steps, value *string, err error) {
	if awaits != model.WaitSignal {
		if err := model.CheckName("name", name, maxGroup); err != nil {
			return nil, nil, stepError(name, err)
		}
	}
	c, inHandler := ctx.Value(callKey{}).(*call)
	if !inHandler {
		return nil, nil, nil
	}
	if c.handler.inTx || c.handler.takesBatch {
		return nil, nil, stepError(name, errors.New("steps work only in the handlers of Register"))
	}
	s = &c.steps
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.suspension != nil:
		return nil, nil, ErrSuspended
	case ctx.Err() != nil:
		return nil, nil, stepError(name, ctx.Err())
	}
	if err := s.load(ctx); err != nil {
		return nil, nil, stepError(name, err)
	}

	stored, known := s.stored[name]
	switch {
	case s.used[name]:
		err = errors.New(`this run has already used the name; in a loop, number it, as in fmt.Sprint("page ", i)`)
	case known && stored.Awaits != awaits:
		err = errors.New("an earlier run used the name for another sort of step; give this one a new name")
	case !known && s.count >= maxSteps:
		err = Permanent(fmt.Errorf("a job can have %d steps; continue in a new job", maxSteps))
	case !known:
		s.count++
	}
	if err != nil {
		return nil, nil, stepError(name, err)
	}
	s.used[name] = true
	return s, stored.Value, nil
}

func (s *steps) load(ctx context.Context) error {
	if s.stored != nil {
		return nil
	}
	stored := map[string]model.StoredStep{}
	if s.batch.Jobs[0].HasSteps {
		var err error
		if stored, err = s.batch.LoadSteps(ctx); err != nil {
			return err
		}
	}
	s.stored, s.used, s.count = stored, map[string]bool{}, len(stored)
	for _, step := range stored {
		if step.Value != nil {
			s.bytes += len(*step.Value)
		}
	}
	return nil
}

func (s *steps) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.used, name)
	if _, known := s.stored[name]; !known {
		s.count--
	}
}

func (s *steps) addBytes(n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes += n; s.bytes > maxStepBytes {
		return Permanent(errors.New("the results of a job's steps can add up to 64 MiB; store the data elsewhere and return a reference"))
	}
	return nil
}

// suspend makes the job wait for a step. If several goroutines have to wait, the first decides.
func (s *steps) suspend(wait model.StepRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.suspension == nil {
		s.suspension = &model.Outcome{Attempt: s.batch.Jobs[0].Attempt, Verdict: model.Suspend, Step: wait.Name, Delay: time.Hour}
		if wait.Timeout != nil {
			s.suspension.Delay = time.Duration(*wait.Timeout) * time.Microsecond
		}
	}
	s.batch.Suspend()
}

// suspended returns the job's outcome if it has been suspended, and otherwise nil.
func (s *steps) suspended() *model.Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.suspension
}
