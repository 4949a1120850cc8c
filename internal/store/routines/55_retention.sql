-- Retention: how long done jobs are kept, and pruning them afterwards.

-- Sets each queue's retention to the longest among its pools. A queue that has no pool
-- takes p_otherwise, which a pull can give, or else keeps the retention that it had.
-- Two pools that start together cannot see each other's leases, so they take turns.
create or replace function @._update_retention(p_queues text[], p_otherwise interval) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(@lock_space, @._retention_lock_class());
    insert into @.retention as r (queue, keep, changed_at)
    select queue, keep, clock_timestamp()
    from unnest(p_queues) queue,
        lateral (select coalesce(max(keep), p_otherwise) as keep from @.lease where queues ?| array[queue, '*'] and not pull and not revoked) l
    where keep is not null
    on conflict (queue) do update set keep = excluded.keep, changed_at = excluded.changed_at where r.keep <> excluded.keep;
end
$$;

-- The most bytes of jobs to delete in one step: 64 MiB. Without such a bound, a step
-- that met large jobs would outlast every deadline.
create or replace function @._prune_budget() returns bigint
language sql immutable as $$
    select 8 * @._reply_budget()
$$;

-- Deletes all trace of those of the jobs that were done by p_done_by.
create or replace function @._remove_jobs(p_ids bigint[], p_done_by timestamptz) returns void
language plpgsql as $$
begin
    with removed as (delete from @.done where id = any(p_ids) and finished_at <= p_done_by returning id)
    select array_agg(id) into p_ids from removed;
    with details as (delete from @.job_detail where id = any(p_ids)),
         tags as (delete from @.job_tag where job_id = any(p_ids)),
         steps as (delete from @.step where job_id = any(p_ids)),
         follow_ups as (delete from @.follow_up where job_id = any(p_ids)),
         dependencies as (delete from @.dependency where job_id = any(p_ids)),
         counts as (delete from @.dependency_count where job_id = any(p_ids))
    delete from @.job where id = any(p_ids);
end
$$;

-- _remove_jobs for as many of the jobs as fit a budget of bytes, are not locked and are not depended on.
-- over_budget and locked are the jobs that it left, and bytes is the size of the rest.
create or replace function @._prune_jobs(
    p_ids bigint[], p_done_by timestamptz, p_budget bigint, out over_budget bigint[], out locked bigint[], out bytes bigint
) language plpgsql set lock_timeout = '20ms' as $$
declare
    v_sizes integer[];
    v_fits  integer;
    v_free  bigint[];
    v_kept  bigint[];
begin
    v_kept := @._still_depended_on(p_ids);
    if v_kept <> '{}' then
        p_ids := array(select unnest(p_ids) except select unnest(v_kept));
    end if;
    select array_agg(id), array_agg(size), coalesce(sum(size), 0) into p_ids, v_sizes, bytes from (
        select id, j.bytes + coalesce((select octet_length(result) from @.done where id = j.id), 0)
                   + coalesce((select sum(octet_length(value))::integer from @.step where job_id = j.id), 0) as size
        from @._job_data j where id = any(p_ids) offset 0) j;
    if bytes > p_budget then
        v_fits := @._count_within_budget(v_sizes, p_budget);
        over_budget := p_ids[v_fits + 1:];
        p_ids := p_ids[:v_fits];
    end if;
    -- A done job is seldom locked, so it is cheaper to try than to lock them all first.
    begin
        perform @._remove_jobs(p_ids, p_done_by);
        if @._still_depended_on(p_ids) <> '{}' then -- by a job that committed while we waited
            raise lock_not_available;
        end if;
    exception when lock_not_available then
        v_free := array(select id from @.job where id = any(p_ids) for update skip locked);
        v_free := array(select id from @.done where id = any(v_free) for update skip locked);
        v_free := array(select unnest(v_free) except select unnest(@._still_depended_on(v_free)));
        perform @._remove_jobs(v_free, p_done_by);
        locked := array(select unnest(p_ids) except select unnest(v_free));
    end;
end
$$;

-- Prunes done jobs whose retention is over, and says whether more may remain.
--
-- While an old snapshot is open, the index entries of the rows that earlier rounds
-- deleted stay in place. To step over them, the caller gives the time of its last round
-- that left nothing, and only jobs whose retention has ended since then are looked for.
create or replace function @._prune(p_since timestamptz, p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_jobs_left  integer := 10000;
    v_bytes_left bigint := @._prune_budget();
    v_queue      record;
    v_ids        bigint[];
    v_pruned     record;
begin
    for v_queue in
        with recursive logged(queue) as (
            (select queue from @.done_log order by queue desc, finished_at desc limit 1)
            union all
            select (select queue from @.done_log where queue < l.queue order by queue desc, finished_at desc limit 1)
            from logged l where l.queue is not null
        ), span as (
            select l.queue, p_now - coalesce(r.keep, '24 hours') as done_by,
                   case when r.changed_at >= p_since then '-infinity' else p_since - coalesce(r.keep, '24 hours') end as done_from
            from logged l left join lateral (select keep, changed_at from @.retention where queue = l.queue limit 1) r on true
        )
        select span.* from span, lateral (
            select from @.done_log where queue = span.queue and finished_at between done_from and done_by order by finished_at limit 1) due
    loop
        with oldest as (
            select ctid, sum(cardinality(ids)) over (rows unbounded preceding) - cardinality(ids) as jobs_before
            from @.done_log where queue = v_queue.queue and finished_at between v_queue.done_from and v_queue.done_by
            order by finished_at limit v_jobs_left
        ), taken as (
            delete from @.done_log where ctid = any(array(
                select ctid from @.done_log where ctid = any(array(select ctid from oldest where jobs_before < v_jobs_left))
                for update skip locked))
            returning ids
        )
        select array_agg(id) into v_ids from taken, unnest(ids) id;
        continue when v_ids is null;

        v_pruned := @._prune_jobs(v_ids, v_queue.done_by, v_bytes_left);
        if cardinality(v_pruned.over_budget || v_pruned.locked) > 0 then
            insert into @.done_log (finished_at, queue, ids) values (v_queue.done_by, v_queue.queue, v_pruned.over_budget || v_pruned.locked);
        end if;
        v_jobs_left := v_jobs_left - cardinality(v_ids);
        v_bytes_left := v_bytes_left - v_pruned.bytes;
        if v_jobs_left <= 0 or v_bytes_left <= 0 then
            return true;
        end if;
    end loop;
    return false;
end
$$;
