// Package buildtag tells tests whether they were built with the tag faults. That tag asks for every
// test, however slow it is and whatever programs it needs. .ci/run sets it.
package buildtag
