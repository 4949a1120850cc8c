package dashboard_test

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// listed returns the ids of the jobs in a list.
func (p page) listed() (ids string) {
	for _, match := range regexp.MustCompile(`aria-label="Tick job (\d+)"`).FindAllStringSubmatch(string(p), -1) {
		ids += " " + match[1]
	}
	return strings.TrimSpace(ids)
}

func TestOneBoxFindsByIDTagOrText(t *testing.T) {
	s := newSite(t)
	s.insert(email{To: strings.Repeat("x", 500) + "Ada@example.com"}, queue.Tag("user:7"))
	s.insert(email{To: "user:7 of 100%"})
	s.insert(email{Fail: "panic"}, queue.MaxAttempts(1))
	queuetest.WorkAllExpectingPanic(t, s.db, registry())
	search := func(text string) page { return s.get("?page=jobs&q=" + url.QueryEscape(text)) }

	for text, want := range map[string][2]string{
		" ada@example ": {"1", "<mark>Ada@example</mark>"},
		"user:7":        {"1", "<mark>user:7</mark>"},
		"NIL TEMPLATE":  {"3", "<mark>nil template</mark>"},
		"0%":            {"2", "<mark>0%</mark>"},
		"#3":            {"", "Open job 3"},
		"1":             {"2", "Open job 1"},
		"999":           {"", "No jobs match"},
	} {
		p := search(text)
		assert.Equal(t, want[0], p.listed(), text)
		assert.Contains(t, p, want[1], text)
	}
	assert.Equal(t, "2", s.follow(search("user:7"), "Look for the tag").listed())
	assert.Contains(t, s.submit(s.follow(search("nil template"), "Retry all…")).text(), "Retried 1 job.")
}

func TestSpacesAroundANameCountOnlyInALink(t *testing.T) {
	s := newSite(t)
	s.insert(email{}, queue.OnQueue("mail"))
	padded := s.insert(email{}, queue.OnQueue(" mail"))
	assert.Equal(t, "1", s.get("?page=jobs&queue=+mail%09&kind=email+").listed())

	list := s.follow(s.get(fmt.Sprint("?page=job&id=", padded)), " mail")
	assert.Equal(t, "2", list.listed())
	s.submit(s.follow(list, "Delete all…"))
	assert.Equal(t, []queue.State{"ready", "gone"}, []queue.State{s.state(1), s.state(padded)})
	assert.Contains(t, s.get("?page=confirm&action=delete&state=ready&kind=+").text(), "Nothing to delete")
}

func TestJobsAreFilteredByTimeAndCounted(t *testing.T) {
	s := newSite(t)
	for range 55 {
		s.insert(email{})
	}
	s.exec(`update queue.job set created_at = '2020-01-01 10:00+00' where id = 1`)
	assert.Equal(t, "1", s.get("?page=jobs&since=2020-01-01T10:00&until=2020-01-01T10:01").listed())
	assert.Contains(t, s.get("?page=jobs&since="+time.Now().UTC().Add(-time.Hour).Format("2006-01-02T15:04")).text(), "54 jobs")
	assert.Contains(t, s.get("?page=jobs").text(), "55 jobs")
}
