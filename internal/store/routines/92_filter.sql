-- Choosing jobs by a filter, which Go sends as JSON without the fields that are not set.
--
-- The statements are put together for each call. PostgreSQL then plans them for today's
-- tables, and leaves out the state tables and the joins that the filter does not need.
-- They are joined with || because format() would misread a % in the schema's name.

-- The filter as a condition on the view _job_info. A new field of the filter goes here.
create or replace function @._filter_condition(p_filter jsonb) returns text
language sql stable as $$
    select concat_ws(' and ', 'true',
        'state = any(' || quote_literal(states) || ')',
        'kind = any(' || quote_literal(kinds) || ')',
        'queue = any(' || quote_literal(queues) || ')',
        'coalesce(grp, '''') = any(' || quote_literal(groups) || ')',
        'coalesce(errors->-1->>''message'', '''') = any(' || quote_literal(errors) || ')',
        'created_at < ' || quote_literal(created_before),
        'finished_at < ' || quote_literal(finished_before))
    from jsonb_to_record(p_filter)
        f(states text[], kinds text[], queues text[], groups text[], errors text[], created_before text, finished_before text)
$$;

-- The state tables that can hold a match. A new state goes here.
create or replace function @._filter_tables(p_filter jsonb) returns text[]
language sql stable as $$
    select array(
        select name from (values
            ('waiting', '{ready,scheduled,retrying}'::text[], false),
            ('blocked', '{ready,scheduled,retrying}', false),
            ('running', '{running}', false),
            ('failed', '{failed}', true),
            ('done', '{completed,cancelled}', true)) t(name, states, finished)
        where coalesce(p_filter->'states' ?| states, true) and (finished or not p_filter ? 'finished_before'))
$$;

create or replace function @._count_matches(p_filter jsonb) returns bigint
language plpgsql stable set jit = off as $$
declare
    v_count bigint;
begin
    execute $sql$ select count(*) from @._job_info where stored_in = any($1) and $sql$ || @._filter_condition(p_filter)
    into v_count using @._filter_tables(p_filter);
    return v_count;
end
$$;

create or replace function @._matching_ids(p_filter jsonb) returns bigint[]
language plpgsql stable set jit = off as $$
declare
    v_ids bigint[];
begin
    execute $sql$ select array(select id from @._job_info where stored_in = any($1) and $sql$ || @._filter_condition(p_filter) || ')'
    into v_ids using @._filter_tables(p_filter);
    return v_ids;
end
$$;

-- The waiting jobs that the filter's states, queues and groups leave possible. It is null
-- if the filter has none of those, or if they leave more than 10,000.
create or replace function @._waiting_candidates(p_filter jsonb) returns bigint[]
language plpgsql stable @pinned_plans as $$
declare
    v_states text[];
    v_queues text[];
    v_groups text[];
    v_ids    bigint[];
begin
    select * into v_states, v_queues, v_groups from jsonb_to_record(p_filter) f(states text[], queues text[], groups text[]);
    if num_nonnulls(v_states, v_queues, v_groups) = 0 then
        return null;
    end if;
    v_queues := coalesce(v_queues, @._waiting_queues());
    if '' <> all(v_groups) then
        v_ids := array(
            select id from unnest(v_queues) q, unnest(v_groups) g, lateral (select id from @._waiting_in_group(q, g) offset 0) j
            limit 10001);
    else
        v_ids := array(
            select id from unnest(v_queues) q, @._waiting_range r, lateral (select id from @._waiting_in_range(q, r.range) offset 0) j
            where v_states is null or v_states && r.states
            limit 10001);
    end if;
    return case when cardinality(v_ids) <= 10000 then v_ids end;
end
$$;

-- One page of the jobs that match and have ids below p_before, as _job_page gives it.
--
-- Most fields of a filter have no index, so this tests jobs one by one, newest first. To
-- bound its time it gives up after a number of them, and says where to go on.
create or replace function @._list_jobs(p_filter jsonb, p_before bigint, p_limit integer) returns json
language plpgsql stable @pinned_plans as $$
declare
    c_searched constant text := $sql$
        (select * from @._job_state where stored_in = any($1) and id < $3 order by id desc)
        union all
        (select * from @._job_state where stored_in = 'waiting' and id = any($2) and id < $3 order by id desc)
        order by id desc $sql$;
    v_most       integer := case when p_filter ? 'errors' then 10000 else 50000 end; -- errors have to be unpacked
    v_tables     text[] := @._filter_tables(p_filter);
    v_candidates bigint[] := case when 'waiting' = any(v_tables) then @._waiting_candidates(p_filter) end;
    v_ids        bigint[];
    v_last       bigint[];
begin
    -- Searching only the candidates finds a few waiting jobs among many, however old they are.
    if v_candidates is not null then
        v_tables := array_remove(v_tables, 'waiting');
    end if;

    -- COALESCE keeps these outer joins, so that the planner cannot start from the whole table job.
    execute $sql$ select array(
        select id from ($sql$ || c_searched || $sql$ limit $4) s
        left join @.job using (id, queue)
        left join @.job_detail using (id)
        where coalesce($sql$ || @._filter_condition(p_filter) || $sql$, false)
        order by id desc limit $5) $sql$
    into v_ids using v_tables, v_candidates, p_before, v_most, p_limit + 1;

    if cardinality(v_ids) <= p_limit then
        -- The last job that was searched, and the one after it if there is any.
        execute 'select array(select id from (' || c_searched || ' offset $4 - 1 limit 2) s)'
        into v_last using v_tables, v_candidates, p_before, v_most;
    end if;
    return @._job_page(v_ids, p_limit, case when cardinality(v_last) = 2 then v_last[1] end);
end
$$;
