package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/queue/queue/internal/crash"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Inserted says what became of an insert. Its ID is the new job's or, if Duplicate is
// set because a unique key matched, the existing job's.
type Inserted = model.Inserted

// Insert adds a job. It exists exactly when db's transaction commits, or at once if db is
// not a transaction. Bad input is refused without raising an error in the database, so the
// transaction stays usable.
func Insert(ctx context.Context, db DB, p Payload, opts ...InsertOption) (Inserted, error) {
	pr := preparer{opts: opts}
	inserted, err := pr.insert(ctx, db, p)
	if err != nil {
		return Inserted{}, wrap("insert"+label(pr.kind), err)
	}
	return inserted, nil
}

func (pr *preparer) insert(ctx context.Context, db DB, p Payload) (in Inserted, err error) {
	job, err := pr.prepare(p)
	if err != nil {
		return in, err
	}
	if err := checkDependencyCount([]model.NewJob{job}); err != nil {
		return in, err
	}
	schema, conn, err := resolve(ctx, db)
	if err != nil {
		return in, err
	}
	err = withOrigin(ctx, schema, job.Spec, 1, func(ctx context.Context, origin model.Origin) (err error) {
		in, err = schema.Insert(ctx, conn, job, origin)
		return err
	})
	return in, err
}

// withOrigin calls insert inside the context's hooks, with what the context then says about the jobs.
func withOrigin(ctx context.Context, schema store.Schema, first *model.Spec, jobs int, insert func(context.Context, model.Origin) error) error {
	return aroundInsert(ctx, first, jobs, func(ctx context.Context) error {
		origin, err := originOf(ctx, schema)
		if err != nil {
			return err
		}
		return insert(ctx, origin)
	})
}

// originOf reads what a context says about the jobs that are inserted with it.
func originOf(ctx context.Context, schema store.Schema) (model.Origin, error) {
	metadata, err := outgoingMetadata(ctx)
	origin := model.Origin{Metadata: string(metadata)}
	if c, ok := ctx.Value(callKey{}).(*call); ok && !c.batch.Ended() && ctx.Value(schemaKey{}) == schema.Name {
		for _, job := range c.batch.Jobs {
			origin.Inserters = append(origin.Inserters, job.Attempt.JobID)
		}
	}
	return origin, err
}

// InsertMany adds any number of jobs, all or none, and reports on them in the
// same order. For mixed kinds pass a []Payload, and give one job options of its
// own with [With]. The methods of a large batch's payloads are called from several
// goroutines.
func InsertMany[T Payload](ctx context.Context, db DB, payloads []T, opts ...InsertOption) ([]Inserted, error) {
	return query(ctx, db, "insert many", func(s store.Schema, db store.DB) ([]Inserted, error) {
		if len(payloads) == 0 {
			return nil, nil
		}
		var shared insertOptions
		if shared.apply(opts); shared.mode != "" && len(payloads) > 1 {
			return nil, errors.New("one unique key for a whole batch would drop all but one job; give each its own with queue.With")
		}
		jobs, err := prepareMany(payloads, opts)
		if err != nil {
			return nil, err
		}
		if err := checkDependencyCount(jobs); err != nil {
			return nil, err
		}
		var inserted []Inserted
		err = withOrigin(ctx, s, jobs[0].Spec, len(jobs), func(ctx context.Context, origin model.Origin) (err error) {
			inserted, err = s.InsertMany(ctx, db, jobs, origin)
			return err
		})
		return inserted, locateBadDependency(jobs, err)
	})
}

// BatchError says which job of an [InsertMany] was refused.
type BatchError struct {
	Index int
	Kind  string
	Err   error
}

func (e *BatchError) Error() string {
	return fmt.Sprintf("job %d%s: %v", e.Index, label(e.Kind), e.Err)
}
func (e *BatchError) Unwrap() error { return e.Err }

// label spells a kind in an error, if it is fit to show.
func label(kind string) string {
	if model.CheckName("kind", kind, maxName) != nil {
		return ""
	}
	return " " + kind
}

// With attaches options to one payload. They override those of the call.
func With(p Payload, opts ...InsertOption) Payload {
	if inner, ok := p.(optioned); ok {
		return optioned{inner.Payload, slices.Concat(inner.opts, opts)}
	}
	return optioned{p, opts}
}

type optioned struct {
	Payload
	opts []InsertOption
}

// preparer checks and encodes the jobs of one call.
type preparer struct {
	opts  []InsertOption
	kind  string // of the last job, for errors
	depth int    // how many OnFailure options it is inside

	// Building a spec is costly. So a job of the same type and kind as the last one
	// reuses that job's spec, unless either has options of its own.
	lastType reflect.Type
	lastSpec *model.Spec
}

func (pr *preparer) prepare(p Payload) (job model.NewJob, err error) {
	var own []InsertOption
	if o, ok := p.(optioned); ok {
		p, own = o.Payload, o.opts
	}
	v := reflect.ValueOf(p)
	if p == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		pr.kind = ""
		return job, errors.New("the payload is nil")
	}
	pr.kind = p.Kind()
	if len(own) > 0 || v.Type() != pr.lastType || pr.kind != pr.lastSpec.Kind {
		o, typed := defaultsOf(p)
		o.apply(pr.opts)
		o.apply(own)
		if err := errors.Join(model.CheckName("kind", pr.kind, maxName), o.check()); err != nil {
			return job, err
		}
		spec := o.spec(pr.kind)
		if spec.OnFailure, err = pr.prepareFollowUp(o.onFailure); err != nil {
			return job, fmt.Errorf("OnFailure: %w", err)
		}
		pr.lastType, pr.lastSpec = v.Type(), &spec
		if typed || len(own) > 0 {
			pr.lastType = nil
		}
	}
	data, err := encodePayload(p)
	if err != nil {
		return job, fmt.Errorf("the payload: %w", err)
	}
	return model.NewJob{Spec: pr.lastSpec, Payload: data}, nil
}

// prepareMany checks and encodes a batch. No SQL is sent until all of it has passed,
// so a large one is split among the processors to shorten that wait.
func prepareMany[T Payload](payloads []T, opts []InsertOption) ([]model.NewJob, error) {
	jobs := make([]model.NewJob, len(payloads))
	share := max(len(jobs)/runtime.GOMAXPROCS(0)+1, 1000)
	part := func(from int) (err error) {
		pr := preparer{opts: opts}
		for i := from; i < min(from+share, len(jobs)); i++ {
			if jobs[i], err = pr.prepare(payloads[i]); err != nil {
				return &BatchError{Index: i, Kind: pr.kind, Err: err}
			}
		}
		return nil
	}
	if len(jobs) <= share {
		return jobs, part(0)
	}
	errs := make([]error, len(jobs)/share+1)
	var g errgroup.Group
	for n := range errs {
		g.Go(func() error { errs[n] = crash.Isolate(func() error { return part(n * share) }); return nil })
	}
	_ = g.Wait() // errs has them in order, so that the first bad job is the one reported
	return jobs, cmp.Or(errs...)
}

type optioner interface{ Options() []InsertOption }

// defaultsOf returns p's default options, and whether its type has any of its own,
// even on a pointer receiver.
func defaultsOf(p Payload) (o insertOptions, typed bool) {
	o = insertOptions{queue: defaultQueue, maxAttempts: defaultMaxAttempts}
	source, typed := p.(optioner)
	if t := reflect.TypeOf(p); !typed && reflect.PointerTo(t).Implements(reflect.TypeFor[optioner]()) {
		pointer := reflect.New(t)
		pointer.Elem().Set(reflect.ValueOf(p))
		source, typed = pointer.Interface().(optioner)
	}
	if typed {
		o.apply(source.Options())
	}
	return o, typed
}
