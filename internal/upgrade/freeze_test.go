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
	require.NoError(t, queue.SetAlert(ctx, db, task{}))
	require.NoError(t, queue.SetLimits(ctx, db, "ordered", queue.Limits{Ordered: true, Concurrency: 5, GroupConcurrency: 2}))
	rate := queue.Rate{Jobs: 1, Per: century}
	require.NoError(t, queue.SetLimits(ctx, db, "rated", queue.Limits{Rate: rate, GroupRate: rate}))
	require.NoError(t, queue.Pause(ctx, db, "paused"))

	insertJob(t, db, chore{"completed"}, queue.UniqueFor("key", century), queue.OnQueue("rated"), queue.Group("a"))
	insertJob(t, db, chore{"over its rate"}, queue.OnQueue("rated"), queue.Group("a"))
	insertJob(t, db, chore{"failed"}, queue.MaxAttempts(1), queue.OnQueue("ordered"), queue.Group("a"))
	insertJob(t, db, chore{"held"}, queue.OnQueue("ordered"), queue.Group("a"))
	insertJob(t, db, chore{"retrying"})
	insertJob(t, db, chore{"snoozed"})
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[chore]) error {
		switch job.Payload.Name {
		case "failed":
			panic("kaboom")
		case "retrying":
			assert.NoError(t, job.SetProgress(ctx, "checkpoint"))
			return queue.RetryAfter(errBoom, time.Hour)
		case "snoozed":
			return queue.Snooze(time.Hour)
		}
		return job.SetResult("result")
	})
	queuetest.WorkAll(t, db, reg, queue.Config{Retention: century, Logger: silent})

	require.NoError(t, queue.Cancel(ctx, db, insertJob(t, db, chore{"cancelled"})))
	insertJob(t, db, chore{"running"}, queue.Priority(4))
	insertJob(t, db, chore{"being cancelled"}, queue.Priority(4))
	_, err := queue.Insert(queue.WithMetadata(ctx, "tenant", "acme"), db, chore{"ready"}, queue.Priority(3))
	require.NoError(t, err)
	insertJob(t, db, chore{"scheduled"}, queue.Delay(century), queue.Group("b"))
	insertJob(t, db, chore{"unique"}, queue.Unique("key"))
	insertJob(t, db, chore{"debounced"}, queue.Debounce("key", century))
	insertJob(t, db, chore{"paused"}, queue.OnQueue("paused"))
	insertJob(t, db, chore{"other group"}, queue.OnQueue("ordered"), queue.Group("b"))
	insertJob(t, db, chore{"NUL \x00 😀 <&>"})
	require.NoError(t, queue.SetSchedule(ctx, db, queue.Schedule{Name: "daily", Cron: "@daily", Payload: chore{"tick"}}))
	execSQL(t, db, `
		update queue.schedule set next_at = next_at - interval '2 days';
		update queue.waiting set run_at = run_at + interval '100 years' where run_at > now();
		update queue.done_log set finished_at = finished_at + interval '100 years'`)

	// The dump is taken while two jobs run, as if their process then died.
	_, err = queue.TryDequeue(ctx, db, queue.Pull{Max: 2, Lease: 5 * time.Second}, func(_ context.Context, _ pgx.Tx, jobs []*queue.Job[chore]) error {
		insertJob(t, db, chore{"expired"}, queue.Expires(time.Microsecond))
		for _, state := range queue.States() {
			assert.Positive(t, countJobs(t, db, state), state)
		}
		if err := queue.Cancel(ctx, db, jobs[1].ID); err != nil || *freezeTo == "" {
			return err
		}
		execSQL(t, db, `update queue.lease set process = 'worker:1'`)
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
