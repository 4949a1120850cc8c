package dashboard

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/queue/queue"
)

// selection is a filter as an address spells it. Empty fields match everything.
type selection struct {
	State                             queue.State
	Queue, Kind, Group, Tag, Schedule string
	Text                              string // in the payload or an error
	Since, Until                      string // when the job was inserted, in UTC, as timeLayout spells it
	Error                             string // the pattern of a group of failures
	ByError                           bool   // since "" is a message too
	DependenciesOf, DependantsOf      int64
}

// nameFields are the parts of an address that hold a name or text to look for.
var nameFields = []string{"queue", "kind", "group", "tag", "schedule", "text"}

// timeLayout is what an <input type="datetime-local"> sends.
const timeLayout = "2006-01-02T15:04"

// parseSelection drops the spaces around a name, which pasting leaves there. A link
// to a name that really has them says "exact".
func parseSelection(q url.Values) (selection, error) {
	name := func(field string) string {
		if q.Has("exact") {
			return q.Get(field)
		}
		return strings.TrimSpace(q.Get(field))
	}
	s := selection{
		State: queue.State(q.Get("state")), Queue: name("queue"), Kind: name("kind"), Group: name("group"), Tag: name("tag"),
		Schedule: name("schedule"), Text: name("text"), Since: q.Get("since"), Until: q.Get("until"), ByError: q.Has("error"),
	}
	message, err := base64.RawURLEncoding.DecodeString(q.Get("error"))
	s.Error = string(message)
	switch {
	case s.State != "" && !slices.Contains(queue.States(), s.State):
		return s, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a state.", s.State)}
	case err != nil || !storable(s.Queue, s.Kind, s.Group, s.Tag, s.Schedule, s.Text, s.Error):
		return s, refusal{http.StatusBadRequest, "The filter is malformed."}
	}
	for _, text := range []string{s.Since, s.Until} {
		if text != "" && parseTime(text).IsZero() {
			return s, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a time such as 2030-01-31T09:00.", text)}
		}
	}
	for field, id := range map[string]*int64{"dependencies-of": &s.DependenciesOf, "dependants-of": &s.DependantsOf} {
		if q.Has(field) {
			if *id, err = parseID(q.Get(field)); err != nil {
				return s, err
			}
		}
	}
	return s, nil
}

// parseTarget is parseSelection for a change. The filter form sends a blank field to
// mean "any", but the links to a change leave such a field out. So here a blank is a
// value that went missing, and to ignore it would change more jobs than were meant.
func parseTarget(q url.Values) (selection, error) {
	for _, name := range append([]string{"state", "since", "until"}, nameFields...) {
		if slices.Contains(q[name], "") {
			return selection{}, refusal{http.StatusBadRequest, "The filter's " + name + " is blank. Give it a value, or leave it out."}
		}
	}
	return parseSelection(with(q, "exact", 1)) // trimming could leave a blank too
}

// EncodedError spells the message so that it survives a form, which would change its line breaks.
func (s selection) EncodedError() string {
	return base64.RawURLEncoding.EncodeToString([]byte(s.Error))
}

func (s selection) query() url.Values {
	q := with(nil, "state", s.State, "queue", s.Queue, "kind", s.Kind, "group", s.Group, "tag", s.Tag, "schedule", s.Schedule,
		"text", s.Text, "since", s.Since, "until", s.Until, "dependencies-of", idText(s.DependenciesOf), "dependants-of", idText(s.DependantsOf))
	if s.ByError {
		q.Set("error", s.EncodedError())
	}
	return q
}

// Link is the address of the selection, with more pairs of name and value.
func (s selection) Link(pairs ...any) string { return extend(s.query(), pairs...) }

// IsEmpty reports whether it selects every job.
func (s selection) IsEmpty() bool { return s == selection{} }

// beyondStats reports whether it narrows by more than the statistics count by.
func (s selection) beyondStats() bool { return s != selection{State: s.State, Queue: s.Queue} }

func (s selection) filter() queue.Filter {
	f := queue.Filter{
		States: unlessEmpty(s.State), Queues: unlessEmpty(s.Queue), Kinds: unlessEmpty(s.Kind), Groups: unlessEmpty(s.Group),
		Tag: s.Tag, Schedule: s.Schedule, Contains: s.Text, CreatedAfter: parseTime(s.Since), CreatedBefore: parseTime(s.Until),
		DependenciesOf: s.DependenciesOf, DependantsOf: s.DependantsOf,
	}
	if s.ByError {
		f.Errors = []string{s.Error}
	}
	return f
}

// fact is a labelled value.
type fact struct{ Label, Value string }

// conditions words every condition but the state.
func (s selection) conditions() []fact {
	facts := slices.DeleteFunc([]fact{
		{"Queue", s.Queue},
		{"Kind", s.Kind},
		{"Group", s.Group},
		{"Tag", s.Tag},
		{"Schedule", s.Schedule},
		{"Text", s.Text},
		{"Inserted since", timeText(s.Since)},
		{"Inserted before", timeText(s.Until)},
		{"Dependencies of job", idText(s.DependenciesOf)},
		{"Dependants of job", idText(s.DependantsOf)},
	}, func(f fact) bool { return f.Value == "" })
	if s.ByError {
		facts = append(facts, fact{"Error", s.Error})
	}
	return facts
}

// LogValue spells the selection for the log of changes.
func (s selection) LogValue() slog.Value {
	var attrs []slog.Attr
	if s.State != "" {
		attrs = append(attrs, slog.String("state", string(s.State)))
	}
	for _, f := range s.conditions() {
		attrs = append(attrs, slog.String(strings.ReplaceAll(strings.ToLower(f.Label), " ", "_"), f.Value))
	}
	return slog.GroupValue(attrs...)
}

func unlessEmpty[T ~string](value T) []T {
	if value == "" {
		return nil
	}
	return []T{value}
}

// storable reports whether PostgreSQL accepts these as text.
func storable(texts ...string) bool {
	all := strings.Join(texts, " ")
	return utf8.ValidString(all) && !strings.Contains(all, "\x00")
}

// parseTime returns the zero time for text that is empty or malformed.
func parseTime(text string) time.Time {
	t, _ := time.Parse(timeLayout, text)
	return t
}

func timeText(text string) string {
	if text == "" {
		return ""
	}
	return parseTime(text).Format("2006-01-02 15:04 UTC")
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(text), "#"), 10, 64)
	if err != nil || id < 1 {
		return 0, refusal{http.StatusBadRequest, fmt.Sprintf("%.40q is not a job's id, which is a number.", text)}
	}
	return id, nil
}

// parseIDs reads the ids of one job, or of those ticked on one page.
func parseIDs(texts []string) (ids []int64, err error) {
	if len(texts) > pageSize {
		return nil, refusal{http.StatusBadRequest, fmt.Sprintf("Choose at most %d jobs by id, or use a filter.", pageSize)}
	}
	for _, text := range texts {
		id, err := parseID(text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func idText(id int64) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatInt(id, 10)
}
