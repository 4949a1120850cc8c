package store

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/queue/queue/internal/model"
)

// completions are the columns of outcomes that complete their jobs.
type completions struct {
	rows        []pgtype.TID
	ids, tokens []int64
	results     []string // nil until one has a result
}

func (c *completions) add(o *model.Outcome) {
	if o.Result != "" || c.results != nil {
		c.results = append(append(c.results, make([]string, len(c.ids)-len(c.results))...), o.Result)
	}
	c.rows, c.ids, c.tokens = append(c.rows, o.Attempt.Row), append(c.ids, o.Attempt.JobID), append(c.tokens, o.Attempt.Token)
}

// RecordOutcomes stores outcomes, except for jobs that someone has locked, whose ids it
// returns. An outcome whose attempt has lost the job is dropped.
func (s Schema) RecordOutcomes(ctx context.Context, db DB, lease int64, outcomes []*model.Outcome) (locked []int64, err error) {
	var (
		done                      completions
		ids, tokens, delays       []int64
		verdicts, failures, steps []string
	)
	for _, o := range outcomes {
		if o.Verdict == model.Complete {
			done.add(o)
			continue
		}
		delay, failure := int64(-1), ""
		if o.Verdict == model.Retry || o.Verdict == model.Snooze {
			delay = o.Delay.Microseconds()
		}
		if o.Failure != nil {
			failure = toJSON(o.Failure)
		}
		ids, tokens, delays = append(ids, o.Attempt.JobID), append(tokens, o.Attempt.Token), append(delays, delay)
		verdicts, failures, steps = append(verdicts, string(o.Verdict)), append(failures, failure), append(steps, o.Step)
	}
	return value[[]int64](ctx, s, db, `select @._record_outcomes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		lease, done.rows, done.ids, done.tokens, done.results, ids, tokens, verdicts, delays, failures, steps)
}

// BeginAttempt begins a handler's transaction, which may sit idle for as long as idle.
// Only CommitAttempt can commit it.
func (s Schema) BeginAttempt(ctx context.Context, conn *pgx.Conn, a model.Attempt, idle time.Duration) (pgx.Tx, error) {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: s.sql(fmt.Sprintf(
		`begin isolation level read committed; select @._begin_attempt(%d, %d)`, a.Owner(), min(idle.Milliseconds(), math.MaxInt32)))})
	return tx, s.explain(err)
}

// CommitAttempt completes jobs of one claim in their handler's transaction and commits
// it, in one round trip. If any job is no longer its attempt's, nothing commits, and the
// error satisfies IsLeaseLost. liftTimeout frees the completion from the database's
// statement_timeout.
func (s Schema) CommitAttempt(ctx context.Context, conn *pgx.Conn, outcomes []model.Outcome, liftTimeout bool) error {
	var done completions
	for i := range outcomes {
		done.add(&outcomes[i])
	}
	return s.commitAfter(ctx, conn, liftTimeout, `select @._complete_in_tx($1, $2, $3, $4)`, done.rows, done.ids, done.tokens[0], done.results)
}

// restoreSession takes back the role that a handler's transaction began with. It cannot be a routine,
// because the role that the handler left in force may have no rights in the schema.
const restoreSession = `select set_config('role', coalesce(nullif(current_setting('queue.attempt_role', true), ''), 'none'), true),
	case when $1::boolean then set_config('statement_timeout', '0', true) end`

// PrepareSQLAttempt is BeginAttempt for a transaction that database/sql has begun.
func (s Schema) PrepareSQLAttempt(ctx context.Context, tx *sql.Tx, a model.Attempt, idle time.Duration) error {
	return s.exec(ctx, Std{tx}, `select @._begin_attempt($1, $2)`, a.Owner(), min(idle.Milliseconds(), math.MaxInt32))
}

// CompleteSQLAttempt is CommitAttempt for such a transaction and one job. The caller then commits.
func (s Schema) CompleteSQLAttempt(ctx context.Context, tx *sql.Tx, o model.Outcome) error {
	if err := s.exec(ctx, Std{tx}, restoreSession, true); err != nil {
		return err
	}
	return s.exec(ctx, Std{tx}, `select @._complete_in_tx(null, array[$1::bigint], $2, array[$3::text])`, o.Attempt.JobID, o.Attempt.Token, o.Result)
}

// AttemptsHeld maps the Owner of each attempt that still holds its job to whether that job is cancelled.
func (s Schema) AttemptsHeld(ctx context.Context, db DB, outcomes []*model.Outcome) (map[int64]bool, error) {
	var c completions
	for _, o := range outcomes {
		c.add(o)
	}
	return document[map[int64]bool](ctx, s, db, `select @._attempts_held($1, $2)::text`, c.ids, c.tokens)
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
