package engine

import "sync"

// runner runs batches on as few goroutines as keep all of them moving. While any batch
// waits, one goroutine is always on its way to take the next, so a handler that blocks
// holds up no other. Short jobs, however, run one after another on a stack that has already
// grown, which costs far less than a goroutine each.
//
// Nobody waits for these goroutines, since a handler may never return. The pool waits for
// their batches to end, or abandons them.
type runner struct {
	work func(*Batch)

	mu       sync.Mutex // guards the rest
	waiting  []*Batch
	starting bool // a goroutine has been started and has yet to take a batch
}

func (r *runner) start(batches []*Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = append(r.waiting, batches...)
	r.ensureGoroutine()
}

func (r *runner) ensureGoroutine() {
	if len(r.waiting) > 0 && !r.starting {
		r.starting = true
		go func() {
			for b := r.next(true); b != nil; b = r.next(false) {
				r.work(b)
			}
		}()
	}
}

func (r *runner) next(first bool) *Batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first {
		r.starting = false
	}
	if len(r.waiting) == 0 {
		return nil
	}
	b := r.waiting[0]
	r.waiting[0], r.waiting = nil, r.waiting[1:]
	r.ensureGoroutine()
	return b
}
