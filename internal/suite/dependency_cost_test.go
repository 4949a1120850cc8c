package suite

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// bufferMeter counts the buffers that statements touch. It has one connection, whose plans
// are made while the tables are all but empty, and an old snapshot keeps every dead row in place.
type bufferMeter struct {
	graph
	total int
}

func newBufferMeter(t *testing.T) *bufferMeter {
	g := newGraph(t)
	testkit.Exec(t, g.db, `do $$ declare t regclass; begin
		for t in select oid from pg_class where relnamespace = 'queue'::regnamespace and relkind = 'r' loop
			execute format('alter table %s set (autovacuum_enabled = off); analyze %1$s', t);
		end loop; end $$`)
	g.oldSnapshot(pgx.RepeatableRead)
	return &bufferMeter{graph: graph{t, testkit.Reconfigured(t, g.db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })}}
}

func (m *bufferMeter) run(sql string, args ...any) {
	m.t.Helper()
	m.count(func(tx pgx.Tx) { testkit.Exec(m.t, tx, sql, args...) })
}

// count adds only the buffers of the queue's tables and indexes. Those of the catalog vary, because
// DDL in other tests' databases can empty this session's caches at any time.
func (m *bufferMeter) count(statements func(pgx.Tx)) {
	m.t.Helper()
	const fetched = `select sum(pg_stat_get_xact_blocks_fetched(oid)) from pg_class where relnamespace = 'queue'::regnamespace`
	tx := testkit.Begin(m.t, m.db)
	before := testkit.Scalar[int](m.t, tx, fetched)
	statements(tx)
	m.total += testkit.Scalar[int](m.t, tx, fetched) - before
	m.commit(tx)
}

// completeAll completes waiting jobs, and counts only their ends.
func (m *bufferMeter) completeAll(ids []int64) {
	receipts := testkit.Scalar[[]string](m.t, m.db, `
		select array_agg(id || ':0000000000000001') from queue._start_jobs(
			jsonb_populate_record(null::queue._claimer, jsonb_build_object('lease', 0, 'token', 1, 'deadline', now() + '1 hour')),
			array(select (select ctid from queue.waiting where id = j.id) from unnest($1::bigint[]) j(id)), null, now())`, ids)
	require.Len(m.t, receipts, len(ids))
	m.run(`select queue.complete_many($1)`, receipts)
}

// perJob runs a workload of n jobs, and returns the buffers that it counted for each.
func (m *bufferMeter) perJob(n int, workload func(*bufferMeter, int)) float64 {
	m.total = 0
	workload(m, n)
	return float64(m.total) / float64(n)
}

func TestBuffersPerJobDoNotGrowWithTheGraph(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for name, tc := range map[string]struct {
		size     int
		workload func(m *bufferMeter, n int)
	}{
		"a fan-in": {1000, func(m *bufferMeter, n int) {
			ids := testkit.InsertTasks(m.t, m.db, n)
			m.run(`select queue.insert('task', '{}', after_end => $1)`, ids)
			for i := 0; i < n; i += 10 {
				m.completeAll(ids[i : i+10])
			}
			m.completeAll([]int64{ids[n-1] + 1})
		}},
		"a fan-in that grows": {100, func(m *bufferMeter, n int) {
			summary := m.add(queue.After(m.add()))
			m.run(`select count(queue.insert('task', '{}', before => $1)) from generate_series(1, $2)`, summary, n)
		}},
		"a fan-out": {200, func(m *bufferMeter, n int) {
			first := m.add()
			m.run(`select count(queue.insert('task', '{}', after => array[$1::bigint])) from generate_series(1, $2)`, first, n)
			m.completeAll([]int64{first})
		}},
		"a chain": {60, func(m *bufferMeter, n int) {
			first, last := m.chain(n)
			for id := first; id <= last; id++ {
				m.completeAll([]int64{id})
			}
		}},
		"a chain that is cancelled and retried": {100, func(m *bufferMeter, n int) {
			first, last := m.chain(n)
			m.run(`select queue.cancel($1)`, first)
			m.run(`select queue._retry_jobs(array(select generate_series($1::bigint, $2)), null)`, first, last)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newBufferMeter(t)
			m.perJob(10, tc.workload)
			small, large := m.perJob(tc.size, tc.workload), m.perJob(10*tc.size, tc.workload)
			t.Logf("buffers a job: %.1f among %d, %.1f among %d", small, tc.size, large, 10*tc.size)
			assert.Less(t, large, 2*small, "an index may grow from one level to two, but nothing may read all that came before")
		})
	}
}

func TestBlockedJobsAddNoBuffersToOthers(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	plain := func(m *bufferMeter, n int) {
		ids := testkit.InsertTasks(m.t, m.db, n)
		for i := 0; i < n; i += 10 {
			m.completeAll(ids[i : i+10])
		}
	}
	idle := func(m *bufferMeter, _ int) {
		m.run(`select queue._upkeep(0, '{}', '-infinity')`)
		m.run(`select count(*) from queue._claim_queue(0, 1, null, 'quiet', 10, 0, now() + '1 minute', null, null, null)`)
	}
	// DDL in another database can make the session plan again, which reads indexes too. So small counts are the least of three.
	var plains, idles []float64
	m := newBufferMeter(t)
	m.perJob(10, plain)
	m.perJob(1, idle)
	for _, blocked := range []int{2000, 18_000} {
		testkit.InsertTasks(t, m.db, blocked, queue.After(m.add()), queue.OnQueue("quiet"))
		m.perJob(1, idle)
		plains, idles = append(plains, m.perJob(500, plain)), append(idles, min(m.perJob(1, idle), m.perJob(1, idle), m.perJob(1, idle)))
	}
	t.Log("buffers for a plain job:", plains, "and for an idle round:", idles)
	assert.Less(t, plains[1], 1.3*plains[0])
	assert.Less(t, idles[1], 1.3*idles[0])
}
