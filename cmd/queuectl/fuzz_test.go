package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// FuzzInsert requires that the input of "jobs insert" is either refused as the user's mistake,
// by its line or the job that it names, or gives one job for each line that is not blank, as that line describes it.
func FuzzInsert(f *testing.F) {
	const start = `{"kind":"a","payload":1,`
	for _, seed := range []string{
		"", goodLine, "\ufeff" + goodLine, "\r\n \t\r\n" + `{"kind":"é","payload":"Zoë 🙂"}` + "\r\n\r\n" + `{"payload":null,"kind":"b"}`,
		"\xff\xfe" + strings.Join(strings.Split(goodLine, ""), "\x00") + "\x00", // UTF-16
		start + `"queue":"q","group":"g","priority":-2,"max_attempts":3,"delay":"1h","expires":"2d","tags":["x","y"]}`,
		start + `"run_at":"2100-01-31 09:00:00.5+01"}`, start + `"run_at":"0000-01-01T00:00:00Z"}`, start + `"delay":"106751d"}`,
		strings.Repeat(start+`"unique_key":"k"}`+"\n", 2), start + `"unique_key":"k","unique_for":"1h"}`,
		strings.Repeat(start+`"unique_key":"k","debounce":"1s"}`+"\n", 2),
		start + `"after":[],"after_end":[0]}`, start + `"before":-1}`, start + `"group":"\u0000"}`, start + `"tags":[null,""]}`,
		`{"kind":"a","payload":{"n": [1e999, "\u0000\ud800"]}}`, goodLine + `{"kind":"a"`, "[" + goodLine + "]", start + `"kind":"b"}`,
		goodLine + "\ufeff" + goodLine, strings.TrimSpace(goodLine) + "\r" + goodLine, `{"kind":"caf` + "\xe9" + `","payload":1}`,
	} {
		f.Add(seed)
	}
	db := queuetest.NewDB(f)

	f.Fuzz(func(t *testing.T, input string) {
		tx := testkit.Begin(t, db) // as the command does, but always rolled back
		l := &loader{keepAll: true}
		if err := l.load(t.Context(), tx, strings.NewReader(input)); err != nil {
			_, isUsersMistake := errors.AsType[exitError](err)
			require.True(t, isUsersMistake && conn.SQLState(err) == "", "got %v", err)
			require.ErrorContains(t, err, "nothing was inserted: line ")
			return
		}
		require.Equal(t, l.result.Inserted, testkit.Scalar[int64](t, tx, `select count(*) from queue.job`))

		text, _, err := transform.String(unicode.BOMOverride(transform.Nop), input)
		require.NoError(t, err)
		reported := l.result.Jobs
		for i, line := range strings.Split(text, "\n") {
			if strings.TrimSpace(line) == "" {
				continue
			}
			require.NotEmpty(t, reported, "line %d was dropped", i+1)
			require.Equal(t, i+1, reported[0].Line)
			job, err := queue.Get(t.Context(), tx, reported[0].ID)
			require.NoError(t, err)
			requireJobOfLine(t, job, line, reported[0].Duplicate)
			reported = reported[1:]
		}
		require.Empty(t, reported)
	})
}

func requireJobOfLine(t *testing.T, job *queue.Info, line string, duplicate bool) {
	t.Helper()
	var want struct {
		Kind, Queue, Group string
		Payload            json.RawMessage
		Priority           int
		MaxAttempts        int `json:"max_attempts"`
		Debounce           *string
	}
	require.NoError(t, json.Unmarshal([]byte(strings.TrimSpace(line)), &want))
	require.Equal(t, want.Kind, job.Kind)
	if duplicate || want.Debounce != nil { // another line may have given the rest
		return
	}
	var payload bytes.Buffer
	require.NoError(t, json.Compact(&payload, want.Payload))
	require.Equal(t,
		[]any{payload.String(), cmp.Or(want.Queue, "default"), want.Group, want.Priority, cmp.Or(want.MaxAttempts, 25)},
		[]any{string(job.RawPayload), job.Queue, job.Group, job.Priority, job.MaxAttempts})
}
