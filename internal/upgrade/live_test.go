package upgrade

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// shortLease is for pools whose lease a test must outlast. Any shorter, and a busy
// machine could make it lapse by itself.
const shortLease = 3 * time.Second

// held is a job whose handler runs until the test lets it return.
type held struct{}

func (held) Kind() string { return "held" }

// holder is the handler of held jobs.
type holder struct {
	started chan context.Context
	release chan struct{}
}

func newHolder(reg *queue.Registry) *holder {
	h := &holder{make(chan context.Context, 100), make(chan struct{})}
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[held]) error {
		h.started <- ctx
		select {
		case <-h.release:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	return h
}

// replyBudget redefines a routine that every claim calls.
func replyBudget(bytes int) string {
	return fmt.Sprintf(`create or replace function @._reply_budget() returns bigint language sql immutable as 'select %d::bigint';`, bytes)
}

// The tests here that bound a wait do not run in parallel, so that the others do not slow them.

func TestUpgradeWhilePoolsWork(t *testing.T) {
	testkit.Slow(t)
	for name, open := range map[string]string{
		"behind a reader of the view": `select count(*) from queue.jobs`,
		"behind an insert":            `select queue.insert('task', '{}')`,
		"behind a reader of a table":  `select from queue.running`, // the migration gets its other locks first
	} {
		t.Run(name, func(t *testing.T) {
			ctx, db := t.Context(), queuetest.NewDB(t)
			testkit.Exec(t, db, `create table effect (job_id bigint)`)
			reg := testkit.Tasks(testkit.Succeed)
			queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Chore]) error {
				_, err := tx.Exec(ctx, `insert into effect values ($1)`, job.ID)
				return err
			})
			holder := newHolder(reg)
			for range 2 {
				testkit.StartPool(t, db, reg, queue.Config{Queues: map[string]int{"default": 10}})
			}
			testkit.Insert(t, db, held{})
			handler := testkit.Receive(t, holder.started)

			var (
				load     errgroup.Group
				stopped  atomic.Bool
				inserted atomic.Int64
			)
			for _, p := range []queue.Payload{testkit.Task{}, testkit.Chore{}, queue.With(testkit.Task{}, queue.Group("g")), queue.With(testkit.Chore{}, queue.Debounce("k", 0))} {
				conn := connect(t, db)
				testkit.Exec(t, conn, `set lock_timeout = '1s'`) // so an insert that is held for longer fails
				load.Go(func() error {
					for ; !stopped.Load(); time.Sleep(10 * time.Millisecond) {
						if _, err := queue.Insert(ctx, conn, p); err != nil {
							return err
						}
						inserted.Add(1)
					}
					return nil
				})
			}
			stopLoad := func() error { stopped.Store(true); return load.Wait() }
			defer func() { _ = stopLoad() }()
			awaitInserts := func() {
				before := inserted.Load()
				testkit.Eventually(t, "more jobs are inserted", func() bool { return inserted.Load() > before+40 })
			}
			awaitInserts()

			blocker := testkit.Begin(t, db)
			testkit.Exec(t, blocker, open)
			waiting := make(chan struct{}, 1000)
			cfg := db.Config().ConnConfig
			cfg.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { waiting <- struct{}{} }
			migrator, err := pgx.ConnectConfig(ctx, cfg)
			require.NoError(t, err)
			next := nextVersion(t, store.Version, `
				alter table job add extra text;
				alter table waiting add extra integer not null default 0;
				alter table running add extra text;`, replyBudget(1<<20))
			migrated := inBackground(func() error {
				defer migrator.Close(ctx)
				return defaultSchema.Migrate(ctx, migrator, next)
			})
			testkit.Receive(t, waiting) // by the second notice, it has made its longest wait
			testkit.Receive(t, waiting)
			require.NoError(t, blocker.Commit(ctx))
			require.NoError(t, testkit.Receive(t, migrated))
			assert.Equal(t, 1<<20, testkit.Scalar[int](t, db, `select queue._reply_budget()`))

			awaitInserts()
			require.NoError(t, stopLoad())
			require.NoError(t, context.Cause(handler))
			close(holder.release)
			testkit.Eventually(t, "every job is completed at its first attempt", func() bool {
				return testkit.Scalar[bool](t, db, `select bool_and(state = 'completed' and attempt = 1 and errors = '[]') from queue.jobs`)
			})
			assert.Equal(t, testkit.Scalar[[]int64](t, db, `select array(select id from queue.jobs where kind = 'chore' order by 1)`),
				testkit.Scalar[[]int64](t, db, `select array(select job_id from effect order by 1)`))
		})
	}
}

// At every moment some transaction has inserted a job and not yet committed. Meanwhile claims
// and readers, which lock the tables in another order than inserts do, keep arriving.
func TestUpgradeGetsItsLocksAmidOverlappingTransactions(t *testing.T) {
	testkit.Slow(t)
	db := queuetest.NewDB(t)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Logger: testkit.Silent})
	var (
		load    errgroup.Group
		stopped atomic.Bool
	)
	defer func() { stopped.Store(true); assert.NoError(t, load.Wait()) }()
	const slowInsert = `select queue.insert('task', '{}'); select pg_sleep(0.1 + random() / 10)`
	const slowBulkInsert = `select queue.insert('task', '{}', tags => '{a}'); select pg_sleep(0.1 + random() / 10)` // takes InsertMany's path
	const read = `begin; select max(kind) from queue.jobs; commit; select pg_sleep(0.02)`
	for _, statement := range []string{slowInsert, slowInsert, slowBulkInsert, slowBulkInsert, read} {
		conn := connect(t, db)
		testkit.Exec(t, conn, `set lock_timeout = '1s'`)
		load.Go(func() (err error) {
			for err == nil && !stopped.Load() {
				_, err = conn.Exec(t.Context(), statement)
			}
			return err
		})
	}
	testkit.Eventually(t, "jobs are worked", func() bool { return testkit.Count(t, db, queue.StateCompleted) > 10 })

	next := nextVersion(t, store.Version, `alter table job add extra text; alter table waiting add extra text;`, "")
	require.NoError(t, testkit.Receive(t, inBackground(func() error { return defaultSchema.Migrate(t.Context(), db, next) })))
}

func TestOlderProcessNeverDowngradesTheRoutines(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), queuetest.NewDB(t)
	older, newer := laterRevision(t, 1, replyBudget(1000)), laterRevision(t, 2, replyBudget(2000))
	stale, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer func() { _ = stale.Rollback(ctx) }()
	testkit.Exec(t, stale, `select`) // takes the snapshot

	// The older process sees that the schema is outdated, and then has to wait for the newer one.
	first := testkit.Begin(t, db)
	migrateTo(t, first, newer)
	second := inBackground(func() error { return defaultSchema.Migrate(ctx, db, older) })
	testkit.AwaitLockWait(t, db)
	require.NoError(t, first.Commit(ctx))
	require.NoError(t, testkit.Receive(t, second))

	require.ErrorContains(t, defaultSchema.Migrate(ctx, stale, older), "could not serialize")
	require.NoError(t, stale.Commit(ctx))
	require.NoError(t, queue.Migrate(ctx, db))
	script, err := defaultSchema.Script(older, store.Version)
	require.NoError(t, err)
	testkit.Exec(t, db, script)

	assert.Equal(t, 2000, testkit.Scalar[int](t, db, `select queue._reply_budget()`))
	id := testkit.Insert(t, db, testkit.Task{})
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed), queue.Config{})
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
}

func TestPoolThatIsLeftBehindDrainsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for name, routines := range map[string]string{"its routines remain": "", "its heartbeat is gone": `drop function @._heartbeat;`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, reg := queuetest.NewDB(t), testkit.Tasks(testkit.Succeed)
			holder := newHolder(reg)
			pool, err := queue.NewPool(db, reg, queue.Config{Logger: testkit.Silent, Lease: 2 * testkit.Patience, ShutdownGrace: testkit.Patience})
			require.NoError(t, err)
			ran := inBackground(func() error { return pool.Run(t.Context()) })
			running := testkit.Insert(t, db, held{})
			handler := testkit.Receive(t, holder.started)

			migrateTo(t, db, nextVersion(t, store.Version+1, "", routines))
			testkit.Eventually(t, "the pool drains", func() bool {
				err := pool.Health()
				return err != nil && strings.Contains(err.Error(), "not running")
			})
			late := testkit.Insert(t, db, testkit.Task{})
			require.NoError(t, context.Cause(handler))
			close(holder.release)

			err = testkit.Receive(t, ran)
			require.ErrorIs(t, err, queue.ErrSchema)
			require.ErrorContains(t, err, "too new")
			assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, running).State)
			assert.Zero(t, testkit.Get(t, db, late).Attempt)
			assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.lease`))
		})
	}
}

func TestPullThatIsLeftBehindFinishesAndSaysWhy(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), queuetest.NewDB(t)
	waiting := inBackground(func() error {
		_, err := queue.Dequeue(ctx, db, queue.Pull{Queue: "empty"}, testkit.Accept)
		return err
	})
	testkit.Eventually(t, "a pull waits", func() bool {
		return testkit.Scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and query ilike 'listen%')`)
	})
	first, second := testkit.Insert(t, db, testkit.Task{}), testkit.Insert(t, db, testkit.Task{})
	_, err := queue.TryDequeue(ctx, db, queue.Pull{}, func(ctx context.Context, _ pgx.Tx, _ []*queue.Job[testkit.Task]) error {
		return defaultSchema.Migrate(ctx, db, nextVersion(t, store.Version+1, "", ""))
	})
	require.NoError(t, err)
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, first).State)

	_, err = queue.TryDequeue(ctx, db, queue.Pull{}, testkit.Accept)
	require.ErrorIs(t, err, queue.ErrSchema)
	require.ErrorIs(t, testkit.Receive(t, waiting), queue.ErrSchema)
	assert.Zero(t, testkit.Get(t, db, second).Attempt)
}

func TestLeaseIsRenewedWhileAnyOtherTableIsLocked(t *testing.T) {
	t.Parallel()
	tables := testkit.Scalar[[]string](t, queuetest.NewDB(t), `
		select array(select tablename::text from pg_tables where schemaname = 'queue' and tablename <> 'lease' order by 1)`)
	require.Contains(t, tables, "running")
	for _, table := range tables {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			if table != "running" {
				testkit.Slow(t)
			}
			lockForLongerThanTheLease(t, queuetest.NewDB(t), "queue."+table)
		})
	}
}

func lockForLongerThanTheLease(t *testing.T, db *pgxpool.Pool, table string) {
	t.Helper()
	reg := testkit.Tasks(testkit.Succeed)
	holder := newHolder(reg)
	for range 2 { // each would rescue the other's jobs
		testkit.StartPool(t, db, reg, queue.Config{Lease: shortLease, Logger: testkit.Silent})
	}
	id := testkit.Insert(t, db, held{})
	handler := testkit.Receive(t, holder.started)
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted) // gives the next heartbeat a tally to write

	reader := testkit.Begin(t, db)
	testkit.Exec(t, reader, `select from `+table)
	var ddl errgroup.Group
	for _, statement := range []string{`vacuum full ` + table, `alter table ` + table + ` add extra text`} {
		conn := connect(t, db)
		ddl.Go(func() error { _, err := conn.Exec(t.Context(), statement); return err })
	}
	testkit.Eventually(t, "both statements wait", func() bool {
		return testkit.Scalar[bool](t, db, `
			select count(*) = 2 from pg_stat_activity
			where datname = current_database() and wait_event_type = 'Lock' and query ~ '^(vacuum|alter)'`)
	})
	since := testkit.Scalar[time.Time](t, db, `select now()`)
	testkit.Eventually(t, "both leases are renewed after they would have run out", func() bool {
		require.NoError(t, context.Cause(handler))
		return testkit.Scalar[bool](t, db, `select count(*) = 2 from queue.lease where expires_at - 2 * duration > $1`, since)
	})
	require.NoError(t, reader.Rollback(t.Context()))
	require.NoError(t, ddl.Wait())

	require.NoError(t, context.Cause(handler))
	close(holder.release)
	assert.Equal(t, 1, testkit.AwaitState(t, db, id, queue.StateCompleted).Attempt)
}
