package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.switchCommand("pause", "Start no more of a queue's jobs; running ones finish", "Paused", true, queue.Pause)
}

func (a *app) resumeCommand() *cobra.Command {
	return a.switchCommand("resume", "Undo a pause", "Resumed", false, queue.Resume)
}

func (a *app) switchCommand(name, short, past string, paused bool, set func(context.Context, queue.DB, string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " QUEUE", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(queueNames),
		RunE: a.connected(func(ctx context.Context, db database, args []string) error {
			q, err := a.findQueue(ctx, db.DB, args[0])
			if err == nil {
				err = set(ctx, db.DB, q.Name)
			}
			if err != nil {
				return err
			}
			q.Paused = paused
			return a.print(q, func(p *page) { p.line("%s queue %q.", past, q.Name) })
		}),
	}
}
