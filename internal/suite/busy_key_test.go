package suite

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// busyKey keeps a Debounce key locked without a break, as overlapping transactions do.
type busyKey struct {
	t      *testing.T
	db     *pgxpool.Pool
	holder pgx.Tx
}

var theBusyKey = queue.Debounce("busy", time.Hour)

func holdBusyKey(t *testing.T, db *pgxpool.Pool) *busyKey {
	t.Helper()
	k := &busyKey{t, db, testkit.Begin(t, db)}
	testkit.Insert(t, k.holder, testkit.Task{}, theBusyKey)
	return k
}

// handOverWhileRunning passes the key's lock from one insert to the next until the job has stopped running. It
// does so only once another session waits for a lock, so a writer that never waits fails the test.
func (k *busyKey) handOverWhileRunning(id int64) {
	t := k.t
	t.Helper()
	testkit.Eventually(t, "the job stops running", func() bool {
		testkit.AwaitLockWait(t, k.db)
		next, inserted := testkit.Begin(t, k.db), make(chan error, 1)
		pid := next.Conn().PgConn().PID()
		go func() {
			_, err := queue.Insert(t.Context(), next, testkit.Task{}, theBusyKey)
			inserted <- err
		}()
		testkit.Eventually(t, "the next insert waits", func() bool {
			return testkit.Scalar[bool](t, k.db, `select pg_blocking_pids($1) <> '{}'`, pid)
		})
		require.NoError(t, k.holder.Commit(t.Context()))
		require.NoError(t, testkit.Receive(t, inserted))
		k.holder = next
		return testkit.Get(t, k.db, id).State != queue.StateRunning
	})
	require.NoError(t, k.holder.Commit(t.Context()))
}

func TestOutcomeWaitsItsTurnForABusyKey(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	g := testkit.NewGate()
	reg := testkit.Tasks(g.Handle)
	queue.Register(reg, testkit.Ignore[testkit.Chore])
	testkit.StartPool(t, db, reg, queue.Config{})
	id := testkit.Insert(t, db, testkit.Task{}, queue.Debounce("busy", 0))
	testkit.Receive(t, g.Started)
	key := holdBusyKey(t, db)
	close(g.Open)

	testkit.AwaitLockWait(t, db)
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Chore{}), queue.StateCompleted) // other outcomes go on
	key.handOverWhileRunning(id)
	job := testkit.Get(t, db, id)
	assert.Equal(t, []any{queue.StateCompleted, 1}, []any{job.State, job.Attempt})
}

func TestFailedPullWaitsItsTurnForABusyKey(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.Debounce("busy", 0))
	g, pulled := testkit.NewGate(), make(chan error, 1)
	own := testkit.Reconfigured(t, db, func(*pgxpool.Config) {})
	go func() {
		_, err := queue.TryDequeue(t.Context(), own, queue.Pull{Lease: time.Hour}, func(ctx context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
			return g.Handle(ctx, jobs[0])
		})
		pulled <- err
	}()
	testkit.Receive(t, g.Started)
	key := holdBusyKey(t, db)
	g.Open <- queue.Permanent(testkit.ErrBoom)

	key.handOverWhileRunning(id)
	require.ErrorIs(t, testkit.Receive(t, pulled), testkit.ErrBoom)
	assert.Equal(t, queue.StateFailed, testkit.Get(t, db, id).State)
}

func TestLostJobIsTakenBackDespiteABusyKey(t *testing.T) {
	t.Parallel()
	const upkeep = `select queue._upkeep(0, '{}', '-infinity')`
	for name, c := range map[string]struct{ lose, takeBack string }{
		"its pool has died":       {`update queue.lease set revoked = true`, upkeep},
		"its SQL worker is late":  {`update queue.running set lease_id = 0, deadline = now()`, upkeep},
		"its claim got no answer": {`select`, `select queue._reconcile(7, (select epoch + 1 from queue.lease), '{}', '{}')`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			id := testkit.Orphan(t, db, queue.Debounce("busy", 0))
			key := holdBusyKey(t, db)
			testkit.Exec(t, db, c.lose)

			var again sync.WaitGroup
			done := make(chan struct{})
			defer func() { close(done); again.Wait() }()
			again.Go(func() {
				for {
					select {
					case <-done:
						return
					case <-time.After(20 * time.Millisecond):
						_, err := db.Exec(t.Context(), c.takeBack)
						assert.NoError(t, err)
					}
				}
			})
			key.handOverWhileRunning(id)
			assert.Equal(t, queue.StateReady, testkit.Get(t, db, id).State)
		})
	}
}
