package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/queue/queue/internal/conn"
	"github.com/queue/queue/internal/store"
)

const (
	waiterInterval = 50 * time.Millisecond
	waiterTimeout  = 10 * time.Second // for one query
)

// Waiter waits for jobs to finish, in whatever process they run. Share one Waiter among all
// callers: they take turns to ask about all of their jobs in one query, every 50 ms. It
// runs no goroutine, holds no connection between queries, and does not slow the jobs.
type Waiter struct {
	db   DB
	turn chan struct{} // held by the caller that is polling

	mu      sync.Mutex // guards waiting
	waiting map[store.Schema]map[int64]*watch
}

// watch is the callers that wait for one job.
type watch struct {
	ended   chan struct{}
	job     *store.Job // set before ended is closed; nil if there is none
	callers int
}

// NewWaiter returns a waiter that uses db. If db is in a transaction, Wait returns an error.
func NewWaiter(db DB) *Waiter {
	return &Waiter{db: db, turn: make(chan struct{}, 1), waiting: map[store.Schema]map[int64]*watch{}}
}

// Wait returns the job once it is completed, failed or cancelled; see its State.
// It waits through a database outage, until ctx ends. A job that does not exist,
// is not yet committed or is removed as it finishes is [ErrNotFound].
func (w *Waiter) Wait(ctx context.Context, id int64) (*Info, error) {
	return query(ctx, w.db, fmt.Sprintf("wait for job %d", id), func(s store.Schema, db store.DB) (*Info, error) {
		watch := w.join(s, id)
		defer w.leave(s, id, watch)
		if err := w.await(ctx, s, db, watch); err != nil {
			return nil, err
		}
		if watch.job == nil {
			return nil, ErrNotFound
		}
		return (*Info)(watch.job.Info()), nil
	})
}

// await returns once the job has been seen finished or gone.
func (w *Waiter) await(ctx context.Context, s store.Schema, db store.DB, watch *watch) error {
	checked := false // that db is not in a transaction; like a poll, that needs the turn
	for {
		select {
		case <-watch.ended:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case w.turn <- struct{}{}:
		}
		var err error
		if !checked {
			err = refuseTransaction(ctx, db)
		}
		if checked = err == nil; checked {
			err = w.poll(ctx, s, db)
		}
		if err == nil || ctx.Err() != nil || conn.IsOutage(err) {
			err = nil
			select {
			case <-watch.ended:
			case <-ctx.Done():
			case <-time.After(waiterInterval):
			}
		}
		<-w.turn
		if err != nil {
			return err
		}
	}
}

func refuseTransaction(ctx context.Context, db store.DB) error {
	ctx, cancel := context.WithTimeout(ctx, waiterTimeout)
	defer cancel()
	open, err := store.InTransaction(ctx, db)
	if open {
		return errors.New("a Waiter cannot use a transaction: a job inserted in it cannot run until it commits, " +
			"and its snapshot may never show a job finish; commit first, and give NewWaiter the connection pool")
	}
	return err
}

func (w *Waiter) poll(ctx context.Context, s store.Schema, db store.DB) error {
	w.mu.Lock()
	ids := slices.Collect(maps.Keys(w.waiting[s]))
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, waiterTimeout)
	defer cancel()
	ended, err := s.Ended(ctx, db, ids)
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, job := range ended {
		if watch := w.waiting[s][id]; watch != nil {
			watch.job = job
			close(watch.ended)
			delete(w.waiting[s], id)
		}
	}
	return err
}

func (w *Waiter) join(s store.Schema, id int64) *watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting[s] == nil {
		w.waiting[s] = map[int64]*watch{}
	}
	if w.waiting[s][id] == nil {
		w.waiting[s][id] = &watch{ended: make(chan struct{})}
	}
	w.waiting[s][id].callers++
	return w.waiting[s][id]
}

func (w *Waiter) leave(s store.Schema, id int64, watch *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if watch.callers--; watch.callers == 0 && w.waiting[s][id] == watch {
		delete(w.waiting[s], id)
	}
}
