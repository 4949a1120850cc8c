package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/store"
)

// Pull configures [Dequeue] and [TryDequeue].
type Pull struct {
	// Queue is the queue to take from. The default is the type's own.
	Queue string
	// Max is the most jobs to take, up to 5,000. The default is 1.
	Max int
	// Options are as for [RegisterTx].
	Options []HandlerOption

	// These are as in [Config].
	Schema    string
	Retention time.Duration
	Lease     time.Duration
	ListenURL string
	Logger    *slog.Logger
}

// TryDequeue takes up to Max due jobs of type T, without a running pool, and
// returns how many it took: 0, at once, if none is due.
//
// It runs fn on them as [RegisterTx] would: fn's writes commit together with the
// completion of every job in the batch. An error or a panic rolls back, counts an
// attempt for each, and is returned. So that one bad job cannot fail the others
// for good, a job that has failed before, or has one attempt left, is passed to
// fn alone; one call may therefore run fn several times. Only for a job that is
// alone does fn's context carry its metadata.
//
// That context derives from ctx. If ctx is cancelled and fn fails, the jobs get
// their attempts back; a deadline of ctx counts as a [Timeout] does.
func TryDequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error) (int, error) {
	return dequeue(ctx, db, pull, fn, false)
}

// Dequeue is like [TryDequeue], but first waits for a job or for ctx to end. While
// it waits it holds none of db's connections, and listens on one of its own.
func Dequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error) (int, error) {
	return dequeue(ctx, db, pull, fn, true)
}

func dequeue[T Payload](ctx context.Context, db *pgxpool.Pool, pull Pull, fn func(context.Context, pgx.Tx, []*Job[T]) error, wait bool) (n int, err error) {
	var p problems
	h, err := describe[T](fn != nil, pull.Options)
	p.add(err)
	if db == nil {
		p.addf("the database is nil")
	}
	if pull.Max < 0 || pull.Max > 5000 {
		p.addf("Max must be from 1 to 5000, not %d", pull.Max)
	}
	inherited, _ := ctx.Value(schemaKey{}).(string)
	settings := Config{
		Queues: map[string]int{cmp.Or(pull.Queue, h.queue, defaultQueue): min(max(pull.Max, 1), 5000)},
		Schema: cmp.Or(pull.Schema, inherited), Retention: pull.Retention, Lease: pull.Lease,
		ListenURL: pull.ListenURL, Logger: pull.Logger,
	}.settings(&p, h.kinds)
	if len(p) > 0 {
		return 0, wrap("dequeue", errors.Join(p...))
	}
	settings.Member.Pull = true

	puller, err := engine.NewPuller(db, settings)
	if err != nil {
		return 0, wrap("dequeue", err)
	}
	defer puller.Close()
	// Failures are returned, so they are not logged too.
	b := &pulled[T]{handler: h, fn: fn, caller: ctx, worker: worker{log: slog.New(slog.DiscardHandler)}}
	ctx = context.WithValue(ctx, schemaKey{}, settings.Schema.Name)
	if wait {
		n, err = puller.Await(ctx, b.work)
	} else {
		n, _, err = puller.Try(ctx, b.work)
	}
	b.failures.add(err)
	return n, wrap("dequeue "+h.kinds[0], errors.Join(b.failures...))
}

// pulled works the jobs of one pull.
type pulled[T Payload] struct {
	*handler
	worker   worker
	fn       func(context.Context, pgx.Tx, []*Job[T]) error
	caller   context.Context
	failures problems
}

func (b *pulled[T]) work(conn *pgx.Conn, attempts []*engine.Attempt, watch engine.Watch) {
	slices.SortFunc(attempts, func(x, y *engine.Attempt) int {
		return cmp.Or(cmp.Compare(y.Job.Priority, x.Job.Priority), x.Job.RunAt.Compare(y.Job.RunAt), cmp.Compare(x.Job.ID, y.Job.ID))
	})
	var together []*Job[T]
	var alone [][]*Job[T]
	for _, a := range attempts {
		job := &Job[T]{attempt: a}
		err := isolate(func() error { return cmp.Or(job.load(a.Job), decodePayload(a.Job.Payload, &job.Payload)) })
		job.Progress = nil
		switch {
		case err != nil:
			b.end([]*engine.Attempt{a}, fmt.Errorf("job %d: %w", a.Job.ID, err))
		case job.Attempt > 1 || job.Attempt >= job.MaxAttempts:
			alone = append(alone, []*Job[T]{job})
		default:
			together = append(together, job)
		}
	}
	for _, jobs := range append(alone, together) {
		if slices.ContainsFunc(attempts, (*engine.Attempt).Discarded) || conn.IsClosed() { // an earlier call made it unfit
			for _, job := range jobs {
				job.attempt.End(store.Outcome{Verdict: store.Release})
			}
		} else if len(jobs) > 0 {
			b.run(conn, jobs, watch)
		}
	}
}

// run calls fn on jobs in one transaction, and ends their attempts.
func (b *pulled[T]) run(conn *pgx.Conn, jobs []*Job[T], watch engine.Watch) {
	attempts := make([]*engine.Attempt, len(jobs))
	for i, job := range jobs {
		attempts[i] = job.attempt
	}
	// The batch stops if any of its jobs must.
	ctx, stop := context.WithCancelCause(attempts[0].Ctx)
	defer stop(nil)
	for _, a := range attempts[1:] {
		defer context.AfterFunc(a.Ctx, func() { stop(context.Cause(a.Ctx)) })()
	}
	if len(jobs) == 1 {
		ctx = incomingMetadata(ctx, &jobs[0].Info)
	} else if i := slices.IndexFunc(jobs, func(job *Job[T]) bool { return job.AlertFor != 0 }); i >= 0 {
		ctx = WithMetadata(ctx, alertKey, jobs[i].Metadata[alertKey]) // or alerts could loop
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	defer watch(ctx, attempts)()

	b.end(attempts, isolate(func() error {
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", engine.ErrBlameless, context.Cause(ctx))
		}
		err := engine.Transact(ctx, conn, attempts, func(tx pgx.Tx) error { return b.fn(ctx, tx, jobs) })
		if err != nil && (errors.Is(b.caller.Err(), context.Canceled) || len(jobs) > 1 && errors.Is(context.Cause(ctx), ErrCancelled)) {
			return interrupted{err}
		}
		return err
	}))
}

// interrupted is the error of a batch that was stopped through no fault of its jobs.
type interrupted struct{ error }

func (i interrupted) Unwrap() error { return i.error }

func (b *pulled[T]) end(attempts []*engine.Attempt, err error) {
	snoozed := false
	for _, a := range attempts {
		o := b.worker.decide(b.handler, a, err)
		if _, ok := err.(interrupted); ok { //nolint:errorlint // run returns it bare
			o = store.Outcome{Verdict: store.Release}
		} else if o.Verdict == store.Fail && len(attempts) > 1 {
			o.Verdict, o.Delay = store.Retry, 0 // alone next time, which shows whose fault it was
		}
		snoozed = o.Verdict == store.Snooze
		a.End(o)
	}
	if !snoozed {
		b.failures.add(err)
	}
}
