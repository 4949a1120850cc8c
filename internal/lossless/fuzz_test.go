package lossless_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/lossless"
)

// FuzzMarshal requires that a value is refused only if JSON cannot hold it, and otherwise comes back the same.
func FuzzMarshal(f *testing.F) {
	f.Add("Zoë 🙂 <&>", "key", []byte{0, 255}, 0.1, int64(math.MaxInt64), int64(1_800_000_000), int32(3600))
	f.Add("\x00\u2028\ufffd", `\ufffd`, []byte{}, math.SmallestNonzeroFloat64, int64(math.MinInt64), int64(0), int32(0))
	f.Add("caf\xe9", "", []byte(nil), 1e21, int64(0), int64(0), int32(0))
	f.Add("\ufffd", "\xed\xa0\x80", []byte(nil), 0.0, int64(0), int64(0), int32(0))
	f.Add("", "", []byte(nil), math.NaN(), int64(0), int64(0), int32(0))
	f.Add("", "", []byte(nil), 0.0, int64(0), int64(1)<<40, int32(0))
	f.Add("", "", []byte(nil), 0.0, int64(0), int64(-3_000_000_000), int32(3208)) // Berlin before time zones

	type payload struct {
		Text   string
		Quoted string `json:",string"`
		Lists  map[string][]*string
		Any    any
		Bytes  []byte
		Float  float64
		Int    int64
		Time   time.Time
	}
	f.Fuzz(func(t *testing.T, text, key string, data []byte, float float64, integer, seconds int64, offset int32) {
		sent := payload{
			text, text, map[string][]*string{key: {&text, nil}}, map[string]any{key: []any{text}}, data, float, integer,
			time.Unix(seconds, integer%1e9).In(time.FixedZone("", int(offset))),
		}
		encoded, err := lossless.Marshal(sent)
		if err != nil {
			require.NotContains(t, err.Error(), "panic")
			_, plainErr := json.Marshal(sent)
			require.True(t, plainErr != nil || !utf8.ValidString(text) || !utf8.ValidString(key) || offset%60 != 0, "refused: %v", err)
			return
		}
		var got payload
		require.NoError(t, lossless.Unmarshal(encoded, &got))
		require.True(t, got.Time.Equal(sent.Time), "%v came back as %v", sent.Time, got.Time)
		got.Time = sent.Time
		require.Equal(t, sent, got)
	})
}

// FuzzUnmarshal requires that only JSON is accepted, and that what was decoded survives another round trip.
func FuzzUnmarshal(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `{} {}`, "\ufeff{}", "{}\r\n", `{"Any":[12345678901234567890,1e999,-0,"\ud800",{"":null}]}`,
		`{"Times":{"a":["2030-01-31T09:00:00+01:00","soon"]}}`, `{"Next":{"Next":{"Count":1.5}}}`, `{"count":1,"Count":2,"Other":3}`,
	} {
		f.Add([]byte(seed))
	}
	type payload struct {
		Any   any
		Count int8
		Times map[string][]time.Time
		Next  *payload
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second payload
		if err := lossless.Unmarshal(data, &first); err != nil {
			require.Error(t, json.Unmarshal(data, new(payload)), "refused: %v", err)
			return
		}
		require.True(t, json.Valid(data))
		encoded, err := lossless.Marshal(first)
		if err != nil { // as for a zone that Go reads but does not write
			_, plainErr := json.Marshal(first)
			require.True(t, plainErr != nil || lossless.NestsDeeper(data, lossless.MaxDepth), "refused: %v", err)
			return
		}
		require.NoError(t, lossless.Unmarshal(encoded, &second))
		require.Equal(t, first.Any, second.Any)
		again, err := lossless.Marshal(second)
		require.NoError(t, err)
		require.Equal(t, string(encoded), string(again))
	})
}
