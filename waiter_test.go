package queue_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestAThousandWaitersShareOneConnection(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := db.Config()
	cfg.MaxConns = 50
	waiting, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	defer waiting.Close()

	waiter := queue.NewWaiter(waiting)
	var g errgroup.Group
	for n, id := range testkit.InsertTasks(t, db, 500) {
		for range 2 {
			g.Go(func() error {
				job, err := waiter.Wait(t.Context(), id)
				if err != nil {
					return err
				}
				var result testkit.Task
				err = job.DecodeResult(&result)
				assert.Equal(t, testkit.Task{N: n * n}, result)
				return err
			})
		}
	}
	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		return job.SetResult(testkit.Task{N: job.Payload.N * job.Payload.N})
	}), queue.Config{})
	require.NoError(t, g.Wait())
	assert.EqualValues(t, 1, waiting.Stat().NewConnsCount())
}

func TestWaitEndsInEveryWay(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	waiter := queue.NewWaiter(db)
	_, err := waiter.Wait(t.Context(), 404)
	require.ErrorIs(t, err, queue.ErrNotFound)

	id := testkit.Insert(t, db, testkit.Task{})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = waiter.Wait(ctx, id)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	testkit.StartPool(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		assert.NoError(t, job.SetResult("dropped with the attempt"))
		return queue.Permanent(testkit.ErrBoom)
	}), queue.Config{})
	job, err := waiter.Wait(t.Context(), id)
	require.NoError(t, err)
	t.Log("returned after", time.Since(job.FinishedAt))
	assert.Equal(t, queue.StateFailed, job.State)
	require.ErrorContains(t, job.DecodeResult(new(string)), "no result")
}

func TestWaiterRefusesATransaction(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	require.NoError(t, queue.Cancel(t.Context(), db, id))
	std := stdlib.OpenDBFromPool(db)
	defer std.Close()
	stdTx, err := std.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	tx := testkit.Begin(t, db)

	for _, handle := range []queue.DB{tx, tx.Conn(), queue.InSchema(tx, "queue"), ownDB{tx}, queue.SQL(stdTx)} {
		_, err := queue.NewWaiter(handle).Wait(t.Context(), id)
		require.ErrorContains(t, err, "cannot use a transaction", "%T", handle)
	}
	require.NoError(t, stdTx.Commit())
	require.NoError(t, tx.Commit(t.Context()), "the refusal leaves the transaction usable")

	for _, handle := range []queue.DB{ownDB{db}, queue.SQL(std)} {
		job, err := queue.NewWaiter(handle).Wait(t.Context(), id)
		require.NoError(t, err, "%T", handle)
		assert.Equal(t, queue.StateCancelled, job.State)
	}
}
