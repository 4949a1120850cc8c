package suite

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// A batch this large takes its keys in another way than a small one, as long as they all look free.
func TestLargeBatchLosesOnlyTheKeyThatARivalCommits(t *testing.T) {
	t.Parallel()
	const jobs, contended = 1500, 700
	db := queuetest.NewDB(t)
	for _, commit := range []bool{true, false} {
		batch := make([]queue.Payload, jobs)
		for i := range batch {
			key := fmt.Sprint(commit, i)
			option := []queue.InsertOption{queue.Unique(key), queue.UniqueFor(key, time.Hour), queue.Debounce(key, time.Hour)}[i%3]
			batch[i] = queue.With(testkit.Task{N: i}, option)
		}
		rival, tx := testkit.Begin(t, db), testkit.Begin(t, db)
		rivalsJob := testkit.Insert(t, rival, batch[contended])
		first := insertBehind(t, db, rival, commit, func() ([]queue.Inserted, error) { return queue.InsertMany(t.Context(), tx, batch) })
		require.NoError(t, tx.Commit(t.Context()))
		require.Len(t, first, jobs)
		assert.Equal(t, commit, first[contended].ID == rivalsJob)

		again, err := queue.InsertMany(t.Context(), db, batch)
		require.NoError(t, err)
		for i := range batch {
			require.Equal(t, commit && i == contended, first[i].Duplicate, "job %d", i)
			require.Equal(t, queue.Inserted{ID: first[i].ID, Duplicate: true}, again[i], "job %d", i)
		}
	}
	assert.Equal(t, 2*jobs, testkit.Count(t, db))
}
