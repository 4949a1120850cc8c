package engine

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// adapt makes one new connection find the primary, give up on silence, and end
// with the link.
func (l *Link) adapt(cfg *pgx.ConnConfig) {
	timeout := min(cfg.ConnectTimeout, l.callTimeout()) // a dial into silence holds a slot
	if timeout <= 0 {
		timeout = l.patience.allow(time.Now())
	}
	cfg.ConnectTimeout = timeout

	validate := cfg.ValidateConnect
	if validate == nil {
		validate = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	cfg.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		err := validate(ctx, conn)
		if deadline, ok := ctx.Deadline(); ok && err == nil { // pgx gives each host its own
			l.patience.loggedIn(timeout - time.Until(deadline))
		}
		return err
	}

	dial := cfg.DialFunc
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(l.life, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return socket{conn, context.AfterFunc(l.life, func() { _ = conn.Close() })}, nil
	}
}

type socket struct {
	net.Conn
	forget func() bool
}

func (s socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// patience decides how long a login may take at each host. The time is short, so
// that a dead host is passed over well within a lease. But a slow server looks
// dead until it is waited for, so while no login succeeds, one at a time gets
// longer; and all do for as long as the successful ones need it.
type patience struct {
	short, long time.Duration

	mu     sync.Mutex
	slow   bool      // the last login to succeed took longer than short
	longAt time.Time // when to try a long one; zero until a login begins after a success
}

// allow returns the timeout for a login that begins now.
func (p *patience) allow(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.slow:
		return p.long
	case p.longAt.IsZero():
		p.longAt = now.Add(2 * p.short)
	case !now.Before(p.longAt):
		p.longAt = now.Add(p.long)
		return p.long
	}
	return p.short
}

// loggedIn notes a success, and how long the host that gave it took.
func (p *patience) loggedIn(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slow, p.longAt = took > p.short, time.Time{}
}
