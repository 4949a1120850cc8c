package engine

import (
	"context"
	"time"

	"github.com/queue/queue/internal/conn"
)

// Behind a pooler, a failover can lose an outcome without breaking a connection. So a
// pool there also reconciles once in this many leases.
const reconcileEveryLeases = 4

// reconciler makes the database agree with what the pool holds, after anything that may
// have lost a reply or a commit. The claimer runs it, so no claim is in flight meanwhile.
type reconciler struct {
	lease int64 // with epoch, what claims are made under
	epoch int32

	needed     bool  // a statement has failed
	incomplete bool  // the last run met locked jobs
	breaks     int64 // Conns.Breaks at the last run
	ranAt      time.Time
}

func (r *reconciler) reconcile(ctx context.Context, rt *runtime, lease int64) error {
	breaks, since, complete := rt.conns.Breaks(), time.Since(r.ranAt), true
	switch {
	case lease != r.lease: // a new lease has no jobs
		r.lease, r.epoch = lease, 0
	case r.needed, breaks != r.breaks, r.incomplete && since >= rt.Poll,
		rt.conns.Proxied() && since > reconcileEveryLeases*rt.Lease.Duration:
		r.epoch++
		held := rt.inFlight.attempts() // before the recorder's, since jobs move that way
		held = append(held, rt.recorder.attempts()...)
		err := rt.conns.Do(ctx, rt.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
			complete, err = rt.Schema.Reconcile(ctx, db, lease, r.epoch, held)
			return err
		})
		if err != nil {
			return err
		}
	default:
		return nil
	}
	r.needed, r.incomplete, r.breaks, r.ranAt = false, !complete, breaks, time.Now()
	rt.inbox.notify("")
	return nil
}
