package upgrade

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

var freezeTo = flag.String("freeze", "", "dump the sample database to this new file; use the oldest supported PostgreSQL")

// TestSampleDatabase puts a job in every state and every feature to use. Each
// release with a new schema version freezes it in testdata, for tests like version1_test.go.
// What must not have happened by the time that test runs is a century away.
func TestSampleDatabase(t *testing.T) {
	t.Parallel()
	const century = 100 * 365 * 24 * time.Hour
	ctx, db := t.Context(), queuetest.NewDB(t)
	require.NoError(t, queue.SetAlert(ctx, db, testkit.Task{}))
	require.NoError(t, queue.SetLimits(ctx, db, "ordered", queue.Limits{Ordered: true, Concurrency: 5, GroupConcurrency: 2}))
	rate := queue.Rate{Jobs: 1, Per: century}
	require.NoError(t, queue.SetLimits(ctx, db, "rated", queue.Limits{Rate: rate, GroupRate: rate}))
	require.NoError(t, queue.SetGroupLimits(ctx, db, "ordered", "b", queue.GroupLimits{Concurrency: 1, Rate: rate, Weight: 2}))
	require.NoError(t, queue.Subscribe(ctx, db, "chore", "audit"))
	require.NoError(t, queue.Signal(ctx, db, "approved", true))
	require.NoError(t, queue.Pause(ctx, db, "paused"))

	testkit.Insert(t, db, testkit.Chore{Name: "completed"}, queue.UniqueFor("key", century), queue.OnQueue("rated"), queue.Group("a"))
	testkit.Insert(t, db, testkit.Chore{Name: "over its rate"}, queue.OnQueue("rated"), queue.Group("a"))
	testkit.Insert(t, db, testkit.Chore{Name: "failed"}, queue.MaxAttempts(1), queue.OnQueue("ordered"), queue.Group("a"))
	testkit.Insert(t, db, testkit.Chore{Name: "held"}, queue.OnQueue("ordered"), queue.Group("a"))
	testkit.Insert(t, db, testkit.Chore{Name: "retrying"})
	testkit.Insert(t, db, testkit.Chore{Name: "snoozed"})
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[testkit.Chore]) error {
		switch job.Payload.Name {
		case "failed":
			panic("kaboom")
		case "retrying":
			assert.NoError(t, job.SetProgress(ctx, "checkpoint"))
			return queue.RetryAfter(testkit.ErrBoom, time.Hour)
		case "snoozed":
			return queue.Snooze(time.Hour)
		}
		return job.SetResult("result")
	})
	queuetest.WorkAllExpectingPanic(t, db, reg, queue.Config{Retention: century, Logger: testkit.Silent})

	require.NoError(t, queue.Cancel(ctx, db, testkit.Insert(t, db, testkit.Chore{Name: "cancelled"})))
	testkit.Insert(t, db, testkit.Chore{Name: "running"}, queue.Priority(4))
	testkit.Insert(t, db, testkit.Chore{Name: "being cancelled"}, queue.Priority(4))
	_, err := queue.Insert(queue.WithMetadata(ctx, "tenant", "acme"), db, testkit.Chore{Name: "ready"}, queue.Priority(3))
	require.NoError(t, err)
	scheduled := testkit.Insert(t, db, testkit.Chore{Name: "scheduled"}, queue.Delay(century), queue.Group("b"))
	testkit.Insert(t, db, testkit.Chore{Name: "blocked"}, queue.After(scheduled), queue.Tag("user:7"), queue.OnFailure(testkit.Task{}))
	testkit.Insert(t, db, testkit.Chore{Name: "unique"}, queue.Unique("key"))
	testkit.Insert(t, db, testkit.Chore{Name: "debounced"}, queue.Debounce("key", century))
	testkit.Insert(t, db, testkit.Chore{Name: "paused"}, queue.OnQueue("paused"))
	testkit.Insert(t, db, testkit.Chore{Name: "other group"}, queue.OnQueue("ordered"), queue.Group("b"))
	testkit.Insert(t, db, testkit.Chore{Name: "NUL \x00 😀 <&>"})
	require.NoError(t, queue.SetSchedule(ctx, db, queue.Schedule{Name: "daily", Cron: "@daily", Payload: testkit.Chore{Name: "tick"}}))
	testkit.Exec(t, db, `
		update queue.schedule set next_at = next_at - interval '2 days';
		update queue.waiting set run_at = run_at + interval '100 years' where run_at > now();
		update queue.done_log set finished_at = finished_at + interval '100 years'`)

	// The dump is taken while two jobs run, as if their process then died.
	_, err = queue.TryDequeue(ctx, db, queue.Pull{Max: 2, Lease: 5 * time.Second}, func(_ context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Chore]) error {
		testkit.Insert(t, db, testkit.Chore{Name: "expired"}, queue.Expires(time.Microsecond))
		for _, state := range queue.States() {
			assert.Positive(t, testkit.Count(t, db, state), state)
		}
		if err := queue.Cancel(ctx, db, jobs[1].ID); err != nil || *freezeTo == "" {
			return err
		}
		testkit.Exec(t, db, `update queue.lease set process = 'worker:1'`)
		return dump(ctx, db.Config().ConnString(), *freezeTo)
	})
	require.NoError(t, err)
}

func dump(ctx context.Context, url, path string) error {
	text, err := exec.CommandContext(ctx, "pg_dump", "--inserts", "--no-owner", "--no-privileges", url).Output()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	// Without psql's own commands, and the headings that pg_dump adds.
	_, err = file.Write(regexp.MustCompile(`(?m)^\\.*\n|^--\n-- .*\n--\n\n`).ReplaceAll(text, nil))
	return err
}
