package conn

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// prepareSession finds out whether a new session needs overrides, and whether it is
// proxied: a pooler makes up the process id that it gives the client.
//
// It also sets tcp_user_timeout. A statement whose client has stopped reading keeps
// its locks, no other timeout ends it, and a rescuer with another role may not
// terminate it. Behind a pooler the session is shared, so it is left as it is.
func (c *Conns) prepareSession(ctx context.Context, conn *pgx.Conn) error {
	if err := checkConnEncoding(conn); err != nil {
		return err
	}
	// pgx can read times as text only in the ISO style. PgBouncer keeps this setting
	// for each client, so it does not reach others who share the session.
	if !strings.HasPrefix(conn.PgConn().ParameterStatus("DateStyle"), "ISO") {
		if _, err := conn.Exec(ctx, `set datestyle = iso`); err != nil {
			return err
		}
	}
	var fit bool
	var pid uint32
	err := conn.QueryRow(ctx, `
		select current_setting('default_transaction_isolation') = 'read committed'
		   and current_setting('idle_session_timeout') = '0'
		   and not exists (select from unnest(array['statement_timeout', 'transaction_timeout']) name
		                   where extract(epoch from current_setting(name, true)::interval) * 1000 between 1 and $1::bigint - 1),
		       pg_backend_pid(),
		       case when pg_backend_pid() = $2::bigint then set_config('tcp_user_timeout', $3::bigint::text, false) end`,
		pgx.QueryExecModeExec, c.LongTimeout().Milliseconds(), int64(conn.PgConn().PID()), c.opts.Lease.Milliseconds()).Scan(&fit, &pid, nil)
	if err == nil {
		c.needsOverrides.Store(!fit)
		c.proxied.Store(pid != conn.PgConn().PID())
	}
	return err
}

// DoWithOverrides runs fn on conn, within timeout, in a transaction that overrides the
// database's default isolation level, timeouts and DateStyle. The session's settings do
// not change, so conn may be one of the application's.
func DoWithOverrides(ctx context.Context, conn *pgx.Conn, timeout time.Duration, fn Call) error {
	if err := checkConnEncoding(conn); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	begin := fmt.Sprintf(`begin isolation level read committed;
		set local statement_timeout = %[1]d; set local idle_in_transaction_session_timeout = %[1]d;
		set local tcp_user_timeout = %[1]d; set local datestyle = iso;
		select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0'`,
		timeout.Milliseconds())
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error { return fn(ctx, tx) })
}

// LiftStatementTimeout turns off statement_timeout for the rest of a transaction.
func LiftStatementTimeout(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `set local statement_timeout = 0`)
	return err
}
