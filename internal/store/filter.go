package store

import (
	"time"

	"github.com/queue/queue/internal/model"
)

// filterJSON encodes a filter for the routine _filter_condition. A nil slice is left
// out, and so sets no condition. An empty one is kept, and matches nothing.
func filterJSON(f model.Filter) string {
	return toJSON(struct {
		States         []model.State `json:"states,omitzero"`
		Kinds          []string      `json:"kinds,omitzero"`
		Queues         []string      `json:"queues,omitzero"`
		Groups         []string      `json:"groups,omitzero"`
		Errors         []string      `json:"errors,omitzero"`
		CreatedBefore  string        `json:"created_before,omitzero"`
		FinishedBefore string        `json:"finished_before,omitzero"`
	}{f.States, f.Kinds, f.Queues, f.Groups, f.Errors, timeText(f.CreatedBefore), timeText(f.FinishedBefore)})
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
