// Package testdb gives each test an empty PostgreSQL database of its own.
//
// A process's tests share one server, the first of these:
//
//  1. the one at QUEUE_TEST_DATABASE_URL, whose role must be able to create databases;
//  2. a container of the image QUEUE_TEST_POSTGRES_IMAGE;
//  3. a throwaway server of the installed PostgreSQL;
//  4. a container of postgres:18-alpine;
//  5. a throwaway server of a downloaded PostgreSQL.
//
// Containers need an import of queuetest/docker. What is started goes away with the process, so
// tests need no TestMain.
package testdb

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// New creates an empty database and returns its URL, or its key=value string if
// QUEUE_TEST_DATABASE_URL has that form. When the test ends the database is dropped, even if
// connections to it remain. Without a server the test fails; it is never skipped.
func New(t testing.TB) string {
	t.Helper()
	return newOn(t, requireServer(t))
}

func requireServer(t testing.TB) string {
	t.Helper()
	server, err := sharedServer()
	if err != nil {
		t.Fatalf("no PostgreSQL to test on: %v", err)
	}
	return server
}

func newOn(t testing.TB, server string) string {
	t.Helper()
	return create(t, server, createEmpty)
}

func createEmpty(ctx context.Context, conn *pgx.Conn, name string) error {
	// Unlike template1, template0 holds nobody's additions, and no session on it can block the copy.
	return copyDatabase(ctx, conn, name, "template0")
}

// copyDatabase creates the database name as a copy of template.
func copyDatabase(ctx context.Context, conn *pgx.Conn, name, template string) error {
	sql := "CREATE DATABASE " + name + " TEMPLATE " + template
	// The strategy file_copy forces checkpoints, so it is faster only on the servers that this package starts, which have fsync off.
	if os.Getenv(urlVariable) == "" {
		sql += " STRATEGY file_copy"
	}
	_, err := conn.Exec(ctx, sql)
	return err
}

// create has createDatabase make a database of a new name, and drops it when the test ends.
func create(t testing.TB, server string, createDatabase func(ctx context.Context, conn *pgx.Conn, name string) error) string {
	t.Helper()
	name := "queue_test_" + strings.ToLower(rand.Text())
	err := withConn(server, func(ctx context.Context, conn *pgx.Conn) error { return createDatabase(ctx, conn, name) })
	if err != nil {
		t.Fatalf("create a test database (%s, if set, must name a running server and a role with CREATEDB): %v", urlVariable, err)
	}
	t.Cleanup(func() {
		if err := execute(server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("drop the test database %s: %v", name, err)
		}
	})
	return withDatabase(server, name)
}

func execute(server, sql string) error {
	return withConn(server, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	})
}

// withConn gives fn a connection of its own, so that none is left for a leak check to find.
func withConn(server string, fn func(context.Context, *pgx.Conn) error) error {
	// Not the test's context, which has ended by the time of its cleanup.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, server)
	if err != nil {
		return err
	}
	return errors.Join(fn(ctx, conn), conn.Close(ctx))
}

// withDatabase points a valid connection string at another database. It edits the text because
// net/url would write a space in a parameter as "+", which libpq does not read as one.
func withDatabase(server, name string) string {
	scheme, rest, _ := strings.Cut(server, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return server + " dbname=" + name // the last value of a key holds
	}

	rest, query, _ := strings.Cut(rest, "?")
	authority, _, _ := strings.Cut(rest, "/")
	params := slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
		key, _, _ := strings.Cut(param, "=")
		return key == "dbname" || key == "database" // these would override the path
	})
	return strings.TrimSuffix(scheme+"://"+authority+"/"+name+"?"+strings.Join(params, "&"), "?")
}
