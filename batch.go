package queue

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/crash"
)

const defaultBatchSize, maxBatchSize = 100, 5000

// RegisterBatch is like [Register], for a handler that takes up to [BatchSize] jobs of one queue in
// a call. A call takes one worker, and counts as one start under a queue's [Limits].
//
// Returning nil completes the jobs, except those on which the handler has called [Job.Fail]. An
// error counts an attempt for each. After [RetryAfter] or [Snooze] they stay together. After any
// other error their next batches are half the size, so that a bad job soon stands alone. A job's last
// attempt is always alone, so no job fails for good through another's fault.
func RegisterBatch[T Payload](reg *Registry, fn func(context.Context, []*Job[T]) error, opts ...HandlerOption) {
	register(reg, handler{hasFunc: fn != nil, takesBatch: true},
		func(ctx context.Context, _ handlerTx, jobs []*Job[T]) error { return fn(ctx, jobs) }, opts)
}

// RegisterBatchTx is [RegisterBatch] with the transaction of [RegisterTx]. What the handler writes
// commits together with the completion of all the jobs that it has not failed.
func RegisterBatchTx[T Payload](reg *Registry, fn func(context.Context, pgx.Tx, []*Job[T]) error, opts ...HandlerOption) {
	register(reg, handler{hasFunc: fn != nil, takesBatch: true, inTx: true}, withPgx(fn), opts)
}

// BatchSize sets the most jobs in a call of a batch handler, up to 5,000. The default is 100.
func BatchSize(n int) HandlerOption { return func(h *handler) { h.batchSize = &n } }

// Linger lets a batch fill. The handler is called once [BatchSize] jobs are due, or the oldest has
// been due for d; until then they stay in the database, unclaimed. The default is not to wait, and
// [Pool.RunUntilIdle] never does.
func Linger(d time.Duration) HandlerOption { return func(h *handler) { h.linger = d } }

// lateMiddleware is how long a batch waits for one more job's middleware to call next.
const lateMiddleware = time.Second

// throughEach runs the middleware around every job of a batch, each on a goroutine of its own. Once
// each has called next or returned, the handler is called with the jobs of the former, and next
// returns each job's own result.
//
// Middleware that lets only some jobs through at a time would wait for ever. So the batch goes ahead
// without the jobs that are late, and those get their attempts back.
func (c *call) throughEach(ctx context.Context, middleware []Middleware) {
	var (
		mu         sync.Mutex // guards begun, and the attempts' excluded until then
		begun      bool
		handlerErr error
		chains     sync.WaitGroup
	)
	arrived, returned := make(chan bool, len(c.attempts)), make(chan struct{})
	for i := range c.attempts {
		c.attempts[i].excluded = true
	}
	for i := range c.attempts {
		a := &c.attempts[i]
		var announced, joined atomic.Bool
		next := func(context.Context) error {
			if announced.Swap(true) {
				return errors.New("middleware can call next only once for a job in a batch")
			}
			mu.Lock()
			if joined.Store(!begun); !begun {
				a.excluded = false
			}
			mu.Unlock()
			if arrived <- true; !joined.Load() {
				return errNotBegun
			}
			<-returned
			return a.errorGiven(handlerErr)
		}
		chains.Add(1)
		go crash.Guard(
			func() error { return through(incomingMetadata(ctx, c.batch.Jobs[i:i+1]), middleware, a.info, next) },
			func(err error) {
				if a.final = &err; !announced.Swap(true) {
					arrived <- false
				}
				chains.Done()
			})
	}

	var late <-chan time.Time // nil until some job is waiting for the others
	for waiting := len(c.attempts); waiting > 0; waiting-- {
		select {
		case calledNext := <-arrived:
			if calledNext || late != nil {
				late = time.After(lateMiddleware)
			}
		case <-late:
			waiting = 0
		}
	}
	mu.Lock()
	begun = true
	mu.Unlock()
	handlerErr = crash.Isolate(func() error { return c.callHandler(ctx) })
	close(returned)
	chains.Wait()
}
