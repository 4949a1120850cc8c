package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// ErrBlameless marks a failure that is not the job's doing and left no effect,
// which costs no attempt.
var ErrBlameless = errors.New("the job's transaction could not go ahead")

// Connect waits, for as long as the attempt lasts, for a connection on which to
// run a transactional handler. The caller must call done.
func (a *Attempt) Connect() (conn *pgx.Conn, done func(), err error) {
	pooled, err := a.link.AcquireForHandler(a.Ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrBlameless, err)
	}

	var once sync.Once
	a.onAbandon.Store(new(func() {
		once.Do(func() {
			a.strayTx.Store(true)
			dbconn.Discard(pooled)
		})
	}))
	return pooled.Conn(), func() {
		once.Do(func() {
			if a.discard.Load() {
				dbconn.Discard(pooled)
			} else {
				a.link.ReleaseForHandler(pooled, a.readOnly.Load())
			}
		})
	}, nil
}

// Transact runs fn in a transaction that also completes the attempts' jobs, which
// must be of one claim. If fn fails or any job has been lost, nothing commits.
func Transact(ctx context.Context, conn *pgx.Conn, attempts []*Attempt, fn func(pgx.Tx) error) (err error) {
	first := attempts[0]
	link := first.link
	// The library's own statements get a deadline of their own: a handler that
	// returns nil just as it is cancelled has still done its work.
	own := func(step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), link.LongTimeout())
		defer cancel()
		return step(ctx)
	}
	var idle time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		idle = max(time.Until(deadline), 0) + link.Grace + link.Member.Duration
	}

	var tx pgx.Tx
	var given *dbconn.HandlerTx
	defer func() {
		if given != nil && !given.Revoke() {
			first.discard.Store(true)
			first.strayTx.Store(!first.committed.Load())
			return
		}
		if !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
			_ = own(func(ctx context.Context) error { return dbconn.Rollback(ctx, conn) }) // a failure closes conn
		}
		first.strayTx.Store(conn.IsClosed())
		first.readOnly.Store(store.SQLState(err) == "25006")
	}()
	if err := own(func(ctx context.Context) (err error) {
		tx, err = conn.BeginTx(ctx, link.Schema.AttemptTx(store.Tag(first.Job), idle))
		return err
	}); err != nil {
		wait(ctx, link.HandlerFailures().Failed(err), nil) // or the job would come straight back
		return fmt.Errorf("%w: %w", ErrBlameless, err)
	}
	link.HandlerFailures().Succeeded()

	given = dbconn.NewHandlerTx(tx)
	err = fn(given)
	given.Revoke()
	if err = cmp.Or(err, given.Err()); err != nil {
		return err
	}
	switch conn.PgConn().TxStatus() {
	case 'E':
		return errors.New("the handler returned nil, but a statement in its transaction had failed")
	case 'I':
		return errors.New("the handler ended its transaction with SQL of its own; return nil to commit, or an error to roll back")
	}
	return own(func(ctx context.Context) error { return commit(ctx, tx, attempts) })
}

func commit(ctx context.Context, tx pgx.Tx, attempts []*Attempt) error {
	link := attempts[0].link
	outcomes := make([]store.Outcome, len(attempts))
	for i, a := range attempts {
		outcomes[i] = a.stamp(store.Outcome{Verdict: store.Complete})
	}
	// The database's statement timeout is for the handler's statements. A pull may
	// never have dialled, and so does not know whether there is one.
	if link.NeedsOverrides() || link.Member.Pull {
		if err := dbconn.LiftStatementTimeout(ctx, tx); err != nil {
			return fmt.Errorf("commit the job's transaction: %w", err)
		}
	}
	owned, err := link.Schema.CompleteInTx(ctx, tx, outcomes, link.Member.Keep, link.Member.Duration)
	if err == nil && !owned {
		return ErrLeaseLost
	}
	if errors.Is(err, context.DeadlineExceeded) {
		// Most likely someone's open transaction has the job locked. Nothing has committed.
		return fmt.Errorf("%w: %w", ErrBlameless, err)
	}
	if store.SQLState(err) == "42501" {
		err = fmt.Errorf("%w (a handler that sets a role must set it back before it returns)", err)
	}
	if err == nil {
		// If the reply is lost, the failure that we then record finds the job
		// gone and changes nothing.
		err = tx.Commit(ctx)
	}
	if err != nil {
		return fmt.Errorf("commit the job's transaction: %w", err)
	}
	for _, a := range attempts {
		a.committed.Store(true)
	}
	return nil
}

// Discarded reports whether the attempt's connection must not be used again.
func (a *Attempt) Discarded() bool { return a.discard.Load() }
