package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/queue/queue/internal/store"
)

// ErrNotFound means that there is no such job or schedule. A finished job is gone
// once its retention is over.
var ErrNotFound = errors.New("not found")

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
		for before := int64(math.MaxInt64); before != 0; {
			listing, err := list(ctx, s, db, store.Filter{IDs: ids}, before, len(ids))
			if err != nil {
				return nil, err
			}
			for _, job := range listing.Jobs {
				found[job.ID] = job
			}
			before = listing.Next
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
	if err != nil {
		return nil, err
	}
	return infoOf(job)
}

func infoOf(job *store.Job) (*Info, error) {
	if job == nil {
		return nil, ErrNotFound
	}
	info := new(Info)
	return info, info.load(job)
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
	// that have none.
	Errors []string
	// CreatedBefore matches jobs inserted before this time.
	CreatedBefore time.Time
	// FinishedBefore matches jobs that completed, failed or were cancelled before it.
	FinishedBefore time.Time
}

func (f Filter) stored() (store.Filter, error) {
	out := store.Filter{
		Kinds: f.Kinds, Queues: f.Queues, Groups: f.Groups, Errors: f.Errors,
		CreatedBefore: f.CreatedBefore, FinishedBefore: f.FinishedBefore,
	}
	if f.States != nil {
		out.States = []string{}
	}
	for _, state := range f.States {
		if !slices.Contains(States(), state) {
			return out, fmt.Errorf("%.40q is not a state; use one of %v", state, States())
		}
		out.States = append(out.States, string(state))
	}
	for _, name := range slices.Concat(f.Kinds, f.Queues, f.Groups, f.Errors) {
		if !store.Storable(name) {
			return out, fmt.Errorf("the filter's %.40q holds NUL or invalid UTF-8", name)
		}
	}
	return out, nil
}

// Count returns exactly how many jobs match. It reads them all to do so.
func Count(ctx context.Context, db DB, filter Filter) (int64, error) {
	return query(ctx, db, "count", func(s store.Schema, db store.DB) (int64, error) {
		f, err := filter.stored()
		if err != nil {
			return 0, err
		}
		return s.Count(ctx, db, f)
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
		f, err := filter.stored()
		if err != nil {
			return Listing{}, err
		}
		if page.Limit < 0 || page.Limit > 10_000 {
			return Listing{}, fmt.Errorf("the page's Limit must be from 1 to 10000, not %d", page.Limit)
		}
		return list(ctx, s, db, f, cmp.Or(page.Before, math.MaxInt64), cmp.Or(page.Limit, 100))
	})
}

func list(ctx context.Context, s store.Schema, db store.DB, f store.Filter, before int64, limit int) (Listing, error) {
	found, err := s.List(ctx, db, f, before, limit)
	out := Listing{Jobs: make([]*Info, len(found.Jobs)), Next: found.Next}
	for i := range found.Jobs {
		out.Jobs[i] = new(Info)
		err = cmp.Or(err, out.Jobs[i].load(&found.Jobs[i]))
	}
	return out, err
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
