package queue

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/queue/queue/internal/lossless"
)

// maxJSON bounds a payload, a result or a progress report.
const maxJSON = 16 << 20

// encode returns v as JSON, or says what would not come back from it.
func encode(v any) ([]byte, error) {
	data, err := lossless.Marshal(v)
	if err != nil {
		return nil, err
	}
	return data, checkSize(data)
}

func checkSize(data []byte) error {
	if len(data) > maxJSON {
		return fmt.Errorf("its JSON is %d bytes and the limit is 16 MiB; store the data elsewhere and pass a reference", len(data))
	}
	return nil
}

func decode(data []byte, into any) error { return lossless.Unmarshal(data, into) }

func encodePayload(p Payload) ([]byte, error) {
	raw, isRaw := p.(rawPayload)
	if !isRaw {
		return encode(p)
	}
	if err := checkSize(raw.json); err != nil {
		return nil, err
	}
	return encode(raw.json)
}

// decodePayload ignores fields that T lacks, so that a field can be added or
// removed while older jobs wait.
func decodePayload[T Payload](data []byte, into *T) error {
	if err := decode(data, into); err != nil {
		return fmt.Errorf("decode the payload as %s: %w", reflect.TypeFor[T](), err)
	}
	if reflect.TypeFor[T]().Kind() == reflect.Pointer && bytes.Equal(bytes.TrimSpace(data), []byte("null")) {
		return errors.New("the payload is null")
	}
	return nil
}

// Raw is a payload given as JSON, for a kind whose Go type is not at hand.
func Raw(kind string, payload []byte) Payload {
	if payload == nil {
		payload = []byte{} // refused, where a nil json.RawMessage would pass for null
	}
	return rawPayload{kind, payload}
}

type rawPayload struct {
	kind string
	json json.RawMessage
}

func (r rawPayload) Kind() string { return r.kind }
