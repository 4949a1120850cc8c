package queue_test

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

type sundry struct {
	Text   string
	Int    int64
	Float  float64
	Bytes  []byte
	At     time.Time
	Loose  any
	Nested map[string]*sundry
	cache  int `json:"-"` //nolint:unused // shows that a tagged field is allowed
}

func (*sundry) Kind() string { return "sundry" }

func randomSundry(r *rand.Rand, depth int) *sundry {
	pieces := []string{"\x00", "😀", "<&>", `"`, `\`, `\u0000`, "\u2028", "\uFFFD", "é", "'", "{", "\n", "a"}
	text := func() (s string) {
		for range r.IntN(6) {
			s += pieces[r.IntN(len(pieces))]
		}
		return s
	}
	ints := []int64{math.MaxInt64, math.MinInt64, 0, r.Int64()}
	s := &sundry{
		Text: text(), Int: ints[r.IntN(4)], Float: r.NormFloat64() * math.Pow10(r.IntN(600)-300),
		Bytes: []byte(text() + "\xff"), At: time.Unix(r.Int64N(1<<33), r.Int64N(1e9)).UTC(),
		Loose: []any{json.Number(strconv.FormatInt(ints[r.IntN(4)], 10)), text(), nil, true},
	}
	if depth > 0 {
		s.Nested = map[string]*sundry{text(): randomSundry(r, depth-1), "nil": nil}
	}
	return s
}

func TestPayloadsArriveUnchanged(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	r := rand.New(rand.NewPCG(1, 2))
	var sent, got []*sundry
	for i := range 400 {
		sent = append(sent, randomSundry(r, i%3))
	}
	for _, p := range sent[:50] {
		testkit.Insert(t, db, p)
	}
	_, err := queue.InsertMany(t.Context(), db, sent[50:])
	require.NoError(t, err)

	reg := queue.NewRegistry()
	queue.Register(reg, func(_ context.Context, job *queue.Job[*sundry]) error {
		got = append(got, job.Payload)
		return job.SetResult(job.Payload)
	})
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, sent, got)

	for i, job := range queuetest.Jobs[*sundry](t, db) {
		var result *sundry
		require.NoError(t, job.DecodeResult(&result))
		assert.Equal(t, sent[i], result)
	}
	assert.Equal(t, 400, testkit.Scalar[int](t, db, `select count(payload) from queue.jobs`), "the view copes with NUL")
}

func TestPayloadThatNoLongerDecodesFailsAlone(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	bad := testkit.Insert(t, db, queue.Raw("task", []byte(`{"N":"one"}`)))
	null := testkit.Insert(t, db, queue.Raw("sundry", []byte(`null`)))
	testkit.Insert(t, db, queue.Raw("task", []byte(`{"N":1,"Removed":true}`)))
	testkit.InsertTasks(t, db, 5)
	reg := testkit.Tasks(testkit.Succeed, testkit.Hourly)
	queue.Register(reg, func(context.Context, *queue.Job[*sundry]) error { return nil }, testkit.Hourly)
	testkit.StartPool(t, db, reg, queue.Config{})

	testkit.AwaitCount(t, db, queue.StateCompleted, 6)
	assert.Contains(t, testkit.AwaitState(t, db, bad, queue.StateRetrying).Errors[0].Message, ".N")
	assert.Contains(t, testkit.AwaitState(t, db, null, queue.StateRetrying).Errors[0].Message, "null")
}

// carrier is a payload with one field of any type.
type carrier[T any] struct{ Value T }

func (carrier[T]) Kind() string { return "carrier" }

// centsFromDollars has no marshaler to undo what its unmarshaler does.
type centsFromDollars int64

func (c *centsFromDollars) UnmarshalJSON(data []byte) error {
	dollars, err := strconv.ParseFloat(string(data), 64)
	*c = centsFromDollars(math.Round(dollars * 100))
	return err
}

func TestPayloadThatItsUnmarshalerWouldChangeIsRefused(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	_, err := queue.Insert(t.Context(), db, carrier[centsFromDollars]{1999})
	require.ErrorContains(t, err, "field Value: queue_test.centsFromDollars would not come back")
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.jobs`))
}

func TestDecodedProtobufMessageArrivesEqual(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	wire, err := proto.Marshal(timestamppb.Now())
	require.NoError(t, err)
	var sent, got *timestamppb.Timestamp = new(timestamppb.Timestamp), nil
	require.NoError(t, proto.Unmarshal(wire, sent))
	testkit.Insert(t, db, carrier[*timestamppb.Timestamp]{sent})

	reg := queue.NewRegistry()
	queue.Register(reg, func(_ context.Context, job *queue.Job[carrier[*timestamppb.Timestamp]]) error {
		got = job.Payload.Value
		return nil
	})
	queuetest.WorkAll(t, db, reg)
	assert.True(t, proto.Equal(sent, got), "sent %v, got %v", sent, got)
}

func TestJSONNestsUpTo9000Levels(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	nested := func(depth int) json.RawMessage { return json.RawMessage(testdb.NestedJSON(depth)) }
	const refusal = "nests deeper than the limit of 9000 levels"
	tooDeep := []int{9001, 10_001, 10_002}
	for _, depth := range tooDeep {
		for _, p := range []queue.Payload{queue.Raw("carrier", nested(depth)), carrier[json.RawMessage]{nested(depth - 1)}} {
			_, err := queue.Insert(t.Context(), db, p)
			require.ErrorContains(t, err, refusal)
			_, err = queue.InsertMany(t.Context(), db, []queue.Payload{testkit.Task{}, p})
			require.ErrorContains(t, err, refusal)
		}
	}
	assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.jobs`))

	id := testkit.Insert(t, db, carrier[json.RawMessage]{nested(8999)})
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[carrier[json.RawMessage]]) error {
		assert.Equal(t, nested(8999), job.Payload.Value)
		for _, depth := range tooDeep {
			assert.ErrorContains(t, job.SetProgress(ctx, nested(depth)), refusal)
			assert.ErrorContains(t, job.SetResult(nested(depth)), refusal)
		}
		assert.NoError(t, job.SetProgress(ctx, nested(9000)))
		return job.SetResult(nested(9000))
	})
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, nested(9000), testkit.Get(t, db, id).Result)
}
