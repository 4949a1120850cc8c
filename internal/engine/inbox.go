package engine

import (
	"maps"
	"slices"
	"sync"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// inbox collects the reasons to claim again. Any goroutine can add to it, and the
// one that claims empties it.
type inbox struct {
	queues map[string]int // those that are worked; never changed
	// arrived is raised for anything that may change what to claim, such as a worker
	// that has come free.
	arrived signal

	mu                  sync.Mutex // guards the rest
	notified, slotFreed map[string]struct{}
	everywhere          bool
}

func newInbox(queues map[string]int) *inbox {
	return &inbox{queues: queues, arrived: newSignal(), notified: map[string]struct{}{}, slotFreed: map[string]struct{}{}}
}

// notify says that a queue may have new jobs. The empty name says that any queue may, even
// behind its cursor.
func (in *inbox) notify(queue string) {
	if queue != "" && in.queues[queue]+in.queues[model.AnyQueue] == 0 {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if queue == "" {
		in.everywhere = true
	} else {
		in.notified[queue] = struct{}{}
	}
	in.arrived.raise()
}

// stored says that an outcome of the queue has been stored.
func (in *inbox) stored(queue string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.slotFreed[queue] = struct{}{}
	in.arrived.raise()
}

func (in *inbox) take() pace.Wakeups {
	in.mu.Lock()
	defer in.mu.Unlock()
	w := pace.Wakeups{Notified: slices.Collect(maps.Keys(in.notified)), SlotFreed: slices.Collect(maps.Keys(in.slotFreed)), Everywhere: in.everywhere}
	clear(in.notified)
	clear(in.slotFreed)
	in.everywhere = false
	return w
}
