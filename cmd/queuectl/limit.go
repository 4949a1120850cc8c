package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

// limitFlags are the flags of queues limit.
type limitFlags struct {
	cmd    *cobra.Command
	limits queue.Limits
	group  single
	weight int
	reset  bool
}

func (a *app) limitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "limit QUEUE", Short: "Show or change the limits of a queue, or of one of its groups",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(queueNames),
		Long: "Show or change a queue's limits, for running pools too.\n\nLimits that are not named stay as they are, and 0 removes one.\n" +
			"With --group, --concurrency and --rate are that group's own, in place of the\nqueue's --group-concurrency and --group-rate.",
		Example: "  queuectl queues limit mail --rate 100/m --group-concurrency 2\n  queuectl queues limit mail --group acme --concurrency 10 --weight 3",
	}
	f, flags := &limitFlags{cmd: cmd}, cmd.Flags()
	flags.IntVar(&f.limits.Concurrency, "concurrency", 0, "the most jobs that run at once")
	flags.IntVar(&f.limits.GroupConcurrency, "group-concurrency", 0, "the most jobs of each group that run at once")
	flags.Var((*rate)(&f.limits.Rate), "rate", "the most attempts that start in a period, such as 10/s or 500/15m")
	flags.Var((*rate)(&f.limits.GroupRate), "group-rate", "the most attempts of each group that start in a period")
	flags.BoolVar(&f.limits.Ordered, "ordered", false, "run each group's jobs one at a time, in order; --ordered=false undoes it")
	flags.Var(&f.group, "group", "change the limits of this `group` alone")
	flags.IntVar(&f.weight, "weight", 0, "with --group, how many jobs it gets in each turn; other groups get 1")
	flags.BoolVar(&f.reset, "clear", false, "first remove every limit of the queue, or with --group of the group")
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.check() }
	cmd.RunE = a.connected(func(ctx context.Context, db database, args []string) error {
		q, err := a.findQueue(ctx, db.DB, args[0])
		if err != nil {
			return err
		}
		if err := f.apply(ctx, db.DB, q.Name); err != nil {
			return err
		}
		if q.Limits, err = queue.GetLimits(ctx, db.DB, q.Name); err != nil {
			return err
		}
		if q.Groups, err = queue.GetGroupLimits(ctx, db.DB, q.Name); err != nil {
			return err
		}
		return a.print(q, q.printLimits)
	})
	return cmd
}

func (f *limitFlags) given(names ...string) bool {
	return slices.ContainsFunc(names, f.cmd.Flags().Changed)
}

func (f *limitFlags) check() error {
	switch {
	case min(f.limits.Concurrency, f.limits.GroupConcurrency, f.weight) < 0:
		return errors.New("a concurrency or a weight cannot be negative; 0 removes it")
	case f.group == "" && f.given("weight"):
		return errors.New("--weight needs --group")
	case f.group != "" && f.given("group-concurrency", "group-rate", "ordered"):
		return errors.New("with --group, give --concurrency, --rate or --weight; the other limits are the whole queue's")
	}
	return nil
}

// apply writes the limits that were named. With none it writes nothing, so a role that may only read can look.
func (f *limitFlags) apply(ctx context.Context, db queue.DB, name string) error {
	switch {
	case !f.given("concurrency", "group-concurrency", "rate", "group-rate", "ordered", "weight", "clear"):
		return nil
	case f.group != "":
		return queue.UpdateGroupLimits(ctx, db, name, string(f.group), func(l *queue.GroupLimits) {
			if f.reset {
				*l = queue.GroupLimits{}
			}
			override(f.cmd, "concurrency", &l.Concurrency, f.limits.Concurrency)
			override(f.cmd, "rate", &l.Rate, f.limits.Rate)
			override(f.cmd, "weight", &l.Weight, f.weight)
		})
	}
	return queue.UpdateLimits(ctx, db, name, func(l *queue.Limits) {
		if f.reset {
			*l = queue.Limits{}
		}
		override(f.cmd, "concurrency", &l.Concurrency, f.limits.Concurrency)
		override(f.cmd, "group-concurrency", &l.GroupConcurrency, f.limits.GroupConcurrency)
		override(f.cmd, "rate", &l.Rate, f.limits.Rate)
		override(f.cmd, "group-rate", &l.GroupRate, f.limits.GroupRate)
		override(f.cmd, "ordered", &l.Ordered, f.limits.Ordered)
	})
}

func (q settings) printLimits(p *page) {
	p.line("Queue %q: %s.", q.Name, cmp.Or(strings.Join(describeLimits(q.Limits), ", "), "no limits"))
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		group := q.Groups[name]
		parts := describeLimits(queue.Limits{Concurrency: group.Concurrency, Rate: group.Rate})
		if group.Weight > 0 {
			parts = append(parts, fmt.Sprint("weight ", group.Weight))
		}
		p.line("  Group %q: %s.", name, strings.Join(parts, ", "))
	}
}

func override[T any](cmd *cobra.Command, flag string, limit *T, given T) {
	if cmd.Flags().Changed(flag) {
		*limit = given
	}
}

// describeLimits uses the words of the flags that set them.
func describeLimits(l queue.Limits) (parts []string) {
	for _, limit := range [][2]string{
		{"concurrency", strconv.Itoa(l.Concurrency)}, {"group-concurrency", strconv.Itoa(l.GroupConcurrency)},
		{"rate", (*rate)(&l.Rate).String()}, {"group-rate", (*rate)(&l.GroupRate).String()},
	} {
		if limit[1] != "0" {
			parts = append(parts, limit[0]+" "+limit[1])
		}
	}
	if l.Ordered {
		parts = append(parts, "ordered")
	}
	return parts
}
