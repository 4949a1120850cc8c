package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

// tenants repeats the one that is busier than the rest.
var tenants = []string{"acme", "acme", "acme", "acme", "globex", "initech", "hooli", "umbrella"}

// openShop sets limits, and leaves a backlog and a few faults for doctor to find.
func openShop(ctx context.Context, db queue.DB) error {
	jobs := []queue.Payload{
		queue.With(exportOrders{Rows: 90_000}, queue.Group("acme")),
		resizeImage{Path: "uploads/empty.png"},
		// It fails for good, and so holds the next of its ordered group.
		queue.With(chargeCard{Invoice: "INV-1001"}, queue.Group("wonka")),
		queue.With(chargeCard{Invoice: "INV-1002", Cents: 4900}, queue.Group("wonka")),
		// No pool handles this kind, and none works that queue.
		queue.Raw("sync_crm", []byte(`{"contact":812}`)),
		queue.With(exportOrders{Rows: 5000}, queue.OnQueue("archive")),
	}
	for i := range 25 {
		jobs = append(jobs,
			queue.With(sendEmail{To: address(), Template: "spring_sale"}, queue.OnQueue("newsletter")),
			queue.With(sendEmail{To: address(), Template: "review_request"}, queue.Delay(time.Duration(i+1)*time.Hour)))
	}
	for range 150 {
		jobs = append(jobs, customerJob())
	}
	_, err := queue.InsertMany(ctx, db, jobs)
	return errors.Join(err, startImport(ctx, db),
		queue.Subscribe(ctx, db, orderPlaced{}.Kind(), "fraud-check", queue.OnQueue("fraud")),
		queue.Subscribe(ctx, db, orderPlaced{}.Kind(), "warehouse"), // which no pool works
		queue.Pause(ctx, db, "newsletter"),
		queue.SetLimits(ctx, db, "mail", queue.Limits{Rate: queue.Rate{Jobs: 10, Per: time.Second}}),
		queue.SetLimits(ctx, db, "webhooks", queue.Limits{GroupConcurrency: 2}),
		queue.SetGroupLimits(ctx, db, "webhooks", "acme", queue.GroupLimits{Concurrency: 4, Weight: 2}),
		queue.SetLimits(ctx, db, "media", queue.Limits{Concurrency: 4}),
		queue.SetLimits(ctx, db, "billing", queue.Limits{Ordered: true}))
}

// runShop works jobs with two pools and a SQL worker, and keeps more coming, until ctx ends.
func runShop(ctx context.Context, db *pgxpool.Pool) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, config := range []queue.Config{
		{Queues: map[string]int{"default": 5, "mail": 8, "newsletter": 2, "billing": 4}, Schedules: []queue.Schedule{
			{Name: "reindex", Cron: "@every 30s", Payload: reindexCatalog{}},
			{Name: "orders-export", Cron: "*/2 * * * *", Payload: exportOrders{Rows: 45_000}},
			{Name: "nightly-purge", Cron: "30 2 * * *", Payload: purgeSessions{}},
		}},
		{Queues: map[string]int{"webhooks": 12, "media": 8, "imports": 3}},
	} {
		config.ShutdownGrace, config.Retention = time.Second, time.Hour
		config.Logger = slog.New(slog.DiscardHandler) // the failures are meant, and the dashboard shows them
		g.Go(func() error {
			pool, err := queue.NewPool(db, shopHandlers(), config)
			if err != nil {
				return err
			}
			return pool.Run(ctx)
		})
	}
	g.Go(func() error { return sendCustomers(ctx, db) })
	g.Go(func() error { return sendOrders(ctx, db) })
	g.Go(func() error { return workInSQL(ctx, db) })
	return g.Wait()
}

// sendCustomers inserts some 10 jobs a second, in waves that give the charts a shape.
func sendCustomers(ctx context.Context, db queue.DB) error {
	for began := time.Now(); toil(ctx, 500*time.Millisecond) == nil; {
		jobs := make([]queue.Payload, int(5.5+4*math.Sin(time.Since(began).Minutes())))
		for i := range jobs {
			jobs[i] = customerJob()
		}
		request := queue.WithMetadata(ctx, "request_id", fmt.Sprintf("%08x", rand.Uint32()))
		if _, err := queue.InsertMany(request, db, jobs); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func customerJob() queue.Payload {
	tenant := pick(tenants...)
	var job queue.Payload
	switch n := rand.N(100); {
	case n < 5:
		job = queue.With(sendEmail{To: address(), Template: "password_reset"}, queue.Priority(3))
	case n < 40:
		job = sendEmail{To: address(), Template: pick("welcome", "receipt", "shipped")}
	case n < 80:
		job = deliverWebhook{URL: "https://" + tenant + ".example/hooks", Event: pick("order.created", "order.paid", "order.shipped")}
	case n < 92:
		job = resizeImage{Path: fmt.Sprintf("uploads/%s/%06x.jpg", tenant, rand.N(1<<24)), Widths: []int{320, 1280}}
	default:
		job = chargeCard{Invoice: fmt.Sprintf("INV-%d", 2000+rand.N(8000)), Cents: 500 + rand.N(20_000)}
	}
	return queue.With(job, queue.Group(tenant), queue.Tag(fmt.Sprint("customer:", 1+rand.N(40))))
}

func address() string {
	return pick("ada", "alan", "barbara", "edsger", "grace", "ken") + "@example.com"
}

func pick(from ...string) string { return from[rand.N(len(from))] }
