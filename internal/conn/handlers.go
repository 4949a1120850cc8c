package conn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// refreshEvery is how often the reserve shrinks and has its connections checked.
	refreshEvery = time.Second
	// slowLogin is how long a connection may take to open before the reserve counts as exhausted.
	slowLogin = 100 * time.Millisecond
	// refusalLasts is how long the reserve expects no new connection after failing to open one.
	refusalLasts = time.Second
)

// Reserve keeps open connections ready for transactional handlers. A job is claimed only
// when its handler can begin, so the connection has to be in hand before the claim.
//
// It holds one while the pool is idle, and up to the application's MaxConns under load.
type Reserve struct {
	conns    *Conns
	opening  *FailureLog // of getting a connection
	failures *FailureLog // of beginning a transaction on one
	refill   chan struct{}

	mu        sync.Mutex // guards the rest
	ready     []*HandlerConn
	breaks    int64 // Conns.Breaks when those were last known to be good
	suspect   bool  // a handler's connection has broken since then
	inUse     int
	target    int       // how many to keep ready
	openingAt time.Time // since when Run has been trying to get one; zero if it is not
	refusedAt time.Time // when it last failed to
}

// NewReserve returns a reserve, which is empty until it runs.
func (c *Conns) NewReserve() *Reserve {
	return &Reserve{
		conns: c, refill: make(chan struct{}, 1), target: 1,
		opening:  NewFailureLog("get a connection for transactional handlers", c.opts.Log),
		failures: NewFailureLog("begin a handler's transaction", c.opts.Log),
	}
}

// Size is the most connections that handlers can use at once.
func (r *Reserve) Size() int { return r.conns.maxHandlers }

// Run fills the reserve until ctx ends, and calls onReady whenever it has added a connection.
func (r *Reserve) Run(ctx context.Context, onReady func()) {
	defer r.putAway(false)
	refresh := time.NewTicker(refreshEvery)
	defer refresh.Stop()
	for ctx.Err() == nil {
		for r.wantsMore() && ctx.Err() == nil {
			pooled, err := r.conns.acquire(ctx, r.conns.handlers)
			if err == nil {
				r.opening.Succeeded()
				r.add(pooled)
				onReady()
			} else if ctx.Err() == nil {
				r.backOff(ctx, err)
			}
		}
		select {
		case <-ctx.Done():
		case <-r.refill:
		case <-refresh.C:
			r.putAway(true)
		}
	}
}

// backOff waits after a failure to open a connection. If the server has no more to give,
// the next one comes from a handler that ends, so that ends the wait too.
func (r *Reserve) backOff(ctx context.Context, err error) {
	r.mu.Lock()
	r.refusedAt = time.Now()
	r.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-r.refill:
	case <-time.After(r.opening.Failed(err)):
	}
}

func (r *Reserve) wantsMore() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ready) >= min(r.target, r.Size()-r.inUse) {
		r.openingAt = time.Time{}
		return false
	}
	if r.openingAt.IsZero() {
		r.openingAt = time.Now()
	}
	return true
}

func (r *Reserve) add(pooled *pgxpool.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ready) == 0 {
		r.breaks, r.suspect = r.conns.Breaks(), false
	}
	r.openingAt = time.Time{}
	// The connection that was used last is used next, since its backend's memory is still in the server's CPU caches.
	r.ready = slices.Insert(r.ready, 0, &HandlerConn{pooled: pooled, conn: pooled.Conn(), onRelease: r.released})
}

// putAway hands the ready connections back to their pool, which pings each before its
// next use, and closes those that stay idle.
func (r *Reserve) putAway(shrink bool) {
	r.mu.Lock()
	ready := r.ready
	if r.ready = nil; shrink {
		r.target = max(r.target/2, 1)
	}
	r.mu.Unlock()
	for _, h := range ready {
		h.conn.PgConn().CustomData()[needsPing] = true
		release(h.pooled)
	}
}

// Take empties the reserve. The caller releases the connections that it uses, and passes
// the others to PutBack.
func (r *Reserve) Take() []*HandlerConn {
	r.mu.Lock()
	stale := len(r.ready) > 0 && (r.suspect || r.breaks != r.conns.Breaks())
	r.mu.Unlock()
	if stale { // what broke another connection has most likely broken these
		r.putAway(false)
		r.requestRefill()
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.ready
	r.ready, r.inUse = nil, r.inUse+len(taken)
	for _, h := range taken {
		h.NeedsOverrides = r.conns.NeedsOverrides()
	}
	return taken
}

// PutBack returns what is left of a Take, of which the caller has used that many. If it
// used them all, the reserve grows.
func (r *Reserve) PutBack(left []*HandlerConn, used int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ready, r.inUse = append(r.ready, left...), r.inUse-len(left)
	if used > 0 {
		r.target = min(max(r.target, 2*used), r.Size())
		r.requestRefill()
	}
}

func (r *Reserve) released(broken bool) {
	if broken {
		r.conns.handlers.Reset() // the others are probably broken too
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse--
	r.suspect = r.suspect || broken
	r.requestRefill()
}

func (r *Reserve) requestRefill() {
	select {
	case r.refill <- struct{}{}:
	default:
	}
}

// Acquire waits, until ctx ends, for a connection that a running handler needs for a moment.
// The caller must release it.
func (r *Reserve) Acquire(ctx context.Context) (*HandlerConn, error) {
	for {
		pooled, err := r.conns.acquire(ctx, r.conns.handlers)
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.inUse++
			return &HandlerConn{pooled: pooled, conn: pooled.Conn(), NeedsOverrides: r.conns.NeedsOverrides(), onRelease: r.released}, nil
		}
		if ctx.Err() != nil || !sleep(ctx, r.opening.Failed(err)) {
			return nil, err
		}
	}
}

// Exhausted reports whether no connection is ready and none can be expected soon. If so, atLimit says that
// handlers hold all that MaxConns or the server allows. Otherwise the next one is only slow to open.
func (r *Reserve) Exhausted() (exhausted, atLimit bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ready) > 0 {
		return false, false
	}
	atLimit = r.inUse >= r.Size() || time.Since(r.refusedAt) < refusalLasts
	return atLimit || !r.openingAt.IsZero() && time.Since(r.openingAt) > slowLogin, atLimit
}

// Failures is where the caller reports whether a handler's transaction could begin.
func (r *Reserve) Failures() *FailureLog { return r.failures }

// Err says why handlers cannot begin their transactions. An old failure does not count,
// since it only means that no handler has tried again. Nor does the refusal of a further
// connection, while handlers are at work on those that they have.
func (r *Reserve) Err() error {
	err := r.failures.errWithin(2 * r.conns.ShortTimeout())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inUse+len(r.ready) == 0 {
		err = errors.Join(err, r.opening.Err())
	}
	return err
}
