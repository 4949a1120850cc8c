package suite

import (
	"context"
	"fmt"
	"slices"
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

// graph builds jobs that depend on each other, and ends them one by one. No pool runs, so whatever
// follows from an end has happened in the ending transaction, unless the test calls upkeep.
type graph struct {
	t  *testing.T
	db *pgxpool.Pool
}

func newGraph(t *testing.T) graph { return graph{t, queuetest.NewDB(t)} }

func (g graph) add(opts ...queue.InsertOption) int64 {
	g.t.Helper()
	return testkit.Insert(g.t, g.db, testkit.Task{}, opts...)
}

// start claims one job as a SQL worker would, but without its upkeep, and returns the receipt.
func (g graph) start(id int64) string {
	g.t.Helper()
	return testkit.Scalar[string](g.t, g.db, `
		select id || ':0000000000000001' from queue._start_jobs(
			jsonb_populate_record(null::queue._claimer, jsonb_build_object('lease', 0, 'token', 1, 'deadline', now() + '1 hour')),
			array(select ctid from queue.waiting where id = $1), null, now())`, id)
}

const (
	completeReceipt = `select queue.complete($1, '"done"')`
	failReceipt     = `select queue.fail($1, 'boom', permanent => true)`
)

func (g graph) complete(id int64) {
	g.t.Helper()
	require.True(g.t, testkit.Scalar[bool](g.t, g.db, completeReceipt, g.start(id)))
}

func (g graph) fail(id int64) {
	g.t.Helper()
	require.True(g.t, testkit.Scalar[bool](g.t, g.db, failReceipt, g.start(id)))
}

// crash loses the worker of a job's attempt.
func (g graph) crash(id int64) {
	g.start(id)
	testkit.Exec(g.t, g.db, `update queue.running set deadline = now() where id = $1`, id)
	g.upkeep()
}

func (g graph) expire(id int64) {
	testkit.Exec(g.t, g.db, `with w as (update queue.waiting set expires_at = now() where id = $1)
		update queue.blocked set expires_at = now() where id = $1`, id)
	g.upkeep()
}

func (g graph) cancel(id int64) { require.NoError(g.t, queue.Cancel(g.t.Context(), g.db, id)) }
func (g graph) retry(id int64)  { require.NoError(g.t, queue.Retry(g.t.Context(), g.db, id)) }
func (g graph) delete(id int64) { require.NoError(g.t, queue.Delete(g.t.Context(), g.db, id)) }
func (g graph) upkeep()         { testkit.Exec(g.t, g.db, `select queue._upkeep(0, '{}', '-infinity')`) }

func (g graph) keepNothing() {
	testkit.Exec(g.t, g.db, `insert into queue.retention (queue, keep, changed_at) values ('default', '0', now())`)
}

func (g graph) get(id int64) *queue.Info { return testkit.Get(g.t, g.db, id) }

func (g graph) requireState(want queue.State, ids ...int64) {
	g.t.Helper()
	for _, id := range ids {
		require.Equal(g.t, want, g.get(id).State, "job %d", id)
	}
}

func (g graph) list(filter queue.Filter) (jobs []*queue.Info) {
	for job, err := range queue.ListAll(g.t.Context(), g.db, filter) {
		require.NoError(g.t, err)
		jobs = append(jobs, job)
	}
	return jobs
}

// chain inserts n jobs from SQL, each after the one before, and returns the first and the last.
func (g graph) chain(n int) (first, last int64) {
	first = g.add()
	return first, testkit.Scalar[int64](g.t, g.db, `
		with recursive link(id, n) as (
			select $1::bigint, 1 union all select queue.insert('task', '{}', after => array[id]), n + 1 from link where n < $2)
		select max(id) from link`, first, n)
}

func TestEveryWayThatADependencyEnds(t *testing.T) {
	t.Parallel()
	pull := func(result error) func(graph, int64) {
		return func(g graph, _ int64) {
			n, _ := queue.TryDequeue(g.t.Context(), g.db, queue.Pull{}, func(context.Context, pgx.Tx, []*queue.Job[testkit.Task]) error { return result })
			require.Equal(g.t, 1, n)
		}
	}
	pool := func(result error) func(graph, int64) {
		return func(g graph, id int64) {
			stop := testkit.StartPool(g.t, g.db, testkit.Tasks(testkit.Returning(result)), queue.Config{Logger: testkit.Silent})
			testkit.Eventually(g.t, "the job has ended", func() bool { return g.get(id).State.Finished() })
			stop()
		}
	}
	completed, failed, cancelled := queue.Dependencies{Total: 1, Completed: 1}, queue.Dependencies{Total: 1, Failed: 1}, queue.Dependencies{Total: 1, Cancelled: 1}
	for name, tc := range map[string]struct {
		end       func(graph, int64)
		counts    queue.Dependencies
		after     queue.State
		followUps int
	}{
		"completed in a pool": {pool(nil), completed, queue.StateReady, 0},
		"completed in a pull": {pull(nil), completed, queue.StateReady, 0},
		"completed from SQL":  {graph.complete, completed, queue.StateReady, 0},
		"failed in a pool":    {pool(testkit.ErrBoom), failed, queue.StateBlocked, 1},
		"failed in a pull":    {pull(testkit.ErrBoom), failed, queue.StateBlocked, 1},
		"failed from SQL":     {graph.fail, failed, queue.StateBlocked, 1},
		"crashed":             {graph.crash, failed, queue.StateBlocked, 1},
		"expired":             {graph.expire, cancelled, queue.StateCancelled, 1},
		"cancelled":           {graph.cancel, cancelled, queue.StateCancelled, 0},
		"cancelled from SQL":  {func(g graph, id int64) { testkit.Exec(g.t, g.db, `select queue.cancel($1)`, id) }, cancelled, queue.StateCancelled, 0},
		"deleted":             {graph.delete, cancelled, queue.StateCancelled, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, elsewhere := newGraph(t), queue.OnQueue("elsewhere")
			id := g.add(queue.MaxAttempts(1), queue.OnFailure(testkit.Chore{}))
			after, afterEnd := g.add(queue.After(id), elsewhere), g.add(queue.AfterEnd(id), elsewhere)
			g.requireState(queue.StateBlocked, after, afterEnd)

			tc.end(g, id)
			g.requireState(tc.after, after)
			g.requireState(queue.StateReady, afterEnd)
			assert.Equal(t, tc.counts, g.get(after).Dependencies)
			assert.Equal(t, tc.counts, g.get(afterEnd).Dependencies)
			followUps := queuetest.Jobs[testkit.Chore](t, g.db)
			require.Len(t, followUps, tc.followUps)
			for _, job := range followUps {
				assert.Equal(t, id, job.FollowUpFor)
			}
			assert.Zero(t, testkit.Scalar[int](t, g.db, `select count(*) from queue.recheck`), "nothing was left for later")
		})
	}
}

func TestWhatFollowsFromAnEndCommitsOrRollsBackWithIt(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	require.NoError(t, queue.SetAlert(t.Context(), g.db, testkit.Chore{Name: "alert"}))
	id := g.add(queue.Unique("k"), queue.OnFailure(testkit.Chore{Name: "follow-up"}))
	dependant, receipt := g.add(queue.AfterEnd(id)), g.start(id)

	tx := testkit.Begin(t, g.db)
	testkit.Exec(t, tx, failReceipt, receipt)
	assert.Equal(t, queue.StateReady, testkit.Get(t, tx, dependant).State)
	assert.Len(t, queuetest.Jobs[testkit.Chore](t, tx), 2)
	assert.NotEqual(t, id, testkit.Insert(t, tx, testkit.Task{}, queue.Unique("k")))
	require.NoError(t, tx.Rollback(t.Context()))

	g.requireState(queue.StateBlocked, dependant)
	assert.Empty(t, queuetest.Jobs[testkit.Chore](t, g.db))
	assert.Equal(t, id, g.add(queue.Unique("k")))
}

func TestTheIDsThatAJobCanWaitFor(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	waiting, completed, failed, cancelled := g.add(), g.add(), g.add(), g.add()
	g.complete(completed)
	g.fail(failed)
	g.cancel(cancelled)

	g.requireState(queue.StateReady, g.add(queue.After()), g.add(queue.AfterEnd()), g.add(queue.After(completed)),
		g.add(queue.AfterEnd(completed, failed, cancelled)))
	g.requireState(queue.StateScheduled, g.add(queue.After(completed), queue.Delay(time.Hour)))
	g.requireState(queue.StateBlocked, g.add(queue.After(failed)), g.add(queue.AfterEnd(failed), queue.After(failed)))
	g.requireState(queue.StateCancelled, g.add(queue.After(waiting, cancelled)))

	twice := g.add(queue.After(waiting, waiting), queue.After(completed, waiting))
	assert.Equal(t, queue.Dependencies{Total: 2, Completed: 1}, g.get(twice).Dependencies)
	g.complete(waiting)
	g.requireState(queue.StateReady, twice)
}

func TestARefusedDependencyLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	first, last := g.chain(4)
	tx := testkit.Begin(t, g.db)
	for name, tc := range map[string]struct {
		opts []queue.InsertOption
		want string
	}{
		"an unknown id":          {[]queue.InsertOption{queue.After(first, 999)}, "not found: job 999"},
		"an unknown dependant":   {[]queue.InsertOption{queue.Before(999)}, "not found: job 999, which was to wait for it, does not exist"},
		"a job that is not held": {[]queue.InsertOption{queue.Before(first)}, "wrong state"},
		"a cycle of two":         {[]queue.InsertOption{queue.After(last), queue.Before(last)}, "cycle"},
		"a longer cycle":         {[]queue.InsertOption{queue.AfterEnd(last), queue.Before(first + 1)}, "cycle"},
	} {
		for _, key := range [][]queue.InsertOption{nil, {queue.Unique("k")}} {
			batch := []queue.Payload{testkit.Task{}, queue.With(testkit.Task{}, slices.Concat(tc.opts, key)...)}
			_, err := queue.InsertMany(t.Context(), tx, batch)
			require.ErrorContains(t, err, tc.want, name)
		}
	}
	_, err := queue.Insert(t.Context(), tx, testkit.Task{}, queue.After(999))
	require.ErrorIs(t, err, queue.ErrNotFound)
	_, err = queue.Insert(t.Context(), tx, testkit.Task{}, queue.Before(first))
	require.ErrorIs(t, err, queue.ErrWrongState)
	_, err = queue.Insert(t.Context(), tx, testkit.Task{}, queue.After(first), queue.Debounce("k", 0))
	require.ErrorContains(t, err, "Debounce")
	_, err = queue.InsertMany(t.Context(), tx, make([]testkit.Task, 1001), queue.After(make([]int64, 1000)...))
	require.ErrorContains(t, err, "1000000 dependencies")
	_, err = queue.InsertMany(t.Context(), tx, []queue.Payload{
		queue.With(testkit.Task{}, queue.After(first+1), queue.Before(first+2)),
		queue.With(testkit.Task{}, queue.After(last), queue.Before(first+1)),
	})
	require.ErrorContains(t, err, "cycle")

	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, 4, testkit.Count(t, g.db))
	assert.Zero(t, testkit.Scalar[int](t, g.db, `select count(*) from queue.job_key`))
}

func TestAGraphBuiltFromSQL(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	insert := func(args string, ids ...any) int64 {
		return testkit.Scalar[int64](t, g.db, `select queue.insert('task', '{}'`+args+`)`, ids...)
	}
	top := insert(``)
	left := insert(`, after => array[$1::bigint]`, top)
	bottom := insert(`, after_end => array[$1::bigint]`, left)
	right := insert(`, after => array[$1::bigint], before => $2`, top, bottom)
	_, err := g.db.Exec(t.Context(), `select queue.insert('task', '{}', after => array[$1::bigint], before => $2)`, bottom, left)
	require.ErrorContains(t, err, "cycle")
	_, err = g.db.Exec(t.Context(), `select queue.insert('task', '{}', after => '{999}')`)
	require.ErrorContains(t, err, "job 999")

	g.complete(top)
	g.complete(left)
	g.requireState(queue.StateBlocked, bottom)
	g.fail(right)
	g.requireState(queue.StateReady, bottom)
}

func TestAFailedDependencyThatIsRetried(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a, b := g.add(), g.add()
	after, both, released := g.add(queue.After(a)), g.add(queue.AfterEnd(a, b)), g.add(queue.AfterEnd(a))
	g.fail(a)
	require.ErrorIs(t, queue.Retry(t.Context(), g.db, after), queue.ErrWrongState)
	g.retry(a)
	g.complete(b)
	g.requireState(queue.StateBlocked, after, both)
	g.requireState(queue.StateReady, released)
	assert.Equal(t, queue.Dependencies{Total: 2, Completed: 1}, g.get(both).Dependencies)
	assert.Equal(t, queue.Dependencies{Total: 1, Failed: 1}, g.get(released).Dependencies)
	g.complete(a)
	g.requireState(queue.StateReady, after, both)
}

func TestCancellingPassesDownTheLineAndRetryingUndoesIt(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a, gone := g.add(), g.add()
	b := g.add(queue.After(a, gone), queue.OnFailure(testkit.Chore{}))
	c := g.add(queue.After(b))
	callback := g.add(queue.AfterEnd(c))
	g.complete(gone)
	g.delete(gone)
	g.cancel(a)
	g.requireState(queue.StateCancelled, b, c)
	g.requireState(queue.StateReady, callback)
	assert.Contains(t, g.get(b).Errors[0].Message, fmt.Sprintf("job %d, which it depends on", a))
	assert.Contains(t, g.get(c).Errors[0].Message, fmt.Sprintf("job %d, which it depends on", b))
	assert.Equal(t, queue.Dependencies{Total: 1, Cancelled: 1}, g.get(c).Dependencies)
	assert.Empty(t, queuetest.Jobs[testkit.Chore](t, g.db), "a cancelled job has not failed")

	g.retry(b)
	g.requireState(queue.StateCancelled, b)
	n, err := queue.RetryIDs(t.Context(), g.db, []int64{c, b, a})
	require.NoError(t, err)
	assert.EqualValues(t, 3, n)
	g.requireState(queue.StateBlocked, b, c)
	assert.Equal(t, queue.Dependencies{Total: 2, Completed: 1}, g.get(b).Dependencies)
	g.complete(a)
	g.complete(b)
	g.requireState(queue.StateReady, c)
}

func TestALongChainIsCancelledAtOnce(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	g := newGraph(t)
	first, _ := g.chain(1500)
	g.cancel(first)
	assert.Equal(t, 1500, testkit.Count(t, g.db, queue.StateCancelled))
}

func TestUpkeepFinishesWhatIsOverTheBudgetOfDependants(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	testkit.Exec(t, g.db, `create or replace function queue._dependant_budget() returns integer language sql immutable as 'select 10'`)
	for _, tc := range []struct {
		state queue.State
		end   func(int64)
		chain bool
	}{{queue.StateReady, g.complete, false}, {queue.StateCancelled, g.cancel, false}, {queue.StateCancelled, g.cancel, true}} {
		first := g.add()
		if tc.chain {
			first, _ = g.chain(36)
		} else {
			testkit.InsertTasks(t, g.db, 35, queue.After(first))
		}
		tc.end(first)
		for _, left := range []int{25, 15, 5, 0, 0} {
			require.Equal(t, left, testkit.Count(t, g.db, queue.StateBlocked))
			g.upkeep()
		}
		g.requireState(tc.state, testkit.Scalar[int64](t, g.db, `select max(id) from queue.jobs`))
		assert.Zero(t, testkit.Scalar[int](t, g.db, `select count(*) from queue.recheck`))
	}
}

func TestABatchGrowsWhileItRuns(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	summary := testkit.Insert(t, g.db, testkit.Chore{}, queue.AfterEnd(testkit.Insert(t, g.db, testkit.Task{N: 3})))
	reg, seen := queue.NewRegistry(), make(chan queue.Dependencies, 2)
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
		if job.Payload.N == 0 {
			return queue.Permanent(testkit.ErrBoom)
		}
		_, err := queue.InsertMany(ctx, tx, []testkit.Task{{N: job.Payload.N - 1}, {N: job.Payload.N - 1}}, queue.Before(summary))
		return err
	})
	queue.Register(reg, func(_ context.Context, job *queue.Job[testkit.Chore]) error {
		seen <- job.Dependencies
		return nil
	})
	testkit.StartPool(t, g.db, reg, queue.Config{Logger: testkit.Silent})
	assert.Equal(t, queue.Dependencies{Total: 15, Completed: 7, Failed: 8}, testkit.Receive(t, seen))
}

func TestDependenciesAndDependantsCanBeListed(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a, b := g.add(), g.add()
	both, one := g.add(queue.After(a, b)), g.add(queue.After(b))
	g.complete(a)
	results := map[int64]string{}
	for _, job := range g.list(queue.Filter{DependenciesOf: both}) {
		results[job.ID] = string(job.Result)
	}
	assert.Equal(t, map[int64]string{a: `"done"`, b: ""}, results)
	dependants := g.list(queue.Filter{DependantsOf: b})
	require.Len(t, dependants, 2)
	assert.ElementsMatch(t, []int64{both, one}, []int64{dependants[0].ID, dependants[1].ID})
}

func TestADependencyIsKeptUntilItsDependantsAreDone(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	g.keepNothing()
	a := g.add()
	first, second := g.add(queue.After(a)), g.add(queue.After(a))
	g.complete(a)
	g.complete(first)
	g.upkeep()
	g.fail(second)
	g.upkeep()
	assert.JSONEq(t, `"done"`, string(g.get(a).Result), "a failed dependant can be retried")

	g.retry(second)
	g.complete(second)
	g.upkeep()
	assert.Zero(t, testkit.Scalar[int](t, g.db, `select (select count(*) from queue.job) + (select count(*) from queue.dependency)
		+ (select count(*) from queue.dependency_count) + (select count(*) from queue.done_log)`))
}

func TestDependenciesWithUniqueKeys(t *testing.T) {
	t.Parallel()
	t.Run("a duplicate adds nothing", func(t *testing.T) {
		t.Parallel()
		g := newGraph(t)
		a, b := g.add(), g.add()
		keyed, summary := g.add(queue.Unique("k"), queue.After(a)), g.add(queue.After(a))
		require.Equal(t, keyed, g.add(queue.Unique("k"), queue.After(b), queue.Before(summary)))
		g.complete(a)
		g.requireState(queue.StateReady, keyed, summary)
	})
	t.Run("a job that is cancelled with its dependency frees its key", func(t *testing.T) {
		t.Parallel()
		g := newGraph(t)
		a := g.add()
		keyed := g.add(queue.Unique("k"), queue.After(g.add(queue.After(a))))
		g.cancel(a)
		assert.NotEqual(t, keyed, g.add(queue.Unique("k")))
	})
	t.Run("the twin that an insert expires was the last dependency", func(t *testing.T) {
		t.Parallel()
		g := newGraph(t)
		twin := g.add(queue.Unique("k"))
		summary := g.add(queue.AfterEnd(twin))
		testkit.Exec(t, g.db, `update queue.waiting set expires_at = now() where id = $1`, twin)
		_, err := queue.Insert(t.Context(), g.db, testkit.Task{}, queue.Unique("k"), queue.Before(summary))
		require.ErrorIs(t, err, queue.ErrWrongState, "the summary would not have waited for the new job")
	})
	for _, holderFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("a successor waits for both; the holder ends first: ", holderFirst), func(t *testing.T) {
			t.Parallel()
			g := newGraph(t)
			successor, receipts := g.successorWithDependency()
			if !holderFirst {
				slices.Reverse(receipts)
			}
			testkit.Exec(t, g.db, completeReceipt, receipts[0])
			g.requireState(queue.StateBlocked, successor)
			testkit.Exec(t, g.db, completeReceipt, receipts[1])
			g.requireState(queue.StateReady, successor)
		})
	}
}

// successorWithDependency returns a job that waits for the holder of its key and for another job,
// and the receipts of those two.
func (g graph) successorWithDependency() (successor int64, receipts []string) {
	holder := testkit.Scalar[int64](g.t, g.db, `select queue.insert('task', '{}', unique_key => 'k')`)
	other := g.add()
	receipts = []string{g.start(holder), g.start(other)}
	return testkit.Scalar[int64](g.t, g.db, `select ids[1] from queue._insert_specs(array[jsonb_build_object(
		'kind', 'task', 'queue', 'default', 'priority', 0, 'max_attempts', 1, 'mode', 'unique', 'key', queue._hash_key('unique', 'task', 'k'),
		'after', array[$2::bigint])], '{"{}"}', '{null}', p_inserters => array[$1::bigint])`, holder, other), receipts
}

func TestABlockedJobKeepsItsPlaceInAnOrderedGroup(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	require.NoError(t, queue.SetLimits(t.Context(), g.db, "default", queue.Limits{Ordered: true}))
	var ran []int64
	reg := testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		ran = append(ran, job.ID)
		return nil
	})
	a, b := testkit.Insert(t, g.db, testkit.Chore{}), testkit.Insert(t, g.db, testkit.Chore{})
	line := queue.Group("line")
	released, second, _, fourth := g.add(line, queue.After(a)), g.add(line), g.add(line, queue.After(b)), g.add(line)
	queuetest.WorkAll(t, g.db, reg)
	assert.Empty(t, ran)
	g.complete(a)
	queuetest.WorkAll(t, g.db, reg)
	assert.Equal(t, []int64{released, second}, ran)
	g.cancel(b)
	queuetest.WorkAll(t, g.db, reg)
	assert.Equal(t, []int64{released, second, fourth}, ran)
}
