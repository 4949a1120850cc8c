package queuetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

func TestAdvanceEndsEachSortOfWait(t *testing.T) {
	t.Parallel()
	type job = *queue.Job[hop]
	type options = []queue.InsertOption
	once := func(err error) func(context.Context, job) error {
		return func(_ context.Context, j job) error {
			if j.Attempt+j.Snoozes == 1 {
				return err
			}
			return nil
		}
	}
	succeed, hourly := once(nil), queue.Rate{Jobs: 1, Per: time.Hour}
	for name, c := range map[string]struct {
		opts          options
		limits        queue.Limits // with which a second job is the one that waits
		handle        func(context.Context, job) error
		before, after queue.State
	}{
		"delay":         {opts: options{queue.Delay(time.Hour)}, handle: succeed, before: queue.StateScheduled},
		"grouped delay": {opts: options{queue.Delay(time.Hour), queue.Group("a")}, handle: succeed, before: queue.StateScheduled},
		"debounce":      {opts: options{queue.Debounce("k", time.Hour)}, handle: succeed, before: queue.StateScheduled},
		"retry":         {handle: once(queue.RetryAfter(errors.New("later"), time.Hour)), before: queue.StateRetrying},
		"snooze":        {handle: once(queue.Snooze(time.Hour)), before: queue.StateScheduled},
		"rate":          {limits: queue.Limits{Rate: hourly}, handle: succeed, before: queue.StateReady},
		"group rate":    {opts: options{queue.Group("a")}, limits: queue.Limits{GroupRate: hourly}, handle: succeed, before: queue.StateReady},
		"sleep": {
			opts: options{queue.OnQueue("other")}, before: queue.StateBlocked,
			handle: func(ctx context.Context, _ job) error { return queue.Sleep(ctx, "nap", time.Hour) },
		},
		"await": {before: queue.StateBlocked, after: queue.StateFailed, handle: func(ctx context.Context, _ job) error {
			_, err := queue.Await[bool](ctx, "never", time.Hour)
			return queue.Permanent(err)
		}},
		"expiry": {
			opts: options{queue.Expires(time.Hour)}, handle: once(queue.Snooze(59*time.Minute + 30*time.Second)),
			before: queue.StateScheduled, after: queue.StateCancelled,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, reg := queuetest.NewDB(t), queue.NewRegistry()
			queue.Register(reg, c.handle)
			if c.limits != (queue.Limits{}) {
				require.NoError(t, queue.SetLimits(t.Context(), db, "default", c.limits))
				insert(t, db, hop{}, c.opts...)
			}
			id := insert(t, db, hop{}, c.opts...)
			stateAfter := func(d time.Duration) queue.State {
				queuetest.Advance(t, db, d)
				queuetest.WorkAll(t, db, reg)
				job, err := queue.Get(t.Context(), db, id)
				require.NoError(t, err)
				return job.State
			}

			assert.Equal(t, c.before, stateAfter(0))
			assert.Equal(t, c.before, stateAfter(50*time.Minute))
			if c.after == "" {
				c.after = queue.StateCompleted
			}
			assert.Equal(t, c.after, stateAfter(10*time.Minute))
		})
	}
}

func TestAdvanceClosesAUniqueWindowInItsSchemaAndRevivesNothing(t *testing.T) {
	t.Parallel()
	db := queue.InSchema(queuetest.NewDB(t), "other")
	require.NoError(t, queue.Migrate(t.Context(), db))
	hourly := queue.UniqueFor("k", time.Hour)
	first := insert(t, db, hop{}, hourly, queue.Delay(time.Minute))
	require.NoError(t, queue.Cancel(t.Context(), db, first))

	queuetest.Advance(t, db, 50*time.Minute)
	assert.Equal(t, first, insert(t, db, hop{}, hourly))
	queuetest.Advance(t, db, 10*time.Minute)
	assert.NotEqual(t, first, insert(t, db, hop{}, hourly))
	assert.Equal(t, queue.StateCancelled, queuetest.Jobs[hop](t, db)[0].State)
	assert.Contains(t, failureOf(t, func(t testing.TB) { queuetest.Advance(t, db, -time.Second) }), "cannot turn time back")
}

func TestAnExpiredJobDoesNotSatisfyRequireInserted(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	insert(t, db, hop{}, queue.Expires(time.Hour))
	queuetest.RequireInserted(t, db, hop{})
	queuetest.Advance(t, db, time.Hour)
	assert.Contains(t, failureOf(t, func(t testing.TB) { queuetest.RequireInserted(t, db, hop{}) }), "expired")
}

func TestAdvanceKeepsAScheduleOnItsCalendar(t *testing.T) {
	t.Parallel()
	db, reg := queuetest.NewDB(t), queue.NewRegistry()
	var ticks []time.Time
	queue.Register(reg, func(_ context.Context, job *queue.Job[hop]) error {
		ticks = append(ticks, job.Tick.UTC())
		return nil
	})
	first := time.Now().UTC().Add(3 * time.Hour).Truncate(time.Hour)
	config := queue.Config{Schedules: []queue.Schedule{{Name: "daily", Cron: fmt.Sprintf("0 %d * * *", first.Hour()), Payload: hop{}}}}
	queuetest.WorkAll(t, db, reg, config)

	const day = 24 * time.Hour
	for range 2 * day / (6 * time.Hour) {
		queuetest.Advance(t, db, 6*time.Hour)
		queuetest.WorkAll(t, db, reg, config)
	}
	assert.Equal(t, []time.Time{first, first.Add(day)}, ticks)

	queuetest.Advance(t, db, 3*day)
	queuetest.WorkAll(t, db, reg, config)
	assert.Equal(t, []time.Time{first, first.Add(day), first.Add(4 * day)}, ticks)
	assert.Len(t, queuetest.Jobs[hop](t, db), 3, "WorkAll keeps finished jobs")
}

func TestAdvanceConsidersEveryTimestampColumn(t *testing.T) {
	t.Parallel()
	notShifted := map[string]string{
		"queue_migration.applied_at": "it is no part of the queue's work",
		"job.tick":                   "it names a tick on the schedule's calendar",
		"schedule.last_at":           "it names a tick on the schedule's calendar",
		"schedule.next_at":           "Go works it out from the calendar",
		"lease.started_at":           "running pools live in real time",
		"lease.expires_at":           "running pools live in real time",
		"lease.suspected_at":         "running pools live in real time",
		"connection_shortage.until":  "running pools live in real time",
		"tally.minute":               "it must stay a whole minute, and only statistics read it",
	}
	rows, _ := queuetest.NewDB(t).Query(t.Context(), `
		select relname || '.' || attname, prosrc ~ format('update "queue"\.%1$s set [^;]*\m%2$s = %2$s - p_by', relname, attname)
		from pg_class c join pg_attribute on attrelid = c.oid, pg_proc
		where relnamespace = 'queue'::regnamespace and relkind = 'r' and format_type(atttypid, null) ~ '^(timestamp|date|tstz)'
		  and proname = '_advance_time'`)
	var (
		column  string
		shifted bool
	)
	_, err := pgx.ForEachRow(rows, []any{&column, &shifted}, func() error {
		assert.NotEqual(t, shifted, notShifted[column] != "", "either shift %s in _advance_time, or say here why not", column)
		delete(notShifted, column)
		return nil
	})
	require.NoError(t, err)
	assert.Empty(t, notShifted, "these columns no longer exist")
}
