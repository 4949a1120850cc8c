package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
)

// mixed has the jobs 1 to 3: a completed, a failed and a scheduled task.
func mixed(t *testing.T) cli {
	c := newCLI(t)
	c.work(task{})
	c.work(task{Panic: "boom"})
	c.insert("task", queue.Delay(time.Hour))
	return c
}

func TestSteerByID(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	assert.Equal(t, "Retried 2 jobs.\n", c.ok("jobs", "retry", "2", "3", "3"))
	assert.Equal(t, "Cancelled 1 job.\n", c.ok("jobs", "cancel", "3"))
	assert.JSONEq(t, `{"changed":1}`, c.ok("jobs", "delete", "1", "--json"))
	assert.Equal(t, "ready, cancelled", c.states().String())
}

func TestSteerGoesOnPastARefusal(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	r := c.run("jobs", "cancel", "1", "3", "99", "--json")
	assert.Equal(t, exitRefused, r.code)
	assert.JSONEq(t, `{"changed":1,"refused":[
		{"id":1,"error":"cancel job 1: wrong state: it has completed"},{"id":99,"error":"cancel job 99: not found"}]}`, r.stdout)
	assert.Regexp(t, `job 1: .*\n.*job 99: `, r.stderr)
	assert.Equal(t, "completed, failed, cancelled", c.states().String())
	c.fails(exitNotFound, "jobs", "retry", "99")
}

func TestSteerByFilter(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	assert.Equal(t, "Would cancel 2 jobs.\n", c.ok("jobs", "cancel", "--kind", "task", "--dry-run", "--yes"))
	assert.Equal(t, "Deleted 0 jobs.\n", c.ok("jobs", "delete", "--state", "failed", "--kind", "", "--yes"), "an unset variable widens nothing")
	assert.Equal(t, "Retried 1 job.\n", c.ok("jobs", "retry", "--kind", "task", "--yes"))
	assert.Equal(t, "completed, ready, scheduled", c.states().String(), "retry leaves scheduled jobs unless they are named")
	assert.Equal(t, "Cancelled 2 jobs.\n", c.ok("jobs", "cancel", "--queue", "default", "--yes"))
	assert.Equal(t, "Deleted 2 jobs.\n", c.ok("jobs", "delete", "--state", "cancelled", "--yes"))
	assert.Equal(t, "completed", c.states().String())
}

func TestAFilterSaysWhyItMayTakeFewerJobsThanWereMeant(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	assert.Contains(t, c.run("jobs", "retry", "--kind", "task", "--dry-run").stderr, "only failed jobs")
	assert.Empty(t, c.run("jobs", "retry", "--state", "failed", "--dry-run").stderr)
	assert.Contains(t, c.run("jobs", "list", "--kind", "task ").stderr, `"task " begins or ends with a space`)
	assert.Contains(t, c.run("jobs", "cancel", "--tag", "user:7\r", "--yes").stderr, `"user:7\r" begins or ends with a space`)
}

func TestFilterAsksFirst(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	for _, answer := range []string{"n\n", "\n", ""} {
		assert.Contains(t, c.answering(answer).fails(exitInterrupted, "jobs", "delete", "--state", "failed"), "Really delete 1 job (failed; all queues; all kinds)? [y/N]")
	}
	assert.Len(t, c.jobs(), 3)
	assert.Equal(t, "Deleted 1 job.\n", c.answering("Y\r\n").ok("jobs", "delete", "--state", "failed"))
}

func TestAConfirmedFilterSparesJobsInsertedSinceTheQuestion(t *testing.T) {
	t.Parallel()
	c := newCLI(t).answering("y\n")
	c.insert("task")
	c.asked = func() {
		_, err := queue.Insert(t.Context(), c.db, task{})
		assert.NoError(t, err)
	}
	assert.Equal(t, "Cancelled 1 job.\n", c.ok("jobs", "cancel", "--kind", "task"))
	assert.Equal(t, "cancelled, ready", c.states().String())
}

func TestAConfirmedFilterSparesJobsFinishedSinceTheQuestion(t *testing.T) {
	t.Parallel()
	c := mixed(t).answering("y\n")
	c.asked = func() { assert.NoError(t, queue.Cancel(t.Context(), c.db, 3)) }
	assert.Equal(t, "Deleted 1 job.\n", c.ok("jobs", "delete", "--state", "failed,cancelled"))
	assert.Equal(t, "completed, cancelled", c.states().String())
}

func TestAConfirmedFilterKeepsOlderThan(t *testing.T) {
	t.Parallel()
	c := mixed(t).answering("y\n")
	assert.Equal(t, "Deleted 0 jobs.\n", c.ok("jobs", "delete", "--older-than", "1d"))
	assert.Len(t, c.jobs(), 3)
}

func TestAnUnsetVariableWidensNoChange(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.work(task{Panic: "boom"}, queue.Group("acme"))
	for _, flag := range []string{"--kind", "--queue", "--group", "--error"} {
		assert.Equal(t, "Deleted 0 jobs.\n", c.ok("jobs", "delete", "--state", "failed", flag, "", "--yes"), flag)
	}
	for _, args := range [][]string{{}, {""}, {"", "--kind", "task"}, {"--kind", "task", "--state", ""}, {"--kind", "task", "--older-than", ""}} {
		c.fails(exitUsage, append([]string{"jobs", "delete", "--yes"}, args...)...)
	}
	assert.Len(t, c.jobs(), 1)
}

func TestAConfirmedFilterSparesJobsThatEnteredItsStateSinceTheQuestion(t *testing.T) {
	t.Parallel()
	c := newCLI(t).answering("y\n")
	c.insert("a")
	c.insert("a", queue.Delay(time.Hour))
	c.asked = func() { assert.NoError(t, queue.Retry(t.Context(), c.db, 2)) }
	assert.Equal(t, "Deleted 1 job.\n", c.ok("jobs", "delete", "--state", "ready"))
	assert.Equal(t, []int64{2}, c.listed("--state|ready"))
}
