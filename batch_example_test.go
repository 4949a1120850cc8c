package queue_test

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

func ExampleRegisterBatchTx() {
	queue.RegisterBatchTx(reg, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[Invoice]) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"invoices"}, []string{"account"},
			pgx.CopyFromSlice(len(jobs), func(i int) ([]any, error) { return []any{jobs[i].Payload.Account}, nil }))
		return err
	}, queue.BatchSize(1000))
}
