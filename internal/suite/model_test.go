package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// modelJob is what the model knows of a job.
type modelJob struct {
	State                queue.State
	N                    int
	Attempt, MaxAttempts int
	Group                string
	Dependencies         queue.Dependencies
	FollowUpFor          int64
	key                  string // with its mode
	debounced            bool
	started              bool                       // at any time
	blocked              bool                       // a successor, whose key another job still holds
	due                  time.Duration              // by the model's clock
	waitsFor             map[int64]*modelDependency // nil once they have released it
	anyEnd               bool                       // it was given AfterEnd
	hasFollowUp          bool
}

// model is the queue in memory, run beside the real one.
type model struct {
	t       *testing.T
	db      *pgxpool.Pool
	r       *rand.Rand
	jobs    map[int64]*modelJob
	deleted map[int64]*modelJob
	windows map[string]int64
	lastID  int64
	clock   time.Duration
	paused  bool
	ordered bool
}

func TestAgainstAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			if seed > 0 {
				testkit.Slow(t)
			}
			m := &model{t: t, db: queuetest.NewDB(t), r: rand.New(rand.NewPCG(seed, 0)), jobs: map[int64]*modelJob{}, deleted: map[int64]*modelJob{}, windows: map[string]int64{}}
			steps := []func(){m.insert, m.insert, m.insert, m.work, m.work, m.work, m.cancel, m.retry, m.retry, m.delete, m.configure}
			for range 250 {
				steps[m.r.IntN(len(steps))]()
				m.settle()
				m.compare()
			}
		})
	}
}

func (m *model) compare() {
	want, got := map[int64]modelJob{}, map[int64]modelJob{}
	for id, j := range m.jobs {
		want[id] = modelJob{State: j.State, N: j.N, Attempt: j.Attempt, MaxAttempts: j.MaxAttempts, Group: j.Group,
			FollowUpFor: j.FollowUpFor, Dependencies: countsToCompare(j.State, j.Dependencies)}
	}
	for _, j := range queuetest.Jobs[testkit.Task](m.t, m.db) {
		got[j.ID] = modelJob{State: j.State, N: j.Payload.N, Attempt: j.Attempt, MaxAttempts: j.MaxAttempts, Group: j.Group,
			FollowUpFor: j.FollowUpFor, Dependencies: countsToCompare(j.State, j.Dependencies)}
	}
	require.Equal(m.t, want, got)
	require.False(m.t, m.t.Failed())
}

// keyHolders returns the unfinished job that holds a key, and its successor. Either may be 0.
func (m *model) keyHolders(key string) (holder, successor int64) {
	for id, j := range m.jobs {
		switch {
		case key == "" || j.key != key || j.State.Finished():
		case j.blocked:
			successor = id
		default:
			holder = id
		}
	}
	return holder, successor
}

// after returns the model's time after a delay. Its clock ticks once at each call.
func (m *model) after(delay time.Duration) time.Duration {
	m.clock++
	return m.clock + delay
}

// end finishes a job, and passes its key on.
func (m *model) end(j *modelJob, state queue.State) {
	j.State, j.blocked = state, false
	if holder, successor := m.keyHolders(j.key); holder == 0 && successor != 0 {
		m.jobs[successor].blocked = false
	}
}

// supersede cancels a debounced job that waits for a retry, if its successor is due first
// and no job waits for it.
func (m *model) supersede(key string) {
	if holder, successor := m.keyHolders(key); successor != 0 {
		if j := m.jobs[holder]; j.debounced && j.State != queue.StateRunning && j.due > m.jobs[successor].due && !m.isWaitedFor(holder) {
			m.end(j, queue.StateCancelled)
		}
	}
}

func (m *model) isWaitedFor(id int64) bool {
	for _, j := range m.jobs {
		if j.State == queue.StateBlocked && j.waitsFor[id] != nil {
			return true
		}
	}
	return false
}

func (m *model) insert() { m.insertFrom(m.t.Context(), 0) }

// insertFrom inserts a random job. inserter is the job whose handler has ctx, or 0. Half
// of the time, that handler uses its own job's key.
func (m *model) insertFrom(ctx context.Context, inserter int64) {
	j := &modelJob{State: queue.StateReady, N: m.r.IntN(1000), MaxAttempts: 1 + m.r.IntN(3), Group: []string{"", "a", "b"}[m.r.IntN(3)]}
	var delay time.Duration
	if m.r.IntN(5) == 0 {
		j.State, delay = queue.StateScheduled, time.Hour
	}
	j.due = m.after(delay)
	mode, key := []string{"unique", "unique", "debounce", "debounce", "window", "none"}[m.r.IntN(6)], fmt.Sprint(m.r.IntN(3))
	if inserter != 0 && m.jobs[inserter].key != "" && m.r.IntN(2) == 0 {
		mode, key, _ = strings.Cut(m.jobs[inserter].key, " ")
	}
	opts := []queue.InsertOption{queue.MaxAttempts(j.MaxAttempts), queue.Group(j.Group), queue.Priority(m.r.IntN(3)), queue.Delay(delay)}
	window := ""
	switch mode {
	case "unique":
		j.key, opts = "unique "+key, append(opts, queue.Unique(key))
	case "debounce":
		j.key, j.debounced, opts = "debounce "+key, true, append(opts, queue.Delay(0), queue.Debounce(key, delay))
	case "window":
		window, opts = key, append(opts, queue.UniqueFor(key, time.Hour))
	}
	if j.hasFollowUp = m.r.IntN(3) == 0; j.hasFollowUp {
		opts = append(opts, queue.OnFailure(testkit.Task{N: followUpN}))
	}
	var links modelLinks
	if !j.debounced {
		links = m.randomLinks()
	}
	in, err := queue.Insert(ctx, m.db, testkit.Task{N: j.N}, append(opts, links.options()...)...)
	if refusal := m.refusal(links); refusal != "" {
		assert.ErrorContains(m.t, err, refusal)
		return
	}
	assert.NoError(m.t, err)

	holder, successor := m.keyHolders(j.key)
	twin := cmp.Or(successor, holder, m.windows[window])
	if holder != 0 && successor == 0 && (j.debounced && m.jobs[holder].started || holder == inserter) {
		twin, j.blocked = 0, true
	}
	if twin == 0 {
		assert.False(m.t, in.Duplicate)
		m.jobs[in.ID], m.lastID = j, in.ID
		m.link(in.ID, links)
		if window != "" {
			m.windows[window] = in.ID
		}
	} else {
		assert.Equal(m.t, queue.Inserted{ID: twin, Duplicate: true}, in)
	}
	if old := m.jobs[twin]; old != nil && j.debounced {
		if old.N = j.N; old.State != queue.StateReady { // one that is due keeps its place
			old.State, old.due = j.State, j.due
		}
	}
	m.supersede(j.key)
	m.settle()
}

// startable returns the jobs that a claim may take.
func (m *model) startable() (ids []int64) {
	lined := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(m.jobs)) {
		j := m.jobs[id]
		if j.State == queue.StateCompleted || j.State == queue.StateCancelled {
			continue
		}
		if j.State == queue.StateReady && !j.blocked && !m.paused && !lined[j.Group] {
			ids = append(ids, id)
		}
		lined[j.Group] = m.ordered && j.Group != ""
	}
	return ids
}

func (m *model) work() {
	startable := m.startable()
	result := []error{nil, nil, testkit.ErrBoom, queue.Permanent(testkit.ErrBoom), queue.Snooze(time.Hour)}[m.r.IntN(5)]
	cancel := m.r.IntN(8) == 0
	var id int64
	n, err := queue.TryDequeue(m.t.Context(), m.db, queue.Pull{Options: []queue.HandlerOption{testkit.Hourly}},
		func(ctx context.Context, _ pgx.Tx, jobs []*queue.Job[testkit.Task]) error {
			id = jobs[0].ID
			m.jobs[id].State, m.jobs[id].started = queue.StateRunning, true
			for range m.r.IntN(3) {
				m.insertFrom(ctx, id)
			}
			if cancel {
				if err := queue.Cancel(ctx, m.db, id); err != nil {
					m.t.Error(err)
				}
			}
			return result
		})
	require.Equal(m.t, min(len(startable), 1), n)
	require.Equal(m.t, n > 0 && errors.Is(result, testkit.ErrBoom), err != nil, "%v", err)
	if n == 0 {
		return
	}
	require.Contains(m.t, startable, id)

	j := m.jobs[id]
	snoozed := result != nil && !errors.Is(result, testkit.ErrBoom)
	if !snoozed {
		j.Attempt++
	}
	switch {
	case result == nil:
		m.end(j, queue.StateCompleted)
	case cancel:
		m.end(j, queue.StateCancelled)
	case j.Attempt == 0:
		j.State, j.due = queue.StateScheduled, m.after(time.Hour)
		m.supersede(j.key)
	case snoozed || result == testkit.ErrBoom && j.Attempt < j.MaxAttempts: //nolint:errorlint // not the permanent one
		j.State, j.due = queue.StateRetrying, m.after(time.Hour)
		m.supersede(j.key)
	default:
		m.end(j, queue.StateFailed)
		m.followUp(id)
	}
}

// steer applies an operation to a recent id, which may not exist.
func (m *model) steer(do func(context.Context, queue.DB, int64) error, expect func(int64, *modelJob) error) {
	id, want := m.lastID-m.r.Int64N(15), queue.ErrNotFound
	if j := m.jobs[id]; j != nil {
		want = expect(id, j)
	}
	require.ErrorIs(m.t, do(m.t.Context(), m.db, id), want)
}

func (m *model) cancel() {
	m.steer(queue.Cancel, func(_ int64, j *modelJob) error {
		if j.State == queue.StateCompleted {
			return queue.ErrWrongState
		}
		m.end(j, queue.StateCancelled)
		return nil
	})
}

func (m *model) retry() {
	m.steer(queue.Retry, func(id int64, j *modelJob) error {
		if j.State == queue.StateCompleted || j.State == queue.StateBlocked {
			return queue.ErrWrongState
		}
		if holder, _ := m.keyHolders(j.key); j.State.Finished() && (holder != 0 || m.newerTwinHasStarted(id)) {
			return queue.ErrDuplicate
		}
		if j.State != queue.StateReady {
			j.due = m.after(0)
		}
		j.State, j.MaxAttempts = queue.StateReady, max(j.MaxAttempts, j.Attempt+1)
		if j.waitsFor != nil {
			j.State = queue.StateBlocked
		}
		if j.blocked {
			m.supersede(j.key)
		}
		return nil
	})
}

func (m *model) newerTwinHasStarted(id int64) bool {
	for _, jobs := range []map[int64]*modelJob{m.jobs, m.deleted} {
		for other, j := range jobs {
			if other > id && j.debounced && j.key == m.jobs[id].key && j.started {
				return true
			}
		}
	}
	return false
}

func (m *model) delete() {
	m.steer(queue.Delete, func(id int64, j *modelJob) error {
		m.end(j, queue.StateCancelled)
		delete(m.jobs, id)
		m.deleted[id] = j
		return nil
	})
}

func (m *model) configure() {
	m.paused, m.ordered = m.r.IntN(5) == 0, m.r.IntN(2) == 0
	set := queue.Resume
	if m.paused {
		set = queue.Pause
	}
	require.NoError(m.t, set(m.t.Context(), m.db, "default"))
	require.NoError(m.t, queue.SetLimits(m.t.Context(), m.db, "default", queue.Limits{Ordered: m.ordered}))
}
