//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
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
)

// pgbouncer puts PgBouncer, in transaction mode, before the scene's server.
// Settings are lines for the end of its configuration, and replace what they repeat.
func (s *scene) pgbouncer(settings ...string) urlOption {
	t := s.t
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	require.NoError(t, err, "install PgBouncer")
	server, err := url.Parse(s.server.URL())
	require.NoError(t, err)
	password, _ := server.User.Password()
	dir := t.TempDir()
	account := ""
	if os.Geteuid() == 0 {
		account = "user = nobody" // it refuses to run as root
	}

	// Its own log says whether the port was free, so nothing else on it is ever dialled.
	for range 10 {
		port := fmt.Sprint(10000 + rand.IntN(5000))
		config := filepath.Join(dir, "pgbouncer.ini")
		require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
%s = host=%s port=%s user=postgres password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
; Each transaction is likely to get another session than the last.
server_round_robin = 1
%s
`, s.name, server.Hostname(), server.Port(), password, port, strings.Join(append([]string{account}, settings...), "\n")), 0o600))
		if runPgbouncer(t, program, config) {
			return via(net.JoinHostPort("127.0.0.1", port))
		}
	}
	require.FailNow(t, "PgBouncer does not start")
	return nil
}

// runPgbouncer reports whether it came up. It runs until the test ends.
func runPgbouncer(t *testing.T, program, config string) (up bool) {
	log, err := os.Create(config + ".log")
	require.NoError(t, err)
	defer log.Close()
	// The shell ends it when the pipe closes, which it does even if the test dies.
	cmd := exec.Command("/bin/sh", "-c", `"$0" "$1" & read -r _; kill -KILL $!; wait`, program, config)
	cmd.Stdout, cmd.Stderr = log, log
	lifeline, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(lifeline.Close(), cmd.Wait())) })

	eventually(t, "PgBouncer starts or fails", func() bool {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		if strings.Contains(string(text), "FATAL") {
			t.Log(string(text))
			return true
		}
		up = strings.Contains(string(text), "listening on") && strings.Contains(string(text), "process up")
		return up
	})
	return up
}

// The other modes prepare a statement in one round trip and use it in another.
func TestEverythingWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_describe", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			url := s.url(s.pgbouncer(), queryMode(mode))
			require.NoError(t, s.migrateAgain(url))
			s.tour(url, 0)
		})
	}
}

func TestPoolBehindPgBouncerPollsAndRescues(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	url := s.url(s.pgbouncer(), queryMode("exec"))
	s.exec(`create unique index on effect (job)`)
	frozen := s.start(spec{URL: url, Lease: shortLease})
	id := s.insert(transactional{Deaf: true})
	frozen.await(started, id)
	frozen.freeze()

	heir := s.start(spec{URL: url})
	heir.open()
	s.awaitState(id, queue.StateCompleted)
	eventually(t, "the pool says that it polls", func() bool { return strings.Contains(heir.log(), "set ListenURL") })
	s.completesFirstTime(s.insert(plain{}))

	frozen.open()
	frozen.thaw()
	frozen.stop()
	heir.stop()
	assert.Equal(t, 1, s.effects(id))
}

func TestPoolBehindPgBouncerIsWokenThroughListenURL(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// PgBouncer's idle sessions outlive the worker, and can have the same last statement as a listener.
	role, login := s.newRole()
	listener := fmt.Sprintf("usename = '%s' and %s", role, listening)
	w := s.start(spec{URL: s.url(s.pgbouncer(), queryMode("exec")), ListenURL: s.url(login), Poll: never})
	s.awaitBackend(w, listener)
	time.Sleep(1500 * time.Millisecond) // for the looks that follow a wake-up

	s.completesFirstTime(s.insert(plain{}))
	w.stop()
	s.awaitNoBackend(w, listener)
}

// openPool returns an application's pool that is closed when the test ends.
func (s *scene) openPool(opts ...urlOption) *pgxpool.Pool {
	db, err := pgxpool.New(s.t.Context(), s.url(opts...))
	require.NoError(s.t, err)
	s.t.Cleanup(db.Close)
	return db
}

func newPlainPool(t *testing.T, db *pgxpool.Pool) *queue.Pool {
	reg := queue.NewRegistry()
	queue.Register(reg, func(context.Context, *queue.Job[plain]) error { return nil })
	pool, err := queue.NewPool(db, reg, queue.Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	return pool
}

func TestLoginThatPgBouncerRefusesIsAnError(t *testing.T) {
	t.Parallel()
	as := func(user, password string) urlOption {
		return func(u *url.URL) { u.User = url.UserPassword(user, password) }
	}
	to := func(database string) urlOption { return func(u *url.URL) { u.Path = database } }
	for name, c := range map[string]struct {
		auth   string
		change urlOption
		want   string
	}{
		"wrong password, md5":   {"md5", as("app", "wrong"), "authentication failed"},
		"wrong password, scram": {"scram-sha-256", as("app", "wrong"), "authentication failed"},
		"unknown user":          {"scram-sha-256", as("nobody", "secret"), "authentication failed"},
		"unknown database":      {"md5", to("unknown"), "no such database"},
		"unknown parameter":     {"md5", param("work_mem", "8MB"), "unsupported startup parameter"},
		"PgBouncer's password":  {"md5", to("stale"), "authentication failed"},
		"dropped database":      {"md5", to("dropped"), "does not exist"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			server, err := url.Parse(s.server.URL())
			require.NoError(t, err)
			password, _ := server.User.Password()
			target := fmt.Sprintf("host=%s port=%s user=postgres", server.Hostname(), server.Port())
			users, err := os.CreateTemp("", "pgbouncer-users") // PgBouncer's account cannot enter t.TempDir
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, os.Remove(users.Name())) })
			_, err = users.WriteString(`"app" "secret"` + "\n")
			require.NoError(t, errors.Join(err, users.Chmod(0o644), users.Close()))
			pooler := s.pgbouncer("auth_type = "+c.auth, "auth_file = "+users.Name(), "server_login_retry = 0",
				"[databases]", "stale = "+target+" dbname="+s.name+" password=wrong", "dropped = "+target+" password="+password)
			require.NoError(t, s.openPool(pooler, as("app", "secret")).Ping(t.Context()))

			db := s.openPool(pooler, queryMode("exec"), as("app", "secret"), c.change)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			assert.ErrorContains(t, newPlainPool(t, db).Run(ctx), c.want)
			_, err = queue.NewWaiter(db).Wait(ctx, 1)
			assert.ErrorContains(t, err, c.want)
			assert.NoError(t, ctx.Err(), "neither kept trying")
		})
	}
}

// onEverySession holds all of PgBouncer's server sessions at once, and runs a query on each.
func (s *scene) onEverySession(pooler urlOption, query string) (values []string) {
	db := s.openPool(pooler, queryMode("exec"), param("pool_max_conns", "8"))
	for range 8 {
		tx, err := db.Begin(s.t.Context())
		require.NoError(s.t, err)
		defer tx.Rollback(s.t.Context()) //nolint:errcheck // it only read
		rows, _ := tx.Query(s.t.Context(), query)
		found, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(s.t, err)
		values = append(values, found...)
	}
	return values
}

func TestProbesLeaveNoChannelOnPgBouncersSessions(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pooler := s.pgbouncer()
	require.Empty(t, s.onEverySession(pooler, `select pg_listening_channels()`))
	for range 3 {
		w := s.start(spec{URL: s.url(pooler, queryMode("exec"))})
		eventually(t, "the pool has probed", func() bool { return strings.Contains(w.log(), "set ListenURL") })
		w.stop()
	}
	assert.Empty(t, s.onEverySession(pooler, `select pg_listening_channels()`))
}

func TestProbeRemovesTheChannelsThatOthersLeft(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pooler := s.pgbouncer("default_pool_size = 1")
	db := s.openPool(pooler, queryMode("exec"))
	_, err := db.Exec(t.Context(), `listen "queue_probe_OLD"; listen application`)
	require.NoError(t, err)
	w := s.start(spec{URL: s.url(pooler, queryMode("exec"))})
	eventually(t, "the pool has probed", func() bool { return strings.Contains(w.log(), "set ListenURL") })

	var channels string
	require.NoError(t, db.QueryRow(t.Context(), `select string_agg(name, ' ') from pg_listening_channels() name`).Scan(&channels))
	assert.Equal(t, "application", channels)
}

func TestPoolBehindPgBouncerInSessionModeIsWoken(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{URL: s.url(s.pgbouncer("pool_mode = session")), Poll: never})
	s.awaitBackend(w, listening)
	time.Sleep(1500 * time.Millisecond) // for the looks that follow a wake-up
	s.completesFirstTime(s.insert(plain{}))
}

func TestPoolsDateStyleDoesNotReachPgBouncersOtherClients(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.exec(fmt.Sprintf(`alter database %s set datestyle = 'SQL, DMY'`, s.name))
	pooler := s.pgbouncer()
	id := s.insert(plain{})
	require.NoError(t, newPlainPool(t, s.openPool(pooler, queryMode("exec"))).RunUntilIdle(t.Context()))
	s.completesFirstTime(id)
	for _, style := range s.onEverySession(pooler, `show datestyle`) {
		assert.Equal(t, "SQL, DMY", style)
	}
}
