-- _insert_jobs and _publish trust their callers, which have checked the values. But a producer's role
-- can call them with its owner's rights and skip those callers, and a job that it made up could
-- break a pool or a reader later. So what a producer sends is checked again here. These checks accept
-- all that Go and _checked_spec do.

create or replace function @._refuse_input(p_problem text) returns void
language plpgsql as $$
begin
    if p_problem is not null then
        raise invalid_parameter_value using message = 'queue: insert: ' || p_problem;
    end if;
end
$$;

-- Whether an array is absent, or is one that _nth can read for this many jobs.
create or replace function @._fits_jobs(p_values anyarray, p_count integer) returns boolean
language sql immutable as $$
    select p_values is null or coalesce(array_dims(p_values) in ('[1:1]', '[1:' || p_count::text || ']'), false)
$$;

-- Checks the arguments of _insert_jobs. p_depth is how many follow-ups the jobs are inside.
create or replace function @._check_jobs(
    p_payloads text[], p_kinds text[], p_queues text[], p_groups text[], p_priorities bigint[], p_max_attempts bigint[],
    p_run_at timestamptz[], p_delays bigint[], p_lifetimes bigint[], p_metadata jsonb[],
    p_keys text[], p_key_modes text[], p_key_periods bigint[], p_ids bigint[], p_extras jsonb, p_depth integer
) returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    c_longest constant bigint := 9223372036854775; -- Go's longest duration, in microseconds
    v_count   integer := greatest(cardinality(p_payloads), cardinality(p_kinds));
    v_extra   jsonb;
begin
    perform @._refuse_input(case
        when num_nulls(p_payloads, p_kinds, p_queues, p_priorities, p_max_attempts) > 0
            or not (@._fits_jobs(p_payloads, v_count) and @._fits_jobs(p_kinds, v_count) and @._fits_jobs(p_queues, v_count)
                and @._fits_jobs(p_groups, v_count) and @._fits_jobs(p_priorities, v_count) and @._fits_jobs(p_max_attempts, v_count)
                and @._fits_jobs(p_run_at, v_count) and @._fits_jobs(p_delays, v_count) and @._fits_jobs(p_lifetimes, v_count)
                and @._fits_jobs(p_metadata, v_count) and @._fits_jobs(p_keys, v_count) and @._fits_jobs(p_key_modes, v_count)
                and @._fits_jobs(p_key_periods, v_count) and @._fits_jobs(p_ids, v_count))
            or cardinality(p_keys) <> v_count or cardinality(p_ids) <> v_count
            then 'each array must have an element for each job, or one for all'
        when exists (select from unnest(p_kinds || p_queues) name where coalesce(octet_length(name), 0) not between 1 and 128)
            then 'kind and queue must be 1 to 128 bytes'
        when exists (select from unnest(p_groups) name where octet_length(name) > 255) then 'group must be at most 255 bytes'
        when (-4 <= all(p_priorities) and 4 >= all(p_priorities)) is not true then 'priority must be from -4 to 4'
        when (1 <= all(p_max_attempts) and 1000000 >= all(p_max_attempts)) is not true then 'max_attempts must be from 1 to 1000000'
        when exists (select from unnest(p_run_at) t where t <> '0001-01-01Z' and (t < '1970-01-01Z' or t >= '9999-01-01Z'))
            then 'run_at must be between the years 1970 and 9998'
        when exists (select from unnest(p_delays || p_lifetimes || p_key_periods) micros where micros not between 0 and c_longest)
            then 'durations must be from 0 to 292 years'
        -- The limit is on Go's JSON, and jsonb adds spaces to it.
        when exists (select from unnest(p_metadata) m where jsonb_typeof(m) <> 'object' or octet_length(m::text) > 2 * 65536
                     or jsonb_path_exists(m, 'strict $.* ? (@ .type() != "string")', silent => true))
            then 'metadata must be an object of strings, of at most 64 KiB'
        -- An id that the sequence has yet to give out would fail the insert that later draws it.
        when exists (select from unnest(p_ids) id, @.job_id s where (id between 1 and s.last_value and s.is_called) is not true)
            then 'ids must have been drawn from the sequence'
    end);
    if p_keys is not null or array_remove(array_remove(p_key_modes, ''), null) <> '{}' then
        perform @._refuse_input(case
            when not bool_and(case mode when '' then key is null else mode in ('unique', 'window', 'debounce') and key is not null end)
                then 'a key and its mode must be given together'
            when bool_or(octet_length(key) <> 32) or count(key) <> count(distinct key) then 'keys must be distinct SHA-256 hashes'
            when bool_or(mode = 'window' and period = 0) then 'unique_for must be positive'
        end)
        from (select decode(nullif(p_keys[i], ''), 'base64'), coalesce(@._nth(p_key_modes, i), ''), coalesce(@._nth(p_key_periods, i), 0)
              from generate_series(1, v_count) i) job(key, mode, period);
    end if;
    perform @._check_json('insert', 'payload', payload) from unnest(p_payloads) payload;
    for v_extra in select jsonb_array_elements(p_extras) loop
        perform @._check_extras(v_extra, v_count, p_key_modes, p_depth);
    end loop;
end
$$;

-- Checks one element of p_extras. The ids in it are left to _check_dependencies, which looks them up.
create or replace function @._check_extras(p_extra jsonb, p_count integer, p_key_modes text[], p_depth integer) returns void
language plpgsql as $$
declare
    v_first integer := p_extra->'first';
    v_last  integer := p_extra->'last';
begin
    perform @._refuse_input(case
        when (1 <= v_first and v_first <= v_last and v_last <= p_count) is not true then 'extras must be for jobs of the batch'
        when jsonb_typeof(p_extra->'tags') <> 'array' then 'tags must be a list'
        when jsonb_array_length(p_extra->'tags') > 100 then 'a job can have at most 100 tags'
        when exists (select from jsonb_array_elements_text(p_extra->'tags') tag where coalesce(octet_length(tag), 0) not between 1 and 255)
            then 'each tag must be 1 to 255 bytes'
        when p_extra ?| '{after,after_end,before}'
            and exists (select from generate_series(v_first, v_last) i where @._nth(p_key_modes, i) = 'debounce')
            then 'debounce cannot be combined with after, after_end or before'
        when p_extra ? 'on_failure' and p_depth >= 8 then 'follow-ups can be nested 8 deep'
        when p_extra->'on_failure'->'spec' ?| '{key,mode,run_at,after,after_end,before}'
            then 'a follow-up cannot have a key, a time or dependencies'
    end);
    if p_extra ? 'on_failure' then
        perform @._check_spec(p_extra->'on_failure'->'spec', p_extra->'on_failure'->>'payload', null, p_depth + 1);
    end if;
end
$$;

-- _check_jobs for a model.Spec, which it reads as _insert_specs does.
create or replace function @._check_spec(s jsonb, p_payload text, p_metadata jsonb, p_depth integer) returns void
language plpgsql as $$
begin
    perform @._refuse_input(case when s ? 'max_wait' and s->>'mode' is distinct from 'debounce' then 'max_wait needs debounce' end);
    perform @._check_jobs(array[p_payload], array[s->>'kind'], array[s->>'queue'], array[s->>'group'], array[(s->>'priority')::bigint],
        array[(s->>'max_attempts')::bigint], array[(s->>'run_at')::timestamptz], array[(s->>'delay')::bigint],
        array[(s->>'expires')::bigint], array[p_metadata], array[s->>'key'], array[s->>'mode'],
        array[(s->>case s->>'mode' when 'debounce' then 'max_wait' else 'period' end)::bigint], null,
        jsonb_build_array(s || '{"first": 1, "last": 1}'), p_depth);
end
$$;
