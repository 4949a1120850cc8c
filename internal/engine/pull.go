package engine

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// Puller takes jobs without a running pool. For the length of one batch it is a
// small pool itself, with a lease and the same claim and outcome statements. It
// borrows one connection of the application's; its link dials only for a
// heartbeat or to listen.
type Puller struct {
	app   *pgxpool.Pool
	link  *Link
	queue string
	max   int

	tidiedAt time.Time
}

// NewPuller returns a puller for the one queue in s, whose concurrency is the
// size of a batch. The caller must close it.
func NewPuller(app *pgxpool.Pool, s Settings) (*Puller, error) {
	link, err := NewLink(app, s)
	p := &Puller{app: app, link: link}
	for p.queue, p.max = range s.Member.Queues {
		break
	}
	return p, err
}

// Close closes the puller's own connections.
func (p *Puller) Close() { p.link.Close() }

// Work runs a batch on conn, and must End each attempt.
type Work func(conn *pgx.Conn, attempts []*Attempt, watch Watch)

// Watch is told of each call of the user's function, until done. Such a call cannot
// be abandoned, since its caller waits for it. So if it outlives its context by
// the length of the lease, the other attempts are ended, the heartbeats stop, and
// its own jobs are rescued as if the process had died.
type Watch func(call context.Context, running []*Attempt) (done func())

// Try works the jobs that are due, and returns how many. If none, next says how
// long until it is worth another look.
func (p *Puller) Try(ctx context.Context, work Work) (n int, next time.Duration, err error) {
	conn, err := p.borrow(ctx)
	if err != nil {
		return 0, 0, err
	}
	discarded := false
	defer func() {
		if !discarded {
			dbconn.Release(conn)
		}
	}()
	do := func(ctx context.Context, timeout time.Duration, fn call) error {
		if discarded || conn.Conn().IsClosed() {
			return p.link.Do(ctx, timeout, fn)
		}
		return dbconn.DoWithOverrides(ctx, conn.Conn(), timeout, fn)
	}

	err = do(ctx, p.link.LongTimeout(), func(ctx context.Context, db store.Conn) (err error) {
		if err = p.tidy(ctx, db); err == nil {
			next, err = p.link.Schema.Due(ctx, db, p.queue, p.link.Member.Kinds, p.link.Poll)
		}
		return err
	})
	if err != nil || next > 0 {
		return 0, next, err
	}
	claim, err := p.batch(ctx, do, conn.Conn(), func(c *pgx.Conn, attempts []*Attempt, watch Watch) {
		work(c, attempts, watch)
		if discarded = slices.ContainsFunc(attempts, (*Attempt).Discarded); discarded {
			dbconn.Discard(conn)
		}
	})
	if next = p.link.Poll; !claim.Next.IsZero() {
		next = claim.Next.Sub(claim.Now)
	}
	return len(claim.Jobs), next, err
}

// tidy checks the schema and, since there may be no pool anywhere, does a share of
// the upkeep: at the first look, and then as often as a pool would.
func (p *Puller) tidy(ctx context.Context, db store.Conn) error {
	if time.Since(p.tidiedAt) < p.link.upkeepInterval() {
		return nil
	}
	p.tidiedAt = time.Now()
	if err := p.link.Schema.Check(ctx, db); err != nil {
		return err
	}
	_, err := p.link.Schema.Maintain(ctx, db, 0, nil, time.Time{})
	return err
}

// borrow waits for one of the application's connections, in spells: pgxpool's ping
// of an idle one has no deadline but the caller's, and it may have gone silent.
func (p *Puller) borrow(ctx context.Context) (*pgxpool.Conn, error) {
	for {
		spell, cancel := context.WithTimeout(ctx, p.link.LongTimeout())
		conn, err := p.app.Acquire(spell)
		over := spell.Err() != nil
		cancel()
		if err == nil || !over || ctx.Err() != nil {
			return conn, err
		}
	}
}

func (p *Puller) batch(ctx context.Context, do doer, conn *pgx.Conn, work Work) (claim store.Claim, err error) {
	// Once jobs may have been claimed, the caller's ctx must not stop the bookkeeping.
	own, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	roster := NewRoster(p.link)
	lease := NewLease(p.link, roster)
	if err := lease.join(ctx, do); err != nil {
		return claim, err
	}
	id, _ := lease.current()
	settled := false
	var keeper errgroup.Group
	keeping, stopKeeping := context.WithCancel(own)
	keeper.Go(func() error { lease.Keep(keeping); return nil })
	defer func() {
		stopKeeping()
		_ = keeper.Wait()
		_ = lease.leave(own, do, settled) // a lease that stays behind expires
	}()

	if claim, err = p.claim(own, ctx, do, id); err != nil {
		return store.Claim{}, err
	}
	recorder := NewRecorder(p.link, roster, lease)
	capacity := &workers{size: p.max}
	attempts := roster.admit(ctx, claim.Jobs, lease, id, func(string) *workers { return capacity })
	work(conn, attempts, func(call context.Context, running []*Attempt) func() {
		return p.ifStuck(keeping, call, func() {
			for _, a := range attempts {
				if !slices.Contains(running, a) {
					a.End(store.Outcome{Verdict: store.Release}) // unless it has ended already
				}
			}
			_ = recorder.flush(own) // what is left is rescued too
			stopKeeping()
		})
	})

	recorder.do = do // the borrowed connection is free again
	err = recorder.flush(own)
	settled = err == nil
	return claim, err
}

// ifStuck calls giveUp if neither ctx has ended nor done been called a lease after call ends.
func (p *Puller) ifStuck(ctx, call context.Context, giveUp func()) (done func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher errgroup.Group
	watcher.Go(func() error {
		select {
		case <-ctx.Done():
		case <-call.Done():
		}
		if wait(ctx, p.link.Member.Duration, nil) {
			p.link.Log.Error("queue: a pull's function ignores its context; its lease will now expire", "queue", p.queue, "cause", context.Cause(call))
			giveUp()
		}
		return nil
	})
	return func() { cancel(); _ = watcher.Wait() }
}

// claim uses ctx for its statements, and makes no further one once stop has ended.
func (p *Puller) claim(ctx, stop context.Context, do doer, lease int64) (claim store.Claim, err error) {
	claimer := store.Claimer{Lease: lease, Kinds: p.link.Member.Kinds, Horizon: p.link.Poll}
	want := store.Want{Queue: p.queue, Jobs: p.max, Lanes: new(cursor).plan(time.Now(), false)}
	err = do(ctx, p.link.LongTimeout(), func(ctx context.Context, db store.Conn) (err error) {
		claim, err = p.link.Schema.Claim(ctx, db, claimer, []store.Want{want}, true)
		return err
	})
	for again := len(claim.Fair) > 0; again && err == nil && stop.Err() == nil; again = claim.Cut && len(claim.Jobs) == 0 {
		err = do(ctx, p.link.LongTimeout(), func(ctx context.Context, db store.Conn) (err error) {
			claim, err = p.link.Schema.ClaimFair(ctx, db, claimer, want)
			return err
		})
	}
	if dbconn.IsLockTimeout(err) { // the queue is busy with another claim
		return store.Claim{}, nil
	}
	return claim, err
}

// Await is like Try, but waits until it has worked at least one job.
func (p *Puller) Await(ctx context.Context, work Work) (int, error) {
	n, next, err := p.Try(ctx, work)
	if n > 0 || err != nil {
		return n, err
	}

	woken := newSignal()
	listening, stop := context.WithCancel(ctx)
	var listener errgroup.Group
	listener.Go(func() error {
		p.link.Listen(listening, p.link.Schema.Channel(), func(queue string) {
			if queue == "" || queue == p.queue {
				woken.raise()
			}
		})
		return nil
	})
	defer func() { stop(); _ = listener.Wait() }()

	// After a notification it looks again a few times, as a pool does.
	for step := p.link.Poll; ; step = min(step*4, p.link.Poll) {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-woken:
			step = 2 * time.Millisecond
		case <-time.After(min(next, step)):
		}
		if n, next, err = p.Try(ctx, work); n > 0 || err != nil {
			return n, err
		}
	}
}
