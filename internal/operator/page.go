package operator

import (
	"context"

	"github.com/queue/queue"
)

// FillPage returns a page of up to page.Limit jobs, which must be positive. One
// [queue.List] stops short when few jobs match, so FillPage goes on until the page is
// full, the jobs run out, or giveUp returns true for the jobs found so far. giveUp may be nil.
//
// Unlike [queue.ListAll], it starts from a cursor and returns the next one, even if it found no job.
func FillPage(ctx context.Context, db queue.DB, filter queue.Filter, page queue.Page, giveUp func([]*queue.Info) bool) (queue.Listing, error) {
	filled := queue.Listing{Jobs: []*queue.Info{}, Next: page.Before}
	for {
		part, err := queue.List(ctx, db, filter, queue.Page{Before: filled.Next, Limit: page.Limit - len(filled.Jobs)})
		if err != nil {
			return queue.Listing{}, err
		}
		filled.Jobs, filled.Next, filled.Reached = append(filled.Jobs, part.Jobs...), part.Next, part.Reached
		if filled.Next == 0 || len(filled.Jobs) == page.Limit || giveUp != nil && giveUp(filled.Jobs) {
			return filled, nil
		}
	}
}
