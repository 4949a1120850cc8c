//go:build faults

package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// A worker reports that Run returned only once it has found no goroutine left but
// abandoned handlers, and it lives on, so a connection that Run left would too.

func TestShutdownFinishesWhatItCanAndGivesBackTheRest(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const grace = 3 * time.Second
	w := s.start(spec{Grace: grace})
	slow := []int64{s.insert(plain{Hold: true}, queue.MaxAttempts(1)), s.insert(transactional{Hold: true}, queue.MaxAttempts(1))}
	quick := []int64{s.insert(plain{Sleep: time.Second}), s.insert(transactional{Sleep: time.Second})}
	for _, id := range append(slow, quick...) {
		w.await(started, id)
	}

	signalled := w.terminate()
	w.awaitHealth(unhealthy)
	// A claim that was in flight looked before this was due.
	late := s.insert(plain{}, queue.Delay(time.Second))
	w.stop()

	for _, id := range quick {
		s.completesFirstTime(id)
	}
	for _, id := range slow {
		end := w.await(ended, id)
		assert.Equal(t, queue.ErrShutdown.Error(), end.Cause)
		assert.GreaterOrEqual(t, end.time().Sub(signalled), grace)
		job := s.job(id)
		assert.Equal(t, queue.StateReady, job.State)
		assert.Zero(t, job.Attempt)
		assert.Empty(t, job.Errors)
		assert.Zero(t, s.effects(id))
	}
	assert.Zero(t, s.runs(late))
	assert.Zero(t, s.number(`select count(*) from queue.lease`))
	s.awaitNoBackend(w, "true")
}

func TestLeaseIsRenewedUntilTheDrainEnds(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{Lease: shortLease, Grace: never})
	id := s.insert(plain{Hold: true})
	w.await(started, id)
	s.start(spec{})

	w.terminate()
	time.Sleep(2 * shortLease)
	w.open()
	w.stop()
	s.completesFirstTime(id)
	assert.Equal(t, 1, s.runs(id))
}

// deafJobs ignore their contexts: in Go, in Go inside a transaction, and in a query.
var deafJobs = []queue.Payload{plain{Deaf: true}, transactional{Deaf: true}, transactional{Deaf: true, Query: "select pg_sleep(3600)"}}

func (s *scene) startDeafJobs(w *process) (ids []int64) {
	for _, p := range deafJobs {
		ids = append(ids, s.insert(p, queue.MaxAttempts(1)))
		w.await(started, ids[len(ids)-1])
	}
	return ids
}

// requireAbandoned also lets the handlers return at last, which must change nothing.
func (s *scene) requireAbandoned(w *process, ids []int64) {
	for _, id := range ids {
		job := s.awaitState(id, queue.StateFailed)
		require.Len(s.t, job.Errors, 1)
		assert.Contains(s.t, job.Errors[0].Message, "abandoned")
		assert.Contains(s.t, w.log(), fmt.Sprintf(`ignores its context" job=%d `, id))
	}
	s.awaitNoBackend(w, `(wait_event = 'PgSleep' or state = 'idle in transaction')`)

	w.open()
	w.await(ended, ids[0])
	assert.NotEmpty(s.t, w.await(settled, ids[1]).Err)
	for _, id := range ids {
		assert.Equal(s.t, queue.StateFailed, s.job(id).State)
		assert.Zero(s.t, s.effects(id))
	}
}

func TestShutdownAbandonsHandlersThatIgnoreItAndEndsInTimeByDefault(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{})
	ids := s.startDeafJobs(w)

	signalled := w.terminate()
	w.stop()
	assert.Less(t, measured(t, "SIGTERM to Run's return", signalled, w.await(returned, 0).time()), 25*time.Second)
	s.awaitNoBackend(w, "true")
	s.requireAbandoned(w, ids)
}

func TestHandlerThatIgnoresItsTimeoutIsAbandonedAndFreesItsWorker(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.start(spec{
		URL:    s.url(param("pool_max_conns", fmt.Sprint(len(deafJobs)-1))),
		Queues: map[string]int{"default": len(deafJobs)}, Timeout: 2 * time.Second, Grace: 200 * time.Millisecond,
	})
	ids := s.startDeafJobs(w)

	s.awaitState(s.insert(transactional{}), queue.StateCompleted)
	s.requireAbandoned(w, ids)
	w.stop()
}

func TestShutdownWithoutADatabaseEndsAndSaysWhatWasNotRecorded(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy){"refused": (*proxy).refuse, "silent": (*proxy).silence} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			network := newProxy(t, s.server.Addr())
			w := s.start(spec{URL: s.url(via(network.addr())), Grace: time.Second})
			w.await(started, s.insert(plain{Hold: true}))
			w.await(started, s.insert(transactional{Hold: true}))

			fault(network)
			signalled := w.terminate()
			end := w.await(returned, 0)
			assert.Contains(t, end.Err, "2 outcomes unrecorded")
			// The bound is 6 s. A call that ran to its own deadline would take 10.
			assert.Less(t, measured(t, "SIGTERM to Run's return, with a grace of 1 s", signalled, end.time()), 9*time.Second)
		})
	}
}

func TestShutdownSpendsItsGraceOnOutcomesToo(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr())), Lease: never, Grace: never})
	id := s.insert(plain{Deaf: true})
	w.await(started, id)

	network.refuse()
	w.open()
	w.await(ended, id)
	w.terminate()
	time.Sleep(5 * time.Second) // all that Run may take once the grace is over
	network.restore()

	w.stop()
	s.completesFirstTime(id)
}

// The claim holds a connection for a transactional handler, which Run must still close.
func TestShutdownEndsThoughAClaimIsNeverAnswered(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	network := newProxy(t, s.server.Addr())
	w := s.start(spec{URL: s.url(via(network.addr()), queryMode("exec")), Lease: never, Grace: 100 * time.Millisecond})
	s.completesFirstTime(s.insert(transactional{}))
	network.holdRequest("._claim(").await(t)
	w.stop()
}
