package model

import (
	"errors"
	"strings"

	"github.com/queue/queue/internal/crash"
)

// Failure is why an attempt failed. Its text must be [Storable].
type Failure struct {
	Message string `json:"message"`
	Stack   string `json:"stack,omitzero"`
	// MaxBatch, if not 0, limits the size of the batches that the job is part of from now on.
	MaxBatch int `json:"max_batch,omitzero"`
}

// NewFailure describes an error in text that can be stored.
func NewFailure(err error) *Failure {
	f := &Failure{Message: StorableText(err.Error(), 4<<10)}
	if c, ok := errors.AsType[*crash.Error](err); ok {
		f.Stack = StorableText(c.Stack, 8<<10)
	}
	return f
}

// StorableText replaces what a text column cannot hold, and cuts the text to limit bytes.
func StorableText(text string, limit int) string {
	const more = "…"
	clean := strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD"), "\x00", "\uFFFD")
	if max(len(text), len(clean)) <= limit {
		return clean
	}
	return strings.ToValidUTF8(clean[:min(len(clean), limit-len(more))], "") + more
}
