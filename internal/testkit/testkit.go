// Package testkit has the payloads, handlers and helpers that the library's own test
// packages share. Users have package queuetest.
package testkit

import (
	"flag"
	"runtime"
	"strconv"
	"testing"

	"go.uber.org/goleak"

	_ "github.com/queue/queue/queuetest/docker" // for machines that have only Docker
)

// RunInParallel lets at least n tests run at once, for a package whose tests mostly wait.
// Call it from TestMain. The command line is parsed later, and wins.
func RunInParallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	RunInParallel(4)
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))
}
