package main

import (
	"context"
	"fmt"
	"time"
)

const middleThird, lastThird = "the middle third", "the last third"

// A storagePart is some of our tables or indexes, whose size a soak follows.
type storagePart struct {
	name   string
	size   string // the SQL function that measures it
	tables string // a condition on relname
}

var storageParts = []storagePart{
	{"`waiting` and `running`", "pg_table_size", "relname in ('waiting', 'running')"},
	{"the indexes of `waiting` and `running`", "pg_indexes_size", "relname in ('waiting', 'running')"},
	{"`job` with its indexes", "pg_total_relation_size", "relname = 'job'"},
	{"`done` and `done_log` with their indexes", "pg_total_relation_size", "relname in ('done', 'done_log')"},
}

// sizeIn is the metric for the part's greatest size during a period.
func (p storagePart) sizeIn(period string) string { return "MB for " + p.name + " in " + period }

// watchSizes reads the size of each part twelve times a minute, and returns the
// greatest in each minute and in each third of the time.
func (t *trial) watchSizes(ctx context.Context, began time.Time, minutes int) (sample, error) {
	const perMinute = 12
	got, readings := sample{}, minutes*perMinute
	for i := range readings {
		if err := sleep(ctx, time.Until(began.Add(t.span(time.Duration(i)*time.Minute/perMinute)))); err != nil {
			return nil, err
		}
		periods := []string{fmt.Sprint("minute ", i/perMinute+1), []string{"the first third", middleThird, lastThird}[3*i/readings]}
		for _, part := range storageParts {
			var megabytes float64
			err := t.db.QueryRow(ctx, `select sum(`+part.size+`(oid))::float8 / 1e6 from pg_class
				where relnamespace = 'queue'::regnamespace and `+part.tables).Scan(&megabytes)
			if err != nil {
				return nil, err
			}
			for _, period := range periods {
				got[part.sizeIn(period)] = max(got[part.sizeIn(period)], megabytes)
			}
		}
	}
	return got, nil
}
