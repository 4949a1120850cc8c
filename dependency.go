package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

const (
	maxDependencies  = 1_000_000 // added by one call
	maxFollowUpDepth = 8
)

// Dependencies counts the jobs that a job waits for: all of them, and those that have
// completed, failed or been cancelled.
type Dependencies = struct {
	Total     int `json:"total"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// After keeps the job in [StateBlocked] until the jobs with these ids have completed. If
// one of them fails, the job stays blocked, since the failed one can be retried. If one is
// cancelled, expires or is deleted before it has completed, the job is cancelled too.
//
// An id that does not exist is [ErrNotFound]. Several After and [AfterEnd] options add up.
// Until the insert commits, the jobs that it names cannot start or end, so keep its
// transaction short.
func After(ids ...int64) InsertOption {
	return func(o *insertOptions) { o.extras.After = addIDs(o.extras.After, ids) }
}

// AfterEnd is like [After], but any end will do: completed, failed or cancelled.
func AfterEnd(ids ...int64) InsertOption {
	return func(o *insertOptions) { o.extras.AfterEnd = addIDs(o.extras.AfterEnd, ids) }
}

// addIDs never returns nil, which would mean that the option was not given. It may be called for
// each job of a batch, so it shares the list if it can.
func addIDs(have, ids []int64) []int64 {
	if len(have) == 0 && ids != nil {
		return ids
	}
	return append(append(make([]int64, 0, len(have)+len(ids)), have...), ids...)
}

// Before makes the blocked job with this id wait for the new job too. The blocked job must
// still be waiting for other jobs; otherwise the insert returns [ErrWrongState]. If it was
// inserted with [AfterEnd], any end of the new job will do. If the insert is a duplicate,
// Before has no effect.
func Before(id int64) InsertOption { return func(o *insertOptions) { o.extras.Before = &id } }

// OnFailure has p inserted if the job fails for good or expires, in the same transaction. It is an
// ordinary job, with the failed job's metadata, and its FollowUpFor is the failed job's id. Give it
// options with [With]; it cannot have a unique key, dependencies or [RunAt]. A job that is cancelled
// gets no follow-up, and one that is retried and fails again gets another.
func OnFailure(p Payload) InsertOption { return func(o *insertOptions) { o.onFailure = &p } }

// IDs returns the ids of inserted jobs, for [After], [AfterEnd] or [Join].
func IDs(inserted []Inserted) []int64 {
	ids := make([]int64, len(inserted))
	for i, in := range inserted {
		ids[i] = in.ID
	}
	return ids
}

func (pr *preparer) prepareFollowUp(p *Payload) (*model.StoredJob, error) {
	if p == nil {
		return nil, nil
	}
	if pr.depth == maxFollowUpDepth { // as when a type's Options name the type itself
		return nil, fmt.Errorf("follow-ups can be nested %d deep", maxFollowUpDepth)
	}
	job, err := (&preparer{depth: pr.depth + 1}).prepare(*p)
	if err != nil {
		return nil, err
	}
	if job.KeyMode != "" {
		return nil, errors.New("a follow-up cannot have a unique key, since each failure gets its own")
	}
	return &model.StoredJob{Spec: job.Spec, Payload: string(job.Payload)}, checkTemplate(job.Spec)
}

func checkDependencyCount(jobs []model.NewJob) error {
	total := 0
	for _, job := range jobs {
		total += len(job.After) + len(job.AfterEnd)
	}
	if total > maxDependencies {
		return fmt.Errorf("one call can add %d dependencies, not %d; have the jobs wait for one job that waits for the rest", maxDependencies, total)
	}
	return nil
}

// locateBadDependency turns an error about an id in After, AfterEnd or Before into a [BatchError]
// for the first of the jobs that gave that id. It returns any other error as it is.
func locateBadDependency(jobs []model.NewJob, err error) error {
	bad, ok := errors.AsType[*store.JobError](err)
	if !ok {
		return err
	}
	missing := errors.Is(err, ErrNotFound) // otherwise its state is wrong, which matters only to Before
	for i, job := range jobs {
		waitsForIt := slices.Contains(job.After, bad.ID) || slices.Contains(job.AfterEnd, bad.ID)
		if missing && waitsForIt || job.Before != nil && *job.Before == bad.ID {
			return &BatchError{Index: i, Kind: job.Kind, Err: err}
		}
	}
	return err
}
