package dashboard

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"time"
)

//go:embed templates assets
var files embed.FS

// live is the usual Refresh of a page that updates itself.
const live = 2 * time.Second

// view is what a page gives the layout.
type view struct {
	Heading string
	Section string        // the entry of the navigation that it belongs to
	Refresh time.Duration // how often the browser brings it up to date, or 0 for never
	Age     time.Duration // of the oldest shared read in it
	Data    any
	status  int
}

// IsOutage reports whether the page stands in for one that could not be read.
func (v view) IsOutage() bool { return v.status == http.StatusServiceUnavailable }

// frame is what every template is run on.
type frame struct {
	view
	Title    string
	CanSteer bool
	Notice   notice
	Here     string // the page's query, for a change to return to
}

func parseTemplates(now func() time.Time) (map[string]*template.Template, error) {
	layout, err := template.New("layout.html").Funcs(formats(now)).ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/workflow.html", "templates/timings.html")
	if err != nil {
		return nil, err
	}
	all := map[string]*template.Template{}
	for _, name := range append(slices.Collect(maps.Keys(pages)), "error") {
		t, err := layout.Clone()
		if err != nil {
			return nil, err
		}
		if all[name], err = t.ParseFS(files, "templates/"+name+".html"); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (d *dashboard) render(w http.ResponseWriter, r *http.Request, req request, name string, v view) {
	here := with(req.query, "notice", "", "page", name).Encode()
	f := frame{v, d.Title, req.canSteer, takeNotice(w, r, req.query), here}
	var body bytes.Buffer // so that a failure is not half a page
	if err := d.templates[name].Execute(&body, f); err != nil {
		d.Logger.ErrorContext(r.Context(), "dashboard: a page could not be drawn", "page", name, "error", err)
		http.Error(w, "The page could not be drawn.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(v.status, http.StatusOK))
	_, _ = body.WriteTo(w) // the viewer has left
}
