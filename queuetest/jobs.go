package queuetest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/lossless"
)

// Jobs returns every job of T's kind, in any state, oldest first. Pass a
// transaction to see what it has inserted and not yet committed. T must be a
// concrete type, as for [queue.Register]; a payload that does not decode fails the test.
func Jobs[T queue.Payload](t testing.TB, db queue.DB) []*queue.Job[T] {
	t.Helper()
	zero, err := lossless.Sample[T]()
	require.NoError(t, err, "the payload's type")
	infos := list(t, db, queue.Filter{Kinds: []string{zero.Kind()}})
	jobs := make([]*queue.Job[T], len(infos))
	for i, info := range infos {
		job := &queue.Job[T]{Info: *info}
		require.NoError(t, lossless.Unmarshal(info.RawPayload, &job.Payload), "the payload of job %d", info.ID)
		jobs[len(infos)-1-i] = job
	}
	return jobs
}

// RequireInserted fails the test unless a job with a payload equal to want exists,
// and returns the newest such job, so that its options can be checked. Payloads are
// compared as a handler would get them, after their JSON round trip.
func RequireInserted[T queue.Payload](t testing.TB, db queue.DB, want T) *queue.Job[T] {
	t.Helper()
	wanted := canonical(t, want)
	var found *queue.Job[T]
	var seen []string
	for _, job := range Jobs[T](t, db) {
		got := canonical(t, job.Payload)
		if seen = append(seen, got); got == wanted {
			found = job
		}
	}
	if found == nil {
		require.Failf(t, "no such job was inserted", "want a job of kind %q with %s\nthose of that kind: %s", want.Kind(), wanted, seen)
	}
	return found
}

// canonical spells a payload as its handler would see it.
func canonical[T queue.Payload](t testing.TB, p T) string {
	t.Helper()
	var back T
	data, err := lossless.Marshal(p)
	require.NoError(t, err)
	require.NoError(t, lossless.Unmarshal(data, &back))
	data, err = lossless.Marshal(back)
	require.NoError(t, err)
	return string(data)
}

func list(t testing.TB, db queue.DB, filter queue.Filter) (all []*queue.Info) {
	t.Helper()
	for job, err := range queue.ListAll(t.Context(), db, filter) {
		require.NoError(t, err)
		all = append(all, job)
	}
	return all
}
