package dashboard

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// link makes a relative address from pairs of name and value, leaving out empty values.
func link(pairs ...any) string { return extend(nil, pairs...) }

func extend(base url.Values, pairs ...any) string { return "?" + with(base, pairs...).Encode() }

// with returns a copy of a query, changed by pairs of name and value. An empty value removes its name.
func with(base url.Values, pairs ...any) url.Values {
	q := url.Values{}
	maps.Copy(q, base)
	for pair := range slices.Chunk(pairs, 2) {
		name, value := fmt.Sprint(pair[0]), fmt.Sprint(pair[1])
		if q.Set(name, value); value == "" {
			q.Del(name)
		}
		if slices.Contains(nameFields, name) && value != strings.TrimSpace(value) {
			q.Set("exact", "1") // see parseSelection
		}
	}
	return q
}

// origin is the query of the page on which a change was begun, or else the fallback.
// Being only a query, it cannot lead away from the dashboard.
func (req request) origin(fallback url.Values) url.Values {
	if back, err := url.ParseQuery(req.query.Get("back")); err == nil && back.Has("page") {
		return back
	}
	return fallback
}
