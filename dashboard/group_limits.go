package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
)

// limitedGroup is a group that has limits of its own, with the address of their form.
type limitedGroup struct{ Name, Labels, Link string }

func (d *dashboard) limitedGroups(ctx context.Context, req request, name string) (groups []limitedGroup, err error) {
	limits, err := queue.GetGroupLimits(ctx, d.db, name)
	for _, group := range slices.Sorted(maps.Keys(limits)) {
		groups = append(groups, limitedGroup{group, groupLimitLabels(limits[group]), extend(req.query, "page", "group-limits", "group", group)})
	}
	return groups, err
}

type groupLimitsData struct {
	Group      string // "" if the form asks for it
	Fields     url.Values
	Post, Back string
}

// groupLimits is like the form for a queue's limits, but for one of its groups.
func (d *dashboard) groupLimits(ctx context.Context, req request) (view, error) {
	if !req.canSteer {
		return view{}, errReadOnly
	}
	name, err := req.name("queue")
	if err != nil {
		return view{}, err
	}
	group, heading := req.query.Get("group"), fmt.Sprintf("Limits of a group in queue “%s”", name)
	if group != "" {
		heading = fmt.Sprintf("Limits of group “%s” in queue “%s”", group, name)
	}
	groups, err := queue.GetGroupLimits(ctx, d.db, name)
	l := groups[group]
	fields := limitFields(queue.Limits{Concurrency: l.Concurrency, Rate: l.Rate})
	if l.Weight > 0 {
		fields.Set("weight", strconv.Itoa(l.Weight))
	}
	data := groupLimitsData{group, fields, req.post("action", "limit-group", "shown", fields.Encode()), extend(req.origin(overviewQuery))}
	return view{Heading: heading, Data: data}, err
}

func (d *dashboard) changeGroupLimits(ctx context.Context, req request) (notice, url.Values, error) {
	if !req.query.Has("group") {
		req.query = with(req.query, "group", strings.TrimSpace(req.form.Get("group")))
	}
	name, queueErr := req.name("queue")
	group, groupErr := req.name("group")
	shownFields, _ := url.ParseQuery(req.query.Get("shown")) // what is malformed was not shown
	shown, shownErr := parseGroupLimits(shownFields)
	sent, sentErr := parseGroupLimits(req.form)
	if err := cmp.Or(queueErr, groupErr, shownErr, sentErr); err != nil {
		return notice{}, nil, err
	}
	var labels string
	err := queue.UpdateGroupLimits(ctx, d.db, name, group, func(l *queue.GroupLimits) {
		setIfEdited(&l.Concurrency, shown.Concurrency, sent.Concurrency)
		setIfEdited(&l.Rate, shown.Rate, sent.Rate)
		setIfEdited(&l.Weight, shown.Weight, sent.Weight)
		labels = groupLimitLabels(*l)
	})
	if err != nil {
		return notice{}, nil, err
	}
	d.Logger.InfoContext(ctx, "dashboard: limit", "queue", name, "group", group, "limits", labels)
	return newNotice(false, fmt.Sprintf("You set the limits of group “%s” in queue “%s” to: %s.", group, name, labels)), overviewQuery, nil
}

func parseGroupLimits(fields url.Values) (queue.GroupLimits, error) {
	text := cmp.Or(strings.TrimSpace(fields.Get("weight")), "0")
	weight, err := strconv.Atoi(text)
	if err != nil || weight < 0 || weight > model.MaxWeight {
		return queue.GroupLimits{}, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a weight from 1 to %d.", text, model.MaxWeight)}
	}
	l, err := parseLimits(fields)
	return queue.GroupLimits{Concurrency: l.Concurrency, Rate: l.Rate, Weight: weight}, err
}

func groupLimitLabels(l queue.GroupLimits) string {
	labels := limitLabels(queue.Limits{Concurrency: l.Concurrency, Rate: l.Rate})
	if l.Weight > 0 {
		labels = append(labels, fmt.Sprint("weight ", l.Weight))
	}
	return cmp.Or(strings.Join(labels, ", "), "none of its own")
}
