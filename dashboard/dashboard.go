// Package dashboard serves web pages for seeing and steering a queue.
//
// The handler is self-contained: its assets are embedded, and it loads nothing from
// elsewhere. It tells its pages apart by the query and ignores the path, so it works
// under any prefix, with or without [http.StripPrefix] or a proxy that rewrites paths.
//
// Payloads and errors are shown only as text, under a strict content security
// policy. Changes are POSTs, which [http.CrossOriginProtection] refuses from other sites.
package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// Access is what a request may do.
type Access int

// The levels of access.
const (
	Deny        Access = iota // nothing: the answer is 403
	AskPassword               // nothing, but a browser asks for a password, for [http.Request.BasicAuth]
	View                      // see every page, payloads included
	Steer                     // also retry, cancel, delete, pause and resume
)

// Config configures a dashboard. Only Authorize is required.
type Config struct {
	// Authorize decides what each request may do. To send people to a login page,
	// put your own middleware in front.
	Authorize func(*http.Request) Access
	// ReadOnly lowers Steer to View for everyone.
	ReadOnly bool
	// Title names this installation, such as "Production". The default is "Queue".
	Title string
	// Logger is told of changes and errors, with the request's context. The default
	// is [slog.Default].
	Logger *slog.Logger
}

// New returns a dashboard for db, which must be safe for concurrent use: a pool,
// not a connection or a transaction. For another schema, pass [queue.InSchema].
//
// It starts nothing, and reads only while someone is looking. Viewers share the
// costly reads, which are repeated less often the longer they take.
func New(db queue.DB, config Config) (http.Handler, error) {
	var problems []error
	if db == nil {
		problems = append(problems, errors.New("dashboard: the DB is nil"))
	}
	if config.Authorize == nil {
		problems = append(problems, errors.New("dashboard: Config.Authorize is nil; the pages show payloads and "+
			"can delete jobs, so it must decide who may enter"))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	config.Title = cmp.Or(config.Title, "Queue")
	config.Logger = cmp.Or(config.Logger, slog.Default())
	d := &dashboard{Config: config, db: db}
	d.reads = newReads(db)
	var err error
	if d.templates, err = parseTemplates(d.now); err != nil {
		return nil, fmt.Errorf("dashboard: %w", err)
	}
	return http.NewCrossOriginProtection().Handler(d), nil
}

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
