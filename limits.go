package queue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// Limits bound how a queue's jobs start, exactly, across every pool and pull. A
// job that they hold back uses no attempt and no worker. Zero means no limit, and
// the limits for groups do not apply to jobs that have none.
type Limits struct {
	// Concurrency is the most jobs that run at once.
	Concurrency int `json:"concurrency,omitzero"`
	// GroupConcurrency is the same for each [Group].
	GroupConcurrency int `json:"group_concurrency,omitzero"`
	// Rate is the most attempts that start in a period.
	Rate Rate `json:"rate,omitzero"`
	// GroupRate is the same for each group.
	GroupRate Rate `json:"group_rate,omitzero"`
	// Ordered runs each group's jobs one at a time, by id, whatever their kind or
	// priority. A job that is not yet due, or has failed for good, holds those
	// behind it until it completes or is cancelled or deleted.
	//
	// Ids follow the order of inserts. Between transactions that overlap, a job
	// can be overtaken only while it is uncommitted.
	Ordered bool `json:"ordered,omitzero"`
}

// Rate allows at most Jobs starts in any span of length Per. They may all come at
// once; for an even flow, use a smaller number and a shorter span.
type Rate struct {
	Jobs int           `json:"jobs"`
	Per  time.Duration `json:"per"`
}

// GroupLimits are the limits of one group. A field that is zero leaves the queue's limit for groups in force.
type GroupLimits struct {
	// Concurrency replaces the queue's GroupConcurrency, and Rate its GroupRate.
	Concurrency int  `json:"concurrency,omitzero"`
	Rate        Rate `json:"rate,omitzero"`
	// Weight is how many jobs the group gets in each turn, up to 1,000. Other groups get 1.
	Weight int `json:"weight,omitzero"`
}

// SetLimits replaces the limits of the named queue, for running pools too. Jobs
// that are already running finish, and count against the new limits.
func SetLimits(ctx context.Context, db DB, name string, limits Limits) error {
	return command(ctx, db, "set limits", func(s store.Schema, db store.DB) error {
		if err := checkLimits(name, limits); err != nil {
			return err
		}
		_, err := store.SetLimits(ctx, s, db, name, limits, nil)
		return err
	})
}

// GetLimits returns the limits of the named queue.
func GetLimits(ctx context.Context, db DB, name string) (Limits, error) {
	return query(ctx, db, "get limits", func(s store.Schema, db store.DB) (Limits, error) {
		if err := checkLimits(name, Limits{}); err != nil {
			return Limits{}, err
		}
		return store.GetLimits[Limits](ctx, s, db, name)
	})
}

// UpdateLimits lets change edit some of a queue's limits, and keeps the rest. If someone else
// changes them meanwhile, it calls change again on the new ones.
func UpdateLimits(ctx context.Context, db DB, name string, change func(*Limits)) error {
	return command(ctx, db, "update limits", func(s store.Schema, db store.DB) error {
		return update(change, func(l Limits) error { return checkLimits(name, l) },
			func() (Limits, error) { return store.GetLimits[Limits](ctx, s, db, name) },
			func(l Limits, old *Limits) (bool, error) { return store.SetLimits(ctx, s, db, name, l, old) })
	})
}

// SetGroupLimits replaces the limits of one group of the named queue. The zero GroupLimits removes them.
func SetGroupLimits(ctx context.Context, db DB, name, group string, limits GroupLimits) error {
	return command(ctx, db, "set group limits", func(s store.Schema, db store.DB) error {
		if err := checkGroupLimits(name, group, limits); err != nil {
			return err
		}
		_, err := store.SetGroupLimits(ctx, s, db, name, group, limits, nil)
		return err
	})
}

// GetGroupLimits returns, by group, the limits that groups of the named queue have of their own.
func GetGroupLimits(ctx context.Context, db DB, name string) (map[string]GroupLimits, error) {
	return query(ctx, db, "get group limits", func(s store.Schema, db store.DB) (map[string]GroupLimits, error) {
		if err := checkLimits(name, Limits{}); err != nil {
			return nil, err
		}
		return store.GetGroupLimits[GroupLimits](ctx, s, db, name, "")
	})
}

// UpdateGroupLimits is [UpdateLimits] for one group.
func UpdateGroupLimits(ctx context.Context, db DB, name, group string, change func(*GroupLimits)) error {
	return command(ctx, db, "update group limits", func(s store.Schema, db store.DB) error {
		return update(change, func(l GroupLimits) error { return checkGroupLimits(name, group, l) },
			func() (GroupLimits, error) {
				groups, err := store.GetGroupLimits[GroupLimits](ctx, s, db, name, group)
				return groups[group], err
			},
			func(l GroupLimits, old *GroupLimits) (bool, error) {
				return store.SetGroupLimits(ctx, s, db, name, group, l, old)
			})
	})
}

// update reads a value, changes it, and writes it back unless it has changed meanwhile.
func update[T any](change func(*T), check func(T) error, get func() (T, error), set func(T, *T) (bool, error)) error {
	var zero T
	if err := check(zero); err != nil { // the names, before any SQL is sent
		return err
	}
	for {
		old, err := get()
		if err != nil {
			return err
		}
		changed := old
		change(&changed)
		if err := check(changed); err != nil {
			return err
		}
		if done, err := set(changed, &old); done || err != nil {
			return err
		}
	}
}

func checkLimits(name string, l Limits) error {
	return errors.Join(model.CheckName("queue name", name, maxName),
		checkCount("Concurrency", l.Concurrency), checkCount("GroupConcurrency", l.GroupConcurrency),
		checkRate("Rate", l.Rate), checkRate("GroupRate", l.GroupRate))
}

func checkGroupLimits(name, group string, l GroupLimits) error {
	err := errors.Join(checkLimits(name, Limits{Concurrency: l.Concurrency, Rate: l.Rate}), model.CheckName("group", group, maxGroup))
	if l.Weight < 0 || l.Weight > model.MaxWeight {
		err = errors.Join(err, fmt.Errorf("the Weight must be from 0 (the default of 1) to %d, not %d", model.MaxWeight, l.Weight))
	}
	return err
}

func checkCount(field string, n int) error {
	if n < 0 || n > math.MaxInt32 {
		return fmt.Errorf("%s must be from 0 (no limit) to %d, not %d", field, math.MaxInt32, n)
	}
	return nil
}

func checkRate(field string, r Rate) error {
	if r != (Rate{}) && (r.Jobs == 0 || r.Per < time.Millisecond) {
		return fmt.Errorf("%s needs both Jobs and a Per of at least 1ms, not %d per %v", field, r.Jobs, r.Per)
	}
	return checkCount(field+".Jobs", r.Jobs)
}
