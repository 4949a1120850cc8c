package queue_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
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

func limitedDB(t *testing.T, limits queue.Limits) *pgxpool.Pool {
	t.Helper()
	db := queuetest.NewDB(t)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", limits))
	return db
}

// insertGroups gives each of n groups a task with the number seq.
func insertGroups(t *testing.T, db queue.DB, n, seq int, opts ...queue.InsertOption) []queue.Inserted {
	t.Helper()
	batch := make([]queue.Payload, n)
	for g := range batch {
		batch[g] = queue.With(testkit.Task{N: seq}, queue.Group(fmt.Sprintf("g%04d", g)))
	}
	inserted, err := queue.InsertMany(t.Context(), db, batch, opts...)
	require.NoError(t, err)
	return inserted
}

// pullGroups takes one batch and returns the group of each job in it, sorted.
func pullGroups(t *testing.T, db *pgxpool.Pool, n int) (groups []string) {
	t.Helper()
	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: n}, func(_ context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		for _, job := range jobs {
			groups = append(groups, job.Group)
		}
		return nil
	})
	require.NoError(t, err)
	slices.Sort(groups)
	return groups
}

func TestBadLimitsAreRefused(t *testing.T) {
	t.Parallel()
	err := queue.SetLimits(t.Context(), queuetest.NewDB(t), "", queue.Limits{Concurrency: -1, Rate: queue.Rate{Jobs: 1}, GroupRate: queue.Rate{Per: time.Second}})
	for _, want := range []string{"name is empty", "Concurrency must", "Rate needs", "GroupRate needs"} {
		require.ErrorContains(t, err, want)
	}
}

func TestGroupsTakeTurnsWithinAPriority(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 1000, queue.Group("big"))
	testkit.InsertTasks(t, db, 1000)
	testkit.InsertTasks(t, db, 3, queue.Group("small"))
	testkit.InsertTasks(t, db, 2, queue.Group("urgent"), queue.Priority(1))

	var turns []string
	for range 8 {
		turns = append(turns, pullGroups(t, db, 1)...)
	}
	assert.Equal(t, []string{"urgent", "urgent", "big", "small", "", "big", "small", ""}, turns)
	assert.Equal(t, []string{"", "", "", "", "big", "big", "big", "big", "small"}, pullGroups(t, db, 9), "a batch is shared out, and filled")
}

func TestConcurrencyLimitsAreReachedAndNeverExceeded(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{Concurrency: 7, GroupConcurrency: 2})
	for seq := range 60 {
		insertGroups(t, db, 5, seq, queue.Priority(seq%2))
	}
	var mu sync.Mutex
	running := map[string]int{}
	g := testkit.NewGate()
	reg := testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		count := func(n int) {
			mu.Lock()
			defer mu.Unlock()
			running[job.Group] += n
			running["all"] += n
			assert.LessOrEqual(t, running[job.Group], 2)
			assert.LessOrEqual(t, running["all"], 7)
		}
		count(1)
		defer count(-1)
		return g.Handle(ctx, job)
	})
	for range 3 {
		testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(5), Poll: neverPoll})
	}
	for range 7 {
		testkit.Receive(t, g.Started)
	}
	assert.Empty(t, pullGroups(t, db, 5), "pulls are bound too")
	close(g.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 300)
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select max(attempt) from queue.jobs`))
}

func TestLimitsChangeWhilePoolsRun(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Poll: neverPoll})
	testkit.InsertTasks(t, db, 3)
	testkit.AwaitCount(t, db, queue.StateRunning, 3)

	for _, limit := range []int{4, 6, 0} {
		require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Concurrency: limit}))
		testkit.InsertTasks(t, db, 5)
		if limit == 0 {
			limit = 18
		}
		testkit.AwaitCount(t, db, queue.StateRunning, limit)
	}
	close(g.Open)
}

func TestRatesHoldInEveryWindow(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{Rate: queue.Rate{Jobs: 10, Per: 200 * time.Millisecond}, GroupRate: queue.Rate{Jobs: 3, Per: 300 * time.Millisecond}})
	for seq := range 9 {
		insertGroups(t, db, 4, seq, queue.Priority(seq%2))
	}
	testkit.InsertTasks(t, db, 20)
	for range 2 {
		testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Poll: neverPoll})
	}
	testkit.AwaitCount(t, db, queue.StateCompleted, 56)
	assert.GreaterOrEqual(t, testkit.Scalar[time.Duration](t, db, `
		select min(gap) from (select started_at - lag(started_at, 10) over (order by started_at) as gap from queue.jobs) g`), 200*time.Millisecond)
	assert.GreaterOrEqual(t, testkit.Scalar[time.Duration](t, db, `
		select min(gap) from (select started_at - lag(started_at, 3) over (partition by group_name order by started_at) as gap
		                      from queue.jobs where group_name is not null) g`), 300*time.Millisecond)
	testkit.Exec(t, db, `update queue.start_log set until = until - interval '1 minute'`)
	testkit.Eventually(t, "the rates' state is gone", func() bool { return testkit.Scalar[int](t, db, `select count(*) from queue.start_log`) == 0 })
}

func TestGroupRateRemembersJobsThatTrickleIn(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{GroupRate: queue.Rate{Jobs: 2, Per: time.Hour}})
	for _, want := range []int{1, 1, 0} {
		testkit.Insert(t, db, testkit.Task{}, queue.Group("g"))
		assert.Len(t, pullGroups(t, db, 5), want)
	}
}

func TestOrderedRunsAGroupInLineThroughRetries(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{Ordered: true})
	for seq := range 20 {
		insertGroups(t, db, 6, seq, queue.Priority(seq%3))
	}
	var mu sync.Mutex
	next := map[string]int{}
	reg := testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, next[job.Group], job.Payload.N)
		if job.ID%5 == 0 && job.Attempt == 1 {
			return queue.RetryAfter(testkit.ErrBoom, 20*time.Millisecond)
		}
		next[job.Group]++
		return nil
	})
	for range 3 {
		testkit.StartPool(t, db, reg, queue.Config{Poll: neverPoll, Logger: testkit.Silent})
	}
	testkit.AwaitCount(t, db, queue.StateCompleted, 120)
}

func TestOrderedAcrossKindsAndOverlappingTransactions(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{Ordered: true})
	slow := testkit.Begin(t, db)
	early := testkit.Insert(t, slow, testkit.Task{}, queue.Group("g"))
	late := testkit.Insert(t, db, testkit.Task{}, queue.Group("g")) // does not wait for slow
	other := testkit.Insert(t, db, testkit.Chore{}, queue.Group("g"))
	last := testkit.Insert(t, db, testkit.Task{}, queue.Group("g"))

	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	assert.Equal(t, late, testkit.Receive(t, g.Started).ID)
	require.NoError(t, slow.Commit(t.Context()))
	assert.Empty(t, pullGroups(t, db, 5), "the earlier job waits for the one that is running")
	close(g.Open)
	testkit.AwaitState(t, db, early, queue.StateCompleted)
	assert.Empty(t, pullGroups(t, db, 5), "a kind that nobody here works holds its place")
	require.NoError(t, queue.Delete(t.Context(), db, other))
	testkit.AwaitState(t, db, last, queue.StateCompleted)
}

// With this many blocked groups the claim parks them, and each way out must bring them back.
func TestHeldGroupsResume(t *testing.T) {
	t.Parallel()
	const groups = 600
	failed := queue.Filter{States: []queue.State{queue.StateFailed}}
	bulk := func(do func(context.Context, queue.DB, queue.Filter) (int64, error)) func(queue.DB) error {
		return func(db queue.DB) error { _, err := do(t.Context(), db, failed); return err }
	}
	for name, release := range map[string]func(queue.DB) error{
		"retried": bulk(queue.RetryMany), "cancelled": bulk(queue.CancelMany), "deleted": bulk(queue.DeleteMany),
		"unordered": func(db queue.DB) error { return queue.SetLimits(t.Context(), db, "default", queue.Limits{}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := limitedDB(t, queue.Limits{Ordered: true})
			for seq := range 4 {
				insertGroups(t, db, groups, seq, queue.MaxAttempts(1))
			}
			testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
				if job.Payload.N == 0 && job.Attempt == 1 {
					return testkit.ErrBoom
				}
				return nil
			}), queue.Config{Queues: testkit.Workers(100), Logger: testkit.Silent})
			testkit.AwaitCount(t, db, queue.StateFailed, groups)
			testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{N: 1}, queue.Group("free")), queue.StateCompleted)
			testkit.Eventually(t, "groups are parked", func() bool {
				return testkit.Scalar[int](t, db, `select count(parked_until) from queue.waiting`) > groups
			})
			assert.Equal(t, 3*groups, testkit.Count(t, db, queue.StateReady))

			require.NoError(t, release(db))
			testkit.Eventually(t, "nothing waits", func() bool { return testkit.Count(t, db, queue.StateReady, queue.StateRunning) == 0 })
		})
	}
}

func TestGroupsParkedOverTheirRateResumeWhenItIsRaised(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{GroupRate: queue.Rate{Jobs: 1, Per: time.Hour}})
	for seq := range 2 {
		insertGroups(t, db, 600, seq)
	}
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: testkit.Workers(100)})
	testkit.AwaitCount(t, db, queue.StateCompleted, 600)
	testkit.Eventually(t, "groups are parked", func() bool { return testkit.Scalar[int](t, db, `select count(parked_until) from queue.waiting`) > 300 })
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{GroupRate: queue.Rate{Jobs: 2, Per: time.Hour}}))
	testkit.AwaitCount(t, db, queue.StateCompleted, 1200)
}

// heldDB has enough ordered groups of a chore and then a task that a claim for tasks parks them.
func heldDB(t *testing.T) (db *pgxpool.Pool, heads, followers []queue.Inserted) {
	t.Helper()
	db = limitedDB(t, queue.Limits{Ordered: true})
	heads, followers = insertGroups(t, db, 600, 0), insertGroups(t, db, 600, 1)
	testkit.Exec(t, db, `with job as (update queue.job set kind = 'chore' where id <= $1)
		update queue.waiting set kind = 'chore' where id <= $1`, heads[599].ID)
	require.Empty(t, pullGroups(t, db, 600))
	require.Equal(t, 600, testkit.Scalar[int](t, db, `select count(parked_until) from queue.waiting`))
	return db, heads, followers
}

func TestParkingNeverHidesTheHeadOfALine(t *testing.T) {
	t.Parallel()
	db, _, _ := heldDB(t)
	// Like a job that commits between a claim's look at the clock and its walk.
	insertGroups(t, db, 600, 2, queue.OnQueue("late"))
	testkit.Exec(t, db, `update queue.job set queue = 'default', grp = grp || '+' where queue = 'late';
		update queue.waiting set run_at = now() + interval '1 second', queue = 'default', grp = grp || '+' where queue = 'late'`)
	pullGroups(t, db, 600)

	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Ignore[testkit.Chore])
	testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(100)})
	testkit.AwaitCount(t, db, queue.StateCompleted, 1800)
}

func TestLockedFollowerHoldsUpOnlyItsOwnLine(t *testing.T) {
	t.Parallel()
	db, heads, followers := heldDB(t)
	tx := testkit.Begin(t, db)
	require.NoError(t, queue.Cancel(t.Context(), tx, followers[0].ID))
	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Ignore[testkit.Chore])
	testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(100)})
	testkit.AwaitState(t, db, heads[0].ID, queue.StateCompleted)
	testkit.AwaitCount(t, db, queue.StateCompleted, 1199)

	require.NoError(t, tx.Rollback(t.Context()))
	testkit.AwaitState(t, db, followers[0].ID, queue.StateCompleted)
}

func TestOneTenantsScheduledFloodDoesNotDelayAnothers(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, group := range []string{"a", "b", "c"} {
		testkit.InsertTasks(t, db, map[string]int{"a": 3000, "b": 1, "c": 3000}[group], queue.Group(group), queue.Delay(time.Hour))
	}
	testkit.Exec(t, db, `update queue.waiting set run_at = now(), parked_until = now()`)
	assert.Equal(t, []string{"a", "b", "c"}, pullGroups(t, db, 3))
}

func TestRunUntilIdleReturnsBesideHeldGroups(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for i, name := range []string{"a", "b", "c"} {
		require.NoError(t, queue.SetLimits(t.Context(), db, name, queue.Limits{Ordered: true}))
		testkit.InsertTasks(t, db, i, queue.OnQueue(name))
		testkit.Insert(t, db, testkit.Chore{}, queue.OnQueue(name), queue.Group("g"))
		testkit.Insert(t, db, testkit.Task{}, queue.OnQueue(name), queue.Group("g"))
	}
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateCompleted))
}

func TestTurnsLeaveNoRowsBehind(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	db := queuetest.NewDB(t)
	for seq := range 10 {
		insertGroups(t, db, 100, seq)
	}
	for range 4 {
		testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: testkit.Workers(3)})
	}
	testkit.AwaitCount(t, db, queue.StateCompleted, 1000)
	assert.LessOrEqual(t, testkit.Scalar[int](t, db, `select count(*) from queue.turn`), 4)
}

func setGroupLimits(t *testing.T, db queue.DB, group string, limits queue.GroupLimits) {
	t.Helper()
	require.NoError(t, queue.SetGroupLimits(t.Context(), db, "default", group, limits))
}

// fillGroups gives n tasks to each group, of which each letter names one.
func fillGroups(t *testing.T, db queue.DB, letters string, n int) {
	t.Helper()
	for _, group := range letters {
		testkit.InsertTasks(t, db, n, queue.Group(string(group)))
	}
}

// changeTiers is the code that docs/limits.md shows.
func changeTiers(ctx context.Context, db queue.DB) error {
	err := queue.SetGroupLimits(ctx, db, "webhooks", "acme", queue.GroupLimits{
		Concurrency: 20,
		Rate:        queue.Rate{Jobs: 100, Per: time.Second},
		Weight:      5,
	})
	if err != nil {
		return err
	}
	err = queue.UpdateLimits(ctx, db, "webhooks", func(l *queue.Limits) { l.Concurrency = 200 })
	if err != nil {
		return err
	}
	err = queue.UpdateGroupLimits(ctx, db, "webhooks", "acme", func(l *queue.GroupLimits) { l.Weight = 10 })
	return err
}

func TestLimitsCanBeReadBackAndChangedOneAtATime(t *testing.T) {
	t.Parallel()
	db, ctx := queuetest.NewDB(t), t.Context()
	requireLimits := func(want queue.Limits, wantGroups map[string]queue.GroupLimits) {
		t.Helper()
		limits, err := queue.GetLimits(ctx, db, "webhooks")
		require.NoError(t, err)
		groups, err := queue.GetGroupLimits(ctx, db, "webhooks")
		require.NoError(t, err)
		require.Equal(t, want, limits)
		require.Equal(t, wantGroups, groups)
	}
	requireLimits(queue.Limits{}, map[string]queue.GroupLimits{})

	limits := queue.Limits{
		Concurrency: 1, GroupConcurrency: 2, Ordered: true,
		Rate: queue.Rate{Jobs: 3, Per: 1500 * time.Microsecond}, GroupRate: queue.Rate{Jobs: math.MaxInt32, Per: math.MaxInt64},
	}
	require.NoError(t, queue.SetLimits(ctx, db, "webhooks", limits))
	require.NoError(t, queue.SetGroupLimits(ctx, db, "webhooks", "bob's", queue.GroupLimits{Weight: 2}))
	require.NoError(t, changeTiers(ctx, db))
	limits.Concurrency = 200
	groups := map[string]queue.GroupLimits{"bob's": {Weight: 2}, "acme": {Concurrency: 20, Rate: queue.Rate{Jobs: 100, Per: time.Second}, Weight: 10}}
	requireLimits(limits, groups)

	require.ErrorContains(t, queue.UpdateLimits(ctx, db, "webhooks", func(l *queue.Limits) { l.Concurrency = -1 }), "Concurrency must")
	require.ErrorContains(t, queue.UpdateGroupLimits(ctx, db, "webhooks", "", func(*queue.GroupLimits) {}), "group is empty")
	err := queue.SetGroupLimits(ctx, db, "", "\x00", queue.GroupLimits{Concurrency: -1, Rate: queue.Rate{Jobs: 1}, Weight: 1001})
	for _, want := range []string{"name is empty", "holds NUL", "Concurrency must", "Rate needs", "Weight must"} {
		require.ErrorContains(t, err, want)
	}
	_, err = queue.GetLimits(ctx, db, "")
	require.ErrorContains(t, err, "name is empty")
	_, err = queue.GetGroupLimits(ctx, db, "")
	require.ErrorContains(t, err, "name is empty")
	requireLimits(limits, groups)

	require.NoError(t, queue.SetLimits(ctx, db, "webhooks", queue.Limits{}))
	requireLimits(queue.Limits{}, groups)
	for group := range groups {
		require.NoError(t, queue.SetGroupLimits(ctx, db, "webhooks", group, queue.GroupLimits{}))
	}
	requireLimits(queue.Limits{}, map[string]queue.GroupLimits{})
	assert.False(t, testkit.Scalar[bool](t, db, `select limited from queue.queue_setting`), "its claims take no lock any more")
}

func TestConcurrentUpdatesOfLimitsAllCount(t *testing.T) {
	t.Parallel()
	db, ctx := queuetest.NewDB(t), t.Context()
	var updates sync.WaitGroup
	for range 10 {
		updates.Go(func() { assert.NoError(t, queue.UpdateLimits(ctx, db, "q", func(l *queue.Limits) { l.Concurrency++ })) })
		updates.Go(func() {
			assert.NoError(t, queue.UpdateGroupLimits(ctx, db, "q", "g", func(l *queue.GroupLimits) { l.Weight++ }))
		})
	}
	updates.Wait()
	limits, err := queue.GetLimits(ctx, db, "q")
	require.NoError(t, err)
	assert.Equal(t, 10, limits.Concurrency)
	groups, err := queue.GetGroupLimits(ctx, db, "q")
	require.NoError(t, err)
	assert.Equal(t, 10, groups["g"].Weight)
}

func TestGroupHasItsOwnConcurrency(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{GroupConcurrency: 2})
	setGroupLimits(t, db, "a", queue.GroupLimits{Concurrency: 4})
	setGroupLimits(t, db, "b", queue.GroupLimits{Concurrency: 1, Weight: 3})
	setGroupLimits(t, db, "c", queue.GroupLimits{Weight: 5})
	fillGroups(t, db, "abcd", 6)
	gate := testkit.NewGate()
	for range 2 {
		testkit.StartPool(t, db, testkit.Tasks(gate.Handle), queue.Config{Poll: neverPoll})
	}
	requireRunning := func(want string) {
		t.Helper()
		testkit.AwaitCount(t, db, queue.StateRunning, len(want))
		require.Empty(t, pullGroups(t, db, 5))
		require.Equal(t, want, testkit.Scalar[string](t, db, `select string_agg(group_name, '' order by group_name) from queue.jobs where state = 'running'`))
	}
	requireRunning("aaaabccdd")
	setGroupLimits(t, db, "b", queue.GroupLimits{})
	requireRunning("aaaabbccdd")
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{}))
	requireRunning("aaaabbbbbbccccccdddddd")
	close(gate.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 24)
}

func TestGroupHasItsOwnRate(t *testing.T) {
	t.Parallel()
	for groupRate, want := range map[queue.Rate]string{{}: "aaabccccc", {Jobs: 2, Per: time.Hour}: "aaabcc"} {
		db := limitedDB(t, queue.Limits{GroupRate: groupRate})
		setGroupLimits(t, db, "a", queue.GroupLimits{Rate: queue.Rate{Jobs: 3, Per: time.Hour}})
		setGroupLimits(t, db, "b", queue.GroupLimits{Rate: queue.Rate{Jobs: 1, Per: 24 * time.Hour}, Weight: 4})
		fillGroups(t, db, "abc", 5)
		assert.Equal(t, want, strings.Join(pullGroups(t, db, 100), ""))
		testkit.Exec(t, db, `update queue.start_log set at = at - interval '2 hours'`)
		again := strings.Join(pullGroups(t, db, 100), "")
		assert.Equal(t, "aa", strings.TrimRight(again, "c"), "each has its own period")
	}
}

func TestParkedGroupResumesWhenItsOwnRateIsRaised(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{GroupRate: queue.Rate{Jobs: 1, Per: time.Hour}})
	insertGroups(t, db, 400, 0)
	insertGroups(t, db, 400, 1)
	require.Len(t, pullGroups(t, db, 1000), 400)
	require.Empty(t, pullGroups(t, db, 1000))
	parked := testkit.Scalar[string](t, db, `select min(grp) from queue.waiting where parked_until is not null`)
	setGroupLimits(t, db, parked, queue.GroupLimits{Rate: queue.Rate{Jobs: 2, Per: time.Hour}})
	assert.Equal(t, []string{parked}, pullGroups(t, db, 1000))
}

func TestWeightsHoldAcrossClaimsOfAnySize(t *testing.T) {
	t.Parallel()
	for _, sizes := range [][]int{{1}, {2}, {3}, {5}, {60}, {2, 28}, {4, 1, 10}} {
		t.Run(fmt.Sprint(sizes), func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			setGroupLimits(t, db, "a", queue.GroupLimits{Weight: 3})
			setGroupLimits(t, db, "c", queue.GroupLimits{Weight: 2})
			fillGroups(t, db, "abc", 60)
			got := map[string]int{}
			for i, total := 0, 0; total < 60; i++ {
				groups := pullGroups(t, db, sizes[i%len(sizes)])
				require.Len(t, groups, sizes[i%len(sizes)])
				for _, group := range groups {
					got[group]++
					total++
				}
			}
			assert.Equal(t, map[string]int{"a": 30, "b": 10, "c": 20}, got)
		})
	}
}

func TestOneWorkerFollowsTheWeights(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	setGroupLimits(t, db, "a", queue.GroupLimits{Weight: 3})
	setGroupLimits(t, db, "z", queue.GroupLimits{Weight: 2}) // the last group, and it runs dry in the middle of a turn
	fillGroups(t, db, "a", 10)
	fillGroups(t, db, "bz", 3)
	testkit.InsertTasks(t, db, 2)
	var order strings.Builder
	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		order.WriteString((job.Group + "-")[:1])
		return nil
	}))
	assert.Equal(t, "aaabzz-aaabz-aaaba", order.String())
}

func TestQueueWithoutGroupLimitsNeverReadsThem(t *testing.T) {
	t.Parallel()
	db := limitedDB(t, queue.Limits{GroupConcurrency: 5, GroupRate: queue.Rate{Jobs: 5, Per: time.Hour}})
	require.NoError(t, queue.SetGroupLimits(t.Context(), db, "other", "a", queue.GroupLimits{Weight: 2}))
	fillGroups(t, db, "abc", 5)
	tx := testkit.Begin(t, db)
	const scans = `select seq_scan + idx_scan from pg_stat_xact_user_tables where relname = 'group_setting'`
	before := testkit.Scalar[int](t, tx, scans)
	require.Equal(t, 12, testkit.Scalar[int](t, tx, `select count(*) from queue.dequeue('default', 12)`))
	assert.Equal(t, before, testkit.Scalar[int](t, tx, scans))
	assert.True(t, testkit.Scalar[bool](t, tx, `select credit is null from queue.turn`))
}
