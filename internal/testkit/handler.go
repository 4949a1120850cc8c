package testkit

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// TaskFunc is a handler of tasks.
type TaskFunc = func(context.Context, *queue.Job[Task]) error

// Tasks returns a registry with one handler.
func Tasks(fn TaskFunc, opts ...queue.HandlerOption) *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, fn, opts...)
	return reg
}

// Succeed completes a task.
func Succeed(context.Context, *queue.Job[Task]) error { return nil }

// NoBackoff retries at once.
func NoBackoff() backoff.BackOff { return &backoff.ZeroBackOff{} }

// Gate is a handler that announces each job and holds it until it is opened.
type Gate struct {
	Started chan *queue.Job[Task]
	Open    chan error // send to let one job return that error; close to let all succeed
}

// NewGate returns a closed gate.
func NewGate() *Gate { return &Gate{make(chan *queue.Job[Task], 10_000), make(chan error)} }

// Handle is the handler.
func (g *Gate) Handle(ctx context.Context, job *queue.Job[Task]) error {
	g.Started <- job
	select {
	case err := <-g.Open:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accept completes a pulled batch.
func Accept(context.Context, pgx.Tx, []*queue.Job[Task]) error { return nil }

// Ignore completes a job of any kind.
func Ignore[T queue.Payload](context.Context, *queue.Job[T]) error { return nil }

// ErrBoom is the error of a handler that fails.
var ErrBoom = errors.New("boom")

// Hourly makes every retry wait for an hour.
var Hourly = ConstantBackoff(time.Hour)

// ConstantBackoff makes every retry wait for d.
func ConstantBackoff(d time.Duration) queue.HandlerOption {
	return queue.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(d) })
}

// Returning makes a handler that returns err.
func Returning(err error) TaskFunc {
	return func(context.Context, *queue.Job[Task]) error { return err }
}
