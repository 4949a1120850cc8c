package suite

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// subscribe stores a subscription to tasks.
func subscribe(t *testing.T, db queue.DB, name string, opts ...queue.InsertOption) {
	t.Helper()
	require.NoError(t, queue.Subscribe(t.Context(), db, "task", name, opts...))
}

// publish returns the jobs of an event, as they are stored.
func publish(t *testing.T, db queue.DB, p queue.Payload, opts ...queue.InsertOption) (jobs []*queue.Info) {
	t.Helper()
	inserted, err := queue.Publish(t.Context(), db, p, opts...)
	require.NoError(t, err)
	for _, in := range inserted {
		jobs = append(jobs, testkit.Get(t, db, in.ID))
	}
	return jobs
}

func kindsOf(jobs []*queue.Info) (kinds []string) {
	for _, job := range jobs {
		kinds = append(kinds, job.Kind)
	}
	return kinds
}

func TestPublishInsertsAJobForEachSubscriptionInTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	assert.Empty(t, publish(t, db, testkit.Task{}))
	assert.Equal(t, []int64{}, testkit.Scalar[[]int64](t, db, `select queue.publish('task', '{}')`))
	subscribe(t, db, "b")
	subscribe(t, db, "a")
	assert.Empty(t, publish(t, db, testkit.Chore{}))

	tx := testkit.Begin(t, db)
	assert.Len(t, publish(t, tx, testkit.Task{}), 2)
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Zero(t, testkit.Count(t, db))

	inserted, err := queue.Publish(queue.WithMetadata(t.Context(), "tenant", "acme"), db, testkit.Task{N: 7})
	require.NoError(t, err)
	require.Len(t, inserted, 2)
	for i, kind := range []string{"task/a", "task/b"} {
		job := testkit.Get(t, db, inserted[i].ID)
		assert.Equal(t, kind, job.Kind)
		assert.JSONEq(t, `{"N":7}`, string(job.RawPayload))
		assert.Equal(t, map[string]string{"tenant": "acme"}, job.Metadata)
	}
}

func TestTopicsWorkOnEverySortOfConnection(t *testing.T) {
	t.Parallel()
	pool := queuetest.NewDB(t)
	std := stdlib.OpenDBFromPool(pool)
	defer std.Close()
	require.NoError(t, queue.Migrate(t.Context(), queue.InSchema(pool, "other")))
	handles := map[string]queue.DB{"database/sql": queue.SQL(std), "another schema": queue.InSchema(pool, "other")}
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		handles[mode.String()] = testkit.Reconfigured(t, pool, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
	}
	for name, db := range handles {
		subscribe(t, db, "é", queue.OnQueue("q"))
		assert.Equal(t, []string{"task/é"}, kindsOf(publish(t, db, testkit.Task{}, queue.Unique(name))), name)
		subs, err := queue.Subscriptions(t.Context(), db)
		require.NoError(t, err, name)
		require.Len(t, subs, 1, name)
		backlog, err := queue.Count(t.Context(), db, queue.Filter{})
		require.NoError(t, err, name)
		assert.Equal(t, queue.SubscriptionInfo{Kind: "task", Name: "é", JobKind: "task/é", Queue: "q", CreatedAt: subs[0].CreatedAt, Backlog: backlog}, subs[0], name)
		require.NoError(t, queue.Unsubscribe(t.Context(), db, "task", "é"), name)
		require.ErrorIs(t, queue.Unsubscribe(t.Context(), db, "task", "é"), queue.ErrNotFound, name)
	}
}

func TestSubscriptionsOfOneProcessHaveTheirOwnRetriesAndOutliveIt(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	reg := testkit.Tasks(testkit.Succeed)
	queue.Register(reg, testkit.Succeed, queue.Subscription("good"))
	queue.Register(reg, testkit.Returning(testkit.ErrBoom), queue.Subscription("bad", queue.OnQueue("other"), queue.MaxAttempts(2)), queue.Backoff(testkit.NoBackoff))
	cfg := queue.Config{Queues: map[string]int{"default": 1, "other": 1}, Logger: testkit.Silent}
	testkit.StartPool(t, db, reg, cfg)()

	jobs := publish(t, db, testkit.Task{})
	require.Equal(t, []string{"task/bad", "task/good"}, kindsOf(jobs), "the plain handler gets no event")
	stop := testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed), cfg) // a release that has lost the subscriptions
	testkit.AwaitState(t, db, testkit.Insert(t, db, testkit.Task{}), queue.StateCompleted)
	stop()
	assert.Equal(t, 2, testkit.Count(t, db, queue.StateReady))

	require.NoError(t, queue.Unsubscribe(t.Context(), db, "task", "good"))
	assert.Equal(t, []string{"task/bad"}, kindsOf(publish(t, db, testkit.Task{})))
	testkit.StartPool(t, db, reg, cfg)
	bad, good := testkit.AwaitState(t, db, jobs[0].ID, queue.StateFailed), testkit.AwaitState(t, db, jobs[1].ID, queue.StateCompleted)
	assert.Equal(t, "other", bad.Queue)
	assert.Len(t, bad.Errors, 2)
	assert.Equal(t, 1, good.Attempt)
	assert.Len(t, publish(t, db, testkit.Task{}), 2, "the pool has stored it again")
}

func TestAKeyAppliesToEachSubscriptionSeparately(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		key     queue.InsertOption
		inSQL   string
		payload string // that the first jobs end up with
	}{
		"Unique":    {queue.Unique("k"), "", `{"N":1}`},
		"UniqueFor": {queue.UniqueFor("k", time.Hour), ", unique_for => '1 hour'", `{"N":1}`},
		"Debounce":  {queue.Debounce("k", time.Hour), ", debounce => '1 hour'", `{"N":2}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			testkit.Insert(t, db, testkit.Task{}, tc.key)
			for _, name := range []string{"a", "b", "c"} {
				subscribe(t, db, name)
			}
			first := publish(t, db, testkit.Task{N: 1}, tc.key)
			require.Equal(t, []string{"task/a", "task/b", "task/c"}, kindsOf(first))

			subscribe(t, db, "d")
			again, err := queue.Publish(t.Context(), db, testkit.Task{N: 2}, tc.key)
			require.NoError(t, err)
			for i, job := range first {
				assert.Equal(t, queue.Inserted{ID: job.ID, Duplicate: true}, again[i])
				assert.JSONEq(t, tc.payload, string(testkit.Get(t, db, job.ID).RawPayload))
			}
			assert.False(t, again[3].Duplicate)
			assert.Equal(t, queue.IDs(again), testkit.Scalar[[]int64](t, db, `select queue.publish('task', '{}', unique_key => 'k'`+tc.inSQL+`)`))
			assert.Equal(t, 5, testkit.Count(t, db))
		})
	}
}

func TestASubscriptionsOptionsOverrideThePublishers(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	subscribe(t, db, "a")
	subscribe(t, db, "b", queue.OnQueue("q"), queue.Priority(0), queue.MaxAttempts(25), queue.Delay(time.Minute), queue.Group("own"), queue.Tag("own"))
	at := time.Now().Add(time.Hour).Truncate(time.Second)
	jobs := publish(t, db, testkit.Task{}, queue.Priority(2), queue.MaxAttempts(3), queue.RunAt(at), queue.Group("acme"), queue.Tag("user:7"))

	describe := func(job *queue.Info) []any {
		return []any{job.Queue, job.Priority, job.MaxAttempts, job.Group, job.Tags}
	}
	assert.Equal(t, []any{"default", 2, 3, "acme", []string{"user:7"}}, describe(jobs[0]))
	assert.Equal(t, []any{"q", 0, 25, "own", []string{"own", "user:7"}}, describe(jobs[1]))
	assert.True(t, at.Equal(jobs[0].RunAt))
	assert.Equal(t, time.Minute, jobs[1].RunAt.Sub(jobs[1].CreatedAt))

	subscribe(t, db, "b", queue.Unique("own"))
	jobs = publish(t, db, testkit.Task{}, queue.Debounce("k", time.Hour))
	assert.Equal(t, queue.StateScheduled, jobs[0].State)
	assert.Equal(t, queue.StateReady, jobs[1].State, "its key replaces Debounce, and so its delay")
	assert.Equal(t, "default", jobs[1].Queue, "subscribing again replaces all options")
}

func TestAnEventWaitsForItsDependencies(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	subscribe(t, db, "plain")
	subscribe(t, db, "debounced", queue.Debounce("k", 0))
	publish(t, db, testkit.Task{})
	first := testkit.Insert(t, db, testkit.Chore{})
	assert.Len(t, publish(t, db, testkit.Task{}, queue.After(first)), 2)
	testkit.Exec(t, db, `select queue.publish('task', '{}'::jsonb, after_end => $1)`, []int64{first})
	assert.Equal(t, 4, testkit.Count(t, db, queue.StateBlocked))
	require.True(t, sqlSays(t, db, "complete($1)", sqlAwait(t, db, "kinds => '{chore}'").Receipt))
	assert.Equal(t, 6, testkit.Count(t, db, queue.StateReady))

	_, err := queue.Publish(t.Context(), db, testkit.Task{}, queue.After(999))
	require.ErrorIs(t, err, queue.ErrNotFound)
	_, err = db.Exec(t.Context(), `select queue.publish('task', '{}', after => '{999}')`)
	require.ErrorContains(t, err, "queue: publish: job 999")
	assert.Equal(t, 7, testkit.Count(t, db))
}

func TestASubscriptionThatChangesDuringAPublishGetsTheEventWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	subscribe(t, db, "kept")
	subscribe(t, db, "removed")
	rival := testkit.Begin(t, db)
	publish(t, rival, testkit.Task{}, queue.Unique("k"))

	// This publish has read the subscriptions, and waits for the rival's keys.
	published := make(chan []queue.Inserted, 1)
	go func() {
		inserted, err := queue.Publish(t.Context(), db, testkit.Task{N: 7}, queue.Unique("k"), queue.Tag("event"))
		assert.NoError(t, err)
		published <- inserted
	}()
	testkit.AwaitLockWait(t, db)
	subscribe(t, db, "added")
	require.NoError(t, queue.Unsubscribe(t.Context(), db, "task", "removed"))
	require.NoError(t, rival.Rollback(t.Context()))

	var jobs []*queue.Info
	for _, in := range testkit.Receive(t, published) {
		job := testkit.Get(t, db, in.ID)
		assert.JSONEq(t, `{"N":7}`, string(job.RawPayload))
		assert.Equal(t, []string{"event"}, job.Tags)
		jobs = append(jobs, job)
	}
	assert.Equal(t, []string{"task/kept", "task/removed"}, kindsOf(jobs))
	assert.Equal(t, 2, testkit.Count(t, db))
	assert.Equal(t, []string{"task/added", "task/kept"}, kindsOf(publish(t, db, testkit.Task{})))
}

func TestStoringAnUnchangedSubscriptionWritesNothing(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	subscribe(t, db, "a", queue.Priority(1))
	tx := testkit.Begin(t, db)
	subscribe(t, tx, "a", queue.Priority(1))
	assert.True(t, testkit.Scalar[bool](t, tx, `select pg_current_xact_id_if_assigned() is null`))
}

func TestASubscriptionCoversItsAliases(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.StartPool(t, db, testkit.Tasks(testkit.Succeed, queue.Subscription("a"), queue.Aliases("old")), queue.Config{})
	jobs := append(publish(t, db, queue.Raw("old", []byte(`{}`))), publish(t, db, testkit.Task{})...)
	require.Equal(t, []string{"old/a", "task/a"}, kindsOf(jobs))
	testkit.AwaitCount(t, db, queue.StateCompleted, 2)
}

func TestABatchHandlerHoldsASubscription(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	sizes := make(chan int, 3)
	reg := queue.NewRegistry()
	queue.RegisterBatch(reg, func(_ context.Context, jobs []*queue.Job[testkit.Task]) error {
		sizes <- len(jobs)
		return nil
	}, queue.Subscription("batch"), queue.BatchSize(3), queue.Linger(time.Hour))
	queue.Register(reg, testkit.Succeed, queue.Subscription("single"))
	testkit.StartPool(t, db, reg, queue.Config{})
	for n := range 3 {
		publish(t, db, testkit.Task{N: n})
	}
	assert.Equal(t, 3, testkit.Receive(t, sizes))
	testkit.AwaitCount(t, db, queue.StateCompleted, 6)
}

func TestAPullHoldsASubscription(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	pull := func() int {
		n, err := queue.TryDequeue(t.Context(), db, queue.Pull{Max: 10, Options: []queue.HandlerOption{queue.Subscription("a", queue.OnQueue("q"))}}, testkit.Accept)
		require.NoError(t, err)
		return n
	}
	assert.Zero(t, pull())
	testkit.Insert(t, db, testkit.Task{}, queue.OnQueue("q"))
	assert.Len(t, publish(t, db, testkit.Task{}), 1)
	assert.Equal(t, 1, pull())
}

func TestASQLWorkerHoldsASubscription(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	assert.Equal(t, "task/py", testkit.Scalar[string](t, db, `select queue.subscribe('task', 'py', queue => 'q', max_attempts => 2)`))
	publish(t, db, testkit.Task{N: 7}, queue.Priority(3))
	for _, typ := range []string{"text", "json", "jsonb"} {
		testkit.Exec(t, db, `select queue.publish('task', '{"N": 7}'::`+typ+`, priority => 3)`)
	}
	assert.True(t, sqlSays(t, db, "unsubscribe('task', 'py')"))
	assert.False(t, sqlSays(t, db, "unsubscribe('task', 'py')"))

	jobs := sqlDequeue(t, db, "'q', 10, '{task/py}'")
	require.Len(t, jobs, 4)
	for _, job := range jobs {
		assert.JSONEq(t, `{"N":7}`, string(job.Payload))
		assert.Equal(t, []int{3, 2}, []int{job.Priority, job.MaxAttempts})
	}
}

func TestBadEventsAndSubscriptionsAreRefusedBeforeAnySQL(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tx := testkit.Begin(t, db)
	subscribe(t, tx, "a")
	publishing := func(p queue.Payload, opts ...queue.InsertOption) error {
		_, err := queue.Publish(t.Context(), tx, p, opts...)
		return err
	}
	subscribing := func(name string, opts ...queue.InsertOption) error {
		return queue.Subscribe(t.Context(), tx, "task", name, opts...)
	}
	for _, tc := range []struct {
		err  error
		want string
	}{
		{publishing(nil), "the payload is nil"},
		{publishing(testkit.Task{}, queue.Priority(9)), "Priority must be"},
		{publishing(testkit.Task{}, queue.OnQueue("q")), "give OnQueue to Subscription"},
		{publishing(queue.With(testkit.Task{}, queue.OnQueue("q"))), "give OnQueue to Subscription"},
		{subscribing(""), "name is empty"},
		{subscribing("a/b"), "holds a slash"},
		{subscribing("a\x00"), "NUL"},
		{subscribing(strings.Repeat("a", 124)), "127 bytes together"},
		{subscribing("b", queue.RunAt(time.Now())), "use Delay"},
		{subscribing("b", queue.After(1)), "do not suit"},
		{queue.Unsubscribe(t.Context(), tx, "task", "\xff"), "not found"},
	} {
		assert.ErrorContains(t, tc.err, tc.want)
	}
	assert.Len(t, publish(t, tx, testkit.Task{}), 1)

	reg := testkit.Tasks(testkit.Succeed, queue.Subscription("twice"))
	queue.Register(reg, testkit.Succeed, queue.Subscription("twice"))
	_, err := queue.NewPool(db, reg, queue.Config{})
	require.ErrorContains(t, err, `"task/twice" is registered twice`)
}

func TestTopicsNeedOnlyTheGrantsOnTables(t *testing.T) {
	t.Parallel()
	tx := testkit.Begin(t, queuetest.NewDB(t)) // its rollback removes the role
	testkit.Exec(t, tx, strings.ReplaceAll(`create role app;
		grant usage on schema queue to app;
		grant select, insert, update, delete on all tables in schema queue to app;
		grant usage on all sequences in schema queue to app;
		set local role app`, "app", "app_"+rand.Text()))
	subscribe(t, tx, "a")
	assert.Len(t, publish(t, tx, testkit.Task{}), 1)
	require.NoError(t, queue.Unsubscribe(t.Context(), tx, "task", "a"))
	assert.Empty(t, publish(t, tx, testkit.Task{}))
}

func TestSubscriptionCanReplaceThePublishersOptionWithZero(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	subscribe(t, db, "a")
	subscribe(t, db, "b", queue.Delay(0))
	subscribe(t, db, "c", queue.Debounce("k", 0))
	subscribe(t, db, "d", queue.Group(""))

	var got []string
	for _, job := range publish(t, db, testkit.Task{}, queue.Delay(time.Hour), queue.Group("g")) {
		got = append(got, string(job.State)+" in group "+job.Group)
	}
	assert.Equal(t, []string{"scheduled in group g", "ready in group g", "ready in group g", "scheduled in group "}, got)
}
