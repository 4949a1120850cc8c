//go:build !faults

package buildtag

// Faults reports whether the build has the tag faults.
const Faults = false
