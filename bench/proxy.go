package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// startProxy sends the trial's later connections through a proxy on loopback,
// which adds delay to each round trip.
func (t *trial) startProxy(ctx context.Context, delay time.Duration) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	t.proxyPort = uint16(listener.Addr().(*net.TCPAddr).Port)
	cfg := t.db.Config().ConnConfig
	network, address := pgconn.NetworkAddress(cfg.Host, cfg.Port)

	var wg sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	t.cleanup(func() { stop(); listener.Close(); wg.Wait() })
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				if err := relay(ctx, client, network, address, delay); err != nil && ctx.Err() == nil {
					t.fail(err)
				}
			})
		}
	})
	return nil
}

// relay joins client to the server until either hangs up or ctx ends. Each piece
// of a reply is due delay after it was read, so a long reply is delayed only once.
func relay(ctx context.Context, client net.Conn, network, address string, delay time.Duration) error {
	defer client.Close()
	timer, err := newFineTimer()
	if err != nil {
		return err
	}
	defer timer.close()
	server, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()

	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 256)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	})
	wg.Go(func() {
		defer close(pieces)
		for buf := make([]byte, 64<<10); ; {
			n, err := server.Read(buf)
			if err != nil {
				return
			}
			pieces <- piece{bytes.Clone(buf[:n]), time.Now().Add(delay)}
		}
	})
	for p := range pieces {
		if err == nil {
			err = timer.sleep(time.Until(p.due))
		}
		_, _ = client.Write(p.data) // a client that has hung up ends the copy above
	}
	client.Close()
	wg.Wait()
	return err
}
