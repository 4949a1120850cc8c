//go:build faults

package dashboard_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/chromedp/cdproto/animation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

type point struct{ x, y float64 }

// middleOf returns where an element is on the screen.
func (b *tab) middleOf(selector string) point {
	coordinate := func(expression string) float64 {
		value, err := strconv.ParseFloat(b.eval(fmt.Sprintf("(r => %s)(document.querySelector(%q).getBoundingClientRect())", expression, selector)), 64)
		require.NoError(b, err)
		return value
	}
	return point{coordinate("r.x + r.width / 2"), coordinate("r.y + r.height / 2")}
}

func (b *tab) tap(at point) {
	for _, event := range []input.DispatchTouchEventParams{
		{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: at.x, Y: at.y}}}, {Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
	} {
		_, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, event)
		require.NoError(b, err)
	}
}

// agree answers the open question, once its button takes clicks.
func (b *tab) agree() {
	b.await(`document.querySelector(".confirm button")?.getAnimations().length === 0`)
	b.do(chromedp.Click(".confirm button"))
}

func TestBrowserActsOnWhatItShowsAfterBack(t *testing.T) {
	b := openTab(newSite(t))
	b.insert(email{})
	b.insert(order{})
	b.open("?page=jobs&queue=default")
	b.do(chromedp.SendKeys("[name=kind]", "email"))
	assert.Equal(t, "true", b.eval(`document.querySelector("#change-all").inert`), "the box no longer says what the list shows")
	b.eval("window.visited = true") // Back may bring this very page back from the cache, and it then reloads itself
	b.press(kb.Enter)
	b.await(`location.search.includes("kind=email")`)

	b.eval("history.back()")
	b.await(`!window.visited && !location.search.includes("kind=email") && document.querySelectorAll("tbody tr").length == 2`)
	assert.Empty(t, b.eval(`document.querySelector("[name=kind]").value`))
	b.do(chromedp.Click("#change-all .delete"))
	b.awaitText("Delete 2 jobs?")
	b.awaitText("All kinds")
}

func TestBrowserConfirmsNothingByADoubleTap(t *testing.T) {
	b := openTab(newSite(t))
	id := b.insert(email{})
	b.do(chromedp.EmulateViewport(390, 700, chromedp.EmulateTouch, chromedp.EmulateMobile))
	b.open("?page=job&id=1")
	setClock := func(rate float64) {
		_, err := chromedp.Call(b.ctx, animation.SetPlaybackRate, animation.SetPlaybackRateParams{PlaybackRate: rate})
		require.NoError(t, err)
	}
	setClock(0) // so that the second tap follows at once, however slow the machine is
	b.tap(b.middleOf("a.delete"))
	b.awaitText("Delete job 1?")
	b.eval(`addEventListener("click", (event) => (window.tapped = event.target.tagName))`)
	b.tap(b.middleOf(".confirm button")) // the worst place for it to land
	b.await("window.tapped")
	assert.Equal(t, "P", b.eval("tapped"), "the tap falls through the button")
	assert.Equal(t, queue.StateReady, b.state(id))

	setClock(1)
	b.await(`document.querySelector(".confirm button").getAnimations().length === 0`)
	b.tap(b.middleOf(".confirm button"))
	b.awaitText("Deleted job 1.")
}

func TestBrowserKeepsAButtonUnderARestingPointer(t *testing.T) {
	b := openTab(newSite(t))
	for _, name := range []string{"mail", "media"} {
		require.NoError(t, queue.SetLimits(t.Context(), b.db, name, queue.Limits{Concurrency: 1}))
	}
	b.do(chromedp.EmulateViewport(1360, 1100))
	b.open("")
	const pause = `[aria-label="Pause queue mail"]`
	rest := b.middleOf(pause)
	_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: "mouseMoved", X: rest.x, Y: rest.y})
	require.NoError(t, err)

	id := b.insert(email{}, queue.OnQueue("billing"))
	b.awaitText("No live pool")
	assert.InDelta(t, rest.y, b.middleOf(pause).y, 1)
	require.NoError(t, queue.Delete(t.Context(), b.db, id))
	b.awaitText("Nothing is holding jobs back")
	assert.InDelta(t, rest.y, b.middleOf(pause).y, 1)
}

func TestBrowserTellsOfAnOutageAndRecovers(t *testing.T) {
	s, network := newSite(t).behindNetwork()
	b := openTab(s)
	b.insert(email{})
	b.work()
	for name, query := range map[string]string{"stopped": "?page=jobs", "hung": ""} {
		b.open(query)
		end := outages[name](network)
		t.Cleanup(end)
		b.await(`/not answering. This page is \d+s old/.test(document.body.innerText)`)
		assert.NotContains(t, b.eval("document.body.innerText"), "Nothing is holding jobs back")
		b.photograph("outage-" + name)
		end()
		b.await(`!document.body.innerText.includes("not answering")`)
	}

	end := outages["stopped"](network)
	b.open("")
	b.awaitText("The database did not answer")
	b.photograph("outage-page")
	end()
	b.awaitText("Nothing is holding jobs back")
}

func TestBrowserSteersTickedJobsBehindASignIn(t *testing.T) {
	config := allow(dashboard.Deny)
	config.Authorize = func(r *http.Request) dashboard.Access {
		if cookie, err := r.Cookie("role"); err == nil {
			return map[string]dashboard.Access{"support": dashboard.View, "on-call": dashboard.Steer}[cookie.Value]
		}
		return dashboard.Deny
	}
	b := openTab(newSite(t).with(config))
	for range 40 {
		b.insert(email{})
	}
	openAs := func(role string) {
		b.eval(`document.cookie = "role=` + role + `"`)
		b.open("?page=jobs&kind=email")
	}
	b.open("")
	b.awaitText("You may not see this dashboard.")
	openAs("support")
	b.awaitText("Read-only")
	assert.Equal(t, "0", b.eval(`document.querySelectorAll("[type=checkbox]").length`))

	openAs("on-call")
	b.do(chromedp.Click(`[aria-label="Tick job 40"]`), chromedp.Click(`[aria-label="Tick job 38"]`))
	b.awaitText("2 ticked")
	b.eval("scrollTo(0, 120)")
	b.do(chromedp.Click(".ticked .cancel"))
	b.awaitText("Cancel 2 jobs?")
	b.photograph("ticked")
	scrolled := b.eval("scrollY")
	b.agree()
	b.awaitText("Cancelled 2 jobs.")
	b.photograph("notice")
	assert.NotEqual(t, "0", scrolled)
	assert.Equal(t, "/admin/queue?kind=email&page=jobs "+scrolled, b.eval(`location.pathname + location.search + " " + scrollY`))
	assert.Equal(t, []queue.State{"cancelled", "ready", "cancelled"}, []queue.State{b.state(40), b.state(39), b.state(38)})
}

func TestBrowserGoesFromAQueuesLimitsToAGroups(t *testing.T) {
	b := openTab(newSite(t))
	require.NoError(t, queue.SetLimits(t.Context(), b.db, "mail", queue.Limits{GroupConcurrency: 1}))
	require.NoError(t, queue.SetGroupLimits(t.Context(), b.db, "mail", "acme", queue.GroupLimits{Weight: 3}))
	b.open("")
	b.do(chromedp.Click(`[aria-label="Change the limits of queue mail"]`))
	b.awaitText("weight 3")
	b.photograph("limited-groups")
	b.do(chromedp.Click(".chosen a"))
	b.awaitText("Limits of group “acme”")
	assert.Equal(t, "concurrency", b.eval("document.activeElement.name"))
	b.press("4")
	b.agree()
	b.awaitText("to: 4 at once, weight 3.")
}
