package suite

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/testkit"
)

// lossyDB returns a handle on db's database whose connections are lossyConns, and whether one has broken.
func lossyDB(t *testing.T, db *pgxpool.Pool, marker string, deliver bool) (*pgxpool.Pool, *atomic.Bool) {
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
			return &lossyConn{Conn: conn, marker: marker, deliver: deliver, sprung: &sprung}, nil
		}
	})
	return lossy, &sprung
}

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
