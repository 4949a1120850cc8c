// Package journal keeps track of a job's durable steps during one attempt: which have finished,
// which names are taken, how near the job is to its limits, and whether it is suspended.
// It makes no queries, and knows nothing of the types of results.
package journal

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cenkalti/backoff/v4"

	"github.com/queue/queue/internal/model"
)

// The limits on one job's steps: their number, and the size of their values together.
const (
	MaxSteps = 10_000
	MaxBytes = 64 << 20
)

// Why Begin refuses every step.
var (
	ErrSuspended = errors.New("the job is suspended")
	ErrClosed    = errors.New("the handler has returned; it must wait for the goroutines that run its steps")
)

// Journal is safe for concurrent use. Its zero value is ready, and allocates nothing until the first step.
type Journal struct {
	mu       sync.Mutex                  // guards the rest
	steps    map[string]model.StoredStep // begun, in this attempt or an earlier one; nil until loaded
	taken    map[string]error            // the names that cannot be begun, and why
	timeouts map[string]int              // by signal, how many waits for it have timed out in this run
	bytes    int
	waiting  *model.StepRequest // the wait that suspended the job
	closed   bool
}

var (
	errRunning = errors.New(`a step of this name is running; give each its own, as in fmt.Sprint("page ", i)`)
	errUsed    = errors.New(`this run has already used the name; in a loop, number it, as in fmt.Sprint("page ", i)`)
	errUnknown = errors.New("an earlier call may have stored it; return this error, and the next attempt will know")
	errTooBig  = fmt.Errorf("the results of a job's steps can add up to %d MiB; store the data elsewhere and return a reference", MaxBytes>>20)
)

// Begin takes a step's name, and returns its value if it has finished. If it has not, the caller
// must go on to call Finish, Fail, MarkUnknown or Suspend. The first call gets the steps of
// earlier attempts from load.
func (j *Journal) Begin(name string, awaits model.WaitKind, load func() (map[string]model.StoredStep, error)) (value *string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.waiting != nil:
		return nil, ErrSuspended
	case j.closed:
		return nil, ErrClosed
	case j.steps == nil:
		stored, err := load()
		if err != nil {
			return nil, err
		}
		j.steps, j.taken = make(map[string]model.StoredStep, len(stored)), map[string]error{}
		for name, step := range stored {
			if j.steps[name] = step; step.Value != nil {
				j.bytes += len(*step.Value)
			}
		}
	}

	step, known := j.steps[name]
	switch {
	case j.taken[name] != nil:
		return nil, j.taken[name]
	case known && step.Awaits != awaits:
		return nil, errors.New("the job has another sort of step of this name; give this one a new name")
	case step.Value != nil:
		j.taken[name] = errUsed
		return step.Value, nil
	case !known && len(j.steps) >= MaxSteps:
		return nil, backoff.Permanent(fmt.Errorf("a job can have %d steps; continue in a new job", MaxSteps))
	case !known && j.bytes >= MaxBytes:
		return nil, backoff.Permanent(errTooBig)
	}
	j.steps[name], j.taken[name] = model.StoredStep{Awaits: awaits}, errRunning
	return nil, nil
}

// Reserve counts a result that is about to be stored, unless that would pass MaxBytes.
func (j *Journal) Reserve(bytes int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.bytes+bytes > MaxBytes {
		return backoff.Permanent(errTooBig)
	}
	j.bytes += bytes
	return nil
}

// Finish notes that a step's value has been stored. The value of a wait has not been reserved, and
// is never refused, because every run must get the same answer.
func (j *Journal) Finish(name, value string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	step := j.steps[name]
	if step.Value = &value; step.Awaits != "" {
		j.bytes += len(value)
	}
	j.steps[name], j.taken[name] = step, errUsed
}

// Fail frees the name and the reserved bytes of a step that was not stored, so that it can be tried again.
func (j *Journal) Fail(name string, reserved int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.bytes -= reserved
	delete(j.taken, name)
	if j.steps[name].Awaits == "" { // a wait has a row from its beginning
		delete(j.steps, name)
	}
}

// MarkUnknown notes that a step may or may not have been stored. This attempt cannot run it again.
func (j *Journal) MarkUnknown(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.taken[name] = errUnknown
}

// Timeouts returns how many waits for a signal have timed out in this run of the handler.
func (j *Journal) Timeouts(signal string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.timeouts[signal]
}

// CountTimeout notes that a wait for a signal has timed out.
func (j *Journal) CountTimeout(signal string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.timeouts == nil {
		j.timeouts = map[string]int{}
	}
	j.timeouts[signal]++
}

// Suspend makes the job wait for a step, and reports whether it is the first to. If several
// goroutines have to wait, the first decides. After Close it does nothing.
func (j *Journal) Suspend(wait model.StepRequest) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.waiting != nil || j.closed {
		return false
	}
	j.waiting = &wait
	return true
}

// Rewind prepares for the handler to run from its first line, which middleware can make it do
// more than once in an attempt. The names of finished steps can then be used again.
func (j *Journal) Rewind() {
	j.mu.Lock()
	defer j.mu.Unlock()
	clear(j.timeouts)
	for name, why := range j.taken {
		if errors.Is(why, errUsed) {
			delete(j.taken, name)
		}
	}
}

// Close ends the attempt. It returns the wait that suspended the job, or nil if none did.
func (j *Journal) Close() *model.StepRequest {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closed = true
	return j.waiting
}
