package queuetest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/operator"
)

// Jobs returns every job of T's kind, in any state, oldest first. That includes
// the jobs that [queue.Publish] inserted for the kind's subscriptions. Pass a
// transaction to see what it has inserted and not yet committed. T must be a
// concrete type, as for [queue.Register]; a payload that does not decode fails the test.
func Jobs[T queue.Payload](t testing.TB, db queue.DB) []*queue.Job[T] {
	t.Helper()
	zero, err := lossless.Sample[T]()
	require.NoError(t, err, "the payload's type")
	subscriptions, err := queue.Subscriptions(t.Context(), db)
	require.NoError(t, err)
	kinds := []string{zero.Kind()}
	for _, subscription := range subscriptions {
		if subscription.Kind == kinds[0] {
			kinds = append(kinds, subscription.JobKind)
		}
	}
	infos := list(t, db, queue.Filter{Kinds: kinds})
	jobs := make([]*queue.Job[T], len(infos))
	for i, info := range infos {
		job := &queue.Job[T]{Info: *info}
		require.NoError(t, lossless.Unmarshal(info.RawPayload, &job.Payload), "the payload of job %d", info.ID)
		jobs[len(infos)-1-i] = job
	}
	return jobs
}

// RequireInserted fails the test unless a job with a payload equal to want exists and
// has not been cancelled or expired. It returns the newest such job, so that its options
// can be checked. Payloads are compared as a handler would get them, after decoding, so a
// field that is encrypted differently each time still matches.
func RequireInserted[T queue.Payload](t testing.TB, db queue.DB, want T) *queue.Job[T] {
	t.Helper()
	var wanted T
	require.NoError(t, lossless.Unmarshal([]byte(encode(t, want)), &wanted))
	jobs := Jobs[T](t, db)
	now, err := operator.Now(t.Context(), db)
	require.NoError(t, err)
	for _, job := range slices.Backward(jobs) {
		if job.State == queue.StateCancelled || job.CancelRequested || expired(&job.Info, now) {
			continue
		}
		// Equal payloads can still differ in memory, as the spacing of a json.RawMessage does.
		if reflect.DeepEqual(job.Payload, wanted) || encode(t, job.Payload) == encode(t, wanted) {
			return job
		}
	}
	require.Failf(t, "no such job was inserted", "want a job of kind %q, neither cancelled nor expired, with %s\nthose of that kind:%s",
		want.Kind(), encode(t, wanted), describe(jobs))
	return nil
}

// expired reports whether a job is too late to start. It stays in its state until a pool cancels it.
func expired(job *queue.Info, now time.Time) bool {
	return !job.ExpiresAt.IsZero() && !job.ExpiresAt.After(now) && job.State != queue.StateRunning && !job.State.Finished()
}

// RequireNoneInserted fails the test if [Jobs] finds any job of T's kind, even a cancelled one.
func RequireNoneInserted[T queue.Payload](t testing.TB, db queue.DB) {
	t.Helper()
	if jobs := Jobs[T](t, db); len(jobs) > 0 {
		require.Failf(t, "a job was inserted", "want no job of type %s, but found:%s", reflect.TypeFor[T](), describe(jobs))
	}
}

func encode(t testing.TB, p queue.Payload) string {
	t.Helper()
	data, err := lossless.Marshal(p)
	require.NoError(t, err)
	return string(data)
}

// describe lists jobs for a failure's message, one on a line.
func describe[T queue.Payload](jobs []*queue.Job[T]) string {
	if len(jobs) == 0 {
		return " none"
	}
	var text strings.Builder
	for _, job := range jobs {
		fmt.Fprintf(&text, "\n  job %d (%s): %s", job.ID, job.State, job.RawPayload)
	}
	return text.String()
}

func list(t testing.TB, db queue.DB, filter queue.Filter) (all []*queue.Info) {
	t.Helper()
	for job, err := range queue.ListAll(t.Context(), db, filter) {
		require.NoError(t, err)
		all = append(all, job)
	}
	return all
}
