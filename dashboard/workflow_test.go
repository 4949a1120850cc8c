package dashboard_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

type order struct{ Number int }

func (order) Kind() string { return "order" }

func fulfil(ctx context.Context, _ *queue.Job[order]) error {
	if _, err := queue.Step(ctx, "charge", func(context.Context) (string, error) { return "ch_81", nil }); err != nil {
		return err
	}
	_, err := queue.Await[string](ctx, "paid:81", 48*time.Hour)
	return err
}

func TestAFanInShowsProgressAndWhatHoldsItUp(t *testing.T) {
	s := newSite(t)
	ids := []int64{s.insert(email{Fail: "no"}), s.insert(email{}, queue.Delay(time.Hour))}
	rest, err := queue.InsertMany(t.Context(), s.db, make([]email, 58))
	require.NoError(t, err)
	summary := s.insert(email{}, queue.After(append(ids, queue.IDs(rest)...)...))
	s.insert(email{}, queue.After(summary))
	s.work()

	p := s.get(fmt.Sprint("?page=job&id=", summary))
	assert.Contains(t, p.text(), "Waits for 58 of 60 completed, 1 failed email #1 Failed email #2 Scheduled email #60 Completed")
	assert.Contains(t, p.text(), "Followed by email #62 Blocked")
	assert.Equal(t, 8, strings.Count(string(p), `class="node`))
	assert.Contains(t, s.follow(p, "See all 60").text(), "60 jobs")
	assert.Equal(t, "61", s.get("?page=jobs&dependants-of=1").listed())
	assert.Equal(t, "62 61", s.get("?page=jobs&state=blocked").listed())
}

func TestStepsShowTheirResultsAndTheirWait(t *testing.T) {
	s := newSite(t)
	reg := queue.NewRegistry()
	queue.Register(reg, fulfil)
	work := func() string {
		queuetest.WorkAll(t, s.db, reg, queue.Config{Logger: slog.New(slog.DiscardHandler)})
		return s.get("?page=job&id=1").text()
	}
	s.insert(order{81})
	assert.Regexp(t, `charge Done began .* took .* "ch_81" .* Waiting .* Waiting for the signal "paid:81" until \d{4}-.* in 1d 23h`, work())
	require.NoError(t, queue.Signal(t.Context(), s.db, "paid:81", "by card"))
	assert.Contains(t, work(), `Received the signal "paid:81" "by card"`)
}

func TestSubscriptionsAndSQLWorkers(t *testing.T) {
	s := newSite(t)
	require.NoError(t, queue.Subscribe(t.Context(), s.db, "order", "audit", queue.OnQueue("events")))
	for n := range 3 {
		_, err := queue.Publish(t.Context(), s.db, order{n})
		require.NoError(t, err)
	}
	s.exec(`set local application_name = 'audit.py'; select queue.dequeue('events', 1)`)

	p := s.get("?page=subscriptions")
	assert.Contains(t, p.text(), "audit order events 2")
	assert.Equal(t, "3 2 1", s.follow(p, "audit").listed())
	assert.Regexp(t, `SQL workers .*audit\.py\S* events Any`, s.get("?page=pools").text())
}
