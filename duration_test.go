package queue_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// People write math.MaxInt64 to mean "never". It must work or be refused, and never wrap around.
const forever = time.Duration(math.MaxInt64)

func TestLongestTimeoutWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	timeout := queue.Timeout(forever)
	insertJob(t, db, task{})
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Options: []queue.HandlerOption{timeout}},
		func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[task]) error { return ctx.Err() })
	require.NoError(t, err)
	require.Equal(t, 1, n)

	reg := tasks(func(ctx context.Context, _ *queue.Job[task]) error { return ctx.Err() }, timeout)
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, _ *queue.Job[chore]) error { return ctx.Err() }, timeout)
	const day = 24 * time.Hour
	startPool(t, db, reg, queue.Config{Lease: day, Poll: day, ShutdownGrace: 30 * day, Retention: 100 * 365 * day})
	for _, p := range []queue.Payload{task{}, chore{}} {
		assert.Empty(t, awaitState(t, db, insertJob(t, db, p), queue.StateCompleted).Errors)
	}
}

func TestLongestDurationsOfAnInsertWork(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, opts := range [][]queue.InsertOption{
		{queue.Delay(forever)}, {queue.Delay(forever), queue.Group("g")}, {queue.Debounce("k", forever), queue.MaxWait(forever)},
	} {
		for range 2 {
			job := getJob(t, db, insertJob(t, db, task{}, opts...))
			assert.InDelta(t, 292, job.RunAt.Year()-job.CreatedAt.Year(), 1)
		}
	}
	expiring := insertJob(t, db, task{}, queue.Expires(forever), queue.UniqueFor("k", forever))
	overdue := insertJob(t, db, task{}, queue.Delay(math.MinInt64))
	queuetest.WorkAll(t, db, tasks(succeed))
	for _, id := range []int64{expiring, overdue} {
		assert.Equal(t, queue.StateCompleted, getJob(t, db, id).State)
	}
	assert.Equal(t, 2, countJobs(t, db, queue.StateCompleted))
	requireDuplicate(t, db, expiring, task{}, queue.UniqueFor("k", forever))
}

func TestLongestSnoozeAndBackoffLastAYear(t *testing.T) {
	t.Parallel()
	for _, result := range []error{queue.Snooze(forever), errBoom} {
		db := queuetest.NewDB(t)
		id := insertJob(t, db, task{})
		queuetest.WorkAll(t, db, tasks(returning(result), waiting(forever)))
		job := getJob(t, db, id)
		assert.Equal(t, 365*24*time.Hour, job.RunAt.Sub(job.UpdatedAt))
	}
}

func TestLongestIntervalOfAScheduleWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Schedules: []queue.Schedule{{Name: "never", Cron: "@every " + forever.Truncate(time.Second).String(), Payload: task{}}}}
	pool, err := queue.NewPool(db, tasks(succeed), cfg)
	require.NoError(t, err)
	require.NoError(t, pool.RunUntilIdle(t.Context()))
	assert.True(t, schedules(t, db)["never"].NextTick.After(time.Now()))
	assert.Zero(t, countJobs(t, db))
}

func TestLongestPeriodOfARateWorks(t *testing.T) {
	t.Parallel()
	rate := queue.Rate{Jobs: 1, Per: forever}
	for _, limits := range []queue.Limits{{Rate: rate}, {GroupRate: rate}} {
		db := queuetest.NewDB(t)
		require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
		insertTasks(t, db, 3, queue.Group("g"))
		queuetest.WorkAll(t, db, tasks(succeed))
		n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, accept)
		require.NoError(t, err)
		assert.Zero(t, n)
		assert.Equal(t, 1, countJobs(t, db, queue.StateCompleted))
	}
}

func TestSettingsThatAreTooLongAreRefused(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.NewPool(db, tasks(succeed), queue.Config{Lease: forever, Poll: forever, ShutdownGrace: forever, Retention: forever})
	for _, name := range []string{"Lease", "Poll", "ShutdownGrace", "Retention"} {
		require.ErrorContains(t, err, name+" must be from")
	}
	_, err = queue.TryDequeue(t.Context(), db, queue.Pull{Lease: forever, Retention: forever}, accept)
	require.ErrorContains(t, err, "Lease must be from")
	require.ErrorContains(t, err, "Retention must be from")
	for _, args := range []string{`expires => '300 years'`, `unique_key => 'k', unique_for => '300 years'`} {
		_, err := db.Exec(t.Context(), `select queue.insert('task', '{}', `+args+`)`)
		require.ErrorContains(t, err, "at most 290 years")
	}
}
