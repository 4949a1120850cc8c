// Batches sends documents to a search index, several in a call. One fails while the rest complete.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/examples/internal/sandbox"
)

// IndexDocument is the job.
type IndexDocument struct{ Title string }

// Kind implements [queue.Payload].
func (IndexDocument) Kind() string { return "index_document" }

// searchIndex stands for a service with a bulk API.
type searchIndex struct{}

// Add returns an error for each document that the service refuses, or one for the whole request.
func (searchIndex) Add(ctx context.Context, titles []string) ([]error, error) {
	fmt.Println("indexing", len(titles), "documents")
	refusals := make([]error, len(titles))
	for i, title := range titles {
		if title == "" {
			refusals[i] = errors.New("the document has no title")
		}
	}
	return refusals, ctx.Err()
}

func main() { sandbox.Main(run) }

func run(ctx context.Context, db *pgxpool.Pool) error {
	var index searchIndex
	reg := queue.NewRegistry()
	queue.RegisterBatch(reg, func(ctx context.Context, jobs []*queue.Job[IndexDocument]) error {
		titles := make([]string, len(jobs))
		for i, job := range jobs {
			titles[i] = job.Payload.Title
		}
		refusals, err := index.Add(ctx, titles)
		for i, refusal := range refusals {
			jobs[i].Fail(queue.Permanent(refusal)) // a nil error changes nothing
		}
		return err
	}, queue.BatchSize(4), queue.Linger(200*time.Millisecond))

	// With the batch size, this allows 40 documents a second.
	err := queue.SetLimits(ctx, db, "default", queue.Limits{Rate: queue.Rate{Jobs: 10, Per: time.Second}})
	if err != nil {
		return err
	}

	documents := make([]IndexDocument, 10)
	for i := 1; i < len(documents); i++ { // the first has no title
		documents[i].Title = fmt.Sprint("Chapter ", i)
	}
	inserted, err := queue.InsertMany(ctx, db, documents)
	if err != nil {
		return err
	}

	// Two full batches start at once. The last two jobs linger, in case more come.
	return sandbox.WithPool(ctx, db, reg, queue.Config{Logger: sandbox.Quiet}, func(ctx context.Context) error {
		waiter, ended := queue.NewWaiter(db), map[queue.State]int{}
		for _, in := range inserted {
			job, err := waiter.Wait(ctx, in.ID)
			if err != nil {
				return err
			}
			ended[job.State]++
		}
		fmt.Printf("%d completed, %d failed\n", ended[queue.StateCompleted], ended[queue.StateFailed])
		return nil
	})
}
