package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

func init() {
	const sqlWorker, pool = "SQL worker", "our pool"
	register(scenario{
		name: "sql-worker", order: 150,
		method: "As `workoff-100`, with 100,000 jobs. The SQL worker has one connection, on which it calls `dequeue` for 100 jobs, decodes them, " +
			"and calls `complete_many`. No pool runs beside it, so it also does the upkeep.",
		variants: []variant{
			{sqlWorker, sqlOnly{}, backlog(usual / 2), workOff(usual/2, workers(100))},
			{pool, ours{}, backlog(usual / 2), workOff(usual/2, workers(100))},
		},
		rows: []row{{title: "A SQL worker, 100 jobs at a time", variant: sqlWorker, metric: rate, baselines: []string{pool}, target: atLeast(0.5)}},
	})
}

// sqlOnly is ours, but for working jobs with nothing but the SQL functions.
type sqlOnly struct{ ours }

func (sqlOnly) worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error) {
	round := func(ctx context.Context) error {
		var (
			job      noop
			receipt  string
			receipts []string
		)
		rows, _ := db.Query(ctx, `select payload, receipt from queue.dequeue(max_jobs => $1)`, c.Queues[defaultQueue])
		_, err := pgx.ForEachRow(rows, []any{&job, &receipt}, func() error {
			handle(job)
			receipts = append(receipts, receipt)
			return nil
		})
		if err != nil {
			return err
		}
		if receipts == nil {
			return sleep(ctx, checkInterval)
		}
		_, err = db.Exec(ctx, `select queue.complete_many($1)`, receipts)
		return err
	}
	return func(ctx context.Context) error {
		for {
			if err := round(ctx); ctx.Err() != nil {
				return nil //nolint:nilerr // being told to stop is no failure
			} else if err != nil {
				return err
			}
		}
	}, nil
}
