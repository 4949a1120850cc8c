package guarantees

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// holder supplies handlers that wait until the test tells them what to do. Like
// those of a frozen process, they do not notice that their context has ended.
type holder[T queue.Payload] struct {
	t       *testing.T
	started chan *attempt[T]
}

// attempt is one call of a holder's handler.
type attempt[T queue.Payload] struct {
	ctx context.Context
	job *queue.Job[T]
	end chan func() error // the handler returns what the function sent here returns
}

func newHolder[T queue.Payload](t *testing.T) *holder[T] {
	return &holder[T]{t, make(chan *attempt[T], 100)}
}

func (h *holder[T]) handle(ctx context.Context, job *queue.Job[T]) error {
	a := &attempt[T]{ctx, job, make(chan func() error, 1)}
	select {
	case h.started <- a:
	case <-h.t.Context().Done():
	}
	select {
	case end := <-a.end:
		return end()
	case <-h.t.Context().Done():
		return nil
	}
}

func (h *holder[T]) registry() *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, h.handle)
	return reg
}

// next waits for a handler to start.
func (h *holder[T]) next() *attempt[T] {
	h.t.Helper()
	return testkit.Receive(h.t, h.started)
}

// nextByID waits for n handlers to start, and returns them by their job's id.
func (h *holder[T]) nextByID(n int) map[int64]*attempt[T] {
	h.t.Helper()
	attempts := map[int64]*attempt[T]{}
	for range n {
		a := h.next()
		attempts[a.job.ID] = a
	}
	return attempts
}

// returns makes the handler return err.
func (a *attempt[T]) returns(err error) { a.end <- func() error { return err } }

// awaitCause waits for the handler's context to end, and returns why it did.
func (a *attempt[T]) awaitCause(t *testing.T) error {
	t.Helper()
	testkit.Receive(t, a.ctx.Done())
	return context.Cause(a.ctx)
}

type txHandler = func(context.Context, pgx.Tx, *queue.Job[task]) error

// startPull waits for one task in the background, and runs handle on it. The channel
// gets the error of Dequeue.
func startPull(t *testing.T, db *pgxpool.Pool, pull queue.Pull, handle txHandler) <-chan error {
	pull.Logger = logger(t)
	result, done := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		_, err := queue.Dequeue(t.Context(), db, pull, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[task]) error {
			return handle(ctx, tx, jobs[0])
		})
		result <- err
	}()
	t.Cleanup(func() { <-done })
	return result
}
