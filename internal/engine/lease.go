package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// lease is a pool's right to the jobs that it has claimed. One heartbeat covers them all,
// so a long job costs no writes.
type lease struct {
	rt       *runtime
	failures *conn.FailureLog
	revived  signal                       // raised when a lease that was not live is live again
	shortage atomic.Pointer[model.Report] // set if handlers have run out of connections since the last heartbeat
	report   model.Report                 // of the last heartbeat; its Tally is nil once the database has confirmed it
	since    time.Time                    // of the first join, by the database's clock

	mu    sync.Mutex // guards the rest
	id    int64      // 0 when there is none
	until time.Time  // by our clock, and safely before anyone may rescue its jobs
	lapse *time.Timer
}

func newLease(rt *runtime) *lease {
	return &lease{rt: rt, revived: newSignal(), failures: conn.NewFailureLog("renew the lease", rt.Log)}
}

func newLeaseID() int64 { return rand.Int64() | 1 }

// current returns the lease's id, and whether it is safe to work under it.
func (l *lease) current() (id int64, live bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.id, l.id != 0 && time.Now().Before(l.until)
}

// keep joins if need be, and renews the lease until ctx ends. It calls leftBehind if a
// migration has made the schema too new for this library.
func (l *lease) keep(ctx context.Context, leftBehind func()) {
	var pause time.Duration
	if id, _ := l.current(); id != 0 {
		pause = l.rt.upkeepInterval()
	}
	for wait(ctx, pause, nil) {
		pause = l.rt.upkeepInterval()
		if err := l.heartbeat(ctx, leftBehind); err == nil {
			l.failures.Succeeded()
		} else if ctx.Err() == nil {
			pause = min(l.failures.Failed(err), pause)
		}
	}
}

func (l *lease) heartbeat(ctx context.Context, leftBehind func()) error {
	id, _ := l.current()
	if id == 0 {
		return l.join(ctx)
	}
	if l.report.Tally == nil {
		l.report = model.Report{Number: l.report.Number + 1, Tally: l.rt.recorder.takeTally()}
	}
	report := l.report
	if short := l.shortage.Swap(nil); short != nil {
		report.WaitingKinds, report.MaxConns = short.WaitingKinds, short.MaxConns
	}
	var reply model.Heartbeat
	sent := time.Now()
	err := l.rt.conns.Do(ctx, l.rt.conns.ShortTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		reply, err = l.rt.Schema.Heartbeat(ctx, db, id, report)
		return err
	})
	if err == nil && reply.Reported {
		l.report.Tally = nil
	}
	switch {
	case err != nil:
		if errors.Is(err, store.ErrVersion) && l.isLeftBehind(ctx) {
			leftBehind()
		}
		return err
	case !reply.Alive:
		l.rt.Log.Warn("queue: this pool was taken for dead and its jobs were given to others; joining again")
		l.renewed(0, time.Time{})
		l.rt.inFlight.interrupt(ErrLeaseLost)
		return l.join(ctx)
	case reply.LeftBehind:
		leftBehind()
	}
	l.renewed(id, sent)
	l.rt.inFlight.cancel(reply.Cancelled)
	return nil
}

// isLeftBehind reads the schema's version. That is the only way to tell, once a migration
// has removed the routine that heartbeats call.
func (l *lease) isLeftBehind(ctx context.Context) bool {
	var in store.Installed
	err := l.rt.conns.Do(ctx, l.rt.conns.ShortTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		in, err = l.rt.Schema.Installed(ctx, db)
		return err
	})
	return err == nil && in.Oldest > store.Version
}

func (l *lease) join(ctx context.Context) error {
	if l.rt.Lease.Pull { // its lease comes with its claim, and it makes no second one
		return nil
	}
	id, sent := newLeaseID(), time.Now()
	var since time.Time
	err := l.rt.conns.Do(ctx, l.rt.conns.ShortTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		since, err = l.rt.Schema.CreateLease(ctx, db, id, l.rt.Lease, l.since)
		return err
	})
	if err == nil {
		l.since = since
		l.renewed(id, sent)
	}
	return err
}

// renewed records a renewal. The lease is trusted for four fifths of its length from when
// the renewal was sent, which leaves handlers the last fifth to stop in.
func (l *lease) renewed(id int64, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapse != nil {
		l.lapse.Stop()
	}
	if time.Now().After(l.until) {
		l.revived.raise()
	}
	l.id, l.until = id, sent.Add(l.rt.Lease.Duration*4/5)
	if id != 0 {
		l.lapse = time.AfterFunc(time.Until(l.until), func() { l.rt.inFlight.interrupt(ErrLeaseLost) })
	}
}

// reportShortage has the next heartbeat say that connections are the limit.
func (l *lease) reportShortage(kinds []string, maxConns int) {
	l.shortage.Store(&model.Report{WaitingKinds: kinds, MaxConns: maxConns})
}

// leave gives up the lease, after keep has returned. Nothing rescues a job whose lease is
// gone, so it gives back any job that is still under it, unless the caller knows of none.
func (l *lease) leave(ctx context.Context, do doFunc, holdsNothing bool) error {
	id, _ := l.current()
	l.renewed(0, time.Time{})
	if id == 0 {
		return nil
	}
	last, since := l.report, l.rt.recorder.takeTally()
	l.report.Tally = nil
	leave := func(ctx context.Context, db conn.Querier) error {
		return l.rt.Schema.Leave(ctx, db, id, holdsNothing, last, since)
	}
	if do(ctx, l.rt.conns.ShortTimeout(), leave) == nil {
		return nil
	}
	// That may only have been a stale connection, or else a failover that lost commits.
	holdsNothing = false
	return do(ctx, l.rt.conns.ShortTimeout(), leave)
}

// err says what is wrong with the lease, if anything.
func (l *lease) err() error {
	if err := l.failures.Err(); err != nil {
		return err
	}
	if _, live := l.current(); !live {
		return errors.New("the pool holds no live lease")
	}
	return nil
}
