-- Choosing jobs by a filter, which Go sends as JSON without the fields that are not set.
--
-- The statements are put together for each call. PostgreSQL then plans them for today's
-- tables, and leaves out the state tables and the joins that the filter does not need.
-- They are joined with || because format() would misread a % in the schema's name.

-- An error's message with <*> in place of each id, number and address. Messages that differ
-- only in those have the same pattern.
create or replace function @._error_pattern(p_message text) returns text
language sql immutable as $$
    select regexp_replace(
        -- The host's name in Go's DNS errors. Matching it below would take a lookbehind, which is slow.
        regexp_replace(p_message collate "C", $re$lookup [\w-]+(?:\.[\w-]+)+$re$, 'lookup <*>', 'g'),
        $re$(?:\w+[.:-]+)*\w*\d\w*(?:[.:-]+\w+)*$re$ -- a word that has a digit, with those joined to it: 7, 1.5s, a UUID, 10.0.0.1:80
        || $re$|[\w.+-]+@\w+(?:[.-]\w+)*$re$         -- an email address
        || $re$|\m[a-z]+://[^\s"'<>]*[\w/=]$re$      -- a URL, without the punctuation after it
        || $re$|\[[\da-f]*:[\da-f:.]+\]:\d+$re$      -- an IPv6 address with its port
        || $re$|\m[a-f]{8,}\M$re$                    -- a hexadecimal id that happens to have no digit
        || $re$|\m[a-z]+_[a-z]*[A-Z][A-Za-z]{4,}\M$re$, -- likewise an id such as req_kTzWqPbn
        '<*>', 'g')
$$;

-- The fields of the filter that have an index, each as a query for the ids that it matches.
-- The one that is likely to match fewest comes first. Dependencies of round 0 only delay pruning; see _keep_inserted_jobs.
create or replace function @._indexed_sources(p_filter jsonb) returns text[]
language sql stable as $$
    select array_remove(array[
        $sql$ select depends_on as id from @.dependency where round > 0 and job_id = $sql$ || dependencies_of
            || ' and round = ' || coalesce((select round from @._dependency_count(dependencies_of) where dependencies_of is not null), 0),
        $sql$ select distinct job_id as id from @.dependency where round > 0 and depends_on = $sql$ || dependants_of,
        $sql$ select job_id as id from @.job_tag where tag = $sql$ || quote_literal(tag),
        $sql$ select id from @.job where schedule = $sql$ || quote_literal(schedule)], null)
    from jsonb_to_record(p_filter) f(dependencies_of bigint, dependants_of bigint, tag text, schedule text)
$$;

-- A store.textSearch as a condition on the view _job_info. Under the collation C, lower changes only ASCII letters.
create or replace function @._text_condition(p_in_payload text[], p_in_error text) returns text
language sql immutable as $$
    select '(' || concat_ws(' or ',
        (select string_agg('strpos(lower(payload collate "C"), ' || quote_literal(lower(spelling collate "C")) || ') > 0', ' or ')
         from unnest(p_in_payload) spelling),
        $sql$ errors is not null and exists (select from jsonb_array_elements(errors) e where strpos(lower((e->>'message') collate "C"), $sql$
            || quote_literal(lower(p_in_error collate "C")) || ') > 0)') || ')'
$$;

-- The fields that have no index, as a condition on the view _job_info. A new field goes here.
create or replace function @._filter_condition(p_filter jsonb) returns text
language sql stable as $$
    select concat_ws(' and ', 'true',
        'state = any(' || quote_literal(states) || ')',
        'kind = any(' || quote_literal(kinds) || ')',
        'queue = any(' || quote_literal(queues) || ')',
        'coalesce(grp, '''') = any(' || quote_literal(groups) || ')',
        '(coalesce(errors->-1->>''message'', '''') = any(' || quote_literal(errors) || ')'
            || case when strpos(errors::text, '<*>') = 0 then ''
               -- LIKE spares most messages the much slower search for their pattern.
               else $sql$ or errors->-1->>'message' like any($sql$ || quote_literal(array(
                       select replace(regexp_replace(e, $re$[%_\\]$re$, $re$\\\&$re$, 'g'), '<*>', '%') from unnest(errors) e))
                   || $sql$) and @._error_pattern(errors->-1->>'message') = any($sql$ || quote_literal(errors) || ')' end || ')',
        (select string_agg(@._text_condition(in_payload, in_error), ' and ') from jsonb_to_recordset(searches) s(in_payload text[], in_error text)),
        'created_at >= ' || quote_literal(created_after),
        'created_at < ' || quote_literal(created_before),
        'finished_at >= ' || quote_literal(finished_after),
        'finished_at < ' || quote_literal(finished_before),
        -- A running job's changed_at also moves with its progress. A job becomes ready by the clock alone.
        $sql$ greatest(created_at, started_at, case when state <> 'running' or cancel_requested then changed_at end,
                       case when state = 'ready' then run_at end) < $sql$ || quote_literal(unchanged_since))
    from jsonb_to_record(p_filter) f(
        states text[], kinds text[], queues text[], groups text[], errors text[], searches jsonb,
        created_after text, created_before text, finished_after text, finished_before text, unchanged_since text)
$$;

-- The state tables that can hold a match. A new state goes here.
create or replace function @._filter_tables(p_filter jsonb) returns text[]
language sql stable as $$
    select array(
        select name from (values
            ('waiting', '{ready,scheduled,retrying}'::text[], false),
            ('blocked', '{blocked,ready,scheduled,retrying}', false),
            ('running', '{running}', false),
            ('failed', '{failed}', true),
            ('done', '{completed,cancelled}', true)) t(name, states, finished)
        where coalesce(p_filter->'states' ?| states, true) and (finished or not p_filter ?| '{finished_after,finished_before}'))
$$;

-- The FROM and WHERE clauses that find every match. Their one parameter is _filter_tables.
create or replace function @._all_matches(p_filter jsonb) returns text
language sql stable as $$
    select $sql$ from @._job_info where stored_in = any($1) and $sql$ || @._filter_condition(p_filter)
        || coalesce(' and id = any(array(' || nullif(array_to_string(@._indexed_sources(p_filter), ' intersect '), '') || '))', '')
$$;

create or replace function @._count_matches(p_filter jsonb) returns bigint
language plpgsql stable set jit = off as $$
declare
    v_count bigint;
begin
    execute 'select count(*)' || @._all_matches(p_filter)
    into v_count using @._filter_tables(p_filter);
    return v_count;
end
$$;

create or replace function @._matching_ids(p_filter jsonb) returns bigint[]
language plpgsql stable set jit = off as $$
declare
    v_ids bigint[];
begin
    execute 'select array(select id' || @._all_matches(p_filter) || ')'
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

-- Takes the newest p_most ids below p_before from the first of _indexed_sources, and keeps those
-- that the other sources have too. "next" is the id below which to go on, if there are more.
create or replace function @._indexed_candidates(p_sources text[], p_before bigint, p_most integer, out ids bigint[], out next bigint)
language plpgsql stable as $$
declare
    v_source text;
begin
    execute 'select array(select id from (' || p_sources[1] || ') s where id < $1 order by id desc limit $2)' into ids using p_before, p_most + 1;
    next := case when cardinality(ids) > p_most then ids[p_most] end;
    ids := ids[:p_most];
    foreach v_source in array p_sources[2:] loop
        execute 'select array(select id from (' || v_source || ') s where id = any($1))' into ids using ids;
    end loop;
end
$$;

-- One page of the jobs that match and have ids below p_before, as _job_page gives it.
--
-- Most fields of a filter have no index, so this tests jobs one by one, newest first. To
-- bound its time it gives up after a number of them, and says where to go on.
create or replace function @._list_jobs(p_filter jsonb, p_before bigint, p_limit integer) returns json
language plpgsql stable @pinned_plans as $$
declare
    -- The jobs to search: all of the tables $1, and the candidates $2 in the tables $3.
    c_searched constant text := $sql$
        (select * from @._job_state where stored_in = any($1) and id < $4 order by id desc)
        union all
        (select * from @._job_state where stored_in = any($3) and id = any($2) and id < $4 order by id desc)
        order by id desc $sql$;
    c_joined constant text := '(' || c_searched || $sql$ limit $5) s
        left join @.job using (id, queue)
        left join @.job_detail using (id) $sql$;
    v_sources    text[] := @._indexed_sources(p_filter);
    v_reads_text boolean := p_filter ?| '{errors,searches}';
    v_most       integer := case when v_reads_text or v_sources <> '{}' then 10000 else 50000 end;
    v_whole      text[] := @._filter_tables(p_filter);
    v_narrowed   text[] := '{}';
    v_candidates bigint[];
    v_ids        bigint[];
    v_last       bigint[];
    v_next       bigint;
begin
    if v_sources <> '{}' then
        select * into v_candidates, v_next from @._indexed_candidates(v_sources, p_before, v_most);
        v_narrowed := v_whole;
        v_whole := '{}';
    elsif 'waiting' = any(v_whole) then
        -- Searching only the candidates finds a few waiting jobs among many, however old they are.
        v_candidates := @._waiting_candidates(p_filter);
        if v_candidates is not null then
            v_narrowed := '{waiting}';
            v_whole := array_remove(v_whole, 'waiting');
        end if;
    end if;

    -- Text takes time by its length, so the search also stops at 16 MiB. Neither size unpacks its
    -- value. Errors count several times over, because theirs is the size after compression.
    if v_reads_text then
        execute 'select least(count(*) + 1, $5) from (
            select sum(case when $6 then octet_length(payload) else 0 end + case when $7 then 8 * coalesce(pg_column_size(errors), 0) else 0 end)
                   over (order by id desc rows unbounded preceding) as bytes
            from ' || c_joined || ') s where bytes < 16777216'
        into v_most using v_whole, v_candidates, v_narrowed, p_before, v_most,
            p_filter @? '$.searches.in_payload', p_filter ? 'errors' or p_filter @? '$.searches.in_error';
    end if;

    -- COALESCE keeps the outer joins, so that the planner cannot start from the whole table job.
    execute 'select array(select id from ' || c_joined || ' where coalesce(' || @._filter_condition(p_filter) || ', false) order by id desc limit $6)'
    into v_ids using v_whole, v_candidates, v_narrowed, p_before, v_most, p_limit + 1;

    if cardinality(v_ids) <= p_limit then
        -- The last job that was searched, and the one after it if there is any.
        execute 'select array(select id from (' || c_searched || ' offset $5 - 1 limit 2) s)'
        into v_last using v_whole, v_candidates, v_narrowed, p_before, v_most;
    end if;
    return @._job_page(v_ids, p_limit, case when cardinality(v_last) = 2 then v_last[1] else v_next end);
end
$$;
