//go:build faults

package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// These tests are of guarantee 8: a job is claimed only when its handler can begin. Their
// pools have far more workers than connections for transactional handlers.

const manyWorkers = 200

// shortage is a pool that can run at most connections transactional handlers at once.
type shortage struct {
	spec
	connections int
	refused     bool // the server sets that limit, and the pool's own connections count towards it
}

// forShortages runs a test with a pool that MaxConns limits, and again with one to which
// the server refuses further connections.
func forShortages(t *testing.T, test func(t *testing.T, s *scene, short shortage)) {
	queues := map[string]int{"default": manyWorkers}
	t.Run("MaxConns", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		test(t, s, shortage{spec{URL: s.url(param("pool_max_conns", "4")), Queues: queues, Lease: shortLease}, 4, false})
	})
	t.Run("refused by the server", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		const limit = 10 // for the pool's own connections too
		role, login := s.newRole()
		s.exec(fmt.Sprintf(`alter role %s connection limit %d`, role, limit))
		url := s.url(login, param("pool_max_conns", fmt.Sprint(manyWorkers)))
		test(t, s, shortage{spec{URL: url, Queues: queues, Lease: shortLease}, limit, true})
	})
}

// awaitShortage waits until the pool has reported that it has no connection left, and
// every job that is running has begun.
func (s *scene) awaitShortage(w *process, short shortage) {
	s.t.Helper()
	eventually(s.t, "the pool is out of connections, and every running job has begun", func() bool {
		if s.number(`select count(*) from queue.connection_shortage`) == 0 {
			return false
		}
		running := s.count(queue.StateRunning)
		require.LessOrEqual(s.t, running, short.connections)
		full := running == short.connections || short.refused && strings.Contains(w.log(), "53300")
		return full && running > 0 && running == len(w.events(0, started))
	})
}

func (s *scene) count(state queue.State) int {
	s.t.Helper()
	return s.number(`select count(*) from queue.jobs where state = $1`, string(state))
}

func TestKillFailsOnlyTheJobsThatHadBegun(t *testing.T) {
	t.Parallel()
	forShortages(t, func(t *testing.T, s *scene, short shortage) {
		w := s.start(short.spec)
		ids := s.insertMany(manyWorkers, transactional{Hold: true}, queue.MaxAttempts(1))
		s.awaitShortage(w, short)
		w.kill()

		s.start(spec{}).open()
		s.awaitAllEnded()
		begun := map[int64]bool{}
		for _, e := range w.events(0, started) {
			begun[e.Job] = true
		}
		assert.LessOrEqual(t, len(begun), short.connections)
		for _, id := range ids {
			if begun[id] {
				assert.Equal(t, queue.StateFailed, s.job(id).State)
				assert.Zero(t, s.effects(id))
			} else {
				require.Equal(t, queue.StateCompleted, s.job(id).State, "job %d had not begun", id)
				assert.Equal(t, 1, s.effects(id))
			}
		}
	})
}

func TestIdlePoolGetsTheJobsThatAnotherCannotBegin(t *testing.T) {
	t.Parallel()
	forShortages(t, func(t *testing.T, s *scene, short shortage) {
		w := s.start(short.spec)
		s.insertMany(manyWorkers, transactional{Hold: true}, queue.MaxAttempts(1))
		s.awaitShortage(w, short)

		s.start(spec{}).open()
		eventually(t, "the second pool has completed all the others", func() bool {
			return s.count(queue.StateCompleted) == manyWorkers-len(w.events(0, started))
		})
		w.open()
		s.awaitAllEnded()
		assert.Equal(t, manyWorkers, s.count(queue.StateCompleted))
	})
}

func TestPlainJobsGoOnWhileConnectionsAreShort(t *testing.T) {
	t.Parallel()
	// Slow handlers keep their connections. Quick ones free them all the time.
	for name, work := range map[string]transactional{"slow": {Hold: true}, "quick": {Sleep: 30 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forShortages(t, func(t *testing.T, s *scene, short shortage) {
				const backlog = 10 * manyWorkers
				s.start(short.spec)
				s.insertMany(backlog, work)
				for _, id := range s.insertMany(20, plain{}) {
					s.completesFirstTime(id)
				}
				assert.Greater(t, s.count(queue.StateReady), backlog/2, "the plain jobs waited behind the others")
			})
		})
	}
}

func TestJobThatExpiresWhileConnectionsAreShortNeverBegins(t *testing.T) {
	t.Parallel()
	forShortages(t, func(t *testing.T, s *scene, short shortage) {
		w := s.start(short.spec)
		s.insertMany(2*short.connections, transactional{Hold: true})
		s.awaitShortage(w, short)

		s.insertMany(manyWorkers, transactional{}, queue.MaxAttempts(1), queue.Expires(time.Second))
		eventually(t, "they have expired", func() bool { return s.count(queue.StateCancelled) == manyWorkers })
		w.open()
		s.awaitAllEnded()
		assert.Len(t, w.events(0, started), 2*short.connections)
	})
}

// Jobs that were claimed at the rate, but had to wait for connections, would all begin together.
func TestRateHoldsWhenConnectionsComeFree(t *testing.T) {
	t.Parallel()
	forShortages(t, func(t *testing.T, s *scene, short shortage) {
		rate := queue.Rate{Jobs: 10, Per: 200 * time.Millisecond}
		require.NoError(t, queue.SetLimits(t.Context(), s.db, "default", queue.Limits{Rate: rate}))
		w := s.start(short.spec)
		s.insertMany(manyWorkers, transactional{Hold: true}, queue.MaxAttempts(1))
		s.awaitShortage(w, short)
		time.Sleep(10 * rate.Per)
		w.open()
		s.awaitAllEnded()

		claims := s.spans(nil, nil)
		require.Len(t, claims, manyWorkers)
		assert.LessOrEqual(t, busiest(claims, rate.Per.Microseconds()), rate.Jobs)
		// A job that was claimed before a period can begin in it, but each such job holds a connection.
		for i := range claims {
			claims[i].claimed = claims[i].start
		}
		assert.LessOrEqual(t, busiest(claims, rate.Per.Microseconds()), rate.Jobs+short.connections)
	})
}

// A queue with limits or groups has a claim of its own, and the first claim of a round
// could take every connection each time.
func TestQueuesTakeTurnsAtScarceConnections(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const each = 60
	queues := map[string]int{"a": 10, "b": 10, "c": 10}
	for name, group := range map[string]string{"a": "g", "b": "g", "c": ""} {
		s.insertMany(each, transactional{Sleep: 5 * time.Millisecond}, queue.OnQueue(name), queue.Group(group))
	}
	s.start(spec{URL: s.url(param("pool_max_conns", "1")), Queues: queues})
	s.awaitAllEnded()
	for name := range queues {
		assert.Greater(t, s.number(`
			select count(*) from (select queue from queue.jobs order by started_at limit $1) first where queue = $2`, each, name),
			each/6, "the share of queue %s in the first third", name)
	}
}
