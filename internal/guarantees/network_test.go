package guarantees

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/testkit"
)

// network lets a test cut one pool off from the database.
type network struct {
	mu    sync.Mutex // guards the rest
	down  bool
	conns []net.Conn
}

// connectThroughNetwork returns a handle on db's database whose connections, and
// those of any pool made from it, pass through the network.
func connectThroughNetwork(t *testing.T, db *pgxpool.Pool) (*pgxpool.Pool, *network) {
	t.Helper()
	n := new(network)
	return testkit.Reconfigured(t, db, func(cfg *pgxpool.Config) {
		dial := cfg.ConnConfig.DialFunc
		cfg.ConnConfig.DialFunc = func(ctx context.Context, protocol, addr string) (net.Conn, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			if n.down {
				return nil, errors.New("the test has cut the network")
			}
			conn, err := dial(ctx, protocol, addr)
			if err == nil {
				n.conns = append(n.conns, conn)
			}
			return conn, err
		}
	}), n
}

// cut closes every connection, and refuses new ones until restore.
func (n *network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		_ = conn.Close() // its user may have closed it already
	}
	n.down, n.conns = true, nil
}

func (n *network) restore() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = false
}
