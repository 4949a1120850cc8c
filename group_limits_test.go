package queue_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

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
