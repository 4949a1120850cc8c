package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// peer is River.
type peer struct {
	task          task
	fetchCooldown time.Duration
	genericPlan   bool // the transaction of writeRow begins with beginGeneric
	alwaysCopy    bool // insertTx uses InsertManyFastTx
}

var (
	tunedRiver   = peer{fetchCooldown: river.FetchCooldownMin}
	defaultRiver = peer{}
)

// PostgreSQL plans the statement of JobCompleteTx afresh for every job, which
// takes longer than running it. A generic plan spares River that. The setting
// must stay within the transaction: the generic plan of River's fetch reads the
// whole table.
const beginGeneric = "begin; set local plan_cache_mode = force_generic_plan"

// doing returns p with a handler that does task.
func (p peer) doing(task task) peer {
	p.task = task
	return p
}

// config serves inserters too, where the cooldown spaces out notifications.
func (p peer) config() *river.Config {
	return &river.Config{
		FetchCooldown: p.fetchCooldown,
		// As River's default, but the table has standard output.
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

func (p peer) migrate(ctx context.Context, db *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(db), &rivermigrate.Config{Logger: p.config().Logger})
	if err != nil {
		return err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return err
}

func (p peer) worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error) {
	cfg := p.config()
	cfg.Workers, cfg.Queues = river.NewWorkers(), map[string]river.QueueConfig{}
	river.AddWorker(cfg.Workers, &riverWorker{peer: p, db: db, handle: handle})
	for name, n := range c.Queues {
		cfg.Queues[name] = river.QueueConfig{MaxWorkers: n}
	}
	client, err := river.NewClient(riverpgxv5.New(db), cfg)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		// The end of Start's context would be a hard stop.
		lasting := context.WithoutCancel(ctx)
		if err := client.Start(lasting); err != nil {
			return err
		}
		<-ctx.Done()
		return client.Stop(lasting)
	}, nil
}

type riverWorker struct {
	river.WorkerDefaults[noop]
	peer
	db     *pgxpool.Pool
	handle func(noop)
}

func (w *riverWorker) Work(ctx context.Context, job *river.Job[noop]) error {
	w.handle(job.Args)
	switch w.task {
	case writeRow:
		var opts pgx.TxOptions
		if w.genericPlan {
			opts.BeginQuery = beginGeneric
		}
		return pgx.BeginTxFunc(ctx, w.db, opts, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertSent, job.ID, job.Args.Email); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	case keepResult:
		return river.RecordOutput(ctx, job.Args.receipt())
	case failOnce:
		return errUnavailable
	default:
		return nil
	}
}

func (*riverWorker) NextRetry(*river.Job[noop]) time.Time { return time.Now().Add(retryDelay) }

// River has only noop jobs, and naming the kind would tempt the planner to its index.
func (peer) anyRunning() string {
	return `select exists (select from river_job where state = 'running')`
}

func (p peer) completed(ctx context.Context, db *pgxpool.Pool) (n int64, err error) {
	state := "completed"
	if p.task == failOnce {
		state = "retryable"
	}
	err = db.QueryRow(ctx, `select count(*) from river_job where state = $1`, state).Scan(&n)
	return n, err
}

func (p peer) inserter(db *pgxpool.Pool) (inserter, error) {
	client, err := river.NewClient(riverpgxv5.New(db), p.config())
	return riverInserter{client, p.alwaysCopy}, err
}

type riverInserter struct {
	client     *river.Client[pgx.Tx]
	alwaysCopy bool
}

func (in riverInserter) insert(ctx context.Context, job noop, name string) error {
	_, err := in.client.Insert(ctx, job, &river.InsertOpts{Queue: name})
	return err
}

func (in riverInserter) insertTx(ctx context.Context, tx pgx.Tx, job noop, name string) error {
	opts := &river.InsertOpts{Queue: name}
	if in.alwaysCopy {
		_, err := in.client.InsertManyFastTx(ctx, tx, []river.InsertManyParams{{Args: job, InsertOpts: opts}})
		return err
	}
	_, err := in.client.InsertTx(ctx, tx, job, opts)
	return err
}

func (in riverInserter) insertMany(ctx context.Context, jobs []noop) error {
	params := make([]river.InsertManyParams, len(jobs))
	for i := range jobs {
		params[i].Args = &jobs[i]
	}
	_, err := in.client.InsertManyFast(ctx, params)
	return err
}

// InsertManyFast would fail the whole call on a duplicate, so it does not do the same work.
func (in riverInserter) insertUnique(ctx context.Context, jobs []noop) error {
	opts := &river.InsertOpts{UniqueOpts: river.UniqueOpts{ByArgs: true}}
	params := make([]river.InsertManyParams, len(jobs))
	for i := range jobs {
		params[i] = river.InsertManyParams{Args: &jobs[i], InsertOpts: opts}
	}
	_, err := in.client.InsertMany(ctx, params)
	return err
}
