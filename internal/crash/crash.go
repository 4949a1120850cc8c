// Package crash runs code that may end without returning, by a panic or by
// runtime.Goexit, and turns that end into an error.
package crash

import (
	"fmt"
	"runtime/debug"
)

// Error is user code that ended without returning.
type Error struct {
	value any // nil for runtime.Goexit
	Stack string
}

// crashed must be called from the deferred function, while the stack still stands.
func crashed(value any) error { return &Error{value, string(debug.Stack())} }

// ErrorType is how OpenTelemetry names the error.
func (*Error) ErrorType() string { return "panic" }

func (c *Error) Error() string {
	if c.value == nil {
		return "the goroutine exited (runtime.Goexit)"
	}
	return fmt.Sprintf("panic: %v", c.value)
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
