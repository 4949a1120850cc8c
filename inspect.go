package queue

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// ErrNotFound means that there is no such job or schedule. A finished job is gone
// once its retention is over.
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
			jobs, next, err := s.GetIDs(ctx, db, left)
			if err != nil {
				return nil, err
			}
			for _, job := range jobs {
				found[job.ID] = job
			}
			left = slices.DeleteFunc(left, func(id int64) bool { return next == 0 || id >= next })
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
	if err == nil && job == nil {
		err = ErrNotFound
	}
	return job, err
}

// Filter chooses jobs by their States, Kinds, Queues, Groups, Errors, CreatedBefore and
// FinishedBefore; see [model.Filter]. A job must match every field that is set. The zero
// Filter matches all, and a slice that is empty but not nil matches none.
//
// To choose jobs by id, use [GetIDs], [CancelIDs], [RetryIDs] or [DeleteIDs].
type Filter = model.Filter

// Count returns exactly how many jobs match. It reads them all to do so.
func Count(ctx context.Context, db DB, filter Filter) (int64, error) {
	return query(ctx, db, "count", func(s store.Schema, db store.DB) (int64, error) {
		if err := model.CheckFilter(filter); err != nil {
			return 0, err
		}
		return s.Count(ctx, db, filter)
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
}

// List returns the jobs that match, newest first. Pages go by id, so no job is
// skipped or repeated as others come and go.
//
// One call searches a bounded number of jobs, however few of them match. To find
// every match, go on until [Listing.Next] is 0, or use [ListAll].
func List(ctx context.Context, db DB, filter Filter, page Page) (Listing, error) {
	return query(ctx, db, "list", func(s store.Schema, db store.DB) (Listing, error) {
		if err := model.CheckFilter(filter); err != nil {
			return Listing{}, err
		}
		if page.Limit < 0 || page.Limit > 10_000 {
			return Listing{}, fmt.Errorf("the page's Limit must be from 1 to 10000, not %d", page.Limit)
		}
		jobs, next, err := s.List(ctx, db, filter, cmp.Or(page.Before, math.MaxInt64), cmp.Or(page.Limit, 100))
		return Listing{jobs, next}, err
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
