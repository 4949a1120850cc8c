package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/queue/queue/internal/store"
)

// Finding is one reason why jobs do not run, or soon will not.
type Finding struct {
	// Code is stable, for scripts. From [Diagnose] it is schema, no_access, no_pool,
	// unhandled_kind, paused, limit, connections, held_group or vacuum. [Explain] adds
	// not_due, expired, held_key, busy and next.
	Code string `json:"code"`
	// Urgent marks what is broken until someone acts, as against a pause, a limit
	// or a wait that is working as it was meant to.
	Urgent bool `json:"urgent"`
	// Problem and Advice are sentences for people: what is the matter, and what to do.
	Problem string `json:"problem"`
	Advice  string `json:"advice"`
	// The rest name what it is about, where they apply. JobID is a job that holds others.
	Queue string `json:"queue,omitzero"`
	Kind  string `json:"kind,omitzero"`
	Group string `json:"group,omitzero"`
	JobID int64  `json:"job_id,omitzero"`
}

// Something holds back vacuum once it is this old or, where its age cannot be
// known, this many transactions behind.
const (
	holderAge    = 5 * time.Minute
	holderBehind = 100_000
)

// Diagnose looks for what keeps jobs from running, and returns the urgent findings
// first; none means that all is well. It changes nothing and needs no special
// privilege. A schema that is missing, outdated or unreadable is a finding, not an error.
func Diagnose(ctx context.Context, db DB) ([]Finding, error) {
	return query(ctx, db, "diagnose", func(s store.Schema, db store.DB) ([]Finding, error) {
		found, err := diagnoseSchema(ctx, s, db)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			queues, err := s.QueueStatuses(ctx, db)
			if err != nil {
				return nil, err
			}
			for _, q := range queues {
				found = slices.Concat(found, unworked(q), restrained(q), shortOfConnections(q), held(q))
			}
		}
		holders, err := s.Holders(ctx, db, holderAge, holderBehind)
		for _, h := range holders {
			found = append(found, holdsVacuum(h))
		}
		return urgentFirst(found), err
	})
}

// Explain says why a ready, scheduled or retrying job is not running: at least one
// finding, the urgent ones first. For a job in another state it returns none.
func Explain(ctx context.Context, db DB, id int64) ([]Finding, error) {
	return query(ctx, db, fmt.Sprintf("explain job %d", id), func(s store.Schema, db store.DB) ([]Finding, error) {
		job, err := get(ctx, s, db, id)
		if err != nil || job.State == StateRunning || job.State.Finished() {
			return []Finding{}, err
		}
		status, err := s.JobStatus(ctx, db, job)
		if err != nil {
			return nil, err
		}
		return urgentFirst(explain(job, status)), nil
	})
}

func explain(job *Info, status store.JobStatus) (found []Finding) {
	q, now := status.QueueStatus, status.Now
	add := func(code, problem, advice string) {
		found = append(found, Finding{Code: code, Problem: problem, Advice: advice, Queue: job.Queue})
	}
	switch left := job.RunAt.Sub(now).Round(time.Second); {
	case !job.ExpiresAt.IsZero() && !job.ExpiresAt.After(now):
		add("expired", "It has expired, so it will not start and the next pool to look will cancel it.", "Retry it to run it all the same.")
	case !job.ExpiresAt.IsZero() && !job.ExpiresAt.After(job.RunAt):
		add("expired", "It will expire before it is next due, and then be cancelled.", "Retry it to run it now.")
	case job.State == StateRetrying:
		add("not_due", fmt.Sprintf("Attempt %d failed, and the next is due in %v.", job.Attempt, left), "Wait, or retry it to run it now.")
	case job.State == StateScheduled:
		add("not_due", fmt.Sprintf("It is not due for another %v.", left), "Wait, or retry it to run it now.")
	}

	if status.KeyHolder != 0 {
		found = append(found, Finding{
			Code: "held_key", Queue: job.Queue, JobID: status.KeyHolder,
			Problem: fmt.Sprintf("It waits for job %d, which has the same key. A key runs one job at a time.", status.KeyHolder),
			Advice:  "Wait for that job to end, or cancel it to let this one start.",
		})
	}

	q.Ready = map[string]int64{job.Kind: 0} // a count of 0 is left unsaid
	if job.State != StateReady || status.KeyHolder != 0 {
		q.Running, q.RateReached, q.Full, q.Shortages = 0, false, nil, nil // these will have changed by the time it can start
	}
	found = slices.Concat(found, unworked(q), restrained(q), shortOfConnections(q))
	if status.Head != nil && status.Head.Head != job.ID {
		found = append(found, holdsGroup(q.Queue, *status.Head))
	}

	switch {
	case len(found) > 0:
	case q.Pools > 0 && q.Running >= q.Workers:
		add("busy", fmt.Sprintf("Every worker of queue %q is busy (%d in all).", q.Queue, q.Workers),
			"Wait, raise the queue's number in Config.Queues, or start another pool.")
	case q.Pools == 0:
		add("next", fmt.Sprintf("Queue %q is worked by Dequeue, so it starts when a later call takes it.", q.Queue),
			"Wait. If the queue's oldest wait keeps growing, check that the caller of Dequeue is running.")
	default:
		add("next", "Nothing holds it back. It starts once the jobs ahead of it, by priority and then by age, have started.",
			"Wait. If the queue's oldest wait keeps growing, give it more workers.")
	}
	return found
}

func urgentFirst(found []Finding) []Finding {
	out := make([]Finding, 0, len(found))
	for _, urgent := range []bool{true, false} {
		for _, f := range found {
			if f.Urgent == urgent {
				out = append(out, f)
			}
		}
	}
	return out
}

func diagnoseSchema(ctx context.Context, s store.Schema, db store.DB) ([]Finding, error) {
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

// unworked finds ready jobs that nothing alive would take.
func unworked(q store.QueueStatus) (found []Finding) {
	waiting := func(n int64) string {
		switch {
		case n == 0:
			return ""
		case n == 1:
			return ", and 1 job is ready"
		case q.Estimated:
			return fmt.Sprintf(", and about %d jobs are ready", roughly(n))
		}
		return fmt.Sprintf(", and %d jobs are ready", n)
	}
	var total int64
	for _, kind := range slices.Sorted(maps.Keys(q.Ready)) {
		total += q.Ready[kind]
		if !slices.Contains(q.Kinds, kind) {
			found = append(found, Finding{
				Code: "unhandled_kind", Urgent: true, Queue: q.Queue, Kind: kind,
				Problem: fmt.Sprintf("No live pool of queue %q handles kind %q%s.", q.Queue, kind, waiting(q.Ready[kind])),
				Advice:  "Deploy a pool that registers this kind. If it was renamed, give its handler the old name with Aliases; if it is obsolete, cancel its jobs.",
			})
		}
	}
	if len(found) == 0 || q.Pools > 0 || q.Pulled {
		return found
	}
	return []Finding{{
		Code: "no_pool", Urgent: true, Queue: q.Queue,
		Problem: fmt.Sprintf("No live pool works queue %q%s.", q.Queue, waiting(total)),
		Advice:  "Start a pool with this queue in Config.Queues, or check the name's spelling. If the queue is worked by Dequeue, check that its caller is running.",
	}}
}

// roughly keeps two significant digits of an estimate.
func roughly(n int64) int64 {
	unit := int64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

// restrained finds a pause, and limits that have been reached.
func restrained(q store.QueueStatus) (found []Finding) {
	if q.Paused {
		return []Finding{{
			Code: "paused", Queue: q.Queue, Problem: fmt.Sprintf("Queue %q is paused.", q.Queue),
			Advice: "Resume it, on the dashboard or with queuectl queues resume.",
		}}
	}
	reached := func(group, format string, args ...any) {
		found = append(found, Finding{
			Code: "limit", Queue: q.Queue, Group: group, Problem: fmt.Sprintf(format, args...),
			Advice: "Jobs start as the limit allows. If they fall behind, raise it with SetLimits or queuectl queues limit.",
		})
	}
	l := q.Limits
	if l.Concurrency > 0 && q.Running >= int64(l.Concurrency) {
		reached("", "Queue %q has reached its limit of %d running at once.", q.Queue, l.Concurrency)
	}
	if q.RateReached {
		reached("", "Queue %q has reached its rate of %d per %v.", q.Queue, l.Rate.Jobs, l.Rate.Per)
	}
	var byCount, byRate []string
	for _, group := range q.Full {
		if group.ByRate {
			byRate = append(byRate, group.Name)
		} else {
			byCount = append(byCount, group.Name)
		}
	}
	if len(byCount) > 0 {
		reached(byCount[0], "In queue %q, %s reached the limit of %d running at once in a group.", q.Queue, groupsHave(byCount), l.GroupConcurrency)
	}
	if len(byRate) > 0 {
		reached(byRate[0], "In queue %q, %s reached the rate of %d per %v in a group.", q.Queue, groupsHave(byRate), l.GroupRate.Jobs, l.GroupRate.Per)
	}
	return found
}

// shortOfConnections finds ready jobs that a pool leaves waiting because their handlers
// each need a connection, and it has none to spare.
func shortOfConnections(q store.QueueStatus) []Finding {
	if q.Paused {
		return nil
	}
	for _, pool := range q.Shortages {
		for _, kind := range slices.Sorted(maps.Keys(q.Ready)) {
			if slices.Contains(pool.Kinds, kind) {
				return []Finding{{
					Code: "connections", Queue: q.Queue, Kind: kind,
					Problem: fmt.Sprintf("In queue %q, jobs of kind %q wait for a database connection. Each runs in a transaction of its own, "+
						"and a pool whose MaxConns is %d has none to spare.", q.Queue, kind, pool.MaxConns),
					Advice: "Raise MaxConns of the pgxpool.Pool given to NewPool (pool_max_conns in its connection string), or start another pool.",
				}}
			}
		}
	}
	return nil
}

func groupsHave(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("group %q has", names[0])
	}
	return fmt.Sprintf("group %q and %d more have", names[0], len(names)-1)
}

// held names the first few held groups of a queue, and counts the rest.
func held(q store.QueueStatus) (found []Finding) {
	const most = 3
	for _, h := range q.Held[:min(len(q.Held), most)] {
		found = append(found, holdsGroup(q.Queue, h))
	}
	if len(q.Held) > most {
		found[most-1].Problem += fmt.Sprintf(" At least %d more of its groups are held.", len(q.Held)-most)
	}
	return found
}

func holdsGroup(queue string, h store.HeldGroup) Finding {
	f := Finding{
		Code: "held_group", Urgent: h.Failed, Queue: queue, Group: h.Name, JobID: h.Head,
		Problem: fmt.Sprintf("Group %q of the ordered queue %q waits for job %d", h.Name, queue, h.Head),
	}
	if h.Failed {
		f.Problem += ", which has failed."
		f.Advice = "Fix the cause and retry that job, or cancel or delete it to let the rest go on."
	} else {
		f.Problem += ", which is first in line."
		f.Advice = "Wait for that job, retry it if it is not yet due, or cancel it to let the rest go on."
	}
	return f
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
		since = h.Age.Round(time.Second).String()
	}
	return Finding{
		Code: "vacuum", Urgent: true, Advice: advice,
		Problem: fmt.Sprintf("%s (%s) has held back vacuum for %s, so dead rows pile up in the queue's tables.", who, h.Client, since),
	}
}
