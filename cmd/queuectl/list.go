package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// searchTime is how long a listing goes on looking for enough matches.
const searchTime = 30 * time.Second

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List jobs, newest first", Args: cobra.NoArgs,
		Example: "  queuectl jobs list --state failed,retrying --kind email",
	}
	var paging queue.Page
	flags := a.addFilter(cmd)
	cmd.Flags().IntVar(&paging.Limit, "limit", 50, "the most jobs to list, up to 10000")
	cmd.Flags().Int64Var(&paging.Before, "before", 0, "start below this `id`, for the next page")
	count := cmd.Flags().Bool("count", false, "only count the jobs that match")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if paging.Limit < 1 || paging.Limit > 10_000 {
			return fmt.Errorf("--limit must be from 1 to 10000, not %d", paging.Limit)
		}
		return nil
	}
	cmd.RunE = a.connected(func(ctx context.Context, db database, _ []string) error {
		a.warnOfSpaces(flags.filter())
		if *count {
			return a.countJobs(ctx, db, flags.filter())
		}
		listing, err := await(a, "Listing jobs", func() (queue.Listing, error) {
			began := time.Now()
			return operator.FillPage(ctx, db.DB, flags.filter(), paging, func([]*queue.Info) bool { return time.Since(began) > searchTime })
		})
		if err != nil {
			return err
		}
		return a.print(listing, func(p *page) { printJobs(p, listing, string(flags.search)) })
	})
	return cmd
}

func (a *app) countJobs(ctx context.Context, db database, filter queue.Filter) error {
	n, err := await(a, "Counting jobs", func() (int64, error) { return queue.Count(ctx, db.DB, filter) })
	if err != nil {
		return err
	}
	return a.print(map[string]int64{"count": n}, func(p *page) { p.line("%s", operator.Count(n, "job")) })
}

// printJobs shows, for a search, the match in place of the last error.
func printJobs(p *page, listing queue.Listing, search string) {
	if len(listing.Jobs) == 0 && listing.Next == 0 {
		p.line("No jobs match.")
		return
	}
	if len(listing.Jobs) == 0 {
		p.line("No match among the jobs inserted since %s. To go on, add --before %d", moment(listing.Reached), listing.Next)
		return
	}
	header, matcher := "LAST ERROR", operator.NewMatcher(search)
	if search != "" {
		header = "MATCH"
	}
	rows := [][]string{{"ID", "STATE", "KIND", "QUEUE", "GROUP", "ATTEMPT", "CREATED", header}}
	for _, job := range listing.Jobs {
		detail := ""
		if search != "" {
			detail = shorten(cmp.Or(matcher.InErrors(job), matcher.Excerpt(string(job.RawPayload))).String(), 72)
		} else if n := len(job.Errors); n > 0 {
			detail = shorten(job.Errors[n-1].Message, 48)
		}
		rows = append(rows, []string{
			strconv.FormatInt(job.ID, 10), string(job.State), shorten(job.Kind, 32), shorten(job.Queue, 24), shorten(job.Group, 24),
			fmt.Sprintf("%d/%d", job.Attempt, job.MaxAttempts), relative(job.CreatedAt), detail,
		})
	}
	p.table(rows)
	if listing.Next != 0 {
		p.line("")
		p.line("For older jobs, add --before %d", listing.Next)
	}
}
