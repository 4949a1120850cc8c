package failure

import (
	"reflect"
	"time"

	"github.com/cenkalti/backoff/v4"
)

func defaultBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Second), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(6*time.Hour), backoff.WithRandomizationFactor(0.2))
}

// nthDelay returns the wait after the nth failed attempt, or backoff.Stop.
// Attempts may run in different processes, so the policy is replayed from its start.
func nthDelay(policy func() backoff.BackOff, n int) time.Duration {
	if policy == nil {
		policy = defaultBackoff
	}
	b := policy()
	b.Reset()
	liftDefaultTimeLimit(reflect.ValueOf(b), map[uintptr]bool{})
	var delay time.Duration
	tooLong := false
	for range n {
		if delay = b.NextBackOff(); delay == backoff.Stop {
			return backoff.Stop
		}
		// A growing delay overflows in the end, and can then have any value. So once it is
		// out of range it stays at the limit, and the policy is only asked whether to stop.
		tooLong = tooLong || delay > maxDelay || delay < -maxDelay
	}
	if tooLong {
		return maxDelay
	}
	return max(delay, 0) // jitter can take a short delay below zero
}

// delayer is the method by which a policy, or a wrapper around one, is recognised.
type delayer interface{ NextBackOff() time.Duration }

// liftDefaultTimeLimit removes the default MaxElapsedTime from each exponential policy
// in v. With it, a policy stops at its first delay over 15 minutes.
//
// Wrappers such as [backoff.WithMaxRetries] keep their policy in an unexported field, so
// it is found by reflection. Only pointers to policies are followed, which keeps the
// search out of what a wrapper shares with other goroutines, such as a context.
func liftDefaultTimeLimit(v reflect.Value, seen map[uintptr]bool) {
	switch v.Kind() {
	case reflect.Interface:
		if v.Type().Implements(reflect.TypeFor[delayer]()) {
			liftDefaultTimeLimit(v.Elem(), seen)
		}
	case reflect.Pointer:
		if v.Type().Implements(reflect.TypeFor[delayer]()) && !seen[v.Pointer()] {
			seen[v.Pointer()] = true
			liftDefaultTimeLimit(v.Elem(), seen)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		if elem := v.Type().Elem(); elem.Kind() == reflect.Struct || elem.Implements(reflect.TypeFor[delayer]()) {
			for _, item := range v.Seq2() {
				liftDefaultTimeLimit(item, seen)
			}
		}
	case reflect.Struct:
		if v.Type() != reflect.TypeFor[backoff.ExponentialBackOff]() {
			for _, field := range v.Fields() {
				liftDefaultTimeLimit(field, seen)
			}
		} else if v.CanAddr() {
			// reflect refuses to set what was reached through an unexported field.
			if e := (*backoff.ExponentialBackOff)(v.Addr().UnsafePointer()); e.MaxElapsedTime == backoff.DefaultMaxElapsedTime {
				e.MaxElapsedTime = 0
			}
		}
	}
}
