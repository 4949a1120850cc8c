package main

import (
	"time"

	"github.com/queue/queue"
)

func init() {
	const alone = "alone"
	s := scenario{
		name: "beside", order: 90,
		method: "As `workoff-100`. The other jobs are on the same queue and were inserted first. " +
			"For stale statistics, the tables are vacuumed and analysed while empty, and autovacuum is then turned off for them.",
		variants: []variant{{name: alone, data: backlog(usual), measure: workOff(usual, workers(100))}},
	}
	add := func(title string, data dataset) {
		s.variants = append(s.variants, variant{name: data.name, data: data, measure: workOff(usual, workers(100))})
		s.rows = append(s.rows, row{title: title, variant: data.name, metric: rate, baselines: []string{alone}, target: atLeast(0.8)})
	}

	tomorrow := func(i int) queue.Payload { return queue.With(newJob(i), queue.Delay(24*time.Hour), queue.Priority(1)) }
	add("Beside 1,000,000 jobs for tomorrow, at a higher priority", seeded("scheduled", each(million, tomorrow), plain(usual)))
	add("Beside 1,000,000 jobs of a kind that the pool lacks", foreignMillion.plus("foreign", plain(usual)))
	add("Beside 1,000,000 finished jobs", foreignMillion.plus("finished", endForeign(nil), plain(usual)))

	stale := seeded("stale statistics",
		statement("do $$ declare t regclass; begin for t in select oid from pg_class where relnamespace = 'queue'::regnamespace and relkind = 'r' "+
			"loop execute format('alter table %s set (autovacuum_enabled = off)', t); end loop; end $$"),
		statement("vacuum analyze"),
		plain(usual),
		statement("select count(payload) from queue.job; select count(bytes) from queue.waiting")) // sets hint bits, as VACUUM does for the others
	stale.unanalyzed = true
	add("With statistics taken while the table was empty", stale)
	register(s)
}
