package queue_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testdb"
	"github.com/queue/queue/queuetest"
)

func TestListingWithADeeplyNestedJobCanBeReadBack(t *testing.T) {
	t.Parallel()
	for depth, asString := range map[int]bool{9000: false, 9001: true, 10_000: true, 10_001: true} {
		stored := testdb.NestedJSON(depth)
		raw := json.RawMessage(stored)
		info := queue.Info{RawPayload: raw, Progress: raw, Result: raw}
		for _, v := range []any{info, &info, &queue.Job[task]{Info: info}} {
			_, err := json.Marshal(v)
			require.NoError(t, err, "%T at depth %d", v, depth)
		}
		data, err := json.Marshal(queue.Listing{Jobs: []*queue.Info{&info}})
		require.NoError(t, err)
		assert.Equal(t, stored, string(info.RawPayload), "encoding leaves the job alone")

		var back queue.Listing
		require.NoError(t, json.Unmarshal(data, &back))
		if asString {
			stored = strconv.Quote(stored)
		}
		for _, got := range []json.RawMessage{back.Jobs[0].RawPayload, back.Jobs[0].Progress, back.Jobs[0].Result} {
			assert.Equal(t, stored, string(got))
		}
	}
}

func TestJobEncodesItsInfoAndItsPayload(t *testing.T) {
	t.Parallel()
	job := queue.Job[task]{Info: queue.Info{ID: 3, Kind: "<task>"}, Payload: task{7}}
	for _, v := range []any{job, &job} {
		var out strings.Builder
		enc := json.NewEncoder(&out)
		enc.SetEscapeHTML(false)
		require.NoError(t, enc.Encode(v))
		assert.Contains(t, out.String(), `{"id":3,"kind":"<task>",`)
		assert.Contains(t, out.String(), `"payload":null,"Payload":{"N":7}}`)
	}
}

func TestInfoCanBeAResult(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	info := getJob(t, db, insertJob(t, db, task{7}))
	var job queue.Job[task]
	require.NoError(t, job.SetResult(info))
	var back queue.Info
	require.NoError(t, job.DecodeResult(&back))
	assert.Equal(t, info.ID, back.ID)
	assert.JSONEq(t, `{"N":7}`, string(back.RawPayload))
}
