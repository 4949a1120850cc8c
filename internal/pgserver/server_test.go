//go:build faults

package pgserver

import (
	"context"
	"net"
	"net/url"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const (
	deadline = time.Minute
	tick     = 20 * time.Millisecond
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func startServer(t *testing.T, settings map[string]string) *Server {
	t.Helper()
	s, err := Start(t.Context(), settings)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// query runs one statement on a new connection and returns its first value, if it has one.
func query(ctx context.Context, url, sql string) (string, error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

func mustQuery(t *testing.T, url, sql string) string {
	t.Helper()
	value, err := query(t.Context(), url, sql)
	require.NoError(t, err)
	return value
}

func TestServer(t *testing.T) {
	t.Parallel()
	const awkward = "it's a \\ #line\nbreak"
	s := startServer(t, map[string]string{"max_connections": "17", "app.note": awkward})

	assert.Equal(t, "17", mustQuery(t, s.URL(), "SHOW max_connections"))
	assert.Equal(t, awkward, mustQuery(t, s.URL(), "SHOW app.note"))
	assert.Equal(t, "UTF8", mustQuery(t, s.URL(), "SHOW server_encoding"))
	assert.Equal(t, "127.0.0.1", mustQuery(t, s.URL(), "SHOW listen_addresses"))
	assert.Empty(t, mustQuery(t, s.URL(), "SHOW unix_socket_directories"))

	parsed, err := url.Parse(s.URL())
	require.NoError(t, err)
	assert.Equal(t, s.Addr(), parsed.Host)
	parsed.User = url.UserPassword(superuser, "postgres")
	_, err = query(t.Context(), parsed.String(), "SELECT 1")
	require.ErrorContains(t, err, "password authentication failed")

	require.NoError(t, s.Close())
	assert.NoDirExists(t, s.home.dir)
	require.NoError(t, s.Close())
	require.ErrorIs(t, s.Restart(t.Context()), errClosed)
}

func TestDataSurvivesEachWayOfStopping(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	url := s.URL()
	// Recovery from a crash empties unlogged tables, which tells the two ways apart.
	mustQuery(t, url, "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	const counts = "SELECT ((SELECT count(*) FROM logged), (SELECT count(*) FROM unlogged))"

	for _, step := range []struct {
		stop func() error
		want string
	}{{s.Stop, "(1,1)"}, {s.Crash, "(1,0)"}} {
		require.NoError(t, step.stop())
		require.NoError(t, step.stop(), "a stopped server")
		_, err := query(t.Context(), url, "SELECT 1")
		require.Error(t, err)

		require.NoError(t, s.Restart(t.Context()))
		assert.Equal(t, step.want, mustQuery(t, url, counts))
	}

	const started = "SELECT pg_postmaster_start_time()"
	before := mustQuery(t, url, started)
	require.NoError(t, s.Restart(t.Context()))
	assert.NotEqual(t, before, mustQuery(t, url, started), "a running server")
}

func TestStandbyFollowsAndTakesOver(t *testing.T) {
	t.Parallel()
	primary := startServer(t, map[string]string{"max_connections": "17"})
	standby, err := primary.Standby(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, standby.Close()) })
	assert.Equal(t, "17", mustQuery(t, standby.URL(), "SHOW max_connections"))
	require.ErrorContains(t, primary.Promote(t.Context()), "not in standby mode")

	mustQuery(t, primary.URL(), "CREATE TABLE streamed (id int)")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := query(t.Context(), standby.URL(), "INSERT INTO streamed VALUES (1)")
		assert.ErrorContains(c, err, "read-only")
	}, deadline, tick)

	require.NoError(t, primary.Crash())
	require.NoError(t, standby.Promote(t.Context()))
	assert.Equal(t, "1", mustQuery(t, standby.URL(), "INSERT INTO streamed VALUES (1) RETURNING id"))
}

func TestTakenPortIsPassedOver(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	require.NoError(t, s.Stop())
	squatter, err := net.Listen("tcp", s.Addr())
	require.NoError(t, err)
	defer squatter.Close()
	require.ErrorIs(t, s.Restart(t.Context()), errPortTaken)

	ports := []int{s.port}
	require.NoError(t, s.launchOnFreePort(t.Context(), func() int {
		ports = append(ports, randomPort())
		return ports[len(ports)-2] // the taken port first
	}))
	assert.NotEqual(t, squatter.Addr().String(), s.Addr())
	assert.Equal(t, "1", mustQuery(t, s.URL(), "SELECT 1"))
}

// sharedTempDir is a t.TempDir that the server's account can use.
func sharedTempDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgserver-test-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777|os.ModeSticky))
	return dir
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

func TestFailedStartNamesTheCauseAndLeavesNothing(t *testing.T) {
	tmp := sharedTempDir(t)
	t.Setenv("TMPDIR", tmp)
	for name, want := range map[string]string{
		"no_such_setting":  `unrecognized configuration parameter "no_such_setting"`,
		"fsync = on\nport": "is not the name of a PostgreSQL setting",
		"Port":             "Port cannot be set",
		"listen_addresses": "listen_addresses cannot be set",
	} {
		_, err := Start(t.Context(), map[string]string{name: "localhost"})
		require.ErrorContains(t, err, want)
		assert.True(t, isEmpty(tmp), name)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Start(ctx, nil)
	require.ErrorIs(t, err, context.Canceled)
	assert.True(t, isEmpty(tmp))
}

func TestEnvironmentDoesNotGetInTheWay(t *testing.T) {
	private, otherData := sharedTempDir(t), sharedTempDir(t)
	require.NoError(t, os.Chmod(private, 0o755))
	t.Setenv("TMPDIR", private)
	t.Setenv("PGDATA", otherData)
	t.Setenv("LC_ALL", "xx_XX.UTF-8")

	s := startServer(t, nil)
	assert.Equal(t, "1", mustQuery(t, s.URL(), "SELECT 1"))
	assert.True(t, isEmpty(otherData))

	// The watchdog alone, without Close, must be able to remove the home.
	if runtime.GOOS != "windows" {
		s.home.watchdog.dismiss()
		assert.NoDirExists(t, s.home.dir)
	}
}
