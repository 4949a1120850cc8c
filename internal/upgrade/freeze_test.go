package upgrade

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

var freezeTo = flag.String("freeze", "", "dump the sample database to this new file; use the oldest supported PostgreSQL")

// TestSampleDatabase checks that the sample database uses every state and every table. Each
// release with a new schema version freezes it in testdata, for tests like version1_test.go.
// CONTRIBUTING.md has the command.
func TestSampleDatabase(t *testing.T) {
	t.Parallel()
	db := sampleDatabase(t)
	for _, state := range queue.States() {
		assert.Positive(t, testkit.Count(t, db, state), "no job of the sample is %s", state)
	}
	tables := testkit.Scalar[[]string](t, db, `select array_agg(tablename) from pg_tables where schemaname = 'queue'`)
	require.NotEmpty(t, tables)
	for _, table := range tables {
		assert.Positive(t, testkit.Scalar[int](t, db, `select count(*) from `+pgx.Identifier{"queue", table}.Sanitize()),
			"the table %s is empty: use its feature in sampleDatabase", table)
	}
	if *freezeTo != "" && !t.Failed() {
		freeze(t, db, *freezeTo)
	}
}

// freeze dumps a database to a file that must not exist yet. The dump says nothing about this machine.
func freeze(t *testing.T, db *pgxpool.Pool, path string) {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	require.False(t, filepath.IsAbs(source), "run go test with -trimpath, or the stack of a job's panic will hold this machine's paths")
	testkit.Exec(t, db, `update queue.lease set process = 'worker:1'`)

	pgDump := exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", db.Config().ConnString())
	pgDump.Stderr = t.Output()
	text, err := pgDump.Output()
	require.NoError(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	require.NoError(t, err)
	// Without psql's own commands, and the headings that pg_dump adds.
	_, err = file.Write(regexp.MustCompile(`(?m)^\\.*\n|^--\n-- .*\n--\n\n`).ReplaceAll(text, nil))
	assert.NoError(t, err)
	require.NoError(t, file.Close())
}

// restore returns a new database that holds a dump from testdata. It is not migrated.
func restore(t *testing.T, name string) *pgxpool.Pool {
	t.Helper()
	dump, err := os.ReadFile(filepath.Join("../../testdata", name))
	require.NoError(t, err)
	db := testkit.EmptyDB(t)
	conn := connect(t, db) // the dump changes its session
	testkit.Exec(t, conn, string(dump))
	require.NoError(t, conn.Close(t.Context()))
	return db
}

// choresByName returns the jobs of a sample database, whose names say what they stand for.
func choresByName(t *testing.T, db queue.DB) map[string]*queue.Job[testkit.Chore] {
	t.Helper()
	jobs := map[string]*queue.Job[testkit.Chore]{}
	for _, job := range queuetest.Jobs[testkit.Chore](t, db) {
		jobs[job.Payload.Name] = job
	}
	return jobs
}

// assertSchemaEqualsANewOne is what fails when a released migration is edited instead of a new one added.
// It overlooks what a dump does not keep: dropped columns, the spaces in a view, and the numbers that
// PostgreSQL 18 adds to the names of NOT NULL constraints.
func assertSchemaEqualsANewOne(t *testing.T, db queue.DB) {
	t.Helper()
	const describe = `
		select array(
			select 'function ' || proname || ' ' || md5(pg_get_functiondef(oid)) from pg_proc where pronamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
			from information_schema.columns where table_schema = 'queue'
			union all
			select indexdef from pg_indexes where schemaname = 'queue'
			union all
			select concat_ws(' ', 'relation', relname, relkind, relpersistence, relreplident, reloptions, relacl,
			                 (select reloptions from pg_class where oid = c.reltoastrelid), replace(pg_get_viewdef(oid), '( ', '('))
			from pg_class c where relnamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'column', relname, rank() over (partition by attrelid order by attnum), attname,
			                 format_type(atttypid, atttypmod), attcollation::regcollation, attstorage,
			                 attcompression, attstattarget, attoptions, attgenerated)
			from pg_attribute join pg_class c on c.oid = attrelid
			where relnamespace = 'queue'::regnamespace and attnum > 0 and not attisdropped
			union all
			select concat_ws(' ', 'constraint', conrelid::regclass, regexp_replace(conname, '(_not_null)\d+$', '\1'), pg_get_constraintdef(oid))
			from pg_constraint where connamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'type', oid::regtype, typtype) from pg_type where typnamespace = 'queue'::regnamespace
			union all
			select concat_ws(' ', 'sequence', sequencename, data_type, increment_by, max_value, cycle, cache_size)
			from pg_sequences where schemaname = 'queue'
			union all
			select concat_ws(' ', 'right', oid::regprocedure, grantee::regrole, privilege_type)
			from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) where pronamespace = 'queue'::regnamespace)`
	assert.ElementsMatch(t, testkit.Scalar[[]string](t, queuetest.NewDB(t), describe), testkit.Scalar[[]string](t, db, describe))
}
