package suite

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// insertGrouped inserts n jobs of a kind. group is SQL for the group of the i-th, or "null".
func (g graph) insertGrouped(n int, kind, group string) {
	g.t.Helper()
	testkit.Exec(g.t, g.db, fmt.Sprintf(`
		with job as (
			insert into queue.job (kind, queue, max_attempts, created_at, payload, priority, grp)
			select $2, 'default', 5, now(), '{}', 0, (%s)::text from generate_series(1, $1) i
			returning id, kind, grp)
		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind, grp)
		select id, now(), 2, 0, false, 'default', kind, grp from job`, group), n, kind)
}

// claimCost returns the buffers that a claim of up to want jobs of the kinds task and other touches. It must
// find exactly found.
func (m *bufferMeter) claimCost(want, found int) int {
	m.t.Helper()
	m.total = 0
	m.count(func(tx pgx.Tx) {
		require.Equal(m.t, found, testkit.Scalar[int](m.t, tx,
			`select count(id) from queue._claim_queue(0, 1, '{task,other}', 'default', $1, 0, now() + '1 hour', null, null, null)`, want))
	})
	return m.total
}

// newClaimMeter returns a meter that has made its plans, with the settings that dequeue makes them under.
func newClaimMeter(t *testing.T, limits queue.Limits) *bufferMeter {
	m := newBufferMeter(t)
	require.NoError(t, queue.SetLimits(t.Context(), m.db, "default", limits))
	testkit.Exec(t, m.db, `select set_config(split_part(setting, '=', 1), split_part(setting, '=', 2), false)
		from pg_proc, unnest(proconfig) setting where proname = '_pull'`)
	m.insertGrouped(1, "task", "'first'")
	m.claimCost(2, 1)
	return m
}

func TestGroupedJobsOfOtherKindsCostAClaimNothing(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for name, tc := range map[string]struct{ choreGroup, secondKind string }{
		"in one group":         {`'big'`, "task"},
		"each in its own":      {`'chore ' || i`, "task"},
		"in the same groups":   {`'g' || i % 10`, "task"},
		"beside several kinds": {`'g' || i % 10`, "other"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newClaimMeter(t, queue.Limits{})
			var busy, idle []int
			for _, n := range []int{2000, 18_000} {
				m.insertGrouped(n, "chore", tc.choreGroup)
				// DDL in another database can make the session plan again, which reads indexes too. So each count is the least of three.
				leastBusy, leastIdle := math.MaxInt, math.MaxInt
				for range 3 {
					m.insertGrouped(5, "task", `'g' || i`)
					m.insertGrouped(5, tc.secondKind, `'g' || i + 2`)
					leastBusy, leastIdle = min(leastBusy, m.claimCost(20, 10)), min(leastIdle, m.claimCost(20, 0))
				}
				busy, idle = append(busy, leastBusy), append(idle, leastIdle)
			}
			t.Log("buffers with jobs to claim:", busy, "and without:", idle)
			const why = "deeper indexes add a few; reading the chores would add 300 or more"
			assert.Less(t, busy[1], busy[0]+200, why)
			assert.Less(t, idle[1], idle[0]+200, why)
		})
	}
}

func TestGroupsCostNoMoreAsAnOldSnapshotAges(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	const groups, batch = 20, 100
	m := newClaimMeter(t, queue.Limits{})
	// Each of a group's jobs is on another page, as it is when many groups insert at once.
	m.insertGrouped(12_000, "task", fmt.Sprintf(`'g' || i %% %d`, groups))
	var perThousand []int
	for range 10 {
		total := 0
		for range 1000 / batch {
			total += m.claimCost(batch, batch)
			// Cursors expire by the clock. This keeps the count the same on a slow machine.
			testkit.Exec(t, m.db, `update queue.group_cursor set until = until + '1 hour' where until < now() + '30 minutes'`)
		}
		perThousand = append(perThousand, total)
	}
	t.Log("buffers:", perThousand)
	assert.Less(t, perThousand[9], perThousand[1]*11/10, "the first thousand is no measure, since it begins with no dead entries")
}

func TestJobThatCommitsBehindItsGroupsCursorIsClaimed(t *testing.T) {
	t.Parallel()
	for _, expire := range []bool{false, true} {
		t.Run(fmt.Sprint("the cursor expires: ", expire), func(t *testing.T) {
			t.Parallel()
			g := newGraph(t)
			g.oldSnapshot(pgx.RepeatableRead)
			tx := testkit.Begin(t, g.db)
			late := testkit.Insert(t, tx, testkit.Task{}, queue.Group("g"))
			ids := testkit.InsertTasks(t, g.db, 503, queue.Group("g"))
			require.Len(t, sqlDequeue(t, g.db, "max_jobs => 500"), 500)
			require.Equal(t, ids[500:501], sqlIDs(sqlDequeue(t, g.db, "")))
			require.Equal(t, 1, testkit.Scalar[int](t, g.db, `select count(*) from queue.group_cursor`))
			g.commit(tx)

			if expire {
				testkit.Exec(t, g.db, `update queue.group_cursor set until = now()`)
				g.upkeep()
				assert.Zero(t, testkit.Scalar[int](t, g.db, `select count(*) from queue.group_cursor`))
				assert.Equal(t, []int64{late}, sqlIDs(sqlDequeue(t, g.db, "")), "it is first again")
			} else {
				testkit.Exec(t, g.db, `update queue.group_cursor set until = now() + '1 hour'`)
				assert.Equal(t, []int64{late, ids[501], ids[502]}, sqlIDs(sqlDequeue(t, g.db, "max_jobs => 5")))
			}
		})
	}
}

func TestJobThatIsGivenBackIsNotHiddenByItsGroupsCursor(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	testkit.Exec(t, g.db, `reindex table concurrently queue.waiting`) // cursors must survive this too
	g.oldSnapshot(pgx.RepeatableRead)
	ids := testkit.InsertTasks(t, g.db, 503, queue.Group("g"))
	require.Len(t, sqlDequeue(t, g.db, "max_jobs => 500"), 500)
	require.Len(t, sqlDequeue(t, g.db, ""), 1)
	require.Equal(t, 1, testkit.Scalar[int](t, g.db, `select count(*) from queue.group_cursor`))
	testkit.Exec(t, g.db, `update queue.group_cursor set until = now() + '1 hour'`)

	testkit.Exec(t, g.db, `select queue._end_all(array[$1::bigint], 'release', null)`, ids[7])
	assert.Equal(t, ids[7:8], sqlIDs(sqlDequeue(t, g.db, "")))
}

func TestGroupKeepsItsOrderAndOneTurnAcrossKinds(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	var a, b []int64
	for _, p := range []queue.Payload{testkit.Task{}, testkit.Chore{}, testkit.Chore{}, testkit.Task{}, testkit.Chore{}} {
		a = append(a, testkit.Insert(t, g.db, p, queue.Group("a")))
		b = append(b, testkit.Insert(t, g.db, testkit.Chore{}, queue.Group("b")))
	}
	require.NoError(t, queue.Cancel(t.Context(), testkit.Begin(t, g.db), a[1])) // it stays locked
	g.insertGrouped(200, "unhandled", `'a'`)                                    // enough that a claim with kinds reads each apart
	var got []int64
	for range 4 {
		got = append(got, sqlIDs(sqlDequeue(t, g.db, "kinds => '{chore,task,other}'"))...)
	}
	assert.Equal(t, []int64{a[0], b[0], a[2], b[1]}, got)
	assert.Equal(t, []int64{b[2], a[3], b[3], a[4]}, sqlIDs(sqlDequeue(t, g.db, "max_jobs => 4, kinds => '{chore,task}'")))
}

func TestBacklogsOfGroupsOverTheirRateCostAClaimNothing(t *testing.T) {
	t.Parallel()
	const groups = 300
	m := newClaimMeter(t, queue.Limits{GroupRate: queue.Rate{Jobs: 1, Per: time.Hour}})
	group := fmt.Sprintf(`'g' || i %% %d`, groups)
	m.insertGrouped(groups, "task", group)
	m.claimCost(groups, groups)
	for _, perGroup := range []int{6, 54} {
		m.insertGrouped(groups*perGroup, "task", group)
		cost := m.claimCost(100, 0)
		t.Log("buffers:", cost)
		assert.Less(t, cost, groups*15)
	}
	assert.Zero(t, testkit.Scalar[int](t, m.db, `select count(parked_until) from queue.waiting`), "with nothing to start, parking them would not pay")

	m.insertGrouped(100, "task", "null")
	for range 3 {
		m.claimCost(10, 10)
	}
	assert.Positive(t, testkit.Scalar[int](t, m.db, `select count(parked_until) from queue.waiting`), "now they are in the way of other jobs")
}
