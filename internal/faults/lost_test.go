//go:build faults

package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
)

// In these tests the worker lives and keeps its lease, so no rescue can help it.

func TestClaimWhoseReplyIsLostCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, sp := range map[string]spec{"pool": {}, "pull": {Pull: "default"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			network := newProxy(t, s.server.Addr())
			sp.URL = s.url(via(network.addr()))
			reply := network.dropReply("only in the claim's reply")
			id := s.insert(transactional{Text: "only in the claim's reply"}, queue.MaxAttempts(1))
			w := s.spawn(sp)

			reply.await(t)
			measured(t, "lost reply to the job's start", time.Now(), w.await(started, id).time())
			s.completesFirstTime(id)
			assert.Equal(t, 1, s.runs(id))
		})
	}
}

func TestClaimThatArrivesAfterThePoolGaveUpOnItTakesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	// Long enough to survive the wait for the claim, which is two thirds of it.
	w := s.start(spec{URL: s.url(via(network.addr()), queryMode("exec")), Lease: 6 * time.Second,
		Queues: map[string]int{"default": 1}})
	claim := network.holdRequest("._claim(")
	claim.await(t)
	w.await(started, s.insert(plain{Hold: true}))

	// The one worker is busy, so only the late claim could take this.
	id := s.insert(plain{}, queue.RunAt(time.Now()))
	close(claim.release)
	time.Sleep(500 * time.Millisecond)
	assert.Equal(t, queue.StateReady, s.job(id).State)
	w.open()
	s.completesFirstTime(id)
}

func TestCommitWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr()))})
	network.dropReply("COMMIT")
	id := s.insert(transactional{})

	assert.NotEmpty(t, w.await(settled, id).Err)
	w.stop()
	s.completesFirstTime(id)
	assert.Equal(t, 1, s.effects(id))
}

func TestTransactionThatGoesSilentIsEndedByItsOwnPool(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	s.exec(`create unique index on effect (job)`)
	s.start(spec{URL: s.url(via(network.addr())), Timeout: 2 * time.Second})
	network.holdRequest("never arrives")
	id := s.insert(transactional{Query: "select 'never arrives'"})

	assert.Greater(t, s.awaitState(id, queue.StateCompleted).Attempt, 1)
	assert.Equal(t, 1, s.effects(id))
}

// Behind a pooler a failover can lose a commit and yet break no connection of the
// pool's. Putting the row back as it was has the same result.
func TestOutcomeThatIsLostUnnoticedLeavesNoJobRunning(t *testing.T) {
	t.Parallel()
	lose := func(t *testing.T, lease time.Duration) (*scene, *process, int64) {
		s := newScene(t)
		w := s.start(spec{URL: s.url(s.pgbouncer(), queryMode("exec")), Lease: lease})
		id := s.insert(plain{Hold: true})
		w.await(started, id)
		s.exec(`create table saved as table queue.running`)
		w.open()
		s.awaitState(id, queue.StateCompleted)
		time.Sleep(time.Second) // for the pool to finish opening connections, which makes it look
		s.exec(`delete from queue.done; delete from queue.done_log; insert into queue.running table saved`)
		return s, w, id
	}
	t.Run("while the pool runs", func(t *testing.T) {
		t.Parallel()
		s, _, id := lose(t, shortLease)
		s.awaitState(id, queue.StateCompleted)
	})
	t.Run("when it stops", func(t *testing.T) {
		t.Parallel()
		s, w, id := lose(t, never)
		w.stop()
		assert.NotEqual(t, queue.StateRunning, s.job(id).State)
	})
}
