-- Statistics. Each function returns a JSON array of the Go type that its comment names,
-- in which a duration is a number of nanoseconds.

-- How long ago a time was, up to the 292 years that fit in a time.Duration.
create or replace function @._nanos_since(t timestamptz) returns bigint
language sql stable strict as $$
    select least((extract(epoch from statement_timestamp()) - extract(epoch from t)) * 1e9, 9223372036854775807)::bigint
$$;

-- queue.QueueStats. p_states is every state, in the order in which to list the estimated ones.
create or replace function @._queue_stats(p_states text[]) returns json
language sql stable set jit = off as $$
    with counted as (
        select queue collate "C" as queue, state, sum(jobs) as jobs, bool_or(estimated) as estimated, min(oldest) as oldest
        from @._count_jobs() group by 1, 2
    ), named as (
        select queue from counted where queue is not null
        union select queue from @._live_lease, jsonb_object_keys(queues) queue where not pull and queue <> '*'
        union select queue from @._live_sql_worker
        union select name from @.queue_setting where paused or limited
        -- A sample of done jobs can miss a small queue, which the tally remembers.
        union select queue from @.tally where minute > statement_timestamp() - interval '1 hour'
    ), by_queue as (
        select q.queue, json_object_agg(s.state, coalesce(c.jobs, 0)) as counts,
               array_agg(s.state order by s.place) filter (
                   where c.estimated or s.state in (select state from counted where queue is null and estimated)) as estimated,
               min(c.oldest) filter (where s.state = 'ready') as oldest
        from named q cross join unnest(p_states) with ordinality s(state, place)
        left join counted c on c.queue = q.queue and c.state = s.state
        group by 1
    )
    select coalesce(json_agg(json_build_object(
        'name', q.queue, 'counts', q.counts, 'estimated', q.estimated, 'paused', s.paused, 'limits', @._limits_json(s), 'workers', w.n,
        'oldest_wait', @._nanos_since(least(q.oldest, @._oldest_due(q.queue))),
        'held_groups', case when s.ordered then (select count(*) from @._held_groups(q.queue)) end
    ) order by q.queue), '[]')
    from by_queue q
    left join @.queue_setting s on s.name = q.queue
    left join (select queue, sum(workers) as n from @._pools_of(array(select queue from named)) group by 1) w on w.queue = q.queue
$$;

-- queue.PoolInfo, oldest first.
create or replace function @._list_pools() returns json
language sql stable as $$
    select coalesce(json_agg(json_build_object(
        'id', id::text, 'process', process, 'queues', queues, 'kinds', kinds, 'running', r.jobs,
        'started_at', @._utc(started_at), 'seen_at', @._utc(expires_at - duration)) order by started_at, id), '[]')
    from @._live_lease left join (select lease_id, count(*) as jobs from @._running_jobs() group by 1) r on lease_id = id
    where not pull
$$;

-- queue.SQLWorkerInfo.
create or replace function @._list_sql_workers() returns json
language sql stable as $$
    select coalesce(json_agg(json_build_object('name', name, 'queue', queue, 'kinds', kinds, 'seen_at', @._utc(seen_at))
        order by queue, name, kinds), '[]')
    from @._live_sql_worker
$$;

-- queue.Period: the tally summed by step, from the step in which the span begins.
create or replace function @._throughput(p_span interval, p_step interval) returns json
language sql stable set jit = off as $$
    select coalesce(json_agg(json_build_object(
        'at', @._utc(at), 'queue', queue, 'completed', completed, 'errored', errored, 'cancelled', cancelled) order by at, queue), '[]')
    from (
        select date_bin(p_step, minute, 'epoch') as at, queue, sum(completed) as completed, sum(errored) as errored,
               sum(cancelled) as cancelled
        from @.tally where minute >= date_bin(p_step, statement_timestamp() - p_span, 'epoch')
        group by 1, 2) t
$$;

-- queue.FailureGroup: the newest failed jobs, and the retrying ones that are due soonest,
-- grouped by the pattern of their last error. Unpacking errors is what costs, so their bytes are bounded too.
-- Each search reads one job more than it may use, and marks it as excess. That job shows
-- that the groups of its state are partial.
create or replace function @._failure_groups() returns json
language plpgsql stable @pinned_plans as $$
declare
    v_queues text[] := @._waiting_queues();
    v_most   integer := @._range_budget(v_queues);
begin
    return (
        with found as (
            select 'failed' as state, id, finished_at as failed_at, row_number() over () > 10000 as excess
            from (select id, finished_at from @.failed order by id desc limit 10001) j
            union all
            select 'retrying', j.id, j.changed_at, j.excess
            from unnest(v_queues) q, lateral (
                select id, changed_at, attempt, run_at, row_number() over () > v_most as excess
                from (select * from @._waiting_in_range(q, 'later') limit v_most + 1) ungrouped
                union all
                select id, changed_at, attempt, run_at, row_number() over () > v_most
                from (select * from @._parked_for_a_time(q) limit v_most + 1) grouped) j
            where j.excess or j.attempt > 0 and j.run_at > statement_timestamp()
        ), weighed as (
            select f.state, f.id, f.failed_at, d.errors, f.excess or coalesce(sum(pg_column_size(d.errors)) over newer, 0) > 4194304 as excess
            from found f left join lateral (select errors from @.job_detail where id = f.id limit 1) d on true
            window newer as (partition by f.state order by f.id desc rows between unbounded preceding and 1 preceding)
        ), by_message as materialized (
            select state, kind, coalesce(errors->-1->>'message', '') collate "C" as message, count(*) as jobs, max(id) as job_id,
                   max(failed_at) as last_at
            from weighed w, lateral (select kind from @.job where id = w.id limit 1) j
            where not excess
            group by 1, 2, 3
        ), matched as (
            -- Finding a pattern takes time by the length of the message.
            select *, sum(octet_length(message) + 100) over (partition by state order by job_id desc rows unbounded preceding) > 1048576 as excess
            from by_message
        )
        select coalesce(json_agg(g), '[]') from (
            select state, kind, case when count(*) = 1 then min(message) else pattern end as error,
                   case when count(*) > 1 then (array_agg(message order by job_id desc))[:3] end as examples,
                   sum(jobs) as count, max(job_id) as job_id, @._utc(max(last_at)) as last_at,
                   state in (select state from weighed where excess union select state from matched where excess) as partial
            from (select *, @._error_pattern(message) as pattern from matched where not excess offset 0) m
            group by state, kind, pattern order by count desc, job_id desc limit 200) g);
end
$$;
