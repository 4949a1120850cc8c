package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Std adapts database/sql to DB.
type Std struct {
	// Handle is not asked for QueryRowContext. ent lacks it, and only database/sql
	// can put an error in a sql.Row, so GORM's wrappers return one that panics.
	Handle interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

// Exec runs a statement. The tag is always empty.
func (d Std) Exec(ctx context.Context, statement string, args ...any) (pgconn.CommandTag, error) {
	args, err := portableArgs(args)
	if err == nil {
		_, err = d.Handle.ExecContext(ctx, statement, args...)
	}
	return pgconn.CommandTag{}, withSQLState(err)
}

// QueryRow runs a statement that yields one row.
func (d Std) QueryRow(ctx context.Context, statement string, args ...any) pgx.Row {
	args, err := portableArgs(args)
	if err != nil {
		return failedRow{err}
	}
	rows, err := d.Handle.QueryContext(ctx, statement, args...)
	if err != nil {
		return failedRow{withSQLState(err)}
	}
	return firstRow{rows}
}

type firstRow struct{ rows *sql.Rows }

func (r firstRow) Scan(dest ...any) error {
	defer r.rows.Close()
	if !r.rows.Next() {
		return cmp.Or(withSQLState(r.rows.Err()), sql.ErrNoRows)
	}
	if err := r.rows.Scan(dest...); err != nil {
		return err
	}
	// Outside a transaction the statement commits after it has sent its row, and
	// that can fail. Not every driver reports it from Close, so read to the end.
	for r.rows.Next() {
	}
	return withSQLState(r.rows.Err())
}

type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }

// Unusable is a DB that sends nothing and fails every statement with Err. It lets
// an adapter that returns no error refuse a handle.
type Unusable struct{ Err error }

// Exec returns Err.
func (d Unusable) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, d.Err
}

// QueryRow returns a row whose Scan returns Err.
func (d Unusable) QueryRow(context.Context, string, ...any) pgx.Row { return failedRow{d.Err} }

// pgdriverError is a server's error as bun's driver reports it: by the fields of
// the protocol's message, without the SQLState method that pgx and lib/pq have.
type pgdriverError interface {
	error
	Field(byte) string
}

type codedError struct {
	error
	code string
}

func (e codedError) SQLState() string { return e.code }
func (e codedError) Unwrap() error    { return e.error }

// withSQLState makes the code of a server's error readable by [SQLState].
func withSQLState(err error) error {
	if fields, ok := errors.AsType[pgdriverError](err); ok {
		return codedError{err, fields.Field('C')}
	}
	return err
}

// A pgtype.Map is costly to make and not safe to share.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// portableArgs turns into text the arguments that drivers treat differently: some
// take no slices, and bun's sends the zero time as NULL.
func portableArgs(args []any) ([]any, error) {
	out := make([]any, len(args))
	for i, arg := range args {
		out[i] = arg
		switch arg.(type) {
		case []string, []int64, []time.Time, time.Time:
			types := typeMaps.Get().(*pgtype.Map)
			text, err := types.Encode(0, pgtype.TextFormatCode, arg, nil)
			typeMaps.Put(types)
			if err != nil {
				return nil, err
			}
			if out[i] = nil; text != nil {
				out[i] = string(text)
			}
		}
	}
	return out, nil
}
