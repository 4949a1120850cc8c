// Package store holds all of the library's SQL. migrations/ has the tables, and
// routines/ has the functions and views that do the work inside PostgreSQL. The Go
// code here is thin calls to those routines, each a single statement.
//
// In routines and in Go's statements, "@." stands for the schema. Routines can also
// use the placeholders of [Schema.expand].
package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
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
	if err := model.CheckName("schema name", name, 63); err != nil {
		return Schema{}, err
	}
	ident := pgx.Identifier{name}.Sanitize()
	if strings.ContainsAny(name, "$@") {
		// A dollar sign could end a function's body, and an at sign is our placeholder.
		ident = "U&" + strings.NewReplacer(`\`, `\\`, "$", `\0024`, "@", `\0040`).Replace(ident)
	}
	return Schema{Name: name, ident: ident}, nil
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

// sql puts the schema in place of "@." in a statement.
func (s Schema) sql(statement string) string {
	return strings.ReplaceAll(statement, "@.", s.ident+".")
}

type statementSchemaKey struct{}

// mark makes the context of one statement say which schema the statement is for.
func (s Schema) mark(ctx context.Context) context.Context {
	return context.WithValue(ctx, statementSchemaKey{}, s.Name)
}

// SchemaOfStatement lets a DB tell from its context which schema a statement is for.
// It reports false for a statement that is not one of this package's.
func SchemaOfStatement(ctx context.Context) (name string, ok bool) {
	name, ok = ctx.Value(statementSchemaKey{}).(string)
	return name, ok
}

func (s Schema) exec(ctx context.Context, db DB, statement string, args ...any) error {
	_, err := db.Exec(s.mark(ctx), s.sql(statement), args...)
	return s.explain(err)
}

// value runs a statement that yields one value.
func value[T any](ctx context.Context, s Schema, db DB, statement string, args ...any) (T, error) {
	var v T
	err := db.QueryRow(s.mark(ctx), s.sql(statement), args...).Scan(&v)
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

// explain adds what to do to the errors of a schema that is missing, outdated or too new.
func (s Schema) explain(err error) error {
	if err == nil {
		return nil
	}
	switch conn.SQLState(err) {
	case "3F000", "42P01", "42883", "42703":
		return fmt.Errorf("%w: schema %q is missing or out of date; run queue.Migrate: %w", ErrVersion, s.Name, err)
	case "QU003":
		return s.ErrTooNew()
	}
	return err
}

// IsLeaseLost reports whether a routine refused a write, because the caller's lease has
// lapsed or its attempt has lost the job.
func IsLeaseLost(err error) bool { return conn.SQLState(err) == "QU001" }

func nullTime(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

// toJSON encodes one of the model's types, none of which can fail to encode.
func toJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}
