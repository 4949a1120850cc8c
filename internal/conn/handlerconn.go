package conn

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// HandlerConn is a connection on which a transactional handler runs. It is one of the
// worker pool's own or, for a pull, one that is borrowed from the application.
type HandlerConn struct {
	pooled *pgxpool.Conn
	conn   *pgx.Conn
	// NeedsOverrides is [Conns.NeedsOverrides] for this connection.
	NeedsOverrides bool

	gone      atomic.Bool // released or discarded
	onRelease func(broken bool)
}

// Conn returns the connection itself.
func (h *HandlerConn) Conn() *pgx.Conn { return h.conn }

// Usable reports whether the connection is still open and the caller's.
func (h *HandlerConn) Usable() bool { return !h.gone.Load() && !h.conn.IsClosed() }

// Release returns the connection to its pool. After a Release or a Discard it does nothing.
func (h *HandlerConn) Release() {
	if h.gone.CompareAndSwap(false, true) {
		h.onRelease(release(h.pooled))
	}
}

// Discard removes the connection from its pool and closes its socket, which rolls back
// any transaction. It is safe while another goroutine is using the connection.
func (h *HandlerConn) Discard() { h.discard(false) }

// DiscardBroken is Discard for a fault that the other connections for handlers are likely
// to share, such as a server that has gone or turned read-only. They are replaced too.
func (h *HandlerConn) DiscardBroken() { h.discard(true) }

func (h *HandlerConn) discard(broken bool) {
	if h.gone.CompareAndSwap(false, true) {
		_ = h.pooled.Hijack().PgConn().Conn().Close() // it is closed either way
		h.onRelease(broken)
	}
}

// Rollback ends whatever transaction a handler has left open, or else closes the connection.
//
// It also releases the session's advisory locks. They outlive a rollback, and a handler
// cannot release them itself once a statement in its transaction has failed.
func (h *HandlerConn) Rollback(ctx context.Context) {
	if h.Usable() && h.conn.PgConn().TxStatus() != 'I' {
		if _, err := h.conn.Exec(ctx, "rollback; select pg_advisory_unlock_all()"); err != nil {
			_ = h.conn.Close(ctx) // it is closed either way
		}
	}
}

// Borrow waits for one of the application's connections. pgxpool's ping of an idle one
// has no deadline but the caller's, and it may have gone silent, so each try has a timeout.
func (c *Conns) Borrow(ctx context.Context) (*HandlerConn, error) {
	for {
		try, cancel := context.WithTimeout(ctx, c.LongTimeout())
		h, err := c.borrow(try)
		timedOut := try.Err() != nil
		cancel()
		if err == nil || !timedOut || ctx.Err() != nil {
			return h, err
		}
	}
}

// sessionKey is where a borrowed connection's CustomData remembers its session, so that
// only the first pull on a connection has to ask.
const sessionKey = "queue.session"

func (c *Conns) borrow(ctx context.Context) (*HandlerConn, error) {
	pooled, err := c.app.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	data := pooled.Conn().PgConn().CustomData()
	known, ok := data[sessionKey].(session)
	if !ok {
		if known, err = readSession(ctx, pooled.Conn(), 0); err != nil {
			release(pooled)
			return nil, err
		}
		data[sessionKey] = known
	}
	return &HandlerConn{pooled: pooled, conn: pooled.Conn(), NeedsOverrides: known.needsOverrides(c.LongTimeout()), onRelease: func(bool) {}}, nil
}

// Do is [Conns.Do] on a borrowed connection.
func (h *HandlerConn) Do(ctx context.Context, timeout time.Duration, fn Call) error {
	if !h.NeedsOverrides {
		direct, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := fn(direct, h.conn); !needsNewSession(err) || !h.Usable() {
			return err
		}
		// The application has changed the session's settings since we read them.
		delete(h.conn.PgConn().CustomData(), sessionKey)
		h.NeedsOverrides = true
	}
	return doWithOverrides(ctx, h.conn, timeout, fn)
}
