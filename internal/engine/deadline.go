package engine

import (
	"context"
	"sync"
	"time"
)

// deadlineContext is context.WithDeadline(parent, deadline), made when it is first used. Making that
// context and its timer is a quarter of the memory that a job allocates, and a short handler may never
// look at it. The timer is released when the parent is cancelled, which Batch.End always does.
type deadlineContext struct {
	parent   context.Context
	deadline time.Time

	once   sync.Once
	made   context.Context
	cancel context.CancelFunc // never called, for the reason above; go vet objects if it is discarded
}

func (c *deadlineContext) get() context.Context {
	c.once.Do(func() { c.made, c.cancel = context.WithDeadline(c.parent, c.deadline) })
	return c.made
}

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.get().Deadline() }
func (c *deadlineContext) Done() <-chan struct{}       { return c.get().Done() }
func (c *deadlineContext) Err() error                  { return c.get().Err() }
func (c *deadlineContext) Value(key any) any           { return c.get().Value(key) }
