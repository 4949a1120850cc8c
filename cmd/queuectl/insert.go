package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

// A batch bounds the memory that a file of any size takes.
const (
	batchJobs  = 5000
	batchBytes = 8 << 20
)

func (a *app) insertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "insert [FILE]", Short: "Insert jobs from JSON Lines, all or none", Args: cobra.MaximumNArgs(1),
		Long: `Insert jobs from a file or standard input, in one transaction: all or none.

Each line is a JSON object with these fields, of which the first two are required:

  kind          the handler's name
  payload       any JSON
  queue         default "default"
  group         such as a tenant
  priority      -4 to 4, higher first; default 0
  max_attempts  default 25
  delay         such as "90s", "1h30m" or "7d"
  run_at        such as "2030-01-31T09:00:00Z"
  expires       a duration from the insert
  unique_key    skip the job if an unfinished one of its kind has this key
  unique_for    with unique_key: hold the key for this duration instead
  debounce      with unique_key: wait this long, replacing the job that has the key
  max_wait      with debounce: put the job off by no more than this in all
  tags          a list, such as ["user:7"]
  after         a list of the ids of jobs that must complete first
  after_end     the same, but any end will do
  before        the id of a blocked job, which then waits for this one too

The flags of the same names apply to every line, and add to its lists.`,
		Example:           `  echo '{"kind":"email","payload":{"To":"ada@example.com"}}' | queuectl jobs insert`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	options := addInsertOptions(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, db database, args []string) error { return a.insert(ctx, db, args, options()) })
	return cmd
}

// addInsertOptions defines the flags that apply to every job, and returns a function that reads them.
func addInsertOptions(cmd *cobra.Command) func() []queue.InsertOption {
	flags := cmd.Flags()
	tags := flags.StringArray("tag", nil, "give every job this `tag` (repeatable)")
	after := flags.Int64Slice("after", nil, "keep every job blocked until the jobs with these `ids` have completed")
	afterEnd := flags.Int64Slice("after-end", nil, "keep every job blocked until the jobs with these `ids` have ended")
	var before jobID
	flags.Var(&before, "before", "make the blocked job with this id wait for every job too")
	return func() (opts []queue.InsertOption) {
		add := func(given bool, opt queue.InsertOption) {
			if given {
				opts = append(opts, opt)
			}
		}
		add(*tags != nil, queue.Tag(*tags...))
		add(*after != nil, queue.After(*after...))
		add(*afterEnd != nil, queue.AfterEnd(*afterEnd...))
		add(before != 0, queue.Before(int64(before)))
		return opts
	}
}

func (a *app) insert(ctx context.Context, db database, args []string, opts []queue.InsertOption) error {
	var input io.Reader
	if len(args) == 1 && args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return exitError{exitUsage, err}
		}
		defer file.Close()
		input = interruptible(ctx, file)
	} else if input = interruptible(ctx, a.stdin); a.typing {
		fmt.Fprintln(a.stderr, `Type one job a line, such as {"kind":"email","payload":{}}, then Ctrl-D.`)
		a.watching = false // progress would overwrite what is being typed
	}

	l := &loader{opts: opts, keepAll: a.json, result: inserted{Jobs: []insertedJob{}}}
	err := a.busy(func() string { return "Inserting: " + operator.Count(l.sent.Load(), "job") + " so far" }, func() error {
		return a.transact(ctx, db, pgx.ReadCommitted, func(tx queue.DB) error { return l.load(ctx, tx, input) })
	})
	if err != nil {
		return err
	}
	return a.print(l.result, l.result.print)
}

// inserted is the result of insert.
type inserted struct {
	Inserted   int64         `json:"inserted"`
	Duplicates int64         `json:"duplicates"`
	Jobs       []insertedJob `json:"jobs"`
}

type insertedJob struct {
	Line      int   `json:"line"`
	ID        int64 `json:"id"`
	Duplicate bool  `json:"duplicate"`
}

func (r inserted) print(p *page) {
	switch {
	case r.Inserted == 1 && r.Duplicates == 0:
		p.line("Inserted job %d.", r.Jobs[0].ID)
	case r.Duplicates == 0:
		p.line("Inserted %s.", operator.Count(r.Inserted, "job"))
	default:
		p.line("Inserted %s; %s matched the key of an existing job.", operator.Count(r.Inserted, "job"), operator.Count(r.Duplicates, "line"))
	}
}

// loader sends jobs in batches, as it reads them.
type loader struct {
	opts    []queue.InsertOption
	keepAll bool         // in result.Jobs, and not only the first
	sent    atomic.Int64 // read by the progress line
	result  inserted
}

func (l *loader) load(ctx context.Context, db queue.DB, input io.Reader) error {
	var batch []entry
	size := 0
	for e, err := range readJobs(input) {
		if err != nil {
			return err
		}
		if batch, size = append(batch, e), size+e.size; len(batch) == batchJobs || size >= batchBytes {
			if err := l.send(ctx, db, batch); err != nil {
				return err
			}
			batch, size = batch[:0], 0
		}
	}
	return l.send(ctx, db, batch)
}

func (l *loader) send(ctx context.Context, db queue.DB, batch []entry) error {
	jobs := make([]queue.Payload, len(batch))
	for i, e := range batch {
		jobs[i] = e.job
	}
	stored, err := queue.InsertMany(ctx, db, jobs, l.opts...)
	if refused, ok := errors.AsType[*queue.BatchError](err); ok {
		return lineError(batch[refused.Index].line, refused.Err)
	} else if err != nil {
		return fmt.Errorf("nothing was inserted: %w", err)
	}
	for i, job := range stored {
		if job.Duplicate {
			l.result.Duplicates++
		} else {
			l.result.Inserted++
		}
		if l.keepAll || len(l.result.Jobs) == 0 {
			l.result.Jobs = append(l.result.Jobs, insertedJob{batch[i].line, job.ID, job.Duplicate})
		}
	}
	l.sent.Add(int64(len(stored)))
	return nil
}
