package suite

import (
	"maps"
	"slices"
	"time"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// The model's rules for dependencies and follow-ups.

const followUpN = -1

type modelDependency struct {
	anyEnd    bool
	completed bool // which deleting the job does not undo
}

// modelLinks are the dependency options of one insert.
type modelLinks struct {
	after, afterEnd []int64
	before          int64
}

func (l modelLinks) options() (opts []queue.InsertOption) {
	if l.after != nil {
		opts = append(opts, queue.After(l.after...))
	}
	if l.afterEnd != nil {
		opts = append(opts, queue.AfterEnd(l.afterEnd...))
	}
	if l.before != 0 {
		opts = append(opts, queue.Before(l.before))
	}
	return opts
}

// randomLinks mostly names recent jobs, and now and then one that is gone or does not suit.
func (m *model) randomLinks() (l modelLinks) {
	ids := slices.Sorted(maps.Keys(m.jobs))
	recent := func() int64 {
		if len(ids) == 0 || m.r.IntN(20) == 0 {
			return -1
		}
		return ids[len(ids)-1-m.r.IntN(min(len(ids), 8))]
	}
	some := func() []int64 {
		if m.r.IntN(3) > 0 {
			return nil
		}
		list := make([]int64, m.r.IntN(4))
		for i := range list {
			list[i] = recent()
		}
		return list
	}
	l.after, l.afterEnd = some(), some()
	for range 2 {
		if id := recent(); m.jobs[id] != nil && m.jobs[id].State == queue.StateBlocked || m.r.IntN(40) == 0 {
			l.before = id
		}
	}
	return l
}

// refusal is part of the error that an insert with these links must get, or "".
func (m *model) refusal(l modelLinks) string {
	awaited := slices.Concat(l.after, l.afterEnd)
	switch {
	case slices.ContainsFunc(awaited, func(id int64) bool { return m.jobs[id] == nil }):
		return queue.ErrNotFound.Error()
	case l.before == 0:
		return ""
	case m.jobs[l.before] == nil:
		return queue.ErrNotFound.Error()
	case m.jobs[l.before].State != queue.StateBlocked:
		return queue.ErrWrongState.Error()
	}
	for seen := map[int64]bool{}; len(awaited) > 0; awaited = awaited[1:] {
		if id := awaited[0]; id == l.before {
			return "cycle"
		} else if m.jobs[id] != nil && !seen[id] {
			seen[id], awaited = true, slices.AppendSeq(awaited, maps.Keys(m.jobs[id].waitsFor))
		}
	}
	return ""
}

// link gives a new job its dependencies and its dependant.
func (m *model) link(id int64, l modelLinks) {
	if j := m.jobs[id]; l.after != nil || l.afterEnd != nil {
		j.State, j.anyEnd, j.waitsFor = queue.StateBlocked, l.afterEnd != nil, map[int64]*modelDependency{}
		for _, other := range slices.Concat(l.after, l.afterEnd) {
			j.waitsFor[other] = &modelDependency{anyEnd: !slices.Contains(l.after, other)}
		}
	}
	if dependant := m.jobs[l.before]; dependant != nil {
		dependant.waitsFor[id] = &modelDependency{anyEnd: dependant.anyEnd}
	}
}

// settle releases and cancels blocked jobs until no more follows.
func (m *model) settle() {
	for changed := true; changed; {
		changed = false
		for _, j := range m.jobs {
			if j.State == queue.StateBlocked {
				m.review(j)
				changed = changed || j.State != queue.StateBlocked
			}
		}
	}
}

func (m *model) review(j *modelJob) {
	j.Dependencies = queue.Dependencies{Total: len(j.waitsFor)}
	met, doomed := true, false
	for id, d := range j.waitsFor {
		switch other := m.jobs[id]; {
		case d.completed || other != nil && other.State == queue.StateCompleted:
			j.Dependencies.Completed++
			d.completed = true
		case other == nil || other.State == queue.StateCancelled:
			j.Dependencies.Cancelled++
			doomed = doomed || !d.anyEnd
		case other.State == queue.StateFailed:
			j.Dependencies.Failed++
			met = met && d.anyEnd
		default:
			met = false
		}
	}
	switch {
	case doomed:
		m.end(j, queue.StateCancelled)
	case met && !j.blocked && j.due > m.clock+time.Minute:
		j.State, j.waitsFor = queue.StateScheduled, nil
	case met && !j.blocked:
		j.State, j.waitsFor = queue.StateReady, nil
	}
}

// countsToCompare keeps only the total of a cancelled job. Its other counts depend on the
// order in which jobs that were cancelled together were reached.
func countsToCompare(state queue.State, counts queue.Dependencies) queue.Dependencies {
	if state == queue.StateCancelled {
		return queue.Dependencies{Total: counts.Total}
	}
	return counts
}

// followUp adds the follow-up of a job that has just failed, which is the newest job.
func (m *model) followUp(failed int64) {
	if m.jobs[failed].hasFollowUp {
		m.lastID = testkit.Scalar[int64](m.t, m.db, `select max(id) from queue.jobs`)
		m.jobs[m.lastID] = &modelJob{State: queue.StateReady, N: followUpN, MaxAttempts: 25, FollowUpFor: failed, due: m.after(0)}
	}
}
