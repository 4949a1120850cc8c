-- Blocked jobs. A job in the table blocked waits for one or more of:
--   the job that holds its key to end                25_keys.sql
--   the jobs that it depends on                      28_dependencies.sql
--   a signal or a time, if its handler suspended it  47_steps.sql
-- Whoever brings one of those about locks the job and calls _review_blocked.

-- Moves waiting jobs, which the caller has locked, to blocked. A job that is already there
-- keeps its reason, unless that was only its key.
create or replace function @._block_jobs(p_ids bigint[], p_awaits text) returns void
language plpgsql @pinned_plans as $$
begin
    update @.blocked set awaits = p_awaits where id = any(p_ids) and awaits = 'key';
    with moved as (delete from @.waiting where id = any(p_ids) returning *)
    insert into @.blocked (id, run_at, started_at, changed_at, expires_at, attempt, queue, grp, awaits)
    select id, run_at, started_at, changed_at, expires_at, attempt, queue, grp, p_awaits from moved;
end
$$;

-- Locks those of the jobs that are blocked. If the caller's lock_timeout runs out, or waiting
-- would deadlock, it goes without the ones that someone else holds, and returns those as missed.
create or replace function @._lock_blocked(p_ids bigint[], out locked bigint[], out missed bigint[])
language plpgsql as $$
begin
    locked := array(select id from @.blocked where id = any(p_ids) order by id for update skip locked);
    missed := array(select id from @.blocked where id = any(p_ids) except select unnest(locked));
    if missed <> '{}' then
        begin
            locked := locked || array(select id from @.blocked where id = any(missed) order by id for update);
            missed := '{}';
        exception when lock_not_available or deadlock_detected then
            null;
        end;
    end if;
end
$$;

-- Leaves jobs for upkeep to look at after the caller has committed: both whether they can be
-- released, and what follows for their dependants. This is for a caller that could not lock a
-- job, or whose snapshot may be too old to show it.
create or replace function @._recheck_later(p_ids bigint[]) returns void
language plpgsql as $$
begin
    insert into @.recheck (job_id) select unnest(p_ids);
end
$$;

-- Releases those of the blocked jobs that have nothing left to wait for, and cancels those that
-- depend on a cancelled job. The caller has locked them.
create or replace function @._review_blocked(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_free   bigint[];
    v_doomed bigint[];
    v_counts tid[];
    v_woken  bigint;
begin
    select array_agg(b.id) filter (where free), array_agg(c.count_row) filter (where free and c.count_row is not null),
           array_agg(b.id) filter (where c.cancelled_by is not null)
    into v_free, v_counts, v_doomed
    from unnest(p_ids) wanted(id)
    cross join lateral (select * from @.blocked where id = wanted.id limit 1) b
    left join lateral @._dependency_count(b.id) c on b.awaits = 'jobs'
    cross join lateral (
        select not exists (select from @._keys_of(array[b.id]) where is_next offset 0) and case b.awaits
            when 'jobs' then c.unmet = 0
            when 'signal' then b.wake_at <= v_now or exists (select from @.sent_signal where name = b.signal offset 0)
            when 'time' then b.wake_at <= v_now
            else true
        end as free) f;

    if v_free is not null then
        update @.dependency_count set released = true where ctid = any(v_counts);
        with moved as (
            delete from @.blocked where id = any(v_free) returning id, greatest(run_at, v_now) as run_at, started_at, attempt
        ), released as (
            insert into @.waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority,
                                   has_key, max_batch, queue, kind, grp)
            select m.id, m.run_at, m.started_at, v_now, m.attempt, w.*
            from moved m, @._waiting_columns(m.id, nullif(m.run_at, v_now), m.attempt) w
            returning queue
        )
        select count(@._wake(queue)) into v_woken from (select queue from released group by queue) q;
    end if;
    if v_doomed is not null then
        perform @._cancel_doomed(v_doomed);
    end if;
end
$$;

-- _review_blocked for a caller that has not locked the jobs.
create or replace function @._lock_and_review(p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_jobs record := @._lock_blocked(p_ids);
begin
    if v_jobs.missed <> '{}' then
        perform @._recheck_later(v_jobs.missed);
    end if;
    if v_jobs.locked <> '{}' then
        perform @._review_blocked(v_jobs.locked);
    end if;
end
$$;

-- Upkeep's share: releases jobs whose time has come, and looks at what was left for it.
-- Returns how many of either it found, which is at most 5,000 of each.
create or replace function @._recheck_blocked(p_now timestamptz) returns integer
language plpgsql set lock_timeout = '20ms' as $$
declare
    v_due     bigint[] := array(select id from @.blocked where wake_at <= p_now order by wake_at limit 5000 for update skip locked);
    v_ids     bigint[];
    v_signals text[];
    v_count   integer;
begin
    if v_due <> '{}' then
        perform @._review_blocked(v_due);
    end if;
    with taken as (
        delete from @.recheck where ctid = any(array(select ctid from @.recheck order by seq limit 5000 for update skip locked))
        returning job_id, signal
    )
    select array_agg(distinct job_id) filter (where job_id is not null), array_agg(signal) filter (where signal is not null), count(*)
    into v_ids, v_signals, v_count from taken;
    if v_count > 0 then
        perform @._update_dependants(v_ids);
        perform @._lock_and_review(v_ids || array(select id from @.blocked where signal = any(v_signals)));
    end if;
    return cardinality(v_due) + v_count;
end
$$;
