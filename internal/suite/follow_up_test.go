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

// TestEveryWayThatADependencyEnds checks which ends insert a follow-up.

func TestAFollowUpIsAnOrdinaryJob(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	require.NoError(t, queue.SetAlert(t.Context(), g.db, testkit.Task{}, queue.OnQueue("alerts")))
	refund := queue.With(testkit.Chore{Name: "refund"}, queue.OnQueue("billing"), queue.Priority(2), queue.Tag("order-7"),
		queue.OnFailure(testkit.Chore{Name: "call the customer"}))
	in, err := queue.Insert(queue.WithMetadata(t.Context(), "tenant", "acme"), g.db, testkit.Task{}, queue.OnFailure(refund))
	require.NoError(t, err)
	g.fail(in.ID)

	first := queuetest.RequireInserted(t, g.db, testkit.Chore{Name: "refund"})
	assert.Equal(t, in.ID, first.FollowUpFor)
	assert.Equal(t, "billing", first.Queue)
	assert.Equal(t, 2, first.Priority)
	assert.Equal(t, []string{"order-7"}, first.Tags)
	assert.Equal(t, "acme", first.Metadata["tenant"])

	g.fail(first.ID)
	assert.Equal(t, first.ID, queuetest.RequireInserted(t, g.db, testkit.Chore{Name: "call the customer"}).FollowUpFor)
	var alerted []int64
	for _, alert := range g.list(queue.Filter{Queues: []string{"alerts"}}) {
		alerted = append(alerted, alert.AlertFor)
	}
	assert.ElementsMatch(t, []int64{in.ID, first.ID}, alerted)
}

func TestAFollowUpsHandlerKnowsWhichJobFailed(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	id := g.add(queue.MaxAttempts(3), queue.OnFailure(testkit.Chore{Name: "refund"}))
	reg, seen := testkit.Tasks(testkit.Returning(testkit.ErrBoom)), map[string][]int64{}
	queue.Register(reg, func(ctx context.Context, job *queue.Job[testkit.Chore]) (err error) {
		seen[job.Payload.Name] = append(seen[job.Payload.Name], job.FollowUpFor)
		if job.Payload.Name == "refund" {
			_, err = queue.Insert(ctx, g.db, testkit.Chore{Name: "email"})
		}
		return err
	})
	cfg := queue.Config{Backoff: testkit.NoBackoff, Logger: testkit.Silent}
	queuetest.WorkAll(t, g.db, reg, cfg)
	assert.Equal(t, map[string][]int64{"refund": {id}, "email": {0}}, seen, "one follow-up for three attempts")

	g.retry(id)
	queuetest.WorkAll(t, g.db, reg, cfg)
	assert.Equal(t, []int64{id, id}, seen["refund"], "and one for each time that it fails for good")
}

func TestJobsThatExpireTogetherEachGetTheirOwnFollowUp(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	g.keepNothing()
	blocked := g.add(queue.After(g.add()), queue.OnFailure(testkit.Chore{Name: "blocked"}))
	ready := g.add(queue.OnFailure(testkit.Chore{Name: "ready"}))
	testkit.Exec(t, g.db, `update queue.waiting set expires_at = now() where id = $1`, ready)
	g.expire(blocked)
	assert.Equal(t, blocked, queuetest.RequireInserted(t, g.db, testkit.Chore{Name: "blocked"}).FollowUpFor)
	assert.Equal(t, ready, queuetest.RequireInserted(t, g.db, testkit.Chore{Name: "ready"}).FollowUpFor)
	assert.Zero(t, testkit.Scalar[int](t, g.db, `select count(*) from queue.follow_up`), "they are pruned with their jobs")
}

// ownFollowUp names itself as its follow-up, which would never end.
type ownFollowUp struct{}

func (ownFollowUp) Kind() string { return "own-follow-up" }
func (ownFollowUp) Options() []queue.InsertOption {
	return []queue.InsertOption{queue.OnFailure(ownFollowUp{})}
}

func TestFollowUpsThatAreRefused(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	for want, followUp := range map[string]queue.Payload{
		"nil":        nil,
		"unique key": queue.With(testkit.Chore{}, queue.Unique("k")),
		"After":      queue.With(testkit.Chore{}, queue.After(1)),
		"RunAt":      queue.With(testkit.Chore{}, queue.RunAt(time.Now())),
		"nested":     ownFollowUp{},
	} {
		_, err := queue.Insert(t.Context(), g.db, testkit.Task{}, queue.OnFailure(followUp))
		require.ErrorContains(t, err, "OnFailure")
		require.ErrorContains(t, err, want)
	}
	assert.Zero(t, testkit.Count(t, g.db))
}
