//go:build faults

package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `directory`")

var (
	// The tests share one browser, which the first of them starts.
	browser      context.Context
	startBrowser = sync.OnceValue(func() error { return chromedp.Do(browser) })
	// oneTab makes them take turns, since a page in a hidden tab does not update itself.
	oneTab sync.Mutex
)

func TestMain(m *testing.M) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	defer cancel()
	browser, cancel = chromedp.NewContext(ctx)
	defer cancel()
	m.Run()
}

// tab is Chromium with a site open under a prefix.
type tab struct {
	*site
	ctx  context.Context
	url  string
	down atomic.Bool // makes the server answer 502
}

func openTab(s *site) *tab {
	b := &tab{site: s}
	mux := http.NewServeMux()
	mux.HandleFunc("/admin/queue", func(w http.ResponseWriter, r *http.Request) {
		if b.down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		b.handler.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	s.Cleanup(server.Close)
	b.url = server.URL + "/admin/queue"

	oneTab.Lock()
	s.Cleanup(oneTab.Unlock)
	require.NoError(s, startBrowser(), "these tests need Chromium on PATH")
	ctx, cancel := chromedp.NewContext(browser)
	s.Cleanup(cancel)
	require.NoError(s, chromedp.Do(ctx, chromedp.EmulateViewport(1360, 800)))
	b.ctx, cancel = context.WithTimeout(ctx, 8*patience)
	s.Cleanup(cancel)
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

func (b *tab) open(query string) { b.do(chromedp.Navigate(b.url + query)) }

func (b *tab) press(keys string) { b.do(chromedp.KeyEvent(keys)) }

func (b *tab) eval(expression string) string {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b, err)
	return value
}

// await outlasts a navigation, during which an evaluation fails.
func (b *tab) await(condition string) {
	b.Helper()
	require.Eventually(b, func() bool {
		met, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+condition+")"))
		return err == nil && met
	}, patience, 20*time.Millisecond, condition)
}

func (b *tab) awaitText(text string) {
	b.Helper()
	b.await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

// tabTo presses Tab until the focus is on an element with this text.
func (b *tab) tabTo(text string) {
	b.Helper()
	for presses := 0; b.eval("document.activeElement.innerText") != text; presses++ {
		require.Less(b, presses, 80, "Tab never reaches %q", text)
		b.press(kb.Tab)
	}
}

func (b *tab) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b, err)
}

const (
	background = "getComputedStyle(document.body).backgroundColor"
	light      = "rgb(246, 247, 249)"
	dark       = "rgb(13, 15, 20)"
)

func (b *tab) photograph(name string) {
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}

// draw opens each page light and dark, wide and on a phone.
func (b *tab) draw(pages map[string]string) {
	var complaint atomic.Value
	messages := chromedp.Console(b.ctx)
	go func() { // ends with the tab
		for message, err := range messages {
			if err != nil {
				return
			}
			complaint.Store(fmt.Sprint(message))
		}
	}()
	for _, look := range []struct {
		name, scheme, background string
		width                    int64
	}{{"light", "light", light, 1360}, {"dark", "dark", dark, 1360}, {"phone", "light", light, 375}, {"phone-dark", "dark", dark, 390}} {
		b.prefer(look.scheme)
		b.do(chromedp.EmulateViewport(look.width, 700))
		for name, query := range pages {
			b.open(query)
			name += "-" + look.name
			assert.Equal(b, look.background, b.eval(background), name)
			assert.Equal(b, "false", b.eval(`[document.documentElement, ...document.querySelectorAll(".scroll")].some(e => e.scrollWidth > e.clientWidth)`),
				"%s scrolls sideways", name)
			b.photograph(name)
		}
	}
	assert.Nil(b, complaint.Load(), "the console reports script errors and breaches of the security policy")
}

func TestBrowserDrawsEmptyPages(t *testing.T) {
	openTab(newSite(t)).draw(map[string]string{"empty": "", "empty-schedules": "?page=schedules"})
}

func TestBrowserDrawsEveryPage(t *testing.T) {
	s := newSite(t)
	b := openTab(s)
	failed, waiting := s.stage()
	summary, suspended := s.stageWorkflows()
	b.draw(map[string]string{
		"overview": "", "jobs": "?page=jobs&state=failed", "failures": "?page=failures", "pools": "?page=pools", "schedules": "?page=schedules",
		"failed": fmt.Sprint("?page=job&id=", failed), "waiting": fmt.Sprint("?page=job&id=", waiting),
		"confirm": "?page=confirm&action=delete&state=failed&kind=email", "limits": "?page=limits&queue=webhooks",
		"group-limits": "?page=group-limits&queue=webhooks",
		"fan-in":       fmt.Sprint("?page=job&id=", summary), "steps": fmt.Sprint("?page=job&id=", suspended),
		"search": "?page=jobs&state=failed&text=customer41", "subscriptions": "?page=subscriptions",
	})

	b.do(chromedp.EmulateViewport(800, 700))
	b.open("")
	b.photograph("overview-tablet")
	assert.Equal(t, "true", b.eval(`[...document.querySelectorAll(".queues td")].every(e => e.getBoundingClientRect().right <= innerWidth)`),
		"every count, and Pause, is on the screen")
}

func TestBrowserIsSteeredByKeyboardAlone(t *testing.T) {
	b := openTab(newSite(t))
	id := b.insert(email{Fail: "two\nlines"})
	b.work()

	b.open("?page=failures")
	b.tabTo("Delete…")
	b.press(kb.Enter)
	b.awaitText("Delete 1 job?")
	assert.Equal(t, "Go back", b.eval("document.activeElement.innerText"), "the safe choice comes first")
	b.press(kb.Enter)
	b.await(`document.activeElement.innerText == "Delete…"`)
	assert.Equal(t, queue.StateFailed, b.state(id))

	b.tabTo("Retry…")
	b.press(kb.Enter)
	b.awaitText("Retry 1 job?")
	b.tabTo("Yes, retry")
	b.press(kb.Enter)
	b.awaitText("Retried 1 job.")
	assert.Equal(t, queue.StateReady, b.state(id))
	assert.Equal(t, "?page=failures", b.eval("location.search"))

	b.press("/")
	assert.Equal(t, "find", b.eval("document.activeElement.id"))
	b.press(fmt.Sprint(kb.Backspace, id, kb.Enter)) // unlike a keyboard, chromedp types a key whose press was cancelled
	b.await(`document.activeElement.innerText == "Open job 1"`)
	b.press(kb.Enter)
	b.awaitText("Why it is waiting")
}

func TestBrowserUpdatesLiveAndKeepsTheFocus(t *testing.T) {
	b := openTab(newSite(t))
	b.open("")
	b.awaitText("No jobs yet")
	b.insert(email{}, queue.OnQueue("mail"))
	b.awaitText("1 job is ready")
	b.awaitText("Pause") // the counts are a read of their own
	b.tabTo("Pause…")

	b.insert(email{}, queue.OnQueue("billing")) // a row above the one in focus
	b.await(`document.querySelectorAll("tbody tr").length == 2`)
	assert.Equal(t, "Pause queue mail", b.eval("document.activeElement.ariaLabel"))

	b.down.Store(true)
	b.awaitText("Reconnecting…")
	b.down.Store(false)
	b.await(`document.querySelector("#live").innerText == "Live"`)
	b.press(kb.Enter)
	b.awaitText("Pause queue “mail”?")
	b.agree()
	b.awaitText(`Queue "mail" is paused.`)
	b.do(chromedp.Click("#live"))
	b.awaitText("Updates stopped")
}

func TestBrowserRemembersTheTheme(t *testing.T) {
	b := openTab(newSite(t))
	b.prefer("light")
	b.open("")
	b.do(chromedp.Click("#theme"))
	b.open("?page=jobs")
	assert.Equal(t, dark, b.eval(background))
}

func TestBrowserRunsNoStoredScript(t *testing.T) {
	b := openTab(newSite(t))
	b.open("?page=failures")
	b.insert(email{Fail: hostile}, queue.OnQueue(hostile), queue.Group(strings.Repeat("w", 255)))
	b.work()
	check := func() {
		b.awaitText(hostile)
		assert.Equal(t, "undefined,0", b.eval(`[typeof pwned, document.querySelectorAll("body script, img[src=x]").length]`))
	}
	check() // as a live update brought it
	b.do(chromedp.Click("a.delete"))
	b.awaitText("Delete 1 job?")
	check()
	b.do(chromedp.EmulateViewport(375, 700))
	for _, query := range []string{"", "?page=jobs", "?page=job&id=1"} {
		b.open(query)
		check()
		assert.Equal(t, "true", b.eval("document.documentElement.scrollWidth <= innerWidth"), query)
	}
}
