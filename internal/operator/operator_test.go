package operator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/operator"
)

type states = []queue.State

func TestStatesAreThoseThatWouldChange(t *testing.T) {
	t.Parallel()
	assert.Equal(t, states{"failed"}, operator.Retry.States(nil))
	assert.Equal(t, states{"scheduled"}, operator.Retry.States(states{"running", "scheduled"}))
	assert.Equal(t, states{"blocked", "scheduled", "ready", "running", "retrying", "failed"}, operator.Cancel.States(nil))
	assert.Equal(t, states{}, operator.Delete.States(states{}), "an empty list is not the default")
	assert.Equal(t, states{}, operator.Delete.States(states{"running"}), "not nil, which would match every state")
}

func TestUntilOnlyNarrows(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	earlier, later := now.Add(-time.Hour), now.Add(time.Hour)
	finished, mixed := states{"failed", "cancelled"}, states{"failed", "ready"}
	for name, c := range map[string]struct{ given, want queue.Filter }{
		"any state":     {queue.Filter{}, queue.Filter{CreatedBefore: now}},
		"mixed":         {queue.Filter{States: mixed}, queue.Filter{States: mixed, CreatedBefore: now}},
		"earlier bound": {queue.Filter{CreatedBefore: earlier}, queue.Filter{CreatedBefore: earlier}},
		"later bound":   {queue.Filter{CreatedBefore: later}, queue.Filter{CreatedBefore: now}},
		"finished": {
			queue.Filter{States: finished, CreatedBefore: earlier},
			queue.Filter{States: finished, CreatedBefore: earlier, FinishedBefore: now},
		},
	} {
		assert.Equal(t, c.want, operator.Until(c.given, now), name)
	}
}

func TestCount(t *testing.T) {
	t.Parallel()
	for n, want := range map[int64]string{0: "0 jobs", 1: "1 job", 999: "999 jobs", 1000: "1,000 jobs", 1_002_030: "1,002,030 jobs"} {
		assert.Equal(t, want, operator.Count(n, "job"))
	}
}
