package main

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	p50     = "p50 ms"
	p99     = "p99 ms"
	longest = "max ms"
)

func init() {
	register(scenario{
		name: "latency", order: 60,
		method: "600 jobs arrive as a Poisson process, 50 a second, at the same times for each contender, and none waits for an earlier insert. " +
			"The time runs from before `Insert`, given a connection pool, to the handler's first line. Both poll once a second, their default.",
		variants: contenders(dataset{}, latency),
		rows: []row{
			againstRiver("From insert to handler, median", p50, atMost(1)),
			againstRiver("From insert to handler, 99th percentile", p99, atMost(1)),
		},
	})
}

func latency(ctx context.Context, t *trial) (sample, error) {
	_, in, err := t.producers(ctx, 4)
	if err != nil {
		return nil, err
	}
	return t.trickle(ctx, workers(100), t.count(600), 20*time.Millisecond, func(ctx context.Context, job noop) error {
		return in.insert(ctx, job, defaultQueue)
	})
}

// trickle inserts n jobs beside a running pool, at random times that are gap
// apart on average, and measures their waits.
func (t *trial) trickle(ctx context.Context, c poolSpec, n int, gap time.Duration, insert func(context.Context, noop) error) (sample, error) {
	var w waits
	if err := t.listen(ctx, c, w.observe); err != nil {
		return nil, err
	}
	next, err := t.startClock(ctx)
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(uint64(t.run), 1))
	g, inserting := errgroup.WithContext(ctx)
	for i := range n {
		next = next.Add(time.Duration(random.ExpFloat64() * float64(gap)))
		if sleep(inserting, time.Until(next)) != nil {
			break
		}
		g.Go(func() error { return insert(inserting, stampedJob(i)) })
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := t.awaitAll(ctx, n); err != nil {
		return nil, err
	}
	return sample{p50: w.percentile(50), p99: w.percentile(99), longest: w.percentile(100)}, nil
}
