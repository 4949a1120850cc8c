package main

import (
	"context"
	"fmt"

	"github.com/queue/queue"
)

// settings is the result of pause, resume and limit.
type settings struct {
	Name   string       `json:"name"`
	Paused bool         `json:"paused"`
	Limits queue.Limits `json:"limits"`
	// Groups are the limits that groups have of their own. Only limit reads them.
	Groups map[string]queue.GroupLimits `json:"groups,omitempty"`
}

// findQueue only warns of an unknown name: it may be misspelt, or set up ahead of its first job.
func (a *app) findQueue(ctx context.Context, db queue.DB, name string) (settings, error) {
	queues, err := queue.Stats(ctx, db)
	for _, q := range queues {
		if q.Name == name {
			return settings{Name: name, Paused: q.Paused, Limits: q.Limits}, nil
		}
	}
	if err == nil {
		fmt.Fprintln(a.stderr, "queuectl: warning:", message(fmt.Errorf("queue %q has no jobs, pool or settings; check its spelling with queuectl stats", name)))
	}
	return settings{Name: name}, err
}
