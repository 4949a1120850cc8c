package ormtest

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// Checkout is a job whose handler must write its Purchase exactly once.
type Checkout struct{ Item string }

func (Checkout) Kind() string { return "checkout" }

// checkOut works a job whose handler succeeds, and one whose handler fails after it has written.
func checkOut(t *testing.T, d database, reg *queue.Registry) {
	t.Helper()
	_, err := queue.InsertMany(t.Context(), d.pool, []Checkout{{"kept"}, {"refused"}}, queue.MaxAttempts(1))
	require.NoError(t, err)
	queuetest.WorkAll(t, d.pool, reg)
	assert.Equal(t, []string{"kept"}, d.purchases())
	assert.Equal(t, []string{"completed", "failed"}, d.column(`select state from queue.jobs where kind = 'checkout' order by id`))
}

func TestHandlerWithGORM(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		db = db.Session(&gorm.Session{SkipDefaultTransaction: true}) // so only the job's transaction can undo a write
		reg := queue.NewRegistry()
		sqlDB, err := db.DB()
		require.NoError(t, err)

		queue.RegisterSQLTx(reg, sqlDB, func(ctx context.Context, sqlTx *sql.Tx, job *queue.Job[Checkout]) error {
			tx := db.WithContext(ctx)
			tx.Statement.ConnPool = sqlTx
			return tx.Create(&Order{Item: job.Payload.Item}).Error
		})
		checkOut(t, d, reg)
		assert.Equal(t, []string{"kept"}, d.column(`select payload->>'Item' from queue.jobs where kind = 'receipt'`), "from the hook")
		require.NoError(t, db.Create(&Purchase{}).Error, "the application's handle is as it was")
	})
}

func TestGORMTransactionsInAHandlerAreSavepoints(t *testing.T) {
	t.Parallel()
	forEachGORM(t, func(t *testing.T, d database, db *gorm.DB) {
		reg := queue.NewRegistry()
		sqlDB, err := db.DB()
		require.NoError(t, err)
		queue.RegisterSQLTx(reg, sqlDB, func(ctx context.Context, sqlTx *sql.Tx, job *queue.Job[Checkout]) error {
			tx := db.WithContext(ctx)
			tx.Statement.ConnPool = sqlTx
			assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&Order{Item: "refused"}).Error }), errRollBack)
			assert.NoError(t, tx.Create(&Purchase{Item: job.Payload.Item}).Error)
			return (&Order{Item: job.Payload.Item}).AfterSave(tx)
		})
		checkOut(t, d, reg)
	})
}

func TestHandlerWithEachDriver(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{pgxDriver, pqDriver, bunDriver} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			d, reg := migrated(t), queue.NewRegistry()
			sqlDB := d.open(driver)
			_, err := sqlDB.ExecContext(t.Context(), `alter table purchases add check (item <> 'refused')`)
			require.NoError(t, err)

			queue.RegisterSQLTx(reg, sqlDB, func(ctx context.Context, tx *sql.Tx, job *queue.Job[Checkout]) error {
				_, err := tx.ExecContext(ctx, `insert into purchases (item) values ($1)`, job.Payload.Item)
				return err
			})
			checkOut(t, d, reg)
		})
	}
}
