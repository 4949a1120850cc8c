package queue

import (
	"context"
	"errors"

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
//
// Pass its result as it is: inside a DB type of your own, it cannot be seen.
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
