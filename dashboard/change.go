package dashboard

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

var errReadOnly = refusal{http.StatusForbidden, "You may look, but not change anything."}

// change carries out a POST and sends the browser on to a page. What to change is
// all in the address, since a form's fields would have their line breaks rewritten.
func (d *dashboard) change(ctx context.Context, w http.ResponseWriter, req request) error {
	if !req.canSteer {
		return errReadOnly
	}
	apply := d.changeMany
	if name := req.query.Get("action"); name == "pause" || name == "resume" {
		apply = d.changeQueue
	} else if req.query.Has("id") {
		apply = d.changeOne
	}
	next, err := apply(ctx, req)
	if err != nil {
		return err
	}
	d.reads.changes.Add(1)
	// Not http.Redirect, which would make the address absolute with a path that may have lost its prefix.
	w.Header().Set("Location", next)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

func (d *dashboard) changeQueue(ctx context.Context, req request) (next string, err error) {
	s, err := parseSelection(req.query)
	if err != nil || s.Queue == "" {
		return "", refusal{http.StatusBadRequest, "Name a queue."}
	}
	name, set := req.query.Get("action"), queue.Resume
	if name == "pause" {
		set = queue.Pause
	}
	if err := set(ctx, d.db, s.Queue); err != nil {
		return "", err
	}
	d.Logger.InfoContext(ctx, "dashboard: "+name, "queue", s.Queue)
	return link("page", "overview", "done", name), nil
}

func (d *dashboard) changeOne(ctx context.Context, req request) (next string, err error) {
	a, err := actionNamed(req.query.Get("action"))
	if err != nil {
		return "", err
	}
	id, err := parseID(req.query.Get("id"))
	if err != nil {
		return "", err
	}
	if err := a.One(ctx, d.db, id); err != nil {
		return "", err
	}
	d.Logger.InfoContext(ctx, "dashboard: "+a.Name, "job", id)
	if a.Name == "delete" {
		return link("page", "jobs", "done", a.Name, "n", 1), nil
	}
	return link("page", "job", "id", id, "done", a.Name, "n", 1), nil
}

func (d *dashboard) changeMany(ctx context.Context, req request) (next string, err error) {
	a, err := actionNamed(req.query.Get("action"))
	if err != nil {
		return "", err
	}
	s, err := parseTarget(req.query)
	if err != nil {
		return "", err
	}
	filter, err := a.filter(s)
	if err != nil {
		return "", err
	}
	offered, err := time.Parse(time.RFC3339Nano, req.query.Get("until"))
	if err != nil || offered.IsZero() {
		return "", refusal{http.StatusBadRequest, "A change to many jobs must be confirmed first."}
	}
	n, err := a.Many(ctx, d.db, operator.Until(filter, offered))
	if err != nil {
		return "", err
	}
	d.Logger.InfoContext(ctx, "dashboard: "+a.Name, "jobs", n, "filter", s.Link())
	return returnTo(req, s, "done", a.Name, "n", n), nil
}

// notice words the change that led to a page. It repeats no text from the address,
// which anyone can write.
func notice(q url.Values) string {
	switch q.Get("done") {
	case "pause":
		return "Paused the queue. Jobs that are running will finish."
	case "resume":
		return "Resumed the queue."
	}
	a, err := actionNamed(q.Get("done"))
	n, _ := strconv.ParseInt(q.Get("n"), 10, 64) // 0 if absent
	if err != nil || n < 0 {
		return ""
	}
	return a.Past + " " + operator.Count(n, "job") + "."
}
