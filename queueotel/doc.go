// Package queueotel reports a queue's traces and metrics to OpenTelemetry.
//
// Each of its functions serves one place, and works without the others:
//
//   - [Propagate], where jobs are inserted or pulled, traces those calls, and stores the trace with the jobs.
//   - [Middleware], in a pool, gives each attempt a span in that trace, and measures it.
//   - [Observe], in any one process, reports each queue's depth and oldest wait.
//
// Names follow version 1.45.0 of the semantic conventions for messaging.
package queueotel
