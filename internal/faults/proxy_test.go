//go:build faults

package faults

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy is a network between workers and a server on loopback, which a test can break.
type proxy struct {
	t        *testing.T
	listener net.Listener
	pumps    sync.WaitGroup

	mu     sync.Mutex // guards the rest
	target string
	silent bool
	closed bool
	wires  map[*wire]struct{}
	trap   *trap
}

// wire is one connection through the proxy.
type wire struct {
	client, server net.Conn
	dead           atomic.Bool // nothing passes any more, not even a close
}

func (w *wire) close() {
	_ = w.client.Close()
	_ = w.server.Close()
}

// trap waits for the first data in one direction that holds a marker.
type trap struct {
	reply   bool
	marker  []byte
	sprung  chan struct{}
	release chan struct{} // delivers a held request
}

func newProxy(t *testing.T, target string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{t: t, listener: listener, target: target, wires: map[*wire]struct{}{}}
	var acceptor sync.WaitGroup
	acceptor.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		acceptor.Wait()
		p.cut()
		p.pumps.Wait()
	})
	return p
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.closed {
			_ = client.Close()
		} else if server, err := net.Dial("tcp", p.target); err != nil {
			_ = client.Close()
		} else {
			w := &wire{client: client, server: server}
			w.dead.Store(p.silent)
			p.wires[w] = struct{}{}
			p.pumps.Go(func() { p.pump(w, client, server, false) })
			p.pumps.Go(func() { p.pump(w, server, client, true) })
		}
		p.mu.Unlock()
	}
}

func (p *proxy) pump(w *wire, from, to net.Conn, reply bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if w.dead.Load() {
			if err != nil {
				return
			}
			continue
		}
		if trap := p.spring(buffer[:n], reply); trap != nil && reply {
			break
		} else if trap != nil {
			w.dead.Store(true)
			select {
			case <-trap.release:
			case <-p.t.Context().Done():
			}
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			break
		}
	}
	w.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.wires, w)
}

func (p *proxy) spring(data []byte, reply bool) *trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	trap := p.trap
	if trap == nil || trap.reply != reply || !bytes.Contains(data, trap.marker) {
		return nil
	}
	p.trap = nil
	close(trap.sprung)
	return trap
}

func (p *proxy) set(reply bool, marker string) *trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{reply, []byte(marker), make(chan struct{}), make(chan struct{})}
	return p.trap
}

// dropReply cuts the connection on which the server next sends marker, in place
// of passing that on.
func (p *proxy) dropReply(marker string) *trap { return p.set(true, marker) }

// holdRequest keeps back the next request that holds marker, until the trap is
// released. Its connection is otherwise silent from then on.
func (p *proxy) holdRequest(marker string) *trap { return p.set(false, marker) }

func (tr *trap) await(t *testing.T) {
	t.Helper()
	eventually(t, "the proxy sees "+string(tr.marker), tr.hasSprung)
}

func (tr *trap) hasSprung() bool {
	select {
	case <-tr.sprung:
		return true
	default:
		return false
	}
}

// cut closes every connection.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.wires {
		w.close()
	}
	clear(p.wires)
}

// refuse closes every connection, and each new one.
func (p *proxy) refuse() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.cut()
}

// silence swallows everything, and tells neither end.
func (p *proxy) silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = true
	for w := range p.wires {
		w.dead.Store(true)
	}
}

// restore lets new connections through. Silenced ones stay so for good, as
// they do behind a firewall that has forgotten them.
func (p *proxy) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent, p.closed = false, false
}

// retarget sends new connections to another server.
func (p *proxy) retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}
