package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/queue/queue"
)

// The demo's jobs are an online shop's. Its handlers only pass time, and fail now and then.
type (
	sendEmail struct {
		To       string `json:"to"`
		Template string `json:"template"`
	}
	deliverWebhook struct {
		URL   string `json:"url"`
		Event string `json:"event"`
	}
	resizeImage struct {
		Path   string `json:"path"`
		Widths []int  `json:"widths"`
	}
	chargeCard struct {
		Invoice string `json:"invoice"`
		Cents   int    `json:"cents"`
	}
	exportOrders struct {
		Rows int `json:"rows"`
	}
	reindexCatalog struct{}
	purgeSessions  struct{}
)

func (sendEmail) Kind() string      { return "send_email" }
func (deliverWebhook) Kind() string { return "deliver_webhook" }
func (resizeImage) Kind() string    { return "resize_image" }
func (chargeCard) Kind() string     { return "charge_card" }
func (exportOrders) Kind() string   { return "export_orders" }
func (reindexCatalog) Kind() string { return "reindex_catalog" }
func (purgeSessions) Kind() string  { return "purge_sessions" }

func (sendEmail) Options() []queue.InsertOption      { return on("mail", 5) }
func (deliverWebhook) Options() []queue.InsertOption { return on("webhooks", 6) }
func (resizeImage) Options() []queue.InsertOption    { return on("media", 2) }
func (chargeCard) Options() []queue.InsertOption     { return on("billing", 3) }

func on(name string, attempts int) []queue.InsertOption {
	return []queue.InsertOption{queue.OnQueue(name), queue.MaxAttempts(attempts)}
}

func shopHandlers() *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[sendEmail]) error {
		switch {
		case chance(1):
			return queue.Permanent(fmt.Errorf("smtp: 550 mailbox %s unavailable", job.Payload.To))
		case chance(5):
			return errors.New("smtp: 451 temporary local problem")
		}
		return errors.Join(toil(ctx, 300*time.Millisecond), job.SetResult(map[string]string{"message_id": fmt.Sprintf("<%d@shop.example>", job.ID)}))
	})
	queue.Register(reg, func(ctx context.Context, job *queue.Job[deliverWebhook]) error {
		switch {
		case job.Group == "umbrella" && chance(80):
			return fmt.Errorf("POST %s: 503 Service Unavailable", job.Payload.URL)
		case chance(3):
			return queue.RetryAfter(errors.New("429 Too Many Requests"), 20*time.Second)
		}
		return toil(ctx, 500*time.Millisecond)
	})
	queue.Register(reg, func(ctx context.Context, job *queue.Job[resizeImage]) error {
		if len(job.Payload.Widths) == 0 {
			panic("no widths to resize to") // so that some errors have a stack
		}
		return toil(ctx, 1500*time.Millisecond)
	})
	queue.Register(reg, func(ctx context.Context, job *queue.Job[chargeCard]) error {
		switch {
		case job.Payload.Cents == 0:
			return queue.Permanent(errors.New("payment gateway: the amount must be positive"))
		case chance(10):
			return queue.Snooze(5 * time.Second)
		}
		return toil(ctx, 600*time.Millisecond)
	})
	queue.Register(reg, func(ctx context.Context, job *queue.Job[exportOrders]) error {
		for done := 0; done < job.Payload.Rows; done += 1000 {
			if err := errors.Join(job.SetProgress(ctx, map[string]int{"done": done, "total": job.Payload.Rows}), toil(ctx, time.Second)); err != nil {
				return err
			}
		}
		return job.SetResult(map[string]string{"file": fmt.Sprintf("exports/orders-%d.csv", job.ID)})
	})
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[reindexCatalog]) error { return toil(ctx, 3*time.Second) })
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[purgeSessions]) error { return toil(ctx, time.Second) })
	registerWorkflows(reg)
	return reg
}

func chance(percent int) bool { return rand.N(100) < percent }

// toil passes about the given time.
func toil(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d/2 + rand.N(d)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
