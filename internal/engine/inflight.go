package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// inFlight is the batches that have been claimed and have not ended. Each takes one worker.
type inFlight struct {
	rt      *runtime
	emptied signal       // raised when the last batch has ended
	ended   atomic.Int64 // how many batches have

	mu       sync.Mutex // guards the rest
	batches  map[*Batch]struct{}
	busy     map[string]int // workers, by queue
	shutDown bool
}

func newInFlight(rt *runtime) *inFlight {
	return &inFlight{rt: rt, emptied: newSignal(), batches: map[*Batch]struct{}{}, busy: map[string]int{}}
}

// add takes in the batches of one claim. If the pool has begun to shut down, or the lease of
// that claim has lapsed, they are interrupted before they begin.
func (f *inFlight) add(batches []*Batch, lease int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var cause error
	if id, live := f.rt.lease.current(); !live || id != lease {
		cause = ErrLeaseLost
	} else if f.shutDown {
		cause = ErrShutdown
	}
	for _, b := range batches {
		f.batches[b] = struct{}{}
		f.busy[f.rt.workersOf(b.Jobs[0].Queue)]++
		if cause != nil {
			b.cancel(cause)
		}
	}
}

func (f *inFlight) remove(b *Batch) {
	queue := f.rt.workersOf(b.Jobs[0].Queue)
	f.mu.Lock()
	f.ended.Add(1)
	delete(f.batches, b)
	f.busy[queue]--
	// The claimer waits for the first worker of a queue to come free, for nearly all of them, or for the last of all.
	workers := f.rt.Lease.Queues[queue]
	wanted := f.busy[queue] == workers-1 || f.busy[queue] == pace.Stragglers(workers) || len(f.batches) == 0
	if len(f.batches) == 0 {
		f.emptied.raise()
	}
	f.mu.Unlock()
	if wanted {
		f.rt.inbox.arrived.raise()
	}
}

func (f *inFlight) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.batches)
}

func (f *inFlight) freeWorkers(queue string) int {
	queue = f.rt.workersOf(queue)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.rt.Lease.Queues[queue] - f.busy[queue]
}

// each calls fn for every batch, with that batch's mutex held.
func (f *inFlight) each(fn func(*Batch)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for b := range f.batches {
		b.mu.Lock()
		fn(b)
		b.mu.Unlock()
	}
}

// attempts lists what the database should show as running. If a job whose transaction has
// committed is running there, a failover has lost that commit.
func (f *inFlight) attempts() (held []model.Attempt) {
	f.each(func(b *Batch) {
		for _, job := range b.Jobs {
			if !b.committed[job.Attempt.JobID] {
				held = append(held, job.Attempt)
			}
		}
	})
	return held
}

// interrupt ends the context of every handler. After ErrShutdown no more begin.
func (f *inFlight) interrupt(cause error) {
	f.mu.Lock()
	f.shutDown = f.shutDown || errors.Is(cause, ErrShutdown)
	f.mu.Unlock()
	f.each(func(b *Batch) { b.cancel(cause) })
}

// cancel ends the context of each batch that has one of these jobs.
func (f *inFlight) cancel(ids []int64) {
	if len(ids) == 0 {
		return
	}
	slices.Sort(ids)
	f.each(func(b *Batch) {
		for _, job := range b.Jobs {
			if _, found := slices.BinarySearch(ids, job.Attempt.JobID); found {
				b.cancelled = ids
				b.cancel(ErrCancelled)
			}
		}
	})
}

// supervise abandons handlers that have not returned within the grace after their context
// ended, until ctx ends. One sweep over all batches costs a job less than a timer of its own.
func (f *inFlight) supervise(ctx context.Context) {
	stoppedAt := map[*Batch]time.Time{} // when a sweep first saw that the context had ended
	for wait(ctx, min(max(f.rt.Grace/4, 10*time.Millisecond), 250*time.Millisecond), nil) {
		now, stopped, stuck := time.Now(), map[*Batch]time.Time{}, []*Batch(nil)
		f.each(func(b *Batch) {
			// A shutdown keeps its own time.
			if f.shutDown || b.deadline.IsZero() || b.Ctx.Err() == nil && now.Before(b.deadline) {
				return
			}
			if stopped[b] = stoppedAt[b]; stopped[b].IsZero() {
				stopped[b] = now
			} else if now.Sub(stopped[b]) >= f.rt.Grace {
				stuck = append(stuck, b)
			}
		})
		stoppedAt = stopped
		for _, b := range stuck {
			b.abandon()
		}
	}
}

// abandonAll ends every batch now. Those that have not begun get their attempts back.
func (f *inFlight) abandonAll() {
	begun := map[*Batch]bool{}
	f.each(func(b *Batch) { begun[b] = !b.deadline.IsZero() })
	for b := range begun {
		if begun[b] {
			b.abandon()
		} else {
			b.endAll(model.Outcome{Verdict: model.Release})
		}
	}
}
