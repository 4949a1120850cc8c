//go:build faults

package faults

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
)

var (
	seedFlag   = flag.Uint64("seed", 0, "the seed of the chaos test's jobs and faults; 0 draws one")
	jobsFlag   = flag.Int("jobs", 5000, "how many jobs the chaos test commits, at least")
	faultsFlag = flag.Int("faults", len(faults), "how many faults it causes, at least")
	paceFlag   = flag.Duration("pace", 800*time.Millisecond, "the time from one of its faults to the next")
)

// plan is the size of a chaos run. Its seed fixes the jobs and the faults, though
// not how their timing falls.
type plan struct {
	seed         uint64
	jobs, faults int
	pace         time.Duration // from one fault to the next
}

func (p plan) length() time.Duration { return time.Duration(p.faults) * p.pace }

// spacing is how many times further apart than usual the batches and the stories come. They
// take most of a small machine's time, which a plan with many jobs a second needs for those.
func (p plan) spacing() time.Duration {
	return time.Duration(1 + float64(p.jobs)/p.length().Seconds()/2000)
}

// random gives each actor a sequence of its own.
func (p plan) random(actor uint64) *rand.Rand { return rand.New(rand.NewPCG(p.seed, actor)) }

func newSeed() uint64 { return cmp.Or(*seedFlag, rand.Uint64()) }

// The chaos tests take both cores, so they do not run beside the others.

func TestChaos(t *testing.T) {
	p := plan{newSeed(), *jobsFlag, *faultsFlag, *paceFlag}
	violations := runChaos(newSceneWithServer(t), p)
	assert.Empty(t, violations[:min(len(violations), 30)], "%d violations with -seed %d", len(violations), p.seed)
}

func TestLedgerCheckFailsWithoutFencing(t *testing.T) {
	s := newSceneWithServer(t)
	s.unfence("_complete_running", "and r.token = p_tokens[i]", "")
	s.unfence("_complete_job", "and token = p_token", "")
	s.unfence("_complete_in_tx", "and token = p_token", "", "v_owned < v_count", "false")
	s.unfence("_record_outcomes", "and token = p_tokens[i]", "")
	s.unfence("_terminate_holders", "pg_terminate_backend(v_pid)", "1")

	violations := strings.Join(runChaos(s, plan{newSeed(), 200, 1, 500 * time.Millisecond}), "\n")
	t.Logf("without fencing:\n%s", violations)
	assert.Contains(t, violations, "took effect 2 times")
}

// unfence rewrites one of the schema's functions, by pairs of old and new text.
func (s *scene) unfence(function string, pairs ...string) {
	var source string
	require.NoError(s.t, s.db.QueryRow(s.t.Context(), `select pg_get_functiondef($1::text::regproc)`, "queue."+function).Scan(&source))
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(s.t, source, pairs[i], "the fence has changed, and this test must follow")
	}
	s.exec(strings.NewReplacer(pairs...).Replace(source))
}

// chaosLimits has a queue for each kind of limit.
var chaosLimits = map[string]queue.Limits{
	"concurrency":       {Concurrency: 3},
	"group-concurrency": {GroupConcurrency: 2},
	"rate":              {Rate: queue.Rate{Jobs: 6, Per: 100 * time.Millisecond}},
	"group-rate":        {GroupRate: queue.Rate{Jobs: 2, Per: 100 * time.Millisecond}},
	"ordered":           {Ordered: true},
}

// runChaos works jobs under faults, logs its figures, and returns what the ledger
// check finds wrong.
func runChaos(s *scene, p plan) (violations []string) {
	t := s.t
	t.Logf("seed %d", p.seed)
	began := time.Now()
	c := newClient(s)
	for name, limits := range chaosLimits {
		require.NoError(t, queue.SetLimits(t.Context(), s.db, name, limits))
	}
	require.NoError(t, queue.SetAlert(t.Context(), s.db, transactional{}))
	require.NoError(t, queue.Subscribe(t.Context(), s.db, announced{}.Kind(), sqlSubscription))
	s.exec(`create table step_effect (job bigint not null, run text not null)`)
	m := newMayhem(s, c, p.random(0))
	m.ambush()

	var (
		actors             sync.WaitGroup
		produced, finished atomic.Bool
	)
	actors.Go(func() {
		defer produced.Store(true)
		c.report("produce", c.produce(p, p.random(1)))
	})
	for i, story := range stories {
		actors.Go(func() {
			c.report(story.name, c.retell(story, (p.spacing()-1)*time.Second, p.random(uint64(2+i)), &finished))
		})
	}
	periods := time.Tick(20 * time.Second)
	nowAndThen := func() {
		select {
		case <-periods:
			t.Logf("after %.0f s: %d faults, %d jobs committed, %d unfinished", time.Since(began).Seconds(), m.total(), c.jobs(), s.number(countUnfinished))
			actors.Go(c.vacuum)
		default:
		}
	}
	for n, start := 0, time.Now(); n < p.faults || !produced.Load(); n++ {
		if n < p.faults {
			time.Sleep(time.Until(start.Add(time.Duration(n) * p.pace)))
		} else {
			time.Sleep(3 * p.pace) // the producer is late, and at the full pace a slow machine would do little but recover
		}
		nowAndThen()
		m.strike()
	}
	finished.Store(true)
	m.calm()
	calmed := time.Now()
	actors.Wait()
	s.awaitDrained(nowAndThen)
	actors.Wait() // for a last vacuum
	drained := time.Now()
	m.stopAll()
	t.Logf("%s\nworked for %.0f s, of which %.1f s from the end of the last fault until every job had ended",
		m.figures(), drained.Sub(began).Seconds(), drained.Sub(calmed).Seconds())

	a := runAudit(s, c)
	t.Logf("%s\n%d violations; the audit took %.0f s, and the whole run %.0f s",
		a.figures(), len(a.violations), time.Since(drained).Seconds(), time.Since(began).Seconds())
	return a.violations
}

// vacuum stands in for autovacuum, which looks once a minute; the server never stays up for that long.
// A fault may interrupt it, and then the next call catches up.
func (c *client) vacuum() {
	_, err := c.db.Exec(c.ctx, `vacuum (skip_locked, truncate false) queue.waiting, queue.running, queue.blocked, queue.lease,
		queue.job_key, queue.recheck, queue.stalled_line, queue.start_log, queue.turn, queue.tally`)
	if !isOutage(err) {
		c.report("vacuum", err)
	}
}

// countUnfinished does not use the view jobs, which would read every finished job too.
const countUnfinished = `select (select count(*) from queue.waiting) + (select count(*) from queue.blocked) + (select count(*) from queue.running)`

// awaitDrained waits for as long as the backlog shrinks. What is stuck is left for
// the audit to report.
func (s *scene) awaitDrained(meanwhile func()) {
	least, at := -1, time.Now()
	for least != 0 && time.Since(at) < 2*patience {
		time.Sleep(200 * time.Millisecond)
		meanwhile()
		if left := s.number(countUnfinished); least < 0 || left < least {
			least, at = left, time.Now()
		}
	}
}
