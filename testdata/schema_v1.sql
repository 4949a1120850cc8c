
-- Dumped from database version 15.20 (Debian 15.20-0+deb12u1)
-- Dumped by pg_dump version 15.20 (Debian 15.20-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA queue;


CREATE TYPE queue.claimed AS (
	id bigint,
	queue text,
	kind text,
	grp text,
	priority smallint,
	attempt integer,
	max_attempts integer,
	run_at timestamp with time zone,
	created_at timestamp with time zone,
	payload text,
	metadata text,
	rare text,
	place tid,
	note text
);


CREATE TYPE queue.lap AS (
	jobs queue.claimed[],
	groups text[],
	served text,
	budget bigint,
	cut boolean,
	free_at timestamp with time zone
);


CREATE FUNCTION queue.add_tally(p_writer bigint, p_queues text[], p_completed bigint[], p_errored bigint[]) RETURNS void
    LANGUAGE sql
    AS $$
    insert into "queue".tally as t
    select date_trunc('minute', now(), 'UTC'), name, p_writer, completed, errored
    from unnest(p_queues, p_completed, p_errored) n(name, completed, errored)
    on conflict (minute, queue, writer) do update
    set completed = t.completed + excluded.completed, errored = t.errored + excluded.errored
$$;


CREATE FUNCTION queue.advance_lines(p_queues text[], p_groups text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_rows tid[];
begin
    with firsts as materialized (
        select line.*, (select ctid from "queue".job
                        where id = j.id and token is null and wake_at is not distinct from 'infinity' for update skip locked) as row
        from unnest(p_queues, p_groups) line(queue, grp), lateral (
            select id from "queue".job
            where state = 'waiting' and queue = line.queue and wake_at >= 'infinity' and grp = line.grp
            order by wake_at, id limit 1) j
    ),
    noted as (insert into "queue".stalled_line select queue, grp from firsts where row is null)
    select array_agg(row) filter (where row is not null) into v_rows from firsts;
    update "queue".job set wake_at = "queue".parking(grp, run_at), blocks = true where ctid = any(v_rows);
end
$$;


CREATE FUNCTION queue.behind(p_queue text, p_kinds text[], p_priorities smallint[], p_ats timestamp with time zone[], p_ids bigint[]) RETURNS json
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return to_json(array(
        select json_build_object('Priority', l.priority, 'AfterAt', "queue".utc(j.run_at))
        from unnest(p_priorities, p_ats, p_ids) l(priority, at, id), lateral (
            select run_at from "queue".job
            where state = 'waiting' and grp is null and queue = p_queue and priority = l.priority
              and (run_at, id) <= (l.at, l.id) and kind = any(p_kinds)
            order by run_at, id limit 1) j));
end
$$;


CREATE FUNCTION queue.cancel_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_ids bigint[] := "queue".lock_jobs(p_ids, p_states);
begin
    update "queue".job set cancel_requested = true, changed_at = clock_timestamp()
    where id = any(v_ids) and token is not null;
    perform "queue".settle_all(
        array(select id from "queue".job where id = any(v_ids) and token is null), 'cancel', null);
    return cardinality(v_ids);
end
$$;


CREATE FUNCTION queue.candidates(p_states text[], p_queues text[], p_groups text[]) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_queues text[] := coalesce(p_queues, "queue".queue_names());
    v_ids    bigint[];
begin
    if '' <> all(p_groups) then
        v_ids := array(
            select id from unnest(v_queues) q, unnest(p_groups) g, lateral (
                select id from "queue".job where queue = q and grp between g and g order by grp, id offset 0) j
            limit 10001);
    else
        v_ids := array(
            select id from unnest(v_queues) name, unnest('{due,later,grouped}'::text[]) part,
                lateral (select id from "queue".part(name, part) offset 0) j
            where p_states is null or p_states && case part
                when 'due' then '{ready}'::text[] when 'later' then '{scheduled,retrying}' else '{ready,scheduled,retrying}' end
            union all
            (select id from "queue".job where 'running' = any(coalesce(p_states, '{running}')) and state = 'running'
             order by queue, seq)
            union all
            (select id from "queue".job where 'failed' = any(coalesce(p_states, '{failed}')) and state = 'failed' order by id)
            limit 10001);
    end if;
    return case when cardinality(v_ids) <= 10000 then v_ids end;
end
$$;


CREATE FUNCTION queue.census() RETURNS TABLE(queue text, kind text, state text, jobs bigint, estimated boolean, oldest timestamp with time zone)
    LANGUAGE plpgsql STABLE ROWS 10
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
#variable_conflict use_column
declare
    v_percent real := "queue".sample_size(E'"queue"."job"');
    v_queues  text[] := case when v_percent < 100 then "queue".queue_names() end;
    v_most    integer := least(10000, greatest(100, 25000 / greatest(cardinality(v_queues), 1)));
begin
    return query
    with seen as (
        -- Running and failed jobs are one part each, for all queues together.
        select *, sum(n) over (partition by part, case when part <> 'failed' then queue end)
                  > case part when 'running' then 1e9 when 'failed' then 10000 else v_most end as overflows
        from (
            select part, queue, kind, "queue".state_of(state, run_at, attempt) as state, count(*) as n, min(run_at) as oldest
            from (
                select part, j.* from unnest(v_queues) name, unnest('{due,later,grouped}'::text[]) part, lateral (
                    select queue, kind, state, run_at, attempt from "queue".part(name, part) limit v_most + 1) j
                union all
                (select state, queue, kind, state, run_at, attempt from "queue".job
                 where v_percent < 100 and state = 'running' order by queue, seq)
                union all
                (select state, queue, kind, state, run_at, attempt from "queue".job
                 where v_percent < 100 and state = 'failed' order by id desc limit 10001)
            ) j group by 1, 2, 3, 4
        ) j
    ), sampled as (
        select case when state <> 'waiting' then state when grp is not null then 'grouped'
                    when run_at <= statement_timestamp() then 'due' else 'later' end as part,
               queue, kind, "queue".state_of(state, run_at, attempt) as state,
               round(count(*) * 100 / v_percent::numeric)::bigint as n, min(run_at) as oldest
        from "queue".job tablesample system (v_percent) repeatable (1)
        where v_percent = 100 or exists (select from seen where overflows)
        group by 1, 2, 3, 4
    )
    select queue::text collate "default", kind::text collate "default", state collate "default",
           max(n), bool_or(overflows), min(oldest)
    from (
        select * from seen
        union all
        select *, v_percent < 100 from sampled s
        where v_percent = 100 or (part, queue) in (select part, queue from seen where overflows)
           or part = 'failed' and exists (select from seen where overflows and part = 'failed')
        union all
        -- A few due jobs among many grouped ones would slip through the sample.
        select 'grouped', q.queue, j.kind, 'ready', count(*), min(j.run_at), true
        from (select distinct queue from seen where overflows and part = 'grouped') q, lateral (
            select kind, run_at from "queue".job
            where state = 'waiting' and grp is not null and wake_at is null and queue = q.queue
            order by priority desc limit v_most) j
        group by 2, 3
        union all
        -- What the sample did not find is an estimate too. These rows have no kind.
        select part, queue, null, s.state, 0, null, true
        from (select distinct part, queue from seen where overflows and part in ('later', 'grouped')) p,
             unnest('{ready,scheduled,retrying}'::text[]) s(state)
        where part = 'grouped' or s.state <> 'ready'
    ) j group by part, queue, kind, state;
end
$$;


CREATE FUNCTION queue.check_lease(p_lease bigint, p_epoch integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    if pg_try_advisory_xact_lock_shared(p_lease) then
        perform from "queue".lease
        where id = p_lease and epoch = p_epoch and not revoked and expires_at > clock_timestamp();
        if found then
            return true;
        end if;
    end if;
    raise exception 'the lease is not live' using errcode = 'QU001';
end
$$;


CREATE FUNCTION queue.claim(p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_horizon bigint, p_survey boolean, p_queues text[], p_wants integer[], p_first integer[], p_last integer[], p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[]) RETURNS SETOF queue.claimed
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_now     timestamptz := clock_timestamp();
    v_live    boolean := "queue".check_lease(p_lease, p_epoch);
    v_gated   text[];
    v_survey  record;
    v_paused  text[];
    v_fair    text[];
    v_skip    text[] := '{}';
    v_rows    tid[];
    v_weights integer[];
    v_weight  bigint;
    v_seq     bigint;
    v_wanted  bigint := 0;
    v_scan    interval;
    v_next    timestamptz;
    v_cut     boolean := false;
begin
    -- The lock comes before the look, so that no claim slips past a limit that is just being set.
    for q in 1 .. cardinality(p_queues) loop
        v_wanted := v_wanted + p_wants[q];
        if not pg_try_advisory_xact_lock_shared("queue".queue_lock(p_queues[q]), -2) then
            v_gated := v_gated || p_queues[q];
        end if;
    end loop;
    if p_survey or v_gated is not null
        or exists (select from "queue".queue_setting where name = any(p_queues) and (paused or limited or stale))
    then
        v_survey := "queue".survey(p_kinds, p_queues, v_gated, p_first, p_last, p_priorities, p_after_at, p_after_id, v_now);
        v_paused := v_survey.paused;
        v_fair := v_survey.fair;
        v_skip := v_survey.skip;
    end if;

    select array_agg(j.row), array_agg(j.weight), sum(j.weight) into v_rows, v_weights, v_weight
    from generate_series(1, cardinality(p_queues)) q,
    lateral (
        select j.* from generate_series(p_first[q], p_last[q]) lane,
        lateral (
            select ctid as row, "queue".weight(payload, progress, errors)
            from "queue".job
            where state = 'waiting' and grp is null and queue = p_queues[q] and priority = p_priorities[lane]
              and (run_at, id) > (p_after_at[lane], p_after_id[lane]) and run_at <= v_now
              and kind = any(p_kinds) and (expires_at is null or expires_at > v_now)
            order by run_at, id
            limit p_wants[q]
            for update skip locked
        ) j
        limit p_wants[q]
    ) j
    where p_queues[q] <> all(v_skip);
    v_scan := clock_timestamp() - v_now;

    if v_weight > "queue".reply_budget() then
        v_rows := v_rows[:"queue".fitting(v_weights, "queue".reply_budget())];
        v_cut := true;
    end if;
    if v_rows is not null then
        v_seq := nextval(E'"queue"."claim_seq"');
    return query
    update "queue".job j
    set state = 'running', attempt = j.attempt + 1, started_at = v_now, lease_id = p_lease, token = p_token,
        seq = v_seq, wake_at = null, unique_key = case when not j.debounced then j.unique_key end
    where j.ctid = any(v_rows)
    returning j.id, j.queue, j.kind, coalesce(j.grp, ''), j.priority, j.attempt, j.max_attempts, j.run_at,
        j.created_at, j.payload, j.metadata::text,
        case when j.snoozes > 0 or num_nonnulls(j.errors, j.progress, j.expires_at, j.schedule) > 0 then
            json_build_object('snoozes', j.snoozes, 'errors', j.errors, 'progress', j.progress,
                'expires_at', "queue".utc(j.expires_at), 'schedule', j.schedule, 'tick', "queue".utc(j.tick))::text
        end,
        j.ctid, null::text;
    end if;

    -- Workers are left over, so say when the next job falls due.
    if coalesce(cardinality(v_rows), 0) < v_wanted then
        select min(at) into v_next
        from unnest(p_queues) name, "queue".next_due(name, p_kinds, v_now, v_now + "queue".micros(p_horizon));
    end if;

    return next "queue".note(json_build_object(
        'now', "queue".utc(v_now), 'next', "queue".utc(v_next), 'cut', v_cut, 'paused', v_paused, 'fair', v_fair,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;


CREATE FUNCTION queue.claim_fair(p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_horizon bigint, p_queue text, p_want integer, p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[]) RETURNS SETOF queue.claimed
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '200ms'
    AS $$
declare
    s           "queue".queue_setting;
    t           "queue".turn;
    lap         "queue".lap;
    v_live      boolean := "queue".check_lease(p_lease, p_epoch);
    v_kinds     bigint := hash_array_extended(p_kinds, 0);
    v_exclusive boolean;
    v_counting  boolean;
    v_now       timestamptz;
    v_seq       bigint;
    v_running   text[] := '{}'; -- the group of each running job
    v_room      integer := p_want;
    v_rate      record;
    v_lane      record;
    v_picked    record;
    v_lanes     json[];
    v_budget    bigint := "queue".reply_budget();
    v_cut       boolean := false;
    v_grouped   boolean := false;
    v_moved     boolean := false;
    v_next      timestamptz;
    v_scan      interval := '0';
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'limits need READ COMMITTED' using errcode = 'QU002';
    end if;
    v_exclusive := exists (select from "queue".queue_setting where name = p_queue and (limited or stale));
    if v_exclusive then
        perform pg_advisory_xact_lock("queue".queue_lock(p_queue), -2);
    else
        perform pg_advisory_xact_lock_shared("queue".queue_lock(p_queue), -2);
    end if;
    select * into s from "queue".queue_setting where name = p_queue;
    s.ordered := coalesce(s.ordered, false);
    s.stale := coalesce(s.stale, false);
    v_now := clock_timestamp();
    v_seq := nextval(E'"queue"."claim_seq"');

    if s.paused then
        v_room := 0;
    elsif (s.limited or s.stale) and not v_exclusive then
        v_room := 0;
        v_cut := true;
    else
        v_cut := "queue".unpark(p_queue, v_now);
        if s.stale then
            v_cut := "queue".unpark_stale(p_queue, s.revision) or v_cut;
        end if;
        select * into t from "queue".turn where queue = p_queue and kinds = v_kinds order by seq desc limit 1;
        t.served := coalesce(t.served, array_fill(''::text, array[9], array[-4]));

        -- Whatever runs now was open at the last count or has been claimed since,
        -- so the count never walks the dead entries of older claims.
        v_counting := coalesce(s.ordered or s.concurrency > 0 or s.group_concurrency > 0, false);
        if v_counting then
            select coalesce(array_agg(coalesce(grp, '')), '{}'), array_agg(distinct seq) into v_running, t.open from (
                select j.* from unnest(case when t.revision = s.revision then t.open end) o(seq), lateral (
                    select grp, seq from "queue".job
                    where state = 'running' and queue = p_queue and seq between o.seq and o.seq order by seq) j
                union all
                (select grp, seq from "queue".job
                 where state = 'running' and queue = p_queue and seq >= case when t.revision = s.revision then t.seq else 0 end
                 order by seq)
            ) running;
            v_room := least(v_room, s.concurrency - cardinality(v_running));
        end if;
        if s.rate is not null then
            select * into v_rate from "queue".rate_room(p_queue, '', s.rate, s.rate_per, v_now);
            if coalesce(v_rate.room, s.rate) < v_room then
                v_room := coalesce(v_rate.room, s.rate);
                v_next := coalesce(v_rate.free_at, v_now + s.rate_per);
            end if;
        end if;
    end if;

    if v_room > 0 then
        for v_lane in
            select l.priority, coalesce(first.run_at, v_now) as at, coalesce(first.id - 1, 0) as id,
                   first.id is not null as plain, clock_timestamp() - v_now as scan,
                   -- From the last group served first, since dead entries lie behind it.
                   (select true from unnest(array[t.served[l.priority], '']) after, lateral (
                        select from "queue".job
                        where state = 'waiting' and wake_at is null and queue = p_queue and priority = l.priority and grp > after
                        order by grp, run_at limit 1) j
                    limit 1) is not null as grouped
            from unnest(p_priorities, p_after_at, p_after_id) l(priority, at, id)
            left join lateral "queue".first_in_lane(p_queue, l.priority, p_kinds, l.at, l.id, v_now) first on true
        loop
            v_lanes := v_lanes || json_build_object('Priority', v_lane.priority, 'AfterAt', "queue".utc(v_lane.at), 'AfterID', v_lane.id);
            v_scan := v_lane.scan;
            v_grouped := v_grouped or v_lane.grouped;
            continue when v_room = 0 or v_budget < 0 or not (v_lane.plain or v_lane.grouped);

            if v_lane.grouped then
                lap := "queue".take_turns(s, p_queue, v_lane.priority, p_kinds,
                    case when s.ordered or s.group_concurrency > 0 then
                        (select jsonb_object_agg(name, n) from (select name, count(*) as n from unnest(v_running) name group by name) c) end,
                    v_room, t.served[v_lane.priority], v_budget, v_lane.at, v_lane.id, p_lease, p_token, v_seq, v_now);
                return query select * from unnest(lap.jobs);
            else -- there are no turns to take
                v_picked := "queue".pick(p_queue, v_lane.priority, p_kinds, '{""}', '{1}', null,
                    v_room, v_room, v_lane.at, v_lane.id, v_now, v_budget);
                continue when v_picked.rows is null;
                lap := row(null, v_picked.groups, t.served[v_lane.priority], v_picked.budget, false, null);
                return query select * from "queue".start(v_picked.rows, p_lease, p_token, v_seq, v_now);
            end if;

            if s.rate is not null then
                perform "queue".log_starts(p_queue, array_fill(''::text, array[cardinality(lap.groups)]), s.rate_per, v_now);
            end if;
            if s.group_rate is not null then
                perform "queue".log_starts(p_queue, array_remove(lap.groups, ''), s.group_rate_per, v_now);
            end if;
            v_running := v_running || lap.groups;
            v_room := v_room - cardinality(lap.groups);
            v_moved := v_moved or lap.served <> t.served[v_lane.priority];
            t.served[v_lane.priority] := lap.served;
            v_budget := lap.budget;
            v_cut := v_cut or lap.cut or v_budget < 0;
            v_next := least(v_next, lap.free_at);
        end loop;
        if v_room > 0 then
            v_next := least(v_next, (
                select at from "queue".next_due(p_queue, p_kinds, v_now, v_now + "queue".micros(p_horizon))));
        end if;
    end if;

    if v_moved or v_counting then
        delete from "queue".turn where ctid = (
            select ctid from "queue".turn where queue = p_queue and kinds = v_kinds and seq between t.seq and t.seq
            order by seq for update skip locked);
        if found or v_counting or t.seq is null then -- else a claim beside this one has moved the turn on
            insert into "queue".turn
            values (p_queue, v_kinds, v_seq, v_now, t.served, t.open, case when v_counting then s.revision end);
        end if;
    end if;

    return next "queue".note(json_build_object(
        'now', "queue".utc(v_now), 'next', "queue".utc(v_next), 'cut', v_cut, 'lanes', v_lanes,
        'fair', case when s.limited or s.stale or v_grouped then array[p_queue] end,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;


CREATE FUNCTION queue.complete(p_ids bigint[], p_token bigint, p_results text[], p_keep bigint, p_idle_ms bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '0'
    AS $$
declare
    v_rows tid[];
begin
    perform set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
    v_rows := array(
        select ctid from "queue".job where id = any(p_ids) and token = p_token
        order by unique_key, id for update); -- as lock_jobs() does
    if cardinality(v_rows) < cardinality(p_ids) then
        return false;
    elsif '' = all(p_results) then
        perform "queue".finish(v_rows, 'completed', "queue".micros(p_keep));
    else
        perform "queue".settle(p_ids, array_fill('complete'::text, array[cardinality(p_ids)]), null, null,
            p_results, "queue".micros(p_keep));
    end if;
    return true;
end
$$;


CREATE FUNCTION queue.delete_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_ids  bigint[] := "queue".lock_jobs(p_ids, p_states);
    v_rows tid[] := array(select ctid from "queue".job where id = any(v_ids) and token is null);
    v_past bigint;
begin
    perform "queue".finish(v_rows, 'cancelled', '0');
    delete from "queue".history where ctid = any(array(
        select ctid from "queue".history where id = any(p_ids) and (p_states is null or state = any(p_states))
        order by id for update));
    get diagnostics v_past = row_count;
    return cardinality(v_rows) + v_past;
end
$$;


CREATE FUNCTION queue.due_in(p_queue text, p_kinds text[], p_limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_now  timestamptz := clock_timestamp();
    v_next timestamptz;
begin
    if exists (select from "queue".queue_setting where name = p_queue and paused) then
        return p_limit;
    elsif exists (select from "queue".queue_setting where name = p_queue and stale)
        or (select due from "queue".grouped_due(p_queue, v_now)) then
        return 0;
    end if;
    select at into v_next from "queue".next_due(p_queue, p_kinds, '-infinity', v_now + "queue".micros(p_limit));
    return least(date_part('epoch', v_next - v_now) * 1e6, p_limit);
end
$$;


CREATE FUNCTION queue.evict(p_tags bigint[], p_spare_busy boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_pid integer;
begin
    for v_pid in
        select pid from pg_locks l
        where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock' and pid <> pg_backend_pid()
          and (classid::bigint << 32 | objid::bigint) = any(p_tags)
          and (not p_spare_busy or (select wait_event_type = 'Client' from pg_stat_get_activity(l.pid)))
    loop
        begin
            perform pg_terminate_backend(v_pid);
        exception when insufficient_privilege then
            null;
        end;
    end loop;
end
$$;


CREATE FUNCTION queue.expire(p_ids bigint[]) RETURNS void
    LANGUAGE sql
    AS $$
    select "queue".settle_all(p_ids, 'cancel', 'the job expired before it could run')
$$;


CREATE FUNCTION queue.failures() RETURNS json
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_queues text[] := "queue".queue_names();
    v_most   integer := least(10000, greatest(100, 25000 / greatest(cardinality(v_queues), 1)));
begin
    return (
        with seen as (
            select 'failed' as state, id, kind, errors, changed_at, row_number() over () > 10000 as extra from (
                select * from "queue".job where state = 'failed' order by id desc limit 10001) j
            union all
            select 'retrying', j.id, j.kind, j.errors, j.changed_at, j.extra
            from unnest(v_queues) name, lateral (
                (select id, kind, errors, changed_at, attempt, run_at, row_number() over () > v_most as extra
                 from "queue".part(name, 'later') limit v_most + 1)
                union all
                select id, kind, errors, changed_at, attempt, run_at, row_number() over () > v_most from (
                    select * from "queue".job
                    where state = 'waiting' and queue = name and wake_at > statement_timestamp() and wake_at < 'infinity'
                    order by wake_at limit v_most + 1) parked) j
            where j.extra or j.attempt > 0 and j.run_at > statement_timestamp()
        ), weighed as (
            select state, id, kind, errors, changed_at,
                   extra or coalesce(sum(pg_column_size(errors)) over earlier, 0) > 4194304 as extra
            from seen
            window earlier as (partition by state order by id desc rows between unbounded preceding and 1 preceding)
        )
        select coalesce(json_agg(g), '[]') from (
            select state, kind, coalesce(errors->-1->>'message', '') collate "C" as error, count(*), max(id) as job_id,
                   "queue".utc(max(changed_at)) as last_at,
                   state in (select state from weighed where extra) as partial
            from weighed where not extra
            group by 1, 2, 3 order by 4 desc, 5 desc limit 200) g);
end
$$;


CREATE FUNCTION queue.state_of(state text, run_at timestamp with time zone, attempt integer) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    select case
        when state in ('running', 'failed') then state
        when run_at <= statement_timestamp() then 'ready'
        when attempt > 0 then 'retrying'
        else 'scheduled'
    end
$$;


CREATE SEQUENCE queue.job_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE queue.job (
    id bigint DEFAULT nextval('queue.job_id'::regclass) NOT NULL,
    run_at timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    changed_at timestamp with time zone,
    expires_at timestamp with time zone,
    tick timestamp with time zone,
    lease_id bigint,
    token bigint,
    seq bigint,
    wake_at timestamp with time zone,
    attempt integer DEFAULT 0 NOT NULL,
    max_attempts integer NOT NULL,
    snoozes integer DEFAULT 0 NOT NULL,
    crashes smallint DEFAULT 0 NOT NULL,
    priority smallint NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    debounced boolean DEFAULT false NOT NULL,
    blocks boolean DEFAULT false NOT NULL,
    state text DEFAULT 'waiting'::text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C",
    payload text NOT NULL,
    progress text,
    result text,
    metadata jsonb,
    errors jsonb,
    schedule text,
    unique_key bytea
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate=off);


CREATE VIEW queue.live_job AS
 SELECT job.id,
    job.kind,
    job.queue,
    job.grp,
    job.priority,
    queue.state_of(job.state, job.run_at, job.attempt) AS state,
    job.attempt,
    job.max_attempts,
    job.snoozes,
    job.cancel_requested,
    job.created_at,
    job.run_at,
    job.started_at,
        CASE
            WHEN (job.state = 'failed'::text) THEN job.changed_at
            ELSE NULL::timestamp with time zone
        END AS finished_at,
    GREATEST(job.created_at, job.started_at, job.changed_at) AS updated_at,
    job.expires_at,
    job.schedule,
    job.tick,
    job.payload,
    job.progress,
    job.result,
    job.metadata,
    job.errors,
    job.state AS stored_state
   FROM queue.job;


CREATE FUNCTION queue.find(p_ids bigint[]) RETURNS SETOF queue.live_job
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return query
    select * from "queue".live_job where id = any(p_ids)
    union all
    select * from "queue".past_job where id = any(p_ids);
end
$$;


CREATE FUNCTION queue.finish(p_rows tid[], p_state text, p_keep interval, p_ids bigint[] DEFAULT NULL::bigint[], p_tokens bigint[] DEFAULT NULL::bigint[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_now     timestamptz := clock_timestamp();
    v_queues  text[];
    v_blocked text[];
    v_groups  text[];
begin
    with gone as (
        delete from "queue".job j using generate_series(1, cardinality(p_rows)) i
        where j.ctid = p_rows[i] and (p_ids is null or j.id + 0 = p_ids[i] and j.token = p_tokens[i])
        returning j.*
    ),
    kept as (
        insert into "queue".history
        select id, run_at, created_at, v_now, v_now + keep, started_at, expires_at, tick, attempt, max_attempts,
               snoozes, priority, debounced, p_state, queue, kind, grp, payload, progress, result, metadata, errors,
               schedule, unique_key
        from (
            select *, coalesce(p_keep, (select max(l.keep) from "queue".lease l where l.queues ? gone.queue and not l.pull),
                               '24 hours') as keep
            from gone
        ) j
        where keep > '0'
    )
    select array_agg(queue), array_agg(queue) filter (where blocks), array_agg(grp) filter (where blocks)
    into v_queues, v_blocked, v_groups
    from gone;

    if v_groups is not null then
        perform "queue".advance_lines(v_blocked, v_groups);
    end if;
    -- A slot or a line has come free.
    perform "queue".wake(name) from "queue".queue_setting where name = any(v_queues) and limited;
    return coalesce(cardinality(v_queues), 0);
end
$$;


CREATE FUNCTION queue.fire(p_name text, p_revision bigint, p_seen timestamp with time zone, p_ticks timestamp with time zone[], p_next timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '100ms'
    AS $$
declare
    s "queue".schedule;
begin
    select * into s from "queue".schedule
    where name = p_name and revision = p_revision and next_at = p_seen
    order by name for update skip locked;
    if not found then
        return false;
    end if;
    update "queue".schedule set next_at = p_next, last_at = coalesce(p_ticks[cardinality(p_ticks)], last_at)
    where name = p_name;
    perform "queue".put(s.spec || jsonb_build_object('schedule', p_name, 'tick', "queue".utc(tick)), s.payload)
    from unnest(p_ticks) tick;
    return true;
end
$$;


CREATE FUNCTION queue.first_due(p_queue text) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return (select min(run_at) from generate_series(-4, 4) lane, lateral (
        select run_at from "queue".job
        where state = 'waiting' and grp is null and queue = p_queue and priority = lane and run_at <= statement_timestamp()
        order by run_at, id limit 1) j);
end
$$;


CREATE FUNCTION queue.first_in_lane(p_queue text, p_priority smallint, p_kinds text[], p_after_at timestamp with time zone, p_after_id bigint, p_now timestamp with time zone) RETURNS TABLE(run_at timestamp with time zone, id bigint)
    LANGUAGE sql STABLE
    AS $$
    select run_at, id from "queue".job
    where state = 'waiting' and grp is null and queue = p_queue and priority = p_priority
      and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now and kind = any(p_kinds)
    order by run_at, id limit 1
$$;


CREATE FUNCTION queue.fitting(p_weights integer[], p_budget bigint) RETURNS integer
    LANGUAGE plpgsql
    AS $$
begin
    for i in 1 .. cardinality(p_weights) loop
        p_budget := p_budget - p_weights[i];
        if p_budget < 0 and i > 1 then
            return i - 1;
        end if;
    end loop;
    return cardinality(p_weights);
end
$$;


CREATE TABLE queue.queue_setting (
    name text NOT NULL COLLATE pg_catalog."C",
    paused boolean DEFAULT false NOT NULL,
    concurrency integer,
    group_concurrency integer,
    rate integer,
    rate_per interval,
    group_rate integer,
    group_rate_per interval,
    ordered boolean DEFAULT false NOT NULL,
    limited boolean GENERATED ALWAYS AS ((ordered OR (COALESCE(concurrency, group_concurrency, rate, group_rate) IS NOT NULL))) STORED NOT NULL,
    revision bigint DEFAULT 1 NOT NULL,
    stale boolean DEFAULT false NOT NULL
);


CREATE FUNCTION queue.full_groups(s queue.queue_setting, p_group text) RETURNS TABLE(name text, by_rate boolean)
    LANGUAGE plpgsql STABLE ROWS 10
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return query
    select g.grp, g.by_rate from (
        select grp, false as by_rate from (
            select grp from "queue".job where s.group_concurrency > 0 and state = 'running' and queue = s.name order by seq) j
        where grp = coalesce(p_group, grp) group by grp having count(*) >= s.group_concurrency
        union all
        select grp, true from (
            select p_group as grp where p_group is not null
            union
            select grp from (select queue, grp from "queue".start_log
                             where p_group is null and s.group_rate > 0 order by until desc limit 2500) l
            where queue = s.name and grp <> ''
        ) l, "queue".rate_room(s.name, grp, s.group_rate, s.group_rate_per, statement_timestamp()) r
        where r.room <= 0
    ) g
    where p_group is not null or (
        select bool_or(run_at <= statement_timestamp()) from (
            select run_at from "queue".job
            where queue = s.name and grp between g.grp and g.grp and state = 'waiting' order by grp, id limit 10) line);
end
$$;


CREATE FUNCTION queue.grouped_due(p_queue text, p_now timestamp with time zone) RETURNS TABLE(due boolean)
    LANGUAGE sql STABLE
    AS $$
    (select true from "queue".job where state = 'waiting' and grp is not null and wake_at is null and queue = p_queue
     order by priority desc limit 1)
    union all
    (select true from "queue".job where state = 'waiting' and queue = p_queue and wake_at <= p_now order by wake_at limit 1)
    limit 1
$$;


CREATE FUNCTION queue.head_of(p_queue text, p_group text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return (select id from "queue".job where queue = p_queue and grp between p_group and p_group order by grp, id limit 1);
end
$$;


CREATE FUNCTION queue.heartbeat(p_lease bigint, p_queues text[], p_completed bigint[], p_errored bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '0'
    AS $$
begin
    update "queue".lease set expires_at = clock_timestamp() + duration, suspected_at = null
    where id = p_lease and not revoked;
    if not found then
        return null;
    end if;
    perform "queue".add_tally(p_lease, p_queues, p_completed, p_errored);
    return array(select id from "queue".job where state = 'running' and cancel_requested and lease_id = p_lease
                 order by state, id);
end
$$;


CREATE FUNCTION queue.held_groups(p_queue text) RETURNS TABLE(name text, head bigint, failed boolean)
    LANGUAGE plpgsql STABLE ROWS 10
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return query
    select h.grp, h.id, h.state = 'failed' from (
        (select * from (select id, queue, grp, state from "queue".job where state = 'failed' order by id limit 20000) j
         where queue = p_queue and grp is not null limit 2500)
        union all
        (select id, queue, grp, state from "queue".job
         where state = 'waiting' and queue = p_queue and wake_at > statement_timestamp() and wake_at < 'infinity'
           and run_at > statement_timestamp()
         order by wake_at limit 2500)
    ) h
    where (select min(id) = h.id and bool_or(state = 'waiting' and run_at <= statement_timestamp()) from (
               select id, state, run_at from "queue".job
               where queue = p_queue and grp between h.grp and h.grp order by grp, id limit 10) line);
end
$$;


CREATE FUNCTION queue.id_below(p_among text, p_before bigint, p_depth integer) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return case p_among
        when 'live' then (select id from "queue".job where id < p_before order by id desc offset p_depth limit 1)
        when 'past' then (select id from "queue".history where id < p_before order by id desc offset p_depth limit 1)
        else (select id from "queue".job where state = 'failed' and id < p_before order by id desc offset p_depth limit 1)
    end;
end
$$;


CREATE FUNCTION queue.insert(kind text, payload json, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval) RETURNS bigint
    LANGUAGE sql
    AS $$
    select "queue".insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires,
                               metadata, group_name, unique_key, unique_for, debounce)
$$;


CREATE FUNCTION queue.insert(kind text, payload jsonb, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval) RETURNS bigint
    LANGUAGE sql
    AS $$
    select "queue".insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires,
                               metadata, group_name, unique_key, unique_for, debounce)
$$;


CREATE FUNCTION queue.insert(kind text, payload text, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval) RETURNS bigint
    LANGUAGE plpgsql
    AS $_$
declare
    v_now     timestamptz := clock_timestamp();
    v_due     timestamptz := coalesce(run_at, v_now + coalesce(delay, debounce, '0'));
    v_mode    text := case when debounce is not null then 'debounce' when unique_for is not null then 'window'
                           when unique_key is not null then 'unique' end;
    v_problem text := case
        when coalesce(octet_length(kind), 0) not between 1 and 128 then 'kind must be 1 to 128 bytes'
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when octet_length(group_name) > 255 then 'group_name must be at most 255 bytes'
        when payload is null then 'payload must not be null'
        when octet_length(payload) > 16777216 then 'payload must be at most 16 MiB'
        when priority is null or priority not between -4 and 4 then 'priority must be from -4 to 4'
        when coalesce(max_attempts, 0) not between 1 and 1000000 then 'max_attempts must be from 1 to 1000000'
        when num_nonnulls(delay, run_at, debounce) > 1 then 'give only one of delay, run_at and debounce'
        when v_due < '1970-01-01Z' or v_due >= '9999-01-01Z' then 'the job must be due between the years 1970 and 9998'
        when v_now + expires <= greatest(v_due, v_now) then 'the job would expire before it is due'
        when greatest(expires, unique_for) > '290 years' then 'expires and unique_for must be at most 290 years'
        when v_mode is not null and coalesce(unique_key, '') = '' then 'unique_key must not be empty'
        when num_nonnulls(unique_for, debounce) > 1 then 'give only one of unique_for and debounce'
        when unique_for <= '0' or debounce < '0' then 'unique_for must be positive and debounce not negative'
        when jsonb_typeof(metadata) <> 'object'
            or jsonb_path_exists(metadata, 'strict $.* ? (@.type() != "string")', silent => true)
            then 'metadata must be an object of strings'
        when octet_length(metadata::text) > 65536 then 'metadata must be at most 64 KiB'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = 'queue: insert: ' || v_problem;
    end if;
    return ("queue".put(jsonb_strip_nulls(jsonb_build_object(
        'kind', kind, 'queue', queue, 'group', nullif(group_name, ''), 'priority', priority,
        'run_at', "queue".utc(v_due), 'max_attempts', max_attempts, 'metadata', metadata, 'mode', v_mode,
        'expires', (extract(epoch from v_now + expires - v_now) * 1000000)::bigint,
        'period', (extract(epoch from v_now + unique_for - v_now) * 1000000)::bigint,
        'key', encode(sha256(convert_to(v_mode || octet_length(kind) || ':' || kind || unique_key, 'UTF8')), 'base64')
    )), payload::json::text)).job_id;
end
$_$;


CREATE FUNCTION queue.is_active(p_lease bigint) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select p_lease is null or exists (select from "queue".lease where id = p_lease and not revoked)
$$;


CREATE FUNCTION queue.leave(p_lease bigint, p_settled boolean, p_queues text[], p_completed bigint[], p_errored bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '1s'
    AS $$
begin
    -- Under the lease's id, every pull would add a row.
    perform "queue".add_tally(pg_backend_pid(), p_queues, p_completed, p_errored);
    if not p_settled then
        p_settled := "queue".reconcile(p_lease, 2147483647, '{}', '{}');
    end if;
    if p_settled then
        delete from "queue".lease where id = p_lease and not revoked;
    else
        update "queue".lease set revoked = true where id = p_lease;
    end if;
end
$$;


CREATE FUNCTION queue.lock_jobs(p_ids bigint[], p_states text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return array(
        select id from "queue".job
        where id = any(p_ids) and (p_states is null or "queue".state_of(state, run_at, attempt) = any(p_states))
        order by unique_key, id for update);
end
$$;


CREATE FUNCTION queue.log_starts(p_queue text, p_groups text[], p_per interval, p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "queue".start_log
    select greatest(p_now, last.at), greatest(p_now, last.at) + p_per, coalesce(last.total, 0) + g.jobs, g.jobs, p_queue, g.name
    from (select name, count(*) as jobs from unnest(p_groups) name group by name) g
    left join lateral (select at, total from "queue".start_log where queue = p_queue and grp = g.name
                       order by at desc, total desc limit 1) last on true;
end
$$;


CREATE FUNCTION queue.maintain(p_lease bigint, p_declared text[], p_pruned_to timestamp with time zone) RETURNS json
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '100ms'
    AS $$
declare
    v_now      timestamptz := clock_timestamp();
    v_rescued  integer := "queue".rescue();
    v_expiring boolean := "queue".sweep(v_now);
    v_prune    record := "queue".prune(p_pruned_to, v_now);
    v_windows  integer;
begin
    delete from "queue".unique_window where ctid = any(array(
        select ctid from "queue".unique_window where until <= v_now order by until limit 10000 for update skip locked));
    get diagnostics v_windows = row_count;

    delete from "queue".tally where ctid = any(array(
        select ctid from "queue".tally where minute < v_now - interval '25 hours'
        order by minute limit 10000 for update skip locked));

    return json_build_object(
        'now', "queue".utc(v_now), 'rescued', v_rescued, 'pruned_to', "queue".utc(v_prune.pruned_to),
        'more', "queue".tidy_groups(p_lease, v_now) or v_expiring or v_prune.more or v_windows = 10000,
        'overdue', exists (
            select from "queue".lease me, "queue".lease l
            where me.id = p_lease and not l.revoked and l.expires_at < v_now and (
                select true from "queue".job where state = 'running' and lease_id = l.id and me.queues ? queue
                order by queue, seq limit 1)),
        'schedules', case when p_lease <> 0 then "queue".review_schedules(p_lease, p_declared, v_now) end);
end
$$;


CREATE FUNCTION queue.make_ready(p_ids bigint[], p_now timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_count bigint;
begin
    update "queue".job
    set run_at = case when state = 'failed' then p_now else least(run_at, p_now) end,
        expires_at = case when expires_at > p_now then expires_at end,
        max_attempts = greatest(max_attempts, attempt + 1), state = 'waiting', wake_at = null, changed_at = p_now
    where id = any(p_ids);
    get diagnostics v_count = row_count;
    return v_count;
end
$$;


CREATE FUNCTION queue.micros(n bigint) RETURNS interval
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select n * interval '1 microsecond'
$$;


CREATE FUNCTION queue.next_due(p_queue text, p_kinds text[], p_from timestamp with time zone, p_to timestamp with time zone) RETURNS TABLE(at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select min(at) from (
        select run_at as at from generate_series(-4, 4) lane, lateral (
            select run_at from "queue".job
            where state = 'waiting' and grp is null and queue = p_queue and priority = lane
              and run_at > p_from and run_at <= p_to and kind = any(p_kinds)
            order by run_at limit 1) j
        union all
        (select wake_at from "queue".job
         where state = 'waiting' and queue = p_queue and wake_at > p_from and wake_at <= p_to order by wake_at limit 1)
    ) firsts
$$;


CREATE FUNCTION queue.note(note json) RETURNS queue.claimed
    LANGUAGE sql STABLE
    AS $$
    select row(null, null, null, null, null, null, null, null, null, null, null, null, null, note::text)::"queue".claimed
$$;


CREATE FUNCTION queue.open_attempt(p_tag bigint, p_idle_ms bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_try_advisory_xact_lock_shared(p_tag),
            set_config('idle_in_transaction_session_timeout', least(p_idle_ms, 2147483647)::text, true);
    if current_setting('transaction_timeout', true) <> '0' then
        perform set_config('transaction_timeout', '0', true);
    end if;
end
$$;


CREATE FUNCTION queue.park(p_queue text, p_priority smallint, p_groups text[], p_heads bigint[], p_untils timestamp with time zone[], p_now timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_heads  tid[];
    v_ids    bigint[];
    v_held   text[];
    v_rows   tid[];
    v_untils timestamptz[];
begin
    select array_agg(h.ctid), array_agg(head), array_agg(h.grp) into v_heads, v_ids, v_held
    from unnest(p_heads) head, lateral (
        select ctid, grp from "queue".job where id = head and token is null for update skip locked) h;
    update "queue".job set blocks = true where ctid = any(v_heads);

    select array_agg(row), array_agg(until) into v_rows, v_untils from (
        select j.ctid as row, g.until
        from (
            select name, head, 'infinity'::timestamptz as until, 100 as most from unnest(v_held, v_ids) h(name, head)
            union all
            select name, 0, until, most
            from unnest(p_groups, p_heads, p_untils) g(name, head, until),
                 lateral (select least(1000, greatest(0, 8 * date_part('epoch', until - p_now)))::integer as most) m
            where head is null and until is not null and (
                select id from "queue".job
                where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
                order by run_at, id offset most limit 1) is null
        ) g,
        lateral (
            select ctid from "queue".job
            where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
              and id + 0 > g.head
            order by run_at, id limit g.most for update skip locked) j
        limit 2000
    ) p;
    update "queue".job j set wake_at = p.until from unnest(v_rows, v_untils) p(row, until) where j.ctid = p.row;
    return coalesce(cardinality(v_rows), 0);
end
$$;


CREATE FUNCTION queue.parking(grp text, run_at timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$
    select case when grp is not null and run_at > clock_timestamp() then run_at end
$$;


CREATE FUNCTION queue.part(p_queue text, p_part text) RETURNS SETOF queue.job
    LANGUAGE sql STABLE
    AS $$
    select j.* from generate_series(4, -4, -1) lane, lateral (
        select * from "queue".job
        where state = 'waiting' and grp is null and queue = p_queue and priority = lane
          and run_at > case p_part when 'due' then '-infinity' else statement_timestamp() end
          and run_at <= case p_part when 'due' then statement_timestamp() else 'infinity' end
        order by run_at, id offset 0) j
    where p_part <> 'grouped'
    union all
    (select * from "queue".job where p_part = 'grouped' and queue = p_queue and grp is not null and state = 'waiting'
     order by grp, id)
$$;


CREATE FUNCTION queue.past_census() RETURNS TABLE(queue text, state text, jobs bigint)
    LANGUAGE plpgsql STABLE ROWS 10
    SET jit TO 'off'
    AS $$
declare
    v_percent real := "queue".sample_size(E'"queue"."history"');
begin
    return query
    select h.queue, h.state, round(count(*) * 100 / v_percent::numeric)::bigint
    from "queue".history h tablesample system (v_percent) repeatable (1) group by 1, 2;
end
$$;


CREATE FUNCTION queue.pick(p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_rooms integer[], p_heads bigint[], p_share integer, p_limit integer, p_after_at timestamp with time zone, p_after_id bigint, p_now timestamp with time zone, p_budget bigint, OUT rows tid[], OUT groups text[], OUT budget bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_weights integer[];
begin
    select array_agg(row), array_agg(name), array_agg(weight), p_budget - coalesce(sum(weight), 0)
    into rows, groups, v_weights, budget from (
        select j.*, g.name from unnest(p_groups, p_rooms, p_heads) g(name, room, head), lateral (
            select * from (
                select ctid as row, "queue".weight(payload, progress, errors) from "queue".job
                where g.name = '' and state = 'waiting' and grp is null and queue = p_queue and priority = p_priority
                  and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now
                  and kind = any(p_kinds) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit p_share for update skip locked) ungrouped
            union all
            select * from (
                select ctid, "queue".weight(payload, progress, errors) from "queue".job
                where g.name <> '' and g.head is null
                  and state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
                  and kind = any(p_kinds) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share) for update skip locked) grouped
            union all
            select * from (
                select ctid, "queue".weight(payload, progress, errors) from "queue".job
                where g.head is not null and id = g.head and token is null and state <> 'failed' and run_at <= p_now
                  and (expires_at is null or expires_at > p_now)
                for update skip locked) head_of_line
        ) j
        where g.room > 0
        limit p_limit
    ) picked;
    if budget < 0 then
        rows := rows[:"queue".fitting(v_weights, p_budget)];
        groups := groups[:cardinality(rows)];
    end if;
end
$$;


CREATE FUNCTION queue.prune(p_from timestamp with time zone, p_now timestamp with time zone, OUT pruned_to timestamp with time zone, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_rows    tid[];
    v_weights integer[];
    v_weight  bigint;
begin
    select array_agg(row), array_agg(weight), sum(weight) into v_rows, v_weights, v_weight from (
        select ctid as row, "queue".weight(payload, progress, errors) + coalesce(octet_length(result), 0) as weight
        from "queue".history where keep_until between p_from and p_now
        order by keep_until limit 10000 for update skip locked) j;
    more := coalesce(cardinality(v_rows) = 10000, false);
    if v_weight > "queue".upkeep_budget() then
        v_rows := v_rows[:"queue".fitting(v_weights, "queue".upkeep_budget())];
        more := true;
    end if;
    with gone as (delete from "queue".history where ctid = any(v_rows) returning keep_until)
    select coalesce(max(keep_until), p_from) into pruned_to from gone;
end
$$;


CREATE FUNCTION queue.put(p_spec jsonb, p_payload text, OUT job_id bigint, OUT duplicate boolean) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_now    timestamptz := clock_timestamp();
    v_id     bigint := coalesce((p_spec->>'id')::bigint, nextval(E'"queue"."job_id"'));
    v_mode   text := coalesce(p_spec->>'mode', '');
    v_key    bytea := decode(p_spec->>'key', 'base64');
    v_queue  text := p_spec->>'queue';
    v_run_at timestamptz := coalesce((p_spec->>'run_at')::timestamptz, v_now)
                            + "queue".micros(coalesce((p_spec->>'delay')::bigint, 0));
    v_expiry timestamptz := v_now + "queue".micros((p_spec->>'expires')::bigint);
    v_doomed boolean;
begin
    duplicate := true;
    while v_mode = 'window' loop
        insert into "queue".unique_window
        values (v_key, v_id, v_now + "queue".micros((p_spec->>'period')::bigint))
        on conflict do nothing;
        exit when found;
        select w.job_id into job_id from "queue".unique_window w where w.key = v_key and w.until > v_now;
        if found then
            return;
        end if;
        delete from "queue".unique_window w where w.key = v_key and w.until <= v_now;
    end loop;

    -- The twin can end between the two statements, hence the loop.
    loop
        insert into "queue".job (id, kind, queue, grp, priority, max_attempts, created_at, run_at, expires_at,
                                     payload, metadata, schedule, tick, debounced, unique_key, wake_at)
        values (v_id, p_spec->>'kind', v_queue, p_spec->>'group', (p_spec->>'priority')::smallint,
                (p_spec->>'max_attempts')::integer, v_now, v_run_at, v_expiry, p_payload, p_spec->'metadata',
                p_spec->>'schedule', (p_spec->>'tick')::timestamptz, v_mode = 'debounce',
                case when v_mode <> 'window' then v_key end, "queue".parking(p_spec->>'group', v_run_at))
        on conflict (unique_key) where unique_key is not null and state in ('waiting', 'running') do nothing
        returning id, false into job_id, duplicate;
        exit when found;

        duplicate := true;
        if v_mode = 'debounce' then
            -- The row lock keeps claims off the twin until the change commits.
            update "queue".job
            set payload = p_payload, metadata = p_spec->'metadata', run_at = v_run_at, expires_at = v_expiry,
                changed_at = v_now, wake_at = "queue".parking(grp, v_run_at)
            where unique_key = v_key and state in ('waiting', 'running')
            returning id, queue into job_id, v_queue;
            exit when found;
            v_queue := p_spec->>'queue';
        else
            select id, state = 'waiting' and expires_at <= greatest(run_at, v_now) into job_id, v_doomed
            from "queue".job where unique_key = v_key and state in ('waiting', 'running');
            if v_doomed then -- a twin that can never start must not stand in for this job
                perform "queue".expire(array(
                    select id from "queue".job
                    where id = job_id and token is null and state <> 'failed' and expires_at <= greatest(run_at, v_now) for update));
            elsif found then
                return;
            end if;
        end if;
    end loop;
    perform "queue".wake(v_queue);
end
$$;


CREATE FUNCTION queue.queue_lock(queue text) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    select 5801191 # (hashtext(queue) & 1023)
$$;


CREATE FUNCTION queue.queue_names() RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return array(
        with recursive q(name) as (
            select ''::text collate "C"
            union all
            select least(
                (select queue from "queue".job where state = 'waiting' and grp is null and queue > name
                 order by queue, priority limit 1),
                (select queue from "queue".job where grp is not null and queue > name order by queue, grp limit 1),
                (select queue from "queue".job where state = 'running' and queue > name order by queue, seq limit 1))
            from q where name is not null)
        select name from q where name <> '');
end
$$;


CREATE FUNCTION queue.rate_room(p_queue text, p_grp text, p_jobs integer, p_per interval, p_now timestamp with time zone) RETURNS TABLE(room bigint, free_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select p_jobs - (select total from "queue".start_log where queue = p_queue and grp = p_grp
                     order by at desc, total desc limit 1) + total - jobs,
           at + p_per
    from "queue".start_log
    where p_jobs is not null and queue = p_queue and grp = p_grp and at > p_now - p_per
    order by at, total
    limit 1
$$;


CREATE FUNCTION queue.reconcile(p_lease bigint, p_epoch integer, p_ids bigint[], p_tokens bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '1s'
    AS $$
declare
    v_stray  bigint[];
    v_locked bigint[];
begin
    begin
        perform pg_advisory_xact_lock(p_lease);
    exception when lock_not_available then
        -- The pool's own recorder may only be slow.
        perform "queue".evict(array[p_lease], p_spare_busy => true);
        perform pg_advisory_xact_lock(p_lease);
    end;
    update "queue".lease set epoch = p_epoch where id = p_lease and epoch < p_epoch;
    if not found then
        return true;
    end if;
    v_stray := array(
        select id from "queue".job
        where state = 'running' and lease_id = p_lease
          and (id, token) not in (select * from unnest(p_ids, p_tokens))
        order by queue, seq);
    v_locked := array(select id from "queue".job where id = any(v_stray) and lease_id = p_lease for update skip locked);
    perform "queue".settle_all(v_locked, 'release', null);
    return cardinality(v_locked) = cardinality(v_stray);
end
$$;


CREATE FUNCTION queue.record(p_lease bigint, p_keep bigint, p_done_ids bigint[], p_done_tokens bigint[], p_done_places tid[], p_ids bigint[], p_tokens bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '20ms'
    AS $$
declare
    v_count integer := 0;
    -- Marks this backend as the lease's, to be ended if the client goes silent.
    v_marked boolean := pg_try_advisory_xact_lock_shared(p_lease);
begin
    if cardinality(p_done_ids) > 0 then
        begin
            v_count := "queue".finish(p_done_places, 'completed', "queue".micros(p_keep), p_done_ids, p_done_tokens);
        exception when lock_not_available or deadlock_detected then
            null;
        end;
        if v_count < cardinality(p_done_ids) then
            v_count := v_count + "queue".finish(array(
                select j.ctid from unnest(p_done_ids, p_done_tokens) o(id, token),
                lateral (select ctid from "queue".job where id = o.id and token = o.token for update skip locked) j
            ), 'completed', "queue".micros(p_keep));
        end if;
    end if;

    if cardinality(p_ids) > 0 then
        select v_count + count(*), "queue".settle(array_agg(o.id), array_agg(verdict), array_agg(delay),
            array_agg(error), array_agg(result), "queue".micros(p_keep))
        into v_count
        from unnest(p_ids, p_tokens, p_verdicts, p_delays, p_errors, p_results) o(id, token, verdict, delay, error, result),
        lateral (select from "queue".job where id = o.id and token = o.token for update skip locked) j;
    end if;

    if v_count = cardinality(p_done_ids) + cardinality(p_ids) then
        return '{}';
    end if;
    return array(
        select o.id from unnest(p_done_ids || p_ids, p_done_tokens || p_tokens) o(id, token),
        lateral (select from "queue".job where id = o.id and token = o.token limit 1) j);
end
$$;


CREATE FUNCTION queue.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    raise invalid_transaction_termination using
        message = 'queue: a handler must not commit its transaction; return nil instead';
end
$$;


CREATE FUNCTION queue.reply_budget() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select 8388608::bigint
$$;


CREATE FUNCTION queue.rescue() RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_now    timestamptz := clock_timestamp();
    v_lease  bigint;
    v_quiet  boolean;
    v_all    bigint[];
    v_tags   bigint[];
    v_count  integer;
    v_total  integer := 0;
begin
    update "queue".lease
    set suspected_at = coalesce(suspected_at, v_now), revoked = suspected_at is not null
    where ctid = any(array(
        select ctid from "queue".lease
        where not revoked and case when suspected_at is null then expires_at - duration / 3 < v_now
                                   else greatest(expires_at, suspected_at + duration / 4) < v_now end
        for update skip locked));

    for v_lease in select id from "queue".lease where revoked for update skip locked loop
        -- A claim still in flight may add jobs, so the row stays until none is.
        v_quiet := pg_try_advisory_xact_lock(v_lease);
        select array_agg(id), array_agg(id # token) into v_all, v_tags
        from (select id, token from "queue".job where state = 'running' and lease_id = v_lease order by queue, seq) j;
        perform "queue".evict(v_tags || v_lease);

        -- A first crash is retried at once. Later ones scatter, so that a job
        -- that kills its process stops taking the same neighbours with it.
        select count(*), "queue".settle(array_agg(id), array_agg('crash'::text),
            array_agg(case when crashes > 0 then (2 ^ least(crashes, 8) * random() * 1e6)::bigint end),
            array_agg('{"message": "the process running this attempt died or lost its lease"}'::text), null, null)
        into v_count
        from (select id, crashes from "queue".job where id = any(v_all) and lease_id = v_lease for update skip locked) j;

        v_total := v_total + v_count;
        if v_quiet and v_count = coalesce(cardinality(v_all), 0) then
            delete from "queue".lease where id = v_lease;
        end if;
    end loop;
    return v_total;
end
$$;


CREATE FUNCTION queue.retry_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
declare
    v_now   timestamptz := clock_timestamp();
    v_ids   bigint[] := "queue".lock_jobs(p_ids, p_states);
    v_back  bigint[];
    v_id    bigint;
    v_count bigint := 0;
begin
    -- Cancelled jobs come back as failed ones, which hold no key, to share the steps below.
    with back as (
        insert into "queue".job (id, run_at, created_at, started_at, expires_at, tick, attempt, max_attempts, snoozes,
            priority, debounced, state, queue, kind, grp, payload, progress, metadata, errors, schedule, unique_key)
        select id, run_at, created_at, started_at, expires_at, tick, attempt, max_attempts, snoozes,
            priority, debounced, 'failed', queue, kind, grp, payload, progress, metadata, errors, schedule, unique_key
        from (select * from "queue".history
              where id = any(p_ids) and state = 'cancelled' and (p_states is null or 'cancelled' = any(p_states))
              order by id for update) h
        returning id
    )
    select array_agg(id) into v_back from back;
    v_ids := v_ids || v_back;

    v_count := "queue".make_ready(
        array(select id from "queue".job where id = any(v_ids) and token is null and unique_key is null), v_now);
    for v_id in
        select unnest(array_agg(id order by unique_key, id desc)) from "queue".job
        where id = any(v_ids) and token is null and unique_key is not null
    loop
        begin
            v_count := v_count + "queue".make_ready(array[v_id], v_now);
        exception when unique_violation then
            null;
        end;
    end loop;

    delete from "queue".job where id = any(v_back) and changed_at is null;
    delete from "queue".history where id = any(array(select id from "queue".job where id = any(v_back)));
    if v_count > 0 then
        perform "queue".rewind();
    end if;
    return v_count;
end
$$;


CREATE FUNCTION queue.review_schedules(p_lease bigint, p_declared text[], p_now timestamp with time zone) RETURNS json
    LANGUAGE plpgsql
    AS $$
declare
    v_adopt text[];
begin
    v_adopt := array(
        select n from unnest(p_declared) n
        where not exists (
            select from "queue".schedule s, "queue".lease owner, "queue".lease me
            where s.name = n and owner.id = s.lease_id and not owner.revoked and me.id = p_lease
              and (owner.started_at, owner.id) >= (me.started_at, me.id)));

    delete from "queue".schedule where ctid = any(array(
        select ctid from "queue".schedule
        where next_at < p_now - interval '30 days' and name <> all(p_declared) and not "queue".is_active(lease_id)
        order by next_at limit 100 for update skip locked));

    return json_build_object(
        'adopt', v_adopt,
        'due', array(
            select json_build_object('name', name, 'cron', cron, 'location', location, 'catch_up', catch_up,
                'next_at', "queue".utc(next_at), 'revision', revision, 'spec', json_build_object('queue', spec->'queue'))
            from "queue".schedule
            where next_at <= p_now and name <> all(v_adopt) and "queue".is_active(lease_id)
            order by next_at limit 1000),
        'next', (select "queue".utc(next_at) from "queue".schedule where next_at > p_now order by next_at limit 1));
end
$$;


CREATE FUNCTION queue.rewind() RETURNS void
    LANGUAGE sql
    AS $$
    select pg_notify('queue_00b109cf1123a591253cc534', '')
$$;


CREATE FUNCTION queue.running_jobs() RETURNS TABLE(queue text, lease_id bigint)
    LANGUAGE plpgsql STABLE ROWS 100
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    return query select j.queue, j.lease_id from "queue".job j where j.state = 'running' order by j.queue, j.seq;
end
$$;


CREATE FUNCTION queue.sample_size(p_table regclass) RETURNS real
    LANGUAGE sql
    AS $$
    select 100.0 * 2048 / greatest(2048, pg_relation_size(p_table) / current_setting('block_size')::integer)
$$;


CREATE FUNCTION queue.set_progress(p_id bigint, p_token bigint, p_progress text) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    SET lock_timeout TO '20ms'
    AS $$
begin
    update "queue".job set progress = p_progress, changed_at = clock_timestamp() where id = p_id and token = p_token;
    return found;
end
$$;


CREATE FUNCTION queue.set_schedule(p_name text, p_cron text, p_location text, p_catch_up integer, p_spec jsonb, p_payload text, p_next timestamp with time zone, p_lease bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET enable_material TO 'off'
    AS $$
begin
    if p_lease is not null then
        perform set_config('lock_timeout', '100ms', true);
    end if;
    insert into "queue".schedule as s (name, cron, location, catch_up, spec, payload, next_at, lease_id)
    values (p_name, p_cron, p_location, p_catch_up, p_spec, p_payload, p_next, p_lease)
    on conflict (name) do update
    set next_at = case when (s.cron, s.location) = (p_cron, p_location) then s.next_at else p_next end,
        cron = p_cron, location = p_location, catch_up = p_catch_up, spec = p_spec, payload = p_payload,
        lease_id = p_lease, revision = s.revision + 1
    where p_lease is not null or s.lease_id is null or not "queue".is_active(s.lease_id);
    return found;
end
$$;


CREATE FUNCTION queue.settle(p_ids bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[], p_keep interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_now       timestamptz := clock_timestamp();
    v_completed tid[];
    v_cancelled tid[];
    v_failed    bigint[];
    v_queues    text[];
    v_behind    boolean;
begin
    with settled as (
        update "queue".job j
        set state = case
                when o.verdict = 'complete' then 'completed'
                when o.verdict = 'cancel' or j.cancel_requested then 'cancelled'
                when o.verdict = 'fail' or o.verdict in ('retry', 'crash') and j.attempt >= j.max_attempts then 'failed'
                else 'waiting'
            end,
            (run_at, wake_at) = (
                select at, "queue".parking(j.grp, at)
                from coalesce(case when o.verdict = 'snooze' or j.attempt < j.max_attempts
                              then v_now + "queue".micros(nullif(o.delay, -1)) end, j.run_at) at),
            attempt = j.attempt - (o.verdict in ('snooze', 'release'))::integer,
            snoozes = least(j.snoozes + (o.verdict = 'snooze')::integer, 2000000000),
            crashes = least(j.crashes + (o.verdict = 'crash')::integer, 100),
            -- The first error and the latest 49 are kept.
            errors = case when o.error <> '' then
                case when jsonb_array_length(j.errors) >= 50 then j.errors - 1 else coalesce(j.errors, '[]') end
                || (o.error::jsonb || jsonb_build_object('attempt', j.attempt, 'at', "queue".utc(v_now)))
                else j.errors end,
            result = coalesce(nullif(o.result, ''), j.result),
            changed_at = v_now, lease_id = null, token = null, cancel_requested = false
        from unnest(p_ids, p_verdicts, p_delays, p_errors, p_results) o(id, verdict, delay, error, result)
        where j.id = o.id
        returning j.ctid as row, j.id, j.state, j.queue, j.run_at, j.metadata
    )
    select array_agg(row) filter (where state = 'completed'),
           array_agg(row) filter (where state = 'cancelled'),
           -- Neither an alert nor a job that it inserted raises another.
           array_agg(id) filter (where state = 'failed' and metadata->'queue.alert_for' is null),
           array_agg(queue) filter (where state in ('waiting', 'failed')),
           bool_or(state = 'waiting' and run_at < v_now)
    into v_completed, v_cancelled, v_failed, v_queues, v_behind
    from settled;

    if v_completed is not null then
        perform "queue".finish(v_completed, 'completed', p_keep);
    end if;
    if v_cancelled is not null then
        perform "queue".finish(v_cancelled, 'cancelled', p_keep);
    end if;
    if v_failed is not null then
        perform "queue".put(a.spec || jsonb_build_object('metadata', jsonb_build_object('queue.alert_for', id::text)), a.payload)
        from "queue".alert a, unnest(v_failed) id
        where a.one;
    end if;
    if v_behind then
        perform "queue".rewind();
    elsif v_queues is not null then
        perform "queue".wake(name) from unnest(v_queues) name;
    end if;
end
$$;


CREATE FUNCTION queue.settle_all(p_ids bigint[], p_verdict text, p_reason text) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_count integer[] := array[cardinality(p_ids)];
begin
    if cardinality(p_ids) > 0 then
        perform "queue".settle(p_ids, array_fill(p_verdict, v_count), null,
            case when p_reason is not null then array_fill(json_build_object('message', p_reason)::text, v_count) end,
            null, null);
    end if;
end
$$;


CREATE FUNCTION queue.start(v_rows tid[], p_lease bigint, p_token bigint, v_seq bigint, v_now timestamp with time zone) RETURNS SETOF queue.claimed
    LANGUAGE plpgsql
    AS $$
begin
    return query
    update "queue".job j
    set state = 'running', attempt = j.attempt + 1, started_at = v_now, lease_id = p_lease, token = p_token,
        seq = v_seq, wake_at = null, unique_key = case when not j.debounced then j.unique_key end
    where j.ctid = any(v_rows)
    returning j.id, j.queue, j.kind, coalesce(j.grp, ''), j.priority, j.attempt, j.max_attempts, j.run_at,
        j.created_at, j.payload, j.metadata::text,
        case when j.snoozes > 0 or num_nonnulls(j.errors, j.progress, j.expires_at, j.schedule) > 0 then
            json_build_object('snoozes', j.snoozes, 'errors', j.errors, 'progress', j.progress,
                'expires_at', "queue".utc(j.expires_at), 'schedule', j.schedule, 'tick', "queue".utc(j.tick))::text
        end,
        j.ctid, null::text;
end
$$;


CREATE FUNCTION queue.survey(p_kinds text[], p_queues text[], p_gated text[], p_first integer[], p_last integer[], p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[], p_now timestamp with time zone, OUT paused text[], OUT fair text[], OUT skip text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    select array_agg(q.name) filter (where s.paused),
           array_agg(q.name) filter (where s.paused is not true and has_work),
           coalesce(array_agg(q.name) filter (where s.paused or s.limited or has_work), '{}')
    into paused, fair, skip
    from unnest(p_queues, p_first, p_last) q(name, first, last)
    left join lateral (select * from "queue".queue_setting where name = q.name limit 1) s on true,
    lateral (
        select q.name = any(p_gated) or s.stale or (select due from "queue".grouped_due(q.name, p_now))
            or s.limited is true and (
                select true from generate_series(q.first, q.last) lane,
                    "queue".first_in_lane(q.name, p_priorities[lane], p_kinds, p_after_at[lane], p_after_id[lane], p_now)
                limit 1) as has_work
        offset 0) f;
end
$$;


CREATE FUNCTION queue.sweep(p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_ids     bigint[];
    v_weights integer[];
    v_fits    integer;
begin
    select array_agg(id), array_agg(weight) into v_ids, v_weights from (
        select id, "queue".weight(payload, progress, errors) from "queue".job
        where state = 'waiting' and expires_at <= p_now order by expires_at limit 1000 for update skip locked) j;
    if v_ids is null then
        return false;
    end if;
    v_fits := "queue".fitting(v_weights, "queue".upkeep_budget());
    perform "queue".expire(v_ids[:v_fits]);
    return v_fits = 1000 or v_fits < cardinality(v_ids);
end
$$;


CREATE FUNCTION queue.take_turns(s queue.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb, p_room integer, p_served text, p_budget bigint, p_after_at timestamp with time zone, p_after_id bigint, p_lease bigint, p_token bigint, p_seq bigint, p_now timestamp with time zone) RETURNS queue.lap
    LANGUAGE plpgsql
    AS $$
declare
    lap       "queue".lap := row('{}', '{}', p_served, p_budget, false, null);
    v_began   timestamptz := clock_timestamp();
    v_after   text := p_served;
    v_phase   text := 'to the end';
    v_chunk   integer;
    v_skipped integer := 0;
    v_parked  integer := 0;
    v_tired   boolean := false;
    v_blocked integer;
    v_share   integer;
    v_groups  text[] := '{}';    -- that may have more, for the later rounds
    v_rooms   integer[] := '{}';
    w         record;            -- the groups of this step
    p         record;            -- the jobs picked from them
begin
    while p_room > 0 and not lap.cut loop
        v_share := 1;
        if v_phase = 'rounds' then
            exit when v_groups = '{}' or v_groups is null;
            select v_groups as groups, v_rooms as rooms, null::bigint[] as heads into w;
            v_share := greatest(p_room / cardinality(v_groups), 1);
        else
            v_chunk := p_room + least(v_skipped, 1000); -- longer strides over blocked groups
            w := "queue".walk(s, p_queue, p_priority, p_kinds, p_busy, coalesce(v_after, ''),
                case when v_phase = 'from the start' then p_served end, v_chunk, p_now);
            v_blocked := coalesce(cardinality(array_positions(w.rooms, 0)), 0);
            if v_blocked > 0 then
                v_skipped := v_skipped + v_blocked;
                lap.free_at := least(lap.free_at, (select min(until) from unnest(w.untils) until));
                -- Parking pays only where blocked groups crowd the walk.
                if v_skipped > 256 and not s.stale then
                    select v_parked + "queue".park(p_queue, p_priority, array_agg(name), array_agg(head), array_agg(until), p_now)
                    into v_parked
                    from unnest(w.groups, w.rooms, w.heads, w.untils) g(name, room, head, until) where room = 0;
                end if;
                -- A walk that parking cannot shorten rests, and lets others have the lock.
                v_tired := v_skipped > 1000 and clock_timestamp() > v_began + interval '100 ms';
                lap.cut := v_parked >= 2000 or v_tired and v_parked > 0;
            end if;
            v_chunk := v_chunk - coalesce(cardinality(w.groups), 0); -- above 0 where the walk ran out
            if v_after is null then
                w.groups := ''::text || w.groups;
                w.rooms := 1000000 || w.rooms;
                w.heads := null::bigint || w.heads;
            end if;
        end if;

        p := "queue".pick(p_queue, p_priority, p_kinds, w.groups, w.rooms, w.heads,
            v_share, p_room, p_after_at, p_after_id, p_now, lap.budget);
        if p.rows is not null then
            lap.budget := p.budget;
            lap.jobs := lap.jobs || array(select j from "queue".start(p.rows, p_lease, p_token, p_seq, p_now) j);
            lap.groups := lap.groups || p.groups;
            lap.served := p.groups[cardinality(p.groups)];
            p_room := p_room - cardinality(p.rows);
        end if;
        exit when p_room = 0 or lap.budget < 0;

        -- A group stays in while it gives its whole share and has room for more.
        if v_phase = 'rounds' then
            v_groups := '{}';
            v_rooms := '{}';
        end if;
        if p.rows is not null then
            select v_groups || array_agg(name), v_rooms || array_agg(room - v_share) into v_groups, v_rooms
            from unnest(w.groups, w.rooms) g(name, room),
                 (select jsonb_object_agg(name, n) as given from (select name, count(*) as n from unnest(p.groups) name group by name) c) t
            where room > v_share and (given->>name)::integer = v_share;
        end if;

        if v_phase <> 'rounds' then
            v_after := w.groups[cardinality(w.groups)];
            if lap.cut or v_tired then
                lap.served := v_after;
                lap.free_at := least(lap.free_at, clock_timestamp() + interval '100 ms');
                exit;
            elsif v_chunk > 0 then
                v_after := null;
                v_phase := case v_phase when 'to the end' then 'from the start' else 'rounds' end;
            end if;
        end if;
    end loop;
    return lap;
end
$$;


CREATE FUNCTION queue.tidy_groups(p_lease bigint, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_count  integer;
    v_queues text[];
    v_groups text[];
begin
    with stalled as (
        delete from "queue".stalled_line where ctid = any(array(
            select ctid from "queue".stalled_line order by queue, grp limit 10000 for update skip locked))
        returning queue, grp
    )
    select array_agg(queue), array_agg(grp) into v_queues, v_groups from stalled;
    if v_queues is not null then
        perform "queue".advance_lines(v_queues, v_groups);
    end if;

    delete from "queue".turn where ctid = any(array(
        select ctid from "queue".turn where at < p_now - interval '1 day' order by at limit 1000 for update skip locked));
    delete from "queue".start_log where ctid = any(array(
        select ctid from "queue".start_log where until <= p_now - interval '1 minute' -- a claim in flight counts from earlier
        order by until limit 10000 for update skip locked));
    get diagnostics v_count = row_count;
    return coalesce((select bool_or("queue".unpark(name, p_now))
                     from "queue".lease, jsonb_object_keys(queues) name where id = p_lease), false)
        or v_count = 10000;
end
$$;


CREATE FUNCTION queue.unpark(p_queue text, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_rows tid[] := array(
        select ctid from "queue".job where state = 'waiting' and queue = p_queue and wake_at <= p_now
        order by wake_at limit 1000 for update skip locked);
begin
    -- Behind a flood, each other group that has fallen due also gets a few through.
    if cardinality(v_rows) = 1000 then
        v_rows := v_rows || array(
            with recursive g(at, name, n) as (
                select p_now, '' collate "C", 0
                union all
                select j.wake_at, j.grp, n + 1 from g, lateral (
                    select wake_at, grp from "queue".job
                    where state = 'waiting' and queue = p_queue and wake_at <= g.at and (wake_at, grp) < (g.at, g.name)
                    order by wake_at desc, grp desc limit 1) j
                where n < 200
            )
            select j.ctid from g, lateral (
                select ctid from "queue".job
                where state = 'waiting' and queue = p_queue and wake_at between g.at and g.at and grp = g.name
                order by wake_at, id limit 10 for update skip locked) j);
    end if;
    if cardinality(v_rows) > 0 then
        update "queue".job set wake_at = null where ctid = any(v_rows);
        perform "queue".wake(p_queue);
    end if;
    return cardinality(v_rows) >= 1000;
end
$$;


CREATE FUNCTION queue.unpark_stale(p_queue text, p_revision bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[] := array(
        select id from "queue".job where state = 'waiting' and queue = p_queue and wake_at > run_at
        order by wake_at desc limit 5000);
    v_rows tid[] := array(select ctid from "queue".job where id = any(v_ids) for update skip locked);
begin
    update "queue".job set wake_at = "queue".parking(grp, run_at) where ctid = any(v_rows);
    if cardinality(v_ids) < 5000 and cardinality(v_rows) = cardinality(v_ids) then
        update "queue".queue_setting set stale = false where ctid = (
            select ctid from "queue".queue_setting where name = p_queue and revision = p_revision for update skip locked);
    end if;
    return cardinality(v_ids) = 5000 and cardinality(v_rows) > 0;
end
$$;


CREATE FUNCTION queue.upkeep_budget() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select 8 * "queue".reply_budget()
$$;


CREATE FUNCTION queue.utc(t timestamp with time zone) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    select to_char(t at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;


CREATE FUNCTION queue.wake(queue text) RETURNS boolean
    LANGUAGE sql
    AS $$
    select case when pg_try_advisory_xact_lock(
            5801191 # (hashtext(queue) & 255),
            ((date_part('epoch', now()) * 100)::bigint & 2147483647)::integer)
        then pg_notify('queue_00b109cf1123a591253cc534', queue) is not null
        else false
    end
$$;


CREATE FUNCTION queue.walk(s queue.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb, p_after text, p_upto text, p_limit integer, p_now timestamp with time zone, OUT groups text[], OUT rooms integer[], OUT heads bigint[], OUT untils timestamp with time zone[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    with recursive g(name, n) as (
        select p_after collate "C", 0
        union all
        select next.grp, n + 1 from g, lateral (
            select grp from "queue".job
            where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority
              and grp > g.name and kind = any(p_kinds)
            order by grp, run_at limit 1) next
        where n < p_limit and (p_upto is null or next.grp <= p_upto)
    )
    select array_agg(name),
           array_agg(greatest(0, least(1000000, s.group_concurrency - busy, coalesce(r.room, s.group_rate),
               case when s.ordered then (busy = 0 and h.startable)::integer end))::integer),
           array_agg(case when h.startable and busy = 0 and coalesce(r.room, 1) > 0 or not h.startable and h.state <> 'running' then h.id end),
           array_agg(case when r.room <= 0 then r.free_at end)
    into groups, rooms, heads, untils
    from g
    cross join lateral (select coalesce((p_busy->>name)::integer, 0) as busy offset 0) b
    left join lateral "queue".rate_room(p_queue, name, s.group_rate, s.group_rate_per, p_now) r on true
    left join lateral (
        select id, state, state = 'waiting' and run_at <= p_now and kind = any(p_kinds) as startable
        from "queue".job
        where s.ordered and queue = p_queue and grp between name and name -- not "=", or the primary key could supply the order
        order by grp, id limit 1) h on true
    where n > 0;
end
$$;


CREATE FUNCTION queue.weight(payload text, progress text, errors jsonb) RETURNS integer
    LANGUAGE sql STABLE
    AS $$
    select octet_length(payload) + coalesce(octet_length(progress), 0) + coalesce(pg_column_size(errors), 0)
$$;


CREATE TABLE queue.alert (
    one boolean DEFAULT true NOT NULL,
    spec jsonb NOT NULL,
    payload text NOT NULL,
    CONSTRAINT alert_one_check CHECK (one)
);


CREATE SEQUENCE queue.claim_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE TABLE queue.history (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    created_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone NOT NULL,
    keep_until timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    expires_at timestamp with time zone,
    tick timestamp with time zone,
    attempt integer NOT NULL,
    max_attempts integer NOT NULL,
    snoozes integer NOT NULL,
    priority smallint NOT NULL,
    debounced boolean NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C",
    payload text NOT NULL,
    progress text,
    result text,
    metadata jsonb,
    errors jsonb,
    schedule text,
    unique_key bytea
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE VIEW queue.past_job AS
 SELECT history.id,
    history.kind,
    history.queue,
    history.grp,
    history.priority,
    history.state,
    history.attempt,
    history.max_attempts,
    history.snoozes,
    false AS cancel_requested,
    history.created_at,
    history.run_at,
    history.started_at,
    history.finished_at,
    history.finished_at AS updated_at,
    history.expires_at,
    history.schedule,
    history.tick,
    history.payload,
    history.progress,
    history.result,
    history.metadata,
    history.errors,
    history.state AS stored_state
   FROM queue.history;


CREATE VIEW queue.jobs AS
 SELECT j.id,
    j.kind,
    j.queue,
    j.grp AS group_name,
    (j.priority)::integer AS priority,
    j.state,
    j.attempt,
    j.max_attempts,
    j.snoozes,
    (j.payload)::json AS payload,
    COALESCE(j.metadata, '{}'::jsonb) AS metadata,
    COALESCE(j.errors, '[]'::jsonb) AS errors,
    (j.progress)::json AS progress,
    (j.result)::json AS result,
    j.created_at,
    j.run_at,
    j.started_at,
    j.finished_at,
    j.updated_at,
    j.expires_at,
    j.schedule,
    j.tick
   FROM ( SELECT live_job.id,
            live_job.kind,
            live_job.queue,
            live_job.grp,
            live_job.priority,
            live_job.state,
            live_job.attempt,
            live_job.max_attempts,
            live_job.snoozes,
            live_job.cancel_requested,
            live_job.created_at,
            live_job.run_at,
            live_job.started_at,
            live_job.finished_at,
            live_job.updated_at,
            live_job.expires_at,
            live_job.schedule,
            live_job.tick,
            live_job.payload,
            live_job.progress,
            live_job.result,
            live_job.metadata,
            live_job.errors,
            live_job.stored_state
           FROM queue.live_job
        UNION ALL
         SELECT past_job.id,
            past_job.kind,
            past_job.queue,
            past_job.grp,
            past_job.priority,
            past_job.state,
            past_job.attempt,
            past_job.max_attempts,
            past_job.snoozes,
            past_job.cancel_requested,
            past_job.created_at,
            past_job.run_at,
            past_job.started_at,
            past_job.finished_at,
            past_job.updated_at,
            past_job.expires_at,
            past_job.schedule,
            past_job.tick,
            past_job.payload,
            past_job.progress,
            past_job.result,
            past_job.metadata,
            past_job.errors,
            past_job.stored_state
           FROM queue.past_job) j;


CREATE TABLE queue.lease (
    id bigint NOT NULL,
    epoch integer DEFAULT 0 NOT NULL,
    started_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    duration interval NOT NULL,
    suspected_at timestamp with time zone,
    revoked boolean DEFAULT false NOT NULL,
    keep interval NOT NULL,
    pull boolean NOT NULL,
    process text NOT NULL,
    queues jsonb NOT NULL,
    kinds text[] NOT NULL
);


CREATE TABLE queue.queue_migration (
    version integer NOT NULL,
    oldest_library integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE queue.schedule (
    name text NOT NULL COLLATE pg_catalog."C",
    cron text NOT NULL,
    location text NOT NULL,
    catch_up integer NOT NULL,
    spec jsonb NOT NULL,
    payload text NOT NULL,
    next_at timestamp with time zone NOT NULL,
    last_at timestamp with time zone,
    revision bigint DEFAULT 1 NOT NULL,
    lease_id bigint
);


CREATE TABLE queue.stalled_line (
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C"
);

ALTER TABLE ONLY queue.stalled_line REPLICA IDENTITY FULL;


CREATE TABLE queue.start_log (
    at timestamp with time zone NOT NULL,
    until timestamp with time zone NOT NULL,
    total bigint NOT NULL,
    jobs integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');

ALTER TABLE ONLY queue.start_log REPLICA IDENTITY FULL;


CREATE TABLE queue.tally (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    writer bigint NOT NULL,
    completed bigint NOT NULL,
    errored bigint NOT NULL
);


CREATE TABLE queue.turn (
    queue text NOT NULL COLLATE pg_catalog."C",
    kinds bigint NOT NULL,
    seq bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    served text[] NOT NULL,
    open bigint[],
    revision bigint
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');


CREATE TABLE queue.unique_window (
    key bytea NOT NULL,
    job_id bigint NOT NULL,
    until timestamp with time zone NOT NULL
);


INSERT INTO queue.alert VALUES (true, '{"kind": "task", "queue": "default", "priority": 0, "max_attempts": 25}', '{"N":0}');


INSERT INTO queue.history VALUES (1, '2026-12-31 15:56:28.074575+00', '2026-12-31 15:56:28.074575+00', '2026-12-31 15:56:28.171493+00', '2226-12-07 15:56:28.171493+00', '2026-12-31 15:56:28.147558+00', NULL, NULL, 1, 25, 0, 0, false, 'completed', 'rated', 'chore', 'a', '{"Name":"completed"}', NULL, '"result"', NULL, NULL, NULL, NULL);
INSERT INTO queue.history VALUES (8, '2026-12-31 15:56:28.191761+00', '2026-12-31 15:56:28.191761+00', '2026-12-31 15:56:28.195953+00', '2127-01-01 15:56:28.195953+00', NULL, NULL, NULL, 0, 25, 0, 0, false, 'cancelled', 'default', 'chore', NULL, '{"Name":"cancelled"}', NULL, NULL, NULL, NULL, NULL, NULL);


INSERT INTO queue.job VALUES (2, '2026-12-31 15:56:28.077927+00', '2026-12-31 15:56:28.077927+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'rated', 'chore', 'a', '{"Name":"over its rate"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (4, '2026-12-31 15:56:28.079018+00', '2026-12-31 15:56:28.079018+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'ordered', 'chore', 'a', '{"Name":"held"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (3, '2026-12-31 15:56:28.078521+00', '2026-12-31 15:56:28.078521+00', '2026-12-31 15:56:28.137024+00', '2026-12-31 15:56:28.16467+00', NULL, NULL, NULL, NULL, 2, NULL, 1, 1, 0, 0, 0, false, false, false, 'failed', 'ordered', 'chore', 'a', '{"Name":"failed"}', NULL, NULL, NULL, '[{"at": "2026-12-31T15:56:28.164670Z", "stack": "goroutine 38 [running]:\nruntime/debug.Stack()\n\truntime/debug/stack.go:26 +0x5e\ngithub.com/queue/queue.crashed(...)\n\tgithub.com/queue/queue/failure.go:37\ngithub.com/queue/queue.(*worker).attempt.func3.1()\n\tgithub.com/queue/queue/worker.go:80 +0x3d\npanic({0xd6eae0?, 0xf8b940?})\n\truntime/panic.go:860 +0x13a\ngithub.com/queue/queue_test.TestSampleDatabase.func1({0xf9e278?, 0x34cfe72d27e0?}, 0x11?)\n\tgithub.com/queue/queue/freeze_test.go:45 +0x1ad\ngithub.com/queue/queue.Register[...].func1({0x34cfe7431d30?, 0x427fa5?}, 0x10?)\n\tgithub.com/queue/queue/registry.go:32 +0x24\ngithub.com/queue/queue.(*binding[...]).call(...)\n\tgithub.com/queue/queue/registry.go:88\ngithub.com/queue/queue.(*worker).attempt.func1({0xf9e278?, 0x34cfe72d27e0?})\n\tgithub.com/queue/queue/worker.go:60 +0x34\ngithub.com/queue/queue.(*worker).attempt.func3({0xf9e278, 0x34cfe72d27e0})\n\tgithub.com/queue/queue/worker.go:86 +0xac\ngithub.com/queue/queue.through({0xf9e278?, 0x34cfe72d27e0?}, {0x0?, 0x179a4a0?, 0x179a4a0?}, 0x0?, 0x0?)\n\tgithub.com/queue/queue/worker.go:93 +0xdd\ngithub.com/queue/queue.(*worker).attempt(0x34cfe71fa170, 0x34cfe73be060, 0x34cfe7436000)\n\tgithub.com/queue/queue/worker.go:77 +0x351\ngithub.com/queue/queue.(*worker).work.func1()\n\tgithub.com/queue/queue/worker.go:49 +0x1f\ngithub.com/queue/queue.guard(0x0?, 0x34cfe73c5fd0?)\n\tgithub.com/queue/queue/failure.go:62 +0x65\ngithub.com/queue/queue.(*worker).work(0x34cfe71fa170, 0x34cfe7436000)\n\tgithub.com/queue/queue/worker.go:49 +0x8b\ngithub.com/queue/queue/internal/engine.(*crew).summon.func1()\n\tgithub.com/queue/queue/internal/engine/crew.go:32 +0x34\ncreated by github.com/queue/queue/internal/engine.(*crew).summon in goroutine 34\n\tgithub.com/queue/queue/internal/engine/crew.go:30 +0x65\n", "attempt": 1, "message": "panic: kaboom"}]', NULL, NULL);
INSERT INTO queue.job VALUES (7, '2026-12-31 15:56:28.168192+00', '2026-12-31 15:56:28.168192+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'task', NULL, '{"N":0}', NULL, NULL, '{"queue.alert_for": "3"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (11, '2026-12-31 15:56:28.199342+00', '2026-12-31 15:56:28.199342+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 3, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"ready"}', NULL, NULL, '{"tenant": "acme"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (13, '2026-12-31 15:56:28.200171+00', '2026-12-31 15:56:28.200171+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"unique"}', NULL, NULL, NULL, NULL, NULL, '\x6e3bda3b6344b5b065e6d4638e6d610a749dee601130aae310e1d5fb5ef86dbb');
INSERT INTO queue.job VALUES (15, '2026-12-31 15:56:28.201264+00', '2026-12-31 15:56:28.201264+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'paused', 'chore', NULL, '{"Name":"paused"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (16, '2026-12-31 15:56:28.201522+00', '2026-12-31 15:56:28.201522+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'ordered', 'chore', 'b', '{"Name":"other group"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (17, '2026-12-31 15:56:28.201739+00', '2026-12-31 15:56:28.201739+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"NUL \u0000 😀 <&>"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (5, '2126-12-31 16:56:28.170904+00', '2026-12-31 15:56:28.079431+00', '2026-12-31 15:56:28.116349+00', '2026-12-31 15:56:28.170904+00', NULL, NULL, NULL, NULL, 1, NULL, 1, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"retrying"}', '"checkpoint"', NULL, NULL, '[{"at": "2026-12-31T15:56:28.170904Z", "attempt": 1, "message": "boom"}]', NULL, NULL);
INSERT INTO queue.job VALUES (6, '2126-12-31 16:56:28.170904+00', '2026-12-31 15:56:28.080098+00', '2026-12-31 15:56:28.158359+00', '2026-12-31 15:56:28.170904+00', NULL, NULL, NULL, NULL, 6, NULL, 0, 25, 1, 0, 0, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"snoozed"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (12, '2226-12-07 15:56:28.199589+00', '2026-12-31 15:56:28.199589+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2126-12-07 15:56:28.199589+00', 0, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'chore', 'b', '{"Name":"scheduled"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (14, '2226-12-07 15:56:28.200829+00', '2026-12-31 15:56:28.200829+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, true, false, 'waiting', 'default', 'chore', NULL, '{"Name":"debounced"}', NULL, NULL, NULL, NULL, NULL, '\x4092fbbc2b9c2a35f4ec92ee6d4d8222c0c1d72d04c1ebe5d724dc6311d8a26b');
INSERT INTO queue.job VALUES (9, '2026-12-31 15:56:28.198541+00', '2026-12-31 15:56:28.198541+00', '2026-12-31 15:56:28.217026+00', NULL, NULL, NULL, 1275489725821291515, 9116890211210967613, 16, NULL, 1, 25, 0, 0, 4, false, false, false, 'running', 'default', 'chore', NULL, '{"Name":"running"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (18, '2026-12-31 15:56:28.233372+00', '2026-12-31 15:56:28.233372+00', NULL, NULL, '2026-12-31 15:56:28.233373+00', NULL, NULL, NULL, NULL, NULL, 0, 25, 0, 0, 0, false, false, false, 'waiting', 'default', 'chore', NULL, '{"Name":"expired"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO queue.job VALUES (10, '2026-12-31 15:56:28.198985+00', '2026-12-31 15:56:28.198985+00', '2026-12-31 15:56:28.217026+00', '2026-12-31 15:56:28.244323+00', NULL, NULL, 1275489725821291515, 9116890211210967613, 16, NULL, 1, 25, 0, 0, 4, true, false, false, 'running', 'default', 'chore', NULL, '{"Name":"being cancelled"}', NULL, NULL, NULL, NULL, NULL, NULL);


INSERT INTO queue.lease VALUES (1275489725821291515, 0, '2026-12-31 15:56:28.214735+00', '2026-12-31 15:56:33.215515+00', '00:00:05', NULL, false, '24:00:00', true, 'worker:1', '{"default": 2}', '{chore}');


INSERT INTO queue.queue_migration VALUES (1, 1, '2026-12-31 15:56:28.016823+00');


INSERT INTO queue.queue_setting VALUES ('ordered', false, 5, 2, NULL, NULL, NULL, NULL, true, DEFAULT, 1, false);
INSERT INTO queue.queue_setting VALUES ('rated', false, NULL, NULL, 1, '876000:00:00', 1, '876000:00:00', false, DEFAULT, 1, false);
INSERT INTO queue.queue_setting VALUES ('paused', true, NULL, NULL, NULL, NULL, NULL, NULL, false, DEFAULT, 1, false);


INSERT INTO queue.schedule VALUES ('daily', '@daily', 'UTC', 1, '{"kind": "chore", "queue": "default", "priority": 0, "max_attempts": 25}', '{"Name":"tick"}', '2026-12-30 00:00:00+00', NULL, 1, NULL);




INSERT INTO queue.start_log VALUES ('2026-12-31 15:56:28.147558+00', '2126-12-07 15:56:28.147558+00', 1, 1, 'rated', '');
INSERT INTO queue.start_log VALUES ('2026-12-31 15:56:28.147558+00', '2126-12-07 15:56:28.147558+00', 1, 1, 'rated', 'a');


INSERT INTO queue.tally VALUES ('2026-12-31 15:56:00+00', 'ordered', 1370, 0, 1);
INSERT INTO queue.tally VALUES ('2026-12-31 15:56:00+00', 'default', 1370, 0, 1);
INSERT INTO queue.tally VALUES ('2026-12-31 15:56:00+00', 'rated', 1370, 1, 0);


INSERT INTO queue.turn VALUES ('rated', -910123935100097783, 3, '2026-12-31 15:56:28.147558+00', '[-4:4]={"","","","",a,"","","",""}', NULL, NULL);
INSERT INTO queue.turn VALUES ('ordered', -910123935100097783, 14, '2026-12-31 15:56:28.177579+00', '[-4:4]={"","","","",a,"","","",""}', NULL, 1);


INSERT INTO queue.unique_window VALUES ('\xcebbffdf8ceaf9fe80380a0937359d893f407d4c1ae51b8ad5ebfc21c7fa5fe1', 1, '2126-12-07 15:56:28.074575+00');


SELECT pg_catalog.setval('queue.claim_seq', 16, true);


SELECT pg_catalog.setval('queue.job_id', 18, true);


ALTER TABLE ONLY queue.alert
    ADD CONSTRAINT alert_pkey PRIMARY KEY (one);


ALTER TABLE ONLY queue.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (id) WITH (fillfactor='45');


ALTER TABLE ONLY queue.lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.queue_migration
    ADD CONSTRAINT queue_migration_pkey PRIMARY KEY (version);


ALTER TABLE ONLY queue.queue_setting
    ADD CONSTRAINT queue_setting_pkey PRIMARY KEY (name);


ALTER TABLE ONLY queue.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name);


ALTER TABLE ONLY queue.tally
    ADD CONSTRAINT tally_pkey PRIMARY KEY (minute, queue, writer);


ALTER TABLE ONLY queue.turn
    ADD CONSTRAINT turn_pkey PRIMARY KEY (queue, kinds, seq);


ALTER TABLE ONLY queue.unique_window
    ADD CONSTRAINT unique_window_pkey PRIMARY KEY (key);


CREATE INDEX history_keep ON queue.history USING btree (keep_until);


CREATE INDEX job_due ON queue.job USING btree (queue, priority, run_at, id) WHERE ((state = 'waiting'::text) AND (grp IS NULL));


CREATE INDEX job_expiry ON queue.job USING btree (expires_at) WHERE ((expires_at IS NOT NULL) AND (state = 'waiting'::text));


CREATE INDEX job_group_due ON queue.job USING btree (queue, priority, grp, run_at, id) WHERE ((state = 'waiting'::text) AND (grp IS NOT NULL) AND (wake_at IS NULL));


CREATE INDEX job_line ON queue.job USING btree (queue, grp, id) WHERE (grp IS NOT NULL);


CREATE INDEX job_parked ON queue.job USING btree (queue, wake_at, grp, id) WHERE ((state = 'waiting'::text) AND (wake_at IS NOT NULL));


CREATE INDEX job_running ON queue.job USING btree (queue, seq) WHERE (state = 'running'::text);


CREATE INDEX job_troubled ON queue.job USING btree (state, id) WHERE ((state = 'failed'::text) OR cancel_requested);


CREATE UNIQUE INDEX job_unique ON queue.job USING btree (unique_key) WHERE ((unique_key IS NOT NULL) AND (state = ANY (ARRAY['waiting'::text, 'running'::text])));


CREATE INDEX schedule_next ON queue.schedule USING btree (next_at);


CREATE INDEX stalled_line_group ON queue.stalled_line USING btree (queue, grp);


CREATE INDEX start_log_until ON queue.start_log USING btree (until);


CREATE INDEX start_log_window ON queue.start_log USING btree (queue, grp, at, total);


CREATE INDEX turn_at ON queue.turn USING btree (at);


CREATE INDEX unique_window_until ON queue.unique_window USING btree (until);



