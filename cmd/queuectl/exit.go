package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queue/queue"
)

type exitCode int

const (
	exitOK exitCode = iota
	exitFailure
	exitUsage
	exitConnect
	exitSchema
	exitNotFound
	exitRefused
	exitFindings
	exitInterrupted exitCode = 130
)

const exitCodeHelp = `Exit codes:
  0  done                          4  the schema needs migrating
  1  any other failure             5  no such job, schedule or subscription
  2  bad command line or input     6  the job's state forbids it
  3  cannot connect                7  doctor found a problem
130  interrupted or declined`

// exitError gives an error its exit code.
type exitError struct {
	code exitCode
	error
}

func (e exitError) Unwrap() error { return e.error }

func fail(code exitCode, format string, args ...any) error {
	return exitError{code, fmt.Errorf(format, args...)}
}

// report tells the user of err, if any, and chooses the exit code.
func (a *app) report(ctx context.Context, cmd *cobra.Command, err error) exitCode {
	if err == nil {
		return exitOK
	}
	code := codeOf(err)
	switch {
	case !a.started:
		code = exitUsage
		defer fmt.Fprintf(a.stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	case ctx.Err() != nil:
		code, err = exitInterrupted, errors.New("interrupted")
	case code == exitSchema && cmd.Name() != "migrate": // which fails so only on a schema that is too new
		err = fmt.Errorf("the schema %q is missing or out of date; run queuectl migrate, or name another with --schema", a.schema)
	}
	fmt.Fprintln(a.stderr, "queuectl:", message(err))
	return code
}

func codeOf(err error) exitCode {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	switch {
	case errors.Is(err, queue.ErrSchema):
		return exitSchema
	case errors.Is(err, queue.ErrNotFound):
		return exitNotFound
	case errors.Is(err, queue.ErrWrongState), errors.Is(err, queue.ErrDuplicate):
		return exitRefused
	}
	return exitFailure
}

// secret finds a connection string that an error quotes, as errors do when one is
// typed in the wrong place. Where it ends is unknown, so the rest of the line goes too.
var secret = regexp.MustCompile(`(?i)(://|password\s*=).*`)

// message makes an error fit to print. Later lines are indented, so that no quoted
// text can pass for a message of its own.
func message(err error) string {
	text := strings.TrimPrefix(strings.TrimSpace(err.Error()), "queue: ")
	return indent(secret.ReplaceAllString(text, "$1…"), "  ")[2:]
}
