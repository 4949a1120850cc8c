package main

import (
	"context"
	"encoding/json"
	"maps"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const producerConns = 16

func init() {
	add := func(name string, order int, title, method string, session map[string]string) {
		const bareInsert, riverDefaults, riverCopy = "bare INSERT", "River's defaults", "River by COPY"
		m := insertTx(session)
		register(scenario{
			name: name, order: order, method: method,
			variants: append(contenders(m),
				// The defaults notify less often, which can make them the faster at inserting.
				variant{riverDefaults, defaultRiver, dataset{}, m},
				variant{riverCopy, peer{alwaysCopy: true}, dataset{}, m},
				variant{bareInsert, bare{}, dataset{}, m}),
			rows: []row{
				{title: title, variant: us, metric: rate, baselines: []string{riverTuned, riverDefaults, riverCopy}, target: atLeast(1.5)},
				{title: title + ", against a bare INSERT", variant: us, metric: rate, baselines: []string{bareInsert}, target: atLeast(0.8)},
			},
		})
	}
	add("insert-tx", 50, "One job per transaction, 16 connections",
		"Each connection repeats BEGIN, insert, COMMIT for 3 s. The contender's own pool listens and receives the notifications, "+
			"but serves another queue, so that the cost of working jobs is left out. The bare INSERT writes the same rows "+
			"to our tables, beside our pool, and neither returns an id nor notifies. River uses `InsertTx`, or, by COPY, "+
			"`InsertManyFastTx` with one job and the default cooldown.", nil)
	add("insert-tx-flush", 51, "One job per transaction, with a 1 ms flush",
		"As `insert-tx`, with `commit_delay=1000` and `commit_siblings=0` standing in for a slower disk.",
		map[string]string{"commit_delay": "1000", "commit_siblings": "0"})
}

func insertTx(session map[string]string) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		maps.Copy(t.session, session)
		if err := t.listen(ctx, workers(100), nil); err != nil {
			return nil, err
		}
		db, in, err := t.producers(ctx, producerConns)
		if err != nil {
			return nil, err
		}
		began, err := t.startClock(ctx)
		if err != nil {
			return nil, err
		}
		var inserted atomic.Int64
		g, ctx := errgroup.WithContext(ctx)
		for range producerConns {
			g.Go(func() (err error) {
				for more := true; more && err == nil; more = time.Since(began) < t.span(3*time.Second) {
					job := newJob(int(inserted.Add(1)))
					err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return in.insertTx(ctx, tx, job, "unworked") })
				}
				return err
			})
		}
		err = g.Wait()
		return sample{rate: float64(inserted.Load()) / time.Since(began).Seconds()}, err
	}
}

// bare is ours, but for inserting in a transaction without the library.
type bare struct{ ours }

func (bare) inserter(db *pgxpool.Pool) (inserter, error) { return bareInserter{ourInserter{db}}, nil }

type bareInserter struct{ ourInserter }

func (bareInserter) insertTx(ctx context.Context, tx pgx.Tx, job noop, name string) error {
	payload, err := json.Marshal(job)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		with job as (
			insert into queue.job (kind, queue, priority, max_attempts, created_at, payload)
			values ($1, $2, $3, $4, statement_timestamp(), $5) returning *)
		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind)
		select id, created_at, octet_length(payload), priority, false, queue, kind from job`,
		job.Kind(), name, 0, 25, string(payload))
	return err
}
