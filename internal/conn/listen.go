package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// probeTimeout is how long a probe waits for its notification, and then tries to clean up.
const probeTimeout = 500 * time.Millisecond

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
	if _, err := conn.Exec(setup, `set idle_session_timeout = 0; set tcp_user_timeout = 30000`); err != nil {
		return err
	}
	if _, err := conn.Exec(setup, "listen "+pgx.Identifier{channel}.Sanitize()); err != nil {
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
		return c.dialListenURL(ctx, c.app.Config())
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
	pid, err := queryText(ctx, conn, `select pg_backend_pid()`)
	if err != nil || pid == fmt.Sprint(conn.PgConn().PID()) {
		return err
	}
	// The session may still have the channel of an earlier probe that could not remove it.
	channel := "queue_probe_" + strings.ToLower(rand.Text())
	pid, err = queryText(ctx, conn, `
		do $$ declare stale text; begin
			for stale in select name from pg_listening_channels() name where starts_with(name, 'queue_probe_') loop
				execute format('unlisten %I', stale);
			end loop;
		end $$;
		listen `+channel+`; select pg_backend_pid()`)
	if err != nil {
		return err
	}
	defer unlisten(ctx, conn, channel, pid)

	received := false
	err = c.DoShared(ctx, func(ctx context.Context, other Querier) error {
		_, err := other.Exec(ctx, `select pg_notify($1, '')`, channel)
		return err
	})
	if err == nil {
		err = receive(ctx, conn, probeTimeout, func(string) { received = true })
	}
	if err == nil && !received {
		return errNoNotifications
	}
	return err
}

// unlisten removes channel from the server session with the given process id, even if
// ctx has ended. A transaction pooler picks the session, so this may take several tries.
func unlisten(ctx context.Context, conn *pgx.Conn, channel, pid string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	for {
		reached, err := queryText(ctx, conn, `unlisten `+channel+`; select pg_backend_pid()`)
		if err != nil || reached == pid || !sleep(ctx, 2*time.Millisecond) {
			return
		}
	}
}

// queryText runs statements in one message, which a pooler sends to one session, and
// returns the single value that the last of them yields.
func queryText(ctx context.Context, conn *pgx.Conn, sql string) (string, error) {
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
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
	readOnly, err := queryText(ctx, conn, `show transaction_read_only`)
	if err == nil && readOnly == "on" {
		return errors.New("the server is read-only")
	}
	return err
}
