package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/operator"
)

func (a *app) timingsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "timings", Short: "Show how long each queue and kind waits and runs, and how often it fails", Args: cobra.NoArgs}
	last := duration(time.Hour)
	cmd.Flags().Var(&last, "last", "how far back to look, up to 24h")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if last == 0 || time.Duration(last) > day {
			return errors.New("--last must be above 0 and at most 24h, which is how long timings are kept")
		}
		return nil
	}
	cmd.RunE = a.connected(func(ctx context.Context, db database, _ []string) error {
		timings, err := queue.Timings(ctx, db.DB, time.Duration(last))
		if err != nil {
			return err
		}
		return a.print(timings, func(p *page) { printTimings(p, timings) })
	})
	return cmd
}

func printTimings(p *page, timings []queue.Timing) {
	if len(timings) == 0 {
		p.line("No attempt ended in that time.")
		return
	}
	timed := func(d time.Duration) string {
		if d == 0 {
			return "-"
		}
		return span(d)
	}
	rows := [][]string{{"QUEUE", "KIND", "ATTEMPTS", "WAIT MEDIAN", "WAIT P95", "RUN MEDIAN", "RUN P95", "FAILING"}}
	for _, t := range timings {
		rows = append(rows, []string{
			cmp.Or(t.Queue, "(all)"), cmp.Or(t.Kind, "(all)"), model.Number(t.Completed + t.Errored + t.Cancelled),
			timed(t.WaitMedian), timed(t.WaitP95), timed(t.RunMedian), timed(t.RunP95), operator.Percent(t.ErrorShare),
		})
	}
	p.table(rows)
}
