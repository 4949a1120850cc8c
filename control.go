package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/steering"
	"github.com/queue/queue/internal/store"
)

var (
	// ErrDuplicate means that a job cannot be retried, because a newer one now holds
	// its unique key or, with [Debounce], has already run with a newer payload.
	ErrDuplicate = errors.New("a newer job has the same unique key")
	// ErrWrongState means that a job's state does not allow the operation.
	ErrWrongState = model.ErrWrongState
)

// Cancel makes sure that a job does not run again. A running job's context ends
// within about a second, with [ErrCancelled]; if its handler returns nil all the
// same, the job is completed. Cancelling twice is harmless, but cancelling a
// completed job is [ErrWrongState].
func Cancel(ctx context.Context, db DB, id int64) error {
	return steer(ctx, db, "cancel", store.CancelJobs, id, func(state State) (bool, error) {
		if state == StateCompleted {
			return true, fmt.Errorf("%w: it has completed", ErrWrongState)
		}
		return state == StateCancelled, nil
	})
}

// Retry makes a failed, cancelled or waiting job ready now. It keeps its errors,
// and gets one more attempt if it had none left. A job that was never released by its
// dependencies waits for them again. A blocked, running or completed job is
// [ErrWrongState]; see also [ErrDuplicate].
func Retry(ctx context.Context, db DB, id int64) error {
	var seen State
	return steer(ctx, db, "retry", store.RetryJobs, id, func(state State) (bool, error) {
		if !steering.Allows(steering.Retry, state) {
			return true, fmt.Errorf("%w: it is %s", ErrWrongState, state)
		}
		// The first time, it may only just have stopped running.
		again := state.Finished() && state == seen
		seen = state
		return again, ErrDuplicate
	})
}

// Delete removes a job for good. A running job is [ErrWrongState].
func Delete(ctx context.Context, db DB, id int64) error {
	return steer(ctx, db, "delete", store.DeleteJobs, id, func(state State) (bool, error) {
		return !steering.Allows(steering.Delete, state), fmt.Errorf("%w: it is %s; cancel it first", ErrWrongState, state)
	})
}

// steer applies an action to one job. If nothing changed, explain is given the
// job's state; where that is no reason, the job moved meanwhile, and steer tries again.
func steer(ctx context.Context, db DB, verb string, action store.Action, id int64, explain func(State) (final bool, err error)) error {
	return command(ctx, db, fmt.Sprintf("%s job %d", verb, id), func(s store.Schema, db store.DB) error {
		for {
			if changed, err := s.SteerIDs(ctx, db, action, []int64{id}); changed > 0 || err != nil {
				return err
			}
			job, err := get(ctx, s, db, id)
			if err != nil {
				return err
			}
			if final, err := explain(job.State); final {
				return err
			}
		}
	})
}

// CancelMany cancels the jobs that match, all or none, and returns how many. Like
// [RetryMany] and [DeleteMany], it skips jobs whose state does not allow the change, and
// refuses an empty filter. For a list of ids, use [CancelIDs].
func CancelMany(ctx context.Context, db DB, filter Filter) (int64, error) {
	return steerMany(ctx, db, "cancel", store.CancelJobs, steering.Cancel, filter)
}

// RetryMany is [Retry] for the jobs that match. It takes failed jobs only, unless
// the filter names states. See [CancelMany].
func RetryMany(ctx context.Context, db DB, filter Filter) (int64, error) {
	return steerMany(ctx, db, "retry", store.RetryJobs, steering.Retry, filter)
}

// DeleteMany is [Delete] for the jobs that match. See [CancelMany].
func DeleteMany(ctx context.Context, db DB, filter Filter) (int64, error) {
	return steerMany(ctx, db, "delete", store.DeleteJobs, steering.Delete, filter)
}

func steerMany(ctx context.Context, db DB, verb string, action store.Action, rule steering.Rule, filter Filter) (int64, error) {
	f := model.Filter(filter)
	return query(ctx, db, verb+" many", func(s store.Schema, db store.DB) (int64, error) {
		if err := f.Check(); err != nil {
			return 0, err
		}
		if f.MatchesAll() {
			return 0, errors.New("the filter is empty, which would match every job; to mean that, name the states")
		}
		if f.States = steering.States(rule, f.States); len(f.States) == 0 {
			return 0, nil
		}
		return s.Steer(ctx, db, action, f)
	})
}

// CancelIDs cancels the jobs with these ids, all or none, and returns how many. Like
// [RetryIDs] and [DeleteIDs], it skips unknown ids and jobs whose state does not allow the
// change. Given no ids, it changes nothing.
func CancelIDs(ctx context.Context, db DB, ids []int64) (int64, error) {
	return steerIDs(ctx, db, "cancel", store.CancelJobs, ids)
}

// RetryIDs is [Retry] for the jobs with these ids. Unlike [RetryMany], it also takes those
// that are cancelled or not yet due. See [CancelIDs].
func RetryIDs(ctx context.Context, db DB, ids []int64) (int64, error) {
	return steerIDs(ctx, db, "retry", store.RetryJobs, ids)
}

// DeleteIDs is [Delete] for the jobs with these ids. See [CancelIDs].
func DeleteIDs(ctx context.Context, db DB, ids []int64) (int64, error) {
	return steerIDs(ctx, db, "delete", store.DeleteJobs, ids)
}

func steerIDs(ctx context.Context, db DB, verb string, action store.Action, ids []int64) (int64, error) {
	return query(ctx, db, verb+" by id", func(s store.Schema, db store.DB) (int64, error) {
		if len(ids) == 0 {
			return 0, nil
		}
		return s.SteerIDs(ctx, db, action, ids)
	})
}

// Pause stops every pool and pull from starting jobs of a queue. Running jobs
// finish, and inserts go on.
func Pause(ctx context.Context, db DB, name string) error {
	return setPaused(ctx, db, "pause", name, true)
}

// Resume undoes [Pause].
func Resume(ctx context.Context, db DB, name string) error {
	return setPaused(ctx, db, "resume", name, false)
}

func setPaused(ctx context.Context, db DB, verb, name string, paused bool) error {
	return command(ctx, db, verb, func(s store.Schema, db store.DB) error {
		if err := model.CheckName("queue name", name, maxName); err != nil {
			return err
		}
		return s.SetPaused(ctx, db, name, paused)
	})
}

// SetAlert makes the queue insert p whenever a job fails for good, even through a crash.
// The alert commits together with the failure, and its AlertFor is the failed job's id. So
// that alerts cannot loop, none is raised by an alert's own job, or by a job that the
// alert's handler inserts.
//
// There is one alert for the schema, stored until [DeleteAlert]. It cannot have a unique
// key.
func SetAlert(ctx context.Context, db DB, p Payload, opts ...InsertOption) error {
	return command(ctx, db, "set alert", func(s store.Schema, db store.DB) error {
		job, err := prepareTemplate(p, opts)
		if err != nil {
			return err
		}
		if job.KeyMode != "" {
			return errors.New("an alert cannot have a unique key, since each failure gets its own")
		}
		return s.SetAlert(ctx, db, job)
	})
}

// DeleteAlert undoes [SetAlert].
func DeleteAlert(ctx context.Context, db DB) error {
	return command(ctx, db, "delete alert", func(s store.Schema, db store.DB) error { return s.DeleteAlert(ctx, db) })
}
