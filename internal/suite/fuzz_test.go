package suite

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/lossless"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// Each input is tried in a transaction that is rolled back, so that none affects the next.

// isPostgresText reports whether the server can receive s as text at all.
func isPostgresText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// FuzzReceipt requires that only a job's own receipt changes it, and that text of another shape is
// refused as not a receipt. In an input, I and T stand for the id and the token of a running job.
func FuzzReceipt(f *testing.F) {
	for _, seed := range []string{
		"I:T", "00I:T", "9I:T", "I:0000000000000000", "I:ffffffffffffffff", "999999999999999999:T", "9999999999999999999:T",
		"", ":", "I", "I:", ":T", "I:T0", "I:T:T", "-I:T", "+I:T", " I:T", "I:T\n", "I:T\r\n", "\ufeffI:T", `"I:T"`, "١:T", "I:T\x00", "I:\xff",
	} {
		for call := range uint8(4) {
			f.Add(seed, call)
		}
	}
	db := queuetest.NewDB(f)
	var (
		id      int64
		receipt string
	)
	_, err := queue.Insert(f.Context(), db, testkit.Task{})
	require.NoError(f, err)
	require.NoError(f, db.QueryRow(f.Context(), `select id, receipt from queue.dequeue(lease => '30 days')`).Scan(&id, &receipt))
	_, token, _ := strings.Cut(receipt, ":")
	fillIn, wellFormed := strings.NewReplacer("I", fmt.Sprint(id), "T", token), regexp.MustCompile(`^[0-9]{1,18}:[0-9a-f]{16}$`)
	calls := []string{
		`queue.complete($1)`, `queue.fail($1, 'failed')`, `queue.extend($1, '1 hour')`,
		`(queue.complete_many(array['0:0000000000000000', $1, $1]))[2]`,
	}

	f.Fuzz(func(t *testing.T, text string, call uint8) {
		text = fillIn.Replace(text)
		tx := testkit.Begin(t, db)
		const runningRows = `select coalesce(string_agg(r::text, ''), '') from queue.running r`
		before := testkit.Scalar[string](t, tx, runningRows)
		var held bool
		err := tx.QueryRow(t.Context(), "select "+calls[int(call)%len(calls)], text).Scan(&held)
		switch {
		case !isPostgresText(text):
			require.True(t, conn.IsBadData(err), "got %v", err)
		case !wellFormed.MatchString(text):
			require.ErrorContains(t, err, "is not a receipt")
		default:
			require.NoError(t, err)
			require.Equal(t, strings.TrimLeft(text, "0") == receipt, held)
			require.Equal(t, held, before != testkit.Scalar[string](t, tx, runningRows), "whether the job changed")
		}
	})
}

// FuzzPayload requires that Raw and the SQL function insert both take exactly the texts that
// are JSON, and that Go and SQL then both read back what was given.
func FuzzPayload(f *testing.F) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, seed := range []string{
		`{}`, `null`, `{"a":1,"a":2}`, " {\r\n\t\"a\" : [1.0, -0, 1e999999, 12345678901234567890] }\r\n", `"Zoë 🙂 <&> \u0000 \ufffd"`,
		`"\ud800"`, `"\udc00\ud800"`, "\"\u2028\ufffd\"", `"\\"`, `"` + strings.Repeat("[", 2*lossless.MaxDepth+1) + `"`,
		``, ` `, `{`, `{} {}`, `{"a":1,}`, `01`, `NaN`, `'a'`, `"\x"`, "\"\n\"", "\ufeff{}", "\f1", "\"caf\xe9\"", "\"\x00\"",
		nested(lossless.MaxDepth), nested(lossless.MaxDepth + 1),
		strings.Repeat("[", 2*lossless.MaxDepth), // never closed, and so deep that the server's parser would run out of stack
	} {
		f.Add(seed)
	}
	db := queuetest.NewDB(f)

	f.Fuzz(func(t *testing.T, payload string) {
		ctx, tx := t.Context(), testkit.Begin(t, db)
		var compact bytes.Buffer
		valid := json.Compact(&compact, []byte(payload)) == nil && utf8.ValidString(payload) &&
			!lossless.NestsDeeper([]byte(payload), lossless.MaxDepth)

		fromGo, err := queue.Insert(ctx, tx, queue.Raw("task", []byte(payload)))
		require.Equal(t, valid, err == nil, "Raw: %v", err)
		if !valid {
			require.Empty(t, conn.SQLState(err), "Go must refuse it before the server does")
			require.NotContains(t, err.Error(), "panic")
			require.False(t, testkit.Scalar[bool](t, tx, `select exists (select from queue.job)`))
		}
		var fromSQL int64
		err = tx.QueryRow(ctx, `select queue.insert('task', $1::text)`, payload).Scan(&fromSQL)
		if !valid {
			require.True(t, conn.IsBadData(err), "queue.insert: %v", err)
			return
		}
		require.NoError(t, err)

		for id, want := range map[int64]string{fromGo.ID: compact.String(), fromSQL: payload} {
			job, err := queue.Get(ctx, tx, id)
			require.NoError(t, err)
			require.Equal(t, strings.TrimSpace(want), strings.TrimSpace(string(job.RawPayload)))
			require.Equal(t, want, testkit.Scalar[string](t, tx, `select payload::text from queue.jobs where id = $1`, id))
		}
		require.Equal(t, []string{compact.String(), payload},
			testkit.Scalar[[]string](t, tx, `select array_agg(payload::text order by id) from queue.dequeue(max_jobs => 2)`))
	})
}
