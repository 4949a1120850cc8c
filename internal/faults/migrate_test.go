//go:build faults

package faults

import (
	"errors"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

func TestProcessKilledHalfWayThroughMigrateLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// By its first function a migration has made its tables and written its version.
	s.exec(`
		create function stall() returns event_trigger language plpgsql as $$ begin perform pg_advisory_xact_lock_shared(1, 1); end $$;
		create event trigger stall on ddl_command_end when tag in ('CREATE FUNCTION') execute function stall()`)
	stall := s.begin()
	_, err := stall.Exec(t.Context(), `select pg_advisory_xact_lock(1, 1)`)
	require.NoError(t, err)
	victim := s.spawn(spec{Migrate: "fresh"})
	s.awaitBackend(victim, `wait_event = 'advisory'`)

	victim.kill()
	s.awaitNoBackend(victim, "true") // the server notices, though the statement is still waiting
	require.NoError(t, stall.Rollback(t.Context()))
	assert.Zero(t, s.number(`select count(*) from pg_namespace where nspname = 'fresh'`))

	fresh := queue.InSchema(s.db, "fresh")
	require.NoError(t, queue.Migrate(t.Context(), fresh))
	_, err = queue.Insert(t.Context(), fresh, plain{})
	assert.NoError(t, err)
}

func TestProcessKilledHalfWayThroughAnUpgradeLeavesVersion1(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	dump, err := os.ReadFile("../../testdata/schema_v1.sql")
	require.NoError(t, err)
	conn, err := pgx.ConnectConfig(t.Context(), s.db.Config().ConnConfig) // the dump changes its session
	require.NoError(t, err)
	_, err = conn.Exec(t.Context(), "drop schema queue cascade;"+string(dump))
	require.NoError(t, errors.Join(err, conn.Close(t.Context())))
	const digest = `select hashtext(string_agg(j::text, ',' order by id)) from queue.jobs j`
	before := s.number(digest)

	// By its first index, the upgrade has copied the jobs and dropped the old tables.
	s.exec(`
		create function stall() returns event_trigger language plpgsql as $$ begin perform pg_sleep(3600); end $$;
		create event trigger stall on ddl_command_end when tag in ('CREATE INDEX') execute function stall()`)
	victim := s.spawn(spec{Migrate: "queue"})
	s.awaitBackend(victim, `wait_event = 'PgSleep'`)
	victim.kill()
	s.awaitNoBackend(victim, "true")
	assert.Equal(t, 1, s.number(`select max(version) from queue.queue_migration`))
	assert.Equal(t, before, s.number(digest))

	s.exec(`drop event trigger stall`)
	require.NoError(t, queue.Migrate(t.Context(), s.db))
	assert.Equal(t, before, s.number(digest))
}
