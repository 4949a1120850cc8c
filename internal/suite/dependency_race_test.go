package suite

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// Each test here stages one overlap of two transactions.

// meanwhile starts a statement, and returns once it waits for a lock or has ended. The
// function that it returns waits for the statement to succeed.
func (g graph) meanwhile(db queue.DB, sql string, args ...any) (finish func()) {
	done := make(chan error, 1)
	go func() {
		_, err := db.Exec(g.t.Context(), sql, args...)
		done <- err
	}()
	testkit.Eventually(g.t, "the statement waits or ends", func() bool {
		return len(done) > 0 || testkit.Scalar[bool](g.t, g.db,
			`select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	})
	return func() { require.NoError(g.t, testkit.Receive(g.t, done)) }
}

// oldSnapshot begins a transaction that will not see what commits from now on.
func (g graph) oldSnapshot(level pgx.TxIsoLevel) pgx.Tx {
	tx, err := g.db.BeginTx(g.t.Context(), pgx.TxOptions{IsoLevel: level})
	require.NoError(g.t, err)
	g.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	testkit.Exec(g.t, tx, `select 1`)
	return tx
}

func (g graph) commit(tx pgx.Tx) { require.NoError(g.t, tx.Commit(g.t.Context())) }

// requireReleasedOnce also runs upkeep, since a transaction that waits too long leaves its work to that.
func (g graph) requireReleasedOnce(id int64, counts queue.Dependencies) {
	g.t.Helper()
	g.upkeep()
	require.Equal(g.t, []string{"ready"}, testkit.Scalar[[]string](g.t, g.db, `select array(select state from queue.jobs where id = $1)`, id))
	require.Equal(g.t, counts, g.get(id).Dependencies)
}

func requireSerializationFailure(t *testing.T, err error) {
	t.Helper()
	var pgErr *pgconn.PgError
	require.ErrorAs(t, err, &pgErr)
	require.Equal(t, "40001", pgErr.Code)
}

func TestTheLastTwoDependenciesEndInOverlappingTransactions(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a, b := g.add(), g.add()
	dependant, first, second := g.add(queue.After(a, b)), g.start(a), g.start(b)
	tx := testkit.Begin(t, g.db)
	testkit.Exec(t, tx, completeReceipt, first)
	finish := g.meanwhile(g.db, completeReceipt, second)
	g.commit(tx)
	finish()
	g.requireReleasedOnce(dependant, queue.Dependencies{Total: 2, Completed: 2})
}

func TestADependencyEndsWhileItsDependantIsInserted(t *testing.T) {
	t.Parallel()
	const insert = `select queue.insert('task', '{}', after => array[$1::bigint])`
	for _, insertFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("the insert is first: ", insertFirst), func(t *testing.T) {
			t.Parallel()
			g := newGraph(t)
			a := g.add()
			statements, args := []string{insert, completeReceipt}, []any{a, g.start(a)}
			if !insertFirst {
				slices.Reverse(statements)
				slices.Reverse(args)
			}
			tx := testkit.Begin(t, g.db)
			testkit.Exec(t, tx, statements[0], args[0])
			finish := g.meanwhile(g.db, statements[1], args[1])
			g.commit(tx)
			finish()
			g.requireState(queue.StateReady, a+1)
			g.requireReleasedOnce(a+1, queue.Dependencies{Total: 1, Completed: 1})
		})
	}
}

func TestTheLastDependencyEndsWhileAnotherIsAdded(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a := g.add()
	summary, receipt := g.add(queue.After(a)), g.start(a)
	tx := testkit.Begin(t, g.db)
	added := testkit.Insert(t, tx, testkit.Task{}, queue.Before(summary))
	testkit.Exec(t, g.db, completeReceipt, receipt) // gives up waiting for the summary
	g.upkeep()
	testkit.Insert(t, tx, testkit.Task{}, queue.After(a)) // would deadlock if it had not
	g.commit(tx)
	g.upkeep()
	g.requireState(queue.StateBlocked, summary)
	g.complete(added)
	g.requireReleasedOnce(summary, queue.Dependencies{Total: 2, Completed: 2})
}

func TestARetryThatCouldNotLockTheDependantStillHoldsItBack(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a, b := g.add(), g.add()
	summary := g.add(queue.AfterEnd(a, b))
	g.fail(a)
	tx := testkit.Begin(t, g.db)
	testkit.Insert(t, tx, testkit.Task{}, queue.After(summary))
	g.retry(a)
	g.commit(tx)
	g.complete(b)
	g.requireState(queue.StateBlocked, summary)
	g.fail(a)
	g.requireState(queue.StateReady, summary)
	g.requireReleasedOnce(summary, queue.Dependencies{Total: 2, Completed: 1, Failed: 1})
}

func TestCancellingStopsAtALockedJobAndGoesOnLater(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	first, last := g.chain(4)
	tx := testkit.Begin(t, g.db)
	late := testkit.Insert(t, tx, testkit.Task{}, queue.After(last-1))
	g.cancel(first)
	g.requireState(queue.StateCancelled, first+1)
	g.requireState(queue.StateBlocked, last-1, last)
	g.commit(tx)
	g.upkeep()
	g.requireState(queue.StateCancelled, last-1, last, late)
}

func TestAnInsertTakesItsKeyBeforeItsDependencies(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a := g.add(queue.Unique("k"))
	g.fail(a)
	tx := testkit.Begin(t, g.db)
	testkit.Exec(t, tx, `select queue._lock_keys(array[$1::bigint])`, a) // the first half of a Cancel
	finish := g.meanwhile(g.db, `select queue.insert('task', '{}', unique_key => 'k', after_end => array[$1::bigint])`, a)
	require.NoError(t, queue.Cancel(t.Context(), tx, a))
	g.commit(tx)
	finish()
	assert.Equal(t, 1, testkit.Count(t, g.db, queue.StateReady))
}

func TestARetryLocksTheDependenciesOfAJobThatWasCancelledMeanwhile(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	a := g.add()
	dependant := g.add(queue.After(a))
	cancelling, other := testkit.Begin(t, g.db), testkit.Begin(t, g.db)
	require.NoError(t, queue.Cancel(t.Context(), cancelling, dependant))
	require.NoError(t, queue.Retry(t.Context(), other, a))
	finish := g.meanwhile(g.db, `select queue.retry($1)`, dependant)
	g.commit(cancelling)
	otherPID := other.Conn().PgConn().PID()
	testkit.Eventually(t, "the retry waits for the dependency", func() bool {
		return testkit.Scalar[bool](t, g.db, `select exists (select from pg_stat_activity where $1 = any(pg_blocking_pids(pid)))`, otherPID)
	})
	require.NoError(t, queue.Cancel(t.Context(), other, dependant)) // a deadlock, if the retry still held it
	g.commit(other)
	finish()
	g.requireState(queue.StateBlocked, dependant)
}

func TestDependenciesUnderAnOldSnapshot(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(graph, pgx.TxIsoLevel){
		"an end does not see a dependant": func(g graph, level pgx.TxIsoLevel) {
			g.keepNothing()
			a := g.add()
			receipt, tx := g.start(a), g.oldSnapshot(level)
			dependant := g.add(queue.After(a))
			testkit.Exec(g.t, tx, completeReceipt, receipt)
			g.commit(tx)
			g.requireReleasedOnce(dependant, queue.Dependencies{Total: 1, Completed: 1})
		},
		"an end does not see another": func(g graph, level pgx.TxIsoLevel) {
			a, b := g.add(), g.add()
			g.add(queue.After(a, b))
			receipt, tx := g.start(a), g.oldSnapshot(level)
			g.complete(b)
			_, err := tx.Exec(g.t.Context(), completeReceipt, receipt)
			requireSerializationFailure(g.t, err)
		},
		"an insert does not see an end": func(g graph, level pgx.TxIsoLevel) {
			a := g.add()
			tx := g.oldSnapshot(level)
			g.complete(a)
			_, err := queue.Insert(g.t.Context(), tx, testkit.Task{}, queue.After(a))
			requireSerializationFailure(g.t, err)
		},
		"an insert does not see a retry": func(g graph, level pgx.TxIsoLevel) {
			a := g.add()
			g.fail(a)
			tx := g.oldSnapshot(level)
			g.retry(a)
			g.complete(a)
			_, err := queue.Insert(g.t.Context(), tx, testkit.Task{}, queue.After(a))
			requireSerializationFailure(g.t, err)
		},
		"an insert does not see half of a cycle": func(g graph, level pgx.TxIsoLevel) {
			a := g.add()
			left, right := g.add(queue.After(a)), g.add(queue.After(a))
			tx := g.oldSnapshot(level)
			g.add(queue.After(left), queue.Before(right))
			_, err := queue.Insert(g.t.Context(), tx, testkit.Task{}, queue.After(right), queue.Before(left))
			requireSerializationFailure(g.t, err)
		},
		"the end of a key's holder does not see that of a dependency": func(g graph, level pgx.TxIsoLevel) {
			successor, receipts := g.successorWithDependency()
			tx := g.oldSnapshot(level)
			testkit.Exec(g.t, g.db, completeReceipt, receipts[1])
			testkit.Exec(g.t, tx, completeReceipt, receipts[0])
			g.commit(tx)
			g.requireReleasedOnce(successor, queue.Dependencies{Total: 1, Completed: 1})
		},
		"the end of a dependency does not see that of a key's holder": func(g graph, level pgx.TxIsoLevel) {
			successor, receipts := g.successorWithDependency()
			tx := g.oldSnapshot(level)
			testkit.Exec(g.t, g.db, completeReceipt, receipts[0])
			testkit.Exec(g.t, tx, completeReceipt, receipts[1])
			g.commit(tx)
			g.requireReleasedOnce(successor, queue.Dependencies{Total: 1, Completed: 1})
		},
	} {
		for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
			t.Run(fmt.Sprint(name, " at ", level), func(t *testing.T) {
				t.Parallel()
				test(newGraph(t), level)
			})
		}
	}
}

// A slow cancel or retry holds one dependant, for which an insert has long been waiting, and only
// then comes to another, which the insert holds.
func TestInsertSurvivesADeadlockWithAJobThatIsEnding(t *testing.T) {
	t.Parallel()
	g := newGraph(t)
	root := g.add()
	first, second := g.add(queue.After(root)), g.add(queue.After(root))
	ender := g.oldSnapshot(pgx.ReadCommitted)
	testkit.Exec(t, ender, `select queue._lock_blocked(array[$1::bigint])`, first)

	finish := g.meanwhile(g.db, `select queue.insert('task', '{}', after => array[$1::bigint], before => $2)`, second, first)
	testkit.Exec(t, ender, `select pg_sleep_for(current_setting('deadlock_timeout')::interval - '300 ms')`)
	testkit.Exec(t, ender, `select queue._lock_blocked(array[$1::bigint])`, second)
	g.commit(ender)
	finish()
	assert.Equal(t, 2, g.get(first).Dependencies.Total)
}
