// Package queue runs typed background jobs on PostgreSQL.
//
// A job is a struct with a kind:
//
//	type EmailJob struct{ To string }
//
//	func (EmailJob) Kind() string { return "email" }
//
// [Insert] adds one in the transaction that needs it, so the job exists exactly
// when that transaction commits:
//
//	_, err = queue.Insert(ctx, tx, EmailJob{To: "ada@example.com"})
//
// A [Pool] works jobs with the handlers in a [Registry]. Call [Migrate] first.
//
//	reg := queue.NewRegistry()
//	queue.Register(reg, func(ctx context.Context, job *queue.Job[EmailJob]) error {
//		return send(ctx, job.Payload.To)
//	})
//	pool, err := queue.NewPool(db, reg, queue.Config{})
//	if err != nil {
//		return err
//	}
//	return pool.Run(ctx)
//
// There is no client object. The functions that insert, inspect and change jobs take a
// [DB]: a pgx transaction, connection or pool, or a database/sql handle wrapped in [SQL].
//
// [Dequeue] and [TryDequeue] work jobs without a Pool. A call of either is called a pull.
//
// # Guarantees
//
//  1. A job exists exactly when the transaction that inserted it commits.
//  2. It is attempted until it completes, is cancelled, expires or runs out of
//     attempts. A crash uses an attempt; a shutdown does not.
//  3. One attempt owns a job at a time. A write from an attempt that lost the job
//     changes nothing.
//  4. What a [RegisterTx] handler writes commits together with the job's
//     completion: exactly once. Any other effect can happen more than once.
//  5. The handler gets the payload as decoded from its JSON. A payload that would lose
//     data on the way is refused at the insert, with the cause.
//  6. A failed job stays until someone retries or deletes it.
//  7. The database's clock decides what is due. Notifications only speed things up.
//  8. A job is claimed only when its handler can begin: a worker is free and, for
//     a transactional handler, [Dequeue] or [TryDequeue], a connection is open.
//  9. A job's end and all that follows from it, such as freeing its key and inserting
//     its alert, commit together, whoever ends it and however. Only the release of
//     jobs that wait for it can come later, and no crash loses that.
//  10. A finished [Step] does not run again, and no [Signal] is missed, whether it or
//     the [Await] comes first.
//
// # Where to look
//
//   - When and how a job runs: [InsertOption], [Unique], [Debounce], [Schedule].
//   - What a handler can return: nil, an error, [Permanent], [RetryAfter], [Snooze].
//   - Results: [Job.SetResult], [Job.SetProgress], [Waiter].
//   - Tenants and third-party quotas: [Group], [Limits].
//   - Many jobs in one call: [RegisterBatch], [RegisterBatchTx].
//   - One event for several handlers: [Publish], [Subscription].
//   - Workflows: [After], [OnFailure], [Step], [Await].
//   - Without a pool: [TryDequeue], [Dequeue].
//   - Looking and steering: [Get], [List], [Stats], [Diagnose], [Cancel], [Retry],
//     [Pause], [SetAlert].
//
// Package queuetest tests code that uses the queue, dashboard shows it in a
// browser, queueotel reports it to OpenTelemetry, and queuegorm adapts GORM.
package queue
