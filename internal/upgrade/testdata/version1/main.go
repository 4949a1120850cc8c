// This program is built against the released version 1 of the library, by old_process_test.go.
//
//	version1 URL migrate SCHEMA   creates a schema with one job in it
//	version1 URL load             inserts and works jobs until its standard input is closed
//
// Under load it prints an event, as a line of JSON, for each insert and for the pool's health.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

type (
	task   struct{ N int }
	booked struct{ N int } // its handler writes to the table effect, in the job's transaction
	pulled struct{ N int } // the same, by a pull
)

func (task) Kind() string   { return "task" }
func (booked) Kind() string { return "booked" }
func (pulled) Kind() string { return "pulled" }

type event struct {
	Source string // "health", or a way to insert
	ID     int64
	N      int
	Error  string
}

var output sync.Mutex

func report(e event, err error) {
	if err != nil {
		e.Error = err.Error()
	}
	output.Lock()
	defer output.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(e))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	cfg, err := pgxpool.ParseConfig(os.Args[1])
	check(err)
	cfg.MaxConns = 8
	db, err := pgxpool.NewWithConfig(ctx, cfg)
	check(err)
	if os.Args[2] == "load" {
		load(ctx, db)
		return
	}
	in := queue.InSchema(db, os.Args[3])
	check(queue.Migrate(ctx, in))
	_, err = queue.Insert(ctx, in, task{}, queue.Unique("key"))
	check(err)
}

// stall keeps a job with a negative number running until the pool gives it up. The
// handler then returns nil, so the pool still tries to complete the job.
func stall(ctx context.Context, n int) {
	if n < 0 {
		<-ctx.Done()
	}
}

func load(ctx context.Context, db *pgxpool.Pool) {
	stop, stopNow := context.WithCancel(ctx)
	var loops sync.WaitGroup
	repeat := func(fn func()) {
		loops.Add(1)
		go func() {
			defer loops.Done()
			for ; stop.Err() == nil; time.Sleep(20 * time.Millisecond) {
				fn()
			}
		}()
	}

	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[task]) error { stall(ctx, job.Payload.N); return nil })
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[booked]) error {
		_, err := tx.Exec(ctx, `insert into effect values ($1)`, job.ID)
		stall(ctx, job.Payload.N)
		return err
	})
	const lease = 5 * time.Second
	pool, err := queue.NewPool(db, reg, queue.Config{Queues: map[string]int{"default": 10}, Lease: lease, ShutdownGrace: time.Second})
	check(err)
	repeat(func() { log.Print("Run: ", pool.Run(stop)) })
	repeat(func() { report(event{Source: "health"}, pool.Health()) })
	repeat(func() {
		_, _ = queue.TryDequeue(stop, db, queue.Pull{Max: 5, Lease: lease}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[pulled]) error {
			for _, job := range jobs {
				if _, err := tx.Exec(ctx, `insert into effect values ($1)`, job.ID); err != nil {
					return err
				}
			}
			return nil
		})
	})

	var numbers atomic.Int64
	inserter := func(source string, insert func(n int) (queue.Inserted, error)) {
		repeat(func() {
			n := int(numbers.Add(1))
			in, err := insert(n)
			report(event{Source: source, ID: in.ID, N: n}, err)
		})
	}
	key := func(n int) string { return fmt.Sprint(n) }
	inserter("plain", func(n int) (queue.Inserted, error) { return queue.Insert(ctx, db, task{n}) })
	inserter("grouped", func(n int) (queue.Inserted, error) { return queue.Insert(ctx, db, task{n}, queue.Group(key(n%3))) })
	inserter("unique", func(n int) (queue.Inserted, error) { return queue.Insert(ctx, db, booked{n}, queue.Unique(key(n))) })
	inserter("window", func(n int) (queue.Inserted, error) {
		return queue.Insert(ctx, db, task{n}, queue.UniqueFor(key(n), time.Hour))
	})
	inserter("debounced", func(n int) (queue.Inserted, error) {
		return queue.Insert(ctx, db, booked{n}, queue.Debounce(key(n), 0))
	})
	inserter("transaction", func(n int) (in queue.Inserted, err error) {
		err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			in, err = queue.Insert(ctx, tx, booked{n})
			time.Sleep(30 * time.Millisecond)
			return err
		})
		return in, err
	})
	inserter("sql", func(n int) (in queue.Inserted, err error) {
		err = db.QueryRow(ctx, `select queue.insert('booked', jsonb_build_object('N', $1::integer))`, n).Scan(&in.ID)
		return in, err
	})
	repeat(func() {
		n := int(numbers.Add(2))
		inserted, err := queue.InsertMany(ctx, db, []pulled{{n - 1}, {n}})
		if err != nil {
			report(event{Source: "batch"}, err)
		}
		for i, in := range inserted {
			report(event{Source: "batch", ID: in.ID, N: n - 1 + i}, nil)
		}
	})

	_, _ = io.Copy(io.Discard, os.Stdin)
	stopNow()
	loops.Wait()
}
