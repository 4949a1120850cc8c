package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// program is a job whose steps follow from its seed. The seed fixes the programs and the order
// of the faults, but not how they interleave.
type program struct {
	Seed  uint64
	Depth int
	Fails bool // for good, after its last step
}

func (program) Kind() string { return "program" }

type instruction int

const (
	doStep instruction = iota
	doStepTx
	doSleep
	doAwait     // of a signal that is sure to come
	doAwaitRace // of one that may come before the timeout or after it
	doJoin
	doParallel
)

// stepModel runs programs, and remembers what their steps have answered.
type stepModel struct {
	t       *testing.T
	db      queue.DB
	signals chan string // that programs are about to await

	mu      sync.Mutex // guards the rest
	answers map[string]string
	luck    *rand.Rand
}

func (m *stepModel) chance(oneIn int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.luck.IntN(oneIn) == 0
}

// answered checks that a step gives each run the same answer.
func (m *stepModel) answered(key string, answer any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if earlier, ok := m.answers[key]; ok {
		assert.Equal(m.t, earlier, fmt.Sprint(answer), "step %s changed its answer", key)
	}
	m.answers[key] = fmt.Sprint(answer)
}

// body is the function of every step. Each call has a different result.
//
// The test takes jobs from their attempts without telling them, so such an attempt can begin a
// step that its successor has finished. What it returns and writes must be fenced.
func (m *stepModel) body(job *queue.Job[program], key string) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, finished := m.answers[key]; finished {
		assert.True(m.t, testkit.Scalar[bool](m.t, m.db, `
			select coalesce(errors @> jsonb_build_array(jsonb_build_object('message', 'lost', 'attempt', $2::int)), false)
			from queue.jobs where id = $1`, job.ID, job.Attempt), "finished step %s ran again in an attempt that owns its job", key)
	}
	if m.luck.IntN(6) == 0 {
		return 0, testkit.ErrBoom
	}
	return m.luck.Int64(), nil
}

func (m *stepModel) handle(ctx context.Context, job *queue.Job[program]) error {
	random := rand.New(rand.NewPCG(job.Payload.Seed, 0))
	for i := range 2 + random.IntN(5) {
		if err := m.execute(ctx, job, fmt.Sprint(i), instruction(random.IntN(int(doParallel)+1)), random.Uint64()); err != nil {
			return err
		}
		if m.chance(25) {
			panic("between steps")
		}
	}
	if job.Payload.Fails {
		return queue.Permanent(testkit.ErrBoom)
	}
	return nil
}

func (m *stepModel) execute(ctx context.Context, job *queue.Job[program], name string, do instruction, seed uint64) (err error) {
	key, random := fmt.Sprint(job.ID, "/", name), rand.New(rand.NewPCG(seed, 1))
	short := time.Duration(random.IntN(40)) * time.Millisecond
	var answer any
	switch do {
	case doStep:
		answer, err = queue.Step(ctx, name, func(context.Context) (int64, error) { return m.body(job, key) })
	case doStepTx:
		answer, err = queue.StepTx(ctx, name, func(ctx context.Context, tx pgx.Tx) (int64, error) {
			n, err := m.body(job, key)
			_, writeErr := tx.Exec(ctx, `insert into effect values ($1, $2)`, key, n)
			return n, errors.Join(err, writeErr)
		})
	case doSleep:
		err = queue.Sleep(ctx, name, short)
	case doAwait, doAwaitRace:
		m.signals <- key
		timeout := map[instruction]time.Duration{doAwait: time.Hour, doAwaitRace: short}[do]
		if answer, err = queue.Await[string](ctx, key, timeout); errors.Is(err, queue.ErrTimeout) && do == doAwaitRace {
			answer, err = "timeout", nil
		} else if err == nil {
			assert.Equal(m.t, key, answer)
		}
	case doJoin:
		err = m.spawnAndJoin(ctx, job.Payload.Depth, name, key, random)
	case doParallel:
		g, ctx := errgroup.WithContext(ctx)
		for i := range 3 {
			do, seed := instruction(random.IntN(int(doParallel))), random.Uint64()
			g.Go(func() error { return m.execute(ctx, job, fmt.Sprint(name, ".", i), do, seed) })
		}
		err = g.Wait()
	}
	if err == nil {
		m.answered(key, answer)
	}
	return err
}

func (m *stepModel) spawnAndJoin(ctx context.Context, depth int, name, key string, random *rand.Rand) error {
	var children []program
	anyFails := false
	for range random.IntN(3) * (1 - depth) {
		child := program{Seed: random.Uint64(), Depth: depth + 1, Fails: random.IntN(4) == 0}
		children, anyFails = append(children, child), anyFails || child.Fails
	}
	ids, err := queue.StepTx(ctx, name+" spawn", func(ctx context.Context, tx pgx.Tx) ([]int64, error) {
		inserted, err := queue.InsertMany(ctx, tx, children, queue.MaxAttempts(1000))
		return queue.IDs(inserted), err
	})
	if err != nil {
		return err
	}
	m.answered(key+" spawn", ids)
	if err = queue.Join(ctx, name, ids...); err != nil && !errors.Is(err, queue.ErrNotCompleted) {
		return err
	}
	assert.Equal(m.t, anyFails, err != nil, "join %s of %v: %v", key, ids, err)
	return nil
}

func TestModelOfSteps(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			if seed > 0 {
				testkit.Slow(t)
			}
			db := queuetest.NewDB(t)
			testkit.Exec(t, db, `create table effect (step text, n bigint)`)
			random := rand.New(rand.NewPCG(seed, 2))
			m := &stepModel{t: t, db: db, signals: make(chan string, 100_000), answers: map[string]string{}, luck: rand.New(rand.NewPCG(seed, 3))}
			reg := queue.NewRegistry()
			queue.Register(reg, m.handle, queue.Backoff(testkit.NoBackoff))
			roots := make([]int64, 20)
			for i := range roots {
				roots[i] = testkit.Insert(t, db, program{Seed: random.Uint64()}, queue.MaxAttempts(1000))
			}
			start := func() func() {
				return testkit.StartPool(t, db, reg, queue.Config{Queues: testkit.Workers(4), Logger: testkit.Silent})
			}
			stops, faults := []func(){start(), start()}, 30

			testkit.Eventually(t, "no job is left waiting", func() bool {
				for range len(m.signals) {
					key := <-m.signals
					require.NoError(t, queue.Signal(t.Context(), db, key, key))
				}
				if faults--; faults > 0 {
					switch root := roots[random.IntN(len(roots))]; random.IntN(8) {
					case 0: // a deploy
						i := random.IntN(len(stops))
						stops[i]()
						stops[i] = start()
					case 1, 2, 3: // a crash, after which the attempts' writes must be fenced
						testkit.Exec(t, db, `select queue._end_all(array(
							select id from queue.running order by id limit 2 for update skip locked), 'crash', 'lost')`)
					default:
						if err := queue.Cancel(t.Context(), db, root); !errors.Is(err, queue.ErrWrongState) {
							require.NoError(t, err)
						}
					}
				}
				_, err := queue.RetryMany(t.Context(), db, queue.Filter{States: []queue.State{queue.StateCancelled}})
				require.NoError(t, err)
				return faults <= 0 && testkit.Scalar[bool](t, db, `
					select bool_and(state = case when payload->>'Fails' = 'true' then 'failed' else 'completed' end) from queue.jobs`)
			})
			for _, stop := range stops {
				stop()
			}

			effects := testkit.Scalar[map[string]string](t, db, `select json_object_agg(step, ns) from (
				select step, string_agg(n::text, ' and ') as ns from effect group by step) e`)
			assert.NotEmpty(t, effects)
			for key, written := range effects {
				assert.Equal(t, m.answers[key], written, "what step %s wrote", key)
			}
			assert.Greater(t, testkit.Count(t, db), len(roots))
			assert.Zero(t, testkit.Scalar[int](t, db, `select count(*) from queue.step where finished_at is null`))
		})
	}
}
