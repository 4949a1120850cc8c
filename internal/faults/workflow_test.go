//go:build faults

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// workflow is worked by a handler that has a step of every sort, and then follows its script.
type workflow script

func (workflow) Kind() string { return "workflow" }

// The steps of a workflow that call a function. The second adds a row to the table step_effect.
const plainStep, txStep = "plain", "transactional"

func (w *worker) runWorkflow(ctx context.Context, job *queue.Job[workflow]) error {
	name := runName(job.StartedAt.UnixMicro())
	note := func(what, step, value string) {
		e := eventOf(what, &job.Info)
		e.Step, e.Value = step, value
		w.ledger.write(e, nil)
	}

	value, err := queue.Step(ctx, plainStep, func(context.Context) (string, error) {
		note(stepCalled, plainStep, name)
		time.Sleep(30 * time.Millisecond) // long enough for a fault to catch
		return name, nil
	})
	if err != nil {
		return err
	}
	note(stepReturned, plainStep, value)

	if err := queue.Sleep(ctx, "sleep", 30*time.Millisecond); err != nil {
		return err
	}

	value, err = queue.StepTx(ctx, txStep, func(ctx context.Context, tx pgx.Tx) (string, error) {
		note(stepCalled, txStep, name)
		_, err := tx.Exec(ctx, `insert into public.step_effect select $1, $2 from pg_sleep(0.03)`, job.ID, name)
		return name, err
	})
	if err != nil {
		return err
	}
	note(stepReturned, txStep, value)

	// A job that misses its signal stays blocked, which the audit reports.
	signal := job.Payload.Text
	if value, err = queue.Await[string](ctx, signal, never); err != nil {
		return err
	} else if value != signal {
		return queue.Permanent(fmt.Errorf("the signal %s had the value %q", signal, value))
	}
	if err := queue.Join(ctx, "join", job.Payload.Join); err != nil {
		return err
	}
	return perform(ctx, w, nil, job)
}
