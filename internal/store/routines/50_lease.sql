-- Leases. A pool or a pull runs its jobs under one lease, which it renews by a
-- heartbeat. When the heartbeats stop, the others rescue its jobs.

-- Whether a migration has made the schema unusable for a library of this version.
create or replace function @._has_left_behind(p_version integer) returns boolean
language sql stable as $$
    select coalesce((select oldest_library > p_version from @.queue_migration order by version desc limit 1), false)
$$;

-- The names in a lease's queues. For "*", those are all that have a retention.
create or replace function @._queues_of(p_queues jsonb) returns text[]
language sql stable as $$
    select array(select name from jsonb_object_keys(p_queues) name where name <> '*'
                 union select queue from @.retention where p_queues ? '*')
$$;

-- For a pool that works "*": the queues that have waiting jobs, by one index probe each. The probes
-- run backwards, because the dead entries of claimed jobs lie at the head of each queue.
create or replace function @._find_queues() returns json
language plpgsql stable @pinned_plans as $$
begin
    return to_json(array(
        with recursive plain(name) as (
            (select queue from @.waiting where grp is null order by queue desc, priority desc limit 1)
            union all
            select (select queue from @.waiting where grp is null and queue < name order by queue desc, priority desc limit 1)
            from plain where name is not null
        ), grouped(name) as (
            (select queue from @.waiting where grp is not null order by queue desc, grp desc limit 1)
            union all
            select (select queue from @.waiting where grp is not null and queue < name order by queue desc, grp desc limit 1)
            from grouped where name is not null
        )
        select name from plain where name is not null union select name from grouped where name is not null));
end
$$;

-- Such a pool calls this before it first claims from a queue, so that its retention applies there.
create or replace function @._adopt_queues(p_queues text[]) returns void
language plpgsql @pinned_plans set lock_timeout = '1s' as $$
begin
    p_queues := array(select unnest(p_queues) except select queue from @.retention where queue = any(p_queues));
    if p_queues <> '{}' then
        perform @._update_retention(p_queues, null);
    end if;
end
$$;

-- Creates a lease from a model.LeaseSpec, and returns when its owner started. A pool that
-- joins again passes that time as p_since, so that it does not pass for a newer deploy.
create or replace function @._create_lease(p_lease bigint, p_spec jsonb, p_since timestamptz) returns timestamptz
language plpgsql as $$
declare
    v_duration interval := @._micros((p_spec->>'duration')::bigint / 1000);
    v_keep     interval := @._micros((p_spec->>'retention')::bigint / 1000);
    v_pull     boolean := coalesce((p_spec->>'pull')::boolean, false);
    v_queues   text[] := case when v_pull then array(select jsonb_object_keys(p_spec->'queues')) else @._queues_of(p_spec->'queues') end;
begin
    insert into @.lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds, batches)
    values (p_lease, coalesce(p_since, now()), clock_timestamp() + v_duration, v_duration, coalesce(v_keep, '0'), v_pull,
            p_spec->>'process', p_spec->'queues', array(select jsonb_array_elements_text(p_spec->'kinds')), p_spec->'batches');
    if not v_pull then
        perform @._update_retention(v_queues, null);
    elsif v_keep is not null and not exists (select from @.retention where queue = v_queues[1] and keep = v_keep) then
        perform @._update_retention(v_queues, v_keep);
    end if;
    return coalesce(p_since, now());
end
$$;

create or replace function @._delete_lease(p_lease bigint) returns void
language plpgsql as $$
declare
    v_lease @.lease;
begin
    delete from @.lease where id = p_lease returning * into v_lease;
    if not v_lease.pull then
        delete from @.connection_shortage where lease_id = p_lease;
        perform @._update_retention(@._queues_of(v_lease.queues), null);
    end if;
end
$$;

-- Adds a lease's counts to the tally. A report whose reply was lost comes again, so reports
-- are numbered, and each counts once.
create or replace function @._report_tally(p_lease bigint, p_writer bigint, p_report bigint, p_counts jsonb) returns void
language plpgsql as $$
begin
    if p_counts <> 'null' then
        update @.lease set last_report = p_report where id = p_lease and last_report < p_report;
        if found then
            perform @._add_tally(p_lease, p_writer, p_counts);
        end if;
    end if;
end
$$;

-- Renews a lease, and returns a model.Heartbeat as JSON. It never inserts a lease,
-- because a pool that was taken for dead must find out.
--
-- The heartbeat also carries reports in both directions. Those use other tables, and
-- a lock on one of them must not cost a healthy pool its lease. So they get a moment
-- to succeed, and are otherwise left for the next heartbeat.
create or replace function @._heartbeat(
    p_lease bigint, p_version integer, p_report bigint, p_tally jsonb, p_waiting_kinds text[], p_max_conns integer
) returns json
language plpgsql @pinned_plans set lock_timeout = 0 as $$
begin
    update @.lease set expires_at = clock_timestamp() + duration, suspected_at = null where id = p_lease and not revoked;
    if not found then
        return '{}';
    end if;
    begin
        perform set_config('lock_timeout', '20ms', true);
        perform @._report_tally(p_lease, p_lease, p_report, p_tally);
        if p_waiting_kinds is not null then
            insert into @.connection_shortage (lease_id, until, max_conns, kinds)
            values (p_lease, clock_timestamp() + interval '3 seconds', p_max_conns, p_waiting_kinds)
            on conflict (lease_id) do update set until = excluded.until;
        end if;
        return json_build_object('alive', true, 'reported', true, 'left_behind', @._has_left_behind(p_version),
            'cancelled', array(select id from @.running where cancel_requested and lease_id = p_lease order by lease_id));
    exception when lock_not_available then
        return '{"alive": true}';
    end;
end
$$;

-- Locks those of a lease's running jobs, and their keys, that nobody else has locked.
create or replace function @._try_lock_running(p_ids bigint[], p_lease bigint) returns bigint[]
language plpgsql as $$
begin
    return @._try_lock_keys(array(select id from @.running where id = any(p_ids) and lease_id + 0 = p_lease for update skip locked));
end
$$;

-- Gives back the jobs that run under a live pool's lease but that the pool does not
-- hold. That happens when a claim's reply is lost, or a failover loses an outcome.
-- It waits for claims that are in flight, and the new epoch refuses any that is yet to
-- arrive. Returns whether nothing is left to give back.
create or replace function @._reconcile(p_lease bigint, p_epoch integer, p_ids bigint[], p_tokens bigint[]) returns boolean
language plpgsql @pinned_plans set lock_timeout = '1s' as $$
declare
    v_unheld bigint[];
    v_locked bigint[];
begin
    begin
        perform pg_advisory_xact_lock(@._owner_lock(p_lease));
    exception when lock_not_available then
        perform @._terminate_holders(array[p_lease], p_spare_busy => true); -- the pool's own recorder may only be slow
        perform pg_advisory_xact_lock(@._owner_lock(p_lease));
    end;
    if not exists (select from @.lease where id = p_lease and epoch < p_epoch) then
        return true;
    end if;
    v_unheld := array(
        select id from @.running
        where lease_id = p_lease and (id, token) not in (select * from unnest(p_ids, p_tokens))
        order by id);
    perform @._wait_for_key(v_unheld, '500ms');
    v_locked := @._try_lock_running(v_unheld, p_lease);
    perform @._end_all(v_locked, 'release', null);
    -- This comes last, because the heartbeat waits for whoever has the lease's row locked.
    update @.lease set epoch = p_epoch where id = p_lease;
    return cardinality(v_locked) = cardinality(v_unheld);
end
$$;

-- Ends a lease in good order. p_holds_nothing says that the pool knows of no job that
-- is still under it, which saves the search. What cannot be given back now is rescued.
-- p_report and p_tally are as in the last heartbeat, if that got no answer. p_last_tally is the counts since.
create or replace function @._leave(p_lease bigint, p_holds_nothing boolean, p_report bigint, p_tally jsonb, p_last_tally jsonb)
returns void
language plpgsql @pinned_plans set lock_timeout = '1s' as $$
begin
    -- With the lease's id as the writer, every pull would add a row.
    perform @._report_tally(p_lease, pg_backend_pid(), p_report, p_tally), @._report_tally(p_lease, pg_backend_pid(), p_report + 1, p_last_tally);
    if not p_holds_nothing then
        p_holds_nothing := @._reconcile(p_lease, 2147483647, '{}', '{}');
    end if;
    if not p_holds_nothing then
        update @.lease set revoked = true where id = p_lease;
    elsif exists (select from @.lease where id = p_lease and not revoked for update) then
        perform @._delete_lease(p_lease);
    end if;
end
$$;

-- Ends the attempts of workers that were lost. The caller has locked the jobs and their keys.
--
-- A job is retried at once after its first crash. After later ones it waits a random time, so
-- that a job that kills its process stops taking the same others with it.
create or replace function @._record_crashes(p_ids bigint[], p_reason text) returns void
language plpgsql as $$
begin
    perform @._apply_outcomes(array_agg(id), array_agg('crash'::text),
        array_agg(case when crashes > 0 then (2 ^ least(crashes, 8) * random() * 1e6)::bigint end),
        array_agg(jsonb_strip_nulls(jsonb_build_object('message', p_reason, 'max_batch', case when crashes > 0 then 1 end))::text), null)
    from unnest(p_ids) j(id) left join lateral (select crashes from @.job_detail where id = j.id limit 1) d on true
    having count(*) > 0;
end
$$;

-- Takes back the jobs of dead pools, and returns how many.
--
-- After an outage every lease has expired, though the pools are alive. So a lease is
-- revoked only once it has expired and has also been suspected for a quarter of its
-- length, which gives the living time to report. Suspicion starts before expiry, so
-- it does not delay the jobs of a pool that has really died.
create or replace function @._rescue() returns integer
language plpgsql as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_lease  bigint;
    v_quiet  boolean;
    v_jobs   bigint[];
    v_owners bigint[];
    v_locked bigint[];
    v_total  integer := 0;
begin
    update @.lease
    set suspected_at = coalesce(suspected_at, v_now), revoked = suspected_at is not null
    where ctid = any(array(
        select ctid from @.lease
        where not revoked and case when suspected_at is null then expires_at - duration / 3 < v_now
                                   else greatest(expires_at, suspected_at + duration / 4) < v_now end
        for update skip locked));

    for v_lease in select id from @.lease where revoked for update skip locked loop
        -- A claim that is still in flight may add jobs, so the lease stays until none is.
        v_quiet := pg_try_advisory_xact_lock(@._owner_lock(v_lease));
        select array_agg(id), array_agg(id # token) into v_jobs, v_owners
        from (select id, token from @.running where lease_id = v_lease order by id) j;
        perform @._terminate_holders(v_owners || v_lease);

        v_locked := @._try_lock_running(v_jobs, v_lease);
        perform @._record_crashes(v_locked, 'the process running this attempt died or lost its lease');
        v_total := v_total + cardinality(v_locked);
        if v_quiet and cardinality(v_locked) = coalesce(cardinality(v_jobs), 0) then
            perform @._delete_lease(v_lease);
        end if;
    end loop;
    return v_total;
end
$$;
