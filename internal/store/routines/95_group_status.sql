-- What holds back the jobs of a group: its limits or, in an Ordered queue, its first job.

-- A queue's setting as a model.Limits. The setting may be null.
create or replace function @._limits_json(s @.queue_setting) returns json
language sql stable as $$
    select json_build_object(
        'concurrency', s.concurrency, 'group_concurrency', s.group_concurrency, 'ordered', s.ordered,
        'rate', json_build_object('jobs', s.rate, 'per', trunc(extract(epoch from s.rate_per) * 1e9)),
        'group_rate', json_build_object('jobs', s.group_rate, 'per', trunc(extract(epoch from s.group_rate_per) * 1e9)))
$$;

-- Whether one of the first p_most waiting jobs of a group is due.
create or replace function @._group_has_due_job(p_queue text, p_group text, p_most integer) returns boolean
language plpgsql stable @pinned_plans as $$
begin
    return exists (select from (select run_at from @._waiting_in_group(p_queue, p_group) limit p_most) j where run_at <= statement_timestamp());
end
$$;

-- The groups of an Ordered queue in which a due job waits behind a first job that has failed, is not
-- due, is blocked, or has been running for five seconds. Most groups have no such first job, so the
-- search starts from those. The groups share a budget of 50,000 jobs among which to find a due one.
create or replace function @._held_groups(p_queue text) returns table (name text, head bigint, stored_in text)
language plpgsql stable rows 10 @pinned_plans as $$
#variable_conflict use_column
begin
    return query
    with running as materialized (
        select grp collate "C" as grp, min(id) as id, min(started_at) as started_at from @._running_jobs()
        where queue = p_queue and grp is not null group by 1
    ), suspect as (
        (select distinct on (grp) grp, id, 'failed' as stored_in
         from (select grp, id from @.failed where queue = p_queue and grp is not null order by grp, id limit 20000) j
         order by grp, id limit 2500)
        union all
        (select grp, id, 'waiting' from (select * from @._parked_for_a_time(p_queue) limit 20000) j
         where run_at > statement_timestamp() limit 2500)
        union all
        (select grp, id, 'blocked' from (select * from @.blocked where queue = p_queue and grp is not null order by grp, id limit 2500) j
         where awaits <> 'key' or run_at > statement_timestamp())
    ), first_job as materialized (
        select * from suspect h
        where h.id = (select id from @._first_in_line(p_queue, h.grp)) and h.grp not in (select grp from running)
        union all
        select grp, id, 'running' from running where started_at < statement_timestamp() - interval '5 seconds'
    )
    select grp collate "default", id, stored_in from first_job
    where @._group_has_due_job(p_queue, grp, (select greatest(20, 50000 / count(*))::integer from first_job));
end
$$;

-- The first job in a group's line, be it running or not, as a store.HeldGroup.
create or replace function @._head_of_line(p_queue text, p_group text) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (
        select json_build_object('name', p_group, 'head', id, 'stored_in', stored_in) from (
            select id, stored_in from @._first_in_line(p_queue, p_group)
            union all
            select id, 'running' from @._running_jobs() where queue = p_queue and grp = p_group) j
        order by id limit 1);
end
$$;

-- Whether a rate has been reached, now or a moment ago. Under a backlog, a rate has
-- room for an instant each time that earlier starts leave its window.
create or replace function @._rate_reached(p_queue text, p_group text, p_jobs integer, p_per interval, out now boolean, out lately boolean)
language sql stable as $$
    select coalesce((select room <= 0 from @._rate_room(p_queue, p_group, p_jobs, p_per, statement_timestamp())), false),
           coalesce((select room <= 0 from @._rate_room(p_queue, p_group, p_jobs,
               p_per + least(greatest(p_per / 10, '250 ms'), '2 seconds'), statement_timestamp())), false)
$$;

-- A JSON array of store.GroupStatus. It is for p_group or, if that is null, for the groups that have
-- due jobs among these: those that are running or have lately started a job, and the first 250
-- of each priority that a claim would walk through.
create or replace function @._group_statuses(s @.queue_setting, p_group text) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (
        with recursive walk(priority, grp, place) as (
            select priority, ''::text collate "C", 0 from generate_series(-4, 4) priority where p_group is null
            union all
            select w.priority, next.name collate "C", w.place + 1 from walk w, @._next_group(s.name, w.priority::smallint, w.grp) next
            where w.place < 250
        ), candidate as materialized (
            select grp, sum(calls) as running from (
                select grp collate "C" as grp, count(distinct call_id) as calls from @._running_jobs()
                where queue = s.name and grp = coalesce(p_group, grp) group by 1
                union all
                select grp, 0 from (select queue, grp from @.start_log where p_group is null order by until desc limit 2500) l where queue = s.name
                union all
                select grp, 0 from walk
                union all
                select p_group, 0) g
            where grp <> '' group by 1
        )
        select json_agg(json_build_object(
            'name', c.grp, 'running', c.running, 'concurrency', l.concurrency, 'rate_reached', r.now, 'rate_reached_lately', r.lately,
            'rate', json_build_object('jobs', l.rate, 'per', trunc(extract(epoch from l.rate_per) * 1e9))) order by c.grp)
        from candidate c, @._limits_of_group(s, c.grp) l, lateral (select * from @._rate_reached(s.name, c.grp, l.rate, l.rate_per) offset 0) r
        where p_group is not null or @._group_has_due_job(s.name, c.grp, (select greatest(20, 50000 / count(*))::integer from candidate)));
end
$$;
