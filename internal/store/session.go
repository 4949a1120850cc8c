package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Session describes what a connection reaches.
type Session struct {
	Plain   bool // the library's statements can run as they are, without PlainTx
	Proxied bool // see IsProxied
}

// PrepareSession examines a new session, for statements that may take as long as limit.
//
// It also has the server drop a client that leaves a reply unread for as long as
// unread. Such a statement keeps its locks, no other timeout ends it, and a rescuer
// of another role may not. Behind a pooler the session is not ours to change.
func PrepareSession(ctx context.Context, conn *pgx.Conn, limit, unread time.Duration) (s Session, err error) {
	var pid uint32
	err = conn.QueryRow(ctx, `
		select current_setting('default_transaction_isolation') = 'read committed'
		   and current_setting('idle_session_timeout') = '0'
		   and not exists (select from unnest(array['statement_timeout', 'transaction_timeout']) name
		                   where extract(epoch from current_setting(name, true)::interval) * 1000 between 1 and $1::bigint - 1),
		       pg_backend_pid(),
		       case when pg_backend_pid() = $2::bigint then set_config('tcp_user_timeout', $3::bigint::text, false) end`,
		pgx.QueryExecModeExec, limit.Milliseconds(), int64(conn.PgConn().PID()), unread.Milliseconds()).Scan(&s.Plain, &pid, nil)
	s.Proxied = pid != conn.PgConn().PID()
	return s, err
}

// PlainTx gives the options of a transaction that undoes the database's
// defaults for the library's own statements.
func PlainTx(limit time.Duration) pgx.TxOptions {
	return pgx.TxOptions{BeginQuery: fmt.Sprintf(`begin isolation level read committed;
		set local statement_timeout = %[1]d; set local idle_in_transaction_session_timeout = %[1]d;
		set local tcp_user_timeout = %[1]d;
		select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0'`,
		limit.Milliseconds())}
}

// LiftStatementTimeout frees the rest of a transaction from the database's limit.
func LiftStatementTimeout(ctx context.Context, tx DB) error {
	_, err := tx.Exec(ctx, `set local statement_timeout = 0`)
	return err
}

// IsProxied reports whether a pooler stands between conn and the server: one
// makes up the process id that it gives the client.
func IsProxied(ctx context.Context, conn *pgx.Conn) (bool, error) {
	var pid uint32
	err := conn.QueryRow(ctx, `select pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&pid)
	return pid != conn.PgConn().PID(), err
}

// Listen subscribes conn to a channel.
func Listen(ctx context.Context, conn *pgx.Conn, channel string) error {
	_, err := conn.Exec(ctx, "listen "+pgx.Identifier{channel}.Sanitize())
	return err
}

// KeepListening lets a session idle, but has the server drop it if its client
// stops reading, since an unread notification holds back everyone's.
func KeepListening(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `set idle_session_timeout = 0; set tcp_user_timeout = 30000`)
	return err
}

// Notify sends an empty notification.
func Notify(ctx context.Context, db DB, channel string) error {
	_, err := db.Exec(ctx, `select pg_notify($1, '')`, channel)
	return err
}

// PingPrimary checks that conn still reaches a server that takes writes.
func PingPrimary(ctx context.Context, conn *pgx.Conn) error {
	var readOnly string
	err := conn.QueryRow(ctx, `show transaction_read_only`, pgx.QueryExecModeSimpleProtocol).Scan(&readOnly)
	if err == nil && readOnly == "on" {
		return errors.New("the server is read-only")
	}
	return err
}
