package failure

import (
	"errors"
	"fmt"
	"time"
)

// RetryAfter is an error that sets the wait before the next attempt.
type RetryAfter struct {
	Err   error
	Delay time.Duration
}

func (r *RetryAfter) Error() string { return r.Err.Error() }
func (r *RetryAfter) Unwrap() error { return r.Err }

// ErrorType has OpenTelemetry name the error that is inside.
func (r *RetryAfter) ErrorType() string {
	var typed interface{ ErrorType() string }
	if errors.As(r.Err, &typed) {
		return typed.ErrorType()
	}
	return fmt.Sprintf("%T", r.Err)
}

// Snooze is an error that asks to run again after this long, with the attempt given back.
type Snooze time.Duration

func (s Snooze) Error() string { return fmt.Sprintf("snoozed for %v", time.Duration(s)) }
