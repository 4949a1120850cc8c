package conn

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// The results of a HandlerTx's queries read from its connection, so they are guarded too.
// One that is made after Revoke wraps nil, which its guard never lets it reach.

// orZero returns the result of fn, or the zero value if access has been revoked.
func orZero[T any](g *guard, fn func() T) (v T) {
	_ = g.run(func() error { v = fn(); return nil })
	return v
}

func (g *guard) rows(query func() (pgx.Rows, error)) (pgx.Rows, error) {
	rows, err := guarded(g, query)
	return guardedRows{rows, g}, err
}

func (g *guard) row(query func() pgx.Row) pgx.Row { return guardedRow{orZero(g, query), g} }

type guardedRow struct {
	row   pgx.Row
	guard *guard
}

func (r guardedRow) Scan(dest ...any) error {
	return r.guard.run(func() error { return r.row.Scan(dest...) })
}

type guardedRows struct {
	rows  pgx.Rows
	guard *guard
}

func (r guardedRows) Close() { _ = r.guard.run(func() error { r.rows.Close(); return nil }) }

func (r guardedRows) Err() error { return r.guard.run(func() error { return r.rows.Err() }) }

func (r guardedRows) Next() bool { return orZero(r.guard, func() bool { return r.rows.Next() }) }

func (r guardedRows) Scan(dest ...any) error { return guardedRow{r.rows, r.guard}.Scan(dest...) }

func (r guardedRows) Values() ([]any, error) {
	return guarded(r.guard, func() ([]any, error) { return r.rows.Values() })
}

func (r guardedRows) RawValues() [][]byte {
	return orZero(r.guard, func() [][]byte { return r.rows.RawValues() })
}

func (r guardedRows) CommandTag() pgconn.CommandTag {
	return orZero(r.guard, func() pgconn.CommandTag { return r.rows.CommandTag() })
}

func (r guardedRows) FieldDescriptions() []pgconn.FieldDescription {
	return orZero(r.guard, func() []pgconn.FieldDescription { return r.rows.FieldDescriptions() })
}

func (r guardedRows) TypeMap() *pgtype.Map {
	return orZero(r.guard, func() *pgtype.Map { return r.rows.TypeMap() })
}

func (r guardedRows) Conn() *pgx.Conn { return r.guard.expose() }

type guardedBatch struct {
	results pgx.BatchResults
	guard   *guard
}

func (b guardedBatch) Exec() (pgconn.CommandTag, error) {
	return guarded(b.guard, func() (pgconn.CommandTag, error) { return b.results.Exec() })
}

func (b guardedBatch) Query() (pgx.Rows, error) {
	return b.guard.rows(func() (pgx.Rows, error) { return b.results.Query() })
}

func (b guardedBatch) QueryRow() pgx.Row {
	return b.guard.row(func() pgx.Row { return b.results.QueryRow() })
}

func (b guardedBatch) Close() error { return b.guard.run(func() error { return b.results.Close() }) }

func (b guardedBatch) Tx() pgx.Tx {
	if tx := orZero(b.guard, func() pgx.Tx { return b.results.Tx() }); tx != nil {
		return guardedTx{tx, b.guard}
	}
	return nil
}
