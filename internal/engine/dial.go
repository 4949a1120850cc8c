package engine

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// adapt makes one new connection find the primary, give up on silence, and end
// with the link.
func (l *Link) adapt(cfg *pgx.ConnConfig) {
	if cfg.ConnectTimeout <= 0 {
		cfg.ConnectTimeout = l.loginTimeout()
	}
	cfg.ConnectTimeout = min(cfg.ConnectTimeout, l.callTimeout()) // a dial into silence holds a slot
	if cfg.ValidateConnect == nil {
		cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	dial := cfg.DialFunc
	cfg.DialFunc = func(login context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(login)
		defer cancel()
		defer context.AfterFunc(l.life, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, link: l, login: login, forget: context.AfterFunc(l.life, func() { _ = conn.Close() })}, nil
	}
}

// loginTimeout is short, so that a silent host is soon passed over. But a server
// that answers and is only slow would never let such a login through, so for a
// minute after one has run out of time, logins get as long as any call.
func (l *Link) loginTimeout() time.Duration {
	if at := l.slowLogin.Load(); at != nil && time.Since(*at) < time.Minute {
		return l.callTimeout()
	}
	return l.quickTimeout()
}

// socket is a connection that its link can close, and that reports a slow login.
type socket struct {
	net.Conn
	link     *Link
	login    context.Context // pgx cancels it once the login is over
	answered atomic.Bool
	forget   func() bool
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.answered.Store(true)
	}
	return n, err
}

func (s *socket) Close() error {
	if s.answered.Load() && errors.Is(s.login.Err(), context.DeadlineExceeded) {
		s.link.slowLogin.Store(new(time.Now()))
	}
	s.forget()
	return s.Conn.Close()
}
