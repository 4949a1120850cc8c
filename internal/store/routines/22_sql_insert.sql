-- The way in for other languages and for triggers.

-- Whether JSON is nested deeper than Go will read back. Counting brackets rules out
-- nearly every payload; the rest have their strings removed and their depth measured.
create or replace function @._is_too_deep(p_json text) returns boolean
language plpgsql immutable as $$
declare
    c_limit constant integer := 9000;
begin
    if octet_length(p_json) <= c_limit or octet_length(p_json) - octet_length(replace(replace(p_json, '[', ''), '{', '')) <= c_limit then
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

-- Returns a user's JSON as it is, or raises an error that names the function and the argument.
create or replace function @._check_json(p_function text, p_argument text, p_json text) returns text
language plpgsql immutable as $$
declare
    v_problem text := case
        when p_json is null then 'must not be null'
        when octet_length(p_json) > 16777216 then 'must be at most 16 MiB'
        when @._is_too_deep(p_json) then 'must be nested at most 9000 deep'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = format('queue: %s: %s %s', p_function, p_argument, v_problem);
    end if;
    return p_json::json::text; -- which refuses text that is not JSON
end
$$;

-- How many microseconds an interval lasts from a given time, since months and days vary in length.
create or replace function @._micros_from(p_start timestamptz, p_length interval) returns bigint
language sql stable as $$
    select (extract(epoch from p_start + p_length - p_start) * 1000000)::bigint
$$;

-- Checks the arguments of insert, by the rules that options.go keeps for Go, and returns them as
-- a model.Spec.
create or replace function @._checked_spec(
    p_function text, kind text, payload text, queue text, priority integer, delay interval, run_at timestamptz,
    max_attempts integer, expires interval, metadata jsonb, group_name text, unique_key text, unique_for interval,
    debounce interval, max_wait interval, tags text[], after bigint[], after_end bigint[], before bigint
) returns jsonb
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_due     timestamptz := coalesce(run_at, v_now + coalesce(delay, debounce, '0'));
    v_mode    text;
    v_spec    jsonb := '{}';
    v_problem text := case
        when coalesce(octet_length(kind), 0) not between 1 and 128 then 'kind must be 1 to 128 bytes'
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when octet_length(group_name) > 255 then 'group_name must be at most 255 bytes'
        when priority is null or priority not between -4 and 4 then 'priority must be from -4 to 4'
        when coalesce(max_attempts, 0) not between 1 and 1000000 then 'max_attempts must be from 1 to 1000000'
        when num_nonnulls(delay, run_at, debounce) > 1 then 'give only one of delay, run_at and debounce'
        when v_due < '1970-01-01Z' or v_due >= '9999-01-01Z' then 'the job must be due between the years 1970 and 9998'
    end;
begin
    -- An expression costs time in each transaction that reaches it, so those for rarer options stay behind an IF.
    if v_problem is null and num_nonnulls(expires, metadata) > 0 then
        v_problem := case
            when v_now + expires <= greatest(v_due, v_now) then 'the job would expire before it is due'
            when expires > '290 years' then 'expires must be at most 290 years'
            when jsonb_typeof(metadata) <> 'object'
                or jsonb_path_exists(metadata, 'strict $.* ? (@ .type() != "string")', silent => true)
                then 'metadata must be an object of strings'
            when octet_length(metadata::text) > 65536 then 'metadata must be at most 64 KiB'
        end;
        if v_problem is null then
            v_spec := jsonb_build_object('expires', @._micros_from(v_now, expires));
        end if;
    end if;
    if v_problem is null and num_nonnulls(unique_key, unique_for, debounce, max_wait) > 0 then
        v_mode := case when debounce is not null then 'debounce' when unique_for is not null then 'window' else 'unique' end;
        v_problem := case
            when greatest(unique_for, max_wait) > '290 years' then 'unique_for and max_wait must be at most 290 years'
            when num_nonnulls(unique_for, debounce) > 1 then 'give only one of unique_for and debounce'
            when unique_for <= '0' or debounce < '0' then 'unique_for must be positive and debounce not negative'
            when max_wait is not null and (debounce is null or max_wait <= '0' or max_wait < debounce)
                then 'max_wait needs debounce, and must be positive and at least as long'
            when coalesce(unique_key, '') = '' then 'unique_key must not be empty'
        end;
        if v_problem is null then
            v_spec := v_spec || jsonb_build_object('mode', v_mode, 'key', @._hash_key(v_mode, kind, unique_key),
                'period', @._micros_from(v_now, unique_for), 'max_wait', @._micros_from(v_now, max_wait));
        end if;
    end if;
    if v_problem is null and num_nonnulls(tags, after, after_end, before) > 0 then
        v_problem := case
            when cardinality(tags) > 100 or array_ndims(tags) > 1 then 'tags must be a list of at most 100'
            when array_ndims(after) > 1 or array_ndims(after_end) > 1
                or coalesce(array_position(after, null), array_position(after_end, null)) is not null
                then 'after and after_end must be lists of ids'
            when cardinality(after || after_end) > 1000000 then 'a job can wait for at most 1000000 others'
            when debounce is not null and num_nonnulls(after, after_end, before) > 0
                then 'debounce cannot be combined with after, after_end or before'
        end;
        if tags is not null and exists (select from unnest(tags) tag where coalesce(octet_length(tag), 0) not between 1 and 255) then
            v_problem := 'each tag must be 1 to 255 bytes';
        end if;
        v_spec := v_spec || jsonb_build_object('tags', tags, 'after', after, 'after_end', after_end, 'before', before);
    end if;
    if v_problem is not null then
        raise invalid_parameter_value using message = format('queue: %s: %s', p_function, v_problem);
    end if;
    payload := @._check_json(p_function, 'payload', payload);
    return jsonb_strip_nulls(v_spec || jsonb_build_object('kind', kind, 'queue', queue, 'group', nullif(group_name, ''),
        'priority', priority, 'max_attempts', max_attempts, 'run_at', @._utc(v_due)));
end
$$;

-- Raises the problem that _insert_jobs has reported, if any. Its first word is meant for Go.
create or replace function @._raise_problem(p_function text, p_problem text) returns void
language plpgsql as $$
begin
    if p_problem is not null then
        raise invalid_parameter_value using message = format('queue: %s%s', p_function, substr(p_problem, strpos(p_problem, ':')));
    end if;
end
$$;

-- Inserts a job and returns its id or, if it is a duplicate, the id of the job that has its key.
create or replace function @.insert(
    kind text, payload text, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null,
    tags text[] default null, after bigint[] default null, after_end bigint[] default null, before bigint default null
) returns bigint
language plpgsql as $$
declare
    v_spec jsonb := @._checked_spec('insert', kind, payload, queue, priority, delay, run_at, max_attempts, expires, metadata,
        group_name, unique_key, unique_for, debounce, max_wait, tags, after, after_end, before);
    v_inserted record;
begin
    if num_nonnulls(unique_key, tags, after, after_end, before) = 0 then
        return @._insert_job(payload, kind, queue, priority::smallint, max_attempts, metadata, nullif(group_name, ''),
            (v_spec->>'run_at')::timestamptz, null, (v_spec->'expires')::bigint);
    elsif num_nonnulls(tags, after, after_end, before) = 0 then
        return (@._insert_keyed_job(payload, kind, queue, priority::smallint, max_attempts, metadata, nullif(group_name, ''),
            (v_spec->>'run_at')::timestamptz, null, (v_spec->'expires')::bigint,
            v_spec->>'key', v_spec->>'mode', coalesce(v_spec->'period', v_spec->'max_wait')::bigint, null)).id;
    end if;
    v_inserted := @._insert_specs(array[v_spec], array[payload], array[metadata]);
    perform @._raise_problem('insert', v_inserted.problem);
    return coalesce(v_inserted.duplicate_of[1], v_inserted.ids[1]);
end
$$;

create or replace function @.insert(
    kind text, payload json, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null,
    tags text[] default null, after bigint[] default null, after_end bigint[] default null, before bigint default null
) returns bigint
language sql as $$
    select @.insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;

create or replace function @.insert(
    kind text, payload jsonb, queue text default 'default', priority integer default 0, delay interval default null,
    run_at timestamptz default null, max_attempts integer default 25, expires interval default null,
    metadata jsonb default null, group_name text default null, unique_key text default null,
    unique_for interval default null, debounce interval default null, max_wait interval default null,
    tags text[] default null, after bigint[] default null, after_end bigint[] default null, before bigint default null
) returns bigint
language sql as $$
    select @.insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;
