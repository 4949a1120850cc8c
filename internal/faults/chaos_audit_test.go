//go:build faults

package faults

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
)

// audit compares three accounts of a chaos run: what the client committed, what
// the handlers wrote in their ledgers, and what the database holds. A long run has too many jobs
// to keep, so each is checked as it is read, and leaves only what the checks across jobs need.
type audit struct {
	*scene
	client  *client
	runs    []witnessed       // by job, and then by claim
	effects map[int64][]int64 // for each job, the claims whose transactions committed
	steps   []event

	seen              map[int64]bool
	finishedAt        map[int64]int64 // of each job that another waits for; 0 if it has not ended
	alerts, followUps map[int64]int   // by the job that failed
	deliveries        map[delivery]int
	ticks             []int64
	limited           map[string][]span    // by queue
	debounced         map[string][]*stored // by key
	workflows         []*stored

	tally      tally
	violations []string
}

// stored is a job as the database has it.
type stored struct {
	id                 int64
	runs               []witnessed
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
func (job *stored) span(w witnessed) span {
	s, name := span{job: job.id, group: job.group, claimed: w.claimed, start: w.start}, runName(w.claimed)
	if job.result == name || slices.ContainsFunc(job.errors, func(e queue.AttemptError) bool { return e.Message == name }) {
		s.end = w.end
	}
	return s
}

// lastRun returns the run of the job's last claim, which is zero if no ledger has it.
func (job *stored) lastRun() witnessed {
	if i := slices.IndexFunc(job.runs, func(w witnessed) bool { return w.claimed == job.claimed }); i >= 0 {
		return job.runs[i]
	}
	return witnessed{}
}

// witnessed is a run as a ledger has it.
type witnessed struct {
	run
	batch, start, end int64
	ok                bool
}

func runAudit(s *scene, c *client) *audit {
	a := &audit{
		scene: s, client: c, effects: map[int64][]int64{}, seen: make(map[int64]bool, len(c.want)), finishedAt: map[int64]int64{},
		alerts: map[int64]int{}, followUps: map[int64]int{}, deliveries: map[delivery]int{}, limited: map[string][]span{},
		debounced: map[string][]*stored{}, tally: newTally(), violations: c.problems,
	}
	var ledgers errgroup.Group
	ledgers.Go(a.readLedgers) // which reports no violation, so it can run beside the server's work
	s.exec(`analyze`)
	a.checkTables()
	var effect run
	a.forEachRow(`select job, claimed from effect`, []any{&effect.job, &effect.claimed}, func() error {
		a.effects[effect.job] = append(a.effects[effect.job], effect.claimed)
		return nil
	})
	for _, want := range c.want {
		for _, id := range want.after {
			a.finishedAt[id] = 0
		}
	}
	require.NoError(s.t, ledgers.Wait())
	s.t.Logf("the audit has checked the tables and read %d runs from the ledgers", len(a.runs))

	a.checkRuns()
	a.forEachJob(func(job *stored) {
		a.checkExpected(job)
		a.checkOutcome(job)
		a.checkEffect(job)
		a.note(job)
		a.tally.add(job)
	})
	a.checkExpectations()
	a.checkSubscriptions()
	a.checkSteps()
	a.checkTicks()
	a.checkLimits()
	a.checkDebouncedKeys()
	slices.Sort(a.violations)
	return a
}

func (a *audit) readLedgers() error {
	a.runs = make([]witnessed, 0, len(a.client.want)*11/10)
	for _, w := range a.workers {
		before, open := len(a.runs), map[run]int{} // where in a.runs those are that have yet to end
		err := readLedger(filepath.Join(w.Dir, ledgerFile), func(e event) {
			switch e.What {
			case started:
				open[e.run()] = len(a.runs)
				a.runs = append(a.runs, witnessed{run: e.run(), batch: e.Batch, start: e.At})
			case ended:
				if i, found := open[e.run()]; found {
					a.runs[i].end, a.runs[i].ok = e.At, e.Err == ""
					delete(open, e.run())
				}
			case stepCalled, stepReturned:
				a.steps = append(a.steps, e)
			}
		})
		if err != nil {
			return err
		}
		a.tally.runsBy[w.sort()] += len(a.runs) - before
	}
	slices.SortFunc(a.runs, func(a, b witnessed) int { return cmp.Or(cmp.Compare(a.job, b.job), cmp.Compare(a.claimed, b.claimed)) })
	return nil
}

func (a *audit) runsOf(id int64) []witnessed {
	from, _ := slices.BinarySearchFunc(a.runs, id, func(w witnessed, id int64) int { return cmp.Compare(w.job, id) })
	to := from
	for to < len(a.runs) && a.runs[to].job == id {
		to++
	}
	return a.runs[from:to]
}

func (a *audit) forEachJob(visit func(*stored)) {
	var (
		id   int64
		key  string
		keys = map[int64]string{}
	)
	a.forEachRow(`select id, encode(unique_key, 'hex') from queue.job where debounced`, []any{&id, &key}, func() error {
		keys[id] = key
		return nil
	})

	var (
		row               stored
		payload, errors   []byte
		claimed, finished time.Time
	)
	a.forEachRow(`
		select id, kind, queue, coalesce(group_name, ''), state, payload::text, nullif(errors, '[]')::text,
		       coalesce(started_at, 'epoch'), coalesce(finished_at, 'epoch'), coalesce(extract(epoch from tick), 0)::bigint,
		       coalesce(metadata->>'queue.alert_for', '0')::bigint, coalesce(metadata->>'queue.follow_up_for', '0')::bigint,
		       coalesce(result #>> '{}', '')
		from queue.jobs`,
		[]any{&row.id, &row.kind, &row.queue, &row.group, (*string)(&row.state), &payload, &errors, &claimed, &finished, &row.tick,
			&row.alertFor, &row.followUpFor, &row.result},
		func() error {
			job := row
			job.claimed, job.finished, job.debounceKey, job.runs = claimed.UnixMicro(), finished.UnixMicro(), keys[job.id], a.runsOf(job.id)
			if errors != nil {
				if err := json.Unmarshal(errors, &job.errors); err != nil {
					return err
				}
			}
			if err := json.Unmarshal(payload, &job.script); err != nil {
				return err
			}
			visit(&job)
			return nil
		})
}

func (a *audit) forEachRow(sql string, into []any, fn func() error) {
	ctx := a.t.Context()
	require.NoError(a.t, pgx.BeginFunc(ctx, a.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `set local work_mem = '512MB'; set local jit = off`); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, sql) // rows has the error too
		_, err := pgx.ForEachRow(rows, into, fn)
		return err
	}))
}

// note keeps what the checks across jobs need to know of one.
func (a *audit) note(job *stored) {
	if a.seen[job.id] {
		a.violated("job %d is stored twice", job.id)
	}
	a.seen[job.id] = true
	if _, awaited := a.finishedAt[job.id]; awaited {
		a.finishedAt[job.id] = job.finished
	}
	if job.alertFor != 0 {
		a.alerts[job.alertFor]++
	}
	if job.followUpFor != 0 {
		a.followUps[job.followUpFor]++
	}
	if job.tick != 0 {
		a.ticks = append(a.ticks, job.tick)
	}
	if subscription, isEvent := strings.CutPrefix(job.kind, announced{}.Kind()+"/"); isEvent {
		a.deliveries[delivery{job.script.Batch, subscription}]++
	}
	if job.group != "" {
		for _, w := range job.runs {
			a.limited[job.queue] = append(a.limited[job.queue], job.span(w))
		}
	}
	if job.debounceKey != "" {
		a.debounced[job.debounceKey] = append(a.debounced[job.debounceKey], job)
	}
	if job.kind == (workflow{}).Kind() {
		a.workflows = append(a.workflows, job)
	}
}

func (a *audit) violated(format string, args ...any) {
	a.violations = append(a.violations, fmt.Sprintf(format, args...))
}

func (a *audit) checkRuns() {
	for i, w := range a.runs {
		if i > 0 && a.runs[i-1].run == w.run {
			a.violated("job %d ran twice for one claim", w.job)
		}
		if !a.client.committed[w.batch] {
			a.violated("job %d ran, though batch %d was rolled back", w.job, w.batch)
		}
	}
}

// checkExpected requires that the job was committed, and has ended as the client expects.
func (a *audit) checkExpected(job *stored) {
	switch want := a.client.want[job.id]; {
	case want == nil && job.tick == 0 && job.alertFor == 0 && job.followUpFor == 0:
		a.violated("job %d was never committed", job.id)
	case want == nil:
		lateTick := job.tick != 0 && job.state == queue.StateReady // it came as the pools stopped
		if job.state != queue.StateCompleted && !lateTick {
			a.violated("job %d, a tick, an alert or a follow-up, is %s", job.id, job.state)
		}
	case job.superseded(): // checkDebouncedKeys requires that a newer job ran
	case job.state != want.state:
		a.violated("job %d is %s, not %q: %+v", job.id, job.state, want.state, *job)
	case want.batch != 0 && job.lastRun().batch != want.batch:
		a.violated("job %d did not run with the payload of batch %d", job.id, want.batch)
	}
}

// checkExpectations checks the part of each expectation that needs every job to have been read.
func (a *audit) checkExpectations() {
	for id, want := range a.client.want {
		if !a.seen[id] && want.state != "" {
			a.violated("job %d is lost", id)
		}
		if a.alerts[id] != want.alerts {
			a.violated("job %d raised %d alerts, not %d", id, a.alerts[id], want.alerts)
		}
		if a.followUps[id] != want.followUps {
			a.violated("job %d has %d follow-ups, not %d", id, a.followUps[id], want.followUps)
		}
		if want.neverRuns || want.notBefore != 0 || want.after != nil {
			a.checkDependant(id, want)
		}
	}
}

// checkOutcome requires that what is stored came from the runs that owned the job.
func (a *audit) checkOutcome(job *stored) {
	failed := job.failedAttempts()
	if job.state == queue.StateCompleted {
		if !job.lastRun().ok {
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

func (a *audit) checkTicks() {
	ticks := a.ticks
	slices.Sort(ticks)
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
	for name, limits := range chaosLimits {
		for _, breach := range breaches(limits, a.limited[name]) {
			a.violated("on the queue %s, %s", name, breach)
		}
	}
}

// checkDebouncedKeys requires that each key ran one job at a time, never went back to an
// older payload, and ended by completing its newest. A key's batch numbers only grow.
func (a *audit) checkDebouncedKeys() {
	for _, jobs := range a.debounced {
		var (
			newest, completed int64 // batches; the second is that of the last run, if it completed its job
			runs              []witnessed
			spans             []span
		)
		for _, job := range jobs {
			if want := a.client.want[job.id]; want != nil {
				newest = max(newest, want.batch)
			}
			for _, w := range job.runs {
				runs, spans = append(runs, w), append(spans, job.span(w))
			}
		}
		if n := peak(spans); n > 1 {
			a.violated("the key of job %d ran %d jobs at once", jobs[0].id, n)
		}
		slices.SortFunc(runs, func(a, b witnessed) int { return cmp.Compare(a.claimed, b.claimed) })
		var last witnessed
		for _, w := range runs {
			if w.batch < last.batch {
				a.violated("job %d ran after job %d, which has its key and a newer payload", w.job, last.job)
			}
			last = w
		}
		if slices.ContainsFunc(jobs, func(job *stored) bool { return job.id == last.job && job.state == queue.StateCompleted }) {
			completed = last.batch
		}
		if completed != newest {
			a.violated("the debounced payload of batch %d was its key's newest, but did not complete last", newest)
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
	"job %d is gone, but its state is left":    `select id from queue._job_state s where not exists (select from queue.job where id = s.id)`,
	"job %d is gone, but its details are left": `select id from queue.job_detail d where not exists (select from queue.job where id = d.id)`,
	"job %d is gone, but its steps are left":   `select job_id from queue.step s where not exists (select from queue.job where id = s.job_id)`,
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
