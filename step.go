package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/journal"
	"github.com/queue/queue/internal/lossless"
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

const (
	maxJoined  = 100_000   // by one Join; their dependencies are stored in the statement that records outcomes
	signalStep = "signal:" // with the signal's name, the name of an Await's step
)

// Step calls fn, and stores its result under name before it returns. From then on, no run
// of the job calls fn again. The result is decoded from the stored JSON, even on the first
// run, so every run gets the same value. An error is not stored. If the process crashes
// after fn's effect and before the result is stored, fn runs again; for writes to the
// queue's database, [StepTx] has no such gap.
//
// Steps work in the handlers of [Register], with the handler's context, from any number of
// goroutines, but not inside one another. Each step of a job needs its own name. A job can
// have 10,000 steps, with 64 MiB of results in all. With a context that is not a handler's,
// as in a unit test, Step simply calls fn.
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error)) (T, error) {
	s, result, err := beginFunc[T](ctx, name)
	switch {
	case err != nil || s.finished:
		return result, err
	case s.steps == nil:
		return fn(s.inside(ctx))
	}
	defer s.end()
	began := time.Now()
	if result, err = fn(s.inside(ctx)); err != nil {
		return result, err
	}
	if err := keepResult(s, &result); err != nil {
		return result, err
	}
	return result, s.stored(s.batch.SaveStep(ctx, name, s.value, time.Since(began)))
}

// StepTx is like [Step], but what fn writes through tx commits together with the stored result,
// exactly once. The transaction is like that of [RegisterTx]. Jobs that fn inserts through it outlast
// their retention until this job is done, so that it can [Join] them at any time. With a context that
// is not a handler's, tx is nil.
func StepTx[T any](ctx context.Context, name string, fn func(context.Context, pgx.Tx) (T, error)) (T, error) {
	s, result, err := beginFunc[T](ctx, name)
	switch {
	case err != nil || s.finished:
		return result, err
	case s.steps == nil:
		return fn(s.inside(ctx), nil)
	}
	defer s.end()
	var fnErr error
	err = s.batch.TransactStep(ctx, name, func(tx pgx.Tx) (string, error) {
		if result, fnErr = fn(s.inside(ctx), tx); fnErr == nil {
			fnErr = keepResult(s, &result)
		}
		return s.value, fnErr
	})
	if fnErr != nil {
		return result, fnErr
	}
	return result, s.stored(err)
}

// Sleep suspends the job until d after the first time that it reached this step; see
// [ErrSuspended]. With a context that is not a handler's, it returns nil at once.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	_, err := wait(ctx, model.StepRequest{Name: name, Awaits: model.WaitTime, Timeout: new(max(d, 0).Microseconds())})
	return err
}

// Await returns the value of the [Signal] with this name, which may have been sent earlier. Until
// then it suspends the job; see [ErrSuspended]. If none is sent within timeout of the first time that
// the job reached this step, it returns [ErrTimeout], so a timeout of zero only looks. Every later run
// of the job gets the same answer. After a timeout, the job can await the same signal again. With a
// context that is not a handler's, it returns ErrTimeout at once.
func Await[T any](ctx context.Context, signal string, timeout time.Duration) (v T, err error) {
	if err := model.CheckName("signal", signal, maxGroup); err != nil {
		return v, wrap("await", err)
	}
	name := signalStep + signal
	c, inHandler := ctx.Value(callKey{}).(*call)
	if inHandler {
		// Each further wait is a step of its own. Every run meets the same timeouts, so it gives the same names.
		if n := c.steps.journal.Timeouts(signal); n > 0 {
			name = fmt.Sprintf("wait %d for %s", n+1, name)
		}
	}
	stored, err := wait(ctx, model.StepRequest{Name: name, Awaits: model.WaitSignal, Signal: signal, Timeout: new(max(timeout, 0).Microseconds())})
	var outcome struct{ Value *string }
	if err == nil && stored != nil {
		err = stepError(name, json.Unmarshal([]byte(*stored), &outcome))
	}
	switch {
	case err != nil:
		return v, err
	case outcome.Value == nil:
		if inHandler {
			c.steps.journal.CountTimeout(signal)
		}
		return v, stepError(name, ErrTimeout)
	}
	return decodeStep[T](name, *outcome.Value)
}

// Signal sends value to every job that awaits this signal, now or within the next 30 days. It takes
// effect when db's transaction commits. In those 30 days, later signals of the same name change nothing.
func Signal(ctx context.Context, db DB, signal string, value any) error {
	return command(ctx, db, "signal", func(s store.Schema, db store.DB) error {
		data, err := encode(value)
		if err = errors.Join(err, model.CheckName("signal", signal, maxGroup)); err == nil {
			_, err = s.Signal(ctx, db, signal, string(data))
		}
		return err
	})
}

// Join suspends the job until those with these ids have ended; see [ErrSuspended]. It then returns
// nil if they all completed, and otherwise [ErrNotCompleted]. Every later run of the job gets the same
// answer. Insert the jobs in a [StepTx], so that each run has the same ids and none has been pruned:
// an id that does not exist is [ErrNotFound]. With a context that is not a handler's, it returns nil at once.
func Join(ctx context.Context, name string, ids ...int64) error {
	if len(ids) > maxJoined {
		return stepError(name, Permanent(fmt.Errorf("one Join can wait for %d jobs, not %d; join them in parts", maxJoined, len(ids))))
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
	s, err := beginStep(ctx, request.Name, request.Awaits)
	switch {
	case err != nil || s.steps == nil:
		return nil, err
	case s.finished:
		return &s.value, nil
	}
	outcome, err := s.batch.CheckWait(ctx, request)
	switch {
	case err != nil:
		s.journal.Fail(s.name, 0)
		return nil, stepError(s.name, err)
	case outcome == nil:
		if s.journal.Suspend(request) {
			s.batch.Suspend(request)
		}
		return nil, ErrSuspended
	}
	s.journal.Finish(s.name, *outcome)
	return outcome, nil
}

// steps is what one attempt needs to run steps.
type steps struct {
	batch   *engine.Batch
	journal journal.Journal
}

// suspended ends the attempt's steps. It returns the job's outcome if it has been suspended, and otherwise nil.
func (s *steps) suspended() *model.Outcome {
	if wait := s.journal.Close(); wait != nil {
		return new(s.batch.Suspension(*wait))
	}
	return nil
}

// step is one call of Step, StepTx, Sleep, Await or Join.
type step struct {
	*steps   // nil if the context is not a handler's
	name     string
	value    string // JSON
	finished bool   // value has been stored
	unknown  bool   // value may have been stored
}

// stepKey marks the context of a step's function with the step.
type stepKey struct{}

func (s *step) inside(ctx context.Context) context.Context {
	return context.WithValue(ctx, stepKey{}, s)
}

// beginStep takes a step's name for this run, and finds its value if it has finished.
func beginStep(ctx context.Context, name string, awaits model.WaitKind) (*step, error) {
	s := &step{name: name}
	if awaits != model.WaitSignal {
		if err := model.CheckName("name", name, maxGroup); err != nil {
			return nil, stepError(name, err)
		}
	}
	c, inHandler := ctx.Value(callKey{}).(*call)
	if inHandler {
		s.steps = &c.steps
	}
	// A step's function may run a pool, as a test does. The handlers of that pool are not inside the step.
	if outer, ok := ctx.Value(stepKey{}).(*step); ok && outer.steps == s.steps {
		return nil, stepError(name, fmt.Errorf("it is inside step %.80q, and steps cannot be nested; move it to the handler", outer.name))
	}
	switch {
	case !inHandler:
		return s, nil
	case c.handler.inTx || c.handler.takesBatch:
		return nil, stepError(name, errors.New("steps work only in the handlers of Register"))
	}

	value, err := s.journal.Begin(name, awaits, func() (map[string]model.StoredStep, error) { return s.batch.LoadSteps(ctx) })
	switch {
	case errors.Is(err, journal.ErrSuspended):
		return nil, ErrSuspended
	case err != nil:
		return nil, stepError(name, err)
	case value != nil:
		s.value, s.finished = *value, true
		return s, nil
	}
	if err = ctx.Err(); errors.Is(context.Cause(s.batch.Ctx), ErrLeaseLost) { // even if the handler has detached its context
		err = errors.Join(err, ErrLeaseLost)
	}
	if err != nil {
		s.journal.Fail(name, 0)
		return nil, stepError(name, err)
	}
	return s, nil
}

// beginFunc is beginStep for a step that runs a function. It refuses a type that could never be
// stored before the function has had its effect.
func beginFunc[T any](ctx context.Context, name string) (s *step, result T, err error) {
	if err := lossless.CheckType(reflect.TypeFor[T]()); err != nil {
		return nil, result, stepError(name, err)
	}
	if s, err = beginStep(ctx, name, ""); err == nil && s.finished {
		result, err = decodeStep[T](name, s.value)
	}
	return s, result, err
}

// keepResult encodes a function's result, and replaces it with what later runs will get. Its errors
// are permanent, because each retry would repeat the function's effect and then fail in the same way.
func keepResult[T any](s *step, result *T) error {
	data, err := encode(*result)
	if err != nil {
		return stepError(s.name, Permanent(fmt.Errorf("encode its result: %w", err)))
	}
	value := string(data)
	if *result, err = decodeStep[T](s.name, value); err != nil {
		return Permanent(err)
	}
	if err := s.journal.Reserve(len(value)); err != nil {
		return stepError(s.name, err)
	}
	s.value = value
	return nil
}

// stored takes the error of storing a function's result.
func (s *step) stored(err error) error {
	s.finished, s.unknown = err == nil, errors.Is(err, engine.ErrUnanswered)
	return stepError(s.name, err)
}

// end tells the journal how a step that runs a function has ended, be it by a panic.
func (s *step) end() {
	switch {
	case s.finished:
		s.journal.Finish(s.name, s.value)
	case s.unknown:
		s.journal.MarkUnknown(s.name)
	default:
		s.journal.Fail(s.name, len(s.value))
	}
}

func decodeStep[T any](name, value string) (v T, err error) {
	if err := decode([]byte(value), &v); err != nil {
		return v, stepError(name, fmt.Errorf("decode its value as %s: %w", reflect.TypeFor[T](), err))
	}
	return v, nil
}

func stepError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue: step %.80q: %w", name, err)
}
