package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/queue/queue"
)

// ErrMoreThanCounted refuses a change that would take more jobs than its confirmation showed.
var ErrMoreThanCounted = errors.New("more jobs match now than were counted, so nothing was changed")

// Outcome says what an action changed, and what it did not.
type Outcome struct {
	Changed int64 `json:"changed"`
	// Stopping is how many of the changed jobs were running, and so could only be told to stop.
	Stopping int64 `json:"stopping,omitzero"`
	// Duplicates were not retried, because a newer job has their unique key.
	Duplicates int64 `json:"duplicates,omitzero"`
	// Moved were counted for a confirmation, but had changed or gone before it was given.
	Moved int64 `json:"moved,omitzero"`
	// Refused are the jobs, of those given by id, that could not be changed.
	Refused []Refusal `json:"-"`
}

// Refusal is why one job was not changed.
type Refusal struct {
	ID    int64
	State queue.State // "" if there is no such job
	Err   error       // ErrNotFound, ErrWrongState or ErrDuplicate
}

// Reason completes a sentence such as "Job 7 was not retried, because …".
func (r Refusal) Reason() string {
	switch {
	case errors.Is(r.Err, queue.ErrDuplicate):
		return "a newer job has the same unique key"
	case r.State == "":
		return "it no longer exists"
	}
	return "it is " + string(r.State)
}

// ApplyToEach changes jobs one by one, and goes on past those that refuse. With an
// error, it also returns what it had done until then.
func (a Action) ApplyToEach(ctx context.Context, db queue.DB, ids []int64) (o Outcome, err error) {
	for _, id := range ids {
		err := a.one(ctx, db, id)
		switch {
		case err == nil:
			o.Changed++
			if a.Name == Cancel.Name && slices.Contains([]queue.State{queue.StateRunning, queue.StateCompleted}, stateOf(ctx, db, id)) {
				o.Stopping++
			}
		case errors.Is(err, queue.ErrNotFound), errors.Is(err, queue.ErrWrongState), errors.Is(err, queue.ErrDuplicate):
			o.Refused = append(o.Refused, Refusal{id, stateOf(ctx, db, id), err})
		default:
			return o, err
		}
	}
	return o, nil
}

// stateOf is "" for a job that cannot be read. It only helps to word a change that is already made.
func stateOf(ctx context.Context, db queue.DB, id int64) queue.State {
	job, err := queue.Get(ctx, db, id)
	if err != nil {
		return ""
	}
	return job.State
}

// ApplyToAll changes the jobs that match, all or none. After a confirmation, the filter
// must come from [Until], and counted is the exact number that was shown. Otherwise it is 0.
func (a Action) ApplyToAll(ctx context.Context, db queue.DB, filter queue.Filter, counted int64) (o Outcome, err error) {
	filter.States = a.States(filter.States)
	if counted > 0 {
		// The filter's bound is a time, which a transaction that was open during the count can slip under.
		if now, err := queue.Count(ctx, db, filter); err != nil || now > counted {
			return Outcome{}, cmp.Or(err, ErrMoreThanCounted)
		}
	}
	if a.Name == Cancel.Name {
		if o.Stopping, err = queue.Count(ctx, db, narrow(filter, queue.StateRunning)); err != nil {
			return Outcome{}, err
		}
	}
	began, err := Now(ctx, db)
	if err != nil {
		return Outcome{}, err
	}
	if o.Changed, err = a.many(ctx, db, filter); err != nil {
		return Outcome{}, err
	}
	o.Stopping = min(o.Stopping, o.Changed)
	if a.Name == Retry.Name {
		// A job that was retried no longer matches, and only its key keeps a finished job from being
		// retried. The change is made, so a failure to count these must not be reported as its failure.
		left := narrow(filter, queue.StateFailed, queue.StateCancelled)
		left.FinishedBefore = cmp.Or(left.FinishedBefore, began)
		o.Duplicates, _ = queue.Count(ctx, db, left)
	}
	o.Moved = max(counted-o.Changed-o.Duplicates, 0)
	return o, nil
}

// narrow keeps those of the filter's states that are among these.
func narrow(f queue.Filter, states ...queue.State) queue.Filter {
	f.States = slices.DeleteFunc(states, func(s queue.State) bool { return !slices.Contains(f.States, s) })
	return f
}

// Complete reports whether every job that was meant has been changed for certain.
func (o Outcome) Complete() bool { return o.Stopping+o.Duplicates+o.Moved == 0 && len(o.Refused) == 0 }

// Describe words an outcome, but for its Refused, in sentences.
func (a Action) Describe(o Outcome) (sentences []string) {
	add := func(format string, n int64, noun string) {
		sentences = append(sentences, fmt.Sprintf(format, Count(n, noun)))
	}
	if o.Changed > o.Stopping || o.Stopping == 0 {
		add(a.Past+" %s.", o.Changed-o.Stopping, "job")
	}
	if o.Stopping > 0 {
		add("Told %s to stop. A job whose handler succeeds all the same is completed, not cancelled.", o.Stopping, "running job")
	}
	if o.Duplicates > 0 {
		add("Left %s alone, because a newer job has the same unique key.", o.Duplicates, "job")
	}
	if o.Moved > 0 {
		add("Left %s alone that had changed or gone since the count.", o.Moved, "job")
	}
	return sentences
}
