//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queue/queue"
)

// script says what a job's handler does, in the order of the fields.
type script struct {
	Batch int64  `json:",omitzero"` // the transaction that inserted it
	Text  string `json:",omitzero"` // only carried; a workflow awaits the signal of this name
	Join  int64  `json:",omitzero"` // the job that a workflow joins

	Query    string        `json:",omitzero"` // run in the handler's transaction, on the first attempt
	Hog      bool          `json:",omitzero"` // keep one of the application's connections
	Kill     bool          `json:",omitzero"` // SIGKILL its own process
	Freeze   bool          `json:",omitzero"` // SIGSTOP it, on the first attempt
	Sleep    time.Duration `json:",omitzero"`
	Hold     bool          `json:",omitzero"` // wait until the test opens the worker's gate
	Deaf     bool          `json:",omitzero"` // the same, but ignore the context, in Query too
	Progress bool          `json:",omitzero"` // store the run's name as progress
	Result   bool          `json:",omitzero"` // and as the result
	Fails    int           `json:",omitzero"` // how many attempts return an error
	Panics   int           `json:",omitzero"` // or panic
	Doomed   bool          `json:",omitzero"` // fail for good
}

// plain is worked by a handler from Register.
type plain script

func (plain) Kind() string { return "plain" }

// transactional is worked by one from RegisterTx, by a pull or by the SQL worker. Before its script
// it adds a row to the table effect.
type transactional script

func (transactional) Kind() string { return "transactional" }

// batched is like transactional, for a handler from RegisterBatchTx.
type batched script

func (batched) Kind() string { return "batched" }

// announced is an event. Each of its subscriptions works it as a transactional job.
type announced script

func (announced) Kind() string { return "announced" }

const singleSubscription, batchSubscription, sqlSubscription = "single", "batch", "sql"

var subscriptions = []string{singleSubscription, batchSubscription, sqlSubscription}

// scripted is any of the payloads that are a script.
type scripted interface {
	plain | transactional | batched | announced | workflow
	queue.Payload
}

// runName tells one run of a job from another, in what the job stores.
func runName(claimed int64) string { return fmt.Sprintf("run %d", claimed) }

func eventOf(what string, job *queue.Info) event {
	return event{What: what, Job: job.ID, Attempt: job.Attempt, Claimed: job.StartedAt.UnixMicro()}
}

// performEach is a batch handler. An error fails its job alone, and a panic the whole batch. It writes
// its effects in one statement, and leaves out the jobs that will fail, since the transaction commits.
func performEach[T scripted](w *worker) func(context.Context, pgx.Tx, []*queue.Job[T]) error {
	return func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[T]) error {
		var ids, claims []int64
		for _, job := range jobs {
			if s := script(job.Payload); job.Attempt > s.Fails && !s.Doomed {
				ids, claims = append(ids, job.ID), append(claims, job.StartedAt.UnixMicro())
			}
		}
		if _, err := tx.Exec(ctx, `insert into public.effect select * from unnest($1::bigint[], $2::bigint[])`, ids, claims); err != nil {
			return err
		}
		for _, job := range jobs {
			if err := perform(ctx, w, nil, job); err != nil && slices.Contains(ids, job.ID) {
				return err // its effect must be rolled back
			} else if err != nil {
				job.Fail(err)
			}
		}
		return nil
	}
}

// perform follows a job's script. If tx is not nil, it first writes the job's effect there.
func perform[T scripted](ctx context.Context, w *worker, tx pgx.Tx, job *queue.Job[T]) (err error) {
	s, e := script(job.Payload), eventOf(started, &job.Info)
	e.Batch = s.Batch
	name := runName(e.Claimed)
	if tx != nil {
		if _, err := tx.Exec(ctx, `insert into public.effect values ($1, $2)`, job.ID, e.Claimed); err != nil {
			return err
		}
	}
	w.ledger.write(e, nil)
	defer func() {
		if e.What = ended; ctx.Err() != nil {
			e.Cause = context.Cause(ctx).Error()
		}
		w.ledger.write(e, err)
	}()

	heeded := ctx
	if s.Deaf {
		heeded = context.WithoutCancel(ctx)
	}
	if s.Query != "" && job.Attempt == 1 {
		if _, err := tx.Exec(heeded, s.Query); err != nil {
			return err
		}
	}
	if s.Hog {
		conn, err := w.app.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	if s.Kill {
		signalSelf(syscall.SIGKILL)
	}
	if s.Freeze && job.Attempt == 1 {
		signalSelf(syscall.SIGSTOP)
	}
	time.Sleep(s.Sleep)
	if s.Hold || s.Deaf {
		if err := w.awaitGate(heeded); err != nil {
			return err
		}
	}
	if s.Progress {
		if err := job.SetProgress(heeded, name); err != nil {
			return err
		}
	}
	if s.Result {
		if err := job.SetResult(name); err != nil {
			return err
		}
	}
	switch {
	case job.Attempt <= s.Fails:
		return errors.New(name)
	case job.Attempt <= s.Panics:
		err = errors.New(name) // for the ledger
		panic(name)
	case s.Doomed:
		return queue.Permanent(errors.New(name))
	}
	return nil
}

func signalSelf(signal syscall.Signal) {
	if err := syscall.Kill(os.Getpid(), signal); err != nil {
		panic(err)
	}
	time.Sleep(500 * time.Millisecond) // another thread may be the one to take the signal
}

func (w *worker) awaitGate(ctx context.Context) error {
	for {
		if _, err := os.Stat(filepath.Join(w.Dir, gateFile)); err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}
