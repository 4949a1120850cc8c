//go:build faults

package faults

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/queue/queue"
)

// specVariable holds a spec, as JSON, and makes the test binary a worker.
const specVariable = "QUEUE_FAULTS_WORKER"

// The files in a worker's directory.
const (
	ledgerFile = "ledger"
	logFile    = "log"
	gateFile   = "gate"
)

// spec configures a worker. What is zero keeps the library's default.
type spec struct {
	URL, ListenURL     string
	Queues             map[string]int
	Lease, Grace, Poll time.Duration
	Timeout            time.Duration // of handlers
	Ticking            bool          // declare a schedule that ticks each second
	AllKinds           bool          // also have batch handlers, subscriptions and a handler with steps

	// In place of running a pool:
	Pull      string   // take this queue's jobs with TryDequeue
	SQLQueues []string // take these queues' jobs with the SQL functions
	Migrate   string   // migrate this schema

	Name, Dir string // set by scene.spawn
}

// worker is the inside of a worker process.
type worker struct {
	spec
	ledger ledger
	app    *pgxpool.Pool
}

// workerMain works until SIGTERM, and then fails if a goroutine is left. It exits
// only when its standard input closes, so that a test can look for connections
// first, and so that it does not outlive the test.
func workerMain(specJSON string) error {
	var w worker
	if err := json.Unmarshal([]byte(specJSON), &w.spec); err != nil {
		return err
	}
	stop, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // any end will do
		os.Exit(0)
	}()

	var err error
	if w.app, err = pgxpool.New(context.Background(), w.URL); err != nil {
		return err
	}
	if w.ledger.file, err = os.OpenFile(filepath.Join(w.Dir, ledgerFile), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}

	before := goleak.IgnoreCurrent()
	switch {
	case w.Migrate != "":
		err = queue.Migrate(stop, queue.InSchema(w.app, w.Migrate))
	case w.Pull != "":
		w.pull(stop)
	case w.SQLQueues != nil:
		w.workBySQL(stop)
	default:
		err = w.runPool(stop)
	}
	abandoned := goleak.IgnoreAnyFunction(runtime.FuncForPC(reflect.ValueOf((*worker).awaitGate).Pointer()).Name())
	// A pull's or a SQL worker's connection is the application's, whose clean-up is pgx's affair.
	if w.Pull == "" && w.SQLQueues == nil {
		if leak := findLeak(before, abandoned); leak != nil {
			return leak
		}
	}
	w.ledger.write(event{What: returned}, err)
	select {}
}

// findLeak gives goroutines that are on their way out longer than goleak does,
// but less than the 15 s that pgx takes to give up on a connection.
func findLeak(ignore ...goleak.Option) (err error) {
	for range 8 {
		if err = goleak.Find(ignore...); err == nil {
			break
		}
	}
	return err
}

func (w *worker) options() []queue.HandlerOption {
	opts := []queue.HandlerOption{queue.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(20 * time.Millisecond) })}
	if w.Timeout > 0 {
		opts = append(opts, queue.Timeout(w.Timeout))
	}
	return opts
}

func (w *worker) runPool(stop context.Context) error {
	reg := queue.NewRegistry()
	queue.Register(reg, func(ctx context.Context, job *queue.Job[plain]) error {
		return perform(ctx, w, nil, job)
	}, w.options()...)
	queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[transactional]) error {
		return perform(ctx, w, tx, job)
	}, w.options()...)
	if w.AllKinds {
		queue.RegisterBatchTx(reg, performEach[batched](w), append(w.options(), queue.BatchSize(100), queue.Linger(50*time.Millisecond))...)
		queue.RegisterBatchTx(reg, performEach[announced](w), append(w.options(), queue.Subscription(batchSubscription))...)
		queue.RegisterTx(reg, func(ctx context.Context, tx pgx.Tx, job *queue.Job[announced]) error {
			return perform(ctx, w, tx, job)
		}, append(w.options(), queue.Subscription(singleSubscription))...)
		queue.Register(reg, w.runWorkflow, w.options()...)
	}

	cfg := queue.Config{
		Queues: w.Queues, Lease: w.Lease, ShutdownGrace: w.Grace, Poll: w.Poll, ListenURL: w.ListenURL,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)), Middleware: []queue.Middleware{w.noteSettled},
	}
	if w.Ticking {
		cfg.Schedules = []queue.Schedule{{Name: "tick", Cron: "@every 1s", Payload: transactional{}, CatchUp: 10_000}}
	}
	pool, err := queue.NewPool(w.app, reg, cfg)
	if err != nil {
		return err
	}

	running, done := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() { w.watchHealth(running, pool) })
	defer watcher.Wait()
	defer done()
	return pool.Run(stop)
}

func (w *worker) noteSettled(ctx context.Context, job *queue.Info, next func(context.Context) error) error {
	err := next(ctx)
	if job.Kind == (transactional{}).Kind() {
		w.ledger.write(eventOf(settled, job), err)
	}
	return err
}

func (w *worker) watchHealth(ctx context.Context, pool *queue.Pool) {
	for last := ""; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		now, err := healthy, pool.Health()
		if err != nil {
			now = unhealthy
		}
		if now != last {
			w.ledger.write(event{What: now}, err)
		}
		last = now
	}
}

func (w *worker) pull(stop context.Context) {
	pull := queue.Pull{Queue: w.Pull, Max: 5, Lease: w.Lease, Options: w.options()}
	for stop.Err() == nil {
		n, err := queue.TryDequeue(stop, w.app, pull, func(ctx context.Context, tx pgx.Tx, jobs []*queue.Job[transactional]) error {
			for _, job := range jobs {
				if err := perform(ctx, w, tx, job); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			slog.Warn("pull", "error", err)
		}
		if n == 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
}
