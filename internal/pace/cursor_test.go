package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/model"
)

// scanned returns a pool whose queue "a" is empty, and whose three rescans have just
// run at these costs.
func scanned(t *testing.T, costs ...time.Duration) *pool {
	p := newPool(t, 10, "a")
	p.claim(model.Claim{})
	c := &p.byName["a"].cursor
	for d, cost := range costs {
		c.rescans[d] = rescan{since: p.dbNow(), ranAt: p.now, cost: cost, dueAt: p.now.Add(40 * cost)}
	}
	return p
}

// lookAfter lets d pass, and returns how far before the database's present the next claim starts.
func (p *pool) lookAfter(d time.Duration, reply model.Claim) time.Duration {
	p.t.Helper()
	p.now = p.now.Add(d)
	p.notify("a")
	return p.dbNow().Sub(from(p.claim(reply).Plain[0], 0).AfterAt)
}

const century = 100 * 365 * 24 * time.Hour

func TestFirstClaimReadsEveryPriorityFromTheHead(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	var priorities []int
	for _, position := range p.plan().Plain[0].From {
		priorities = append(priorities, position.Priority)
		assert.Greater(t, p.dbNow().Sub(position.AfterAt), century)
	}
	assert.Equal(t, []int{4, 3, 2, 1, 0, -1, -2, -3, -4}, priorities)
}

func TestClaimOverlapsTheLastOne(t *testing.T) {
	t.Parallel()
	p := scanned(t, 10*ms, 10*ms, 10*ms)
	assert.Equal(t, 57*ms, p.lookAfter(7*ms, model.Claim{}))
	assert.Equal(t, 53*ms, p.lookAfter(3*ms, model.Claim{}))
}

func TestClaimInABacklogStartsAfterTheLastJobTaken(t *testing.T) {
	t.Parallel()
	p := newPool(t, 2, "a")
	old := p.dbNow().Add(-time.Hour)
	claimedAt := p.dbNow()
	p.claim(model.Claim{Scan: ms, Jobs: []*model.Claimed{job("a", 9, old), job("a", 7, old)}})

	request := p.plan().Plain[0]
	assert.Equal(t, model.Position{AfterAt: old, AfterID: 9}, from(request, 0), "the reply may come in any order")
	assert.Equal(t, claimedAt.Add(-50*ms), from(request, 1).AfterAt, "the claim found the end of the higher priorities")
	assert.Greater(t, p.dbNow().Sub(from(request, -1).AfterAt), century, "it never reached the lower ones")
}

func TestDeepestRescanThatIsDueRuns(t *testing.T) {
	t.Parallel()
	p := scanned(t, ms, 5*ms, 15*ms) // due after 40, 200 and 600 ms
	assert.Equal(t, 39*ms+50*ms, p.lookAfter(39*ms, model.Claim{}))
	assert.Equal(t, 40*ms+time.Second, p.lookAfter(ms, model.Claim{Scan: ms}), "from a second before it last ran")
	assert.Equal(t, 200*ms+30*time.Second, p.lookAfter(160*ms, model.Claim{Scan: 20 * ms}))
	assert.Equal(t, ms+50*ms, p.lookAfter(ms, model.Claim{}), "that rescan did the shallower one's work too")
	assert.Greater(t, p.lookAfter(399*ms, model.Claim{}), century)
}

func TestEachRescanGetsAFortiethOfTheTime(t *testing.T) {
	t.Parallel()
	const length = 20 * time.Second
	costs := map[string]time.Duration{"overlap": 0, "second": ms, "30 seconds": 5 * ms, "head": 18 * ms}
	p := scanned(t, costs["second"], costs["30 seconds"], costs["head"])
	spent := map[string]time.Duration{}
	for end := p.now.Add(length); p.now.Before(end); p.now = p.now.Add(ms) {
		p.notify("a")
		plan, depth := p.plan(), "overlap"
		switch back := p.dbNow().Sub(from(plan.Plain[0], 0).AfterAt); {
		case back > century:
			depth = "head"
		case back >= 30*time.Second:
			depth = "30 seconds"
		case back >= time.Second:
			depth = "second"
		}
		spent[depth] += costs[depth]
		p.ApplyClaim(plan.Plain, &model.Claim{Now: p.dbNow(), Scan: costs[depth]}, p.now)
	}
	for _, depth := range []string{"second", "30 seconds", "head"} {
		assert.LessOrEqual(t, spent[depth], length/40+costs[depth], depth)
		assert.Greater(t, spent[depth], length/80, depth)
	}
}

func TestABacklogPutsOffTheDeeperRescans(t *testing.T) {
	t.Parallel()
	full := func(p *pool) (claim model.Claim) {
		for id := range int64(10) {
			claim.Jobs = append(claim.Jobs, job("a", id, p.dbNow()))
		}
		return claim
	}
	withBacklog := func() *pool {
		p := scanned(t, time.Hour, time.Hour, 10*ms) // due after 400 ms
		p.lookAfter(0, full(p))
		assert.Less(t, p.lookAfter(1599*ms, full(p)), time.Minute)
		return p
	}

	p := withBacklog()
	assert.Greater(t, p.lookAfter(ms, model.Claim{}), century, "it waits four times as long")

	p = withBacklog()
	assert.Less(t, p.lookAfter(0, model.Claim{}), time.Minute)
	assert.Greater(t, p.lookAfter(0, model.Claim{}), century, "the backlog is gone")

	p = withBacklog()
	p.Wake(Wakeups{Everywhere: true}, p.now)
	assert.Greater(t, p.lookAfter(0, model.Claim{}), century, "there is a sign of jobs behind the cursor")

	p = scanned(t, time.Hour, 25*ms, time.Hour)
	p.lookAfter(0, full(p))
	assert.Equal(t, 31*time.Second, p.lookAfter(time.Second, full(p)), "a slow rescan keeps its share")
}

func TestRescanOfUnknownCostRunsWithinItsDepth(t *testing.T) {
	t.Parallel()
	p := newPool(t, 10, "a")
	p.claim(model.Claim{Scan: 10 * time.Second}) // from the head
	assert.Equal(t, 999*ms+50*ms, p.lookAfter(999*ms, model.Claim{}))
	assert.Equal(t, 2*time.Second, p.lookAfter(ms, model.Claim{Scan: time.Hour}))
	assert.Equal(t, 60*time.Second, p.lookAfter(29*time.Second, model.Claim{}))
}

func TestRescanIsNotForgottenWhenItsClaimFails(t *testing.T) {
	t.Parallel()
	p := scanned(t, ms, 5*ms, 15*ms)
	p.now = p.now.Add(200 * ms)
	p.notify("a")
	failed := p.plan()
	assert.Equal(t, failed.Plain, p.plan().Plain)
}

func TestWakeupEverywhereBringsTheHeadRescanForward(t *testing.T) {
	t.Parallel()
	p := scanned(t, 11*ms, 11*ms, 11*ms) // due after 440 ms
	p.Wake(Wakeups{Everywhere: true}, p.now)
	assert.Less(t, p.lookAfter(99*ms, model.Claim{}), time.Second, "it still gets only a tenth of the time")
	assert.Greater(t, p.lookAfter(ms, model.Claim{}), century)
}

func TestSlowRescanFromTheHeadRunsBesideTheClaims(t *testing.T) {
	t.Parallel()
	p := scanned(t, time.Hour, time.Hour, 21*ms)
	assert.Nil(t, p.NextHeadScan(p.now.Add(839*ms)))
	assert.Less(t, p.lookAfter(840*ms, model.Claim{}), time.Second)

	scan := p.NextHeadScan(p.now)
	require.NotNil(t, scan)
	assert.Equal(t, "a", scan.Queue)
	assert.Equal(t, p.dbNow(), from(model.ClaimRequest{From: scan.Behind}, 0).AfterAt)

	late := p.dbNow().Add(-time.Hour)
	scan.Found, scan.Cost = []model.Position{{Priority: 2, AfterAt: late}}, 100*ms
	p.ApplyHeadScan(scan, p.now)
	request := p.plan().Plain[0]
	assert.Equal(t, late.Add(-time.Microsecond), from(request, 2).AfterAt)
	assert.Equal(t, p.dbNow().Add(-50*ms), from(request, 0).AfterAt)
	assert.Nil(t, p.NextHeadScan(p.now.Add(3999*ms)))
	assert.NotNil(t, p.NextHeadScan(p.now.Add(4000*ms)))
}

func TestHeadScanReturnsToTheClaimsOnlyOnceItIsQuick(t *testing.T) {
	t.Parallel()
	p := scanned(t, time.Hour, time.Hour, 21*ms)
	p.now = p.now.Add(840 * ms)
	p.ApplyHeadScan(p.NextHeadScan(p.now), p.now) // it failed, and so measured nothing
	assert.True(t, p.AllEmpty())
	assert.Less(t, p.lookAfter(time.Minute, model.Claim{}), 2*time.Minute)

	scan := p.NextHeadScan(p.now)
	scan.Cost = ms
	p.ApplyHeadScan(scan, p.now)
	assert.Nil(t, p.NextHeadScan(p.now.Add(time.Hour)))
	assert.Greater(t, p.lookAfter(40*ms, model.Claim{}), century)
}

func TestRestartReadsFromTheHeadWhateverThatCosts(t *testing.T) {
	t.Parallel()
	p := scanned(t, time.Hour, time.Hour, time.Hour)
	require.True(t, p.AllEmpty())
	p.Restart()
	assert.False(t, p.AllEmpty())
	assert.Greater(t, p.lookAfter(0, model.Claim{}), century)
	assert.True(t, p.AllEmpty())
}
