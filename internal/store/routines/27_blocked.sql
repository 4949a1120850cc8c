-- Blocked jobs. A job in the table blocked waits for one or more of:
--   the job that holds its key to end                25_keys.sql
--   the jobs that it depends on                      28_dependencies.sql
--   a signal or a time, if its handler suspended it  47_steps.sql
-- Whoever brings one of those about locks the job and calls _review_blocked.

-- At a stricter level than READ COMMITTED, a statement does not see what has committed since
-- its transaction began, even once it has waited for a lock.
create or replace function @._snapshot_may_be_old() returns boolean
language sql stable as $$
    select current_setting('transaction_isolation') <> 'read committed'
$$;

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

-- Locks those of the jobs that are blocked, and returns as missed the ones that someone else holds
-- for too long. The caller has usually locked a job that they wait for, and their holder may want
-- that one next. So the wait ends before PostgreSQL would look for a deadlock and fail either of them.
create or replace function @._lock_blocked(p_ids bigint[], out locked bigint[], out missed bigint[])
language plpgsql as $$
declare
    v_timeout text := current_setting('lock_timeout');
    v_setting text;
begin
    begin
        if v_timeout::interval not between '1 ms' and '500 ms' then
            v_setting := set_config('lock_timeout', '500ms', true);
        end if;
        locked := array(select id from @.blocked where id = any(p_ids) order by id for update);
        missed := '{}';
        v_setting := set_config('lock_timeout', v_timeout, true);
    exception when lock_not_available or deadlock_detected then
        locked := array(select id from @.blocked where id = any(p_ids) order by id for update skip locked);
        missed := array(select id from @.blocked where id = any(p_ids) except select unnest(locked));
    end;
    if @._snapshot_may_be_old() then
        perform @._recheck_later(locked); -- something else that they wait for may have happened since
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
    v_to_cancel bigint[];
    v_counts tid[];
    v_woken  bigint;
begin
    select array_agg(b.id) filter (where free), array_agg(c.count_row) filter (where free and c.count_row is not null),
           array_agg(b.id) filter (where c.cancelled_by is not null)
    into v_free, v_counts, v_to_cancel
    from unnest(p_ids) wanted(id)
    cross join lateral (select * from @.blocked where id = wanted.id limit 1) b
    left join lateral @._dependency_count(b.id) c on b.awaits = 'jobs'
    cross join lateral (
        select not exists (select from @._keys_of(array[b.id]) where is_next offset 0) and case b.awaits
            when 'jobs' then c.unmet = 0 and c.cancelled_by is null
                             and (c.failed + c.cancelled = 0 or not @._has_uncounted_retry(b.id, c.round))
            when 'signal' then b.wake_at <= v_now or exists (select from @.sent_signal where name = b.signal offset 0)
            when 'time' then b.wake_at <= v_now
            else true
        end as free offset 0) f;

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
    if v_to_cancel is not null then
        perform @._cancel_downstream(v_to_cancel);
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
-- Returns how much it got done: 0 if it found nothing, and 5,000 or more if more may be waiting.
create or replace function @._recheck_blocked(p_now timestamptz) returns integer
language plpgsql set lock_timeout = '20ms' as $$
declare
    v_due     bigint[] := array(select id from @.blocked where wake_at <= p_now order by wake_at limit 5000 for update skip locked);
    v_ids     bigint[];
    v_signals text[];
    v_count   integer;
    v_updated record;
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
        v_updated := @._update_dependants(v_ids);
        -- Trying again at once would only meet the same lock.
        v_count := v_updated.counted + case when v_updated.met_lock then 1 else v_count end;
        perform @._lock_and_review(v_ids || array(select id from @.blocked where signal = any(v_signals)));
    end if;
    return cardinality(v_due) + v_count;
end
$$;
