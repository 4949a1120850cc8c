package conn

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// fetchPatience is how long a claim waits for connections from a *sql.DB. If it did not wait at
// all, the jobs of other kinds would always take the free workers first.
const fetchPatience = 20 * time.Millisecond

// SQLReserve gets connections from the application's *sql.DB for handlers, before their jobs are
// claimed. They are the application's, so unlike [Reserve] it holds none that is not about to be used.
type SQLReserve struct {
	db       *sql.DB
	failures *FailureLog
	requests chan fetchRequest // has room for the one that is allowed at a time

	mu       sync.Mutex // guards the rest
	ready    []*SQLConn
	inUse    int
	target   int  // the most to fetch at once
	fetching bool // Run has not finished with the last request
}

type fetchRequest struct {
	conns int
	done  chan struct{}
}

// NewSQLReserve returns a reserve, which fetches nothing until it runs.
func (c *Conns) NewSQLReserve(db *sql.DB) *SQLReserve {
	return &SQLReserve{
		db: db, requests: make(chan fetchRequest, 1), target: 1,
		failures: NewFailureLog("get a connection from a handler's *sql.DB", c.opts.Log),
	}
}

// Size is the most connections that handlers can use at once, or 0 if there is no limit. It leaves
// one to the application, which a handler may be waiting for.
func (r *SQLReserve) Size() int {
	most := r.db.Stats().MaxOpenConnections
	return max(most-1, min(most, 1))
}

// Exhausted reports whether the next connection must wait until a handler or the application returns one.
func (r *SQLReserve) Exhausted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.atSize() || r.allBusy()
}

// atSize must be called with mu held.
func (r *SQLReserve) atSize() bool {
	size := r.Size()
	return size > 0 && r.inUse+len(r.ready) >= size
}

func (r *SQLReserve) allBusy() bool {
	stats := r.db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// Run serves Fetch until ctx ends. It calls onReady whenever Fetch is worth calling again.
func (r *SQLReserve) Run(ctx context.Context, timeout time.Duration, onReady func()) {
	defer func() { ReleaseSQL(r.Take()) }()
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-r.requests:
			if err := r.fill(ctx, request.conns, timeout, onReady); err != nil && ctx.Err() == nil {
				sleep(ctx, r.failures.Failed(err))
			}
			r.mu.Lock()
			r.fetching = false
			r.mu.Unlock()
			close(request.done)
			onReady()
		}
	}
}

// fill gets up to n connections. Only for the first does it queue up with the application.
func (r *SQLReserve) fill(ctx context.Context, n int, timeout time.Duration, onReady func()) error {
	for i := 0; i < n && (i == 0 || !r.Exhausted()); i++ {
		if i > 0 {
			onReady() // the next may be slow to open
		}
		c, err := r.open(ctx, timeout)
		if err != nil {
			return err
		}
		r.failures.Succeeded()
		r.mu.Lock()
		r.ready = append(r.ready, newSQLConn(c, r.released))
		r.mu.Unlock()
	}
	return nil
}

// open is db.Conn, but returns when ctx ends even if the driver does not, as lib/pq does not while it logs in.
func (r *SQLReserve) open(ctx context.Context, timeout time.Duration) (*sql.Conn, error) {
	if !r.allBusy() { // waiting for the application to return one is no failure, however long it takes
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	type result struct {
		conn *sql.Conn
		err  error
	}
	opened := make(chan result)
	go func() {
		c, err := r.db.Conn(ctx)
		select {
		case opened <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				_ = c.Close() // it is closed either way
			}
		}
	}()
	select {
	case res := <-opened:
		return res.conn, res.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Fetch asks for up to n connections, waits a moment, and takes those that have come.
func (r *SQLReserve) Fetch(n int) []*SQLConn {
	r.mu.Lock()
	ask := !r.fetching && !r.atSize()
	r.fetching, n = r.fetching || ask, min(n, r.target)
	r.mu.Unlock()
	if ask {
		request := fetchRequest{n, make(chan struct{})}
		r.requests <- request
		select {
		case <-request.done:
		case <-time.After(fetchPatience):
		}
	}
	return r.Take()
}

// Take takes the connections that came too late for Fetch. The caller releases each.
func (r *SQLReserve) Take() (taken []*SQLConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken, r.ready = r.ready, nil
	r.inUse += len(taken)
	return taken
}

// Used says how many connections a claim found jobs for. The next Fetch gets up to twice as many.
func (r *SQLReserve) Used(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = max(2*n, 1)
}

func (r *SQLReserve) released() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse--
}

// Err says why handlers can get no connection. The refusal of a further one does not count,
// while handlers are at work on those that they have.
func (r *SQLReserve) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inUse > 0 {
		return nil
	}
	return r.failures.Err()
}
