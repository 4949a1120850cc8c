package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

const goodLine = `{"kind":"a","payload":{}}` + "\n"

func TestInsertAppliesEveryOption(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	got := decoded[inserted](c.piping(`{"kind":"a","payload":{"big":12345678901234567890},"queue":"q","group":"g","priority":-2,"max_attempts":3,"delay":"1h","expires":"2d"}
{"kind":"a","payload":1,"run_at":"2100-01-31 09:00:00+01:00","queue":null}

{"kind":"a","payload":1,"unique_key":"u"}
{"kind":"a","payload":2,"unique_key":"u"}`), "jobs", "insert")
	assert.Equal(t, inserted{3, 1, []insertedJob{{1, 1, false}, {2, 2, false}, {4, 3, false}, {5, 3, true}}}, got)

	jobs := c.jobs()
	first := jobs[0]
	assert.Contains(t, string(first.RawPayload), "12345678901234567890")
	assert.Equal(t, queue.Info{Queue: "q", Group: "g", Priority: -2, MaxAttempts: 3},
		queue.Info{Queue: first.Queue, Group: first.Group, Priority: first.Priority, MaxAttempts: first.MaxAttempts})
	assert.Equal(t, time.Hour, first.RunAt.Sub(first.CreatedAt))
	assert.Equal(t, 2*day, first.ExpiresAt.Sub(first.CreatedAt))
	assert.Equal(t, time.Date(2100, 1, 31, 8, 0, 0, 0, time.UTC), jobs[1].RunAt.UTC())
	assert.Equal(t, "default", jobs[1].Queue)
}

func TestInsertWithKeysThatOutliveOrReplace(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	window := c.piping(`{"kind":"a","payload":1,"unique_key":"w","unique_for":"1h"}`)
	assert.Equal(t, "Inserted job 1.\n", window.ok("jobs", "insert", "-"))
	c.ok("jobs", "cancel", "1")
	assert.Equal(t, "Inserted 0 jobs; 1 line matched the key of an existing job.\n", window.ok("jobs", "insert"))

	c.piping(`{"kind":"a","payload":1,"unique_key":"d","debounce":"1h"}`).ok("jobs", "insert")
	c.piping(`{"kind":"a","payload":2,"unique_key":"d","debounce":"1h"}`).ok("jobs", "insert")
	require.Equal(t, stateList{queue.StateCancelled, queue.StateScheduled}, c.states())
	assert.Equal(t, "2", string(c.jobs()[1].RawPayload))
}

func TestInsertWithMaxWaitStopsPuttingAJobOff(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	debounced := c.piping(`{"kind":"a","payload":1,"unique_key":"d","debounce":"1h","max_wait":"1h"}`)
	debounced.ok("jobs", "insert")
	due := c.jobs()[0].RunAt
	debounced.ok("jobs", "insert")
	assert.Equal(t, due, c.jobs()[0].RunAt)
}

func TestInsertIsAllOrNothingAcrossBatches(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	many := strings.Repeat(goodLine, batchJobs+1)
	assert.Contains(t, c.piping(many+"\n"+`{"kind":"a","payload":1,"priority":9}`).fails(exitUsage, "jobs", "insert"),
		"nothing was inserted: line 5003: Priority must be from -4 to 4")
	assert.Empty(t, c.jobs())

	path := filepath.Join(t.TempDir(), "jobs.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(many), 0o600))
	assert.Equal(t, "Inserted 5,001 jobs.\n", c.ok("jobs", "insert", path))
	n, err := queue.Count(t.Context(), c.db, queue.Filter{})
	require.NoError(t, err)
	assert.EqualValues(t, batchJobs+1, n)
}

func TestInsertNamesTheLineOfABadDependency(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.piping(goodLine).ok("jobs", "insert")
	for field, want := range map[string]struct {
		code    exitCode
		message string
	}{
		`"after":[1,999]`:  {exitNotFound, "line 4: not found: job 999"},
		`"after_end":[-7]`: {exitNotFound, "line 4: not found: job -7"},
		`"before":999`:     {exitNotFound, "line 4: not found: job 999"},
		`"before":1`:       {exitRefused, "line 4: wrong state: job 1"},
	} {
		input := goodLine + "\n" + `{"kind":"a","payload":1,"after":[1]}` + "\n" + `{"kind":"a","payload":1,` + field + "}\n" + goodLine
		assert.Contains(t, c.piping(input).fails(want.code, "jobs", "insert"), "nothing was inserted: "+want.message, field)
	}
	assert.Len(t, c.jobs(), 1)
}

func TestInsertTakesNothingAndTheLargestPayload(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	assert.JSONEq(t, `{"inserted":0,"duplicates":0,"jobs":[]}`, c.ok("jobs", "insert", "--json"))
	c.piping(`{"kind":"a","payload":"`+strings.Repeat("x", 16<<20-2)+`"}`).ok("jobs", "insert")
	assert.Contains(t, c.ok("jobs", "show", "1"), "16,777,216 bytes in all")
}

func TestInterruptEndsAnInsertThatWaitsForInput(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	ctx, interrupt := context.WithCancel(t.Context())
	stdin, producer := io.Pipe()
	defer producer.Close()
	go func() {
		defer interrupt()
		_, _ = io.WriteString(producer, strings.Repeat(goodLine, 2*batchJobs))
	}()
	a := &app{stdin: stdin, stdout: io.Discard, stderr: io.Discard}
	assert.Equal(t, exitInterrupted, a.run(ctx, []string{"jobs", "insert", "--database-url", c.url}))
	assert.Empty(t, c.jobs())
}
