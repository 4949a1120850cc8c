package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
)

// claimWithSQLConns is claimFrom for handlers that take a *sql.Tx. The connections are fetched while
// the claim is planned, and those that get no job go straight back to the application.
func (c *claimer) claimWithSQLConns(ctx, stop context.Context, src *source) (time.Duration, error) {
	src.sqlReady = src.sql.Take()
	pause, err := c.claimFrom(ctx, stop, src)
	conn.ReleaseSQL(src.sqlReady)
	if !src.AllEmpty() && src.sql.Exhausted() {
		c.lease.reportShortage(src.kinds, src.sql.Size())
	}
	return pause, err
}

// TransactSQL is [Batch.Transact] for a batch of one job that has a database/sql connection.
func (b *Batch) TransactSQL(ctx context.Context, fn func(*sql.Tx) ([]model.Outcome, error)) (err error) {
	timeout := b.rt.conns.LongTimeout()
	tx, err := b.sqlConn.Begin(timeout, func(ctx context.Context, tx *sql.Tx) error {
		return b.rt.Schema.PrepareSQLAttempt(ctx, tx, b.Jobs[0].Attempt, b.idleLimit())
	})
	defer func() { b.sqlConn.End(timeout, err) }() // after a panic too
	if err != nil {
		wait(ctx, b.rt.reserve.Failures().Failed(err), nil) // or the job would come straight back
		return fmt.Errorf("%w: %w", ErrNoAttemptUsed, err)
	}
	b.rt.reserve.Failures().Succeeded()

	completions, err := fn(tx)
	if err != nil || len(completions) == 0 {
		return err
	}
	err = b.sqlConn.Commit(timeout, func(ctx context.Context) error {
		return b.rt.Schema.CompleteSQLAttempt(ctx, tx, completions[0])
	})
	switch code := conn.SQLState(err); {
	case err == nil:
		b.markCommitted(completions)
	case errors.Is(err, sql.ErrTxDone), code == "34000": // the cursor that guards against a commit is gone
		return errors.New("the handler ended its transaction itself; return nil to commit, or an error to roll back")
	case code == "25P02":
		return errStatementFailed
	}
	return commitError(err)
}
