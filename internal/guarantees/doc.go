// Package guarantees holds quick tests of the promises in docs/guarantees.md:
// fencing, leases, and jobs that commit late. Unlike those in internal/faults, they
// run with a plain go test, and need nothing but PostgreSQL.
//
// So that they hold for any implementation, they use only the public API, the table
// queue.lease, and PostgreSQL's statistics for the schema as a whole.
package guarantees
