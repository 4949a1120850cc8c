package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// Later versions must pass these tests, on the same dump, unchanged.

// version2 returns a copy of the database that sample_test.go made with version 2.
//
// Much of it would lapse with time: signals last for 30 days, and statistics for one. So every time in it
// is moved, as if its workers had died about an hour ago. That makes the tests the same on any date.
func version2(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db := restore(t, "schema_v2.sql")
	testkit.Exec(t, db, `
		do $$
		declare
			v_by     interval := date_trunc('minute', now() - interval '1 hour' - (select max(started_at) from queue.lease));
			v_update text;
		begin
			set local timezone = 'UTC'; -- where every day has 24 hours
			for v_update in
				select format('update queue.%I set %s', relname, string_agg(format('%1$I = %1$I + $1', attname), ', '))
				from pg_class c join pg_attribute on attrelid = c.oid
				where relnamespace = 'queue'::regnamespace and relkind = 'r' and atttypid = 'timestamptz'::regtype
				group by relname
			loop
				execute v_update using v_by;
			end loop;
		end
		$$;
		-- A rescuer would otherwise first watch each lease for a quarter of its length.
		update queue.lease set suspected_at = expires_at`)
	return db
}

// loadVersion2 returns such a copy, migrated.
func loadVersion2(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db := version2(t)
	require.NoError(t, queue.Migrate(t.Context(), db))
	return db
}

func TestVersion2HasTheSchemaOfANewDatabase(t *testing.T) {
	t.Parallel()
	assertSchemaEqualsANewOne(t, loadVersion2(t))
}

func TestVersion2OpensWhole(t *testing.T) {
	t.Parallel()
	db := version2(t)
	testkit.Exec(t, db, `create table jobs_before as select * from queue.jobs`)
	require.NoError(t, queue.Migrate(t.Context(), db))
	// A later version may add columns to the view.
	columns := testkit.Scalar[string](t, db, `
		select string_agg(format('%I::text', column_name), ', ') from information_schema.columns where table_name = 'jobs_before'`)
	rowsOf := func(table string) []string {
		return testkit.Scalar[[]string](t, db, `select array_agg(row(`+columns+`)::text order by id) from `+table)
	}
	assert.Equal(t, rowsOf("jobs_before"), rowsOf("queue.jobs"))

	jobs := choresByName(t, db)
	checkVersion2Jobs(t, db, jobs)
	checkVersion2Dependencies(t, db, jobs)
	checkVersion2Steps(t, db, jobs)
	checkVersion2Settings(t, db)
	checkVersion2Statistics(t, db)
	checkVersion2Keys(t, db, jobs)
}

func checkVersion2Jobs(t *testing.T, db queue.DB, jobs map[string]*queue.Job[testkit.Chore]) {
	states := map[queue.State][]string{}
	for name, job := range jobs {
		states[job.State] = append(states[job.State], name)
	}
	for state, names := range map[queue.State][]string{
		queue.StateReady: {
			"ready", "published", "from SQL", "unique", "successor", "paused", "child", "before", "over its rate", "held",
			"next in line", "other group", "after the cursor", "doomed", "expired", "large", "NUL \x00 😀 <&>",
		},
		queue.StateScheduled: {"scheduled", "snoozed", "debounced"},
		queue.StateRetrying:  {"retrying", "halved 1", "halved 2"},
		queue.StateBlocked:   {"blocked", "after a failed job", "after any end", "sleeping", "awaiting", "signalled", "joining"},
		queue.StateRunning:   {"running", "in a batch 1", "in a batch 2", "in a pull", "with a receipt", "with a SQL worker", "being cancelled"},
		queue.StateCompleted: {"completed", "completed in SQL", "pulled 1", "pulled 2", "crashed", "released", "follow-up", "tick", "superseding"},
		queue.StateFailed:    {"failed"},
		queue.StateCancelled: {"cancelled", "after a cancelled job", "expired earlier", "head of the line", "superseded"},
	} {
		require.ElementsMatch(t, names, states[state], state)
	}

	assert.Equal(t, map[string]string{"tenant": "acme"}, jobs["ready"].Metadata)
	assert.Equal(t, []int{3, 7}, []int{jobs["ready"].Priority, jobs["ready"].MaxAttempts})
	assert.Equal(t, []string{"ordered", "a"}, []string{jobs["held"].Queue, jobs["held"].Group})
	assert.Equal(t, []any{"chore/audit", "audit", 2}, []any{jobs["published"].Kind, jobs["published"].Queue, jobs["published"].Priority})
	assert.Contains(t, string(jobs["large"].RawPayload), strings.Repeat("0123456789", 10_000))
	assert.WithinDuration(t, jobs["scheduled"].CreatedAt.Add(year), jobs["scheduled"].RunAt, 2*time.Hour)
	assert.WithinDuration(t, jobs["blocked"].CreatedAt.Add(10*year), jobs["blocked"].ExpiresAt, 2*time.Hour)
	assert.JSONEq(t, `"result"`, string(jobs["completed"].Result))
	assert.JSONEq(t, `"from SQL"`, string(jobs["completed in SQL"].Result))
	assert.JSONEq(t, `"checkpoint"`, string(jobs["retrying"].Progress))
	assert.Equal(t, "boom", jobs["retrying"].Errors[0].Message)
	assert.Equal(t, "panic: kaboom", jobs["failed"].Errors[0].Message)
	assert.NotEmpty(t, jobs["failed"].Errors[0].Stack)
	assert.Equal(t, 2, jobs["crashed"].Attempt)
	assert.Equal(t, 1, jobs["snoozed"].Snoozes)
	assert.True(t, jobs["being cancelled"].CancelRequested)
	assert.Equal(t, "nightly", jobs["tick"].Schedule)
	assert.NotZero(t, jobs["tick"].Tick)
	assert.Equal(t, jobs["failed"].ID, jobs["follow-up"].FollowUpFor)
	assert.Equal(t, jobs["failed"].ID, queuetest.Jobs[testkit.Task](t, db)[0].AlertFor)
	assert.ElementsMatch(t, []string{"import", "user:7"}, jobs["blocked"].Tags)
	assert.Equal(t, []string{"blocked"}, namesOf(t, db, queue.Filter{Tag: "user:7"}))
}

func checkVersion2Dependencies(t *testing.T, db queue.DB, jobs map[string]*queue.Job[testkit.Chore]) {
	assert.Equal(t, queue.Dependencies{Total: 3, Completed: 1}, jobs["blocked"].Dependencies)
	assert.Equal(t, queue.Dependencies{Total: 4, Completed: 1, Failed: 1, Cancelled: 1}, jobs["after any end"].Dependencies)
	assert.Equal(t, queue.Dependencies{Total: 1, Completed: 1}, jobs["released"].Dependencies)
	assert.ElementsMatch(t, []string{"completed", "scheduled", "before"}, namesOf(t, db, queue.Filter{DependenciesOf: jobs["blocked"].ID}))
	assert.ElementsMatch(t, []string{"after a failed job", "after any end"}, namesOf(t, db, queue.Filter{DependantsOf: jobs["failed"].ID}))
}

func checkVersion2Steps(t *testing.T, db queue.DB, jobs map[string]*queue.Job[testkit.Chore]) {
	type step struct {
		name, awaits, result string
		finished             bool
	}
	for name, want := range map[string][]step{
		"running":  {{"charge", "", `"ch_1"`, true}},
		"sleeping": {{"charge", "", `"ch_1"`, true}, {"nap", "time", "", false}},
		"awaiting": {{"signal:approved", "signal", `"by Ada"`, true}, {"signal:too late", "signal", "", true}, {"signal:shipped", "signal", "", false}},
		"joining":  {{"fork", "", strconv.FormatInt(jobs["child"].ID, 10), true}, {"join", "jobs", "", false}},
	} {
		steps, err := queue.Steps(t.Context(), db, jobs[name].ID)
		require.NoError(t, err)
		var got []step
		for _, s := range steps {
			got = append(got, step{s.Name, s.Awaits, string(s.Result), !s.FinishedAt.IsZero()})
		}
		assert.Equal(t, want, got, name)
	}
	assert.False(t, testkit.Scalar[bool](t, db, `select queue.signal('approved')`), "it has already been sent")
}

func checkVersion2Settings(t *testing.T, db queue.DB) {
	rate := queue.Rate{Jobs: 1, Per: year}
	stats, err := queue.Stats(t.Context(), db)
	require.NoError(t, err)
	limits := map[string]queue.Limits{}
	for _, q := range stats {
		assert.Equal(t, q.Name == "paused", q.Paused, q.Name)
		if q.Limits != (queue.Limits{}) {
			limits[q.Name] = q.Limits
		}
	}
	assert.Equal(t, map[string]queue.Limits{
		"rated":   {Rate: rate, GroupRate: rate},
		"ordered": {Ordered: true, Concurrency: 5, GroupConcurrency: 2},
		"busy":    {Concurrency: 10},
	}, limits)
	groups, err := queue.GetGroupLimits(t.Context(), db, "ordered")
	require.NoError(t, err)
	assert.Equal(t, map[string]queue.GroupLimits{"b": {Concurrency: 1, Rate: rate, Weight: 2}}, groups)

	schedules := testkit.Schedules(t, db)
	nightly, declared := schedules["nightly"], schedules["declared"]
	assert.Equal(t, []any{"30 2 * * *", "Europe/Berlin", 2, queue.StateCompleted, true},
		[]any{nightly.Cron, nightly.Location, nightly.CatchUp, nightly.LastJobState, nightly.Active})
	assert.Equal(t, []any{"@yearly", true, false}, []any{declared.Cron, declared.Declared, declared.Active})

	subscriptions, err := queue.Subscriptions(t.Context(), db)
	require.NoError(t, err)
	require.Len(t, subscriptions, 1)
	assert.Equal(t, []any{"chore/audit", "audit", int64(1)}, []any{subscriptions[0].JobKind, subscriptions[0].Queue, subscriptions[0].Backlog})
}

func checkVersion2Statistics(t *testing.T, db queue.DB) {
	periods, err := queue.Throughput(t.Context(), db, 24*time.Hour, time.Hour)
	require.NoError(t, err)
	var completed int64
	for _, period := range periods {
		completed += period.Completed
	}
	assert.EqualValues(t, testkit.Count(t, db, queue.StateCompleted), completed)
}

func checkVersion2Keys(t *testing.T, db queue.DB, jobs map[string]*queue.Job[testkit.Chore]) {
	testkit.RequireDuplicate(t, db, jobs["unique"].ID, testkit.Chore{}, queue.Unique("key"))
	testkit.RequireDuplicate(t, db, jobs["from SQL"].ID, testkit.Chore{}, queue.Unique("sql"))
	testkit.RequireDuplicate(t, db, jobs["completed"].ID, testkit.Chore{}, queue.UniqueFor("key", time.Hour))
	testkit.RequireDuplicate(t, db, jobs["debounced"].ID, testkit.Chore{}, queue.Debounce("key", 0))
	testkit.RequireDuplicate(t, db, jobs["successor"].ID, testkit.Chore{}, queue.Debounce("running", 0))
	assert.ErrorIs(t, queue.Retry(t.Context(), db, jobs["superseded"].ID), queue.ErrDuplicate, "a newer job with its key has run")
}

func TestVersion2WorksOff(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), loadVersion2(t)
	was := choresByName(t, db)
	await := func(state queue.State, names ...string) {
		t.Helper()
		for _, name := range names {
			require.Contains(t, was, name)
			testkit.AwaitState(t, db, was[name].ID, state)
		}
	}
	get := func(name string) *queue.Info { return testkit.Get(t, db, was[name].ID) }

	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, resumeVersion2Chore)
	queue.Register(reg, testkit.Ignore[testkit.Chore], queue.Subscription("audit", queue.OnQueue("audit")))
	config := queue.Config{Queues: map[string]int{"*": 5}, Lease: sampleLease, Retention: century, Logger: testkit.Silent}
	stop := testkit.StartPool(t, db, reg, config)

	// What waited only for a worker, a rescue or upkeep.
	rescued := []string{"running", "in a batch 1", "in a batch 2", "in a pull", "with a SQL worker"}
	await(queue.StateCompleted, "ready", "published", "from SQL", "unique", "next in line", "other group", "after the cursor",
		"large", "NUL \x00 😀 <&>", "signalled")
	await(queue.StateCancelled, "expired", "being cancelled")
	await(queue.StateFailed, "doomed")
	assert.Equal(t, was["doomed"].ID, choresByName(t, db)["doomed's follow-up"].FollowUpFor)
	tasks := queuetest.Jobs[testkit.Task](t, db)
	assert.Equal(t, was["doomed"].ID, tasks[len(tasks)-1].AlertFor)
	await(queue.StateCompleted, rescued...)
	for _, name := range rescued {
		assert.Equal(t, 2, get(name).Attempt, name)
	}
	await(queue.StateCompleted, "successor")

	// The rest still waits, each for its own reason.
	for _, name := range []string{
		"paused", "child", "before", "over its rate", "held", "scheduled", "snoozed", "debounced", "retrying", "halved 1", "halved 2",
		"blocked", "after a failed job", "after any end", "sleeping", "awaiting", "joining", "with a receipt", "failed",
	} {
		assert.Equal(t, was[name].State, get(name).State, name)
	}
	assert.True(t, testkit.Scalar[bool](t, db, `select queue.complete(receipt) from receipt`), "the SQL worker's receipt still holds")
	require.NoError(t, queue.Signal(ctx, db, "shipped", "by sea"))
	require.NoError(t, queue.Resume(ctx, db, "paused"))
	require.NoError(t, queue.Retry(ctx, db, was["failed"].ID))
	await(queue.StateCompleted, "with a receipt", "awaiting", "paused", "child", "before", "joining", "after any end",
		"failed", "held", "after a failed job")
	assert.Equal(t, queue.StateBlocked, get("blocked").State)
	stop()

	queuetest.Advance(t, db, year)
	queuetest.WorkAll(t, db, reg, config)
	await(queue.StateCompleted, "scheduled", "blocked", "snoozed", "debounced", "retrying", "halved 1", "halved 2", "sleeping", "over its rate")
	assert.Greater(t, choresByName(t, db)["tick"].ID, was["tick"].ID, "the schedule has fired again")
	for name, want := range map[string]string{
		"running": `"ch_1"`, "sleeping": `"ch_1"`, "awaiting": `"by Ada, by sea"`, "signalled": `"by card"`,
		"joining": strconv.FormatInt(was["child"].ID, 10),
	} {
		assert.JSONEq(t, want, string(get(name).Result), name)
	}

	// Retention prunes them all, the jobs that were already done in the dump too.
	require.NoError(t, queue.Delete(ctx, db, was["doomed"].ID))
	require.NoError(t, queue.DeleteSchedule(ctx, db, "nightly"))
	config.Retention = queue.NoRetention
	testkit.StartPool(t, db, reg, config)
	testkit.Eventually(t, "no job is left", func() bool { return testkit.Count(t, db) == 0 })
}

// resumeVersion2Chore takes over the handlers of the dump. A workflow's result is made of what its
// steps returned, so it shows whether a finished step has run again.
func resumeVersion2Chore(ctx context.Context, job *queue.Job[testkit.Chore]) error {
	var (
		result any
		err    error
	)
	switch job.Payload.Name {
	case "doomed":
		return queue.Permanent(testkit.ErrBoom)
	case "running", "sleeping":
		result, err = queue.Step(ctx, "charge", func(context.Context) (string, error) { return "charged twice", nil })
		if err == nil && job.Payload.Name == "sleeping" {
			err = queue.Sleep(ctx, "nap", century) // the stored end of the sleep holds
		}
	case "awaiting":
		approved, approvedErr := queue.Await[string](ctx, "approved", year)
		shipped, shippedErr := queue.Await[string](ctx, "shipped", year)
		result, err = approved+", "+shipped, errors.Join(approvedErr, shippedErr)
	case "signalled":
		result, err = queue.Await[string](ctx, "paid", year)
	case "joining":
		result, err = queue.StepTx(ctx, "fork", func(context.Context, pgx.Tx) (int64, error) { return 0, nil })
		if err == nil {
			err = queue.Join(ctx, "join") // the stored ids hold
		}
	}
	if err != nil {
		return err
	}
	return job.SetResult(result)
}

// namesOf returns the names of the chores that match a filter.
func namesOf(t *testing.T, db queue.DB, filter queue.Filter) (names []string) {
	t.Helper()
	for job, err := range queue.ListAll(t.Context(), db, filter) {
		require.NoError(t, err)
		var chore testkit.Chore
		require.NoError(t, json.Unmarshal(job.RawPayload, &chore))
		names = append(names, chore.Name)
	}
	return names
}
