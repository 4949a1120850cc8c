package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"runtime/pprof"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue/devdb"
)

// serverSettings are the same for every contender.
func serverSettings() map[string]string {
	return map[string]string{
		"fsync":              "on",
		"synchronous_commit": "on",
		"shared_buffers":     "1GB",
		"max_wal_size":       "8GB",
		"max_connections":    "200",
	}
}

// A dataset is what a database holds when a measurement begins. It is seeded
// once for each system and then copied. The zero dataset is an empty schema.
type dataset struct {
	name string // equal names mean equal data
	// base, if set, is the dataset that seed adds to.
	base *dataset
	seed func(context.Context, *trial) error
	// unanalyzed leaves out the VACUUM ANALYZE that follows seeding.
	unanalyzed bool
}

// A lab is the server, and the datasets seeded so far.
type lab struct {
	*options
	server    *devdb.Server
	admin     *pgxpool.Pool
	templates map[string]string // dataset to database
	databases int
}

func openLab(ctx context.Context, o *options) (*lab, error) {
	var settings []devdb.Setting
	for name, value := range o.settings {
		settings = append(settings, devdb.Set(name, value))
	}
	server, err := devdb.Start(ctx, settings...)
	if err != nil {
		return nil, err
	}
	admin, err := pgxpool.New(ctx, server.URL())
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return &lab{options: o, server: server, admin: admin, templates: map[string]string{}}, nil
}

func (l *lab) close() {
	l.admin.Close()
	if err := l.server.Close(); err != nil {
		log.Print(err)
	}
}

// count scales a number of jobs.
func (l *lab) count(n int) int { return max(1, int(float64(n)*l.scale)) }

// span scales a duration.
func (l *lab) span(d time.Duration) time.Duration { return time.Duration(float64(d) * l.scale) }

// limit scales the time after which a measurement is cut off. It shrinks to a
// fifth at most, since starting up takes as long as ever.
func (l *lab) limit(d time.Duration) time.Duration {
	if l.uncut {
		return patience
	}
	return max(l.span(d), d/5)
}

// try makes one measurement, in a database of its own.
func (l *lab) try(ctx context.Context, v variant, run int) (got sample, err error) {
	sys := cmp.Or[system](v.system, ours{})
	template, err := l.template(ctx, sys, v.data)
	if err != nil {
		return nil, fmt.Errorf("seed %s: %w", v.data.name, err)
	}
	database, err := l.copyDatabase(ctx, template)
	if err != nil {
		return nil, err
	}
	err = l.inTrial(ctx, sys, database, func(ctx context.Context, t *trial) (err error) {
		t.run = run
		got, err = v.measure(ctx, t)
		return err
	})
	_, dropErr := l.admin.Exec(ctx, "drop database "+database+" with (force)")
	return got, cmp.Or(err, dropErr)
}

// template returns the database that holds data, seeding it on first use.
func (l *lab) template(ctx context.Context, sys system, data dataset) (string, error) {
	_, isPeer := sys.(peer)
	key := fmt.Sprint(isPeer, data.name)
	if database, ok := l.templates[key]; ok {
		return database, nil
	}
	defer pprof.SetGoroutineLabels(ctx)
	ctx = pprof.WithLabels(ctx, pprof.Labels("variant", "seed"))
	pprof.SetGoroutineLabels(ctx)

	base := "template1"
	if data.seed != nil {
		var err error
		if base, err = l.template(ctx, sys, *cmp.Or(data.base, &dataset{})); err != nil {
			return "", err
		}
	}
	database, err := l.copyDatabase(ctx, base)
	if err != nil {
		return "", err
	}
	err = l.inTrial(ctx, sys, database, func(ctx context.Context, t *trial) error {
		if data.seed == nil {
			return sys.migrate(ctx, t.db)
		}
		log.Printf("  seeding %s", data.name)
		if err := data.seed(ctx, t); err != nil || data.unanalyzed {
			return err
		}
		return t.exec(ctx, "vacuum analyze")
	})
	if err != nil {
		return "", err
	}
	l.templates[key] = database
	return database, nil
}

func (l *lab) copyDatabase(ctx context.Context, template string) (string, error) {
	l.databases++
	name := fmt.Sprint("bench_", l.databases)
	_, err := l.admin.Exec(ctx, "create database "+name+" template "+template+" strategy file_copy")
	return name, err
}
