package ormtest

import (
	"context"
	"database/sql"
	"errors"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/ormtest/ent"
	"github.com/queue/queue/internal/ormtest/sqlcpgx"
	"github.com/queue/queue/internal/ormtest/sqlcstd"
	"github.com/queue/queue/queuegorm"
)

// library is one way in which an application reaches its database.
type library struct {
	// outside is the handle to use when there is no transaction.
	outside queue.DB
	// transact runs fn in a transaction of the library's, which commits unless fn returns an error.
	transact func(ctx context.Context, fn func(transaction) error) error
}

type transaction struct {
	db queue.DB
	// buy writes a Purchase with the library's own calls, and inserts its Receipt
	// with the line that docs/libraries.md shows.
	buy func(item string) error
}

var libraries = map[string]func(database) library{
	"GORM":                        func(d database) library { return withGORM(d.gorm(false)) },
	"GORM with PrepareStmt":       func(d database) library { return withGORM(d.gorm(true)) },
	"GORM with PrepareStmt twice": func(d database) library { return withGORM(d.gorm(true).Session(&gorm.Session{PrepareStmt: true})) },
	"sqlx on pgx":                 func(d database) library { return withSqlx(sqlx.NewDb(d.open(pgxDriver), pgxDriver)) },
	"sqlx on pq":                  func(d database) library { return withSqlx(sqlx.NewDb(d.open(pqDriver), pqDriver)) },
	"bun on pgdriver":             func(d database) library { return withBun(d.bun(bunDriver)) },
	"bun on pgx":                  func(d database) library { return withBun(d.bun(pgxDriver)) },
	"ent on pgx":                  func(d database) library { return withEnt(d.open(pgxDriver)) },
	"ent on pq":                   func(d database) library { return withEnt(d.open(pqDriver)) },
	"sqlc for pgx":                withSqlcPgx,
	"sqlc for sql on pgx":         func(d database) library { return withSqlcStd(d.open(pgxDriver)) },
	"sqlc for sql on pq":          func(d database) library { return withSqlcStd(d.open(pqDriver)) },
}

func (d database) gorm(prepareStmt bool) *gorm.DB {
	d.t.Helper()
	db, err := gorm.Open(postgres.Open(d.url), &gorm.Config{PrepareStmt: prepareStmt, Logger: logger.Discard})
	require.NoError(d.t, err)
	pool, err := db.DB()
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = pool.Close() })
	return db
}

func (d database) bun(driver string) *bun.DB { return bun.NewDB(d.open(driver), pgdialect.New()) }

func entClient(db *sql.DB) *ent.Client {
	return ent.NewClient(ent.Driver(entsql.OpenDB(dialect.Postgres, db)))
}

// finish commits a transaction if err is nil, and otherwise rolls it back.
func finish(tx interface {
	Commit() error
	Rollback() error
}, err error) error {
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func withGORM(db *gorm.DB) library {
	return library{queuegorm.DB(db), func(ctx context.Context, fn func(transaction) error) error {
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			buy := func(item string) error {
				if err := tx.Create(&Purchase{Item: item}).Error; err != nil {
					return err
				}
				_, err := queue.Insert(ctx, queuegorm.DB(tx), Receipt{Item: item})
				return err
			}
			return fn(transaction{queuegorm.DB(tx), buy})
		})
	}}
}

func withSqlx(db *sqlx.DB) library {
	return library{queue.SQL(db), func(ctx context.Context, fn func(transaction) error) error {
		tx, err := db.BeginTxx(ctx, nil)
		if err != nil {
			return err
		}
		buy := func(item string) error {
			if _, err := tx.NamedExecContext(ctx, `insert into purchases (item) values (:item)`, Purchase{Item: item}); err != nil {
				return err
			}
			_, err := queue.Insert(ctx, queue.SQL(tx), Receipt{Item: item})
			return err
		}
		return finish(tx, fn(transaction{queue.SQL(tx), buy}))
	}}
}

func withBun(db *bun.DB) library {
	return library{queue.SQL(db.DB), func(ctx context.Context, fn func(transaction) error) error {
		return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
			buy := func(item string) error {
				if _, err := tx.NewInsert().Model(&Purchase{Item: item}).Exec(ctx); err != nil {
					return err
				}
				_, err := queue.Insert(ctx, queue.SQL(tx.Tx), Receipt{Item: item})
				return err
			}
			return fn(transaction{queue.SQL(tx.Tx), buy})
		})
	}}
}

func withEnt(db *sql.DB) library {
	return library{queue.SQL(db), func(ctx context.Context, fn func(transaction) error) error {
		tx, err := entClient(db).Tx(ctx)
		if err != nil {
			return err
		}
		buy := func(item string) error {
			if err := tx.Purchase.Create().SetItem(item).Exec(ctx); err != nil {
				return err
			}
			_, err := queue.Insert(ctx, queue.SQL(tx), Receipt{Item: item})
			return err
		}
		return finish(tx, fn(transaction{queue.SQL(tx), buy}))
	}}
}

func withSqlcPgx(d database) library {
	queries := sqlcpgx.New(d.pool)
	return library{sqlcpgx.DBTX(d.pool), func(ctx context.Context, fn func(transaction) error) error {
		return pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
			buy := func(item string) error {
				if err := queries.WithTx(tx).CreatePurchase(ctx, item); err != nil {
					return err
				}
				_, err := queue.Insert(ctx, tx, Receipt{Item: item})
				return err
			}
			return fn(transaction{sqlcpgx.DBTX(tx), buy})
		})
	}}
}

func withSqlcStd(db *sql.DB) library {
	queries := sqlcstd.New(db)
	return library{queue.SQL(sqlcstd.DBTX(db)), func(ctx context.Context, fn func(transaction) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		buy := func(item string) error {
			if err := queries.WithTx(tx).CreatePurchase(ctx, item); err != nil {
				return err
			}
			_, err := queue.Insert(ctx, queue.SQL(tx), Receipt{Item: item})
			return err
		}
		return finish(tx, fn(transaction{queue.SQL(sqlcstd.DBTX(tx)), buy}))
	}}
}
