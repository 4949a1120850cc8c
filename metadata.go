package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/queue/queue/internal/model"
)

const maxMetadata = 64 << 10

type (
	metadataKey      struct{}
	metadataHooksKey struct{}
)

// WithMetadata returns a context whose inserted jobs carry key and value. Their
// handlers' contexts carry them in turn, as do the jobs inserted with those.
func WithMetadata(ctx context.Context, key, value string) context.Context {
	metadata := Metadata(ctx)
	metadata[key] = value
	return context.WithValue(ctx, metadataKey{}, metadata)
}

// Metadata returns a copy of the metadata in ctx.
func Metadata(ctx context.Context) map[string]string {
	metadata := map[string]string{}
	stored, _ := ctx.Value(metadataKey{}).(map[string]string)
	maps.Copy(metadata, stored)
	return metadata
}

// MetadataHook adds to the metadata of the jobs being inserted with ctx.
type MetadataHook func(ctx context.Context, metadata map[string]string)

// WithMetadataHook returns a context that calls hook at each insert, for values
// that are not known until then, such as the current trace span. Set it once on
// a server's base context, or on the context given to [Pool.Run].
func WithMetadataHook(ctx context.Context, hook MetadataHook) context.Context {
	earlier, _ := ctx.Value(metadataHooksKey{}).([]MetadataHook)
	return context.WithValue(ctx, metadataHooksKey{}, append(slices.Clip(earlier), hook))
}

// outgoingMetadata returns the JSON to store with jobs inserted with ctx, or nil.
func outgoingMetadata(ctx context.Context) (json.RawMessage, error) {
	hooks, _ := ctx.Value(metadataHooksKey{}).([]MetadataHook)
	if hooks == nil && ctx.Value(metadataKey{}) == nil {
		return nil, nil
	}
	metadata := Metadata(ctx)
	for _, hook := range hooks {
		hook(ctx, metadata)
	}
	if len(metadata) == 0 {
		return nil, nil
	}
	for key, value := range metadata {
		if !model.Storable(key) || !model.Storable(value) {
			return nil, fmt.Errorf("the metadata %.40q holds NUL or invalid UTF-8", key)
		}
	}
	data, err := json.Marshal(metadata)
	if len(data) > maxMetadata {
		return nil, fmt.Errorf("the metadata is %d bytes and the limit is 64 KiB", len(data))
	}
	return data, err
}

// incomingMetadata gives a handler's context the metadata that all of its jobs share. If
// any of them is an alert, the context says so too, or alerts could raise each other for ever.
func incomingMetadata(ctx context.Context, jobs []*model.Claimed) context.Context {
	shared := maps.Clone(jobs[0].Metadata())
	delete(shared, model.FollowUpKey)
	for _, job := range jobs[1:] {
		maps.DeleteFunc(shared, func(key, value string) bool { other, ok := job.Metadata()[key]; return !ok || other != value })
	}
	if i := slices.IndexFunc(jobs, func(job *model.Claimed) bool { return job.Extra != nil && job.Extra.AlertFor != 0 }); i >= 0 {
		ctx = WithMetadata(ctx, model.AlertKey, jobs[i].Metadata()[model.AlertKey])
	}
	if len(shared) == 0 {
		return ctx
	}
	metadata := Metadata(ctx)
	maps.Copy(metadata, shared)
	return context.WithValue(ctx, metadataKey{}, metadata)
}
