package queueotel_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/queue/queue"
	"github.com/queue/queue/queueotel"
)

func TestObserveReportsDepthAndOldestWait(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	registration, err := queueotel.Observe(r.db, r.options...)
	require.NoError(t, err)
	r.insert(t.Context(), queue.RunAt(time.Now().Add(-time.Hour)))
	r.insert(t.Context())
	r.insert(t.Context(), queue.OnQueue("mail"), queue.Delay(time.Hour))

	depths := map[string]int64{}
	for _, point := range data[metricdata.Gauge[int64]](r, "messaging.queue.depth").DataPoints {
		labels := spelt(point.Attributes.ToSlice())
		depths[labels["messaging.destination.name"]+" "+labels["messaging.queue.job.state"]] = point.Value
	}
	assert.Len(t, depths, 12, "six states of two queues, zeros too")
	assert.Subset(t, depths, map[string]int64{"default ready": 2, "default failed": 0, "mail ready": 0, "mail scheduled": 1})
	waits := map[string]float64{}
	for _, point := range data[metricdata.Gauge[float64]](r, "messaging.queue.oldest_wait").DataPoints {
		waits[spelt(point.Attributes.ToSlice())["messaging.destination.name"]] = point.Value
	}
	assert.Len(t, waits, 2)
	assert.Positive(t, waits["default"])
	assert.Zero(t, waits["mail"])

	require.NoError(t, registration.Unregister())
	assert.Empty(t, r.metrics())
}

func TestUnreadableQueueSparesOtherMetrics(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := queueotel.Observe(queue.InSchema(r.db, "missing"), r.options...)
	require.NoError(t, err)
	r.insert(t.Context())
	r.work(t.Context(), succeed, queue.Config{})

	assert.Contains(t, r.metrics(), "messaging.queue.attempts")
	assert.NotContains(t, r.metrics(), "messaging.queue.depth")
}
