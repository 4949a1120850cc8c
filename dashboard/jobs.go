package dashboard

import (
	"context"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

const (
	pageSize = 50
	// searchTime is how long a page goes on looking for enough matches.
	searchTime = 200 * time.Millisecond
)

type jobsData struct {
	selection
	Tabs    []stateCount
	Counted bool // whether the tabs' counts describe the selection
	Queues  []queue.QueueStats
	Jobs    []*queue.Info
	Actions []action
	Later   bool // than the first page
	Next    int64
	Short   bool // the search stopped before the page was full
}

func (d *dashboard) jobs(ctx context.Context, req request) (view, error) {
	s, err := parseSelection(req.query)
	if err != nil {
		return view{}, err
	}
	data := jobsData{selection: s, Counted: !s.beyondStats(), Later: req.query.Has("before")}
	if data.Later {
		if data.Next, err = parseID(req.query.Get("before")); err != nil {
			return view{}, err
		}
	}
	if data.Queues, _, err = d.reads.stats.get(ctx); err != nil {
		return view{}, err
	}
	data.Tabs = countStates(data.Queues, s.Queue, columns...)

	listing, err := operator.FillPage(ctx, d.db, s.filter(), queue.Page{Before: data.Next, Limit: pageSize}, func(found []*queue.Info) bool {
		// A page that a listing cut short for its bytes must not grow by another such listing.
		bytes := 0
		for _, job := range found {
			bytes += len(job.RawPayload)
		}
		return bytes > 1<<20 || time.Since(req.began) > searchTime
	})
	if err != nil {
		return view{}, err
	}
	data.Jobs, data.Next = listing.Jobs, listing.Next
	data.Short = data.Next != 0 && len(data.Jobs) < pageSize
	if !s.IsEmpty() && len(data.Jobs) > 0 {
		data.Actions = actionsFor(s.State)
	}
	return view{Heading: "Jobs", Section: "jobs", Data: data}, nil
}
