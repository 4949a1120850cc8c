package engine

import (
	"context"
	"sync/atomic"
	"time"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// Attempt is one run of one job, from its claim until its outcome is stored.
type Attempt struct {
	Job *store.Job
	// Ctx ends, with a cause, when the handler should stop.
	Ctx context.Context

	link    *Link
	roster  *Roster
	workers *workers
	stop    context.CancelCauseFunc
	result  atomic.Pointer[string]

	committed atomic.Bool            // the handler's transaction completed the job
	strayTx   atomic.Bool            // the server may still hold that transaction open
	readOnly  atomic.Bool            // that transaction found its server read-only
	discard   atomic.Bool            // the handler may still reach its connection
	onAbandon atomic.Pointer[func()] // frees what a stuck handler holds

	// The roster's mutex guards these.
	ended     bool
	deadline  time.Time // of the handler's timeout
	stoppedAt time.Time // when the roster first saw Ctx ended

	// Once ended, these are the recorder's.
	outcome store.Outcome
	weight  int // in bytes
	aside   time.Duration
	retryAt time.Time
}

// SetDeadline tells the roster when the handler's time is up.
func (a *Attempt) SetDeadline(t time.Time) {
	a.roster.mu.Lock()
	defer a.roster.mu.Unlock()
	a.deadline = t
}

// SetResult keeps a result to store if the attempt completes the job.
func (a *Attempt) SetResult(result string) { a.result.Store(&result) }

// SetProgress stores progress now. It waits out anyone who has the row locked and,
// while the attempt lasts, an outage.
func (a *Attempt) SetProgress(ctx context.Context, progress string) error {
	for {
		var owned bool
		err := a.link.DoShared(ctx, func(ctx context.Context, conn store.Conn) (err error) {
			owned, err = a.link.Schema.SetProgress(ctx, conn, a.Job, progress)
			return err
		})
		again := dbconn.IsLockTimeout(err) || dbconn.IsAboutSession(err) && a.Ctx.Err() == nil
		switch {
		case err == nil && !owned:
			return ErrLeaseLost
		case !again || !wait(ctx, 200*time.Millisecond, nil):
			return err
		}
	}
}

// End hands in the attempt's outcome and frees its worker. Only the first call
// counts, so an abandoned handler's late word is ignored.
func (a *Attempt) End(o store.Outcome) {
	a.roster.end(a, a.stamp(o))
	a.stop(nil)
}

// stamp fills in what the attempt knows of its outcome.
func (a *Attempt) stamp(o store.Outcome) store.Outcome {
	if a.committed.Load() {
		o = store.Outcome{Verdict: store.Complete}
	}
	o.Job = a.Job
	if result := a.result.Load(); result != nil && o.Verdict == store.Complete {
		o.Result = *result
	}
	return o
}
