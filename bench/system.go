package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A system is a job queue under test.
type system interface {
	migrate(context.Context, *pgxpool.Pool) error
	inserter(*pgxpool.Pool) (inserter, error)
	// worker returns a function that works jobs until its context ends.
	worker(db *pgxpool.Pool, c poolSpec, handle func(noop)) (func(context.Context) error, error)
	// anyRunning is a query, by index, for whether a noop job is running.
	anyRunning() string
	// completed counts the noop jobs whose handler's outcome is stored.
	completed(context.Context, *pgxpool.Pool) (int64, error)
}

// An inserter adds jobs; insertMany, to the default queue.
type inserter interface {
	insert(ctx context.Context, job noop, queue string) error
	insertTx(ctx context.Context, tx pgx.Tx, job noop, queue string) error
	insertMany(context.Context, []noop) error
	// insertUnique is insertMany for jobs whose User is their unique key.
	insertUnique(context.Context, []noop) error
}

// A task is what a system's handler does with a noop job.
type task int

const (
	doNothing  task = iota
	writeRow        // runs insertSent in the transaction that completes the job
	keepResult      // stores the job's receipt
	failOnce        // returns errUnavailable; the retry is due after retryDelay
)

const (
	insertSent = `insert into sent values ($1, $2)`
	retryDelay = time.Hour
)

var errUnavailable = errors.New("smtp: 421 the service is not available")

// A receipt is a job's result.
type receipt struct {
	User   int    `json:"user"`
	Status string `json:"status"`
}

func (job noop) receipt() receipt { return receipt{job.User, "delivered"} }

const defaultQueue = "default"

// A poolSpec configures one pool of workers.
type poolSpec struct {
	Queues map[string]int

	// The rest are for our pool only.
	Retention time.Duration
	// Slow, if set, is how long a slow job takes; if not, the pool lacks that kind.
	Slow time.Duration
	// Hold is how long a noop job takes, in a separate process only.
	Hold time.Duration
}

func workers(n int) poolSpec { return poolSpec{Queues: map[string]int{defaultQueue: n}} }

// noop is the job that is measured: about 110 bytes of JSON, and no work.
type noop struct {
	User    int           `json:"user" river:"unique"`
	Email   string        `json:"email"`
	Subject string        `json:"subject"`
	Sent    time.Duration `json:"sent,omitzero"` // by sinceEpoch
}

func (noop) Kind() string { return "noop" }

func newJob(i int) noop {
	return noop{User: 1_000_000 + i, Email: "ada.lovelace@example.com", Subject: "Your order has shipped and will arrive on Thursday"}
}

// stampedJob returns a job that can tell its handler how long it waited.
func stampedJob(i int) noop {
	job := newJob(i)
	job.Subject, job.Sent = "Your order has shipped today", sinceEpoch()
	return job
}

var epoch = time.Now()

func sinceEpoch() time.Duration { return time.Since(epoch) }
