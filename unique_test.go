package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

func requireDuplicate(t *testing.T, db queue.DB, of int64, p queue.Payload, opt queue.InsertOption) {
	t.Helper()
	in, err := queue.Insert(t.Context(), db, p, opt)
	require.NoError(t, err)
	require.Equal(t, queue.Inserted{ID: of, Duplicate: true}, in)
}

func TestUniqueHoldsWhileTheJobIsUnfinished(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	key := queue.Unique(strings.Repeat("long\x00\xff", 10_000))
	id := insertJob(t, db, task{1}, key)
	assert.NotEqual(t, id, insertJob(t, db, chore{}, key), "keys are per kind")

	tx := beginTx(t, db)
	requireDuplicate(t, tx, id, task{2}, key)
	require.NoError(t, tx.Commit(t.Context()), "a duplicate does not abort the transaction")

	g := newGate()
	startPool(t, db, tasks(g.handle), queue.Config{})
	assert.Equal(t, task{1}, receive(t, g.started).Payload)
	requireDuplicate(t, db, id, task{3}, key)
	g.open <- queue.Permanent(errBoom)
	awaitState(t, db, id, queue.StateFailed)

	twin := insertJob(t, db, task{4}, key, queue.Delay(time.Hour))
	require.NotEqual(t, id, twin)
	tx = beginTx(t, db)
	require.ErrorIs(t, queue.Retry(t.Context(), tx, id), queue.ErrDuplicate)
	require.NoError(t, queue.Cancel(t.Context(), tx, id))
	require.ErrorIs(t, queue.Retry(t.Context(), tx, id), queue.ErrDuplicate)
	assert.Equal(t, queue.StateCancelled, getJob(t, tx, id).State)
	require.NoError(t, queue.Cancel(t.Context(), tx, twin))
	n, err := queue.RetryIDs(t.Context(), tx, []int64{id, twin})
	require.NoError(t, err)
	assert.EqualValues(t, 1, n, "of two twins, one comes back")
	assert.Equal(t, 3, countJobs(t, tx))
}

func TestContendedKeyWaitsForItsRival(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, commit := range []bool{true, false} {
		key := fmt.Sprint(commit)
		for _, opt := range []queue.InsertOption{queue.Unique(key), queue.UniqueFor(key, time.Hour), queue.Debounce(key, time.Hour)} {
			rival := beginTx(t, db)
			first := insertJob(t, rival, task{}, opt)
			second := make(chan queue.Inserted)
			go func() {
				in, err := queue.Insert(t.Context(), db, task{}, opt)
				assert.NoError(t, err)
				second <- in
			}()
			awaitLockWait(t, db)
			if commit {
				require.NoError(t, rival.Commit(t.Context()))
			} else {
				require.NoError(t, rival.Rollback(t.Context()))
			}
			in := receive(t, second)
			assert.Equal(t, commit, in.Duplicate)
			assert.Equal(t, commit, in.ID == first)
			getJob(t, db, in.ID)
		}
	}
}

func TestUniqueForOutlivesTheJob(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	key := queue.UniqueFor("delivery", time.Hour)
	id := insertJob(t, db, task{}, key)
	queuetest.WorkAll(t, db, tasks(succeed), queue.Config{Retention: queue.NoRetention})
	requireDuplicate(t, db, id, task{}, key)

	execSQL(t, db, `update queue.job_key set until = now()`)
	next := insertJob(t, db, task{}, key)
	assert.NotEqual(t, id, next)
	requireDuplicate(t, db, next, task{}, key)

	execSQL(t, db, `update queue.job_key set until = now()`)
	startPool(t, db, tasks(succeed), queue.Config{})
	eventually(t, "the key is pruned", func() bool { return scalar[int](t, db, `select count(*) from queue.job_key`) == 0 })
}

func TestDebounceReplacesOnlyAJobThatHasNotStarted(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	g := newGate()
	startPool(t, db, tasks(g.handle), queue.Config{Backoff: noBackoff})
	id := insertJob(t, db, task{1}, queue.Debounce("k", time.Hour), queue.Group("g"))
	requireDuplicate(t, db, id, task{2}, queue.Debounce("k", 2*time.Hour))
	assert.Greater(t, time.Until(getJob(t, db, id).RunAt), time.Hour)
	requireDuplicate(t, db, id, task{3}, queue.Debounce("k", 0))
	assert.Equal(t, task{3}, receive(t, g.started).Payload)

	next := insertJob(t, db, task{4}, queue.Debounce("k", time.Hour))
	require.NotEqual(t, id, next, "a running job does not swallow a change")
	g.open <- errBoom
	assert.Equal(t, id, receive(t, g.started).ID, "its retry does not collide with the twin")
	requireDuplicate(t, db, next, task{5}, queue.Debounce("k", time.Hour))
	close(g.open)
}

func TestKeysInBatches(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.InsertMany(t.Context(), db, []task{{1}, {2}}, queue.Unique("k"))
	require.ErrorContains(t, err, "whole batch")

	in, err := queue.InsertMany(t.Context(), db, []queue.Payload{
		queue.With(task{1}, queue.Debounce("z", 0)), task{}, queue.With(task{}, queue.Unique("a")), queue.With(task{2}, queue.Debounce("z", 0)),
	})
	require.NoError(t, err)
	assert.IsIncreasing(t, []int64{in[0].ID, in[1].ID, in[2].ID})
	assert.Equal(t, queue.Inserted{ID: in[0].ID, Duplicate: true}, in[3])
	assert.Equal(t, in[0].ID, queuetest.RequireInserted(t, db, task{2}).ID)

	var g errgroup.Group
	for seed := range uint64(4) {
		g.Go(func() error {
			r := rand.New(rand.NewPCG(seed, 0))
			for round := range 10 {
				var batch []queue.Payload
				for _, n := range r.Perm(50) {
					key := fmt.Sprint(round, "/", n)
					batch = append(batch, queue.With(chore{}, []queue.InsertOption{queue.Unique(key), queue.UniqueFor(key, time.Hour), queue.Debounce(key, 0)}[n%3]))
				}
				if _, err := queue.InsertMany(t.Context(), db, batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, g.Wait(), "the same keys in other orders do not deadlock")
	assert.Len(t, queuetest.Jobs[chore](t, db), 500)
}

func TestSQLAndGoShareKeys(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for extra, opt := range map[string]queue.InsertOption{
		``: queue.Unique("é"), `, unique_for => '1 hour'`: queue.UniqueFor("é", time.Hour), `, debounce => '1 hour'`: queue.Debounce("é", time.Hour),
	} {
		statement := `select queue.insert('task', '{}', unique_key => 'é'` + extra + `)`
		id := scalar[int64](t, db, statement)
		requireDuplicate(t, db, id, task{}, opt)
		assert.Equal(t, id, scalar[int64](t, db, statement))
	}
}

func TestTwinThatCanNeverStartGivesWay(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	expired := insertJob(t, db, task{}, queue.Unique("expired"), queue.Expires(time.Microsecond))
	late := insertJob(t, db, task{}, queue.Unique("late"), queue.Expires(time.Hour))
	queuetest.WorkAll(t, db, tasks(func(context.Context, *queue.Job[task]) error { return queue.Snooze(2 * time.Hour) }))
	unswept := insertJob(t, db, task{}, queue.Unique("unswept"), queue.Expires(time.Microsecond))

	for key, twin := range map[string]int64{"expired": expired, "late": late, "unswept": unswept} {
		in, err := queue.Insert(t.Context(), db, task{}, queue.Unique(key), queue.Expires(time.Hour))
		require.NoError(t, err)
		assert.False(t, in.Duplicate, key)
		old := getJob(t, db, twin)
		assert.Equal(t, queue.StateCancelled, old.State, key)
		assert.Contains(t, old.Errors[0].Message, "expired", key)
		requireDuplicate(t, db, in.ID, task{}, queue.Unique(key))
	}
}

func TestBatchesThatChangeTheirTwinsDoNotDeadlockWithBulkChanges(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	batch := make([]queue.Payload, 200)
	insert := func() error { _, err := queue.InsertMany(t.Context(), db, batch); return err }
	for round := range 10 {
		for i := range batch {
			key := fmt.Sprint(round, i)
			batch[i] = []queue.Payload{
				queue.With(task{}, queue.Debounce(key, time.Hour)),
				queue.With(task{}, queue.Unique(key), queue.Expires(time.Microsecond)),
			}[i%2]
		}
		require.NoError(t, insert())
		// Both wait for one row, so that each holds some of the others when it goes on.
		blocker := beginTx(t, db)
		execSQL(t, blocker, `select from queue.job_key where key = (select percentile_disc(0.5) within group (order by key) from queue.job_key) for update`)
		var g errgroup.Group
		g.Go(insert)
		awaitLockWait(t, db)
		g.Go(func() error {
			_, err := queue.CancelMany(t.Context(), db, queue.Filter{Kinds: []string{"task"}})
			return err
		})
		eventually(t, "both wait", func() bool {
			return scalar[int](t, db, `select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`) == 2
		})
		require.NoError(t, blocker.Rollback(t.Context()))
		require.NoError(t, g.Wait())
		_, err := queue.DeleteMany(t.Context(), db, queue.Filter{Kinds: []string{"task"}})
		require.NoError(t, err)
	}
}

func TestDebouncedJobThatIsDueKeepsItsPlace(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := insertJob(t, db, task{1}, queue.Debounce("k", 0))
	due := getJob(t, db, id).RunAt
	insertJob(t, db, task{100})
	requireDuplicate(t, db, id, task{2}, queue.Debounce("k", 0))
	requireDuplicate(t, db, id, task{3}, queue.Debounce("k", time.Hour))
	assert.Equal(t, due, getJob(t, db, id).RunAt)

	g := newGate()
	startPool(t, db, tasks(g.handle), queue.Config{Queues: workers(1)})
	assert.Equal(t, task{3}, receive(t, g.started).Payload)
	close(g.open)
}

func TestMaxWaitBoundsTheDelayOfDebounce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := insertJob(t, db, task{1}, queue.Debounce("k", time.Hour), queue.MaxWait(time.Hour))
	bound := getJob(t, db, id).CreatedAt.Add(time.Hour)
	requireDuplicate(t, db, id, queue.With(task{2}, queue.MaxWait(time.Hour)), queue.Debounce("k", time.Hour))
	assert.Equal(t, bound, getJob(t, db, id).RunAt)
	execSQL(t, db, `select queue.insert('task', '{"N":3}', unique_key => 'k', debounce => '1 hour', max_wait => '1 hour')`)
	assert.Equal(t, bound, queuetest.RequireInserted(t, db, task{3}).RunAt)
}

func TestNewestDebouncedPayloadRunsLast(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err   error
		first queue.State
	}{
		"the first waits to be retried": {queue.RetryAfter(errBoom, time.Hour), queue.StateCancelled},
		"the first fails for good":      {queue.Permanent(errBoom), queue.StateFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			g := newGate()
			startPool(t, db, tasks(g.handle), queue.Config{})
			first := insertJob(t, db, task{1}, queue.Debounce("k", 0))
			receive(t, g.started)
			next := insertJob(t, db, task{2}, queue.Debounce("k", 0))
			requireDuplicate(t, db, next, task{3}, queue.Debounce("k", 0))
			n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, accept)
			require.NoError(t, err)
			require.Zero(t, n, "a key runs one job at a time")

			g.open <- c.err
			assert.Equal(t, task{3}, receive(t, g.started).Payload)
			close(g.open)
			awaitState(t, db, next, queue.StateCompleted)
			require.ErrorIs(t, queue.Retry(t.Context(), db, first), queue.ErrDuplicate)
			assert.Equal(t, c.first, getJob(t, db, first).State)
		})
	}
}

func TestWorkOfADebouncedBatchIsLinear(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	pagesRead := func(jobs, keys int) int {
		batch := make([]queue.Payload, jobs)
		for i := range batch {
			batch[i] = queue.With(task{i}, queue.Debounce(fmt.Sprint(i%keys), time.Hour))
		}
		const fetched = `select sum(pg_stat_get_xact_blocks_fetched(oid))::integer from pg_class where relnamespace = 'queue'::regnamespace`
		tx := beginTx(t, db)
		before := scalar[int](t, tx, fetched)
		for range 2 { // the second time, every key has a twin
			_, err := queue.InsertMany(t.Context(), tx, batch)
			require.NoError(t, err)
		}
		pages := scalar[int](t, tx, fetched) - before
		queuetest.RequireInserted(t, tx, task{jobs - 1})
		assert.Equal(t, keys, countJobs(t, tx))
		require.NoError(t, tx.Rollback(t.Context()))
		return pages
	}
	assert.Less(t, pagesRead(3000, 1), 10*pagesRead(300, 1))
	assert.Less(t, pagesRead(3000, 3000), 20*pagesRead(300, 300), "ten times the jobs, in deeper indexes")
}

func TestSuccessorTakesOverItsHandlersKey(t *testing.T) {
	t.Parallel()
	for _, transactional := range []bool{false, true} {
		db, key := queuetest.NewDB(t), queue.Unique("chain")
		var ran []int
		handle := func(ctx context.Context, db queue.DB, job *queue.Job[task]) error {
			if ran = append(ran, job.Payload.N); job.Payload.N == 3 {
				return nil
			}
			next, err := queue.Insert(ctx, db, task{job.Payload.N + 1}, key)
			assert.False(t, next.Duplicate)
			again, againErr := queue.Insert(ctx, db, task{99}, key)
			assert.Equal(t, queue.Inserted{ID: next.ID, Duplicate: true}, again, "a key has one successor")
			return errors.Join(err, againErr)
		}
		reg := queue.NewRegistry()
		if transactional {
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[task]) error { return handle(ctx, tx, job) })
		} else {
			queue.Register(reg, func(ctx context.Context, job *queue.Job[task]) error { return handle(ctx, db, job) })
		}
		insertJob(t, db, task{0}, key)
		queuetest.WorkAll(t, db, reg)
		assert.Equal(t, []int{0, 1, 2, 3}, ran)
		assert.Zero(t, scalar[int](t, db, `select count(*) from queue.job_key`))
	}
}

// The transaction's snapshot still shows the key's old row, beside the one that it writes.
func TestKeyThatWasFreedAfterTheSnapshotIsTaken(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ended, held := insertJob(t, db, task{}, queue.Unique("freed")), insertJob(t, db, task{}, queue.Unique("held"))
	tx := beginTx(t, db)
	execSQL(t, tx, `set transaction isolation level repeatable read; select 1`)
	require.NoError(t, queue.Cancel(t.Context(), db, ended))

	in, err := queue.InsertMany(t.Context(), tx, []queue.Payload{queue.With(task{}, queue.Unique("freed")), queue.With(task{}, queue.Unique("held"))})
	require.NoError(t, err)
	require.False(t, in[0].Duplicate)
	assert.Equal(t, queue.Inserted{ID: held, Duplicate: true}, in[1])
	requireDuplicate(t, tx, in[0].ID, task{}, queue.Unique("freed"))
	require.NoError(t, queue.Cancel(t.Context(), tx, in[0].ID))
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, []int64{held}, scalar[[]int64](t, db, `select array(select job_id from queue.job_key)`))
}

// A retry takes back a free key and locks a held one. A batch must meet them in the same order.
func TestRetryOfSeveralKeysDoesNotDeadlockWithABatch(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	keys := scalar[[]string](t, db, `select array(
		select k from unnest('{a,b,c}'::text[]) k order by decode(queue._hash_key('debounce', 'task', k), 'base64'))`)
	var batch []queue.Payload
	for _, key := range keys {
		batch = append(batch, queue.With(task{}, queue.Debounce(key, time.Hour)))
	}
	free, held := insertJob(t, db, batch[0]), insertJob(t, db, batch[2])
	require.NoError(t, queue.Cancel(t.Context(), db, free))
	blocker := beginTx(t, db)
	insertJob(t, blocker, batch[1])

	var g errgroup.Group
	g.Go(func() error { _, err := queue.InsertMany(t.Context(), db, batch); return err })
	awaitLockWait(t, db)
	g.Go(func() error { _, err := queue.RetryIDs(t.Context(), db, []int64{free, held}); return err })
	eventually(t, "both wait", func() bool {
		return scalar[int](t, db, `select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`) == 2
	})
	require.NoError(t, blocker.Rollback(t.Context()))
	require.NoError(t, g.Wait())
}
