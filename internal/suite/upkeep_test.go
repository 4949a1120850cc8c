package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestRunUntilIdleFirstRescuesAndFiresSchedules(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Logger: testkit.Silent, Schedules: []queue.Schedule{{Name: "yearly", Cron: "@yearly", Payload: testkit.Task{}}}}
	run := func() {
		pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), cfg)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		require.NoError(t, pool.RunUntilIdle(ctx))
		require.NoError(t, ctx.Err())
	}
	run()
	testkit.Exec(t, db, `update queue.schedule set next_at = date_trunc('year', now(), 'UTC')`)
	run()
	assert.Equal(t, 1, testkit.Count(t, db, queue.StateCompleted), "the tick that fell between the runs")

	id := testkit.Orphan(t, db)
	run()
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)

	id = testkit.Orphan(t, db)
	testkit.Exec(t, db, `update queue.lease set duration = '1 day'; update queue.running set queue = 'other'`)
	run()
	assert.Equal(t, queue.StateRunning, testkit.Get(t, db, id).State, "another queue's job is not waited for")
}

func TestUpkeepWorksInAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	assert.Empty(t, testkit.Scalar[[]string](t, db, `select array(
		select relname::text from pg_class c
		where relnamespace = 'queue'::regnamespace and relkind = 'r' and relreplident <> 'f'
		  and not exists (select from pg_index where indrelid = c.oid and indisprimary))`), "tables with no replica identity")

	testkit.Exec(t, db, `create publication everything for all tables`)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Rate: queue.Rate{Jobs: 100, Per: time.Second}}))
	id := testkit.Orphan(t, db)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitState(t, db, id, queue.StateCompleted)
}

func TestHealthShowsFailingUpkeep(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, db, `alter table queue.job_key rename to hidden`)
	pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{Logger: testkit.Silent})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()
	defer func() { stop(); assert.NoError(t, <-done) }()

	testkit.Eventually(t, "upkeep is reported", func() bool { return strings.Contains(fmt.Sprint(pool.Health()), "cannot do upkeep") })
	testkit.Exec(t, db, `alter table queue.hidden rename to job_key`)
	testkit.Eventually(t, "the pool is healthy", func() bool { return pool.Health() == nil })
}

func TestUpkeepOfLargeJobsGoesInBoundedSteps(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	const jobs, fit = 7, 4 // of 15 MiB each, in 64 MiB
	db := queuetest.NewDB(t)
	big := queue.Raw("task", fmt.Appendf(nil, `{"Pad":"%s"}`, strings.Repeat("x", 15<<20)))
	_, err := queue.InsertMany(t.Context(), db, slices.Repeat([]queue.Payload{big}, jobs), queue.Expires(time.Microsecond))
	require.NoError(t, err)
	round := func() (more bool) {
		return testkit.Scalar[bool](t, db, `select (queue._upkeep(0, '{}', 'epoch')->>'more')::boolean`)
	}

	assert.False(t, round(), "expiring a job does not touch its payload")
	assert.Equal(t, jobs, testkit.Count(t, db, queue.StateCancelled))

	testkit.Exec(t, db, `insert into queue.retention values ('default', '1 microsecond', now())`)
	assert.True(t, round())
	assert.Equal(t, jobs-fit, testkit.Count(t, db))
	assert.False(t, round())
	assert.Zero(t, testkit.Count(t, db))
}

// A restored dump has the leases and tokens of the database that it came from.
func TestRescueInACopyLeavesTheOriginalsTransactions(t *testing.T) {
	t.Parallel()
	original, restored := testkit.LedgerDB(t), queuetest.NewDB(t)
	id := testkit.Insert(t, original, testkit.Task{}, queue.MaxAttempts(1))
	g := testkit.NewGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
		_, err := tx.Exec(ctx, `insert into ledger values (1)`)
		return errors.Join(err, g.Handle(ctx, job))
	})
	testkit.StartPool(t, original, reg, queue.Config{})
	testkit.Receive(t, g.Started)

	require.Equal(t, id, testkit.Orphan(t, restored))
	lease, token := testkit.Scalar[int64](t, original, `select lease_id from queue.running`), testkit.Scalar[int64](t, original, `select token from queue.running`)
	testkit.Exec(t, restored, `with lease as (update queue.lease set id = $1) update queue.running set lease_id = $1, token = $2`, lease, token)
	testkit.StartPool(t, restored, testkit.Tasks(testkit.Succeed), queue.Config{})
	testkit.AwaitState(t, restored, id, queue.StateCompleted)

	close(g.Open)
	assert.Empty(t, testkit.AwaitState(t, original, id, queue.StateCompleted).Errors)
	assert.Equal(t, []int{1}, testkit.Ledger(t, original))
}

func TestRetentionIsTheLongestAmongLivePools(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	stopLong := testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Retention: 30 * 24 * time.Hour})
	kept := testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted).ID

	// The queue "other" has only the short retention, so its job shows that pruning has run.
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Retention: time.Millisecond, Queues: map[string]int{"default": 1, "other": 1}})
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("other"))
	testkit.Eventually(t, "the other queue is pruned", func() bool { return testkit.Count(t, db) == 1 })
	testkit.Get(t, db, kept)

	stopLong()
	testkit.Eventually(t, "the job that had already finished is pruned", func() bool { return testkit.Count(t, db) == 0 })
}
