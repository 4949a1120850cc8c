package suite

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// People write math.MaxInt64 to mean "never". It must work or be refused, and never wrap around.
const forever = time.Duration(math.MaxInt64)

func TestLongestTimeoutWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	timeout := queue.Timeout(forever)
	testkit.Insert(t, db, testkit.Task{})
	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Options: []queue.HandlerOption{timeout}},
		func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[testkit.Task]) error { return ctx.Err() })
	require.NoError(t, err)
	require.Equal(t, 1, n)

	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error { return ctx.Err() }, timeout)
	queue.RegisterTx(reg, func(ctx context.Context, _ pgx.Tx, _ *queue.Job[testkit.Chore]) error { return ctx.Err() }, timeout)
	const day = 24 * time.Hour
	testkit.StartPool(t, db, reg, queue.Config{Lease: day, Poll: day, ShutdownGrace: 30 * day, Retention: 100 * 365 * day})
	for _, p := range []queue.Payload{testkit.Task{}, testkit.Chore{}} {
		assert.Empty(t, testkit.AwaitState(t, db, testkit.Insert(t, db, p), queue.StateCompleted).Errors)
	}
}

func TestLongestDurationsOfAnInsertWork(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, opts := range [][]queue.InsertOption{
		{queue.Delay(forever)}, {queue.Delay(forever), queue.Group("g")}, {queue.Debounce("k", forever), queue.MaxWait(forever)},
	} {
		for range 2 {
			job := testkit.Get(t, db, testkit.Insert(t, db, testkit.Task{}, opts...))
			assert.InDelta(t, 292, job.RunAt.Year()-job.CreatedAt.Year(), 1)
		}
	}
	expiring := testkit.Insert(t, db, testkit.Task{}, queue.Expires(forever), queue.UniqueFor("k", forever))
	overdue := testkit.Insert(t, db, testkit.Task{}, queue.Delay(math.MinInt64))
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	for _, id := range []int64{expiring, overdue} {
		assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
	}
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateCompleted))
	testkit.RequireDuplicate(t, db, expiring, testkit.Task{}, queue.UniqueFor("k", forever))
}

func TestLongestSnoozeAndBackoffLastAYear(t *testing.T) {
	t.Parallel()
	for _, result := range []error{queue.Snooze(forever), testkit.ErrBoom} {
		db := queuetest.NewDB(t)
		id := testkit.Insert(t, db, testkit.Task{})
		queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(result), testkit.ConstantBackoff(forever)))
		job := testkit.Get(t, db, id)
		assert.Equal(t, 365*24*time.Hour, job.RunAt.Sub(job.UpdatedAt))
	}
}

func TestLongestIntervalOfAScheduleWorks(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Schedules: []queue.Schedule{{Name: "never", Cron: "@every " + forever.Truncate(time.Second).String(), Payload: testkit.Task{}}}}
	pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), cfg)
	require.NoError(t, err)
	require.NoError(t, pool.RunUntilIdle(t.Context()))
	assert.True(t, testkit.Schedules(t, db)["never"].NextTick.After(time.Now()))
	assert.Zero(t, testkit.Count(t, db))
}

func TestLongestPeriodOfARateWorks(t *testing.T) {
	t.Parallel()
	rate := queue.Rate{Jobs: 1, Per: forever}
	for _, limits := range []queue.Limits{{Rate: rate}, {GroupRate: rate}} {
		db := queuetest.NewDB(t)
		require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
		testkit.InsertTasks(t, db, 3, queue.Group("g"))
		queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
		n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
		require.NoError(t, err)
		assert.Zero(t, n)
		assert.Equal(t, 1, testkit.Count(t, db, queue.StateCompleted))
	}
}

func TestSettingsThatAreTooLongAreRefused(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{Lease: forever, Poll: forever, ShutdownGrace: forever, Retention: forever})
	for _, name := range []string{"Lease", "Poll", "ShutdownGrace", "Retention"} {
		require.ErrorContains(t, err, name+" must be from")
	}
	_, err = queue.TryDequeue(t.Context(), db, queue.Pull{Lease: forever, Retention: forever}, testkit.Accept)
	require.ErrorContains(t, err, "Lease must be from")
	require.ErrorContains(t, err, "Retention must be from")
	for _, args := range []string{`expires => '300 years'`, `unique_key => 'k', unique_for => '300 years'`} {
		_, err := db.Exec(t.Context(), `select queue.insert('task', '{}', `+args+`)`)
		require.ErrorContains(t, err, "at most 290 years")
	}
}
