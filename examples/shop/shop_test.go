package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

// fake records what leaves the shop.
type fake struct {
	mails, posts []string
	down         string   // the customer whose endpoint fails
	calls        []string // to the bank and the carrier
	shipErr      error
}

func (f *fake) charge(_ context.Context, order, _ int64) (string, error) {
	f.calls = append(f.calls, fmt.Sprint("charge ", order))
	return fmt.Sprint("ch_", order), nil
}

func (f *fake) refund(_ context.Context, order int64) error {
	f.calls = append(f.calls, fmt.Sprint("refund ", order))
	return nil
}

func (f *fake) ship(_ context.Context, order int64) (string, error) {
	if f.shipErr == nil {
		f.calls = append(f.calls, fmt.Sprint("ship ", order))
	}
	return "parcel", f.shipErr
}

func (f *fake) mail(_ context.Context, _, text string) error {
	f.mails = append(f.mails, text)
	return nil
}

func (f *fake) post(_ context.Context, customer, event string, order int64) error {
	if customer == f.down {
		return queue.RetryAfter(errors.New("503"), time.Hour)
	}
	f.posts = append(f.posts, fmt.Sprint(event, " ", order))
	return nil
}

func newShop(t *testing.T) (*shop, *fake) {
	t.Helper()
	f := &fake{}
	s := &shop{db: queuetest.NewDB(t), outside: f, bankSecret: "secret"}
	require.NoError(t, s.setUp(t.Context()))
	return s, f
}

func buy(s *shop, customer, cents string) int {
	w := httptest.NewRecorder()
	s.checkout(w, httptest.NewRequest(http.MethodPost, "/checkout?customer="+customer+"&cents="+cents, nil))
	return w.Code
}

func TestCheckoutInsertsItsJobs(t *testing.T) {
	t.Parallel()
	s, _ := newShop(t)
	assert.Equal(t, http.StatusBadRequest, buy(s, "ada@example.com", "-1"))
	assert.Empty(t, queuetest.Jobs[email](t, s.db))

	assert.Equal(t, http.StatusCreated, buy(s, "ada@example.com", "1250"))
	queuetest.RequireInserted(t, s.db, email{"ada@example.com", "Thank you for order 1"})
	assert.Equal(t, "ada@example.com", queuetest.RequireInserted(t, s.db, webhook{"ada@example.com", "order.created", 1}).Group)
}

func TestACustomersOutageDelaysOnlyTheirWebhooks(t *testing.T) {
	t.Parallel()
	s, f := newShop(t)
	f.down = "ada@example.com"
	buy(s, "ada@example.com", "1")
	buy(s, "bob@example.com", "2")
	bankSays(s, s.bankSecret, "charge=ch_1&paid=true")
	bankSays(s, s.bankSecret, "charge=ch_2&paid=true")
	queuetest.WorkAll(t, s.db, s.handlers())
	assert.Equal(t, []string{"order.created 2", "order.paid 2"}, f.posts)
	assert.Len(t, f.mails, 4)

	f.down, f.posts = "", nil
	queuetest.Advance(t, s.db, time.Hour)
	queuetest.WorkAll(t, s.db, s.handlers())
	assert.Equal(t, []string{"order.created 1", "order.paid 1"}, f.posts)
}

func TestReportCoversTheDayBeforeItsTick(t *testing.T) {
	t.Parallel()
	s, _ := newShop(t)
	tx, err := s.db.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context()) //nolint:errcheck // nothing is kept
	_, err = tx.Exec(t.Context(), `insert into shop_orders (cents, at) values (5, '2030-01-01 23:59Z'), (7, '2030-01-02 00:00Z')`)
	require.NoError(t, err)

	job := &queue.Job[nightlyReport]{Info: queue.Info{Tick: time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)}}
	require.NoError(t, report(t.Context(), tx, job))
	queuetest.RequireInserted(t, tx, email{"owner@example.com", "Sales on 2030-01-01: 5 cents"})
}

func TestServiceRunsUntilSIGTERM(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	db, program := queuetest.NewDB(t), filepath.Join(t.TempDir(), "shop")
	require.NoError(t, exec.CommandContext(t.Context(), "go", "build", "-o", program).Run())
	cmd := exec.CommandContext(t.Context(), program, "-listen", "127.0.0.1:0", "-database-url", db.Config().ConnString())
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	log := bufio.NewReader(stderr)
	line, _ := log.ReadString('\n')
	opened := regexp.MustCompile(`dashboard=http://(\S+)/admin/ .*password=(\w+) bank_secret=(\w+)`).FindStringSubmatch(line)
	require.NotNil(t, opened, line)

	status := func(response *http.Response, err error) int {
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	for user, want := range map[string]int{"": 401, "admin:wrong@": 401, "admin:" + opened[2] + "@": 200} {
		assert.Equal(t, want, status(http.Get("http://"+user+opened[1]+"/admin/"))) //nolint:bodyclose // status does
	}
	form := url.Values{"customer": {"ada@example.com"}, "cents": {"1250"}}
	assert.Equal(t, 201, status(http.PostForm("http://"+opened[1]+"/checkout", form))) //nolint:bodyclose // status does
	form = url.Values{"charge": {"ch_1"}, "paid": {"true"}}
	assert.Equal(t, 204, status(http.PostForm("http://bank:"+opened[3]+"@"+opened[1]+"/payments", form))) //nolint:bodyclose // status does
	_, err = queue.NewWaiter(db).Wait(t.Context(), queuetest.RequireInserted(t, db, order{1, "ada@example.com", 1250}).ID)
	require.NoError(t, err)
	_, err = queue.NewWaiter(db).Wait(t.Context(), queuetest.RequireInserted(t, db, webhook{"ada@example.com", "order.paid", 1}).ID)
	require.NoError(t, err)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	rest, _ := io.ReadAll(log)
	require.NoError(t, cmd.Wait(), "%s", rest)
	assert.Contains(t, string(rest), "order.paid")
	assert.Contains(t, string(rest), "ship order=1")
}
