package engine

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue/internal/model"
)

func TestClaimsStopWhileTooManyBytesWaitToBeStored(t *testing.T) {
	t.Parallel()
	queues := map[string]int{"default": 10}
	r := newRecorder(&runtime{Settings: &Settings{Lease: model.LeaseSpec{Queues: queues}}, inbox: newInbox(queues)})
	large := model.Outcome{Verdict: model.Complete, Result: strings.Repeat("x", 16<<20)}
	for range 5 {
		assert.False(t, r.backlogged())
		r.add([]*model.Claimed{{Queue: "default"}}, []model.Outcome{large}, batchEnd{})
	}
	assert.True(t, r.backlogged(), "80 MiB wait")

	write := r.next()
	assert.Len(t, write, 2, "a write ends with the outcome that takes it past 16 MiB")
	for _, p := range write {
		p.markStored(model.StateCompleted)
	}
	r.forgetStored()
	assert.False(t, r.backlogged(), "48 MiB wait")
}
