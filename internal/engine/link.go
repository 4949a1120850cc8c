package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

type call = conn.Call

// doer runs a call, with a deadline.
type doer func(ctx context.Context, timeout time.Duration, fn call) error

// Link is a pool's settings and connections.
type Link struct {
	Settings
	*conn.Conns
	audits atomic.Int64 // counts the reconciliations asked for although no connection broke
}

// NewLink prepares connections like those of app. It dials only on demand.
func NewLink(app *pgxpool.Pool, s Settings) (*Link, error) {
	conns, err := conn.New(app, conn.Options{Lease: s.Member.Duration, Listen: s.ListenAt, Log: s.Log})
	return &Link{Settings: s, Conns: conns}, err
}

// AwaitSchema waits for the database, or for ctx to end, and checks the schema's
// version. It returns only errors that waiting cannot mend.
func (l *Link) AwaitSchema(ctx context.Context) error {
	failures := conn.NewFailureLog("reach the database", l.Log)
	for {
		err := l.Do(ctx, l.LongTimeout(), func(ctx context.Context, db conn.Querier) error { return l.Schema.Check(ctx, db) })
		switch {
		case err == nil:
			failures.Succeeded()
			return nil
		case errors.Is(err, store.ErrVersion), conn.IsRefusedLogin(err):
			return err
		case ctx.Err() != nil || !wait(ctx, failures.Failed(err), nil):
			return nil //nolint:nilerr // being told to stop is no failure
		}
	}
}
