package suite

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	internal "github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestTallyCountsAttemptsByQueueAndKind(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	anHourAgo := queue.RunAt(time.Now().Add(-time.Hour))
	testkit.InsertTasks(t, db, 4, anHourAgo)
	testkit.Insert(t, db, testkit.Chore{}, anHourAgo)
	testkit.Insert(t, db, testkit.Chore{}, anHourAgo, queue.OnQueue("other"))
	reg := testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		if job.Payload.N < 3 {
			return []error{nil, testkit.ErrBoom, queue.Snooze(time.Hour)}[job.Payload.N]
		}
		assert.NoError(t, queue.Cancel(context.WithoutCancel(ctx), db, job.ID))
		<-ctx.Done()
		return ctx.Err()
	}, testkit.Hourly)
	queue.Register(reg, testkit.Ignore[testkit.Chore])
	runToIdle(t, db, reg, queue.Config{Queues: anyQueue(5)})

	testkit.InsertTasks(t, db, 3, anHourAgo, queue.OnQueue("sql"))
	jobs := sqlDequeue(t, db, `'sql', 3`)
	require.True(t, sqlSays(t, db, `complete($1)`, jobs[0].Receipt))
	require.True(t, sqlSays(t, db, `complete($1)`, jobs[1].Receipt))
	require.True(t, sqlSays(t, db, `fail($1, 'boom')`, jobs[2].Receipt))

	// An hour is between 2^21 and 2^22 ms, which element 23 counts. The run that snoozed has no ending, but it is timed.
	assert.Equal(t, []string{"default chore 1 0 0 1 1", "default task 1 1 1 4 4", "other chore 1 0 0 1 1", "sql task 2 1 0 3 3"},
		testkit.Scalar[[]string](t, db, `select array(
			select concat_ws(' ', queue, kind, sum(completed), sum(errored), sum(cancelled), sum(waited[23]), sum((select sum(n) from unnest(ran) n)))
			from queue.tally group by queue, kind order by queue, kind)`))
}

func TestGoAndSQLMakeTheSameHistogram(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	durations := []time.Duration{-time.Second, 0}
	for power := range 34 {
		durations = append(durations, time.Millisecond<<power, time.Millisecond<<power-time.Microsecond)
	}
	var want internal.Histogram
	for _, d := range durations {
		want.Add(d)
	}
	assert.Equal(t, want[:], testkit.Scalar[[]int64](t, db, `select queue._histogram($1)`, durations))
}

func TestTallyCountsAReportOnceThoughItsRequestOrReplyIsLost(t *testing.T) {
	t.Parallel()
	for _, deliver := range []bool{false, true} {
		for _, untilIdle := range []bool{false, true} { // in a heartbeat, or as the pool leaves
			db := queuetest.NewDB(t)
			lossy, sprung := lossyDB(t, db, `"waited"`, deliver)
			testkit.InsertTasks(t, db, 3)
			if untilIdle {
				queuetest.WorkAll(t, lossy, testkit.Tasks(testkit.Succeed))
			} else {
				stop := testkit.StartPool(t, lossy, testkit.Tasks(testkit.Succeed), queue.Config{})
				testkit.AwaitCount(t, db, queue.StateCompleted, 3)
				testkit.Eventually(t, "a report is lost", sprung.Load)
				stop()
			}
			assert.True(t, sprung.Load())
			assert.Equal(t, 3, testkit.Scalar[int](t, db, `select sum(completed) from queue.tally`), "delivered: %v, until idle: %v", deliver, untilIdle)
		}
	}
}
