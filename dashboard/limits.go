package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

type limitsData struct {
	Fields     url.Values
	Post, Back string
	Groups     []limitedGroup
	AddGroup   string // the address of the form for a group that is not among them
}

// limits is the form that changes a queue's limits. The address that it posts to holds
// the limits that it showed, so that only those that were edited are written.
func (d *dashboard) limits(ctx context.Context, req request) (view, error) {
	if !req.canSteer {
		return view{}, errReadOnly
	}
	name, err := req.name("queue")
	if err != nil {
		return view{}, err
	}
	limits, err := queue.GetLimits(ctx, d.db, name)
	if err != nil {
		return view{}, err
	}
	fields := limitFields(limits)
	data := limitsData{
		Fields: fields, Post: req.post("action", "limit", "shown", fields.Encode()), Back: extend(req.origin(overviewQuery)),
		AddGroup: extend(req.query, "page", "group-limits"),
	}
	data.Groups, err = d.limitedGroups(ctx, req, name)
	return view{Heading: fmt.Sprintf("Limits of queue “%s”", name), Data: data}, err
}

func (d *dashboard) changeLimits(ctx context.Context, req request) (notice, url.Values, error) {
	name, err := req.name("queue")
	if err != nil {
		return notice{}, nil, err
	}
	shownFields, _ := url.ParseQuery(req.query.Get("shown")) // what is malformed was not shown
	shown, err := parseLimits(shownFields)
	if err != nil {
		return notice{}, nil, err
	}
	sent, err := parseLimits(req.form)
	if err != nil {
		return notice{}, nil, err
	}
	var now queue.Limits
	err = queue.UpdateLimits(ctx, d.db, name, func(l *queue.Limits) {
		setIfEdited(&l.Concurrency, shown.Concurrency, sent.Concurrency)
		setIfEdited(&l.GroupConcurrency, shown.GroupConcurrency, sent.GroupConcurrency)
		setIfEdited(&l.Rate, shown.Rate, sent.Rate)
		setIfEdited(&l.GroupRate, shown.GroupRate, sent.GroupRate)
		setIfEdited(&l.Ordered, shown.Ordered, sent.Ordered)
		now = *l
	})
	if err != nil {
		return notice{}, nil, err
	}
	labels := cmp.Or(strings.Join(limitLabels(now), ", "), "none")
	d.Logger.InfoContext(ctx, "dashboard: limit", "queue", name, "limits", labels)
	return newNotice(false, fmt.Sprintf("You set the limits of queue “%s” to: %s.", name, labels)), overviewQuery, nil
}

func setIfEdited[T comparable](limit *T, shown, sent T) {
	if sent != shown {
		*limit = sent
	}
}

// limitFields spells limits as the form does, where a blank means no limit.
func limitFields(l queue.Limits) url.Values {
	fields := with(nil, "concurrency", l.Concurrency, "group-concurrency", l.GroupConcurrency,
		"rate", operator.FormatRate(l.Rate), "group-rate", operator.FormatRate(l.GroupRate))
	for name := range fields {
		if fields.Get(name) == "0" {
			fields.Del(name)
		}
	}
	if l.Ordered {
		fields.Set("ordered", "on")
	}
	return fields
}

func parseLimits(fields url.Values) (queue.Limits, error) {
	l := queue.Limits{Ordered: fields.Has("ordered")}
	text := func(name string) string { return cmp.Or(strings.TrimSpace(fields.Get(name)), "0") }
	for name, limit := range map[string]*int{"concurrency": &l.Concurrency, "group-concurrency": &l.GroupConcurrency} {
		n, err := strconv.ParseUint(text(name), 10, 31)
		if err != nil {
			return l, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a number of jobs. For no limit, leave it blank.", text(name))}
		}
		*limit = int(n)
	}
	for name, limit := range map[string]*queue.Rate{"rate": &l.Rate, "group-rate": &l.GroupRate} {
		rate, err := operator.ParseRate(text(name))
		if err != nil {
			return l, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a rate such as 10/s or 500/15m. For no limit, leave it blank.", text(name))}
		}
		*limit = rate
	}
	return l, nil
}
