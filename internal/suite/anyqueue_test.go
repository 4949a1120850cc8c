package suite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func anyQueue(workers int) map[string]int { return map[string]int{"*": workers} }

func TestUnnamedQueuesTakeTurns(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.InsertTasks(t, db, 100, queue.OnQueue("a"), queue.Priority(4))
	testkit.InsertTasks(t, db, 10, queue.OnQueue("b"))
	testkit.InsertTasks(t, db, 10, queue.OnQueue("c"), queue.Group("g"))
	var order strings.Builder
	runToIdle(t, db, testkit.Tasks(func(_ context.Context, job *queue.Job[testkit.Task]) error {
		order.WriteString(job.Queue)
		return nil
	}), queue.Config{Queues: anyQueue(1)})
	require.Equal(t, 120, order.Len())
	for _, name := range []string{"a", "b", "c"} { // the first turn of c goes on finding that it has groups
		assert.InDelta(t, 9, strings.Count(order.String()[:27], name), 1, order.String())
	}
}

func TestUnnamedQueuesShareTheirWorkersAndNoOthers(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	for _, name := range []string{"a", "b", "c", "named"} {
		testkit.InsertTasks(t, db, 10, queue.OnQueue(name))
	}
	gate := testkit.NewGate()
	testkit.StartPool(t, db, testkit.Tasks(gate.Handle), queue.Config{Queues: map[string]int{"*": 6, "named": 1, "idle": 5}})
	running := map[string]int{}
	for range 7 {
		running[testkit.Receive(t, gate.Started).Queue]++
	}
	assert.Equal(t, map[string]int{"a": 2, "b": 2, "c": 2, "named": 1}, running)
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("idle"))
	assert.Equal(t, "idle", testkit.Receive(t, gate.Started).Queue)
	assert.Equal(t, 8, testkit.Count(t, db, queue.StateRunning))
	close(gate.Open)
	testkit.AwaitCount(t, db, queue.StateCompleted, 41)
}

func TestQueuesFirstUsedLaterAreWorked(t *testing.T) {
	t.Parallel()
	for notify, poll := range map[string]time.Duration{"on": time.Hour, "off": 20 * time.Millisecond} {
		t.Run("notifications "+notify, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			reg := testkit.Tasks(testkit.Succeed)
			queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Chore]) error { return nil })
			testkit.StartPool(t, db, reg, queue.Config{Queues: anyQueue(2), Poll: poll})
			for i, name := range []string{"a", "b", "*", "a", "default", "b"} {
				tx := testkit.Begin(t, db)
				testkit.Exec(t, tx, `set local queue.notify = `+notify)
				id := testkit.Insert(t, tx, []queue.Payload{testkit.Task{}, testkit.Chore{}}[i%2],
					queue.OnQueue(name), queue.Delay(time.Duration(i)*10*time.Millisecond))
				require.NoError(t, tx.Commit(t.Context()))
				testkit.AwaitState(t, db, id, queue.StateCompleted)
			}
		})
	}
}

func TestRunUntilIdleWorksEveryUnnamedQueueWithinItsLimits(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	cfg := queue.Config{Queues: anyQueue(3), Poll: time.Hour}
	reg := testkit.Tasks(testkit.Succeed)
	runToIdle(t, db, reg, cfg) // with no queue at all

	hourly := queue.Rate{Jobs: 2, Per: time.Hour}
	require.NoError(t, queue.SetLimits(t.Context(), db, "rate", queue.Limits{Rate: hourly}))
	require.NoError(t, queue.SetLimits(t.Context(), db, "group rate", queue.Limits{GroupRate: hourly}))
	require.NoError(t, queue.SetLimits(t.Context(), db, "ordered", queue.Limits{Ordered: true}))
	require.NoError(t, queue.Pause(t.Context(), db, "paused"))
	for _, name := range []string{"rate", "group rate", "ordered", "paused"} {
		testkit.InsertTasks(t, db, 5, queue.OnQueue(name), queue.Group("g"))
		testkit.InsertTasks(t, db, 5, queue.OnQueue(name), queue.Group("h"))
	}
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("later"), queue.Delay(time.Hour))
	testkit.Orphan(t, db)
	testkit.Insert(t, db, testkit.Chore{})
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, _ *queue.Job[testkit.Chore]) error {
		_, err := tx.Exec(ctx, `set local queue.notify = off; select queue.insert('task', '{}', 'follow-up')`)
		return err
	})
	runToIdle(t, db, reg, cfg)
	assert.Equal(t, map[string]int{"rate": 2, "group rate": 4, "ordered": 10, "default": 2, "follow-up": 1}, testkit.Scalar[map[string]int](t, db,
		`select json_object_agg(queue, n) from (select queue, count(*) as n from queue.jobs where state = 'completed' group by 1) q`))
}

func TestRetentionAppliesToUnnamedQueues(t *testing.T) {
	t.Parallel()
	for _, retention := range []time.Duration{queue.NoRetention, time.Millisecond} {
		t.Run(fmt.Sprint(retention), func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			reg := testkit.Tasks(testkit.Succeed)
			testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("earlier"))
			runToIdle(t, db, reg, queue.Config{Queues: map[string]int{"earlier": 1}})
			testkit.StartPool(t, db, reg, queue.Config{Queues: map[string]int{"kept": 1}, Retention: time.Hour})
			testkit.StartPool(t, db, reg, queue.Config{Queues: anyQueue(1), Retention: retention})
			kept := testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("kept"))
			testkit.AwaitState(t, db, kept, queue.StateCompleted)
			testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("later"))
			testkit.Eventually(t, "only the job with a longer retention is left", func() bool {
				return slices.Equal([]int64{kept}, testkit.Scalar[[]int64](t, db, `select array(select id from queue.jobs)`))
			})
		})
	}
}

type billed struct{}

func (billed) Kind() string                  { return "billed" }
func (billed) Options() []queue.InsertOption { return []queue.InsertOption{queue.OnQueue("billing")} }

func TestOnlyAPoolThatNamesNoQueuesIsWarnedOfAKindsQueue(t *testing.T) {
	t.Parallel()
	db, reg := testkit.EmptyDB(t), testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Ignore[billed])
	logOf := func(queues map[string]int) string {
		var log testkit.LogBook
		_, err := queue.NewPool(db, reg, queue.Config{Queues: queues, Logger: log.Logger()})
		require.NoError(t, err)
		return log.String()
	}
	assert.Contains(t, logOf(nil), "kind=billed queue=billing")
	for _, name := range []string{"*", "billing", "default"} {
		assert.Empty(t, logOf(map[string]int{name: 1}), name)
	}
}
