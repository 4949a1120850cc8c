package queue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/queue/queue/internal/store"
)

// DB is where a call runs: a [pgx.Tx], a *pgx.Conn or a *pgxpool.Pool as it is,
// or the result of [SQL] or [InSchema]. Given a transaction, a call takes effect
// if and when that commits. No call ends the transaction or changes its settings.
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// InSchema directs calls to the named schema. Without it they go to the pool's
// schema when given a handler's context, and otherwise to "queue".
func InSchema(db DB, name string) DB {
	if inner, ok := db.(schemaDB); ok {
		db = inner.DB
	}
	return schemaDB{db, name}
}

type schemaDB struct {
	DB
	name string
}

// SchemaName lets queuetest, which runs statements of its own, follow [InSchema].
func (d schemaDB) SchemaName() string { return d.name }

func (d schemaDB) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return d.checked(ctx).Exec(ctx, sql, args...)
}

func (d schemaDB) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return d.checked(ctx).QueryRow(ctx, sql, args...)
}

// checked refuses the library's statements for another schema. They can arrive here only
// when a DB type of the caller's wraps this one, which hides it from resolve.
func (d schemaDB) checked(ctx context.Context) DB {
	if target, ok := store.SchemaOfStatement(ctx); ok && target != cmp.Or(d.name, "queue") {
		return store.Unusable{Err: fmt.Errorf("the call is for schema %q, but its DB wraps the result of InSchema(db, %q); "+
			"apply InSchema last, around your own DB type", target, d.name)}
	}
	return d.DB
}

// schemaKey marks a handler's context with the name of its pool's schema.
type schemaKey struct{}

// resolve finds the schema that a call is for.
func resolve(ctx context.Context, db DB) (store.Schema, store.DB, error) {
	name, _ := ctx.Value(schemaKey{}).(string)
	if in, ok := db.(schemaDB); ok {
		db, name = in.DB, in.name
	}
	if db == nil {
		return store.Schema{}, nil, errors.New("the DB is nil")
	}
	schema, err := store.NewSchema(name)
	return schema, db, err
}

// query runs fn against the call's schema, and names the operation in any error.
func query[T any](ctx context.Context, db DB, operation string, fn func(store.Schema, store.DB) (T, error)) (T, error) {
	var v T
	schema, conn, err := resolve(ctx, db)
	if err == nil {
		v, err = fn(schema, conn)
	}
	if err != nil {
		var zero T
		return zero, wrap(operation, err)
	}
	return v, nil
}

// command is query for an operation that returns nothing.
func command(ctx context.Context, db DB, operation string, fn func(store.Schema, store.DB) error) error {
	schema, conn, err := resolve(ctx, db)
	if err == nil {
		err = fn(schema, conn)
	}
	return wrap(operation, err)
}

// wrap names the operation that failed, if it did.
func wrap(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue: %s: %w", operation, err)
}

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
