// Package suite holds the tests of the public API that cut across its concepts: keys,
// transactional handlers, upkeep, connections, costs, the docs, and a model of the queue.
// The test of a single concept is beside that concept's file, in the root package.
package suite
