package ormtest

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/queue/queue"
	"github.com/queue/queue/queuegorm"
)

func forEachGORM(t *testing.T, test func(*testing.T, database, *gorm.DB)) {
	t.Helper()
	for _, prepareStmt := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepareStmt), func(t *testing.T) {
			t.Parallel()
			d := migrated(t)
			test(t, d, d.gorm(prepareStmt))
		})
	}
}

func TestGORMConnPoolIsRefused(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			_, err := queue.Insert(t.Context(), queue.SQL(tx.ConnPool), Receipt{"outside"})
			assert.ErrorContains(t, err, "write queuegorm.DB(tx)")
			return nil
		}))
		assert.Empty(t, d.jobs())
	})
}

// Unlike tx.ConnPool, tx.Statement.ConnPool is the transaction, so it has no reason to be refused.
func TestGORMStatementConnPoolFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
			_, err := queue.Insert(cancelled, queue.SQL(tx.Statement.ConnPool), Receipt{"cancelled"})
			assert.ErrorIs(t, err, context.Canceled)
			insertKeyedBatch(t, queue.SQL(tx.Statement.ConnPool))
			return errRollBack
		}), errRollBack)
		assert.Empty(t, d.jobs())
	})
}

func TestGORMNestedTransaction(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		tx := db.Begin()
		defer tx.Rollback()
		_, err := queue.Insert(t.Context(), queuegorm.DB(tx.Session(&gorm.Session{PrepareStmt: true})), Receipt{"outer"})
		require.NoError(t, err)
		require.ErrorIs(t, tx.Transaction(func(inner *gorm.DB) error {
			insertKeyedBatch(t, queuegorm.DB(inner))
			return errRollBack
		}), errRollBack)
		assert.Empty(t, d.jobs(), "before the commit")
		require.NoError(t, tx.Commit().Error)
		assert.Equal(t, []string{"outer"}, d.jobs())
	})
}

func TestGORMConnectionWithATransactionBegunInSQL(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		require.NoError(t, db.Connection(func(conn *gorm.DB) error {
			require.NoError(t, conn.Exec("begin").Error)
			insertKeyedBatch(t, queuegorm.DB(conn))
			return conn.Exec("rollback").Error
		}))
		assert.Empty(t, d.jobs())
	})
}

// Order is a Purchase that inserts its Receipt from a hook.
type Order Purchase

func (Order) TableName() string { return "purchases" }

func (o *Order) AfterCreate(tx *gorm.DB) error {
	_, err := queue.Insert(tx.Statement.Context, queuegorm.DB(tx), Receipt{Item: o.Item})
	return err
}

// AfterSave runs after AfterCreate, so its error must undo the job.
func (o *Order) AfterSave(*gorm.DB) error {
	if o.Item == "refused" {
		return errRollBack
	}
	return nil
}

func TestGORMHook(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		require.ErrorIs(t, db.Create(&Order{Item: "refused"}).Error, errRollBack)
		require.ErrorContains(t, db.Session(&gorm.Session{DryRun: true}).Create(&Order{Item: "dry"}).Error, "DryRun")
		require.NoError(t, db.Create(&Order{Item: "kept"}).Error)
		assert.Equal(t, []string{"kept"}, d.jobs())
		assert.Equal(t, []string{"kept"}, d.purchases())
	})
}

func TestGORMHandleThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := queue.Insert(t.Context(), queuegorm.DB(db.WithContext(cancelled).Begin()), Receipt{"after a failed Begin"})
		assert.ErrorIs(t, err, context.Canceled)
		for _, unopened := range []*gorm.DB{nil, {}} {
			_, err = queue.Insert(t.Context(), queuegorm.DB(unopened), Receipt{"unopened"})
			assert.ErrorContains(t, err, "nil or was not opened")
		}
		assert.Empty(t, d.jobs())
	})
}
