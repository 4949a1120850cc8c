// Package testkit has the payloads, handlers and helpers that the library's own test
// packages share. Users have package queuetest.
package testkit

import (
	"testing"

	"go.uber.org/goleak"

	_ "github.com/queue/queue/queuetest/docker" // for machines that have only Docker
)

// Main runs a package's tests, and fails if they leave a goroutine behind.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))
}
