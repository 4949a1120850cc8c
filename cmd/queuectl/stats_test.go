package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

func TestEmptyResults(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for command, want := range map[string]string{"stats": "No queues yet", "schedules": "No schedules", "doctor": "All is well", "failures": "No failures", "timings": "No attempt"} {
		assert.Contains(t, c.ok(command), want)
		assert.Equal(t, "[]\n", c.ok(command, "--json"))
	}
}

func TestStats(t *testing.T) {
	t.Parallel()
	c := mixed(t)
	assert.Regexp(t, `^QUEUE +BLOCKED +SCHEDULED +READY +RUNNING +RETRYING +COMPLETED +FAILED +CANCELLED .*\ndefault +0 +1 +0 +0 +0 +1 +1 +0 +- +0\n$`, c.ok("stats"))
	assert.EqualValues(t, 1, decoded[[]queue.QueueStats](c, "stats")[0].Counts[queue.StateFailed])
}

func TestStatsMarkEstimates(t *testing.T) {
	t.Parallel()
	var p page
	printStats(&p, []queue.QueueStats{{
		Name: "mail", Counts: map[queue.State]int64{queue.StateReady: 1_002_000}, Estimated: []queue.State{queue.StateReady},
		OldestWait: 90 * time.Second, Paused: true, HeldGroups: 2, Limits: queue.Limits{Ordered: true},
	}})
	assert.Regexp(t, `mail +0 +0 +~1,002,000 +0 .* 1m30s +0 +paused, ordered, 2 groups held\n\n~ marks an estimate`, p.text.String())
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	require.NoError(t, queue.SetSchedule(t.Context(), c.db, queue.Schedule{Name: "new-year", Cron: "0 0 1 1 *", Payload: task{}}))
	assert.Regexp(t, `new-year +0 0 1 1 \* +UTC +task +default +never +- +\d{4}-`, c.ok("schedules"))
	assert.Equal(t, time.January, decoded[[]queue.ScheduleInfo](c, "schedules")[0].NextTick.UTC().Month())
}

func TestDoctorFailsOnlyForProblems(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("queues", "pause", "mail")
	assert.Regexp(t, `^note +Queue "mail" is paused.\n +Resume it`, c.ok("doctor"))

	c.insert("a")
	r := c.run("doctor")
	assert.Equal(t, exitFindings, r.code)
	assert.Regexp(t, `^PROBLEM +No live pool works queue "default"`, r.stdout)
	assert.Equal(t, "queuectl: found 1 problem\n", r.stderr)
	assert.Contains(t, c.run("doctor", "--json", "--schema", "missing").stdout, `"code":"schema"`)
}
