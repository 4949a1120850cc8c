-- Pauses, limits and the alert. They live in rows, so a lost notification loses nothing.

create or replace function @._set_paused(p_queue text, p_paused boolean) returns void
language sql as $$
    insert into @.queue_setting (name, paused) values (p_queue, p_paused) on conflict (name) do update set paused = excluded.paused;
    select @._wake_all();
$$;

-- A rate as a model.Rate, or null if there is none. Storing the longest time.Duration rounds it up.
create or replace function @._rate_json(p_jobs integer, p_per interval) returns jsonb
language sql immutable as $$
    select case when p_jobs is not null then jsonb_build_object('jobs', p_jobs, 'per', least(extract(epoch from p_per) * 1e9, 9223372036854775807)::bigint) end
$$;

-- A queue's limits as a model.Limits. It leaves out those that are not set, as Go does.
create or replace function @._get_limits(p_queue text) returns jsonb
language sql stable as $$
    select coalesce((
        select jsonb_strip_nulls(jsonb_build_object(
            'concurrency', concurrency, 'group_concurrency', group_concurrency, 'ordered', nullif(ordered, false),
            'rate', @._rate_json(rate, rate_per), 'group_rate', @._rate_json(group_rate, group_rate_per)))
        from @.queue_setting where name = p_queue), '{}')
$$;

-- The groups of a queue that have limits of their own, or only p_group, as an object of model.GroupLimits.
create or replace function @._get_group_limits(p_queue text, p_group text) returns jsonb
language sql stable as $$
    select coalesce(jsonb_object_agg(grp, jsonb_strip_nulls(jsonb_build_object(
        'concurrency', concurrency, 'rate', @._rate_json(rate, rate_per), 'weight', weight))), '{}')
    from @.group_setting where queue = p_queue and grp = coalesce(p_group, grp)
$$;

-- Locks a queue's settings against other changes. Claims only read them, and so never wait.
create or replace function @._lock_setting(p_queue text) returns void
language sql as $$
    insert into @.queue_setting (name) values (p_queue) on conflict (name) do update set name = excluded.name where false
$$;

-- Replaces a queue's limits, unless p_expected is given and they are no longer that. Claims notice
-- the new revision, and unpark what was parked under the old one.
create or replace function @._set_limits(p_queue text, p_limits jsonb, p_expected jsonb) returns boolean
language plpgsql as $$
declare
    v_old jsonb;
begin
    perform @._lock_setting(p_queue);
    v_old := @._get_limits(p_queue);
    if v_old <> p_expected then
        return false;
    end if;
    update @.queue_setting
    set concurrency = (p_limits->>'concurrency')::integer, group_concurrency = (p_limits->>'group_concurrency')::integer,
        rate = (p_limits#>>'{rate,jobs}')::integer, rate_per = @._micros((p_limits#>>'{rate,per}')::bigint / 1000),
        group_rate = (p_limits#>>'{group_rate,jobs}')::integer, group_rate_per = @._micros((p_limits#>>'{group_rate,per}')::bigint / 1000),
        ordered = p_limits ? 'ordered', revision = revision + 1,
        stale = stale or ordered and not p_limits ? 'ordered'
                or group_rate is not null and v_old->'group_rate' is distinct from p_limits->'group_rate'
    where name = p_queue;
    perform @._wake_all();
    return true;
end
$$;

-- _set_limits for one group. Limits that are all unset remove its row.
create or replace function @._set_group_limits(p_queue text, p_group text, p_limits jsonb, p_expected jsonb) returns boolean
language plpgsql as $$
declare
    v_old jsonb;
begin
    perform @._lock_setting(p_queue);
    v_old := coalesce(@._get_group_limits(p_queue, p_group)->p_group, '{}');
    if v_old <> p_expected then
        return false;
    end if;
    delete from @.group_setting where queue = p_queue and grp = p_group;
    insert into @.group_setting (queue, grp, concurrency, rate, rate_per, weight)
    select p_queue, p_group, (p_limits->>'concurrency')::integer, (p_limits#>>'{rate,jobs}')::integer,
           @._micros((p_limits#>>'{rate,per}')::bigint / 1000), (p_limits->>'weight')::integer
    where p_limits <> '{}';
    update @.queue_setting
    set has_group_settings = exists (select from @.group_setting where queue = p_queue), revision = revision + 1,
        stale = stale or (v_old ? 'rate' or group_rate is not null) and v_old->'rate' is distinct from p_limits->'rate'
    where name = p_queue;
    perform @._wake_all();
    return true;
end
$$;

-- Stores the job to insert when another fails for good. A null spec turns alerts off.
create or replace function @._set_alert(p_spec jsonb, p_payload text) returns void
language sql as $$
    delete from @.alert where p_spec is null;
    insert into @.alert (spec, payload) select p_spec, p_payload where p_spec is not null
    on conflict (one) do update set spec = excluded.spec, payload = excluded.payload;
$$;
