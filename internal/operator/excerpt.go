package operator

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/queue/queue"
)

// excerptBytes is more than one line of a list can show.
const excerptBytes = 200

// Excerpt is a part of a payload or an error, around a match if it has one.
type Excerpt struct{ Before, Match, After string }

func (e Excerpt) String() string { return e.Before + e.Match + e.After }

// Matcher finds, in any case, the text that jobs were searched for. The zero Matcher finds nothing.
type Matcher struct{ pattern *regexp.Regexp }

// NewMatcher returns a Matcher of text, which may be empty.
func NewMatcher(text string) (m Matcher) {
	if text == "" {
		return m
	}
	var pattern strings.Builder
	for _, r := range text {
		pattern.WriteString(anySpelling(r))
	}
	m.pattern, _ = regexp.Compile("(?i)" + pattern.String()) // nil if it is too large, and then no match is marked
	return m
}

// anySpelling is a pattern for a character as it is, or as JSON can escape it. A
// search finds "a&b" in a payload that has a\u0026b, so that must be marked too.
func anySpelling(r rune) string {
	var numbered strings.Builder
	for _, unit := range utf16.AppendRune(nil, r) {
		fmt.Fprintf(&numbered, `\\u%04x`, unit)
	}
	quoted, _ := json.Marshal(string(r)) // a string always encodes
	return fmt.Sprintf("(?:%s|%s|%s)", numbered.String(), regexp.QuoteMeta(string(quoted[1:len(quoted)-1])), regexp.QuoteMeta(string(r)))
}

// Excerpt returns the part of text around the first match, or else its beginning.
func (m Matcher) Excerpt(text string) Excerpt {
	const lead = 24 // bytes before the match: few enough that a phone shows the match too
	var at []int
	if m.pattern != nil {
		at = m.pattern.FindStringIndex(text)
	}
	if at == nil {
		return Excerpt{After: Clip(excerptBytes, text)}
	}
	before := text[:at[0]]
	if len(before) > lead {
		before = "…" + strings.ToValidUTF8(before[len(before)-lead:], "")
	}
	return Excerpt{before, Clip(excerptBytes, text[at[0]:at[1]]), Clip(excerptBytes, text[at[1]:])}
}

// InErrors returns an excerpt of the job's newest error that matches, or else the zero Excerpt.
func (m Matcher) InErrors(job *queue.Info) Excerpt {
	for _, e := range slices.Backward(job.Errors) {
		if found := m.Excerpt(e.Message); found.Match != "" {
			return found
		}
	}
	return Excerpt{}
}

// Clip cuts text to at most n bytes, between characters.
func Clip(n int, text string) string {
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "") + "…"
}
