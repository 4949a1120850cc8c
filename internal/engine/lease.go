package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// Behind a pooler, a failover can lose an outcome and break no connection. So once
// in this many leases, a pool checks its jobs as if one had broken.
const auditEvery = 4

// Lease is a pool's right to the jobs it has claimed. One heartbeat covers them
// all, so a long job costs no writes.
type Lease struct {
	link    *Link
	roster  *Roster
	trouble *dbconn.FailureLog
	renewed signal    // raised when a lapsed lease is live again
	since   time.Time // of the first join, by the database's clock

	mu    sync.Mutex // guards the rest
	id    int64      // 0 when there is none
	until time.Time  // by our clock: safely before anyone may rescue it
	lapse *time.Timer
}

// NewLease returns a lease for the attempts of roster. It is not yet joined.
func NewLease(link *Link, roster *Roster) *Lease {
	return &Lease{link: link, roster: roster, renewed: newSignal(), trouble: dbconn.NewFailureLog("renew the lease", link.Log)}
}

// current returns the lease's id, and whether it is safe to work under it.
func (l *Lease) current() (id int64, live bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.id, l.id != 0 && time.Now().Before(l.until)
}

// Keep joins if need be, and renews the lease until ctx ends.
func (l *Lease) Keep(ctx context.Context) {
	every := l.link.upkeepInterval()
	var pause time.Duration
	if id, _ := l.current(); id != 0 {
		pause = every
	}
	for audited := time.Now(); wait(ctx, pause, nil); {
		if l.link.Proxied() && time.Since(audited) > auditEvery*l.link.Member.Duration {
			audited = time.Now()
			l.link.audits.Add(1)
		}
		pause = every
		if err := l.beat(ctx); err == nil {
			l.trouble.Succeeded()
		} else if ctx.Err() == nil {
			pause = min(l.trouble.Failed(err), every)
		}
	}
}

func (l *Lease) beat(ctx context.Context) error {
	id, _ := l.current()
	if id == 0 {
		return l.join(ctx, l.link.Do)
	}
	var (
		cancelled []int64
		alive     bool
	)
	sent, tally := time.Now(), l.roster.takeTally()
	err := l.link.Do(ctx, l.link.ShortTimeout(), func(ctx context.Context, conn store.Conn) (err error) {
		cancelled, alive, err = l.link.Schema.Heartbeat(ctx, conn, id, tally)
		return err
	})
	if err != nil || !alive {
		l.roster.restoreTally(tally)
	}
	switch {
	case err != nil:
		return err
	case !alive:
		l.link.Log.Warn("queue: this pool was taken for dead and its jobs were given to others; joining again")
		l.set(0, time.Time{})
		l.roster.Interrupt(ErrLeaseLost)
		return l.join(ctx, l.link.Do)
	}
	l.set(id, sent)
	l.roster.cancel(cancelled)
	return nil
}

func (l *Lease) join(ctx context.Context, do doer) error {
	id, sent := rand.Int64()|1, time.Now()
	err := do(ctx, l.link.ShortTimeout(), func(ctx context.Context, conn store.Conn) error {
		since, err := l.link.Schema.Join(ctx, conn, id, l.link.Member, l.since)
		if err == nil {
			l.since = since
		}
		return err
	})
	if err == nil {
		l.set(id, sent)
	}
	return err
}

// set records a renewal. The lease is trusted for four fifths of its length
// from when the renewal was sent, which leaves handlers the last fifth to stop.
func (l *Lease) set(id int64, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapse != nil {
		l.lapse.Stop()
	}
	if time.Now().After(l.until) {
		l.renewed.raise()
	}
	l.id, l.until = id, sent.Add(l.link.Member.Duration*4/5)
	if id != 0 {
		l.lapse = time.AfterFunc(time.Until(l.until), func() { l.roster.Interrupt(ErrLeaseLost) })
	}
}

// Leave gives up the lease, after Keep has returned, and releases any job still
// under it. It always looks, since nothing rescues a job whose lease is gone.
func (l *Lease) Leave(ctx context.Context) error { return l.leave(ctx, l.link.Do, false) }

// leave skips that look if the caller has just seen every job settled.
func (l *Lease) leave(ctx context.Context, do doer, settled bool) error {
	id, _ := l.current()
	l.set(0, time.Time{})
	if id == 0 {
		return nil
	}
	tally := l.roster.takeTally()
	leave := func(ctx context.Context, conn store.Conn) error {
		return l.link.Schema.Leave(ctx, conn, id, settled, tally)
	}
	if do(ctx, l.link.ShortTimeout(), leave) == nil {
		return nil
	}
	// That may only have been a stale connection, or else a failover that lost commits.
	settled = false
	return do(ctx, l.link.ShortTimeout(), leave)
}

// Err says what is wrong with the lease, if anything.
func (l *Lease) Err() error {
	if err := l.trouble.Err(); err != nil {
		return err
	}
	if _, live := l.current(); !live {
		return errors.New("the pool holds no live lease")
	}
	return nil
}
