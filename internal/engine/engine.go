// Package engine is the machinery of a pool: its connections, its lease, and
// the loops that claim, record, listen and tidy. It knows nothing of payload
// types; the root package supplies the function that works a job.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/queue/queue/internal/store"
)

// The causes with which a handler's context ends.
var (
	ErrShutdown  = errors.New("queue: the pool is shutting down")
	ErrLeaseLost = errors.New("queue: the pool lost its lease")
	ErrCancelled = errors.New("queue: the job was cancelled")
)

// Settings is what the parts of a pool or a pull share.
type Settings struct {
	Schema store.Schema
	Member store.Member
	Poll   time.Duration
	Grace  time.Duration // how long a cancelled handler has to return
	Log    *slog.Logger
}

// callTimeout bounds a statement that may carry many jobs.
func (s Settings) callTimeout() time.Duration {
	return min(max(s.Member.Duration*2/3, 5*time.Second), 30*time.Second)
}

// quickTimeout bounds a heartbeat, a ping or a dial, so that several fit in a lease.
func (s Settings) quickTimeout() time.Duration {
	return min(max(s.Member.Duration/5, time.Second), 10*time.Second)
}

// upkeepInterval is the time between heartbeats, and between rounds of upkeep.
// Those also fetch cancellations and fire schedules, so a long lease does not stretch it.
func (s Settings) upkeepInterval() time.Duration { return min(s.Member.Duration/5, time.Second) }

// signal wakes one loop. Raising it never blocks, and repeats are merged.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait pauses for d or until s, which may be nil, is raised. It reports whether
// ctx is still live.
func wait(ctx context.Context, d time.Duration, s signal) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-s:
		}
	}
	return ctx.Err() == nil
}

// trouble follows one loop's run of failures: it spaces the retries, logs the
// first failure and then one a minute, and answers health checks.
type trouble struct {
	what string
	log  *slog.Logger

	mu       sync.Mutex // guards the rest
	last     error
	failures int
	failedAt time.Time
	loggedAt time.Time
	logged   bool // in this run of failures
}

// failed notes err and returns how long to wait before trying again.
func (t *trouble) failed(err error) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last, t.failedAt = err, time.Now()
	t.failures++
	if time.Since(t.loggedAt) > time.Minute {
		t.loggedAt, t.logged = time.Now(), true
		t.log.Warn("queue: cannot "+t.what+"; will keep trying", "error", err, "failures", t.failures)
	}
	return min(10*time.Millisecond<<min(t.failures, 6), 500*time.Millisecond)
}

func (t *trouble) succeeded() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.logged {
		t.log.Info("queue: can "+t.what+" again", "failures", t.failures)
	}
	t.last, t.failures, t.logged = nil, 0, false
}

func (t *trouble) err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil {
		return nil
	}
	return fmt.Errorf("cannot %s: %w", t.what, t.last)
}
