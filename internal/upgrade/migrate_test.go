package upgrade

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestMigrateFromTenProcessesAtOnce(t *testing.T) {
	t.Parallel()
	db := testkit.EmptyDB(t)
	cfg := db.Config().ConnConfig
	cfg.RuntimeParams["default_transaction_isolation"] = "serializable"
	var g errgroup.Group
	for range 10 {
		g.Go(func() error {
			conn, err := pgx.ConnectConfig(t.Context(), cfg)
			if err != nil {
				return err
			}
			defer conn.Close(t.Context())
			return queue.Migrate(t.Context(), conn)
		})
	}
	require.NoError(t, g.Wait())
	assert.Equal(t, store.Version, testkit.Scalar[int](t, db, `select count(*) from queue.queue_migration`))
}

func TestMigrateCommitsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	db := testkit.EmptyDB(t)
	testkit.Exec(t, db, `create schema queue; create table queue.turn ()`) // collides late in the migration
	require.ErrorContains(t, queue.Migrate(t.Context(), db), "turn")
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select count(*) from pg_tables where schemaname = 'queue'`))

	testkit.Exec(t, db, `drop table queue.turn`)
	tx := testkit.Begin(t, db)
	require.NoError(t, queue.Migrate(t.Context(), tx))
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from pg_tables where schemaname = 'queue'`))

	std := stdlib.OpenDBFromPool(db)
	defer std.Close()
	require.NoError(t, queue.Migrate(t.Context(), queue.SQL(std)))
	testkit.Insert(t, db, testkit.Task{})
}

func TestMigrateWhenUpToDateWaitsForNoTable(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Exec(t, testkit.Begin(t, db), `lock queue.jobs; lock queue.queue_migration, queue.routine_revision in exclusive mode`)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	require.NoError(t, queue.Migrate(ctx, db))
}

func TestMigrationSQLIsWhatMigrateRuns(t *testing.T) {
	t.Parallel()
	db := testkit.EmptyDB(t)
	text, err := queue.MigrationSQL("jobs", 0)
	require.NoError(t, err)
	testkit.Exec(t, db, text)
	in := queue.InSchema(db, "jobs")
	require.NoError(t, queue.Migrate(t.Context(), in))
	id := testkit.Insert(t, in, testkit.Task{})
	queuetest.WorkAll(t, db, testkit.Tasks(testkit.Succeed), queue.Config{Schema: "jobs"})
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, in, id).State)

	const functions = `select array_agg(xmin::text order by oid) from pg_proc where pronamespace = 'jobs'::regnamespace`
	before := testkit.Scalar[[]string](t, db, functions)
	text, err = queue.MigrationSQL("jobs", store.Version)
	require.NoError(t, err)
	testkit.Exec(t, db, text)
	assert.Equal(t, before, testkit.Scalar[[]string](t, db, functions), "on an up-to-date schema the SQL changes nothing")

	for from := range store.Version {
		text, err = queue.MigrationSQL("jobs", from)
		require.NoError(t, err)
		_, err = db.Exec(t.Context(), text)
		require.ErrorContains(t, err, fmt.Sprintf("for a schema at version %d, but schema jobs is at version %d", from, store.Version))
	}
	_, err = queue.MigrationSQL("jobs", 99)
	require.ErrorContains(t, err, "version 99")
}

func TestSchemaOfAnotherVersion(t *testing.T) {
	t.Parallel()
	db := testkit.EmptyDB(t)
	pool, err := queue.NewPool(db, testkit.Tasks(testkit.Succeed), queue.Config{})
	require.NoError(t, err)

	require.ErrorContains(t, pool.Run(t.Context()), "run queue.Migrate")
	_, err = queue.Insert(t.Context(), db, testkit.Task{})
	require.ErrorContains(t, err, "run queue.Migrate")
	require.ErrorIs(t, err, queue.ErrSchema)
	_, err = queue.TryDequeue(t.Context(), db, queue.Pull{}, testkit.Accept)
	require.ErrorContains(t, err, "run queue.Migrate")

	require.NoError(t, queue.Migrate(t.Context(), db))
	migrateTo(t, db, nextVersion(t, store.Version, `alter table job add extra text; alter table done add extra text;`, ""))
	require.NoError(t, queue.Migrate(t.Context(), db))
	id := testkit.Insert(t, db, testkit.Task{})
	require.NoError(t, pool.RunUntilIdle(t.Context()), "a newer schema that only adds keeps working")
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)

	testkit.Exec(t, db, `insert into queue.queue_migration values ($1, $1)`, store.Version+2)
	require.ErrorContains(t, pool.Run(t.Context()), "go get -u")
	require.ErrorContains(t, queue.Migrate(t.Context(), db), "too new")
}

var awkwardNames = []string{"Queue", `my "jobs"; --`, `it's $$ \ @.x $1 %s`, "line\nbreak é", "public", "$queue_migration$ {{.X}}, :a"}

func TestSchemasWithAwkwardNamesShareADatabase(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	db := testkit.EmptyDB(t)
	for i, name := range awkwardNames {
		require.NoError(t, queue.Migrate(t.Context(), queue.InSchema(db, name)), name)
		_, err := queue.InsertMany(t.Context(), queue.InSchema(db, name), make([]testkit.Task, i+1))
		require.NoError(t, err, name)
	}
	for i, name := range awkwardNames {
		in := queue.InSchema(db, name)
		// The handler's context carries the schema to its own calls.
		queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
			_, err := queue.InsertMany(ctx, db, []queue.Payload{testkit.Chore{}, queue.With(testkit.Chore{}, queue.Unique("k"))})
			return err
		}), queue.Config{Schema: name})
		assert.Equal(t, i+1, testkit.Count(t, in, queue.StateCompleted), name)
		assert.Len(t, queuetest.Jobs[testkit.Chore](t, in), i+2, name)
	}
	require.ErrorContains(t, queue.Migrate(t.Context(), queue.InSchema(db, string(make([]byte, 64)))), "limit is 63")
	// On a search_path, this name stands for the role's.
	require.ErrorContains(t, queue.Migrate(t.Context(), queue.InSchema(db, "$user")), "search_path")
}

func TestMigrateLeavesTheCallersSettingsAsTheyWere(t *testing.T) {
	t.Parallel()
	tx := testkit.Begin(t, version1(t))
	testkit.Exec(t, tx, `set local lock_timeout = '7s'; set local statement_timeout = '8min'; set local search_path = public, "a b"`)
	const settings = `select array_agg(name || '=' || setting order by name) from pg_settings where name not like 'plpgsql.%'`
	before := testkit.Scalar[[]string](t, tx, settings)
	require.NoError(t, queue.Migrate(t.Context(), tx))
	assert.Equal(t, before, testkit.Scalar[[]string](t, tx, settings))
}
