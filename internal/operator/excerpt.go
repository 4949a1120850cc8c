package operator

import (
	"regexp"
	"slices"
	"strings"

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
	if text != "" {
		m.pattern, _ = regexp.Compile("(?i)" + regexp.QuoteMeta(text)) // nil for invalid UTF-8, which no job holds
	}
	return m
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
