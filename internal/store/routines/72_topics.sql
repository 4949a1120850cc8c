-- Topics. Publishing an event inserts an ordinary job for each subscription to its kind.
-- That job's kind is the event's kind, a slash, and the subscription's name. Each
-- subscription therefore has its own claims, retries, keys and history at no extra cost.

-- Stores a subscription. p_options are the fields of a model.Spec that it overrides.
create or replace function @._subscribe(p_kind text, p_name text, p_options jsonb) returns void
language sql as $$
    insert into @.subscription as s (kind, name, options, created_at) values (p_kind, p_name, p_options, now())
    on conflict (kind, name) do update set options = excluded.options where s.options <> excluded.options
$$;

-- Inserts a job for each subscription, in the order of their names. p_spec is the publisher's
-- model.Spec. The subscriptions are read once, so each gets the event whole or not at all.
-- The results are those of _insert_jobs.
create or replace function @._publish(
    p_spec jsonb, p_payload text, p_metadata jsonb, p_inserters bigint[],
    out ids bigint[], out duplicate_of bigint[], out problem text
) language plpgsql as $$
declare
    v_specs jsonb[];
begin
    if not @._has_table_rights() then
        select * into ids, duplicate_of, problem from @._publish_as_owner(p_spec, p_payload, p_metadata, p_inserters);
        return;
    end if;
    select array_agg(spec || jsonb_strip_nulls(jsonb_build_object(
               'kind', kind || '/' || name,
               'key', encode(sha256(decode(spec->>'key', 'base64') || convert_to(name, 'UTF8')), 'base64'))) order by name)
    into v_specs
    from @.subscription, lateral (select p_spec || options as spec) merged where kind = p_spec->>'kind';
    if v_specs is null then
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
    max_wait interval default null, tags text[] default null
) returns bigint[]
language sql as $$
    select array(select coalesce(twin, id) from unnest(ids, duplicate_of) j(id, twin))
    from @._publish(
        @._checked_spec('publish', kind, payload, 'default', priority, delay, run_at, max_attempts, expires, metadata,
                        group_name, unique_key, unique_for, debounce, max_wait, tags, null, null, null),
        payload, metadata, null)
$$;

create or replace function @.publish(
    kind text, payload json, priority integer default 0, delay interval default null, run_at timestamptz default null,
    max_attempts integer default 25, expires interval default null, metadata jsonb default null, group_name text default null,
    unique_key text default null, unique_for interval default null, debounce interval default null,
    max_wait interval default null, tags text[] default null
) returns bigint[]
language sql as $$
    select @.publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags)
$$;

create or replace function @.publish(
    kind text, payload jsonb, priority integer default 0, delay interval default null, run_at timestamptz default null,
    max_attempts integer default 25, expires interval default null, metadata jsonb default null, group_name text default null,
    unique_key text default null, unique_for interval default null, debounce interval default null,
    max_wait interval default null, tags text[] default null
) returns bigint[]
language sql as $$
    select @.publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags)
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
language sql stable as $$
    select coalesce(json_agg(json_build_object('kind', kind, 'name', name, 'job_kind', kind || '/' || name,
        'queue', options->'queue', 'created_at', @._utc(created_at)) order by kind, name), '[]')
    from @.subscription
$$;
