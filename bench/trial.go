package main

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// poolSize is more connections than any contender asks for.
const poolSize = 50

// A trial is one system in one database, for one measurement or one seeding.
type trial struct {
	*lab
	system   system
	database string
	run      int           // from 0
	db       *pgxpool.Pool // for set-up and checks
	// session holds settings for the connections of later calls to connect.
	session map[string]string
	// proxyPort, if set, is the loopback port through which those connections go.
	proxyPort uint16
	handled   atomic.Int64 // noop jobs, by all workers

	fail     context.CancelCauseFunc // ends the trial from any goroutine
	cleanups []func()
}

// inTrial runs fn, then stops and closes whatever fn started through the trial.
func (l *lab) inTrial(parent context.Context, sys system, database string, fn func(context.Context, *trial) error) (err error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	t := &trial{lab: l, system: sys, database: database, session: map[string]string{}, fail: fail}
	if t.db, err = t.connect(ctx); err != nil {
		return err
	}
	err = fn(ctx, t)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (t *trial) cleanup(fn func()) { t.cleanups = append(t.cleanups, fn) }

// connect returns a new pool, which dials on demand.
func (t *trial) connect(ctx context.Context, adjust ...func(*pgxpool.Config)) (*pgxpool.Pool, error) {
	cfg, err := poolConfig(t.server.URL(), t.database)
	if err != nil {
		return nil, err
	}
	maps.Copy(cfg.ConnConfig.RuntimeParams, t.session)
	if t.proxyPort != 0 {
		cfg.ConnConfig.Host, cfg.ConnConfig.Port, cfg.ConnConfig.Fallbacks = "127.0.0.1", t.proxyPort, nil
	}
	for _, fn := range adjust {
		fn(cfg)
	}
	db, err := pgxpool.NewWithConfig(ctx, cfg)
	if err == nil {
		t.cleanup(db.Close)
	}
	return db, err
}

func poolConfig(url, database string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	cfg.ConnConfig.Database, cfg.MaxConns = database, poolSize
	return cfg, nil
}

// producers returns a pool with n connections open, and an inserter for it.
func (t *trial) producers(ctx context.Context, n int) (*pgxpool.Pool, inserter, error) {
	db, err := t.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	for range n {
		conn, err := db.Acquire(ctx)
		if err != nil {
			return nil, nil, err
		}
		defer conn.Release()
	}
	in, err := t.system.inserter(db)
	return db, in, err
}

func (t *trial) exec(ctx context.Context, sql string) error {
	_, err := t.db.Exec(ctx, sql)
	return err
}

// startClock first pays for the set-up's dirty pages and garbage.
func (t *trial) startClock(ctx context.Context) (time.Time, error) {
	err := t.exec(ctx, "checkpoint")
	runtime.GC()
	return time.Now(), err
}

// holdSnapshot keeps VACUUM from removing any row that dies during the trial.
func (t *trial) holdSnapshot(ctx context.Context) error {
	tx, err := t.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return err
	}
	t.cleanup(func() { _ = tx.Rollback(ctx) })
	_, err = tx.Exec(ctx, "select count(*) from pg_class")
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
