package dashboard

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/queue/queue"
)

// search works out what was typed into the search box. A tag that some job has selects
// by tag, which has an index, and anything else is text to look for. A number can be an
// id as well as text, so the job that has that id is returned too, if there is one.
func (d *dashboard) search(ctx context.Context, typed string) (s selection, withID *queue.Info, err error) {
	if typed = strings.TrimSpace(typed); !storable(typed) {
		return s, nil, refusal{http.StatusBadRequest, "The search is malformed."}
	}
	if id, notID := parseID(typed); notID == nil {
		if withID, err = queue.Get(ctx, d.db, id); err != nil && !errors.Is(err, queue.ErrNotFound) {
			return s, nil, err
		}
	}
	if typed == "" {
		return s, nil, nil
	}
	tagged, err := queue.List(ctx, d.db, queue.Filter{Tag: typed}, queue.Page{Limit: 1})
	if len(tagged.Jobs) > 0 {
		return selection{Tag: typed}, withID, nil
	}
	return selection{Text: typed}, withID, err
}
