package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

func (a *app) subscriptionsCommand() *cobra.Command {
	return group("subscriptions", "List and remove subscriptions to events", a.listSubscriptionsCommand(), a.removeSubscriptionCommand())
}

func (a *app) listSubscriptionsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List subscriptions, by kind and name", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, db database, _ []string) error {
			subs, err := queue.Subscriptions(ctx, db.DB)
			if err != nil {
				return err
			}
			return a.print(subs, func(p *page) { printSubscriptions(p, subs) })
		}),
	}
}

func printSubscriptions(p *page, subs []queue.SubscriptionInfo) {
	if len(subs) == 0 {
		p.line("No subscriptions. Register a handler with queue.Subscription, or store one with queue.Subscribe.")
		return
	}
	rows := [][]string{{"KIND", "NAME", "QUEUE", "JOB KIND", "BACKLOG", "CREATED"}}
	for _, s := range subs {
		rows = append(rows, []string{s.Kind, s.Name, s.Queue, s.JobKind, strconv.FormatInt(s.Backlog, 10), relative(s.CreatedAt)})
	}
	p.table(rows)
}

func (a *app) removeSubscriptionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "remove KIND NAME", Short: "Stop collecting events for a subscription; the jobs that it has stay", Args: cobra.ExactArgs(2),
		ValidArgsFunction: a.completeSubscription,
		RunE: a.connected(func(ctx context.Context, db database, args []string) error {
			kind, name := args[0], args[1]
			subs, err := queue.Subscriptions(ctx, db.DB)
			if err != nil {
				return err
			}
			i := slices.IndexFunc(subs, func(s queue.SubscriptionInfo) bool { return s.Kind == kind && s.Name == name })
			if i >= 0 {
				err = queue.Unsubscribe(ctx, db.DB, kind, name)
			}
			if i < 0 || errors.Is(err, queue.ErrNotFound) {
				return fail(exitNotFound, "kind %q has no subscription %q; see queuectl subscriptions list", kind, name)
			}
			if err != nil {
				return err
			}
			return a.print(subs[i], func(p *page) {
				p.line("Removed subscription %q to %q. Its jobs, of kind %q, stay.", name, kind, subs[i].JobKind)
				p.line("A program that still has its handler will store it again.")
			})
		}),
	}
}

// completeSubscription offers the kinds that have subscriptions, and then the chosen kind's names.
func (a *app) completeSubscription(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.complete(func(ctx context.Context, db queue.DB) (words []string, err error) {
		subs, err := queue.Subscriptions(ctx, db)
		for _, s := range subs {
			if len(args) == 0 {
				words = append(words, s.Kind)
			} else if len(args) == 1 && s.Kind == args[0] {
				words = append(words, s.Name)
			}
		}
		return words, err
	})(cmd, args, prefix)
}
