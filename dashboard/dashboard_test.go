package dashboard_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

func TestNewNeedsADecisionOnAccess(t *testing.T) {
	t.Parallel()
	_, err := dashboard.New(nil, dashboard.Config{})
	require.ErrorContains(t, err, "Config.Authorize is nil")
	require.ErrorContains(t, err, "the DB is nil")
}

func TestDeniedRequestsGetNothing(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{To: "secret"})
	for _, access := range []dashboard.Access{dashboard.Deny, -1, 99} {
		denied := s.with(allow(access))
		for _, query := range []string{"", "?page=job&id=1", "?download=payload&id=1", "?asset=app.js", "?action=delete&id=1"} {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				w := denied.send(method, query)
				assert.Equal(t, http.StatusForbidden, w.Code)
				assert.NotContains(t, w.Body.String(), "secret")
			}
		}
	}
	assert.Equal(t, queue.StateReady, s.state(id))
}

func TestReadOnlyOffersAndAllowsNoChange(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{Fail: "no"})
	s.work()
	readOnly := allow(dashboard.Steer)
	readOnly.ReadOnly = true
	for _, config := range []dashboard.Config{readOnly, allow(dashboard.View)} {
		viewer := s.with(config)
		for _, query := range []string{"", "?page=jobs&state=failed", "?page=job&id=1", "?page=failures"} {
			assert.Contains(t, s.get(query), "action=")
			assert.NotContains(t, viewer.get(query), "action=")
			assert.Contains(t, viewer.get(query).text(), "Read-only")
		}
		assert.Equal(t, http.StatusForbidden, viewer.send(http.MethodGet, "?page=confirm&action=delete&id=1").Code)
		assert.Equal(t, http.StatusForbidden, viewer.send(http.MethodGet, "?page=limits&queue=default").Code)
		for _, query := range []string{"?action=delete&id=1", "?action=pause&queue=default", "?action=limit&queue=default", "?action=run&schedule=a", "?action=retry&state=failed&asked=2999-01-01T00:00:00Z"} {
			assert.Equal(t, http.StatusForbidden, viewer.send(http.MethodPost, query).Code)
		}
	}
	assert.Equal(t, queue.StateFailed, s.state(id))
}

func TestOnlyASameOriginPostChangesAnything(t *testing.T) {
	s := newSite(t)
	id := s.insert(email{})
	const change = "?action=delete&id=1"
	assert.Equal(t, http.StatusForbidden, s.send(http.MethodPost, change, "Sec-Fetch-Site", "cross-site").Code)
	assert.Equal(t, http.StatusForbidden, s.send(http.MethodPost, change, "Sec-Fetch-Site", "same-site").Code)
	assert.Equal(t, http.StatusForbidden, s.send(http.MethodPost, change, "Origin", "https://other.example").Code)
	assert.Equal(t, http.StatusMethodNotAllowed, s.send(http.MethodDelete, change).Code)
	s.get(change)
	s.get(change + "&page=confirm")
	assert.Equal(t, queue.StateReady, s.state(id))
}

func TestStoredTextIsShownAsText(t *testing.T) {
	s := newSite(t)
	payload, err := json.Marshal(hostile)
	require.NoError(t, err)
	s.insert(email{To: hostile, Fail: hostile}, queue.OnQueue(hostile), queue.Group(hostile), queue.Tag(hostile))
	s.insert(queue.Raw(hostile, payload), queue.OnQueue(hostile))
	s.work()
	s.exec(`update queue.job set payload = to_json($1::text), metadata = jsonb_build_object($1::text, $1::text)`, hostile)
	s.exec(`insert into queue.job_detail as d (id, progress) select id, to_json($1::text) from queue.job
		on conflict (id) do update set progress = excluded.progress, errors = jsonb_set(d.errors, '{0,stack}', to_jsonb($1::text))`, hostile)
	done := s.insert(email{})
	require.NoError(t, queue.Cancel(t.Context(), s.db, done))
	s.exec(`update queue.done set result = to_json($1::text)`, hostile)
	require.NoError(t, queue.SetSchedule(t.Context(), s.db, queue.Schedule{Name: hostile, Cron: "@yearly", Payload: queue.Raw(hostile, payload)}))
	s.runPool(registry(), queue.Config{Queues: map[string]int{hostile: 1}})

	escaped := url.QueryEscape(hostile)
	for _, query := range []string{
		"", "?queue=" + escaped, "?page=jobs", "?page=jobs&kind=" + escaped, "?page=job&id=1", "?page=job&id=2", "?page=failures",
		"?page=pools", "?page=schedules", "?page=confirm&action=delete&id=2", "?page=confirm&action=delete&group=" + escaped,
		fmt.Sprint("?page=job&id=", done), "?page=jobs&q=" + escaped, "?page=limits&queue=" + escaped,
	} {
		p := s.get(query)
		assert.Contains(t, p.text(), hostile, query)
		assert.NotContains(t, p, "<script>pwned", query)
		assert.NotContains(t, p, "<img src=x", query)
	}

	w := s.send(http.MethodGet, "?download=payload&id=1")
	assert.JSONEq(t, string(payload), w.Body.String())
	assert.Equal(t, `attachment; filename="job-1-payload.json"`, w.Header().Get("Content-Disposition"))
	assert.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
	assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
	policy := s.send(http.MethodGet, "").Header().Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'")
	assert.Contains(t, policy, "frame-ancestors 'none'")
	assert.NotContains(t, policy, "unsafe")
}

func TestAnyPrefixWorks(t *testing.T) {
	s := newSite(t)
	s.insert(email{})
	mux := http.NewServeMux()
	mux.Handle("/{$}", s.handler)
	mux.Handle("/admin/jobs", s.handler)
	mux.Handle("/ops/", s.handler)
	mux.Handle("/a/b/", http.StripPrefix("/a/b", s.handler))
	mux.Handle("/bare", http.StripPrefix("/bare", s.handler))
	server := httptest.NewServer(mux)
	defer server.Close()
	server.Client().Jar, _ = cookiejar.New(nil) // which never fails

	for _, prefix := range []string{"/", "/admin/jobs", "/ops/", "/a/b/", "/bare"} {
		base, err := url.Parse(server.URL + prefix)
		require.NoError(t, err)
		open := func(method, address string) page {
			target, err := base.Parse(html.UnescapeString(address))
			require.NoError(t, err)
			request, err := http.NewRequestWithContext(t.Context(), method, target.String(), nil)
			require.NoError(t, err)
			response, err := server.Client().Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			assert.Equal(t, http.StatusOK, response.StatusCode, target)
			assert.Equal(t, prefix, response.Request.URL.Path)
			return bodyOf(t, response)
		}
		links := regexp.MustCompile(`(href|src)="([^"]*)"`).FindAllStringSubmatch(string(open(http.MethodGet, "")), -1)
		require.Greater(t, len(links), 10)
		for _, link := range links {
			open(http.MethodGet, link[2])
		}
		assert.Contains(t, open(http.MethodPost, "?action=pause&queue=default").text(), "You paused queue")
	}
}

func TestBadRequestsAreExplained(t *testing.T) {
	s := newSite(t)
	done := s.insert(email{})
	s.work()
	const asked = "&asked=2999-01-01T00:00:00Z"
	for _, c := range []struct {
		method, query string
		status        int
		text          string
	}{
		{"GET", "?page=nope", 404, "no such page"},
		{"GET", "?asset=../dashboard.go", 404, "no such file"},
		{"GET", "?page=job&id=99", 404, "No such job"},
		{"GET", "?page=job&id=x", 400, "not a job's id"},
		{"GET", "?download=metadata&id=1", 404, "no such value"},
		{"GET", "?page=jobs&state=x", 400, "not a state"},
		{"GET", "?page=jobs&before=-1", 400, "not a job's id"},
		{"GET", "?page=jobs&kind=%00", 400, "malformed"},
		{"GET", "?page=jobs&q=%ff", 400, "malformed"},
		{"GET", "?page=jobs&since=yesterday", 400, "not a time"},
		{"GET", "?page=jobs&error=!", 400, "malformed"},
		{"GET", "?page=confirm&action=delete", 400, "Choose a state"},
		{"POST", "?action=explode&id=1", 400, "no such action"},
		{"POST", "?action=pause", 400, "Name a queue"},
		{"POST", "?action=retry&id=1", 409, "it is completed"},
		{"POST", "?action=retry&state=completed" + asked, 409, "cannot retry a completed job"},
		{"POST", "?action=delete&id=&state=completed" + asked, 400, "not a job's id"},
		{"POST", "?action=delete" + asked, 400, "Choose a state"},
		{"POST", "?action=delete&state=completed", 400, "confirmed first"},
		{"POST", "?action=delete&state=completed&kind=%zz" + asked, 400, "malformed"},
	} {
		w := s.send(c.method, c.query)
		assert.Equal(t, c.status, w.Code, c.query)
		assert.Contains(t, page(w.Body.String()).text(), c.text, c.query)
	}
	assert.Equal(t, queue.StateCompleted, s.state(done))
}

func TestAnUnusableDatabaseIsExplained(t *testing.T) {
	s := newSite(t)
	s.exec(`drop schema queue cascade`)
	for _, name := range []string{"overview", "jobs", "failures", "pools", "schedules"} {
		w := s.send(http.MethodGet, fmt.Sprint("?page=", name))
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Contains(t, page(w.Body.String()).text(), "has no queue tables. Run queue.Migrate")
	}
	s.db.Close()
	assert.Contains(t, s.with(allow(dashboard.View)).send(http.MethodGet, "").Body.String(), "The database did not answer")
}
