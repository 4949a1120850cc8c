package main

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMigrateMakesASchemaUsable(t *testing.T) {
	t.Parallel()
	c := newCLI(t).piping(goodLine)
	for _, line := range []string{"stats", "schedules", "jobs list", "jobs show 1", "jobs insert", "jobs cancel 1", "queues pause a"} {
		assert.Contains(t, c.fails(exitSchema, strings.Fields(line+" --schema other")...), "run queuectl migrate")
	}
	for range 2 {
		assert.Equal(t, "The schema \"other\" is up to date.\n", c.ok("migrate", "--schema", "other"))
	}
	c.ok("jobs", "insert", "--schema", "other")
	assert.Contains(t, c.ok("jobs", "list", "--schema", "other"), "ready")
	assert.Empty(t, c.jobs())
}

func TestPrintedSQLMigrates(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	offline := c
	offline.url = "not a connection string"
	sql := offline.ok("migrate", "--sql", "--schema", "other")
	assert.Equal(t, sql, decoded[map[string]string](offline, "migrate", "--sql", "--schema", "other")["sql"])
	_, err := c.db.Exec(t.Context(), sql)
	require.NoError(t, err)
	assert.Equal(t, "Inserted job 1.\n", c.piping(goodLine).ok("jobs", "insert", "--schema", "other"))
}

func TestMigrateUpgradesVersion1(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("../../testdata/schema_v1.sql")
	require.NoError(t, err)
	for _, printed := range []bool{false, true} {
		c := newCLI(t)
		conn, err := pgx.Connect(t.Context(), c.url) // the dump changes its session
		require.NoError(t, err)
		_, err = conn.Exec(t.Context(), "drop schema queue cascade;"+string(dump))
		require.NoError(t, errors.Join(err, conn.Close(t.Context())))
		assert.Contains(t, c.fails(exitSchema, "jobs", "list"), "run queuectl migrate")

		if printed {
			_, err = c.db.Exec(t.Context(), c.ok("migrate", "--sql", "--from", "1"))
			require.NoError(t, err)
		} else {
			c.ok("migrate")
		}
		assert.Contains(t, c.ok("jobs", "show", "3"), "kaboom")
	}
}
