//go:build faults

package faults

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

func TestLockedJobHoldsUpNoOtherOutcome(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{})
	ids := s.insertMany(10, plain{Hold: true})
	w.await(started, ids[0])
	tx := s.begin()
	require.NoError(t, queue.Cancel(t.Context(), tx, ids[0]))

	w.open()
	for _, id := range append(ids[1:], s.insert(plain{})) {
		s.completesFirstTime(id)
	}
	assert.Equal(t, queue.StateRunning, s.job(ids[0]).State)
	require.NoError(t, tx.Rollback(t.Context()))
	s.completesFirstTime(ids[0])
}

func TestLockedJobHoldsUpNoOtherRescue(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	victim := s.start(spec{Lease: shortLease})
	ids := s.insertMany(2, plain{Hold: true})
	victim.await(started, ids[1])
	tx := s.begin()
	require.NoError(t, queue.Cancel(t.Context(), tx, ids[0]))
	victim.kill()

	s.start(spec{}).open()
	s.awaitState(ids[1], queue.StateCompleted)
	require.NoError(t, tx.Commit(t.Context()))
	s.awaitState(ids[0], queue.StateCancelled)
	assert.Equal(t, 1, s.runs(ids[0]))
}

func TestRunningJobsRowCanBeDeleted(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{})
	ids := []int64{s.insert(transactional{Hold: true}), s.insert(plain{Hold: true}), s.insert(plain{Hold: true, Fails: 1})}
	for _, id := range ids {
		w.await(started, id)
	}
	s.exec(`delete from queue.running; delete from queue.job`)

	w.open()
	s.completesFirstTime(s.insert(plain{}))
	w.stop()
	assert.Equal(t, 1, s.number(`select count(*) from queue.jobs`))
	assert.Zero(t, s.effects(ids[0]))
}

func TestBatchedWritesDoNotDeadlock(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for range 3 {
		s.start(spec{})
	}
	ids := append(s.insertMany(300, plain{Fails: 5}), s.insertMany(50, transactional{Fails: 5})...)

	var steering errgroup.Group
	deadline := time.Now().Add(2 * time.Second)
	for range 3 {
		steering.Go(func() error {
			for time.Now().Before(deadline) {
				var some []int64
				for range 100 {
					some = append(some, ids[rand.IntN(len(ids))])
				}
				if _, err := queue.CancelIDs(t.Context(), s.db, some); err != nil {
					return err
				}
				if _, err := queue.RetryIDs(t.Context(), s.db, some); err != nil {
					return err
				}
				time.Sleep(10 * time.Millisecond)
			}
			return nil
		})
	}
	require.NoError(t, steering.Wait())
	s.awaitAllEnded()
	for _, w := range s.workers {
		w.stop()
		s.awaitNoBackend(w, "true") // a session reports its counts as it ends
	}
	assert.Zero(t, s.number(`select deadlocks from pg_stat_database where datname = current_database()`))
}
