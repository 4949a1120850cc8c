-- Counting jobs in a time that does not grow with the tables. A table of up to 16 MiB is
-- read whole. Of a larger one, a sample of half that size is read. The sample's seed is fixed,
-- so that estimates hold still and their pages stay cached.

-- The percentage of a table to read: all of up to 2,048 pages, and otherwise what makes 1,024.
-- The table is named by a null of its row type.
create or replace function @._sample_percent(p_row anyelement) returns real
language sql stable as $$
    select case when pages <= 2048 then 100 else 100.0 * 1024 / pages end
    from pg_type, lateral (select pg_relation_size(typrelid) / current_setting('block_size')::integer as pages) size
    where oid = pg_typeof(p_row)
$$;

-- Counts the table waiting. If it is large, each range of each queue is also counted by its index,
-- so that three jobs beside a million are still three. Only a range that has more jobs than its budget
-- is estimated. Where the sample leaves no doubt of that, the index gives just the front of the range.
create or replace function @._count_waiting()
returns table (queue text, kind text, state text, jobs bigint, estimated boolean, oldest timestamptz)
language plpgsql stable rows 10 @pinned_plans as $$
#variable_conflict use_column
declare
    v_now     timestamptz := statement_timestamp();
    v_percent real := @._sample_percent(null::@.waiting);
    v_queues  text[] := case when v_percent < 100 then @._waiting_queues() end;
    v_most    integer := @._range_budget(v_queues);
    v_front   integer := greatest(100, v_most / 10);
begin
    return query
    with sampled as materialized (
        -- Grouping by booleans is much quicker than by the names of ranges and states.
        select case when grouped then 'grouped' when due then 'due' else 'later' end as range, queue, kind,
               @._waiting_state(oldest, attempted::integer) as state, round(n * 100 / v_percent::numeric)::bigint as n, oldest
        from (select queue, kind, grp is not null as grouped, run_at <= v_now as due, run_at > v_now and attempt > 0 as attempted,
                     count(*) as n, min(run_at) as oldest
              from @.waiting tablesample system (v_percent) repeatable (1) group by 1, 2, 3, 4, 5) s
    ), surely_large as (
        -- Either the sample itself has that many, or it has far too many to be chance.
        select range, queue from sampled where v_percent < 100 group by 1, 2
        having sum(n) * v_percent / 100 > v_most or sum(n) > 4 * v_most and sum(n) * v_percent / 100 > 1000
    ), by_index as (
        select r.range, q.queue collate "C" as queue, j.kind collate "C" as kind, @._waiting_state(j.run_at, j.attempt) as state,
               count(*) as n, min(j.run_at) as oldest
        from unnest(v_queues) q(queue), @._waiting_range r, lateral (
            select * from @._waiting_in_range(q.queue, r.range)
            limit case when (r.range, q.queue) in (select * from surely_large) then v_front else v_most + 1 end) j
        group by 1, 2, 3, 4
    ), over_budget as (
        select range, queue from by_index group by 1, 2 having sum(n) > v_most
        union all
        select * from surely_large
    )
    select queue collate "default", kind collate "default", state, max(n), (range, queue) in (select * from over_budget), min(oldest)
    from (
        select * from by_index
        union all
        select * from sampled where v_percent = 100 or (range, queue) in (select * from over_budget)
        union all
        -- A few due jobs among many grouped ones would slip through the sample.
        select o.range, o.queue, j.kind, 'ready', count(*), min(j.run_at)
        from over_budget o, lateral (
            select kind, run_at from @.waiting where queue = o.queue and grp is not null and parked_until is null
            order by priority desc limit v_front) j
        where o.range = 'grouped' group by 1, 2, 3
        union all
        -- That the sample found no job in a state is an estimate too. These rows have no kind.
        select range, queue, null, unnest(states), 0, null from over_budget join @._waiting_range using (range)
    ) j group by range, j.queue, j.kind, state;
end
$$;

-- When a queue's longest-waiting job without a group fell due, which a sample can miss.
create or replace function @._oldest_due(p_queue text) returns timestamptz
language plpgsql stable @pinned_plans as $$
begin
    return (select min(run_at) from generate_series(-4, 4) p(priority), lateral (
        select run_at from @.waiting
        where grp is null and queue = p_queue and priority = p.priority and run_at <= statement_timestamp()
        order by run_at, id limit 1) j);
end
$$;

-- The running jobs. They are read by an index, because the table is mostly dead rows. Jobs
-- with the same call_id are in one call of a batch handler, which takes one worker.
create or replace function @._running_jobs()
returns table (id bigint, queue text, grp text, lease_id bigint, call_id bigint, started_at timestamptz, deadline timestamptz)
language plpgsql stable rows 100 @pinned_plans as $$
begin
    return query
    select r.id, r.queue, r.grp, r.lease_id, case when r.in_batch then r.token else r.id end, r.started_at, r.deadline
    from @.running r order by r.id;
end
$$;

-- Counts every state table. Several rows can share a queue and a state. A row with no
-- queue says that a state was sampled for all queues, including those that the sample missed.
--
-- The tables blocked and failed never shrink, so a large one may hold few jobs. Up to
-- 10,000 of those are counted by the primary key.
create or replace function @._count_jobs()
returns table (queue text, state text, jobs bigint, estimated boolean, oldest timestamptz)
language plpgsql stable rows 10 @pinned_plans as $$
#variable_conflict use_column
declare
    v_blocked_percent real := @._sample_percent(null::@.blocked);
    v_failed_percent  real := @._sample_percent(null::@.failed);
    v_done_percent    real := @._sample_percent(null::@.done);
begin
    return query select queue, state, jobs, estimated, oldest from @._count_waiting();
    return query select queue, 'running', count(*), false, null::timestamptz from @._running_jobs() group by 1;

    if (select id from @.blocked order by id offset 10000 limit 1) is null then
        return query select queue, state collate "default", count(*), false, min(run_at)
        from (select queue, state, run_at from @._job_state where stored_in = 'blocked' order by id) j group by 1, 2;
    else
        return query select queue, case awaits when 'key' then @._waiting_state(run_at, attempt) else 'blocked' end,
            round(count(*) * 100 / v_blocked_percent::numeric)::bigint, v_blocked_percent < 100, min(run_at)
        from @.blocked tablesample system (v_blocked_percent) repeatable (1) group by 1, 2;
        return query select null, 'blocked', 0::bigint, v_blocked_percent < 100, null::timestamptz;
    end if;

    if (select id from @.failed order by id offset 10000 limit 1) is null then
        return query select queue, 'failed', count(*), false, null::timestamptz from (select queue from @.failed order by id) j group by 1;
    else
        return query select queue, 'failed', round(count(*) * 100 / v_failed_percent::numeric)::bigint, false, null::timestamptz
        from @.failed tablesample system (v_failed_percent) repeatable (1) group by 1;
        return query select null, 'failed', 0::bigint, v_failed_percent < 100, null::timestamptz;
    end if;

    return query
    select queue, case when cancelled then 'cancelled' else 'completed' end, round(count(*) * 100 / v_done_percent::numeric)::bigint,
           false, null::timestamptz
    from @.done tablesample system (v_done_percent) repeatable (1) group by queue, cancelled;
    return query select null, unnest('{completed,cancelled}'::text[]), 0::bigint, v_done_percent < 100, null::timestamptz;
end
$$;
