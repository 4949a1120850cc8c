package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue/internal/riverimport"
	"github.com/queue/queue/internal/store"
)

func (a *app) importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "river", Short: "Move River's unfinished jobs into this queue", Args: cobra.NoArgs,
		Long: `Move River's available, scheduled and retryable jobs into this queue, which must be in the
same database. They keep their queue, priority, time, attempts, errors, tags and metadata.

One transaction deletes them from River and inserts them here, so no job can run in both.
River's workers may be running. The output says which jobs stay in River, and why. It is
safe to import again.`,
		Example: "  queuectl import river --dry-run\n  queuectl import river --queue mail",
	}
	var opts riverimport.Options
	flags := cmd.Flags()
	flags.BoolVar(&opts.DryRun, "dry-run", false, "say what would move, and change nothing")
	flags.StringVar(&opts.RiverSchema, "river-schema", "", "the `name` of River's schema, if it is not on the search path")
	flags.StringArrayVar(&opts.Queues, "queue", nil, "only the jobs of the queue with this `name`; can be repeated")
	flags.StringArrayVar(&opts.Kinds, "kind", nil, "only the jobs of the kind with this `name`; can be repeated")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A script's unset variable must not choose other jobs than were meant.
		if slices.Contains(slices.Concat(opts.Queues, opts.Kinds), "") || opts.RiverSchema == "" && flags.Changed("river-schema") {
			return errors.New("--river-schema, --queue and --kind cannot be empty; for the default, leave the flag out")
		}
		return a.connected(func(ctx context.Context, db database, _ []string) error { return a.importRiver(ctx, db, opts) })(cmd, args)
	}
	return group("import", "Move jobs here from another queue library", cmd)
}

func (a *app) importRiver(ctx context.Context, db database, opts riverimport.Options) error {
	schema, err := store.NewSchema(a.schema)
	if err != nil {
		return exitError{exitUsage, err}
	}
	report, err := await(a, "Importing", func() (riverimport.Report, error) { return riverimport.Run(ctx, db.pool, schema, opts) })
	if errors.Is(err, riverimport.ErrNoRiver) {
		return fail(exitUsage, "%w; name its schema with --river-schema", err)
	}
	if err != nil {
		return fmt.Errorf("import from River: %w", err)
	}
	return a.print(report, func(p *page) {
		total, rows := 0, [][]string{{"QUEUE", "KIND", "JOBS"}}
		for _, moved := range report.Moved {
			total, rows = total+moved.Jobs, append(rows, []string{moved.Queue, moved.Kind, strconv.Itoa(moved.Jobs)})
		}
		if report.DryRun {
			p.line("Dry run; nothing was changed. Jobs that would move from River: %d", total)
		} else {
			p.line("Jobs moved from River: %d", total)
		}
		if total > 0 {
			p.line("")
			p.table(rows)
		}
		printImportNotes(p, "MOVED WITHOUT", report.NotCarried)
		printImportNotes(p, "LEFT IN RIVER BECAUSE", report.Left)
	})
}

func printImportNotes(p *page, title string, notes []riverimport.Note) {
	if len(notes) == 0 {
		return
	}
	rows := [][]string{{title, "JOBS", "RIVER IDS"}}
	for _, note := range notes {
		ids := strings.Trim(fmt.Sprint(note.RiverIDs), "[]")
		if note.Jobs > len(note.RiverIDs) {
			ids += " …"
		}
		rows = append(rows, []string{note.Reason, strconv.Itoa(note.Jobs), ids})
	}
	p.line("")
	p.table(rows)
}
