package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

const (
	statementRate = "statements/s"
	serverCPU     = "% of a database core"
	connections   = "connections"
)

const crowd = 2000 // queues or groups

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

	const many, limitedRate = "2,000 queues", "2,000 groups over their rate"
	overRate := seeded("over their rate",
		limited(queue.Limits{GroupRate: queue.Rate{Jobs: 1, Per: time.Hour}}),
		func(ctx context.Context, t *trial) error {
			return each(50*crowd, func(i int) queue.Payload { return queue.With(newJob(i), group(i%t.count(crowd))) })(ctx, t)
		})
	register(scenario{
		name: "idle-cost", order: 111,
		method: "As `idle`. The figure is the processor time of the pool's server processes, which only Linux reports. " +
			"The 2,000 queues are empty, and have a worker each. The 2,000 groups have 50 jobs each and a `GroupRate` of one job an hour, " +
			"and the pool first works the one job that each may start.",
		variants: []variant{
			{name: many, measure: idle(manyQueues(crowd, 1))},
			{name: limitedRate, data: overRate, measure: idleAfter(crowd, workers(20))},
		},
		rows: []row{
			{title: "An idle pool with 2,000 queues", variant: many, metric: serverCPU, target: below(2)},
			{title: "A pool with 2,000 groups that are each over their rate", variant: limitedRate, metric: serverCPU, target: below(5)},
		},
	})
}

func idle(c poolSpec) measurement { return idleAfter(0, c) }

// idleAfter measures what a pool costs once it has worked n jobs and can start no more.
func idleAfter(n int, c poolSpec) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		var sent statementCounter
		start, err := t.preparePool(ctx, c, nil, sent.attach, func(cfg *pgxpool.Config) {
			cfg.ConnConfig.RuntimeParams["application_name"] = "idle"
		})
		if err != nil {
			return nil, err
		}
		most := 0
		busy := map[int32]time.Duration{} // by server process, since it began
		watch := func(d time.Duration) (total time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				var pids []int32
				err := t.db.QueryRow(ctx, `
					select array_agg(pid) from pg_stat_activity where datname = current_database() and application_name = 'idle'`).Scan(&pids)
				if err != nil {
					t.fail(err)
				}
				most = max(most, len(pids))
				for _, pid := range pids {
					busy[pid] = max(busy[pid], processorTime(pid))
				}
			}
			for _, d := range busy {
				total += d
			}
			return total
		}
		start()
		if n > 0 {
			if err := t.awaitAll(ctx, t.count(n)); err != nil {
				return nil, err
			}
		}
		busyBefore := watch(max(t.span(2*time.Second), 500*time.Millisecond))
		began, sentBefore := time.Now(), sent.Load()
		busyAfter := watch(max(t.span(6*time.Second), time.Second))
		took := time.Since(began).Seconds()
		if most == 0 || sent.Load() == 0 {
			return nil, errors.New("the pool was not seen to connect and query")
		}
		got := sample{statementRate: float64(sent.Load()-sentBefore) / took, connections: float64(most)}
		if busyAfter > 0 {
			got[serverCPU] = 100 * (busyAfter - busyBefore).Seconds() / took
		}
		return got, nil
	}
}

// processorTime is how long a process has run. It is 0 if that cannot be found out.
func processorTime(pid int32) (d time.Duration) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
	_, _ = fmt.Sscan(string(text), &d)
	return d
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
