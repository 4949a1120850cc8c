package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// listed returns the ids that jobs list gives for flags that are separated by "|".
func (c cli) listed(flags string) (ids []int64) {
	for _, job := range decoded[queue.Listing](c, strings.Split("jobs|list|"+flags, "|")...).Jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestInsertAndFindAWorkflow(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	const line = `{"kind":"a","payload":{"to":"Ada"}%s}`
	c.piping(fmt.Sprintf(line, `,"tags":["own"],"after":[1]`)).ok("jobs", "insert", "--tag", "all", "--after-end", "2,3")
	c.piping(fmt.Sprintf(line, "")).ok("jobs", "insert", "--before", "4")
	c.piping(fmt.Sprintf(line, "")).ok("jobs", "insert", "--after", "4")

	for flags, want := range map[string][]int64{
		"--tag|own": {4}, "--tag|all": {4}, "--state|blocked": {6, 4}, "--dependencies-of|4": {5, 3, 2, 1}, "--dependants-of|4": {6},
		"--search|ada": {6, 5, 4}, "--search|panic: b": {2}, "--newer-than|1h|--kind|a": {6, 5, 4},
	} {
		assert.Equal(t, want, c.listed(flags), flags)
	}
	assert.Regexp(t, `MATCH\n6 .*\{"to":"Ada"\}`, c.ok("jobs", "list", "--search", "ada"))
	assert.Equal(t, "3 jobs\n", c.ok("jobs", "list", "--search", "ada", "--count"))
	assert.Regexp(t, `(?s)Tags +all, own.*Depends on: 1 of 4 completed, 1 failed\n +2 +failed +task\n.*Followed by\n +6 +blocked`, c.ok("jobs", "show", "4"))

	for _, flag := range []string{"--after", "--after-end", "--before", "--tag"} {
		assert.NotEqual(t, exitOK, c.piping(fmt.Sprintf(line, "")).run("jobs", "insert", flag, "").code, "an unset variable must not drop %s", flag)
	}
	for _, flag := range []string{"--tag", "--schedule", "--search", "--dependencies-of", "--dependants-of", "--newer-than"} {
		c.fails(exitUsage, "jobs", "delete", "--yes", "--kind", "a", flag, "")
	}
	assert.Len(t, c.jobs(), 6)
}

func TestShowListsSteps(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.insert("task")
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[task]) error {
		if _, err := queue.Step(ctx, "charge", func(context.Context) (int, error) { return 81, nil }); err != nil {
			return err
		}
		return queue.Sleep(ctx, "rest", time.Hour)
	})
	queuetest.WorkAll(t, c.db, reg, queue.Config{Logger: slog.New(slog.DiscardHandler)})
	assert.Regexp(t, `Steps\n +charge +began .* took .* 81\n +rest +began .* until .* sleeping\n`, c.ok("jobs", "show", "1"))
	assert.Len(t, decoded[shown](c, "jobs", "show", "1").Steps, 2)
}

func TestFailuresTimingsAndWorkers(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.work(task{Panic: "request 7001"})
	c.work(task{Panic: "request 7002"})
	assert.Regexp(t, `^2 failed jobs of kind task.*\n  panic: request <\*>\n    such as: panic: request 7002`, c.ok("failures"))
	assert.Regexp(t, `default +task +2 .* 100%`, c.ok("timings"))
	assert.Equal(t, "Retried 2 jobs.\n", c.ok("jobs", "retry", "--error", "panic: request <*>", "--yes"))

	_, err := c.db.Exec(t.Context(), `set local application_name = 'mailer.py'; select queue.dequeue()`)
	require.NoError(t, err)
	assert.Regexp(t, `sql .*mailer\.py.* default`, c.ok("workers"))
	assert.Regexp(t, `^Told 1 running job to stop`, c.ok("jobs", "cancel", "1"))
}

func TestRunASchedule(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	require.NoError(t, queue.SetSchedule(t.Context(), c.db, queue.Schedule{Name: "new-year", Cron: "0 0 1 1 *", Payload: task{}}))
	c.insert("other")
	assert.Equal(t, "Inserted job 2.\n", c.ok("schedules", "run", "new-year"))
	assert.Contains(t, c.ok("schedules"), "2 (ready)")
	assert.Equal(t, []int64{2}, c.listed("--schedule|new-year"))
	c.fails(exitNotFound, "schedules", "run", "absent")
}
