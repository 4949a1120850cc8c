-- The state that users see for a job that is waiting, or blocked only by its key. The
-- clock changes it, so it is not stored, and no process has to promote jobs as they fall due.
create or replace function @._waiting_state(p_run_at timestamptz, p_attempt integer) returns text
language sql stable parallel safe as $$
    select case
        when p_run_at <= statement_timestamp() then 'ready'
        when p_attempt > 0 then 'retrying'
        else 'scheduled'
    end
$$;

-- The five state tables in one shape. Jobs move between them at any time, and only
-- a single statement is sure to see each job exactly once.
create or replace view @._job_state as
select id, 'running'::text as stored_in, 'running'::text collate "C" as state, queue, run_at, started_at, changed_at,
       null::timestamptz as finished_at, attempt, cancel_requested, null::text as result
from @.running
union all
select id, 'waiting', @._waiting_state(run_at, attempt), queue, run_at, started_at, changed_at, null, attempt, false, null
from @.waiting
union all
select id, 'blocked', case awaits when 'key' then @._waiting_state(run_at, attempt) else 'blocked' end, queue, run_at, started_at, changed_at, null, attempt, false, null
from @.blocked
union all
select id, 'failed', 'failed', queue, run_at, started_at, finished_at, finished_at, attempt, false, null
from @.failed
union all
select id, 'done', case when cancelled then 'cancelled' else 'completed' end, queue, run_at, started_at, finished_at,
       finished_at, attempt, false, result
from @.done;

-- All that is stored about a job apart from its state, and its size. Read it by id. The size is
-- that of the text, since a stored value may be compressed to a small part of what a reply carries.
create or replace view @._job_data as
select j.id, j.created_at, j.expires_at, j.tick, j.max_attempts, j.priority, j.debounced, j.queue, j.kind, j.grp,
       j.payload, j.metadata, j.schedule, j.unique_key,
       coalesce(d.snoozes, 0) as snoozes, coalesce(d.crashes, 0) as crashes, coalesce(d.setbacks, 0) as setbacks,
       d.max_batch, d.errors, d.progress,
       octet_length(j.payload) + coalesce(octet_length(j.metadata::text), 0) + coalesce(octet_length(d.progress), 0)
           + coalesce(octet_length(d.errors::text), 0) as bytes
from @.job j
left join lateral (select snoozes, crashes, setbacks, max_batch, errors, progress from @.job_detail where id = j.id limit 1) d on true;

create or replace view @.jobs as
select s.id, j.kind, s.queue, j.grp as group_name, j.priority::integer, s.state, s.attempt, j.max_attempts,
       coalesce(d.snoozes, 0) as snoozes, j.payload::json, coalesce(j.metadata, '{}') as metadata,
       coalesce(d.errors, '[]') as errors, d.progress::json, s.result::json, j.created_at, s.run_at, s.started_at,
       s.finished_at, greatest(j.created_at, s.started_at, s.changed_at) as updated_at, j.expires_at, j.schedule, j.tick
from @._job_state s
left join @.job j on j.id = s.id -- a left join, so that a query that reads none of its columns skips it
left join @.job_detail d on d.id = s.id;

-- A grouped job stays out of the claim's walk until it is due. This is its parked_until.
create or replace function @._parked_until(p_group text, p_run_at timestamptz) returns timestamptz
language sql volatile as $$
    select case when p_group is not null and p_run_at > clock_timestamp() then p_run_at end
$$;

-- The first job in a group's line that is not running. A range, where "=" would do,
-- keeps the planner from taking the order from a primary key.
create or replace function @._first_in_line(p_queue text, p_group text)
returns table (id bigint, stored_in text, run_at timestamptz, kind text)
language sql stable as $$
    (select id, 'waiting', run_at, kind from @.waiting where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    union all
    (select id, 'blocked', run_at, null from @.blocked where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    union all
    (select id, 'failed', run_at, null from @.failed where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    order by 1 limit 1
$$;

-- The columns that a job's row in waiting takes from its data, when it returns there.
-- A job with one attempt left runs alone, so that no other job's fault can fail it for good.
create or replace function @._waiting_columns(p_id bigint, p_run_at timestamptz, p_attempt integer)
returns table (expires_at timestamptz, parked_until timestamptz, bytes integer, priority smallint, has_key boolean,
               max_batch smallint, queue text, kind text, grp text)
language sql stable as $$
    select expires_at, case when grp is not null and p_run_at > statement_timestamp() then p_run_at end, bytes, priority,
           unique_key is not null, case when p_attempt + 1 >= max_attempts then 1::smallint else max_batch end, queue, kind, grp
    from @._job_data where id = p_id limit 1
$$;
