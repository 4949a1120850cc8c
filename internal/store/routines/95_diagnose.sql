-- What stands between due jobs and a worker. Go turns these facts into findings.

-- The leases under which jobs can start.
create or replace view @._live_lease as
select id, started_at, expires_at, duration, pull, process, queues, kinds
from @.lease where not revoked and expires_at > statement_timestamp();

-- The SQL workers that count as working their queues. One that is busy with a long job does not
-- ask for more, so a worker also counts while a job that it may have taken is within its lease.
create or replace view @._live_sql_worker as
select queue, name, kinds, seen_at from @.sql_worker w
where seen_at > statement_timestamp() - interval '5 minutes'
   or exists (select from @.running r where deadline > statement_timestamp() and r.queue = w.queue and r.started_at < w.seen_at + interval '5 minutes');

-- A queue's setting as a model.Limits. The setting may be null.
create or replace function @._limits_json(s @.queue_setting) returns json
language sql stable as $$
    select json_build_object(
        'concurrency', s.concurrency, 'group_concurrency', s.group_concurrency, 'ordered', s.ordered,
        'rate', json_build_object('jobs', s.rate, 'per', trunc(extract(epoch from s.rate_per) * 1e9)),
        'group_rate', json_build_object('jobs', s.group_rate, 'per', trunc(extract(epoch from s.group_rate_per) * 1e9)))
$$;

-- Whether one of the first ten waiting jobs of a group is due.
create or replace function @._group_has_due_job(p_queue text, p_group text) returns boolean
language plpgsql stable @pinned_plans as $$
begin
    return exists (select from (select run_at from @._waiting_in_group(p_queue, p_group) limit 10) j where run_at <= statement_timestamp());
end
$$;

-- The groups of an Ordered queue in which a due job waits behind a first job that has
-- failed or is not due. Most groups have no such first job, so the search starts from those.
create or replace function @._held_groups(p_queue text) returns table (name text, head bigint, failed boolean)
language plpgsql stable rows 10 @pinned_plans as $$
begin
    return query
    select h.grp, h.id, h.failed from (
        (select distinct on (grp) grp, id, true as failed
         from (select grp, id from @.failed where queue = p_queue and grp is not null order by grp, id limit 20000) j
         order by grp, id limit 2500)
        union all
        (select grp, id, false from (
            (select grp, id, run_at from @._parked_for_a_time(p_queue) limit 20000)
            union all
            (select grp, id, run_at from @.blocked where queue = p_queue and grp is not null order by grp, id limit 2500)) j
         where run_at > statement_timestamp() limit 2500)
    ) h
    where case when h.id = (select id from @._first_in_line(p_queue, h.grp)) then @._group_has_due_job(p_queue, h.grp) end
      and h.grp not in (select r.grp collate "C" from @._running_jobs() r where r.queue = p_queue and r.grp is not null);
end
$$;

-- The groups that have reached their concurrency or their rate. It looks at p_group or, if
-- that is null, at the groups that have due jobs.
create or replace function @._full_groups(s @.queue_setting, p_group text) returns table (name text, by_rate boolean)
language plpgsql stable rows 10 @pinned_plans as $$
begin
    return query
    select g.grp, g.by_rate from (
        select grp collate "C" as grp, false as by_rate from @._running_jobs()
        where s.group_concurrency > 0 and queue = s.name and grp = coalesce(p_group, grp)
        group by 1 having count(*) >= s.group_concurrency
        union all
        select grp, true from (
            select p_group as grp where p_group is not null
            union
            select grp from (select queue, grp from @.start_log where p_group is null and s.group_rate > 0 order by until desc limit 2500) l
            where queue = s.name and grp <> ''
        ) l, @._rate_room(s.name, grp, s.group_rate, s.group_rate_per, statement_timestamp()) r
        where r.room <= 0
    ) g
    where p_group is not null or @._group_has_due_job(s.name, g.grp);
end
$$;

-- What Diagnose and Explain both need of a store.QueueStatus, for each of these queues.
-- p_group is the group whose limits to look at: null for all of them, and '' for none.
--
-- A pull has a lease only while it works a batch. So that its queue does not look abandoned
-- in between, a pull that the tally remembers from the last hour counts as well.
create or replace function @._queue_status(p_queues text[], p_group text) returns table (name text, ordered boolean, status jsonb)
language sql stable rows 10 set jit = off as $$
    with consumer as (
        select q.key collate "C" as queue, l.pull, q.value::integer as workers, l.kinds, l.id
        from @._live_lease l, jsonb_each_text(l.queues) q
        union
        select queue, true, null, pull_kinds, null from @.tally
        where minute > statement_timestamp() - interval '1 hour' and pull_kinds is not null
    )
    select q.name, s.ordered, jsonb_build_object(
        'queue', q.name, 'paused', s.paused, 'limits', @._limits_json(s), 'running', r.jobs,
        'workers', c.workers, 'pools', c.pools, 'pulled', c.pulled, 'kinds', k.kinds, 'shortages', short.pools,
        'rate_reached', (select room <= 0 from @._rate_room(q.name, '', s.rate, s.rate_per, statement_timestamp())),
        'full', case when s.limited and p_group is distinct from '' then
            (select json_agg(g order by g.name) from @._full_groups(s, p_group) g) end)
    from unnest(p_queues) q(name)
    left join @.queue_setting s on s.name = q.name
    left join (select queue, count(*) as jobs from @._running_jobs() group by 1) r on r.queue = q.name
    left join (
        select queue, sum(workers) filter (where not pull) as workers, count(*) filter (where not pull) as pools, bool_or(pull) as pulled
        from consumer group by 1) c on c.queue = q.name
    left join (select queue, array_agg(distinct kind) as kinds from consumer, unnest(kinds) kind group by 1) k on k.queue = q.name
    left join (
        select c.queue, json_agg(json_build_object('max_conns', cs.max_conns, 'kinds', cs.kinds) order by cs.max_conns) as pools
        from consumer c join @.connection_shortage cs on cs.lease_id = c.id
        where cs.until > statement_timestamp() group by 1) short on short.queue = q.name
$$;

-- A store.QueueStatus for each queue that has due jobs or is paused. Blocked jobs are left
-- out, since no worker could take them.
create or replace function @._diagnose_queues() returns json
language sql stable set jit = off as $$
    with ready as (
        select queue, json_object_agg(kind, jobs) as by_kind, bool_or(estimated) as estimated
        from (select queue, kind, sum(jobs) as jobs, bool_or(estimated) as estimated
              from @._count_waiting() where state = 'ready' and kind is not null group by 1, 2) k
        group by 1
    )
    select coalesce(json_agg(q.status || jsonb_build_object(
        'ready', r.by_kind, 'estimated', r.estimated,
        'held', case when q.ordered then (select json_agg(g order by failed desc, head) from @._held_groups(q.name) g) end
    ) order by q.name collate "C"), '[]')
    from @._queue_status(array(select queue from ready union select name from @.queue_setting where paused), null) q
    left join ready r on r.queue = q.name
$$;

-- The first job in a group's line, be it running or not, as a store.HeldGroup.
create or replace function @._head_of_line(p_queue text, p_group text) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (
        select json_build_object('name', p_group, 'head', id, 'failed', stored_in = 'failed') from (
            select id, stored_in from @._first_in_line(p_queue, p_group)
            union all
            select id, 'running' from @._running_jobs() where queue = p_queue and grp = p_group) j
        order by id limit 1);
end
$$;

-- The job that holds the key for which this job is blocked, or null if it is not blocked.
create or replace function @._key_holder(p_id bigint) returns bigint
language plpgsql stable @pinned_plans as $$
begin
    return (select job_id from @.job_key where key = (select unique_key from @.job where id = p_id) and next_id = p_id);
end
$$;

-- A store.JobStatus for a job of this queue and group, or of no group if that is ''.
create or replace function @._explain_job(p_id bigint, p_queue text, p_group text) returns jsonb
language sql stable as $$
    select status || jsonb_build_object(
        'now', @._utc(clock_timestamp()), 'key_holder', @._key_holder(p_id),
        'head', case when ordered then @._head_of_line(p_queue, p_group) end)
    from @._queue_status(array[p_queue], p_group)
$$;
