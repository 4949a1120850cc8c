package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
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

	rt     *runtime
	cancel context.CancelCauseFunc

	mu        sync.Mutex        // guards the rest
	conn      *conn.HandlerConn // nil unless the handler is transactional
	tx        *conn.HandlerTx   // while the handler has one
	deadline  time.Time         // of its timeout; zero until it begins
	committed map[int64]bool    // the jobs that its transaction has completed
	txInDoubt bool              // the server may still hold that transaction open
	ended     bool
}

func (rt *runtime) newBatch(ctx context.Context, jobs []*model.Claimed) *Batch {
	b := &Batch{Jobs: jobs, rt: rt}
	b.Ctx, b.cancel = context.WithCancelCause(ctx)
	return b
}

// Begin starts the handler's timeout, and returns its deadline. It reports false if the
// batch was interrupted first, and the handler must then not run.
func (b *Batch) Begin(timeout time.Duration) (deadline time.Time, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deadline = time.Now().Add(timeout)
	return b.deadline, !b.ended && b.Ctx.Err() == nil
}

// Ended reports whether the batch has ended or been abandoned.
func (b *Batch) Ended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ended
}

// End hands one outcome for each job to the recorder, and frees the batch's worker. Only
// the first call counts, so what an abandoned handler returns later is ignored.
func (b *Batch) End(outcomes []model.Outcome) {
	b.mu.Lock()
	again := b.ended
	b.ended = true
	committed, txInDoubt, handlerConn := b.committed, b.txInDoubt, b.conn
	b.mu.Unlock()
	if again {
		return
	}
	if handlerConn != nil && !b.rt.Lease.Pull { // a pull goes on using its connection
		handlerConn.Release()
	}
	b.rt.recorder.add(b.Jobs, outcomes, committed, txInDoubt)
	b.rt.inFlight.remove(b)
	b.cancel(nil)
}

// endAll ends the batch with the same outcome for every job.
func (b *Batch) endAll(o model.Outcome) {
	outcomes := make([]model.Outcome, len(b.Jobs))
	for i, job := range b.Jobs {
		outcomes[i], outcomes[i].Attempt = o, job.Attempt
	}
	b.End(outcomes)
}

// abandon fails the batch of a handler that ignores its context. The handler's goroutine
// runs on, but nothing that it does reaches the jobs or the database any more.
// It reports false if the handler has returned after all.
func (b *Batch) abandon() bool {
	b.cancel(context.DeadlineExceeded)
	cause := context.Cause(b.Ctx)
	b.mu.Lock()
	if b.ended { // in a pull, its connection may already serve the next batch
		b.mu.Unlock()
		return false
	}
	if b.tx != nil {
		b.tx.Revoke()
	}
	if b.conn != nil {
		b.conn.Discard()
		b.txInDoubt = true
	}
	b.mu.Unlock()
	b.rt.Log.Error("queue: abandoned a handler that ignores its context", "job", b.Jobs[0].Info.ID, "kind", b.Jobs[0].Info.Kind, "cause", cause)
	b.endAll(model.Outcome{Verdict: model.Retry, Delay: time.Second, Failure: &model.Failure{
		Message: fmt.Sprintf("abandoned: the handler did not return after its context ended (%v)", cause),
	}})
	return true
}

// SetProgress stores a job's progress now. It waits for anyone who has the job locked
// and, for as long as the batch may run, for an outage to pass.
func (b *Batch) SetProgress(ctx context.Context, attempt model.Attempt, progress string) error {
	for !b.Ended() {
		var owned bool
		err := b.rt.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			owned, err = b.rt.Schema.SetProgress(ctx, db, attempt, progress)
			return err
		})
		if err == nil && !owned {
			break
		}
		again := conn.IsLockTimeout(err) || conn.IsAboutSession(err) && b.Ctx.Err() == nil
		if !again || !wait(ctx, 200*time.Millisecond, nil) {
			return err
		}
	}
	return ErrLeaseLost
}

// Transact calls fn in a transaction, and commits that together with the completions
// that fn returns. If fn fails, or any of those jobs has been lost, nothing commits.
func (b *Batch) Transact(ctx context.Context, fn func(pgx.Tx) ([]model.Outcome, error)) (err error) {
	tx, err := b.beginTx(ctx)
	if err != nil {
		wait(ctx, b.rt.reserve.Failures().Failed(err), nil) // or the job would come straight back
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	}
	b.rt.reserve.Failures().Succeeded()
	defer func() { b.endTx(ctx, tx, err) }() // after a panic too

	completions, err := fn(tx)
	tx.Revoke()
	if err := cmp.Or(err, tx.Err()); err != nil {
		return err
	}
	if !b.conn.Usable() {
		return errors.New("the handler returned nil, but its connection had been closed")
	}
	switch b.conn.Conn().PgConn().TxStatus() {
	case 'E':
		return errors.New("the handler returned nil, but a statement in its transaction had failed")
	case 'I':
		return errors.New("the handler ended its transaction with SQL of its own; return nil to commit, or an error to roll back")
	}
	return b.commit(ctx, completions)
}

// ownStatement gives one of the library's statements a deadline of its own. A handler that
// returns nil just as it is cancelled has still done its work, which should commit.
func (b *Batch) ownStatement(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), b.rt.conns.LongTimeout())
}

func (b *Batch) beginTx(ctx context.Context) (*conn.HandlerTx, error) {
	if b.Ended() || !b.conn.Usable() {
		return nil, errors.New("its connection is closed")
	}
	// The transaction may sit idle until the handler would have been abandoned and rescued.
	extra := b.rt.Grace + b.rt.Lease.Duration
	idle := min(max(time.Until(b.deadline), 0), math.MaxInt64-extra) + extra
	ctx, cancel := b.ownStatement(ctx)
	defer cancel()
	tx, err := b.rt.Schema.BeginAttempt(ctx, b.conn.Conn(), b.Jobs[0].Attempt, idle)
	if err != nil {
		b.conn.DiscardBroken()
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tx = conn.NewHandlerTx(tx)
	return b.tx, nil
}

func (b *Batch) commit(ctx context.Context, completions []model.Outcome) error {
	ctx, cancel := b.ownStatement(ctx)
	defer cancel()
	// If the reply is lost, the failure that we then record finds the job done, and changes nothing.
	err := b.rt.Schema.CommitAttempt(ctx, b.conn.Conn(), completions, b.conn.NeedsOverrides)
	switch {
	case store.IsLeaseLost(err):
		return ErrLeaseLost
	case errors.Is(err, context.DeadlineExceeded): // most likely someone's open transaction has the job locked
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	case conn.SQLState(err) == "42501":
		return fmt.Errorf("commit the job's transaction: %w (a handler that sets a role must set it back before it returns)", err)
	case err != nil:
		return fmt.Errorf("commit the job's transaction: %w", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.committed = make(map[int64]bool, len(completions))
	for _, o := range completions {
		b.committed[o.Attempt.JobID] = true
	}
	return nil
}

// endTx rolls back whatever has not committed. It closes a connection that the handler could
// still reach, or whose server has turned out to be read-only.
func (b *Batch) endTx(ctx context.Context, tx *conn.HandlerTx, err error) {
	ctx, cancel := b.ownStatement(ctx)
	defer cancel()
	switch reusable := tx.Revoke(); {
	case conn.SQLState(err) == "25006":
		b.conn.DiscardBroken()
	case reusable:
		b.conn.Rollback(ctx)
	default:
		b.conn.Discard()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tx, b.txInDoubt = nil, !b.conn.Usable()
}
