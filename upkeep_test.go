package queue_test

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
	"github.com/queue/queue/queuetest"
)

// orphan leaves a running job behind, as a pool that died an hour ago would have.
func orphan(t *testing.T, db queue.DB) int64 {
	t.Helper()
	id := insertJob(t, db, task{})
	execSQL(t, db, `insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values (7, now() - interval '2 hours', now() - interval '1 hour', '1 second', '1 day', false, 'gone', '{}', '{}')`)
	execSQL(t, db, `select from queue._start_jobs(array(select ctid from queue.waiting where id = $1), 7, 1, null, now())`, id)
	return id
}

func TestRunUntilIdleFirstRescuesAndFiresSchedules(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Logger: silent, Schedules: []queue.Schedule{{Name: "yearly", Cron: "@yearly", Payload: task{}}}}
	run := func() {
		pool, err := queue.NewPool(db, tasks(succeed), cfg)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, pool.RunUntilIdle(ctx))
		require.NoError(t, ctx.Err())
	}
	run()
	execSQL(t, db, `update queue.schedule set next_at = date_trunc('year', now(), 'UTC')`)
	run()
	assert.Equal(t, 1, countJobs(t, db, queue.StateCompleted), "the tick that fell between the runs")

	id := orphan(t, db)
	run()
	assert.Equal(t, queue.StateCompleted, getJob(t, db, id).State)

	id = orphan(t, db)
	execSQL(t, db, `update queue.lease set duration = '1 day'; update queue.running set queue = 'other'`)
	run()
	assert.Equal(t, queue.StateRunning, getJob(t, db, id).State, "another queue's job is not waited for")
}

func TestUpkeepWorksInAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	assert.Empty(t, scalar[[]string](t, db, `select array(
		select relname::text from pg_class c
		where relnamespace = 'queue'::regnamespace and relkind = 'r' and relreplident <> 'f'
		  and not exists (select from pg_index where indrelid = c.oid and indisprimary))`), "tables with no replica identity")

	execSQL(t, db, `create publication everything for all tables`)
	require.NoError(t, queue.SetLimits(t.Context(), db, "default", queue.Limits{Rate: queue.Rate{Jobs: 100, Per: time.Second}}))
	id := orphan(t, db)
	startPool(t, db, tasks(succeed), queue.Config{})
	awaitState(t, db, id, queue.StateCompleted)
}

func TestHealthShowsFailingUpkeep(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	execSQL(t, db, `alter table queue.job_key rename to hidden`)
	pool, err := queue.NewPool(db, tasks(succeed), queue.Config{Logger: silent})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()
	defer func() { stop(); assert.NoError(t, <-done) }()

	eventually(t, "upkeep is reported", func() bool { return strings.Contains(fmt.Sprint(pool.Health()), "cannot do upkeep") })
	execSQL(t, db, `alter table queue.hidden rename to job_key`)
	eventually(t, "the pool is healthy", func() bool { return pool.Health() == nil })
}

func TestUpkeepOfLargeJobsGoesInBoundedSteps(t *testing.T) {
	t.Parallel()
	const jobs, fit = 7, 4 // of 15 MiB each, in 64 MiB
	db := queuetest.NewDB(t)
	big := queue.Raw("task", fmt.Appendf(nil, `{"Pad":"%s"}`, strings.Repeat("x", 15<<20)))
	_, err := queue.InsertMany(t.Context(), db, slices.Repeat([]queue.Payload{big}, jobs), queue.Expires(time.Microsecond))
	require.NoError(t, err)
	round := func() (more bool) {
		return scalar[bool](t, db, `select (queue._upkeep(0, '{}', 'epoch')->>'more')::boolean`)
	}

	assert.False(t, round(), "expiring a job does not touch its payload")
	assert.Equal(t, jobs, countJobs(t, db, queue.StateCancelled))

	execSQL(t, db, `insert into queue.retention values ('default', '1 microsecond', now())`)
	assert.True(t, round())
	assert.Equal(t, jobs-fit, countJobs(t, db))
	assert.False(t, round())
	assert.Zero(t, countJobs(t, db))
}

// A restored dump has the leases and tokens of the database that it came from.
func TestRescueInACopyLeavesTheOriginalsTransactions(t *testing.T) {
	t.Parallel()
	original, restored := ledgerDB(t), queuetest.NewDB(t)
	id := insertJob(t, original, task{}, queue.MaxAttempts(1))
	g := newGate()
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[task]) error {
		_, err := tx.Exec(ctx, `insert into ledger values (1)`)
		return errors.Join(err, g.handle(ctx, job))
	})
	startPool(t, original, reg, queue.Config{})
	receive(t, g.started)

	require.Equal(t, id, orphan(t, restored))
	lease, token := scalar[int64](t, original, `select lease_id from queue.running`), scalar[int64](t, original, `select token from queue.running`)
	execSQL(t, restored, `with lease as (update queue.lease set id = $1) update queue.running set lease_id = $1, token = $2`, lease, token)
	startPool(t, restored, tasks(succeed), queue.Config{})
	awaitState(t, restored, id, queue.StateCompleted)

	close(g.open)
	assert.Empty(t, awaitState(t, original, id, queue.StateCompleted).Errors)
	assert.Equal(t, []int{1}, ledger(t, original))
}

func TestRetentionIsTheLongestAmongLivePools(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	stopLong := startPool(t, db, tasks(succeed), queue.Config{Retention: 30 * 24 * time.Hour})
	kept := awaitState(t, db, insertJob(t, db, task{}), queue.StateCompleted).ID

	// The queue "other" has only the short retention, so its job shows that pruning has run.
	startPool(t, db, tasks(succeed), queue.Config{Retention: time.Millisecond, Queues: map[string]int{"default": 1, "other": 1}})
	insertJob(t, db, task{}, queue.OnQueue("other"))
	eventually(t, "the other queue is pruned", func() bool { return countJobs(t, db) == 1 })
	getJob(t, db, kept)

	stopLong()
	eventually(t, "the job that had already finished is pruned", func() bool { return countJobs(t, db) == 0 })
}
