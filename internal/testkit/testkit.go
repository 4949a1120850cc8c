// Package testkit has the payloads, handlers and helpers that the library's own test
// packages share. Users have package queuetest.
package testkit

import (
	"flag"
	"runtime"
	"strconv"
	"testing"

	"go.uber.org/goleak"

	"github.com/queue/queue/internal/buildtag"

	_ "github.com/queue/queue/queuetest/docker" // for machines that have only Docker
)

// RunInParallel lets at least n tests run at once, for a package whose tests mostly wait.
// Call it from TestMain. The command line is parsed later, and wins.
func RunInParallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// Slow skips a test unless the build has the tag faults. It marks the tests that take seconds
// of CPU time, so that a plain go test stays quick.
func Slow(t *testing.T) {
	t.Helper()
	if !buildtag.Faults {
		t.Skip("this test is slow, so it runs only with -tags faults")
	}
}

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	RunInParallel(4)
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))
}
