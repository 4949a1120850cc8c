package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// ErrNotFound means that there is no such job, schedule or subscription. A finished
// job is gone once its retention is over.
var ErrNotFound = model.ErrNotFound

// Get returns a job.
func Get(ctx context.Context, db DB, id int64) (*Info, error) {
	return query(ctx, db, fmt.Sprintf("get job %d", id), func(s store.Schema, db store.DB) (*Info, error) {
		return get(ctx, s, db, id)
	})
}

// GetIDs returns the jobs with these ids, each once, in the order of the ids. It
// leaves out unknown ids. Given no ids, it returns no jobs.
func GetIDs(ctx context.Context, db DB, ids []int64) ([]*Info, error) {
	return query(ctx, db, "get by id", func(s store.Schema, db store.DB) ([]*Info, error) {
		if len(ids) == 0 {
			return nil, nil
		}
		// A reply is bounded in bytes, so large jobs can take several.
		found := make(map[int64]*Info, len(ids))
		for left := slices.Clone(ids); len(left) > 0; {
			page, err := s.GetIDs(ctx, db, left)
			if err != nil {
				return nil, err
			}
			for _, job := range page.Jobs {
				found[job.ID] = (*Info)(job.Info())
			}
			left = slices.DeleteFunc(left, func(id int64) bool { return page.Next == 0 || id >= page.Next })
		}
		jobs := make([]*Info, 0, len(found))
		for _, id := range ids {
			if job, ok := found[id]; ok {
				jobs = append(jobs, job)
				delete(found, id)
			}
		}
		return jobs, nil
	})
}

func get(ctx context.Context, s store.Schema, db store.DB, id int64) (*Info, error) {
	job, err := s.Get(ctx, db, id)
	if job == nil {
		return nil, cmp.Or(err, ErrNotFound)
	}
	return (*Info)(job.Info()), err
}

// Filter chooses jobs: those that match every field that is set, and any one
// value in it. The zero Filter matches all; a slice that is empty but not nil
// matches none.
//
// To choose jobs by id, use [GetIDs], [CancelIDs], [RetryIDs] or [DeleteIDs].
type Filter struct {
	States []State
	Kinds  []string
	Queues []string
	Groups []string // "" matches jobs with no group
	// Errors matches jobs by the whole message of their latest error, and "" those
	// that have none. It also takes the Error of a [FailureGroup], in which
	// <*> stands for an id, a number or an address.
	Errors []string

	// Tag matches the jobs that have this tag, and Schedule those that this schedule inserted.
	Tag      string
	Schedule string
	// DependenciesOf matches the jobs that the job with this id waits for, or last
	// waited for. DependantsOf matches the jobs that wait, or waited, for it.
	DependenciesOf int64
	DependantsOf   int64

	// PayloadContains matches jobs whose payload, as JSON, contains this text, and
	// ErrorContains those with an error whose message does. Contains matches jobs that have
	// it in either. No character is special, and the case of ASCII letters is ignored.
	PayloadContains string
	ErrorContains   string
	Contains        string

	// CreatedAfter and CreatedBefore match jobs inserted at or after, and before, these times.
	CreatedAfter  time.Time
	CreatedBefore time.Time
	// FinishedAfter and FinishedBefore do the same for when a job completed, failed or was cancelled.
	FinishedAfter  time.Time
	FinishedBefore time.Time
	// UnchangedSince matches jobs that have been in their present state since before this
	// time, by the database's clock, and have not been retried or cancelled since. A filter
	// that has it stops gaining jobs at that time, so a change that someone confirms later
	// takes only jobs that were counted. The exception is a job whose transaction was
	// still open when the others were counted.
	UnchangedSince time.Time
}

// Count returns exactly how many jobs match. It reads them all to do so.
func Count(ctx context.Context, db DB, filter Filter) (int64, error) {
	return query(ctx, db, "count", func(s store.Schema, db store.DB) (int64, error) {
		if err := model.Filter(filter).Check(); err != nil {
			return 0, err
		}
		return s.Count(ctx, db, model.Filter(filter))
	})
}

// Page chooses a page of a [List]. The zero Page is the first.
type Page struct {
	// Before is the previous page's [Listing.Next].
	Before int64
	// Limit is the most jobs to return, up to 10,000. The default is 100.
	Limit int
}

// Listing is one page of jobs. It can be short, or empty, and not the last.
type Listing struct {
	Jobs []*Info `json:"jobs"`
	// Next is the [Page.Before] of the next page, or 0 if there is none.
	Next int64 `json:"next,omitzero"`
	// Reached says how far the search has got: the jobs that are left were inserted
	// before about this time. It is zero if there is no next page.
	Reached time.Time `json:"reached,omitzero"`
}

// List returns the jobs that match, newest first. Pages go by id, so no job is
// skipped or repeated as others come and go.
//
// One call searches a bounded number of jobs and bytes, however few match. To find
// every match, go on until [Listing.Next] is 0, or use [ListAll].
func List(ctx context.Context, db DB, filter Filter, page Page) (Listing, error) {
	return query(ctx, db, "list", func(s store.Schema, db store.DB) (Listing, error) {
		if err := model.Filter(filter).Check(); err != nil {
			return Listing{}, err
		}
		if page.Limit < 0 || page.Limit > 10_000 {
			return Listing{}, fmt.Errorf("the page's Limit must be from 1 to 10000, not %d", page.Limit)
		}
		reply, err := s.List(ctx, db, model.Filter(filter), cmp.Or(page.Before, math.MaxInt64), cmp.Or(page.Limit, 100))
		jobs := make([]*Info, len(reply.Jobs))
		for i, job := range reply.Jobs {
			jobs[i] = (*Info)(job.Info())
		}
		return Listing{Jobs: jobs, Next: reply.Next, Reached: reply.Reached}, err
	})
}

// ListAll yields every job that matches, newest first. If a query fails, it yields
// the error with a nil job, and ends.
//
// It reads a page of [List] at a time and leaves no query open in between, so the
// loop's body may use db and change the jobs.
func ListAll(ctx context.Context, db DB, filter Filter) iter.Seq2[*Info, error] {
	return func(yield func(*Info, error) bool) {
		for page := (Page{Limit: 500}); ; {
			listing, err := List(ctx, db, filter, page)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, job := range listing.Jobs {
				if !yield(job, nil) {
					return
				}
			}
			if page.Before = listing.Next; page.Before == 0 {
				return
			}
		}
	}
}

// StepInfo describes a step that a job has stored: a [Step] or [StepTx] that has
// finished, or a [Sleep], [Await] or [Join] that has begun.
type StepInfo struct {
	Name      string    `json:"name"`
	StartedAt time.Time `json:"started_at"`
	// FinishedAt is zero while the job still waits in this step.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Result is what the step's function returned, or the value of the signal that came.
	Result json.RawMessage `json:"result,omitzero"`
	// Awaits is "time" for a Sleep, "signal" for an Await, "jobs" for a Join, and otherwise empty.
	Awaits string `json:"awaits,omitzero"`
	Signal string `json:"signal,omitzero"`
	// Deadline is when a Sleep ends or an Await times out.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Steps returns a job's steps, in the order in which they began.
func Steps(ctx context.Context, db DB, id int64) ([]StepInfo, error) {
	return query(ctx, db, fmt.Sprintf("list the steps of job %d", id), func(s store.Schema, db store.DB) ([]StepInfo, error) {
		stored, err := s.ListSteps(ctx, db, id)
		if err != nil || stored == nil {
			return nil, cmp.Or(err, ErrNotFound)
		}
		steps := make([]StepInfo, len(stored))
		for i, step := range stored {
			steps[i] = StepInfo{
				Name: step.Name, StartedAt: step.StartedAt, FinishedAt: step.FinishedAt, Result: step.Result(),
				Awaits: string(step.Awaits), Signal: step.Signal, Deadline: step.Deadline,
			}
		}
		return steps, nil
	})
}
