package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

const (
	maxWriteOutcomes, maxWriteBytes = 5000, 16 << 20
	// Claims stop while more than this many bytes of results and errors wait to be stored.
	maxBacklogBytes = 64 << 20
	// writeInterval is the least time between writes, so that under load they are large.
	writeInterval = 20 * time.Millisecond
	// An outcome that cannot be stored yet waits for minRetryIn, and then longer, up to maxRetryIn.
	minRetryIn, maxRetryIn = 10 * time.Millisecond, 200 * time.Millisecond
)

// recorder stores outcomes, many in a statement, and keeps each until it has.
type recorder struct {
	rt         *runtime
	failures   *conn.FailureLog // of whole writes
	refusals   *conn.FailureLog // of single outcomes
	maxBacklog int              // of outcomes, at which claims stop
	arrived    signal
	hurry      signal // an outcome has arrived that other jobs may be waiting for
	limit      int    // of a write; halved when one fails, in case its size was the cause
	keyWait    keyWait

	mu      sync.Mutex // guards the rest
	pending []*pending // oldest first
	bytes   int
	urgent  []string // queues whose outcomes are written at once
	tally   model.Tally
}

// pending is an outcome that has not been stored. Once it is in the list, only the
// goroutine that writes changes it, and never its Attempt's JobID or Token.
type pending struct {
	model.Outcome
	queue     string
	size      int
	txInDoubt bool
	retryIn   time.Duration
	retryAt   time.Time
	stored    bool

	afterStored []func(model.State)
}

func newRecorder(rt *runtime) *recorder {
	r := &recorder{
		rt: rt, tally: model.Tally{}, limit: maxWriteOutcomes, maxBacklog: 2000, arrived: newSignal(), hurry: newSignal(),
		failures: conn.NewFailureLog("record outcomes", rt.Log), refusals: conn.NewFailureLog("record one job's outcome", rt.Log),
	}
	for _, workers := range rt.Lease.Queues {
		r.maxBacklog += 2 * workers
	}
	return r
}

// batchEnd is what the recorder needs to know of a batch, beside its outcomes.
type batchEnd struct {
	committed map[int64]bool // the jobs that its transaction has completed, whose outcomes are therefore stored
	txInDoubt bool
	cancelled []int64 // as in Batch
	took      time.Duration

	afterStored map[int64][]func(model.State)
}

// add takes the outcomes of a batch, one for each job.
func (r *recorder) add(jobs []*model.Claimed, outcomes []model.Outcome, end batchEnd) {
	queue := jobs[0].Queue
	if len(end.committed) > 0 {
		r.rt.inbox.stored(queue)
	}
	var committed []*pending
	r.mu.Lock()
	for i, o := range outcomes {
		p := &pending{Outcome: o, queue: queue, size: o.Size(), txInDoubt: end.txInDoubt, afterStored: end.afterStored[o.Attempt.JobID]}
		if end.committed[o.Attempt.JobID] {
			p.Verdict, committed = model.Complete, append(committed, p)
		} else {
			r.pending, r.bytes = append(r.pending, p), r.bytes+p.size
			r.arrived.raise()
		}
		r.countAttempt(jobs[i], p.Verdict, end)
	}
	// A job that waited for others may be a link of a chain, whose next link waits for this outcome.
	if extra := jobs[0].Extra; slices.Contains(r.urgent, queue) || extra != nil && extra.Dependencies.Total > 0 {
		r.hurry.raise()
	}
	r.mu.Unlock()
	for _, p := range committed {
		p.markStored(model.StateCompleted)
	}
}

func (r *recorder) countAttempt(job *model.Claimed, verdict model.Verdict, end batchEnd) {
	if verdict == model.Release {
		return
	}
	counts := r.tally.Of(job.Queue, job.Kind)
	_, cancelled := slices.BinarySearch(end.cancelled, job.Attempt.JobID)
	switch {
	case verdict == model.Complete:
		counts.Completed++
	case verdict == model.Snooze, verdict == model.Suspend: // the attempt is given back, but it did wait and run
	case cancelled:
		counts.Cancelled++
	default:
		counts.Errored++
	}
	counts.Waited.Add(job.StartedAt.Sub(job.RunAt))
	counts.Ran.Add(end.took)
}

// markStored tells those who asked in which state the outcome has left its job.
func (p *pending) markStored(state model.State) {
	p.stored = true
	for _, fn := range p.afterStored {
		fn(state)
	}
}

// run records until ctx ends.
func (r *recorder) run(ctx context.Context) {
	defer r.endKeyWait()
	for ctx.Err() == nil {
		began := time.Now()
		// If outcomes come so fast that a pause would let them reach maxBacklog, there is none.
		if n := r.step(ctx, r.rt.conns.Do); n > 0 && n < r.maxBacklog/2 && r.limit == maxWriteOutcomes {
			wait(ctx, writeInterval-time.Since(began), r.hurry)
		}
	}
}

// flush is for a recorder that does not run. It stores the outcomes so far, or gives up
// after the length of a lease.
func (r *recorder) flush(ctx context.Context, do doFunc) error {
	ctx, cancel := context.WithTimeout(ctx, r.rt.Lease.Duration)
	defer cancel()
	for r.count() > 0 && ctx.Err() == nil {
		r.step(ctx, do)
	}
	r.endKeyWait()
	return r.unrecorded()
}

// unrecorded is the error for stopping now, if any outcome would be lost.
func (r *recorder) unrecorded() error {
	if n := r.count(); n > 0 {
		return errors.Join(fmt.Errorf("stopped with %d outcomes unrecorded, so those jobs will run again", n), r.failures.Err())
	}
	return nil
}

// step makes one write and returns its size, or waits until there may be one to make.
func (r *recorder) step(ctx context.Context, do doFunc) int {
	if r.keyWait.answered() {
		r.endKeyWait()
		return 0
	}
	outcomes := r.next()
	switch {
	case len(outcomes) > 0:
		err := r.store(ctx, do, outcomes)
		r.forgetStored()
		if err == nil {
			r.limit = min(2*r.limit, maxWriteOutcomes)
			r.failures.Succeeded()
		} else if ctx.Err() == nil {
			r.limit = max(len(outcomes)/2, 1)
			wait(ctx, r.failures.Failed(err), nil)
		}
	case r.count() > 0:
		wait(ctx, minRetryIn, r.arrived)
	default:
		wait(ctx, time.Hour, r.arrived)
	}
	return len(outcomes)
}

// next picks the outcomes for one write.
func (r *recorder) next() (outcomes []*pending) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, size := time.Now(), 0
	for _, p := range r.pending {
		if len(outcomes) == r.limit || size > maxWriteBytes {
			break
		}
		if !p.retryAt.After(now) && p != r.keyWait.outcome {
			outcomes, size = append(outcomes, p), size+p.size
		}
	}
	return outcomes
}

// store writes outcomes, and marks those that it stored. If the server objects to one of
// them, halving the list finds which.
func (r *recorder) store(ctx context.Context, do doFunc, outcomes []*pending) error {
	states, err := r.write(ctx, do, outcomes)
	switch {
	case err == nil:
		for i, p := range outcomes {
			p.applyReply(states[i])
			if states[i] == store.RunningWithKey && p.retryIn >= waitForKeyAt {
				r.beginKeyWait(ctx, p)
			}
		}
		return nil
	case !conn.IsAboutRows(err):
		return err
	case len(outcomes) > 1:
		if err := r.store(ctx, do, outcomes[:len(outcomes)/2]); err != nil {
			return err
		}
		return r.store(ctx, do, outcomes[len(outcomes)/2:])
	}
	r.applyRefusal(outcomes[0], err)
	return nil
}

// applyReply takes in the state in which a write has left the outcome's job.
func (p *pending) applyReply(state model.State) {
	if state == model.StateRunning || state == store.RunningWithKey { // someone has it locked
		p.retryLater()
	} else {
		p.markStored(state)
	}
}

// applyRefusal takes in the error of a write that had only this outcome.
func (r *recorder) applyRefusal(p *pending, err error) {
	if conn.IsBadData(err) {
		makeStorable(&p.Outcome, err)
	} else if !conn.IsLockTimeout(err) {
		r.refusals.Failed(err)
	}
	p.retryLater()
}

func (r *recorder) write(ctx context.Context, do doFunc, list []*pending) (states []model.State, err error) {
	outcomes, inDoubt := make([]*model.Outcome, len(list)), []int64(nil)
	for i, p := range list {
		if outcomes[i] = &p.Outcome; p.txInDoubt {
			inDoubt = append(inDoubt, p.Attempt.Owner())
		}
	}
	lease, _ := r.rt.lease.current()
	err = do(ctx, r.rt.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
		if len(inDoubt) > 0 {
			if err := r.rt.Schema.TerminateHolders(ctx, db, inDoubt); err != nil {
				return err
			}
		}
		states, err = r.rt.Schema.RecordOutcomes(ctx, db, lease, outcomes)
		return err
	})
	return states, err
}

func (p *pending) retryLater() {
	p.Attempt.Row = pgtype.TID{} // without this hint, the next try never waits for a lock
	p.retryIn = min(max(2*p.retryIn, minRetryIn), maxRetryIn)
	p.retryAt = time.Now().Add(p.retryIn)
}

// forgetStored drops the outcomes that are stored.
func (r *recorder) forgetStored() {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := ""
	r.pending = slices.DeleteFunc(r.pending, func(p *pending) bool {
		if !p.stored {
			return false
		}
		if r.bytes -= p.size; p.queue != last {
			last = p.queue
			r.rt.inbox.stored(p.queue)
		}
		if p.Verdict == model.Suspend && p.Delay < 2*r.rt.upkeepInterval() {
			r.rt.suspended.raise()
		}
		return true
	})
}

func (r *recorder) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pending)
}

// backlogged reports whether so much waits to be stored that claims should stop.
func (r *recorder) backlogged() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pending) >= r.maxBacklog || r.bytes > maxBacklogBytes
}

// attempts lists those whose outcomes are not yet stored.
func (r *recorder) attempts() []model.Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := make([]model.Attempt, len(r.pending))
	for i, p := range r.pending {
		held[i] = model.Attempt{JobID: p.Attempt.JobID, Token: p.Attempt.Token}
	}
	return held
}

func (r *recorder) setUrgent(queues []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.urgent = queues
	if len(queues) > 0 && len(r.pending) > 0 {
		r.hurry.raise()
	}
}

// takeTally returns the counts since the last call.
func (r *recorder) takeTally() (t model.Tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, r.tally = r.tally, model.Tally{}
	return t
}
