package queue_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

// These examples need a database, so they are only compiled. The directory
// examples has programs that run.
var (
	ctx   = context.Background()
	db    *pgxpool.Pool
	tx    pgx.Tx
	sqlTx *sql.Tx
	reg   *queue.Registry
)

type EmailJob struct{ To string }

func (EmailJob) Kind() string { return "email" }

func send(context.Context, string) error { return nil }

type Invoice struct{ Account int64 }

func (Invoice) Kind() string { return "invoice" }

func (Invoice) Options() []queue.InsertOption {
	return []queue.InsertOption{queue.OnQueue("billing"), queue.MaxAttempts(5)}
}

func Example() {
	run := func() error {
		if err := queue.Migrate(ctx, db); err != nil {
			return err
		}

		// In the transaction that needs it: the job commits with it, or not at all.
		_, err := queue.Insert(ctx, tx, EmailJob{To: "ada@example.com"})
		if err != nil {
			return err
		}

		// In any number of processes.
		reg := queue.NewRegistry()
		queue.Register(reg, func(ctx context.Context, job *queue.Job[EmailJob]) error {
			return send(ctx, job.Payload.To)
		})
		pool, err := queue.NewPool(db, reg, queue.Config{})
		if err != nil {
			return err
		}
		return pool.Run(ctx)
	}
	log.Println(run())
}

func ExampleInsertMany() {
	inserted, err := queue.InsertMany(ctx, tx, []queue.Payload{
		Invoice{Account: 7},
		queue.With(EmailJob{To: "ada@example.com"}, queue.Delay(time.Hour)),
	}, queue.Priority(1))
	log.Println(inserted, err)
}

func ExampleSQL() {
	inserted, err := queue.Insert(ctx, queue.SQL(sqlTx), EmailJob{To: "ada@example.com"})
	log.Println(inserted, err)
}

func ExampleRegisterTx() {
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[Invoice]) error {
		_, err := tx.Exec(ctx, `update accounts set invoiced = invoiced + 1 where id = $1`, job.Payload.Account)
		return err
	}, queue.Timeout(time.Minute), queue.Backoff(func() backoff.BackOff {
		return backoff.NewConstantBackOff(10 * time.Second)
	}))
}

func ExampleMiddleware() {
	timed := func(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
		began := time.Now()
		err := next(ctx)
		log.Println(job.Kind, time.Since(began), err)
		return err
	}
	pool, err := queue.NewPool(db, reg, queue.Config{
		Queues:     map[string]int{"default": 50, "billing": 5},
		Middleware: []queue.Middleware{timed},
	})
	log.Println(pool, err)
}

func ExampleTryDequeue() {
	n, err := queue.TryDequeue(ctx, db, queue.Pull{Max: 100}, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[Invoice]) error {
		accounts := make([]int64, len(jobs))
		for i, job := range jobs {
			accounts[i] = job.Payload.Account
		}
		_, err := tx.Exec(ctx, `insert into invoices (account) select unnest($1::bigint[])`, accounts)
		return err
	})
	log.Println(n, err)
}

func ExampleUnique() {
	inserted, err := queue.Insert(ctx, tx, Invoice{Account: 7}, queue.Unique("account-7"))
	if err == nil && inserted.Duplicate {
		log.Println("already waiting as job", inserted.ID)
	}
}

func ExampleListAll() {
	failed := queue.Filter{States: []queue.State{queue.StateFailed}}
	for job, err := range queue.ListAll(ctx, db, failed) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(job.ID, job.Kind)
	}
}

func ExampleSetLimits() {
	err := queue.SetLimits(ctx, db, "webhooks", queue.Limits{
		Concurrency: 100,
		GroupRate:   queue.Rate{Jobs: 10, Per: time.Second},
		Ordered:     true,
	})
	log.Println(err)
}

// A handler is a plain function, so a unit test needs no database.
func ExampleJob() {
	handle := func(_ context.Context, job *queue.Job[EmailJob]) error {
		if job.Payload.To == "" {
			return queue.Permanent(errors.New("no address"))
		}
		return nil
	}
	fmt.Println(handle(context.Background(), &queue.Job[EmailJob]{}))
	// Output: no address
}

func ExampleRegisterBatchTx() {
	queue.RegisterBatchTx(reg, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[Invoice]) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"invoices"}, []string{"account"},
			pgx.CopyFromSlice(len(jobs), func(i int) ([]any, error) { return []any{jobs[i].Payload.Account}, nil }))
		return err
	}, queue.BatchSize(1000))
}

func ExampleCancelMany() {
	n, err := queue.CancelMany(ctx, db, queue.Filter{Tag: "user:7", Kinds: []string{"follow_up"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("cancelled", n)
}

type (
	Order   struct{ ID int64 }
	Payment struct{ Cents int64 }
)

func (Order) Kind() string { return "order" }

func charge(context.Context, Order) (id string, err error) { return "ch_1", nil }
func ship(context.Context, Order, Payment) error           { return nil }

func ExampleAwait() {
	queue.Register(reg, func(ctx context.Context, job *queue.Job[Order]) error {
		chargeID, err := queue.Step(ctx, "charge", func(ctx context.Context) (string, error) {
			return charge(ctx, job.Payload)
		})
		if err != nil {
			return err
		}
		// The bank's webhook calls queue.Signal with this name.
		payment, err := queue.Await[Payment](ctx, "paid:"+chargeID, 48*time.Hour)
		if errors.Is(err, queue.ErrTimeout) {
			return queue.Permanent(err)
		} else if err != nil {
			return err
		}
		return ship(ctx, job.Payload, payment)
	})
}
