package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

var errNoNotifications = errors.New("notifications do not reach this connection")

// Listen calls wake with the payload of each notification on channel until ctx ends.
// It reconnects as needed, and then calls wake with "", since some may have been missed.
func (c *Conns) Listen(ctx context.Context, channel string, wake func(payload string)) {
	failures := NewFailureLog("listen for jobs (polling meanwhile)", c.opts.Log)
	var explained bool
	for {
		err := c.listenUntilError(ctx, channel, failures, wake)
		var pause time.Duration
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errNoNotifications):
			if !explained {
				c.opts.Log.Info("queue: notifications do not pass this connection pooler, so the pool polls; " +
					"set ListenURL to a direct address to start jobs sooner")
			}
			explained, pause = true, time.Minute
		default:
			pause = failures.Failed(err)
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (c *Conns) listenUntilError(ctx context.Context, channel string, failures *FailureLog, wake func(string)) error {
	conn, err := c.dialListener(ctx) // a login has its own deadline
	if err != nil {
		return err
	}
	setup, cancel := context.WithTimeout(ctx, 2*c.ShortTimeout())
	defer cancel()
	defer conn.Close(setup) //nolint:errcheck // it is closed either way
	if err := c.probe(setup, conn); err != nil {
		return err
	}
	// The session may idle. But an unread notification keeps the server from trimming its
	// queue of them, so it should drop a client that has stopped reading.
	if _, err := conn.Exec(setup, `set idle_session_timeout = 0; set tcp_user_timeout = 30000;
		listen `+pgx.Identifier{channel}.Sanitize()); err != nil {
		return err
	}
	failures.Succeeded()
	wake("")

	for err == nil {
		if err = receive(ctx, conn, c.ShortTimeout(), wake); err == nil {
			err = c.pingPrimary(ctx, conn)
		}
	}
	return err
}

func (c *Conns) dialListener(ctx context.Context) (*pgx.Conn, error) {
	if c.opts.Listen != nil {
		cfg := c.opts.Listen.Copy()
		c.configureDial(cfg)
		return pgx.ConnectConfig(ctx, cfg)
	}
	conn, err := c.acquire(ctx, c.own)
	if err != nil {
		return nil, err
	}
	return conn.Hijack(), nil
}

// probe checks that notifications reach conn. Behind a transaction pooler, LISTEN
// succeeds but delivers to whichever client has the server session at the time. So
// behind any pooler, a notification is sent on a throwaway channel first.
func (c *Conns) probe(ctx context.Context, conn *pgx.Conn) error {
	var pid uint32
	err := conn.QueryRow(ctx, `select pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&pid)
	if err != nil || pid == conn.PgConn().PID() {
		return err
	}
	channel, received := "queue_probe_"+rand.Text(), false
	if _, err = conn.Exec(ctx, "listen "+pgx.Identifier{channel}.Sanitize()); err == nil {
		err = c.DoShared(ctx, func(ctx context.Context, other Querier) error {
			_, err := other.Exec(ctx, `select pg_notify($1, '')`, channel)
			return err
		})
	}
	if err == nil {
		err = receive(ctx, conn, 500*time.Millisecond, func(string) { received = true })
	}
	if err == nil && !received {
		return errNoNotifications
	}
	return err
}

// receive passes notifications to wake for the length of d.
func receive(ctx context.Context, conn *pgx.Conn, d time.Duration, wake func(string)) error {
	period, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(period)
		switch {
		case err == nil:
			wake(n.Payload)
		case period.Err() != nil && ctx.Err() == nil && !conn.IsClosed():
			return nil
		default:
			return err
		}
	}
}

// pingPrimary checks that conn still reaches a server that takes writes.
func (c *Conns) pingPrimary(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, c.ShortTimeout())
	defer cancel()
	var readOnly string
	err := conn.QueryRow(ctx, `show transaction_read_only`, pgx.QueryExecModeSimpleProtocol).Scan(&readOnly)
	if err == nil && readOnly == "on" {
		return errors.New("the server is read-only")
	}
	return err
}
