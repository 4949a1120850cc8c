//go:build faults

package faults

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// spans reads every run from the workers' ledgers. One that a kill cut short ends
// when its process was known to be gone.
func (s *scene) spans(groups map[int64]string, gone map[*process]time.Time) (spans []span) {
	for _, w := range s.workers {
		ends := map[run]int64{}
		for _, e := range w.events(0, ended) {
			ends[e.run()] = e.At
		}
		for _, e := range w.events(0, started) {
			spans = append(spans, span{e.Job, groups[e.Job], e.Claimed, e.At, cmp.Or(ends[e.run()], gone[w].UnixMicro())})
		}
	}
	return spans
}

// Three pools and a puller work a queue, and one of the pools is killed with jobs in hand.
func TestLimitsHoldAcrossFourProcessesAndACrash(t *testing.T) {
	t.Parallel()
	const period = 200 * time.Millisecond
	for name, limits := range map[string]queue.Limits{
		"Concurrency":      {Concurrency: 5},
		"GroupConcurrency": {GroupConcurrency: 2},
		"Rate":             {Rate: queue.Rate{Jobs: 12, Per: period}},
		"GroupRate":        {GroupRate: queue.Rate{Jobs: 3, Per: period}},
		"Ordered":          {Ordered: true},
		"all at once":      {Concurrency: 3, GroupConcurrency: 2, Rate: queue.Rate{Jobs: 15, Per: period}, GroupRate: queue.Rate{Jobs: 4, Per: period}, Ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			require.NoError(t, queue.SetLimits(t.Context(), s.db, "default", limits))
			groups := map[int64]string{}
			insert := func(p queue.Payload, n int) int64 {
				group := fmt.Sprint("g", n%4)
				id := s.insert(p, queue.Group(group), queue.Priority(n%3))
				groups[id] = group
				return id
			}

			victim := s.start(spec{Lease: shortLease, Queues: map[string]int{"default": 4}})
			for n := range 2 {
				victim.await(started, insert(plain{Hold: true}, n))
			}
			survivors := []*process{s.start(spec{}), s.start(spec{}), s.spawn(spec{Pull: "default"})}
			require.NoError(t, queue.Pause(t.Context(), s.db, "default"))
			for n := range 120 {
				work := script{Sleep: 20 * time.Millisecond}
				if n%7 == 0 {
					work.Fails = 1
				}
				if n%3 == 0 {
					insert(transactional(work), n)
				} else {
					insert(plain(work), n)
				}
			}
			for _, w := range survivors {
				w.open()
			}
			require.NoError(t, queue.Resume(t.Context(), s.db, "default"))
			eventually(t, "the work is under way", func() bool { return s.number(`select count(*) from queue.done`) >= 20 })
			victim.kill()
			gone := map[*process]time.Time{victim: time.Now()}
			s.awaitAllEnded()

			spans := s.spans(groups, gone)
			assert.Empty(t, breaches(limits, spans))
			assert.NotEmpty(t, breaches(tighter(limits), spans), "the limits were never reached")
			assert.Equal(t, len(groups), s.number(`select count(*) from queue.jobs where state = 'completed'`))
		})
	}
}

// tighter returns limits that a queue breaks if it makes full use of l.
func tighter(l queue.Limits) queue.Limits {
	if l.Ordered {
		return queue.Limits{Concurrency: 1} // groups run beside each other
	}
	l.Concurrency, l.GroupConcurrency = l.Concurrency-1, l.GroupConcurrency-1
	l.Rate.Jobs, l.GroupRate.Jobs = l.Rate.Jobs-1, l.GroupRate.Jobs-1
	return l
}

func TestKilledWorkersSlotsReturnWithItsJobsAndNoSooner(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]queue.Limits{"Concurrency": {Concurrency: 2}, "GroupConcurrency": {GroupConcurrency: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			require.NoError(t, queue.SetLimits(t.Context(), s.db, "default", limits))
			victim := s.start(spec{Lease: shortLease})
			// With one attempt they do not run again, so their slots must go to others.
			lost := s.insertMany(2, plain{Hold: true}, queue.Group("g"), queue.MaxAttempts(1))
			for _, id := range lost {
				victim.await(started, id)
			}
			waiting := s.insertMany(3, plain{Hold: true}, queue.Group("g"))
			heir := s.start(spec{})
			victim.kill()

			freed := s.awaitState(lost[0], queue.StateFailed).FinishedAt
			for _, id := range waiting[:2] {
				assert.True(t, heir.await(started, id).time().After(freed))
			}
			assert.Equal(t, queue.StateReady, s.job(waiting[2]).State)
		})
	}
}
