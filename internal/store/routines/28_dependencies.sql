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

-- The same for many jobs: a row for each ending, in which a job that no longer exists counts as
-- cancelled. Most have completed, and one scan finds those.
create or replace function @._endings_of(p_ids bigint[]) returns table (ending text, ids bigint[])
language plpgsql stable as $$
begin
    ending := 'completed';
    ids := array(select id from @.done where id = any(p_ids) and not cancelled);
    if ids <> '{}' then
        return next;
    end if;
    if cardinality(ids) < cardinality(p_ids) then
        return query
        select coalesce(e.ending, 'cancelled'), array_agg(id)
        from (select unnest(p_ids) except select unnest(ids)) j(id), @._ending_of(id) e group by 1;
    end if;
end
$$;

-- The dependencies on these jobs. The order keeps the planner off the primary key, which
-- also has the column, but would have to be read in full.
create or replace function @._dependencies_on(p_ids bigint[])
returns table (row_id tid, job_id bigint, depends_on bigint, round integer, after_end boolean, counted_as text)
language sql stable as $$
    select ctid, job_id, depends_on, round, after_end, counted_as from @.dependency where depends_on = any(p_ids) order by depends_on offset 0
$$;

-- Whether a blocked job is still waiting for this one.
create or replace function @._is_waited_for(p_id bigint) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from @._dependencies_on(array[p_id]) d
        where (select c.round = d.round and not c.released from @.blocked b, @._dependency_count(b.id) c where b.id = d.job_id));
end
$$;

-- The dependencies of a job that it has not been released from.
create or replace function @._open_dependencies(p_id bigint)
returns table (row_id tid, depends_on bigint, after_end boolean, counted_as text)
language sql stable as $$
    select d.* from @._dependency_count(p_id) c,
        lateral (select ctid, depends_on, after_end, counted_as from @.dependency where job_id = p_id and round = c.round offset 0) d
    where not c.released
$$;

-- The most dependants that one statement releases, or cancels. Upkeep does the rest. Without such
-- a bound, the end of a job with very many would outlast every deadline, and never be recorded.
create or replace function @._dependant_budget() returns integer language sql immutable as 'select 10000';

create or replace function @._is_met(p_ending text, p_after_end boolean) returns boolean
language sql immutable as $$
    select p_ending = 'completed' or p_after_end and p_ending <> 'unfinished'
$$;

-- Whether a dependency that is counted as failed or cancelled has since been retried. That is so
-- from a retry that could not lock or see the dependant until upkeep has corrected the count.
create or replace function @._has_uncounted_retry(p_id bigint, p_round integer) returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from (select depends_on from @.dependency where job_id = p_id and round = p_round and counted_as <> 'completed' offset 0) d,
            @._ending_of(d.depends_on)
        where ending = 'unfinished');
end
$$;

-- Keeps jobs from ending, being retried or being pruned until the caller commits, and returns those
-- that exist. Whoever changes one of them later is then sure to see the caller's dependencies on it.
-- It is _lock_jobs with a shared lock, so that many transactions can depend on one job. If the
-- caller's snapshot shows a job in a state that it has left, the lock is a serialization failure.
create or replace function @._hold_jobs(p_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
    v_xid    xid := pg_current_xact_id_if_assigned()::xid;
    -- Nobody else can reach a row that this transaction wrote, so it needs no lock.
    v_own    bigint[] := array(select id from @.waiting where id = any(p_ids) and xmin = v_xid);
    v_missed bigint[];
begin
    if cardinality(v_own) = cardinality(p_ids) then
        return v_own;
    end if;
    p_ids := array(select unnest(p_ids) except select unnest(v_own));
    p_ids := array(select id from @.job where id = any(p_ids) order by id for key share);
    v_missed := p_ids;
    while v_missed <> '{}' loop
        v_missed := array(
            select id from @._job_state where id = any(v_missed) and state <> 'completed'
            except (select id from (select id from @.waiting where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.blocked where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.running where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.failed where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from @.done where id = any(v_missed) and cancelled order by id for key share) j));
    end loop;
    return v_own || p_ids;
end
$$;

-- Raises a serialization failure if these jobs, or any that they wait for, have gained a dependency
-- that the caller's snapshot does not show. Each gain replaces a count, and locking a row that has
-- been replaced raises that error. One that is being replaced right now was current until then, so it
-- is skipped, since waiting could deadlock. The locks are given up again, so that they delay nobody.
-- FOR KEY SHARE would not do: it follows an update to the row's next version, and waits there despite SKIP LOCKED.
create or replace function @._require_current_dependencies(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_counts tid[] := array(
        with recursive reached(id) as (
            select unnest(p_ids)
            union
            select depends_on from reached, @._open_dependencies(id) where counted_as <> 'completed'
        )
        select count_row from reached, @._dependency_count(id));
begin
    perform from @.dependency_count where ctid = any(v_counts) for share skip locked;
    raise sqlstate 'QU900';
exception when sqlstate 'QU900' then
    null;
end
$$;

-- Whether any of the jobs p_from would come to wait for itself. p_new has the dependencies that
-- are about to be added: for a job's id, the ids of the jobs that will wait for it.
create or replace function @._closes_cycle(p_from bigint[], p_new jsonb) returns boolean
language plpgsql as $$
begin
    -- Two transactions could each add half of a cycle, so they take turns.
    perform pg_advisory_xact_lock(@lock_space, @._cycle_lock_class());
    if @._snapshot_may_be_old() then
        perform @._require_current_dependencies(array(select jsonb_object_keys(p_new)::bigint));
    end if;
    return exists (
        with recursive reached(origin, id, moved) as (
            select id, id, false from unnest(p_from) id
            union
            select r.origin, d.id, true from reached r, lateral (
                (select job_id from @._dependencies_on(array[r.id]) e
                 where (select not released and round = e.round from @._dependency_count(e.job_id)) offset 0)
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
    v_held   bigint[];
    v_found  bigint[];
    v_id     bigint;
    v_new    jsonb;
begin
    -- Whoever ends or retries a job goes on to lock its dependants, and soon gives up if we hold one
    -- (see _lock_blocked). But if we were already waiting for that caller, PostgreSQL may look for a
    -- deadlock first, and fail us. We then give these locks back, and take them again.
    for try in 1 .. 5 loop
        begin
            if v_after <> '{}' then
                v_held := @._hold_jobs(v_after);
            end if;
            if v_before <> '{}' then
                v_found := array(select id from @.blocked where id = any(v_before) and awaits = 'jobs' order by id for no key update);
            end if;
            exit;
        exception when deadlock_detected then
            if try = 5 then -- the deadlock is over a lock that our own caller holds
                raise;
            end if;
        end;
    end loop;

    if cardinality(v_held) < cardinality(v_after) then
        v_id := (select min(id) from (select unnest(v_after) except select unnest(v_held)) m(id));
    end if;
    if v_id is not null then
        return format('missing: job %s, which it was to wait for, does not exist', v_id);
    elsif v_before = '{}' then
        return null;
    end if;

    v_id := (select min(id) from (select unnest(v_before) except select unnest(v_found)) m(id));
    if v_id is not null then
        return format(case when exists (select from @.job where id = v_id)
            then 'state: job %s is not waiting for other jobs, so nothing can be put before it'
            else 'missing: job %s, which was to wait for it, does not exist' end, v_id);
    end if;

    -- Only a new job that is both after one job and before another can close a cycle.
    select jsonb_object_agg(id, befores) into v_new from (
        select id, jsonb_agg(distinct before) as befores
        from (select id, e->'before' as before from jsonb_array_elements(p_extras) e, @._waits_for(e) where e ? 'before' offset 0) d
        group by id) n;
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

-- Brings the counts of locked dependants up to date. Each element of the arrays says that p_sizes
-- of a job's dependencies have changed, of which p_examples is one; p_from is null for new ones.
create or replace function @._count_changes(
    p_jobs bigint[], p_sizes bigint[], p_examples bigint[], p_after_end boolean[], p_from text[], p_to text[]
) returns void
language plpgsql as $$
begin
    with change as (
        select job_id, sum(n) as total, sum(n * (ending = 'completed')::integer) as completed,
               sum(n * (ending = 'failed')::integer) as failed, sum(n * (ending = 'cancelled')::integer) as cancelled,
               sum(n * (not @._is_met(ending, after_end))::integer) as unmet,
               min(example) filter (where n > 0 and ending = 'cancelled' and not after_end) as cancelled_by
        from unnest(p_jobs, p_sizes::integer[], p_examples, p_after_end, p_from, p_to) d(job_id, size, example, after_end, was, now),
            lateral (values (now, size), (was, -size)) side(ending, n)
        where ending is not null
        group by job_id
    ), counted as materialized (
        select d.job_id, c.count_row, c.seq + 1 as seq, c.round, c.after_end, c.total + d.total as total,
               c.completed + d.completed as completed, c.failed + d.failed as failed, c.cancelled + d.cancelled as cancelled,
               c.unmet + d.unmet as unmet, coalesce(c.cancelled_by, d.cancelled_by) as cancelled_by
        from change d, @._dependency_count(d.job_id) c
    ), replaced as (
        -- The delete comes first, so that a count that an old snapshot cannot see is a serialization failure, and not a duplicate key.
        delete from @.dependency_count old using counted c where old.ctid = c.count_row returning c.*
    )
    insert into @.dependency_count (job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by)
    select job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by from replaced;
end
$$;

-- Adds dependencies to blocked jobs, which the caller has locked and goes on to review. The arrays
-- have an element for each dependency; a null in p_after_end takes the dependant's own rule.
create or replace function @._add_dependencies(p_jobs bigint[], p_depends_on bigint[], p_after_end boolean[]) returns void
language plpgsql as $$
declare
    v_endings jsonb; -- of those that have ended, by id
    c         record;
begin
    select jsonb_object_agg(id, ending) into v_endings from (
        select id, case when cancelled then 'cancelled' else 'completed' end from @.done where id = any(p_depends_on)
        union all
        select id, 'failed' from @.failed where id = any(p_depends_on)
        union all
        select id, 'cancelled' from (select unnest(p_depends_on) except select id from @.job where id = any(p_depends_on)) deleted(id)
    ) e(id, ending);

    with by_job as materialized (
        select job_id, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end
        from (select unnest(p_jobs) as job_id, unnest(p_depends_on) as depends_on, unnest(p_after_end) as after_end) d
        group by job_id
    ), added as (
        insert into @.dependency (job_id, round, depends_on, after_end, counted_as)
        select j.job_id, n.round, d.depends_on, coalesce(d.after_end, n.after_end), coalesce(v_endings->>(d.depends_on::text), 'unfinished')
        from by_job j, lateral (
            select n.round, n.after_end from @._dependency_count(j.job_id) n offset 0) n, lateral (
            -- Where a job is named twice, After is stricter than AfterEnd, and false sorts first.
            select distinct on (depends_on) * from (select unnest(j.depends_on) as depends_on, unnest(j.after_end) as after_end, n.round) d
            order by depends_on, after_end) d
        returning job_id, depends_on, after_end, counted_as
    )
    select array_agg(job_id) as jobs, array_agg(size) as sizes, array_agg(example) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as now
    into c from (select job_id, count(*) as size, min(depends_on) as example, after_end, counted_as from added group by 1, 4, 5) g;
    perform @._count_changes(c.jobs, c.sizes, c.examples, c.after_end, null, c.now);
end
$$;

-- The rounds that these jobs are waiting in, by id, or null if none is waiting for other jobs.
create or replace function @._open_rounds(p_ids bigint[]) returns jsonb
language plpgsql stable as $$
begin
    return (select jsonb_object_agg(id, round) from unnest(p_ids) id, @._dependency_count(id) where not released);
end
$$;

-- Counts the jobs p_ids as having this ending, in the locked dependants whose _open_rounds are
-- given. A job that is counted as completed stays so, even once it has been deleted. Returns how
-- many dependencies changed.
create or replace function @._count_ending(p_rounds jsonb, p_ids bigint[], p_ending text) returns integer
language plpgsql as $$
declare
    c record;
begin
    with changed as materialized (
        select * from @._dependencies_on(p_ids)
        where counted_as not in (p_ending, 'completed') and round = (p_rounds->(job_id::text))::integer
    ), counted as (update @.dependency set counted_as = p_ending where ctid = any(array(select row_id from changed)))
    select array_agg(job_id) as jobs, array_agg(size) as sizes, array_agg(example) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as was, array_agg(p_ending) as now, coalesce(sum(size), 0) as total
    into c from (select job_id, count(*) as size, min(depends_on) as example, after_end, counted_as from changed group by 1, 4, 5) g;
    if c.total > 0 then
        perform @._count_changes(c.jobs, c.sizes, c.examples, c.after_end, c.was, c.now);
    end if;
    return c.total;
end
$$;

-- Counts what has become of these jobs in their dependants, and reviews those. It reads each
-- job's present state, so it serves an end and a retry alike, and is harmless to repeat. What it
-- cannot do now, it leaves for upkeep. counted is how many dependencies changed, and met_lock says
-- that someone else held a dependant.
create or replace function @._update_dependants(p_ids bigint[], out counted integer, out met_lock boolean)
language plpgsql as $$
declare
    v_dependants bigint[] := array(select job_id from @._dependencies_on(p_ids) group by job_id);
    v_locks      record;
    v_rounds     jsonb;
    v_more       boolean := false;
    e            record;
begin
    counted := 0;
    met_lock := false;
    if @._snapshot_may_be_old() then
        perform @._recheck_later(p_ids); -- there may be dependants that it does not show
    end if;
    if v_dependants = '{}' then
        return;
    elsif cardinality(v_dependants) > @._dependant_budget() then
        v_dependants := array(
            select d.job_id from @._endings_of(p_ids) n, @._dependencies_on(n.ids) d
            where d.counted_as not in (n.ending, 'completed') and (
                select c.round = d.round and not c.released from @.blocked b, @._dependency_count(b.id) c where b.id = d.job_id)
            limit @._dependant_budget());
        v_more := v_dependants <> '{}';
    end if;

    v_locks := @._lock_blocked(v_dependants);
    met_lock := v_locks.missed <> '{}';
    if met_lock or v_more then
        perform @._recheck_later(array(select depends_on from @._dependencies_on(p_ids) group by depends_on));
    end if;
    v_rounds := @._open_rounds(v_locks.locked);
    if v_rounds is not null then
        for e in select * from @._endings_of(p_ids) loop
            counted := counted + @._count_ending(v_rounds, e.ids, e.ending);
        end loop;
        -- In a large batch there is nothing to review until the last end, and this costs less than finding that out.
        v_dependants := array(select id from unnest(v_locks.locked) id, @._dependency_count(id) where unmet = 0 or cancelled_by is not null);
        if v_dependants <> '{}' then
            perform @._review_blocked(v_dependants);
        end if;
    end if;
end
$$;

-- Locks a blocked job and its key without waiting, and says whether it could.
create or replace function @._try_lock_blocked(p_id bigint) returns boolean
language plpgsql as $$
begin
    perform from @.blocked where id = p_id for update skip locked;
    return found and @._try_lock_keys(array[p_id]) <> '{}';
end
$$;

-- Cancels locked jobs that depend on a cancelled one, and in turn all that depend on them. It
-- finds them all first, because cancelling one link at a time would recurse as deep as the chain.
-- The search stops at a job that it cannot lock, and when the budget is spent. Cancelling the rest
-- then leads back here with the jobs at which it stopped.
create or replace function @._cancel_downstream(p_ids bigint[]) returns void
language plpgsql as $$
declare
    c_spent   constant text := 'queue.cancel_budget_spent';
    v_roots   bigint[] := case when current_setting(c_spent, true) = 'true' then '{}' else @._try_lock_keys(p_ids) end;
    v_all     bigint[];
    v_counted integer;
begin
    if cardinality(v_roots) < cardinality(p_ids) then
        perform @._recheck_later(array(select unnest(p_ids) except select unnest(v_roots)));
    end if;
    if v_roots = '{}' then
        return;
    end if;
    v_all := array(
        with recursive downstream(id) as (
            select unnest(v_roots)
            union
            select e.job_id from downstream d, @._dependencies_on(array[d.id]) e
            where case when not e.after_end and (select round = e.round and not released from @._dependency_count(e.job_id))
                       then @._try_lock_blocked(e.job_id) end
        )
        select id from downstream limit greatest(@._dependant_budget(), cardinality(v_roots)));
    v_counted := @._count_ending(@._open_rounds(v_all), v_all, 'cancelled');

    perform set_config(c_spent, (cardinality(v_all) >= @._dependant_budget())::text, true);
    perform @._apply_outcomes(array_agg(id), array_agg('cancel'::text), null, array_agg(json_build_object(
        'message', format('job %s, which it depends on, was cancelled, deleted or expired', cancelled_by))::text), null)
    from unnest(v_all) id, @._dependency_count(id);
    perform set_config(c_spent, 'false', true);
end
$$;

-- The jobs that these would wait for again if they were retried.
create or replace function @._dependencies_to_resume(p_ids bigint[]) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select depends_on from (select id from @.done where id = any(p_ids) offset 0) j, @._open_dependencies(j.id)
        where counted_as <> 'completed');
end
$$;

-- Makes retried jobs, which are waiting and locked, wait again for the dependencies that they
-- were never released from. Those were not counted while the jobs were cancelled.
create or replace function @._resume_dependencies(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_counts tid[];
    c        record;
begin
    select array_agg(id), array_agg(count_row) into p_ids, v_counts from unnest(p_ids) id, @._dependency_count(id) where not released;
    if p_ids is null then
        return;
    end if;
    perform @._hold_jobs(array(select depends_on from unnest(p_ids) id, @._open_dependencies(id) where counted_as <> 'completed'));
    perform @._block_jobs(p_ids, 'jobs');
    update @.dependency_count set cancelled_by = null where ctid = any(v_counts); -- one that is still cancelled sets it again
    with unmet as materialized (
        select id, d.*, coalesce((select ending from @._ending_of(d.depends_on)), 'cancelled') as now
        from unnest(p_ids) id, @._open_dependencies(id) d where counted_as <> 'completed'
    ), counted as (
        update @.dependency d set counted_as = u.now from unmet u where d.ctid = u.row_id and u.now <> u.counted_as
    )
    select array_agg(id) as jobs, array_agg(1::bigint) as sizes, array_agg(depends_on) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as was, array_agg(now) as now
    into c from unmet;
    perform @._count_changes(c.jobs, c.sizes, c.examples, c.after_end, c.was, c.now);
    perform @._review_blocked(p_ids);
end
$$;

-- Those of the done jobs that must outlast their retention, since a job that depends on them is not done.
create or replace function @._still_depended_on(p_ids bigint[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select id from (select depends_on from @._dependencies_on(p_ids) group by depends_on) j(id),
            lateral (select from @._dependencies_on(array[j.id]) d
                     where not exists (select from @.done where id = d.job_id offset 0) limit 1) unfinished);
end
$$;

-- Pruning passes over such jobs, so they are logged again when their dependants are done. That
-- includes those that do not seem to be done, since their ends may have yet to commit.
create or replace function @._log_dependencies(p_done bigint[], p_now timestamptz) returns void
language plpgsql as $$
begin
    insert into @.done_log (finished_at, queue, ids)
    select p_now, queue, ids[first : first + @._done_log_batch() - 1]
    from (select queue, array_agg(id) as ids from @.job
          where id = any(array(select depends_on from @.dependency where job_id = any(p_done)))
          group by queue) q,
        generate_series(1, cardinality(ids), @._done_log_batch()) first;
end
$$;
