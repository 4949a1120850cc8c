package conn

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// session is what a connection's settings mean for the library's statements.
type session struct {
	unfit   bool          // its default isolation level or idle timeout is not the usual one
	timeout time.Duration // its shortest limit on a statement or a transaction, or 0
	proxied bool          // a pooler makes up the process id that it gives the client
}

// needsOverrides reports whether statements that may take as long as limit need doWithOverrides.
func (s session) needsOverrides(limit time.Duration) bool {
	return s.unfit || s.timeout > 0 && s.timeout < limit
}

// readSession examines a connection. Unless unread is 0, it also has the server drop a client
// that leaves a reply unread for that long. Such a statement keeps its locks, no other timeout
// ends it, and a rescuer with another role may not terminate it. Behind a pooler the session
// is shared, so it is left as it is.
func readSession(ctx context.Context, conn *pgx.Conn, unread time.Duration) (s session, err error) {
	if err := checkConnEncoding(conn); err != nil {
		return s, err
	}
	var timeoutMS int64
	err = conn.QueryRow(ctx, `
		select current_setting('default_transaction_isolation') <> 'read committed' or current_setting('idle_session_timeout') <> '0',
		       (select coalesce(min(nullif(extract(epoch from current_setting(name, true)::interval) * 1000, 0)), 0)::bigint
		        from unnest(array['statement_timeout', 'transaction_timeout']) name),
		       pg_backend_pid() <> $1::bigint,
		       case when pg_backend_pid() = $1::bigint and $2::bigint > 0 then set_config('tcp_user_timeout', $2::bigint::text, false) end`,
		pgx.QueryExecModeExec, int64(conn.PgConn().PID()), unread.Milliseconds()).Scan(&s.unfit, &timeoutMS, &s.proxied, nil)
	s.timeout = time.Duration(timeoutMS) * time.Millisecond
	return s, err
}

// prepareSession examines a new connection of the pool's own.
func (c *Conns) prepareSession(ctx context.Context, conn *pgx.Conn) error {
	s, err := readSession(ctx, conn, c.opts.Lease)
	if err == nil {
		c.needsOverrides.Store(s.needsOverrides(c.LongTimeout()))
		c.proxied.Store(s.proxied)
	}
	return err
}

// PreparesStatements reports whether conn's query mode keeps prepared statements on the server.
// It remembers the answer, since pgx copies the whole configuration to give it.
func PreparesStatements(conn *pgx.Conn) bool {
	const key = "queue.preparesStatements"
	data := conn.PgConn().CustomData()
	if data[key] == nil {
		data[key] = conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	}
	return data[key] == true
}

// doWithOverrides runs fn on conn, within timeout, in a transaction that overrides the
// database's default isolation level and timeouts. The session's settings do
// not change, so conn may be one of the application's.
func doWithOverrides(ctx context.Context, conn *pgx.Conn, timeout time.Duration, fn Call) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	begin := fmt.Sprintf(`begin isolation level read committed;
		set local statement_timeout = %[1]d; set local idle_in_transaction_session_timeout = %[1]d;
		set local tcp_user_timeout = %[1]d;
		select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0'`,
		timeout.Milliseconds())
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error { return fn(ctx, tx) })
}
