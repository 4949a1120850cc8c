package dashboard_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

// network lies between a dashboard and the test's database, and can make that seem to stop or to hang.
type network struct {
	stopped atomic.Bool
	hung    sync.RWMutex // held for writing while nothing reaches the database
}

var errStopped = errors.New("connection refused")

// behindNetwork returns another dashboard on the same database.
func (s *site) behindNetwork() (*site, *network) {
	n, config := &network{}, s.db.Config()
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, kind, address string) (net.Conn, error) {
		if n.stopped.Load() {
			return nil, errStopped
		}
		server, err := dial(ctx, kind, address)
		if err != nil {
			return nil, err
		}
		client, middle := net.Pipe()
		go func() { _, _ = io.Copy(middle, server); middle.Close() }()
		go func() { _, _ = io.Copy(gate{n, server}, middle); server.Close() }()
		return client, nil
	}
	db, err := pgxpool.NewWithConfig(s.Context(), config)
	require.NoError(s, err)
	s.Cleanup(db.Close)
	handler, err := dashboard.New(db, allow(dashboard.Steer))
	require.NoError(s, err)
	return &site{s.T, s.db, handler}, n
}

// gate passes bytes on to the database when the network allows.
type gate struct {
	*network
	server io.Writer
}

func (g gate) Write(data []byte) (int, error) {
	g.hung.RLock()
	defer g.hung.RUnlock()
	if g.stopped.Load() {
		return 0, errStopped
	}
	return g.server.Write(data)
}

// outages begin each sort of outage, and return what ends it.
var outages = map[string]func(*network) (end func()){
	"stopped": func(n *network) func() { n.stopped.Store(true); return func() { n.stopped.Store(false) } },
	"hung":    func(n *network) func() { n.hung.Lock(); return sync.OnceFunc(n.hung.Unlock) },
}

func TestEveryRequestEndsInAnOutage(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			s, network := newSite(t).behindNetwork()
			id := s.insert(email{})
			s.get("")
			end := begin(network)
			defer end()

			var requests sync.WaitGroup
			for request, want := range map[[2]string]string{
				{"GET", ""}: "keeps trying", {"GET", "?page=jobs"}: "keeps trying", {"GET", "?ping"}: "keeps trying",
				{"GET", "?download=payload&id=1"}: "keeps trying", {"POST", "?action=delete&id=1"}: "Nothing was changed.",
			} {
				requests.Go(func() {
					w := s.send(request[0], request[1])
					assert.Equal(t, http.StatusServiceUnavailable, w.Code, request)
					assert.Regexp(t, "The database did not answer .*"+want, page(w.Body.String()).text(), request)
				})
			}
			requests.Wait()
			end()
			assert.Equal(t, queue.StateReady, s.state(id))
		})
	}
}
