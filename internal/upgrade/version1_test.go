package upgrade

import (
	"context"
	"os"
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

// Later versions must pass these tests, on the same dump, unchanged.

// version1 returns a copy of the database that freeze_test.go made with version 1.
func version1(t *testing.T) *pgxpool.Pool {
	t.Helper()
	dump, err := os.ReadFile("../../testdata/schema_v1.sql")
	require.NoError(t, err)
	db := testkit.EmptyDB(t)
	conn, err := pgx.ConnectConfig(t.Context(), db.Config().ConnConfig) // the dump changes its session
	require.NoError(t, err)
	defer conn.Close(t.Context())
	testkit.Exec(t, conn, string(dump))
	return db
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
	byName := func() map[string]*queue.Job[testkit.Chore] {
		jobs := map[string]*queue.Job[testkit.Chore]{}
		for _, job := range queuetest.Jobs[testkit.Chore](t, db) {
			jobs[job.Payload.Name] = job
		}
		return jobs
	}
	was := byName()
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
	testkit.StartPool(t, db, reg, queue.Config{Queues: map[string]int{"default": 5, "paused": 1, "ordered": 5, "rated": 5}})
	for _, name := range []string{"ready", "running", "unique", "debounced", "NUL \x00 😀 <&>", "other group"} {
		testkit.AwaitState(t, db, was[name].ID, queue.StateCompleted)
	}
	testkit.AwaitState(t, db, was["expired"].ID, queue.StateCancelled)
	testkit.AwaitState(t, db, was["being cancelled"].ID, queue.StateCancelled)
	testkit.Eventually(t, "the schedule fires", func() bool { return byName()["tick"] != nil })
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

// This is what fails when a released migration is edited instead of a new one added.
func TestUpgradedSchemaEqualsANewOne(t *testing.T) {
	t.Parallel()
	const describe = `
		select array(
			select 'function ' || proname || ' ' || md5(pg_get_functiondef(oid)) from pg_proc where pronamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
			from information_schema.columns where table_schema = 'queue'
			union all
			select indexdef from pg_indexes where schemaname = 'queue'
			union all
			select concat_ws(' ', 'relation', relname, relkind, relpersistence, relreplident, reloptions, relacl,
			                 (select reloptions from pg_class where oid = c.reltoastrelid), pg_get_viewdef(oid))
			from pg_class c where relnamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'column', relname, attnum, attname, format_type(atttypid, atttypmod), attcollation::regcollation,
			                 attstorage, attcompression, attstattarget, attoptions, attgenerated)
			from pg_attribute join pg_class c on c.oid = attrelid where relnamespace = 'queue'::regnamespace and attnum > 0
			union all
			select concat_ws(' ', 'constraint', conrelid::regclass, conname, pg_get_constraintdef(oid))
			from pg_constraint where connamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'type', oid::regtype, typtype) from pg_type where typnamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'sequence', sequencename, data_type, increment_by, max_value, cycle, cache_size)
			from pg_sequences where schemaname = 'queue'
			union all
			select concat_ws(' ', 'right', oid::regprocedure, grantee::regrole, privilege_type)
			from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) where pronamespace = 'queue'::regnamespace)`
	assert.ElementsMatch(t, testkit.Scalar[[]string](t, queuetest.NewDB(t), describe), testkit.Scalar[[]string](t, loadVersion1(t), describe))
}
