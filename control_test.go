package queue_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

func TestCancelEndsARunningJobsContext(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := insertTasks(t, db, 2)
	causes := make(chan error, 2)
	startPool(t, db, tasks(func(ctx context.Context, job *queue.Job[task]) error {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		if job.Payload.N == 1 {
			return nil
		}
		return ctx.Err()
	}), queue.Config{ShutdownGrace: patience})
	awaitCount(t, db, queue.StateRunning, 2)
	require.ErrorIs(t, queue.Delete(t.Context(), db, ids[0]), queue.ErrWrongState)
	require.ErrorIs(t, queue.Retry(t.Context(), db, ids[0]), queue.ErrWrongState)

	for _, id := range ids {
		require.NoError(t, queue.Cancel(t.Context(), db, id))
		began := time.Now()
		require.ErrorIs(t, receive(t, causes), queue.ErrCancelled)
		t.Log("the context ended after", time.Since(began))
	}
	awaitState(t, db, ids[0], queue.StateCancelled)
	awaitState(t, db, ids[1], queue.StateCompleted)
	require.NoError(t, queue.Cancel(t.Context(), db, ids[0]))
	require.ErrorIs(t, queue.Cancel(t.Context(), db, ids[1]), queue.ErrWrongState)
}

func TestControlFollowsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := insertTasks(t, db, 3, queue.Delay(time.Hour))
	tx := beginTx(t, db)
	require.NoError(t, queue.Cancel(t.Context(), tx, ids[0]))
	require.NoError(t, queue.Retry(t.Context(), tx, ids[1]))
	require.NoError(t, queue.Delete(t.Context(), tx, ids[2]))
	for _, steer := range []func(context.Context, queue.DB, int64) error{queue.Cancel, queue.Retry, queue.Delete} {
		require.ErrorIs(t, steer(t.Context(), tx, ids[2]), queue.ErrNotFound)
	}
	assert.Zero(t, countJobs(t, tx, queue.StateScheduled))
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Equal(t, 3, countJobs(t, db, queue.StateScheduled))
}

func TestDeleteFindsAJobThatMovesWhileItWaits(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, toHistory := range []bool{true, false} {
		id := insertJob(t, db, task{})
		tx := beginTx(t, db)
		if toHistory {
			require.NoError(t, queue.Cancel(t.Context(), tx, id))
		} else {
			require.NoError(t, queue.Cancel(t.Context(), db, id))
			require.NoError(t, queue.Retry(t.Context(), tx, id))
		}
		done := make(chan error)
		go func() { done <- queue.Delete(t.Context(), db, id) }()
		awaitLockWait(t, db)
		require.NoError(t, tx.Commit(t.Context()))
		require.NoError(t, receive(t, done))
		assert.Zero(t, countJobs(t, db))
	}
}

func TestBulkControlNeedsAFilter(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	insertTasks(t, db, 2)
	queuetest.WorkAll(t, db, tasks(succeed))
	insertTasks(t, db, 3, queue.Group("g"))
	insertTasks(t, db, 4, queue.OnQueue("q"))

	type bulk = func(context.Context, queue.DB, queue.Filter) (int64, error)
	for _, step := range []struct {
		do     bulk
		filter queue.Filter
		want   int64
	}{
		{queue.DeleteMany, queue.Filter{Queues: []string{"q"}, IDs: []int64{}}, 0},
		{queue.DeleteMany, queue.Filter{Queues: []string{"q"}, States: []queue.State{}}, 0},
		{queue.CancelMany, queue.Filter{Queues: []string{"default"}}, 3},
		{queue.CancelMany, queue.Filter{States: []queue.State{queue.StateCompleted}}, 0},
		{queue.RetryMany, queue.Filter{Groups: []string{"g"}, States: []queue.State{queue.StateCancelled}}, 3},
		{queue.DeleteMany, queue.Filter{Groups: []string{""}}, 6},
	} {
		_, err := step.do(t.Context(), db, queue.Filter{})
		require.ErrorContains(t, err, "filter is empty")
		for _, none := range []queue.Filter{
			{IDs: []int64{}}, {States: []queue.State{}}, {Kinds: []string{}}, {Queues: []string{}}, {Groups: []string{}}, {Errors: []string{}},
		} {
			n, err := step.do(t.Context(), db, none)
			require.NoError(t, err)
			require.Zero(t, n)
		}
		_, err = step.do(t.Context(), db, queue.Filter{States: []queue.State{"done"}})
		require.ErrorContains(t, err, "not a state")
		n, err := step.do(t.Context(), db, step.filter)
		require.NoError(t, err)
		assert.Equal(t, step.want, n)
	}
	assert.Equal(t, 3, countJobs(t, db))
}

func TestListPagesThroughBothTables(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := insertTasks(t, db, 10)
	insertJob(t, db, chore{})
	for i := 0; i < 10; i += 2 {
		require.NoError(t, queue.Cancel(t.Context(), db, ids[i]))
	}
	var seen []int64
	for page := (queue.Page{Limit: 3}); ; {
		listing, err := queue.List(t.Context(), db, queue.Filter{Kinds: []string{"task"}}, page)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(listing.Jobs), 3)
		for _, job := range listing.Jobs {
			seen = append([]int64{job.ID}, seen...)
		}
		if page.Before = listing.Next; page.Before == 0 {
			break
		}
		insertJob(t, db, task{}) // does not shift the pages
	}
	assert.Equal(t, ids, seen)
}

func TestPauseBindsPoolsAndPulls(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.Pause(t.Context(), db, "default"))
	insertJob(t, db, task{})
	insertJob(t, db, task{}, queue.Group("g"))
	startPool(t, db, tasks(succeed), queue.Config{Queues: map[string]int{"default": 1, "other": 1}})
	awaitState(t, db, insertJob(t, db, task{}, queue.OnQueue("other")), queue.StateCompleted)
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, accept)
	require.NoError(t, err)
	assert.Zero(t, n)
	assert.Equal(t, 2, countJobs(t, db, queue.StateReady))

	execSQL(t, db, `update queue.queue_setting set paused = false`) // a Resume whose notification is lost
	awaitCount(t, db, queue.StateCompleted, 3)
}

func TestAlertsDoNotLoop(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.ErrorContains(t, queue.SetAlert(t.Context(), db, chore{}, queue.Unique("k")), "unique key")
	require.NoError(t, queue.SetAlert(t.Context(), db, chore{"alert"}, queue.OnQueue("ops"), queue.MaxAttempts(1)))
	id := insertJob(t, db, task{}, queue.MaxAttempts(2))

	reg := tasks(returning(errBoom))
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[chore]) error {
		_, err := queue.Insert(ctx, db, task{}, queue.MaxAttempts(1))
		assert.NoError(t, err)
		return errBoom
	})
	queuetest.WorkAll(t, db, reg, queue.Config{Backoff: noBackoff})
	assert.Equal(t, id, queuetest.RequireInserted(t, db, chore{"alert"}).AlertFor)
	assert.Equal(t, 3, countJobs(t, db, queue.StateFailed), "the job, its alert, and the alert's own job")
	assert.Equal(t, 3, countJobs(t, db))

	require.NoError(t, queue.DeleteAlert(t.Context(), db))
	require.NoError(t, queue.Retry(t.Context(), db, id))
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, 3, getJob(t, db, id).Attempt)
	assert.Equal(t, 3, countJobs(t, db))
}
