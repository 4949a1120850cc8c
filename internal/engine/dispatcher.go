package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	dbconn "github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

// Dispatcher claims jobs for free workers, for all of a pool's queues in one
// statement, and starts them.
type Dispatcher struct {
	link    *Link
	roster  *Roster
	lease   *Lease
	crew    crew
	trouble *dbconn.FailureLog
	queues  []*queue
	byName  map[string]*queue
	backlog int // of unrecorded outcomes, at which claims stop

	claimer    store.Claimer
	reconciled int64 // link.breaks at the last reconcile
	doubt      bool  // a statement has failed since
	strays     bool  // it met locked rows, so it is repeated at the next poll
	pollAt     time.Time
	claimedAt  time.Time
	lastLook   bool // every queue is being read from its head, and nothing has turned up yet
	pacedTo    time.Time

	scouts    errgroup.Group
	scouting  bool // one is out
	sightings chan sighting

	mu     sync.Mutex // guards woken and rewind
	woken  map[*queue]struct{}
	rewind bool
}

// NewDispatcher returns a dispatcher that calls work, on other goroutines, for
// each job. Work must End the attempt.
func NewDispatcher(link *Link, roster *Roster, lease *Lease, work func(*Attempt)) *Dispatcher {
	d := &Dispatcher{
		link: link, roster: roster, lease: lease, crew: crew{work: work}, trouble: dbconn.NewFailureLog("claim jobs", link.Log),
		byName: map[string]*queue{}, woken: map[*queue]struct{}{}, backlog: 2000, sightings: make(chan sighting, 1),
		claimer: store.Claimer{Kinds: link.Member.Kinds, Horizon: link.Poll * 2},
	}
	for _, name := range slices.Sorted(maps.Keys(link.Member.Queues)) {
		q := &queue{name: name, workers: workers{size: link.Member.Queues[name]}}
		d.queues, d.byName[name] = append(d.queues, q), q
		d.backlog += 2 * q.size
	}
	return d
}

// Wake says that a queue may have work; the empty name, that any may, even
// behind its cursor.
func (d *Dispatcher) Wake(name string) {
	q := d.byName[name]
	if q == nil && name != "" {
		return
	}
	d.mu.Lock()
	if q == nil {
		d.rewind = true
	} else {
		d.woken[q] = struct{}{}
	}
	d.mu.Unlock()
	d.roster.changed.raise()
}

// Run claims until stop ends or, once mayIdle, until nothing is running or due.
// Statements use ctx, so that stopping does not strand a claim in flight, and
// handlers get its values.
func (d *Dispatcher) Run(ctx, stop context.Context, mayIdle func() bool) {
	handlers := context.WithoutCancel(ctx)
	stop, recall := context.WithCancel(stop)
	defer func() { recall(); _ = d.scouts.Wait() }()
	for stop.Err() == nil {
		lease, live := d.lease.current()
		if !live {
			wait(stop, d.link.Poll, d.lease.renewed)
			continue
		}
		if running, unrecorded := d.roster.Counts(); running+unrecorded == 0 && !d.lastLook && mayIdle() {
			d.lastLook = true
			d.Wake("")
		}

		err := d.reconcile(ctx, lease)
		if err == nil && stop.Err() == nil {
			d.scout(stop, time.Now())
			wants, pause := d.plan(time.Now())
			if len(wants) == 0 {
				d.trouble.Succeeded()
				wait(stop, pause, d.roster.changed)
				continue
			}
			err = d.claim(ctx, handlers, wants)
		}
		if err != nil {
			d.doubt = true
			if stop.Err() == nil {
				wait(stop, d.trouble.Failed(err), nil)
			}
			continue
		}
		d.trouble.Succeeded()
		if d.lastLook && !slices.ContainsFunc(d.queues, func(q *queue) bool { return q.more }) {
			return
		}
	}
}

// reconcile makes the table agree with the roster after anything that may have
// lost a reply or a commit. No claim is in flight, since this loop makes them.
func (d *Dispatcher) reconcile(ctx context.Context, lease int64) error {
	breaks, settled := d.link.Breaks()+d.link.audits.Load(), true
	switch {
	case lease != d.claimer.Lease: // a new lease has no jobs
		d.claimer.Lease, d.claimer.Epoch = lease, 0
	case d.doubt || breaks != d.reconciled || d.strays && time.Now().After(d.pollAt):
		d.claimer.Epoch++
		ids, tokens := d.roster.holdings()
		err := d.link.Do(ctx, d.link.LongTimeout(), func(ctx context.Context, conn store.Conn) (err error) {
			settled, err = d.link.Schema.Reconcile(ctx, conn, lease, d.claimer.Epoch, ids, tokens)
			return err
		})
		if err != nil {
			return err
		}
	default:
		return nil
	}
	d.reconciled, d.doubt, d.strays = breaks, false, !settled
	d.Wake("")
	return nil
}

// claim makes one statement for all plain queues, and one for each of the others.
func (d *Dispatcher) claim(ctx, handlers context.Context, wants []store.Want) error {
	var plain []store.Want
	survey := false
	for _, w := range wants {
		q := d.byName[w.Queue]
		if !q.fair {
			plain, survey = append(plain, w), survey || q.survey
			continue
		}
		claim, err := d.start(ctx, handlers, func(ctx context.Context, conn store.Conn) (store.Claim, error) {
			return d.link.Schema.ClaimFair(ctx, conn, d.claimer, w)
		})
		switch {
		case dbconn.IsLockTimeout(err): // a stalled claim elsewhere must not hold up our other queues
			q.more, q.lookAt, d.lastLook = false, time.Now().Add(min(d.link.Poll, time.Second)), false
		case err != nil:
			return err
		default:
			d.learnFair(q, w, &claim, time.Now())
		}
	}
	if len(plain) == 0 {
		return nil
	}
	claim, err := d.start(ctx, handlers, func(ctx context.Context, conn store.Conn) (store.Claim, error) {
		return d.link.Schema.Claim(ctx, conn, d.claimer, plain, survey)
	})
	if err == nil {
		d.learn(plain, &claim, time.Now())
	}
	return err
}

// start runs a claim, and starts a worker on each job that it returns.
func (d *Dispatcher) start(ctx, handlers context.Context, statement func(context.Context, store.Conn) (store.Claim, error)) (claim store.Claim, err error) {
	err = d.link.Do(ctx, d.link.LongTimeout(), func(ctx context.Context, conn store.Conn) (err error) {
		claim, err = statement(ctx, conn)
		return err
	})
	if err != nil {
		return claim, err
	}
	attempts := d.roster.admit(handlers, claim.Jobs, d.lease, d.claimer.Lease, func(name string) *workers { return &d.byName[name].workers })
	d.crew.add(attempts)
	return claim, nil
}

// Err says why claims are failing, if they are.
func (d *Dispatcher) Err() error { return d.trouble.Err() }
