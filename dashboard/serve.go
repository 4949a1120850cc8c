package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// Every request has a deadline, so that a database that hangs is reported like one that has stopped.
const (
	pingTimeout   = 5 * time.Second // for the first query of a request, which only reads the clock
	readTimeout   = 10 * time.Second
	changeTimeout = 10 * time.Minute // one change can take millions of jobs
)

type dashboard struct {
	Config
	db        queue.DB
	reads     *reads
	templates map[string]*template.Template
	skew      atomic.Int64 // how far the database's clock is ahead of ours
}

// request is one authorized request.
type request struct {
	query    url.Values
	form     url.Values // the body of a POST
	canSteer bool
	began    time.Time
	now      time.Time // by the database's clock
}

// A page reads what its template shows.
type page func(*dashboard, context.Context, request) (view, error)

var pages = map[string]page{
	"overview":      (*dashboard).overview,
	"jobs":          (*dashboard).jobs,
	"job":           (*dashboard).job,
	"failures":      (*dashboard).failures,
	"pools":         (*dashboard).pools,
	"schedules":     (*dashboard).schedules,
	"subscriptions": (*dashboard).subscriptions,
	"group-limits":  (*dashboard).groupLimits,
	"limits":        (*dashboard).limits,
	"confirm":       (*dashboard).confirm,
}

func (d *dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "+
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")

	access := d.Authorize(r)
	if access == AskPassword {
		h.Set("WWW-Authenticate", `Basic realm="queue", charset="UTF-8"`)
		http.Error(w, "This dashboard needs a password.", http.StatusUnauthorized)
		return
	}
	if access != View && access != Steer {
		http.Error(w, "You may not see this dashboard.", http.StatusForbidden)
		return
	}
	req := request{canSteer: access == Steer && !d.ReadOnly, began: time.Now()}
	if err := d.serve(w, r, &req); err != nil && r.Context().Err() == nil {
		d.render(w, r, req, "error", d.errorPage(r, err))
	}
}

func (d *dashboard) serve(w http.ResponseWriter, r *http.Request, req *request) (err error) {
	// Not URL.Query, which drops what it cannot parse and so would widen a filter.
	if req.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refusal{http.StatusBadRequest, "The address is malformed."}
	}
	switch {
	case r.Method == http.MethodPost:
		return d.change(w, r, *req)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refusal{http.StatusMethodNotAllowed, "The dashboard takes only GET and POST."}
	case req.query.Has("asset"):
		return serveAsset(w, r, req.query.Get("asset"))
	}

	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	if req.now, err = d.ping(ctx); err != nil {
		return err
	}
	name := cmp.Or(req.query.Get("page"), "overview")
	read, ok := pages[name]
	switch {
	case req.query.Has("ping"): // from a page that does not update itself
		w.WriteHeader(http.StatusNoContent)
		return nil
	case req.query.Has("download"):
		return d.download(ctx, w, *req)
	case !ok:
		return refusal{http.StatusNotFound, "There is no such page."}
	}
	v, err := read(d, ctx, *req)
	if err == nil {
		d.render(w, r, *req, name, v)
	}
	return err
}

// ping makes sure that the database answers, and returns its time.
func (d *dashboard) ping(ctx context.Context) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	now, err := operator.Now(ctx, d.db)
	if err != nil {
		return now, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	d.skew.Store(int64(time.Until(now)))
	return now, nil
}

// now is the time by the database's clock, which every time shown comes from.
func (d *dashboard) now() time.Time { return time.Now().Add(time.Duration(d.skew.Load())) }
