package queue_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestEachTickFiresOnceAcrossPoolsAndRestarts(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Backoff: testkit.NoBackoff, Logger: testkit.Silent, Schedules: []queue.Schedule{
		{Name: "beat", Cron: "@every 1s", Payload: queue.With(testkit.Task{N: 7}, queue.Priority(2)), CatchUp: 1000},
	}}
	reg := testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.Attempt == 1 {
			return testkit.ErrBoom
		}
		return job.SetResult(job.Tick)
	})
	for round := 1; round <= 2; round++ {
		stops := []func(){testkit.StartPool(t, db, reg, cfg), testkit.StartPool(t, db, reg, cfg), testkit.StartPool(t, db, reg, cfg)}
		testkit.Eventually(t, "it has ticked", func() bool { return testkit.Count(t, db, queue.StateCompleted) >= 2*round })
		for _, stop := range stops {
			stop()
		}
	}
	queuetest.WorkAll(t, db, reg, queue.Config{Backoff: testkit.NoBackoff})

	jobs := queuetest.Jobs[testkit.Task](t, db)
	for i, job := range jobs {
		var seen time.Time
		require.NoError(t, job.DecodeResult(&seen))
		assert.Equal(t, jobs[0].Tick.Add(time.Duration(i)*time.Second), seen, "a retry does not move the tick")
		assert.Equal(t, []any{"beat", 2, testkit.Task{N: 7}}, []any{job.Schedule, job.Priority, job.Payload})
	}
}

func TestCatchUpAfterDowntime(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for name, catchUp := range map[string]int{"default": 0, "skip": queue.SkipMissed, "three": 3, "all": 100} {
		require.NoError(t, queue.SetSchedule(t.Context(), db, queue.Schedule{Name: name, Cron: "@every 1h", Payload: testkit.Chore{Name: name}, CatchUp: catchUp}))
	}
	first := testkit.Scalar[time.Time](t, db, `update queue.schedule set next_at = now() - interval '9.5 hours' returning next_at`).UTC()
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.Eventually(t, "all have moved on", func() bool { return testkit.Scalar[bool](t, db, `select min(next_at) > now() from queue.schedule`) })

	hours := map[string][]int{}
	for _, job := range queuetest.Jobs[testkit.Chore](t, db) {
		hours[job.Payload.Name] = append(hours[job.Payload.Name], int(job.Tick.Sub(first).Hours()))
	}
	assert.Equal(t, map[string][]int{"default": {9}, "three": {7, 8, 9}, "all": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}, hours)
	assert.Equal(t, first.Add(10*time.Hour), testkit.Schedules(t, db)["skip"].NextTick)
}

func TestSchedulesSetAtRunTime(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	kathmandu, err := time.LoadLocation("Asia/Kathmandu")
	require.NoError(t, err)
	s := queue.Schedule{Name: "tenant/1", Cron: "30 2 * * *", Payload: testkit.Task{N: 1}, Location: kathmandu}
	require.NoError(t, queue.SetSchedule(t.Context(), db, s))
	assert.Equal(t, "20:45", testkit.Schedules(t, db)[s.Name].NextTick.Format("15:04"))

	overdue := testkit.Scalar[time.Time](t, db, `update queue.schedule set next_at = next_at - interval '48 hours' returning next_at`).UTC()
	s.Payload = testkit.Task{N: 2}
	require.NoError(t, queue.SetSchedule(t.Context(), db, s))
	assert.Equal(t, overdue, testkit.Schedules(t, db)[s.Name].NextTick, "setting it again loses no tick")
	s.Location = nil
	require.NoError(t, queue.SetSchedule(t.Context(), db, s))
	assert.Equal(t, "02:30", testkit.Schedules(t, db)[s.Name].NextTick.Format("15:04"))

	s.Location = time.FixedZone("Europe/Berlin", 0)
	require.ErrorContains(t, queue.SetSchedule(t.Context(), db, s), "Location")
	s.Location, s.Cron = nil, "61 * * * *"
	require.ErrorContains(t, queue.SetSchedule(t.Context(), db, s), `schedule "tenant/1"`)
	require.NoError(t, queue.DeleteSchedule(t.Context(), db, s.Name))
	require.ErrorIs(t, queue.DeleteSchedule(t.Context(), db, s.Name), queue.ErrNotFound)
}

func TestSchedulesThroughARollingDeploy(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	before := queue.Config{Schedules: []queue.Schedule{
		{Name: "changed", Cron: "@yearly", Payload: testkit.Task{}}, {Name: "removed", Cron: "@yearly", Payload: testkit.Chore{}},
	}}
	after := queue.Config{Schedules: []queue.Schedule{{Name: "changed", Cron: "@monthly", Payload: testkit.Task{}}}}
	awaitCron := func(cron string) {
		testkit.Eventually(t, "the schedule is "+cron, func() bool { s := testkit.Schedules(t, db); return len(s) == 2 && s["changed"].Cron == cron })
	}

	stopOld := testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), before)
	awaitCron("@yearly")
	require.ErrorContains(t, queue.DeleteSchedule(t.Context(), db, "removed"), "Config")
	require.ErrorContains(t, queue.SetSchedule(t.Context(), db, before.Schedules[0]), "Config")
	stopNew := testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), after)
	awaitCron("@monthly")
	assert.True(t, testkit.Schedules(t, db)["removed"].Active, "an old pool still declares it")

	stopNew() // the deploy is rolled back
	awaitCron("@yearly")
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), after)
	awaitCron("@monthly")
	stopOld()

	testkit.Exec(t, db, `update queue.schedule set next_at = next_at - interval '2 years'`)
	testkit.AwaitCount(t, db, queue.StateCompleted, 1)
	assert.Empty(t, queuetest.Jobs[testkit.Chore](t, db))
	assert.NotContains(t, testkit.Schedules(t, db), "removed")
}

func TestExpiredLeaseDeclaresNoSchedule(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, name := range []string{"removed", "control"} {
		require.NoError(t, queue.SetSchedule(t.Context(), db, queue.Schedule{Name: name, Cron: "@every 1h", Payload: testkit.Chore{Name: name}}))
	}
	// The pool that declared one was killed. Its long lease keeps a rescuer from revoking it yet.
	testkit.Orphan(t, db)
	testkit.Exec(t, db, `update queue.lease set duration = '1 day';
		update queue.schedule set lease_id = (select id from queue.lease) where name = 'removed';
		update queue.schedule set next_at = now() - interval '1 second'`)
	assert.False(t, testkit.Schedules(t, db)["removed"].Active)

	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.Eventually(t, "the other schedule has fired", func() bool { return len(queuetest.Jobs[testkit.Chore](t, db)) > 0 })
	assert.Zero(t, testkit.Schedules(t, db)["removed"].LastTick)
	assert.False(t, testkit.Schedules(t, db)["removed"].Active)
	require.NoError(t, queue.DeleteSchedule(t.Context(), db, "removed"))
}

func TestRunScheduleInsertsItsJobAndKeepsItsTicks(t *testing.T) {
	t.Parallel()
	db, ctx := queuetest.NewDB(t), t.Context()
	require.NoError(t, queue.SetSchedule(ctx, db, queue.Schedule{
		Name: "report", Cron: "0 0 1 1 *", Payload: queue.With(testkit.Task{N: 7}, queue.OnQueue("reports"), queue.Unique("k")),
	}))
	before := testkit.Schedules(t, db)["report"]

	tx := testkit.Begin(t, db)
	_, err := queue.RunSchedule(ctx, tx, "report")
	require.NoError(t, err)
	require.NoError(t, tx.Rollback(ctx))
	require.Zero(t, testkit.Count(t, db))

	inserted, err := queue.RunSchedule(ctx, db, "report")
	require.NoError(t, err)
	job := testkit.Get(t, db, inserted.ID)
	assert.Equal(t, []any{queue.StateReady, "reports", "report", false}, []any{job.State, job.Queue, job.Schedule, inserted.Duplicate})
	assert.JSONEq(t, `{"N": 7}`, string(job.RawPayload))
	again, err := queue.RunSchedule(ctx, db, "report")
	require.NoError(t, err)
	assert.Equal(t, queue.Inserted{ID: job.ID, Duplicate: true}, again)

	before.LastJobID, before.LastJobState = job.ID, queue.StateReady
	assert.Equal(t, before, testkit.Schedules(t, db)["report"])
	for _, name := range []string{"missing", "", "\x00"} {
		_, err = queue.RunSchedule(ctx, db, name)
		assert.ErrorIs(t, err, queue.ErrNotFound)
	}
}
