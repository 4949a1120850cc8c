package main

import (
	"context"
	"fmt"
	"time"
)

const riverGeneric = "River, generic plans"

var writingRivers = []string{riverTuned, riverGeneric}

func init() {
	const jobs = 20_000
	register(scenario{
		name: "tx", order: 20,
		method: "As `workoff-20`, with 20,000 jobs. Each writes one row in the transaction that completes it: we use `RegisterTx`, " +
			"and River `JobCompleteTx`. Both may open 50 connections.",
		variants: append([]variant{{us, ours{writeRow}, backlog(jobs), writingRows(jobs, workers(20), patience)}}, riversWritingRows(jobs)...),
		rows: []row{{
			title:   "Write a row in each job's transaction, 20 workers",
			variant: us, metric: rate, baselines: writingRivers, target: atLeast(2.5),
		}},
	})
}

func riversWritingRows(n int) []variant {
	m := writingRows(n, workers(20), riverLimit)
	return []variant{
		{riverTuned, tunedRiver.doing(writeRow), backlog(n), m},
		{riverGeneric, tunedRiver.doing(writeRow), backlog(n), withSetting("plan_cache_mode", "force_generic_plan", m)},
	}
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

// withSetting gives the contender's connections a PostgreSQL setting.
func withSetting(name, value string, m measurement) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		t.session[name] = value
		return m(ctx, t)
	}
}
