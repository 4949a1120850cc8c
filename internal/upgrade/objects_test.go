package upgrade

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
	"github.com/queue/queue/internal/testkit"
)

// newRole creates a role that lasts as long as the test, and returns its name, quoted.
func newRole(t *testing.T, db *pgxpool.Pool) string {
	t.Helper()
	role := pgx.Identifier{"Queue test " + rand.Text()}.Sanitize()
	testkit.Exec(t, db, `create role `+role)
	t.Cleanup(func() {
		_, err := db.Exec(context.Background(), `drop owned by `+role+` cascade; drop role `+role)
		assert.NoError(t, err)
	})
	return role
}

// as returns a pool whose connections have only a role's rights.
func as(t *testing.T, db *pgxpool.Pool, role string) *pgxpool.Pool {
	t.Helper()
	cfg := db.Config()
	cfg.ConnConfig.RuntimeParams["role"] = strings.Trim(role, `"`)
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func TestUsersObjectsSurviveTheUpgrade(t *testing.T) {
	t.Parallel()
	db := version1(t)
	testkit.Exec(t, db, `
		create view backlog as select * from queue.jobs where state = 'ready';
		create materialized view kinds as select distinct kind from queue.jobs;
		create function oldest() returns setof queue.jobs begin atomic select * from queue.jobs order by id limit 1; end;

		create table orders (n integer);
		create function enqueue() returns trigger language plpgsql as $$
			begin perform queue.insert('from trigger', to_jsonb(new), unique_key => new.n::text); return null; end $$;
		create trigger enqueue after insert on orders for each row execute function enqueue();
		create rule enqueue as on insert to orders do also select queue.insert('from rule', '{}'::json, priority => 1);
		create function bound() returns bigint begin atomic select queue.insert('from function', '{}', 'other', delay => '1h'); end;

		-- The application may keep its own things in the queue's schema, even under names that version 1 used.
		create function queue.start(text) returns text return 'mine';
		create function queue.find(text) returns text return 'mine';
		create function queue.insert(integer) returns text return 'mine'`)
	session := connect(t, db) // it keeps the plans that it made under version 1
	use := func(n int) {
		testkit.Exec(t, session, `insert into orders values ($1)`, n)
		testkit.Exec(t, session, `select bound()`)
	}
	use(1)
	const backlog = `select array_agg(b::text order by id) from backlog b`
	before := testkit.Scalar[[]string](t, session, backlog)

	require.NoError(t, queue.Migrate(t.Context(), db))
	assert.Equal(t, before, testkit.Scalar[[]string](t, session, backlog))
	use(2)
	testkit.Exec(t, session, `refresh materialized view kinds`)
	assert.Equal(t, []string{"from function other 0 2", "from rule default 1 2", "from trigger default 0 2"}, testkit.Scalar[[]string](t, db, `
		select array(select concat_ws(' ', kind, queue, priority, count(*)) from queue.jobs join kinds using (kind)
		             where kind like 'from %' group by kind, queue, priority order by 1)`))
	assert.Equal(t, 1, testkit.Scalar[int](t, db, `select id from oldest()`))
	assert.Equal(t, "mineminemine", testkit.Scalar[string](t, db, `select queue.start('') || queue.find(''::text) || queue.insert(1)`))
}

// The tables are private, but what a user has built on them is never dropped.
func TestViewOnAPrivateTableStopsTheUpgrade(t *testing.T) {
	t.Parallel()
	db := version1(t)
	testkit.Exec(t, db, `create view mine as select id from queue.history`)
	require.ErrorContains(t, queue.Migrate(t.Context(), db), "view public.mine depends on table history")
	assert.Equal(t, 1, schemaVersion(t, db))
	assert.Equal(t, 2, testkit.Scalar[int](t, db, `select count(*) from mine`))
}

func TestUsersFunctionIsNeverReplaced(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]func(*testing.T) *pgxpool.Pool{"an upgrade": version1, "a new schema": testkit.EmptyDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := database(t)
			testkit.Exec(t, db, `create schema if not exists queue; create function queue.cancel(id bigint) returns boolean return id = 42`)
			require.ErrorContains(t, queue.Migrate(t.Context(), db), "would replace your function cancel(bigint) in schema queue")
			assert.True(t, testkit.Scalar[bool](t, db, `select queue.cancel(42) and to_regclass('queue.waiting') is null`))

			testkit.Exec(t, db, `alter function queue.cancel rename to cancel_order`)
			require.NoError(t, queue.Migrate(t.Context(), db))
		})
	}
}

func TestGrantsSurviveEveryUpgrade(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for name, revoke := range map[string]string{
		"functions are public":            `select`,
		"execute is revoked":              `revoke execute on all functions in schema queue from public`,
		"execute is revoked from now on":  `revoke execute on all functions in schema queue from public; alter default privileges revoke execute on functions from public`,
		"only the function insert is not": `revoke execute on function queue.insert(text, text, text, int, interval, timestamptz, int, interval, jsonb, text, text, interval, interval) from public`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			app, reader, outsider := newRole(t, db), newRole(t, db), newRole(t, db)
			testkit.Exec(t, db, revoke+strings.NewReplacer("app", app, "reader", reader, "outsider", outsider).Replace(`;
				grant usage on schema queue to app, reader, outsider;
				grant select, insert, update, delete on all tables in schema queue to app;
				grant usage on all sequences in schema queue to app;
				grant execute on all functions in schema queue to app;
				grant select on queue.jobs to reader;
				grant execute on function queue.state_of to reader;
				create table queue.secret ()`))
			const publicInserts = `
				select array(select proargtypes[1]::regtype::text from pg_proc
				             where pronamespace = 'queue'::regnamespace and proname = 'insert' and has_function_privilege('public', oid, 'execute') order by 1)`
			wasPublic := testkit.Scalar[[]string](t, db, publicInserts)
			privateWasPublic := testkit.Scalar[bool](t, db, `select has_function_privilege('public', 'queue.rescue()', 'execute')`)
			asApp, asReader := as(t, db, app), as(t, db, reader)

			check := func() {
				t.Helper()
				require.NoError(t, queue.Migrate(t.Context(), asApp), "an up-to-date schema needs no DDL rights")
				stop := testkit.StartPool(t, asApp, testkit.Tasks(testkit.Succeed), queue.Config{})
				defer stop()
				testkit.AwaitState(t, asApp, testkit.Scalar[int64](t, asApp, `select queue.insert('task', '{}', unique_key => 'k')`), queue.StateCompleted)
				assert.NotEmpty(t, testkit.Scalar[[]string](t, asReader, jobRows))

				assert.Equal(t, wasPublic, testkit.Scalar[[]string](t, db, publicInserts))
				assert.Equal(t, []bool{privateWasPublic}, testkit.Scalar[[]bool](t, db, `
					select array_agg(distinct has_function_privilege('public', oid, 'execute')) from pg_proc
					where pronamespace = 'queue'::regnamespace and starts_with(proname, '_') and not prosecdef`))
				for role, want := range map[string][]string{reader: {"jobs"}, outsider: {}} {
					assert.Equal(t, want, testkit.Scalar[[]string](t, db, `
						select array(select relname::text from pg_class where relnamespace = 'queue'::regnamespace and relkind in ('r', 'v')
						             and has_table_privilege($1::text::regrole, oid, 'select, insert, update, delete'))`, role))
				}
				assert.False(t, testkit.Scalar[bool](t, db, `select has_table_privilege($1::text::regrole, 'queue.secret', 'select')`, app))
			}
			require.NoError(t, queue.Migrate(t.Context(), db))
			check()

			migrateTo(t, db, nextVersion(t, store.Version, "create table extra (n bigint);\ncreate sequence extra_n;",
				`create or replace function @._extra() returns void begin atomic insert into extra values (nextval('extra_n')); end;`))
			check()
			testkit.Exec(t, asApp, `select queue._extra()`)
		})
	}
}

func TestOwnerStaysWhenAnotherRoleMigrates(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	for _, migrator := range []string{"the owner", "a member", "a superuser"} {
		t.Run(migrator, func(t *testing.T) {
			t.Parallel()
			db := version1(t)
			owner, member, stranger := newRole(t, db), newRole(t, db), newRole(t, db)
			testkit.Exec(t, db, `grant `+owner+` to `+member+`; alter schema queue owner to `+owner+`;
				grant all on schema queue to `+stranger+`; grant all on all tables in schema queue to `+stranger)
			testkit.Exec(t, db, testkit.Scalar[string](t, db, `
				select string_agg(format('alter %s owner to %s', object, $1::text), ';') from (
					select case relkind when 'c' then 'type ' else 'table ' end || oid::regclass from pg_class
					where relnamespace = 'queue'::regnamespace and relkind <> 'i'
					union all
					select 'function ' || oid::regprocedure from pg_proc where pronamespace = 'queue'::regnamespace) o(object)`, owner))

			require.ErrorContains(t, queue.Migrate(t.Context(), as(t, db, stranger)), "must be owner")
			assert.Equal(t, 1, schemaVersion(t, db))

			asOwner := as(t, db, owner)
			handle := map[string]*pgxpool.Pool{"the owner": asOwner, "a member": as(t, db, member), "a superuser": db}[migrator]
			require.NoError(t, queue.Migrate(t.Context(), handle))
			assert.Equal(t, []string{owner}, testkit.Scalar[[]string](t, db, `
				select array(select relowner::regrole::text from pg_class where relnamespace = 'queue'::regnamespace
				       union select proowner::regrole::text from pg_proc where pronamespace = 'queue'::regnamespace
				       union select typowner::regrole::text from pg_type where typnamespace = 'queue'::regnamespace)`))
			migrateTo(t, asOwner, nextVersion(t, store.Version, `alter table waiting add extra text;`, ""))
			assert.Equal(t, queue.StateReady, testkit.Get(t, asOwner, testkit.Insert(t, asOwner, testkit.Task{})).State)
		})
	}
}
