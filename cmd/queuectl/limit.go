package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

func (a *app) limitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "limit QUEUE", Short: "Show or change a queue's limits", Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(queueNames),
		Long:    "Show or change a queue's limits, for running pools too.\n\nLimits that are not named stay as they are, and 0 removes one.",
		Example: "  queuectl queues limit mail --rate 100/m --group-concurrency 2",
	}
	var given queue.Limits
	flags := cmd.Flags()
	flags.IntVar(&given.Concurrency, "concurrency", 0, "the most jobs that run at once")
	flags.IntVar(&given.GroupConcurrency, "group-concurrency", 0, "the same for each group")
	flags.Var((*rate)(&given.Rate), "rate", "the most attempts that start in a period, such as 10/s or 500/15m")
	flags.Var((*rate)(&given.GroupRate), "group-rate", "the same for each group")
	flags.BoolVar(&given.Ordered, "ordered", false, "run each group's jobs one at a time, in order; --ordered=false undoes it")
	reset := flags.Bool("clear", false, "first remove every limit")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if min(given.Concurrency, given.GroupConcurrency) < 0 {
			return errors.New("a concurrency cannot be negative; 0 removes the limit")
		}
		return nil
	}
	cmd.RunE = a.connected(func(ctx context.Context, db database, args []string) error {
		q, err := a.editLimits(ctx, db, args[0], func(l *queue.Limits) {
			if *reset {
				*l = queue.Limits{}
			}
			override(cmd, "concurrency", &l.Concurrency, given.Concurrency)
			override(cmd, "group-concurrency", &l.GroupConcurrency, given.GroupConcurrency)
			override(cmd, "rate", &l.Rate, given.Rate)
			override(cmd, "group-rate", &l.GroupRate, given.GroupRate)
			override(cmd, "ordered", &l.Ordered, given.Ordered)
		})
		if err != nil {
			return err
		}
		return a.print(q, func(p *page) {
			p.line("Queue %q: %s.", q.Name, cmp.Or(strings.Join(describeLimits(q.Limits), ", "), "no limits"))
		})
	})
	return cmd
}

// editLimits reads a queue's limits and writes them as edit leaves them. At REPEATABLE
// READ the write fails if anyone has changed the queue since the read, be it another
// queuectl or a program's SetLimits; the edit is then made again, on top of their change.
func (a *app) editLimits(ctx context.Context, db database, name string, edit func(*queue.Limits)) (q settings, err error) {
	const serializationFailure = "40001"
	for {
		err = a.transact(ctx, db, pgx.RepeatableRead, func(tx queue.DB) (err error) {
			if q, err = a.findQueue(ctx, tx, name); err != nil {
				return err
			}
			before := q.Limits
			if edit(&q.Limits); q.Limits == before {
				return nil
			}
			return queue.SetLimits(ctx, tx, name, q.Limits)
		})
		if refused, ok := errors.AsType[*pgconn.PgError](err); !ok || refused.Code != serializationFailure {
			return q, err
		}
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
