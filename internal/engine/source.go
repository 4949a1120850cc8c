package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/pace"
)

// source is a set of kinds that are claimed together. A cursor steps over the jobs of other
// kinds, so each source needs a planner of its own.
type source struct {
	*pace.Planner
	kinds    []string
	txKinds  []string         // those of kinds whose handlers need a connection
	batch    *BatchKinds      // nil unless they are a batch handler's
	sql      *conn.SQLReserve // nil unless their handlers take a *sql.Tx
	sqlReady []*conn.SQLConn  // taken from it for the current claim

	priority int                 // of the last job that it claimed, which suggests that of the next
	headScan chan *pace.HeadScan // gives the result of the scan that is running; nil if none is
}

// newSources returns a source for each batch handler and each *sql.DB, and one for all other kinds. If some of
// those need a connection and some do not, it also returns a source of the latter, for when
// connections have run out.
func newSources(s *runtime) (sources []*source, withoutConn *source) {
	newSource := func(kinds []string) *source {
		src := &source{Planner: pace.NewPlanner(s.Lease.Queues, s.Poll), kinds: kinds, priority: model.MaxPriority}
		for _, kind := range kinds {
			if s.needsConn(kind) {
				src.txKinds = append(src.txKinds, kind)
			}
		}
		return src
	}
	single := slices.Clone(s.Lease.Kinds)
	for i, b := range s.Batches {
		src := newSource(b.Kinds)
		src.batch, src.BatchSize = &s.Batches[i], b.Size
		sources = append(sources, src)
		single = slices.DeleteFunc(single, func(kind string) bool { return slices.Contains(b.Kinds, kind) })
	}
	for db, kinds := range s.SQLKinds {
		src := newSource(kinds)
		src.sql, src.txKinds = s.conns.NewSQLReserve(db), kinds
		sources = append(sources, src)
		single = slices.DeleteFunc(single, func(kind string) bool { return slices.Contains(kinds, kind) })
	}
	if len(single) > 0 || len(sources) == 0 {
		sources = append(sources, newSource(single))
	}
	if plain := slices.DeleteFunc(slices.Clone(single), s.needsConn); len(plain) > 0 && len(plain) < len(single) {
		withoutConn = newSource(plain)
	}
	return sources, withoutConn
}

func (s *Settings) needsConn(kind string) bool {
	_, found := slices.BinarySearch(s.TxKinds, kind)
	return found
}

// takeTurns orders sources for the next round, since they share the workers. Those that last
// claimed a higher priority go first, and equals take turns. After a notification or a poll,
// any of them may have a job of the highest priority.
func takeTurns(sources []*source, anyMayBeUrgent bool) {
	first := sources[0]
	copy(sources, sources[1:])
	sources[len(sources)-1] = first
	for _, src := range sources {
		if anyMayBeUrgent {
			src.priority = model.MaxPriority
		}
	}
	slices.SortStableFunc(sources, func(a, b *source) int { return cmp.Compare(b.priority, a.priority) })
}

// scanHead takes in the result of the source's last scan from the head of a queue, and
// starts the next one if it is due.
func (c *claimer) scanHead(ctx context.Context, src *source) {
	if src.headScan != nil {
		select {
		case scan := <-src.headScan:
			src.ApplyHeadScan(scan, time.Now())
			src.headScan = nil
		default:
			return
		}
	}
	scan := src.NextHeadScan(time.Now())
	if scan == nil {
		return
	}
	result := make(chan *pace.HeadScan, 1)
	src.headScan = result
	c.headScans.Go(func() error {
		// A failure shows in the claims too. Here it only means that nothing was found.
		_ = c.conns.DoShared(ctx, func(ctx context.Context, db conn.Querier) (err error) {
			began := time.Now()
			scan.Found, err = c.Schema.FindBehind(ctx, db, scan.Queue, src.kinds, scan.Behind)
			scan.Cost = time.Since(began)
			return err
		})
		result <- scan
		c.inbox.arrived.raise()
		return nil
	})
}

// horizon is how far ahead a claim looks for the next job to fall due.
func (s *Settings) horizon() time.Duration { return 2 * s.Poll }

// checkIdleQueues tells the source's planner which of these queues are worth a claim.
func (c *claimer) checkIdleQueues(ctx context.Context, src *source, queues []string) error {
	return c.conns.Do(ctx, c.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) error {
		withWork, err := c.Schema.QueuesWithWork(ctx, db, queues, c.horizon())
		if err == nil {
			src.ApplyIdleCheck(queues, withWork, time.Now())
		}
		return err
	})
}
