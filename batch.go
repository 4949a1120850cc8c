package queue

import (
	"context"
	"fmt"
	"sync"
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
// other error they are split into halves, so that a bad job soon stands alone. A job is always alone
// on its last attempt, so no job fails for good through another's fault.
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

var errLate = fmt.Errorf("%w: middleware held this job back until its batch had gone ahead", errNotBegun)

// throughEach runs the middleware around every job of a batch, each on a goroutine of its own. Once
// each has called next or returned, the handler is called with the jobs that called next, and next
// returns each job's own result. throughEach returns the handler's.
//
// Middleware that lets only some jobs through at a time would wait for ever. So the batch goes ahead
// without the jobs that are late, and those get their attempts back.
func (c *call) throughEach(ctx context.Context, middleware []Middleware) (handlerErr error) {
	var (
		mu     sync.Mutex // guards begun, and the attempts' excluded until then
		begun  bool
		chains sync.WaitGroup
	)
	arrived, returned := make(chan bool, len(c.attempts)), make(chan struct{})
	for i := range c.attempts {
		a := &c.attempts[i]
		a.excluded = true
		var arrival sync.Once
		// The handler is called once, so middleware that calls next again gets the same result.
		result := sync.OnceValue(func() error {
			mu.Lock()
			joined := !begun
			if joined {
				a.excluded = false
			}
			mu.Unlock()
			arrival.Do(func() { arrived <- true })
			if !joined {
				a.late.Store(true)
				return errLate
			}
			<-returned
			return a.errorGiven(handlerErr)
		})
		chains.Add(1)
		go crash.Guard(
			func() error {
				return through(incomingMetadata(ctx, c.batch.Jobs[i:i+1]), middleware, a.info, func(context.Context) error { return result() })
			},
			func(err error) {
				a.final = &err
				arrival.Do(func() { arrived <- false })
				chains.Done()
			})
	}

	awaitArrivals(arrived, len(c.attempts))
	mu.Lock()
	begun = true
	mu.Unlock()
	handlerErr = crash.Isolate(func() error { return c.callHandler(ctx) })
	c.failed.Store(handlerErr != nil)
	close(returned)
	chains.Wait()
	return handlerErr
}

// awaitArrivals waits for n jobs' middleware to call next (true) or to return (false). Once some
// job has called next, it gives up if none arrives for lateMiddleware.
func awaitArrivals(arrived <-chan bool, n int) {
	var late <-chan time.Time
	for range n {
		select {
		case calledNext := <-arrived:
			if calledNext || late != nil {
				late = time.After(lateMiddleware)
			}
		case <-late:
			return
		}
	}
}
