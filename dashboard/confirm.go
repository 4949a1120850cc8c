package dashboard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// countTime is how long a confirmation waits for an exact count of a large table.
const countTime = 300 * time.Millisecond

type confirmData struct {
	selection
	Action     action
	Job        *queue.Info // nil for a selection
	Note       string
	Post, Back string // Post is "" when there is nothing to do
}

func (d *dashboard) confirm(ctx context.Context, req request) (view, error) {
	if !req.canSteer {
		return view{}, errReadOnly
	}
	a, err := actionNamed(req.query.Get("action"))
	if err != nil {
		return view{}, err
	}
	data, what := confirmData{Action: a}, ""
	if req.query.Has("id") {
		if data.Job, err = d.getJob(ctx, req); err != nil {
			return view{}, err
		}
		what = fmt.Sprint("job ", data.Job.ID)
		data.Post, data.Back = link("action", a.Name, "id", data.Job.ID), link("page", "job", "id", data.Job.ID)
	} else if what, err = d.confirmMany(ctx, req, &data); err != nil {
		return view{}, err
	}
	v := view{Heading: capitalize(a.Name) + " " + what + "?", Section: "jobs", Data: data}
	if data.Post == "" {
		v.Heading = "Nothing to " + a.Name
	}
	return v, nil
}

// confirmMany fills in data for a selection, and says how many jobs it holds.
func (d *dashboard) confirmMany(ctx context.Context, req request, data *confirmData) (what string, err error) {
	if data.selection, err = parseTarget(req.query); err != nil {
		return "", err
	}
	filter, err := data.Action.filter(data.selection)
	if err != nil {
		return "", err
	}
	stats, _, err := d.reads.stats.get(ctx)
	if err != nil {
		return "", err
	}
	data.Back = returnTo(req, data.selection)
	data.Post = data.Link("action", data.Action.Name, "until", req.now.UTC().Format(time.RFC3339Nano), "from", req.query.Get("from"))

	counting := ctx
	if slices.ContainsFunc(stats, func(q queue.QueueStats) bool { return len(q.Estimated) > 0 }) {
		var cancel context.CancelFunc
		counting, cancel = context.WithDeadline(ctx, req.began.Add(countTime))
		defer cancel()
	}
	n, err := queue.Count(counting, d.db, operator.Until(filter, req.now))
	if err == nil || counting.Err() == nil {
		if n == 0 {
			data.Post = ""
		}
		return operator.Count(n, "job"), err
	}

	most := amount{Estimated: true}
	for _, c := range countStates(stats, data.Queue, filter.States...) {
		most.add(c.Count)
	}
	data.Note = "There are too many jobs to count these quickly, so the number is an estimate."
	if data.beyondStats() {
		return "up to " + most.String() + " jobs", nil
	}
	return most.String() + " jobs", nil
}
