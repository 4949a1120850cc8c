package suite

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestStepsSurviveALostRequestOrReply(t *testing.T) {
	t.Parallel()
	const value = "only in the request that stores the step"
	for name, c := range map[string]struct {
		marker        string
		inTx, deliver bool
		runs          int
	}{
		"Step, request":          {marker: value, runs: 1},
		"Step, reply":            {marker: value, deliver: true, runs: 1},
		"StepTx, begin":          {marker: "_begin_attempt", inTx: true, runs: 1},
		"StepTx, commit":         {marker: value, inTx: true, runs: 2},
		"StepTx, commit's reply": {marker: value, inTx: true, deliver: true, runs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testkit.LedgerDB(t)
			lossy, sprung := lossyDB(t, db, c.marker, c.deliver)

			runs, failures := 0, 0
			write := func(ctx context.Context, db queue.DB) (string, error) {
				runs++
				_, err := db.Exec(ctx, `insert into ledger values (1)`)
				return value, err
			}
			id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
			queuetest.WorkAll(t, lossy, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) (err error) {
				for range 2 {
					if c.inTx {
						_, err = queue.StepTx(ctx, "write", func(ctx context.Context, tx pgx.Tx) (string, error) { return write(ctx, tx) })
					} else {
						_, err = queue.Step(ctx, "write", func(ctx context.Context) (string, error) { return write(ctx, db) })
					}
					if err == nil {
						return nil
					}
					failures++
				}
				return errors.Join(testkit.ErrBoom, err)
			}))

			job := testkit.Get(t, db, id)
			assert.Equal(t, queue.StateCompleted, job.State, "%v", job.Errors)
			assert.True(t, sprung.Load())
			assert.Equal(t, c.runs, runs)
			assert.Equal(t, c.runs-1, failures, "the handler hears of a failure only if nothing was stored")
			assert.Equal(t, []int{1}, testkit.Ledger(t, db))
		})
	}
}

// An attempt that got no answer to its COMMIT asks whether the step was stored. By then it may have lost its job.
func TestAStepOfALaterAttemptIsNotTakenForAnUnansweredCommit(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		_, err := queue.StepTx(ctx, "write", func(context.Context, pgx.Tx) (string, error) { return "later", nil })
		return err
	}))
	assert.True(t, testkit.Scalar[bool](t, db, `select queue._step_committed($1, 'write', '"later"', 1)`, id))
	assert.False(t, testkit.Scalar[bool](t, db, `select queue._step_committed($1, 'write', '"earlier"', 1)`, id))
}
