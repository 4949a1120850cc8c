// Package crash runs code that may end without returning, by a panic or by
// runtime.Goexit, and turns that end into an error.
package crash

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Error is user code that ended without returning.
type Error struct {
	Value any    // given to panic; nil for runtime.Goexit
	Stack string // of the goroutine, as it ended
}

// crashed must be called from the deferred function, while the stack still stands.
func crashed(value any) error { return &Error{value, string(debug.Stack())} }

// ErrorType is how OpenTelemetry names the error.
func (*Error) ErrorType() string { return "panic" }

func (c *Error) Error() string {
	if c.Value == nil {
		return "the goroutine exited (runtime.Goexit)"
	}
	return fmt.Sprintf("panic: %v", c.Value)
}

// Unwrap returns the error that was given to panic, if it was one.
func (c *Error) Unwrap() error {
	err, _ := c.Value.(error)
	return err
}

// Outside is [errors.AsType], but does not look inside a panic. A handler that panics with an error has
// not returned it, so what that error would have meant does not apply.
func Outside[E error](err error) (found E, ok bool) {
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case nil, *Error:
		return found, false
	case E:
		return e, true
	case interface{ Unwrap() error }:
		if _, panicked := errors.AsType[*Error](err); panicked {
			return Outside[E](e.Unwrap())
		}
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if found, ok = Outside[E](inner); ok {
				break
			}
		}
		return found, ok
	}
	return errors.AsType[E](err)
}

// Guard calls fn and then, however that ends, even by runtime.Goexit, passes its
// error or its crash to then.
func Guard(fn func() error, then func(error)) {
	var (
		err      error
		returned bool
	)
	defer func() {
		if !returned {
			err = crashed(recover())
		}
		then(err)
	}()
	err = fn()
	returned = true
}

// Recovering calls fn, and returns a panic in it as an error.
func Recovering(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = crashed(v)
		}
	}()
	return fn()
}

// Isolate runs fn on a goroutine of its own, so that the caller survives however it ends.
func Isolate(fn func() error) error {
	ended := make(chan error)
	go Guard(fn, func(err error) { ended <- err })
	return <-ended
}
