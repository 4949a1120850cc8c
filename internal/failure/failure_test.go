package failure

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
)

func TestOutcome(t *testing.T) {
	t.Parallel()
	live, boom, notBegun := t.Context(), errors.New("boom"), errors.New("not begun")
	ended := func(cause error) context.Context {
		ctx, cancel := context.WithCancelCause(live)
		cancel(cause)
		return ctx
	}
	inBatch := func(a Attempt) Attempt { a.TakesBatch, a.Shared = true, a.FromCall; return a }
	minute := func() backoff.BackOff { return backoff.NewConstantBackOff(time.Minute) }
	stop := func() backoff.BackOff { return &backoff.StopBackOff{} }

	for name, c := range map[string]struct {
		attempt Attempt
		policy  func() backoff.BackOff
		want    string
	}{
		"an error":               {Attempt{Ctx: live, Err: boom}, minute, "retry after 1m0s"},
		"a delay of its own":     {Attempt{Ctx: live, Err: &RetryAfter{boom, time.Hour}}, stop, "retry after 1h0m0s"},
		"a permanent error":      {Attempt{Ctx: live, Err: backoff.Permanent(boom)}, minute, "fail"},
		"a policy that stops":    {Attempt{Ctx: live, Err: boom}, stop, "fail"},
		"a short snooze":         {Attempt{Ctx: live, Err: Snooze(0)}, minute, "snooze after 100ms"},
		"a shutdown":             {Attempt{Ctx: ended(engine.ErrShutdown), Err: boom}, minute, "release"},
		"a handler never called": {Attempt{Ctx: live, Err: notBegun}, minute, "release"},

		"the batch's error":           {inBatch(Attempt{Ctx: live, Err: boom, FromCall: true}), minute, "retry after 1m0s in batches of 4"},
		"the batch's permanent error": {inBatch(Attempt{Ctx: live, Err: backoff.Permanent(boom), FromCall: true}), minute, "retry in batches of 4"},
		"the job's permanent error":   {inBatch(Attempt{Ctx: live, Err: backoff.Permanent(boom)}), minute, "fail"},
		"a policy that stops a batch": {inBatch(Attempt{Ctx: live, Err: boom, FromCall: true}), stop, "retry in batches of 1"},
		"another job's cancellation":  {inBatch(Attempt{Ctx: ended(engine.ErrCancelled), Err: boom, FromCall: true, Stopped: true}), minute, "release"},
	} {
		c.attempt.NotBegun = notBegun
		o := c.attempt.Outcome(&model.Claimed{AttemptNumber: 1}, 8, c.policy, map[int]time.Duration{})
		got := string(o.Verdict)
		if o.Delay > 0 {
			got += fmt.Sprint(" after ", o.Delay)
		}
		if o.Failure != nil && o.Failure.MaxBatch > 0 {
			got += fmt.Sprint(" in batches of ", o.Failure.MaxBatch)
		}
		assert.Equal(t, c.want, got, name)
	}
}
