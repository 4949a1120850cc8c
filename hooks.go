package queue

import (
	"context"
	"slices"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/model"
)

// Hooks let telemetry see what [Middleware] cannot. Each may be nil.
type Hooks struct {
	// Insert is called before each insert or publish. jobs is how many jobs the call has, and
	// kind and queue are those of the first; for a publish, queue is empty. The call goes on
	// with the context that the hook returns, and then passes its error to end.
	Insert func(ctx context.Context, kind, queue string, jobs int) (_ context.Context, end func(error))
	// Pull is the same for each call of a pull's function.
	Pull func(ctx context.Context, jobs []*Info) (_ context.Context, end func(error))
}

type hooksKey struct{}

// WithHooks returns a context that adds hooks to the inserts, pulls and pools that are given it, and
// to their handlers.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, hooksKey{}, append(slices.Clip(hooksOf(ctx)), hooks))
}

func hooksOf(ctx context.Context) []Hooks {
	hooks, _ := ctx.Value(hooksKey{}).([]Hooks)
	return hooks
}

// aroundInsert calls insert inside the Insert hooks.
func aroundInsert(ctx context.Context, first *model.Spec, jobs int, insert func(context.Context) error) (err error) {
	for _, hooks := range hooksOf(ctx) {
		if hooks.Insert != nil {
			var end func(error)
			ctx, end = hooks.Insert(ctx, first.Kind, first.Queue, jobs)
			defer func() { end(err) }()
		}
	}
	return insert(ctx)
}

// aroundPull calls a pull's function inside the Pull hooks.
func aroundPull(ctx context.Context, attempts []attempt, call func(context.Context) error) (err error) {
	for _, hooks := range hooksOf(ctx) {
		if hooks.Pull != nil {
			jobs := make([]*Info, len(attempts))
			for i := range attempts {
				jobs[i] = attempts[i].info
			}
			var end func(error)
			ctx, end = hooks.Pull(ctx, jobs)
			defer func() { end(err) }()
		}
	}
	return call(ctx)
}

// AfterStored lets [Middleware] or a Pull hook learn what became of an attempt. Pass it the
// context and the job that the middleware or hook got.
//
// fn is called once the outcome is in the database. It gets the state that the attempt led
// to, as [NextState] names it, or "" if the attempt had lost the job. If the handler is
// abandoned, fn can be called before the handler returns. fn must not block.
//
// AfterStored reports false, and fn is never called, if ctx is not that of an attempt or
// the attempt has ended.
func AfterStored(ctx context.Context, job *Info, fn func(State)) bool {
	c, ok := ctx.Value(callKey{}).(*call)
	return ok && c.batch.AfterStored(job.ID, func(state State) {
		_ = crash.Recovering(func() error { fn(state); return nil }) // it must not stop the pool
	})
}
