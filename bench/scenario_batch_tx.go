package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/queue/queue"
)

func init() {
	const riverFewer = "River, 20 workers"
	register(scenario{
		name: "batch-tx", order: 155,
		method: "As `workoff-100`, but each job writes one row in the transaction that completes it. We use `RegisterBatchTx` with the " +
			"default batch size of 100 and 4 workers, and one `INSERT` for each batch. River uses `JobCompleteTx`, with 100 workers and " +
			"with 20, on up to 50 connections. It is stopped after 30 s.",
		variants: []variant{
			{us, ours{}, backlog(usual), writingRows(batchWriter{}, workOff(workers(4)))},
			{riverTuned, tunedRiver, backlog(usual), writingRows(riverWriter{tunedRiver}, workOffWithin(workers(100), snapshotLimit))},
			{riverFewer, tunedRiver, backlog(usual), writingRows(riverWriter{tunedRiver}, workOffWithin(workers(20), snapshotLimit))},
		},
		rows: []row{{
			title:   "Write a row in each job's transaction, in batches",
			variant: us, metric: rate, baselines: []string{riverTuned, riverFewer}, target: atLeast(10),
		}},
	})
}

// writingRows runs m with writer's workers, and gives them a table. Unless m was cut off, it checks
// that each job wrote one row.
func writingRows(writer system, m measurement) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		t.system = writer
		if err := t.exec(ctx, `create table sent (job bigint primary key, email text not null)`); err != nil {
			return nil, err
		}
		got, err := m(ctx, t)
		if err != nil || got[cutOff] > 0 {
			return got, err
		}
		var rows int
		if err = t.db.QueryRow(ctx, `select count(*) from sent`).Scan(&rows); err == nil && rows != t.count(usual) {
			err = fmt.Errorf("%d jobs wrote %d rows", t.count(usual), rows)
		}
		return got, err
	}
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

// riverWriter is River, with a worker that completes each job in its own transaction.
type riverWriter struct{ peer }

func (r riverWriter) worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error) {
	work := func(ctx context.Context, job *river.Job[noop]) error {
		handle(job.Args)
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `insert into sent values ($1, $2)`, job.ID, job.Args.Email); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	}
	cfg := r.config()
	cfg.Workers, cfg.Queues = river.NewWorkers(), map[string]river.QueueConfig{defaultQueue: {MaxWorkers: c.Queues[defaultQueue]}}
	river.AddWorker(cfg.Workers, river.WorkFunc(work))
	client, err := river.NewClient(riverpgxv5.New(db), cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		lasting := context.WithoutCancel(ctx) // the end of Start's context would be a hard stop
		if err := client.Start(lasting); err != nil {
			return err
		}
		<-ctx.Done()
		return client.Stop(lasting)
	}, nil
}
