package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queue/queue"
	"github.com/queue/queue/dashboard"
)

// dashboardPages are what is timed: a title, and a query.
var dashboardPages = [][2]string{
	{"overview", "?span=24h"},
	{"jobs", "?page=jobs"},
	{"jobs of a kind that has none", "?page=jobs&kind=absent"},
	{"jobs of a small, old queue", "?page=jobs&state=ready&queue=small"},
	{"jobs in a state that has none", "?page=jobs&state=cancelled"},
	{"jobs with an error that none has", "?page=jobs&state=failed&error=" + base64.RawURLEncoding.EncodeToString([]byte("absent"))},
	{"a search for text that no job has", "?page=jobs&q=absent"},
	{"a search for a tag", "?page=jobs&q=import:1"},
	{"a waiting job", "?page=job&id=1"},
	{"a job that waits for 100,000", "?page=job&id=2"},
	{"the jobs that it waits for", "?page=jobs&dependencies-of=2"},
	{"subscriptions", "?page=subscriptions"},
	{"failures", "?page=failures"},
	{"pools", "?page=pools"},
	{"schedules", "?page=schedules"},
	{"confirming the deletion of every completed job", "?page=confirm&action=delete&state=completed"},
}

func init() {
	const pages, alone, watched = "pages", "no dashboard", "dashboard open"
	data := seeded("large installation", largeInstallation)
	s := scenario{
		name: "dashboard", order: 200,
		method: "5,000,000 finished, 1,000,000 waiting and 20,000 failed jobs, a job that waits for 100,000 more, " +
			"and a day of throughput. Each time is the worst of three requests, each to a new dashboard that has nothing cached. " +
			"For the rate, 100 workers work the waiting jobs for 10 s while ten viewers refresh the overview and " +
			"the failures every 2 s, as browsers do.",
		variants: []variant{
			{name: pages, data: data, measure: timePages},
			{name: alone, data: data, measure: workOffWatched(0)},
			{name: watched, data: data, measure: workOffWatched(10)},
		},
		rows: []row{
			{title: "Working with the dashboard open", variant: watched, metric: rate, baselines: []string{alone}, target: atLeast(0.95)},
			{title: "The same: the dashboard's queries", variant: watched, metric: queryShare},
			{title: "`Stats` over 6,000,000 jobs", variant: pages, metric: "ms for Stats", target: below(500)},
		},
	}
	for _, p := range dashboardPages {
		s.rows = append(s.rows, row{title: "Dashboard: " + p[0], variant: pages, metric: "ms for " + p[0], target: below(500)})
	}
	register(s)
}

// fanIn inserts job 1, and job 2, which waits for that and for many more.
func fanIn(ctx context.Context, t *trial) error {
	job := queue.With(queue.Raw("foreign", []byte("{}")), queue.OnQueue("imports"))
	first, err := queue.Insert(ctx, t.db, job)
	if err != nil {
		return err
	}
	summary, err := queue.Insert(ctx, t.db, job, queue.After(first.ID), queue.Tag("import:1"))
	if err != nil {
		return err
	}
	_, err = queue.InsertMany(ctx, t.db, slices.Repeat([]queue.Payload{job}, t.count(100_000)), queue.Before(summary.ID))
	return errors.Join(err, queue.Subscribe(ctx, t.db, "order", "audit"))
}

// largeInstallation writes rows directly, since working this many jobs takes minutes.
func largeInstallation(ctx context.Context, t *trial) error {
	if err := fanIn(ctx, t); err != nil {
		return err
	}
	return t.exec(ctx, fmt.Sprintf(`
		create function pg_temp.add_jobs(queues text[], kind text, n integer) returns table (id bigint, queue text, kind text)
		language sql as $$
			insert into queue.job (created_at, max_attempts, priority, queue, kind, payload)
			select now(), 25, 0, queues[1 + i %% cardinality(queues)], kind, %[1]s from generate_series(1, n) i
			returning id, queue, kind
		$$;

		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind)
		select id, now(), length(%[1]s), 0, false, queue, kind from pg_temp.add_jobs('{small}', 'foreign', 3);

		insert into queue.failed (id, run_at, started_at, finished_at, attempt, queue)
		select id, now(), now(), now(), 25, queue from pg_temp.add_jobs('{mail}', 'foreign', %[2]d);
		insert into queue.job_detail (id, errors)
		select id, jsonb_build_array(jsonb_build_object('attempt', 25, 'at', now(), 'message', 'smtp: status ' || 500 + id %% 30))
		from queue.failed;

		insert into queue.done (id, run_at, started_at, finished_at, attempt, cancelled, queue)
		select id, now(), now(), now(), 1, false, queue from pg_temp.add_jobs('{default,mail,media}', 'foreign', %[3]d);
		insert into queue.done_log (finished_at, queue, ids) select now(), queue, array_agg(id) from queue.done group by queue, id / 300;

		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind)
		select id, now(), length(%[1]s), 0, false, queue, kind from pg_temp.add_jobs('{default}', 'noop', %[4]d);

		insert into queue.waiting (id, run_at, bytes, priority, has_key, queue, kind)
		select id, now() + id %% 2 * interval '1 day', length(%[1]s), 0, false, queue, kind from pg_temp.add_jobs('{media}', 'foreign', %[5]d);

		insert into queue.tally (minute, queue, writer, completed, errored, kind, waited, ran)
		select date_trunc('minute', now()) - n * interval '1 minute', name, lease, 1000, 3, 'foreign',
			'{0,3,100,400,300,100,50,30,20}', '{0,0,0,0,3,100,500,300,100}'
		from generate_series(1, 1440) n, unnest('{default,mail,media}'::text[]) name, generate_series(1, 10) lease`,
		`'{"user":1000000,"email":"ada.lovelace@example.com","subject":"Your order has shipped and will arrive on Thursday"}'`,
		t.count(20_000), t.count(5*million), t.count(4*usual), t.count(usual)))
}

func newDashboard(db queue.DB) (http.Handler, error) {
	return dashboard.New(db, dashboard.Config{Authorize: func(*http.Request) dashboard.Access { return dashboard.Steer }})
}

func viewPage(ctx context.Context, handler http.Handler, query string) error {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/"+query, nil))
	if w.Code != http.StatusOK {
		return fmt.Errorf("the dashboard answered %s with %d", query, w.Code)
	}
	return nil
}

func timePages(ctx context.Context, t *trial) (sample, error) {
	got := sample{}
	keepWorst := func(name string, began time.Time) {
		got["ms for "+name] = max(got["ms for "+name], time.Since(began).Seconds()*1000)
	}
	for range 3 {
		began := time.Now()
		if _, err := queue.Stats(ctx, t.db); err != nil {
			return nil, err
		}
		keepWorst("Stats", began)
		for _, p := range dashboardPages {
			handler, err := newDashboard(t.db)
			if err != nil {
				return nil, err
			}
			began := time.Now()
			if err := viewPage(ctx, handler, p[1]); err != nil {
				return nil, err
			}
			keepWorst(p[0], began)
		}
	}
	return got, nil
}

// queryShare bounds what the dashboard takes from a pool, and varies far less than a ratio of rates.
const queryShare = "% of one connection's time"

// A queryClock adds up the time of a pool's queries.
type queryClock struct{ total atomic.Int64 }

func (c *queryClock) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.total.Add(-int64(sinceEpoch()))
	return ctx
}

func (c *queryClock) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {
	c.total.Add(int64(sinceEpoch()))
}

func workOffWatched(viewers int) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		var clock queryClock
		db, err := t.connect(ctx, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = &clock })
		if err != nil {
			return nil, err
		}
		handler, err := newDashboard(db)
		if err != nil {
			return nil, err
		}
		work, err := t.preparePool(ctx, workers(100), nil)
		if err != nil {
			return nil, err
		}
		var wg sync.WaitGroup
		var began time.Time
		watching, stop := context.WithCancel(ctx)
		got, err := t.drainRate(ctx, t.count(4*usual), t.limit(10*time.Second), func() {
			began = time.Now()
			work()
			for i := range viewers {
				wg.Go(func() {
					for pause := time.Duration(i) * 200 * time.Millisecond; sleep(watching, pause) == nil; pause = 2 * time.Second {
						if err := viewPage(watching, handler, []string{"", "?page=failures"}[i%2]); err != nil {
							t.fail(err)
						}
					}
				})
			}
		})
		stop()
		wg.Wait()
		if err == nil {
			got[queryShare] = 100 * float64(clock.total.Load()) / float64(time.Since(began))
		}
		return got, err
	}
}
