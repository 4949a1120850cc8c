// Topics publishes an event to two subscriptions, each with its own queue and retries.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/examples/internal/sandbox"
)

// OrderPlaced is the event.
type OrderPlaced struct{ Order int }

// Kind names the topic.
func (OrderPlaced) Kind() string { return "order_placed" }

func sendReceipt(_ context.Context, job *queue.Job[OrderPlaced]) error {
	if job.Attempt == 1 {
		return queue.RetryAfter(errors.New("the mail server is busy"), 100*time.Millisecond)
	}
	fmt.Println("sent the receipt for order", job.Payload.Order)
	return nil
}

func reserveStock(_ context.Context, job *queue.Job[OrderPlaced]) error {
	fmt.Println("reserved the stock for order", job.Payload.Order)
	return nil
}

func main() { sandbox.Main(run) }

func run(ctx context.Context, db *pgxpool.Pool) error {
	reg := queue.NewRegistry()
	queue.Register(reg, sendReceipt, queue.Subscription("receipt", queue.OnQueue("mail"), queue.MaxAttempts(5)))
	queue.Register(reg, reserveStock, queue.Subscription("stock"))
	cfg := queue.Config{Queues: map[string]int{"default": 4, "mail": 4}, Logger: sandbox.Quiet}

	// No pool has started, so nobody has subscribed.
	if _, err := placeOrder(ctx, db, 1); err != nil {
		return err
	}

	// A pool stores its subscriptions. They go on collecting events once it has stopped.
	pool, err := queue.NewPool(db, reg, cfg)
	if err != nil {
		return err
	}
	if err := pool.RunUntilIdle(ctx); err != nil {
		return err
	}
	jobs, err := placeOrder(ctx, db, 2)
	if err != nil {
		return err
	}

	return sandbox.WithPool(ctx, db, reg, cfg, func(ctx context.Context) error {
		waiter := queue.NewWaiter(db)
		for _, in := range jobs {
			job, err := waiter.Wait(ctx, in.ID)
			if err != nil {
				return err
			}
			fmt.Printf("%s on %s: %s at attempt %d\n", job.Kind, job.Queue, job.State, job.Attempt)
		}
		return nil
	})
}

func placeOrder(ctx context.Context, db *pgxpool.Pool, order int) (jobs []queue.Inserted, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// The order's own rows would be written here.
		jobs, err = queue.Publish(ctx, tx, OrderPlaced{Order: order})
		return err
	})
	if err == nil {
		fmt.Printf("order %d went to %d subscriptions\n", order, len(jobs))
	}
	return jobs, err
}
