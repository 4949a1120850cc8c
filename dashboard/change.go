package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

var errReadOnly = refusal{http.StatusForbidden, "You may look, but not change anything."}

// The pages that a change leads to, unless its address names another.
var (
	overviewQuery  = with(nil, "page", "overview")
	schedulesQuery = with(nil, "page", "schedules")
)

func jobQuery(id int64) url.Values { return with(nil, "page", "job", "id", id) }

// changer is one sort of change: how it is asked about, and how it is made.
type changer struct {
	confirm func(*dashboard, context.Context, request) (confirmation, error)
	apply   func(*dashboard, context.Context, request) (n notice, next url.Values, err error)
}

// forms are the changes, by action, that have a form of their own in place of a question.
var forms = map[string]func(*dashboard, context.Context, request) (notice, url.Values, error){
	"limit":       (*dashboard).changeLimits,
	"limit-group": (*dashboard).changeGroupLimits,
}

func changerFor(req request) changer {
	switch name := req.query.Get("action"); {
	case name == "pause", name == "resume":
		return changer{(*dashboard).confirmQueue, (*dashboard).changeQueue}
	case name == "run":
		return changer{(*dashboard).confirmSchedule, (*dashboard).runSchedule}
	case req.query.Has("id"):
		return changer{(*dashboard).confirmIDs, (*dashboard).changeIDs}
	}
	return changer{(*dashboard).confirmSelection, (*dashboard).changeSelection}
}

// change carries out a POST and sends the browser on to a page. What to change is
// all in the address, since a form's fields would have their line breaks rewritten.
func (d *dashboard) change(w http.ResponseWriter, r *http.Request, req request) (err error) {
	if !req.canSteer {
		return errReadOnly
	}
	apply := changerFor(req).apply
	if submit, ok := forms[req.query.Get("action")]; ok {
		if r.ParseForm() != nil {
			return refusal{http.StatusBadRequest, "The form is malformed."}
		}
		apply, req.form = submit, r.PostForm
	}
	ctx, cancel := context.WithTimeout(r.Context(), changeTimeout)
	defer cancel()
	if req.now, err = d.ping(ctx); err != nil {
		return err
	}
	defer d.reads.changes.Add(1) // a change that fails may have been made in part
	n, next, err := apply(d, ctx, req)
	if err == nil {
		n.send(w, req.origin(next))
	}
	return err
}

func (d *dashboard) changeQueue(ctx context.Context, req request) (notice, url.Values, error) {
	name, err := req.name("queue")
	if err != nil {
		return notice{}, nil, err
	}
	verb, set := req.query.Get("action"), queue.Resume
	if verb == "pause" {
		set = queue.Pause
	}
	if err := set(ctx, d.db, name); err != nil {
		return notice{}, nil, err
	}
	d.Logger.InfoContext(ctx, "dashboard: "+verb, "queue", name)
	// With its time, this stays true if someone else undoes the change.
	return newNotice(false, fmt.Sprintf("You %sd queue “%s” at %s.", verb, name, req.now.UTC().Format("15:04:05 UTC"))), overviewQuery, nil
}

func (d *dashboard) runSchedule(ctx context.Context, req request) (notice, url.Values, error) {
	name, err := req.name("schedule")
	if err != nil {
		return notice{}, nil, err
	}
	job, err := queue.RunSchedule(ctx, d.db, name)
	switch {
	case errors.Is(err, queue.ErrNotFound):
		return notice{}, nil, refusal{http.StatusNotFound, "There is no such schedule. It may have been deleted."}
	case err != nil:
		return notice{}, nil, err
	case job.Duplicate:
		return newNotice(true, fmt.Sprintf("Schedule “%s” inserted nothing, because job %d has the same unique key.", name, job.ID)), schedulesQuery, nil
	}
	d.Logger.InfoContext(ctx, "dashboard: run", "schedule", name, "job", job.ID)
	return newNotice(false, fmt.Sprintf("Inserted job %d for schedule “%s”.", job.ID, name)), schedulesQuery, nil
}

func (d *dashboard) changeIDs(ctx context.Context, req request) (notice, url.Values, error) {
	a, ids, err := parseIDChange(req.query)
	if err != nil {
		return notice{}, nil, err
	}
	outcome, err := a.ApplyToEach(ctx, d.db, ids)
	if outcome.Changed > 0 {
		d.Logger.InfoContext(ctx, "dashboard: "+a.Name, "ids", ids, "jobs", outcome.Changed)
	}
	if err != nil {
		return notice{}, nil, err
	}
	sentences := a.Describe(outcome)
	if len(ids) == 1 && outcome.Complete() {
		sentences = []string{fmt.Sprintf("%s job %d.", a.Past, ids[0])}
	}
	for _, r := range outcome.Refused {
		sentences = append(sentences, fmt.Sprintf("Job %d was not %s, because %s.", r.ID, strings.ToLower(a.Past), r.Reason()))
	}
	next := jobQuery(ids[0])
	switch {
	case outcome.Changed == 0:
		return notice{}, nil, refusal{http.StatusConflict, strings.Join(sentences[1:], " ")}
	case a.Name == "delete":
		next = with(nil, "page", "jobs")
	}
	return newNotice(!outcome.Complete(), sentences...), next, nil
}

func (d *dashboard) changeSelection(ctx context.Context, req request) (notice, url.Values, error) {
	a, s, filter, err := parseSelectionChange(req.query)
	if err != nil {
		return notice{}, nil, err
	}
	asked, err := time.Parse(time.RFC3339Nano, req.query.Get("asked"))
	if err != nil || asked.IsZero() {
		return notice{}, nil, refusal{http.StatusBadRequest, "A change to many jobs must be confirmed first."}
	}
	counted, _ := strconv.ParseInt(req.query.Get("counted"), 10, 64) // 0 if there was only an estimate
	outcome, err := a.ApplyToAll(ctx, d.db, operator.Until(filter, asked), counted)
	if errors.Is(err, operator.ErrMoreThanCounted) {
		return notice{}, nil, refusal{http.StatusConflict, "More jobs match now than were counted, so nothing was changed. Go back and ask again."}
	} else if err != nil {
		return notice{}, nil, err
	}
	d.Logger.InfoContext(ctx, "dashboard: "+a.Name, "jobs", outcome.Changed, "filter", s)
	var chosen []string
	for _, f := range spellOut(s, filter.States) {
		chosen = append(chosen, strings.ToLower(f.Label)+": "+operator.Clip(80, f.Value))
	}
	sentences := append(a.Describe(outcome), "("+capitalize(strings.Join(chosen, "; "))+")")
	return newNotice(!outcome.Complete(), sentences...), with(s.query(), "page", "jobs"), nil
}
