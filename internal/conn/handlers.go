package conn

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// handlersConfig configures the pool of transactional handlers, which is as large as app.
func (c *Conns) handlersConfig(app *pgxpool.Pool) *pgxpool.Config {
	return c.poolConfig(app, time.Second)
}

// AcquireForHandler returns a connection for a transactional handler. It retries
// until ctx ends, and then returns the last error.
func (c *Conns) AcquireForHandler(ctx context.Context) (*pgxpool.Conn, error) {
	for {
		conn, err := c.acquire(ctx, c.handlers)
		if err == nil || ctx.Err() != nil || !sleep(ctx, c.handlerFailures.Failed(err)) {
			return conn, err
		}
	}
}

// ReleaseForHandler takes back a handler's connection. If it is broken, or the caller
// found its server read-only, the other connections are replaced too.
func (c *Conns) ReleaseForHandler(conn *pgxpool.Conn, readOnly bool) {
	if Release(conn) || readOnly {
		c.handlers.Reset()
	}
}

// HandlerFailures is where the caller reports whether a handler's transaction could begin.
func (c *Conns) HandlerFailures() *FailureLog { return c.handlerFailures }

// HandlerErr says why handlers cannot begin their transactions. An old failure
// does not count, since it only means that no handler has tried again.
func (c *Conns) HandlerErr() error { return c.handlerFailures.errWithin(2 * c.ShortTimeout()) }

// Rollback ends whatever transaction a handler has left conn in, or else closes conn.
//
// It also releases the session's advisory locks. They outlive a rollback, and a handler
// cannot release them itself once a statement in its transaction has failed.
func Rollback(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, "rollback; select pg_advisory_unlock_all()"); err != nil {
		return errors.Join(err, conn.Close(ctx))
	}
	return nil
}

// Discard removes conn from its pool and closes its socket, which rolls back any
// transaction. It is safe while another goroutine is using the connection. Afterwards
// conn must not be used or released.
func Discard(conn *pgxpool.Conn) {
	_ = conn.Hijack().PgConn().Conn().Close() // it is closed either way
}
