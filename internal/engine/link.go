package engine

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/queue/queue/internal/store"
)

// call is one use of a connection.
type call func(context.Context, store.Conn) error

// doer runs a call, with a deadline.
type doer func(ctx context.Context, timeout time.Duration, fn call) error

// Link is a pool's own connections, made like the application's but apart from
// them, so that neither can starve the other.
type Link struct {
	Settings
	// One connection each for claims, outcomes, heartbeats, the listener's dial,
	// and whoever holds spare. None of them waits for another.
	own   *pgxpool.Pool
	spare *semaphore.Weighted

	handlers   *pgxpool.Pool // for transactional handlers
	connecting trouble
	patience   patience

	wrapped atomic.Bool  // the database's defaults call for store.PlainTx
	proxied atomic.Bool  // a pooler stands before the server
	breaks  atomic.Int64 // counts the moments at which a write may have gone astray

	life  context.Context // every socket is closed when it ends
	sever context.CancelFunc
}

// NewLink prepares connections like those of app. It dials only on demand.
func NewLink(app *pgxpool.Pool, s Settings) (*Link, error) {
	l := &Link{Settings: s, spare: semaphore.NewWeighted(1), connecting: trouble{what: "begin a handler's transaction", log: s.Log}}
	l.patience = patience{short: s.quickTimeout(), long: s.callTimeout()}
	l.life, l.sever = context.WithCancel(context.Background())

	var err error
	if l.handlers, err = pgxpool.NewWithConfig(l.life, l.configure(app, time.Second)); err != nil {
		return nil, err
	}
	own := l.configure(app, math.MaxInt64) // its callers retry, which costs less than pings
	own.MaxConns = 5
	own.ConnConfig.OnNotification = nil
	own.ConnConfig.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: c.Conn()}
	}
	afterConnect := own.AfterConnect
	own.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, l.callTimeout())
		defer cancel()
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
		}
		l.breaks.Add(1) // this may be another server
		session, err := store.PrepareSession(ctx, conn, l.callTimeout(), l.Member.Duration)
		if err == nil {
			l.wrapped.Store(!session.Plain)
			l.proxied.Store(session.Proxied)
		}
		return err
	}
	if l.own, err = pgxpool.NewWithConfig(l.life, own); err != nil {
		l.handlers.Close()
		return nil, err
	}
	return l, nil
}

// doubted marks a connection that acquire must ping.
const doubted = "queue.doubted"

// configure makes a pool whose connections are trusted while idle for up to trust.
func (l *Link) configure(app *pgxpool.Pool, trust time.Duration) *pgxpool.Config {
	cfg := app.Config()
	cfg.MinConns, cfg.MinIdleConns = 0, 0
	cfg.MaxConnIdleTime, cfg.HealthCheckPeriod = 20*time.Second, 5*time.Second
	cfg.ShouldPing = func(_ context.Context, p pgxpool.ShouldPingParams) bool {
		// Among the defaults that call for wrapping is a timeout on idle sessions.
		if p.IdleDuration > trust || l.wrapped.Load() && p.IdleDuration > 50*time.Millisecond {
			p.Conn.PgConn().CustomData()[doubted] = true
		}
		return false
	}
	given, beforeConnect := cfg.ConnConfig.ConnectTimeout, cfg.BeforeConnect
	cfg.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) (err error) {
		conn.ConnectTimeout = given // pgxpool has made it two minutes if there was none
		if beforeConnect != nil {
			err = beforeConnect(ctx, conn)
		}
		l.adapt(conn)
		return err
	}
	return cfg
}

// Close closes every connection, without waiting long for a silent server.
func (l *Link) Close() {
	defer l.sever()
	defer time.AfterFunc(200*time.Millisecond, l.sever).Stop()
	l.own.Close()
	l.handlers.Close()
}

// do runs fn on one of the link's own connections.
func (l *Link) do(ctx context.Context, timeout time.Duration, fn call) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := l.acquire(ctx, l.own)
	if err != nil {
		return err
	}
	if l.wrapped.Load() {
		err = inPlainTx(ctx, conn, timeout, fn)
	} else {
		err = fn(ctx, conn)
	}
	if release(conn) || store.NeedsNewSession(err) {
		// What broke this connection has most likely broken the others.
		l.breaks.Add(1)
		l.own.Reset()
		l.handlers.Reset()
	}
	return err
}

// acquire returns a connection that is likely to work. It does the pinging
// itself, because pgxpool keeps the slot of a connection that fails a ping for as
// long as pgx spends saying goodbye to it.
func (l *Link) acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	for {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		marks := conn.Conn().PgConn().CustomData()
		if marks[doubted] == nil {
			return conn, nil
		}
		delete(marks, doubted)

		ping, cancel := context.WithTimeout(ctx, l.quickTimeout())
		if err = conn.Ping(ping); err != nil {
			_ = conn.Hijack().Close(ping) // it is closed either way
		}
		cancel()
		if err == nil {
			return conn, nil
		}
		if pgconn.Timeout(err) {
			pool.Reset() // or each of the others would take as long to find silent
		}
	}
}

// doSpare is do for those who share the spare connection.
func (l *Link) doSpare(ctx context.Context, fn call) error {
	if err := l.spare.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.spare.Release(1)
	return l.do(ctx, l.callTimeout(), fn)
}

func inPlainTx(ctx context.Context, conn *pgxpool.Conn, timeout time.Duration, fn call) error {
	return pgx.BeginTxFunc(ctx, conn.Conn(), store.PlainTx(timeout), func(tx pgx.Tx) error { return fn(ctx, tx) })
}

// release returns conn to its pool, and reports whether it was broken. A broken
// one is taken out instead, or it would hold its slot while pgx spends up to
// 15 s saying goodbye.
func release(conn *pgxpool.Conn) (broken bool) {
	if conn.Conn().IsClosed() {
		conn.Hijack()
		return true
	}
	conn.Release()
	return false
}

// AwaitSchema waits for the database, or for ctx to end, and checks the schema's
// version. It returns only errors that waiting cannot mend.
func (l *Link) AwaitSchema(ctx context.Context) error {
	t := trouble{what: "reach the database", log: l.Log}
	for {
		err := l.do(ctx, l.callTimeout(), func(ctx context.Context, conn store.Conn) error { return l.Schema.Check(ctx, conn) })
		code := store.SQLState(err)
		switch {
		case err == nil:
			t.succeeded()
			return nil
		case errors.Is(err, store.ErrVersion), strings.HasPrefix(code, "28"), code == "3D000", code == "42501":
			return err
		case ctx.Err() != nil || !wait(ctx, t.failed(err), nil):
			return nil //nolint:nilerr // being told to stop is no failure
		}
	}
}

// Err says why handlers cannot begin their transactions, if they have just failed to.
func (l *Link) Err() error {
	l.connecting.mu.Lock()
	stale := time.Since(l.connecting.failedAt) > 2*l.quickTimeout() // no handler is trying any more
	l.connecting.mu.Unlock()
	if stale {
		return nil
	}
	return l.connecting.err()
}
