package pgserver

import "github.com/queue/queue/internal/buildtag"

// test is the part of testing.TB that is needed here. Programs link this package
// through devdb, and should not link package testing with it.
type test interface {
	Helper()
	Skipf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// SkipUnlessInstalled skips a test that starts a server of its own, if this machine lacks
// PostgreSQL's programs. With the build tag faults, which .ci/run sets, the test fails instead.
func SkipUnlessInstalled(t test) {
	t.Helper()
	const message = "this test starts a server of its own, which a database URL or Docker cannot replace: %v"
	switch _, err := Find(); {
	case err == nil:
	case buildtag.Faults:
		t.Fatalf(message, err)
	default:
		t.Skipf(message, err)
	}
}
