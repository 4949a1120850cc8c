package dashboard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
	"github.com/queue/queue/queuetest"
)

func TestEmptyPagesSayWhatComesNext(t *testing.T) {
	s := newSite(t)
	for query, want := range map[string]string{
		"":                    "queue.Insert",
		"?page=jobs":          "No jobs yet",
		"?page=jobs&kind=x":   "No jobs match",
		"?page=failures":      "No failures",
		"?page=pools":         "No pool is running",
		"?page=subscriptions": "No subscriptions",
		"?page=schedules":     "Config.Schedules",
	} {
		assert.Contains(t, s.get(query).text(), want)
	}
}

func TestOverview(t *testing.T) {
	s := newSite(t)
	s.insert(email{})
	s.insert(email{}, queue.OnQueue("other"))
	s.insert(email{Fail: "no"})
	s.work()
	assert.Contains(t, s.get("").text(), "Nothing is holding jobs back")

	s.insert(email{}, queue.RunAt(time.Now().Add(-49*time.Hour-30*time.Minute)))
	require.NoError(t, queue.SetLimits(t.Context(), s.db, "default", queue.Limits{Concurrency: 4, GroupRate: queue.Rate{Jobs: 5, Per: time.Minute}}))
	s = s.with(allow(dashboard.Steer))
	p := s.get("")
	assert.Contains(t, p.text(), `No live pool works queue "default", and 1 job is ready. Start a pool`)
	assert.Contains(t, p.text(), "default 4 at once · 5 per 1m per group 1 0 0 0 0 1 1 0 2d 1h 0 Limits… Pause…")
	assert.NotRegexp(t, "~|an estimate", p.text())
	assert.Contains(t, p, "Completed: 2 in the last 1 hour")
	assert.Contains(t, p, "Failed attempts: 1 in the last 1 hour")
	assert.Contains(t, s.get("?span=24h&queue=other"), "Completed: 1 in the last 24 hours")
}

func TestJobsAreFilteredAndPaged(t *testing.T) {
	s := newSite(t)
	_, err := queue.InsertMany(t.Context(), s.db, make([]email, 60))
	require.NoError(t, err)
	s.insert(email{}, queue.OnQueue("other"), queue.Group("g"), queue.Delay(time.Hour))
	s.insert(queue.Raw("sms", []byte(`{"nul":"\u0000"}`)))
	rows := func(p page) int { return strings.Count(string(p), `scope="row"`) }

	first := s.get("?page=jobs&kind=email&state=ready")
	assert.Equal(t, 50, rows(first))
	last := s.follow(first, "Older")
	assert.Equal(t, 10, rows(last))
	assert.NotContains(t, last.text(), "Older")
	for query, want := range map[string]string{"queue=other": "#61", "group=g": "#61", "state=scheduled": "#61", "kind=sms": `#62 Ready default {"nul":"\u0000"}`} {
		p := s.get("?page=jobs&" + query)
		assert.Equal(t, 1, rows(p), query)
		assert.Contains(t, p.text(), want)
	}
}

func TestJobPage(t *testing.T) {
	s := newSite(t)
	done, panicked := s.insert(email{To: "ada"}), s.insert(email{Fail: "panic"}, queue.MaxAttempts(1))
	queuetest.WorkAllExpectingPanic(t, s.db, registry())
	open := func(id int64) page { return s.get(fmt.Sprint("?page=job&id=", id)) }

	for _, want := range []string{`"To": "ada"`, `Progress Download "half of ada"`, `Result Download "sent to ada"`, "Attempts 1 of 25"} {
		assert.Contains(t, open(done).text(), want)
	}
	assert.Regexp(t, `Attempt 1 .*nil template Stack trace .*handleEmail`, open(panicked).text())
	assert.NotContains(t, open(panicked).text(), "Why it is waiting")

	require.NoError(t, queue.Pause(t.Context(), s.db, "default"))
	assert.Regexp(t, `Why it is waiting No live pool .* is paused. Resume it`, open(s.insert(email{})).text())

	large := open(s.insert(email{To: strings.Repeat("é", 1<<20)}))
	assert.Less(t, len(large), 100<<10)
	assert.Contains(t, large, "data-refresh")
	assert.Contains(t, large, "(2,097,152 bytes),\n  &#34;Fail&#34;: ", "it is indented, and the field after the long one shows")
	assert.Greater(t, len(s.follow(large, "Download")), 2<<20)
}

func TestPoolsAndSchedules(t *testing.T) {
	s := newSite(t)
	require.NoError(t, queue.SetSchedule(t.Context(), s.db, queue.Schedule{Name: "digest", Cron: "0 0 29 2 *", Payload: email{}}))
	s.runPool(registry(), queue.Config{Queues: map[string]int{"default": 3, "mail": 4}})
	assert.Contains(t, s.get("?page=pools").text(), "0 / 7 default × 3 mail × 4 email")
	assert.Regexp(t, `digest Set at run time 0 0 29 2 \* UTC email default – in .* \d{4}-02-29 00:00:00 UTC`, s.get("?page=schedules").text())
}

func TestTimingsAreShownByQueueAndKind(t *testing.T) {
	s := newSite(t)
	for range 3 {
		s.insert(email{}, queue.OnQueue("mail"), queue.RunAt(time.Now().Add(-90*time.Second)))
	}
	s.insert(email{Fail: "no"})
	s.work()
	assert.Regexp(t, `Waiting and running times .* default 1 .* 100% mail 3 [1-4]m .* 0% Kind .* email 4 .* 25%`, s.get("").text())
	assert.Regexp(t, `over 6 hours, in mail .* mail 3 .* Kind .* email 3 `, s.get("?queue=mail&span=6h").text())
}

func TestFoldedFindingsSayThatTheyAreUrgent(t *testing.T) {
	s := newSite(t)
	for i := range 5 {
		s.insert(email{}, queue.OnQueue(fmt.Sprint("q", i)))
	}
	assert.Contains(t, s.get("").text(), "2 more findings 2 urgent")
}
