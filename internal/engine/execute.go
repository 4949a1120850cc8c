package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
)

// ErrNoAttemptUsed marks a failure that is not the job's doing and that left no effect.
// The job gets its attempt back.
var ErrNoAttemptUsed = errors.New("the job's transaction could not go ahead")

// Batch is the unit of work: the jobs of one call of a handler, which are of one claim and
// one queue. It lasts from the claim until End.
type Batch struct {
	Jobs []*model.Claimed
	// Ctx ends, with a cause, when the handler should stop.
	Ctx context.Context

	rt      *runtime
	cancel  context.CancelCauseFunc
	conn    *conn.HandlerConn // nil unless the handler is transactional; set before it begins
	sqlConn *conn.SQLConn     // the same for database/sql

	mu        sync.Mutex     // guards the rest
	open      []*transaction // the handler's own, or those of its steps
	began     time.Time
	deadline  time.Time      // of its timeout; zero until it begins
	committed map[int64]bool // the jobs that its transaction has completed
	cancelled []int64        // sorted ids of cancelled jobs, some perhaps of other batches
	txInDoubt bool           // the server may still hold one of its transactions open
	ended     bool

	afterStored map[int64][]func(model.State) // by job
	suspension  *model.Outcome                // set if a wait has suspended its job
}

func (rt *runtime) newBatch(ctx context.Context, jobs []*model.Claimed) *Batch {
	b := &Batch{Jobs: jobs, rt: rt}
	b.Ctx, b.cancel = context.WithCancelCause(ctx)
	return b
}

// Begin starts the handler's timeout, and returns Ctx with that deadline. It reports false if the
// batch was interrupted first, and the handler must then not run.
func (b *Batch) Begin(timeout time.Duration) (ctx context.Context, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.began = time.Now()
	b.deadline = b.began.Add(timeout)
	return &deadlineContext{parent: b.Ctx, deadline: b.deadline}, !b.ended && b.Ctx.Err() == nil
}

// Ended reports whether the batch has ended or been abandoned.
func (b *Batch) Ended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ended
}

// Cancelled reports whether someone has cancelled this job of the batch.
func (b *Batch) Cancelled(id int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, found := slices.BinarySearch(b.cancelled, id)
	return found
}

// AfterStored has fn told the state in which the batch left a job, or "" if it had lost the job.
// It reports false if the batch has already ended.
func (b *Batch) AfterStored(id int64, fn func(model.State)) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return false
	}
	if b.afterStored == nil {
		b.afterStored = map[int64][]func(model.State){}
	}
	b.afterStored[id] = append(b.afterStored[id], fn)
	return true
}

// End hands one outcome for each job to the recorder, and frees the batch's worker. A batch
// ends only once, so what an abandoned handler returns later is ignored.
func (b *Batch) End(outcomes []model.Outcome) {
	if end, first := b.markEnded(); first {
		b.finish(outcomes, end)
	}
}

// markEnded ends the batch, and cuts off its open transactions. Only the first
// caller gets true, and that caller must then call finish.
func (b *Batch) markEnded() (end batchEnd, first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return end, false
	}
	b.ended = true
	for _, t := range b.open { // the handler was abandoned, or left a step running
		t.tx.Revoke()
		t.conn.Discard()
		b.txInDoubt = true
	}
	if b.sqlConn != nil && b.sqlConn.InDoubt() {
		b.txInDoubt = true
	}
	end = batchEnd{afterStored: b.afterStored, committed: b.committed, txInDoubt: b.txInDoubt, cancelled: b.cancelled}
	if !b.began.IsZero() {
		end.took = time.Since(b.began)
	}
	return end, true
}

// finish gives back the batch's connection, passes its outcomes to the recorder, and frees its worker.
func (b *Batch) finish(outcomes []model.Outcome, end batchEnd) {
	if b.conn != nil && !b.rt.Lease.Pull { // a pull goes on using its connection
		b.conn.Release()
	}
	if b.sqlConn != nil {
		b.sqlConn.Release()
		defer b.rt.inbox.arrived.raise() // the claimer may be waiting for a connection
	}
	b.rt.recorder.add(b.Jobs, outcomes, end)
	b.rt.inFlight.remove(b)
	b.cancel(nil)
}

// endAll ends the batch with the same outcome for every job.
func (b *Batch) endAll(o model.Outcome) { b.End(b.forEveryJob(o)) }

func (b *Batch) forEveryJob(o model.Outcome) []model.Outcome {
	outcomes := make([]model.Outcome, len(b.Jobs))
	for i, job := range b.Jobs {
		outcomes[i], outcomes[i].Attempt = o, job.Attempt
	}
	return outcomes
}

// abandon fails the batch of a handler that ignores its context, unless its job is suspended.
// The handler's goroutine runs on, but nothing that it does reaches the jobs or the database any more.
func (b *Batch) abandon() {
	b.cancel(context.DeadlineExceeded)
	// Closing its connection can make the handler return. The batch is marked first, so that its End is then ignored.
	end, first := b.markEnded()
	if !first { // the handler has returned after all
		return
	}
	if b.conn != nil {
		b.conn.Discard()
	}
	cause := context.Cause(b.Ctx)
	b.rt.Log.Error("queue: abandoned a handler that ignores its context", "job", b.Jobs[0].Attempt.JobID, "kind", b.Jobs[0].Kind, "cause", cause)

	failure := &model.Failure{Message: fmt.Sprintf("abandoned: the handler did not return after its context ended (%v)", cause)}
	if len(b.Jobs) > 1 { // smaller batches will show which job it hangs on
		failure.MaxBatch = (len(b.Jobs) + 1) / 2
	}
	b.mu.Lock()
	outcome := cmp.Or(b.suspension, &model.Outcome{Verdict: model.Retry, Delay: time.Second, Failure: failure})
	b.mu.Unlock()
	b.finish(b.forEveryJob(*outcome), end)
}

// Transact calls fn in a transaction on the batch's connection, and commits that together with
// the completions that fn returns. If fn fails, or any of those jobs has been lost, nothing commits.
func (b *Batch) Transact(ctx context.Context, fn func(pgx.Tx) ([]model.Outcome, error)) error {
	var completions []model.Outcome
	err := b.transact(ctx, b.conn,
		func(tx pgx.Tx) (err error) { completions, err = fn(tx); return err },
		func(ctx context.Context) error {
			if len(completions) == 0 {
				return nil // so the transaction is rolled back
			}
			// If the reply is lost, the failure that we then record finds the job done, and changes nothing.
			return b.rt.Schema.CommitAttempt(ctx, b.conn.Conn(), completions, b.conn.NeedsOverrides)
		})
	if err != nil {
		return err
	}
	b.markCommitted(completions)
	return nil
}

func (b *Batch) markCommitted(completions []model.Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.committed = make(map[int64]bool, len(completions))
	for _, o := range completions {
		b.committed[o.Attempt.JobID] = true
	}
}
