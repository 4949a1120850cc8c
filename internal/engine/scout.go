package engine

import (
	"context"
	"time"

	"github.com/queue/queue/internal/store"
)

// A rescan from the head that costs more than this would stall claims, so a scout
// does it beside them.
const costlyRescan = 20 * time.Millisecond

// sighting is a scout's report: the lanes that have a job behind their cursors.
type sighting struct {
	queue *queue
	lanes []store.Lane
	cost  time.Duration
}

// scout takes in the last scout's report, and sends out the next if one is due.
func (d *Dispatcher) scout(ctx context.Context, now time.Time) {
	select {
	case s := <-d.sightings:
		d.scouting = false
		head := s.queue.head()
		head.cost, head.ranAt, head.allowed = s.cost, now, now.Add(rescanShare*s.cost)
		for _, found := range s.lanes {
			s.queue.lane(found.Priority).rewind(found.AfterAt.Add(-time.Microsecond))
			s.queue.more, s.queue.surveyAt = true, time.Time{}
		}
	default:
	}

	for _, q := range d.queues {
		if head := q.head(); d.scouting || head.cost <= costlyRescan || head.allowed.After(now) {
			continue
		}
		d.scouting = true
		s, lanes := sighting{queue: q}, q.position()
		d.scouts.Go(func() error {
			// A failure shows in the claims too; here it only means that nothing was seen.
			s.cost = 2 * costlyRescan
			_ = d.link.DoShared(ctx, func(ctx context.Context, conn store.Conn) (err error) {
				began := time.Now()
				s.lanes, err = d.link.Schema.Behind(ctx, conn, q.name, d.link.Member.Kinds, lanes)
				s.cost = time.Since(began)
				return err
			})
			d.sightings <- s
			d.roster.changed.raise()
			return nil
		})
	}
}
