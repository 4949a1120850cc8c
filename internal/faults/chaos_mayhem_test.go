//go:build faults

package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

const (
	chaosLease = 2 * time.Second
	pools      = 4 // beside one puller and one SQL worker
)

// mayhem owns a chaos run's workers, and causes its faults.
type mayhem struct {
	*scene
	random  *rand.Rand
	seats   []*seat
	leaving []*process // told to shut down
	deck    []fault    // yet to be dealt, so that every kind comes up equally often
	counts  map[string]int
	healing sync.WaitGroup
}

// seat is a place for one worker at a time, with a network of its own.
type seat struct {
	*process
	network *proxy
}

// A fault that takes a while lasts from a tenth of a lease to two leases.
type fault struct {
	name  string
	cause func(m *mayhem, victim *seat, lasts time.Duration)
}

var faults = []fault{
	{"kill", (*mayhem).kill},
	{"kill", (*mayhem).kill},
	{"freeze", (*mayhem).freeze},
	{"freeze", (*mayhem).freeze},
	{"deploy", func(m *mayhem, victim *seat, _ time.Duration) {
		victim.terminate()
		m.leaving = append(m.leaving, victim.process)
		victim.process = m.spawn(victim.spec)
	}},
	{"server crash", func(m *mayhem, _ *seat, lasts time.Duration) {
		require.NoError(m.t, m.server.Crash())
		time.Sleep(lasts / 2)
		restartServer(m.scene, nil)
	}},
	{"server restart", func(m *mayhem, _ *seat, _ time.Duration) { restartServer(m.scene, nil) }},
	{"terminated backends", func(m *mayhem, _ *seat, _ time.Duration) { m.terminateBackends() }},
	{"cut connections", func(_ *mayhem, victim *seat, _ time.Duration) { victim.network.cut() }},
	{"silent network", func(m *mayhem, victim *seat, lasts time.Duration) {
		victim.network.silence()
		m.after(lasts, victim.network.restore)
	}},
	{"lost claim reply", func(_ *mayhem, victim *seat, _ time.Duration) { victim.network.dropReply(`{"Batch":`) }},
	{"lost commit reply", func(_ *mayhem, victim *seat, _ time.Duration) { victim.network.dropReply("COMMIT") }},
}

func newMayhem(s *scene, random *rand.Rand) *mayhem {
	m := &mayhem{scene: s, random: random, counts: map[string]int{}}
	queues := map[string]int{"default": 50, "paused": 2, "ambush": 1}
	for name := range chaosLimits {
		queues[name] = 4
	}
	for n := range pools + 2 {
		network := newProxy(s.t, s.server.Addr())
		// The timeout is what frees a handler whose connection has gone silent.
		sp := spec{URL: s.url(via(network.addr())), Lease: chaosLease, Grace: time.Second, Timeout: 5 * time.Second, Queues: queues, Ticking: true, AllKinds: true}
		switch n {
		case pools:
			// A pull dials through the application's pool, whose default is to wait two minutes.
			sp.Pull, sp.URL = "pulled", s.url(via(network.addr()), param("connect_timeout", "2"))
		case pools + 1:
			sp.SQLQueues = []string{"default", "concurrency", "ordered"}
			sp.URL = s.url(via(network.addr()), param("connect_timeout", "2"))
		}
		m.seats = append(m.seats, &seat{s.spawn(sp), network})
	}
	m.awaitHealthy()
	return m
}

func (m *mayhem) awaitHealthy() {
	for _, seat := range m.seats[:pools] {
		seat.awaitHealth(healthy)
	}
}

// ambush opens a run with the one fault that is not left to chance: a worker is
// frozen inside a handler's transaction until another has completed the job. Only
// pools work the job's queue.
func (m *mayhem) ambush(c *client) {
	id, err := c.insert(transactional{Freeze: true}, queue.StateCompleted, queue.OnQueue("ambush"))
	require.NoError(m.t, err)
	m.awaitState(id, queue.StateCompleted)
	for _, w := range m.workers {
		w.thaw()
		if len(w.events(id, started)) > 0 {
			w.await(settled, id)
		}
	}
	m.counts["freeze"]++
}

func (m *mayhem) strike() {
	if len(m.deck) == 0 {
		m.deck = slices.Clone(faults)
		m.random.Shuffle(len(m.deck), func(i, j int) { m.deck[i], m.deck[j] = m.deck[j], m.deck[i] })
	}
	f := m.deck[0]
	m.deck = m.deck[1:]
	m.counts[f.name]++
	f.cause(m, m.seats[m.random.IntN(len(m.seats))], chaosLease*time.Duration(1+m.random.IntN(20))/10)
}

func (m *mayhem) kill(victim *seat, _ time.Duration) {
	victim.kill()
	victim.process = m.spawn(victim.spec)
}

func (m *mayhem) freeze(victim *seat, lasts time.Duration) {
	victim.freeze()
	m.after(lasts, victim.thaw)
}

// after heals a fault later, so that others overlap it.
func (m *mayhem) after(d time.Duration, heal func()) {
	m.healing.Go(func() {
		time.Sleep(d)
		heal()
	})
}

// calm returns once every fault is over.
func (m *mayhem) calm() { m.healing.Wait() }

// stopAll requires each pool to have recovered by itself, and every worker that
// was shut down to have left no goroutine.
func (m *mayhem) stopAll() {
	m.awaitHealthy()
	for _, seat := range m.seats {
		seat.terminate()
	}
	for _, seat := range m.seats {
		seat.await(returned, 0)
	}
	for _, w := range m.leaving {
		// One that was only just starting had no handler for the signal yet.
		if w.alive() {
			w.await(returned, 0)
		}
	}
}

func (m *mayhem) figures() string {
	var total int
	var kinds []string
	for _, name := range slices.Sorted(maps.Keys(m.counts)) {
		total += m.counts[name]
		kinds = append(kinds, fmt.Sprintf("%s %d", name, m.counts[name]))
	}
	return fmt.Sprintf("%d faults on %d processes: %s", total, len(m.workers), strings.Join(kinds, ", "))
}
