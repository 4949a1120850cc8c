package pace

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/model"
)

const (
	ms   = time.Millisecond
	poll = 5 * time.Second
	// skew is how far the database's clock is from the pool's. Mixing the two up fails a test.
	skew = -3 * time.Hour
)

// pool drives a planner as the engine does, with a clock that the test moves.
type pool struct {
	*Planner
	t       *testing.T
	now     time.Time
	free    int // workers, of each queue
	running bool
}

func newPool(t *testing.T, workers int, queues ...string) *pool {
	sizes := map[string]int{}
	for _, name := range queues {
		sizes[name] = workers
	}
	return &pool{Planner: NewPlanner(sizes, poll), t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), free: workers}
}

func (p *pool) dbNow() time.Time { return p.now.Add(skew) }

func (p *pool) plan() Plan { return p.Plan(p.now, func(string) int { return p.free }, p.running) }

func (p *pool) notify(queues ...string) { p.Wake(Wakeups{Notified: queues}, p.now) }

// claim plans, and gives reply to each statement of the plan.
func (p *pool) claim(reply model.Claim) Plan {
	p.t.Helper()
	plan := p.plan()
	require.False(p.t, plan.Empty(), "no claim is due for %v", plan.Wait)
	reply.Now = p.dbNow()
	for _, request := range plan.Fair {
		p.ApplyFairClaim(request, &reply, p.now)
	}
	if len(plan.Plain) > 0 {
		p.ApplyClaim(plan.Plain, &reply, p.now)
	}
	return plan
}

// sleep waits as long as the planner asks, and returns how long that was.
func (p *pool) sleep() time.Duration {
	p.t.Helper()
	plan := p.plan()
	require.True(p.t, plan.Empty(), "a claim is due")
	p.now = p.now.Add(plan.Wait)
	return plan.Wait
}

func (p *pool) jobs(queue string, n int) (jobs []*model.Claimed) {
	for id := range n {
		jobs = append(jobs, job(queue, int64(id+1), p.dbNow().Add(-time.Minute)))
	}
	return jobs
}

func job(queue string, id int64, runAt time.Time) *model.Claimed {
	return &model.Claimed{Attempt: model.Attempt{JobID: id}, Queue: queue, RunAt: runAt}
}

func from(r model.ClaimRequest, priority int) model.Position {
	return r.From[slices.IndexFunc(r.From, func(p model.Position) bool { return p.Priority == priority })]
}

func names(requests []model.ClaimRequest) (queues []string) {
	for _, r := range requests {
		queues = append(queues, r.Queue)
	}
	return queues
}

func TestIdleQueuesArePolledInOneClaim(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "b", "a")
	for range 3 {
		plan := p.claim(model.Claim{})
		assert.Equal(t, []string{"a", "b"}, names(plan.Plain))
		assert.True(t, plan.Classify)
		assert.Equal(t, poll, p.sleep())
	}
}

func TestNotifiedQueueIsRecheckedAtDoublingIntervals(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a", "b")
	p.claim(model.Claim{})
	p.notify("b")
	for wait := 2 * ms; wait <= 512*ms; wait *= 2 {
		assert.Equal(t, []string{"b"}, names(p.claim(model.Claim{}).Plain))
		assert.Equal(t, wait, p.sleep())
	}
	p.claim(model.Claim{})
	assert.Equal(t, poll-1022*ms, p.sleep(), "then only the poll is left")
}

func TestJobStartsTheRechecksAgain(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	p.notify("a")
	for range 5 {
		p.claim(model.Claim{})
		p.sleep()
	}
	p.claim(model.Claim{Jobs: p.jobs("a", 1)})
	assert.Equal(t, 2*ms, p.sleep())
}

func TestPoolWakesWhenTheNextJobFallsDue(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	p.claim(model.Claim{Next: p.dbNow().Add(300 * ms)})
	assert.Equal(t, 300*ms, p.sleep())
	p.claim(model.Claim{Next: p.dbNow().Add(2 * poll)})
	assert.Equal(t, poll, p.sleep())
}

func TestPausedQueueWaitsForThePollAndKeepsItsCursor(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	p.notify("a")
	p.claim(model.Claim{Paused: []string{"a"}})
	assert.True(t, p.AllEmpty())
	assert.Equal(t, poll, p.sleep())
	assert.Greater(t, p.dbNow().Sub(from(p.plan().Plain[0], 0).AfterAt), century)
}

func TestTrickleIsPacedOnceItsBurstIsUsedUp(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	trickle := func() { p.notify("a"); p.claim(model.Claim{Jobs: p.jobs("a", 1)}) }
	for range 2 {
		for range 17 {
			trickle()
		}
		for range 5 {
			p.notify("a")
			assert.Equal(t, 2*ms, p.sleep())
			trickle()
		}
		p.now = p.now.Add(time.Second) // a rest earns one burst, however long it is
	}
}

func TestBacklogIsNotPaced(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	for range 100 {
		p.claim(model.Claim{Jobs: p.jobs("a", 10)})
		assert.False(t, p.AllEmpty())
	}
}

func TestSmallClaimWaitsBrieflyForMoreWorkers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		free    int
		running bool
		wait    time.Duration
	}{
		"few are free":          {199, true, 700 * time.Microsecond},
		"a full batch is free":  {200, true, 0},
		"none could come free":  {199, false, 0},
		"all workers are taken": {0, true, poll - 300*time.Microsecond},
	} {
		p := newPool(t, 400, "a")
		p.claim(model.Claim{Jobs: p.jobs("a", 200)})
		p.now, p.free, p.running = p.now.Add(300*time.Microsecond), c.free, c.running
		if c.wait > 0 {
			assert.Equal(t, c.wait, p.sleep(), name)
		}
		assert.Equal(t, c.free == 0, p.plan().Empty(), name)
	}
}

func TestSizeOfAClaim(t *testing.T) {
	t.Parallel()
	for workers, want := range map[int]int{1: 1, 200: 200, 300: 200, 1000: 500, 100_000: 5000} {
		assert.Equal(t, want, newPool(t, workers, "a").plan().Plain[0].Jobs, "with %d workers", workers)
	}
}

func TestLargeJobsAreClaimedInParts(t *testing.T) {
	t.Parallel()
	p := newPool(t, 100, "a")
	p.running = true
	afterJobsOf := func(bytes int) {
		p.free = 100
		jobs := p.jobs("a", p.plan().Plain[0].Jobs)
		for _, job := range jobs {
			job.Payload = make([]byte, bytes)
		}
		p.claim(model.Claim{Jobs: jobs})
	}

	afterJobsOf(10_000)
	assert.Equal(t, 50, p.plan().Plain[0].Jobs, "half of the workers")
	p.free = 27
	assert.Equal(t, 27, p.plan().Plain[0].Jobs, "that many are worth a claim, so it does not wait for more")
	p.free = 26
	assert.Equal(t, Plan{Wait: gather}, p.plan())

	afterJobsOf(100)
	assert.Equal(t, 100, p.plan().Plain[0].Jobs, "small jobs are claimed for all workers at once again")
}

func TestBacklogIsCheckedForGroupsOnlyNowAndThen(t *testing.T) {
	t.Parallel()
	p := newPool(t, 2, "a")
	full := model.Claim{Jobs: p.jobs("a", 2)}
	assert.True(t, p.claim(full).Classify)
	p.now = p.now.Add(49 * ms)
	assert.False(t, p.claim(full).Classify)
	p.now = p.now.Add(ms)
	assert.True(t, p.claim(full).Classify)

	assert.False(t, p.claim(model.Claim{}).Classify)
	assert.False(t, p.AllEmpty(), "it may still have grouped jobs")
	assert.True(t, p.claim(model.Claim{}).Classify)
	assert.True(t, p.AllEmpty())
}

func TestManyBusyQueuesSkipTheirEmptyPriorities(t *testing.T) {
	t.Parallel()
	queues := []string{"a", "b", "c", "d", "e"}
	p := newPool(t, 1, queues...)
	var full model.Claim
	for _, name := range queues {
		full.Jobs = append(full.Jobs, p.jobs(name, 1)...)
	}
	p.claim(full)
	assert.Equal(t, 0, p.claim(full).Plain[0].From[0].Priority)
	p.now = p.now.Add(50 * ms)
	assert.Equal(t, model.MaxPriority, p.claim(full).Plain[0].From[0].Priority)
}

func TestTruncatedClaimDoesNotMeanAnEmptyQueue(t *testing.T) {
	t.Parallel()
	p := newPool(t, 100, "a", "b")
	jobs := p.jobs("a", 3)
	p.claim(model.Claim{Jobs: jobs, Truncated: true, Scan: ms})

	next := p.plan().Plain
	require.Equal(t, []string{"b", "a"}, names(next), "the queue that was left out comes first")
	assert.Greater(t, p.dbNow().Sub(from(next[0], model.MaxPriority).AfterAt), century, "its cursor has not moved")
	assert.Equal(t, model.Position{AfterAt: jobs[2].RunAt, AfterID: 3}, from(next[1], 0))
}

func TestClaimsShrinkToWhatFitsAndGrowAgain(t *testing.T) {
	t.Parallel()
	p := newPool(t, 100, "a")
	p.claim(model.Claim{Jobs: p.jobs("a", 3), Truncated: true})
	for _, want := range []int{6, 24, 96, 100} {
		assert.Equal(t, want, p.claim(model.Claim{Jobs: p.jobs("a", want)}).Plain[0].Jobs)
	}
}

// newFairPool returns a pool that has just learnt that these queues need fair claims.
func newFairPool(t *testing.T, queues ...string) *pool {
	p := newPool(t, 10, queues...)
	p.claim(model.Claim{Fair: queues})
	return p
}

func TestFairQueueHasAClaimOfItsOwnForAsLongAsItNeedsOne(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a", "b")
	p.claim(model.Claim{Fair: []string{"a"}, Jobs: p.jobs("b", 10)})
	plan := p.plan()
	assert.Equal(t, []string{"a"}, names(plan.Fair))
	assert.Equal(t, []string{"b"}, names(plan.Plain))

	p.ApplyFairClaim(plan.Fair[0], &model.Claim{Now: p.dbNow(), Jobs: p.jobs("a", 10)}, p.now)
	assert.Equal(t, []string{"a", "b"}, names(p.plan().Plain))
}

func TestQueueThatLimitsHoldBackClaimsWhenASlotIsFreed(t *testing.T) {
	t.Parallel()
	p := newFairPool(t, "a")
	p.claim(model.Claim{Fair: []string{"a"}})
	assert.Equal(t, []string{"a"}, p.HeldBack())
	require.True(t, p.plan().Empty())

	p.Wake(Wakeups{SlotFreed: []string{"a"}}, p.now)
	assert.Len(t, p.claim(model.Claim{Fair: []string{"a"}, Jobs: p.jobs("a", 10)}).Fair, 1)
	assert.Empty(t, p.HeldBack())
}

func TestFreedSlotDoesNotWakeAPlainQueue(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	p.claim(model.Claim{})
	p.Wake(Wakeups{SlotFreed: []string{"a"}}, p.now)
	assert.Equal(t, poll, p.sleep())
}

func TestIdleFairQueuesArePolledInOnePlainClaim(t *testing.T) {
	t.Parallel()
	p := newFairPool(t, "a", "b")
	p.claim(model.Claim{Fair: []string{"a", "b"}})
	p.sleep()
	assert.Equal(t, []string{"a", "b"}, names(p.plan().Plain))
}

func TestGroupedJobsDoNotMoveTheCursor(t *testing.T) {
	t.Parallel()
	p := newFairPool(t, "a")
	first := model.Position{AfterAt: p.dbNow().Add(-time.Hour), AfterID: 4}
	grouped := job("a", 99, p.dbNow().Add(-time.Minute))
	grouped.Group = "g"
	p.claim(model.Claim{Fair: []string{"a"}, Jobs: []*model.Claimed{grouped}, Positions: []model.Position{first}, Truncated: true, Scan: ms})
	assert.Equal(t, first, from(p.plan().Fair[0], 0))
}

func TestPostponedQueueIsTriedAgainWithinASecond(t *testing.T) {
	t.Parallel()
	p := newFairPool(t, "a")
	p.Postpone("a", p.now)
	assert.Equal(t, time.Second, p.sleep())
	assert.Len(t, p.plan().Fair, 1)
}

func TestFairAndPlainQueuesTakeTurnsAtOneConnection(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a", "b", "c", "d")
	fair := []string{"a", "b"}
	p.claim(model.Claim{Fair: fair, Truncated: true})
	served := map[string]int{}
	for range 100 {
		plan, connections := p.plan(), 1
		reply := func(first string) *model.Claim {
			claim := &model.Claim{Now: p.dbNow(), Truncated: true, Fair: fair, Jobs: p.jobs(first, connections)}
			served[first], connections = served[first]+connections, 0
			return claim
		}
		if plan.PlainFirst {
			p.ApplyClaim(plan.Plain, reply(plan.Plain[0].Queue), p.now)
		}
		for _, request := range plan.Fair {
			p.ApplyFairClaim(request, reply(request.Queue), p.now)
		}
		if !plan.PlainFirst {
			p.ApplyClaim(plan.Plain, reply(plan.Plain[0].Queue), p.now)
		}
	}
	assert.Equal(t, map[string]int{"a": 25, "b": 25, "c": 25, "d": 25}, served)
}

func TestUnnamedQueuesSplitTheFreeWorkersAndTakeTurns(t *testing.T) {
	t.Parallel()
	p := newPool(t, 6, model.AnyQueue)
	asked := func() map[string]int {
		jobs := map[string]int{}
		for _, request := range p.plan().Plain {
			jobs[request.Queue] = request.Jobs
		}
		return jobs
	}
	assert.Empty(t, asked())
	p.SetUnnamed([]string{"a", "b", "c"})
	assert.Equal(t, map[string]int{"a": 2, "b": 2, "c": 2}, asked())

	p.free = 1
	assert.ElementsMatch(t, []map[string]int{{"a": 1}, {"b": 1}, {"c": 1}}, []map[string]int{asked(), asked(), asked()})
	p.SetUnnamed([]string{"a", "d"})
	assert.Equal(t, []map[string]int{{"d": 1}, {"a": 1}, {"d": 1}}, []map[string]int{asked(), asked(), asked()}, "a new queue goes first")

	// News of a queue can arrive after it has been dropped.
	p.Wake(Wakeups{SlotFreed: []string{"b"}}, p.now)
	p.ApplyHeadScan(&HeadScan{Queue: "b"}, p.now)
	assert.Equal(t, map[string]int{"a": 1}, asked())
}

func TestManyIdleQueuesAreCheckedBeforeAnyIsClaimedFrom(t *testing.T) {
	t.Parallel()
	var queues []string
	for i := range 3 * manyIdleQueues {
		queues = append(queues, fmt.Sprintf("q%02d", i))
	}
	p := newPool(t, 10, queues...)
	check := func(withWork ...string) []string {
		plan := p.plan()
		require.Empty(t, plan.Plain)
		p.ApplyIdleCheck(plan.Idle, withWork, p.now)
		return plan.Idle
	}
	assert.Equal(t, queues, check())
	assert.Equal(t, poll, p.sleep())

	assert.Equal(t, queues, check("q07", "q03"))
	assert.Equal(t, []string{"q03", "q07"}, names(p.claim(model.Claim{Jobs: p.jobs("q03", 10)}).Plain))
	p.now = p.now.Add(poll)
	assert.NotContains(t, check(), "q03", "it has a backlog")
	assert.Equal(t, []string{"q03"}, names(p.claim(model.Claim{}).Plain))

	for range 3 { // each statement takes as long as a poll
		p.now = p.now.Add(poll)
		check("q05")
		p.now = p.now.Add(poll)
		assert.Equal(t, []string{"q05"}, names(p.claim(model.Claim{}).Plain))
	}
	check()

	p.notify("q09")
	assert.Equal(t, []string{"q09"}, names(p.claim(model.Claim{}).Plain), "a notified queue waits for no check")
}

func TestClaimDoesNotWaitForTheLastFewWorkers(t *testing.T) {
	t.Parallel()
	p := newPool(t, 100, "a")
	p.claim(model.Claim{Jobs: p.jobs("a", 100)})
	p.running, p.free = true, 89
	assert.Equal(t, Plan{Wait: gather}, p.plan())
	p.free = 90
	assert.Equal(t, 90, p.claim(model.Claim{}).Plain[0].Jobs)
}
