package store

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
)

// outcomeColumns are outcomes as _record_outcomes takes them. Those after tokens end at their last value.
type outcomeColumns struct {
	ids, tokens                 []int64
	rows                        []pgtype.TID // of completions
	verdicts, failures, results []string
	delays                      []int64
}

func (c *outcomeColumns) add(o *model.Outcome) {
	i := len(c.ids)
	c.ids, c.tokens = append(c.ids, o.Attempt.JobID), append(c.tokens, o.Attempt.Token)
	if o.Verdict != model.Complete {
		c.verdicts, c.delays = appendAt(c.verdicts, i, string(o.Verdict)), appendAt(c.delays, i, o.Delay.Microseconds())
	} else if o.Attempt.Row.Valid {
		c.rows = appendAt(c.rows, i, o.Attempt.Row)
	}
	if o.Failure != nil {
		c.failures = appendAt(c.failures, i, toJSON(o.Failure))
	}
	if result := cmp.Or(o.Result, o.Step); result != "" {
		c.results = appendAt(c.results, i, result)
	}
}

// appendAt fills column with zero values up to index i, and puts v there.
func appendAt[T any](column []T, i int, v T) []T {
	return append(append(column, make([]T, i-len(column))...), v)
}

// RunningWithKey is what RecordOutcomes returns in place of running for a job that has a key.
const RunningWithKey model.State = "running with a key"

// RecordOutcomes stores outcomes, and returns the state that each leaves its job in. That is running
// if someone has locked the job or its key, and the outcome must then be sent again. It is "" if the
// attempt has lost the job, and the outcome is then dropped.
func (s Schema) RecordOutcomes(ctx context.Context, db DB, lease int64, outcomes []*model.Outcome) ([]model.State, error) {
	return s.record(ctx, db, `@._record_outcomes`, lease, outcomes)
}

// RecordAfterKey is RecordOutcomes for one outcome, but first waits a few seconds for the lock on its job's key.
func (s Schema) RecordAfterKey(ctx context.Context, db DB, lease int64, o *model.Outcome) (model.State, error) {
	states, err := s.record(ctx, db, `@._record_after_key`, lease, []*model.Outcome{o})
	if err != nil {
		return "", err
	}
	return states[0], nil
}

func (s Schema) record(ctx context.Context, db DB, routine string, lease int64, outcomes []*model.Outcome) ([]model.State, error) {
	var c outcomeColumns
	for _, o := range outcomes {
		c.add(o)
	}
	var positions []int32
	var states []string
	err := db.QueryRow(s.mark(ctx), s.sql(`select positions, states from `+routine+`($1, $2, $3, $4, $5, $6, $7, $8)`),
		lease, c.ids, c.tokens, c.rows, c.verdicts, c.delays, c.failures, c.results).Scan(&positions, &states)
	if err != nil {
		return nil, s.explain(err)
	}
	all := slices.Repeat([]model.State{model.StateCompleted}, len(outcomes))
	for i, position := range positions {
		all[position-1] = model.State(states[i])
	}
	return all, nil
}

const (
	beginAttempt = `select @._begin_attempt($1, $2)`
	completeInTx = `select @._complete_in_tx($1, $2, $3, $4)`
)

// BeginAttempt begins a handler's transaction, which may sit idle for as long as idle.
// Only CommitAttempt can commit it.
func (s Schema) BeginAttempt(ctx context.Context, on *pgx.Conn, a model.Attempt, idle time.Duration) (pgx.Tx, error) {
	// The handler may leave a role in force that has no rights in the schema, so its completion is prepared first.
	if complete := s.sql(completeInTx); conn.PreparesStatements(on) {
		if _, err := on.Prepare(ctx, complete, complete); err != nil {
			return nil, s.explain(err)
		}
	}
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	batch.Queue(s.sql(beginAttempt), a.Owner(), min(idle.Milliseconds(), math.MaxInt32))
	results := on.SendBatch(ctx, &batch)
	return results.Tx(), s.explain(results.Close())
}

// CommitAttempt completes jobs of one claim in their handler's transaction and commits
// it, in one round trip. If any job is no longer its attempt's, nothing commits, and the
// error satisfies IsLeaseLost. liftTimeout frees the completion from the database's
// statement_timeout.
func (s Schema) CommitAttempt(ctx context.Context, on *pgx.Conn, outcomes []model.Outcome, liftTimeout bool) error {
	var c outcomeColumns
	for i := range outcomes {
		c.add(&outcomes[i])
	}
	args := []any{c.rows, c.ids, c.tokens[0], c.results}
	if !conn.PreparesStatements(on) {
		return s.commitAfter(ctx, on, liftTimeout, completeInTx, args...)
	}
	var batch pgx.Batch
	batch.Queue(restoreSession, liftTimeout)
	batch.Queue(s.sql(completeInTx), args...)
	batch.Queue(`commit`)
	return on.SendBatch(ctx, &batch).Close()
}

// restoreSession takes back the role that a handler's transaction began with. It cannot be a routine,
// because the role that the handler left in force may have no rights in the schema.
const restoreSession = `select set_config('role', coalesce(nullif(current_setting('queue.attempt_role', true), ''), 'none'), true),
	case when $1::boolean then set_config('statement_timeout', '0', true) end`

// PrepareSQLAttempt is BeginAttempt for a transaction that database/sql has begun.
func (s Schema) PrepareSQLAttempt(ctx context.Context, tx *sql.Tx, a model.Attempt, idle time.Duration) error {
	return s.exec(ctx, Std{tx}, beginAttempt, a.Owner(), min(idle.Milliseconds(), math.MaxInt32))
}

// CompleteSQLAttempt is CommitAttempt for such a transaction and one job. The caller then commits.
func (s Schema) CompleteSQLAttempt(ctx context.Context, tx *sql.Tx, o model.Outcome) error {
	if err := s.exec(ctx, Std{tx}, restoreSession, true); err != nil {
		return err
	}
	return s.exec(ctx, Std{tx}, `select @._complete_in_tx(null, array[$1::bigint], $2, array[$3::text])`, o.Attempt.JobID, o.Attempt.Token, o.Result)
}

// commitAfter sends a statement and COMMIT together. If the statement fails, the server skips the COMMIT.
//
// pgx's own batches prepare all of their statements before they run the first, which would be under
// the handler's role. So this one is sent as it is, with its arguments as text.
func (s Schema) commitAfter(ctx context.Context, conn *pgx.Conn, liftTimeout bool, statement string, args ...any) error {
	params := make([][]byte, len(args))
	for i, arg := range args {
		var err error
		if params[i], err = conn.TypeMap().Encode(0, pgtype.TextFormatCode, arg, []byte{}); err != nil {
			return err
		}
	}
	var batch pgconn.Batch
	batch.ExecParams(restoreSession, [][]byte{strconv.AppendBool(nil, liftTimeout)}, nil, nil, nil)
	batch.ExecParams(s.sql(statement), params, nil, nil, nil)
	batch.ExecParams(`commit`, nil, nil, nil, nil)
	return conn.PgConn().ExecBatch(ctx, &batch).Close()
}

// SetProgress stores a running job's progress, and reports whether the attempt still owns the job.
func (s Schema) SetProgress(ctx context.Context, db DB, a model.Attempt, progress string) (bool, error) {
	return value[bool](ctx, s, db, `select @._set_progress($1, $2, $3)`, a.JobID, a.Token, progress)
}

// TerminateHolders ends the transactions of attempts, given the Owner of each.
func (s Schema) TerminateHolders(ctx context.Context, db DB, owners []int64) error {
	return s.exec(ctx, db, `select @._terminate_holders($1)`, owners)
}
