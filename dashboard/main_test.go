package dashboard_test

import (
	"context"
	"errors"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
	"github.com/queue/queue/queuetest"
)

// patience is how long a test waits for something that should happen at once.
const patience = time.Minute

// hostile would run a script, or break out of an attribute, if it were not escaped.
const hostile = `"'></pre><script>pwned=1</script><img src=x onerror=pwned=1>&amp;`

type email struct{ To, Fail string }

func (email) Kind() string { return "email" }

func handleEmail(ctx context.Context, job *queue.Job[email]) error {
	switch job.Payload.Fail {
	case "":
		return errors.Join(job.SetProgress(ctx, "half of "+job.Payload.To), job.SetResult("sent to "+job.Payload.To))
	case "panic":
		panic("nil template")
	}
	return queue.Permanent(errors.New(job.Payload.Fail))
}

func registry() *queue.Registry {
	reg := queue.NewRegistry()
	queue.Register(reg, handleEmail)
	return reg
}

func allow(access dashboard.Access) dashboard.Config {
	return dashboard.Config{Authorize: func(*http.Request) dashboard.Access { return access }, Logger: slog.New(slog.DiscardHandler)}
}

// site is a dashboard on a database of its own.
type site struct {
	*testing.T
	db      *pgxpool.Pool
	handler http.Handler
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return (&site{T: t, db: queuetest.NewDB(t)}).with(allow(dashboard.Steer))
}

// with returns another dashboard, which has read nothing yet, on the same database.
func (s *site) with(config dashboard.Config) *site {
	handler, err := dashboard.New(s.db, config)
	require.NoError(s, err)
	return &site{s.T, s.db, handler}
}

func (s *site) insert(p queue.Payload, opts ...queue.InsertOption) int64 {
	s.Helper()
	in, err := queue.Insert(s.Context(), s.db, p, opts...)
	require.NoError(s, err)
	return in.ID
}

func (s *site) work() {
	queuetest.WorkAll(s.T, s.db, registry(), queue.Config{Logger: slog.New(slog.DiscardHandler)})
}

func (s *site) runPool(reg *queue.Registry, config queue.Config) {
	config.Logger, config.ShutdownGrace = slog.New(slog.DiscardHandler), time.Millisecond
	pool, err := queue.NewPool(s.db, reg, config)
	require.NoError(s, err)
	done := make(chan error)
	go func() { done <- pool.Run(s.Context()) }()
	s.Cleanup(func() { assert.NoError(s, <-done) })
	require.Eventually(s, func() bool { return pool.Health() == nil }, patience, 10*time.Millisecond)
}

func (s *site) exec(sql string, args ...any) {
	s.Helper()
	_, err := s.db.Exec(s.Context(), sql, args...)
	require.NoError(s, err)
}

// state is "gone" for a job that does not exist.
func (s *site) state(id int64) queue.State {
	job, err := queue.Get(s.Context(), s.db, id)
	if errors.Is(err, queue.ErrNotFound) {
		return "gone"
	}
	require.NoError(s, err)
	return job.State
}

func (s *site) send(method, query string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(s.Context(), method, "/"+query, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	s.handler.ServeHTTP(w, r)
	return w
}

func (s *site) get(query string, headers ...string) page {
	s.Helper()
	w := s.send(http.MethodGet, query, headers...)
	require.Equal(s, http.StatusOK, w.Code, page(w.Body.String()).text())
	return page(w.Body.String())
}

// follow opens the first link with this text.
func (s *site) follow(p page, text string) page {
	s.Helper()
	match := regexp.MustCompile(`href="([^"]*)"[^>]*>` + regexp.QuoteMeta(text)).FindStringSubmatch(string(p))
	require.NotNil(s, match, "no link %q in %s", text, p.text())
	return s.get(html.UnescapeString(match[1]))
}

// post sends the page's first form, with these fields.
func (s *site) post(p page, fields url.Values) *httptest.ResponseRecorder {
	s.Helper()
	match := regexp.MustCompile(`method="post" action="([^"]*)"`).FindStringSubmatch(string(p))
	require.NotNil(s, match, "no form in %s", p.text())
	r := httptest.NewRequestWithContext(s.Context(), http.MethodPost, "/"+html.UnescapeString(match[1]), strings.NewReader(fields.Encode()))
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return w
}

// submit posts the page's first form, and follows the redirect with the cookie that came with it.
func (s *site) submit(p page) page {
	s.Helper()
	w := s.post(p, nil)
	require.Equal(s, http.StatusSeeOther, w.Code, page(w.Body.String()).text())
	cookie, _, _ := strings.Cut(w.Header().Get("Set-Cookie"), ";")
	return s.get(w.Header().Get("Location"), "Cookie", cookie)
}

type page string

var tags = regexp.MustCompile(`<[^>]*>`)

// text is what a reader sees, with single spaces.
func (p page) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(string(p), " "))), " ")
}

func bodyOf(t *testing.T, response *http.Response) page {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return page(body)
}
