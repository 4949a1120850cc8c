-- The way in. Go, SQL, schedules and alerts all insert through _insert_jobs.

-- Job i's element of an array that has either one element for each job, or one for all.
create or replace function @._nth(p_values anyarray, i integer) returns anyelement
language sql immutable as $$
    select p_values[least(i, cardinality(p_values))]
$$;

-- Inserts one job for each payload. Every other array has an element for each job,
-- or a single one that they share. '', 0 and the year 1 stand for "none", since Go's
-- slices hold no nulls. The callers have checked the values, and no key comes twice.
--
-- ids has each job's id, in ascending order unless p_ids gave them. duplicate_of is
-- null if no job has a key. Otherwise it has, for each job that was not inserted, the
-- id of the job that holds its key.
create or replace function @._insert_jobs(
    p_payloads text[], p_kinds text[], p_queues text[], p_groups text[], p_priorities bigint[], p_max_attempts bigint[],
    p_run_at timestamptz[], p_delays bigint[], p_lifetimes bigint[], p_metadata jsonb[],
    p_keys text[] default null,      -- in base64
    p_key_modes text[] default null, -- unique, window or debounce
    p_key_periods bigint[] default null, -- how long a window lasts, or the MaxWait of a debounced job
    p_inserters bigint[] default null, -- the running jobs whose handler is calling
    p_ids bigint[] default null, p_schedule text default null, p_ticks timestamptz[] default null,
    out ids bigint[], out duplicate_of bigint[]
) language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    v_now        timestamptz := clock_timestamp();
    v_count      integer := cardinality(p_payloads);
    v_run_at     timestamptz[];
    v_expires_at timestamptz[];
    v_keys       record;
begin
    ids := p_ids;
    if ids is null then
        ids := array(select @._next_job_id() from generate_series(1, v_count));
    end if;
    for i in 1 .. greatest(cardinality(p_run_at), cardinality(p_delays), cardinality(p_lifetimes)) loop
        v_run_at[i] := coalesce(nullif(@._nth(p_run_at, i), '0001-01-01Z'), v_now + @._micros(@._nth(p_delays, i)));
        v_expires_at[i] := v_now + @._micros(nullif(@._nth(p_lifetimes, i), 0));
    end loop;
    if p_keys is not null then
        v_keys := @._take_keys(ids, p_keys, p_key_modes, p_key_periods, p_inserters, v_now);
        duplicate_of := v_keys.duplicate_of;
    end if;

    with new as not materialized (
        select i, ids[i] as id, @._nth(p_queues, i) as queue, @._nth(p_kinds, i) as kind, nullif(@._nth(p_groups, i), '') as grp,
               @._nth(p_priorities, i) as priority, @._nth(v_run_at, i) as run_at, @._nth(v_expires_at, i) as expires_at,
               @._nth(p_metadata, i) as metadata, coalesce(@._nth(p_key_modes, i), '') as key_mode
        from generate_series(1, v_count) i where duplicate_of[i] is null
    ), stored as (
        insert into @.job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata,
                           schedule, tick, debounced, unique_key)
        select id, v_now, expires_at, @._nth(p_max_attempts, i), priority, queue, kind, grp, p_payloads[i], metadata,
               p_schedule, p_ticks[i], key_mode = 'debounce',
               case when key_mode in ('unique', 'debounce') then decode(@._nth(p_keys, i), 'base64') end
        from new
    )
    insert into @.waiting (id, run_at, expires_at, parked_until, bytes, priority, has_key, queue, kind, grp)
    select id, run_at, expires_at, @._parked_until(grp, run_at),
           octet_length(p_payloads[i]) + coalesce(pg_column_size(metadata), 0),
           priority, key_mode in ('unique', 'debounce'), queue, kind, grp
    from new;

    if p_keys is not null then
        if v_keys.successors is not null then
            perform @._block_jobs(v_keys.successors);
        end if;
        if 'debounce' = any(p_key_modes) then
            perform @._debounce(duplicate_of, p_keys, p_key_modes, p_key_periods, p_payloads, p_metadata, v_run_at, v_expires_at, v_now);
        end if;
        if array_position(duplicate_of, null) is null then
            return; -- every job was a duplicate
        end if;
    end if;
    perform @._wake(queue) from unnest(p_queues) queue group by queue;
end
$$;

-- _insert_jobs for one job that has no key. That is by far the commonest insert, and
-- without arrays to unpack it costs the caller's transaction noticeably less.
create or replace function @._insert_job(
    p_payload text, p_kind text, p_queue text, p_group text, p_priority bigint, p_max_attempts bigint,
    p_run_at timestamptz, p_delay bigint, p_lifetime bigint, p_metadata jsonb
) returns bigint
language plpgsql as $$
declare
    v_id         bigint := @._next_job_id();
    v_now        timestamptz := clock_timestamp();
    v_run_at     timestamptz := coalesce(p_run_at, v_now + @._micros(p_delay));
    v_expires_at timestamptz := v_now + @._micros(nullif(p_lifetime, 0));
    v_group      text := nullif(p_group, '');
    v_woken      boolean := @._wake(p_queue);
begin
    insert into @.job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata)
    values (v_id, v_now, v_expires_at, p_max_attempts, p_priority, p_queue, p_kind, v_group, p_payload, p_metadata);
    insert into @.waiting (id, run_at, expires_at, parked_until, bytes, priority, has_key, queue, kind, grp)
    values (v_id, v_run_at, v_expires_at, @._parked_until(v_group, v_run_at),
            octet_length(p_payload) + coalesce(pg_column_size(p_metadata), 0), p_priority, false, p_queue, p_kind, v_group);
    return v_id;
end
$$;

-- Inserts p_count copies of a stored job, whose options are a model.Spec as JSON.
-- Copies that have a key would be duplicates of the first, so then it inserts only that.
create or replace function @._insert_copies(
    p_spec jsonb, p_payload text, p_count integer, p_metadata jsonb[], p_schedule text, p_ticks timestamptz[]
) returns void
language sql as $$
    select @._insert_jobs(
        array_fill(p_payload, array[case when p_spec ? 'key' then 1 else p_count end]),
        array[p_spec->>'kind'], array[p_spec->>'queue'], array[p_spec->>'group'], array[(p_spec->>'priority')::bigint],
        array[(p_spec->>'max_attempts')::bigint], '{null}', array[coalesce((p_spec->>'delay')::bigint, 0)],
        array[(p_spec->>'expires')::bigint], p_metadata,
        case when p_spec ? 'key' then array[p_spec->>'key'] end, array[p_spec->>'mode'],
        array[(p_spec->>case p_spec->>'mode' when 'debounce' then 'max_wait' else 'period' end)::bigint],
        p_schedule => p_schedule, p_ticks => p_ticks)
    where p_count > 0
$$;

-- Whether JSON is nested deeper than Go will read back. Counting brackets rules out
-- nearly every payload; the rest have their strings removed and their depth measured.
create or replace function @._is_too_deep(p_json text) returns boolean
language plpgsql immutable as $$
declare
    c_limit constant integer := 9000;
begin
    if octet_length(p_json) <= 2 * c_limit or octet_length(p_json) - octet_length(replace(replace(p_json, '[', ''), '{', '')) <= c_limit then
        return false;
    end if;
    return exists (
        select from (
            select sum(case when bracket in ('[', '{') then 1 else -1 end) over (rows unbounded preceding) as depth
            from string_to_table(regexp_replace(
                regexp_replace(p_json, E'\\\\.', '', 'g'), '"[^"]*"|[^][{}"]+', '', 'g'), null) bracket) b
        where depth > c_limit);
end
$$;

-- The way in for other languages and for triggers. It keeps the rules that
-- options.go keeps for Go.
create or replace function @.insert(
    kind text, payload text, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null
) returns bigint
language plpgsql as $$
declare
    v_now      timestamptz := clock_timestamp();
    v_due      timestamptz := coalesce(run_at, v_now + coalesce(delay, debounce, '0'));
    v_lifetime bigint;
    v_mode     text := case when debounce is not null then 'debounce' when unique_for is not null then 'window'
                            when unique_key is not null then 'unique' end;
    v_problem  text := case
        when coalesce(octet_length(kind), 0) not between 1 and 128 then 'kind must be 1 to 128 bytes'
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when octet_length(group_name) > 255 then 'group_name must be at most 255 bytes'
        when payload is null then 'payload must not be null'
        when octet_length(payload) > 16777216 then 'payload must be at most 16 MiB'
        when @._is_too_deep(payload) then 'payload must be nested at most 9000 deep'
        when priority is null or priority not between -4 and 4 then 'priority must be from -4 to 4'
        when coalesce(max_attempts, 0) not between 1 and 1000000 then 'max_attempts must be from 1 to 1000000'
        when num_nonnulls(delay, run_at, debounce) > 1 then 'give only one of delay, run_at and debounce'
        when v_due < '1970-01-01Z' or v_due >= '9999-01-01Z' then 'the job must be due between the years 1970 and 9998'
        when v_now + expires <= greatest(v_due, v_now) then 'the job would expire before it is due'
        when greatest(expires, unique_for, max_wait) > '290 years' then 'expires, unique_for and max_wait must be at most 290 years'
        when v_mode is not null and coalesce(unique_key, '') = '' then 'unique_key must not be empty'
        when num_nonnulls(unique_for, debounce) > 1 then 'give only one of unique_for and debounce'
        when unique_for <= '0' or debounce < '0' then 'unique_for must be positive and debounce not negative'
        when max_wait is not null and (debounce is null or max_wait <= '0' or max_wait < debounce)
            then 'max_wait needs debounce, and must be positive and at least as long'
        when jsonb_typeof(metadata) <> 'object'
            or jsonb_path_exists(metadata, 'strict $.* ? (@ .type() != "string")', silent => true)
            then 'metadata must be an object of strings'
        when octet_length(metadata::text) > 65536 then 'metadata must be at most 64 KiB'
    end;
    v_inserted record;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = 'queue: insert: ' || v_problem;
    end if;
    payload := payload::json::text; -- which refuses text that is not JSON
    v_lifetime := extract(epoch from v_now + expires - v_now) * 1000000;
    if v_mode is null then
        return @._insert_job(payload, kind, queue, group_name, priority, max_attempts, v_due, 0, v_lifetime, metadata);
    end if;
    v_inserted := @._insert_jobs(
        array[payload], array[kind], array[queue], array[group_name], array[priority::bigint], array[max_attempts::bigint],
        array[v_due], '{0}', array[v_lifetime], array[metadata], array[@._hash_key(v_mode, kind, unique_key)], array[v_mode],
        array[(extract(epoch from v_now + coalesce(unique_for, max_wait) - v_now) * 1000000)::bigint]);
    return coalesce(v_inserted.duplicate_of[1], v_inserted.ids[1]);
end
$$;

create or replace function @.insert(
    kind text, payload json, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null
) returns bigint
language sql as $$
    select @.insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait)
$$;

create or replace function @.insert(
    kind text, payload jsonb, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null
) returns bigint
language sql as $$
    select @.insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait)
$$;
