package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// confirmation is a question about a change. Every change is confirmed, since a tap
// can land on a button that has only just moved under the finger.
type confirmation struct {
	Question, Effect string
	Facts            []fact
	Jobs             []*queue.Info // those chosen by id
	Note             string
	Action, Label    string
	Post, Back       string // Post is "" when there is nothing to do
}

func (d *dashboard) confirm(ctx context.Context, req request) (view, error) {
	if !req.canSteer {
		return view{}, errReadOnly
	}
	c, err := changerFor(req).confirm(d, ctx, req)
	if c.Action = req.query.Get("action"); c.Post == "" {
		c.Question, c.Effect, c.Note = "Nothing to "+c.Action, "No job that this applies to matches any more.", ""
	}
	return view{Heading: c.Question, Data: c}, err
}

// post is the address that makes the change which req asks about, with more pairs of name and value.
func (req request) post(pairs ...any) string {
	return extend(req.query, append(pairs, "page", "")...)
}

func (*dashboard) confirmQueue(_ context.Context, req request) (confirmation, error) {
	name, err := req.name("queue")
	if err != nil {
		return confirmation{}, err
	}
	c := confirmation{Label: "Resume", Effect: "Its jobs start again.", Post: req.post(), Back: extend(req.origin(overviewQuery))}
	if req.query.Get("action") == "pause" {
		c.Label, c.Effect = "Pause", "None of its jobs start until it is resumed. Running jobs finish, and inserts go on."
	}
	c.Question = fmt.Sprintf("%s queue “%s”?", c.Label, name)
	return c, nil
}

func (*dashboard) confirmSchedule(_ context.Context, req request) (confirmation, error) {
	name, err := req.name("schedule")
	return confirmation{
		Question: fmt.Sprintf("Run schedule “%s” now?", name), Effect: "This inserts one extra job. The next tick stays as it is.",
		Label: "Run now", Post: req.post(), Back: extend(req.origin(schedulesQuery)),
	}, err
}

func (d *dashboard) confirmIDs(ctx context.Context, req request) (confirmation, error) {
	a, ids, err := parseIDChange(req.query)
	if err != nil {
		return confirmation{}, err
	}
	jobs, err := queue.GetIDs(ctx, d.db, ids)
	if err != nil {
		return confirmation{}, err
	}
	c := confirmation{Effect: a.Effect, Back: extend(req.origin(jobQuery(ids[0])))}
	if c.Jobs = slices.DeleteFunc(jobs, func(job *queue.Info) bool { return a.Spares(job.State) }); len(c.Jobs) == 0 {
		return c, nil
	}
	if spared := len(ids) - len(c.Jobs); spared > 0 {
		c.Note = fmt.Sprintf("This cannot apply to %d of the %d that you ticked, which will be left alone.", spared, len(ids))
	}
	what, state := fmt.Sprint("job ", c.Jobs[0].ID), c.Jobs[0].State
	if len(c.Jobs) > 1 {
		what, state = operator.Count(int64(len(c.Jobs)), "job"), ""
	}
	post := with(req.query, "page", "", "id", "")
	for _, job := range c.Jobs {
		post.Add("id", idText(job.ID))
	}
	c.Question, c.Label, c.Post = a.question(what, state), a.Label(state), extend(post)
	return c, nil
}

func (d *dashboard) confirmSelection(ctx context.Context, req request) (confirmation, error) {
	a, s, filter, err := parseSelectionChange(req.query)
	if err != nil {
		return confirmation{}, err
	}
	n, err := d.count(ctx, req, s, operator.Until(filter, req.now))
	if err != nil {
		return confirmation{}, err
	}
	c := confirmation{
		Effect: a.Effect, Label: a.Label(s.State), Facts: spellOut(s, filter.States), Back: extend(req.origin(with(s.query(), "page", "jobs"))),
		Note: "Only the jobs counted here are changed. Any that arrive, or change, before you answer are left alone.",
	}
	post := []any{"asked", req.now.UTC().Format(time.RFC3339Nano)}
	switch {
	case n.Estimated:
		c.Note = "There are too many jobs to count these quickly, so the number is an estimate. " +
			"Jobs that arrive, or change, before you answer are left alone."
		c.Post = req.post(post...)
	case n.N > 0:
		c.Post = req.post(append(post, "counted", n.N)...)
	}
	c.Question = a.question(n.Jobs(), s.State)
	return c, nil
}

// spellOut lists what a change takes. It also names what it does not narrow by, since
// that is where a change can be wider than was meant.
func spellOut(s selection, states []queue.State) []fact {
	names := make([]string, len(states))
	for i, state := range states {
		names[i] = string(state)
	}
	facts := []fact{{"State", capitalize(strings.Join(names, ", "))}}
	if s.State == "" && len(states) == 1 {
		facts[0].Value += " only"
	}
	if s.Queue == "" {
		facts = append(facts, fact{"Queue", "All queues"})
	}
	if s.Kind == "" {
		facts = append(facts, fact{"Kind", "All kinds"})
	}
	return append(facts, s.conditions()...)
}

// name reads the name of the queue or the schedule that a change is for.
func (req request) name(field string) (string, error) {
	name := req.query.Get(field)
	if name == "" || len(name) > 255 || !storable(name) {
		return "", refusal{http.StatusBadRequest, "Name a " + field + "."}
	}
	return name, nil
}

func parseIDChange(q url.Values) (a action, ids []int64, err error) {
	if a, err = actionNamed(q.Get("action")); err == nil {
		ids, err = parseIDs(q["id"])
	}
	return a, ids, err
}

func parseSelectionChange(q url.Values) (a action, s selection, f queue.Filter, err error) {
	if a, err = actionNamed(q.Get("action")); err != nil {
		return a, s, f, err
	}
	if s, err = parseTarget(q); err == nil {
		f, err = a.filter(s)
	}
	return a, s, f, err
}
