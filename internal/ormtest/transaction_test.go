package ormtest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

var errRollBack = errors.New("roll back")

// awkward holds what a driver or a library could mistake for SQL, a placeholder or array syntax.
const awkward = `it's '' "$1" ? ?0 :item @item \ {a,NULL} -- é`

func forEachLibrary(t *testing.T, newDatabase func(*testing.T) database, test func(*testing.T, database, library)) {
	t.Helper()
	for name, open := range libraries {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t)
			test(t, d, open(d))
		})
	}
}

func TestJobExistsExactlyWhenItsTransactionCommits(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, migrated, func(t *testing.T, d database, lib library) {
		require.ErrorIs(t, lib.transact(t.Context(), func(tx transaction) error {
			assert.NoError(t, tx.buy("rolled back"))
			return errRollBack
		}), errRollBack)
		assert.Empty(t, d.jobs())
		assert.Empty(t, d.purchases())

		require.NoError(t, lib.transact(t.Context(), func(tx transaction) error {
			err := tx.buy(awkward)
			assert.Empty(t, d.jobs(), "before the commit")
			return err
		}))
		assert.Equal(t, []string{awkward}, d.jobs())
		assert.Equal(t, []string{awkward}, d.purchases())
	})
}

// insertKeyedBatch inserts jobs with every kind of key, and one duplicate. It adds keyedBatchItems.
func insertKeyedBatch(t *testing.T, db queue.DB) {
	t.Helper()
	inserted, err := queue.InsertMany(t.Context(), db, []queue.Payload{
		Receipt{"plain"},
		queue.With(Receipt{awkward}, queue.Unique(awkward)),
		queue.With(Receipt{"duplicate"}, queue.Unique(awkward)),
		queue.With(Receipt{"window"}, queue.UniqueFor("w", time.Hour)),
		queue.With(Receipt{"debounced"}, queue.Debounce("d", time.Hour)),
		queue.With(Receipt{"later"}, queue.RunAt(time.Now().Add(time.Hour)), queue.Priority(-4), queue.Group(awkward)),
	})
	if assert.NoError(t, err) {
		assert.Equal(t, queue.Inserted{ID: inserted[1].ID, Duplicate: true}, inserted[2])
	}
}

var keyedBatchItems = []string{"plain", awkward, "window", "debounced", "later"}

func TestBatchWithKeysFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, migrated, func(t *testing.T, d database, lib library) {
		require.ErrorIs(t, lib.transact(t.Context(), func(tx transaction) error {
			insertKeyedBatch(t, tx.db)
			return errRollBack
		}), errRollBack)
		assert.Empty(t, d.jobs())

		require.NoError(t, lib.transact(t.Context(), func(tx transaction) error {
			insertKeyedBatch(t, tx.db)
			assert.Empty(t, d.jobs(), "before the commit")
			return nil
		}))
		assert.Equal(t, keyedBatchItems, d.jobs())
	})
}

func TestMigrateFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, unmigrated, func(t *testing.T, d database, lib library) {
		require.ErrorIs(t, lib.transact(t.Context(), func(tx transaction) error {
			assert.NoError(t, queue.Migrate(t.Context(), tx.db))
			return errRollBack
		}), errRollBack)
		assert.Empty(t, d.column(`select nspname::text from pg_namespace where nspname = 'queue'`))

		require.NoError(t, lib.transact(t.Context(), func(tx transaction) error {
			return errors.Join(queue.Migrate(t.Context(), tx.db), tx.buy("first"))
		}))
		assert.Equal(t, []string{"first"}, d.jobs())
	})
}

func TestCallsOutsideATransaction(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, unmigrated, func(t *testing.T, d database, lib library) {
		ctx, db := t.Context(), lib.outside
		_, err := queue.Insert(ctx, db, Receipt{"too early"})
		require.ErrorIs(t, err, queue.ErrSchema)

		require.NoError(t, queue.Migrate(ctx, db))
		insertKeyedBatch(t, db)
		assert.Equal(t, keyedBatchItems, d.jobs())

		at := time.Date(time.Now().Year()+10, 1, 2, 3, 4, 5, 6000, time.UTC)
		inserted, err := queue.Insert(ctx, db, Receipt{awkward}, queue.RunAt(at))
		require.NoError(t, err)
		require.NoError(t, queue.Cancel(ctx, db, inserted.ID))
		job, err := queue.Get(ctx, db, inserted.ID)
		require.NoError(t, err)
		assert.Equal(t, queue.StateCancelled, job.State)
		assert.Equal(t, at, job.RunAt)
	})
}

func TestCancelledContextIsAnError(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, migrated, func(t *testing.T, d database, lib library) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		try := func(db queue.DB) {
			_, err := queue.Insert(cancelled, db, Receipt{"cancelled"})
			assert.ErrorIs(t, err, context.Canceled)
			_, err = queue.InsertMany(cancelled, db, []queue.Payload{Receipt{"cancelled"}, queue.With(Receipt{"cancelled"}, queue.Unique("k"))})
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, queue.Migrate(cancelled, db), context.Canceled)
		}
		try(lib.outside)
		require.NoError(t, lib.transact(t.Context(), func(tx transaction) error {
			try(tx.db)
			return tx.buy("kept")
		}))
		assert.Equal(t, []string{"kept"}, d.jobs())
	})
}

func TestFinishedTransactionIsAnError(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, migrated, func(t *testing.T, d database, lib library) {
		var finished queue.DB
		require.NoError(t, lib.transact(t.Context(), func(tx transaction) error {
			finished = tx.db
			return nil
		}))
		_, err := queue.Insert(t.Context(), finished, Receipt{"late"})
		assert.Error(t, err)
		_, err = queue.InsertMany(t.Context(), finished, []queue.Payload{Receipt{"late"}, queue.With(Receipt{"late"}, queue.Unique("k"))})
		assert.Error(t, err)
		assert.Empty(t, d.jobs())
	})
}

// A statement outside a transaction sends its row first and commits afterwards.
func TestFailureAfterTheRowIsReported(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, unmigrated, func(t *testing.T, d database, lib library) {
		_, err := d.pool.Exec(t.Context(), `alter table purchases add unique (item) deferrable initially deferred`)
		require.NoError(t, err)
		var count int64
		err = lib.outside.QueryRow(t.Context(),
			`with twice as (insert into purchases (item) values ($1), ($1) returning id) select count(*) from twice`, "same").Scan(&count)
		coded, ok := errors.AsType[interface {
			error
			SQLState() string
		}](err)
		require.True(t, ok, "got %v", err)
		assert.Equal(t, "23505", coded.SQLState())
	})
}

func TestArgumentsArriveUnchanged(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, unmigrated, func(t *testing.T, _ database, lib library) {
		at := time.Date(2040, 1, 2, 3, 4, 5, 6000, time.FixedZone("", 3600))
		// In hex, because bun's driver would replace the $1 inside a plain literal.
		literal := fmt.Sprintf(`convert_from('\x%x', 'UTF8')`, awkward)
		for condition, arg := range map[string]any{
			`$1::bigint = -4`:    int64(-4),
			`$1::boolean`:        true,
			`$1::text[] is null`: []string(nil),
			`$1::text[] = '{}'`:  []string{},
			`$1::text[] = array['NULL', '', ` + literal + `]`:                 []string{"NULL", "", awkward},
			`$1::bigint[] = array[-1, 9223372036854775807]`:                   []int64{-1, 1<<63 - 1},
			`$1::timestamptz is null`:                                         (*time.Time)(nil),
			`$1::timestamptz = '0001-01-01Z'`:                                 time.Time{},
			`$1::timestamptz = '2040-01-02 02:04:05.000006Z'`:                 at,
			`$1::timestamptz[] = '{0001-01-01Z,2040-01-02 02:04:05.000006Z}'`: []time.Time{{}, at},
		} {
			var holds bool
			assert.NoError(t, lib.outside.QueryRow(t.Context(), "select "+condition, arg).Scan(&holds), condition)
			assert.True(t, holds, condition)
		}
	})
}
