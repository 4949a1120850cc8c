//go:build faults

package faults

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/crash"
)

// workBySQL uses only the SQL functions, as a worker in another language would. It takes
// transactional jobs and the events of one subscription, from each of its queues in turn.
func (w *worker) workBySQL(stop context.Context) {
	for stop.Err() == nil {
		idle := true
		for _, name := range w.SQLQueues {
			n, err := w.workRoundBySQL(name)
			if err != nil {
				slog.Warn("SQL worker", "error", err)
			}
			idle = idle && n == 0
		}
		if idle {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// receipted is a job that dequeue returned.
type receipted struct {
	queue.Job[transactional]
	receipt string
}

func (w *worker) workRoundBySQL(name string) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), w.Lease) // for a connection that goes silent
	defer cancel()
	jobs, err := w.dequeue(ctx, name)
	if err != nil {
		return 0, err
	}
	for _, job := range jobs {
		err = errors.Join(err, w.attemptBySQL(ctx, job))
	}
	return len(jobs), err
}

// dequeue also reads when each job was claimed, which names its run. It does so in the same
// transaction, since a later one could see another worker's claim.
func (w *worker) dequeue(ctx context.Context, name string) (jobs []*receipted, err error) {
	kinds := []string{transactional{}.Kind(), announced{}.Kind() + "/" + sqlSubscription}
	err = pgx.BeginFunc(ctx, w.app, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, `select id, attempt, payload, receipt from queue.dequeue(queue => $1, max_jobs => 3, kinds => $2, lease => $3)`,
			name, kinds, w.Lease)
		jobs, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (*receipted, error) {
			job := new(receipted)
			return job, row.Scan(&job.ID, &job.Attempt, &job.Payload, &job.receipt)
		})
		for i := 0; i < len(jobs) && err == nil; i++ {
			err = tx.QueryRow(ctx, `select started_at from queue.jobs where id = $1`, jobs[i].ID).Scan(&jobs[i].StartedAt)
		}
		return err
	})
	return jobs, err
}

func (w *worker) attemptBySQL(ctx context.Context, job *receipted) error {
	failure := pgx.BeginFunc(ctx, w.app, func(tx pgx.Tx) error {
		if err := crash.Recovering(func() error { return perform(ctx, w, tx, &job.Job) }); err != nil {
			return err
		}
		var held bool
		err := tx.QueryRow(ctx, `select queue.complete($1, $2::json)`, job.receipt, job.Result).Scan(&held)
		if err == nil && !held {
			return queue.ErrLeaseLost
		}
		return err
	})
	if failure == nil {
		return nil
	}
	_, permanent := errors.AsType[*backoff.PermanentError](failure)
	_, err := w.app.Exec(ctx, `select queue.fail($1, $2, retry_in => '20 ms', permanent => $3)`, job.receipt, failure.Error(), permanent)
	return err
}
