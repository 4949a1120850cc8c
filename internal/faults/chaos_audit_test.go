//go:build faults

package faults

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

// audit compares three accounts of a chaos run: what the client committed, what
// the handlers wrote in their ledgers, and what the database holds.
type audit struct {
	*scene
	client  *client
	jobs    map[int64]*stored
	runs    map[run]witnessed
	effects map[int64][]int64 // for each job, the claims whose transactions committed
	steps   []event

	violations []string
}

// stored is a job as the database has it.
type stored struct {
	id                 int64
	kind, queue, group string
	state              queue.State
	script             script
	claimed            int64 // by its last run
	finished           int64
	followUpFor        int64
	tick               int64
	alertFor           int64
	result             string
	errors             []queue.AttemptError
	debounceKey        string
}

// superseded reports whether the job was cancelled in favour of a newer one with its Debounce key.
func (job *stored) superseded() bool {
	return job.debounceKey != "" && job.state == queue.StateCancelled &&
		len(job.errors) > 0 && strings.Contains(job.errors[len(job.errors)-1].Message, "same Debounce key replaced it")
}

// failedAttempts leaves out the errors that used no attempt, and so repeat an attempt's number.
func (job *stored) failedAttempts() []queue.AttemptError {
	errors := slices.Clone(job.errors)
	if job.superseded() {
		errors = errors[:len(errors)-1]
	}
	return slices.DeleteFunc(errors, func(e queue.AttemptError) bool { return strings.Contains(e.Message, "could not go ahead") })
}

// span returns a run of the job. It has an end only if its outcome was stored, which
// proves that it owned the job until then. A frozen run may go on after losing the job.
func (job *stored) span(r run, w witnessed) span {
	s, name := span{job: r.job, group: job.group, claimed: r.claimed, start: w.start}, runName(r.claimed)
	if job.result == name || slices.ContainsFunc(job.errors, func(e queue.AttemptError) bool { return e.Message == name }) {
		s.end = w.end
	}
	return s
}

// witnessed is a run as a ledger has it.
type witnessed struct {
	batch, start, end int64
	ok                bool
}

func newAudit(s *scene, c *client) *audit {
	a := &audit{scene: s, client: c, jobs: map[int64]*stored{}, runs: map[run]witnessed{}, effects: map[int64][]int64{}}
	for _, w := range s.workers {
		require.NoError(s.t, readLedger(filepath.Join(w.Dir, ledgerFile), a.witness))
	}

	var (
		job             stored
		payload, errors []byte
	)
	a.forEachRow(`
		select id, kind, queue, coalesce(group_name, ''), state, payload::text, nullif(errors, '[]')::text,
		       coalesce(extract(epoch from started_at) * 1000000, 0)::bigint, coalesce(extract(epoch from tick), 0)::bigint,
		       coalesce(metadata->>'queue.alert_for', '0')::bigint, coalesce(result #>> '{}', ''),
		       coalesce((select encode(unique_key, 'hex') from queue.job j where j.id = jobs.id and debounced), ''),
		       coalesce(extract(epoch from finished_at) * 1000000, 0)::bigint, coalesce(metadata->>'queue.follow_up_for', '0')::bigint
		from queue.jobs`,
		[]any{&job.id, &job.kind, &job.queue, &job.group, &job.state, &payload, &errors, &job.claimed, &job.tick, &job.alertFor, &job.result, &job.debounceKey,
			&job.finished, &job.followUpFor},
		func() error {
			job := job
			if a.jobs[job.id] != nil {
				a.violated("job %d is stored twice", job.id)
			}
			a.jobs[job.id] = &job
			if errors != nil {
				if err := json.Unmarshal(errors, &job.errors); err != nil {
					return err
				}
			}
			return json.Unmarshal(payload, &job.script)
		})

	var effect run
	a.forEachRow(`select job, claimed from effect`, []any{&effect.job, &effect.claimed}, func() error {
		a.effects[effect.job] = append(a.effects[effect.job], effect.claimed)
		return nil
	})
	return a
}

func (a *audit) forEachRow(sql string, into []any, fn func() error) {
	rows, _ := a.db.Query(a.t.Context(), sql) // rows has the error too
	_, err := pgx.ForEachRow(rows, into, fn)
	require.NoError(a.t, err)
}

func (a *audit) witness(e event) {
	r, seen := a.runs[e.run()]
	switch e.What {
	case started:
		if seen {
			a.violated("job %d ran twice for one claim", e.Job)
		}
		a.runs[e.run()] = witnessed{batch: e.Batch, start: e.At}
	case ended:
		r.end, r.ok = e.At, e.Err == ""
		a.runs[e.run()] = r
	case stepCalled, stepReturned:
		a.steps = append(a.steps, e)
	}
}

func (a *audit) violated(format string, args ...any) {
	a.violations = append(a.violations, fmt.Sprintf(format, args...))
}

func (a *audit) check() {
	a.checkCommittedJobsEnded()
	a.checkNothingElseExistsOrRan()
	for _, job := range a.jobs {
		a.checkOutcome(job)
		a.checkEffect(job)
	}
	a.checkAlerts()
	a.checkFollowUps()
	a.checkSubscriptions()
	a.checkDependants()
	a.checkSteps()
	a.checkTicks()
	a.checkLimits()
	a.checkDebouncedKeys()
	a.checkTables()
	slices.Sort(a.violations)
}

func (a *audit) checkCommittedJobsEnded() {
	for id, want := range a.client.want {
		switch job := a.jobs[id]; {
		case job == nil && want.state != "":
			a.violated("job %d is lost", id)
		case job == nil, job.superseded(): // checkDebouncedKeys requires that a newer job ran
		case job.state != want.state:
			a.violated("job %d is %s, not %q: %+v", id, job.state, want.state, *job)
		case want.batch != 0 && a.runs[run{id, job.claimed}].batch != want.batch:
			a.violated("job %d did not run with the payload of batch %d", id, want.batch)
		}
	}
}

func (a *audit) checkNothingElseExistsOrRan() {
	for id, job := range a.jobs {
		_, wanted := a.client.want[id]
		switch {
		case wanted:
		case job.tick == 0 && job.alertFor == 0 && job.followUpFor == 0:
			a.violated("job %d was never committed", id)
		case job.tick != 0 && job.state == queue.StateReady: // it came as the pools stopped
		case job.state != queue.StateCompleted:
			a.violated("job %d, a tick, an alert or a follow-up, is %s", id, job.state)
		}
	}
	for r, w := range a.runs {
		if !a.client.committed[w.batch] {
			a.violated("job %d ran, though batch %d was rolled back", r.job, w.batch)
		}
	}
}

// checkOutcome requires that what is stored came from the runs that owned the job.
func (a *audit) checkOutcome(job *stored) {
	failed := job.failedAttempts()
	if job.state == queue.StateCompleted {
		if !a.runs[run{job.id, job.claimed}].ok {
			a.violated("job %d is completed, though its last run did not succeed", job.id)
		}
		if job.script.Result && job.result != runName(job.claimed) {
			a.violated("job %d has the result of %q, not of its last run", job.id, job.result)
		}
		if failures := max(job.script.Fails, job.script.Panics); len(failed) < failures {
			a.violated("job %d has %d errors for %d failed attempts", job.id, len(failed), failures)
		}
	}
	for i := 1; i < len(failed); i++ {
		if failed[i].Attempt <= failed[i-1].Attempt {
			a.violated("job %d has two outcomes for attempt %d", job.id, failed[i].Attempt)
		}
	}
}

func (a *audit) checkEffect(job *stored) {
	effects := a.effects[job.id]
	want := 0
	if job.kind != (plain{}).Kind() && job.kind != (workflow{}).Kind() && job.state == queue.StateCompleted {
		want = 1
	}
	if len(effects) != want {
		a.violated("job %d is %s and took effect %d times", job.id, job.state, len(effects))
	} else if want == 1 && effects[0] != job.claimed {
		a.violated("job %d took effect in a run that had lost it", job.id)
	}
}

func (a *audit) checkAlerts() {
	alerts := map[int64]int{}
	for _, job := range a.jobs {
		alerts[job.alertFor]++
	}
	for id, want := range a.client.want {
		if alerts[id] != want.alerts {
			a.violated("job %d raised %d alerts, not %d", id, alerts[id], want.alerts)
		}
	}
}

func (a *audit) ticks() (ticks []int64) {
	for _, job := range a.jobs {
		if job.tick != 0 {
			ticks = append(ticks, job.tick)
		}
	}
	slices.Sort(ticks)
	return ticks
}

func (a *audit) checkTicks() {
	ticks := a.ticks()
	if len(ticks) == 0 {
		a.violated("the schedule never ticked")
	}
	for i := 1; i < len(ticks); i++ {
		if ticks[i] != ticks[i-1]+1 {
			a.violated("the tick after %v is %v", time.Unix(ticks[i-1], 0), time.Unix(ticks[i], 0))
		}
	}
}

func (a *audit) checkLimits() {
	spans := map[string][]span{}
	for r, w := range a.runs {
		if job := a.jobs[r.job]; job != nil && job.group != "" {
			spans[job.queue] = append(spans[job.queue], job.span(r, w))
		}
	}
	for name, limits := range chaosLimits {
		for _, breach := range breaches(limits, spans[name]) {
			a.violated("on the queue %s, %s", name, breach)
		}
	}
}

// checkDebouncedKeys requires that each key ran one job at a time, never went back to an
// older payload, and ended by completing its newest. A key's batch numbers only grow.
func (a *audit) checkDebouncedKeys() {
	newest, spans := map[string]int64{}, map[string][]span{}
	for id, job := range a.jobs {
		if job.debounceKey != "" {
			newest[job.debounceKey] = max(newest[job.debounceKey], a.client.want[id].batch)
		}
	}
	for r, w := range a.runs {
		if job := a.jobs[r.job]; job != nil && job.debounceKey != "" {
			spans[job.debounceKey] = append(spans[job.debounceKey], job.span(r, w))
		}
	}
	for key, batch := range newest {
		runs := spans[key]
		if n := peak(runs); n > 1 {
			a.violated("the key of job %d ran %d jobs at once", runs[0].job, n)
		}
		slices.SortFunc(runs, func(a, b span) int { return cmp.Compare(a.claimed, b.claimed) })
		var lastBatch, lastJob int64
		for _, s := range runs {
			ran := a.runs[run{s.job, s.claimed}].batch
			if ran < lastBatch {
				a.violated("job %d ran after job %d, which has its key and a newer payload", s.job, lastJob)
			}
			lastBatch, lastJob = ran, s.job
		}
		if lastBatch != batch || a.jobs[lastJob].state != queue.StateCompleted {
			a.violated("the debounced payload of batch %d was its key's newest, but did not complete last", batch)
		}
	}
}

// tableFaults are queries for ids that the tables must not hold once every job has ended.
var tableFaults = map[string]string{
	"job %d is not in exactly one state table": `
		select id from queue.job left join (
			select id, true as stored from queue.waiting union all select id, true from queue.blocked
			union all select id, true from queue.running union all select id, true from queue.failed
			union all select id, true from queue.done) s using (id)
		group by id having count(stored) <> 1`,
	"job %d is gone, but its state is left":    `select id from queue._job_state except select id from queue.job`,
	"job %d is gone, but its details are left": `select id from queue.job_detail except select id from queue.job`,
	"job %d is gone, but its steps are left":   `select job_id from queue.step except select id from queue.job`,
	"job %d is still blocked":                  `select id from queue.blocked`,
	"job %d still holds a key":                 `select job_id from queue.job_key where until is null`,
	"job %d is still next in line for a key":   `select next_id from queue.job_key where next_id is not null`,
	"job %d is done, but will never be pruned": `select id from queue.done except select unnest(ids) from queue.done_log`,
	"lease %d is gone, but its shortage of connections is left": `
		select lease_id from queue.connection_shortage except select id from queue.lease`,
}

func (a *audit) checkTables() {
	for violation, query := range tableFaults {
		var id int64
		a.forEachRow(query, []any{&id}, func() error { a.violated(violation, id); return nil })
	}
}

func (a *audit) figures() string {
	states := map[queue.State]int{}
	var limited, alerts, rescues, panics, failures, succeeded, repeated int
	for _, job := range a.jobs {
		states[job.state]++
		limited += min(len(job.group), 1)
		alerts += int(min(job.alertFor, 1))
		for _, e := range job.errors {
			switch {
			case strings.Contains(e.Message, "died or lost its lease"), strings.Contains(e.Message, "within its lease"):
				rescues++
			case e.Stack != "":
				panics++
			default:
				failures++
			}
		}
	}
	for r, w := range a.runs {
		if job := a.jobs[r.job]; w.ok && job != nil && job.kind == (plain{}).Kind() {
			succeeded++
			if r.claimed != job.claimed {
				repeated++
			}
		}
	}
	var told []string
	for _, name := range slices.Sorted(maps.Keys(a.client.told)) {
		told = append(told, fmt.Sprintf("%s %d", name, a.client.told[name]))
	}
	return fmt.Sprintf(`%d jobs committed (%d under limits) and %d rolled back, besides %d ticks and %d alerts
ended as: %d completed, %d failed, %d cancelled; %d left running
%d runs; attempts that failed: %d by an error, %d by a panic, %d by the loss of their worker
%d transactional effects; %d of %d successful plain runs were repeated
stories: %s`,
		len(a.client.want), limited, a.client.rolledBack, len(a.ticks()), alerts,
		states[queue.StateCompleted], states[queue.StateFailed], states[queue.StateCancelled], states[queue.StateRunning],
		len(a.runs), failures, panics, rescues, len(a.effects), repeated, succeeded, strings.Join(told, ", "))
}
