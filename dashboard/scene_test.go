//go:build faults

package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

type transcode struct {
	Video   string
	Formats []string
}

func (transcode) Kind() string { return "transcode_video" }

type webhook struct{ URL, Event string }

func (webhook) Kind() string { return "deliver_webhook" }

// stage sets a scene with something on every page, and returns the ids of a failed job and a waiting one.
func (s *site) stage() (failed, waiting int64) {
	ctx := s.Context()
	require.NoError(s, errors.Join(
		queue.SetLimits(ctx, s.db, "media", queue.Limits{Concurrency: 8}),
		queue.SetLimits(ctx, s.db, "webhooks", queue.Limits{Ordered: true, Rate: queue.Rate{Jobs: 100, Per: time.Second}}),
		queue.SetSchedule(ctx, s.db, queue.Schedule{Name: "weekly-digest", Cron: "0 7 * * MON", Payload: email{To: "all"}}),
	))
	for i := range 240 {
		job := email{To: fmt.Sprintf("customer%d@example.com", 4100+i)}
		if i%20 == 0 {
			job.Fail = fmt.Sprintf("smtp: mailbox %s unavailable", job.To)
		}
		s.insert(job, queue.OnQueue("mail"), queue.Tag(fmt.Sprint("customer:", 4100+i)))
		s.insert(job, queue.Delay(time.Duration(1+i)*time.Hour))
	}
	for i := range 45 {
		waiting = s.insert(transcode{fmt.Sprintf("uploads/%d.mov", 7300+i), []string{"720p", "1080p"}},
			queue.OnQueue("media"), queue.RunAt(time.Now().Add(time.Duration(i-200)*time.Second)))
		s.insert(webhook{"https://shop.example/hooks", "order.paid"}, queue.OnQueue("webhooks"), queue.Group(fmt.Sprint("shop-", i%43)))
	}
	s.insert(email{To: "grace@example.com"})
	failed = s.insert(email{To: "ada@example.com", Fail: "panic"}, queue.MaxAttempts(2), queue.OnQueue("mail"))

	reg := registry()
	queue.Register(reg, fulfil)
	queue.Register(reg, func(ctx context.Context, _ *queue.Job[transcode]) error { <-ctx.Done(); return ctx.Err() })
	queue.Register(reg, func(_ context.Context, job *queue.Job[webhook]) error {
		switch {
		case job.Group == "shop-1":
			return queue.Permanent(errors.New(`Post "https://shop.example/hooks": 410 Gone`))
		case len(job.Group) == len("shop-2") && job.Group != "shop-0":
			return queue.RetryAfter(errors.New(`Post "https://shop.example/hooks": context deadline exceeded`), time.Hour)
		}
		return nil
	})
	s.runPool(reg, queue.Config{Queues: map[string]int{"default": 20, "mail": 10, "webhooks": 30}})
	s.runPool(reg, queue.Config{Queues: map[string]int{"media": 12}})
	require.Eventually(s, func() bool {
		n, err := queue.Count(ctx, s.db, queue.Filter{States: []queue.State{queue.StateReady}})
		return err == nil && n == 38 && s.state(failed) == queue.StateFailed
	}, patience, 50*time.Millisecond)

	s.exec(`insert into queue.tally (minute, queue, writer, kind, waited, ran, completed, errored)
		select date_trunc('minute', now()) - n * interval '1 minute', name, 0, kind,
		       array_fill(0, array[waited]) || array[size / 2, size / 3, size / 6], array_fill(0, array[ran]) || array[size / 4, size / 2, size / 4],
		       size * (1 + 0.3 * sin(n / 7.0 + size) + 0.15 * random()),
		       size * random() * 0.006 + case when name = 'webhooks' then 70 * exp(-least((n - 19) ^ 2 / 22, 50)) else 0 end
		from generate_series(0, 65) n, (values
			('default', 'order', 420, 3, 5), ('mail', 'email', 900, 4, 8), ('media', 'transcode_video', 35, 16, 13), ('webhooks', 'deliver_webhook', 610, 6, 7)
		) q(name, kind, size, waited, ran)`)
	if *screenshots != "" { // a history to go with those charts, which no assertion needs
		s.exec(`with j as (
				insert into queue.job (created_at, max_attempts, priority, queue, kind, payload)
				select now(), 25, 0, queue, 'email', '{}' from queue.tally, generate_series(1, completed) where writer = 0 order by minute
				returning id, queue)
			insert into queue.done (id, run_at, started_at, finished_at, attempt, cancelled, queue) select id, now(), now(), now(), 1, false, queue from j`)
	}
	s.exec(`update queue.lease set process = case when queues ? 'media' then 'media-7c9d4:1' else 'worker-5f8b2:1' end`)
	return failed, waiting
}

// stageWorkflows adds to the scene, and returns the ids of a job that waits for many and of one that waits for a signal.
func (s *site) stageWorkflows() (summary, suspended int64) {
	ctx := s.Context()
	rows, err := queue.InsertMany(ctx, s.db, make([]email, 198), queue.OnQueue("mail"))
	require.NoError(s, err)
	ids := append(queue.IDs(rows), s.insert(email{Fail: "template not found"}), s.insert(email{}, queue.Delay(time.Hour)))
	summary = s.insert(order{80}, queue.AfterEnd(ids...), queue.Tag("import:7"))
	s.insert(email{To: "ada@example.com"}, queue.After(summary))
	suspended = s.insert(order{81}, queue.Tag("order:81", "customer:4100"))

	require.NoError(s, queue.Subscribe(ctx, s.db, "order", "fraud-check", queue.OnQueue("events")))
	_, err = queue.Publish(ctx, s.db, order{81})
	require.NoError(s, err)
	s.exec(`set local application_name = 'fraud_check.py'; select queue.complete(receipt) from queue.dequeue('events')`)
	_, err = queue.RunSchedule(ctx, s.db, "weekly-digest")
	require.NoError(s, err)
	require.Eventually(s, func() bool { return s.state(suspended) == queue.StateBlocked }, patience, 50*time.Millisecond)
	return summary, suspended
}
