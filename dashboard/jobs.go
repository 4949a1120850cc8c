package dashboard

import (
	"cmp"
	"context"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

const (
	pageSize = 50
	// searchTime is how long a page goes on looking for enough matches, and
	// longerSearchTime how long once the viewer has asked it to keep searching.
	searchTime       = 200 * time.Millisecond
	longerSearchTime = 5 * time.Second
)

type jobsData struct {
	selection
	Tabs    []stateCount
	Counted bool // whether the tabs' counts describe the selection
	Matches matches
	Queues  []queue.QueueStats
	WithID  *queue.Info // the job whose id was searched for
	Jobs    []jobRow
	Actions []action
	Later   bool // than the first page
	Next    int64
	Reached time.Time // when the job Next was inserted
	Short   bool      // the search stopped before the page was full
}

type jobRow struct {
	*queue.Info
	Payload, LastError operator.Excerpt
}

func (d *dashboard) jobs(ctx context.Context, req request) (_ view, err error) {
	data := jobsData{Later: req.query.Has("before")}
	if req.query.Has("q") {
		data.selection, data.WithID, err = d.search(ctx, req.query.Get("q"))
	} else {
		data.selection, err = parseSelection(req.query)
	}
	if err == nil && data.Later {
		data.Next, err = parseID(req.query.Get("before"))
	}
	if err != nil {
		return view{}, err
	}
	s := data.selection
	data.Counted = !s.beyondStats()

	if data.Queues, _, err = d.reads.stats.get(ctx); err != nil {
		return view{}, err
	}
	data.Tabs = countStates(data.Queues, s.Queue, columns...)
	if err := d.listJobs(ctx, req, &data); err != nil {
		return view{}, err
	}
	switch {
	case len(data.Jobs) == 0, !data.Later && data.Next == 0: // there is nothing to count, or the page has them all
		data.Matches.N = int64(len(data.Jobs))
	case data.Counted:
		data.Matches.amount = total(data.Tabs, unlessEmpty(s.State))
	default:
		if data.Matches, err = d.count(ctx, req, s, s.filter()); err != nil {
			return view{}, err
		}
	}
	if len(data.Jobs) > 0 {
		data.Actions = actionsFor(s.State)
	}
	return view{Heading: "Jobs", Section: "jobs", Data: data}, nil
}

// listJobs fills in the page of jobs that starts at data.Next.
func (d *dashboard) listJobs(ctx context.Context, req request, data *jobsData) error {
	patience := searchTime
	if req.query.Has("longer") {
		patience = longerSearchTime
	}
	listing, err := operator.FillPage(ctx, d.db, data.filter(), queue.Page{Before: data.Next, Limit: pageSize}, func(found []*queue.Info) bool {
		// A page that a listing cut short for its bytes must not grow by another such listing.
		bytes := 0
		for _, job := range found {
			bytes += len(job.RawPayload)
		}
		return bytes > 1<<20 || time.Since(req.began) > patience
	})
	matcher := operator.NewMatcher(data.Text)
	for _, job := range listing.Jobs {
		failure := cmp.Or(matcher.InErrors(job), matcher.Excerpt(lastError(job)))
		data.Jobs = append(data.Jobs, jobRow{job, matcher.Excerpt(string(job.RawPayload)), failure})
	}
	data.Next, data.Reached, data.Short = listing.Next, listing.Reached, listing.Next != 0 && len(listing.Jobs) < pageSize
	return err
}
