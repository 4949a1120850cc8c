package engine

import (
	"context"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/model"
	"github.com/queue/queue/internal/store"
)

// waitForKeyAt is the pause between an outcome's tries at which it begins to wait for its key.
// That is after its fourth try, so a key that is locked only briefly costs no connection.
const waitForKeyAt = 8 * minRetryIn

// keyWait is a write that waits for the lock on its job's key.
//
// The recorder's other writes skip a job whose key is locked. But inserts with one key hand that
// lock from each to the next, so while their transactions overlap, only a write that waits its turn
// ever gets it. That write has a goroutine and a connection of its own, and holds up no other outcome.
type keyWait struct {
	outcome *pending // nil if no write is waiting
	reply   chan keyWaitReply
}

type keyWaitReply struct {
	state model.State
	err   error
}

func (w *keyWait) answered() bool { return len(w.reply) > 0 }

// beginKeyWait starts such a write for p, unless one is already under way.
func (r *recorder) beginKeyWait(ctx context.Context, p *pending) {
	if r.keyWait.outcome != nil {
		return
	}
	replies := make(chan keyWaitReply, 1)
	r.keyWait = keyWait{p, replies}
	lease, _ := r.rt.lease.current()
	go func() {
		var reply keyWaitReply
		reply.err = r.rt.conns.Do(ctx, r.rt.conns.LongTimeout(), func(ctx context.Context, db conn.Querier) (err error) {
			reply.state, err = r.rt.Schema.RecordAfterKey(ctx, db, lease, &p.Outcome)
			return err
		})
		if reply.err != nil && ctx.Err() != nil { // being told to stop is no failure
			reply = keyWaitReply{state: store.RunningWithKey}
		}
		replies <- reply
		r.arrived.raise()
	}()
}

// endKeyWait waits for that write, if there is one, and takes in its reply.
func (r *recorder) endKeyWait() {
	p := r.keyWait.outcome
	if p == nil {
		return
	}
	if reply := <-r.keyWait.reply; reply.err != nil {
		r.applyRefusal(p, reply.err)
	} else {
		p.applyReply(reply.state)
	}
	r.keyWait = keyWait{}
	r.forgetStored()
}
