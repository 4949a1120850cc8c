// Dependencies imports rows and reports on them however they ended, publishes a video once it
// has been encoded, and refunds an order that cannot be shipped.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/examples/internal/sandbox"
)

type (
	importRow struct{ Line int }
	summary   struct{}
	encode    struct{ Height int }
	publish   struct{}
	ship      struct{ Order int }
	refund    struct{ Order int }
)

func (importRow) Kind() string { return "import-row" }
func (summary) Kind() string   { return "summary" }
func (encode) Kind() string    { return "encode" }
func (publish) Kind() string   { return "publish" }
func (ship) Kind() string      { return "ship" }
func (refund) Kind() string    { return "refund" }

func main() { sandbox.Main(run) }

func run(ctx context.Context, db *pgxpool.Pool) error {
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		return errors.Join(startImport(ctx, tx, []importRow{{1}, {2}, {3}, {4}, {5}}), startVideo(ctx, tx), startOrder(ctx, tx))
	})
	if err != nil {
		return err
	}
	reg := queue.NewRegistry()
	queue.Register(reg, runImportRow)
	queue.Register(reg, runSummary)
	queue.Register(reg, runEncode)
	queue.RegisterTx(reg, runPublish)
	queue.Register(reg, runShip)
	queue.Register(reg, runRefund)
	pool, err := queue.NewPool(db, reg, queue.Config{Logger: sandbox.Quiet})
	if err != nil {
		return err
	}
	return pool.RunUntilIdle(ctx)
}

func startImport(ctx context.Context, tx pgx.Tx, lines []importRow) error {
	rows, err := queue.InsertMany(ctx, tx, lines)
	if err != nil {
		return err
	}
	_, err = queue.Insert(ctx, tx, summary{}, queue.AfterEnd(queue.IDs(rows)...))
	return err
}

func runImportRow(_ context.Context, job *queue.Job[importRow]) error {
	if job.Payload.Line == 4 {
		return queue.Permanent(errors.New("the row has no email address"))
	}
	return nil
}

func runSummary(_ context.Context, job *queue.Job[summary]) error {
	rows := job.Dependencies
	fmt.Printf("imported %d of %d rows, %d failed\n", rows.Completed, rows.Total, rows.Failed)
	return nil
}

func startVideo(ctx context.Context, tx pgx.Tx) error {
	source, err := queue.Insert(ctx, tx, encode{Height: 1080})
	if err != nil {
		return err
	}
	page, err := queue.Insert(ctx, tx, publish{}, queue.After(source.ID))
	if err != nil {
		return err
	}
	_, err = queue.Insert(ctx, tx, encode{Height: 480}, queue.After(source.ID), queue.Before(page.ID))
	return err
}

func runEncode(_ context.Context, job *queue.Job[encode]) error {
	return job.SetResult(fmt.Sprintf("/videos/%dp.mp4", job.Payload.Height))
}

func runPublish(ctx context.Context, tx pgx.Tx, job *queue.Job[publish]) error {
	for encoding, err := range queue.ListAll(ctx, tx, queue.Filter{DependenciesOf: job.ID}) {
		if err != nil {
			return err
		}
		var url string
		if err := encoding.DecodeResult(&url); err != nil {
			return err
		}
		fmt.Println("published", url)
	}
	return nil
}

func startOrder(ctx context.Context, tx pgx.Tx) error {
	_, err := queue.Insert(ctx, tx, ship{Order: 7}, queue.OnFailure(refund{Order: 7}))
	return err
}

func runShip(context.Context, *queue.Job[ship]) error {
	return queue.Permanent(errors.New("the address does not exist"))
}

func runRefund(_ context.Context, job *queue.Job[refund]) error {
	fmt.Printf("refunded order %d, because job %d failed\n", job.Payload.Order, job.FollowUpFor)
	return nil
}
