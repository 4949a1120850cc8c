package conn

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errStillInUse = errors.New("the handler returned while its transaction was busy; " +
	"close its rows and batch results, and wait for the goroutines that use it")

// HandlerTx is the transaction that a handler is given. Its connection goes on to serve
// other jobs, so a handler that keeps it must not be able to use it. After Revoke, every
// call on it, or on a savepoint, rows or batch results from it, fails with [pgx.ErrTxClosed].
type HandlerTx struct{ guardedTx }

// NewHandlerTx wraps tx for one call of a handler. The caller keeps tx, and ends it.
func NewHandlerTx(tx pgx.Tx) *HandlerTx {
	return &HandlerTx{guardedTx{tx, &guard{conn: tx.Conn()}}}
}

// Commit does nothing, since the handler's return value decides how the transaction ends.
func (t *HandlerTx) Commit(context.Context) error { return t.guard.run(func() error { return nil }) }

// Rollback does nothing, so that a handler can defer it out of habit.
func (t *HandlerTx) Rollback(ctx context.Context) error { return t.Commit(ctx) }

// Revoke ends the handler's access. It does not wait for the handler, and may be called
// more than once and from any goroutine. If it returns false, the handler may still be
// able to reach the connection, which the caller must discard when it is done with it.
func (t *HandlerTx) Revoke() (reusable bool) {
	g := t.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.revoked {
		g.revoked, g.interrupted = true, g.calls > 0
		g.reusable = !g.interrupted && !g.exposed && !g.conn.PgConn().IsBusy()
	}
	return g.reusable
}

// Err returns an error if the handler left a call in progress or a result unread. The
// transaction then cannot commit, and another goroutine may be using the connection, so
// the caller must do nothing with it but discard it. Call Err after the handler has
// returned and after Revoke.
func (t *HandlerTx) Err() error {
	g := t.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.reusable && (g.interrupted || g.conn.PgConn().IsBusy()) {
		return errStillInUse
	}
	return nil
}

// guard is shared by a HandlerTx and everything that comes from it.
type guard struct {
	conn *pgx.Conn

	mu      sync.Mutex // guards the rest
	calls   int        // in progress
	exposed bool       // the handler has a way to the connection that bypasses the guard
	revoked bool
	// Revoke sets these.
	interrupted, reusable bool
}

// run calls fn, unless access has been revoked.
func (g *guard) run(fn func() error) error {
	g.mu.Lock()
	if g.revoked {
		g.mu.Unlock()
		return pgx.ErrTxClosed
	}
	g.calls++
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.calls--
	}()
	return fn()
}

// guarded is run for a function that also returns a value.
func guarded[T any](g *guard, fn func() (T, error)) (v T, err error) {
	err = g.run(func() error { v, err = fn(); return err })
	return v, err
}

// expose returns the bare connection, which rules out its reuse. Once access has been
// revoked it panics, because pgx has no connection or LargeObjects that only fails.
func (g *guard) expose() *pgx.Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.revoked {
		panic("queue: a handler's transaction was used after the handler returned")
	}
	g.exposed = true
	return g.conn
}

// guardedTx is a transaction or a savepoint. It does not embed tx, so that a method
// that pgx adds cannot bypass the guard.
type guardedTx struct {
	tx    pgx.Tx
	guard *guard
}

func (t guardedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := guarded(t.guard, func() (pgx.Tx, error) { return t.tx.Begin(ctx) })
	if err != nil {
		return nil, err
	}
	return guardedTx{savepoint, t.guard}, nil
}

func (t guardedTx) Commit(ctx context.Context) error {
	return t.guard.run(func() error { return t.tx.Commit(ctx) })
}

func (t guardedTx) Rollback(ctx context.Context) error {
	return t.guard.run(func() error { return t.tx.Rollback(ctx) })
}

func (t guardedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return guarded(t.guard, func() (pgconn.CommandTag, error) { return t.tx.Exec(ctx, sql, args...) })
}

func (t guardedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return guarded(t.guard, func() (*pgconn.StatementDescription, error) { return t.tx.Prepare(ctx, name, sql) })
}

func (t guardedTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return guarded(t.guard, func() (int64, error) { return t.tx.CopyFrom(ctx, table, columns, rows) })
}

func (t guardedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.guard.rows(func() (pgx.Rows, error) { return t.tx.Query(ctx, sql, args...) })
}

func (t guardedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.guard.row(func() pgx.Row { return t.tx.QueryRow(ctx, sql, args...) })
}

func (t guardedTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return guardedBatch{orZero(t.guard, func() pgx.BatchResults { return t.tx.SendBatch(ctx, b) }), t.guard}
}

func (t guardedTx) Conn() *pgx.Conn { return t.guard.expose() }

// LargeObjects counts as exposing the connection, since pgx binds it to the unguarded transaction.
func (t guardedTx) LargeObjects() pgx.LargeObjects {
	t.guard.expose()
	return t.tx.LargeObjects()
}
