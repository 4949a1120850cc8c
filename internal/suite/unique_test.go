package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestUniqueHoldsWhileTheJobIsUnfinished(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	key := queue.Unique(strings.Repeat("long\x00\xff", 10_000))
	id := testkit.Insert(t, db, testkit.Task{N: 1}, key)
	assert.NotEqual(t, id, testkit.Insert(t, db, testkit.Chore{}, key), "keys are per kind")

	tx := testkit.Begin(t, db)
	testkit.RequireDuplicate(t, tx, id, testkit.Task{N: 2}, key)
	require.NoError(t, tx.Commit(t.Context()), "a duplicate does not abort the transaction")

	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	assert.Equal(t, testkit.Task{N: 1}, testkit.Receive(t, g.Started).Payload)
	testkit.RequireDuplicate(t, db, id, testkit.Task{N: 3}, key)
	g.Open <- queue.Permanent(testkit.ErrBoom)
	testkit.AwaitState(t, db, id, queue.StateFailed)

	twin := testkit.Insert(t, db, testkit.Task{N: 4}, key, queue.Delay(time.Hour))
	require.NotEqual(t, id, twin)
	tx = testkit.Begin(t, db)
	require.ErrorIs(t, queue.Retry(t.Context(), tx, id), queue.ErrDuplicate)
	require.NoError(t, queue.Cancel(t.Context(), tx, id))
	require.ErrorIs(t, queue.Retry(t.Context(), tx, id), queue.ErrDuplicate)
	assert.Equal(t, queue.StateCancelled, testkit.Get(t, tx, id).State)
	require.NoError(t, queue.Cancel(t.Context(), tx, twin))
	n, err := queue.RetryIDs(t.Context(), tx, []int64{id, twin})
	require.NoError(t, err)
	assert.EqualValues(t, 1, n, "of two twins, one comes back")
	assert.Equal(t, 3, testkit.Count(t, tx))
}

// insertBehind starts an insert, and lets it wait for a key that rival holds. It then commits rival or
// rolls it back, and returns the insert's result.
func insertBehind[T any](t *testing.T, db *pgxpool.Pool, rival pgx.Tx, commit bool, insert func() (T, error)) T {
	t.Helper()
	reply := make(chan T, 1)
	go func() {
		inserted, err := insert()
		assert.NoError(t, err)
		reply <- inserted
	}()
	testkit.AwaitLockWait(t, db)
	if commit {
		require.NoError(t, rival.Commit(t.Context()))
	} else {
		require.NoError(t, rival.Rollback(t.Context()))
	}
	return testkit.Receive(t, reply)
}

func TestContendedKeyWaitsForItsRival(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, commit := range []bool{true, false} {
		key := fmt.Sprint(commit)
		for _, opt := range []queue.InsertOption{queue.Unique(key), queue.UniqueFor(key, time.Hour), queue.Debounce(key, time.Hour)} {
			rival := testkit.Begin(t, db)
			first := testkit.Insert(t, rival, testkit.Task{}, opt)
			in := insertBehind(t, db, rival, commit, func() (queue.Inserted, error) {
				return queue.Insert(t.Context(), db, testkit.Task{}, opt)
			})
			assert.Equal(t, commit, in.Duplicate)
			assert.Equal(t, commit, in.ID == first)
			testkit.Get(t, db, in.ID)
		}
	}
}

func TestUniqueForOutlivesTheJob(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	key := queue.UniqueFor("delivery", time.Hour)
	id := testkit.Insert(t, db, testkit.Task{}, key)
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Retention: queue.NoRetention})
	testkit.RequireDuplicate(t, db, id, testkit.Task{}, key)

	testkit.Exec(t, db, `update queue.job_key set until = now()`)
	next := testkit.Insert(t, db, testkit.Task{}, key)
	assert.NotEqual(t, id, next)
	testkit.RequireDuplicate(t, db, next, testkit.Task{}, key)

	testkit.Exec(t, db, `update queue.job_key set until = now()`)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.Eventually(t, "the key is pruned", func() bool { return testkit.Scalar[int](t, db, `select count(*) from queue.job_key`) == 0 })
}

func TestDebounceReplacesOnlyAJobThatHasNotStarted(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Backoff: testkit.NoBackoff})
	id := testkit.Insert(t, db, testkit.Task{N: 1}, queue.Debounce("k", time.Hour), queue.Group("g"))
	testkit.RequireDuplicate(t, db, id, testkit.Task{N: 2}, queue.Debounce("k", 2*time.Hour))
	assert.Greater(t, time.Until(testkit.Get(t, db, id).RunAt), time.Hour)
	testkit.RequireDuplicate(t, db, id, testkit.Task{N: 3}, queue.Debounce("k", 0))
	assert.Equal(t, testkit.Task{N: 3}, testkit.Receive(t, g.Started).Payload)

	next := testkit.Insert(t, db, testkit.Task{N: 4}, queue.Debounce("k", time.Hour))
	require.NotEqual(t, id, next, "a running job does not swallow a change")
	g.Open <- testkit.ErrBoom
	assert.Equal(t, id, testkit.Receive(t, g.Started).ID, "its retry does not collide with the twin")
	testkit.RequireDuplicate(t, db, next, testkit.Task{N: 5}, queue.Debounce("k", time.Hour))
	close(g.Open)
}

func TestKeysInBatches(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.InsertMany(t.Context(), db, []testkit.Task{{N: 1}, {N: 2}}, queue.Unique("k"))
	require.ErrorContains(t, err, "whole batch")

	in, err := queue.InsertMany(t.Context(), db, []queue.Payload{
		queue.With(testkit.Task{N: 1}, queue.Debounce("z", 0)), testkit.Task{}, queue.With(testkit.Task{}, queue.Unique("a")), queue.With(testkit.Task{N: 2}, queue.Debounce("z", 0)),
	})
	require.NoError(t, err)
	assert.IsIncreasing(t, []int64{in[0].ID, in[1].ID, in[2].ID})
	assert.Equal(t, queue.Inserted{ID: in[0].ID, Duplicate: true}, in[3])
	assert.Equal(t, in[0].ID, queuetest.RequireInserted(t, db, testkit.Task{N: 2}).ID)

	var g errgroup.Group
	for seed := range uint64(4) {
		g.Go(func() error {
			r := rand.New(rand.NewPCG(seed, 0))
			for round := range 10 {
				var batch []queue.Payload
				for _, n := range r.Perm(50) {
					key := fmt.Sprint(round, "/", n)
					batch = append(batch, queue.With(testkit.Chore{}, []queue.InsertOption{queue.Unique(key), queue.UniqueFor(key, time.Hour), queue.Debounce(key, 0)}[n%3]))
				}
				if _, err := queue.InsertMany(t.Context(), db, batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, g.Wait(), "the same keys in other orders do not deadlock")
	assert.Len(t, queuetest.Jobs[testkit.Chore](t, db), 500)
}

func TestSQLAndGoShareKeys(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for extra, opt := range map[string]queue.InsertOption{
		``: queue.Unique("é"), `, unique_for => '1 hour'`: queue.UniqueFor("é", time.Hour), `, debounce => '1 hour'`: queue.Debounce("é", time.Hour),
	} {
		statement := `select queue.insert('task', '{}', unique_key => 'é'` + extra + `)`
		id := testkit.Scalar[int64](t, db, statement)
		testkit.RequireDuplicate(t, db, id, testkit.Task{}, opt)
		assert.Equal(t, id, testkit.Scalar[int64](t, db, statement))
	}
}

func TestTwinThatCanNeverStartGivesWay(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	expired := testkit.Insert(t, db, testkit.Task{}, queue.Unique("expired"), queue.Expires(time.Microsecond))
	late := testkit.Insert(t, db, testkit.Task{}, queue.Unique("late"), queue.Expires(time.Hour))
	queuetest.WorkAll(t, db, testkit.Tasks(func(context.Context, *queue.Job[testkit.Task]) error { return queue.Snooze(2 * time.Hour) }))
	unswept := testkit.Insert(t, db, testkit.Task{}, queue.Unique("unswept"), queue.Expires(time.Microsecond))

	for key, twin := range map[string]int64{"expired": expired, "late": late, "unswept": unswept} {
		in, err := queue.Insert(t.Context(), db, testkit.Task{}, queue.Unique(key), queue.Expires(time.Hour))
		require.NoError(t, err)
		assert.False(t, in.Duplicate, key)
		old := testkit.Get(t, db, twin)
		assert.Equal(t, queue.StateCancelled, old.State, key)
		assert.Contains(t, old.Errors[0].Message, "expired", key)
		testkit.RequireDuplicate(t, db, in.ID, testkit.Task{}, queue.Unique(key))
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
				queue.With(testkit.Task{}, queue.Debounce(key, time.Hour)),
				queue.With(testkit.Task{}, queue.Unique(key), queue.Expires(time.Microsecond)),
			}[i%2]
		}
		require.NoError(t, insert())
		// Both wait for one row, so that each holds some of the others when it goes on.
		blocker := testkit.Begin(t, db)
		testkit.Exec(t, blocker, `select from queue.job_key where key = (select percentile_disc(0.5) within group (order by key) from queue.job_key) for update`)
		var g errgroup.Group
		g.Go(insert)
		testkit.AwaitLockWait(t, db)
		g.Go(func() error {
			_, err := queue.CancelMany(t.Context(), db, queue.Filter{Kinds: []string{"task"}})
			return err
		})
		testkit.Eventually(t, "both wait", func() bool {
			return testkit.Scalar[int](t, db, `select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`) == 2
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
	id := testkit.Insert(t, db, testkit.Task{N: 1}, queue.Debounce("k", 0))
	due := testkit.Get(t, db, id).RunAt
	testkit.Insert(t, db, testkit.Task{N: 100})
	testkit.RequireDuplicate(t, db, id, testkit.Task{N: 2}, queue.Debounce("k", 0))
	testkit.RequireDuplicate(t, db, id, testkit.Task{N: 3}, queue.Debounce("k", time.Hour))
	assert.Equal(t, due, testkit.Get(t, db, id).RunAt)

	g := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{Queues: testkit.Workers(1)})
	assert.Equal(t, testkit.Task{N: 3}, testkit.Receive(t, g.Started).Payload)
	close(g.Open)
}

func TestMaxWaitBoundsTheDelayOfDebounce(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{N: 1}, queue.Debounce("k", time.Hour), queue.MaxWait(time.Hour))
	bound := testkit.Get(t, db, id).CreatedAt.Add(time.Hour)
	testkit.RequireDuplicate(t, db, id, queue.With(testkit.Task{N: 2}, queue.MaxWait(time.Hour)), queue.Debounce("k", time.Hour))
	assert.Equal(t, bound, testkit.Get(t, db, id).RunAt)
	testkit.Exec(t, db, `select queue.insert('task', '{"N":3}', unique_key => 'k', debounce => '1 hour', max_wait => '1 hour')`)
	assert.Equal(t, bound, queuetest.RequireInserted(t, db, testkit.Task{N: 3}).RunAt)
}

func TestNewestDebouncedPayloadRunsLast(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err   error
		first queue.State
	}{
		"the first waits to be retried": {queue.RetryAfter(testkit.ErrBoom, time.Hour), queue.StateCancelled},
		"the first fails for good":      {queue.Permanent(testkit.ErrBoom), queue.StateFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			g := testkit.NewGate()
			testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
			first := testkit.Insert(t, db, testkit.Task{N: 1}, queue.Debounce("k", 0))
			testkit.Receive(t, g.Started)
			next := testkit.Insert(t, db, testkit.Task{N: 2}, queue.Debounce("k", 0))
			testkit.RequireDuplicate(t, db, next, testkit.Task{N: 3}, queue.Debounce("k", 0))
			n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
			require.NoError(t, err)
			require.Zero(t, n, "a key runs one job at a time")

			g.Open <- c.err
			assert.Equal(t, testkit.Task{N: 3}, testkit.Receive(t, g.Started).Payload)
			close(g.Open)
			testkit.AwaitState(t, db, next, queue.StateCompleted)
			require.ErrorIs(t, queue.Retry(t.Context(), db, first), queue.ErrDuplicate)
			assert.Equal(t, c.first, testkit.Get(t, db, first).State)
		})
	}
}

func TestOlderDebouncedPayloadIsNotRetriedOnceTheNewerJobIsGone(t *testing.T) {
	t.Parallel()
	db, key := queuetest.NewDB(t), queue.Debounce("k", 0)
	fail := func() (id int64) {
		id = testkit.Insert(t, db, testkit.Task{}, key)
		queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(queue.Permanent(testkit.ErrBoom))), queue.Config{Logger: testkit.Silent})
		return id
	}
	cancel := func() (id int64) {
		id = testkit.Insert(t, db, testkit.Task{}, key)
		require.NoError(t, queue.Cancel(t.Context(), db, id))
		return id
	}
	older := []int64{cancel(), fail(), cancel(), fail(), cancel()}

	newest := testkit.Insert(t, db, testkit.Task{}, key)
	_, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
	require.NoError(t, err)
	require.NoError(t, queue.Delete(t.Context(), db, newest))
	for _, id := range older {
		require.ErrorIs(t, queue.Retry(t.Context(), db, id), queue.ErrDuplicate, "job %d", id)
	}

	latestToRun := fail()
	require.NoError(t, queue.Delete(t.Context(), db, cancel()))
	require.NoError(t, queue.Retry(t.Context(), db, latestToRun), "the newer job never ran")
}

func TestDebouncedJobThatOthersWaitForKeepsItsRetry(t *testing.T) {
	t.Parallel()
	for name, overlap := range map[string]bool{"the dependant has committed": false, "it commits during the insert": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, key := queuetest.NewDB(t), queue.Debounce("k", 0)
			first := testkit.Insert(t, db, testkit.Task{N: 1}, key)
			queuetest.WorkAll(t, db, testkit.Tasks(testkit.Returning(queue.RetryAfter(testkit.ErrBoom, time.Hour))), queue.Config{Logger: testkit.Silent})
			tx := testkit.Begin(t, db)
			testkit.Insert(t, tx, testkit.Task{N: 2}, queue.After(first))

			var newer errgroup.Group
			insertNewer := func() error { _, err := queue.Insert(t.Context(), db, testkit.Task{N: 3}, key); return err }
			if overlap {
				newer.Go(insertNewer)
				testkit.AwaitLockWait(t, db)
			}
			require.NoError(t, tx.Commit(t.Context()))
			if !overlap {
				newer.Go(insertNewer)
			}
			require.NoError(t, newer.Wait())

			assert.Equal(t, queue.StateRetrying, testkit.Get(t, db, first).State)
			queuetest.Advance(t, db, time.Hour)
			queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed))
			assert.Equal(t, 3, testkit.Count(t, db, queue.StateCompleted))
		})
	}
}

func TestWorkOfADebouncedBatchIsLinear(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	pagesRead := func(jobs, keys int) int {
		batch := make([]queue.Payload, jobs)
		for i := range batch {
			batch[i] = queue.With(testkit.Task{N: i}, queue.Debounce(fmt.Sprint(i%keys), time.Hour))
		}
		const fetched = `select sum(pg_stat_get_xact_blocks_fetched(oid))::integer from pg_class where relnamespace = 'queue'::regnamespace`
		tx := testkit.Begin(t, db)
		before := testkit.Scalar[int](t, tx, fetched)
		for range 2 { // the second time, every key has a twin
			_, err := queue.InsertMany(t.Context(), tx, batch)
			require.NoError(t, err)
		}
		pages := testkit.Scalar[int](t, tx, fetched) - before
		queuetest.RequireInserted(t, tx, testkit.Task{N: jobs - 1})
		assert.Equal(t, keys, testkit.Count(t, tx))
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
		handle := func(ctx context.Context, db queue.DB, job *queue.Job[testkit.Task]) error {
			if ran = append(ran, job.Payload.N); job.Payload.N == 3 {
				return nil
			}
			next, err := queue.Insert(ctx, db, testkit.Task{N: job.Payload.N + 1}, key)
			assert.False(t, next.Duplicate)
			again, againErr := queue.Insert(ctx, db, testkit.Task{N: 99}, key)
			assert.Equal(t, queue.Inserted{ID: next.ID, Duplicate: true}, again, "a key has one successor")
			return errors.Join(err, againErr)
		}
		reg := queue.NewRegistry()
		if transactional {
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error { return handle(ctx, tx, job) })
		} else {
			queue.Register(reg, func(ctx context.Context, job *queue.Job[testkit.Task]) error { return handle(ctx, db, job) })
		}
		testkit.Insert(t, db, testkit.Task{N: 0}, key)
		queuetest.WorkAll(t, db, reg)
		assert.Equal(t, []int{0, 1, 2, 3}, ran)
		assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.job_key`))
	}
}

// The transaction's snapshot still shows the key's old row, beside the one that it writes.
func TestKeyThatWasFreedAfterTheSnapshotIsTaken(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	ended, held := testkit.Insert(t, db, testkit.Task{}, queue.Unique("freed")), testkit.Insert(t, db, testkit.Task{}, queue.Unique("held"))
	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `set transaction isolation level repeatable read; select 1`)
	require.NoError(t, queue.Cancel(t.Context(), db, ended))

	in, err := queue.InsertMany(t.Context(), tx, []queue.Payload{queue.With(testkit.Task{}, queue.Unique("freed")), queue.With(testkit.Task{}, queue.Unique("held"))})
	require.NoError(t, err)
	require.False(t, in[0].Duplicate)
	assert.Equal(t, queue.Inserted{ID: held, Duplicate: true}, in[1])
	testkit.RequireDuplicate(t, tx, in[0].ID, testkit.Task{}, queue.Unique("freed"))
	require.NoError(t, queue.Cancel(t.Context(), tx, in[0].ID))
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, []int64{held}, testkit.Scalar[[]int64](t, db, `select array(select job_id from queue.job_key)`))
}

// A retry takes back a free key and locks a held one. A batch must meet them in the same order.
func TestRetryOfSeveralKeysDoesNotDeadlockWithABatch(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	keys := testkit.Scalar[[]string](t, db, `select array(
		select k from unnest('{a,b,c}'::text[]) k order by decode(queue._hash_key('debounce', 'task', k), 'base64'))`)
	var batch []queue.Payload
	for _, key := range keys {
		batch = append(batch, queue.With(testkit.Task{}, queue.Debounce(key, time.Hour)))
	}
	free, held := testkit.Insert(t, db, batch[0]), testkit.Insert(t, db, batch[2])
	require.NoError(t, queue.Cancel(t.Context(), db, free))
	blocker := testkit.Begin(t, db)
	testkit.Insert(t, blocker, batch[1])

	var g errgroup.Group
	g.Go(func() error { _, err := queue.InsertMany(t.Context(), db, batch); return err })
	testkit.AwaitLockWait(t, db)
	g.Go(func() error { _, err := queue.RetryIDs(t.Context(), db, []int64{free, held}); return err })
	testkit.Eventually(t, "both wait", func() bool {
		return testkit.Scalar[int](t, db, `select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`) == 2
	})
	require.NoError(t, blocker.Rollback(t.Context()))
	require.NoError(t, g.Wait())
}

// Otherwise two jobs of one key could be created less than the period apart.
func TestAWindowBeginsWhenItsJobIsCreated(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Task{}, queue.UniqueFor("alone", time.Hour))
	testkit.Insert(t, db, testkit.Task{}, queue.UniqueFor("with a tag", time.Hour), queue.Tag("tag"))
	testkit.Exec(t, db, `select queue.insert('task', '{}', unique_key => 'from SQL', unique_for => '1 hour')`)
	assert.Equal(t, []time.Duration{time.Hour, time.Hour, time.Hour}, testkit.Scalar[[]time.Duration](t, db,
		`select array_agg(until - created_at order by id) from queue.job_key join queue.job on id = job_id`))
}
