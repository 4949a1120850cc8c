package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/queue/queue/internal/model"
)

// TransactSQL is [Batch.Transact] for a batch of one job that has a database/sql connection.
func (b *Batch) TransactSQL(ctx context.Context, fn func(*sql.Tx) ([]model.Outcome, error)) (err error) {
	tx, err := b.sqlConn.Begin(b.rt.conns.LongTimeout(), func(ctx context.Context, tx *sql.Tx) error {
		return b.rt.Schema.PrepareSQLAttempt(ctx, tx, b.Jobs[0].Attempt, b.idleLimit())
	})
	if err != nil {
		wait(ctx, b.rt.reserve.Failures().Failed(err), nil) // or the job would come straight back
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	}
	b.rt.reserve.Failures().Succeeded()
	defer func() { // after a panic too
		if !b.sqlConn.Rollback(b.rt.conns.LongTimeout()) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.txInDoubt = true
		}
	}()

	completions, err := fn(tx)
	if err != nil || len(completions) == 0 {
		return err
	}
	err = b.sqlConn.Commit(b.rt.conns.LongTimeout(), func(ctx context.Context) error {
		return b.rt.Schema.CompleteSQLAttempt(ctx, tx, completions[0])
	})
	if errors.Is(err, sql.ErrTxDone) {
		return errors.New("the handler ended its transaction itself; return nil to commit, or an error to roll back")
	}
	if err == nil {
		b.markCommitted(completions)
	}
	return commitError(err)
}
