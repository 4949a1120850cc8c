package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

func TestLimitChangesOnlyWhatIsNamed(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.insert("a")
	limit := func(flags ...string) queue.Limits {
		c.ok(append([]string{"queues", "limit", "default"}, flags...)...)
		return decoded[[]queue.QueueStats](c, "stats")[0].Limits
	}
	want := queue.Limits{Concurrency: 5, Rate: queue.Rate{Jobs: 100, Per: time.Minute}, Ordered: true}
	assert.Equal(t, want, limit("--concurrency", "5", "--rate", "100/m", "--ordered"))
	want.GroupConcurrency, want.GroupRate = 2, queue.Rate{Jobs: 3, Per: 90 * time.Second}
	assert.Equal(t, want, limit("--group-concurrency", "2", "--group-rate", "3/90s"))
	assert.Equal(t, "Queue \"default\": concurrency 5, group-concurrency 2, rate 100/1m, group-rate 3/1m30s, ordered.\n", c.ok("queues", "limit", "default"))
	want.Rate, want.Ordered = queue.Rate{}, false
	assert.Equal(t, want, limit("--rate", "0", "--ordered=false"))
	assert.Equal(t, queue.Limits{Concurrency: 1}, limit("--clear", "--concurrency", "1"))
}

// The rival's change is uncommitted when the command reads the limits, and commits
// while the command waits to write them.
func TestLimitKeepsAChangeMadeMeanwhile(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]queue.Limits{"first limits": {}, "later limits": {GroupConcurrency: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, ctx := newCLI(t), t.Context()
			if before != (queue.Limits{}) {
				require.NoError(t, queue.SetLimits(ctx, c.db, "mail", before))
			}
			rival, err := c.db.Begin(ctx)
			require.NoError(t, err)
			want := before
			want.Concurrency = 5
			assert.NoError(t, queue.SetLimits(ctx, rival, "mail", want))

			done := make(chan result)
			go func() { done <- c.run("queues", "limit", "mail", "--ordered") }()
			assert.Eventually(t, func() bool {
				var waiting bool
				err := c.db.QueryRow(ctx, `select exists (select from pg_stat_activity
					where datname = current_database() and wait_event_type = 'Lock')`).Scan(&waiting)
				return err == nil && waiting
			}, patience, 10*time.Millisecond)
			assert.NoError(t, rival.Commit(ctx))

			r := <-done
			assert.Equal(t, exitOK, r.code, r.stderr)
			assert.Contains(t, r.stdout, "concurrency 5")
			want.Ordered = true
			assert.Equal(t, want, decoded[[]queue.QueueStats](c, "stats")[0].Limits)
		})
	}
}

func TestLimitOneGroup(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	limit := func(flags ...string) string { return c.ok(append([]string{"queues", "limit", "mail"}, flags...)...) }
	limit("--concurrency", "9")
	limit("--group", "acme", "--concurrency", "4", "--rate", "5/s")
	assert.Equal(t, "Queue \"mail\": concurrency 9.\n  Group \"acme\": concurrency 4, rate 5/1s, weight 3.\n", limit("--group", "acme", "--weight", "3"))
	for _, flags := range [][]string{{"--weight", "2"}, {"--group", "", "--clear"}, {"--group", "acme", "--ordered"}} {
		c.fails(exitUsage, append([]string{"queues", "limit", "mail"}, flags...)...)
	}
	assert.Equal(t, "Queue \"mail\": concurrency 9.\n", limit("--group", "acme", "--clear"))
}
