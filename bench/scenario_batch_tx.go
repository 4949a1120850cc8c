package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

func init() {
	const jobs, fewerWorkers = usual / 2, "River, 20 workers"
	register(scenario{
		name: "batch-tx", order: 21,
		method: "As `tx`, with 100,000 jobs. We use `RegisterBatchTx` with the default batch size of 100 and 4 workers, " +
			"and one `INSERT` for each batch. River completes one job in each transaction, with 100 workers and with 20.",
		variants: []variant{
			{us, batchWriter{}, backlog(jobs), writingRows(jobs, workers(4), patience)},
			{riverTuned, writingRiver, backlog(jobs), writingRows(jobs, workers(100), riverLimit)},
			{fewerWorkers, writingRiver, backlog(jobs), writingRows(jobs, workers(20), riverLimit)},
		},
		rows: []row{{
			title:   "Write a row in each job's transaction, in batches",
			variant: us, metric: rate, baselines: []string{riverTuned, fewerWorkers}, target: atLeast(10),
		}},
	})
}

// batchWriter is ours, with a transactional batch handler.
type batchWriter struct{ ours }

func (batchWriter) worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error) {
	reg := queue.NewRegistry()
	queue.RegisterBatchTx(reg, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[noop]) error {
		ids, emails := make([]int64, len(jobs)), make([]string, len(jobs))
		for i, job := range jobs {
			ids[i], emails[i] = job.ID, job.Payload.Email
			handle(job.Payload)
		}
		_, err := tx.Exec(ctx, `insert into sent select unnest($1::bigint[]), unnest($2::text[])`, ids, emails)
		return err
	})
	pool, err := queue.NewPool(db, reg, queue.Config{Queues: c.Queues})
	if err != nil {
		return nil, err
	}
	return pool.Run, nil
}
