//go:build faults

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/pgserver"
)

func (s *scene) standby() *pgserver.Server {
	s.t.Helper()
	standby, err := s.server.Standby(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, standby.Close()) })
	return standby
}

// promote makes the standby the scene's server, and returns when it took writes.
func (s *scene) promote(standby *pgserver.Server) time.Time {
	s.t.Helper()
	require.NoError(s.t, standby.Promote(s.t.Context()))
	promoted := time.Now()
	s.server = standby
	s.connect()
	return promoted
}

func TestPoolFollowsAPromotedStandby(t *testing.T) {
	t.Parallel()
	s := newSceneWithServer(t)
	standby := s.standby()
	// The standby comes first, and must be passed over for as long as it is one.
	w := s.start(spec{URL: s.url(via(standby.Addr(), s.server.Addr()))})
	id := s.insert(plain{Deaf: true})
	w.await(started, id)
	eventually(t, "the standby has the claim", func() bool {
		return s.number(`select count(*) from pg_stat_replication where flush_lsn >= pg_current_wal_flush_lsn()`) == 1
	})

	require.NoError(t, s.server.Crash())
	w.open()
	w.await(ended, id)
	promoted := s.promote(standby)

	done := s.completesFirstTime(s.insert(transactional{})).FinishedAt
	assert.Less(t, measured(t, "promotion to a new job done", promoted, done), 5*time.Second)
	s.completesFirstTime(id)
	assert.Equal(t, 1, s.runs(id))
	w.stop()
}

func TestCommitsThatTheStandbyNeverGotAreMadeAgain(t *testing.T) {
	t.Parallel()
	s := newSceneWithServer(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr())), Lease: never})
	ids := []int64{s.insert(plain{Hold: true}), s.insert(transactional{Hold: true})}
	for _, id := range ids {
		w.await(started, id)
	}
	standby := s.standby()
	require.NoError(t, standby.Stop())
	w.open()
	for _, id := range ids {
		s.awaitState(id, queue.StateCompleted)
	}

	require.NoError(t, s.server.Crash())
	require.NoError(t, standby.Restart(t.Context()))
	network.retarget(standby.Addr())
	s.promote(standby)
	for _, id := range ids {
		s.completesFirstTime(id)
	}
	assert.Equal(t, 2, s.runs(ids[1]))
	assert.Equal(t, 1, s.effects(ids[1]))
}

// The old primary keeps its connections open and refuses their writes, while its
// address already leads to the new one.
func TestConnectionsToAServerThatTurnedReadOnlyAreDropped(t *testing.T) {
	t.Parallel()
	s := newSceneWithServer(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr()))})
	for _, id := range s.insertMany(8, transactional{Sleep: 100 * time.Millisecond}) {
		s.completesFirstTime(id)
	}
	standby := s.standby()

	s.exec(`alter system set default_transaction_read_only = on`)
	s.exec(`select pg_reload_conf()`)
	// A loop logs only its first failure. That is a refused statement, or a refused login if it had no connection just then.
	eventually(t, "the pool meets the read-only server", func() bool {
		return strings.Contains(w.log(), "25006") || strings.Contains(w.log(), "read only connection")
	})
	w.awaitHealth(unhealthy)
	old := *s
	promoted := s.promote(standby)
	network.retarget(standby.Addr())

	done := s.completesFirstTime(s.insert(transactional{})).FinishedAt
	assert.Less(t, measured(t, "promotion to a new job done", promoted, done), 5*time.Second)
	old.awaitNoBackend(w, "true")
}
