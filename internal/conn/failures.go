package conn

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"
)

// FailureLog tracks the consecutive failures of one repeated operation. It gives
// the backoff, logs at most one failure a minute, and answers health checks.
type FailureLog struct {
	what string
	log  *slog.Logger

	mu       sync.Mutex // guards the rest
	last     error
	failures int
	failedAt time.Time
	loggedAt time.Time
	logged   bool // since the last success
}

// NewFailureLog returns a log for an operation. what completes the phrase "cannot …".
func NewFailureLog(what string, log *slog.Logger) *FailureLog {
	return &FailureLog{what: what, log: log}
}

// Failed records err and returns how long to wait before trying again.
func (f *FailureLog) Failed(err error) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last, f.failedAt = err, time.Now()
	f.failures++
	if time.Since(f.loggedAt) > time.Minute {
		f.loggedAt, f.logged = time.Now(), true
		f.log.Warn("queue: cannot "+f.what+"; will keep trying", "error", err, "failures", f.failures)
	}
	return min(10*time.Millisecond<<min(f.failures, 6), 500*time.Millisecond)
}

// Succeeded clears the failures, and logs the recovery if one of them was logged.
func (f *FailureLog) Succeeded() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.logged {
		f.log.Info("queue: can "+f.what+" again", "failures", f.failures)
	}
	f.last, f.failures, f.logged = nil, 0, false
}

// Err returns the latest failure, or nil if the operation has succeeded since.
func (f *FailureLog) Err() error { return f.errWithin(math.MaxInt64) }

func (f *FailureLog) errWithin(age time.Duration) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == nil || time.Since(f.failedAt) > age {
		return nil
	}
	return fmt.Errorf("cannot %s: %w", f.what, f.last)
}

// sleep pauses for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
