package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

// complete offers the shell names from the database, or none if that is slow or away.
func (a *app) complete(lookUp func(context.Context, queue.DB) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		var names []string
		if db, err := a.connect(ctx); err == nil {
			defer db.pool.Close()
			names, _ = lookUp(ctx, db.DB)
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) || !plain(name) })
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// plain reports whether a stored name is safe to hand to a completion script, which
// prints it and may expand it.
func plain(name string) bool {
	return escape(name) == name && !strings.ContainsAny(name, "$`\\\"'<>()&;|")
}

func queueNames(ctx context.Context, db queue.DB) (names []string, err error) {
	queues, err := queue.Stats(ctx, db)
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names, err
}

func kindNames(ctx context.Context, db queue.DB) (names []string, err error) {
	pools, err := queue.Pools(ctx, db)
	for _, pool := range pools {
		names = append(names, pool.Kinds...)
	}
	return names, err
}

func scheduleNames(ctx context.Context, db queue.DB) (names []string, err error) {
	schedules, err := queue.Schedules(ctx, db)
	for _, s := range schedules {
		names = append(names, s.Name)
	}
	return names, err
}
