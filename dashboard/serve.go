package dashboard

import (
	"cmp"
	"context"
	"html/template"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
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
	canSteer bool
	began    time.Time
	now      time.Time // by the database's clock
}

// A page reads what its template shows.
type page func(*dashboard, context.Context, request) (view, error)

var pages = map[string]page{
	"overview":  (*dashboard).overview,
	"jobs":      (*dashboard).jobs,
	"job":       (*dashboard).job,
	"failures":  (*dashboard).failures,
	"pools":     (*dashboard).pools,
	"schedules": (*dashboard).schedules,
	"confirm":   (*dashboard).confirm,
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
	if err := d.serve(w, r, req); err != nil && r.Context().Err() == nil {
		d.render(w, r, req, "error", d.trouble(r.Context(), err))
	}
}

func (d *dashboard) serve(w http.ResponseWriter, r *http.Request, req request) (err error) {
	ctx := r.Context()
	// Not URL.Query, which drops what it cannot parse and so would widen a filter.
	if req.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refusal{http.StatusBadRequest, "The address is malformed."}
	}
	switch {
	case r.Method == http.MethodPost:
		return d.change(ctx, w, req)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refusal{http.StatusMethodNotAllowed, "The dashboard takes only GET and POST."}
	case req.query.Has("asset"):
		return serveAsset(w, r, req.query.Get("asset"))
	case req.query.Has("download"):
		return d.download(ctx, w, req)
	}

	name := cmp.Or(req.query.Get("page"), "overview")
	read, ok := pages[name]
	if !ok {
		return refusal{http.StatusNotFound, "There is no such page."}
	}
	if req.now, err = operator.Now(ctx, d.db); err != nil {
		return err
	}
	d.skew.Store(int64(time.Until(req.now)))
	v, err := read(d, ctx, req)
	if err == nil {
		d.render(w, r, req, name, v)
	}
	return err
}

// now is the time by the database's clock, which every time shown comes from.
func (d *dashboard) now() time.Time { return time.Now().Add(time.Duration(d.skew.Load())) }
