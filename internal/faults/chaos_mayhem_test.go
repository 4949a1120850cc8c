//go:build faults

package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

const (
	chaosLease = 2 * time.Second
	pools      = 4 // beside one puller and one SQL worker
)

// mayhem owns a chaos run's workers, and causes its faults.
type mayhem struct {
	*scene
	client  *client
	random  *rand.Rand
	seats   []*seat
	leaving []*process // told to shut down
	deck    []fault    // yet to be dealt, so that every kind comes up equally often
	counts  map[string]int
	healing sync.WaitGroup

	// Some faults can miss, so these count the ones that hit.
	traps               []*trap
	locksHeld, upgrades atomic.Int64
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
	{"deploy", (*mayhem).deploy},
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
	{"lost claim reply", func(m *mayhem, victim *seat, _ time.Duration) { m.dropReply(victim, `{"Batch":`) }},
	{"lost commit reply", func(m *mayhem, victim *seat, _ time.Duration) { m.dropReply(victim, "COMMIT") }},
	{"table lock", (*mayhem).lockTable},
	{"upgrade", (*mayhem).upgradeRoutines},
}

func newMayhem(s *scene, c *client, random *rand.Rand) *mayhem {
	m := &mayhem{scene: s, client: c, random: random, counts: map[string]int{}}
	queues := map[string]int{"default": 50, "bulk": 1000, "paused": 2, "ambush": 1}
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
func (m *mayhem) ambush() {
	id, err := m.client.insert(transactional{Freeze: true}, queue.StateCompleted, queue.OnQueue("ambush"))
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

// deploy shuts a worker down and starts another. A worker lingers after its shutdown, so only the last few are kept.
func (m *mayhem) deploy(victim *seat, _ time.Duration) {
	victim.terminate()
	m.leaving = append(m.leaving, victim.process)
	victim.process = m.spawn(victim.spec)
	if len(m.leaving) > 5 {
		awaitShutdown(m.leaving[0])
		m.leaving[0].kill()
		m.leaving = m.leaving[1:]
	}
}

func awaitShutdown(w *process) {
	// One that was only just starting had no handler for the signal yet.
	if w.alive() {
		w.await(returned, 0)
	}
}

func (m *mayhem) dropReply(victim *seat, marker string) {
	m.traps = append(m.traps, victim.network.dropReply(marker))
}

var lockedTables = []string{
	"job", "waiting", "running", "blocked", "done", "failed", "lease", "job_detail", "job_key", "dependency", "step", "sent_signal", "tally",
}

// lockTable keeps everyone out of a table for longer than a lease, as VACUUM FULL would. It may have to
// wait behind a frozen worker's transaction, which keeps the others out just the same.
func (m *mayhem) lockTable(_ *seat, lasts time.Duration) {
	ctx, table := m.t.Context(), lockedTables[m.random.IntN(len(lockedTables))]
	m.healing.Go(func() {
		err := pgx.BeginFunc(ctx, m.db, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, fmt.Sprintf(`set local lock_timeout = %d; lock table queue.%s`, chaosLease.Milliseconds(), table))
			if err == nil {
				m.locksHeld.Add(1)
				time.Sleep(chaosLease + lasts/4)
			}
			return err
		})
		if !isOutage(err) && !conn.IsLockTimeout(err) {
			m.client.report("lock "+table, err)
		}
	})
}

// upgradeRoutines replaces every function and view, as the migration of a later release would.
func (m *mayhem) upgradeRoutines(*seat, time.Duration) {
	schema, err := store.NewSchema("")
	require.NoError(m.t, err)
	later := store.Current
	later.Revision += m.counts["upgrade"]
	m.healing.Go(func() {
		m.client.report("upgrade", m.client.persist(func() error {
			if err := schema.Migrate(m.t.Context(), m.db, later); err != nil {
				return err
			}
			installed, err := schema.Installed(m.t.Context(), m.db)
			if err != nil {
				return err
			} else if installed.Revision < later.Revision {
				return fmt.Errorf("the routines are at revision %d, not %d", installed.Revision, later.Revision)
			}
			m.upgrades.Add(1)
			return nil
		}))
	})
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
		awaitShutdown(w)
	}
}

func (m *mayhem) total() (n int) {
	for _, count := range m.counts {
		n += count
	}
	return n
}

func (m *mayhem) figures() string {
	dropped := 0
	for _, trap := range m.traps {
		if trap.hasSprung() {
			dropped++
		}
	}
	return fmt.Sprintf("%d faults on %d processes: %s\n%d replies were dropped, %d table locks granted and %d upgrades finished",
		m.total(), len(m.workers), listCounts(m.counts), dropped, m.locksHeld.Load(), m.upgrades.Load())
}

// listCounts returns text such as "deploy 2, kill 3".
func listCounts[K ~string](counts map[K]int) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s %d", name, counts[name]))
	}
	return strings.Join(items, ", ")
}
