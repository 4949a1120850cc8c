// Package upgrade holds only tests. They show that a schema of an earlier version is
// migrated whole, and what a migration means for the processes that run meanwhile.
//
// The tests that build the released version 1 from git history need the build tag faults.
package upgrade
