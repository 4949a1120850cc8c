package lossless_test

import (
	"encoding/json"
	"errors"
	"math"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/queue/queue/internal/lossless"
)

type (
	cents     int64  // reads dollars
	textCents int64  // writes cents as text, and reads dollars as JSON
	lower     string // reads text in lower case
	colour    int    // reads only a name
	prefixed  string // has a matched pair, of which a map key uses only the unmarshaler
	rounded   int    // writes the same text for several values
	tags      []string
	order     struct { // validates, and fills in a default
		Count int
		At    time.Time
		Sent  *timestamppb.Timestamp
		Parts []order
	}
	endpoint struct {
		netip.Addr
		Port int
	}
)

func (c *cents) UnmarshalJSON(b []byte) error {
	dollars, err := strconv.ParseFloat(strings.Trim(string(b), `"`), 64)
	*c = cents(math.Round(dollars * 100))
	return err
}
func (c textCents) MarshalText() ([]byte, error)  { return strconv.AppendInt(nil, int64(c), 10), nil }
func (c *textCents) UnmarshalJSON(b []byte) error { return (*cents)(c).UnmarshalJSON(b) }
func (l *lower) UnmarshalText(b []byte) error     { *l = lower(strings.ToLower(string(b))); return nil }
func (c *colour) UnmarshalText(b []byte) error    { *c = colour(len(b)); return nil }
func (p prefixed) MarshalText() ([]byte, error)   { return []byte("#" + p), nil }
func (p *prefixed) UnmarshalText(b []byte) error  { *p = prefixed(b[1:]); return nil }
func (r rounded) MarshalText() ([]byte, error)    { return []byte(strconv.Itoa(int(r) / 10 * 10)), nil }
func (r *rounded) UnmarshalText(b []byte) error   { return json.Unmarshal(b, (*int)(r)) }
func (x *tags) UnmarshalJSON(b []byte) error {
	err := json.Unmarshal(b, (*[]string)(x))
	*x = append(*x, "seen")
	return err
}

func (o *order) UnmarshalJSON(b []byte) error {
	type plain order
	err := json.Unmarshal(b, (*plain)(o))
	if o.Count < 0 {
		return errors.New("the count is negative")
	}
	o.Count = max(o.Count, 1)
	return err
}

func TestValuesThatAnUnmarshalerChangesAreRefused(t *testing.T) {
	t.Parallel()
	price := cents(1999)
	for name, tc := range map[string]struct {
		v    any
		want string
	}{
		"field":             {box[cents]{1999}, "field V: lossless_test.cents would not come back from its custom unmarshaler"},
		"whole value":       {price, "cents would not come back"},
		"pointer":           {box[*cents]{&price}, "field V: lossless_test.cents"},
		"slice element":     {box[[]cents]{[]cents{0, 1999}}, "field V[1]: lossless_test.cents"},
		"map value":         {map[string]cents{"a": 1999}, `field ["a"]: lossless_test.cents`},
		"mixed pair":        {box[textCents]{1999}, "field V: lossless_test.textCents would not come back"},
		"text":              {box[lower]{"Ada"}, "field V: lossless_test.lower would not come back"},
		"number for text":   {box[colour]{3}, "cannot unmarshal number"},
		"nil slice":         {box[tags]{}, "field V: lossless_test.tags would not come back"},
		"default filled in": {order{}, "order would not come back"},
		"nested default":    {order{Count: 1, Parts: []order{{}}}, "order would not come back"},
		"fails validation":  {order{Count: -1}, "the count is negative"},
		"string key":        {box[map[lower]int]{map[lower]int{"Ada": 1}}, "field V: map keys of type lossless_test.lower"},
		"key with a pair":   {map[prefixed]int{"red": 1}, "map keys of type lossless_test.prefixed"},
		"keys that merge":   {map[rounded]int{11: 1, 12: 2}, "map keys of type lossless_test.rounded"},
		"integer key":       {map[colour]int{3: 1}, "map key lossless_test.colour would not come back"},
		"key hides a field": {map[endpoint]int{{netip.IPv6Loopback(), 80}: 1}, "Port: is hidden by the MarshalText"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := lossless.Marshal(tc.v)
			require.ErrorContains(t, err, tc.want)
		})
	}
}

func TestValuesThatAnUnmarshalerLeavesEqualAreKept(t *testing.T) {
	t.Parallel()
	day := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	for _, v := range []any{
		box[cents]{0}, box[*cents]{}, box[textCents]{0}, box[lower]{"ada"}, box[prefixed]{"red"},
		order{Count: 2, At: day, Parts: []order{{Count: 1}}},
		map[lower]int{"ada": 1, "bob": 2}, map[lower]int{}, map[rounded]int{10: 1, 20: 2}, map[time.Time]int{day: 1},
	} {
		data, err := lossless.Marshal(v)
		require.NoError(t, err, "%#v", v)
		back := reflect.New(reflect.TypeOf(v))
		require.NoError(t, lossless.Unmarshal(data, back.Interface()))
		assert.Equal(t, v, back.Elem().Interface())
	}
}

func TestUnmarshalerInsideAnAnyIsNeverCalled(t *testing.T) {
	t.Parallel()
	data, err := lossless.Marshal(box[any]{cents(1999)})
	require.NoError(t, err)
	var back box[any]
	require.NoError(t, lossless.Unmarshal(data, &back))
	assert.Equal(t, json.Number("1999"), back.V)
}

// received returns m as a gRPC server would hold it, after it has also been sent on.
func received[M proto.Message](t *testing.T, m M, extra ...byte) M {
	t.Helper()
	wire, err := proto.Marshal(m)
	require.NoError(t, err)
	out := m.ProtoReflect().New().Interface()
	require.NoError(t, proto.Unmarshal(append(wire, extra...), out))
	_, err = proto.Marshal(out) // fills the size cache
	require.NoError(t, err)
	return out.(M)
}

func assertMessageArrives[M proto.Message](t *testing.T, sent M) {
	t.Helper()
	data, err := lossless.Marshal(box[M]{sent})
	require.NoError(t, err)
	var inField box[M]
	require.NoError(t, lossless.Unmarshal(data, &inField))
	assert.True(t, proto.Equal(sent, inField.V), "%s", data)

	alone, err := lossless.Marshal(sent)
	require.NoError(t, err)
	assert.JSONEq(t, string(data), `{"V":`+string(alone)+`}`)
}

func TestProtobufMessagesArriveEqual(t *testing.T) {
	t.Parallel()
	sent := received(t, &timestamppb.Timestamp{Seconds: 1_900_000_000, Nanos: 7})
	assertMessageArrives(t, sent)
	// This one has a nested message, room for extensions, and an enum with only UnmarshalJSON.
	assertMessageArrives(t, received(t, &descriptorpb.FieldDescriptorProto{
		Name: new("id"), Type: descriptorpb.FieldDescriptorProto_TYPE_INT64.Enum(), Options: &descriptorpb.FieldOptions{Packed: new(true)},
	}))

	_, err := lossless.Marshal(order{Count: 1, Sent: sent})
	require.NoError(t, err, "inside a value that is compared after a round trip")
}

func TestProtobufUnknownFieldsAreNotDropped(t *testing.T) {
	t.Parallel()
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	_, err := lossless.Marshal(box[*timestamppb.Timestamp]{received(t, timestamppb.Now(), unknown...)})
	require.ErrorContains(t, err, "field V.unknownFields: holds protobuf data that JSON would lose")
}
