package queue

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Limits bound how a queue's jobs start, exactly, across every pool and pull. Its fields
// are Concurrency, GroupConcurrency, Rate, GroupRate and Ordered; see [model.Limits].
type Limits = model.Limits

// Rate allows at most Jobs starts in any span of length Per.
type Rate = model.Rate

// SetLimits replaces the limits of the named queue, for running pools too. Jobs
// that are already running finish, and count against the new limits.
func SetLimits(ctx context.Context, db DB, name string, limits Limits) error {
	return command(ctx, db, "set limits", func(s store.Schema, db store.DB) error {
		var p problems
		p.add(model.CheckName("queue name", name, maxName))
		count := func(field string, n int) {
			if n < 0 || n > math.MaxInt32 {
				p.addf("%s must be from 0 (no limit) to %d, not %d", field, math.MaxInt32, n)
			}
		}
		rate := func(field string, r Rate) {
			if r != (Rate{}) && (r.Jobs == 0 || r.Per < time.Millisecond) {
				p.addf("%s needs both Jobs and a Per of at least 1ms, not %d per %v", field, r.Jobs, r.Per)
			}
			count(field+".Jobs", r.Jobs)
		}
		count("Concurrency", limits.Concurrency)
		count("GroupConcurrency", limits.GroupConcurrency)
		rate("Rate", limits.Rate)
		rate("GroupRate", limits.GroupRate)
		if len(p) > 0 {
			return errors.Join(p...)
		}
		return s.SetLimits(ctx, db, name, limits)
	})
}
