package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

type email struct{ To, Text string }

func (email) Kind() string                  { return "email" }
func (email) Options() []queue.InsertOption { return []queue.InsertOption{queue.OnQueue("mail")} }

type webhook struct {
	Customer, Event string
	Order           int64
}

func (webhook) Kind() string { return "webhook" }

func (w webhook) Options() []queue.InsertOption {
	return []queue.InsertOption{queue.OnQueue("webhooks"), queue.Group(w.Customer)}
}

type nightlyReport struct{}

func (nightlyReport) Kind() string { return "nightly_report" }

var (
	config = queue.Config{
		Queues:    map[string]int{"default": 2, "mail": 5, "webhooks": 20},
		Schedules: []queue.Schedule{{Name: "nightly report", Cron: "@midnight", Payload: nightlyReport{}, CatchUp: 7}},
	}
	limits = map[string]queue.Limits{
		"mail":     {Rate: queue.Rate{Jobs: 10, Per: time.Second}},
		"webhooks": {Ordered: true},
	}
)

// outside is what the shop calls beyond its database.
type outside interface {
	mail(ctx context.Context, to, text string) error
	post(ctx context.Context, customer, event string, order int64) error

	// A crash can repeat any of these calls. Each passes the order's id as its idempotency key.
	charge(ctx context.Context, order, cents int64) (id string, err error)
	refund(ctx context.Context, order int64) error // also voids a charge that has not been paid
	ship(ctx context.Context, order int64) (tracking string, err error)
}

func (s *shop) handlers() *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[email]) error {
		return s.outside.mail(ctx, job.Payload.To, job.Payload.Text)
	}, queue.Timeout(30*time.Second))
	queue.Register(reg, func(ctx context.Context, job *queue.Job[webhook]) error {
		return s.outside.post(ctx, job.Payload.Customer, job.Payload.Event, job.Payload.Order)
	}, queue.Timeout(10*time.Second))
	queue.Register(reg, s.fulfil)
	queue.RegisterTx(reg, reserve)
	queue.Register(reg, s.refund)
	queue.RegisterTx(reg, report)
	return reg
}

// report covers the day before its tick, however late it runs. Its row and its
// email commit with the job, so there is exactly one of each.
func report(ctx context.Context, tx pgx.Tx, job *queue.Job[nightlyReport]) error {
	day := job.Tick.AddDate(0, 0, -1)
	var cents int64
	err := tx.QueryRow(ctx, `
		insert into shop_reports select $1, coalesce(sum(cents), 0) from shop_orders where at >= $1 and at < $2 and not refunded
		returning cents`, day, job.Tick).Scan(&cents)
	if err != nil {
		return err
	}
	_, err = queue.Insert(ctx, tx, email{"owner@example.com", fmt.Sprintf("Sales on %s: %d cents", day.Format(time.DateOnly), cents)})
	return err
}
