-- Blocked jobs that will not be released until someone acts.

-- A failed job that this one needs to complete, or null.
create or replace function @._failed_dependency(p_id bigint) returns bigint
language plpgsql stable @pinned_plans as $$
begin
    return (
        select depends_on from @._dependency_count(p_id) c, lateral (
            select depends_on from @.dependency
            where job_id = p_id and round = c.round and counted_as = 'failed' and not after_end order by depends_on limit 1) d
        where c.failed > 0 and not c.released);
end
$$;

-- The unfinished jobs that each of these jobs waits for, directly or through others, and the
-- job itself. It follows the newest 1,000 dependencies of each job, and 5,000 in all.
create or replace function @._awaited_jobs(p_ids bigint[]) returns table (origin bigint, id bigint)
language plpgsql stable @pinned_plans as $$
#variable_conflict use_column
begin
    return query
    with recursive reached(origin, id) as (
        select id, id from unnest(p_ids) id
        union
        select r.origin, d.depends_on from reached r, @._dependency_count(r.id) c, lateral (
            select depends_on, counted_as from @.dependency where job_id = r.id and round = c.round order by depends_on desc limit 1000) d
        where not c.released and d.counted_as = 'unfinished'
    )
    select * from reached limit 5000 + cardinality(p_ids);
end
$$;

-- Those of these blocked jobs, all of Ordered queues, that wait for a job behind them in their own
-- group. That job cannot start before they end. Returns a JSON array of store.Stuck.
create or replace function @._deadlocked_jobs(p_ids bigint[]) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (
        select json_agg(s) from (
            select a.origin as job, min(a.id) as waits_for, b.queue, b.grp as "group"
            from @._awaited_jobs(p_ids) a,
                lateral (select queue, grp from @.blocked where id = a.origin limit 1) b,
                lateral (select queue, grp from @.job where id = a.id limit 1) j
            where a.id > a.origin and (j.queue, j.grp) = (b.queue, b.grp)
            group by 1, 3, 4 order by 1) s);
end
$$;

-- _deadlocked_jobs, for the first 2,500 blocked jobs of each Ordered queue.
create or replace function @._all_deadlocked_jobs() returns json
language plpgsql stable @pinned_plans as $$
begin
    return @._deadlocked_jobs(array(
        select b.id from @.queue_setting s, lateral (
            select id, awaits from @.blocked where queue = s.name and grp is not null order by grp, id limit 2500) b
        where s.ordered and b.awaits = 'jobs'));
end
$$;

-- A store.Stuck for each failed job that a blocked job needs to complete, as a JSON array. There may be
-- too many of either to read, so it starts from both the newest failed jobs and the oldest blocked ones.
create or replace function @._jobs_behind_failures() returns json
language plpgsql stable @pinned_plans as $$
begin
    if (select id from @.blocked order by id limit 1) is null then
        return null;
    end if;
    return (
        select json_agg(s) from (
            select distinct on (waits_for) job, waits_for, queue from (
                select b.id as job, f.id as waits_for, b.queue
                from (select id from @.failed order by id desc limit 10000) f, lateral (
                    select b.* from (select job_id, after_end from @.dependency where depends_on = f.id limit 1000) d,
                        lateral (select id, queue from @.blocked where id = d.job_id limit 1) b
                    where not d.after_end limit 1) b
                union all
                select id, @._failed_dependency(id), queue from (
                    select b.* from (select id, queue, awaits from @.blocked order by id limit 5000) b, @._dependency_count(b.id) c
                    where b.awaits = 'jobs' and c.failed > 0 and not c.after_end limit 3) b) s
            where waits_for is not null order by waits_for, job) s);
end
$$;

-- The job that holds the key for which this job is blocked, or null if it is not blocked.
create or replace function @._key_holder(p_id bigint) returns bigint
language plpgsql stable @pinned_plans as $$
begin
    return (select job_id from @.job_key where key = (select unique_key from @.job where id = p_id) and next_id = p_id);
end
$$;
