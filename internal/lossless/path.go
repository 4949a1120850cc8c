package lossless

import (
	"fmt"
	"strings"
)

// pathError says where an error arose. The path is built on the way back up,
// so success costs nothing.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string {
	return fmt.Sprintf("field %s: %v", strings.TrimPrefix(e.path, "."), e.err)
}

func (e *pathError) Unwrap() error { return e.err }

// at puts step before err's path. It leaves err alone, which may be cached.
func at(step string, err error) error {
	if inner, ok := err.(*pathError); ok { //nolint:errorlint // A wrapped one belongs to another payload.
		step, err = step+inner.path, inner.err
	}
	const longest = 200 // a cycle's path has thousands of steps
	if len(step) > longest {
		step = strings.ToValidUTF8(step[:longest], "") + "…"
	}
	return &pathError{step, err}
}
