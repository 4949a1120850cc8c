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
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestListingWithADeeplyNestedJobCanBeReadBack(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	require.NoError(t, queue.Cancel(t.Context(), db, id))
	for depth, asString := range map[int]bool{9000: false, 9001: true, 10_000: true, 10_001: true} {
		stored := testdb.NestedJSON(depth)
		testdb.OverwritePayload(t, db, id, stored)
		testkit.Exec(t, db, `update queue.done set result = $1`, stored)
		testkit.Exec(t, db, `insert into queue.job_detail (id, progress) values ($1, $2) on conflict (id) do update set progress = $2`, id, stored)

		listing, err := queue.List(t.Context(), db, queue.Filter{}, queue.Page{})
		require.NoError(t, err)
		data, err := json.Marshal(listing)
		require.NoError(t, err, "at depth %d", depth)
		var back queue.Listing
		require.NoError(t, json.Unmarshal(data, &back))
		if asString {
			stored = strconv.Quote(stored)
		}
		for _, job := range []*queue.Info{testkit.Get(t, db, id), back.Jobs[0]} {
			for _, got := range []json.RawMessage{job.RawPayload, job.Progress, job.Result} {
				assert.Equal(t, stored, string(got))
			}
		}
	}
}

func TestStructThatEmbedsInfoEncodesItsOwnFields(t *testing.T) {
	t.Parallel()
	data, err := json.Marshal(struct {
		queue.Info
		Owner string `json:"owner"`
	}{queue.Info{ID: 3}, "ada"})
	require.NoError(t, err)
	assert.Regexp(t, `^\{"id":3,.*"owner":"ada"}$`, string(data))
}

func TestJobEncodesItsInfoAndItsPayload(t *testing.T) {
	t.Parallel()
	job := queue.Job[testkit.Task]{Info: queue.Info{ID: 3, Kind: "<task>"}, Payload: testkit.Task{N: 7}}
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
	info := testkit.Get(t, db, testkit.Insert(t, db, testkit.Task{N: 7}))
	var job queue.Job[testkit.Task]
	require.NoError(t, job.SetResult(info))
	var back queue.Info
	require.NoError(t, job.DecodeResult(&back))
	assert.Equal(t, info.ID, back.ID)
	assert.JSONEq(t, `{"N":7}`, string(back.RawPayload))
}
