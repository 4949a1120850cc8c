package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

var errStatementFailed = errors.New("the handler returned nil, but a statement in its transaction had failed")

// transaction is one that user code is running in.
type transaction struct {
	conn *conn.HandlerConn
	tx   *conn.HandlerTx
}

// transact calls fn in a transaction that fn cannot end, and then commit, which must end it.
func (b *Batch) transact(ctx context.Context, on *conn.HandlerConn, fn func(pgx.Tx) error, commit func(context.Context) error) (err error) {
	t, err := b.begin(ctx, on)
	if err != nil {
		wait(ctx, b.rt.reserve.Failures().Failed(err), nil) // or the job would come straight back
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	}
	b.rt.reserve.Failures().Succeeded()
	defer func() { b.rollBack(ctx, t, err) }() // after a panic too

	err = fn(t.tx)
	t.tx.Revoke()
	if err := cmp.Or(err, t.tx.Err()); err != nil {
		return err
	}
	if !on.Usable() {
		return errors.New("the handler returned nil, but its connection had been closed")
	}
	switch on.Conn().PgConn().TxStatus() {
	case 'E':
		return errStatementFailed
	case 'I':
		return errors.New("the handler ended its transaction with SQL of its own; return nil to commit, or an error to roll back")
	}

	own, cancel := b.ownStatement(ctx)
	defer cancel()
	return commitError(commit(own))
}

// commitError says what a failure to commit means for the attempt.
func commitError(err error) error {
	switch {
	case err == nil:
		return nil
	case store.IsLeaseLost(err):
		return ErrLeaseLost
	case errors.Is(err, context.DeadlineExceeded): // most likely someone's open transaction has the job locked
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	default:
		return fmt.Errorf("commit the job's transaction: %w", err)
	}
}

// ownStatement gives one of the library's statements a deadline of its own. A handler that
// returns nil just as it is cancelled has still done its work, which should commit.
func (b *Batch) ownStatement(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), b.rt.conns.LongTimeout())
}

// idleLimit is how long a transaction may sit idle: until the handler would have been abandoned and rescued.
func (b *Batch) idleLimit() time.Duration {
	extra := b.rt.Grace + b.rt.Lease.Duration
	return min(max(time.Until(b.deadline), 0), math.MaxInt64-extra) + extra
}

func (b *Batch) begin(ctx context.Context, on *conn.HandlerConn) (*transaction, error) {
	if b.Ended() || !on.Usable() {
		return nil, errors.New("its connection is closed")
	}
	ctx, cancel := b.ownStatement(ctx)
	defer cancel()
	tx, err := b.rt.Schema.BeginAttempt(ctx, on.Conn(), b.Jobs[0].Attempt, b.idleLimit())
	if err != nil {
		on.DiscardBroken()
		return nil, err
	}
	t := &transaction{on, conn.NewHandlerTx(tx)}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		on.Discard()
		return nil, ErrLeaseLost
	}
	b.open = append(b.open, t)
	return t, nil
}

// rollBack undoes whatever has not committed. It closes a connection that the handler could
// still reach, or whose server has turned out to be read-only.
func (b *Batch) rollBack(ctx context.Context, t *transaction, err error) {
	ctx, cancel := b.ownStatement(ctx)
	defer cancel()
	switch reusable := t.tx.Revoke(); {
	case conn.SQLState(err) == "25006":
		t.conn.DiscardBroken()
	case reusable:
		t.conn.Rollback(ctx)
	default:
		t.conn.Discard()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = slices.DeleteFunc(b.open, func(other *transaction) bool { return other == t })
	b.txInDoubt = b.txInDoubt || !t.conn.Usable()
}
