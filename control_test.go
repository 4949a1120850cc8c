package queue_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestCancelEndsARunningJobsContext(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 2)
	causes := make(chan error, 2)
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		if job.Payload.N == 1 {
			return nil
		}
		return ctx.Err()
	}), queue.Config{ShutdownGrace: testkit.Patience})
	testkit.AwaitCount(t, db, queue.StateRunning, 2)
	require.ErrorIs(t, queue.Delete(t.Context(), db, ids[0]), queue.ErrWrongState)
	require.ErrorIs(t, queue.Retry(t.Context(), db, ids[0]), queue.ErrWrongState)

	for _, id := range ids {
		require.NoError(t, queue.Cancel(t.Context(), db, id))
		began := time.Now()
		require.ErrorIs(t, testkit.Receive(t, causes), queue.ErrCancelled)
		t.Log("the context ended after", time.Since(began))
	}
	testkit.AwaitState(t, db, ids[0], queue.StateCancelled)
	testkit.AwaitState(t, db, ids[1], queue.StateCompleted)
	require.NoError(t, queue.Cancel(t.Context(), db, ids[0]))
	require.ErrorIs(t, queue.Cancel(t.Context(), db, ids[1]), queue.ErrWrongState)
}

func TestControlFollowsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 3, queue.Delay(time.Hour))
	tx := testkit.Begin(t, db)
	require.NoError(t, queue.Cancel(t.Context(), tx, ids[0]))
	require.NoError(t, queue.Retry(t.Context(), tx, ids[1]))
	require.NoError(t, queue.Delete(t.Context(), tx, ids[2]))
	for _, steer := range []func(context.Context, queue.DB, int64) error{queue.Cancel, queue.Retry, queue.Delete} {
		require.ErrorIs(t, steer(t.Context(), tx, ids[2]), queue.ErrNotFound)
	}
	assert.Zero(t, testkit.Count(t, tx, queue.StateScheduled))
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateScheduled))
}

func TestDeleteFindsAJobThatMovesWhileItWaits(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, toHistory := range []bool{true, false} {
		id := testkit.Insert(t, db, testkit.Task{})
		tx := testkit.Begin(t, db)
		if toHistory {
			require.NoError(t, queue.Cancel(t.Context(), tx, id))
		} else {
			require.NoError(t, queue.Cancel(t.Context(), db, id))
			require.NoError(t, queue.Retry(t.Context(), tx, id))
		}
		done := make(chan error)
		go func() { done <- queue.Delete(t.Context(), db, id) }()
		testkit.AwaitLockWait(t, db)
		require.NoError(t, tx.Commit(t.Context()))
		require.NoError(t, testkit.Receive(t, done))
		assert.Zero(t, testkit.Count(t, db))
	}
}

func TestBulkControlNeedsAFilter(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 2)
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	testkit.InsertTasks(t, db, 3, queue.Group("g"))
	testkit.InsertTasks(t, db, 4, queue.OnQueue("q"))

	type bulk = func(context.Context, queue.DB, queue.Filter) (int64, error)
	for _, step := range []struct {
		do     bulk
		filter queue.Filter
		want   int64
	}{
		{queue.DeleteMany, queue.Filter{Queues: []string{"q"}, Kinds: []string{}}, 0},
		{queue.DeleteMany, queue.Filter{Queues: []string{"q"}, States: []queue.State{}}, 0},
		{queue.CancelMany, queue.Filter{Queues: []string{"default"}}, 3},
		{queue.CancelMany, queue.Filter{States: []queue.State{queue.StateCompleted}}, 0},
		{queue.RetryMany, queue.Filter{Groups: []string{"g"}, States: []queue.State{queue.StateCancelled}}, 3},
		{queue.DeleteMany, queue.Filter{Groups: []string{""}}, 6},
	} {
		_, err := step.do(t.Context(), db, queue.Filter{})
		require.ErrorContains(t, err, "filter is empty")
		for _, none := range []queue.Filter{
			{States: []queue.State{}}, {Kinds: []string{}}, {Queues: []string{}}, {Groups: []string{}}, {Errors: []string{}},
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
	assert.Equal(t, 3, testkit.Count(t, db))
}

// jobInEachState returns a database with a task in each state, and their ids by state.
func jobInEachState(t *testing.T) (*pgxpool.Pool, map[queue.State]int64) {
	t.Helper()
	db := queuetest.NewDB(t)
	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Logger: testkit.Silent})
	ids := map[queue.State]int64{
		queue.StateReady:     testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("unworked")),
		queue.StateScheduled: testkit.Insert(t, db, testkit.Task{}, queue.Delay(24*time.Hour)),
		queue.StateCancelled: testkit.Insert(t, db, testkit.Task{}, queue.Delay(24*time.Hour)),
	}
	require.NoError(t, queue.Cancel(t.Context(), db, ids[queue.StateCancelled]))
	for state, result := range map[queue.State]error{
		queue.StateCompleted: nil, queue.StateFailed: queue.Permanent(testkit.ErrBoom), queue.StateRetrying: queue.RetryAfter(testkit.ErrBoom, time.Hour),
	} {
		ids[state] = testkit.Insert(t, db, testkit.Task{})
		g.Open <- result
		testkit.AwaitState(t, db, ids[state], state)
	}
	ids[queue.StateRunning] = testkit.Insert(t, db, testkit.Task{})
	testkit.AwaitState(t, db, ids[queue.StateRunning], queue.StateRunning)
	ids[queue.StateBlocked] = testkit.Insert(t, db, testkit.Task{}, queue.After(ids[queue.StateRunning]))
	require.Len(t, ids, len(queue.States()))
	return db, ids
}

func TestBulkControlTakesTheStatesOfItsAction(t *testing.T) {
	t.Parallel()
	db, ids := jobInEachState(t)
	for name, c := range map[string]struct {
		many               func(context.Context, queue.DB, queue.Filter) (int64, error)
		byID               func(context.Context, queue.DB, []int64) (int64, error)
		spares             []queue.State
		takenWithoutStates int64
	}{
		"cancel": {queue.CancelMany, queue.CancelIDs, []queue.State{"completed", "cancelled"}, 6},
		"retry":  {queue.RetryMany, queue.RetryIDs, []queue.State{"blocked", "running", "completed"}, 1},
		"delete": {queue.DeleteMany, queue.DeleteIDs, []queue.State{"running"}, 7},
	} {
		// changed counts what a change takes, and undoes it.
		changed := func(change func(queue.DB) (int64, error)) int64 {
			tx := testkit.Begin(t, db)
			n, err := change(tx)
			require.NoError(t, err)
			require.NoError(t, tx.Rollback(t.Context()))
			return n
		}
		byFilter := func(f queue.Filter) int64 {
			return changed(func(tx queue.DB) (int64, error) { return c.many(t.Context(), tx, f) })
		}
		byID := func(ids []int64) int64 {
			return changed(func(tx queue.DB) (int64, error) { return c.byID(t.Context(), tx, ids) })
		}
		assert.Equal(t, c.takenWithoutStates, byFilter(queue.Filter{Kinds: []string{"task"}}), name)
		assert.Zero(t, byID(nil), name)
		assert.Zero(t, byID([]int64{}), name)
		for state, id := range ids {
			want := int64(1)
			if slices.Contains(c.spares, state) {
				want = 0
			}
			assert.Equal(t, want, byFilter(queue.Filter{States: []queue.State{state}}), "%s by the state %s", name, state)
			assert.Equal(t, want, byID([]int64{id, id, -1}), "%s a %s job by id", name, state)
		}
	}

	tx := testkit.Begin(t, db)
	_, err := queue.RetryMany(t.Context(), tx, queue.Filter{Kinds: []string{"task"}})
	require.NoError(t, err)
	for was, id := range ids {
		want := was
		if was == queue.StateFailed {
			want = queue.StateReady
		}
		assert.Equal(t, want, testkit.Get(t, tx, id).State, "retrying a kind, the job that was %s", was)
	}
}

func TestPauseBindsPoolsAndPulls(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.Pause(t.Context(), db, "default"))
	testkit.Insert(t, db, testkit.Task{})
	testkit.Insert(t, db, testkit.Task{}, queue.Group("g"))
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"default": 1, "other": 1}})
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("other")), queue.StateCompleted)
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
	require.NoError(t, err)
	assert.Zero(t, n)
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateReady))

	testkit.Exec(t, db, `update queue.queue_setting set paused = false`) // a Resume whose notification is lost
	testkit.AwaitCount(t, db, queue.StateCompleted, 3)
}

func TestAlertsDoNotLoop(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	require.ErrorContains(t, queue.SetAlert(t.Context(), db, testkit.Chore{}, queue.Unique("k")), "unique key")
	require.NoError(t, queue.SetAlert(t.Context(), db, testkit.Chore{Name: "alert"}, queue.OnQueue("ops"), queue.MaxAttempts(1)))
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(2))

	reg := testkit.Tasks(testkit.Returning(testkit.ErrBoom))
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[testkit.Chore]) error {
		_, err := queue.Insert(ctx, db, testkit.Task{}, queue.MaxAttempts(1))
		assert.NoError(t, err)
		return testkit.ErrBoom
	})
	queuetest.WorkAll(t, db, reg, queue.Config{Backoff: testkit.NoBackoff})
	assert.Equal(t, id, queuetest.RequireInserted(t, db, testkit.Chore{Name: "alert"}).AlertFor)
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateFailed), "the job, its alert, and the alert's own job")
	assert.Equal(t, 3, testkit.Count(t, db))

	require.NoError(t, queue.DeleteAlert(t.Context(), db))
	require.NoError(t, queue.Retry(t.Context(), db, id))
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, 3, testkit.Get(t, db, id).Attempt)
	assert.Equal(t, 3, testkit.Count(t, db))
}
