package upgrade

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/pgserver"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

const (
	jobRows = `select array_agg(j::text order by id) from queue.jobs j`
	// otherRows is what the upgrade must leave as it is. It may add columns that are null.
	otherRows = `
		select array(
			select (to_jsonb(r) - 'has_group_settings')::text from queue.queue_setting r union all
			select jsonb_strip_nulls(to_jsonb(r))::text from queue.schedule r union all
			select r::text from queue.alert r union all select r::text from queue.start_log r union all
			select (minute, queue, writer, completed, errored)::text from queue.tally union all
			select jsonb_strip_nulls(to_jsonb(r) - 'last_report')::text from queue.lease r union all
			select last_value::text from queue.job_id union all select last_value::text from queue.claim_seq order by 1)`
)

func schemaVersion(t *testing.T, db queue.DB) int {
	t.Helper()
	return testkit.Scalar[int](t, db, `select max(version) from queue.queue_migration`)
}

// startInVersion1 changes jobs as a claim of version 1 does, under a lease that lasts a day.
func startInVersion1(t *testing.T, db queue.DB, ids ...int64) {
	t.Helper()
	testkit.Exec(t, db, `
		insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
		values (7, now(), now() + '1 day', '1 day', '1 day', true, 'old', '{}', '{}') on conflict do nothing`)
	testkit.Exec(t, db, `
		update queue.job
		set state = 'running', attempt = attempt + 1, started_at = now(), lease_id = 7, token = 7, seq = nextval('queue.claim_seq'),
		    wake_at = null, unique_key = case when not debounced then unique_key end
		where id = any($1)`, ids)
}

func expireLeases(t *testing.T, db queue.DB) {
	t.Helper()
	testkit.Exec(t, db, `update queue.lease set expires_at = now() - interval '1 day', suspected_at = now() - interval '1 day' where process = 'old'`)
}

// psql runs SQL as the help of queuectl migrate advises, and returns psql's output.
func psql(t *testing.T, db *pgxpool.Pool, sql string) (string, error) {
	t.Helper()
	pgserver.SkipUnlessInstalled(t)
	bin, err := pgserver.Find()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "psql"),
		"--no-psqlrc", "--single-transaction", "-v", "ON_ERROR_STOP=1", "-f", "-", "-d", db.Config().ConnString())
	cmd.Stdin = strings.NewReader(sql)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func upgradeSQL(t *testing.T, schema string) string {
	t.Helper()
	sql, err := queue.MigrationSQL(schema, 1)
	require.NoError(t, err)
	return sql
}

func TestUpgradeCarriesEveryRow(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(*testing.T, *pgxpool.Pool){
		"Migrate": func(t *testing.T, db *pgxpool.Pool) { require.NoError(t, queue.Migrate(t.Context(), db)) },
		"psql": func(t *testing.T, db *pgxpool.Pool) {
			out, err := psql(t, db, upgradeSQL(t, ""))
			require.NoError(t, err, out)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			// Jobs that use every column, some too large for a page, and end in every way.
			ids := testkit.Scalar[[]int64](t, db, `
				select array_agg(queue.insert('chore', format('{ "b":1,  "a": "%s", "b": 1.0 }', repeat(md5(n::text), n * n)),
					queue => 'q' || n % 3, priority => n % 9 - 4, max_attempts => 1 + n % 2, expires => '200 years',
					metadata => jsonb_build_object('n', n::text), group_name => 'g' || nullif(n % 4, 0), unique_key => 'k' || nullif(n % 5, 0)))
				from generate_series(1, 140) n`)
			testkit.Exec(t, db, `update queue.job set schedule = 'daily', tick = now() where id = any($1)`, ids[:2])
			ids = append(ids, testkit.Scalar[[]int64](t, db, `
				select array_agg(queue.insert('chore', '{}', max_attempts => 1 + n % 2, unique_key => 'u' || n)) from generate_series(1, 70) n`)...)
			startInVersion1(t, db, testkit.Scalar[[]int64](t, db, `select array_agg(distinct id) from unnest($1::bigint[]) id`, ids)...)
			testkit.Exec(t, db, `select queue.set_progress(id, 7, '{"at": 1}') from queue.job where lease_id = 7 and id % 3 = 0`)
			testkit.Exec(t, db, `
				select queue.settle(array_agg(id), array_agg(verdict), array_agg(3600000000),
					array_agg(case when verdict in ('retry', 'crash', 'fail') then '{"message": "boom"}' end),
					array_agg(case verdict when 'complete' then '[ 1 ]' end), '1 hour')
				from queue.job, lateral (select ('{complete,retry,crash,fail,snooze,release,cancel}'::text[])[id % 9] as verdict) v
				where lease_id = 7 and verdict is not null`)

			// The one intended difference: a job that is on its last attempt gets another.
			tx := testkit.Begin(t, db)
			tag, err := tx.Exec(t.Context(), `update queue.job set max_attempts = attempt + 1 where state = 'running' and attempt = max_attempts`)
			require.NoError(t, err)
			require.Positive(t, tag.RowsAffected())
			jobs, others := testkit.Scalar[[]string](t, tx, jobRows), testkit.Scalar[[]string](t, tx, otherRows)
			require.NoError(t, tx.Rollback(t.Context()))

			upgrade(t, db)
			assert.Equal(t, jobs, testkit.Scalar[[]string](t, db, jobRows))
			assert.Equal(t, others, testkit.Scalar[[]string](t, db, otherRows))
			assert.Equal(t, len(jobs), testkit.Scalar[int](t, db, `select count(*) from queue.job`))
		})
	}
}

func TestKeysHoldAcrossTheUpgrade(t *testing.T) {
	t.Parallel()
	db := version1(t)
	insert := func(key, more string) int64 {
		return testkit.Scalar[int64](t, db, `select queue.insert('task', '{}', queue => 'keys', unique_key => $1`+more+`)`, key)
	}
	waiting, running, failed := insert("é", ""), insert("running", ""), insert("failed", "")
	window, debounced := insert("window", ", unique_for => '1 day'"), insert("debounced", ", debounce => '1 day'")
	startInVersion1(t, db, running, failed, window)
	testkit.Exec(t, db, `select queue.settle_all(array[$1::bigint], 'fail', 'boom'), queue.settle_all(array[$2::bigint], 'complete', null)`, failed, window)
	require.NoError(t, queue.Migrate(t.Context(), db))

	testkit.RequireDuplicate(t, db, waiting, testkit.Task{}, queue.Unique("é"))
	testkit.RequireDuplicate(t, db, running, testkit.Task{}, queue.Unique("running"))
	testkit.RequireDuplicate(t, db, window, testkit.Task{}, queue.UniqueFor("window", time.Hour))
	testkit.RequireDuplicate(t, db, debounced, testkit.Task{N: 9}, queue.Debounce("debounced", 0))
	assert.Equal(t, `{"N":9}`, testkit.Scalar[string](t, db, `select payload::text from queue.jobs where id = $1`, debounced))
	require.NoError(t, queue.Retry(t.Context(), db, failed))
	assert.Equal(t, failed, insert("failed", ""), "a retried job takes its key back")

	expireLeases(t, db)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"keys": 5}})
	for key, id := range map[string]int64{"é": waiting, "running": running, "failed": failed} {
		testkit.AwaitState(t, db, id, queue.StateCompleted)
		assert.NotEqual(t, id, insert(key, ""), "the key %s is free once its job has ended", key)
	}
}

// Version 1 took the key from a debounced job when it started, so several could run at once.
func TestStartedDebouncedJobsAllRunAndHoldNoKey(t *testing.T) {
	t.Parallel()
	db := version1(t)
	var ids []int64
	for i := range 3 {
		ids = append(ids, testkit.Scalar[int64](t, db, `select queue.insert('task', '{}', queue => 'keys', unique_key => 'k', debounce => '0')`))
		if i < 2 {
			startInVersion1(t, db, ids[i])
		}
	}
	require.NoError(t, queue.Migrate(t.Context(), db))
	testkit.RequireDuplicate(t, db, ids[2], testkit.Task{}, queue.Debounce("k", 0))

	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"keys": 5}})
	testkit.AwaitState(t, db, ids[2], queue.StateCompleted)
	expireLeases(t, db)
	for _, id := range ids[:2] {
		assert.Equal(t, 2, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
	}
}

func TestLimitsCountTheJobsThatVersion1Started(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for setting, free := range map[string]int{"concurrency = 2": 1, "group_concurrency = 1": 3, "ordered = true": 3} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			testkit.Exec(t, db, `insert into queue.queue_setting (name) values ('q'); update queue.queue_setting set `+setting+` where name = 'q'`)
			ids := testkit.Scalar[[]int64](t, db, `
				select array_agg(queue.insert('task', '{}', queue => 'q', group_name => g)) from unnest('{a,a,a,b,c,d}'::text[]) g`)
			startInVersion1(t, db, ids[0])
			if setting == "ordered = true" { // as version 1 parks the jobs behind the head of a line
				testkit.Exec(t, db, `update queue.job set wake_at = 'infinity' where id = any($1)`, ids[1:3])
			}
			require.NoError(t, queue.Migrate(t.Context(), db))

			n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Queue: "q", Max: 10}, testkit.Accept)
			require.NoError(t, err)
			assert.Equal(t, free, n)

			expireLeases(t, db)
			testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"q": 5}})
			for _, id := range ids {
				testkit.AwaitState(t, db, id, queue.StateCompleted)
			}
		})
	}
}

func TestHistoryIsKeptForAsLongAsVersion1Promised(t *testing.T) {
	t.Parallel()
	for name, poolIsRunning := range map[string]bool{"pools run": true, "pools are stopped": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			done := func(name, ago, keep string) int64 {
				id := testkit.Scalar[int64](t, db, `select queue.insert('task', '{}', queue => $1)`, name)
				testkit.Exec(t, db, `select queue.settle_all(array[$1::bigint], 'complete', null)`, id)
				testkit.Exec(t, db, `
					update queue.history set finished_at = now() - $2::text::interval, keep_until = now() - $2::text::interval + $3::text::interval
					where id = $1`, id, ago, keep)
				return id
			}
			// One queue's retention was lowered from 50 hours to one. The other's is 720 hours.
			kept := []int64{done("short", "48h", "50h"), done("short", "1min", "1h"), done("long", "700h", "720h")}
			overdue := []int64{done("short", "2h", "1h"), done("long", "721h", "720h")}
			if poolIsRunning {
				testkit.Exec(t, db, `
					insert into queue.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds)
					values (1, now(), now() + '1h', '1h', '1h', false, 'old', '{"short": 1}', '{}'),
					       (2, now(), now() + '1h', '1h', '720h', false, 'old', '{"long": 1}', '{}')`)
			}
			require.NoError(t, queue.Migrate(t.Context(), db))
			left := func(ids []int64) int {
				return testkit.Scalar[int](t, db, `select count(*) from queue.jobs where id = any($1)`, ids)
			}

			testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"short": 1}, Retention: time.Hour})
			testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Queues: map[string]int{"long": 1}, Retention: 720 * time.Hour})
			testkit.Eventually(t, "the overdue jobs are pruned", func() bool { return left(overdue) == 0 })
			testkit.Exec(t, db, `select queue._prune('-infinity', now() + '50min')`)
			assert.Equal(t, len(kept), left(kept))
			testkit.Exec(t, db, `select queue._prune('-infinity', now() + '21h')`)
			assert.Zero(t, left(kept), "nor is it kept for longer")
		})
	}
}

func TestUpgradeAtAStricterIsolationLevelLosesNothing(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			ctx, db := t.Context(), version1(t)
			tx, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: level})
			require.NoError(t, err)
			require.ErrorContains(t, queue.Migrate(ctx, tx), "READ COMMITTED")
			require.NoError(t, tx.Commit(ctx))

			strict := connect(t, db)
			testkit.Exec(t, strict, `set default_transaction_isolation = '`+string(level)+`'`)
			_, err = strict.Exec(ctx, upgradeSQL(t, ""))
			require.ErrorContains(t, err, "READ COMMITTED")
			assert.Equal(t, 1, schemaVersion(t, db))

			// Migrate's own transaction overrides the default, so it sees a job that commits while it waits.
			inserter := testkit.Begin(t, db)
			id := testkit.Scalar[int64](t, inserter, `select queue.insert('task', '{}')`)
			migrated := inBackground(func() error { return queue.Migrate(ctx, strict) })
			testkit.AwaitLockWait(t, db)
			require.NoError(t, inserter.Commit(ctx))
			require.NoError(t, testkit.Receive(t, migrated))
			assert.Equal(t, queue.StateReady, testkit.Get(t, db, id).State)
		})
	}
}

func TestUpgradeThatIsCutOffLeavesVersion1(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*testing.T, *pgxpool.Pool, *pgx.Conn){
		"the backend is terminated": func(t *testing.T, db *pgxpool.Pool, victim *pgx.Conn) {
			testkit.Exec(t, db, `select pg_terminate_backend($1)`, victim.PgConn().PID())
		},
		"the client vanishes": func(t *testing.T, _ *pgxpool.Pool, victim *pgx.Conn) {
			require.NoError(t, victim.PgConn().Conn().Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			before := testkit.Scalar[[]string](t, db, jobRows)
			// By its first index, the upgrade has copied the jobs and dropped the old tables.
			testkit.Exec(t, db, `
				create function stall() returns event_trigger language plpgsql as $$ begin perform pg_sleep(3600); end $$;
				create event trigger stall on ddl_command_end when tag in ('CREATE INDEX') execute function stall()`)
			victim := connect(t, db)
			migrated := inBackground(func() error { return queue.Migrate(context.WithoutCancel(t.Context()), victim) })
			const stalled = `select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep')`
			testkit.Eventually(t, "the upgrade stalls", func() bool { return testkit.Scalar[bool](t, db, stalled) })

			cut(t, db, victim)
			require.Error(t, testkit.Receive(t, migrated))
			testkit.Eventually(t, "the server gives up", func() bool { return !testkit.Scalar[bool](t, db, stalled) })
			assert.Equal(t, 1, schemaVersion(t, db))
			assert.Equal(t, before, testkit.Scalar[[]string](t, db, jobRows))
			id := testkit.Scalar[int64](t, db, `select queue.insert('task', '{}')`)

			testkit.Exec(t, db, `drop event trigger stall`)
			require.NoError(t, queue.Migrate(t.Context(), db))
			assert.Len(t, testkit.Scalar[[]string](t, db, jobRows), len(before)+1)
			assert.Equal(t, id, queuetest.Jobs[testkit.Task](t, db)[1].ID)
		})
	}
}
