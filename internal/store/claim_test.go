package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/internal/testkit"
)

// What a claim and its outcomes read must not grow with what else the table
// holds, under plans that were made while it was empty.
func TestBuffersDoNotGrowWithTheTable(t *testing.T) {
	testkit.Slow(t)
	const clutter = 100_000
	for name, c := range map[string]struct {
		group, clutter string // SQL for a wanted job's group, and for the clutter's (state, priority, run_at, grp)
		limits         queue.Limits
	}{
		"backlog":         {"null", `'waiting', 0, now(), null`, queue.Limits{}},
		"future jobs":     {"null", `'waiting', 4, now() + interval '1 day', null`, queue.Limits{}},
		"failed jobs":     {"null", `'failed', 0, now() - interval '1 day', null`, queue.Limits{}},
		"dead entries":    {"null", `'waiting', 0, now() - interval '1 day', null`, queue.Limits{}},
		"limited backlog": {"null", `'waiting', 0, now(), null`, queue.Limits{Concurrency: 1000, Rate: queue.Rate{Jobs: 1e6, Per: time.Second}}},
		"a big group":     {"'g' || n", `'waiting', 0, now(), 'big'`, queue.Limits{GroupConcurrency: 1, GroupRate: queue.Rate{Jobs: 1e6, Per: time.Second}}},
		"a long line":     {"'g' || n", `'waiting', 0, now(), 'big'`, queue.Limits{Ordered: true}},
		"future groups":   {"'g' || n", `'waiting', 0, now() + interval '1 day', 'f' || n`, queue.Limits{Ordered: true}},
	} {
		t.Run(name, func(t *testing.T) {
			// Not parallel: a burst of DDL in other databases would flush those plans.
			ctx, url := t.Context(), testdb.New(t)
			connect := func() *pgx.Conn {
				conn, err := pgx.Connect(ctx, url)
				require.NoError(t, err)
				t.Cleanup(func() { _ = conn.Close(ctx) })
				return conn
			}
			conn := connect()
			exec := func(sql string) {
				_, err := conn.Exec(ctx, sql)
				require.NoError(t, err)
			}
			insert := func(n int, kind, columns string) {
				exec(fmt.Sprintf(`
					with new as (
						select queue._next_job_id() as id, j.*
						from generate_series(1, %[2]d) n, lateral (select %[3]s::text) j(state, priority, run_at, grp)
					), job as (
						insert into queue.job (id, kind, queue, max_attempts, created_at, payload, priority, grp)
						select id, 'k', 'q', 1, now(), '"%[1]s"', priority, grp from new
					), failed as (
						insert into queue.failed (id, run_at, finished_at, attempt, queue, grp)
						select id, run_at, now(), 1, 'q', grp from new where state = 'failed'
					)
					insert into queue.waiting (id, run_at, parked_until, bytes, priority, has_key, queue, kind, grp)
					select id, run_at, queue._parked_until(grp, run_at), 10, priority, false, 'q', 'k', grp from new where state = 'waiting'`, kind, n, columns))
			}
			s, err := store.NewSchema("")
			require.NoError(t, err)
			require.NoError(t, s.Migrate(ctx, conn, store.Current))
			_, err = store.SetLimits(ctx, s, conn, "q", c.limits, nil)
			require.NoError(t, err)
			exec(`alter table queue.job set (autovacuum_enabled = off); alter table queue.waiting set (autovacuum_enabled = off);
				alter table queue.failed set (autovacuum_enabled = off); analyze`)
			_, err = s.CreateLease(ctx, conn, 1, model.LeaseSpec{Duration: time.Hour, Queues: map[string]int{"q": 20}, Kinds: []string{"k"}, Retention: new(time.Hour)}, time.Time{})
			require.NoError(t, err)

			want := model.ClaimRequest{Queue: "q", Jobs: 20}
			for p := model.MaxPriority; p >= model.MinPriority; p-- {
				want.From = append(want.From, model.Position{Priority: p, AfterAt: time.Now().Add(-time.Hour)})
			}
			round := func() (buffers int) {
				insert(want.Jobs, "wanted", `'waiting', 0, now() - interval '1 minute', `+c.group)
				exec("begin")
				const fetched = `select sum(pg_stat_get_xact_blocks_fetched(oid)) from pg_class where relnamespace = 'queue'::regnamespace`
				var before int
				require.NoError(t, conn.QueryRow(ctx, fetched).Scan(&before))
				claimer := model.Claimer{Lease: 1, Kinds: []string{"k"}, Horizon: time.Second}
				claim, err := s.Claim(ctx, conn, claimer, []model.ClaimRequest{want}, true)
				if len(claim.Fair) > 0 {
					claim, err = s.ClaimFair(ctx, conn, claimer, want)
				}
				require.NoError(t, err)
				require.Len(t, claim.Jobs, want.Jobs)
				var outcomes []*model.Outcome
				for i, job := range claim.Jobs {
					outcomes = append(outcomes, &model.Outcome{Attempt: job.Attempt, Verdict: model.Complete, Result: []string{"", "1"}[i%2]})
				}
				_, err = s.RecordOutcomes(ctx, conn, 1, outcomes)
				require.NoError(t, err)
				_, err = s.Heartbeat(ctx, conn, 1, model.Report{})
				require.NoError(t, err)
				_, err = s.Upkeep(ctx, conn, 1, nil, time.Time{})
				require.NoError(t, err)
				require.NoError(t, conn.QueryRow(ctx, fetched).Scan(&buffers))
				exec("commit")
				return buffers - before
			}

			small := round()
			insert(clutter, "clutter", c.clutter)
			if name == "dead entries" {
				_, err := connect().Exec(ctx, `begin isolation level repeatable read; select count(*) from queue.job`)
				require.NoError(t, err)
				exec(`delete from queue.waiting`)
			}
			large := round()
			t.Log("buffers:", small, "then", large)
			assert.Positive(t, small)
			assert.Less(t, large, small+20*want.Jobs, "deeper indexes add a few for each job; walking the clutter would add 500 or more")
		})
	}
}
