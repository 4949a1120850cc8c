package ormtest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"

	"github.com/queue/queue"
)

func TestBunHandlesAreRefusedWithTheLineToWrite(t *testing.T) {
	t.Parallel()
	d := migrated(t)
	db := d.bun(bunDriver)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()

	require.NoError(t, db.RunInTx(t.Context(), nil, func(ctx context.Context, tx bun.Tx) error {
		type repository struct{ bun.IDB }
		for _, refused := range []struct {
			db   queue.DB
			line string
		}{
			{queue.SQL(tx), "queue.SQL(tx.Tx)"},
			{queue.SQL(&tx), "queue.SQL(tx.Tx)"},
			{queue.SQL(bun.IDB(tx)), "queue.SQL(tx.Tx)"},
			{queue.SQL(repository{tx}), "queue.SQL(tx.Tx)"},
			{queue.SQL(db), "queue.SQL(db.DB)"},
			{queue.SQL(conn), "queue.SQL(conn.Conn)"},
		} {
			_, err := queue.Insert(ctx, refused.db, Receipt{"refused"})
			assert.ErrorContains(t, err, refused.line)
		}
		_, err := queue.Insert(ctx, queue.SQL(tx.Tx), Receipt{"in the same transaction"})
		return err
	}))
	_, err = queue.Insert(t.Context(), queue.SQL(conn.Conn), Receipt{"on the connection"})
	require.NoError(t, err)
	assert.Equal(t, []string{"in the same transaction", "on the connection"}, d.jobs())
}

func TestBunNestedTransaction(t *testing.T) {
	t.Parallel()
	d := migrated(t)
	require.NoError(t, d.bun(bunDriver).RunInTx(t.Context(), nil, func(ctx context.Context, outer bun.Tx) error {
		assert.ErrorIs(t, bun.IDB(outer).RunInTx(ctx, nil, func(_ context.Context, tx bun.Tx) error {
			insertKeyedBatch(t, queue.SQL(tx.Tx))
			return errRollBack
		}), errRollBack)
		_, err := queue.Insert(ctx, queue.SQL(outer.Tx), Receipt{"outer"})
		return err
	}))
	assert.Equal(t, []string{"outer"}, d.jobs())
}
