package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/operator"
)

func (a *app) statsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stats", Short: "Show each queue's counts, oldest wait, workers and limits", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, db database, _ []string) error {
			queues, err := queue.Stats(ctx, db.DB)
			if err != nil {
				return err
			}
			return a.print(queues, func(p *page) { printStats(p, queues) })
		}),
	}
}

func printStats(p *page, queues []queue.QueueStats) {
	if len(queues) == 0 {
		p.line("No queues yet. One appears with its first job or pool; try queuectl jobs insert.")
		return
	}
	header := []string{"QUEUE"}
	for _, state := range queue.States() {
		header = append(header, strings.ToUpper(string(state)))
	}
	rows := [][]string{append(header, "OLDEST", "WORKERS", "NOTES")}
	for _, q := range queues {
		row := []string{q.Name}
		for _, state := range queue.States() {
			cell := model.Number(q.Counts[state])
			if slices.Contains(q.Estimated, state) {
				cell = "~" + cell
			}
			row = append(row, cell)
		}
		oldest := "-"
		if q.OldestWait > 0 {
			oldest = span(q.OldestWait)
		}
		rows = append(rows, append(row, oldest, model.Number(int64(q.Workers)), strings.Join(notes(q), ", ")))
	}
	p.table(rows)
	if slices.ContainsFunc(queues, func(q queue.QueueStats) bool { return len(q.Estimated) > 0 }) {
		p.line("")
		p.line("~ marks an estimate.")
	}
}

func notes(q queue.QueueStats) (notes []string) {
	if q.Paused {
		notes = append(notes, "paused")
	}
	notes = append(notes, describeLimits(q.Limits)...)
	if q.HeldGroups > 0 {
		notes = append(notes, operator.Count(int64(q.HeldGroups), "group")+" held")
	}
	return notes
}
