package dashboard

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/queue/queue/internal/operator"
)

// notice tells of a change, on the page that follows it.
//
// Anyone can write an address, so the address only names a cookie, and the cookie holds
// the words. That also works when the next request reaches another process, and keeps
// one tab from showing another's notice.
type notice struct {
	Text string
	// Partial marks a change that did less than was asked, or whose effect is not yet certain.
	Partial bool
}

const (
	noticeCookie = "queue-notice-"
	noticeBytes  = 2000 // browsers drop a cookie over 4 KiB
)

func newNotice(partial bool, sentences ...string) notice {
	return notice{operator.Clip(noticeBytes, strings.Join(sentences, " ")), partial}
}

// send stores the notice in the browser, and sends that on to the page with this query.
func (n notice) send(w http.ResponseWriter, next url.Values) {
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(n) // a string and a bool always encode
	id := rand.Text()
	http.SetCookie(w, &http.Cookie{
		Name: noticeCookie + id, Value: base64.RawURLEncoding.EncodeToString([]byte(data.String())),
		MaxAge: 60, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
	// Not http.Redirect, which would make the address absolute with a path that may have lost its prefix.
	w.Header().Set("Location", extend(next, "notice", id))
	w.WriteHeader(http.StatusSeeOther)
}

// takeNotice returns the notice that a request's address names, if any, and has the browser forget it.
func takeNotice(w http.ResponseWriter, r *http.Request, query url.Values) (n notice) {
	cookie, err := r.Cookie(noticeCookie + query.Get("notice"))
	if err != nil {
		return notice{}
	}
	http.SetCookie(w, &http.Cookie{Name: cookie.Name, MaxAge: -1})
	if data, err := base64.RawURLEncoding.DecodeString(cookie.Value); err != nil || json.Unmarshal(data, &n) != nil {
		return notice{}
	}
	return n
}
