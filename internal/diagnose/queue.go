package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

const (
	// A queue is behind once a job that could start has been ready for this long.
	behindAfter = 5 * time.Second
	// It is urgent once pools have left such a job for this long, although they have idle workers.
	stalledAfter = time.Minute

	adviceForBusy = "Wait, raise the queue's number in Config.Queues, or start another pool."
)

// diagnoseQueue finds why a queue's ready jobs are waiting.
func diagnoseQueue(q store.QueueStatus) []Finding {
	b := backlogOf(q)
	// Jobs are taken as fast as the tightest constraint allows, and still many are left.
	saturated := (q.Running > 0 || q.EndedLately) && (b.wait >= behindAfter || q.Pools > 0 && b.calls > capacity(q))
	if saturated {
		q = atTightestLimit(q)
	}
	causes := slices.Concat(restrained(q), shortOfConnections(q),
		firstFew(q.Held, func(h store.HeldGroup) Finding { return holdsGroup(q.Queue, h) }, "More of its groups are held"))
	if len(causes) == 0 && (saturated || b.wait >= behindAfter) {
		causes = append(causes, fallsBehind(q, b))
	}
	return append(unworked(q), causes...)
}

// backlog is the ready jobs that something should have taken. It leaves out the
// kinds that nothing handles, and those that wait for a batch to fill.
type backlog struct {
	jobs    int64
	calls   int64         // of handlers, to work them
	wait    time.Duration // of the oldest
	anyIdle bool          // a pool has an idle worker that could take one
}

func backlogOf(q store.QueueStatus) (b backlog) {
	for _, k := range q.Ready {
		if k.Jobs < k.BatchSize {
			k.Wait -= k.Linger
		}
		if k.Handled && k.Wait >= 0 {
			b.jobs, b.calls = b.jobs+k.Jobs, b.calls+k.Jobs/max(k.BatchSize, 1)
			b.wait, b.anyIdle = max(b.wait, k.Wait), b.anyIdle || k.Idle > 0
		}
	}
	return b
}

// capacity is how many jobs of a queue its pools can run at once.
func capacity(q store.QueueStatus) int64 {
	if limit := q.Limits.Concurrency; limit > 0 {
		return min(limit, q.Workers)
	}
	return q.Workers
}

// atTightestLimit shows a saturated queue as having reached the limit that allows the fewest jobs,
// if a limit does and not its workers. Whether a limit is reached at one instant is chance when jobs
// are short, since slots are free between one job's end and the next one's start.
func atTightestLimit(q store.QueueStatus) store.QueueStatus {
	q.Groups = slices.DeleteFunc(slices.Clone(q.Groups), func(g store.GroupStatus) bool {
		return slices.ContainsFunc(q.Held, func(h store.HeldGroup) bool { return h.Name == g.Name })
	})
	var groupSlots int64
	allGroupsLimited := !q.UngroupedDue && len(q.Groups)+len(q.Held) > 0
	for i := range q.Groups {
		g := &q.Groups[i]
		if q.Limits.Ordered {
			g.Concurrency, g.Running = 1, 0 // order is worth naming only if it is the tightest limit
		}
		if g.RateReached = g.RateReachedLately; !g.RateReached {
			groupSlots, allGroupsLimited = groupSlots+g.Concurrency, allGroupsLimited && g.Concurrency > 0
		}
	}
	limit := q.Limits.Concurrency
	switch {
	case q.RateReachedLately:
		q.RateReached, q.Running = true, 0 // or a looser limit would come and go beside it
	case allGroupsLimited && (groupSlots < capacity(q) || q.Pools == 0):
		q.Running = 0
		for i := range q.Groups {
			q.Groups[i].Running = q.Groups[i].Concurrency
		}
	case limit > 0 && limit <= q.Workers && len(shortOfConnections(q)) == 0:
		q.Running = limit
	}
	return q
}

// fallsBehind describes a backlog that no pause, limit or held group accounts for.
func fallsBehind(q store.QueueStatus, b backlog) Finding {
	f := Finding{Code: "busy", Queue: q.Queue, Advice: adviceForBusy}
	waiting := fmt.Sprintf("%s. The oldest has waited %v.", andReady(q, b.jobs), spellWait(b.wait))
	switch {
	case q.Pools == 0:
		f.Problem = fmt.Sprintf("The pulls or SQL workers of queue %q are not keeping up%s", q.Queue, waiting)
		f.Advice = "Check that they are running, or start more of them."
	case q.EndedLately || !b.anyIdle || b.wait < behindAfter:
		f.Problem = fmt.Sprintf("The workers of queue %q (%d in all) are not keeping up%s", q.Queue, q.Workers, waiting)
	default:
		f.Code, f.Urgent = "stalled", b.wait >= stalledAfter
		f.Problem = fmt.Sprintf("Queue %q has idle workers that start nothing%s", q.Queue, waiting)
		f.Advice = "Read the pools' logs for errors, and look for an open transaction that has locked these jobs."
	}
	return f
}

// unworked finds ready jobs that nothing alive would take.
func unworked(q store.QueueStatus) (found []Finding) {
	var total int64
	for _, k := range q.Ready {
		total += k.Jobs
		if !k.Handled {
			found = append(found, Finding{
				Code: "unhandled_kind", Urgent: true, Queue: q.Queue, Kind: k.Kind,
				Problem: fmt.Sprintf("No live pool of queue %q handles kind %q%s.", q.Queue, k.Kind, andReady(q, k.Jobs)),
				Advice:  "Deploy a pool that registers this kind. If it was renamed, give its handler the old name with Aliases; if it is obsolete, cancel its jobs.",
			})
		}
	}
	if len(found) == 0 || q.Pools > 0 || q.Pulled || q.SQLWorkers {
		return found
	}
	return []Finding{{
		Code: "no_pool", Urgent: true, Queue: q.Queue,
		Problem: fmt.Sprintf("No live pool works queue %q%s.", q.Queue, andReady(q, total)),
		Advice:  "Start a pool with this queue in Config.Queues, or check the name's spelling. If the queue is worked by Dequeue or from SQL, check that the worker is running.",
	}}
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
	if l.Concurrency > 0 && q.Running >= l.Concurrency {
		reached("", "Queue %q has reached its limit of %d running at once.", q.Queue, l.Concurrency)
	}
	if q.RateReached {
		reached("", "Queue %q has reached its rate of %d per %v.", q.Queue, l.Rate.Jobs, model.Duration(l.Rate.Per))
	}

	// Groups that have reached the same limit share a finding.
	var limits []string
	groups := map[string][]string{}
	add := func(group, limit string) {
		if groups[limit] == nil {
			limits = append(limits, limit)
		}
		groups[limit] = append(groups[limit], group)
	}
	for _, g := range q.Groups {
		if g.Concurrency > 0 && g.Running >= g.Concurrency {
			add(g.Name, fmt.Sprintf("limit of %d running at once", g.Concurrency))
		}
		if g.RateReached {
			add(g.Name, fmt.Sprintf("rate of %d per %v", g.Rate.Jobs, model.Duration(g.Rate.Per)))
		}
	}
	for _, limit := range limits {
		reached(groups[limit][0], "In queue %q, %s reached the %s in a group.", q.Queue, groupsHave(groups[limit]), limit)
		if l.Ordered && l.GroupRate.Jobs == 0 {
			found[len(found)-1].Advice = "An ordered queue runs one job of a group at a time. If they fall behind, spread them over more groups."
		}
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
		for _, k := range q.Ready {
			if slices.Contains(pool.Kinds, k.Kind) {
				return []Finding{{
					Code: "connections", Queue: q.Queue, Kind: k.Kind,
					Problem: fmt.Sprintf("In queue %q, jobs of kind %q wait for a database connection. Each runs in a transaction of its own, "+
						"and a pool whose MaxConns is %d has none to spare.", q.Queue, k.Kind, pool.MaxConns),
					Advice: "Raise MaxConns of the pgxpool.Pool given to NewPool (pool_max_conns in its connection string), or start another pool. " +
						"If the pool logs that the server refuses connections, raise the server's limit instead.",
				}}
			}
		}
	}
	return nil
}

func holdsGroup(queue string, h store.HeldGroup) Finding {
	f := Finding{
		Code: "held_group", Queue: queue, Group: h.Name, JobID: h.Head,
		Problem: fmt.Sprintf("Group %q of the ordered queue %q waits for job %d", h.Name, queue, h.Head),
	}
	switch h.StoredIn {
	case "failed":
		f.Urgent = true
		f.Problem += ", which has failed."
		f.Advice = "Fix the cause and retry that job, or cancel or delete it to let the rest go on."
	case "running", "blocked":
		f.Problem += ", which is still " + h.StoredIn + "."
		f.Advice = "Wait for that job, or cancel it to let the rest go on."
	default:
		f.Problem += ", which is first in line."
		f.Advice = "Wait for that job, retry it if it is not yet due, or cancel it to let the rest go on."
	}
	return f
}
