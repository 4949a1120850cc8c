package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Find what keeps jobs from running, and say what to do", Args: cobra.NoArgs,
		Long: "Find what keeps jobs from running, and say what to do.\n\n" +
			"A problem lasts until someone acts, and makes the exit code 7. A note, such as\n" +
			"a pause or a limit, is working as it was meant to.",
		RunE: a.connected(func(ctx context.Context, db database, _ []string) error {
			findings, err := await(a, "Examining the queue", func() ([]queue.Finding, error) { return queue.Diagnose(ctx, db.DB) })
			if err != nil {
				return err
			}
			err = a.print(findings, func(p *page) {
				if len(findings) == 0 {
					p.line("All is well.")
				}
				printFindings(p, findings)
			})
			if urgent := slices.DeleteFunc(findings, func(f queue.Finding) bool { return !f.Urgent }); err == nil && len(urgent) > 0 {
				return fail(exitFindings, "found %s", operator.Count(int64(len(urgent)), "problem"))
			}
			return err
		}),
	}
}

func printFindings(p *page, findings []queue.Finding) {
	for i, f := range findings {
		label := "note"
		if f.Urgent {
			label = "PROBLEM"
		}
		if i > 0 {
			p.line("")
		}
		p.line("%-7s  %s", label, f.Problem)
		p.line("%-7s  %s", "", f.Advice)
	}
}
