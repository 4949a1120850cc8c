package model

import (
	"time"
)

// Verdict is how an attempt ended. The SQL function _apply_outcomes acts on it.
type Verdict string

// The verdicts that a worker can reach.
const (
	Complete Verdict = "complete"
	Retry    Verdict = "retry"   // it failed, and may run again
	Fail     Verdict = "fail"    // it failed, and must not run again
	Snooze   Verdict = "snooze"  // run it again later, with the attempt given back
	Release  Verdict = "release" // it was interrupted, so the attempt is given back
	Suspend  Verdict = "suspend" // give it back, and block the job until a step's wait is over
)

// Outcome is the end of one attempt.
type Outcome struct {
	Attempt Attempt
	Verdict Verdict
	Delay   time.Duration // for Retry and Snooze; for Suspend, the most that the wait can last
	Failure *Failure
	Result  string // JSON, for Complete
	Step    string // the name of the wait, for Suspend
}

// Size is how many bytes of text the outcome holds.
func (o *Outcome) Size() int {
	if o.Failure == nil {
		return len(o.Result)
	}
	return len(o.Failure.Message) + len(o.Failure.Stack)
}
