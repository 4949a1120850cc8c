package guarantees

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestLosingTheLeaseCancelsHandlers(t *testing.T) {
	t.Parallel()
	for _, consumer := range []string{"pool", "pull"} {
		for loss, lease := range map[string]time.Duration{"revoked": longLease, "cannot be renewed": 2 * time.Second} {
			t.Run(consumer+", "+loss, func(t *testing.T) {
				t.Parallel()
				db := queuetest.NewDB(t)
				remote, network := connectThroughNetwork(t, db)
				defer network.restore()
				tasks := newHolder[task](t)
				testkit.Insert(t, db, task{})
				if consumer == "pool" {
					startPool(t, remote, tasks.registry(), queue.Config{Lease: lease})
				} else {
					startPull(t, remote, queue.Pull{Lease: lease}, func(ctx context.Context, _ pgx.Tx, job *queue.Job[task]) error {
						return tasks.handle(ctx, job)
					})
				}
				running := tasks.next()

				if loss == "revoked" {
					revokeLeases(t, db)
				} else {
					network.cut()
				}
				assert.ErrorIs(t, running.awaitCause(t), queue.ErrLeaseLost)
			})
		}
	}
}

func TestOnlyTheJobsOfAnExpiredLeaseAreRescued(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	remote, network := connectThroughNetwork(t, db)
	defer network.restore()
	tasks := newHolder[task](t)
	orphan := testkit.Insert(t, db, task{})
	startPool(t, remote, tasks.registry(), queue.Config{Queues: testkit.Workers(1), Lease: longLease})
	tasks.next()
	kept := testkit.Insert(t, db, task{})
	startPool(t, db, tasks.registry(), queue.Config{Lease: 2 * longLease})
	tasks.next()

	// Shortening the first pool's lease saves the wait for it to expire.
	network.cut()
	testkit.Exec(t, db, `update queue.lease set duration = '1 second', expires_at = now() where duration = (select min(duration) from queue.lease)`)

	rescued := tasks.next()
	assert.Equal(t, orphan, rescued.job.ID)
	rescued.returns(nil)
	job := awaitCompleted(t, db, orphan)
	assert.Equal(t, 2, job.Attempt, "a lost lease uses an attempt")
	require.Len(t, job.Errors, 1)
	assert.Contains(t, job.Errors[0].Message, "lease")

	job = testkit.Get(t, db, kept)
	assert.Equal(t, queue.StateRunning, job.State)
	assert.Equal(t, 1, job.Attempt)
}

// onRenewal runs a PL/pgSQL statement, which may change the row new, whenever a lease
// is taken or renewed. It replaces the statement of an earlier call.
func onRenewal(t *testing.T, db queue.DB, statement string) {
	t.Helper()
	testkit.Exec(t, db, `
		create sequence if not exists public.renewals;
		create or replace function public.on_renewal() returns trigger language plpgsql as $$
		begin
			perform nextval('public.renewals');
			`+statement+`;
			return new;
		end $$`)
	if !testkit.Scalar[bool](t, db, `select exists (select from pg_trigger where tgname = 'on_renewal')`) {
		testkit.Exec(t, db, `create trigger on_renewal before insert or update of expires_at on queue.lease
			for each row execute function public.on_renewal()`)
	}
}

// awaitRenewals waits until the pool has tried n more times to take or renew its
// lease. A test needs onRenewal for that.
func awaitRenewals(t *testing.T, db queue.DB, n int64) {
	t.Helper()
	const count = `select last_value from public.renewals`
	want := testkit.Scalar[int64](t, db, count) + n
	testkit.Eventually(t, "the pool has tried to renew its lease", func() bool { return testkit.Scalar[int64](t, db, count) >= want })
}

func assertNeverClaimed(t *testing.T, db queue.DB, id int64) {
	t.Helper()
	job := testkit.Get(t, db, id)
	assert.Equal(t, queue.StateReady, job.State)
	assert.Zero(t, job.StartedAt, "it was claimed, even if it was then given back")
}

// eagerPool renews its lease five times a second, and looks for jobs many times between renewals.
var eagerPool = queue.Config{Lease: time.Second, Poll: 5 * time.Millisecond}

func succeeding() *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, func(context.Context, *queue.Job[task]) error { return nil })
	return reg
}

// Here each renewal seems to succeed, so only the database can refuse the claim. A pull
// has no such case, since one statement makes both its lease and its claim.
func TestNothingIsClaimedUnderALeaseThatLapsedInTheDatabase(t *testing.T) {
	t.Parallel()
	for name, lapse := range map[string]string{
		// The long duration keeps a rescuer from revoking it.
		"expired": `new.expires_at := now() - interval '1 second'; new.duration := '1 hour'`,
		"revoked": `new.revoked := true`,
	} {
		for kind, opts := range map[string][]queue.InsertOption{"plain": nil, "grouped": {queue.Group("g")}} {
			t.Run(name+", "+kind, func(t *testing.T) {
				t.Parallel()
				db := queuetest.NewDB(t)
				onRenewal(t, db, lapse)
				id := testkit.Insert(t, db, task{}, opts...)

				startPool(t, db, succeeding(), eagerPool)
				awaitRenewals(t, db, 3)
				assertNeverClaimed(t, db, id)

				onRenewal(t, db, `null`)
				awaitCompleted(t, db, id)
			})
		}
	}
}

// Here the database takes the lease for live, so only the pool can hold back.
func TestNothingIsClaimedUnderALeaseThatLapsedByThePoolsClock(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	onRenewal(t, db, `new.expires_at := now() + interval '1 hour'`)
	markers, reg := newHolder[marker](t), succeeding()
	queue.Register(reg, markers.handle)
	testkit.Insert(t, db, marker{})
	startPool(t, db, reg, eagerPool)
	running := markers.next()

	onRenewal(t, db, `raise 'the test refuses to renew the lease'`)
	require.ErrorIs(t, running.awaitCause(t), queue.ErrLeaseLost)
	awaitRenewals(t, db, 2) // lets a claim end that was sent before the lapse
	id := testkit.Insert(t, db, task{})
	awaitRenewals(t, db, 3)
	assertNeverClaimed(t, db, id)

	onRenewal(t, db, `null`)
	awaitCompleted(t, db, id)
}
