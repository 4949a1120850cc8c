package conn

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// SQLReserve gets connections from the application's *sql.DB for handlers, before their jobs are
// claimed. They are the application's, so unlike [Reserve] it holds none that is not about to be used.
type SQLReserve struct {
	db       *sql.DB
	failures *FailureLog
	wanted   chan struct{}

	mu     sync.Mutex // guards the rest
	ready  []*SQLConn
	inUse  int
	target int // how many to get next time
}

// NewSQLReserve returns a reserve, which is empty until it runs.
func (c *Conns) NewSQLReserve(db *sql.DB) *SQLReserve {
	return &SQLReserve{db: db, failures: NewFailureLog("get a connection from a handler's *sql.DB", c.opts.Log), wanted: make(chan struct{}, 1), target: 1}
}

// Size is the most connections that handlers can use at once, or 0 if there is no limit. It leaves
// one to the application, which a handler may be waiting for.
func (r *SQLReserve) Size() int {
	most := r.db.Stats().MaxOpenConnections
	return max(most-1, min(most, 1))
}

// Exhausted reports whether handlers are using all the connections that they may.
func (r *SQLReserve) Exhausted() bool {
	size := r.Size()
	r.mu.Lock()
	defer r.mu.Unlock()
	return size > 0 && r.inUse+len(r.ready) >= size
}

// Want asks for connections.
func (r *SQLReserve) Want() {
	select {
	case r.wanted <- struct{}{}:
	default:
	}
}

// Run gets connections whenever they are wanted, until ctx ends, and calls onReady when it has some.
func (r *SQLReserve) Run(ctx context.Context, timeout time.Duration, onReady func()) {
	defer func() { r.PutBack(r.Take(), 0) }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wanted:
		}
		if err := r.fill(ctx, timeout, onReady); err != nil && ctx.Err() == nil {
			sleep(ctx, r.failures.Failed(err))
			onReady() // so that the caller asks again
		}
	}
}

func (r *SQLReserve) fill(ctx context.Context, timeout time.Duration, onReady func()) error {
	r.mu.Lock()
	missing := r.target - len(r.ready)
	r.mu.Unlock()
	for i := 0; i < missing && !r.Exhausted(); i++ {
		if stats := r.db.Stats(); i > 0 && stats.Idle == 0 {
			onReady() // the next must be opened or waited for, and the others need not wait for that
		}
		try, cancel := context.WithTimeout(ctx, timeout)
		c, err := r.db.Conn(try)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && r.db.Stats().InUse > 0 { // the application has them all
			break
		} else if err != nil {
			return err
		}
		r.failures.Succeeded()
		r.mu.Lock()
		r.ready = append(r.ready, &SQLConn{conn: c, reserve: r})
		r.mu.Unlock()
	}
	if !r.Exhausted() || r.hasReady() {
		onReady()
	}
	return nil
}

func (r *SQLReserve) hasReady() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ready) > 0
}

// Take empties the reserve. The caller releases the connections that it uses, and passes the others to PutBack.
func (r *SQLReserve) Take() (taken []*SQLConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken, r.ready = r.ready, nil
	r.inUse += len(taken)
	return taken
}

// PutBack returns what is left of a Take to the application. If none is left, the next Take is larger.
func (r *SQLReserve) PutBack(left []*SQLConn, used int) {
	r.mu.Lock()
	if len(left) > 0 {
		r.target = max(used, 1)
	} else if used > 0 {
		r.target = max(r.target, 2*used)
	}
	r.mu.Unlock()
	for _, c := range left {
		c.Release()
	}
}

// Err says why connections cannot be had, if they cannot.
func (r *SQLReserve) Err() error { return r.failures.Err() }

// SQLConn is a database/sql connection on which a transactional handler runs.
type SQLConn struct {
	conn    *sql.Conn
	reserve *SQLReserve

	tx       *sql.Tx
	abort    atomic.Pointer[context.CancelFunc] // makes database/sql end tx; nil when there is none
	released atomic.Bool
}

// InTransaction reports whether a transaction has begun and not ended.
func (c *SQLConn) InTransaction() bool { return c.abort.Load() != nil }

// Begin starts a transaction at READ COMMITTED and calls prepare in it, all within timeout.
func (c *SQLConn) Begin(timeout time.Duration, prepare func(context.Context, *sql.Tx) error) (*sql.Tx, error) {
	life, abort := context.WithCancel(context.Background())
	c.abort.Store(&abort)
	defer time.AfterFunc(timeout, abort).Stop()
	tx, err := c.conn.BeginTx(life, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if c.tx = tx; err == nil {
		err = prepare(life, tx)
	}
	if err != nil {
		c.Rollback(timeout)
		return nil, err
	}
	return tx, nil
}

// Commit calls complete and then commits, all within timeout.
func (c *SQLConn) Commit(timeout time.Duration, complete func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	defer context.AfterFunc(ctx, *c.abort.Load())()
	err := complete(ctx)
	if err == nil {
		err = c.tx.Commit()
	}
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	return nil
}

// Rollback ends the transaction if it is still open, and reports whether the server is known to have ended it.
func (c *SQLConn) Rollback(timeout time.Duration) (ended bool) {
	abort := *c.abort.Load()
	defer c.abort.Store(nil)
	defer abort()
	timer := time.AfterFunc(timeout, abort)
	if c.tx == nil {
		return timer.Stop()
	}
	err := c.tx.Rollback()
	return timer.Stop() && (err == nil || errors.Is(err, sql.ErrTxDone))
}

// Release returns the connection to the application. If a handler is still using it, its transaction is
// rolled back as soon as its present statement ends, which Release does not wait for.
func (c *SQLConn) Release() {
	if c.released.Swap(true) {
		return
	}
	if abort := c.abort.Load(); abort != nil {
		(*abort)()
		go c.conn.Close() //nolint:errcheck // it is closed either way
	} else {
		_ = c.conn.Close() // it is closed either way
	}
	c.reserve.mu.Lock()
	defer c.reserve.mu.Unlock()
	c.reserve.inUse--
}
