package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

func (a *app) migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate", Short: "Create the schema or bring it up to date", Args: cobra.NoArgs,
		Long: `Create the schema or bring it up to date, in one transaction.

The upgrade from version 1 copies every job, and inserts wait until it has finished.
Programs built for version 1 cannot use the schema afterwards.`,
		Example: "  queuectl migrate\n  queuectl migrate --sql --from 1 | psql -v ON_ERROR_STOP=1",
	}
	printOnly := cmd.Flags().Bool("sql", false, "print the SQL, which is one statement, without connecting")
	from := cmd.Flags().Int("from", 0, "with --sql, the `version` that the schema is at; 0 is a new one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *printOnly:
			return a.printSQL(*from)
		case cmd.Flags().Changed("from"):
			return errors.New("--from is for --sql; migrate finds the version itself")
		}
		return a.connected(a.migrate)(cmd, args)
	}
	return cmd
}

func (a *app) migrate(ctx context.Context, db database, _ []string) error {
	if err := a.busy(func() string { return "Migrating" }, func() error { return queue.Migrate(ctx, db.DB) }); err != nil {
		return exitError{exitFailure, err} // never the advice to migrate
	}
	return a.print(map[string]string{"schema": a.schema}, func(p *page) { p.line("The schema %q is up to date.", a.schema) })
}

func (a *app) printSQL(from int) error {
	text, err := queue.MigrationSQL(a.schema, from)
	if err != nil {
		return err
	}
	if a.started = true; a.json {
		return a.print(map[string]string{"schema": a.schema, "sql": text}, nil)
	}
	_, err = io.WriteString(a.stdout, text)
	return err
}
