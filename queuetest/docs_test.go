package queuetest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/queuetest"
)

type Reminder struct{ To string }

func (Reminder) Kind() string { return "reminder" }

func signUp(ctx context.Context, db queue.DB, address string) error {
	_, err := queue.Insert(ctx, db, Reminder{To: address}, queue.Delay(72*time.Hour))
	return err
}

// docs/testing.md opens with this test.
func TestSignUpSendsAReminder(t *testing.T) {
	t.Parallel()
	var sent []string
	reg := queue.NewRegistry()
	queue.Register(reg, func(_ context.Context, job *queue.Job[Reminder]) error {
		sent = append(sent, job.Payload.To)
		return nil
	})

	db := queuetest.NewDB(t)
	require.NoError(t, signUp(t.Context(), db, "ada@example.com"))
	queuetest.RequireInserted(t, db, Reminder{To: "ada@example.com"})

	queuetest.WorkAll(t, db, reg)
	assert.Empty(t, sent, "the reminder is not due yet")

	queuetest.Advance(t, db, 72*time.Hour)
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, []string{"ada@example.com"}, sent)
}
