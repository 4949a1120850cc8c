-- Reading jobs by their ids.

-- Every job, with all that Go's Info shows of it.
create or replace view @._job_info as
select s.id, s.stored_in, s.state, s.queue, s.attempt, s.cancel_requested, s.run_at, s.started_at, s.finished_at, s.result,
       j.kind, j.grp, j.priority, j.max_attempts, j.created_at, j.expires_at, j.schedule, j.tick, j.payload, j.metadata,
       greatest(j.created_at, s.started_at, s.changed_at) as updated_at, coalesce(d.snoozes, 0) as snoozes, d.errors, d.progress,
       s.changed_at
from @._job_state s
left join @.job j on j.id = s.id
left join @.job_detail d on d.id = s.id;

-- Finds jobs by their primary keys, even under a plan that was cached while the tables were empty.
create or replace function @._find_jobs(p_ids bigint[]) returns setof @._job_info
language plpgsql stable @pinned_plans as $$
begin
    return query select j.* from unnest(p_ids) wanted(id), lateral (select * from @._job_info where id = wanted.id limit 1) j;
end
$$;

-- A job as a store.Job.
create or replace function @._job_json(j @._job_info) returns json
language sql stable as $$
    select json_build_object(
        'id', j.id, 'kind', j.kind, 'queue', j.queue, 'group', j.grp, 'state', j.state, 'priority', j.priority,
        'attempt', j.attempt, 'max_attempts', j.max_attempts, 'snoozes', j.snoozes, 'cancel_requested', j.cancel_requested,
        'created_at', @._utc(j.created_at), 'run_at', @._utc(j.run_at), 'started_at', @._utc(j.started_at),
        'finished_at', @._utc(j.finished_at), 'updated_at', @._utc(j.updated_at), 'expires_at', @._utc(j.expires_at),
        'schedule', j.schedule, 'tick', @._utc(j.tick), 'payload', j.payload, 'progress', j.progress, 'result', j.result,
        'metadata', j.metadata, 'errors', j.errors,
        'tags', (select json_agg(tag) from (select tag from @.job_tag where job_id = j.id order by job_id, tag) t),
        'dependencies', (select json_build_object('total', total, 'completed', completed, 'failed', failed, 'cancelled', cancelled)
                         from @._dependency_count(j.id)))
$$;

-- What a job adds to a reply.
create or replace function @._job_size(j @._job_info) returns integer
language sql stable as $$
    select octet_length(j.payload) + coalesce(octet_length(j.progress), 0) + coalesce(octet_length(j.errors::text), 0)
         + coalesce(octet_length(j.result), 0)
$$;

-- Finds jobs, and says of each whether it fits in one reply of 32 MiB, counting from the
-- newest. The first always fits, so that a job larger than that can still be read.
create or replace function @._find_jobs_for_reply(p_ids bigint[]) returns table (job @._job_info, place bigint, fits boolean)
language sql stable as $$
    select j, row_number() over newer, coalesce(sum(@._job_size(j)) over newer, 0) < 33554432
    from @._find_jobs(array(select distinct unnest(p_ids))) j
    window newer as (order by j.id desc rows between unbounded preceding and 1 preceding)
$$;

-- The newest p_limit of these jobs, or as many as fit in a reply. "next" is the id below
-- which to go on: that of the last job if any was left out, and otherwise p_next.
-- "reached" is when that job was inserted.
create or replace function @._job_page(p_ids bigint[], p_limit integer, p_next bigint) returns json
language sql stable set jit = off as $$
    select json_build_object('jobs', jobs, 'next', next, 'reached', (select @._utc(created_at) from @._find_jobs(array[next])))
    from (
        select json_agg(@._job_json(job) order by place) filter (where included) as jobs,
               case when bool_or(not included) then min((job).id) filter (where included) else p_next end as next
        from (select job, place, fits and place <= p_limit as included from @._find_jobs_for_reply(p_ids)) j) page
$$;

-- An object that maps ids to those of the jobs that have finished, as many as fit in a
-- reply, and to null for those that do not exist.
create or replace function @._ended_jobs(p_ids bigint[]) returns json
language plpgsql stable @pinned_plans as $$
declare
    v_finished bigint[];
    v_missing  bigint[];
begin
    select array_agg(wanted.id) filter (where s.finished_at is not null), array_agg(wanted.id) filter (where s.id is null)
    into v_finished, v_missing
    from unnest(p_ids) wanted(id) left join lateral (select id, finished_at from @._job_state where id = wanted.id limit 1) s on true;
    return (
        select coalesce(json_object_agg(id, job), '{}') from (
            select (job).id, @._job_json(job) from @._find_jobs_for_reply(v_finished) where fits
            union all
            select unnest(v_missing), null) j(id, job));
end
$$;

-- A job's steps as a JSON array of store.Step, in the order in which they began, or null if there is no such job.
create or replace function @._list_steps(p_id bigint) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (
        select coalesce(json_agg(json_build_object(
            'name', name, 'started_at', @._utc(started_at), 'finished_at', @._utc(finished_at), 'value', value,
            'awaits', awaits, 'signal', signal, 'deadline', @._utc(deadline)) order by started_at, name), '[]')
        from @.step where job_id = p_id
        having exists (select from @.job where id = p_id));
end
$$;
