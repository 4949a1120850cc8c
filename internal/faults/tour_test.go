//go:build faults

package faults

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// awkward is text that a wrong quoting or a wrong type would damage.
const awkward = "it's \\ \"$1\" {a,b} \x00 é 😀"

// tour uses every part of the public API that reaches the database, through one URL.
type tour struct {
	*testing.T
	s      *scene
	ctx    context.Context
	app    *pgxpool.Pool
	waiter *queue.Waiter
	slow   time.Duration // how long some transactional handlers take
}

func (s *scene) tour(url string, slow time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*patience)
	defer cancel()
	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(s.t, err)
	// As an application must, where the database ends idle sessions.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	app, err := pgxpool.NewWithConfig(ctx, cfg)
	require.NoError(s.t, err)
	defer app.Close()

	t := tour{s.t, s, ctx, app, queue.NewWaiter(app), slow}
	require.NoError(t, queue.Migrate(ctx, app))
	stop := t.runPool()
	defer stop()
	t.work()
	t.deduplicate()
	t.steer()
	t.limit()
	t.schedule()
	t.pull()
	t.inspect()
	t.useDatabaseSQL()
	assert.NotContains(t, stop(), "cannot", "the set-up never made a loop of the pool fail")
}

// runPool returns a function that stops the pool and returns its log.
func (t tour) runPool() func() string {
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[plain]) error {
		switch s := job.Payload; {
		case s.Hold:
			<-ctx.Done()
			return ctx.Err()
		case s.Doomed:
			return queue.Permanent(errors.New(s.Text))
		case job.Attempt <= s.Fails && job.Snoozes == 0:
			return queue.Snooze(0)
		case job.Attempt <= s.Fails:
			return queue.RetryAfter(job.SetProgress(ctx, s.Text), time.Millisecond)
		case s.Result:
			return job.SetResult(s.Text)
		}
		return nil
	})
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[transactional]) error {
		return t.transact(ctx, tx, []*queue.Job[transactional]{job})
	})
	var log strings.Builder // its handler serialises the writes
	pool, err := queue.NewPool(t.app, reg, queue.Config{
		Queues: map[string]int{"default": 5, "limited": 5}, Poll: 200 * time.Millisecond,
		Lease:     time.Minute, // the pool's deadlines follow from it, and a busy machine must not outlast them
		Schedules: []queue.Schedule{{Name: "declared", Cron: "@every 1s", Payload: plain{}}},
		Logger:    slog.New(slog.NewTextHandler(&log, nil)),
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.ctx)
	done := make(chan error)
	go func() { done <- pool.Run(ctx) }()
	return sync.OnceValue(func() string {
		cancel()
		err := <-done
		if t.Failed() {
			t.Log(log.String())
		}
		require.NoError(t, err)
		return log.String()
	})
}

// transact leaves the isolation level as each job's result.
func (t tour) transact(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[transactional]) error {
	for _, job := range jobs {
		time.Sleep(job.Payload.Sleep)
		var isolation string
		err := tx.QueryRow(ctx, `insert into public.effect values ($1, 0) returning current_setting('transaction_isolation')`, job.ID).Scan(&isolation)
		if err := errors.Join(err, job.SetResult(isolation)); err != nil {
			return err
		}
	}
	return nil
}

func (t tour) insert(p queue.Payload, opts ...queue.InsertOption) int64 {
	t.Helper()
	in, err := queue.Insert(t.ctx, t.app, p, opts...)
	require.NoError(t, err)
	return in.ID
}

func (t tour) wait(id int64, state queue.State) *queue.Info {
	t.Helper()
	job, err := t.waiter.Wait(t.ctx, id)
	require.NoError(t, err)
	require.Equal(t, state, job.State, "%+v", job.Errors)
	return job
}

func (t tour) requireTransacted(id int64) {
	t.Helper()
	job := t.wait(id, queue.StateCompleted)
	assert.Empty(t, job.Errors)
	assert.JSONEq(t, `"read committed"`, string(job.Result))
	assert.Equal(t, 1, t.s.effects(id))
}

func (t tour) work() {
	slow := t.insert(transactional{Sleep: t.slow})
	due := time.Date(2001, 2, 3, 4, 5, 6, 7000, time.UTC)
	var ids []queue.Inserted
	require.NoError(t, pgx.BeginFunc(t.ctx, t.app, func(tx pgx.Tx) (err error) {
		ids, err = queue.InsertMany(queue.WithMetadata(t.ctx, "tenant", "it's"), tx, []queue.Payload{
			queue.With(plain{Text: awkward, Fails: 1, Result: true}, queue.RunAt(due), queue.Priority(-2)),
			queue.With(plain{}, queue.RunAt(due), queue.Expires(never)),
			queue.With(plain{}, queue.Delay(never)),
		})
		return err
	}))

	job := t.wait(ids[0].ID, queue.StateCompleted)
	var result, progress string
	require.NoError(t, errors.Join(job.DecodeResult(&result), job.DecodeProgress(&progress)))
	assert.Equal(t, []string{awkward, awkward}, []string{result, progress})
	assert.Equal(t, map[string]string{"tenant": "it's"}, job.Metadata)
	assert.Equal(t, []int{2, 1, -2}, []int{job.Attempt, job.Snoozes, job.Priority})
	assert.Equal(t, due, t.wait(ids[1].ID, queue.StateCompleted).RunAt)
	job, err := queue.Get(t.ctx, t.app, ids[2].ID)
	require.NoError(t, err)
	assert.Equal(t, queue.StateScheduled, job.State)
	assert.WithinDuration(t, time.Now().Add(never), job.RunAt, 2*patience)
	assert.Equal(t, due, t.wait(t.insert(queue.Raw("plain", []byte(`{}`)), queue.RunAt(due)), queue.StateCompleted).RunAt)

	var id int64
	require.NoError(t, t.app.QueryRow(t.ctx, `select queue.insert('transactional', '{}')`).Scan(&id))
	t.requireTransacted(id)
	t.requireTransacted(slow)
	t.wait(t.insert(plain{}, queue.OnQueue("unworked"), queue.Expires(time.Millisecond)), queue.StateCancelled)
}

func (t tour) deduplicate() {
	for _, key := range []queue.InsertOption{queue.Unique(awkward), queue.UniqueFor(awkward, never), queue.Debounce(awkward, never)} {
		first := t.insert(plain{}, queue.OnQueue("unworked"), key)
		again, err := queue.InsertMany(t.ctx, t.app, []queue.Payload{queue.With(plain{}, key), plain{}}, queue.OnQueue("unworked"))
		require.NoError(t, err)
		assert.Equal(t, queue.Inserted{ID: first, Duplicate: true}, again[0])
	}
}

func (t tour) steer() {
	require.NoError(t, queue.SetAlert(t.ctx, t.app, plain{}, queue.OnQueue("alerts")))
	failed := t.insert(plain{Doomed: true, Text: "it's \\ é"})
	assert.Equal(t, "it's \\ é", t.wait(failed, queue.StateFailed).Errors[0].Message)
	require.NoError(t, queue.DeleteAlert(t.ctx, t.app))
	alerts, err := queue.List(t.ctx, t.app, queue.Filter{Queues: []string{"alerts"}}, queue.Page{Limit: 5})
	require.NoError(t, err)
	require.Len(t, alerts.Jobs, 1)
	assert.Equal(t, failed, alerts.Jobs[0].AlertFor)
	require.NoError(t, queue.Retry(t.ctx, t.app, failed))
	assert.Len(t, t.wait(failed, queue.StateFailed).Errors, 2)
	require.NoError(t, queue.Delete(t.ctx, t.app, failed))

	running := t.insert(plain{Hold: true})
	t.s.awaitState(running, queue.StateRunning)
	require.NoError(t, queue.Cancel(t.ctx, t.app, running))
	t.wait(running, queue.StateCancelled)

	ids := []int64{t.insert(plain{}, queue.OnQueue("unworked"))}
	jobs, err := queue.GetIDs(t.ctx, t.app, ids)
	require.NoError(t, err)
	assert.Len(t, jobs, 1)
	for _, byID := range []func(context.Context, queue.DB, []int64) (int64, error){queue.CancelIDs, queue.RetryIDs, queue.DeleteIDs} {
		n, err := byID(t.ctx, t.app, ids)
		require.NoError(t, err)
		assert.EqualValues(t, 1, n)
	}

	t.insert(plain{}, queue.OnQueue("unworked"), queue.Group(`"a,b"`))
	filter := queue.Filter{
		Kinds:  []string{"plain"},
		Queues: []string{"unworked"}, Groups: []string{`"a,b"`}, States: queue.States(), CreatedBefore: time.Now().Add(time.Minute),
	}
	for _, many := range []func(context.Context, queue.DB, queue.Filter) (int64, error){
		queue.Count, queue.CancelMany, queue.RetryMany, queue.DeleteMany,
	} {
		n, err := many(t.ctx, t.app, filter)
		require.NoError(t, err)
		assert.EqualValues(t, 1, n)
	}
}

func (t tour) limit() {
	rate := queue.Rate{Jobs: 2, Per: 50 * time.Millisecond}
	require.NoError(t, queue.SetLimits(t.ctx, t.app, "limited",
		queue.Limits{Concurrency: 2, GroupConcurrency: 1, Rate: rate, GroupRate: rate, Ordered: true}))
	require.NoError(t, queue.Pause(t.ctx, t.app, "limited"))
	var ids []int64
	for _, group := range []string{"a", "a", "b", ""} {
		ids = append(ids, t.insert(plain{}, queue.OnQueue("limited"), queue.Group(group)))
	}
	resumed := time.Now()
	require.NoError(t, queue.Resume(t.ctx, t.app, "limited"))
	for _, id := range ids {
		assert.True(t, t.wait(id, queue.StateCompleted).StartedAt.After(resumed))
	}
}

func (t tour) schedule() {
	require.NoError(t, queue.SetSchedule(t.ctx, t.app, queue.Schedule{Name: "set", Cron: "@every 1s", Payload: plain{Text: awkward}}))
	require.NoError(t, queue.SetSchedule(t.ctx, t.app, queue.Schedule{Name: "yearly", Cron: "0 0 1 1 *", Payload: plain{}}))
	eventually(t.T, "both schedules have run a job", func() bool {
		return t.s.number(`select count(distinct schedule) from queue.jobs where state = 'completed'`) >= 2
	})
	schedules, err := queue.Schedules(t.ctx, t.app)
	require.NoError(t, err)
	require.Len(t, schedules, 3)
	assert.Equal(t, "01-01 00:00 UTC", schedules[2].NextTick.Format("01-02 15:04 MST"))
	require.NoError(t, queue.DeleteSchedule(t.ctx, t.app, "yearly"))
}

func (t tour) pull() {
	pull := queue.Pull{Queue: "pulled", Max: 5}
	n, err := queue.TryDequeue(t.ctx, t.app, pull, t.transact)
	require.NoError(t, err)
	require.Zero(t, n)
	id := t.insert(transactional{Sleep: t.slow}, queue.OnQueue("pulled"), queue.Delay(200*time.Millisecond))
	_, err = queue.Dequeue(t.ctx, t.app, pull, t.transact)
	require.NoError(t, err)
	t.requireTransacted(id)
}

func (t tour) inspect() {
	failed := t.insert(plain{Doomed: true, Text: "doomed"})
	t.wait(failed, queue.StateFailed)
	found := func(list any, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.NotEmpty(t, list)
	}
	found(queue.Stats(t.ctx, t.app))
	found(queue.Pools(t.ctx, t.app))
	found(queue.Throughput(t.ctx, t.app, time.Hour, time.Minute))
	found(queue.Failures(t.ctx, t.app))
	found(queue.Diagnose(t.ctx, t.app))
	found(queue.Explain(t.ctx, t.app, t.insert(plain{}, queue.OnQueue("unworked"))))
}

func (t tour) useDatabaseSQL() {
	db := stdlib.OpenDBFromPool(t.app)
	defer db.Close()
	ids, err := queue.InsertMany(t.ctx, queue.SQL(db), []queue.Payload{plain{Text: awkward}, queue.With(plain{}, queue.Unique("sql"))})
	require.NoError(t, err)
	_, err = queue.NewWaiter(queue.SQL(db)).Wait(t.ctx, ids[0].ID)
	require.NoError(t, err)
}
