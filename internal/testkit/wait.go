package testkit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// Patience is how long a test waits for something that should happen at once.
const Patience = 60 * time.Second

// Eventually waits until done is true, and fails the test after [Patience].
func Eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	EventuallyWithin(t, Patience, what, done)
}

// EventuallyWithin is [Eventually] for something that may take longer than [Patience].
func EventuallyWithin(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	// Most checks are queries, which take CPU time from the work that is awaited. So the pause grows with the wait.
	for start := time.Now(); !done(); time.Sleep(min(10*time.Millisecond+time.Since(start)/5, 100*time.Millisecond)) {
		require.Less(t, time.Since(start), limit, "gave up waiting until %s", what)
	}
}

// Receive waits for a value, and fails the test after [Patience].
func Receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(Patience):
		require.FailNow(t, "gave up waiting on a channel")
	}
	return v
}

// AwaitState waits until a job is in a state, and returns it.
func AwaitState(t *testing.T, db queue.DB, id int64, state queue.State) (job *queue.Info) {
	t.Helper()
	Eventually(t, "the job is "+string(state), func() bool {
		job = Get(t, db, id)
		return job.State == state
	})
	return job
}

// AwaitCount waits until exactly n jobs are in a state.
func AwaitCount(t *testing.T, db queue.DB, state queue.State, n int) {
	t.Helper()
	Eventually(t, "enough jobs are "+string(state), func() bool { return Count(t, db, state) == n })
}

// AwaitLockWait returns once some session of the database waits for a lock.
func AwaitLockWait(t *testing.T, db queue.DB) {
	t.Helper()
	Eventually(t, "a session waits for a lock", func() bool {
		return Scalar[bool](t, db, `select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	})
}
