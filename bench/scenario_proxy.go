package main

import (
	"context"
	"time"
)

const roundTrip = "round trip ms"

func init() {
	const jobs = 30_000
	register(scenario{
		name: "proxy", order: 25,
		method: "As `workoff-20`, with 30,000 jobs. The pool connects through a proxy on loopback that holds back all that the server sends " +
			"for 1 ms. The round trip is the median of 200 pings through it, before the clock starts.",
		variants: []variant{
			{us, ours{}, backlog(jobs), throughProxy(workOff(jobs, workers(20)))},
			{riverTuned, tunedRiver, backlog(jobs), throughProxy(workOffWithin(jobs, workers(20), riverLimit))},
		},
		rows: []row{
			againstRiver("Work off with a round trip of 1 ms, 20 workers", rate, atLeast(2.5)),
			{title: "The round trip through the proxy", variant: us, metric: roundTrip},
		},
	})
}

func throughProxy(m measurement) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		if err := t.startProxy(ctx, time.Millisecond); err != nil {
			return nil, err
		}
		ping, err := t.medianPing(ctx)
		if err != nil {
			return nil, err
		}
		got, err := m(ctx, t)
		if err == nil {
			got[roundTrip] = ping
		}
		return got, err
	}
}

// medianPing is in milliseconds.
func (t *trial) medianPing(ctx context.Context) (float64, error) {
	db, err := t.connect(ctx)
	if err != nil {
		return 0, err
	}
	var pings waits
	for range 200 {
		sent := time.Now()
		if err := db.Ping(ctx); err != nil {
			return 0, err
		}
		pings.add(time.Since(sent))
	}
	return pings.percentile(50), nil
}
