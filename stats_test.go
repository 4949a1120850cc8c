package queue_test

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
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func statsByName(t *testing.T, db queue.DB) map[string]queue.QueueStats {
	t.Helper()
	stats, err := queue.Stats(t.Context(), db)
	require.NoError(t, err)
	byName := map[string]queue.QueueStats{}
	for _, q := range stats {
		byName[q.Name] = q
	}
	return byName
}

// markFailed fails waiting jobs as if their last attempt had returned message.
func markFailed(t *testing.T, db queue.DB, message string, ids ...int64) {
	t.Helper()
	testkit.Exec(t, db, `
		with moved as (delete from queue.waiting where id = any($2) returning *),
		     detail as (insert into queue.job_detail (id, errors) select id, jsonb_build_array(jsonb_build_object('message', $1::text)) from moved)
		insert into queue.failed (id, run_at, finished_at, attempt, queue, grp)
		select id, run_at, clock_timestamp(), 1, queue, grp from moved`, message, ids)
}

// spreadRows makes the state tables fill only a tenth of each page, so that 25,000 jobs
// make a table that is too large to be read whole.
func spreadRows(t *testing.T, db queue.DB) {
	t.Helper()
	for _, table := range []string{"waiting", "blocked", "failed", "done"} {
		testkit.Exec(t, db, `alter table queue.`+table+` set (fillfactor = 10)`)
	}
}

// seedJobs begins a statement that adds $2 jobs to queue $1.
const seedJobs = `with j as (
	insert into queue.job (created_at, max_attempts, priority, queue, kind, payload)
	select now(), 25, 0, $1, 'task', '{}' from generate_series(1, $2::integer) returning *) `

// seedWaiting and seedHistory add more rows than Insert and a pool could in a test's time.
func seedWaiting(t *testing.T, db queue.DB, name string, n int) {
	t.Helper()
	testkit.Exec(t, db, seedJobs+`insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind)
		select id, now(), 2, priority, false, queue, kind from j`, name, n)
}

func seedHistory(t *testing.T, db queue.DB, name string, n int) {
	t.Helper()
	testkit.Exec(t, db, seedJobs+`insert into queue.done (id, run_at, finished_at, attempt, cancelled, queue)
		select id, now(), now(), 1, false, queue from j`, name, n)
}

func TestStatsCountEveryState(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	assert.Empty(t, statsByName(t, db))

	limits := queue.Limits{Concurrency: 1, GroupConcurrency: 2, Rate: queue.Rate{Jobs: 90, Per: time.Minute}, GroupRate: queue.Rate{Jobs: 5, Per: time.Second}}
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
	require.NoError(t, queue.Pause(t.Context(), db, "idle"))
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(3)})
	for state, err := range map[queue.State]error{
		queue.StateCompleted: nil,
		queue.StateFailed:    queue.Permanent(errors.New("no")),
		queue.StateRetrying:  queue.RetryAfter(errors.New("later"), time.Hour),
	} {
		id := testkit.Insert(t, db, testkit.Task{})
		g.Open <- err
		testkit.AwaitState(t, db, id, state)
	}
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateRunning)
	testkit.Insert(t, db, testkit.Task{}, queue.RunAt(time.Now().Add(-time.Hour)), queue.Group("a"))
	testkit.Insert(t, db, testkit.Task{})
	testkit.Insert(t, db, testkit.Task{}, queue.After(testkit.InsertTasks(t, db, 3, queue.Delay(time.Hour))...))
	require.NoError(t, queue.Cancel(t.Context(), db, testkit.Insert(t, db, testkit.Task{})))

	stats := statsByName(t, db)
	got := stats["default"]
	assert.GreaterOrEqual(t, got.OldestWait, 59*time.Minute)
	got.OldestWait = 0
	assert.Equal(t, queue.QueueStats{Name: "default", Limits: limits, Workers: 3, Counts: map[queue.State]int64{
		"blocked": 1, "ready": 2, "scheduled": 3, "retrying": 1, "running": 1, "completed": 1, "failed": 1, "cancelled": 1,
	}}, got)
	assert.True(t, stats["idle"].Paused)
	assert.Zero(t, stats["idle"].OldestWait)
	assert.Len(t, stats["idle"].Counts, len(queue.States()))
}

func TestLargeTablesAreEstimatedAndSearchedInSteps(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	db := queuetest.NewDB(t)
	const many = 60_000
	spreadRows(t, db)
	past := testkit.Insert(t, db, testkit.Chore{})
	require.NoError(t, queue.Cancel(t.Context(), db, past))
	few := testkit.InsertTasks(t, db, 3, queue.OnQueue("small"))
	grouped := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("big"), queue.Group("a"), queue.Delay(time.Hour))
	stray := testkit.Insert(t, db, testkit.Chore{}, queue.OnQueue("big"), queue.RunAt(time.Now().Add(-time.Hour)))
	markFailed(t, db, "boom", few[0])
	seedWaiting(t, db, "big", many)
	seedHistory(t, db, "big", many)

	t.Run("stats", func(t *testing.T) {
		stats := statsByName(t, db)
		big, small := stats["big"], stats["small"]
		assert.Equal(t, []queue.State{"ready", "completed", "cancelled"}, big.Estimated)
		assert.InEpsilon(t, many, big.Counts["ready"], 0.1)
		assert.InEpsilon(t, many, big.Counts["completed"], 0.1)
		assert.EqualValues(t, 1, big.Counts["scheduled"])
		assert.GreaterOrEqual(t, big.OldestWait, 59*time.Minute)
		assert.Equal(t, []queue.State{"completed", "cancelled"}, small.Estimated)
		assert.EqualValues(t, 2, small.Counts["ready"])
		assert.EqualValues(t, 1, small.Counts["failed"])
	})

	for name, c := range map[string]struct {
		filter queue.Filter
		want   []int64
		steps  bool
	}{
		"kind":   {queue.Filter{Kinds: []string{"chore"}}, []int64{stray, past}, true},
		"none":   {queue.Filter{Kinds: []string{"nothing"}}, nil, true},
		"error":  {queue.Filter{Errors: []string{"boom"}}, few[:1], true},
		"queue":  {queue.Filter{Queues: []string{"small"}, States: []queue.State{"ready"}}, []int64{few[2], few[1]}, false},
		"state":  {queue.Filter{States: []queue.State{"scheduled"}}, []int64{grouped}, false},
		"group":  {queue.Filter{Groups: []string{"a"}, States: []queue.State{"ready", "scheduled"}}, []int64{grouped}, false},
		"failed": {queue.Filter{States: []queue.State{"failed"}}, few[:1], false},
	} {
		t.Run("list by "+name, func(t *testing.T) {
			var got []int64
			calls := 0
			for page := (queue.Page{}); calls == 0 || page.Before != 0; calls++ {
				listing, err := queue.List(t.Context(), db, c.filter, page)
				require.NoError(t, err)
				for _, job := range listing.Jobs {
					got = append(got, job.ID)
				}
				page.Before = listing.Next
			}
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.steps, calls > 1, "%d calls", calls)
			assert.Equal(t, c.want, listAllIDs(t, db, c.filter), "ListAll goes on past empty pages")
		})
	}

	t.Run("get by ids", func(t *testing.T) {
		assert.Equal(t, []int64{past, stray}, getIDs(t, db, []int64{past, stray}))
	})

	t.Run("one unhandled job is found in a backlog", func(t *testing.T) {
		require.NoError(t, queue.Pause(t.Context(), db, "big"))
		testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"big": 1}})
		assert.Equal(t, "chore", findingOf(t, diagnose(t, db), "unhandled_kind").Kind)
	})

	t.Run("many failures are estimated and partly read", func(t *testing.T) {
		markFailed(t, db, "flood", testkit.Scalar[[]int64](t, db, `select array(select id from queue.waiting where id > $1 order by id limit 30000)`, stray)...)
		big := statsByName(t, db)["big"]
		assert.Contains(t, big.Estimated, queue.StateFailed)
		assert.InEpsilon(t, 30_000, big.Counts["failed"], 0.15)
		groups, err := queue.Failures(t.Context(), db)
		require.NoError(t, err)
		require.Len(t, groups, 1)
		assert.True(t, groups[0].Partial)
		assert.EqualValues(t, 10_000, groups[0].Count)
	})
}

func TestPoolsListsLivePoolsOnly(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	stop := testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(4)})
	testkit.InsertTasks(t, db, 2)
	testkit.AwaitCount(t, db, queue.StateRunning, 2)

	testkit.Insert(t, db, testkit.Chore{}, queue.OnQueue("pulled"))
	var pools []queue.PoolInfo
	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{Queue: "pulled"}, func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[testkit.Chore]) (err error) {
		pools, err = queue.Pools(ctx, db)
		return err
	})
	require.NoError(t, err)
	require.Len(t, pools, 1)
	assert.Equal(t, testkit.Workers(4), pools[0].Queues)
	assert.Equal(t, []string{"task"}, pools[0].Kinds)
	assert.Equal(t, 2, pools[0].Running)
	assert.False(t, pools[0].SeenAt.Before(pools[0].StartedAt))

	close(g.Open)
	stop()
	testkit.Exec(t, db, `insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values (1, now(), now(), '15s', '0', false, 'dead', '{"default": 1}', '{task}')`)
	pools, err = queue.Pools(t.Context(), db)
	require.NoError(t, err)
	assert.Empty(t, pools)
	assert.Zero(t, statsByName(t, db)["default"].Workers)
}

func TestThroughputSumsAttemptsByStep(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 5)
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.Payload.N < 2 {
			return queue.Permanent(errors.New("no"))
		}
		return nil
	}))
	testkit.Exec(t, db, `insert into queue.tally select date_trunc('hour', now(), 'UTC') - interval '3h' + n * interval '1m', 'old', n, 10, 1
		from generate_series(0, 2) n`)

	recent, err := queue.Throughput(t.Context(), db, time.Hour, time.Minute)
	require.NoError(t, err)
	var completed, errored int64
	for _, p := range recent {
		completed, errored = completed+p.Completed, errored+p.Errored
	}
	assert.Equal(t, []int64{3, 2}, []int64{completed, errored})

	day, err := queue.Throughput(t.Context(), db, 24*time.Hour, time.Hour)
	require.NoError(t, err)
	assert.Equal(t, queue.Period{At: day[0].At.Truncate(time.Hour), Queue: "old", Completed: 30, Errored: 3}, day[0])

	_, err = queue.Throughput(t.Context(), db, time.Hour, time.Second)
	require.ErrorContains(t, err, "whole number of minutes")
}

func TestFailureGroupsMatchTheirFilters(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 6)
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		if job.Payload.N == 5 {
			return queue.RetryAfter(errors.New("boom"), time.Hour)
		}
		return queue.Permanent(errors.New([]string{"boom", "boom 100%"}[job.Payload.N%2]))
	}))
	other := testkit.Insert(t, db, testkit.Chore{})
	markFailed(t, db, "boom", other)

	groups, err := queue.Failures(t.Context(), db)
	require.NoError(t, err)
	var got []string
	for _, g := range groups {
		got = append(got, fmt.Sprint(g.State, " ", g.Kind, " ", g.Error, " ", g.Count, " ", g.Partial))
		n, err := queue.Count(t.Context(), db, queue.Filter{States: []queue.State{g.State}, Kinds: []string{g.Kind}, Errors: []string{g.Error}})
		require.NoError(t, err)
		assert.Equal(t, g.Count, n)
	}
	assert.Equal(t, []string{"failed task boom 3 false", "failed task boom 100% 2 false", "failed chore boom 1 false", "retrying task boom 1 false"}, got)
	assert.Equal(t, ids[4], groups[0].JobID)

	n, err := queue.RetryMany(t.Context(), db, queue.Filter{Errors: []string{"boom"}, FinishedBefore: testkit.Get(t, db, other).FinishedAt})
	require.NoError(t, err)
	assert.EqualValues(t, 3, n, "neither the later failure nor the unfinished job")
}

func TestAFewJobsShowBesideALargeGroupedBacklog(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	spreadRows(t, db)
	testkit.InsertTasks(t, db, 25_000, queue.Group("a"), queue.Delay(24*time.Hour))
	testkit.Insert(t, db, testkit.Task{}, queue.Group("y"))
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(testkit.ErrBoom), testkit.Hourly), queue.Config{Logger: testkit.Silent})
	testkit.Insert(t, db, testkit.Task{}, queue.Group("z"))

	stats := statsByName(t, db)["default"]
	assert.Positive(t, stats.Counts[queue.StateReady])
	assert.Subset(t, stats.Estimated, []queue.State{queue.StateReady, queue.StateScheduled, queue.StateRetrying})
	failures, err := queue.Failures(t.Context(), db)
	require.NoError(t, err)
	require.Len(t, failures, 1)
	assert.Equal(t, "boom", failures[0].Error)
}

func TestFailuresThatDifferInIDsFormOneGroup(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	groups := map[string][]string{
		"request <*> failed": {
			"request 7 failed", "request req_kTzWqPbn failed", "request req_9fK2 failed", "request deadbeef failed",
			"request abcdefab-12ab-cdef-abcd-0123456789ab failed",
		},
		"dial tcp <*>: timeout after <*>": {"dial tcp 10.0.0.1:5432: timeout after 1.5s", "dial tcp db-2.internal:80: timeout after 30ms", "dial tcp [::1]:443: timeout after 2s"},
		`Post "<*>": lookup <*>: no such host`: {
			`Post "https://acme.example/hooks": lookup acme.example: no such host`,
			`Post "http://in.wonka.example:8080/a?b=c": lookup in.wonka.example: no such host`,
		},
		"GET <*>: refused":                      {"GET https://acme.example/: refused", "GET https://wonka.example/hooks: refused"},
		"no mailbox <*> (GET /users/<*>?x=<*>)": {"no mailbox ann@example.com (GET /users/1?x=2)", "no mailbox b.o+7@mail.example.org (GET /users/22?x=3)"},
		`C:\tmp is <*>% full`:                   {`C:\tmp is 98% full`, `C:\tmp is 99% full`},
		"status 500":                            {"status 500", "status 500"},
		"request 7 refused":                     {"request 7 refused"},
	}
	for _, messages := range groups {
		for _, message := range messages {
			markFailed(t, db, message, testkit.Insert(t, db, testkit.Task{}))
		}
	}

	found, err := queue.Failures(t.Context(), db)
	require.NoError(t, err)
	require.Len(t, found, len(groups))
	assert.Equal(t, []string{"request abcdefab-12ab-cdef-abcd-0123456789ab failed", "request deadbeef failed", "request req_9fK2 failed"}, found[0].Examples)
	for _, g := range found {
		require.Len(t, groups[g.Error], int(g.Count), g.Error)
		filter := queue.Filter{Errors: []string{g.Error}}
		assert.Len(t, listAllIDs(t, db, filter), int(g.Count), g.Error)
		n, err := queue.RetryMany(t.Context(), db, filter)
		require.NoError(t, err)
		assert.Equal(t, g.Count, n, g.Error)
	}
}

func TestTimingsOfWhatAPoolReports(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	stop := testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Logger: testkit.Silent})
	for _, err := range []error{nil, nil, nil, queue.Permanent(testkit.ErrBoom)} {
		testkit.Insert(t, db, testkit.Task{}, queue.RunAt(time.Now().Add(-time.Hour)))
		g.Open <- err
	}
	testkit.AwaitCount(t, db, queue.StateCompleted, 3)
	id := testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateRunning).ID
	require.NoError(t, queue.Cancel(t.Context(), db, id))
	testkit.AwaitState(t, db, id, queue.StateCancelled)
	stop()

	timings, err := queue.Timings(t.Context(), db, time.Hour)
	require.NoError(t, err)
	require.Len(t, timings, 3)
	for i, name := range []string{"/task", "default/", "default/task"} {
		got := timings[i]
		assert.Equal(t, name, got.Queue+"/"+got.Kind)
		assert.Equal(t, []any{int64(3), int64(1), int64(1), 0.25}, []any{got.Completed, got.Errored, got.Cancelled, got.ErrorShare})
		assert.InEpsilon(t, time.Hour, got.WaitMedian, 0.5)
		assert.Positive(t, got.RunP95)
	}
	periods, err := queue.Throughput(t.Context(), db, time.Hour, time.Minute)
	require.NoError(t, err)
	assert.EqualValues(t, 1, periods[len(periods)-1].Cancelled)
	_, err = queue.Timings(t.Context(), db, 0)
	require.ErrorContains(t, err, "must be positive")
}

func TestTimingsOfALongTallyWeighBurstsAndKeepRareKinds(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	// Each row's attempts all waited under 1 ms, and ran for as long as one bucket stands for.
	add := func(kind string, minutes, writers, attempts, bucket int) {
		testkit.Exec(t, db, `
			insert into queue.tally (minute, queue, kind, writer, completed, errored, waited, ran)
			select date_trunc('minute', now()) - m * interval '1 minute', 'default', $1, $5 * 100 + w, $4, 0, array[$4::bigint],
			       array(select case when b = $5::integer then $4::bigint else 0 end from generate_series(1, 32) b)
			from generate_series(1, $2::integer) m, generate_series(1, $3::integer) w`, kind, minutes, writers, attempts, bucket)
	}
	add("common", 1000, 10, 9, 5)   // 90,000 of 8 to 16 ms
	add("common", 1, 1, 10_000, 11) // 10,000 of 512 to 1,024 ms
	add("rare", 1, 1, 2, 3)

	timings, err := queue.Timings(t.Context(), db, 24*time.Hour)
	require.NoError(t, err)
	common, rare := timings[0], timings[1]
	assert.EqualValues(t, 100_000, common.Completed)
	assert.InEpsilon(t, 12400*time.Microsecond, common.RunMedian, 0.05)
	assert.InEpsilon(t, 768*time.Millisecond, common.RunP95, 0.05)
	assert.Equal(t, queue.Timing{
		Kind: "rare", Completed: 2, WaitMedian: 500 * time.Microsecond, WaitP95: 950 * time.Microsecond,
		RunMedian: 3 * time.Millisecond, RunP95: 3900 * time.Microsecond,
	}, rare)

	timings, err = queue.Timings(t.Context(), db, 10*time.Minute)
	require.NoError(t, err)
	assert.Less(t, timings[0].Completed, int64(11_000))
}

func TestTimingsIncludeRunsThatEndInAWait(t *testing.T) {
	t.Parallel()
	db, reg := queuetest.NewDB(t), queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		if job.Queue == "snoozing" {
			return queue.Snooze(time.Hour)
		}
		return queue.Sleep(ctx, "nap", time.Hour)
	})
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("snoozing"))
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("sleeping"))
	queuetest.WorkAll(t, db, reg)

	timings, err := queue.Timings(t.Context(), db, time.Hour)
	require.NoError(t, err)
	require.Len(t, timings, 5, "the kind, and each queue with and without it")
	for _, timing := range timings {
		assert.Positive(t, timing.RunP95)
		assert.Positive(t, timing.WaitP95)
		assert.Zero(t, timing.Completed+timing.Errored+timing.Cancelled)
	}
}
