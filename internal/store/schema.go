// Package store holds all of the library's SQL: the migrations, whose functions
// do the work inside PostgreSQL, and the Go calls to them.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/queue/queue/internal/conn"
)

// DB is the least that pgx and database/sql can both offer. A statement that
// yields many rows returns them as one JSON value.
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Conn is a pgx connection or transaction, for statements that only pools run.
type Conn = conn.Querier

// Schema names one installation of the queue, and runs statements against it.
type Schema struct {
	Name  string
	ident string // Name, quoted
}

// NewSchema checks a schema's name. The empty name means "queue".
func NewSchema(name string) (Schema, error) {
	if name == "" || name == "queue" {
		return Schema{Name: "queue", ident: `"queue"`}, nil
	}
	if err := CheckName("schema name", name, 63); err != nil {
		return Schema{}, err
	}
	ident := pgx.Identifier{name}.Sanitize()
	if strings.ContainsAny(name, "$@") {
		// A dollar sign could end a function's body, and an at sign is our placeholder.
		ident = "U&" + strings.NewReplacer(`\`, `\\`, "$", `\0024`, "@", `\0040`).Replace(ident)
	}
	return Schema{Name: name, ident: ident}, nil
}

// CheckName says why PostgreSQL could not store name, if it could not.
func CheckName(what, name string, maxBytes int) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty", what)
	case len(name) > maxBytes:
		return fmt.Errorf("the %s %.40q… is %d bytes; the limit is %d", what, name, len(name), maxBytes)
	case !Storable(name):
		return fmt.Errorf("the %s %q holds NUL or invalid UTF-8", what, name)
	}
	return nil
}

// Storable reports whether s fits a text column.
func Storable(s string) bool {
	return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0
}

// Channel is the schema's notification channel. Like its advisory locks it
// comes from a hash of the name, so that schemas in one database do not mix.
func (s Schema) Channel() string {
	sum := sha256.Sum256([]byte(s.Name))
	return "queue_" + hex.EncodeToString(sum[:12])
}

func (s Schema) lockSpace() uint32 {
	sum := sha256.Sum256([]byte(s.Name))
	return binary.BigEndian.Uint32(sum[:]) >> 1
}

// sequence names the source of job ids, for a regclass parameter.
func (s Schema) sequence() string { return pgx.Identifier{s.Name, "job_id"}.Sanitize() }

// sql puts the schema in place of "@." in a statement.
func (s Schema) sql(statement string) string {
	return strings.ReplaceAll(statement, "@.", s.ident+".")
}

func (s Schema) exec(ctx context.Context, db DB, statement string, args ...any) error {
	_, err := db.Exec(ctx, s.sql(statement), args...)
	return s.explain(err)
}

// value runs a statement that yields one value.
func value[T any](ctx context.Context, s Schema, db DB, statement string, args ...any) (T, error) {
	var v T
	err := db.QueryRow(ctx, s.sql(statement), args...).Scan(&v)
	return v, s.explain(err)
}

// document runs a statement that yields one JSON value, and decodes it.
func document[T any](ctx context.Context, s Schema, db DB, statement string, args ...any) (T, error) {
	var v T
	text, err := value[string](ctx, s, db, statement, args...)
	if err != nil {
		return v, err
	}
	err = json.Unmarshal([]byte(text), &v)
	return v, err
}
