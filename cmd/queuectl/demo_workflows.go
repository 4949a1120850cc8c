package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
)

// These jobs of the demo's shop wait for each other, for signals, or for events.
type (
	importProduct struct {
		SKU string `json:"sku"`
	}
	summarizeImport struct {
		File string `json:"file"`
	}
	fulfilOrder struct {
		Order int `json:"order"`
	}
	orderPlaced struct {
		Order    int    `json:"order"`
		Customer string `json:"customer"`
	}
)

func (importProduct) Kind() string   { return "import_product" }
func (summarizeImport) Kind() string { return "summarize_import" }
func (fulfilOrder) Kind() string     { return "fulfil_order" }
func (orderPlaced) Kind() string     { return "order_placed" }

func (importProduct) Options() []queue.InsertOption { return on("imports", 1) }

func registerWorkflows(reg *queue.Registry) {
	queue.Register(reg, func(ctx context.Context, job *queue.Job[importProduct]) error {
		if chance(2) {
			return fmt.Errorf("supplier: no price for product %s (request %08x)", job.Payload.SKU, rand.Uint32())
		}
		return toil(ctx, 600*time.Millisecond)
	})
	queue.Register(reg, func(_ context.Context, job *queue.Job[summarizeImport]) error { return job.SetResult(job.Dependencies) })
	queue.Register(reg, fulfil)
	for _, name := range []string{"analytics", "loyalty"} {
		queue.Register(reg, func(ctx context.Context, _ *queue.Job[orderPlaced]) error { return toil(ctx, 100*time.Millisecond) }, queue.Subscription(name))
	}
}

func fulfil(ctx context.Context, job *queue.Job[fulfilOrder]) error {
	step := func(name, field string) error {
		_, err := queue.Step(ctx, name, func(ctx context.Context) (map[string]string, error) {
			return map[string]string{field: fmt.Sprintf("%06x", rand.N(1<<24))}, toil(ctx, 200*time.Millisecond)
		})
		return err
	}
	if err := step("reserve stock", "reservation"); err != nil {
		return err
	}
	if _, err := queue.Await[string](ctx, paidSignal(job.Payload.Order), 48*time.Hour); err != nil {
		return err
	}
	if err := step("ship", "parcel"); err != nil {
		return err
	}
	return queue.Sleep(ctx, "time to return it", 2*time.Minute)
}

func paidSignal(order int) string { return fmt.Sprint("paid:", order) }

// startImport inserts many jobs, a summary that waits for them all, and an email that waits for the summary.
func startImport(ctx context.Context, db queue.DB) error {
	products := make([]importProduct, 2000)
	for i := range products {
		products[i].SKU = fmt.Sprint(41_000 + i)
	}
	rows, err := queue.InsertMany(ctx, db, products)
	if err != nil {
		return err
	}
	summary, err := queue.Insert(ctx, db, summarizeImport{File: "catalog.csv"}, queue.AfterEnd(queue.IDs(rows)...), queue.Tag("import:catalog"))
	if err != nil {
		return err
	}
	_, err = queue.Insert(ctx, db, sendEmail{To: address(), Template: "import_finished"}, queue.After(summary.ID), queue.Tag("import:catalog"))
	return err
}

// sendOrders places an order every few seconds, and pays for an earlier one, until ctx ends.
func sendOrders(ctx context.Context, db queue.DB) error {
	for order := 1001; ; order++ {
		tags := queue.Tag(fmt.Sprint("order:", order))
		_, insertErr := queue.Insert(ctx, db, fulfilOrder{order}, tags)
		_, publishErr := queue.Publish(ctx, db, orderPlaced{order, address()}, tags)
		err := errors.Join(insertErr, publishErr, queue.Signal(ctx, db, paidSignal(order-5), "card"))
		if toil(ctx, 4*time.Second) != nil {
			return nil //nolint:nilerr // the demo was stopped
		} else if err != nil {
			return err
		}
	}
}

// workInSQL stands for a program in another language, which works the queue "fraud" until ctx ends.
func workInSQL(ctx context.Context, db *pgxpool.Pool) error {
	for toil(ctx, time.Second) == nil {
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `
				set local application_name = 'fraud_check.py';
				select queue.complete(receipt) from queue.dequeue('fraud', 10)`)
			return err
		})
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
