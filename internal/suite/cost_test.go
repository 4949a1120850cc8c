package suite

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// These tests guard speed with counts, which a busy machine does not change.

// statements counts what is sent to the server. A batch is one round trip of several statements.
type statements struct{ all, claims, roundTrips atomic.Int64 }

func (s *statements) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	s.all.Add(1)
	s.roundTrips.Add(1)
	if strings.Contains(data.SQL, "._claim") {
		s.claims.Add(1)
	}
	return ctx
}

func (*statements) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (s *statements) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	s.roundTrips.Add(1)
	return ctx
}

func (s *statements) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {
	s.all.Add(1)
}

func (*statements) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}

// countedDB returns a database, and the count of what is sent to it.
func countedDB(t *testing.T) (*pgxpool.Pool, *statements) {
	t.Helper()
	seen, cfg := new(statements), queuetest.NewDB(t).Config()
	cfg.ConnConfig.Tracer = seen
	db, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db, seen
}

// A pull claims, begins, prepares the transaction, completes, commits and gives up its lease. A seventh
// statement, sent with the completion, takes back any role that its function has left in force.
func TestStatementsPerPull(t *testing.T) {
	t.Parallel()
	db, seen := countedDB(t)
	counts, roundTrips := make([]int64, 31), make([]int64, 31)
	testkit.InsertTasks(t, db, len(counts))
	for i := range counts {
		seen.all.Store(0)
		seen.roundTrips.Store(0)
		n, err := queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
		require.NoError(t, err)
		require.Equal(t, 1, n)
		counts[i], roundTrips[i] = seen.all.Load(), seen.roundTrips.Load()
	}
	// The medians, since one pull in each second also does upkeep.
	slices.Sort(counts)
	slices.Sort(roundTrips)
	assert.LessOrEqual(t, counts[len(counts)/2], int64(7))
	assert.LessOrEqual(t, roundTrips[len(counts)/2], int64(4))
}

// Not parallel, since it counts the whole process's allocations.
func TestStatementsAndAllocationsPerJob(t *testing.T) {
	db, seen := countedDB(t)

	const jobs = 10_000
	mallocs := func(fn func()) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		fn()
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs-before.Mallocs) / jobs
	}
	assert.Less(t, mallocs(func() { testkit.InsertTasks(t, db, jobs) }), 7.0)
	assert.EqualValues(t, 1, seen.all.Load())

	pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: testkit.Workers(jobs)})
	require.NoError(t, err)
	assert.Less(t, mallocs(func() { require.NoError(t, pool.RunUntilIdle(t.Context())) }), 30.0)
	t.Log("claims:", seen.claims.Load(), "statements:", seen.all.Load())
	assert.Less(t, seen.all.Load(), int64(jobs/10))
	assert.Equal(t, jobs, testkit.Count(t, db, queue.StateCompleted))
}
