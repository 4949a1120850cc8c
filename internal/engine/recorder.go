package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

const (
	maxBatchOutcomes = 5000
	maxBatchBytes    = 16 << 20
	// linger is the least time between batches, so that under load they are large.
	linger = 10 * time.Millisecond
	// An outcome that cannot be stored yet stands aside for linger, then longer, up to maxAside.
	maxAside = 200 * time.Millisecond
)

// Recorder stores outcomes in batches, and keeps them until it has.
type Recorder struct {
	link    *Link
	roster  *Roster
	lease   *Lease
	do      doer
	trouble *dbconn.FailureLog // of whole batches
	refused *dbconn.FailureLog // of single outcomes
	pending []*Attempt
	limit   int // of a batch; halved when one fails, in case its size was why
}

// NewRecorder returns a recorder for the attempts of roster.
func NewRecorder(link *Link, roster *Roster, lease *Lease) *Recorder {
	return &Recorder{
		link: link, roster: roster, lease: lease, do: link.Do, limit: maxBatchOutcomes,
		trouble: dbconn.NewFailureLog("record outcomes", link.Log),
		refused: dbconn.NewFailureLog("record one job's outcome", link.Log),
	}
}

// Run records until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		if stored := r.step(ctx); stored > 0 && stored < maxBatchOutcomes/10 && r.limit == maxBatchOutcomes {
			wait(ctx, linger-time.Since(began), r.roster.hurry)
		}
	}
}

// flush is for a recorder that does not Run. It stores the outcomes so far, or
// gives up after the length of a lease.
func (r *Recorder) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.link.Member.Duration)
	defer cancel()
	for {
		if _, unrecorded := r.roster.Counts(); unrecorded == 0 {
			return nil
		} else if ctx.Err() != nil {
			return errors.Join(fmt.Errorf("%d outcomes were not recorded, so those jobs will run again", unrecorded), r.Err())
		}
		r.step(ctx)
	}
}

// step stores one batch, and returns its size, or waits until there may be one.
func (r *Recorder) step(ctx context.Context) int {
	batch := r.nextBatch()
	switch {
	case len(batch) > 0:
		if err := r.store(ctx, batch); err == nil {
			r.limit = min(2*r.limit, maxBatchOutcomes)
			r.trouble.Succeeded()
		} else if ctx.Err() == nil {
			r.limit = max(len(batch)/2, 1)
			wait(ctx, r.trouble.Failed(err), nil)
		}
	case len(r.pending) > 0:
		wait(ctx, linger, r.roster.toStore)
	default:
		wait(ctx, time.Hour, r.roster.toStore)
	}
	return len(batch)
}

func (r *Recorder) nextBatch() (batch []*Attempt) {
	for _, a := range r.roster.takeEnded() {
		// The server copies these to history, so they count, but we need not keep them.
		a.weight = len(a.Job.Payload) + len(a.Job.Progress) + len(a.Job.Errors)
		a.Job.Payload, a.Job.Progress, a.Job.Errors = nil, nil, nil
		r.pending = append(r.pending, a)
	}
	now, size := time.Now(), 0
	r.pending = slices.DeleteFunc(r.pending, func(a *Attempt) bool {
		if len(batch) == r.limit || size > maxBatchBytes || a.retryAt.After(now) {
			return false
		}
		size += a.weight + len(a.outcome.Result)
		if f := a.outcome.Failure; f != nil {
			size += len(f.Message) + len(f.Stack)
		}
		batch = append(batch, a)
		return true
	})
	return batch
}

// store writes a batch, and puts back what it could not. If the server objects
// to something in the batch, halving it finds the outcome at fault.
func (r *Recorder) store(ctx context.Context, batch []*Attempt) error {
	locked, err := r.write(ctx, batch)
	switch {
	case err == nil:
		r.roster.forget(slices.DeleteFunc(batch, func(a *Attempt) bool {
			_, isLocked := slices.BinarySearch(locked, a.Job.ID)
			if isLocked {
				r.putAside(a)
			}
			return isLocked
		}))
		return nil
	case !dbconn.IsAboutRows(err):
		r.pending = append(r.pending, batch...)
		return err
	case len(batch) > 1:
		first, second := batch[:len(batch)/2], batch[len(batch)/2:]
		if err := r.store(ctx, first); err != nil {
			r.pending = append(r.pending, second...)
			return err
		}
		return r.store(ctx, second)
	}
	if dbconn.IsBadData(err) {
		simplify(&batch[0].outcome, err)
	} else if !dbconn.IsLockTimeout(err) {
		r.refused.Failed(err)
	}
	r.putAside(batch[0])
	return nil
}

func (r *Recorder) putAside(a *Attempt) {
	a.Job.Place.Valid = false // so that the next try goes straight to the way that never waits
	a.aside = min(max(2*a.aside, linger), maxAside)
	a.retryAt = time.Now().Add(a.aside)
	r.pending = append(r.pending, a)
}

func (r *Recorder) write(ctx context.Context, batch []*Attempt) (locked []int64, err error) {
	outcomes := make([]store.Outcome, 0, len(batch))
	var strays []int64
	for _, a := range batch {
		if a.committed.Load() {
			continue
		}
		outcomes = append(outcomes, a.outcome)
		if a.strayTx.Load() {
			strays = append(strays, store.Tag(a.Job))
		}
	}
	if len(outcomes) == 0 {
		return nil, nil
	}
	lease, _ := r.lease.current()
	err = r.do(ctx, r.link.LongTimeout(), func(ctx context.Context, conn store.Conn) (err error) {
		if len(strays) > 0 {
			if err := r.link.Schema.Evict(ctx, conn, strays); err != nil {
				return err
			}
		}
		locked, err = r.link.Schema.Record(ctx, conn, lease, r.link.Member.Keep, outcomes)
		return err
	})
	slices.Sort(locked)
	return locked, err
}

// simplify rewrites an outcome whose text the database's encoding cannot hold.
func simplify(o *store.Outcome, cause error) {
	if o.Result != "" {
		o.Verdict, o.Result = store.Fail, ""
		o.Failure = &store.Failure{Message: "the result could not be stored: " + cause.Error()}
	}
	if o.Failure != nil {
		o.Failure = &store.Failure{Message: ascii(o.Failure.Message), Stack: ascii(o.Failure.Stack)}
	}
}

func ascii(s string) string {
	var out []byte
	for _, r := range s {
		if r < 0x80 {
			out = append(out, byte(r))
		} else {
			out = append(out, "<U+"+strconv.FormatInt(int64(r), 16)+">"...)
		}
	}
	return string(out)
}

// Err says why outcomes are not being stored, if they are not.
func (r *Recorder) Err() error { return r.trouble.Err() }
