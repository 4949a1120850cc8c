package suite

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// These tests use steps, topics, batches, keys and dependencies together.

func awaitsApproval(ctx context.Context, _ *queue.Job[testkit.Task]) error {
	_, err := queue.Await[bool](ctx, "approval", time.Hour)
	return err
}

func TestASuspendedJobKeepsItsKeyAndItsDependantsThroughACancelAndARetry(t *testing.T) {
	t.Parallel()
	g, charges := newGraph(t), 0
	reg := testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		if _, err := queue.Step(ctx, "charge", func(context.Context) (int, error) { charges++; return 1, nil }); err != nil {
			return err
		}
		return awaitsApproval(ctx, job)
	})
	id := g.add(queue.Unique("order"))
	dependant := testkit.Insert(t, g.db, testkit.Chore{}, queue.After(id))
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateBlocked, id, dependant)
	testkit.RequireDuplicate(t, g.db, id, testkit.Task{}, queue.Unique("order"))

	g.cancel(id)
	g.requireState(queue.StateCancelled, id, dependant)
	require.NoError(t, queue.Signal(t.Context(), g.db, "approval", true))
	_, err := queue.RetryIDs(t.Context(), g.db, []int64{id, dependant})
	require.NoError(t, err)
	testkit.RequireDuplicate(t, g.db, id, testkit.Task{}, queue.Unique("order"))
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateCompleted, id)
	g.requireState(queue.StateReady, dependant)
	assert.Equal(t, 1, charges)
}

func TestASuspendedJobThatExpiresGetsItsFollowUp(t *testing.T) {
	t.Parallel()
	g, reg := newGraph(t), testkit.Tasks(awaitsApproval)
	id := g.add(queue.Expires(time.Minute), queue.OnFailure(testkit.Chore{}))
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateBlocked, id)

	testkit.Exec(t, g.db, `update queue.blocked set expires_at = now()`)
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateCancelled, id)
	followUps := queuetest.Jobs[testkit.Chore](t, g.db)
	require.Len(t, followUps, 1)
	assert.Equal(t, id, followUps[0].FollowUpFor)
}

func TestAJobJoinsTheSubscribersOfAnEventThatItPublishes(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		ids, err := queue.StepTx(ctx, "publish", func(ctx context.Context, tx pgx.Tx) ([]int64, error) {
			jobs, err := queue.Publish(ctx, tx, testkit.Chore{})
			return queue.IDs(jobs), err
		})
		if err != nil {
			return err
		}
		return queue.Permanent(queue.Join(ctx, "subscribers", ids...))
	})
	queue.RegisterBatch(reg, func(context.Context, []*queue.Job[testkit.Chore]) error { return nil }, queue.Subscription("batch"))
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[testkit.Chore]) error {
		_, err := queue.Await[bool](ctx, "approval", time.Hour)
		return queue.Permanent(errors.Join(err, testkit.ErrBoom))
	}, queue.Subscription("steps"))
	id := g.add()
	testkit.StartPool(t, g.db, reg, queue.Config{Retention: queue.NoRetention, Logger: testkit.Silent})
	testkit.AwaitCount(t, g.db, queue.StateBlocked, 2)
	testkit.AwaitCount(t, g.db, queue.StateCompleted, 1)

	require.NoError(t, queue.Signal(t.Context(), g.db, "approval", true))
	job := testkit.AwaitState(t, g.db, id, queue.StateFailed)
	assert.Contains(t, job.Errors[0].Message, "1 failed or were cancelled")
}

func TestEachJobOfABatchHasItsOwnDependantsAndFollowUp(t *testing.T) {
	t.Parallel()
	g, reg := newGraph(t), queue.NewRegistry()
	good, bad := g.add(queue.OnFailure(testkit.Chore{})), g.add(queue.OnFailure(testkit.Chore{}))
	other := queue.Raw("other", []byte(`{}`))
	afterGood, afterBad := testkit.Insert(t, g.db, other, queue.After(good)), testkit.Insert(t, g.db, other, queue.After(bad))
	queue.RegisterBatchTx(reg, func(_ context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
		if assert.Len(t, jobs, 2) {
			jobs[1].Fail(queue.Permanent(testkit.ErrBoom))
		}
		return nil
	})
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateReady, afterGood)
	g.requireState(queue.StateBlocked, afterBad)
	followUps := queuetest.Jobs[testkit.Chore](t, g.db)
	require.Len(t, followUps, 1)
	assert.Equal(t, bad, followUps[0].FollowUpFor)
}

// A successor waits for the job that holds its key, so that job cannot wait for it in turn.
func TestJoiningOnesOwnSuccessorIsACycle(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	id := g.add(queue.Unique("k"))
	queuetest.WorkAll(t, g.db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		if job.ID != id {
			return nil
		}
		successor, err := queue.Insert(ctx, g.db, testkit.Task{}, queue.Unique("k"))
		if err != nil {
			return err
		}
		later, err := queue.Insert(ctx, g.db, testkit.Task{}, queue.After(successor.ID))
		assert.ErrorContains(t, queue.Join(ctx, "directly", successor.ID), "cycle")
		assert.ErrorContains(t, queue.Join(ctx, "through another", later.ID), "cycle")
		return err
	}))
	assert.Equal(t, 3, testkit.Count(t, g.db, queue.StateCompleted))
}

func TestAJobThatResumesIsNotReplacedByItsDebouncedSuccessor(t *testing.T) {
	t.Parallel()
	g, reg := newGraph(t), testkit.Tasks(awaitsApproval)
	id := g.add(queue.Debounce("k", 0))
	queuetest.WorkAll(t, g.db, reg)
	successor := g.add(queue.Debounce("k", 0))
	require.NoError(t, queue.Signal(t.Context(), g.db, "approval", true))
	testkit.RequireDuplicate(t, g.db, successor, testkit.Task{}, queue.Debounce("k", 0))
	queuetest.WorkAll(t, g.db, reg)
	g.requireState(queue.StateCompleted, id, successor)
}
