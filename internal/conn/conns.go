// Package conn manages the database connections of a worker pool: it dials them,
// puts a deadline on each use, replaces broken ones, and listens for notifications.
// It knows nothing of jobs or of the queue's tables.
package conn

import (
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
)

// Options configures [New].
type Options struct {
	Lease  time.Duration   // every timeout is derived from it
	Listen *pgx.ConnConfig // where to listen, if not at the application's address
	Log    *slog.Logger
}

// Querier is a pgx connection or transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Call is one use of a connection.
type Call func(context.Context, Querier) error

// Conns is a worker pool's connections. They are configured like the application's,
// but pooled separately, so that neither side can use up the other's.
type Conns struct {
	opts Options
	app  *pgxpool.Pool

	// own has six connections, so that none of its users waits for another: claims, outcomes,
	// heartbeats, the listener's dial, whoever holds shared, and an outcome that waits for its key.
	own    *pgxpool.Pool
	shared *semaphore.Weighted

	handlers     *pgxpool.Pool // for transactional handlers
	maxHandlers  int
	loginTimeout loginTimeout

	needsOverrides, proxied atomic.Bool
	breaks                  atomic.Int64

	open         context.Context // every socket is closed when it ends
	closeSockets context.CancelFunc
}

// New prepares connections like those of app. It dials only on demand.
func New(app *pgxpool.Pool, o Options) (*Conns, error) {
	c := &Conns{opts: o, app: app, shared: semaphore.NewWeighted(1)}
	c.loginTimeout = loginTimeout{short: c.ShortTimeout(), long: c.LongTimeout()}
	c.open, c.closeSockets = context.WithCancel(context.Background())

	var err error
	handlers := c.poolConfig(app, time.Second)
	c.maxHandlers = int(handlers.MaxConns)
	if c.handlers, err = pgxpool.NewWithConfig(c.open, handlers); err != nil {
		return nil, err
	}
	if c.own, err = pgxpool.NewWithConfig(c.open, c.ownConfig(app)); err != nil {
		c.handlers.Close()
		return nil, err
	}
	return c, nil
}

// Close closes every connection, without waiting long for a silent server.
func (c *Conns) Close() {
	defer c.closeSockets()
	defer time.AfterFunc(200*time.Millisecond, c.closeSockets).Stop()
	c.own.Close()
	c.handlers.Close()
}

// LongTimeout bounds a statement that may carry many jobs.
func (c *Conns) LongTimeout() time.Duration {
	return min(max(c.opts.Lease*2/3, 5*time.Second), 30*time.Second)
}

// ShortTimeout bounds a heartbeat, a ping or a login, so that several fit in a lease.
func (c *Conns) ShortTimeout() time.Duration {
	return min(max(c.opts.Lease/5, time.Second), 10*time.Second)
}

// Breaks counts the connections that have broken or been made. After either, a reply
// may have been lost or the server may be another one, so a caller that sees the
// count change should compare what it remembers with the database.
func (c *Conns) Breaks() int64 { return c.breaks.Load() }

// Proxied reports whether the newest connection leads to a pooler such as PgBouncer.
// A pooler can change servers without breaking a connection, which Breaks does not see.
func (c *Conns) Proxied() bool { return c.proxied.Load() }

// NeedsOverrides reports whether the database's default isolation level or timeouts
// are unfit for the library's statements. Do then wraps each call in a transaction that overrides them.
func (c *Conns) NeedsOverrides() bool { return c.needsOverrides.Load() }

// Do runs fn on a connection, within timeout. Only the loops that have a
// connection reserved for them may call it; all others call DoShared.
func (c *Conns) Do(ctx context.Context, timeout time.Duration, fn Call) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.acquire(ctx, c.own)
	if err != nil {
		return err
	}
	if c.NeedsOverrides() {
		err = doWithOverrides(ctx, conn.Conn(), timeout, fn)
	} else {
		err = fn(ctx, conn)
	}
	if release(conn) || needsNewSession(err) {
		// What broke this connection has most likely broken the others.
		c.breaks.Add(1)
		c.own.Reset()
		c.handlers.Reset()
	}
	return err
}

// DoShared is Do with the long timeout, for callers that take turns on one connection.
func (c *Conns) DoShared(ctx context.Context, fn Call) error {
	if err := c.shared.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.shared.Release(1)
	return c.Do(ctx, c.LongTimeout(), fn)
}

func (c *Conns) ownConfig(app *pgxpool.Pool) *pgxpool.Config {
	cfg := c.poolConfig(app, math.MaxInt64) // callers of Do retry, which costs less than pings
	cfg.MaxConns = 6
	useDefaultHandlers(cfg.ConnConfig)
	afterConnect := cfg.AfterConnect
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, c.LongTimeout())
		defer cancel()
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
		}
		c.breaks.Add(1)
		return c.prepareSession(ctx, conn)
	}
	return cfg
}

// useDefaultHandlers removes the application's handlers for notifications and for ended
// contexts. The listener must get the former, and timeouts must not wait for the server.
func useDefaultHandlers(cfg *pgx.ConnConfig) {
	cfg.OnNotification = nil
	cfg.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
}

// needsPing is the key in a connection's CustomData that tells acquire to ping it.
const needsPing = "queue.needsPing"

// poolConfig adapts app's configuration. A connection that has been idle for longer
// than pingAfter is pinged before its next use.
func (c *Conns) poolConfig(app *pgxpool.Pool, pingAfter time.Duration) *pgxpool.Config {
	cfg := app.Config()
	cfg.MinConns, cfg.MinIdleConns = 0, 0
	cfg.MaxConnIdleTime, cfg.HealthCheckPeriod = 20*time.Second, 5*time.Second
	cfg.ShouldPing = func(_ context.Context, p pgxpool.ShouldPingParams) bool {
		// A database that needs overrides may have a short idle_session_timeout.
		if p.IdleDuration > pingAfter || c.NeedsOverrides() && p.IdleDuration > 50*time.Millisecond {
			p.Conn.PgConn().CustomData()[needsPing] = true
		}
		return false
	}
	given, beforeConnect := cfg.ConnConfig.ConnectTimeout, cfg.BeforeConnect
	cfg.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) (err error) {
		conn.ConnectTimeout = given // pgxpool has made it two minutes if there was none
		if beforeConnect != nil {
			err = beforeConnect(ctx, conn)
		}
		c.configureDial(conn)
		return err
	}
	return cfg
}

// acquire returns a connection that is likely to work. It does the pinging itself:
// when pgxpool's own ping fails, the connection keeps its slot in the pool for the
// 15 s that pgx may take to close it.
func (c *Conns) acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	for {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		data := conn.Conn().PgConn().CustomData()
		if data[needsPing] == nil {
			return conn, nil
		}
		delete(data, needsPing)

		ping, cancel := context.WithTimeout(ctx, c.ShortTimeout())
		if err = conn.Ping(ping); err != nil {
			_ = conn.Hijack().Close(ping) // it is closed either way
		}
		cancel()
		if err == nil {
			return conn, nil
		}
		if pgconn.Timeout(err) {
			pool.Reset() // the others are probably silent too, and each ping would take as long
		}
	}
}

// release returns conn to its pool, and reports whether it was broken. A broken one
// is removed instead, or it would keep its slot for the 15 s that pgx may take to close it.
func release(conn *pgxpool.Conn) (broken bool) {
	if conn.Conn().IsClosed() {
		conn.Hijack()
		return true
	}
	conn.Release()
	return false
}
