package ormtest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// A hook gets such a client from its mutation.
func TestEntClientOfATransaction(t *testing.T) {
	t.Parallel()
	d := migrated(t)
	tx, err := entClient(d.open(pgxDriver)).Tx(t.Context())
	require.NoError(t, err)
	insertKeyedBatch(t, queue.SQL(tx.Client()))
	require.NoError(t, tx.Rollback())
	assert.Empty(t, d.jobs())
}

func TestEntClientOutsideATransaction(t *testing.T) {
	t.Parallel()
	d := unmigrated(t)
	client := queue.SQL(entClient(d.open(pgxDriver)))
	require.ErrorContains(t, queue.Migrate(t.Context(), client), "cannot begin a transaction; pass one")

	require.NoError(t, queue.Migrate(t.Context(), d.pool))
	_, err := queue.Insert(t.Context(), client, Receipt{"at once"})
	require.NoError(t, err)
	assert.Equal(t, []string{"at once"}, d.jobs())
}
