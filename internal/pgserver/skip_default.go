//go:build !faults

package pgserver

const maySkip = true
