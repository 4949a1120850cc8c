package queue

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/queue/queue/internal/model"
)

// failure makes an error fit to model.
func failure(err error) *model.Failure {
	f := &model.Failure{Message: storable(err.Error(), 4<<10)}
	if c, ok := errors.AsType[*crash](err); ok {
		f.Stack = storable(c.stack, 8<<10)
	}
	return f
}

func storable(text string, limit int) string {
	const more = "…"
	clean := strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD"), "\x00", "\uFFFD")
	if max(len(text), len(clean)) <= limit {
		return clean
	}
	return strings.ToValidUTF8(clean[:min(len(clean), limit-len(more))], "") + more
}

// crash is user code that ended without returning.
type crash struct {
	value any // nil for runtime.Goexit
	stack string
}

// crashed must be called from the deferred function, while the stack still stands.
func crashed(value any) error { return &crash{value, string(debug.Stack())} }

// ErrorType is how OpenTelemetry names the error.
func (*crash) ErrorType() string { return "panic" }

func (c *crash) Error() string {
	if c.value == nil {
		return "the goroutine exited (runtime.Goexit)"
	}
	return fmt.Sprintf("panic: %v", c.value)
}

// guard calls fn and then, however that ends, even by runtime.Goexit, passes its
// error or its crash to then.
func guard(fn func() error, then func(error)) {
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

// recovering calls fn, and returns a panic in it as an error.
func recovering(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = crashed(v)
		}
	}()
	return fn()
}

// isolate runs fn on a goroutine of its own, so that the caller survives however it ends.
func isolate(fn func() error) error {
	ended := make(chan error)
	go guard(fn, func(err error) { ended <- err })
	return <-ended
}
