package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// serving runs a command that serves on loopback, and returns what it announces.
// stop, which the end of the test also calls, interrupts it and expects success.
func serving(t *testing.T, args ...string) (announced map[string]string, stop func()) {
	ctx, interrupt := context.WithCancel(context.Background())
	r, w := io.Pipe()
	exited := make(chan exitCode)
	go func() {
		a := &app{stdout: w, stderr: t.Output(), listen: net.Listen}
		code := a.run(ctx, append(args, "--json", "--listen", "127.0.0.1:0"))
		w.Close()
		exited <- code
	}()
	stop = sync.OnceFunc(func() {
		interrupt()
		assert.Equal(t, exitOK, <-exited)
	})
	t.Cleanup(stop)
	require.NoError(t, json.NewDecoder(r).Decode(&announced))
	return announced, stop
}

func get(t *testing.T, url string, prepare func(*http.Request)) (status int, body string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	if prepare != nil {
		prepare(request)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestUIChecksTheHostHeader(t *testing.T) {
	t.Setenv(passwordVariable, "")
	c := newCLI(t)
	c.insert("a", queue.OnQueue("invoices"))
	site, _ := serving(t, "ui", "--database-url", c.url)
	for host, allowed := range map[string]bool{
		"127.0.0.1:9": true, "LocalHost": true, "[::1]:80": true,
		"evil.example": false, "localhost.evil.example:80": false, "127.0.0.1.evil.example": false, "0.0.0.0": false,
	} {
		status, body := get(t, site["url"], func(r *http.Request) { r.Host = host })
		assert.Equal(t, allowed, status == http.StatusOK, host)
		assert.Equal(t, allowed, strings.Contains(body, "invoices"), host)
	}
}

func TestUIAsksForItsPassword(t *testing.T) {
	t.Setenv(passwordVariable, "hunter2")
	site, _ := serving(t, "ui", "--database-url", newCLI(t).url)
	status, _ := get(t, site["url"], nil)
	assert.Equal(t, http.StatusUnauthorized, status)
	for password, want := range map[string]int{"": http.StatusUnauthorized, "hunter": http.StatusUnauthorized, "hunter2": http.StatusOK} {
		status, _ := get(t, site["url"], func(r *http.Request) {
			r.Host = "behind-a-proxy.example"
			r.SetBasicAuth("anyone", password)
		})
		assert.Equal(t, want, status, password)
	}
}

func TestUIOffersChangesUnlessReadOnly(t *testing.T) {
	t.Setenv(passwordVariable, "")
	c := newCLI(t)
	c.insert("a")
	for flag, offered := range map[string]bool{"--read-only=false": true, "--read-only": false} {
		site, _ := serving(t, "ui", "--database-url", c.url, flag)
		status, body := get(t, site["url"], nil)
		assert.Equal(t, http.StatusOK, status)
		assert.Equal(t, offered, strings.Contains(strings.ToLower(body), "action=pause"), flag)
	}
}

// Nothing is bound here: cli's listen only reports the address.
func TestOtherAddressesNeedAPassword(t *testing.T) {
	c := newCLI(t)
	t.Setenv(passwordVariable, "")
	assert.Contains(t, c.fails(exitFailure, "ui"), "would bind 127.0.0.1:7878; choose another address with --listen")
	for _, address := range []string{":7878", "0.0.0.0:7878", "[::]:7878", "192.0.2.1:7878"} {
		for _, command := range []string{"ui", "demo"} {
			assert.Contains(t, c.fails(exitUsage, command, "--listen", address), passwordVariable)
		}
	}
	t.Setenv(passwordVariable, "hunter2")
	assert.Contains(t, c.fails(exitFailure, "ui", "--listen", "0.0.0.0:7878"), "would bind 0.0.0.0:7878")
}

func TestDemo(t *testing.T) {
	testkit.Slow(t)
	t.Setenv(passwordVariable, "")
	t.Setenv("PGPASSWORD", "")
	t.Setenv("DATABASE_URL", "must not be read")
	demo, stop := serving(t, "demo")
	status, body := get(t, demo["url"], nil)
	assert.Equal(t, http.StatusOK, status)
	assert.Contains(t, body, "webhooks")

	c := cli{T: t, url: demo["database_url"]}
	assert.Regexp(t, `^postgres://\w+@`, c.url, "no password")
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, code := range []string{"no_pool", "unhandled_kind", "held_group", "paused"} {
			assert.Contains(t, c.run("doctor", "--json").stdout, code)
		}
		assert.Contains(t, c.run("jobs", "list", "--state", "completed").stdout, "deliver_webhook")
		assert.Contains(t, c.run("jobs", "list", "--tag", "import:catalog", "--state", "blocked").stdout, "summarize_import")
		assert.Contains(t, c.run("jobs", "list", "--tag", "order:1001").stdout, "order_placed/fraud-check")
		assert.Contains(t, c.run("workers").stdout, "fraud_check.py")
		assert.Contains(t, c.run("timings").stdout, "import_product")
		assert.Contains(t, c.run("schedules").stdout, "nightly-purge")
		assert.Contains(t, c.run("__complete", "jobs", "list", "--kind", "").stdout, "send_email\n")
	}, patience, 200*time.Millisecond)

	_, passfile, _ := strings.Cut(c.url, "passfile=")
	require.FileExists(t, passfile)
	stop()
	_, err := os.Stat(passfile)
	assert.ErrorIs(t, err, os.ErrNotExist)
}
