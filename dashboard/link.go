package dashboard

import (
	"fmt"
	"net/url"
)

// link makes a relative address from pairs of name and value, leaving out empty values.
func link(pairs ...any) string { return extend(nil, pairs...) }

func extend(base url.Values, pairs ...any) string {
	q := url.Values{}
	for name := range base {
		q.Set(name, base.Get(name))
	}
	for i := 0; i+1 < len(pairs); i += 2 {
		name, value := fmt.Sprint(pairs[i]), fmt.Sprint(pairs[i+1])
		if q.Set(name, value); value == "" {
			q.Del(name)
		}
	}
	return "?" + q.Encode()
}

// returnTo is the address of the page that a change to a selection was begun on.
func returnTo(req request, s selection, pairs ...any) string {
	if req.query.Get("from") == "failures" {
		return link(append(pairs, "page", "failures")...)
	}
	return s.Link(append(pairs, "page", "jobs")...)
}
