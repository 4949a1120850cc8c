package main

import (
	"context"
	"errors"
)

const walBytes = "bytes/job"

func init() {
	register(scenario{
		name: "wal", order: 70,
		method: "All the WAL that the server writes, after a checkpoint, while 50,000 jobs are inserted in bulk and worked by 1,000 workers. " +
			"The later vacuuming and pruning are not in it.",
		variants: contenders(wal),
		rows:     []row{againstRiver("WAL, insert to done", walBytes, atMost(0.3))},
	})
}

func wal(ctx context.Context, t *trial) (sample, error) {
	const jobs = 50_000
	n := t.count(jobs)
	start, err := t.preparePool(ctx, workers(1000), nil)
	if err != nil {
		return nil, err
	}
	position := func() (lsn float64) {
		if err := t.db.QueryRow(ctx, `select (pg_current_wal_insert_lsn() - '0/0')::float8`).Scan(&lsn); err != nil {
			t.fail(err)
		}
		return lsn
	}
	// Inserting comes after the clock's checkpoint, which would otherwise put
	// an image of every page in the log.
	var before float64
	got, err := t.drainRate(ctx, n, patience, func() {
		before = position()
		if err := plain(jobs)(ctx, t); err != nil {
			t.fail(err)
		}
		start()
	})
	if err == nil && got[cutOff] > 0 {
		err = errors.New("the jobs did not finish")
	}
	return sample{walBytes: (position() - before) / float64(n)}, err
}
