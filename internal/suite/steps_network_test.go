package suite

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// lossyConn breaks at the first request, on any connection of its test, that holds a marker.
type lossyConn struct {
	net.Conn
	marker  string
	deliver bool // the request, so that only its reply is lost
	sprung  *atomic.Bool
	broken  atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(c.marker)) && c.sprung.CompareAndSwap(false, true) {
		if c.deliver {
			_, _ = c.Conn.Write(p)
			var reply []byte
			for buffer := make([]byte, 4096); !bytes.HasSuffix(reply, []byte("Z\x00\x00\x00\x05I")); { // ready for a query, outside a transaction
				n, err := c.Conn.Read(buffer)
				if reply = append(reply, buffer[:n]...); err != nil {
					break
				}
			}
		}
		c.broken.Store(true)
	}
	if c.broken.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	if c.broken.Load() {
		return 0, io.ErrUnexpectedEOF
	}
	return c.Conn.Read(p)
}

// Close tells the server nothing of a broken connection, so its transaction stays open.
func (c *lossyConn) Close() error {
	if c.broken.Load() {
		return nil
	}
	return c.Conn.Close()
}

func TestStepsSurviveALostRequestOrReply(t *testing.T) {
	t.Parallel()
	const value = "only in the request that stores the step"
	for name, c := range map[string]struct {
		marker        string
		inTx, deliver bool
		runs          int
	}{
		"Step, request":          {marker: value, runs: 1},
		"Step, reply":            {marker: value, deliver: true, runs: 1},
		"StepTx, begin":          {marker: "_begin_attempt", inTx: true, runs: 1},
		"StepTx, commit":         {marker: value, inTx: true, runs: 2},
		"StepTx, commit's reply": {marker: value, inTx: true, deliver: true, runs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			var sprung atomic.Bool
			lossy := testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) {
				dial := cfg.ConnConfig.DialFunc
				cfg.ConnConfig.TLSConfig, cfg.ConnConfig.Fallbacks = nil, nil
				cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := dial(ctx, network, addr)
					if err != nil {
						return nil, err
					}
					t.Cleanup(func() { _ = conn.Close() })
					return &lossyConn{Conn: conn, marker: c.marker, deliver: c.deliver, sprung: &sprung}, nil
				}
			})

			runs, failures := 0, 0
			write := func(ctx context.Context, db queue.DB) (string, error) {
				runs++
				_, err := db.Exec(ctx, `insert into ledger values (1)`)
				return value, err
			}
			id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
			queuetest.WorkAll(t, lossy, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) (err error) {
				for range 2 {
					if c.inTx {
						_, err = queue.StepTx(ctx, "write", func(ctx context.Context, tx pgx.Tx) (string, error) { return write(ctx, tx) })
					} else {
						_, err = queue.Step(ctx, "write", func(ctx context.Context) (string, error) { return write(ctx, db) })
					}
					if err == nil {
						return nil
					}
					failures++
				}
				return errors.Join(testkit.ErrBoom, err)
			}))

			job := testkit.Get(t, db, id)
			assert.Equal(t, queue.StateCompleted, job.State, "%v", job.Errors)
			assert.True(t, sprung.Load())
			assert.Equal(t, c.runs, runs)
			assert.Equal(t, c.runs-1, failures, "the handler hears of a failure only if nothing was stored")
			assert.Equal(t, []int{1}, testkit.Ledger(t, db))
		})
	}
}
