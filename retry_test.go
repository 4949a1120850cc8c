package queue_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// firstPolicy is a user's wrapper, with its policies in an unexported slice and a pointer to itself.
type firstPolicy struct {
	policies []backoff.BackOff
	self     *firstPolicy
}

func (f *firstPolicy) NextBackOff() time.Duration { return f.policies[0].NextBackOff() }
func (f *firstPolicy) Reset()                     { f.policies[0].Reset() }

type embeddedPolicy struct{ backoff.ExponentialBackOff }

func TestBackoffGivesTheRetriesThatWereAskedFor(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	doubling := func(first time.Duration, opts ...backoff.ExponentialBackOffOpts) *backoff.ExponentialBackOff {
		return backoff.NewExponentialBackOff(append([]backoff.ExponentialBackOffOpts{
			backoff.WithInitialInterval(first), backoff.WithMultiplier(2),
			backoff.WithMaxInterval(math.MaxInt64), backoff.WithRandomizationFactor(0),
		}, opts...)...)
	}
	threeDelays := []time.Duration{10 * time.Minute, 20 * time.Minute, 40 * time.Minute}
	for name, c := range map[string]struct {
		inner func() backoff.BackOff // wrapped in WithMaxRetries(3)
		want  []time.Duration
	}{
		"exponential": {func() backoff.BackOff { return doubling(10 * time.Minute) }, threeDelays},
		"WithContext": {func() backoff.BackOff {
			return backoff.WithContext(doubling(10*time.Minute), context.Background())
		}, threeDelays},
		"a user's wrapper": {func() backoff.BackOff {
			f := &firstPolicy{policies: []backoff.BackOff{doubling(10 * time.Minute), nil}}
			f.self = f
			return f
		}, threeDelays},
		"embedded": {func() backoff.BackOff { return &embeddedPolicy{*doubling(10 * time.Minute)} }, threeDelays},
		"a chosen MaxElapsedTime": {func() backoff.BackOff {
			return doubling(10*time.Minute, backoff.WithMaxElapsedTime(30*time.Minute))
		}, threeDelays[:2]},
		"overflow": {func() backoff.BackOff {
			return doubling(math.MaxInt64, backoff.WithRandomizationFactor(0.5))
		}, []time.Duration{year, year, year}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			id := testkit.Insert(t, db, testkit.Task{})
			reg := testkit.Tasks(func(context.Context, *queue.Job[testkit.Task]) error { return errors.New("boom") },
				queue.Backoff(func() backoff.BackOff { return backoff.WithMaxRetries(c.inner(), 3) }))
			for attempt, want := range c.want {
				queuetest.WorkAll(t, db, reg)
				job := testkit.Get(t, db, id)
				require.Equal(t, queue.StateRetrying, job.State, "after attempt %d", attempt+1)
				assert.Equal(t, want, job.RunAt.Sub(job.Errors[attempt].At))
				require.NoError(t, queue.Retry(t.Context(), db, id))
			}
			queuetest.WorkAll(t, db, reg)
			assert.Equal(t, queue.StateFailed, testkit.Get(t, db, id).State)
		})
	}
}

func TestBackoffBelowZeroRetriesAtOnce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(2))
	queuetest.WorkAll(t, db, testkit.Tasks(func(context.Context, *queue.Job[testkit.Task]) error { return errors.New("boom") },
		queue.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(-time.Second) })))
	assert.Len(t, testkit.Get(t, db, id).Errors, 2)
}
