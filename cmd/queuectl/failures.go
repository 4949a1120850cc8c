package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

func (a *app) failuresCommand() *cobra.Command {
	return &cobra.Command{
		Use: "failures", Short: "Group failed and retrying jobs by their error", Args: cobra.NoArgs,
		Long: "Group failed and retrying jobs by their kind and latest error, largest group first.\n\n" +
			"<*> stands for an id, a number or an address that varies. To take a whole group,\n" +
			"give its error to --error of jobs list, retry, cancel or delete.",
		RunE: a.connected(func(ctx context.Context, db database, _ []string) error {
			groups, err := queue.Failures(ctx, db.DB)
			if err != nil {
				return err
			}
			return a.print(groups, func(p *page) { printFailures(p, groups) })
		}),
	}
}

func printFailures(p *page, groups []queue.FailureGroup) {
	if len(groups) == 0 {
		p.line("No failures.")
	}
	for i, g := range groups {
		if i > 0 {
			p.line("")
		}
		count := operator.Count(g.Count, string(g.State)+" job")
		if g.Partial {
			count = "At least " + count
		}
		p.line("%s of kind %s, last %s; the newest is job %d", count, g.Kind, relative(g.LastAt), g.JobID)
		p.block("  ", g.Error)
		for _, example := range g.Examples {
			p.line("    such as: %s", shorten(example, 160))
		}
	}
}
