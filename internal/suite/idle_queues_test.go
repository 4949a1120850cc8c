package suite

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func numberedQueues(n int) (names []string, workers map[string]int) {
	workers = map[string]int{}
	for i := range n {
		names = append(names, fmt.Sprint("q", i))
		workers[names[i]] = 1
	}
	return names, workers
}

func TestIdleQueuesAreNotClaimedFrom(t *testing.T) {
	t.Parallel()
	for _, n := range []int{200, 2000} {
		db, seen := countedDB(t)
		names, workers := numberedQueues(n)
		for i := 0; i < n; i += 10 {
			testkit.InsertTasks(t, db, 1, queue.OnQueue(names[i]), queue.Delay(time.Hour))
			testkit.InsertTasks(t, db, 1, queue.OnQueue(names[i+1]), queue.Delay(time.Hour), queue.Group("g"))
		}
		pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: workers})
		require.NoError(t, err)
		require.NoError(t, pool.RunUntilIdle(t.Context()))
		assert.Zero(t, seen.claims.Load(), "with %d queues", n)

		tx, err := db.Begin(t.Context())
		require.NoError(t, err)
		indexScans := func() (scans int) {
			require.NoError(t, tx.QueryRow(t.Context(), `select sum(pg_stat_get_xact_numscans(oid)) from pg_class
				where relnamespace = 'queue'::regnamespace`).Scan(&scans))
			return scans
		}
		before := indexScans()
		_, err = tx.Exec(t.Context(), `select queue._queues_with_work($1, 2000000)`, names)
		require.NoError(t, err)
		assert.Less(t, indexScans()-before, 3*n, "with %d queues", n)
		require.NoError(t, tx.Rollback(t.Context()))
	}
}

func TestAPollFindsEverySortOfJobAmongIdleQueues(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	names, workers := numberedQueues(100)
	require.NoError(t, queue.SetLimits(t.Context(), db, names[0], queue.Limits{Concurrency: 1}))
	require.NoError(t, queue.Pause(t.Context(), db, names[99]))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: workers, Poll: 50 * time.Millisecond})

	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), `set local queue.notify = off`)
	require.NoError(t, err)
	sorts := [][]queue.InsertOption{
		{},
		{queue.Priority(4)},
		{queue.Priority(-4)},
		{queue.Group("g")},
		{queue.Delay(300 * time.Millisecond)},
		{queue.Delay(300 * time.Millisecond), queue.Group("g"), queue.Priority(2)},
	}
	for i, opts := range sorts {
		testkit.InsertTasks(t, tx, 1, append(opts, queue.OnQueue(names[i]))...)
		// The same, behind a job that comes first in the index but is not due.
		testkit.InsertTasks(t, tx, 1, queue.OnQueue(names[50+i]), queue.Delay(time.Hour), queue.Priority(-4))
		testkit.InsertTasks(t, tx, 1, append(opts, queue.OnQueue(names[50+i]))...)
	}
	paused := testkit.InsertTasks(t, tx, 1, queue.OnQueue(names[99]))[0]
	require.NoError(t, tx.Commit(t.Context()))

	testkit.AwaitCount(t, db, queue.StateCompleted, 2*len(sorts))
	assert.Equal(t, queue.StateReady, testkit.Get(t, db, paused).State)
	require.NoError(t, queue.Resume(t.Context(), db, names[99]))
	testkit.AwaitState(t, db, paused, queue.StateCompleted)
}
