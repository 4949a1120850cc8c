package guarantees

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// In these tests a job has two attempts under way. The stale one has lost the job, and
// the current one owns it. Nothing that the stale attempt does may reach the job.

var errStale = errors.New("from the stale attempt")

// outcomes are the ways in which a handler can end.
var outcomes = map[string]func(*attempt[task]) error{
	"complete":               func(*attempt[task]) error { return nil },
	"complete with a result": func(a *attempt[task]) error { return a.job.SetResult("stale") },
	"error":                  func(*attempt[task]) error { return errStale },
	"retry after":            func(*attempt[task]) error { return queue.RetryAfter(errStale, time.Hour) },
	"permanent":              func(*attempt[task]) error { return queue.Permanent(errStale) },
	"panic":                  func(*attempt[task]) error { panic(errStale) },
	"snooze":                 func(*attempt[task]) error { return queue.Snooze(time.Hour) },
	// Once the context has ended with ErrLeaseLost, this gives the attempt back.
	"give back": func(*attempt[task]) error { return queue.ErrLeaseLost },
}

// startOnePerOutcome inserts a job for each outcome, and waits until all run.
func startOnePerOutcome(t *testing.T, db queue.DB, tasks *holder[task]) map[int64]*attempt[task] {
	t.Helper()
	for name := range outcomes {
		testkit.Insert(t, db, task{name})
	}
	return tasks.nextByID(len(outcomes))
}

// endWithOutcomes ends each attempt in the way that its payload names.
func endWithOutcomes(attempts map[int64]*attempt[task]) {
	for _, a := range attempts {
		a.end <- func() error { return outcomes[a.job.Payload.Name](a) }
	}
}

// requireUntouched checks that each job is as its second claim left it, and that
// the current attempt can still complete it.
func requireUntouched(t *testing.T, db queue.DB, current map[int64]*attempt[task]) {
	t.Helper()
	for id, a := range current {
		job, name := testkit.Get(t, db, id), a.job.Payload.Name
		assert.Equal(t, queue.StateRunning, job.State, name)
		assert.Equal(t, 2, job.Attempt, name)
		assert.Len(t, job.Errors, 1, "%s: only the rescue left an error", name)
		assert.Zero(t, job.Snoozes, name)
		assert.Empty(t, job.Result, name)
	}
	require.False(t, t.Failed(), "a stale outcome changed its job")
	for id, a := range current {
		a.end <- func() error { return a.job.SetResult("current") }
		assert.JSONEq(t, `"current"`, string(awaitCompleted(t, db, id).Result))
	}
}

func TestStaleOutcomeIsDroppedWhenAnotherPoolHasTheJob(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tasks, cfg := newHolder[task](t), queue.Config{Queues: testkit.Workers(len(outcomes)), Lease: longLease}
	remote, network := connectThroughNetwork(t, db)
	stopFirst := startPool(t, remote, tasks.registry(), cfg)
	stale := startOnePerOutcome(t, db, tasks)

	// Cut off, the first pool cannot learn of its loss, so it takes each outcome at face value.
	network.cut()
	endWithOutcomes(stale)
	revokeLeases(t, db)
	startPool(t, db, tasks.registry(), cfg)
	current := tasks.nextByID(len(outcomes))

	network.restore()
	stopFirst()
	requireUntouched(t, db, current)
}

func TestStaleOutcomeIsDroppedWhenTheSamePoolHasTheJobAgain(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tasks, markers := newHolder[task](t), newHolder[marker](t)
	reg := tasks.registry()
	queue.Register(reg, markers.handle)
	startPool(t, db, reg, queue.Config{Queues: testkit.Workers(2 * len(outcomes)), Lease: longLease})
	stale := startOnePerOutcome(t, db, tasks)
	revokeLeases(t, db)
	current := tasks.nextByID(len(outcomes))
	endWithOutcomes(stale)

	// Every worker was busy. So when all these markers run, every stale attempt has
	// handed in its outcome, and the markers' own outcomes are stored after those.
	for range outcomes {
		testkit.Insert(t, db, marker{})
	}
	for id, a := range markers.nextByID(len(outcomes)) {
		a.returns(nil)
		awaitCompleted(t, db, id)
	}
	requireUntouched(t, db, current)
}

// To save a lookup, a pool may find a job by where the claim left its row. That is no
// proof of ownership: once the table is compacted, the next claim uses the same place.
func TestStaleOutcomeIsDroppedWhenTheJobsRowIsBackInItsOldPlace(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	tasks, cfg := newHolder[task](t), queue.Config{Queues: testkit.Workers(1), Lease: longLease}
	remote, network := connectThroughNetwork(t, db)
	id := testkit.Insert(t, db, task{"complete"})
	stopFirst := startPool(t, remote, tasks.registry(), cfg)
	stale := tasks.nextByID(1)
	network.cut()
	endWithOutcomes(stale)

	revokeLeases(t, db)
	stopRescuer := startPool(t, db, newHolder[marker](t).registry(), cfg)
	testkit.Eventually(t, "the job is rescued", func() bool { return testkit.Get(t, db, id).State == queue.StateReady })
	stopRescuer()
	testkit.Exec(t, db, `vacuum full `+testkit.Scalar[string](t, db, `select string_agg(relid::regclass::text, ', ') from pg_stat_user_tables where schemaname = 'queue'`))
	startPool(t, db, tasks.registry(), cfg)
	current := tasks.nextByID(1)

	network.restore()
	stopFirst()
	requireUntouched(t, db, current)
}

func TestStaleProgressIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		workers  int
		takeOver func(t *testing.T, db *pgxpool.Pool, tasks *holder[task], stale *attempt[task])
	}{
		"another pool has the job": {1, func(t *testing.T, db *pgxpool.Pool, tasks *holder[task], _ *attempt[task]) {
			revokeLeases(t, db)
			startPool(t, db, tasks.registry(), queue.Config{Lease: longLease})
		}},
		"the same pool has it under a new lease": {2, func(t *testing.T, db *pgxpool.Pool, _ *holder[task], _ *attempt[task]) {
			revokeLeases(t, db)
		}},
		// A snooze gives the attempt back, so here even the attempt's number is the same.
		"the same pool has it under the same lease": {1, func(_ *testing.T, _ *pgxpool.Pool, _ *holder[task], stale *attempt[task]) {
			stale.returns(queue.Snooze(0))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := queuetest.NewDB(t)
			tasks, id := newHolder[task](t), testkit.Insert(t, db, task{})
			startPool(t, db, tasks.registry(), queue.Config{Queues: testkit.Workers(c.workers), Lease: longLease})
			stale := tasks.next()
			require.NoError(t, stale.job.SetProgress(t.Context(), "while it owned the job"))
			c.takeOver(t, db, tasks, stale)
			require.NoError(t, tasks.next().job.SetProgress(t.Context(), "current"))

			assert.ErrorIs(t, stale.job.SetProgress(t.Context(), "stale"), queue.ErrLeaseLost)
			assert.JSONEq(t, `"current"`, string(testkit.Get(t, db, id).Progress))
		})
	}
}

// connectWithoutTerminate returns a handle whose role may work jobs, but may not
// terminate the sessions of the user that the tests log in as.
func connectWithoutTerminate(t *testing.T, db *pgxpool.Pool) *pgxpool.Pool {
	t.Helper()
	testkit.Exec(t, db, `
		grant usage on schema queue to pg_database_owner;
		grant select, insert, update, delete on all tables in schema queue, public to pg_database_owner;
		grant usage on all sequences in schema queue to pg_database_owner`)
	return testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) {
		cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `set role pg_database_owner`)
			return err
		}
	})
}

// A rescuer terminates the stale attempt's transaction if its role allows that.
// Otherwise the transaction lives on, and only the check at its commit stops it.
func TestStaleTransactionDoesNotCommit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ stale, current string }{
		{"pool", "another pool"}, {"pool", "the same pool"}, {"pull", "another pool"}, {"pull", "another pull"},
	} {
		for rights, mayTerminate := range map[string]bool{"may terminate": true, "may not terminate": false} {
			t.Run(c.stale+" loses to "+c.current+" that "+rights, func(t *testing.T) {
				t.Parallel()
				db := queuetest.NewDB(t)
				testkit.Exec(t, db, `create table public.effect (attempt integer)`)
				app := db
				if !mayTerminate {
					app = connectWithoutTerminate(t, db)
				}
				tasks, id := newHolder[task](t), testkit.Insert(t, db, task{})
				handle := func(ctx context.Context, tx pgx.Tx, job *queue.Job[task]) error {
					if _, err := tx.Exec(ctx, `insert into public.effect values ($1)`, job.Attempt); err != nil {
						return err
					}
					return tasks.handle(ctx, job)
				}
				// Each of these returns a channel that gets the error of each attempt, commit included.
				pull := func() <-chan error { return startPull(t, app, queue.Pull{Lease: longLease}, handle) }
				pool := func(size int) <-chan error {
					reg, ended := queue.NewRegistry(), make(chan error, 10)
					queue.RegisterTx(reg, handle)
					report := func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
						err := next(ctx)
						ended <- err
						return err
					}
					startPool(t, app, reg, queue.Config{Queues: testkit.Workers(size), Lease: longLease, Middleware: []queue.Middleware{report}})
					return ended
				}

				var staleEnded <-chan error
				switch {
				case c.stale == "pull":
					staleEnded = pull()
				case c.current == "the same pool":
					staleEnded = pool(2)
				default:
					staleEnded = pool(1)
				}
				stale := tasks.next()
				revokeLeases(t, db)
				switch c.current {
				case "another pool":
					pool(1)
				case "another pull":
					pull()
				}
				current := tasks.next()

				stale.returns(nil)
				err := testkit.Receive(t, staleEnded)
				assert.Error(t, err)
				if !mayTerminate {
					assert.ErrorIs(t, err, queue.ErrLeaseLost)
				}
				const effects = `select array(select attempt from public.effect order by 1)`
				assert.Empty(t, testkit.Scalar[[]int](t, db, effects))
				require.Equal(t, queue.StateRunning, testkit.Get(t, db, id).State)

				current.returns(nil)
				awaitCompleted(t, db, id)
				assert.Equal(t, []int{2}, testkit.Scalar[[]int](t, db, effects))
			})
		}
	}
}
