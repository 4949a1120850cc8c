package testdb

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ownTemplates returns a server URL whose templates no other test shares, and a way to count them.
func ownTemplates(t *testing.T) (server string, count func() int) {
	t.Helper()
	server = New(t)
	conn := connect(t, server)
	t.Cleanup(func() {
		assert.NoError(t, withConn(server, func(ctx context.Context, conn *pgx.Conn) error { return dropOldTemplates(ctx, conn, "", 0) }))
	})
	return server, func() (n int) {
		require.NoError(t, conn.QueryRow(t.Context(),
			"SELECT count(*) FROM pg_database WHERE starts_with(datname, $1)", templatePrefix(conn)).Scan(&n))
		return n
	}
}

func TestTemplateIsMadeOnceAndCopiesAreSeparate(t *testing.T) {
	t.Parallel()
	server, templates := ownTemplates(t)
	// What a process that was killed while it made a template leaves behind.
	require.NoError(t, execute(server, "CREATE DATABASE "+templatePrefix(connect(t, server))+"draft TEMPLATE template0"))

	urls := make([]string, 3)
	var wg sync.WaitGroup
	for i := range urls {
		wg.Go(func() { urls[i] = newWithOn(t, server, "CREATE TABLE made AS SELECT gen_random_uuid()::text AS id") })
	}
	wg.Wait()

	ids := map[string]bool{}
	for _, url := range urls {
		var id string
		require.NoError(t, connect(t, url).QueryRow(t.Context(), "DELETE FROM made RETURNING id").Scan(&id))
		ids[id] = true
	}
	assert.Len(t, ids, 1)
	assert.Equal(t, 1, templates())
}

func TestChangedSQLGetsANewTemplateAndOldOnesAreDropped(t *testing.T) {
	t.Parallel()
	server, templates := ownTemplates(t)
	for want := range templatesKept + 1 {
		var got int
		url := newWithOn(t, server, fmt.Sprintf("CREATE TABLE made AS SELECT %d AS n", want))
		require.NoError(t, connect(t, url).QueryRow(t.Context(), "SELECT n FROM made").Scan(&got))
		assert.Equal(t, want, got)
	}
	assert.Equal(t, templatesKept, templates())
}

func TestFailingSQLLeavesNoTemplate(t *testing.T) {
	t.Parallel()
	server, templates := ownTemplates(t)
	recorder := &fatalRecorder{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { newWithOn(recorder, server, "SELECT 1/0") })
	wg.Wait()
	assert.Contains(t, recorder.message, "division by zero")
	assert.Zero(t, templates())
}
