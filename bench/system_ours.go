package main

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

// ours is this library.
type ours struct{ task task }

// Kinds that make up the background of a measurement.
type (
	slow    noop // takes poolSpec.Slow
	foreign noop // unknown to every measured pool
)

func (slow) Kind() string    { return "slow" }
func (foreign) Kind() string { return "foreign" }

func (ours) migrate(ctx context.Context, db *pgxpool.Pool) error { return queue.Migrate(ctx, db) }

func (o ours) worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error) {
	reg, cfg := queue.NewRegistry(), queue.Config{Queues: c.Queues, Retention: c.Retention}
	o.register(reg, handle)
	if o.task == failOnce {
		cfg.Logger = slog.New(slog.DiscardHandler) // River logs a failure below its default level
	}
	stopping := make(chan struct{})
	if c.Slow > 0 {
		queue.Register(reg, func(context.Context, *queue.Job[slow]) error {
			select {
			case <-time.After(c.Slow):
			case <-stopping:
			}
			return nil
		})
	}
	pool, err := queue.NewPool(db, reg, cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { close(stopping) })
		return pool.Run(ctx)
	}, nil
}

func (o ours) register(reg *queue.Registry, handle func(noop)) {
	if o.task == writeRow {
		queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[noop]) error {
			handle(job.Payload)
			_, err := tx.Exec(ctx, insertSent, job.ID, job.Payload.Email)
			return err
		})
		return
	}
	var opts []queue.HandlerOption
	if o.task == failOnce {
		opts = append(opts, queue.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(retryDelay) }))
	}
	queue.Register(reg, func(_ context.Context, job *queue.Job[noop]) error {
		handle(job.Payload)
		switch o.task {
		case keepResult:
			return job.SetResult(job.Payload.receipt())
		case failOnce:
			return errUnavailable
		default:
			return nil
		}
	}, opts...)
}

func (ours) anyRunning() string {
	return `select exists (select from queue.running r where (select kind from queue.job where id = r.id) = 'noop' order by id offset 0)`
}

func (o ours) completed(ctx context.Context, db *pgxpool.Pool) (int64, error) {
	state := queue.StateCompleted
	if o.task == failOnce {
		state = queue.StateRetrying
	}
	return queue.Count(ctx, db, queue.Filter{States: []queue.State{state}, Kinds: []string{noop{}.Kind()}})
}

func (ours) inserter(db *pgxpool.Pool) (inserter, error) { return ourInserter{db}, nil }

type ourInserter struct{ db *pgxpool.Pool }

func (in ourInserter) insert(ctx context.Context, job noop, name string) error {
	_, err := queue.Insert(ctx, in.db, job, queue.OnQueue(name))
	return err
}

func (ourInserter) insertTx(ctx context.Context, tx pgx.Tx, job noop, name string) error {
	_, err := queue.Insert(ctx, tx, job, queue.OnQueue(name))
	return err
}

func (in ourInserter) insertMany(ctx context.Context, jobs []noop) error {
	_, err := queue.InsertMany(ctx, in.db, jobs)
	return err
}

func (in ourInserter) insertUnique(ctx context.Context, jobs []noop) error {
	keyed := make([]queue.Payload, len(jobs))
	for i, job := range jobs {
		keyed[i] = queue.With(job, queue.Unique(strconv.Itoa(job.User)))
	}
	_, err := queue.InsertMany(ctx, in.db, keyed)
	return err
}
