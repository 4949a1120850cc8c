package conn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// SQLConn is a database/sql connection on which a transactional handler runs. Release and
// InDoubt may be called from any goroutine; the rest only from the handler's.
type SQLConn struct {
	conn    *sql.Conn
	life    context.Context // ends at Release, which makes database/sql end the transaction
	release func()
	inDoubt atomic.Bool

	tx           *sql.Tx
	abort        context.CancelFunc // makes database/sql end tx
	commitUnsure bool               // the server did not answer the completion or the commit
}

func newSQLConn(conn *sql.Conn, onRelease func()) *SQLConn {
	life, end := context.WithCancel(context.Background())
	c := &SQLConn{conn: conn, life: life}
	c.release = sync.OnceFunc(func() {
		end()
		if c.InDoubt() { // Close waits for the handler's present statement to end
			go conn.Close() //nolint:errcheck // it is closed either way
		} else {
			_ = conn.Close() // it is closed either way
		}
		onRelease()
	})
	return c
}

// Release returns the connection to the application. It does not wait for a handler that is still using it.
func (c *SQLConn) Release() { c.release() }

// ReleaseSQL releases each of the connections.
func ReleaseSQL(conns []*SQLConn) {
	for _, c := range conns {
		c.Release()
	}
}

// InDoubt reports whether the server may have a transaction open on the connection.
func (c *SQLConn) InDoubt() bool { return c.inDoubt.Load() }

// Begin starts a transaction at READ COMMITTED and calls prepare in it, all within timeout.
// Whether or not it succeeds, the caller must then call End.
func (c *SQLConn) Begin(timeout time.Duration, prepare func(context.Context, *sql.Tx) error) (_ *sql.Tx, err error) {
	c.inDoubt.Store(true)
	var ctx context.Context
	ctx, c.abort = context.WithCancel(c.life)
	defer time.AfterFunc(timeout, c.abort).Stop()
	if c.tx, err = c.conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}); err != nil {
		return nil, err
	}
	return c.tx, prepare(ctx, c.tx)
}

// Commit calls complete and then commits, all within timeout.
func (c *SQLConn) Commit(timeout time.Duration, complete func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(c.life, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.abort)()
	err := complete(ctx)
	if err == nil {
		err = c.tx.Commit()
	}
	if err == nil {
		return nil
	}
	c.commitUnsure = ctx.Err() != nil || SQLState(err) == "" && !errors.Is(err, sql.ErrTxDone)
	if ctx.Err() != nil { // drivers report it in different ways
		return ctx.Err()
	}
	return err
}

// End rolls back whatever has not committed. failure is the attempt's error, if any. If that says
// that the server has become read-only, the connection is closed, so that the next finds the new primary.
func (c *SQLConn) End(timeout time.Duration, failure error) {
	defer c.abort()
	timer := time.AfterFunc(timeout, c.abort)
	var err error
	if c.tx != nil {
		err = c.tx.Rollback()
	}
	ended := timer.Stop() && !c.commitUnsure && (err == nil || errors.Is(err, sql.ErrTxDone))
	if ended && SQLState(failure) == "25006" {
		_ = c.conn.Raw(func(any) error { return driver.ErrBadConn }) // database/sql's way to discard one
	}
	c.inDoubt.Store(!ended)
}
