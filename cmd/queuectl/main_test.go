package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// patience is how long a test waits for something that should happen at once.
const patience = time.Minute

// cli runs queuectl against a database of the test's own.
type cli struct {
	*testing.T
	db     *pgxpool.Pool
	url    string
	stdin  string
	typing bool
	asked  func() // runs between a question and its answer
}

func newCLI(t *testing.T) cli {
	db := queuetest.NewDB(t)
	return cli{T: t, db: db, url: db.Config().ConnString()}
}

type result struct {
	code           exitCode
	stdout, stderr string
}

func (c cli) piping(text string) cli    { c.stdin = text; return c }
func (c cli) answering(text string) cli { c.stdin, c.typing = text, true; return c }

func (c cli) run(args ...string) result {
	if c.url != "" {
		at := 0
		if len(args) > 0 && args[0] == "__complete" {
			at = 1
		}
		args = slices.Insert(slices.Clone(args), at, "--database-url="+c.url)
	}
	var stdout, stderr strings.Builder
	a := &app{stdin: strings.NewReader(c.stdin), stdout: &stdout, stderr: &stderr, typing: c.typing, listen: refuseToListen}
	if c.asked != nil {
		a.stdin = io.MultiReader(interlude(c.asked), a.stdin)
	}
	code := a.run(c.Context(), args)
	return result{code, stdout.String(), stderr.String()}
}

// interlude is an empty input that runs when it is read.
type interlude func()

func (fn interlude) Read([]byte) (int, error) { fn(); return 0, io.EOF }

func refuseToListen(_, address string) (net.Listener, error) {
	return nil, errors.New("would bind " + address)
}

// ok returns the output of a command that must succeed.
func (c cli) ok(args ...string) string {
	c.Helper()
	r := c.run(args...)
	require.Equal(c, exitOK, r.code, r.stderr)
	return r.stdout
}

// fails returns the complaint of a command that must end with code.
func (c cli) fails(code exitCode, args ...string) string {
	c.Helper()
	r := c.run(args...)
	require.Equal(c, code, r.code, "%v: %s%s", args, r.stdout, r.stderr)
	return r.stderr
}

func decoded[T any](c cli, args ...string) (value T) {
	c.Helper()
	require.NoError(c, json.Unmarshal([]byte(c.ok(append(args, "--json")...)), &value))
	return value
}

func (c cli) insert(kind string, opts ...queue.InsertOption) {
	_, err := queue.Insert(c.Context(), c.db, queue.Raw(kind, []byte(`{"n":1}`)), opts...)
	require.NoError(c, err)
}

// jobs returns the newest 100, oldest first.
func (c cli) jobs() []*queue.Info {
	listing, err := queue.List(c.Context(), c.db, queue.Filter{}, queue.Page{})
	require.NoError(c, err)
	slices.Reverse(listing.Jobs)
	return listing.Jobs
}

func (c cli) states() (states stateList) {
	for _, job := range c.jobs() {
		states = append(states, job.State)
	}
	return states
}

// task panics with its text, if it has any, and otherwise completes.
type task struct{ Panic string }

func (task) Kind() string { return "task" }

// work inserts a task with one attempt, and works it.
func (c cli) work(t task, opts ...queue.InsertOption) {
	_, err := queue.Insert(c.Context(), c.db, t, append(opts, queue.MaxAttempts(1))...)
	require.NoError(c, err)
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[task]) error {
		if job.Payload.Panic != "" {
			panic(job.Payload.Panic)
		}
		return errors.Join(job.SetProgress(ctx, "halfway"), job.SetResult("sent"))
	})
	if t.Panic != "" {
		queuetest.WorkAllExpectingPanic(c, c.db, reg, queue.Config{Logger: slog.New(slog.DiscardHandler)})
	} else {
		queuetest.WorkAll(c, c.db, reg, queue.Config{Logger: slog.New(slog.DiscardHandler)})
	}
}

func TestBadCommandLines(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for line, want := range map[string]string{
		"stat":                            "stats",
		"stats --schema=":                 "cannot be empty",
		"jobs lst":                        `unknown command "lst"`,
		"stats --nope":                    "unknown flag",
		"jobs show":                       "queuectl jobs show --help",
		"jobs show 1x":                    `"1x" is not a job's id`,
		"jobs list --state dead":          "the states are blocked, scheduled, ready",
		"jobs list --state=":              "the states are",
		"jobs list --limit 0":             "from 1 to 10000",
		"jobs list --older-than 3":        "such as 90s",
		"jobs delete":                     "either ids or a filter",
		"jobs delete 1 --kind a":          "either ids or a filter",
		"jobs delete 1 --dry-run":         "--dry-run is for a filter",
		"jobs delete --kind a":            "needs --yes",
		"jobs retry --state completed -y": "cannot retry jobs that are completed",
		"jobs insert no-such-file":        "no-such-file",
		"queues limit a --rate 10":        "jobs/period",
		"queues limit a --concurrency -1": "negative",
		"migrate --from 1":                "--from is for --sql",
		"migrate --sql --from 99":         "version 99",
		"ui --listen 7878":                "host:port",
		"demo":                            "demo makes its own database",
	} {
		assert.Contains(t, c.fails(exitUsage, strings.Fields(line)...), want)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for _, name := range []string{"mail", "media", "other", "m$(x)", "m\x1b[2J"} {
		c.insert("a", queue.OnQueue(name))
	}
	assert.Equal(t, "mail\nmedia\n:4\n", c.ok("__complete", "queues", "pause", "m"))
	assert.Equal(t, "other\n:4\n", c.ok("__complete", "jobs", "list", "--queue", "o"))
	assert.Contains(t, c.ok("__complete", "jobs", "retry", "--state", ""), "failed\n")
	assert.Equal(t, ":4\n", c.ok("__complete", "--schema", "missing", "queues", "pause", ""))
	assert.Contains(t, c.ok("completion", "bash"), "__start_queuectl")
}
