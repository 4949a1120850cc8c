package queue

import (
	"cmp"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/queue/queue/internal/engine"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// NoRetention is the [Config.Retention] that removes jobs as they finish.
const NoRetention time.Duration = -1

// Config configures a [Pool]. The zero value is ready for production.
type Config struct {
	// Queues maps each queue to work to how many of its jobs this pool runs at
	// once. The default is "default" with 20. The workers of "*" are shared fairly
	// among all queues that are not named, including those first used later.
	Queues map[string]int
	// Schema is where the queue's tables are. The default is "queue".
	Schema string
	// Schedules fire for as long as some pool that declares them runs.
	Schedules []Schedule
	// Middleware wraps every handler; the first is outermost.
	Middleware []Middleware
	// Backoff makes the policy whose nth delay follows a job's nth failed attempt;
	// [backoff.Stop] fails the job. The default waits 1 s and doubles up to 6 h,
	// give or take a fifth.
	//
	// A policy does not see time pass, so bound retries with [MaxAttempts], [Expires]
	// or [backoff.WithMaxRetries]. An exponential policy's default MaxElapsedTime of
	// 15 minutes is ignored, also inside a wrapper.
	Backoff func() backoff.BackOff
	// Retention is how long completed and cancelled jobs are kept. The default is
	// 24 h. The longest among a queue's live pools applies, also to jobs that have
	// already finished. Failed jobs stay until they are retried or deleted.
	Retention time.Duration
	// Lease is how long a pool may go without a heartbeat before others take its jobs.
	// The default is 15 s, and the least 1 s. It does not limit how long a job runs.
	Lease time.Duration
	// ShutdownGrace is how long running jobs have to finish and be recorded after
	// Run's context ends, and how long a handler has to return after its timeout
	// or cancellation before it is abandoned. The default is 20 s.
	ShutdownGrace time.Duration
	// Poll is the longest wait between looks for due jobs, which matters when a
	// notification is missed. The default is 1 s.
	Poll time.Duration
	// ListenURL is a direct address for LISTEN, for when the pool's own is
	// PgBouncer in transaction mode. Without it such a pool polls. What the URL
	// leaves out, such as the password, is as in the pool's own connections.
	ListenURL string
	// Logger is told of failures. The default is [slog.Default].
	Logger *slog.Logger
}

// settings checks the parts of c that a pool and a pull share, and fills in defaults.
func (c Config) settings(p *problems, handlers map[string]*handler) *engine.Settings {
	s := &engine.Settings{SQLKinds: map[*sql.DB][]string{}}
	var err error
	s.Schema, err = store.NewSchema(c.Schema)
	p.add(err)

	queues := maps.Clone(c.Queues)
	if len(queues) == 0 {
		queues = map[string]int{defaultQueue: 20}
	}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		p.add(model.CheckName("queue name", name, maxName))
		if n := queues[name]; n < 1 || n > 1_000_000 {
			p.addf("Queues[%q] must be from 1 to 1000000, not %d", name, n)
		}
	}

	duration := func(name string, d, fallback, least, most time.Duration) time.Duration {
		if d != 0 && (d < least || d > most) {
			p.addf("%s must be from %v to %v, not %v", name, least, most, d)
		}
		return cmp.Or(d, fallback)
	}
	const day = 24 * time.Hour
	host, _ := os.Hostname() // only a label
	s.Lease = model.LeaseSpec{
		Process: model.StorableText(fmt.Sprintf("%s:%d", host, os.Getpid()), 300), Queues: queues, Kinds: []string{}, Retention: new(time.Duration), Batches: map[string]model.BatchRule{},
		Duration: duration("Lease", c.Lease, 15*time.Second, time.Second, day),
	}
	if c.Retention != NoRetention {
		*s.Lease.Retention = duration("Retention", c.Retention, day, time.Millisecond, 100*365*day)
	}
	for _, kind := range slices.Sorted(maps.Keys(handlers)) {
		h := handlers[kind]
		if s.Lease.Kinds = append(s.Lease.Kinds, kind); h.sqlDB != nil {
			s.SQLKinds[h.sqlDB] = append(s.SQLKinds[h.sqlDB], kind)
		} else if h.inTx {
			s.TxKinds = append(s.TxKinds, kind)
		}
		if h.subscription != nil { // under each alias too, for publishers that still use it
			sub := *h.subscription
			sub.Kind = strings.TrimSuffix(kind, "/"+sub.Name)
			s.Subscriptions = append(s.Subscriptions, sub)
		}
		rule := model.BatchRule{Size: *cmp.Or(h.batchSize, new(defaultBatchSize)), Linger: h.linger}
		if h.linger > 0 {
			s.Lease.Batches[kind] = rule
		}
		if h.takesBatch && kind == h.kinds[0] {
			s.Batches = append(s.Batches, engine.BatchKinds{Kinds: h.kinds, BatchRule: rule})
		}
	}
	s.Grace = duration("ShutdownGrace", c.ShutdownGrace, 20*time.Second, time.Millisecond, 30*day)
	s.Poll = duration("Poll", c.Poll, time.Second, time.Millisecond, day)
	s.Log = cmp.Or(c.Logger, slog.Default())

	if c.ListenURL != "" {
		if s.Listen, err = pgx.ParseConfig(c.ListenURL); err != nil {
			p.addf("ListenURL: %w", err)
		}
	}
	return s
}

// problems collects errors, so that a user hears of them all at once.
type problems []error

func (p *problems) add(err error) {
	if err != nil {
		*p = append(*p, err)
	}
}

func (p *problems) addf(format string, args ...any) { p.add(fmt.Errorf(format, args...)) }
