package queue

import (
	"bytes"
	"encoding/json"

	"github.com/queue/queue/internal/lossless"
)

// MarshalJSON encodes the fields as their tags say. A stored payload, progress or
// result that nests deeper than 9,000 levels is given as a string that holds its
// JSON, so that one such job cannot make a whole listing unreadable.
//
// A struct that embeds Info inherits this method, which writes only the Info. To
// encode other fields beside it, give the Info a field name.
func (i Info) MarshalJSON() ([]byte, error) { return marshalUnescaped(encodable(i)) }

// MarshalJSON encodes the job as [Info.MarshalJSON] does, and adds Payload.
func (j *Job[T]) MarshalJSON() ([]byte, error) {
	return marshalUnescaped(&struct {
		infoFields
		Payload T
	}{encodable(j.Info), j.Payload})
}

// infoFields is an Info without its MarshalJSON.
type infoFields Info

func encodable(i Info) infoFields {
	for _, value := range []*json.RawMessage{&i.RawPayload, &i.Progress, &i.Result} {
		if lossless.NestsDeeper(*value, lossless.MaxDepth) {
			*value, _ = marshalUnescaped(string(*value)) // a string always encodes
		}
	}
	return infoFields(i)
}

// marshalUnescaped leaves <, > and & for the caller's encoder to escape or not, as it was told.
func marshalUnescaped(v any) ([]byte, error) {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSpace(out.Bytes()), err
}
