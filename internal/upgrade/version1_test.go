package upgrade

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// Later versions must pass these tests, on the same dump, unchanged.

// version1 returns a copy of the database that freeze_test.go made with version 1.
func version1(t *testing.T) *pgxpool.Pool {
	t.Helper()
	return restore(t, "schema_v1.sql")
}

// loadVersion1 returns such a copy, migrated.
func loadVersion1(t *testing.T) *pgxpool.Pool {
	t.Helper()
	db := version1(t)
	require.NoError(t, queue.Migrate(t.Context(), db))
	return db
}

func TestVersion1OpensWholeAndWorksOff(t *testing.T) {
	t.Parallel()
	db := loadVersion1(t)
	was := choresByName(t, db)
	for _, state := range queue.States() {
		if state == queue.StateBlocked { // version 1 had no such state
			continue
		}
		require.Contains(t, was, string(state))
		assert.Equal(t, state, was[string(state)].State)
	}
	assert.Equal(t, map[string]string{"tenant": "acme"}, was["ready"].Metadata)
	assert.Equal(t, 3, was["ready"].Priority)
	assert.JSONEq(t, `"result"`, string(was["completed"].Result))
	assert.JSONEq(t, `"checkpoint"`, string(was["retrying"].Progress))
	assert.Equal(t, "panic: kaboom", was["failed"].Errors[0].Message)
	assert.NotEmpty(t, was["failed"].Errors[0].Stack)
	assert.Equal(t, 1, was["snoozed"].Snoozes)
	assert.Contains(t, was, "NUL \x00 😀 <&>")
	assert.Equal(t, was["failed"].ID, queuetest.Jobs[testkit.Task](t, db)[0].AlertFor)
	testkit.RequireDuplicate(t, db, was["unique"].ID, testkit.Chore{}, queue.Unique("key"))
	testkit.RequireDuplicate(t, db, was["completed"].ID, testkit.Chore{}, queue.UniqueFor("key", time.Hour))
	testkit.RequireDuplicate(t, db, was["debounced"].ID, testkit.Chore{Name: "debounced"}, queue.Debounce("key", 0))

	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, func(_ context.Context, job *queue.Job[testkit.Chore]) error {
		if job.Payload.Name == "doomed" {
			return queue.Permanent(testkit.ErrBoom)
		}
		return nil
	})
	// A pool's retention also applies to jobs that are already done, so this pool has that of the one that made the dump.
	testkit.StartPool(t, db, reg, queue.Config{Queues: map[string]int{"default": 5, "paused": 1, "ordered": 5, "rated": 5}, Retention: century})
	for _, name := range []string{"ready", "running", "unique", "debounced", "NUL \x00 😀 <&>", "other group"} {
		testkit.AwaitState(t, db, was[name].ID, queue.StateCompleted)
	}
	testkit.AwaitState(t, db, was["expired"].ID, queue.StateCancelled)
	testkit.AwaitState(t, db, was["being cancelled"].ID, queue.StateCancelled)
	testkit.Eventually(t, "the schedule fires", func() bool { return choresByName(t, db)["tick"] != nil })
	for _, name := range []string{"paused", "held", "over its rate"} {
		assert.Equal(t, queue.StateReady, testkit.Get(t, db, was[name].ID).State, name)
	}

	require.NoError(t, queue.Resume(t.Context(), db, "paused"))
	require.NoError(t, queue.SetLimits(t.Context(), db, "rated", queue.Limits{}))
	_, err := queue.RetryMany(t.Context(), db, queue.Filter{Kinds: []string{"chore"}, States: queue.States()})
	require.NoError(t, err)
	for _, job := range was {
		testkit.AwaitState(t, db, job.ID, queue.StateCompleted)
	}

	doomed := testkit.Insert(t, db, testkit.Chore{Name: "doomed"})
	testkit.AwaitState(t, db, doomed, queue.StateFailed)
	alerts := queuetest.Jobs[testkit.Task](t, db)
	assert.Equal(t, doomed, alerts[len(alerts)-1].AlertFor)
}

func TestUpgradedSchemaEqualsANewOne(t *testing.T) {
	t.Parallel()
	assertSchemaEqualsANewOne(t, loadVersion1(t))
}
