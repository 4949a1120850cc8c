package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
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

// persist calls write until it succeeds or ctx ends. It waits for anyone who has the job locked
// and, for as long as the batch may run, for an outage to pass.
func (b *Batch) persist(ctx context.Context, write func() error) error {
	for !b.Ended() {
		err := write()
		again := errors.Is(err, errLocked) || conn.IsLockTimeout(err) ||
			!errors.Is(err, ErrLeaseLost) && conn.IsAboutSession(err) && b.Ctx.Err() == nil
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

// LoadSteps returns the steps of the batch's only job, by name.
func (b *Batch) LoadSteps(ctx context.Context) (steps map[string]model.StoredStep, err error) {
	err = b.persist(ctx, func() error {
		return b.rt.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			steps, err = b.rt.Schema.LoadSteps(ctx, db, b.Jobs[0].Info.ID)
			return err
		})
	})
	return steps, err
}

// SaveStep stores a step of the batch's only job, or checks on a wait. It tries once even if ctx
// has ended, because a step that has finished should not run again.
func (b *Batch) SaveStep(ctx context.Context, request model.StepRequest) (reply model.StepReply, err error) {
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
	return reply, err
}

// TransactStep calls fn in a transaction, and commits that together with the step whose value
// fn returns. It waits for a connection for as long as ctx lasts.
func (b *Batch) TransactStep(ctx context.Context, name string, fn func(pgx.Tx) (string, error)) error {
	on, err := b.rt.reserve.Acquire(ctx)
	if err != nil {
		return err
	}
	defer on.Release()
	request := model.StepRequest{Job: b.Jobs[0].Attempt.JobID, Token: b.Jobs[0].Attempt.Token, Name: name}
	return b.transact(ctx, on,
		func(tx pgx.Tx) (err error) { request.Value, err = fn(tx); return err },
		func(ctx context.Context) error {
			return b.rt.Schema.CommitStep(ctx, on.Conn(), &request, on.NeedsOverrides)
		})
}

// Suspend ends the handler's context, because its job has to wait.
func (b *Batch) Suspend() { b.cancel(ErrSuspended) }
