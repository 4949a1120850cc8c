package main

import (
	"context"
	"fmt"
	"time"
)

// writingRiver is River at its best in a transaction.
var writingRiver = peer{task: writeRow, fetchCooldown: tunedRiver.fetchCooldown, genericPlan: true}

func init() {
	const jobs, replanning = 20_000, "River without the setting"
	river := writingRows(jobs, workers(20), riverLimit)
	register(scenario{
		name: "tx", order: 20,
		method: "As `workoff-20`, with 20,000 jobs. Each writes one row in the transaction that completes it: we use `RegisterTx`, " +
			"and River `JobCompleteTx`. Both may open 50 connections. River's transaction sets `plan_cache_mode` to `force_generic_plan` " +
			"along with its BEGIN, or PostgreSQL would plan the completion afresh for each job. It is also measured without that setting.",
		variants: []variant{
			{us, ours{writeRow}, backlog(jobs), writingRows(jobs, workers(20), patience)},
			{riverTuned, writingRiver, backlog(jobs), river},
			{replanning, tunedRiver.doing(writeRow), backlog(jobs), river},
		},
		rows: []row{{
			title:   "Write a row in each job's transaction, 20 workers",
			variant: us, metric: rate, baselines: []string{riverTuned, replanning}, target: atLeast(2.5),
		}},
	})
}

// writingRows is workOffWithin for handlers that write to the table sent. Unless
// the run was cut off, it checks that each job wrote one row.
func writingRows(n int, c poolSpec, limit time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		if err := t.exec(ctx, `create table sent (job bigint primary key, email text not null)`); err != nil {
			return nil, err
		}
		got, err := workOffWithin(n, c, limit)(ctx, t)
		if err != nil || got[cutOff] > 0 {
			return got, err
		}
		var rows int
		if err = t.db.QueryRow(ctx, `select count(*) from sent`).Scan(&rows); err == nil && rows != t.count(n) {
			err = fmt.Errorf("%d jobs wrote %d rows", t.count(n), rows)
		}
		return got, err
	}
}
