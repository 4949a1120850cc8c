package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// steered is the result of retry, cancel and delete.
type steered struct {
	operator.Outcome
	DryRun  bool      `json:"dry_run,omitzero"`
	Refused []refusal `json:"refused,omitzero"`
}

type refusal struct {
	ID    int64  `json:"id"`
	Error string `json:"error"`
}

func (a *app) steerCommand(v operator.Action, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: v.Name + " {ID... | filter flags}", Short: short,
		Long: fmt.Sprintf("%s.\n\nEach id is handled by itself. A filter changes all of its jobs or none, and asks first.\n"+
			"Without --state it takes these: %s.", short, stateList(v.States(nil))),
		Example: fmt.Sprintf("  queuectl jobs %[1]s 41 42\n  queuectl jobs %[1]s --kind email --state failed", v.Name),
	}
	var (
		ids         []int64
		yes, dryRun bool
	)
	flags := a.addFilter(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "apply a filter without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count the jobs that a filter takes")
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		switch byID := len(args) > 0; {
		case byID != flags.empty():
			return errors.New("give either ids or a filter, such as --state failed")
		case byID && dryRun:
			return errors.New("--dry-run is for a filter; to look at one job, use queuectl jobs show")
		case len(v.States(flags.states)) == 0:
			return fmt.Errorf("cannot %s jobs that are %s", v.Name, flags.states)
		case !byID && !yes && !dryRun && !a.typing:
			return errors.New("without a terminal to ask on, a filter needs --yes or --dry-run")
		}
		ids, err = parseIDs(args)
		return err
	}
	cmd.RunE = a.connected(func(ctx context.Context, db database, _ []string) error {
		if len(ids) > 0 {
			return a.steerEach(ctx, db, v, ids)
		}
		filter := flags.filter()
		a.warnOfSpaces(filter)
		filter.States = v.States(flags.states)
		if flags.states == nil && len(filter.States) == 1 {
			fmt.Fprintf(a.stderr, "queuectl: this takes only %s jobs; for others, add --state\n", filter.States[0])
		}
		return a.steerMatching(ctx, db, v, filter, yes, dryRun)
	})
	return cmd
}

// steerEach goes on past a job that refuses, as rm does past a missing file.
func (a *app) steerEach(ctx context.Context, db database, v operator.Action, ids []int64) error {
	outcome, fatal := await(a, "Changing jobs", func() (operator.Outcome, error) { return v.ApplyToEach(ctx, db.DB, ids) })
	if fatal != nil && outcome.Changed == 0 {
		return fatal
	}
	result := steered{Outcome: outcome}
	var errs []error
	for _, r := range outcome.Refused {
		result.Refused = append(result.Refused, refusal{r.ID, message(r.Err)})
		errs = append(errs, fail(codeOf(r.Err), "%s", message(r.Err)))
	}
	return errors.Join(fatal, a.printSteered(v, result), errors.Join(errs...))
}

func (a *app) steerMatching(ctx context.Context, db database, v operator.Action, filter queue.Filter, yes, dryRun bool) error {
	var counted int64
	if dryRun || !yes {
		now, err := operator.Now(ctx, db.DB)
		if err != nil {
			return err
		}
		filter = operator.Until(filter, now) // jobs that arrive or change while the question waits were not counted
		counted, err = await(a, "Counting jobs", func() (int64, error) { return queue.Count(ctx, db.DB, filter) })
		if err != nil {
			return err
		}
		if dryRun || counted == 0 {
			return a.printSteered(v, steered{Outcome: operator.Outcome{Changed: counted}, DryRun: dryRun})
		}
		if !a.confirm(ctx, fmt.Sprintf("Really %s %s (%s)?", v.Name, operator.Count(counted, "job"), scope(filter))) {
			return fail(exitInterrupted, "nothing was changed")
		}
	}
	var outcome operator.Outcome
	err := a.busy(func() string { return "Changing jobs" }, func() error {
		// By itself the statement could go on to commit after Ctrl-C.
		return a.transact(ctx, db, pgx.ReadCommitted, func(tx queue.DB) (err error) {
			outcome, err = v.ApplyToAll(ctx, tx, filter, counted)
			return err
		})
	})
	if err != nil {
		return err
	}
	return a.printSteered(v, steered{Outcome: outcome})
}

// scope words a filter's states, and says so where it takes every queue or kind.
func scope(f queue.Filter) string {
	text := stateList(f.States).String()
	if f.Queues == nil {
		text += "; all queues"
	}
	if f.Kinds == nil {
		text += "; all kinds"
	}
	return text
}

func (a *app) printSteered(v operator.Action, result steered) error {
	return a.print(result, func(p *page) {
		if result.DryRun {
			p.line("Would %s %s.", v.Name, operator.Count(result.Changed, "job"))
			return
		}
		for _, sentence := range v.Describe(result.Outcome) {
			p.line("%s", sentence)
		}
	})
}
