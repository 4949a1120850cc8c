-- Topics. Publishing an event inserts an ordinary job for each subscription to its kind.
-- That job's kind is the event's kind, a slash, and the subscription's name. Each
-- subscription therefore has its own claims, retries, keys and history at no extra cost.

-- Stores a subscription. p_options are the fields of a model.Spec that it overrides. Every start
-- of a pool and every pull calls this, so it neither writes nor locks unless something has changed.
create or replace function @._subscribe(p_kind text, p_name text, p_options jsonb) returns void
language sql as $$
    insert into @.subscription (kind, name, options, created_at)
    select p_kind, p_name, p_options, now()
    where not exists (select from @.subscription where kind = p_kind and name = p_name and options = p_options)
    on conflict (kind, name) do update set options = excluded.options
$$;

-- The model.Spec of a subscription's job, given the publisher's. An option of the subscription
-- replaces the publisher's option of the same sort, except that tags add up.
create or replace function @._subscriber_spec(p_spec jsonb, p_name text, p_options jsonb) returns jsonb
language plpgsql stable as $$
begin
    -- Debounce replaces only a twin's payload, so it would drop the event's dependencies.
    if p_options->>'mode' = 'debounce' and p_spec ?| '{after,after_end,before}' then
        p_options := p_options - '{mode,key,max_wait}'::text[];
    end if;
    if p_options ? 'mode' then
        p_spec := p_spec - case p_spec->>'mode' when 'debounce' then '{max_wait,delay,run_at}' else '{period}' end::text[];
    end if;
    if p_options ? 'delay' then
        p_spec := p_spec - 'run_at';
    end if;
    if p_options ? 'tags' and p_spec ? 'tags' then
        p_options := jsonb_set(p_options, '{tags}', (p_spec->'tags') || (p_options->'tags'));
    end if;
    p_spec := p_spec || p_options || jsonb_build_object('kind', p_spec->>'kind' || '/' || p_name);
    if p_spec ? 'key' then -- each subscription has keys of its own
        p_spec := p_spec || jsonb_build_object('key', encode(sha256(decode(p_spec->>'key', 'base64') || convert_to(p_name, 'UTF8')), 'base64'));
    end if;
    return p_spec;
end
$$;

-- Inserts a job for each subscription, in the order of their names. p_spec is the publisher's
-- model.Spec. The subscriptions are read once, so each gets the event whole or not at all.
-- The results are those of _insert_jobs.
create or replace function @._publish(
    p_spec jsonb, p_payload text, p_metadata jsonb, p_inserters bigint[],
    out ids bigint[], out duplicate_of bigint[], out problem text
) language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    v_specs jsonb[];
begin
    if not @._has_table_rights() then
        select * into ids, duplicate_of, problem from @._publish_as_owner(p_spec, p_payload, p_metadata, p_inserters);
        return;
    end if;
    v_specs := array(select @._subscriber_spec(p_spec, name, options) from @.subscription where kind = p_spec->>'kind' order by name);
    if v_specs = '{}' then
        ids := '{}';
        return;
    end if;
    select * into ids, duplicate_of, problem from @._insert_specs(v_specs, array[p_payload], array[p_metadata], p_inserters);
end
$$;

-- Publishes an event, and returns the ids of its jobs: one for each subscription. The
-- arguments are those of insert, but for the queue, which each subscription chooses.
create or replace function @.publish(
    kind text, payload text, priority integer default 0, delay interval default null, run_at timestamptz default null,
    max_attempts integer default 25, expires interval default null, metadata jsonb default null, group_name text default null,
    unique_key text default null, unique_for interval default null, debounce interval default null,
    max_wait interval default null, tags text[] default null, after bigint[] default null, after_end bigint[] default null,
    before bigint default null
) returns bigint[]
language plpgsql as $$
declare
    v_published record := @._publish(
        @._checked_spec('publish', kind, payload, 'default', priority, delay, run_at, max_attempts, expires, metadata,
                        group_name, unique_key, unique_for, debounce, max_wait, tags, after, after_end, before),
        payload, metadata, null);
begin
    perform @._raise_problem('publish', v_published.problem);
    return array(select coalesce(duplicate_of, id) from unnest(v_published.ids, v_published.duplicate_of) j(id, duplicate_of));
end
$$;

create or replace function @.publish(
    kind text, payload json, priority integer default 0, delay interval default null, run_at timestamptz default null,
    max_attempts integer default 25, expires interval default null, metadata jsonb default null, group_name text default null,
    unique_key text default null, unique_for interval default null, debounce interval default null,
    max_wait interval default null, tags text[] default null, after bigint[] default null, after_end bigint[] default null,
    before bigint default null
) returns bigint[]
language sql as $$
    select @.publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;

create or replace function @.publish(
    kind text, payload jsonb, priority integer default 0, delay interval default null, run_at timestamptz default null,
    max_attempts integer default 25, expires interval default null, metadata jsonb default null, group_name text default null,
    unique_key text default null, unique_for interval default null, debounce interval default null,
    max_wait interval default null, tags text[] default null, after bigint[] default null, after_end bigint[] default null,
    before bigint default null
) returns bigint[]
language sql as $$
    select @.publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;

-- Creates or changes a subscription, and returns the kind of its jobs. An option that
-- is null is left to the publisher.
create or replace function @.subscribe(
    kind text, name text, queue text default 'default', priority integer default null, max_attempts integer default null
) returns text
language plpgsql as $$
begin
    if coalesce(kind, '') = '' or coalesce(name, '') = '' or strpos(name, '/') > 0 then
        raise invalid_parameter_value using message = 'queue: subscribe: kind and name must not be empty, and name must have no slash';
    elsif octet_length(kind || name) > 127 then
        raise invalid_parameter_value using message = 'queue: subscribe: kind and name must be at most 127 bytes together';
    end if;
    perform @._checked_spec('subscribe', kind || '/' || name, '{}', queue, coalesce(priority, 0), null, null,
        coalesce(max_attempts, 25), null, null, null, null, null, null, null, null, null, null, null);
    perform @._subscribe(kind, name, jsonb_strip_nulls(jsonb_build_object('queue', queue, 'priority', priority, 'max_attempts', max_attempts)));
    return kind || '/' || name;
end
$$;

-- Removes a subscription, and says whether there was one. The jobs that it has stay.
create or replace function @.unsubscribe(kind text, name text) returns boolean
language sql as $$
    with gone as (delete from @.subscription s where s.kind = unsubscribe.kind and s.name = unsubscribe.name returning 1)
    select exists (select from gone)
$$;

-- Every subscription, as a JSON array of queue.SubscriptionInfo.
create or replace function @._list_subscriptions() returns json
language plpgsql stable set jit = off as $$
begin
    return (
        select coalesce(json_agg(json_build_object('kind', s.kind, 'name', name, 'job_kind', s.kind || '/' || name,
            'queue', options->'queue', 'created_at', @._utc(created_at), 'backlog', w.jobs) order by s.kind, name), '[]')
        from @.subscription s
        left join (select kind, sum(jobs) as jobs from @._count_waiting() group by 1) w on w.kind = s.kind || '/' || name);
end
$$;
