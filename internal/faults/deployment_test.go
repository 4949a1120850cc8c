//go:build faults

package faults

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

func queryMode(name string) urlOption { return param("default_query_exec_mode", name) }

func TestEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			require.NoError(t, s.migrateAgain(s.url(queryMode(mode))))
			s.tour(s.url(queryMode(mode)), 0)
		})
	}
}

// migrateAgain makes the schema anew, through url.
func (s *scene) migrateAgain(url string) error {
	s.exec(`drop schema queue cascade`)
	conn, err := pgx.Connect(s.t.Context(), url)
	require.NoError(s.t, err)
	defer conn.Close(s.t.Context())
	return queue.Migrate(s.t.Context(), conn)
}

func TestEverythingWorksInASQLASCIIDatabase(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"SQL_ASCII", "UTF8"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.name += "_ascii"
			s.exec(fmt.Sprintf(`create database %s template template0 encoding 'SQL_ASCII' locale 'C'`, s.name))
			s.connect()
			s.exec(`create table effect (job bigint not null, claimed bigint not null)`)
			s.tour(s.url(param("client_encoding", client)), 0)
		})
	}
}

func TestEverythingWorksWithAnotherDateStyle(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.exec(fmt.Sprintf(`alter database %s set datestyle = 'SQL, DMY'`, s.name))
			s.tour(s.url(queryMode(mode)), 0)
		})
	}
}

func TestRoleWithNoDDLRights(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	role, login := s.newRole()
	require.Zero(t, s.number(`
		select count(*) from pg_namespace
		where has_schema_privilege($1::name, oid, 'create') or has_database_privilege($1, current_database(), 'create, temporary')`, role))
	s.tour(s.url(login), 0)
}

const (
	// hostileTimeout is longer than a busy machine takes over a statement of the test's own.
	hostileTimeout = 2 * time.Second
	pastTimeouts   = hostileTimeout * 5 / 4
)

// newHostileRole logs in with the worst defaults that a database might have.
func (s *scene) newHostileRole() urlOption {
	role, login := s.newRole()
	timeout := fmt.Sprint(hostileTimeout.Milliseconds())
	defaults := map[string]string{
		"default_transaction_isolation": "serializable", "timezone": "'Pacific/Chatham'", "intervalstyle": "sql_standard",
		"search_path": "''", "lock_timeout": "100", "statement_timeout": timeout,
		"idle_in_transaction_session_timeout": timeout, "idle_session_timeout": timeout,
	}
	if s.number(`select count(*) from pg_settings where name = 'transaction_timeout'`) > 0 { // since PostgreSQL 17
		defaults["transaction_timeout"] = timeout
	}
	for name, value := range defaults {
		s.exec(fmt.Sprintf(`alter role %s set %s = %s`, role, name, value))
	}
	return login
}

func TestHostileDefaults(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.tour(s.url(s.newHostileRole(), queryMode(mode)), pastTimeouts)
		})
	}
}

func TestRivalPoolsAndRescueUnderHostileDefaults(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	url := s.url(s.newHostileRole())
	victim := s.start(spec{URL: url, Lease: shortLease})
	lost := s.insert(transactional{Hold: true})
	victim.await(started, lost)
	victim.kill()

	rivals := []*process{s.start(spec{URL: url}), s.start(spec{URL: url})}
	s.insertMany(500, plain{})
	s.insertMany(50, transactional{})
	for _, w := range rivals {
		w.open()
	}
	s.awaitState(lost, queue.StateCompleted)
	s.awaitAllEnded()
	assert.Equal(t, 550, s.number(`select count(*) from queue.jobs where state = 'completed' and attempt = 1`))
	for _, w := range rivals {
		w.stop()
		assert.NotContains(t, w.log(), "40001")
	}
}

func TestCompletionOutwaitsTheDatabasesTimeouts(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{URL: s.url(s.newHostileRole())})
	id := s.insert(transactional{Hold: true})
	w.await(started, id)
	tx := s.begin()
	require.NoError(t, queue.Cancel(t.Context(), tx, id))

	w.open()
	s.awaitBackend(w, `wait_event_type = 'Lock'`)
	time.Sleep(pastTimeouts)
	require.NoError(t, tx.Rollback(t.Context()))
	s.completesFirstTime(id)
}

func TestMigrateOutwaitsTheDatabasesTimeouts(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	login := s.newHostileRole()
	s.exec(fmt.Sprintf(`
		grant create on database %s to public;
		create function dawdle() returns event_trigger language plpgsql as $$ begin perform pg_sleep(%f); end $$;
		create event trigger dawdle on ddl_command_end when tag in ('CREATE SCHEMA') execute function dawdle()`,
		s.name, pastTimeouts.Seconds()))
	assert.NoError(t, s.migrateAgain(s.url(login)))
}

// With this lease, a silent server is given up on after 1 s. With no password to
// ask for, this one is just as silent until the login is over.
func TestPoolOutwaitsSlowLogins(t *testing.T) {
	t.Parallel()
	s := newSceneWithServer(t)
	var rules string
	require.NoError(t, s.db.QueryRow(t.Context(), `show hba_file`).Scan(&rules))
	require.NoError(t, os.WriteFile(rules, []byte("host all all 127.0.0.1/32 trust\n"), 0o600))
	s.exec(`select pg_reload_conf()`)

	slow := s.url(param("post_auth_delay", "2"))
	w := s.start(spec{URL: slow, ListenURL: slow, Lease: 5 * time.Second})
	s.awaitState(s.insert(transactional{}), queue.StateCompleted)
	s.awaitBackend(w, listening)
}

func TestHandlersThatExhaustTheApplicationsPoolStarveNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{URL: s.url(param("pool_max_conns", "2")), Lease: shortLease})
	hogs := s.insertMany(6, plain{Hog: true, Hold: true})
	w.await(started, hogs[5])
	s.start(spec{Queues: map[string]int{"other": 1}}) // it would rescue them

	time.Sleep(2 * shortLease)
	s.awaitState(s.insert(plain{Progress: true}), queue.StateCompleted)
	s.awaitState(s.insert(transactional{}), queue.StateCompleted)
	w.open()
	for _, id := range hogs {
		s.completesFirstTime(id)
	}
}
