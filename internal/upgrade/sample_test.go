package upgrade

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // the host may have no zone files

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

const (
	year    = 365 * 24 * time.Hour // how far off the sample puts what must not happen yet
	century = 100 * year           // its retention
	// sampleLease outlasts any stall of the machine that makes the sample.
	sampleLease = 10 * time.Minute
)

// sample builds a database through the public API and the public SQL functions.
type sample struct {
	t   *testing.T
	db  *pgxpool.Pool
	ids map[string]int64 // of its chores, by name
}

// sampleDatabase returns a database with a job in every state and every feature in use.
// It stays as it is until the test ends, so a dump shows it as if all its workers had died at once.
func sampleDatabase(t *testing.T) *pgxpool.Pool {
	t.Helper()
	s := sample{t, queuetest.NewDB(t), map[string]int64{}}
	s.configure()
	s.runBatches()
	s.runChores()
	s.runInSQL()
	s.insertWaitingJobs()
	s.startWorkers()
	s.stopUpkeep()
	s.startSQLWorker()
	s.leaveWorkForUpkeep()
	return s.db
}

func (s sample) insert(name string, opts ...queue.InsertOption) int64 {
	s.t.Helper()
	s.ids[name] = testkit.Insert(s.t, s.db, testkit.Chore{Name: name}, opts...)
	return s.ids[name]
}

func (s sample) configure() {
	t, ctx, db := s.t, s.t.Context(), s.db
	rate := queue.Rate{Jobs: 1, Per: year}
	require.NoError(t, queue.SetLimits(ctx, db, "rated", queue.Limits{Rate: rate, GroupRate: rate}))
	require.NoError(t, queue.SetLimits(ctx, db, "ordered", queue.Limits{Ordered: true, Concurrency: 5, GroupConcurrency: 2}))
	require.NoError(t, queue.SetGroupLimits(ctx, db, "ordered", "b", queue.GroupLimits{Concurrency: 1, Rate: rate, Weight: 2}))
	require.NoError(t, queue.SetLimits(ctx, db, "busy", queue.Limits{Concurrency: 10}))
	require.NoError(t, queue.Pause(ctx, db, "paused"))
	require.NoError(t, queue.SetAlert(ctx, db, testkit.Task{N: 1}, queue.OnQueue("alerts")))
	require.NoError(t, queue.Subscribe(ctx, db, "chore", "audit", queue.OnQueue("audit"), queue.Priority(2)))
}

// runBatches leaves jobs that a pull has completed, and jobs whose batch has failed and been halved.
func (s sample) runBatches() {
	for i, outcome := range []error{nil, testkit.ErrBoom} {
		name := []string{"pulled", "halved"}[i]
		s.insert(name+" 1", queue.OnQueue("batches"))
		s.insert(name+" 2", queue.OnQueue("batches"))
		pull := queue.Pull{
			Queue: "batches", Max: 2, Lease: sampleLease, Retention: century, Logger: testkit.Silent,
			Options: []queue.HandlerOption{testkit.ConstantBackoff(year)},
		}
		_, err := queue.TryDequeue(s.t.Context(), s.db, pull, func(context.Context, pgx.Tx, []*queue.Job[testkit.Chore]) error { return outcome })
		require.ErrorIs(s.t, err, outcome)
	}
}

// runChores leaves jobs that have ended in each way, and jobs that their handlers have put off or suspended.
func (s sample) runChores() {
	t, ctx, db := s.t, s.t.Context(), s.db

	// Three days pass for these: a schedule ticks, a job expires, and a SQL worker loses its lease.
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	require.NoError(t, queue.SetSchedule(ctx, db, queue.Schedule{
		Name: "nightly", Cron: "30 2 * * *", Location: berlin, CatchUp: 2, Payload: testkit.Chore{Name: "tick"},
	}))
	s.insert("expired earlier", queue.Expires(time.Hour))
	s.insert("crashed", queue.OnQueue("sql"))
	testkit.Exec(t, db, `select from queue.dequeue('sql')`)
	queuetest.Advance(t, db, 72*time.Hour)

	completed := s.insert("completed", queue.UniqueFor("key", year), queue.OnQueue("rated"), queue.Group("a"))
	s.insert("over its rate", queue.OnQueue("rated"), queue.Group("a"))
	s.insert("released", queue.After(completed))
	s.insert("failed", queue.MaxAttempts(1), queue.OnQueue("ordered"), queue.Group("a"), queue.OnFailure(testkit.Chore{Name: "follow-up"}))
	s.insert("held", queue.OnQueue("ordered"), queue.Group("a"))
	s.insert("head of the line", queue.OnQueue("ordered"), queue.Group("c"), queue.Delay(year))
	s.insert("next in line", queue.OnQueue("ordered"), queue.Group("c"))
	require.NoError(t, queue.Cancel(ctx, db, s.insert("superseded", queue.Debounce("newest runs last", 0))))
	s.insert("superseding", queue.Debounce("newest runs last", 0))
	for _, name := range []string{"retrying", "snoozed", "sleeping", "awaiting", "signalled", "joining"} {
		s.insert(name)
	}
	crowd := s.crowdOrderedQueue()
	require.NoError(t, queue.Signal(ctx, db, "approved", "by Ada"))

	reg := queue.NewRegistry()
	queue.Register(reg, s.handle)
	queuetest.WorkAllExpectingPanic(t, db, reg, queue.Config{Retention: century, Lease: sampleLease, Logger: testkit.Silent})
	_, err = queue.DeleteIDs(ctx, db, crowd)
	require.NoError(t, err)
	require.True(t, testkit.Scalar[bool](t, db, `select exists (select from queue.waiting where id = $1 and parked_until = 'infinity')`, s.ids["next in line"]))
}

// crowdOrderedQueue inserts jobs that make a claim park the job "next in line", and returns their ids.
// A claim parks jobs only once it has passed hundreds of groups that cannot start one.
func (s sample) crowdOrderedQueue() []int64 {
	var jobs []queue.Payload
	for i := range 300 {
		group := queue.Group(fmt.Sprint("b", i))
		jobs = append(jobs, queue.With(testkit.Chore{}, group, queue.Delay(year)), queue.With(testkit.Chore{}, group))
	}
	inserted, err := queue.InsertMany(s.t.Context(), s.db, jobs, queue.OnQueue("ordered"))
	require.NoError(s.t, err)
	return queue.IDs(inserted)
}

func (s sample) handle(ctx context.Context, job *queue.Job[testkit.Chore]) error {
	switch job.Payload.Name {
	case "failed":
		panic("kaboom")
	case "retrying":
		assert.NoError(s.t, job.SetProgress(ctx, "checkpoint"))
		return queue.RetryAfter(testkit.ErrBoom, year)
	case "snoozed":
		return queue.Snooze(year)
	case "sleeping":
		if err := charge(ctx); err != nil {
			return err
		}
		return queue.Sleep(ctx, "nap", year)
	case "awaiting":
		if _, err := queue.Await[string](ctx, "approved", year); err != nil {
			return err
		}
		_, err := queue.Await[string](ctx, "too late", 0)
		assert.ErrorIs(s.t, err, queue.ErrTimeout)
		_, err = queue.Await[string](ctx, "shipped", year)
		return err
	case "signalled":
		_, err := queue.Await[string](ctx, "paid", year)
		return err
	case "joining":
		child, err := queue.StepTx(ctx, "fork", func(ctx context.Context, tx pgx.Tx) (int64, error) {
			inserted, err := queue.Insert(ctx, tx, testkit.Chore{Name: "child"}, queue.OnQueue("paused"))
			return inserted.ID, err
		})
		if err != nil {
			return err
		}
		return queue.Join(ctx, "join", child)
	}
	return job.SetResult("result")
}

func charge(ctx context.Context) error {
	_, err := queue.Step(ctx, "charge", func(context.Context) (string, error) { return "ch_1", nil })
	return err
}

// runInSQL leaves a job that a SQL worker has completed, and the record of that worker.
func (s sample) runInSQL() {
	s.insert("completed in SQL", queue.OnQueue("sql"))
	testkit.Exec(s.t, s.db, `select queue.complete(receipt, '"from SQL"') from queue.dequeue('sql', kinds => '{chore}', lease => $1)`, sampleLease)
}

// insertWaitingJobs adds jobs that have never run.
func (s sample) insertWaitingJobs() {
	t, ctx, db := s.t, s.t.Context(), s.db
	_, err := queue.Insert(queue.WithMetadata(ctx, "tenant", "acme"), db, testkit.Chore{Name: "ready"}, queue.Priority(3), queue.MaxAttempts(7))
	require.NoError(t, err)
	_, err = queue.Publish(ctx, db, testkit.Chore{Name: "published"})
	require.NoError(t, err)
	testkit.Exec(t, db, `select queue.insert('chore', '{"Name": "from SQL"}', unique_key => 'sql')`)
	scheduled := s.insert("scheduled", queue.Delay(year), queue.Group("b"))
	s.insert("unique", queue.Unique("key"))
	s.insert("replaced", queue.Debounce("key", year), queue.MaxWait(year))
	s.insert("debounced", queue.Debounce("key", year), queue.MaxWait(year))
	s.insert("paused", queue.OnQueue("paused"))
	s.insert("other group", queue.OnQueue("ordered"), queue.Group("b"))
	s.insert("doomed", queue.OnFailure(queue.With(testkit.Chore{Name: "doomed's follow-up"}, queue.Priority(1))))
	s.insert("NUL \x00 😀 <&>")
	large := fmt.Sprintf(`{"Name": "large", "Padding": %q}`, strings.Repeat("0123456789", 10_000))
	testkit.Insert(t, db, queue.Raw("chore", []byte(large)))

	cancelled := s.insert("cancelled")
	s.insert("after a cancelled job", queue.After(cancelled))
	require.NoError(t, queue.Cancel(ctx, db, cancelled))
	blocked := s.insert("blocked", queue.After(s.ids["completed"], scheduled), queue.Tag("user:7", "import"), queue.Group("b"), queue.Expires(10*year))
	s.insert("before", queue.Before(blocked), queue.OnQueue("paused"))
	s.insert("after a failed job", queue.After(s.ids["failed"]))
	s.insert("after any end", queue.AfterEnd(s.ids["completed"], s.ids["failed"], cancelled, s.ids["paused"]))
}

// startWorkers starts two pools and a pull, whose handlers hold their jobs until the test ends.
func (s sample) startWorkers() {
	t, db := s.t, s.db
	started := make(chan struct{}, 10)
	hold := func() error {
		started <- struct{}{}
		<-t.Context().Done()
		return t.Context().Err()
	}
	config := func(name string, schedules ...queue.Schedule) queue.Config {
		return queue.Config{Queues: map[string]int{name: 5}, Schedules: schedules, Lease: sampleLease, Retention: century, Logger: testkit.Silent}
	}
	noHurry := queue.Timeout(sampleLease)

	// This pool has a connection for only one of its two transactional jobs.
	s.insert("running", queue.OnQueue("busy"), queue.Group("a"), queue.Debounce("running", 0))
	testkit.InsertTasks(t, db, 2, queue.OnQueue("busy"))
	reg := queue.NewRegistry()
	queue.RegisterTx(reg, func(context.Context, pgx.Tx, *queue.Job[testkit.Task]) error { return hold() }, noHurry)
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[testkit.Chore]) error {
		if err := charge(ctx); err != nil {
			return err
		}
		return hold()
	}, noHurry)
	oneConn := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	testkit.StartPool(t, oneConn, reg, config("busy", queue.Schedule{Name: "declared", Cron: "@yearly", Payload: testkit.Chore{Name: "declared tick"}}))

	s.insert("in a batch 1", queue.OnQueue("batches"))
	s.insert("in a batch 2", queue.OnQueue("batches"))
	reg = queue.NewRegistry()
	queue.RegisterBatch(reg, func(context.Context, []*queue.Job[testkit.Chore]) error { return hold() },
		queue.BatchSize(2), queue.Linger(time.Minute), noHurry)
	testkit.StartPool(t, db, reg, config("batches"))

	s.insert("in a pull", queue.OnQueue("pulls"))
	pulled := inBackground(func() error {
		pull := queue.Pull{Queue: "pulls", Lease: sampleLease, Logger: testkit.Silent, Options: []queue.HandlerOption{noHurry}}
		_, err := queue.TryDequeue(context.Background(), db, pull, func(context.Context, pgx.Tx, []*queue.Job[testkit.Chore]) error { return hold() })
		return err
	})
	t.Cleanup(func() { assert.ErrorIs(t, <-pulled, context.Canceled) })

	for range 4 {
		testkit.Receive(t, started)
	}
	s.insert("successor", queue.OnQueue("busy"), queue.Debounce("running", 0))
	testkit.Eventually(t, "the pool has stored its schedule and reported that it lacks connections", func() bool {
		return testkit.Schedules(t, db)["declared"].Active && testkit.Scalar[bool](t, db, `select exists (select from queue.connection_shortage)`)
	})
}

// stopUpkeep keeps the pools from clearing the tables whose rows usually last for a second or so. A round
// of upkeep is one statement, which prunes sql_worker, so it fails as a whole while that table is locked.
// The lock's transaction also holds an old snapshot.
func (s sample) stopUpkeep() {
	testkit.Exec(s.t, connect(s.t, s.db), `begin isolation level repeatable read; lock queue.sql_worker in share mode; select`)
}

// startSQLWorker has a SQL worker take three jobs. It keeps the receipt of one in a table of its own.
func (s sample) startSQLWorker() {
	t, ctx, db := s.t, s.t.Context(), s.db
	// Under the old snapshot these leave dead index entries, so the claim stores a cursor for their group.
	_, err := queue.DeleteIDs(ctx, db, testkit.InsertTasks(t, db, 500, queue.OnQueue("sql"), queue.Group("a")))
	require.NoError(t, err)
	for _, name := range []string{"with a receipt", "with a SQL worker", "being cancelled", "after the cursor"} {
		s.insert(name, queue.OnQueue("sql"), queue.Group("a"))
	}
	testkit.Exec(t, db, `create table receipt as select receipt from queue.dequeue('sql', lease => '30 days')`)
	testkit.Exec(t, db, `select from queue.dequeue('sql', max_jobs => 2, lease => $1)`, sampleLease)
	require.NoError(t, queue.Cancel(ctx, db, s.ids["being cancelled"]))
}

// leaveWorkForUpkeep makes changes whose consequences only the next round of upkeep brings about.
func (s sample) leaveWorkForUpkeep() {
	t, ctx := s.t, s.t.Context()
	s.insert("expired", queue.Expires(time.Microsecond))
	require.NoError(t, pgx.BeginTxFunc(ctx, s.db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if err := queue.Signal(ctx, tx, "paid", "by card"); err != nil {
			return err
		}
		return queue.Cancel(ctx, tx, s.ids["head of the line"])
	}))
}
