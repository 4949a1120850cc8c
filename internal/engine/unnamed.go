package engine

import (
	"context"
	"slices"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// unnamedQueues is the queues that a pool works because it has [model.AnyQueue].
type unnamedQueues struct {
	known    []string // sorted
	searchAt time.Time
}

// untilSearch is how long the claimer may sleep before it must search for queues again.
func (c *claimer) untilSearch() time.Duration {
	if c.unnamed.searchAt.IsZero() {
		return c.Poll
	}
	return time.Until(c.unnamed.searchAt)
}

// findUnnamedQueues keeps the planners' queues up to date. A notification adds its queue at once.
// At each poll, a search adds the others that have jobs, and drops those that have none.
func (c *claimer) findUnnamedQueues(ctx context.Context, wakeups pace.Wakeups, now time.Time) error {
	if c.Lease.Queues[model.AnyQueue] == 0 {
		return nil
	}
	u := &c.unnamed
	named := func(queue string) bool { return c.workersOf(queue) != model.AnyQueue }
	known := func(queue string) bool { _, found := slices.BinarySearch(u.known, queue); return found }
	search := wakeups.Everywhere || !u.searchAt.After(now)
	if !search && !slices.ContainsFunc(wakeups.Notified, func(queue string) bool { return !named(queue) && !known(queue) }) {
		return nil
	}

	queues := u.known
	err := c.conns.Do(ctx, c.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		if search {
			if queues, err = c.Schema.FindQueues(ctx, db); err != nil {
				return err
			}
		}
		queues = slices.DeleteFunc(slices.Concat(queues, wakeups.Notified), named)
		if added := slices.DeleteFunc(slices.Clone(queues), known); len(added) > 0 {
			return c.Schema.AdoptQueues(ctx, db, added)
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.Sort(queues)
	if u.known = slices.Compact(queues); search {
		u.searchAt = now.Add(c.Poll)
	}
	for _, src := range append(slices.Clip(c.sources), c.withoutConn) {
		if src != nil {
			src.SetUnnamed(u.known)
		}
	}
	return nil
}
