package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// order takes an order from its checkout to its shipping.
type order struct {
	ID       int64
	Customer string
	Cents    int64
}

func (order) Kind() string { return "order" }

// Options has the order refunded if it fails for good, whatever the step and the reason.
func (o order) Options() []queue.InsertOption {
	return []queue.InsertOption{queue.MaxAttempts(10), queue.OnFailure(refund(o))}
}

type refund order

func (refund) Kind() string { return "refund" }

type reservation struct{ Order int64 }

func (reservation) Kind() string { return "reservation" }

// payment is what the bank's webhook says of a charge.
type payment struct{ Paid bool }

// fulfil runs again from its first line after each wait, retry or crash, and passes over its finished steps.
func (s *shop) fulfil(ctx context.Context, job *queue.Job[order]) error {
	o := job.Payload
	charge, err := queue.Step(ctx, "charge", func(ctx context.Context) (string, error) {
		return s.outside.charge(ctx, o.ID, o.Cents)
	})
	if err != nil {
		return err
	}

	answer, err := queue.Await[payment](ctx, "payment:"+charge, 48*time.Hour)
	if errors.Is(err, queue.ErrTimeout) || err == nil && !answer.Paid {
		return queue.Permanent(errors.New("the order was not paid"))
	} else if err != nil {
		return err
	}

	// These jobs run in parallel. Shipping waits only for the stock, not for a slow mail server.
	ids, err := queue.StepTx(ctx, "prepare", func(ctx context.Context, tx pgx.Tx) ([]int64, error) {
		jobs, err := queue.InsertMany(ctx, tx, []queue.Payload{
			reservation{o.ID},
			email{o.Customer, fmt.Sprintf("We have your payment for order %d", o.ID)},
			webhook{o.Customer, "order.paid", o.ID},
		})
		return queue.IDs(jobs), err
	})
	if err != nil {
		return err
	}
	if err := queue.Join(ctx, "stock", ids[0]); errors.Is(err, queue.ErrNotCompleted) {
		return queue.Permanent(err)
	} else if err != nil {
		return err
	}

	tracking, err := queue.Step(ctx, "ship", func(ctx context.Context) (string, error) { return s.ship(ctx, o) })
	if err != nil {
		return err
	}
	return job.SetResult(tracking)
}

// ship looks at the order first, since someone may have retried its job after the refund.
func (s *shop) ship(ctx context.Context, o order) (tracking string, err error) {
	var refunded bool
	if err := s.db.QueryRow(ctx, `select refunded from shop_orders where id = $1`, o.ID).Scan(&refunded); err != nil {
		return "", err
	}
	if refunded {
		return "", queue.Permanent(errors.New("the order has been refunded"))
	}
	return s.outside.ship(ctx, o.ID)
}

func reserve(ctx context.Context, tx pgx.Tx, job *queue.Job[reservation]) error {
	taken, err := tx.Exec(ctx, `
		update shop_stock set order_id = $1
		where unit = (select unit from shop_stock where order_id is null limit 1 for update skip locked)`, job.Payload.Order)
	if err == nil && taken.RowsAffected() == 0 {
		return queue.Permanent(errors.New("out of stock"))
	}
	return err
}

// refund undoes whatever part of an order was done.
func (s *shop) refund(ctx context.Context, job *queue.Job[refund]) error {
	o := job.Payload
	_, err := queue.StepTx(ctx, "close the order", func(ctx context.Context, tx pgx.Tx) (bool, error) {
		closed, err := tx.Exec(ctx, `
			with restocked as (update shop_stock set order_id = null where order_id = $1)
			update shop_orders set refunded = true where id = $1 and not refunded`, o.ID)
		if err != nil || closed.RowsAffected() == 0 {
			return false, err
		}
		_, err = queue.Insert(ctx, tx, email{o.Customer, fmt.Sprintf("Order %d is cancelled, and any payment will be returned", o.ID)})
		return true, err
	})
	if err != nil {
		return err
	}
	return s.outside.refund(ctx, o.ID)
}
