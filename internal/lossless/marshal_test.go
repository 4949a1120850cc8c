package lossless_test

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/lossless"
)

type (
	box[T any] struct{ V T }
	secret     struct{ key string }
	base       struct{ ID int }
	Left       struct{ ID int }
	Loop       struct{ *Loop }
	node       struct{ Next *node }
	stamp      struct{ time.Time }
	stampPtr   struct{ *time.Time }
	event      struct {
		time.Time
		Name string
	}
	wrapsSecret struct{ secret }
	wrapsEvent  struct{ event }
	amount      struct {
		big.Int
		Unit string
	}
	ownPair[T any] struct {
		time.Time
		V T
	}
	halfPair struct {
		time.Time
		Name string
	}
	text     struct{ s string }
	level    int
	redacted string
	panicky  struct{}
	readOnly struct{ N int }
	computed struct {
		At    time.Time
		Extra map[string]any
		Tags  []string
		Skip  int `json:"-"`
	}
)

func (p ownPair[T]) MarshalJSON() ([]byte, error) { return json.Marshal([]any{p.Time, p.V}) }
func (p *ownPair[T]) UnmarshalJSON(b []byte) error {
	return json.Unmarshal(b, &[]any{&p.Time, &p.V})
}
func (p halfPair) MarshalJSON() ([]byte, error) { return json.Marshal([]any{p.Time, p.Name}) }
func (x text) MarshalText() ([]byte, error)     { return []byte(x.s), nil }
func (x *text) UnmarshalText(b []byte) error    { x.s = string(b); return nil }
func (level) MarshalText() ([]byte, error)      { return []byte("high"), nil }
func (redacted) MarshalJSON() ([]byte, error)   { return []byte(`"***"`), nil }
func (panicky) MarshalJSON() ([]byte, error)    { panic("boom") }
func (*panicky) UnmarshalJSON([]byte) error     { panic("boom") }
func (*readOnly) UnmarshalJSON([]byte) error    { return nil }
func (c computed) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"At": c.At, "Extra": c.Extra, "Tags": c.Tags, "Count": len(c.Tags)})
}

func chain(n int) (head *node) {
	for range n {
		head = &node{head}
	}
	return head
}

func TestMarshalKeeps(t *testing.T) {
	t.Parallel()
	day := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	for name, tc := range map[string]struct {
		v    any
		want string
	}{
		"HTML and NUL":            {"<&>\x00", `"<&>\u0000"`},
		"a real U+FFFD":           {box[[]string]{[]string{"\ufffd", `\ufffd`}}, "{\"V\":[\"\ufffd\",\"\\\\ufffd\"]}"},
		"binary bytes":            {[]byte{0xff}, `"/w=="`},
		"nil pointer":             {(*base)(nil), `null`},
		"pointer receiver":        {box[big.Int]{*big.NewInt(7)}, `{"V":7}`},
		"pointer in a map":        {map[int]*big.Int{1: big.NewInt(7)}, `{"1":7}`},
		"text key":                {map[netip.Addr]int{netip.IPv6Loopback(): 1}, `{"::1":1}`},
		"nil interface":           {box[error]{}, `{"V":null}`},
		"foreign zero fields":     {box[*sync.Mutex]{new(sync.Mutex)}, `{"V":{}}`},
		"embedded unexported":     {struct{ base }{base{1}}, `{"ID":1}`},
		"lone embedded marshaler": {stamp{day}, `"2030-01-02T00:00:00Z"`},
		"own marshaler":           {ownPair[int]{day, 1}, `["2030-01-02T00:00:00Z",1]`},
		"deepest nesting":         {chain(9000), strings.Repeat(`{"Next":`, 9000) + "null" + strings.Repeat("}", 9000)},
		"ignored and omitted": {struct {
			_ int
			c chan int `json:"-"`
			L level    `json:",omitempty"`
			*Left
		}{c: nil}, `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, lossless.CheckType(reflect.TypeOf(tc.v)))
			data, err := lossless.Marshal(tc.v)
			require.NoError(t, err)
			assert.Equal(t, tc.want, string(data))
			back := reflect.New(reflect.TypeOf(tc.v))
			require.NoError(t, lossless.Unmarshal(data, back.Interface()))
			assert.Equal(t, tc.v, back.Elem().Interface())
		})
	}
}

func TestMarshalKeepsOneWayMarshalerThatComesBack(t *testing.T) {
	t.Parallel()
	data, err := lossless.Marshal(computed{time.Now(), map[string]any{"n": 1, "s": base{2}}, []string{"a"}, 3})
	require.NoError(t, err)
	assert.Contains(t, string(data), `"Count":1`)
}

func TestRefusedTypes(t *testing.T) {
	t.Parallel()
	for want, v := range map[string]any{
		"field key: is unexported":                   secret{key: ""},
		"field V[].key: is unexported":               box[[]*secret]{},
		"field n: is unexported":                     struct{ n int }{},
		"field secret.key: is unexported":            wrapsSecret{secret: secret{}},
		"field base: an embedded pointer":            struct{ *base }{},
		"field Loop: embeds itself":                  Loop{},
		"field Name: is hidden by the MarshalJSON":   event{},
		"field event.Name: is hidden":                wrapsEvent{},
		"field Unit: is hidden":                      amount{},
		"field Time: embedded *time.Time cannot":     stampPtr{},
		"field V.Time: embedded time.Time cannot":    box[struct{ time.Time }]{},
		"field V[]: the MarshalJSON method of big":   box[map[string]big.Int]{},
		"field V: JSON cannot hold a chan int":       box[chan int]{},
		"field V: JSON cannot hold a func()":         box[func()]{},
		"field V: map key float64":                   box[map[float64]int]{},
		"field V: map key lossless_test.level would": box[map[level]int]{},
		"field M: is hidden by the UnmarshalJSON": struct {
			readOnly
			M int
		}{},
		`field Left.ID: shares the JSON name "ID" with base.ID`: struct {
			base
			Left
		}{},
		`field Key: shares the JSON name "ID" with base.ID`: struct {
			base
			Key int `json:"ID"`
		}{},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			require.ErrorContains(t, lossless.CheckType(reflect.TypeOf(v)), want)
			_, err := lossless.Marshal(v)
			require.ErrorContains(t, err, want)
			_, err = lossless.Marshal(box[any]{v})
			require.ErrorContains(t, err, "field V."+strings.TrimPrefix(want, "field "))
		})
	}
}

func TestRefusedValues(t *testing.T) {
	t.Parallel()
	ring := &node{}
	ring.Next = ring
	var self any
	self = &self
	deep := json.RawMessage(strings.Repeat("[", 9000) + strings.Repeat("]", 9000))
	for name, tc := range map[string]struct {
		v    any
		want string
	}{
		"string":            {box[[]string]{[]string{"", "\xff"}}, "field V[1]: holds invalid UTF-8"},
		"string in any":     {map[string]any{"a": []any{"\xff"}}, `field ["a"][0]: holds invalid UTF-8`},
		"key":               {map[string]int{"\xff": 1}, `field ["\xff"]: holds invalid UTF-8`},
		"text key":          {map[text]int{{"\xff"}: 1}, "holds invalid UTF-8"},
		"text":              {box[text]{text{"\xff"}}, "field V: holds invalid UTF-8"},
		"raw message":       {box[json.RawMessage]{[]byte("\"\xff\"")}, "field V: holds invalid UTF-8"},
		"malformed raw":     {box[json.RawMessage]{[]byte("{")}, "field V: json: error calling MarshalJSON"},
		"foreign field":     {box[url.URL]{url.URL{User: url.User("me")}}, "field V.User.username: is unexported"},
		"error":             {box[error]{errors.New("x")}, "field V: interface error cannot be decoded"},
		"reader":            {box[io.Reader]{strings.NewReader("")}, "field V: interface io.Reader cannot be decoded"},
		"big.Int in any":    {box[any]{*big.NewInt(1)}, "field V: the MarshalJSON method of big.Int needs a pointer"},
		"does not decode":   {box[level]{1}, "field V: lossless_test.level would not come back"},
		"decodes otherwise": {box[redacted]{"pw"}, "field V: lossless_test.redacted would not come back"},
		"promoted decoder":  {halfPair{Name: "x"}, "halfPair would not come back"},
		"NaN":               {box[float64]{math.NaN()}, "field V: json: unsupported value: NaN"},
		"panic":             {box[panicky]{}, "field V: panic in a marshaling method: boom"},
		"cycle":             {ring, "…: holds a cycle"},
		"pointer cycle":     {self, "holds a cycle"},
		"too deep":          {chain(9001), "nests deeper"},
		"too deep with raw": {box[json.RawMessage]{deep}, "nests deeper"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, lossless.CheckType(reflect.TypeOf(tc.v)))
			_, err := lossless.Marshal(tc.v)
			require.ErrorContains(t, err, tc.want)
			assert.Less(t, len(err.Error()), 400)
		})
	}
}

func BenchmarkMarshal(b *testing.B) {
	var v any = struct {
		To, Subject string
		ID          int64
		Tags        []string
	}{"ann@example.com", "Welcome", 42, []string{"a", "b"}}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := lossless.Marshal(v); err != nil {
			b.Fatal(err)
		}
	}
}
