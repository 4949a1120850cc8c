package suite

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

func TestMiddlewareThatCallsTheHandlerAgainReplaysItsSteps(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id, runs, got := testkit.Insert(t, db, testkit.Task{}), 0, []int(nil)
	twice := func(ctx context.Context, _ *queue.Info, next func(context.Context) error) error {
		return errors.Join(next(ctx), next(ctx))
	}
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		n, err := queue.Step(ctx, "count", func(context.Context) (int, error) { runs++; return runs, nil })
		got = append(got, n)
		return errors.Join(err, queue.Sleep(ctx, "none", 0))
	}), queue.Config{Middleware: []queue.Middleware{twice}})
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
	assert.Equal(t, []int{1, 1}, got)
}

func TestSuspensionStandsIfTheHandlerIsAbandoned(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{}, queue.MaxAttempts(1))
	testkit.StartPool(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		_ = queue.Sleep(ctx, "nap", time.Hour)
		<-t.Context().Done()
		return nil
	}), queue.Config{})
	assert.Zero(t, testkit.AwaitState(t, db, id, queue.StateBlocked).Attempt)
}

func TestRunUntilIdleWorksAJobWhoseSignalCrossedItsSuspension(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	id := testkit.Insert(t, db, testkit.Task{})
	queuetest.WorkAll(t, db, testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) error {
		for i := range 3 {
			if _, err := queue.Await[int](ctx, fmt.Sprint(i), time.Hour); err != nil {
				// This is what the two leave behind when neither sees the other.
				testkit.Exec(t, db, fmt.Sprintf(`create or replace function cross_it() returns trigger language plpgsql as $$ begin
						insert into queue.sent_signal (name, sent_at, value) values ('%d', now(), '1') on conflict do nothing; return null; end $$;
					drop trigger if exists crosses on queue.blocked;
					create constraint trigger crosses after insert on queue.blocked initially deferred for each row execute function public.cross_it()`, i))
				return err
			}
		}
		return nil
	}))
	assert.Equal(t, queue.StateCompleted, testkit.Get(t, db, id).State)
}

func TestSignalThatIsPrunedBeforeItsJobResumesIsNotMissed(t *testing.T) {
	t.Parallel()
	db := queuetest.NewDB(t)
	testkit.Insert(t, db, testkit.Task{})
	var got string
	reg := testkit.Tasks(func(ctx context.Context, _ *queue.Job[testkit.Task]) (err error) {
		got, err = queue.Await[string](ctx, "s", time.Hour)
		return err
	})
	queuetest.WorkAll(t, db, reg)
	require.NoError(t, errors.Join(queue.Pause(t.Context(), db, "default"), queue.Signal(t.Context(), db, "s", "in time")))
	testkit.Exec(t, db, `update queue.sent_signal set sent_at = sent_at - interval '31 days';
		update queue.step set deadline = deadline - interval '31 days'`)
	queuetest.WorkAll(t, db, reg)
	require.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.sent_signal`))

	require.NoError(t, queue.Resume(t.Context(), db, "default"))
	queuetest.WorkAll(t, db, reg)
	assert.Equal(t, "in time", got)
}
