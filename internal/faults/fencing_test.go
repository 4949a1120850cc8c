//go:build faults

package faults

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// A pool can end the sessions only of its own role. Under two roles the stale
// transaction lives on, and nothing but the fence stops its commit.
func TestThawedWorkerChangesNothingOfTheJobsItLost(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, one := s.newRole()
	_, another := s.newRole()
	stale := s.start(spec{URL: s.url(one), Lease: shortLease})
	tx, progress := s.insert(transactional{Deaf: true}), s.insert(plain{Deaf: true, Progress: true})
	ids := []int64{
		tx, progress, s.insert(plain{Deaf: true}), s.insert(plain{Deaf: true, Result: true}),
		s.insert(plain{Deaf: true, Panics: 1}), s.insert(plain{Deaf: true, Doomed: true}),
	}
	for _, id := range ids {
		stale.await(started, id)
	}
	heir := s.start(spec{URL: s.url(another)})

	stale.freeze()
	before := map[int64]*queue.Info{}
	for _, id := range ids {
		heir.await(started, id)
		before[id] = s.job(id)
	}
	stale.open()
	stale.thaw()
	assert.Equal(t, queue.ErrLeaseLost.Error(), stale.await(settled, tx).Err)
	assert.Contains(t, stale.await(ended, progress).Err, queue.ErrLeaseLost.Error())
	stale.stop() // so it has said all that it has to say

	for _, id := range ids {
		assert.Equal(t, before[id], s.job(id))
	}
	assert.Zero(t, s.effects(tx))
	heir.open()
	s.awaitState(tx, queue.StateCompleted)
	assert.Equal(t, 1, s.effects(tx))
}

func TestFrozenTransactionIsEndedWithItsLocks(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.exec(`create unique index on effect (job)`) // the next attempt's row waits for the frozen one's
	frozen := s.start(spec{Lease: shortLease})
	id := s.insert(transactional{Deaf: true})
	frozen.await(started, id)
	s.start(spec{}).open()

	frozen.freeze()
	done := s.awaitState(id, queue.StateCompleted)
	frozen.open()
	frozen.thaw()
	assert.NotEmpty(t, frozen.await(settled, id).Err)
	frozen.stop()
	assert.Equal(t, done, s.job(id))
	assert.Equal(t, 1, s.number(`select count(*) from effect where claimed = $1`, done.StartedAt.UnixMicro()))
}

// forRoles runs a test with a frozen worker whose sessions the rescuer may end,
// and again with one whose sessions it may not.
func forRoles(t *testing.T, test func(t *testing.T, s *scene, frozen, rescuer urlOption)) {
	for _, name := range []string{"one role", "two roles"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			_, frozen := s.newRole()
			rescuer := frozen
			if name == "two roles" {
				_, rescuer = s.newRole()
			}
			test(t, s, frozen, rescuer)
		})
	}
}

// Here rescue races a completion, which is on its way together with its COMMIT.
func TestWorkerFrozenJustBeforeCommitDoesNotHoldItsJob(t *testing.T) {
	t.Parallel()
	forRoles(t, func(t *testing.T, s *scene, frozenRole, rescuerRole urlOption) {
		network := newProxy(t, s.server.Addr())
		frozen := s.start(spec{URL: s.url(frozenRole, via(network.addr()), queryMode("exec")), Lease: shortLease})
		commit := network.holdRequest("._complete_in_tx(")
		id := s.insert(transactional{})
		commit.await(t)
		frozen.freeze()

		s.start(spec{URL: s.url(rescuerRole)})
		done := s.awaitState(id, queue.StateCompleted)
		close(commit.release)
		frozen.thaw()
		frozen.stop()
		assert.Equal(t, done, s.job(id))
		assert.Equal(t, 1, s.effects(id))
	})
}

// A reply that overflows the socket keeps the claim from committing, and no
// timeout of a statement or a transaction ends that.
func TestClaimerFrozenUnderAHugeReplyDoesNotHoldItsJob(t *testing.T) {
	t.Parallel()
	for name, pull := range map[string]string{"pool": "", "pull": "default"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			freezeUnderAHugeReply(t, pull)
		})
	}
}

func freezeUnderAHugeReply(t *testing.T, pull string) {
	forRoles(t, func(t *testing.T, s *scene, frozenRole, rescuerRole urlOption) {
		// With a limit the claim also holds the whole queue's lock.
		require.NoError(t, queue.SetLimits(t.Context(), s.db, "default", queue.Limits{Concurrency: 5}))
		s.exec(`
			create function stall() returns trigger language plpgsql as
			$$ begin perform set_config('lock_timeout', '0', true), pg_advisory_xact_lock_shared(1, 1); return new; end $$;
			create trigger stall before insert on queue.running for each row execute function stall()`)
		stall := s.begin()
		_, err := stall.Exec(t.Context(), `select pg_advisory_xact_lock(1, 1)`)
		require.NoError(t, err)
		id := s.insert(transactional{Text: strings.Repeat("x", 15<<20)})

		frozen := s.spawn(spec{URL: s.url(frozenRole), Lease: shortLease, Pull: pull})
		s.awaitBackend(frozen, `wait_event = 'advisory'`)
		frozen.freeze()
		require.NoError(t, stall.Rollback(t.Context()))
		s.awaitBackend(frozen, `wait_event = 'ClientWrite'`)

		heir := s.spawn(spec{URL: s.url(rescuerRole)})
		assert.Equal(t, 1, heir.await(ended, id).Attempt, "the frozen claim never committed")
		frozen.thaw()
		frozen.stop()
		heir.stop()
		assert.Equal(t, 1, s.runs(id))
	})
}
