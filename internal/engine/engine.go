// Package engine is the machinery of a pool: its connections, its lease, and
// the loops that claim, record, listen and tidy. It knows nothing of payload
// types; the root package supplies the function that works a job.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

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
	Schema   store.Schema
	Member   store.Member
	Poll     time.Duration
	Grace    time.Duration // how long a cancelled handler has to return
	Log      *slog.Logger
	ListenAt *pgx.ConnConfig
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
