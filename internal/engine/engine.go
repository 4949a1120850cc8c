// Package engine runs jobs. It knows nothing of payload types: the root package gives it
// the function that calls the handlers.
//
// Data flows one way, and each step owns the job while it is there:
//
//	claim.go    takes due jobs from the database, and makes batches of them
//	execute.go  runs each batch, which ends with one outcome for each of its jobs
//	record.go   stores the outcomes
//
// Beside them, lease.go keeps the right to run those jobs, and upkeep.go does the chores
// that all pools share. pool.go and pull.go are the two ways to wire these together.
package engine

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// The causes with which a handler's context ends.
var (
	ErrShutdown  = errors.New("queue: the pool is shutting down")
	ErrLeaseLost = errors.New("queue: the pool lost its lease")
	ErrCancelled = errors.New("queue: the job was cancelled")
	ErrSuspended = errors.New("queue: the job is suspended")
)

// Settings configures a pool or a pull.
type Settings struct {
	Schema        store.Schema
	Lease         model.LeaseSpec
	TxKinds       []string             // those of Lease.Kinds whose handlers run in a transaction, sorted
	SQLKinds      map[*sql.DB][]string // those whose handlers run in a transaction of the application's
	Batches       []BatchKinds
	Subscriptions []model.Subscription
	Schedules     map[string]model.Schedule
	Poll          time.Duration
	Grace         time.Duration   // how long a handler has to return once its context has ended
	Listen        *pgx.ConnConfig // where to listen, if not at the application's address
	Log           *slog.Logger
	// Work runs a batch. However the handler ends, it must call [Batch.End].
	Work func(*Batch)
}

// BatchKinds is the kinds of one batch handler.
type BatchKinds struct {
	Kinds []string
	model.BatchRule
}

// upkeepInterval is the time between heartbeats, and between rounds of upkeep. Those also
// fetch cancellations and fire schedules, so a long lease does not stretch it.
func (s *Settings) upkeepInterval() time.Duration { return min(s.Lease.Duration/5, time.Second) }

// workersOf returns the entry of Lease.Queues whose workers run a queue's jobs.
func (s *Settings) workersOf(queue string) string {
	if s.Lease.Queues[queue] == 0 {
		return model.AnyQueue
	}
	return queue
}

// runtime is the parts that a pool and a pull share.
type runtime struct {
	*Settings
	conns    *conn.Conns
	reserve  *conn.Reserve
	inbox    *inbox
	lease    *lease
	inFlight *inFlight
	recorder *recorder
	steps    *stepWriter
	// suspended is raised when a job has been blocked until a time that upkeep may not know of.
	suspended signal
}

// doFunc runs a call on a connection, within a timeout.
type doFunc func(context.Context, time.Duration, conn.Call) error

// newRuntime starts nothing and dials nothing. The caller must close its conns.
func newRuntime(app *pgxpool.Pool, s *Settings) (*runtime, error) {
	conns, err := conn.New(app, conn.Options{Lease: s.Lease.Duration, Listen: s.Listen, Log: s.Log})
	if err != nil {
		return nil, err
	}
	rt := &runtime{Settings: s, conns: conns, reserve: conns.NewReserve(), inbox: newInbox(s.Lease.Queues), suspended: newSignal()}
	rt.lease, rt.inFlight, rt.recorder, rt.steps = newLease(rt), newInFlight(rt), newRecorder(rt), &stepWriter{rt: rt}
	return rt, nil
}

// idle reports whether no job is running and every outcome is stored. Jobs move from
// inFlight to the recorder, so looking in that order misses none.
func (rt *runtime) idle() bool { return rt.inFlight.count() == 0 && rt.recorder.count() == 0 }

// signal wakes one loop. Raising it never blocks, and repeats are merged.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait pauses for d or until s, which may be nil, is raised. It reports whether ctx is still live.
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
