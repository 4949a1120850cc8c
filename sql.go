package queue

import (
	"context"
	"database/sql"
	"errors"
	"reflect"

	"github.com/queue/queue/internal/store"
)

// SQLHandle is the part of database/sql that [SQL] needs. *sql.Tx, *sql.DB and
// *sql.Conn have it, as do their counterparts in sqlx, and sqlc's DBTX. ent's Tx
// and Client have it when generated with --feature sql/execquery.
type SQLHandle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// SQL adapts database/sql, with any PostgreSQL driver.
//
// With bun, pass the handle that bun's own embeds, as in SQL(tx.Tx). With GORM, use
// package queuegorm instead. Given one of bun's own handles, or GORM's connection
// pool, every call sends nothing and returns an error that says what to write.
func SQL[H SQLHandle](handle H) DB {
	if err := checkHandle(handle, reflect.TypeFor[H]()); err != nil {
		return store.Unusable{Err: err}
	}
	return store.Std{Handle: handle}
}

// checkHandle refuses the handles that fit SQLHandle but would not do what their
// caller expects. declared is the type of the expression that was passed to SQL.
// Libraries are recognised by their import paths, so that this package need not
// import them.
func checkHandle(handle SQLHandle, declared reflect.Type) error {
	const gorm, bun = "gorm.io/gorm", "github.com/uptrace/bun"

	value := reflect.ValueOf(handle)
	if !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return errors.New("the handle given to queue.SQL is nil")
	}

	// Inside a GORM transaction, tx.ConnPool is still the pool. Its value is often a
	// plain *sql.DB, so only its declared type shows where it came from.
	if packageOf(declared) == gorm || packageOf(value.Type()) == gorm {
		switch handle.(type) {
		case interface{ Commit() error }, *sql.Conn:
		default:
			return errors.New("GORM's ConnPool runs outside GORM's transaction; in place of queue.SQL(tx.ConnPool), write queuegorm.DB(tx)")
		}
	}

	// bun fills in ? placeholders itself and passes no arguments on. Looking for one
	// of its methods also finds it embedded in a type of the caller's.
	if newRaw, ok := value.Type().MethodByName("NewRaw"); ok && newRaw.Type.NumOut() == 1 && packageOf(newRaw.Type.Out(0)) == bun {
		return errors.New("bun drops the arguments of $1 placeholders; pass the database/sql handle inside it: " +
			"queue.SQL(tx.Tx) for a bun.Tx, queue.SQL(db.DB) for a *bun.DB, or queue.SQL(conn.Conn) for a bun.Conn")
	}
	return nil
}

// packageOf returns the import path of t, or of the type that t points to.
func packageOf(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}
