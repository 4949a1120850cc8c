//go:build faults

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// outage is a way for the database to go away, and to come back.
type outage struct {
	ownServer  bool
	begin, end func(*scene, *proxy)
	within     time.Duration // of its end, the pool must work again
}

func restartServer(s *scene, _ *proxy) { require.NoError(s.t, s.server.Restart(s.t.Context())) }

var outages = map[string]outage{
	"restart": {true, func(s *scene, _ *proxy) { require.NoError(s.t, s.server.Stop()) }, restartServer, 5 * time.Second},
	"crash":   {true, func(s *scene, _ *proxy) { require.NoError(s.t, s.server.Crash()) }, restartServer, 5 * time.Second},
	"terminated backends": {
		false, func(s *scene, _ *proxy) { s.terminateBackends() }, func(s *scene, _ *proxy) { s.terminateBackends() }, 5 * time.Second,
	},
	"cut connections": {false, func(_ *scene, p *proxy) { p.cut() }, func(_ *scene, p *proxy) { p.cut() }, 5 * time.Second},
	"silent network":  {false, func(_ *scene, p *proxy) { p.silence() }, func(_ *scene, p *proxy) { p.restore() }, 15 * time.Second},
}

func TestPoolCarriesOnAfterAnOutageByDefault(t *testing.T) {
	t.Parallel()
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stage := newScene
			if o.ownServer {
				stage = newSceneWithServer
			}
			s := stage(t)
			network := newProxy(t, s.server.Addr())
			w := s.start(spec{URL: s.url(via(network.addr()))})
			// These leave every connection for handlers open, to go stale.
			for _, id := range s.insertMany(8, transactional{Sleep: 200 * time.Millisecond}) {
				s.completesFirstTime(id)
			}
			succeeds, fails := s.insert(plain{Deaf: true, Result: true}), s.insert(plain{Deaf: true, Doomed: true})
			w.await(started, succeeds)
			w.await(started, fails)

			o.begin(s, network)
			w.open()
			w.await(ended, succeeds)
			w.await(ended, fails)
			time.Sleep(1500 * time.Millisecond)
			o.end(s, network)
			back := time.Now()

			var last time.Time
			for _, id := range []int64{s.insert(plain{}), s.insert(transactional{}), succeeds} {
				if at := s.completesFirstTime(id).FinishedAt; at.After(last) {
					last = at
				}
			}
			assert.Less(t, measured(t, "database back to new jobs done and old outcomes stored", back, last), o.within)
			assert.Len(t, s.awaitState(fails, queue.StateFailed).Errors, 1)
			assert.Equal(t, 1, s.runs(succeeds))
			assert.Equal(t, 1, s.runs(fails))
			w.awaitHealth(healthy)
			w.stop()
		})
	}
}

func TestOutageLongerThanTheLeaseLosesNoOutcomeAndNoAttempt(t *testing.T) {
	t.Parallel()
	s := newSceneWithServer(t)
	// This leaves each pool 2 s to report before another takes it for dead.
	const lease = 8 * time.Second
	finishes, waits := s.start(spec{Lease: lease, Queues: map[string]int{"a": 1}}), s.start(spec{Lease: lease, Queues: map[string]int{"b": 2}})
	finished := s.insert(plain{Deaf: true}, queue.OnQueue("a"))
	interrupted := []int64{
		s.insert(plain{Hold: true}, queue.OnQueue("b"), queue.MaxAttempts(1)),
		s.insert(transactional{Hold: true}, queue.OnQueue("b"), queue.MaxAttempts(1)),
	}
	finishes.await(started, finished)
	for _, id := range interrupted {
		waits.await(started, id)
	}

	require.NoError(t, s.server.Crash())
	latecomer := s.spawn(spec{Queues: map[string]int{"c": 1}})
	finishes.open()
	for _, id := range interrupted {
		assert.Equal(t, queue.ErrLeaseLost.Error(), waits.await(ended, id).Cause)
	}
	waits.open()
	time.Sleep(lease / 2)
	restartServer(s, nil)
	back := time.Now()

	s.completesFirstTime(finished)
	assert.Equal(t, 1, s.runs(finished))
	for _, id := range interrupted {
		measured(t, "database back to an interrupted job done", back, s.completesFirstTime(id).FinishedAt)
	}
	latecomer.await(healthy, 0)
	for _, w := range s.workers {
		assert.LessOrEqual(t, strings.Count(w.log(), "\n"), 14, "each loop logs once that it fails, and once that it works")
	}
}

func TestHealthFollowsTheDatabaseWhileEveryWorkerIsBusy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	// The listener goes direct, so that it is not the one to find the connections broken.
	w := s.start(spec{URL: s.url(via(network.addr())), ListenURL: s.url(), Queues: map[string]int{"default": 1}, Lease: never})
	id := s.insert(plain{Hold: true})
	w.await(started, id)

	network.refuse()
	down := time.Now()
	sick := w.awaitHealth(unhealthy)
	assert.Contains(t, sick.Err, "cannot")
	measured(t, "database gone to unhealthy", down, sick.time())
	eventually(t, "claims fail too", func() bool { return strings.Contains(w.log(), "cannot claim") })

	network.restore()
	measured(t, "database back to healthy", time.Now(), w.awaitHealth(healthy).time())
	w.terminate()
	assert.Contains(t, w.awaitHealth(unhealthy).Err, "not running", "a draining pool is not ready")
}

func TestProgressWaitsOutAShortOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr()))})
	id := s.insert(plain{Hold: true, Progress: true})
	w.await(started, id)

	network.refuse()
	w.open()
	time.Sleep(time.Second)
	network.restore()
	assert.NotEmpty(t, s.completesFirstTime(id).Progress)
}

func TestPullGivesUpOnASilentIdleConnection(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	w := s.spawn(spec{URL: s.url(via(network.addr())), Pull: "default", Lease: shortLease})
	s.awaitState(s.insert(transactional{}), queue.StateCompleted)
	time.Sleep(250 * time.Millisecond)

	// After a second, pgxpool pings an idle connection, by default with no deadline.
	w.freeze()
	time.Sleep(1500 * time.Millisecond)
	network.silence()
	network.restore()
	w.thaw()
	s.awaitState(s.insert(transactional{}), queue.StateCompleted)
}

// listening matches a listener's session, by its last statement.
const listening = `state = 'idle' and query ~ '^(listen|show transaction_read_only)'`

func TestListenerReconnects(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"cut connections", "silent network"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			network := newProxy(t, s.server.Addr())
			// Only the listener goes through the proxy, and only it can wake this pool.
			w := s.start(spec{ListenURL: s.url(via(network.addr())), Poll: never, Lease: 10 * time.Second})
			s.awaitBackend(w, listening)

			outages[name].begin(s, network)
			outages[name].end(s, network)
			eventually(t, "the listener is back", func() bool { return strings.Contains(w.log(), "can listen") })
			time.Sleep(1500 * time.Millisecond) // for the looks that follow a wake-up
			s.completesFirstTime(s.insert(plain{}))
		})
	}
}
