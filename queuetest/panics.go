package queuetest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/crash"
)

type jobPanic struct {
	jobID int64
	kind  string
	err   *queue.PanicError
}

// panicWatcher collects the panics of a pool's attempts.
type panicWatcher struct {
	mu   sync.Mutex // guards seen
	seen []jobPanic
}

// around puts the watcher on both sides of the test's middleware: outside, to see that middleware's
// own panics, and inside, to see a handler's panic even if the middleware hides it.
func (w *panicWatcher) around(middleware []queue.Middleware) []queue.Middleware {
	outside := func(ctx context.Context, job *queue.Info, next func(context.Context) error) (err error) {
		crash.Guard(func() error { return next(ctx) }, func(ended error) { err = w.record(job, ended) })
		return err
	}
	inside := func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		return w.record(job, next(ctx))
	}
	return slices.Concat([]queue.Middleware{outside}, middleware, []queue.Middleware{inside})
}

// record returns err. It keeps a panic once, though both sides see it, for each job of a batch.
func (w *panicWatcher) record(job *queue.Info, err error) error {
	if panicked, ok := errors.AsType[*queue.PanicError](err); ok {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !slices.ContainsFunc(w.seen, func(p jobPanic) bool { return p.err == panicked }) {
			w.seen = append(w.seen, jobPanic{job.ID, job.Kind, panicked})
		}
	}
	return err
}

func (w *panicWatcher) panics() []jobPanic {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}
