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
		variants: contenders(latency(600)),
		rows: []row{
			againstRiver("From insert to handler, median", p50, atMost(1)),
			againstRiver("From insert to handler, 99th percentile", p99, atMost(1)),
		},
	})
}

// medianJobs is enough jobs for a figure that is a median.
const medianJobs = 200

func latency(jobs int) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		_, in, err := t.producers(ctx, 4)
		if err != nil {
			return nil, err
		}
		var w waits
		if err := t.listen(ctx, workers(100), w.observe); err != nil {
			return nil, err
		}
		return t.trickle(ctx, &w, t.count(jobs), 20*time.Millisecond, func(ctx context.Context, job noop) error {
			return in.insert(ctx, job, defaultQueue)
		})
	}
}

// trickle sends n stamped jobs at random times that are gap apart on average, and
// sums up their waits. A pool must be running, with a handler that reports to w.
func (t *trial) trickle(ctx context.Context, w *waits, n int, gap time.Duration, send func(context.Context, noop) error) (sample, error) {
	next, err := t.startClock(ctx)
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(uint64(t.run), 1))
	g, sending := errgroup.WithContext(ctx)
	for i := range n {
		next = next.Add(time.Duration(random.ExpFloat64() * float64(gap)))
		if sleep(sending, time.Until(next)) != nil {
			break
		}
		g.Go(func() error { return send(sending, stampedJob(i)) })
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if err := t.awaitAll(ctx, n); err != nil {
		return nil, err
	}
	return sample{p50: w.percentile(50), p99: w.percentile(99), longest: w.percentile(100)}, nil
}
