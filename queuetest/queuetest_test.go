package queuetest_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

type hop struct{ Left int }

func (hop) Kind() string { return "hop" }

func TestWorkAllFollowsJobsAcrossQueues(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[hop]) error {
		left := job.Payload.Left - 1
		opts := []queue.InsertOption{queue.OnQueue(fmt.Sprint("q", left%3))}
		if left == 0 {
			opts = append(opts, queue.Delay(time.Hour))
		}
		_, err := queue.Insert(ctx, db, hop{left}, opts...)
		return err
	})
	_, err := queue.Insert(t.Context(), db, hop{6})
	require.NoError(t, err)

	queuetest.WorkAll(t, db, reg)
	assert.Len(t, queuetest.Jobs[hop](t, db), 7)
	assert.Equal(t, queue.StateCompleted, queuetest.RequireInserted(t, db, hop{1}).State)
	assert.Equal(t, queue.StateScheduled, queuetest.RequireInserted(t, db, hop{0}).State)
}

// witness records a failure instead of failing the test.
type witness struct {
	testing.TB
	message string
}

func (w *witness) Errorf(format string, args ...any) { w.message = fmt.Sprintf(format, args...) }
func (w *witness) FailNow()                          { runtime.Goexit() }

// failureOf returns the message with which fn fails its test, or "" if it does not.
func failureOf(t *testing.T, fn func(testing.TB)) string {
	w := &witness{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { fn(w) })
	wg.Wait()
	return w.message
}

func insert(t *testing.T, db queue.DB, p queue.Payload, opts ...queue.InsertOption) int64 {
	t.Helper()
	inserted, err := queue.Insert(t.Context(), db, p, opts...)
	require.NoError(t, err)
	return inserted.ID
}

func TestRequireInsertedShowsWhatWasInserted(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	insert(t, db, hop{1})

	message := failureOf(t, func(t testing.TB) { queuetest.RequireInserted(t, db, hop{2}) })
	assert.Contains(t, message, `{"Left":2}`)
	assert.Contains(t, message, `{"Left":1}`)
}

func TestACancelledJobSatisfiesNeitherAssertion(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	insert(t, db, login{})
	queuetest.RequireNoneInserted[hop](t, db)

	older, newer := insert(t, db, hop{1}), insert(t, db, hop{1})
	require.NoError(t, queue.Cancel(t.Context(), db, newer))
	assert.Equal(t, older, queuetest.RequireInserted(t, db, hop{1}).ID)
	require.NoError(t, queue.Cancel(t.Context(), db, older))
	assert.Contains(t, failureOf(t, func(t testing.TB) { queuetest.RequireInserted(t, db, hop{1}) }), "(cancelled)")
	assert.Contains(t, failureOf(t, func(t testing.TB) { queuetest.RequireNoneInserted[hop](t, db) }), `{"Left":1}`)
}

// secret stands for an encrypted field: it is spelt differently each time.
type secret string

func (s secret) MarshalText() ([]byte, error) { return []byte(rand.Text() + ":" + string(s)), nil }

func (s *secret) UnmarshalText(text []byte) error {
	_, plain, _ := strings.Cut(string(text), ":")
	*s = secret(plain)
	return nil
}

type login struct {
	Password secret
	At       time.Time
}

func (login) Kind() string { return "login" }

func TestRequireInsertedComparesDecodedPayloads(t *testing.T) {
	t.Parallel()
	db, now := queuetest.NewDB(t), time.Now()
	id := insert(t, db, login{"open sesame", now})

	assert.Equal(t, id, queuetest.RequireInserted(t, db, login{"open sesame", now}).ID)
	assert.NotEmpty(t, failureOf(t, func(t testing.TB) { queuetest.RequireInserted(t, db, login{"other", now}) }))
}

func TestWorkAllWorksSubscriptionsBatchesAndWhatTheyRelease(t *testing.T) {
	t.Parallel()
	db, reg := queuetest.NewDB(t), queue.NewRegistry()
	var sizes []int
	queue.RegisterBatch(reg, func(ctx context.Context, jobs []*queue.Job[hop]) error {
		sizes = append(sizes, len(jobs))
		return queue.Signal(ctx, db, "audited", true)
	}, queue.Subscription("audit", queue.OnQueue("audit")), queue.Linger(time.Hour))
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[login]) error {
		_, err := queue.Await[bool](ctx, "audited", time.Hour)
		return err
	})
	waiting := insert(t, db, login{}, queue.OnQueue("logins"))
	insert(t, db, login{Password: "dependant"}, queue.OnQueue("last"), queue.After(waiting))
	queuetest.WorkAll(t, db, reg)
	for n := range 3 {
		_, err := queue.Publish(t.Context(), db, hop{n})
		require.NoError(t, err)
	}

	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, []int{3}, sizes)
	assert.Equal(t, "hop/audit", queuetest.RequireInserted(t, db, hop{2}).Kind)
	assert.Equal(t, queue.StateCompleted, queuetest.RequireInserted(t, db, login{Password: "dependant"}).State)
}

func TestAPanicFailsWorkAllUnlessItIsExpected(t *testing.T) {
	t.Parallel()
	type next = func(context.Context) error
	for name, c := range map[string]struct {
		handler    func()
		middleware []queue.Middleware
		want       string
	}{
		"in a handler": {handler: func() { panic("boom") }, want: "boom"},
		"Goexit":       {handler: runtime.Goexit, want: "runtime.Goexit"},
		"in middleware": {want: "boom", middleware: []queue.Middleware{
			func(context.Context, *queue.Info, next) error { panic("boom") },
		}},
		"passed on by middleware": {handler: func() { panic("boom") }, want: "boom", middleware: []queue.Middleware{
			func(ctx context.Context, _ *queue.Info, next next) error { return next(ctx) },
		}},
		"swallowed by middleware": {handler: func() { panic("boom") }, want: "boom", middleware: []queue.Middleware{
			func(ctx context.Context, _ *queue.Info, next next) error { _ = next(ctx); return nil },
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, reg, config := queuetest.NewDB(t), queue.NewRegistry(), queue.Config{Middleware: c.middleware}
			queue.Register(reg, func(context.Context, *queue.Job[hop]) error { c.handler(); return nil })

			insert(t, db, hop{}, queue.MaxAttempts(1))
			message := failureOf(t, func(t testing.TB) { queuetest.WorkAll(t, db, reg, config) })
			assert.Contains(t, message, c.want)
			assert.Contains(t, message, "goroutine ", "the stack")

			insert(t, db, hop{}, queue.MaxAttempts(1))
			panics := queuetest.WorkAllExpectingPanic(t, db, reg, config)
			require.Len(t, panics, 1)
			assert.ErrorContains(t, panics[0], c.want)
			assert.Contains(t, failureOf(t, func(t testing.TB) { queuetest.WorkAllExpectingPanic(t, db, reg, config) }), "no job panicked")
		})
	}
}
