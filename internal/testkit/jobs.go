package testkit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// Insert inserts a job, and returns its id.
func Insert(t *testing.T, db queue.DB, p queue.Payload, opts ...queue.InsertOption) int64 {
	t.Helper()
	in, err := queue.Insert(t.Context(), db, p, opts...)
	require.NoError(t, err)
	return in.ID
}

// InsertTasks inserts tasks numbered from 0, and returns their ids.
func InsertTasks(t *testing.T, db queue.DB, n int, opts ...queue.InsertOption) []int64 {
	t.Helper()
	batch := make([]Task, n)
	for i := range batch {
		batch[i].N = i
	}
	inserted, err := queue.InsertMany(t.Context(), db, batch, opts...)
	require.NoError(t, err)
	ids := make([]int64, n)
	for i, in := range inserted {
		ids[i] = in.ID
	}
	return ids
}

// Get returns a job that must exist.
func Get(t *testing.T, db queue.DB, id int64) *queue.Info {
	t.Helper()
	job, err := queue.Get(t.Context(), db, id)
	require.NoError(t, err)
	return job
}

// Count counts the jobs in the states, or all jobs.
func Count(t *testing.T, db queue.DB, states ...queue.State) int {
	t.Helper()
	n, err := queue.Count(t.Context(), db, queue.Filter{States: states})
	require.NoError(t, err)
	return int(n)
}

// Schedules returns the stored schedules by name.
func Schedules(t *testing.T, db queue.DB) map[string]queue.ScheduleInfo {
	t.Helper()
	all, err := queue.Schedules(t.Context(), db)
	require.NoError(t, err)
	byName := map[string]queue.ScheduleInfo{}
	for _, s := range all {
		byName[s.Name] = s
	}
	return byName
}

// RequireDuplicate inserts a job that must be a duplicate of another.
func RequireDuplicate(t *testing.T, db queue.DB, of int64, p queue.Payload, opt queue.InsertOption) {
	t.Helper()
	in, err := queue.Insert(t.Context(), db, p, opt)
	require.NoError(t, err)
	require.Equal(t, queue.Inserted{ID: of, Duplicate: true}, in)
}

// Orphan leaves a running job behind, as a pool that died an hour ago would have.
func Orphan(t *testing.T, db queue.DB, opts ...queue.InsertOption) int64 {
	t.Helper()
	id := Insert(t, db, Task{}, opts...)
	Exec(t, db, `insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values (7, now() - interval '2 hours', now() - interval '1 hour', '1 second', '1 day', false, 'gone', '{}', '{}')`)
	Exec(t, db, `select from queue._start_jobs(queue._new_claimer(7, 0, 1, null, null, null),
		array(select ctid from queue.waiting where id = $1), null, now())`, id)
	return id
}
