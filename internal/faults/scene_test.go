//go:build faults

package faults

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/pgserver"
)

// Without fsync a commit still survives a crash of the server, if not of the machine.
var serverSettings = map[string]string{
	"fsync": "off", "full_page_writes": "off", "max_connections": "300", "max_wal_size": "256MB",
}

// sharedServer serves the tests that do it no harm. It goes away with the process.
var sharedServer = sync.OnceValues(func() (*pgserver.Server, error) {
	return pgserver.Start(context.Background(), serverSettings)
})

// scene is one test's migrated database, and the workers on it.
type scene struct {
	t       *testing.T
	server  *pgserver.Server
	name    string        // of the database
	db      *pgxpool.Pool // direct, and as the superuser
	workers []*process
}

func newScene(t *testing.T) *scene {
	t.Helper()
	server, err := sharedServer()
	require.NoError(t, err)
	return newSceneOn(t, server)
}

// newSceneWithServer is for a test that stops or crashes its server.
func newSceneWithServer(t *testing.T) *scene {
	t.Helper()
	server, err := pgserver.Start(t.Context(), serverSettings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return newSceneOn(t, server)
}

func newSceneOn(t *testing.T, server *pgserver.Server) *scene {
	t.Helper()
	s := &scene{t: t, server: server, name: "db_" + strings.ToLower(rand.Text())}
	admin, err := pgx.Connect(t.Context(), server.URL())
	require.NoError(t, err)
	defer admin.Close(t.Context())
	_, err = admin.Exec(t.Context(), "create database "+s.name+" template template0")
	require.NoError(t, err)

	s.connect()
	require.NoError(t, queue.Migrate(t.Context(), s.db))
	s.exec(`create table effect (job bigint not null, claimed bigint not null)`)
	return s
}

// connect points db at the scene's server. Its connections are checked before
// each use, since tests end them.
func (s *scene) connect() {
	cfg, err := pgxpool.ParseConfig(s.url(param("pool_max_conns", "8")))
	require.NoError(s.t, err)
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	s.db, err = pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(s.db.Close)
}

// urlOption changes how a URL reaches the scene's database.
type urlOption func(*url.URL)

func via(addrs ...string) urlOption { return func(u *url.URL) { u.Host = strings.Join(addrs, ",") } }

func param(name, value string) urlOption {
	return func(u *url.URL) { u.RawQuery += "&" + name + "=" + value }
}

func (s *scene) url(opts ...urlOption) string {
	u, err := url.Parse(s.server.URL())
	require.NoError(s.t, err)
	u.Path = s.name
	for _, opt := range opts {
		opt(u)
	}
	return u.String()
}

// newRole makes a role with the grants that docs/deployment.md lists and no
// others, and logs in as it.
func (s *scene) newRole() (name string, login urlOption) {
	name, password := "role_"+strings.ToLower(rand.Text()), rand.Text()
	s.exec(fmt.Sprintf(`
		create role %[1]s login password '%[2]s';
		revoke temporary on database %[3]s from public;
		grant usage on schema queue to %[1]s;
		grant select, insert, update, delete on all tables in schema queue to %[1]s;
		grant usage on all sequences in schema queue to %[1]s;
		grant select, insert, update on all tables in schema public to %[1]s`, name, password, s.name))
	return name, func(u *url.URL) { u.User = url.UserPassword(name, password) }
}

func (s *scene) exec(sql string) {
	s.t.Helper()
	_, err := s.db.Exec(s.t.Context(), sql)
	require.NoError(s.t, err)
}

func (s *scene) number(sql string, args ...any) (n int) {
	s.t.Helper()
	require.NoError(s.t, s.db.QueryRow(s.t.Context(), sql, args...).Scan(&n))
	return n
}

// begin opens a transaction that lasts until the test ends it, or ends.
func (s *scene) begin() pgx.Tx {
	s.t.Helper()
	tx, err := s.db.Begin(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func (s *scene) insert(p queue.Payload, opts ...queue.InsertOption) int64 {
	s.t.Helper()
	return s.insertMany(1, p, opts...)[0]
}

func (s *scene) insertMany(n int, p queue.Payload, opts ...queue.InsertOption) (ids []int64) {
	s.t.Helper()
	batch := make([]queue.Payload, n)
	for i := range batch {
		batch[i] = p
	}
	inserted, err := queue.InsertMany(s.t.Context(), s.db, batch, opts...)
	require.NoError(s.t, err)
	for _, in := range inserted {
		ids = append(ids, in.ID)
	}
	return ids
}

func (s *scene) job(id int64) *queue.Info {
	s.t.Helper()
	job, err := queue.Get(s.t.Context(), s.db, id)
	require.NoError(s.t, err)
	return job
}

func (s *scene) awaitState(id int64, state queue.State) (job *queue.Info) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("job %d is %s", id, state), func() bool {
		job = s.job(id)
		return job.State == state
	})
	return job
}

// completesFirstTime waits for the job, and requires that it used one attempt.
func (s *scene) completesFirstTime(id int64) *queue.Info {
	s.t.Helper()
	job := s.awaitState(id, queue.StateCompleted)
	require.Empty(s.t, job.Errors)
	require.Equal(s.t, 1, job.Attempt)
	return job
}

// effects counts the committed runs of a transactional job.
func (s *scene) effects(id int64) int {
	s.t.Helper()
	return s.number(`select count(*) from effect where job = $1`, id)
}

// runs counts how often any worker has started the job.
func (s *scene) runs(id int64) (n int) {
	for _, p := range s.workers {
		n += len(p.events(id, started))
	}
	return n
}

// backends counts a worker's sessions that meet a condition on pg_stat_activity.
func (s *scene) backends(p *process, condition string) int {
	s.t.Helper()
	return s.number(`select count(*) from pg_stat_activity
		where datname = current_database() and application_name = $1 and `+condition, p.Name)
}

func (s *scene) awaitBackend(p *process, condition string) {
	s.t.Helper()
	eventually(s.t, p.Name+" has a session where "+condition, func() bool { return s.backends(p, condition) > 0 })
}

func (s *scene) awaitNoBackend(p *process, condition string) {
	s.t.Helper()
	eventually(s.t, p.Name+" has no session where "+condition, func() bool { return s.backends(p, condition) == 0 })
}

// terminateBackends ends every session of every worker.
func (s *scene) terminateBackends() {
	s.t.Helper()
	s.exec(`select pg_terminate_backend(pid) from pg_stat_activity
		where datname = current_database() and application_name like 'worker-%'`)
}

func (s *scene) awaitAllEnded() {
	s.t.Helper()
	eventually(s.t, "every job has ended", func() bool {
		return s.number(`select count(*) from queue.jobs where finished_at is null`) == 0
	})
}
