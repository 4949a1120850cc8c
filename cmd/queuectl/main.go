// Queuectl shows and steers a queue from the command line. Try it with
//
//	queuectl demo
package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/queue/queue/internal/operator"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, listen: net.Listen,
		typing: term.IsTerminal(int(os.Stdin.Fd())), watching: term.IsTerminal(int(os.Stderr.Fd())),
	}
	os.Exit(int(a.run(ctx, os.Args[1:])))
}

// app is one run of the program: its surroundings and its global flags.
type app struct {
	stdin            io.Reader
	stdout, stderr   io.Writer
	typing, watching bool // whether stdin, and stderr, are terminals
	listen           func(network, address string) (net.Listener, error)

	url, schema string
	json        bool
	started     bool // the command line was accepted
}

func (a *app) run(ctx context.Context, args []string) exitCode {
	root := &cobra.Command{
		Use:   "queuectl",
		Short: "See and steer a queue of background jobs on PostgreSQL",
		Long: "See and steer a queue of background jobs on PostgreSQL.\n\n" +
			"The database is --database-url, else DATABASE_URL, else the PG* variables.\n" +
			"To look around without one, run: queuectl demo\n\n" + exitCodeHelp,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// A script's unset variable must not lead to some other queue.
			if a.schema == "" || a.url == "" && cmd.Flags().Changed("database-url") {
				return errors.New("--database-url and --schema cannot be empty; for the default, leave the flag out")
			}
			return nil
		},
	}
	flags := root.PersistentFlags()
	// DATABASE_URL is not this flag's default, because --help prints defaults.
	flags.StringVar(&a.url, "database-url", "", "connection `string`, as a URL or key=value pairs")
	flags.StringVar(&a.schema, "schema", "queue", "the `name` of the schema that holds the queue")
	flags.BoolVar(&a.json, "json", false, "print JSON, for scripts")
	root.AddCommand(
		a.migrateCommand(), a.statsCommand(), a.timingsCommand(), a.failuresCommand(), a.workersCommand(),
		a.schedulesCommand(), a.subscriptionsCommand(), a.signalCommand(), a.doctorCommand(), a.uiCommand(), a.demoCommand(),
		group("jobs", "List, show, insert, retry, cancel and delete jobs",
			a.listCommand(), a.showCommand(), a.insertCommand(),
			a.steerCommand(operator.Retry, "Make failed, cancelled or waiting jobs ready now"),
			a.steerCommand(operator.Cancel, "Stop jobs, running ones too, and keep them from running again"),
			a.steerCommand(operator.Delete, "Remove jobs for good, unless they are running")),
		group("queues", "Pause, resume and limit queues", a.pauseCommand(), a.resumeCommand(), a.limitCommand()),
		a.importCommand(),
	)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	return a.report(ctx, cmd, err)
}

// group makes a command that only holds others. Left to itself, cobra answers a
// misspelt subcommand with help and success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

type runE = func(*cobra.Command, []string) error

// action marks the point after which an error is no longer the command line's fault.
func (a *app) action(fn func(ctx context.Context, args []string) error) runE {
	return func(cmd *cobra.Command, args []string) error {
		a.started = true
		return fn(cmd.Context(), args)
	}
}
