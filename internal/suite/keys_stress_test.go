package suite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/testkit"
	"github.com/queue/queue/queuetest"
)

// keyed is a job of the stress test. Its key's first letter gives the mode: u is Unique, d is
// Debounce, and v is Debounce with a single writer, whose versions ascend.
type keyed struct {
	Key     string
	Version int
}

func (keyed) Kind() string { return "keyed" }

func (k keyed) Options() []queue.InsertOption {
	if k.Key != "" && k.Key[0] == 'u' {
		return []queue.InsertOption{queue.Unique(k.Key), queue.MaxAttempts(2)}
	}
	return []queue.InsertOption{queue.Debounce(k.Key, 0), queue.MaxAttempts(2)}
}

// keyStress changes a few keys from all sides at once, while pools work them.
type keyStress struct {
	t     *testing.T
	db    *pgxpool.Pool
	level pgx.TxIsoLevel
	calm  atomic.Bool // handlers have stopped inserting successors

	mu       sync.Mutex // guards the rest
	running  map[string]bool
	inserted map[string]int // the newest version of each key
	ran      map[string]int // the version that ran last
}

func TestKeysUnderStress(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			if level != pgx.ReadCommitted {
				testkit.Slow(t)
			}
			const clients, rounds = 4, 120
			s := &keyStress{t: t, db: queuetest.NewDB(t), level: level, running: map[string]bool{}, inserted: map[string]int{}, ran: map[string]int{}}
			var log testkit.LogBook
			plain, transactional := queue.NewRegistry(), queue.NewRegistry()
			queue.Register(plain, func(ctx context.Context, job *queue.Job[keyed]) error { return s.handle(ctx, s.db, job) })
			queue.RegisterTx(transactional, func(ctx context.Context, tx pgx.Tx, job *queue.Job[keyed]) error { return s.handle(ctx, tx, job) })
			for _, reg := range []*queue.Registry{plain, transactional} {
				testkit.StartPool(t, s.db, reg, queue.Config{Backoff: testkit.NoBackoff, Logger: log.Logger(), Lease: time.Hour, ShutdownGrace: testkit.Patience})
			}

			var g errgroup.Group
			for client := range clients {
				g.Go(func() error {
					for round := 1; round <= rounds; round++ {
						if err := errors.Join(s.insert(client, round), s.steer()); err != nil {
							return err
						}
					}
					return nil
				})
			}
			require.NoError(t, g.Wait())
			s.calm.Store(true)

			testkit.Eventually(t, "every job has finished", func() bool {
				return testkit.Scalar[bool](t, s.db, `select not exists (select from queue.jobs where finished_at is null)`)
			})
			assert.Zero(t, testkit.Scalar[int](t, s.db, `select count(*) from queue.job_key`), "keys left behind")
			assert.True(t, testkit.Scalar[bool](t, s.db, `select array(select id from queue.job order by id) = array(select id from queue.jobs order by id)`),
				"each job has exactly one state")
			assert.NotContains(t, log.String(), "deadlock")
			s.mu.Lock()
			defer s.mu.Unlock()
			assert.Len(t, s.inserted, clients)
			assert.Equal(t, s.inserted, s.ran, "the newest payload runs last")
		})
	}
}

func (s *keyStress) handle(ctx context.Context, db queue.DB, job *queue.Job[keyed]) error {
	key := job.Payload.Key
	s.mu.Lock()
	assert.False(s.t, s.running[key], "two jobs run with the key %s", key)
	s.running[key] = true
	if key[0] == 'v' {
		assert.GreaterOrEqual(s.t, job.Payload.Version, s.ran[key], "an older payload ran after a newer one")
		s.ran[key] = job.Payload.Version
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running[key] = false
	}()

	time.Sleep(rand.N(5 * time.Millisecond)) // so that inserts meet running jobs
	if key[0] != 'v' && !s.calm.Load() && rand.N(3) == 0 {
		if _, err := queue.Insert(context.WithoutCancel(ctx), db, job.Payload); err != nil {
			s.t.Errorf("insert a successor: %v", err)
		}
	}
	return []error{nil, nil, testkit.ErrBoom, queue.RetryAfter(testkit.ErrBoom, 50*time.Millisecond), queue.Permanent(testkit.ErrBoom)}[rand.N(5)]
}

// transact runs fn until its transaction ends with something other than a serialization
// failure. One in ten it rolls back.
func (s *keyStress) transact(fn func(pgx.Tx) error) (committed bool, err error) {
	for {
		err := pgx.BeginTxFunc(s.t.Context(), s.db, pgx.TxOptions{IsoLevel: s.level}, func(tx pgx.Tx) error {
			if err := fn(tx); err != nil || rand.N(10) > 0 {
				return err
			}
			return testkit.ErrBoom
		})
		if errors.Is(err, testkit.ErrBoom) {
			return false, nil
		}
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "40001" || s.level == pgx.ReadCommitted {
			return err == nil, err
		}
	}
}

// insert sends a batch of shared keys, some about to expire, and the next version of the client's own.
func (s *keyStress) insert(client, version int) error {
	own := keyed{fmt.Sprint("v", client), version}
	batch := []queue.Payload{own}
	for range rand.N(6) {
		job := keyed{Key: fmt.Sprint([]string{"u", "d"}[rand.N(2)], rand.N(4))}
		batch = append(batch, queue.With(job, queue.Expires([]time.Duration{time.Millisecond, time.Hour, time.Hour}[rand.N(3)])))
	}
	committed, err := s.transact(func(tx pgx.Tx) error {
		_, err := queue.InsertMany(s.t.Context(), tx, batch)
		return err
	})
	if committed {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inserted[own.Key] = version
	}
	return err
}

// steer cancels, retries or deletes some recent jobs of the shared keys.
func (s *keyStress) steer() error {
	change := []func(context.Context, queue.DB, []int64) (int64, error){queue.CancelIDs, queue.RetryIDs, queue.RetryIDs, queue.DeleteIDs}[rand.N(4)]
	_, err := s.transact(func(tx pgx.Tx) error {
		var ids []int64
		err := tx.QueryRow(s.t.Context(), `select array(
			select id from (select id from queue.job where payload::json->>'Key' !~ '^v' order by id desc limit 20) j where random() < 0.3)`).Scan(&ids)
		if err == nil {
			_, err = change(s.t.Context(), tx, ids)
		}
		return err
	})
	return err
}
