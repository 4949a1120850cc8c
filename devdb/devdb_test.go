package devdb_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/queue/queue/devdb"
	"github.com/queue/queue/internal/pgserver"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func TestServerIsDurableUnlessSetOtherwise(t *testing.T) {
	t.Parallel()
	pgserver.SkipUnlessInstalled(t)
	server, err := devdb.Start(t.Context(), devdb.Set("work_mem", "1MB"), devdb.Set("WORK_MEM", "7MB"))
	require.NoError(t, err)
	defer server.Close()
	conn, err := pgx.Connect(t.Context(), server.URL())
	require.NoError(t, err)
	defer conn.Close(t.Context())

	for name, want := range map[string]string{
		"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on", "work_mem": "7MB",
	} {
		var got string
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT current_setting($1)", name).Scan(&got))
		assert.Equal(t, want, got, name)
	}

	require.NoError(t, server.Close())
	require.Error(t, conn.Ping(t.Context()))
}

func TestBadSettingIsNamed(t *testing.T) {
	t.Parallel()
	pgserver.SkipUnlessInstalled(t)
	_, err := devdb.Start(t.Context(), devdb.Set("fsync", "perhaps"))
	require.ErrorContains(t, err, "devdb: start PostgreSQL: ")
	require.ErrorContains(t, err, `"fsync" requires a Boolean value`)
}

// An example with an Output comment cannot be skipped, so this test checks the output.
// It is not parallel, because it replaces os.Stdout.
func TestExampleStart(t *testing.T) {
	pgserver.SkipUnlessInstalled(t)
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out

	ExampleStart()
	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	assert.Equal(t, "UTC\n", string(printed))
}
