package dashboard

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/queue/queue"
)

// selection is a filter as an address spells it. Empty fields match everything.
type selection struct {
	State              queue.State
	Queue, Kind, Group string
	Error              string
	ByError            bool // since "" is a message too
}

func parseSelection(q url.Values) (selection, error) {
	s := selection{State: queue.State(q.Get("state")), Queue: q.Get("queue"), Kind: q.Get("kind"), Group: q.Get("group"), ByError: q.Has("error")}
	message, err := base64.RawURLEncoding.DecodeString(q.Get("error"))
	s.Error = string(message)
	text := strings.Join([]string{s.Queue, s.Kind, s.Group, s.Error}, " ")
	switch {
	case s.State != "" && !slices.Contains(queue.States(), s.State):
		return s, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a state.", s.State)}
	case err != nil || !utf8.ValidString(text) || strings.Contains(text, "\x00"):
		return s, refusal{http.StatusBadRequest, "The filter is malformed."}
	}
	return s, nil
}

// parseTarget is parseSelection for a change. The filter form sends a blank field to
// mean "any", but the links to a change leave such a field out. So here a blank is a
// value that went missing, and to ignore it would change more jobs than were meant.
func parseTarget(q url.Values) (selection, error) {
	for _, name := range []string{"state", "queue", "kind", "group"} {
		if slices.Contains(q[name], "") {
			return selection{}, refusal{http.StatusBadRequest, "The filter's " + name + " is blank. Give it a value, or leave it out."}
		}
	}
	return parseSelection(q)
}

// EncodedError spells the message so that it survives a form, which would change its line breaks.
func (s selection) EncodedError() string {
	return base64.RawURLEncoding.EncodeToString([]byte(s.Error))
}

// Link is the address of the selection, with more pairs of name and value.
func (s selection) Link(pairs ...any) string {
	q := url.Values{}
	if s.ByError {
		q.Set("error", s.EncodedError())
	}
	return extend(q, append([]any{"state", s.State, "queue", s.Queue, "kind", s.Kind, "group", s.Group}, pairs...)...)
}

// IsEmpty reports whether it selects every job.
func (s selection) IsEmpty() bool { return s == selection{} }

// beyondStats reports whether it narrows by more than the statistics count by.
func (s selection) beyondStats() bool { return s.Kind != "" || s.Group != "" || s.ByError }

func (s selection) filter() queue.Filter {
	f := queue.Filter{States: unlessEmpty(s.State), Queues: unlessEmpty(s.Queue), Kinds: unlessEmpty(s.Kind), Groups: unlessEmpty(s.Group)}
	if s.ByError {
		f.Errors = []string{s.Error}
	}
	return f
}

func unlessEmpty[T ~string](value T) []T {
	if value == "" {
		return nil
	}
	return []T{value}
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(text), "#"), 10, 64)
	if err != nil || id < 1 {
		return 0, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a job's id, which is a number.", text)}
	}
	return id, nil
}
