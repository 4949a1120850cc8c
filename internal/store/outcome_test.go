package store_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestOneWriteReturnsTheStateOfEachOutcome(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), queuetest.NewDB(t)
	s, err := store.NewSchema("")
	require.NoError(t, err)
	ids := testkit.InsertTasks(t, db, 8)
	testkit.Exec(t, db, `
		with taken as (delete from queue.waiting returning *)
		insert into queue.running (id, run_at, started_at, lease_id, token, attempt, has_key, queue)
		select id, run_at, now(), 1, 7, 1, false, queue from taken`)
	attempt := func(i int) model.Attempt {
		return model.Attempt{JobID: ids[i], Token: 7, Row: testkit.Scalar[pgtype.TID](t, db, `select ctid from queue.running where id = $1`, ids[i])}
	}
	testkit.Exec(t, db, `update queue.job set max_attempts = 1 where id = $1`, ids[3])
	require.NoError(t, queue.Cancel(ctx, db, ids[4]))
	_, err = testkit.Begin(t, db).Exec(ctx, `select from queue.running where id = $1 for update`, ids[5])
	require.NoError(t, err)
	lost, moved := attempt(1), attempt(7)
	lost.Token, moved.Row = 6, attempt(0).Row

	failure := &model.Failure{Message: "boom"}
	states, err := s.RecordOutcomes(ctx, db, 1, []*model.Outcome{
		{Attempt: attempt(0), Verdict: model.Retry, Delay: time.Hour, Failure: failure},
		{Attempt: lost, Verdict: model.Complete, Result: `"stale"`},
		{Attempt: attempt(1), Verdict: model.Complete, Result: `"first"`},
		{Attempt: attempt(2), Verdict: model.Release},
		{Attempt: attempt(3), Verdict: model.Retry, Failure: failure},
		{Attempt: attempt(4), Verdict: model.Retry, Failure: failure},
		{Attempt: attempt(5), Verdict: model.Fail, Failure: failure},
		{Attempt: moved, Verdict: model.Complete, Result: `"second"`},
		{Attempt: attempt(6), Verdict: model.Snooze, Delay: time.Hour},
	})
	require.NoError(t, err)

	assert.Equal(t, []model.State{"retrying", "", "completed", "ready", "failed", "cancelled", "running", "completed", "scheduled"}, states)
	assert.Equal(t, []string{"retrying", `completed "first"`, "ready", "failed", "cancelled", "running", "scheduled", `completed "second"`},
		testkit.Scalar[[]string](t, db, `select array_agg(concat_ws(' ', state, result) order by id) from queue.jobs`))
}
