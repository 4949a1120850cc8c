-- Schedules. One that a Config declares belongs to the lease of a pool; one that was
-- set at run time has no lease.

-- Whether a schedule with this lease fires. An expired lease declares nothing.
create or replace function @._schedule_is_active(p_lease bigint) returns boolean
language sql stable as $$
    select p_lease is null or exists (select from @.lease where id = p_lease and not revoked and expires_at > statement_timestamp())
$$;

-- Says which of its declared schedules a pool should take over, which schedules it
-- should fire, and when the next one is due.
--
-- The youngest pool that declares a name owns it, so in a rolling deploy the new
-- definition wins at once. Only pools that declare a name fire it, so a removed schedule
-- stops with the last pool that has it. Its row stays for 30 days, because removal looks
-- just like downtime.
create or replace function @._review_schedules(p_lease bigint, p_declared text[], p_now timestamptz) returns json
language plpgsql as $$
declare
    v_adopt text[] := array(
        select n from unnest(p_declared) n
        where not exists (
            select from @.schedule s, @.lease owner, @.lease me
            where s.name = n and owner.id = s.lease_id and not owner.revoked and me.id = p_lease
              and (owner.started_at, owner.id) >= (me.started_at, me.id)));
begin
    delete from @.schedule where ctid = any(array(
        select ctid from @.schedule
        where next_at < p_now - interval '30 days' and name <> all(p_declared) and not @._schedule_is_active(lease_id)
        order by next_at limit 100 for update skip locked));

    return json_build_object(
        'adopt', v_adopt,
        'due', array(
            select json_build_object('name', name, 'cron', cron, 'location', location, 'catch_up', catch_up,
                'next_at', @._utc(next_at), 'revision', revision, 'spec', json_build_object('queue', spec->'queue'))
            from @.schedule
            where next_at <= p_now and name <> all(v_adopt)
              and (lease_id is null or name = any(p_declared) and @._schedule_is_active(lease_id))
            order by next_at limit 1000),
        'next', (select @._utc(next_at) from @.schedule where next_at > p_now order by next_at limit 1));
end
$$;

-- Stores a schedule for the pool p_lease or, if that is null, from run time. The next
-- tick is kept unless the timing changed. It returns false, and changes nothing, when a
-- run-time caller meets a schedule that a live pool declares.
create or replace function @._set_schedule(
    p_name text, p_cron text, p_location text, p_catch_up integer, p_spec jsonb, p_payload text,
    p_next timestamptz, p_lease bigint
) returns boolean
language plpgsql @pinned_plans as $$
begin
    if p_lease is not null then
        perform set_config('lock_timeout', '100ms', true);
    end if;
    insert into @.schedule as s (name, cron, location, catch_up, spec, payload, next_at, lease_id)
    values (p_name, p_cron, p_location, p_catch_up, p_spec, p_payload, p_next, p_lease)
    on conflict (name) do update
    set next_at = case when (s.cron, s.location) = (p_cron, p_location) then s.next_at else p_next end,
        cron = p_cron, location = p_location, catch_up = p_catch_up, spec = p_spec, payload = p_payload,
        lease_id = p_lease, revision = s.revision + 1
    where p_lease is not null or s.lease_id is null or not @._schedule_is_active(s.lease_id);
    return found;
end
$$;

-- Inserts a job for each tick and moves the schedule on, if it is still as the caller
-- saw it. That comparison is what makes a tick fire only once.
create or replace function @._fire_schedule(p_name text, p_revision bigint, p_seen timestamptz, p_ticks timestamptz[], p_next timestamptz)
returns boolean
language plpgsql @pinned_plans set lock_timeout = '100ms' as $$
declare
    s @.schedule;
begin
    select * into s from @.schedule
    where name = p_name and revision = p_revision and next_at = p_seen
    order by name for update skip locked;
    if not found then
        return false;
    end if;
    -- If the job has a key, those of later ticks would be duplicates of the first.
    if cardinality(p_ticks) > 0 then
        select coalesce(duplicate_of[cardinality(ids)], ids[cardinality(ids)]) into s.last_job_id
        from @._insert_specs(array[s.spec], array[s.payload], null, null, p_name, case when s.spec ? 'key' then p_ticks[:1] else p_ticks end);
    end if;
    update @.schedule set next_at = p_next, last_at = coalesce(p_ticks[cardinality(p_ticks)], last_at), last_job_id = s.last_job_id
    where name = p_name;
    return true;
end
$$;

-- Deletes a schedule unless a live pool declares it.
create or replace function @._delete_schedule(p_name text, out deleted boolean, out existed boolean)
language plpgsql as $$
begin
    delete from @.schedule where name = p_name and (lease_id is null or not @._schedule_is_active(lease_id));
    deleted := found;
    existed := deleted or exists (select from @.schedule where name = p_name and lease_id is not null);
end
$$;

-- Every schedule, as a JSON array of queue.ScheduleInfo.
create or replace function @._list_schedules() returns json
language sql stable as $$
    select coalesce(json_agg(json_build_object(
        'name', name, 'cron', cron, 'location', location, 'catch_up', catch_up, 'kind', spec->'kind', 'queue', spec->'queue',
        'next_tick', @._utc(next_at), 'last_tick', @._utc(last_at),
        'last_job_id', last_job_id, 'last_job_state', (select state from @._job_state where id = last_job_id limit 1),
        'declared', lease_id is not null, 'active', @._schedule_is_active(lease_id)) order by name), '[]')
    from @.schedule
$$;

-- Inserts a schedule's job now, beside its ticks. Returns a model.Inserted, or null if there is no such schedule.
create or replace function @._run_schedule(p_name text) returns json
language plpgsql as $$
declare
    s @.schedule;
    j record;
begin
    select * into s from @.schedule where name = p_name for update;
    if not found then
        return null;
    end if;
    j := @._insert_specs(array[s.spec], array[s.payload], null, null, p_name, array[clock_timestamp()]);
    s.last_job_id := coalesce(j.duplicate_of[1], j.ids[1]);
    update @.schedule set last_job_id = s.last_job_id where name = p_name;
    return json_build_object('ID', s.last_job_id, 'Duplicate', j.duplicate_of[1] is not null);
end
$$;
