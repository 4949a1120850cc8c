// Package ormtest tests queue with the database libraries that docs/libraries.md
// names. It is a module of its own, to keep them out of the builds of queue's users.
//
// The packages ent, sqlcpgx and sqlcstd hold generated code. go generate ./...
// writes them again.
package ormtest

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate
