package queue

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/engine"
)

// Pull configures [Dequeue] and [TryDequeue].
type Pull struct {
	// Queue is the queue to take from. The default is the type's own.
	Queue string
	// Max is the most jobs to take, up to 5,000. The default is 1.
	Max int
	// Options are as for [RegisterTx].
	Options []HandlerOption

	// Retention applies while the queue has no live pool. The default leaves the
	// queue's retention as it is.
	Retention time.Duration

	// These are as in [Config].
	Schema    string
	Lease     time.Duration
	ListenURL string
	Logger    *slog.Logger
}

// TryDequeue takes up to Max due jobs of type T, without a running pool, and
// returns how many it took: 0, at once, if none is due.
//
// It runs fn on them as [RegisterBatchTx] would: fn's writes commit together with the
// completion of the jobs. An error or a panic rolls back, counts an attempt for each,
// and is returned, as are the errors given to [Job.Fail]. The jobs of a batch that failed
// are later passed in smaller batches, so one call may run fn several times. fn's context
// carries the metadata that all of its jobs share.
//
// That context derives from ctx. If ctx is cancelled and fn fails, the jobs get
// their attempts back; a deadline of ctx counts as a [Timeout] does.
func TryDequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error) (int, error) {
	return dequeue(ctx, db, pull, fn, false)
}

// Dequeue is like [TryDequeue], but first waits for a job or for ctx to end. While
// it waits it holds none of db's connections, and listens on one of its own. If the
// wait has used up part of ctx's deadline, missing that deadline costs no attempt.
func Dequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error) (int, error) {
	return dequeue(ctx, db, pull, fn, true)
}

func dequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error, await bool) (int, error) {
	var p problems
	h, err := newHandler(handler{hasFunc: fn != nil, inTx: true, takesBatch: true}, withPgx(fn), pull.Options)
	p.add(err)
	if h.batchSize != nil || h.linger != 0 {
		p.addf("BatchSize and Linger are for batch handlers; a pull takes up to Max jobs at once")
	}
	if db == nil {
		p.addf("the database is nil")
	}
	if pull.Max < 0 || pull.Max > maxBatchSize {
		p.addf("Max must be from 1 to %d, not %d", maxBatchSize, pull.Max)
	}
	w := &worker{handlers: map[string]*handler{}, onError: p.add}
	for _, kind := range h.kinds {
		w.handlers[kind] = h
	}
	name := cmp.Or(pull.Queue, h.queue, defaultQueue)
	inherited, _ := ctx.Value(schemaKey{}).(string)
	settings := Config{
		Queues: map[string]int{name: min(max(pull.Max, 1), maxBatchSize)}, Schema: cmp.Or(pull.Schema, inherited),
		Retention: pull.Retention, Lease: pull.Lease, ListenURL: pull.ListenURL, Logger: pull.Logger,
	}.settings(&p, w.handlers)
	if len(p) > 0 {
		return 0, wrap("dequeue", errors.Join(p...))
	}
	settings.Lease.Pull, settings.Grace, settings.Work = true, settings.Lease.Duration, w.work
	if pull.Retention == 0 {
		settings.Lease.Retention = nil
	}

	for _, sub := range settings.Subscriptions {
		if err := settings.Schema.Subscribe(ctx, db, sub); err != nil {
			return 0, wrap("dequeue", err)
		}
	}
	puller, err := engine.NewPull(db, settings)
	if err != nil {
		return 0, wrap("dequeue", err)
	}
	puller.Queue, puller.Max = name, max(pull.Max, 1)
	w.gaveUp = func() bool { return errors.Is(ctx.Err(), context.Canceled) || ctx.Err() != nil && puller.Waited }
	n, err := puller.Run(context.WithValue(ctx, schemaKey{}, settings.Schema.Name), await)
	p.add(err)
	return n, wrap("dequeue "+h.kinds[0], errors.Join(p...))
}
