//go:build faults

package faults

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/queue/queue"
)

// tally counts what a chaos run did, for its summary.
type tally struct {
	states                       map[queue.State]int
	kinds, runsBy                map[string]int
	limited                      int
	failures, panics, rescues    int // of attempts
	plainSuccesses, plainRepeats int
}

func newTally() tally {
	return tally{states: map[queue.State]int{}, kinds: map[string]int{}, runsBy: map[string]int{}}
}

func (t *tally) add(job *stored) {
	t.states[job.state]++
	t.kinds[job.kind]++
	if job.group != "" {
		t.limited++
	}
	for _, e := range job.errors {
		switch {
		case strings.Contains(e.Message, "died or lost its lease"), strings.Contains(e.Message, "within its lease"):
			t.rescues++
		case e.Stack != "":
			t.panics++
		default:
			t.failures++
		}
	}
	for _, w := range job.runs {
		if w.ok && job.kind == (plain{}).Kind() {
			t.plainSuccesses++
			if w.claimed != job.claimed {
				t.plainRepeats++
			}
		}
	}
}

func (sp spec) sort() string {
	switch {
	case sp.Pull != "":
		return "pulls"
	case sp.SQLQueues != nil:
		return "SQL workers"
	}
	return "pools"
}

func sum(counts map[int64]int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}

func (a *audit) figures() string {
	var dependants int
	for _, want := range a.client.want {
		if want.after != nil {
			dependants++
		}
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	t := a.tally
	return fmt.Sprintf(`%d jobs committed and %d rolled back, besides %d ticks, %d alerts and %d follow-ups
by kind: %s
%d under limits; %d waited for %d others; %d events published; %d debounced keys
ended as: %s
%d runs, by %s
attempts that failed: %d by an error, %d by a panic, %d by the loss of their worker
%d transactional effects; %d of %d successful plain runs were repeated
stories: %s
the database takes %d MiB, and the test %d MiB of memory`,
		len(a.client.want), a.client.rolledBack, len(a.ticks), sum(a.alerts), sum(a.followUps),
		listCounts(t.kinds),
		t.limited, dependants, len(a.finishedAt), len(a.client.published), len(a.debounced),
		listCounts(t.states),
		len(a.runs), listCounts(t.runsBy),
		t.failures, t.panics, t.rescues,
		len(a.effects), t.plainRepeats, t.plainSuccesses,
		listCounts(a.client.told),
		a.number(`select pg_database_size(current_database())`)>>20, memory.Sys>>20)
}
