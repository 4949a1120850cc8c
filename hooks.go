package queue

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/model"
)

// Hooks let telemetry see what [Middleware] cannot. Each may be nil.
type Hooks struct {
	// Insert is called before an insert or a publish of some jobs, of which the first has this kind and
	// queue. The call goes on with the context that it returns, and then passes its error to end.
	Insert func(ctx context.Context, kind, queue string, jobs int) (_ context.Context, end func(error))
	// Pull is the same for each call of a pull's function.
	Pull func(ctx context.Context, jobs []*Info) (_ context.Context, end func(error))
	// Stored is told the state in which an attempt left its job, once that is in the database. The state
	// is "" if the attempt had lost the job. It must not block. job has no payload.
	Stored func(job *Info, state State, took time.Duration)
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

// storedHook joins the Stored hooks, or returns nil if there are none.
func storedHook(ctx context.Context) func(*Info, State, time.Duration) {
	all := slices.DeleteFunc(slices.Clone(hooksOf(ctx)), func(h Hooks) bool { return h.Stored == nil })
	if len(all) == 0 {
		return nil
	}
	return func(job *Info, state State, took time.Duration) {
		for _, hooks := range all {
			_ = crash.Recovering(func() error { hooks.Stored(job, state, took); return nil }) // it must not stop the pool
		}
	}
}
