package conn

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// configureDial makes one new connection skip read-only hosts, give up on silent
// ones, and close when c does.
func (c *Conns) configureDial(cfg *pgx.ConnConfig) {
	timeout := min(cfg.ConnectTimeout, c.LongTimeout()) // a pending dial holds a slot in the pool
	if timeout <= 0 {
		timeout = c.loginTimeout.next(time.Now())
	}
	cfg.ConnectTimeout = timeout

	validate := cfg.ValidateConnect
	if validate == nil {
		validate = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	cfg.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		err := validate(ctx, conn)
		if deadline, ok := ctx.Deadline(); ok && err == nil { // pgx gives each host its own deadline
			c.loginTimeout.loggedIn(timeout - time.Until(deadline))
		}
		return err
	}

	dial := cfg.DialFunc
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.open, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return socket{conn, context.AfterFunc(c.open, func() { _ = conn.Close() })}, nil
	}
}

// socket is a network connection that is closed when Conns.open ends.
type socket struct {
	net.Conn
	stopWatching func() bool
}

func (s socket) Close() error {
	s.stopWatching()
	return s.Conn.Close()
}

// loginTimeout decides how long a login may take at each host. The timeout is normally
// short, so that a dead host is skipped well within a lease. But a slow server would
// then never be reached. So while logins keep failing, one at a time gets the long
// timeout; and if a successful login needed that, all get it until one is quick again.
type loginTimeout struct {
	short, long time.Duration

	mu     sync.Mutex
	slow   bool      // the last login to succeed took longer than short
	longAt time.Time // when to try a long one; zero until a login begins after a success
}

// next returns the timeout for a login that begins now.
func (t *loginTimeout) next(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.slow:
		return t.long
	case t.longAt.IsZero():
		t.longAt = now.Add(2 * t.short)
	case !now.Before(t.longAt):
		t.longAt = now.Add(t.long)
		return t.long
	}
	return t.short
}

// loggedIn records a successful login, and how long it took at the host that accepted it.
func (t *loginTimeout) loggedIn(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.slow, t.longAt = took > t.short, time.Time{}
}
