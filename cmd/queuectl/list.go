package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List jobs, newest first", Args: cobra.NoArgs,
		Example: "  queuectl jobs list --state failed,retrying --kind email",
	}
	var paging queue.Page
	flags := a.addFilter(cmd)
	cmd.Flags().IntVar(&paging.Limit, "limit", 50, "the most jobs to list, up to 10000")
	cmd.Flags().Int64Var(&paging.Before, "before", 0, "start below this `id`, for the next page")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if paging.Limit < 1 || paging.Limit > 10_000 {
			return fmt.Errorf("--limit must be from 1 to 10000, not %d", paging.Limit)
		}
		return nil
	}
	cmd.RunE = a.connected(func(ctx context.Context, db database, _ []string) error {
		listing, err := await(a, "Listing jobs", func() (queue.Listing, error) {
			return operator.FillPage(ctx, db.DB, flags.filter(), paging, nil)
		})
		if err != nil {
			return err
		}
		return a.print(listing, func(p *page) { printJobs(p, listing) })
	})
	return cmd
}

func printJobs(p *page, listing queue.Listing) {
	if len(listing.Jobs) == 0 {
		p.line("No jobs match.")
		return
	}
	rows := [][]string{{"ID", "STATE", "KIND", "QUEUE", "GROUP", "ATTEMPT", "CREATED", "LAST ERROR"}}
	for _, job := range listing.Jobs {
		lastError := ""
		if n := len(job.Errors); n > 0 {
			lastError = shorten(job.Errors[n-1].Message, 48)
		}
		rows = append(rows, []string{
			strconv.FormatInt(job.ID, 10), string(job.State), shorten(job.Kind, 32), shorten(job.Queue, 24), shorten(job.Group, 24),
			fmt.Sprintf("%d/%d", job.Attempt, job.MaxAttempts), relative(job.CreatedAt), lastError,
		})
	}
	p.table(rows)
	if listing.Next != 0 {
		p.line("")
		p.line("For older jobs, add --before %d", listing.Next)
	}
}
