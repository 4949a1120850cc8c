package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

const encodingHint = "in a URL, percent-encode any @ / ? # % in the password, or put it in PGPASSWORD"

// database is the chosen schema, and the pool behind it for transactions.
type database struct {
	queue.DB
	pool *pgxpool.Pool
}

// connected is action for a command that needs the database.
func (a *app) connected(fn func(ctx context.Context, db database, args []string) error) runE {
	return a.action(func(ctx context.Context, args []string) error {
		db, err := a.connect(ctx)
		if err != nil {
			return err
		}
		defer db.pool.Close()
		return fn(ctx, db, args)
	})
}

// transact runs fn in a transaction, on the chosen schema.
func (a *app) transact(ctx context.Context, db database, level pgx.TxIsoLevel, fn func(queue.DB) error) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
		return fn(queue.InSchema(tx, a.schema))
	})
}

func (a *app) connect(ctx context.Context) (database, error) {
	text, source := a.url, "--database-url"
	if text == "" {
		text, source = os.Getenv("DATABASE_URL"), "DATABASE_URL"
	}
	if text == "" {
		source = "the PG* variables"
	}
	config, err := parseConfig(text)
	if err != nil {
		return database{}, fail(exitUsage, "cannot use %s: %w", source, err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return database{}, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		switch {
		case ambiguous.MatchString(text):
			return database{}, fail(exitConnect, "cannot connect with %s, which has an @ out of place; %s", source, encodingHint)
		case text == "":
			return database{}, fail(exitConnect, "%w\nName a database with --database-url, DATABASE_URL or the PG* variables, or try: queuectl demo", err)
		}
		return database{}, fail(exitConnect, "%s: %w", source, err)
	}
	return database{queue.InSchema(pool, a.schema), pool}, nil
}

var (
	// ambiguous matches a URL in which part of a password may have been taken for
	// the host or the database, which a connection's error quotes.
	ambiguous = regexp.MustCompile(`(?s)^\w+://.*[@/?#].*@`)
	parameter = regexp.MustCompile(`^[\w.]+$`)
	// culprit is all that is taken from pgx's parse errors: words that are not the user's.
	culprit = regexp.MustCompile(`\b(port|sslmode|connect_timeout|service|target_session_attrs|TLS)\b`)
)

// parseConfig never quotes text, since in a malformed string the password could be anywhere.
func parseConfig(text string) (*pgxpool.Config, error) {
	malformed := errors.New("it is neither a postgres URL nor key=value pairs; " + encodingHint)
	config, err := pgxpool.ParseConfig(text)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, file
	}
	if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parse.ConnString = ""
		if words := culprit.FindAllString(parse.Error(), -1); len(words) > 0 {
			return nil, errors.New("its " + words[len(words)-1] + " setting is not valid (" + encodingHint + ")") // the last is the most exact
		}
	}
	if err != nil {
		return nil, malformed
	}
	conn := config.ConnConfig
	for name := range conn.RuntimeParams {
		// A URL of another scheme that holds "=" parses as one long key.
		if !parameter.MatchString(strings.TrimSpace(name)) {
			return nil, malformed
		}
	}
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "queuectl")
	return config, nil
}
