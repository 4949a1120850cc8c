-- The upkeep that any pool or pull may do at any time. Every step is bounded and skips
-- locked rows, or waits only briefly, so no leader is needed.

-- Cancels jobs that have expired. The caller has locked them and their keys.
create or replace function @._expire_jobs(p_ids bigint[]) returns void
language sql as $$
    select @._end_all(p_ids, 'expire', 'the job expired before it could run')
$$;

-- Expires jobs whose time is up, and says whether more may remain.
create or replace function @._expire_overdue(p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_ids bigint[] := @._try_lock_keys(
        array(select id from @.waiting where expires_at <= p_now order by expires_at limit 1000 for update skip locked)
        || array(select id from @.blocked where expires_at <= p_now order by expires_at limit 1000 for update skip locked));
begin
    perform @._expire_jobs(v_ids);
    return cardinality(v_ids) >= 1000;
end
$$;

-- The running jobs whose worker is known to be lost: their lease is revoked, or their deadline has passed.
create or replace function @._jobs_to_rescue(p_now timestamptz) returns bigint[]
language plpgsql as $$
begin
    return array(select j.id from @.lease l, lateral (select id from @.running where lease_id = l.id order by id) j where l.revoked)
        || array(select id from @.running where deadline <= p_now order by deadline limit 1000);
end
$$;

-- One round of all of it, in one statement so that an idle pool stays quiet. A pool
-- gives its lease and the names of the schedules that it declares; a pull gives 0.
-- p_pruned_at is _prune's p_since. Returns a model.Upkeep as JSON.
create or replace function @._upkeep(p_lease bigint, p_declared text[], p_pruned_at timestamptz) returns json
language plpgsql @pinned_plans set lock_timeout = '100ms' as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_more    boolean;
    v_windows integer;
    v_rescued integer;
begin
    perform @._wait_for_key(@._jobs_to_rescue(v_now), '500ms'); -- first, because keys are locked before jobs
    v_more := @._expire_overdue(v_now);
    v_more := @._recheck_blocked(v_now) >= 5000 or v_more;
    v_more := @._prune(p_pruned_at, v_now) or v_more;
    v_more := @._tidy_groups(p_lease, v_now) or v_more;

    delete from @.job_key where ctid = any(array(
        select ctid from @.job_key where until <= v_now order by until limit 10000 for update skip locked));
    get diagnostics v_windows = row_count;

    delete from @.tally where ctid = any(array(
        select ctid from @.tally where minute < v_now - interval '25 hours' order by minute limit 10000 for update skip locked));

    perform @._prune_signals(v_now);

    delete from @.sql_worker where ctid = any(array(
        select ctid from @.sql_worker where seen_at < v_now - interval '1 day' order by queue for update skip locked));

    v_rescued := @._rescue_overdue(v_now) + @._rescue(); -- last, because heartbeats wait for the leases that it locks

    return json_build_object(
        'now', @._utc(v_now), 'rescued', v_rescued, 'more', v_more or v_windows = 10000,
        'next_wake', (select @._utc(wake_at) from @.blocked where wake_at > v_now order by wake_at limit 1),
        'overdue', exists (
            select from @.lease me, @.lease l
            where me.id = p_lease and not l.revoked and l.expires_at < v_now
              and (select true from @.running where lease_id = l.id and me.queues ?| array[queue, '*'] order by id limit 1)),
        'schedules', case when p_lease <> 0 then @._review_schedules(p_lease, p_declared, v_now) end);
end
$$;
