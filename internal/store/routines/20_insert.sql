-- The way in. Go, SQL, schedules, alerts and topics all insert through _insert_jobs. The one
-- shortcut is _insert_job, which writes the rows of a single job that needs no decision.

-- Job i's element of an array that has either one element for each job, or one for all.
create or replace function @._nth(p_values anyarray, i integer) returns anyelement
language sql immutable as $$
    select p_values[least(i, cardinality(p_values))]
$$;

-- Inserts jobs. Each array has an element for each job, or a single one that they
-- share. '', 0 and the year 1 stand for "none", since Go's
-- slices hold no nulls. The callers have checked the values, and no key comes twice.
--
-- ids has each job's id, in ascending order unless p_ids gave them. duplicate_of is
-- null if no job has a key. Otherwise it has, for each job that was not inserted, the
-- id of the job that holds its key. If problem is not null, nothing was inserted. It is
-- not raised as an error, so that the caller's transaction stays usable.
create or replace function @._insert_jobs(
    p_payloads text[], p_kinds text[], p_queues text[], p_groups text[], p_priorities bigint[], p_max_attempts bigint[],
    p_run_at timestamptz[], p_delays bigint[], p_lifetimes bigint[], p_metadata jsonb[],
    p_keys text[] default null,      -- in base64
    p_key_modes text[] default null, -- unique, window or debounce
    p_key_periods bigint[] default null, -- how long a window lasts, or the MaxWait of a debounced job
    p_inserters bigint[] default null, -- the running jobs whose handler is calling
    p_ids bigint[] default null,
    -- A JSON array of model.Extras, each with the places of the "first" and "last" job that it is for.
    p_extras jsonb default null,
    p_schedule text default null, p_ticks timestamptz[] default null,
    out ids bigint[], out duplicate_of bigint[], out problem text
) language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    v_now        timestamptz := clock_timestamp();
    v_count      integer := greatest(cardinality(p_payloads), cardinality(p_kinds));
    v_variants   integer; -- how many sets of options there are: 1 or v_count
    v_run_at     timestamptz[];
    v_expires_at timestamptz[];
    v_keys       record;
    v_linked     boolean; -- some job has dependencies or a dependant
    v_waits      boolean[]; -- true for each job that has dependencies
    v_place      integer;
begin
    if not @._has_table_rights() then
        select * into ids, duplicate_of, problem from @._insert_jobs_as_owner(p_payloads, p_kinds, p_queues, p_groups, p_priorities,
            p_max_attempts, p_run_at, p_delays, p_lifetimes, p_metadata, p_keys, p_key_modes, p_key_periods, p_inserters, p_ids, p_extras);
        return;
    end if;
    -- A migration locks job before waiting, and the statement below would do the opposite. Inserts would
    -- then hold waiting while they wait for job, and a steady flow of them would keep the migration out for ever.
    lock table @.job in row exclusive mode;
    v_linked := p_extras is not null and jsonb_path_exists(p_extras, '$[*] ? (exists(@ .after) || exists(@ .after_end) || exists(@ .before))');
    if v_linked and p_keys is null then
        problem := @._check_dependencies(p_extras);
        if problem is not null then
            return;
        end if;
    end if;
    ids := p_ids;
    if ids is null then
        ids := array(select @._next_job_id() from (select generate_series(1, v_count)) job);
    end if;
    for i in 1 .. greatest(cardinality(p_run_at), cardinality(p_delays), cardinality(p_lifetimes)) loop
        v_run_at[i] := coalesce(nullif(@._nth(p_run_at, i), '0001-01-01Z'), v_now + @._micros(@._nth(p_delays, i)));
        v_expires_at[i] := v_now + @._micros(nullif(@._nth(p_lifetimes, i), 0));
    end loop;
    if p_keys is not null and v_linked then
        -- Keys are locked before jobs, and taking one can expire a job that the check looks at.
        -- So the keys come first, and are given back if the check fails.
        begin
            v_keys := @._take_keys(ids, p_keys, p_key_modes, p_key_periods, p_inserters, v_now);
            problem := @._check_dependencies(p_extras);
            if problem is not null then
                raise sqlstate 'QU900';
            end if;
        exception when sqlstate 'QU900' then
            ids := null;
            return;
        end;
        duplicate_of := v_keys.duplicate_of;
    elsif p_keys is not null then
        v_keys := @._take_keys(ids, p_keys, p_key_modes, p_key_periods, p_inserters, v_now);
        duplicate_of := v_keys.duplicate_of;
    end if;
    if p_keys is not null then
        if 'debounce' = any(p_key_modes) then
            perform @._debounce(duplicate_of, p_key_modes, p_key_periods, p_payloads, p_metadata, v_run_at, v_expires_at, v_now);
        end if;
        if array_position(duplicate_of, null) is null then
            return; -- every job is a duplicate
        end if;
    end if;
    if v_linked then
        v_waits := array_fill(false, array[v_count]);
        for v_place in
            select generate_series((x->'first')::integer, (x->'last')::integer) from jsonb_array_elements(p_extras) x where x ?| '{after,after_end}'
        loop
            v_waits[v_place] := true;
        end loop;
        -- These never pass through waiting, where claims would have to step over their dead rows.
        insert into @.blocked (id, run_at, changed_at, expires_at, attempt, awaits, queue, grp)
        select ids[i], @._nth(v_run_at, i), v_now, @._nth(v_expires_at, i), 0, 'jobs', @._nth(p_queues, i), nullif(@._nth(p_groups, i), '')
        from generate_series(1, v_count) i where v_waits[i] and duplicate_of[i] is null;
    end if;

    v_variants := greatest(cardinality(p_kinds), cardinality(p_queues), cardinality(p_groups), cardinality(p_priorities),
        cardinality(p_max_attempts), cardinality(v_run_at), cardinality(p_metadata), cardinality(p_key_modes));
    -- If the jobs share all of their options, as most batches do, those are worked out once. A set
    -- function in a select list yields its rows directly, where one in FROM would store them first.
    with options as materialized (
        select i as first_job, case when v_variants = 1 then v_count else i end as last_job,
               @._nth(p_queues, i) as queue, @._nth(p_kinds, i) as kind, nullif(@._nth(p_groups, i), '') as grp,
               @._nth(p_priorities, i)::smallint as priority, @._nth(p_max_attempts, i)::integer as max_attempts,
               @._nth(v_run_at, i) as run_at, @._nth(v_expires_at, i) as expires_at, @._nth(p_metadata, i) as metadata,
               coalesce(@._nth(p_key_modes, i) in ('unique', 'debounce'), false) as has_key,
               coalesce(@._nth(p_key_modes, i) = 'debounce', false) as debounced
        from (select generate_series(1, v_variants) as i) variant
    ), new as not materialized (
        select * from options, lateral (select generate_series(first_job, last_job) as i) job where duplicate_of[i] is null
    ), stored as (
        insert into @.job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata,
                           schedule, tick, debounced, unique_key)
        select ids[i], v_now, expires_at, max_attempts, priority, queue, kind, grp, coalesce(p_payloads[i], p_payloads[1]), metadata,
               p_schedule, p_ticks[i], debounced, case when has_key then decode(@._nth(p_keys, i), 'base64') end
        from new
    )
    insert into @.waiting (id, run_at, changed_at, expires_at, parked_until, bytes, priority, has_key, max_batch, queue, kind, grp)
    select ids[i], run_at, case when p_extras is not null then v_now end, expires_at, @._parked_until(grp, run_at),
           octet_length(coalesce(p_payloads[i], p_payloads[1])) + coalesce(pg_column_size(metadata), 0),
           priority, has_key, case when max_attempts = 1 then 1 end, queue, kind, grp
    from new where v_waits[i] is not true;

    if p_keys is not null then
        if v_keys.successors is not null then
            perform @._block_jobs(v_keys.successors, 'key');
            perform @._supersede_retries(array(select key from @._keys_of(v_keys.successors)));
        end if;
    end if;
    if p_extras is not null then
        perform @._insert_extras(p_extras, array(select case when duplicate_of[i] is null then ids[i] end from generate_series(1, v_count) i));
    end if;
    perform @._wake(queue) from unnest(p_queues) queue group by queue;
end
$$;

-- _insert_jobs for one job that has no extras, which is by far the commonest insert. Here "none"
-- is null. The last four arguments are for _insert_keyed_job.
--
-- PostgreSQL prepares an expression anew in each transaction that reaches it, and that costs more
-- than evaluating it. So the arguments have the types of their columns, and whatever only some jobs
-- need stays behind an IF.
create or replace function @._insert_job(
    p_payload text, p_kind text, p_queue text, p_priority smallint, p_max_attempts integer, p_metadata jsonb,
    p_group text default null, p_run_at timestamptz default null, p_delay bigint default null, p_lifetime bigint default null,
    p_id bigint default null, p_key bytea default null, p_debounced boolean default false, p_now timestamptz default null
) returns bigint
language plpgsql as $$
declare
    v_id           bigint;
    v_now          timestamptz := coalesce(p_now, clock_timestamp());
    v_run_at       timestamptz := v_now;
    v_expires_at   timestamptz;
    v_parked_until timestamptz;
    v_woken        boolean;
begin
    if not @._has_table_rights() then
        return (@._insert_jobs(array[p_payload], array[p_kind], array[p_queue], array[p_group], array[p_priority], array[p_max_attempts],
            array[p_run_at], array[coalesce(p_delay, 0)], array[p_lifetime], array[p_metadata])).ids[1];
    end if;
    if p_run_at is not null or p_delay is not null or p_lifetime is not null then
        v_run_at := coalesce(p_run_at, v_now + @._micros(p_delay), v_now);
        v_expires_at := v_now + @._micros(p_lifetime);
        v_parked_until := @._parked_until(p_group, v_run_at);
    end if;
    v_id := coalesce(p_id, @._next_job_id());
    v_woken := @._wake(p_queue);
    -- A prepared statement locks its main table first, and that must be job; _insert_jobs says why.
    with queued as (
        insert into @.waiting (id, run_at, expires_at, parked_until, bytes, priority, has_key, max_batch, queue, kind, grp)
        values (v_id, v_run_at, v_expires_at, v_parked_until, octet_length(p_payload) + coalesce(pg_column_size(p_metadata), 0),
                p_priority, p_key is not null, case when p_max_attempts = 1 then 1::smallint end, p_queue, p_kind, p_group)
    )
    insert into @.job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata, debounced, unique_key)
    values (v_id, v_now, v_expires_at, p_max_attempts, p_priority, p_queue, p_kind, p_group, p_payload, p_metadata, p_debounced, p_key);
    return v_id;
end
$$;

-- Inserts one job that has a key and no extras. It takes the shortcut if the key is free, and
-- otherwise leaves it to _insert_jobs to decide what becomes of the job.
create or replace function @._insert_keyed_job(
    p_payload text, p_kind text, p_queue text, p_priority smallint, p_max_attempts integer, p_metadata jsonb,
    p_group text, p_run_at timestamptz, p_delay bigint, p_lifetime bigint,
    p_key text, p_key_mode text, p_key_period bigint, p_inserters bigint[], out id bigint, out duplicate boolean
) language plpgsql @pinned_plans as $$
declare
    v_key bytea := decode(p_key, 'base64');
    v_now timestamptz := clock_timestamp(); -- a window begins at the instant at which its job is created
begin
    if @._has_table_rights() then
        lock table @.job in row exclusive mode; -- before any other table, as in _insert_jobs
        -- The insert alone would wait for a transaction that is ending the key's holder. So, as in
        -- _take_keys, the key is first looked up, unless the snapshot may be too old for that.
        insert into @.job_key (key, job_id, until)
        select v_key, @._next_job_id(), case when p_key_mode = 'window' then v_now + @._micros(p_key_period) end
        where current_setting('transaction_isolation') <> 'read committed' or not exists (select from @.job_key where key = v_key)
        on conflict do nothing returning job_id into id;
    end if;
    if id is not null then
        id := @._insert_job(p_payload, p_kind, p_queue, p_priority, p_max_attempts, p_metadata, p_group, p_run_at, p_delay, p_lifetime,
            id, case when p_key_mode <> 'window' then v_key end, p_key_mode = 'debounce', v_now);
        duplicate := false;
        return;
    end if;
    select coalesce(duplicate_of[1], ids[1]), duplicate_of[1] is not null into id, duplicate
    from @._insert_jobs(array[p_payload], array[p_kind], array[p_queue], array[p_group], array[p_priority], array[p_max_attempts],
        array[p_run_at], array[coalesce(p_delay, 0)], array[p_lifetime], array[p_metadata],
        array[p_key], array[p_key_mode], array[p_key_period], p_inserters);
end
$$;

-- Stores what few jobs have: tags, follow-ups and dependencies. p_ids has null for a job that
-- was not inserted.
create or replace function @._insert_extras(p_extras jsonb, p_ids bigint[]) returns void
language plpgsql @pinned_plans as $$
declare
    v_dependants bigint[];
    v_after_end  boolean[];
    e            record;
begin
    with extra as materialized (
        select p_ids[i] as id, x->'tags' as tags, x->'on_failure' as follow_up, x ?| '{after,after_end}' as waits, x ? 'after_end' as after_end
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i
        where p_ids[i] is not null
    ), tagged as (
        insert into @.job_tag (job_id, tag) select id, tag from extra, jsonb_array_elements_text(tags) tag on conflict do nothing
    ), followed as (
        insert into @.follow_up (job_id, spec, payload)
        select id, follow_up->'spec', follow_up->>'payload' from extra where follow_up is not null
    )
    select array_agg(id), array_agg(after_end) into v_dependants, v_after_end from extra where waits;

    select array_agg(job_id) as jobs, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end
    into e from (
        select p_ids[i], w.id, w.after_end
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i,
            lateral (select * from @._waits_for(x) where p_ids[i] is not null offset 0) w
        union all
        select (x->'before')::bigint, p_ids[i], null
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i where x ? 'before'
    ) d(job_id, depends_on, after_end)
    where job_id is not null and depends_on is not null;

    if v_dependants is not null then
        perform @._start_round(v_dependants, v_after_end);
    end if;
    if e.jobs is not null then
        perform @._add_dependencies(e.jobs, e.depends_on, e.after_end);
    end if;
    if v_dependants is not null then
        perform @._review_blocked(v_dependants);
    end if;
end
$$;

-- _insert_jobs for jobs whose options are stored: each element of p_specs is a model.Spec as
-- JSON. As there, an array can have a single element for all jobs.
create or replace function @._insert_specs(
    p_specs jsonb[], p_payloads text[], p_metadata jsonb[], p_inserters bigint[] default null,
    p_schedule text default null, p_ticks timestamptz[] default null,
    out ids bigint[], out duplicate_of bigint[], out problem text
) language plpgsql as $$
declare
    c record;
begin
    select array_agg(s->>'kind') as kinds, array_agg(s->>'queue') as queues, array_agg(s->>'group') as groups,
           array_agg((s->>'priority')::bigint) as priorities, array_agg((s->>'max_attempts')::bigint) as max_attempts,
           array_agg((s->>'run_at')::timestamptz) as run_at, array_agg(coalesce((s->>'delay')::bigint, 0)) as delays,
           array_agg((s->>'expires')::bigint) as lifetimes,
           case when count(s->>'key') > 0 then array_agg(s->>'key') end as keys, array_agg(s->>'mode') as modes,
           array_agg((s->>case s->>'mode' when 'debounce' then 'max_wait' else 'period' end)::bigint) as periods,
           jsonb_agg(s || jsonb_build_object('first', i, 'last', i))
               filter (where s ?| '{tags,on_failure,after,after_end,before}') as extras
    into c
    from generate_series(1, greatest(cardinality(p_specs), cardinality(p_metadata), cardinality(p_ticks))) i, @._nth(p_specs, i) s;
    select * into ids, duplicate_of, problem from @._insert_jobs(
        p_payloads, c.kinds, c.queues, c.groups, c.priorities, c.max_attempts, c.run_at, c.delays, c.lifetimes, p_metadata,
        c.keys, c.modes, c.periods, p_inserters, null, c.extras, p_schedule, p_ticks);
end
$$;
