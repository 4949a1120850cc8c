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

// view is what a page gives the layout.
type view struct {
	Heading string
	Section string        // the entry of the navigation that it belongs to
	Live    bool          // whether the browser keeps it up to date
	Age     time.Duration // of the oldest shared read in it
	Data    any
	status  int
}

// frame is what every template is run on.
type frame struct {
	view
	Title    string
	CanSteer bool
	Notice   string
}

func parseTemplates(now func() time.Time) (map[string]*template.Template, error) {
	layout, err := template.New("layout.html").Funcs(formats(now)).ParseFS(files, "templates/layout.html", "templates/parts.html")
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
	var body bytes.Buffer // so that a failure is not half a page
	if err := d.templates[name].Execute(&body, frame{v, d.Title, req.canSteer, notice(req.query)}); err != nil {
		d.Logger.ErrorContext(r.Context(), "dashboard: a page could not be drawn", "page", name, "error", err)
		http.Error(w, "The page could not be drawn.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(v.status, http.StatusOK))
	_, _ = body.WriteTo(w) // the viewer has left
}
