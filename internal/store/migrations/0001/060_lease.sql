-- Renews a lease, and returns the ids of its jobs that someone has cancelled,
-- or null if the lease is gone. It never inserts: a pool taken for dead must
-- find out.
create function {{.Schema}}.heartbeat(p_lease bigint, p_queues text[], p_completed bigint[], p_errored bigint[])
returns bigint[]
language plpgsql {{.Pinned}} set lock_timeout = 0 as $$
begin
    update {{.Schema}}.lease set expires_at = clock_timestamp() + duration, suspected_at = null
    where id = p_lease and not revoked;
    if not found then
        return null;
    end if;
    perform {{.Schema}}.add_tally(p_lease, p_queues, p_completed, p_errored);
    return array(select id from {{.Schema}}.job where state = 'running' and cancel_requested and lease_id = p_lease
                 order by state, id);
end
$$;

create function {{.Schema}}.add_tally(p_writer bigint, p_queues text[], p_completed bigint[], p_errored bigint[])
returns void
language sql as $$
    insert into {{.Schema}}.tally as t
    select date_trunc('minute', now(), 'UTC'), name, p_writer, completed, errored
    from unnest(p_queues, p_completed, p_errored) n(name, completed, errored)
    on conflict (minute, queue, writer) do update
    set completed = t.completed + excluded.completed, errored = t.errored + excluded.errored
$$;

-- Ends the backends that hold any of these advisory locks: transactions of a
-- client that is frozen or cut off. A role may end its own backends; those of
-- another role are left to their idle timeouts.
create function {{.Schema}}.evict(p_tags bigint[], p_spare_busy boolean default false) returns void
language plpgsql as $$
declare
    v_pid integer;
begin
    for v_pid in
        select pid from pg_locks l
        where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock' and pid <> pg_backend_pid()
          and (classid::bigint << 32 | objid::bigint) = any(p_tags)
          and (not p_spare_busy or (select wait_event_type = 'Client' from pg_stat_get_activity(l.pid)))
    loop
        begin
            perform pg_terminate_backend(v_pid);
        exception when insufficient_privilege then
            null;
        end;
    end loop;
end
$$;

-- Gives back the jobs that the table says a live pool runs and the pool does
-- not hold: a claim whose reply was lost, or an outcome lost in a failover. It
-- waits out claims in flight, and the new epoch refuses any that is yet to
-- arrive. Returns whether nothing is left to give back.
create function {{.Schema}}.reconcile(p_lease bigint, p_epoch integer, p_ids bigint[], p_tokens bigint[]) returns boolean
language plpgsql {{.Pinned}} set lock_timeout = '1s' as $$
declare
    v_stray  bigint[];
    v_locked bigint[];
begin
    begin
        perform pg_advisory_xact_lock(p_lease);
    exception when lock_not_available then
        -- The pool's own recorder may only be slow.
        perform {{.Schema}}.evict(array[p_lease], p_spare_busy => true);
        perform pg_advisory_xact_lock(p_lease);
    end;
    update {{.Schema}}.lease set epoch = p_epoch where id = p_lease and epoch < p_epoch;
    if not found then
        return true;
    end if;
    v_stray := array(
        select id from {{.Schema}}.job
        where state = 'running' and lease_id = p_lease
          and (id, token) not in (select * from unnest(p_ids, p_tokens))
        order by queue, seq);
    v_locked := array(select id from {{.Schema}}.job where id = any(v_stray) and lease_id = p_lease for update skip locked);
    perform {{.Schema}}.settle_all(v_locked, 'release', null);
    return cardinality(v_locked) = cardinality(v_stray);
end
$$;

-- Ends a lease in good order. p_settled says that the pool knows it holds no
-- job, which saves the search. What cannot be given back now is left to rescue.
create function {{.Schema}}.leave(p_lease bigint, p_settled boolean, p_queues text[], p_completed bigint[], p_errored bigint[])
returns void
language plpgsql {{.Pinned}} set lock_timeout = '1s' as $$
begin
    -- Under the lease's id, every pull would add a row.
    perform {{.Schema}}.add_tally(pg_backend_pid(), p_queues, p_completed, p_errored);
    if not p_settled then
        p_settled := {{.Schema}}.reconcile(p_lease, 2147483647, '{}', '{}');
    end if;
    if p_settled then
        delete from {{.Schema}}.lease where id = p_lease and not revoked;
    else
        update {{.Schema}}.lease set revoked = true where id = p_lease;
    end if;
end
$$;

-- Takes back the jobs of dead pools, and returns how many. A lease is revoked
-- once it has expired and has been under suspicion for a quarter of its length.
-- Suspicion starts that long before expiry, so it costs a dead pool's jobs no
-- time; but after an outage, when every lease has expired, it lets the living
-- report first.
create function {{.Schema}}.rescue() returns integer
language plpgsql as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_lease  bigint;
    v_quiet  boolean;
    v_all    bigint[];
    v_tags   bigint[];
    v_count  integer;
    v_total  integer := 0;
begin
    update {{.Schema}}.lease
    set suspected_at = coalesce(suspected_at, v_now), revoked = suspected_at is not null
    where ctid = any(array(
        select ctid from {{.Schema}}.lease
        where not revoked and case when suspected_at is null then expires_at - duration / 3 < v_now
                                   else greatest(expires_at, suspected_at + duration / 4) < v_now end
        for update skip locked));

    for v_lease in select id from {{.Schema}}.lease where revoked for update skip locked loop
        -- A claim still in flight may add jobs, so the row stays until none is.
        v_quiet := pg_try_advisory_xact_lock(v_lease);
        select array_agg(id), array_agg(id # token) into v_all, v_tags
        from (select id, token from {{.Schema}}.job where state = 'running' and lease_id = v_lease order by queue, seq) j;
        perform {{.Schema}}.evict(v_tags || v_lease);

        -- A first crash is retried at once. Later ones scatter, so that a job
        -- that kills its process stops taking the same neighbours with it.
        select count(*), {{.Schema}}.settle(array_agg(id), array_agg('crash'::text),
            array_agg(case when crashes > 0 then (2 ^ least(crashes, 8) * random() * 1e6)::bigint end),
            array_agg('{"message": "the process running this attempt died or lost its lease"}'::text), null, null)
        into v_count
        from (select id, crashes from {{.Schema}}.job where id = any(v_all) and lease_id = v_lease for update skip locked) j;

        v_total := v_total + v_count;
        if v_quiet and v_count = coalesce(cardinality(v_all), 0) then
            delete from {{.Schema}}.lease where id = v_lease;
        end if;
    end loop;
    return v_total;
end
$$;
