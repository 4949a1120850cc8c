package store

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/queue/queue/internal/model"
)

// filterJSON encodes a filter for the routine _filter_condition.
func filterJSON(f model.Filter) string {
	return toJSON(struct {
		model.Filter
		Searches       []textSearch `json:"searches,omitzero"`
		CreatedAfter   string       `json:"created_after,omitzero"`
		CreatedBefore  string       `json:"created_before,omitzero"`
		FinishedAfter  string       `json:"finished_after,omitzero"`
		FinishedBefore string       `json:"finished_before,omitzero"`
		UnchangedSince string       `json:"unchanged_since,omitzero"`
	}{
		f, textSearches(f),
		timeText(f.CreatedAfter), timeText(f.CreatedBefore), timeText(f.FinishedAfter), timeText(f.FinishedBefore), timeText(f.UnchangedSince),
	})
}

// textSearch matches a job that has one of the texts InPayload in its payload, or InError in an error.
type textSearch struct {
	InPayload []string `json:"in_payload,omitzero"`
	InError   string   `json:"in_error,omitzero"`
}

func textSearches(f model.Filter) (searches []textSearch) {
	for _, s := range []textSearch{
		{InPayload: spellingsInJSON(f.PayloadContains)}, {InError: f.ErrorContains}, {spellingsInJSON(f.Contains), f.Contains},
	} {
		if s.InPayload != nil || s.InError != "" {
			searches = append(searches, s)
		}
	}
	return searches
}

// spellingsInJSON returns the ways in which a text can appear in a payload: as it is, and
// as the common encoders escape it inside a string. All of them escape quotes and control
// characters. Go's also escapes <, > and &, and Python's all that is not ASCII.
func spellingsInJSON(text string) []string {
	if text == "" {
		return nil
	}
	var plain, html, ascii strings.Builder
	for _, r := range text {
		quoted, _ := json.Marshal(string(r)) // a string always encodes
		escaped := string(quoted[1 : len(quoted)-1])
		html.WriteString(escaped)
		if r >= ' ' && r != '"' && r != '\\' {
			escaped = string(r)
		}
		plain.WriteString(escaped)
		if r < utf8.RuneSelf {
			ascii.WriteString(escaped)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	spellings := []string{text, plain.String(), html.String(), ascii.String()}
	slices.Sort(spellings)
	return slices.Compact(spellings)
}

// timeText gives "" for the zero time. Unlike encoding/json, it accepts years after 9999.
func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05.999999Z")
}

func stateNames(states []model.State) []string {
	if states == nil {
		return nil
	}
	names := make([]string, len(states))
	for i, state := range states {
		names[i] = string(state)
	}
	return names
}
