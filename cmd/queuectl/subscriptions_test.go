package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

func TestSubscriptionsAreListedAndRemoved(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	assert.Contains(t, c.ok("subscriptions", "list"), "No subscriptions.")
	assert.Equal(t, "[]\n", c.ok("subscriptions", "list", "--json"))

	require.NoError(t, queue.Subscribe(t.Context(), c.db, "order", "mail", queue.OnQueue("outbox")))
	require.NoError(t, queue.Subscribe(t.Context(), c.db, "order", "audit"))
	published, err := queue.Publish(t.Context(), c.db, queue.Raw("order", []byte(`{}`)))
	require.NoError(t, err)
	assert.Regexp(t, `order +audit +default +order/audit +1 .*\norder +mail +outbox +order/mail `, c.ok("subscriptions", "list"))
	assert.Contains(t, c.ok("__complete", "subscriptions", "remove", ""), "order\n:")
	assert.Contains(t, c.ok("__complete", "subscriptions", "remove", "order", ""), "audit\nmail\n:")

	assert.Contains(t, c.ok("subscriptions", "remove", "order", "mail"), `Its jobs, of kind "order/mail", stay.`)
	assert.Contains(t, c.fails(exitNotFound, "subscriptions", "remove", "order", "mail"), `no subscription "mail"`)
	c.fails(exitUsage, "subscriptions", "remove", "order")
	left := decoded[[]queue.SubscriptionInfo](c, "subscriptions", "list")
	require.Len(t, left, 1)
	assert.Equal(t, left[0], decoded[queue.SubscriptionInfo](c, "subscriptions", "remove", "order", "audit"))

	job, err := queue.Get(t.Context(), c.db, published[1].ID)
	require.NoError(t, err)
	assert.Equal(t, queue.StateReady, job.State)
}
