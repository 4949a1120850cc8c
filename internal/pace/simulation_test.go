package pace

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/model"
)

// row is a job in the simulated database. Its times are by the database's clock.
type row struct {
	model.Info
	commitAt time.Time
	notifies bool
	taken    bool
}

func (r *row) isAfter(p model.Position) bool {
	return cmp.Or(r.RunAt.Compare(p.AfterAt), cmp.Compare(r.ID, p.AfterID)) > 0
}

// line is one priority of one queue.
type line struct {
	queue    string
	priority int
}

// simulation is a pool and a database that answers its claims as the SQL does. An old
// snapshot is open, so a scan pays for each job that was ever taken in the range it reads.
type simulation struct {
	*pool
	random   *rand.Rand
	rows     map[line][]*row // in the order of a claim
	commits  []*row          // those that are yet to commit, soonest first
	left     int
	fair     []string
	deadCost time.Duration // of reading past one taken job

	scan       *HeadScan // that is running
	scanEndsAt time.Time
	slowest    time.Duration // from a job's commit to its claim
}

const simulatedJobs = 200

func newSimulation(t *testing.T, seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	queues := []string{"a", "b", "c", "d", "e", "f"}[:1+random.IntN(6)]
	s := &simulation{
		pool: newPool(t, 1+random.IntN(8), queues...), random: random, rows: map[line][]*row{}, left: simulatedJobs,
		fair: queues[:random.IntN(2)], deadCost: []time.Duration{0, 20 * time.Microsecond, ms}[random.IntN(3)],
	}
	upTo := func(limits ...time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limits[random.IntN(len(limits))]))).Truncate(time.Microsecond)
	}
	runAt := s.dbNow()
	for id := range int64(simulatedJobs) {
		runAt = runAt.Add(upTo(1, 1, 1, ms, 500*ms)) // many share their time
		r := &row{
			Info:     model.Info{ID: id + 1, Queue: queues[random.IntN(len(queues))], Priority: 4 * (random.IntN(3) - 1), RunAt: runAt},
			commitAt: runAt.Add(upTo(1, 1, 50*ms, time.Second, 30*time.Second, 5*time.Minute)), notifies: random.IntN(2) == 0,
		}
		in := line{r.Queue, r.Priority}
		s.rows[in], s.commits = append(s.rows[in], r), append(s.commits, r)
	}
	slices.SortFunc(s.commits, func(a, b *row) int { return a.commitAt.Compare(b.commitAt) })
	return s
}

func (s *simulation) visible(r *row) bool { return !r.taken && !r.commitAt.After(s.dbNow()) }

// answer runs one claim. It is sometimes truncated, as if it had run out of bytes.
func (s *simulation) answer(requests []model.ClaimRequest, fair bool) *model.Claim {
	claim := &model.Claim{Now: s.dbNow(), Scan: 50 * time.Microsecond}
	var found []*row
	for _, request := range requests {
		if slices.Contains(s.fair, request.Queue) {
			if claim.Fair = append(claim.Fair, request.Queue); !fair {
				continue
			}
		}
		room := request.Jobs
		for _, position := range request.From {
			var first *row
			for _, r := range s.rows[line{request.Queue, position.Priority}] {
				switch {
				case !r.isAfter(position):
				case r.taken && room > 0:
					claim.Scan += s.deadCost
				case s.visible(r):
					if first = cmp.Or(first, r); room > 0 {
						found, room = append(found, r), room-1
					}
				}
			}
			if position.AfterAt, position.AfterID = claim.Now, 0; first != nil {
				position.AfterAt, position.AfterID = first.RunAt, first.ID-1
			}
			claim.Positions = append(claim.Positions, position)
		}
	}
	if claim.Truncated = len(found) > 1 && s.random.IntN(4) == 0; claim.Truncated {
		found = found[:s.random.IntN(len(found))]
	}
	for _, r := range found {
		r.taken, s.left, s.slowest = true, s.left-1, max(s.slowest, claim.Now.Sub(r.commitAt))
		claim.Jobs = append(claim.Jobs, &model.Claimed{Attempt: model.Attempt{JobID: r.ID}, Queue: r.Queue, Priority: r.Priority, RunAt: r.RunAt})
	}
	s.now = s.now.Add(claim.Scan + 200*time.Microsecond)
	return claim
}

func (s *simulation) scanHead() {
	if s.scan != nil && !s.scanEndsAt.After(s.now) {
		s.ApplyHeadScan(s.scan, s.now)
		s.scan = nil
	}
	if s.scan != nil {
		return
	}
	if s.scan = s.NextHeadScan(s.now); s.scan == nil {
		return
	}
	s.scan.Cost = 50 * time.Microsecond
	for _, position := range s.scan.Behind {
		for _, r := range s.rows[line{s.scan.Queue, position.Priority}] {
			if r.isAfter(position) {
				continue
			}
			if s.visible(r) {
				s.scan.Found = append(s.scan.Found, model.Position{Priority: r.Priority, AfterAt: r.RunAt})
				break
			}
			s.scan.Cost += s.deadCost
		}
	}
	s.scanEndsAt = s.now.Add(s.scan.Cost)
}

// step makes the claims that are due, or else waits for a timer, a commit or the head scan.
func (s *simulation) step() {
	for ; len(s.commits) > 0 && !s.commits[0].commitAt.After(s.dbNow()); s.commits = s.commits[1:] {
		if s.commits[0].notifies {
			s.notify(s.commits[0].Queue)
		}
	}
	s.scanHead()
	plan := s.plan()
	for _, request := range plan.Fair {
		claim := s.answer([]model.ClaimRequest{request}, true)
		s.ApplyFairClaim(request, claim, s.now)
	}
	if len(plan.Plain) > 0 {
		claim := s.answer(plan.Plain, false)
		s.ApplyClaim(plan.Plain, claim, s.now)
	}
	if !plan.Empty() {
		return
	}
	require.Positive(s.t, plan.Wait, "the pool would spin")
	if i := slices.IndexFunc(s.commits, func(r *row) bool { return r.notifies }); i >= 0 {
		plan.Wait = min(plan.Wait, s.commits[i].commitAt.Sub(s.dbNow()))
	}
	if s.scan != nil {
		plan.Wait = min(plan.Wait, s.scanEndsAt.Sub(s.now))
	}
	s.now = s.now.Add(plan.Wait)
}

func forSeeds(t *testing.T, test func(t *testing.T, s *simulation)) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			test(t, newSimulation(t, seed))
		})
	}
}

func TestEveryLateCommitIsFound(t *testing.T) {
	t.Parallel()
	forSeeds(t, func(t *testing.T, s *simulation) {
		// At worst a job just misses a rescan from the head. The next is due after its pause,
		// and starts at the poll after that. The last term is for the claims themselves.
		headCost := simulatedJobs * s.deadCost
		bound := (rescanPause+2)*headCost + poll + time.Second
		for end := s.commits[len(s.commits)-1].commitAt.Add(bound); s.left > 0; s.step() {
			require.True(t, s.dbNow().Before(end), "%d jobs were never found", s.left)
		}
		require.LessOrEqual(t, s.slowest, bound)
	})
}

func TestNoJobIsLeftWhenAllIsEmptyAfterARestart(t *testing.T) {
	t.Parallel()
	forSeeds(t, func(t *testing.T, s *simulation) {
		for len(s.commits) > simulatedJobs/10 {
			s.step()
		}
		for _, r := range s.commits { // all at once, behind the cursors, and unannounced
			r.commitAt = s.dbNow()
		}
		s.commits = nil
		for s.Restart(); !s.AllEmpty(); {
			s.step()
		}
		require.Zero(t, s.left)
	})
}
