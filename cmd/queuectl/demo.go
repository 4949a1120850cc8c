package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/devdb"
)

func (a *app) demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "demo", Short: "Run a throwaway database, a busy shop's jobs and the dashboard", Args: cobra.NoArgs,
		Long: "Run a throwaway database, a busy shop's jobs and the dashboard, until Ctrl-C.\n\n" +
			"It uses the installed PostgreSQL or downloads one, and touches no other database.",
	}
	s := addSite(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if a.url != "" || cmd.Flags().Changed("schema") {
			return fail(exitUsage, "demo makes its own database; to see yours, run queuectl ui")
		}
		return a.demo(ctx, s)
	})
	return cmd
}

func (a *app) demo(ctx context.Context, s *site) (err error) {
	listener, err := a.open(s)
	if err != nil {
		return err
	}
	defer listener.Close()
	server, err := await(a, "Starting PostgreSQL", func() (*devdb.Server, error) { return devdb.Start(ctx) })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	db, err := pgxpool.New(ctx, server.URL())
	if err != nil {
		return err
	}
	defer db.Close()
	if err := queue.Migrate(ctx, db); err != nil {
		return err
	}
	if err := openShop(ctx, db); err != nil {
		return err
	}
	databaseURL, forget, err := shareConnection(db.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer forget()

	home := siteURL(listener)
	err = a.print(map[string]string{"url": home, "database_url": databaseURL}, func(p *page) {
		p.line("The dashboard is at %s", home)
		p.line("")
		p.line("A few things are broken on purpose. In another terminal, try:")
		p.line("")
		p.line("  export DATABASE_URL='%s'", databaseURL)
		p.line("  queuectl stats")
		p.line("  queuectl doctor")
		p.line("  queuectl jobs list --state failed")
		p.line("  queuectl jobs list --tag import:catalog")
		p.line("  queuectl failures")
		p.line("  queuectl timings")
		p.line("")
		p.line("Ctrl-C stops the demo and removes its database.")
	})
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return runShop(ctx, db) })
	g.Go(func() error { return a.serve(ctx, s, listener, db) })
	return g.Wait()
}

// shareConnection returns a URL by which this user's other programs can connect. The
// password is in a file that only they can read, so that not even this one is printed.
func shareConnection(config *pgx.ConnConfig) (databaseURL string, forget func(), err error) {
	file, err := os.CreateTemp("", "queuectl-demo-")
	if err != nil {
		return "", nil, err
	}
	forget = func() { _ = os.Remove(file.Name()) } // it is useless once the server is gone
	_, err = fmt.Fprintf(file, "*:*:*:*:%s\n", config.Password)
	if err = errors.Join(err, file.Close()); err != nil {
		forget()
		return "", nil, err
	}
	path := (&url.URL{Path: file.Name()}).EscapedPath()
	return fmt.Sprintf("postgres://%s@%s:%d/%s?sslmode=disable&passfile=%s", config.User, config.Host, config.Port, config.Database, path), forget, nil
}
