package queue_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// assertMatches checks that listing and counting agree that a filter matches exactly these jobs.
func assertMatches(t *testing.T, db queue.DB, filter queue.Filter, want ...int64) {
	t.Helper()
	assert.ElementsMatch(t, want, listAllIDs(t, db, filter), "%+v", filter)
	n, err := queue.Count(t.Context(), db, filter)
	require.NoError(t, err)
	assert.EqualValues(t, len(want), n, "%+v", filter)
}

func databaseNow(t *testing.T, db queue.DB) time.Time {
	t.Helper()
	return testkit.Scalar[time.Time](t, db, `select clock_timestamp()`)
}

func TestFilterByTag(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	const user = `user:7') or true -- %\`
	done := testkit.Insert(t, db, testkit.Task{}, queue.Tag(user, "welcome"))
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
	followUp := testkit.Insert(t, db, testkit.Chore{}, queue.Tag(user), queue.Delay(time.Hour))
	other := testkit.Insert(t, db, testkit.Chore{}, queue.Tag("user:70"), queue.Delay(time.Hour))

	assertMatches(t, db, queue.Filter{Tag: user}, done, followUp)
	assertMatches(t, db, queue.Filter{Tag: user, Kinds: []string{"task"}}, done)
	assertMatches(t, db, queue.Filter{Tag: "user:7"})
	n, err := queue.CancelMany(t.Context(), db, queue.Filter{Tag: user})
	require.NoError(t, err)
	assert.EqualValues(t, 1, n)
	assertMatches(t, db, queue.Filter{States: []queue.State{queue.StateScheduled}}, other)

	_, err = queue.DeleteMany(t.Context(), db, queue.Filter{Tag: "", CreatedAfter: time.Time{}.Local()})
	require.ErrorContains(t, err, "the filter is empty")
	_, err = queue.Count(t.Context(), db, queue.Filter{Tag: "\x00"})
	require.ErrorContains(t, err, "NUL")
}

func TestFilterByDependency(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tagged := testkit.Insert(t, db, testkit.Task{}, queue.Tag("first"))
	parts := append(testkit.InsertTasks(t, db, 10_050), tagged) // more than one call of List searches
	summary := testkit.Insert(t, db, testkit.Chore{}, queue.AfterEnd(parts...))
	other := testkit.Insert(t, db, testkit.Chore{}, queue.AfterEnd(tagged, parts[5]), queue.Tag("first"))
	require.NoError(t, queue.Cancel(t.Context(), db, parts[0]))

	slices.Sort(parts)
	slices.Reverse(parts)
	assert.Equal(t, parts, listAllIDs(t, db, queue.Filter{DependenciesOf: summary}))
	assertMatches(t, db, queue.Filter{DependenciesOf: summary, States: []queue.State{queue.StateCancelled}}, tagged+1)
	assertMatches(t, db, queue.Filter{DependenciesOf: summary, Tag: "first"}, tagged)
	assertMatches(t, db, queue.Filter{DependantsOf: tagged}, summary, other)
	assertMatches(t, db, queue.Filter{States: []queue.State{queue.StateBlocked}}, summary, other)
	assertMatches(t, db, queue.Filter{DependantsOf: summary})
	assertMatches(t, db, queue.Filter{DependenciesOf: tagged})
}

func TestFilterByText(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Chore{Name: "plain"})
	for _, text := range []string{`100%`, `a_n`, `it's`, `say "hi"`, `C:\dir`, `R&D <x>`, `Zoë 😀`, `.*`, `$1 @.`, "two\nlines"} {
		id := testkit.Insert(t, db, testkit.Chore{Name: "(" + text + ")"})
		markFailed(t, db, "("+text+")", id)
		assertMatches(t, db, queue.Filter{PayloadContains: text}, id)
		assertMatches(t, db, queue.Filter{ErrorContains: text}, id)
	}
	escaped := testkit.Scalar[int64](t, db, `select queue.insert('task', '{"N": 7, "city": "K\u00f6ln \u0026 \u0000"}'::text, max_attempts => 2)`)
	assertMatches(t, db, queue.Filter{PayloadContains: "köLN"}, escaped)
	assertMatches(t, db, queue.Filter{PayloadContains: `"n": 7`}, escaped)

	queuetest.WorkAll(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		return queue.RetryAfter(fmt.Errorf("Timeout in attempt %d", job.Attempt), 0)
	}), queue.Config{Logger: testkit.Silent})
	assertMatches(t, db, queue.Filter{ErrorContains: "timeout in attempt 1"}, escaped)
	assertMatches(t, db, queue.Filter{ErrorContains: "message"})

	named := testkit.Insert(t, db, testkit.Chore{Name: "timeout"})
	assertMatches(t, db, queue.Filter{Contains: "timeout"}, escaped, named)
	assertMatches(t, db, queue.Filter{Contains: "timeout", PayloadContains: "city"}, escaped)
}

func TestASearchStopsAtItsBytesAndSaysHowFarItGot(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	needle := testkit.Insert(t, db, testkit.Chore{Name: "needle"})
	for range 40 {
		testkit.Insert(t, db, testkit.Chore{Name: strings.Repeat("hay ", 1<<17)})
	}
	filter := queue.Filter{PayloadContains: "needle"}
	first, err := queue.List(t.Context(), db, filter, queue.Page{})
	require.NoError(t, err)
	assert.Empty(t, first.Jobs)
	assert.Equal(t, testkit.Get(t, db, first.Next).CreatedAt, first.Reached)

	last, err := queue.List(t.Context(), db, filter, queue.Page{Before: first.Next})
	require.NoError(t, err)
	assert.Equal(t, queue.Listing{Jobs: []*queue.Info{testkit.Get(t, db, needle)}}, last)
}

func TestFilterByTime(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	old := testkit.InsertTasks(t, db, 2)
	require.NoError(t, queue.Cancel(t.Context(), db, old[0]))
	then := databaseNow(t, db)
	require.NoError(t, queue.Cancel(t.Context(), db, old[1]))
	recent := testkit.Insert(t, db, testkit.Task{})

	assertMatches(t, db, queue.Filter{CreatedBefore: then}, old...)
	assertMatches(t, db, queue.Filter{CreatedAfter: then}, recent)
	assertMatches(t, db, queue.Filter{FinishedBefore: then}, old[0])
	assertMatches(t, db, queue.Filter{FinishedAfter: then}, old[1])
}

func TestASchedulesJobsAndHowTheLastOneEnded(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Chore{})
	testkit.StartPool(t, db, testkit.Tasks(testkit.Returning(queue.Permanent(testkit.ErrBoom))), queue.Config{
		Logger: testkit.Silent, Schedules: []queue.Schedule{{Name: "it's yearly", Cron: "0 0 1 6 *", Payload: testkit.Task{}}},
	})
	testkit.Eventually(t, "the schedule is stored", func() bool { return len(testkit.Schedules(t, db)) == 1 })
	assert.Zero(t, testkit.Schedules(t, db)["it's yearly"].LastJobID)
	testkit.Exec(t, db, `update queue.schedule set next_at = next_at - interval '1 year'`)
	testkit.AwaitCount(t, db, queue.StateFailed, 1)

	s := testkit.Schedules(t, db)["it's yearly"]
	assert.Equal(t, queue.StateFailed, s.LastJobState)
	assertMatches(t, db, queue.Filter{Schedule: s.Name}, s.LastJobID)
	assertMatches(t, db, queue.Filter{Schedule: "another"})
	require.NoError(t, queue.Delete(t.Context(), db, s.LastJobID))
	assert.Empty(t, testkit.Schedules(t, db)[s.Name].LastJobState)
}

func TestUnchangedSinceTakesOnlyJobsThatWereCounted(t *testing.T) {
	t.Parallel()
	db, g := queuetest.NewDB(t), testkit.NewGate()
	defer close(g.Open)
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(1), Logger: testkit.Silent})
	ids := testkit.InsertTasks(t, db, 3)
	later := queue.RetryAfter(testkit.ErrBoom, time.Hour)
	g.Open <- later
	testkit.AwaitState(t, db, ids[0], queue.StateRetrying)
	testkit.AwaitState(t, db, ids[1], queue.StateRunning)
	delayed := testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))
	dependant := testkit.Insert(t, db, testkit.Chore{}, queue.AfterEnd(testkit.Insert(t, db, testkit.Chore{}, queue.Delay(time.Hour))))

	counted := databaseNow(t, db)
	in := func(state queue.State) queue.Filter {
		return queue.Filter{States: []queue.State{state}, UnchangedSince: counted}
	}
	assertMatches(t, db, in(queue.StateRetrying), ids[0])
	assertMatches(t, db, in(queue.StateRunning), ids[1])
	assertMatches(t, db, in(queue.StateReady), ids[2])

	// Jobs enter those states by failing, starting, falling due, being released and being inserted.
	g.Open <- later
	testkit.AwaitState(t, db, ids[1], queue.StateRetrying)
	testkit.AwaitState(t, db, ids[2], queue.StateRunning)
	testkit.Exec(t, db, `update queue.waiting set run_at = now() where id = $1`, delayed)
	require.NoError(t, queue.Cancel(t.Context(), db, dependant-1))
	testkit.Insert(t, db, testkit.Chore{})
	assert.Equal(t, 3, testkit.Count(t, db, queue.StateReady))

	assertMatches(t, db, in(queue.StateRunning))
	assertMatches(t, db, in(queue.StateReady))
	n, err := queue.DeleteMany(t.Context(), db, in(queue.StateRetrying))
	require.NoError(t, err)
	assert.EqualValues(t, 1, n)
	assert.Equal(t, queue.StateRetrying, testkit.Get(t, db, ids[1]).State)
}

func TestWhatABulkChangeRefusedStillMatches(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	twinned := testkit.Insert(t, db, testkit.Task{}, queue.Unique("k"))
	testkit.Insert(t, db, testkit.Task{})
	fail := testkit.Tasks(testkit.Returning(queue.Permanent(testkit.ErrBoom)))
	queuetest.WorkAll(t, db, fail, queue.Config{Logger: testkit.Silent})
	testkit.Insert(t, db, testkit.Task{}, queue.Unique("k"), queue.Delay(time.Hour))

	filter := queue.Filter{States: []queue.State{queue.StateFailed}, UnchangedSince: databaseNow(t, db)}
	n, err := queue.RetryMany(t.Context(), db, filter)
	require.NoError(t, err)
	assert.EqualValues(t, 1, n)
	queuetest.WorkAll(t, db, fail, queue.Config{Logger: testkit.Silent}) // the retried job fails again
	assertMatches(t, db, filter, twinned)
	require.ErrorIs(t, queue.Retry(t.Context(), db, twinned), queue.ErrDuplicate)
}

func TestStepsListsResultsAndWaits(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	steps, err := queue.Steps(t.Context(), db, id)
	require.NoError(t, err)
	assert.Empty(t, steps)
	_, err = queue.Steps(t.Context(), db, id+1)
	require.ErrorIs(t, err, queue.ErrNotFound)

	require.NoError(t, queue.Signal(t.Context(), db, "paid", map[string]int{"cents": 5}))
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		_, charged := queue.Step(ctx, "charge", func(context.Context) (string, error) { return "ch_1", nil })
		_, paid := queue.Await[map[string]int](ctx, "paid", time.Hour)
		return errors.Join(charged, paid, queue.Sleep(ctx, "cool off", time.Hour))
	}), queue.Config{})
	testkit.AwaitState(t, db, id, queue.StateBlocked)

	steps, err = queue.Steps(t.Context(), db, id)
	require.NoError(t, err)
	require.Len(t, steps, 3)
	charge, paid, sleep := steps[0], steps[1], steps[2]
	assert.Equal(t, []string{"charge", "", `"ch_1"`}, []string{charge.Name, charge.Awaits, string(charge.Result)})
	assert.False(t, charge.FinishedAt.Before(charge.StartedAt))
	assert.Equal(t, []string{"signal", "paid", `{"cents":5}`}, []string{paid.Awaits, paid.Signal, string(paid.Result)})
	assert.Equal(t, queue.StepInfo{Name: "cool off", Awaits: "time", StartedAt: sleep.StartedAt, Deadline: sleep.StartedAt.Add(time.Hour)}, sleep)
}

func getIDs(t *testing.T, db queue.DB, ids []int64) (found []int64) {
	t.Helper()
	jobs, err := queue.GetIDs(t.Context(), db, ids)
	require.NoError(t, err)
	for _, job := range jobs {
		found = append(found, job.ID)
	}
	return found
}

func TestGetIDs(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 4)
	require.NoError(t, queue.Cancel(t.Context(), db, ids[1]))
	assert.Empty(t, getIDs(t, db, nil))
	assert.Empty(t, getIDs(t, db, []int64{}))
	assert.Equal(t, []int64{ids[1], ids[3], ids[0]}, getIDs(t, db, []int64{ids[1], ids[3], -1, ids[1], ids[0]}))

	var large []int64
	for range 4 {
		large = append(large, testkit.Insert(t, db, testkit.Chore{Name: strings.Repeat("x", 11<<20)}))
	}
	assert.Equal(t, large, getIDs(t, db, large), "more bytes than one reply holds")
}

func listAllIDs(t *testing.T, db queue.DB, filter queue.Filter) (ids []int64) {
	t.Helper()
	for job, err := range queue.ListAll(t.Context(), db, filter) {
		require.NoError(t, err)
		ids = append(ids, job.ID)
	}
	return ids
}

func TestListAll(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 1100)
	slices.Reverse(ids)
	assert.Equal(t, ids, listAllIDs(t, db, queue.Filter{}))

	tx := testkit.Begin(t, db)
	for job, err := range queue.ListAll(t.Context(), tx, queue.Filter{}) {
		require.NoError(t, err)
		require.NoError(t, queue.Delete(t.Context(), tx, job.ID), "the loop's body can use the connection")
		if job.ID == ids[2] {
			break
		}
	}
	assert.Equal(t, ids[3:], listAllIDs(t, tx, queue.Filter{}))

	var errs []error
	for job, err := range queue.ListAll(t.Context(), db, queue.Filter{States: []queue.State{"done"}}) {
		assert.Nil(t, job)
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	require.ErrorContains(t, errs[0], "not a state")
}

func TestListPagesThroughBothTables(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ids := testkit.InsertTasks(t, db, 10)
	testkit.Insert(t, db, testkit.Chore{})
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
		testkit.Insert(t, db, testkit.Task{}) // does not shift the pages
	}
	assert.Equal(t, ids, seen)
}

func TestListingWithADeeplyNestedJobCanBeReadBack(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	require.NoError(t, queue.Cancel(t.Context(), db, id))
	for depth, asString := range map[int]bool{9000: false, 9001: true, 10_000: true, 10_001: true} {
		stored := testdb.NestedJSON(depth)
		testdb.OverwritePayload(t, db, id, stored)
		testkit.Exec(t, db, `update queue.done set result = $1`, stored)
		testkit.Exec(t, db, `insert into queue.job_detail (id, progress) values ($1, $2) on conflict (id) do update set progress = $2`, id, stored)

		listing, err := queue.List(t.Context(), db, queue.Filter{}, queue.Page{})
		require.NoError(t, err)
		data, err := json.Marshal(listing)
		require.NoError(t, err, "at depth %d", depth)
		var back queue.Listing
		require.NoError(t, json.Unmarshal(data, &back))
		if asString {
			stored = strconv.Quote(stored)
		}
		for _, job := range []*queue.Info{testkit.Get(t, db, id), back.Jobs[0]} {
			for _, got := range []json.RawMessage{job.RawPayload, job.Progress, job.Result} {
				assert.Equal(t, stored, string(got))
			}
		}
	}
}

func TestFilterValuesAreOnlyData(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, name := range []string{`it's`, `a\b"c`, `{x,y}`, `NULL`, `$1 %s @.`, `') or true --`} {
		id := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue(name), queue.Group(name))
		filter := queue.Filter{Queues: []string{name}, Groups: []string{name}, CreatedBefore: time.Date(20_000, 1, 1, 0, 0, 0, 0, time.UTC)}
		assert.Equal(t, []int64{id}, listAllIDs(t, db, filter), name)
		n, err := queue.CancelMany(t.Context(), db, filter)
		require.NoError(t, err)
		assert.EqualValues(t, 1, n, name)
	}
}

func TestCountReadsOnlyTheTablesThatCanMatch(t *testing.T) {
	t.Parallel()
	tx := testkit.Begin(t, testkit.Reconfigured(t, queuetest.NewDB(t), func(*pgxpool.Config) {})) // a new session, which has read nothing yet
	testkit.Count(t, tx, queue.StateFailed, queue.StateRunning)
	assert.Equal(t, []string{"failed", "running"}, testkit.Scalar[[]string](t, tx,
		`select array(select relname::text from pg_stat_xact_user_tables where seq_scan + idx_scan > 0 order by 1)`))
}
