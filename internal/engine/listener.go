package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/store"
)

var errDeaf = errors.New("notifications do not reach this connection")

// Listen calls wake with each notification's queue until ctx ends, and with ""
// whenever some may have been missed. It dials direct, if that is not nil.
func Listen(ctx context.Context, link *Link, direct *pgx.ConnConfig, wake func(queue string)) {
	t := trouble{what: "listen for jobs (polling meanwhile)", log: link.Log}
	var deaf bool
	for {
		err := listenOnce(ctx, link, direct, &t, wake)
		var pause time.Duration
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errDeaf):
			if !deaf {
				link.Log.Info("queue: notifications do not pass this connection pooler, so the pool polls; " +
					"set ListenURL to a direct address to start jobs sooner")
			}
			deaf, pause = true, time.Minute
		default:
			pause = t.failed(err)
		}
		if !wait(ctx, pause, nil) {
			return
		}
	}
}

func listenOnce(ctx context.Context, link *Link, direct *pgx.ConnConfig, t *trouble, wake func(string)) error {
	conn, err := dialListener(ctx, link, direct) // a login has its own deadline
	if err != nil {
		return err
	}
	setup, cancel := context.WithTimeout(ctx, 2*link.quickTimeout())
	defer cancel()
	defer conn.Close(setup) //nolint:errcheck // it is closed either way
	if err := subscribe(setup, link, conn); err != nil {
		return err
	}
	t.succeeded()
	wake("")

	for {
		if err := hear(ctx, conn, link.quickTimeout(), wake); err != nil {
			return err
		}
		ping, cancel := context.WithTimeout(ctx, link.quickTimeout())
		err := store.PingPrimary(ping, conn)
		cancel()
		if err != nil {
			return err
		}
	}
}

func dialListener(ctx context.Context, link *Link, direct *pgx.ConnConfig) (*pgx.Conn, error) {
	if direct != nil {
		direct = direct.Copy()
		link.adapt(direct)
		return pgx.ConnectConfig(ctx, direct)
	}
	conn, err := link.acquire(ctx, link.own)
	if err != nil {
		return nil, err
	}
	return conn.Hijack(), nil
}

// subscribe listens on the schema's channel. Behind a transaction pooler, LISTEN
// would succeed and then deliver to whichever clients share the server session,
// so behind any pooler a throwaway channel is tried first.
func subscribe(ctx context.Context, link *Link, conn *pgx.Conn) error {
	proxied, err := store.IsProxied(ctx, conn)
	if err != nil {
		return err
	}
	if proxied {
		probe, heard := "queue_probe_"+rand.Text(), false
		err := store.Listen(ctx, conn, probe)
		if err == nil {
			err = link.doSpare(ctx, func(ctx context.Context, other store.Conn) error { return store.Notify(ctx, other, probe) })
		}
		if err == nil {
			err = hear(ctx, conn, 500*time.Millisecond, func(string) { heard = true })
		}
		if err != nil {
			return err
		}
		if !heard {
			return errDeaf
		}
	}
	if err := store.KeepListening(ctx, conn); err != nil {
		return err
	}
	return store.Listen(ctx, conn, link.Schema.Channel())
}

// hear passes on notifications for the length of d.
func hear(ctx context.Context, conn *pgx.Conn, d time.Duration, wake func(string)) error {
	spell, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(spell)
		switch {
		case err == nil:
			wake(n.Payload)
		case spell.Err() != nil && ctx.Err() == nil && !conn.IsClosed():
			return nil
		default:
			return err
		}
	}
}
