// Package diagnose finds out why jobs do not run, for queue.Diagnose and queue.Explain. Package store reads
// the facts; this one judges them, and words each cause as a finding.
package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/queue/queue/internal/store"
)

// Finding is queue.Finding, which says what the fields mean. The root package converts between the two,
// so the compiler keeps their fields the same.
type Finding struct {
	Code                         string
	Urgent                       bool
	Problem, Advice              string
	Queue, Kind, Group, Schedule string
	JobID                        int64
}

// Something holds back vacuum once it is this old or, where its age cannot be
// known, this many transactions behind.
const (
	holderAge    = 5 * time.Minute
	holderBehind = 100_000
)

// Schema says what keeps the jobs of a schema from running.
func Schema(ctx context.Context, s store.Schema, db store.DB) ([]Finding, error) {
	found, err := unusableSchema(ctx, s, db)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		diagnosis, err := s.Diagnose(ctx, db)
		if err != nil {
			return nil, err
		}
		found = findings(diagnosis)
	}
	holders, err := s.Holders(ctx, db, holderAge, holderBehind)
	for _, h := range holders {
		found = append(found, holdsVacuum(h))
	}
	return found, err
}

// findings turns all that was read from the schema into findings.
func findings(d store.Diagnosis) (found []Finding) {
	for _, q := range d.Queues {
		found = append(found, diagnoseQueue(q)...)
	}
	for _, sub := range d.UnworkedSubscriptions {
		// This says more than that a kind is unhandled, and so takes that finding's place.
		f := unworkedSubscription(sub, d.Queues)
		found = append(slices.DeleteFunc(found, func(other Finding) bool {
			return other.Code == "unhandled_kind" && other.Queue == f.Queue && other.Kind == f.Kind
		}), f)
	}
	for _, lost := range d.Lost {
		found = append(found, lostJobs(lost))
	}
	return slices.Concat(found,
		firstFew(d.Overdue, overdueSchedule, "More schedules are overdue"),
		firstFew(d.BehindFailures, behindFailure, "More failed jobs are waited for"),
		firstFew(d.Deadlocked, deadlocked, "More jobs are stuck in the same way"))
}

// unusableSchema finds a schema that is missing, of another version, or closed to this role.
func unusableSchema(ctx context.Context, s store.Schema, db store.DB) ([]Finding, error) {
	if readable, err := s.Readable(ctx, db); err != nil || !readable {
		return []Finding{{
			Code: "no_access", Urgent: true, Problem: fmt.Sprintf("This role may not read the tables of schema %q.", s.Name),
			Advice: "Connect as the application's role, or grant this one USAGE on the schema and SELECT on its tables.",
		}}, err
	}
	if err := s.Check(ctx, db); !errors.Is(err, store.ErrVersion) {
		return nil, err
	}
	in, err := s.Installed(ctx, db)
	f := Finding{
		Code: "schema", Urgent: true, Advice: "Run queue.Migrate or queuectl migrate.",
		Problem: fmt.Sprintf("Schema %q is at version %d, and this program needs %d.", s.Name, in.Version, store.Version),
	}
	if in.Version == 0 {
		f.Problem = fmt.Sprintf("Schema %q has no queue tables.", s.Name)
		f.Advice += " If you expected them, check the names of the database and the schema."
	} else if in.Version >= store.Version {
		f.Advice = "Upgrade this program: a newer release of the library has migrated the schema."
	}
	return []Finding{f}, err
}

func unworkedSubscription(sub store.UnworkedSubscription, queues []store.QueueStatus) Finding {
	f := Finding{
		Code: "unworked_subscription", Queue: sub.Queue, Kind: sub.Kind + "/" + sub.Name,
		Advice: "Start the service that has its handler. If that is gone for good, unsubscribe, or every event will add a job.",
	}
	var waiting string
	for _, q := range queues {
		for _, k := range q.Ready {
			if q.Queue == f.Queue && k.Kind == f.Kind {
				f.Urgent, waiting = true, andReady(q, k.Jobs)
			}
		}
	}
	f.Problem = fmt.Sprintf("Nothing works subscription %q to kind %q in queue %q%s.", sub.Name, sub.Kind, sub.Queue, waiting)
	return f
}

func lostJobs(lost store.LostJobs) Finding {
	f := Finding{
		Code: "lost_jobs", Urgent: !lost.HasPool, Queue: lost.Queue,
		Problem: fmt.Sprintf("In queue %q, %s still marked as running, for a worker that has stopped answering.", lost.Queue, jobsAre(lost.Jobs)),
		Advice:  "Start a pool or a worker for this queue. It takes such jobs back, and retries those that have attempts left.",
	}
	if lost.HasPool {
		f.Advice = "Wait: a live pool takes such jobs back, and retries those that have attempts left. Find out why the worker stopped."
	}
	return f
}

func overdueSchedule(s store.OverdueSchedule) Finding {
	return Finding{
		Code: "overdue_schedule", Urgent: true, Queue: s.Queue, Schedule: s.Name,
		Problem: fmt.Sprintf("Schedule %q was due %v ago, and no pool has fired it.", s.Name, spellWait(s.Late)),
		Advice:  "Start a pool; if the schedule comes from a Config, one that declares it. If the schedule is obsolete, delete it.",
	}
}

func behindFailure(s store.Stuck) Finding {
	return Finding{
		Code: "failed_dependency", Urgent: true, Queue: s.Queue, JobID: s.WaitsFor,
		Problem: fmt.Sprintf("Job %d cannot start until job %d completes, and that job has failed.", s.Job, s.WaitsFor),
		Advice:  "Fix the cause and retry the failed job. Cancelling or deleting it cancels the jobs that need it.",
	}
}

func deadlocked(s store.Stuck) Finding {
	return Finding{
		Code: "deadlock", Urgent: true, Queue: s.Queue, Group: s.Group, JobID: s.Job,
		Problem: fmt.Sprintf("Job %d waits for job %d, which is behind it in group %q of the ordered queue %q, so neither can start.",
			s.Job, s.WaitsFor, s.Group, s.Queue),
		Advice: "Cancel one of them. Give a job's dependencies another group, or insert them before it.",
	}
}

func holdsVacuum(h store.Holder) Finding {
	var who, advice string
	literal := "'" + strings.ReplaceAll(h.Name, "'", "''") + "'"
	switch h.Type {
	case "session":
		who = "Session " + h.Name
		advice = fmt.Sprintf("Have it commit or roll back, or end it with SELECT pg_terminate_backend(%s). Setting idle_in_transaction_session_timeout ends forgotten transactions.", h.Name)
	case "standby":
		who = "The standby served by process " + h.Name
		advice = "End the long query on the standby, or turn hot_standby_feedback off there."
	case "slot":
		who = "Replication slot " + literal
		advice = fmt.Sprintf("End the long query on its standby, or bring that standby back. If it is gone for good, run SELECT pg_drop_replication_slot(%s).", literal)
	default:
		who = "Prepared transaction " + literal
		advice = fmt.Sprintf("Have its transaction manager resolve it, or run COMMIT PREPARED or ROLLBACK PREPARED %s.", literal)
	}
	since := fmt.Sprintf("%d transactions", h.Behind)
	if h.Age > 0 {
		since = spellWait(h.Age)
	}
	return Finding{
		Code: "vacuum", Urgent: true, Advice: advice,
		Problem: fmt.Sprintf("%s (%s) has held back vacuum for %s, so dead rows pile up in the queue's tables.", who, h.Client, since),
	}
}
