package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// liveLease is true of the leases under which jobs can start.
const liveLease = `not revoked and expires_at > statement_timestamp()`

// limitsJSON spells a row s of queue_setting, or a missing one, as Limits.
const limitsJSON = `json_build_object(
	'concurrency', s.concurrency, 'group_concurrency', s.group_concurrency, 'ordered', s.ordered,
	'rate', s.rate, 'rate_per', (extract(epoch from s.rate_per) * 1e6)::bigint,
	'group_rate', s.group_rate, 'group_rate_per', (extract(epoch from s.group_rate_per) * 1e6)::bigint)`

// Headcount is how many jobs of a queue are in a state. Several can share both.
type Headcount struct {
	State     string `json:"state"`
	Jobs      int64  `json:"jobs"`
	Estimated bool   `json:"estimated"`
}

// QueueStats describes a queue.
type QueueStats struct {
	Name       string        `json:"name"`
	Counts     []Headcount   `json:"counts"`
	OldestWait time.Duration `json:"oldest_wait"`
	Paused     bool          `json:"paused"`
	Limits     Limits        `json:"limits"`
	HeldGroups int           `json:"held_groups"`
	Workers    int           `json:"workers"`
}

// Stats describes each queue that has jobs, a pool or a setting, in one snapshot.
func (s Schema) Stats(ctx context.Context, db DB) ([]QueueStats, error) {
	return document[[]QueueStats](ctx, s, db, `
		with counts as (
			select queue, state, jobs, estimated, oldest from @.census()
			union all
			select queue, state, jobs, false, null from @.past_census()
		), workers as (
			select key as queue, sum(value::integer) as n from @.lease, jsonb_each_text(queues)
			where not pull and `+liveLease+` group by 1
		), names as (
			-- A sample of history can miss a small queue, which the tally remembers.
			select array(
				select queue collate "C" from counts union select queue from workers
				union select name from @.queue_setting where paused or limited
				union select queue from @.tally where minute > now() - interval '1 hour') as list
		)
		select coalesce(json_agg(json_build_object(
			'name', q.name, 'paused', s.paused, 'limits', `+limitsJSON+`, 'workers', w.n,
			'counts', coalesce(c.list, '[]') || (
				-- What a sample did not find is an estimate too.
				select jsonb_agg(jsonb_build_object('state', state, 'estimated', sampled)) from (
					select unnest('{completed,cancelled}'::text[]), @.sample_size($1::text::regclass) < 100
					union all
					select 'failed', exists (select from counts where state = 'failed' and estimated)) e(state, sampled)),
			'oldest_wait', (extract(epoch from statement_timestamp() - least(c.oldest, @.first_due(q.name))) * 1e9)::bigint,
			'held_groups', case when s.ordered then (select count(*) from @.held_groups(q.name)) end
		) order by q.name), '[]')::text
		from unnest((select list from names)) q(name)
		left join @.queue_setting s on s.name = q.name
		left join workers w on w.queue = q.name
		left join (
			select queue, min(oldest) filter (where state = 'ready') as oldest,
			       jsonb_agg(jsonb_build_object('state', state, 'jobs', jobs, 'estimated', estimated)) as list
			from counts group by 1) c on c.queue = q.name`, pgx.Identifier{s.Name, "history"}.Sanitize())
}

// Pool describes a live pool.
type Pool struct {
	ID        int64          `json:"id,string"`
	Process   string         `json:"process"`
	Queues    map[string]int `json:"queues"`
	Kinds     []string       `json:"kinds"`
	Running   int            `json:"running"`
	StartedAt time.Time      `json:"started_at"`
	SeenAt    time.Time      `json:"seen_at"`
}

// Pools lists the live pools, oldest first.
func (s Schema) Pools(ctx context.Context, db DB) ([]Pool, error) {
	return document[[]Pool](ctx, s, db, `
		select coalesce(json_agg(json_build_object(
			'id', id::text, 'process', process, 'queues', queues, 'kinds', kinds, 'running', r.n,
			'started_at', @.utc(started_at), 'seen_at', @.utc(expires_at - duration)) order by started_at, id), '[]')::text
		from @.lease left join (select lease_id, count(*) as n from @.running_jobs() group by 1) r on lease_id = id
		where not pull and `+liveLease)
}

// Period is the attempts of a queue that ended in one step of time.
type Period struct {
	At        time.Time `json:"at"`
	Queue     string    `json:"queue"`
	Completed int64     `json:"completed"`
	Errored   int64     `json:"errored"`
}

// Throughput sums the tally by step, from the step that holds the start of span.
func (s Schema) Throughput(ctx context.Context, db DB, span, step time.Duration) ([]Period, error) {
	return document[[]Period](ctx, s, db, `
		select coalesce(json_agg(json_build_object(
			'at', @.utc(at), 'queue', queue, 'completed', completed, 'errored', errored) order by at, queue), '[]')::text
		from (
			select date_bin(@.micros($2), minute, 'epoch') as at, queue, sum(completed) as completed, sum(errored) as errored
			from @.tally where minute >= date_bin(@.micros($2), statement_timestamp() - @.micros($1), 'epoch')
			group by 1, 2) t`, span.Microseconds(), step.Microseconds())
}

// FailureGroup is the jobs that share a state, a kind and a last error.
type FailureGroup struct {
	State   string    `json:"state"`
	Kind    string    `json:"kind"`
	Error   string    `json:"error"`
	Count   int64     `json:"count"`
	Partial bool      `json:"partial"`
	JobID   int64     `json:"job_id"`
	LastAt  time.Time `json:"last_at"`
}

// Failures lists the largest groups of failed and retrying jobs.
func (s Schema) Failures(ctx context.Context, db DB) ([]FailureGroup, error) {
	return document[[]FailureGroup](ctx, s, db, `select @.failures()::text`)
}

// Limits are a queue's limits. Zero means none, and periods are in microseconds.
type Limits struct {
	Concurrency      int64 `json:"concurrency"`
	GroupConcurrency int64 `json:"group_concurrency"`
	Rate             int64 `json:"rate"`
	RatePer          int64 `json:"rate_per"`
	GroupRate        int64 `json:"group_rate"`
	GroupRatePer     int64 `json:"group_rate_per"`
	Ordered          bool  `json:"ordered"`
}
