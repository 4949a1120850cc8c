package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestSignal(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	var got string
	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) (err error) {
		got, err = queue.Await[string](ctx, "review:7", time.Hour)
		return err
	})
	testkit.Insert(t, c.db, testkit.Task{})
	queuetest.WorkAll(t, c.db, reg)

	assert.Contains(t, c.fails(exitUsage, "signal", "review:7", "approved"), "needs its quotes")
	assert.Contains(t, c.fails(exitUsage, "signal", ""), "the signal is empty")
	c.fails(exitUsage, "signal")
	c.fails(exitSchema, "signal", "review:7", "--schema=elsewhere")

	assert.Equal(t, "Sent signal \"review:7\".\n", c.ok("signal", "review:7", `"approved"`))
	assert.Contains(t, c.ok("signal", "review:7", `"rejected"`), "already been sent")
	assert.Equal(t, signalled{"bare", true}, decoded[signalled](c, "signal", "bare"))
	queuetest.WorkAll(t, c.db, reg)
	assert.Equal(t, "approved", got)
}
