package dashboard_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
	}{{"Cancel", "Cancelled 1 job.", "cancelled"}, {"Retry", "Retried 1 job.", "ready"}, {"Delete", "Deleted 1 job.", "gone"}} {
		question := s.follow(p, step.button+"…")
		assert.Contains(t, question.text(), step.button+" job 1?")
		p = s.submit(question)
		assert.Contains(t, p.text(), step.notice)
		assert.Equal(t, step.state, s.state(id))
	}
	assert.Contains(t, log.String(), `msg="dashboard: delete" job=1`)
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
	assert.Contains(t, after.text(), "Cancelled 2 Queue", "the counts are read again")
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
	assert.Contains(t, s.submit(question).text(), "Retried 2 jobs. Failures")
	assert.Equal(t, []queue.State{"ready", "ready", "failed", "failed"}, []queue.State{s.state(a), s.state(b), s.state(other), s.state(late)})
}

func TestPauseAndResume(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{}, queue.OnQueue("a b/c"))
	paused := s.submit(s.get(""))
	assert.Contains(t, paused.text(), `Queue "a b/c" is paused.`)
	assert.NotContains(t, s.submit(paused).text(), "paused")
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
	for _, filter := range []string{"state=ready&kind=", "state=ready&queue=", "state=ready&group=", "queue=default&state=", "state=ready&id="} {
		assert.Equal(t, http.StatusBadRequest, s.send(http.MethodGet, "?page=confirm&action=delete&"+filter).Code, filter)
		assert.Equal(t, http.StatusBadRequest, s.send(http.MethodPost, "?action=delete&until=2100-01-01T00:00:00Z&"+filter).Code, filter)
	}
	assert.Equal(t, queue.StateReady, s.state(id))

	// The filter form sends its blank fields, and the page that it leads to can still act.
	question := s.follow(s.get("?page=jobs&queue=default&kind=&group="), "Delete all…")
	assert.Contains(t, s.submit(question).text(), "Deleted 1 job.")
}
