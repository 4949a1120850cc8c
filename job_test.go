package queue_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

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

func TestProgressIsTheNextAttemptsCheckpoint(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	var starts []int
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, job *queue.Job[testkit.Task]) error {
		var done int
		assert.NoError(t, job.DecodeProgress(&done))
		starts = append(starts, done)
		assert.NoError(t, job.SetProgress(ctx, done+10))
		assert.Equal(t, job.Progress, testkit.Get(t, db, id).Progress, "visible at once")
		if done < 20 {
			return testkit.ErrBoom
		}
		return nil
	}), queue.Config{Backoff: testkit.NoBackoff})
	assert.Equal(t, []int{0, 10, 20}, starts)
}
