package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// stepWriter stores the steps of all of a pool's handlers. While one statement is in flight, the
// requests that arrive gather for the next, so many steps share each commit.
type stepWriter struct {
	rt *runtime

	mu      sync.Mutex // guards the rest
	waiting []*stepCall
	writing bool // a goroutine is working off waiting; it ends when that is empty
}

type stepCall struct {
	request *model.StepRequest
	reply   model.StepReply
	err     error
	done    chan struct{} // closed once reply or err is set
}

// save returns once the request has been answered, or its statement has failed or timed out.
func (w *stepWriter) save(request *model.StepRequest) (model.StepReply, error) {
	call := &stepCall{request: request, done: make(chan struct{})}
	w.mu.Lock()
	if w.waiting = append(w.waiting, call); !w.writing {
		w.writing = true
		go func() {
			for calls := w.next(); len(calls) > 0; calls = w.next() {
				w.write(calls)
			}
		}()
	}
	w.mu.Unlock()
	<-call.done
	return call.reply, call.err
}

func (w *stepWriter) next() (calls []*stepCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := 0
	for size := 0; n < min(len(w.waiting), maxWriteOutcomes) && size <= maxWriteBytes; n++ {
		size += len(w.waiting[n].request.Value) + 20*len(w.waiting[n].request.Jobs)
	}
	calls, w.waiting, w.writing = w.waiting[:n:n], w.waiting[n:], n > 0
	if n == 0 {
		w.waiting = nil
	}
	return calls
}

// write answers the calls. If the server objects to one of them, halving the list finds which.
func (w *stepWriter) write(calls []*stepCall) {
	requests := make([]*model.StepRequest, len(calls))
	for i, call := range calls {
		requests[i] = call.request
	}
	var replies []model.StepReply
	err := w.rt.conns.DoShared(context.Background(), func(ctx context.Context, db conn.Querier) (err error) {
		replies, err = w.rt.Schema.SaveSteps(ctx, db, requests)
		return err
	})
	if conn.IsAboutRows(err) && len(calls) > 1 {
		w.write(calls[:len(calls)/2])
		w.write(calls[len(calls)/2:])
		return
	}
	for i, call := range calls {
		if call.err = err; err == nil {
			call.reply = replies[i]
		}
		close(call.done)
	}
}

// errLocked stands for a reply that says to ask again.
var errLocked = errors.New("someone has the job locked")

// ErrUnanswered marks a step that may or may not have been stored.
var ErrUnanswered = errors.New("the database did not say whether it stored the step")

// persist calls write until it succeeds or ctx ends. It waits for anyone who has the job locked
// and, for as long as the batch may run, for an outage to pass. A suspension does not end that
// wait, since the steps that other goroutines have finished must still be stored.
func (b *Batch) persist(ctx context.Context, write func() error) error {
	for !b.Ended() {
		err := write()
		mayRun := b.Ctx.Err() == nil || errors.Is(context.Cause(b.Ctx), ErrSuspended)
		again := errors.Is(err, errLocked) || conn.IsLockTimeout(err) || !errors.Is(err, ErrLeaseLost) && conn.IsAboutSession(err) && mayRun
		if !again || !wait(ctx, 200*time.Millisecond, nil) {
			return err
		}
	}
	return ErrLeaseLost
}

// SetProgress stores a job's progress now.
func (b *Batch) SetProgress(ctx context.Context, attempt model.Attempt, progress string) error {
	return b.persist(ctx, func() error {
		var owned bool
		err := b.rt.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			owned, err = b.rt.Schema.SetProgress(ctx, db, attempt, progress)
			return err
		})
		if err == nil && !owned {
			return ErrLeaseLost
		}
		return err
	})
}

// LoadSteps returns the steps that earlier attempts stored for the batch's only job, by name.
func (b *Batch) LoadSteps(ctx context.Context) (steps map[string]model.StoredStep, err error) {
	if !b.Jobs[0].HasSteps {
		return nil, nil
	}
	err = b.persist(ctx, func() error {
		// Cancelling the statement would break a connection that the whole pool shares.
		return b.rt.conns.DoShared(context.WithoutCancel(ctx), func(ctx context.Context, db conn.Querier) (err error) {
			steps, err = b.rt.Schema.LoadSteps(ctx, db, b.Jobs[0].Attempt.JobID)
			return err
		})
	})
	return steps, err
}

// SaveStep stores the value of a step that has finished. It goes on even if ctx has ended,
// or the step would run again.
func (b *Batch) SaveStep(ctx context.Context, name, value string, took time.Duration) error {
	_, err := b.send(context.WithoutCancel(ctx), model.StepRequest{Name: name, Value: value, Took: took.Microseconds()})
	if conn.IsAboutSession(err) && !errors.Is(err, ErrLeaseLost) {
		return fmt.Errorf("%w: %w", ErrUnanswered, err)
	}
	return err
}

// CheckWait begins or continues a wait. It returns its outcome, or nil if it is not over.
func (b *Batch) CheckWait(ctx context.Context, request model.StepRequest) (*string, error) {
	reply, err := b.send(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply.Value, store.ProblemError(reply.Problem)
}

func (b *Batch) send(ctx context.Context, request model.StepRequest) (reply model.StepReply, err error) {
	request.Job, request.Token = b.Jobs[0].Attempt.JobID, b.Jobs[0].Attempt.Token
	err = b.persist(ctx, func() (err error) {
		switch reply, err = b.rt.steps.save(&request); reply.Status {
		case model.StepLocked:
			return errLocked
		case model.StepLost:
			return ErrLeaseLost
		}
		return err
	})
	return reply, b.stopIfLost(err)
}

// stopIfLost ends the handler's context if err says that the job is no longer its own, so that
// a handler which drops the error runs no more steps.
func (b *Batch) stopIfLost(err error) error {
	if errors.Is(err, ErrLeaseLost) {
		b.cancel(ErrLeaseLost)
	}
	return err
}

// TransactStep calls fn in a transaction, and commits that together with the step whose value
// fn returns. It waits for a connection that works for as long as ctx lasts.
func (b *Batch) TransactStep(ctx context.Context, name string, fn func(pgx.Tx) (string, error)) error {
	t := model.StepTx{Attempt: b.Jobs[0].Attempt, Name: name, Owner: rand.Int64()}
	for {
		called, unanswered, err := b.tryStep(ctx, &t, fn)
		switch {
		case unanswered:
			return b.resolveCommit(context.WithoutCancel(ctx), &t, err)
		case called || errors.Is(err, ErrLeaseLost):
			return err
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("%w: no connection came free in time: %w", ErrNoAttemptUsed, err)
		case b.Ended() || !conn.IsAboutSession(err) || !wait(ctx, 20*time.Millisecond, nil):
			return err
		}
	}
}

// tryStep is one try of TransactStep. It reports whether fn was called, and whether a commit was sent and not answered.
func (b *Batch) tryStep(ctx context.Context, t *model.StepTx, fn func(pgx.Tx) (string, error)) (called, unanswered bool, err error) {
	on, err := b.rt.connForStep(ctx)
	if err != nil {
		return false, false, err
	}
	defer on.Release()
	err = b.transact(ctx, on,
		func(tx pgx.Tx) (err error) {
			own, cancel := b.ownStatement(ctx)
			defer cancel()
			if t.LastJob, err = b.rt.Schema.BeginStep(own, tx, t.Owner); err == nil {
				called = true
				t.Value, err = fn(tx)
			}
			return err
		},
		func(ctx context.Context) error {
			err := b.rt.Schema.CommitStep(ctx, on.Conn(), t, on.NeedsOverrides)
			unanswered = err != nil && (conn.SQLState(err) == "" || conn.IsOutage(err))
			return err
		})
	if called {
		err = b.stopIfLost(err)
	}
	return called, unanswered, err
}

// connForStep prefers a connection that the reserve keeps ready for transactional handlers.
// Those may be all that there are, and the reserve would give them up only once a second.
func (rt *runtime) connForStep(ctx context.Context) (*conn.HandlerConn, error) {
	ready := rt.reserve.Take()
	if len(ready) == 0 {
		return rt.reserve.Acquire(ctx)
	}
	rt.reserve.PutBack(ready[1:], 0)
	return ready[0], nil
}

// resolveCommit finds out whether a commit that failed with commitErr took effect after all. A handler
// that is told of a failure may well undo earlier steps, so it must not be told of one by mistake.
func (b *Batch) resolveCommit(ctx context.Context, t *model.StepTx, commitErr error) error {
	var committed *bool
	err := b.persist(ctx, func() error {
		return b.rt.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			if committed, err = b.rt.Schema.StepCommitted(ctx, db, t); err == nil && committed == nil {
				return errLocked
			}
			return err
		})
	})
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnanswered, errors.Join(commitErr, err))
	case *committed:
		return nil
	}
	return commitErr
}

// Suspend ends the handler's context, because its job has to wait.
func (b *Batch) Suspend(wait model.StepRequest) {
	b.mu.Lock()
	b.suspension = new(b.Suspension(wait))
	b.mu.Unlock()
	b.cancel(ErrSuspended)
}

// Suspension returns the outcome that blocks the batch's only job until a wait is over.
func (b *Batch) Suspension(wait model.StepRequest) model.Outcome {
	o := model.Outcome{Attempt: b.Jobs[0].Attempt, Verdict: model.Suspend, Step: wait.Name, Delay: math.MaxInt64}
	if wait.Timeout != nil {
		o.Delay = time.Duration(*wait.Timeout) * time.Microsecond
	}
	return o
}
