-- What stands between jobs and a worker. Go turns these facts into findings.

-- What Diagnose and Explain both need of a store.QueueStatus, for each of these queues. p_ready is
-- a JSON array of their ready jobs: a queue, a kind, how many jobs, and when the oldest fell due.
-- p_group is the group whose limits to look at: null for all of them, and '' for none.
create or replace function @._queue_status(p_queues text[], p_ready jsonb, p_group text) returns table (name text, ordered boolean, status jsonb)
language sql stable rows 10 set jit = off as $$
    with consumer as materialized (
        select * from @._consumers(p_queues)
    ), by_kind as (
        select r.queue, r.kind, r.jobs, @._nanos_since(r.oldest) as wait, count(c.type) > 0 as handled, sum(c.idle) as idle,
               max((c.batches->r.kind->>'size')::integer) as batch_size, max((c.batches->r.kind->>'linger')::bigint) as linger
        from jsonb_to_recordset(p_ready) r(queue text, kind text, jobs bigint, oldest timestamptz)
        left join consumer c on c.queue = r.queue and (c.kinds is null or r.kind = any(c.kinds))
        group by r.queue, r.kind, r.jobs, r.oldest
    ), active as (
        select distinct queue from @.tally where minute > statement_timestamp() - interval '70 seconds'
    )
    select q.name, s.ordered, jsonb_build_object(
        'queue', q.name, 'paused', s.paused, 'limits', @._limits_json(s), 'running', r.calls, 'ready', k.kinds,
        'workers', c.workers, 'pools', c.pools, 'pulled', c.pulled, 'sql_workers', c.sql_workers, 'shortages', short.pools,
        'rate_reached', rate.now, 'rate_reached_lately', rate.lately, 'ungrouped_due', @._oldest_due(q.name) is not null,
        -- The tally has every outcome, but it is a second late.
        'ended_lately', q.name in (select queue from active) or exists (
            select from @.done_log where queue = q.name and finished_at > statement_timestamp() - interval '10 seconds'),
        'groups', case when s.limited and p_group is distinct from '' then @._group_statuses(s, p_group) end)
    from unnest(p_queues) q(name)
    left join @.queue_setting s on s.name = q.name
    cross join @._rate_reached(q.name, '', s.rate, s.rate_per) rate
    left join (select queue, count(distinct call_id) as calls from @._running_jobs() group by 1) r on r.queue = q.name
    left join (
        select queue, sum(workers) as workers, count(*) filter (where type = 'pool') as pools,
               bool_or(type = 'pull') as pulled, bool_or(type = 'sql') as sql_workers
        from consumer group by 1) c on c.queue = q.name
    left join (select queue, json_agg(by_kind order by kind collate "C") as kinds from by_kind group by 1) k on k.queue = q.name
    left join (
        select c.queue, json_agg(json_build_object('max_conns', cs.max_conns, 'kinds', cs.kinds) order by cs.max_conns) as pools
        from consumer c join @.connection_shortage cs on cs.lease_id = c.lease_id
        where cs.until > statement_timestamp() group by 1) short on short.queue = q.name
$$;

-- A store.QueueStatus for each queue that has due jobs or is paused. Blocked jobs are left
-- out, since no worker could take them.
create or replace function @._diagnose_queues() returns json
language sql stable set jit = off as $$
    with ready as materialized (
        select queue, kind, sum(jobs) as jobs, bool_or(estimated) as estimated, min(oldest) as oldest
        from @._count_waiting() where state = 'ready' and kind is not null group by 1, 2
    )
    select json_agg(q.status || jsonb_build_object(
        'estimated', q.name in (select queue from ready where estimated),
        'held', case when q.ordered then (select json_agg(g order by stored_in <> 'failed', head) from @._held_groups(q.name) g) end
    ) order by q.name collate "C")
    from @._queue_status(
        array(select queue from ready union select name from @.queue_setting where paused), (select jsonb_agg(ready) from ready), null) q
$$;

-- A store.Diagnosis.
create or replace function @._diagnose() returns json
language sql stable set jit = off as $$
    with lost as (
        select queue, count(*) as jobs from @._running_jobs()
        where case lease_id when 0 then deadline < statement_timestamp() else lease_id not in (select id from @._live_lease) end
        group by 1
    ), overdue as (
        select name, spec->>'queue' as queue, next_at, @._schedule_is_active(lease_id) as active
        from @.schedule where next_at < statement_timestamp() - interval '5 seconds'
    ), subscribed as (
        select kind, name, coalesce(options->>'queue', 'default') as queue from @.subscription
    ), consumer as materialized (
        select * from @._consumers(array(select queue from lost union select queue from overdue union select queue from subscribed))
    )
    select json_build_object(
        'queues', @._diagnose_queues(), 'behind_failures', @._jobs_behind_failures(), 'deadlocked', @._all_deadlocked_jobs(),
        'lost', (
            select json_agg(json_build_object('queue', queue, 'jobs', jobs,
                'has_pool', queue in (select queue from consumer where type = 'pool')) order by queue collate "C")
            from lost),
        -- A declared schedule that is inactive while its queue has a pool was removed from the Config.
        'overdue', (
            select json_agg(json_build_object('name', name, 'queue', queue, 'late', @._nanos_since(next_at)) order by next_at, name)
            from overdue where active or queue not in (select queue from consumer where type = 'pool')),
        'unworked_subscriptions', (
            select json_agg(s order by kind, name) from subscribed s
            where not exists (select from consumer c where c.queue = s.queue and (c.kinds is null or s.kind || '/' || s.name = any(c.kinds)))))
$$;

-- A store.JobStatus for a job of this queue, kind and group, or of no group if that is ''.
create or replace function @._explain_job(p_id bigint, p_queue text, p_kind text, p_group text) returns jsonb
language sql stable set jit = off as $$
    select status || jsonb_build_object(
        'now', @._utc(clock_timestamp()), 'key_holder', @._key_holder(p_id),
        'head', case when ordered then @._head_of_line(p_queue, p_group) end,
        'awaits', b.awaits, 'signal', b.signal, 'wake_at', @._utc(b.wake_at),
        'deadlocked', case when ordered and b.awaits = 'jobs' then @._deadlocked_jobs(array[p_id]) end,
        'behind_failure', case when b.awaits = 'jobs' then (
            select json_build_object('job', id, 'waits_for', failed, 'queue', p_queue)
            from @._awaited_jobs(array[p_id]), @._failed_dependency(id) failed where failed is not null limit 1) end)
    from @._queue_status(array[p_queue], jsonb_build_array(jsonb_build_object('queue', p_queue, 'kind', p_kind)), p_group)
    left join @.blocked b on b.id = p_id
$$;
