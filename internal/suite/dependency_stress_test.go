package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
)

// graphStress grows, cancels and retries one graph from all sides at once, while pools work it.
// A task's N is how many of its attempts fail.
type graphStress struct {
	graph
	level pgx.TxIsoLevel

	mu  sync.Mutex
	ids []int64 // guarded by mu; the committed jobs, roughly in order
}

func TestDependenciesUnderStress(t *testing.T) {
	t.Parallel()
	for seed, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		t.Run(fmt.Sprint("seed ", seed, " at ", level), func(t *testing.T) {
			t.Parallel()
			if seed > 0 {
				testkit.Slow(t)
			}
			const clients, rounds = 4, 100
			s := &graphStress{graph: newGraph(t), level: level}
			s.ids = testkit.InsertTasks(t, s.db, 5)
			var log testkit.LogBook
			plain, transactional := queue.NewRegistry(), queue.NewRegistry()
			queue.Register(plain, func(ctx context.Context, job *queue.Job[testkit.Task]) error { return s.handle(ctx, s.db, job) })
			queue.RegisterTx(transactional, func(ctx context.Context, tx pgx.Tx, job *queue.Job[testkit.Task]) error {
				return s.handle(ctx, tx, job)
			})
			for _, reg := range []*queue.Registry{plain, transactional} {
				testkit.StartPool(t, s.db, reg, queue.Config{Logger: log.Logger(), Lease: 10 * testkit.Patience, ShutdownGrace: testkit.Patience})
			}

			var g errgroup.Group
			for client := range uint64(clients) {
				g.Go(func() (err error) {
					r := rand.New(rand.NewPCG(uint64(seed), client))
					for round := 0; round < rounds && err == nil; round++ {
						err = errors.Join(s.insert(r), s.steer(r))
					}
					return err
				})
			}
			require.NoError(t, g.Wait())

			t.Cleanup(s.logUnfinished)
			testkit.Eventually(t, "no job is stranded", func() bool {
				// A failed job cannot be retried while its own dependant has taken its key.
				testkit.Exec(t, s.db, `select queue.cancel(min(id)) from queue.failed join queue.job using (id) join queue.job_key on key = unique_key
					having count(*) > 0`)
				_, err := queue.RetryMany(t.Context(), s.db, queue.Filter{States: []queue.State{queue.StateFailed}})
				require.NoError(t, err)
				return testkit.Scalar[bool](t, s.db, `select not exists (select from queue.jobs where state not in ('completed', 'cancelled'))`)
			})
			assert.True(t, testkit.Scalar[bool](t, s.db, `select array(select id from queue.job order by id) = array(select id from queue.jobs order by id)`),
				"each job has exactly one state")
			assert.Empty(t, testkit.Scalar[[]int64](t, s.db, `
				select array(select job_id from queue.dependency_count c where (total, completed, failed, cancelled) <> (
					select count(*)::int, count(*) filter (where counted_as = 'completed')::int, count(*) filter (where counted_as = 'failed')::int,
					       count(*) filter (where counted_as = 'cancelled')::int
					from queue.dependency where job_id = c.job_id))`), "counts that differ from their dependencies")
			assert.Positive(t, testkit.Scalar[int](t, s.db, `select count(*) from queue.dependency_count where released and total > 0`))
			assert.NotContains(t, log.String(), "deadlock")
		})
	}
}

func (s *graphStress) handle(ctx context.Context, db queue.DB, job *queue.Job[testkit.Task]) error {
	// A dependency that has failed or been cancelled may have been retried since, which leaves a changed_at.
	var early []int64
	err := db.QueryRow(context.WithoutCancel(ctx), `
		select array(select depends_on from queue.dependency d join queue._job_state s on s.id = d.depends_on
		             where d.job_id = $1 and s.state <> 'completed' and (not d.after_end or s.changed_at is null or d.counted_as = 'unfinished'))`,
		job.ID).Scan(&early)
	assert.NoError(s.t, err)
	assert.Empty(s.t, early, "job %d started before these", job.ID)
	if job.Attempt <= job.Payload.N {
		return queue.Permanent(testkit.ErrBoom)
	}
	return nil
}

func (s *graphStress) logUnfinished() {
	var jobs string
	err := s.db.QueryRow(context.Background(), `
		select concat(string_agg(concat_ws(' ', id, state, (select queue._dependency_count(id)), array(select queue._open_dependencies(id))), chr(10)))
		from queue.jobs where state not in ('completed', 'cancelled')`).Scan(&jobs)
	if jobs != "" || err != nil {
		s.t.Log("unfinished:", jobs, err)
	}
}

// recent returns up to most of the latest jobs.
func (s *graphStress) recent(r *rand.Rand, most int) []int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := make([]int64, 1+r.IntN(most))
	for i := range ids {
		ids[i] = s.ids[max(0, len(s.ids)-1-r.IntN(12))]
	}
	return ids
}

// transact runs fn until its transaction ends with something other than a serialization failure.
func (s *graphStress) transact(fn func(pgx.Tx) error) error {
	for {
		err := pgx.BeginTxFunc(s.t.Context(), s.db, pgx.TxOptions{IsoLevel: s.level}, fn)
		pgErr, ok := errors.AsType[*pgconn.PgError](err)
		if !ok {
			return err
		}
		if pgErr.Code != "40001" || s.level == pgx.ReadCommitted {
			return fmt.Errorf("%w\n%s\n%s", err, pgErr.Detail, pgErr.Where)
		}
	}
}

func (s *graphStress) insert(r *rand.Rand) error {
	var opts []queue.InsertOption
	for _, opt := range []queue.InsertOption{
		queue.After(s.recent(r, 2)...), queue.AfterEnd(s.recent(r, 4)...), queue.Before(s.recent(r, 1)[0]),
		queue.OnFailure(testkit.Task{}), queue.Unique(fmt.Sprint(r.IntN(20))),
	} {
		if r.IntN(5) < 2 {
			opts = append(opts, opt)
		}
	}
	task := testkit.Task{N: r.IntN(4) / 3}
	var in queue.Inserted
	err := s.transact(func(tx pgx.Tx) (err error) {
		in, err = queue.Insert(s.t.Context(), tx, task, opts...)
		return err
	})
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ids = append(s.ids, in.ID)
	} else if errors.Is(err, queue.ErrWrongState) || strings.HasSuffix(err.Error(), "in a cycle") {
		return nil
	}
	return err
}

func (s *graphStress) steer(r *rand.Rand) error {
	change, ids := queue.RetryIDs, s.recent(r, 4)
	if r.IntN(6) == 0 {
		change = queue.CancelIDs
	}
	return s.transact(func(tx pgx.Tx) error {
		_, err := change(s.t.Context(), tx, ids)
		return err
	})
}
