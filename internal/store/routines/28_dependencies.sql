-- Dependencies between jobs. A dependant stays blocked until its count of unmet dependencies
-- is 0. Whoever changes that count holds the lock on the dependant's row in blocked, so of two
-- dependencies that end at once, the second sees the first.

-- A job's latest count. Counts are added and never updated for each dependency, because under
-- an old snapshot the versions of one row would form a chain that every reader had to walk.
create or replace function @._dependency_count(p_id bigint)
returns table (count_row tid, seq bigint, round integer, total integer, completed integer, failed integer, cancelled integer,
               unmet integer, cancelled_by bigint, after_end boolean, released boolean)
language sql stable as $$
    select ctid, seq, round, total, completed, failed, cancelled, unmet, cancelled_by, after_end, released
    from @.dependency_count where job_id = p_id order by job_id desc, seq desc limit 1
$$;

-- How a job has ended, or 'unfinished', or null if there is no such job.
create or replace function @._ending_of(p_id bigint) returns table (ending text)
language sql stable as $$
    select coalesce(
        (select case when cancelled then 'cancelled' else 'completed' end from @.done where id = p_id),
        (select 'failed' from @.failed where id = p_id),
        (select 'unfinished' from @.job where id = p_id))
$$;

create or replace function @._is_met(p_ending text, p_after_end boolean) returns boolean
language sql immutable as $$
    select p_ending = 'completed' or p_after_end and p_ending <> 'unfinished'
$$;

-- Keeps jobs from ending or being pruned until the caller commits, and returns those that
-- exist. Whoever ends one of them later is then sure to see the caller's dependencies on it.
-- It is _lock_jobs with a shared lock, so that many transactions can depend on one job.
create or replace function @._hold_jobs(p_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
    v_missed bigint[];
begin
    p_ids := array(select id from @.job where id = any(p_ids) order by id for key share);
    v_missed := p_ids;
    while v_missed <> '{}' loop
        v_missed := array(
            select unnest(v_missed)
            except (select id from (select id from @.waiting where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.blocked where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.running where id = any(v_missed) order by id for key share) j));
        v_missed := array(select id from @._job_state where id = any(v_missed) and finished_at is null);
    end loop;
    return p_ids;
end
$$;

-- Whether any of the jobs p_from would come to wait for itself. p_new has the dependencies that
-- are about to be added: for a job's id, the ids of the jobs that will wait for it.
create or replace function @._closes_cycle(p_from bigint[], p_new jsonb) returns boolean
language plpgsql as $$
begin
    -- Two transactions could each add half of a cycle, so they take turns.
    perform pg_advisory_xact_lock(@lock_space, @._cycle_lock_class());
    return exists (
        with recursive reached(origin, id, moved) as (
            select id, id, false from unnest(p_from) id
            union
            select r.origin, d.id, true from reached r, lateral (
                (select job_id from @.dependency e where depends_on = r.id
                   and (select not released and round = e.round from @._dependency_count(e.job_id)) offset 0)
                union all
                select jsonb_array_elements(p_new->(r.id::text))::bigint) d(id)
        )
        select from reached where moved and id = origin);
end
$$;

-- The ids that an element of _insert_jobs's p_extras waits for.
create or replace function @._waits_for(p_extra jsonb) returns table (id bigint, after_end boolean)
language sql immutable as $$
    select jsonb_array_elements(p_extra->'after')::bigint, false
    union all
    select jsonb_array_elements(p_extra->'after_end')::bigint, true
$$;

-- Locks what new jobs with these extras will wait for or be put before. If they cannot be
-- inserted, it says why: a word for the caller to act on, a colon, and a sentence.
create or replace function @._check_dependencies(p_extras jsonb) returns text
language plpgsql @pinned_plans as $$
declare
    v_after  bigint[] := array(select id from jsonb_array_elements(p_extras) e, @._waits_for(e));
    v_before bigint[] := array(select distinct (e->'before')::bigint from jsonb_array_elements(p_extras) e where e ? 'before');
    v_found  bigint[];
    v_id     bigint;
    v_new    jsonb;
begin
    v_found := @._hold_jobs(v_after);
    v_id := (select min(id) from (select unnest(v_after) except select unnest(v_found)) m(id));
    if v_id is not null then
        return format('missing: job %s, which it was to wait for, does not exist', v_id);
    elsif v_before = '{}' then
        return null;
    end if;

    v_found := array(select id from @.blocked where id = any(v_before) and awaits = 'jobs' order by id for update);
    v_id := (select min(id) from (select unnest(v_before) except select unnest(v_found)) m(id));
    if v_id is not null then
        return format('%s: job %s is not waiting for other jobs, so nothing can be put before it',
            case when exists (select from @.job where id = v_id) then 'state' else 'missing' end, v_id);
    end if;

    -- Only a new job that is both after one job and before another can close a cycle.
    select jsonb_object_agg(id, befores) into v_new from (
        select id, jsonb_agg(distinct e->'before') as befores
        from jsonb_array_elements(p_extras) e, @._waits_for(e) where e ? 'before' group by id) n;
    if v_new is not null and @._closes_cycle(v_before, v_new) then
        return 'cycle: the jobs would wait for each other in a cycle';
    end if;
    return null;
end
$$;

-- Starts a new count for jobs that are about to wait for others. A job that joins others more
-- than once has a round for each time, and only its latest round's dependencies count.
create or replace function @._start_round(p_ids bigint[], p_after_end boolean[]) returns void
language plpgsql as $$
begin
    with previous as materialized (
        select j.id, j.after_end, c.count_row, c.seq, c.round
        from unnest(p_ids, p_after_end) j(id, after_end) left join lateral @._dependency_count(j.id) c on true
    ), replaced as (delete from @.dependency_count where ctid = any(array(select count_row from previous)))
    insert into @.dependency_count (job_id, seq, round, after_end)
    select id, coalesce(seq, 0) + 1, coalesce(round, 0) + 1, after_end from previous;
end
$$;

-- Brings the counts of locked dependants up to date. The arrays have an element for each
-- dependency that has changed; p_from is null for a new one.
create or replace function @._count_changes(p_jobs bigint[], p_depends_on bigint[], p_after_end boolean[], p_from text[], p_to text[])
returns void
language plpgsql as $$
begin
    with change as (
        select job_id, count(*) filter (where was is null) as total,
               count(*) filter (where now = 'completed') - count(*) filter (where was = 'completed') as completed,
               count(*) filter (where now = 'failed') - count(*) filter (where was = 'failed') as failed,
               count(*) filter (where now = 'cancelled') - count(*) filter (where was = 'cancelled') as cancelled,
               count(*) filter (where not @._is_met(now, after_end)) - count(*) filter (where not @._is_met(was, after_end)) as unmet,
               min(depends_on) filter (where now = 'cancelled' and not after_end) as cancelled_by
        from (select unnest(p_jobs) as job_id, unnest(p_depends_on) as depends_on, unnest(p_after_end) as after_end,
                     unnest(p_from) as was, unnest(p_to) as now) d
        group by job_id
    ), counted as materialized (
        select d.job_id, c.count_row, c.seq + 1 as seq, c.round, c.after_end, c.total + d.total as total,
               c.completed + d.completed as completed, c.failed + d.failed as failed, c.cancelled + d.cancelled as cancelled,
               c.unmet + d.unmet as unmet, coalesce(c.cancelled_by, d.cancelled_by) as cancelled_by
        from change d, @._dependency_count(d.job_id) c
    ), replaced as (delete from @.dependency_count where ctid = any(array(select count_row from counted)))
    insert into @.dependency_count (job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by)
    select job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by from counted;
end
$$;

-- Adds dependencies to blocked jobs, which the caller has locked and goes on to review. The arrays
-- have an element for each dependency; a null in p_after_end takes the dependant's own rule.
create or replace function @._add_dependencies(p_jobs bigint[], p_depends_on bigint[], p_after_end boolean[]) returns void
language plpgsql as $$
declare
    v_endings text[];
begin
    with by_job as materialized (
        select job_id, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end from (
            -- Where a job is named twice, After is stricter than AfterEnd.
            select job_id, depends_on, bool_and(after_end) as after_end
            from (select unnest(p_jobs) as job_id, unnest(p_depends_on) as depends_on, unnest(p_after_end) as after_end) d
            group by job_id, depends_on) d
        group by job_id
    ), added as (
        insert into @.dependency (job_id, round, depends_on, after_end, counted_as)
        select j.job_id, c.round, d.depends_on, coalesce(d.after_end, c.after_end), coalesce(e.ending, 'cancelled')
        from by_job j, @._dependency_count(j.job_id) c,
            lateral (select * from unnest(j.depends_on, j.after_end) d(depends_on, after_end) order by depends_on offset 0) d,
            @._ending_of(d.depends_on) e
        returning job_id, depends_on, after_end, counted_as
    )
    select array_agg(job_id), array_agg(depends_on), array_agg(after_end), array_agg(counted_as)
    into p_jobs, p_depends_on, p_after_end, v_endings from added;
    perform @._count_changes(p_jobs, p_depends_on, p_after_end, null, v_endings);
end
$$;

-- Counts what has become of these jobs in their dependants, and reviews those. It reads each
-- job's present state, so it serves an end and a retry alike, and is harmless to repeat.
create or replace function @._update_dependants(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_dependants bigint[];
    v_locks      record;
    v_rounds     jsonb;
    c            record;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        perform @._recheck_later(p_ids); -- this snapshot may be older than a dependant
    end if;
    v_dependants := array(select job_id from @.dependency where depends_on = any(p_ids) group by job_id);
    if v_dependants = '{}' then
        return;
    end if;
    v_locks := @._lock_blocked(v_dependants);
    if v_locks.missed <> '{}' then
        perform @._recheck_later(p_ids);
    end if;
    select jsonb_object_agg(id, round) into v_rounds from unnest(v_locks.locked) id, @._dependency_count(id) where not released;
    if v_rounds is null then
        return;
    end if;

    with changed as materialized (
        -- A job that has been deleted was cancelled first, unless it had completed.
        select d.ctid as row, d.job_id, d.depends_on, d.after_end, d.counted_as as was,
               coalesce(e.ending, case d.counted_as when 'completed' then 'completed' else 'cancelled' end) as now
        from (select ctid, * from @.dependency where depends_on = any(p_ids) offset 0) d, @._ending_of(d.depends_on) e
        where d.round = (v_rounds->(d.job_id::text))::integer
    ), counted as (
        update @.dependency d set counted_as = changed.now from changed where d.ctid = changed.row and changed.now <> changed.was
    )
    select array_agg(job_id) as jobs, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end,
           array_agg(was) as was, array_agg(now) as now
    into c from changed where now <> was;
    if c.jobs is not null then
        perform @._count_changes(c.jobs, c.depends_on, c.after_end, c.was, c.now);
        perform @._review_blocked(v_locks.locked);
    end if;
end
$$;

-- Cancels locked jobs that depend on a cancelled one, and in turn all that depend on them. It
-- finds them all first, because cancelling one link at a time would recurse as deep as the chain.
create or replace function @._cancel_doomed(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_causes jsonb; -- for each job, the one whose cancellation it follows from
    v_all    bigint[];
    v_locked bigint[];
begin
    with recursive doomed(id) as (
        select unnest(p_ids)
        union
        select e.job_id from doomed d,
            lateral (select job_id, round from @.dependency where depends_on = d.id and not after_end offset 0) e,
            lateral (select from @.blocked where id = e.job_id limit 1) b,
            @._dependency_count(e.job_id) c
        where c.round = e.round and not c.released
    )
    select array_agg(id) into v_all from doomed;
    select jsonb_object_agg(id, cause) into v_causes from (
        select job_id as id, depends_on as cause from @.dependency where depends_on = any(v_all) and not after_end
        union all
        select id, cancelled_by from unnest(p_ids) id, @._dependency_count(id)) c;

    v_locked := @._try_lock_keys(array(select id from @.blocked where id = any(v_all) for update skip locked));
    if cardinality(v_locked) < cardinality(v_all) then
        perform @._recheck_later(array(select unnest(v_all) except select unnest(v_locked)));
    end if;
    if v_locked <> '{}' then
        perform @._apply_outcomes(array_agg(id), array_agg('cancel'::text), null, array_agg(json_build_object(
            'message', format('job %s, which it depends on, was cancelled, deleted or expired', v_causes->>(id::text)))::text), null)
        from unnest(v_locked) id;
    end if;
end
$$;

-- Makes retried jobs, which are waiting and locked, wait again for the dependencies that they
-- were never released from. Those were not counted meanwhile, so it starts a new round.
create or replace function @._resume_dependencies(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_after_end boolean[];
    e           record;
begin
    select array_agg(id), array_agg(after_end) into p_ids, v_after_end from unnest(p_ids) id, @._dependency_count(id) where not released;
    if p_ids is null then
        return;
    end if;
    with old as (
        delete from @.dependency d where job_id = any(p_ids) and round = (select round from @._dependency_count(d.job_id))
        returning job_id, depends_on, after_end, counted_as
    )
    -- A dependency that had completed and has since been deleted is still met.
    select array_agg(job_id) as jobs, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end into e
    from old where counted_as <> 'completed' or exists (select from @.job where id = old.depends_on offset 0);
    perform @._hold_jobs(e.depends_on);
    perform @._block_jobs(p_ids, 'jobs');
    perform @._start_round(p_ids, v_after_end);
    perform @._add_dependencies(e.jobs, e.depends_on, e.after_end);
    perform @._review_blocked(p_ids);
end
$$;

-- Those of the done jobs that must outlast their retention, since a job that depends on them is not done.
create or replace function @._still_depended_on(p_ids bigint[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select depends_on from @.dependency d
        where depends_on = any(p_ids) and (select ending in ('unfinished', 'failed') from @._ending_of(d.job_id)));
end
$$;

-- Pruning passes over such jobs, so they are logged again when their dependants are done.
create or replace function @._log_dependencies(p_done bigint[], p_now timestamptz) returns void
language plpgsql as $$
begin
    insert into @.done_log (finished_at, queue, ids)
    select p_now, queue, ids[first : first + @._done_log_batch() - 1]
    from (select j.queue, array_agg(j.id) as ids
          from (select depends_on from @.dependency where job_id = any(p_done) offset 0) d,
              lateral (select id, queue from @.done where id = d.depends_on limit 1) j
          group by j.queue) q,
        generate_series(1, cardinality(ids), @._done_log_batch()) first;
end
$$;
