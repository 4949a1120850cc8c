package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	statementRate = "statements/s"
	connections   = "connections"
)

func init() {
	s := scenario{
		name: "idle", order: 110,
		method: "After 2 s to settle, every statement that the pool sends for 6 s is counted at the protocol level, pings included. " +
			"Connections are the most that `pg_stat_activity` shows from the start.",
	}
	add := func(name string, queues int) {
		s.variants = append(s.variants, variant{name: name, measure: idle(manyQueues(queues, 20))})
		for _, metric := range []string{statementRate, connections} {
			s.rows = append(s.rows, row{title: "An idle pool with " + name, variant: name, metric: metric, target: atMost(5)})
		}
	}
	add("1 queue", 1)
	add("50 queues", 50)
	register(s)
}

func idle(c poolSpec) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		var sent statementCounter
		start, err := t.preparePool(ctx, c, nil, sent.attach, func(cfg *pgxpool.Config) {
			cfg.ConnConfig.RuntimeParams["application_name"] = "idle"
		})
		if err != nil {
			return nil, err
		}
		most := 0
		watch := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				var n int
				err := t.db.QueryRow(ctx, `
					select count(*) from pg_stat_activity where datname = current_database() and application_name = 'idle'`).Scan(&n)
				if err != nil {
					t.fail(err)
				}
				most = max(most, n)
			}
		}
		start()
		watch(max(t.span(2*time.Second), 500*time.Millisecond))
		began, before := time.Now(), sent.Load()
		watch(max(t.span(6*time.Second), time.Second))
		if most == 0 || sent.Load() == 0 {
			return nil, errors.New("the pool was not seen to connect and query")
		}
		return sample{statementRate: float64(sent.Load()-before) / time.Since(began).Seconds(), connections: float64(most)}, nil
	}
}

// statementCounter reads the protocol trace, which unlike a pgx.QueryTracer
// misses nothing that is sent through pgconn.
type statementCounter struct{ atomic.Int64 }

func (c *statementCounter) attach(cfg *pgxpool.Config) {
	cfg.ConnConfig.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		frontend := pgproto3.NewFrontend(r, w)
		frontend.Trace(c, pgproto3.TracerOptions{SuppressTimestamps: true})
		return frontend
	}
}

func (c *statementCounter) Write(message []byte) (int, error) {
	if bytes.HasPrefix(message, []byte("F\tQuery\t")) || bytes.HasPrefix(message, []byte("F\tExecute\t")) {
		c.Add(1)
	}
	return len(message), nil
}
