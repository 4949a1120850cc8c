package suite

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

func TestRunUntilIdleWorksTheDependantsThatWereLeftToUpkeep(t *testing.T) {
	t.Parallel()
	const dependants = 5
	db := queuetest.NewDB(t)
	// An end now releases one dependant, and leaves the others to upkeep.
	testkit.Exec(t, db, `create or replace function queue._dependant_budget() returns integer language sql immutable as 'select 1'`)
	expired := testkit.Insert(t, db, testkit.Task{}, queue.Expires(time.Microsecond))
	first := testkit.Insert(t, db, testkit.Chore{})
	testkit.InsertTasks(t, db, dependants, queue.After(first))

	reg, firstRoundOver := testkit.Tasks(testkit.Succeed), make(chan struct{})
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[testkit.Chore]) error {
		select {
		case <-firstRoundOver:
		case <-ctx.Done():
		}
		return nil
	})
	pool, err := queue.NewPool(db, reg, queue.Config{})
	require.NoError(t, err)
	done := make(chan error, 1)
	go func() { done <- pool.RunUntilIdle(t.Context()) }()
	testkit.AwaitState(t, db, expired, queue.StateCancelled)
	close(firstRoundOver)

	require.NoError(t, testkit.Receive(t, done))
	assert.Equal(t, 1+dependants, testkit.Count(t, db, queue.StateCompleted))
}

// A migration or a VACUUM FULL can hold such a lock.
func TestPullGoesOnWhileATableThatOnlyUpkeepNeedsIsLocked(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	testkit.Exec(t, testkit.Begin(t, db), `lock queue.sent_signal`)

	n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
}

func TestUpkeepReleasesASuccessorThatWasLockedWhenItGotItsKey(t *testing.T) {
	t.Parallel()
	db, g, key := queuetest.NewDB(t), testkit.NewGate(), queue.Debounce("k", 0)
	holder := testkit.Insert(t, db, testkit.Task{}, key)
	testkit.StartPool(t, db, testkit.Tasks(g.Handle), queue.Config{})
	testkit.Receive(t, g.Started)
	successor := testkit.Insert(t, db, testkit.Task{}, key)
	tx := testkit.Begin(t, db)
	testkit.Exec(t, tx, `select from queue.blocked where id = $1 for update`, successor)

	close(g.Open)
	testkit.AwaitState(t, db, holder, queue.StateCompleted)
	assert.Equal(t, successor, testkit.Scalar[int64](t, db, `select job_id from queue.job_key`))
	assert.Zero(t, testkit.Get(t, db, successor).Attempt)

	require.NoError(t, tx.Rollback(t.Context()))
	testkit.AwaitState(t, db, successor, queue.StateCompleted)
}
