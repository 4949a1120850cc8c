package dashboard_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

func TestOneJobIsSteeredAfterConfirmation(t *testing.T) {
	var log bytes.Buffer
	config := allow(dashboard.Steer)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := newSite(t).with(config)
	id := s.insert(email{})

	p := s.get("?page=job&id=1")
	assert.NotContains(t, p.text(), "Retry…", "it is ready already")
	for _, step := range []struct {
		button, notice string
		state          queue.State
	}{{"Cancel", "Cancelled job 1.", "cancelled"}, {"Retry", "Retried job 1.", "ready"}, {"Delete", "Deleted job 1.", "gone"}} {
		question := s.follow(p, step.button+"…")
		assert.Contains(t, question.text(), step.button+" job 1?")
		p = s.submit(question)
		assert.Contains(t, p.text(), step.notice)
		assert.Equal(t, step.state, s.state(id))
	}
	assert.Contains(t, log.String(), `msg="dashboard: delete" ids=[1] jobs=1`)
}

func TestAFilterIsSteeredAsItWasConfirmed(t *testing.T) {
	s := newSite(t)
	done := s.insert(email{}, queue.OnQueue("mail"))
	s.work()
	a, b, other := s.insert(email{}, queue.OnQueue("mail")), s.insert(email{}, queue.OnQueue("mail")), s.insert(email{})
	assert.NotContains(t, s.get("?page=jobs").text(), "all…", "there is no filter")

	question := s.follow(s.get("?page=jobs&queue=mail"), "Cancel all…")
	assert.Contains(t, question.text(), "Cancel 2 jobs?")
	late := s.insert(email{}, queue.OnQueue("mail"))
	after := s.submit(question)
	assert.Contains(t, after.text(), "Cancelled 2 jobs.")
	assert.Contains(t, after.text(), "Cancelled 2 Text", "the counts are read again")
	assert.Equal(t, []queue.State{"completed", "cancelled", "cancelled", "ready", "ready"},
		[]queue.State{s.state(done), s.state(a), s.state(b), s.state(other), s.state(late)})

	assert.Contains(t, s.submit(s.follow(s.get("?page=jobs&state=cancelled"), "Delete all…")).text(), "Deleted 2 jobs.")
	assert.Contains(t, s.get("?page=confirm&action=delete&state=cancelled").text(), "Nothing to delete")
}

func TestAFailureGroupIsRetriedExactly(t *testing.T) {
	s := newSite(t)
	const message = "smtp: 100% full\n\t& closed"
	a, b, other := s.insert(email{Fail: message}), s.insert(email{Fail: message}), s.insert(email{Fail: message + "!"})
	s.work()
	late := s.insert(email{Fail: message})

	failures := s.get("?page=failures")
	assert.Contains(t, failures.text(), "email smtp: 100% full & closed Failed 2")
	assert.NotContains(t, s.follow(failures, "email").text(), "closed!")
	question := s.follow(failures, "Retry…")
	assert.Contains(t, question.text(), "Retry 2 jobs?")
	s.work()
	assert.Regexp(t, `Retried 2 jobs\. \(State: Failed; .* kind: email; error: smtp.* Dismiss Failures`, s.submit(question).text())
	assert.Equal(t, []queue.State{"ready", "ready", "failed", "failed"}, []queue.State{s.state(a), s.state(b), s.state(other), s.state(late)})
}

func TestPauseAndResume(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{}, queue.OnQueue("a b/c"))
	paused := s.submit(s.follow(s.get(""), "Pause…"))
	assert.Contains(t, paused.text(), "You paused queue “a b/c” at ")
	assert.Contains(t, paused.text(), `Queue "a b/c" is paused.`)
	assert.NotContains(t, s.submit(s.follow(paused, "Resume…")).text(), "paused")
	s.work()
	assert.Equal(t, queue.StateCompleted, s.state(id))
}

func TestRetryWithoutAStateLeavesScheduledJobs(t *testing.T) {
	s := newSite(t)
	failed, later := s.insert(email{Fail: "boom"}), s.insert(email{}, queue.Delay(time.Hour))
	s.work()
	question := s.follow(s.get("?page=jobs&queue=default"), "Retry all…")
	assert.Contains(t, question.text(), "Failed only")
	s.submit(question)
	assert.Equal(t, []queue.State{"ready", "scheduled"}, []queue.State{s.state(failed), s.state(later)})
}

func TestABlankValueWidensNoChange(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{})
	for _, filter := range []string{
		"state=ready&kind=", "state=ready&queue=", "state=ready&group=", "queue=default&state=", "state=ready&id=", "state=ready&tag=", "state=ready&text=", "state=ready&schedule=",
		"state=ready&since=", "state=ready&dependants-of=",
	} {
		assert.Equal(t, http.StatusBadRequest, s.send(http.MethodGet, "?page=confirm&action=delete&"+filter).Code, filter)
		assert.Equal(t, http.StatusBadRequest, s.send(http.MethodPost, "?action=delete&asked=2100-01-01T00:00:00Z&"+filter).Code, filter)
	}
	assert.Equal(t, queue.StateReady, s.state(id))

	// The filter form sends its blank fields, and the page that it leads to can still act.
	question := s.follow(s.get("?page=jobs&queue=default&kind=&group="), "Delete all…")
	assert.Contains(t, s.submit(question).text(), "Deleted 1 job.")
}

func TestAJobThatEntersTheStateAfterTheCountIsSpared(t *testing.T) {
	s := newSite(t)
	counted, moved, late := s.insert(email{}, queue.OnQueue("a")), s.insert(email{}, queue.OnQueue("b")), s.insert(email{}, queue.OnQueue("c"))
	s.exec(`select queue.dequeue('a'), queue.dequeue('b')`)
	question := s.follow(s.get("?page=jobs&state=running"), "Cancel all…")
	assert.Contains(t, question.text(), "Cancel 2 jobs?")
	assert.Contains(t, question.text(), "State Running Queue All queues Kind All kinds")
	require.NoError(t, queue.Cancel(t.Context(), s.db, moved))
	s.exec(`select queue.dequeue('c')`)

	after := s.submit(question)
	assert.Contains(t, after.text(), "Told 1 running job to stop.")
	assert.Contains(t, after.text(), "Left 1 job alone that had changed or gone since the count.")
	assert.NotContains(t, after.text(), "Cancelled 1 job")
	assert.Contains(t, after, "notice partial")
	for id, want := range map[int64]bool{counted: true, late: false} {
		job, err := queue.Get(t.Context(), s.db, id)
		require.NoError(t, err)
		assert.Equal(t, want, job.CancelRequested)
	}
}

func TestAJobCommittedAfterTheCountStopsTheChange(t *testing.T) {
	s := newSite(t)
	counted := s.insert(email{})
	tx, err := s.db.Begin(t.Context())
	require.NoError(t, err)
	late, err := queue.Insert(t.Context(), tx, email{})
	require.NoError(t, err)
	question := s.get("?page=confirm&action=delete&kind=email")
	require.NoError(t, tx.Commit(t.Context()))

	w := s.post(question, nil)
	assert.Equal(t, http.StatusConflict, w.Code)
	assert.Contains(t, w.Body.String(), "nothing was changed")
	assert.Equal(t, []queue.State{"ready", "ready"}, []queue.State{s.state(counted), s.state(late.ID)})
}

func TestARetrySaysWhichJobsHadTwins(t *testing.T) {
	s := newSite(t)
	twinned := s.insert(email{Fail: "no"}, queue.Unique("a"))
	s.insert(email{Fail: "no"}, queue.Unique("b"))
	s.work()
	s.insert(email{}, queue.Unique("a"))
	after := s.submit(s.get("?page=confirm&action=retry&state=failed"))
	assert.Contains(t, after.text(), "Retried 1 job. Left 1 job alone, because a newer job has the same unique key.")
	assert.Contains(t, after, "notice partial")
	assert.Contains(t, s.send(http.MethodPost, fmt.Sprint("?action=retry&id=", twinned)).Body.String(), "Job 1 was not retried, because a newer job")
}

func TestAnAddressCannotForgeOrRepeatANotice(t *testing.T) {
	s := newSite(t)
	s.insert(email{})
	w := s.send(http.MethodPost, "?action=delete&id=1")
	for _, query := range []string{"?done=delete&n=500", "?notice=Deleted", w.Header().Get("Location")} {
		assert.NotContains(t, s.get(query), "Deleted", query)
	}
}

func TestTickedJobsAreChangedAndNoOthers(t *testing.T) {
	s := newSite(t)
	done := s.insert(email{})
	s.work()
	a, b, unticked := s.insert(email{}), s.insert(email{}), s.insert(email{})
	question := s.get("?page=confirm&action=cancel&id=1&id=2&id=3&back=" + url.QueryEscape("page=jobs&kind=email"))
	assert.Regexp(t, `Cancel 2 jobs\? .* email #2 in default Ready email #3 in default Ready This cannot apply to 1 of the 3`, question.text())
	require.NoError(t, queue.Delete(t.Context(), s.db, b))

	after := s.submit(question)
	assert.Contains(t, after.text(), "Cancelled 1 job. Job 3 was not cancelled, because it no longer exists.")
	assert.Contains(t, after, `name="kind" value="email"`, "the filter is kept")
	assert.Equal(t, []queue.State{"completed", "cancelled", "ready"}, []queue.State{s.state(done), s.state(a), s.state(unticked)})
}

func TestErrorsThatDifferInAnIDAreRetriedAsOne(t *testing.T) {
	var log bytes.Buffer
	config := allow(dashboard.Steer)
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := newSite(t).with(config)
	for i := range 5 {
		s.insert(email{Fail: fmt.Sprint("timeout in request ", 7000+i)})
	}
	s.work()
	failures := s.get("?page=failures")
	assert.Regexp(t, `timeout in request <\*> What varies timeout in request 700\d .* Failed 5`, failures.text())
	assert.Contains(t, s.submit(s.follow(failures, "Retry…")).text(), "Retried 5 jobs.")
	assert.Contains(t, log.String(), `filter.kind=email filter.error="timeout in request <*>"`)
}

func TestAScheduledJobIsRunNow(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{}, queue.Delay(time.Hour))
	assert.Contains(t, s.get("?page=jobs&state=scheduled").text(), "Run all now…")
	question := s.follow(s.get("?page=job&id=1"), "Run now…")
	assert.Contains(t, question.text(), "Run job 1 now?")
	s.submit(question)
	assert.Equal(t, queue.StateReady, s.state(id))
}

func TestOnlyTheEditedLimitsAreWritten(t *testing.T) {
	s := newSite(t)
	rate := queue.Rate{Jobs: 100, Per: time.Minute}
	require.NoError(t, queue.SetLimits(t.Context(), s.db, "mail", queue.Limits{Concurrency: 5, GroupConcurrency: 1, Rate: rate}))
	form := s.follow(s.get("?span=6h"), "Limits…")
	assert.Contains(t, form, `name="rate" value="100/1m"`)
	require.NoError(t, queue.SetLimits(t.Context(), s.db, "mail", queue.Limits{Concurrency: 9, GroupConcurrency: 1, Rate: rate}))

	for _, bad := range []url.Values{{"rate": {"10"}}, {"concurrency": {"-1"}}, {"concurrency": {"9999999999"}}} {
		assert.Equal(t, http.StatusBadRequest, s.post(form, bad).Code, bad)
	}
	w := s.post(form, url.Values{"concurrency": {"5"}, "group-concurrency": {""}, "rate": {"100/1m"}, "group-rate": {" 2/s "}, "ordered": {"on"}})
	assert.Contains(t, w.Header().Get("Location"), "span=6h")
	limits, err := queue.GetLimits(t.Context(), s.db, "mail")
	require.NoError(t, err)
	assert.Equal(t, queue.Limits{Concurrency: 9, Rate: rate, GroupRate: queue.Rate{Jobs: 2, Per: time.Second}, Ordered: true}, limits)
}

func TestAGroupsOwnLimitsAreSetShownAndRemoved(t *testing.T) {
	s := newSite(t)
	s.insert(email{})
	queueForm := func() page { return s.follow(s.get(""), "Limits…") }
	stored := func() map[string]queue.GroupLimits {
		groups, err := queue.GetGroupLimits(t.Context(), s.db, "default")
		require.NoError(t, err)
		return groups
	}

	form := s.follow(queueForm(), "Give a group limits")
	for _, bad := range []url.Values{{"weight": {"2"}}, {"group": {"acme"}, "weight": {"1001"}}, {"group": {"acme"}, "rate": {"10"}}} {
		assert.Equal(t, http.StatusBadRequest, s.post(form, bad).Code, bad)
	}
	assert.Equal(t, http.StatusForbidden, s.with(allow(dashboard.View)).post(form, url.Values{"group": {"acme"}, "weight": {"3"}}).Code)
	assert.Empty(t, stored())
	s.post(form, url.Values{"group": {" acme "}, "concurrency": {"5"}, "weight": {"3"}})
	assert.Contains(t, queueForm().text(), "acme 5 at once, weight 3")

	form = s.follow(queueForm(), "acme")
	require.NoError(t, queue.SetGroupLimits(t.Context(), s.db, "default", "acme", queue.GroupLimits{Concurrency: 9, Weight: 3}))
	s.post(form, url.Values{"concurrency": {"5"}, "rate": {"2/s"}})
	assert.Equal(t, map[string]queue.GroupLimits{"acme": {Concurrency: 9, Rate: queue.Rate{Jobs: 2, Per: time.Second}}}, stored())
	s.post(s.follow(queueForm(), "acme"), nil)
	assert.Empty(t, stored())
}

func TestAScheduleIsRunNowAndShowsHowItsJobEnded(t *testing.T) {
	s := newSite(t)
	s.insert(email{})
	require.NoError(t, queue.SetSchedule(t.Context(), s.db, queue.Schedule{Name: "digest", Cron: "0 0 29 2 *", Payload: email{Fail: "no"}}))
	assert.Contains(t, s.submit(s.follow(s.get("?page=schedules"), "Run now…")).text(), "Inserted job 2 for schedule “digest”.")
	s.work()
	schedules := s.with(allow(dashboard.Steer)).get("?page=schedules")
	assert.Contains(t, schedules.text(), "Failed #2")
	assert.Equal(t, "2", s.follow(schedules, "digest").listed())
	assert.Equal(t, http.StatusNotFound, s.send(http.MethodPost, "?action=run&schedule=gone").Code)
}
