package conn

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

var errEncoding = errors.New("add client_encoding=UTF8 to the connection string")

// RowQuerier is the part of a database handle that [CheckEncoding] needs.
type RowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// CheckEncoding returns an error that says what to set if text sent through db would be garbled.
func CheckEncoding(ctx context.Context, db RowQuerier) error {
	var client, server string
	err := db.QueryRow(ctx, `select current_setting('client_encoding'), current_setting('server_encoding')`).Scan(&client, &server)
	if err != nil {
		return err
	}
	return checkEncodings(client, server)
}

// checkConnEncoding is CheckEncoding without a round trip.
func checkConnEncoding(conn *pgx.Conn) error {
	return checkEncodings(conn.PgConn().ParameterStatus("client_encoding"), conn.PgConn().ParameterStatus("server_encoding"))
}

// checkEncodings accepts the sessions that leave UTF-8 intact. Go's strings are UTF-8,
// but pgx does not tell the server so, and the server then assumes the database's own
// encoding. SQL_ASCII means that bytes are stored as they come.
//
// Setting client_encoding on the pool's own connections would not do: they would
// then read differently what the application's connections had written.
func checkEncodings(client, server string) error {
	if client == "UTF8" || client == "SQL_ASCII" && (server == "SQL_ASCII" || server == "UTF8") {
		return nil
	}
	return fmt.Errorf("the connection's client_encoding is %s, which garbles text that is not ASCII; %w", client, errEncoding)
}
