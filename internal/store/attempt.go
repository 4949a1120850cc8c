package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Tag names the transaction of the attempt on job, for Evict. Rescue derives
// the same number from the job's row.
func Tag(job *Job) int64 { return job.ID ^ job.Token }

// Evict ends the tagged transactions on the server.
func (s Schema) Evict(ctx context.Context, db DB, tags []int64) error {
	return s.exec(ctx, db, `select @.evict($1)`, tags)
}

// AttemptTx gives the options of a handler's transaction, which only its
// Commit method can commit, and which may sit idle for as long as idle.
func (s Schema) AttemptTx(tag int64, idle time.Duration) pgx.TxOptions {
	return pgx.TxOptions{
		BeginQuery: s.sql(fmt.Sprintf(`begin isolation level read committed; select @.open_attempt(%d, %d);
			declare queue_commit_guard cursor with hold for select @.refuse_commit()`, tag, idle.Milliseconds())),
		CommitQuery: `close queue_commit_guard; commit`,
	}
}

// CompleteInTx completes jobs of one claim in their handler's transaction. It
// reports false, and the caller must roll back, if any is no longer theirs.
func (s Schema) CompleteInTx(ctx context.Context, tx DB, outcomes []Outcome, keep, idle time.Duration) (bool, error) {
	ids, results := make([]int64, len(outcomes)), make([]string, len(outcomes))
	for i, o := range outcomes {
		ids[i], results[i] = o.Job.ID, o.Result
	}
	return value[bool](ctx, s, tx, `select @.complete($1, $2, $3, $4, $5)`,
		ids, outcomes[0].Job.Token, results, keep.Microseconds(), idle.Milliseconds())
}

// SetProgress stores a running job's progress, and reports whether the attempt
// still owns the job.
func (s Schema) SetProgress(ctx context.Context, db DB, job *Job, progress string) (bool, error) {
	return value[bool](ctx, s, db, `select @.set_progress($1, $2, $3)`, job.ID, job.Token, progress)
}
