package guarantees

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// A pool reads a queue in order of due time, and its cursor remembers where the last
// claim stopped. These tests check that the cursor saves work, and loses no job.

func now(t *testing.T, db queue.DB) time.Time {
	t.Helper()
	return testkit.Scalar[time.Time](t, db, `select clock_timestamp()`)
}

func TestAJobThatCommitsBehindTheCursorRuns(t *testing.T) {
	t.Parallel()
	for _, busy := range []bool{false, true} {
		for _, notified := range []bool{true, false} {
			t.Run(fmt.Sprintf("busy=%t notified=%t", busy, notified), func(t *testing.T) {
				t.Parallel()
				db := queuetest.NewDB(t)
				cfg := queue.Config{Queues: testkit.Workers(1), Lease: longLease}
				if !notified {
					// A notification stays within its database, so a pool that listens to another hears none.
					cfg.ListenURL, cfg.Poll = testdb.New(t), 50*time.Millisecond
				}
				reg := succeeding()
				if busy {
					// Each marker inserts the next, so the pool never finds its queue empty.
					queue.Register(reg, func(ctx context.Context, _ *queue.Job[marker]) error {
						_, err := queue.Insert(ctx, db, marker{})
						return err
					})
					testkit.Insert(t, db, marker{})
				}
				startPool(t, db, reg, cfg)

				for _, group := range [][]queue.InsertOption{nil, {queue.Group("g")}} {
					for _, lag := range []time.Duration{100 * time.Millisecond, 5 * time.Second, 3 * time.Hour} {
						t.Logf("late by %v, grouped: %t", lag, group != nil)
						// The earlier due time stands for a transaction that has been open that long.
						tx, err := db.Begin(t.Context())
						require.NoError(t, err)
						t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
						late := testkit.Insert(t, tx, task{"late"}, append(group, queue.RunAt(now(t, db).Add(-lag)))...)
						passed := awaitCompleted(t, db, testkit.Insert(t, db, task{"moves the cursor past it"}, group...))
						require.NoError(t, tx.Commit(t.Context()))
						assert.GreaterOrEqual(t, passed.RunAt.Sub(awaitCompleted(t, db, late).RunAt), lag)
					}
				}
			})
		}
	}
}

// While an old snapshot is open, PostgreSQL keeps the index entries of worked jobs at
// the head of the queue. A claim that began at the head would read them all.
func TestClaimsDoNotRereadWorkedJobsUnderAnOldSnapshot(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	snapshot, err := db.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer snapshot.Rollback(context.Background()) //nolint:errcheck // it wrote nothing
	testkit.Exec(t, snapshot, `select 1`)

	// With one worker, each job takes a claim of its own.
	const claims, worked = 300, 20_000
	start := now(t, db).Add(-24 * time.Hour)
	before := rowsReadToWork(t, db, claims, 1, start) / claims
	rowsReadToWork(t, db, worked, 1000, start.Add(time.Hour))
	after := rowsReadToWork(t, db, claims, 1, start.Add(2*time.Hour)) / claims

	// A pool does go back to the head now and then, to find late commits. So the bound
	// is a share of the worked jobs, where a pool with no cursor would read all of them.
	t.Logf("rows read for each claim: %d at first, and %d after %d jobs", before, after, worked)
	assert.Less(t, after-before, int64(worked/4))
}

// rowsReadToWork inserts jobs and works them off with a new pool. It returns how many
// index entries and table rows of the schema that read.
func rowsReadToWork(t *testing.T, db *pgxpool.Pool, jobs, concurrency int, due time.Time) int64 {
	t.Helper()
	const rowsRead = `select ((select sum(idx_tup_read) from pg_stat_user_indexes where schemaname = 'queue')
		+ (select sum(seq_tup_read) from pg_stat_user_tables where schemaname = 'queue'))::bigint`
	before := testkit.Scalar[int64](t, db, rowsRead)

	measured := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["application_name"] = "measured" })
	_, err := queue.InsertMany(t.Context(), measured, make([]task, jobs), queue.RunAt(due))
	require.NoError(t, err)
	pool, err := queue.NewPool(measured, succeeding(), queue.Config{Queues: testkit.Workers(concurrency), Lease: longLease, Logger: logger(t)})
	require.NoError(t, err)
	require.NoError(t, pool.RunUntilIdle(t.Context()))

	// A session reports its counts as it ends.
	measured.Close()
	testkit.Eventually(t, "the pool's sessions have ended", func() bool {
		return testkit.Scalar[bool](t, db, `select not exists (
			select from pg_stat_activity where datname = current_database() and application_name = 'measured')`)
	})
	read := testkit.Scalar[int64](t, db, rowsRead) - before
	require.GreaterOrEqual(t, read, int64(jobs), "the statistics must have counted at least a row for each job")
	return read
}
