
-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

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


CREATE TYPE queue._claimed AS (
	id bigint,
	queue text,
	kind text,
	grp text,
	priority smallint,
	attempt integer,
	max_attempts integer,
	run_at bigint,
	created_at bigint,
	payload text,
	metadata text,
	extra text,
	row_id tid,
	trailer text
);


CREATE TYPE queue._claimer AS (
	lease bigint,
	epoch integer,
	token bigint,
	kinds text[],
	tx_kinds text[],
	linger bigint,
	deadline timestamp with time zone
);


CREATE FUNCTION queue._add_dependencies(p_jobs bigint[], p_depends_on bigint[], p_after_end boolean[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_endings jsonb; -- of those that have ended, by id
    c         record;
begin
    select jsonb_object_agg(id, ending) into v_endings from (
        select id, case when cancelled then 'cancelled' else 'completed' end from "queue".done where id = any(p_depends_on)
        union all
        select id, 'failed' from "queue".failed where id = any(p_depends_on)
        union all
        select id, 'cancelled' from (select unnest(p_depends_on) except select id from "queue".job where id = any(p_depends_on)) deleted(id)
    ) e(id, ending);

    with by_job as materialized (
        select job_id, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end
        from (select unnest(p_jobs) as job_id, unnest(p_depends_on) as depends_on, unnest(p_after_end) as after_end) d
        group by job_id
    ), added as (
        insert into "queue".dependency (job_id, round, depends_on, after_end, counted_as)
        select j.job_id, n.round, d.depends_on, coalesce(d.after_end, n.after_end), coalesce(v_endings->>(d.depends_on::text), 'unfinished')
        from by_job j, lateral (
            select n.round, n.after_end from "queue"._dependency_count(j.job_id) n offset 0) n, lateral (
            -- Where a job is named twice, After is stricter than AfterEnd, and false sorts first.
            select distinct on (depends_on) * from (select unnest(j.depends_on) as depends_on, unnest(j.after_end) as after_end, n.round) d
            order by depends_on, after_end) d
        returning job_id, depends_on, after_end, counted_as
    )
    select array_agg(job_id) as jobs, array_agg(size) as sizes, array_agg(example) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as now
    into c from (select job_id, count(*) as size, min(depends_on) as example, after_end, counted_as from added group by 1, 4, 5) g;
    perform "queue"._count_changes(c.jobs, c.sizes, c.examples, c.after_end, null, c.now);
end
$$;


CREATE FUNCTION queue._add_histograms(a bigint[], b bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
begin
    a := coalesce(a, array_fill(0::bigint, '{32}'));
    for i in 1 .. 32 loop
        a[i] := a[i] + coalesce(b[i], 0);
    end loop;
    return a;
end
$$;


CREATE FUNCTION queue._add_tally(p_lease bigint, p_writer bigint, p_counts jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "queue".tally as t (minute, queue, kind, writer, completed, errored, cancelled, waited, ran, pull_kinds)
    select date_trunc('minute', now(), 'UTC'), queue, kind, p_writer, completed, errored, cancelled, waited, ran,
           (select kinds from "queue".lease where id = p_lease and pull)
    from jsonb_to_recordset(nullif(p_counts, 'null'))
        c(queue text, kind text, completed bigint, errored bigint, cancelled bigint, waited bigint[], ran bigint[])
    on conflict (minute, queue, kind, writer) do update
    set completed = t.completed + excluded.completed, errored = t.errored + excluded.errored, cancelled = t.cancelled + excluded.cancelled,
        waited = "queue"._add_histograms(t.waited, excluded.waited), ran = "queue"._add_histograms(t.ran, excluded.ran),
        pull_kinds = case when t.pull_kinds @> excluded.pull_kinds then t.pull_kinds else t.pull_kinds || excluded.pull_kinds end;
end
$$;


CREATE FUNCTION queue._adopt_queues(p_queues text[]) RETURNS void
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
    p_queues := array(select unnest(p_queues) except select queue from "queue".retention where queue = any(p_queues));
    if p_queues <> '{}' then
        perform "queue"._update_retention(p_queues, null);
    end if;
end
$$;


CREATE FUNCTION queue._advance_lines(p_queues text[], p_groups text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_rows tid[];
begin
    with firsts as materialized (
        select line.*, (select ctid from "queue".waiting
                        where id = j.id and parked_until is not distinct from 'infinity' for update skip locked) as row
        from unnest(p_queues, p_groups) line(queue, grp), lateral (
            select id from "queue".waiting
            where queue = line.queue and parked_until >= 'infinity' and grp = line.grp
            order by parked_until, id limit 1) j
    ),
    noted as (insert into "queue".stalled_line (queue, grp) select queue, grp from firsts where row is null)
    select array_agg(row) filter (where row is not null) into v_rows from firsts;
    if v_rows is not null then
        update "queue".waiting set parked_until = "queue"._parked_until(grp, run_at) where ctid = any(v_rows);
    end if;
end
$$;


CREATE FUNCTION queue._advance_time(p_by interval) RETURNS json
    LANGUAGE plpgsql
    AS $$
begin
    update "queue".job set created_at = created_at - p_by, expires_at = expires_at - p_by;
    update "queue".waiting set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        expires_at = expires_at - p_by, parked_until = parked_until - p_by;
    update "queue".blocked set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        expires_at = expires_at - p_by, wake_at = wake_at - p_by;
    update "queue".running set run_at = run_at - p_by, started_at = started_at - p_by, changed_at = changed_at - p_by,
        deadline = deadline - p_by;
    update "queue".failed set run_at = run_at - p_by, started_at = started_at - p_by, finished_at = finished_at - p_by;
    update "queue".done set run_at = run_at - p_by, started_at = started_at - p_by, finished_at = finished_at - p_by;
    update "queue".done_log set finished_at = finished_at - p_by;
    update "queue".job_detail set errors = (
        select jsonb_agg(e || jsonb_build_object('at', "queue"._utc((e->>'at')::timestamptz - p_by)) order by place)
        from jsonb_array_elements(errors) with ordinality list(e, place))
    where errors is not null;
    update "queue".job_key set until = until - p_by where until is not null;
    update "queue".step set started_at = started_at - p_by, finished_at = finished_at - p_by, deadline = deadline - p_by;
    update "queue".sent_signal set sent_at = sent_at - p_by;
    update "queue".start_log set at = at - p_by, until = until - p_by;
    update "queue".turn set at = at - p_by;
    update "queue".group_cursor set until = until - p_by, after_at = after_at - p_by;
    update "queue".subscription set created_at = created_at - p_by;
    update "queue".sql_worker set seen_at = seen_at - p_by;
    update "queue".retention set changed_at = changed_at - p_by;
    perform "queue"._wake_all();

    return (select coalesce(json_agg(json_build_object(
                'name', name, 'cron', cron, 'location', location, 'catch_up', catch_up,
                'next_at', "queue"._utc(next_at), 'revision', revision) order by name), '[]')
            from "queue".schedule);
end
$$;


CREATE FUNCTION queue._after_jobs_end(p_done bigint[], p_queues text[], p_groups text[], p_failed bigint[], p_expired bigint[], p_keyed bigint[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_ended     bigint[] := p_done || p_failed;
    v_one_queue boolean := p_queues[1] collate "C" = all(p_queues);
    v_steps     text[];
    v_unkept    text[];
    v_woken     bigint;
begin
    if p_keyed is not null then
        perform "queue"._mark_superseded(p_keyed), "queue"._release_keys(p_keyed);
    end if;
    if p_failed is not null then
        perform "queue"._insert_alerts(p_failed);
    end if;
    if p_failed is not null or p_expired is not null then
        perform "queue"._insert_follow_ups(p_failed || p_expired);
    end if;

    if v_one_queue and cardinality(p_done) <= "queue"._done_log_batch() then
        insert into "queue".done_log (finished_at, queue, ids) values (p_now, p_queues[1], p_done);
    elsif v_one_queue then
        insert into "queue".done_log (finished_at, queue, ids)
        select p_now, p_queues[1], p_done[first : first + "queue"._done_log_batch() - 1]
        from generate_series(1, cardinality(p_done), "queue"._done_log_batch()) first;
    elsif p_done is not null then
        insert into "queue".done_log (finished_at, queue, ids)
        select p_now, queue, ids[first : first + "queue"._done_log_batch() - 1]
        from (select queue, array_agg(id) as ids from (select unnest(p_done) as id, unnest(p_queues) collate "C" as queue) d group by queue) q,
            generate_series(1, cardinality(ids), "queue"._done_log_batch()) first;
    elsif p_failed is null then
        return;
    end if;

    select array_agg(step), array_agg(queue) filter (where step = 'prune'), count("queue"._wake(queue)) filter (where step = 'wake')
    into v_steps, v_unkept, v_woken
    from "queue"._work_after_end(v_ended, case when v_one_queue then p_queues[:1] else p_queues end);

    if 'update dependants' = any(v_steps) or "queue"._snapshot_may_be_old() then
        perform "queue"._update_dependants(v_ended);
    end if;
    if 'log dependencies' = any(v_steps) and p_done is not null then
        perform "queue"._log_dependencies(p_done, p_now);
    end if;
    if p_groups is not null then
        perform "queue"._leave_lines(p_queues, p_groups);
    end if;
    -- An old snapshot may not show the dependants that keep a job from being pruned.
    if v_unkept is not null and not "queue"._snapshot_may_be_old() then
        perform "queue"._prune_jobs(array(select id from unnest(p_done, p_queues) d(id, queue) where queue = any(v_unkept)), p_now, "queue"._prune_budget());
    end if;
end
$$;


CREATE FUNCTION queue._all_deadlocked_jobs() RETURNS json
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
    return "queue"._deadlocked_jobs(array(
        select b.id from "queue".queue_setting s, lateral (
            select id, awaits from "queue".blocked where queue = s.name and grp is not null order by grp, id limit 2500) b
        where s.ordered and b.awaits = 'jobs'));
end
$$;


CREATE FUNCTION queue._all_matches(p_filter jsonb) RETURNS text
    LANGUAGE sql STABLE
    AS $_$
    select $sql$ from "queue"._job_info where stored_in = any($1) and $sql$ || "queue"._filter_condition(p_filter)
        || coalesce(' and id = any(array(' || nullif(array_to_string("queue"._indexed_sources(p_filter), ' intersect '), '') || '))', '')
$_$;


CREATE FUNCTION queue._apply_outcomes(p_ids bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
declare
    v_now     timestamptz := clock_timestamp();
    v_at      jsonb := jsonb_build_object('at', "queue"._utc(v_now));
    v_states  text[];
    v_not_running bigint[];
    v_done    bigint[];
    v_queues  text[];
    v_groups  text[];
    v_failed  bigint[];
    v_expired bigint[];
    v_waiters bigint[];
    v_steps   text[];
    v_keyed   bigint[];
    v_keys    bytea[];
    v_wake    text[];
    v_behind  boolean;
begin
    with outcome as materialized (
        select o.id, s.started_at, j.expires_at, s.stored_in = 'running' as was_running,
               n.state in ('completed', 'cancelled') as is_done, n.state = 'failed' as is_failed,
               n.state not in ('completed', 'cancelled', 'failed') as runs_again,
               case when n.setbacks >= 3 then v_now + interval '1 second'
                    when o.delay is not null and (o.verdict = 'snooze' or o.verdict in ('retry', 'crash') and s.attempt < j.max_attempts)
                    then v_now + "queue"._micros(o.delay)
                    else s.run_at
               end as run_at,
               s.attempt - (o.verdict in ('snooze', 'release', 'suspend'))::integer as attempt,
               n.setbacks, n.setbacks <> j.setbacks as setbacks_changed, j.max_attempts, j.bytes, j.priority, j.debounced,
               least(j.max_batch, (o.failure->'max_batch')::smallint) as max_batch,
               o.verdict, n.state, j.queue, j.kind, j.grp, j.unique_key, o.result,
               case when o.failure is not null and n.setbacks not in (1, 2)
                    then o.failure - 'max_batch' || jsonb_set(v_at, '{attempt}', to_jsonb(s.attempt)) end as error
        from (select unnest(p_ids) as id, unnest(p_verdicts) collate "C" as verdict, unnest(p_delays) as delay,
                     nullif(unnest(p_errors), '')::jsonb as failure, nullif(unnest(p_results), '') as result) o,
            lateral (select stored_in, run_at, started_at, attempt, cancel_requested from "queue"._job_state where id = o.id limit 1) s,
            lateral (select expires_at, max_attempts, priority, debounced, queue, kind, grp, unique_key, setbacks, max_batch, bytes
                     from "queue"._job_data where id = o.id limit 1) j,
            lateral (
                select case when o.verdict = 'complete' then 'completed'
                            when o.verdict in ('cancel', 'expire') or s.cancel_requested then 'cancelled'
                            when o.verdict = 'snooze' then 'scheduled'
                            when o.verdict = 'suspend' then 'blocked'
                            when o.verdict = 'release' then 'ready'
                            when o.verdict = 'fail' or s.attempt >= j.max_attempts then 'failed'
                            else 'retrying'
                       end collate "C" as state,
                       case when o.verdict = 'release' and o.failure is not null then least(j.setbacks + 1, 100) else 0 end as setbacks
                offset 0) n
    ),
    from_running as (delete from "queue".running where id = any(p_ids)),
    to_done as (
        insert into "queue".done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, state = 'cancelled', queue, case when state = 'completed' then result end
        from outcome where is_done
    ),
    to_failed as (
        insert into "queue".failed (id, run_at, started_at, finished_at, attempt, queue, grp)
        select id, run_at, started_at, v_now, attempt, queue, grp from outcome where is_failed
    ),
    to_waiting as ( -- as by _waiting_columns, which would read the job again
        insert into "queue".waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority, has_key,
                               max_batch, queue, kind, grp)
        select id, run_at, started_at, v_now, attempt, expires_at, "queue"._parked_until(grp, run_at), bytes + coalesce(pg_column_size(error), 0),
               priority, unique_key is not null, case when attempt + 1 >= max_attempts then 1 else max_batch end, queue, kind, grp
        from outcome where runs_again
    ),
    detail as (
        insert into "queue".job_detail as d (id, snoozes, crashes, setbacks, max_batch, errors)
        select id, (verdict = 'snooze')::integer, (verdict = 'crash')::integer, setbacks, max_batch,
               '[]'::jsonb || error
        from outcome where verdict in ('snooze', 'crash') or setbacks_changed or error is not null
        on conflict (id) do update
        set snoozes = least(d.snoozes + excluded.snoozes, 2000000000), crashes = least(d.crashes + excluded.crashes, 100),
            setbacks = excluded.setbacks, max_batch = excluded.max_batch,
            -- The first error and the latest 49 are kept.
            errors = case when excluded.errors is null then d.errors
                          when jsonb_array_length(d.errors) >= 50 then (d.errors - 1) || excluded.errors
                          else coalesce(d.errors, '[]') || excluded.errors end
    )
    select array_agg(state), array_agg(id) filter (where not was_running),
           array_agg(id) filter (where is_done), array_agg(queue) filter (where is_done),
           case when count(grp) > 0 then array_agg(grp) filter (where is_done) end,
           array_agg(id) filter (where is_failed), array_agg(id) filter (where verdict = 'expire'),
           array_agg(id) filter (where state = 'blocked'), array_agg(result) filter (where state = 'blocked'),
           array_agg(id) filter (where unique_key is not null and not runs_again), array_agg(unique_key) filter (where debounced and runs_again),
           array_agg(queue) filter (where not is_done), bool_or(runs_again and run_at < v_now and state <> 'blocked')
    into v_states, v_not_running, v_done, v_queues, v_groups, v_failed, v_expired, v_waiters, v_steps, v_keyed, v_keys, v_wake, v_behind
    from outcome;

    if v_not_running is not null then
        with from_waiting as (delete from "queue".waiting where id = any(v_not_running)),
             from_blocked as (delete from "queue".blocked where id = any(v_not_running))
        delete from "queue".failed where id = any(v_not_running);
    end if;
    if v_waiters is not null then
        perform "queue"._suspend_jobs(v_waiters, v_steps);
    end if;
    if v_done is not null or v_failed is not null then
        perform "queue"._after_jobs_end(v_done, v_queues, v_groups, v_failed, v_expired, v_keyed, v_now);
    end if;
    if v_keys is not null then
        perform "queue"._supersede_retries(v_keys);
    end if;
    if v_behind then
        perform "queue"._drop_group_cursors(v_wake), "queue"._wake_all();
    elsif v_wake is not null then
        perform "queue"._wake(queue) from (select unnest(v_wake) collate "C" as queue group by 1) q;
    end if;
    return v_states;
end
$$;


CREATE FUNCTION queue._awaited_jobs(p_ids bigint[]) RETURNS TABLE(origin bigint, id bigint)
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
#variable_conflict use_column
begin
    return query
    with recursive reached(origin, id) as (
        select id, id from unnest(p_ids) id
        union
        select r.origin, d.depends_on from reached r, "queue"._dependency_count(r.id) c, lateral (
            select depends_on, counted_as from "queue".dependency where job_id = r.id and round = c.round order by depends_on desc limit 1000) d
        where not c.released and d.counted_as = 'unfinished'
    )
    select * from reached limit 5000 + cardinality(p_ids);
end
$$;


CREATE FUNCTION queue._begin_attempt(p_owner bigint, p_idle_ms bigint) RETURNS void
    LANGUAGE plpgsql
    AS $_$
declare
    v_marked  boolean := pg_try_advisory_xact_lock_shared("queue"._owner_lock(p_owner));
    v_setting text := set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
begin
    v_setting := set_config('queue.attempt_role', current_setting('role'), true); -- the handler may set another
    if current_setting('transaction_timeout', true) <> '0' then
        v_setting := set_config('transaction_timeout', '0', true);
    end if;
    execute $guard$ declare queue_commit_guard cursor with hold for select "queue"._refuse_commit() $guard$;
end
$_$;


CREATE FUNCTION queue._begin_step(p_owner bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_advisory_xact_lock_shared("queue"._owner_lock(p_owner));
    return "queue"._last_job_id();
end
$$;


CREATE FUNCTION queue._block_jobs(p_ids bigint[], p_awaits text) RETURNS void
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
    update "queue".blocked set awaits = p_awaits where id = any(p_ids) and awaits = 'key';
    with moved as (delete from "queue".waiting where id = any(p_ids) returning *)
    insert into "queue".blocked (id, run_at, started_at, changed_at, expires_at, attempt, queue, grp, awaits)
    select id, run_at, started_at, changed_at, expires_at, attempt, queue, grp, p_awaits from moved;
end
$$;


CREATE FUNCTION queue._cancel_downstream(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    c_spent   constant text := 'queue.cancel_budget_spent';
    v_roots   bigint[] := case when current_setting(c_spent, true) = 'true' then '{}' else "queue"._try_lock_keys(p_ids) end;
    v_all     bigint[];
    v_counted integer;
begin
    if cardinality(v_roots) < cardinality(p_ids) then
        perform "queue"._recheck_later(array(select unnest(p_ids) except select unnest(v_roots)));
    end if;
    if v_roots = '{}' then
        return;
    end if;
    v_all := array(
        with recursive downstream(id) as (
            select unnest(v_roots)
            union
            select e.job_id from downstream d, "queue"._dependencies_on(array[d.id]) e
            where case when not e.after_end and (select round = e.round and not released from "queue"._dependency_count(e.job_id))
                       then "queue"._try_lock_blocked(e.job_id) end
        )
        select id from downstream limit greatest("queue"._dependant_budget(), cardinality(v_roots)));
    v_counted := "queue"._count_ending("queue"._open_rounds(v_all), v_all, 'cancelled');

    perform set_config(c_spent, (cardinality(v_all) >= "queue"._dependant_budget())::text, true);
    perform "queue"._apply_outcomes(array_agg(id), array_agg('cancel'::text), null, array_agg(json_build_object(
        'message', format('job %s, which it depends on, was cancelled, deleted or expired', cancelled_by))::text), null)
    from unnest(v_all) id, "queue"._dependency_count(id);
    perform set_config(c_spent, 'false', true);
end
$$;


CREATE FUNCTION queue._cancel_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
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
    v_running bigint[];
    v_others  bigint[];
begin
    select array_agg(id) filter (where stored_in = 'running'), array_agg(id) filter (where stored_in not in ('running', 'done'))
    into v_running, v_others from "queue"._lock_jobs(p_ids, p_states);
    update "queue".running set cancel_requested = true, changed_at = clock_timestamp() where id = any(v_running);
    perform "queue"._end_all(v_others, 'cancel', null);
    return coalesce(cardinality(v_running || v_others), 0);
end
$$;


CREATE FUNCTION queue._cannot_start(p_id bigint, p_now timestamp with time zone) RETURNS TABLE(id bigint)
    LANGUAGE sql STABLE
    AS $$
    select id from (
        (select id, run_at, expires_at from "queue".waiting where id = p_id limit 1)
        union all
        (select id, run_at, expires_at from "queue".blocked where id = p_id limit 1)) j
    where expires_at <= greatest(run_at, p_now)
$$;


CREATE FUNCTION queue._check_dependencies(p_extras jsonb) RETURNS text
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
    v_after  bigint[] := array(select id from jsonb_array_elements(p_extras) e, "queue"._waits_for(e));
    v_before bigint[] := array(select distinct (e->'before')::bigint from jsonb_array_elements(p_extras) e where e ? 'before');
    v_held   bigint[];
    v_found  bigint[];
    v_id     bigint;
    v_new    jsonb;
begin
    -- Whoever ends or retries a job goes on to lock its dependants, and soon gives up if we hold one
    -- (see _lock_blocked). But if we were already waiting for that caller, PostgreSQL may look for a
    -- deadlock first, and fail us. We then give these locks back, and take them again.
    for try in 1 .. 5 loop
        begin
            if v_after <> '{}' then
                v_held := "queue"._hold_jobs(v_after);
            end if;
            if v_before <> '{}' then
                v_found := array(select id from "queue".blocked where id = any(v_before) and awaits = 'jobs' order by id for no key update);
            end if;
            exit;
        exception when deadlock_detected then
            if try = 5 then -- the deadlock is over a lock that our own caller holds
                raise;
            end if;
        end;
    end loop;

    if cardinality(v_held) < cardinality(v_after) then
        v_id := (select min(id) from (select unnest(v_after) except select unnest(v_held)) m(id));
    end if;
    if v_id is not null then
        return format('missing: job %s, which it was to wait for, does not exist', v_id);
    elsif v_before = '{}' then
        return null;
    end if;

    v_id := (select min(id) from (select unnest(v_before) except select unnest(v_found)) m(id));
    if v_id is not null then
        return format(case when exists (select from "queue".job where id = v_id)
            then 'state: job %s is not waiting for other jobs, so nothing can be put before it'
            else 'missing: job %s, which was to wait for it, does not exist' end, v_id);
    end if;

    -- Only a new job that is both after one job and before another can close a cycle.
    select jsonb_object_agg(id, befores) into v_new from (
        select id, jsonb_agg(distinct before) as befores
        from (select id, e->'before' as before from jsonb_array_elements(p_extras) e, "queue"._waits_for(e) where e ? 'before' offset 0) d
        group by id) n;
    if v_new is not null and "queue"._closes_cycle(v_before, v_new) then
        return 'cycle: the jobs would wait for each other in a cycle';
    end if;
    return null;
end
$$;


CREATE FUNCTION queue._check_extras(p_extra jsonb, p_count integer, p_key_modes text[], p_depth integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_first integer := p_extra->'first';
    v_last  integer := p_extra->'last';
begin
    perform "queue"._refuse_input(case
        when (1 <= v_first and v_first <= v_last and v_last <= p_count) is not true then 'extras must be for jobs of the batch'
        when jsonb_typeof(p_extra->'tags') <> 'array' then 'tags must be a list'
        when jsonb_array_length(p_extra->'tags') > 100 then 'a job can have at most 100 tags'
        when exists (select from jsonb_array_elements_text(p_extra->'tags') tag where coalesce(octet_length(tag), 0) not between 1 and 255)
            then 'each tag must be 1 to 255 bytes'
        when p_extra ?| '{after,after_end,before}'
            and exists (select from generate_series(v_first, v_last) i where "queue"._nth(p_key_modes, i) = 'debounce')
            then 'debounce cannot be combined with after, after_end or before'
        when p_extra ? 'on_failure' and p_depth >= 8 then 'follow-ups can be nested 8 deep'
        when p_extra->'on_failure'->'spec' ?| '{key,mode,run_at,after,after_end,before}'
            then 'a follow-up cannot have a key, a time or dependencies'
    end);
    if p_extra ? 'on_failure' then
        perform "queue"._check_spec(p_extra->'on_failure'->'spec', p_extra->'on_failure'->>'payload', null, p_depth + 1);
    end if;
end
$$;


CREATE FUNCTION queue._check_jobs(p_payloads text[], p_kinds text[], p_queues text[], p_groups text[], p_priorities bigint[], p_max_attempts bigint[], p_run_at timestamp with time zone[], p_delays bigint[], p_lifetimes bigint[], p_metadata jsonb[], p_keys text[], p_key_modes text[], p_key_periods bigint[], p_ids bigint[], p_extras jsonb, p_depth integer) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
declare
    c_longest constant bigint := 9223372036854775; -- Go's longest duration, in microseconds
    v_count   integer := greatest(cardinality(p_payloads), cardinality(p_kinds));
    v_extra   jsonb;
begin
    perform "queue"._refuse_input(case
        when num_nulls(p_payloads, p_kinds, p_queues, p_priorities, p_max_attempts) > 0
            or not ("queue"._fits_jobs(p_payloads, v_count) and "queue"._fits_jobs(p_kinds, v_count) and "queue"._fits_jobs(p_queues, v_count)
                and "queue"._fits_jobs(p_groups, v_count) and "queue"._fits_jobs(p_priorities, v_count) and "queue"._fits_jobs(p_max_attempts, v_count)
                and "queue"._fits_jobs(p_run_at, v_count) and "queue"._fits_jobs(p_delays, v_count) and "queue"._fits_jobs(p_lifetimes, v_count)
                and "queue"._fits_jobs(p_metadata, v_count) and "queue"._fits_jobs(p_keys, v_count) and "queue"._fits_jobs(p_key_modes, v_count)
                and "queue"._fits_jobs(p_key_periods, v_count) and "queue"._fits_jobs(p_ids, v_count))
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
        when exists (select from unnest(p_ids) id, "queue".job_id s where (id between 1 and s.last_value and s.is_called) is not true)
            then 'ids must have been drawn from the sequence'
    end);
    if p_keys is not null or array_remove(array_remove(p_key_modes, ''), null) <> '{}' then
        perform "queue"._refuse_input(case
            when not bool_and(case mode when '' then key is null else mode in ('unique', 'window', 'debounce') and key is not null end)
                then 'a key and its mode must be given together'
            when bool_or(octet_length(key) <> 32) or count(key) <> count(distinct key) then 'keys must be distinct SHA-256 hashes'
            when bool_or(mode = 'window' and period = 0) then 'unique_for must be positive'
        end)
        from (select decode(nullif(p_keys[i], ''), 'base64'), coalesce("queue"._nth(p_key_modes, i), ''), coalesce("queue"._nth(p_key_periods, i), 0)
              from generate_series(1, v_count) i) job(key, mode, period);
    end if;
    perform "queue"._check_json('insert', 'payload', payload) from unnest(p_payloads) payload;
    for v_extra in select jsonb_array_elements(p_extras) loop
        perform "queue"._check_extras(v_extra, v_count, p_key_modes, p_depth);
    end loop;
end
$_$;


CREATE FUNCTION queue._check_json(p_function text, p_argument text, p_json text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
declare
    v_problem text := case
        when p_json is null then 'must not be null'
        when octet_length(p_json) > 16777216 then 'must be at most 16 MiB'
        when "queue"._is_too_deep(p_json) then 'must be nested at most 9000 deep'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = format('queue: %s: %s %s', p_function, p_argument, v_problem);
    end if;
    return p_json::json::text; -- which refuses text that is not JSON
end
$$;


CREATE FUNCTION queue._check_lease(p_lease bigint, p_epoch integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    if pg_try_advisory_xact_lock_shared("queue"._owner_lock(p_lease)) then
        if p_epoch is null then
            return true;
        end if;
        perform from "queue".lease where id = p_lease and epoch = p_epoch and not revoked and expires_at > clock_timestamp();
        if found then
            return true;
        end if;
    end if;
    raise exception 'the lease is not live' using errcode = 'QU001';
end
$$;


CREATE FUNCTION queue._check_spec(s jsonb, p_payload text, p_metadata jsonb, p_depth integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform "queue"._refuse_input(case when s ? 'max_wait' and s->>'mode' is distinct from 'debounce' then 'max_wait needs debounce' end);
    perform "queue"._check_jobs(array[p_payload], array[s->>'kind'], array[s->>'queue'], array[s->>'group'], array[(s->>'priority')::bigint],
        array[(s->>'max_attempts')::bigint], array[(s->>'run_at')::timestamptz], array[(s->>'delay')::bigint],
        array[(s->>'expires')::bigint], array[p_metadata], array[s->>'key'], array[s->>'mode'],
        array[(s->>case s->>'mode' when 'debounce' then 'max_wait' else 'period' end)::bigint], null,
        jsonb_build_array(s || '{"first": 1, "last": 1}'), p_depth);
end
$$;


CREATE FUNCTION queue._check_wait(p_id bigint, p_request jsonb, p_now timestamp with time zone, OUT value text, OUT problem text) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    s            "queue".step;
    v_missing    bigint;
    v_unfinished bigint[];
begin
    select * into s from "queue".step where job_id = p_id and name = p_request->>'name' for update;
    if not found then
        s.job_id := p_id;
        s.name := p_request->>'name';
        s.awaits := p_request->>'awaits';
        s.signal := p_request->>'signal';
        s.started_at := p_now;
        s.deadline := p_now + "queue"._micros((p_request->>'timeout')::bigint);
        if s.awaits = 'signal' then
            perform "queue"._forget_if_old(s.signal, p_now);
        elsif s.awaits = 'jobs' then
            s.job_ids := array(select distinct jsonb_array_elements(p_request->'jobs')::bigint);
            select min(id) filter (where ending is null), array_agg(id) filter (where ending = 'unfinished')
            into v_missing, v_unfinished from unnest(s.job_ids) id, "queue"._ending_of(id);
            if v_missing is not null then
                problem := format('missing: job %s does not exist; a job that was not inserted in a StepTx may have been pruned', v_missing);
                return;
            elsif v_unfinished is not null and "queue"._join_closes_cycle(p_id, v_unfinished) then
                problem := 'cycle: the jobs would wait for each other in a cycle';
                return;
            end if;
        end if;
        insert into "queue".step (job_id, name, started_at, awaits, signal, deadline, job_ids)
        values (s.job_id, s.name, s.started_at, s.awaits, s.signal, s.deadline, s.job_ids);
    end if;
    value := coalesce(s.value, "queue"._outcome_of_wait(s, p_now));
    if value is not null and s.finished_at is null then
        update "queue".step set finished_at = p_now, value = _check_wait.value, job_ids = null where job_id = p_id and name = s.name;
    end if;
end
$$;


CREATE FUNCTION queue._checked_spec(p_function text, kind text, payload text, queue text, priority integer, delay interval, run_at timestamp with time zone, max_attempts integer, expires interval, metadata jsonb, group_name text, unique_key text, unique_for interval, debounce interval, max_wait interval, tags text[], after bigint[], after_end bigint[], before bigint) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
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
            v_spec := jsonb_build_object('expires', "queue"._micros_from(v_now, expires));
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
            v_spec := v_spec || jsonb_build_object('mode', v_mode, 'key', "queue"._hash_key(v_mode, kind, unique_key),
                'period', "queue"._micros_from(v_now, unique_for), 'max_wait', "queue"._micros_from(v_now, max_wait));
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
    payload := "queue"._check_json(p_function, 'payload', payload);
    return jsonb_strip_nulls(v_spec || jsonb_build_object('kind', kind, 'queue', queue, 'group', nullif(group_name, ''),
        'priority', priority, 'max_attempts', max_attempts, 'run_at', "queue"._utc(v_due)));
end
$_$;


CREATE FUNCTION queue._claim(p_claimer queue._claimer, p_connections integer, p_horizon bigint, p_classify boolean, p_queues text[], p_wants integer[], p_first integer[], p_last integer[], p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[]) RETURNS SETOF queue._claimed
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
    v_now     timestamptz := clock_timestamp();
    v_live    boolean := "queue"._check_lease(p_claimer.lease, p_claimer.epoch);
    v_kinds   text[] := p_claimer.kinds;
    v_tx_kinds text[] := p_claimer.tx_kinds;
    v_batch   boolean := "queue"._is_one_call(p_claimer);
    v_lingering text[];
    v_locked  text[];
    v_classes record;
    v_paused  text[];
    v_fair    text[];
    v_skip    text[] := '{}';
    v_rows    tid[];
    v_sizes   integer[];
    v_total   bigint;
    v_in_tx   boolean[];
    v_changed boolean;
    v_taken   integer := 0;
    v_wanted  bigint := 0;
    v_scan    interval;
    v_next    timestamptz;
begin
    -- The lock comes before the look, so that no claim slips past a limit that is just being set.
    for q in 1 .. cardinality(p_queues) loop
        v_wanted := v_wanted + p_wants[q];
        if not pg_try_advisory_xact_lock_shared("queue"._claim_lock(p_queues[q]), "queue"._claim_lock_class()) then
            v_locked := v_locked || p_queues[q];
        end if;
    end loop;
    if p_classify or v_locked is not null
        or exists (select from "queue".queue_setting where name = any(p_queues) and (paused or limited or stale))
    then
        v_classes := "queue"._classify_queues(v_kinds, p_queues, v_locked, p_first, p_last, p_priorities, p_after_at, p_after_id, v_now);
        v_paused := v_classes.paused;
        v_fair := v_classes.fair;
        v_skip := v_classes.skip;
    end if;
    if p_claimer.linger > 0 then
        select array_agg(p_queues[q]), min(until) into v_lingering, v_next
        from generate_series(1, cardinality(p_queues)) q, "queue"._lingers_until(p_claimer, p_queues[q], p_wants[q],
            p_priorities[p_first[q]:p_last[q]], p_after_at[p_first[q]:p_last[q]], p_after_id[p_first[q]:p_last[q]], v_now) until
        where until is not null;
        v_skip := v_skip || v_lingering;
    end if;

    select array_agg(j.row), array_agg(j.bytes), sum(j.bytes), array_agg(j.in_tx) filter (where v_tx_kinds is not null), bool_or(j.changed)
    into v_rows, v_sizes, v_total, v_in_tx, v_changed
    from generate_series(1, cardinality(p_queues)) q,
    lateral (
        select j.* from generate_series(p_first[q], p_last[q]) c,
        lateral (
            select ctid as row, "queue"._claim_size(bytes, max_batch, v_batch) as bytes, kind = any(v_tx_kinds) as in_tx,
                   changed_at is not null as changed
            from "queue".waiting
            where grp is null and queue = p_queues[q] and priority = p_priorities[c]
              and (run_at, id) > (p_after_at[c], p_after_id[c]) and run_at <= v_now
              and coalesce(kind = any(v_kinds), true) and (expires_at is null or expires_at > v_now)
            order by run_at, id
            limit p_wants[q]
            for update skip locked
        ) j
        limit p_wants[q]
    ) j
    where p_queues[q] <> all(v_skip);
    v_scan := clock_timestamp() - v_now;

    if v_rows is not null then
        v_taken := "queue"._count_that_fit(v_sizes, v_total, "queue"._reply_budget(), v_in_tx, p_connections);
        return query select * from "queue"._start_jobs(p_claimer, v_rows[:v_taken], null, v_now, v_changed);
    end if;

    -- Workers are left over, so say when the next job falls due.
    if coalesce(cardinality(v_rows), 0) < v_wanted then
        select least(v_next, min(at)) into v_next from unnest(p_queues) name, "queue"._next_due(name, v_kinds, v_now, v_now + "queue"._micros(p_horizon));
    end if;

    return next "queue"._claim_trailer(json_build_object(
        'now', "queue"._utc(v_now), 'next', "queue"._utc(v_next), 'truncated', v_taken < cardinality(v_rows),
        'paused', v_paused, 'fair', v_fair, 'lingering', v_lingering, 'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;


CREATE FUNCTION queue._claim_fair(p_claimer queue._claimer, p_connections integer, p_horizon bigint, p_queue text, p_want integer, p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[]) RETURNS SETOF queue._claimed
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
    v_live      boolean := "queue"._check_lease(p_claimer.lease, p_claimer.epoch);
    v_kinds     bigint := coalesce(hash_array_extended(p_claimer.kinds, 0), 0);
    v_batch     boolean := p_claimer.linger is not null;
    v_exclusive boolean;
    v_counting  boolean;
    v_now       timestamptz;
    v_seq       bigint;
    v_running   text[] := '{}'; -- the group of each running job
    v_slots     integer;
    v_starts    integer := p_want; -- how many the queue's limits allow
    v_room      integer := 0;      -- how many more jobs to take
    v_counted   text[] := '{}';    -- the groups of the starts so far
    v_rate      record;
    v_cursor    record;
    v_taken     record;
    v_rows      tid[];
    v_groups    text[];         -- of the jobs just started
    v_positions json[];
    v_bytes     bigint := "queue"._reply_budget();
    v_truncated boolean := false;
    v_turns     boolean;        -- this priority has grouped jobs for the claimer
    v_grouped   boolean := false; -- some priority has
    v_moved     boolean := false;
    v_next      timestamptz;
    v_scan      interval := '0';
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'limits need READ COMMITTED' using errcode = 'QU002';
    end if;
    v_exclusive := exists (select from "queue".queue_setting where name = p_queue and (limited or stale));
    if v_exclusive then
        perform pg_advisory_xact_lock("queue"._claim_lock(p_queue), "queue"._claim_lock_class());
    else
        perform pg_advisory_xact_lock_shared("queue"._claim_lock(p_queue), "queue"._claim_lock_class());
    end if;
    select * into s from "queue".queue_setting where name = p_queue;
    s.ordered := coalesce(s.ordered, false);
    s.stale := coalesce(s.stale, false);
    v_now := clock_timestamp();
    v_seq := "queue"._next_claim_seq();

    if s.paused then
        v_starts := 0;
    elsif (s.limited or s.stale) and not v_exclusive then -- limits were set while we took the lock
        v_starts := 0;
        v_truncated := true;
    else
        v_truncated := "queue"._unpark_due(p_queue, v_now);
        if s.stale then
            v_truncated := "queue"._unpark_stale(p_queue, s.revision) or v_truncated;
        end if;
        select * into t from "queue".turn where queue = p_queue and kinds = v_kinds order by seq desc limit 1;
        t.served := coalesce(t.served, array_fill(''::text, array[9], array[-4]));
        if t.revision is distinct from s.revision then
            t.credit := null;
        end if;

        v_counting := coalesce(s.ordered or s.has_group_settings or s.concurrency > 0 or s.group_concurrency > 0, false);
        if v_counting then
            select * into v_slots, v_running, t.open, t.unnumbered from "queue"._count_running(p_queue, t, s.revision);
            v_starts := least(v_starts, s.concurrency - v_slots);
        end if;
        if s.rate is not null then
            select * into v_rate from "queue"._rate_room(p_queue, '', s.rate, s.rate_per, v_now);
            if coalesce(v_rate.room, s.rate) < v_starts then
                v_starts := coalesce(v_rate.room, s.rate);
                v_next := coalesce(v_rate.free_at, v_now + s.rate_per);
            end if;
        end if;
    end if;

    if v_starts > 0 then
        v_room := case when v_batch then p_want else v_starts end;
    end if;
    if v_room > 0 and p_claimer.linger > 0 then
        v_next := "queue"._lingers_until(p_claimer, p_queue, p_want, p_priorities, p_after_at, p_after_id, v_now);
        v_room := case when v_next is null then v_room else 0 end;
    end if;

    if v_room > 0 then
        for v_cursor in
            select c.priority, coalesce(first.run_at, v_now) as at, coalesce(first.id - 1, 0) as id,
                   first.id is not null as has_ungrouped, clock_timestamp() - v_now as scan,
                   -- Most priorities are never used, and one probe tells so for all kinds.
                   case when t.served[c.priority] <> '' or (select true from "queue"._next_group(p_queue, c.priority, ''))
                        then "queue"._kinds_to_read(p_queue, c.priority, p_claimer.kinds, t.served[c.priority]) else '{}' end as kinds
            from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id)
            left join lateral "queue"._first_after(p_queue, c.priority, p_claimer.kinds, c.at, c.id, v_now) first on true
        loop
            v_positions := v_positions || json_build_object('priority', v_cursor.priority, 'after_at', "queue"._utc(v_cursor.at), 'after_id', v_cursor.id);
            v_scan := v_cursor.scan;
            v_turns := v_cursor.kinds is distinct from '{}';
            v_grouped := v_grouped or v_turns;
            continue when v_room = 0 or v_bytes < 0 or p_connections < 0 or not (v_cursor.has_ungrouped or v_turns);

            if v_turns then
                v_taken := "queue"._take_turns(p_claimer, s, p_queue, v_cursor.priority, v_cursor.kinds, v_kinds,
                    case when s.ordered or s.has_group_settings or s.group_concurrency > 0 then "queue"._count_each(v_running) end, v_room,
                    case when v_cursor.has_ungrouped then v_cursor.at end, v_cursor.id, case when v_counting then v_seq end, v_now,
                    t.served[v_cursor.priority], t.credit[v_cursor.priority], v_bytes, p_connections);
                return query select * from unnest(v_taken.jobs);
                v_moved := v_moved or v_taken.served <> t.served[v_cursor.priority];
                t.served[v_cursor.priority] := v_taken.served;
                if s.has_group_settings then
                    t.credit[v_cursor.priority] := v_taken.credit;
                end if;
                v_next := least(v_next, v_taken.free_at);
                select v_taken.groups, v_taken.bytes, v_taken.connections, v_truncated or v_taken.truncated
                into v_groups, v_bytes, p_connections, v_truncated;
            else -- there are no turns to take
                select rows, coalesce(groups, '{}'), bytes, connections, v_truncated or truncated
                into v_rows, v_groups, v_bytes, p_connections, v_truncated
                from "queue"._pick_jobs(p_claimer, p_queue, v_cursor.priority, null, null, '{""}', null, '{1}', null, null,
                    v_room, v_room, v_cursor.at, v_cursor.id, v_now, v_bytes, p_connections);
                return query select * from "queue"._start_jobs(p_claimer, v_rows, case when v_counting then v_seq end, v_now);
            end if;

            v_room := v_room - cardinality(v_groups);
            v_starts := cardinality(v_groups);
            if v_batch then -- the call is one start in the queue, and one in each group
                v_starts := (v_starts > 0 and v_counted = '{}')::integer;
                v_groups := array(select unnest(v_groups) except select unnest(v_counted));
                v_counted := v_counted || v_groups;
            end if;
            if s.rate is not null then
                perform "queue"._log_starts(s, array_fill(''::text, array[v_starts]), v_now);
            end if;
            if s.group_rate is not null or s.has_group_settings then
                perform "queue"._log_starts(s, array_remove(v_groups, ''), v_now);
            end if;
            v_running := v_running || v_groups;
        end loop;
        if v_room > 0 then
            v_next := least(v_next, (select at from "queue"._next_due(p_queue, p_claimer.kinds, v_now, v_now + "queue"._micros(p_horizon))));
        end if;
    end if;

    if v_moved or v_counting then
        delete from "queue".turn where ctid = (
            select ctid from "queue".turn where queue = p_queue and kinds = v_kinds and seq between t.seq and t.seq
            order by seq for update skip locked);
        if found or v_counting or t.seq is null then -- otherwise a claim beside this one has moved the turn on
            insert into "queue".turn (queue, kinds, seq, at, served, credit, open, unnumbered, revision)
            values (p_queue, v_kinds, v_seq, v_now, t.served, t.credit, t.open, t.unnumbered, case when v_counting then s.revision end);
        end if;
    end if;

    return next "queue"._claim_trailer(json_build_object(
        'now', "queue"._utc(v_now), 'next', "queue"._utc(v_next), 'truncated', v_truncated, 'positions', v_positions,
        'fair', case when s.limited or s.stale or v_grouped then array[p_queue] end,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;


CREATE FUNCTION queue._claim_for_sql_worker(p_queue text, p_max integer, p_kinds text[], p_token bigint, p_lease interval) RETURNS queue._claimed[]
    LANGUAGE plpgsql
    AS $$
declare
    c_setting constant text := 'queue.dequeue_5801191';
    v_now     timestamptz := clock_timestamp();
    v_request jsonb := jsonb_build_array(p_queue, p_kinds);
    v_cursor  jsonb := nullif(current_setting(c_setting, true), '');
    v_head_at bigint := v_cursor->'head_at'; -- when the session last read from the head
    v_jobs    "queue"._claimed[] := '{}';
    v_reply   "queue"._claimed[];
    v_last    "queue"._claimed;
begin
    if v_cursor->'request' = v_request and v_head_at > "queue"._unix_micros(v_now) - 100000 then
        v_jobs := array(
            select j from "queue"._claim_queue(0, p_token, p_kinds, p_queue, p_max, 0, v_now + p_lease, (v_cursor->'priority')::integer,
                'epoch'::timestamptz + "queue"._micros((v_cursor->'run_at')::bigint), (v_cursor->'id')::bigint) j
            where j.trailer is null);
    end if;
    if cardinality(v_jobs) < p_max then
        v_head_at := "queue"._unix_micros(v_now);
        perform "queue"._rescue_overdue(v_now, p_queue);
        -- A claim may stop early to set aside jobs that their groups' limits hold back. To the
        -- worker that would look like an empty queue, so we claim again.
        for pass in 1 .. 10 loop
            v_reply := array(select j from "queue"._claim_queue(0, p_token, p_kinds, p_queue, p_max - cardinality(v_jobs), 0,
                clock_timestamp() + p_lease, null, null, null) j);
            v_last := v_reply[cardinality(v_reply)];
            v_jobs := v_jobs || trim_array(v_reply, 1);
            exit when cardinality(v_jobs) > 0 or (v_last.trailer::json->>'truncated')::boolean is not true;
        end loop;
    end if;

    v_jobs := array(select j from unnest(v_jobs) j order by j.priority desc, j.run_at, j.id);
    v_last := v_jobs[p_max];
    perform set_config(c_setting, case when v_last.grp = '' then jsonb_build_object(
        'request', v_request, 'head_at', v_head_at, 'priority', v_last.priority, 'run_at', v_last.run_at, 'id', v_last.id)::text
        else '' end, false);
    return v_jobs;
exception when lock_not_available then
    return '{}'; -- another claim holds the queue's lock; the worker looks again
end
$$;


CREATE FUNCTION queue._claim_lock(p_queue text) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    select 5801191 # (hashtext(p_queue) & 1023)
$$;


CREATE FUNCTION queue._claim_lock_class() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select -2$$;


CREATE FUNCTION queue._claim_queue(p_lease bigint, p_token bigint, p_kinds text[], p_queue text, p_max integer, p_horizon bigint, p_deadline timestamp with time zone, p_priority integer, p_after_at timestamp with time zone, p_after_id bigint) RETURNS SETOF queue._claimed
    LANGUAGE plpgsql
    AS $$
declare
    c_priorities constant smallint[] := '{4,3,2,1,0,-1,-2,-3,-4}';
    v_after_at   timestamptz[] := array_fill('-infinity'::timestamptz, '{9}');
    v_after_id   bigint[] := array_fill(0, '{9}');
    v_claimer    "queue"._claimer;
    v_now        timestamptz := clock_timestamp();
    v_setting    "queue".queue_setting;
    v_grouped    boolean;
    v_next       timestamptz := v_now;
begin
    select * into v_setting from "queue".queue_setting where name = p_queue;
    v_grouped := v_setting.stale or (select due from "queue"._grouped_work(p_queue, p_kinds, v_now));
    if p_priority is not null then
        v_after_at[5 - p_priority] := p_after_at;
        v_after_id[5 - p_priority] := p_after_id;
    else
        select at into v_next from "queue"._next_due(p_queue, p_kinds, '-infinity', v_now + "queue"._micros(p_horizon));
    end if;
    if v_setting.paused or (v_grouped or v_next <= v_now) is not true then
        return next "queue"._claim_trailer(json_build_object('now', "queue"._utc(v_now), 'next', case when v_next > v_now then "queue"._utc(v_next) end));
        return;
    end if;

    v_claimer.lease := p_lease;
    v_claimer.token := p_token;
    v_claimer.kinds := p_kinds;
    v_claimer.deadline := p_deadline;
    -- If a claim holds the queue's lock alone, limits have just been set.
    if v_grouped or v_setting.limited or not pg_try_advisory_xact_lock_shared("queue"._claim_lock(p_queue), "queue"._claim_lock_class()) then
        return query select * from "queue"._claim_fair(v_claimer, 0, p_horizon, p_queue, p_max, c_priorities, v_after_at, v_after_id);
    else
        return query select * from "queue"._claim(v_claimer, 0, p_horizon, false, array[p_queue], array[p_max], '{1}', '{9}',
            c_priorities, v_after_at, v_after_id);
    end if;
end
$$;


CREATE FUNCTION queue._claim_size(p_bytes integer, p_max_batch smallint, p_in_batch boolean) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when p_in_batch then greatest(p_bytes, ("queue"._reply_budget() / p_max_batch)::integer) else p_bytes end
$$;


CREATE FUNCTION queue._claim_trailer(p_trailer json) RETURNS queue._claimed
    LANGUAGE sql STABLE
    AS $$
    select row(null, null, null, null, null, null, null, null, null, null, null, null, null, p_trailer::text)::"queue"._claimed
$$;


CREATE FUNCTION queue._classify_queues(p_kinds text[], p_queues text[], p_locked text[], p_first integer[], p_last integer[], p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[], p_now timestamp with time zone, OUT paused text[], OUT fair text[], OUT skip text[]) RETURNS record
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
        select q.name = any(p_locked) or s.stale or (select due from "queue"._grouped_work(q.name, p_kinds, p_now))
            or s.limited is true and (
                select true from generate_series(q.first, q.last) c,
                    "queue"._first_after(q.name, p_priorities[c], p_kinds, p_after_at[c], p_after_id[c], p_now)
                limit 1) as has_work
        offset 0) f;
end
$$;


CREATE FUNCTION queue._closes_cycle(p_from bigint[], p_new jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    -- Two transactions could each add half of a cycle, so they take turns.
    perform pg_advisory_xact_lock(5801191, "queue"._cycle_lock_class());
    if "queue"._snapshot_may_be_old() then
        perform "queue"._require_current_dependencies(array(select jsonb_object_keys(p_new)::bigint));
    end if;
    return exists (
        with recursive reached(origin, id, moved) as (
            select id, id, false from unnest(p_from) id
            union
            select r.origin, d.id, true from reached r, lateral (
                (select job_id from "queue"._dependencies_on(array[r.id]) e
                 where (select not released and round = e.round from "queue"._dependency_count(e.job_id)) offset 0)
                union all
                select jsonb_array_elements(p_new->(r.id::text))::bigint) d(id)
        )
        select from reached where moved and id = origin);
end
$$;


CREATE FUNCTION queue._complete_in_tx(p_rows tid[], p_ids bigint[], p_token bigint, p_results text[]) RETURNS void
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
    v_count integer := cardinality(p_ids);
    v_keyed integer;
    v_owned integer;
    v_guard refcursor := 'queue_commit_guard';
begin
    close v_guard;
    if v_count = 1 and "queue"._complete_job(p_rows[1], p_ids[1], p_token, p_results[1]) then
        return;
    end if;

    -- Several jobs are locked in the order that _lock_jobs uses, so the two cannot deadlock.
    if exists (select from "queue".running where id = any(p_ids) and has_key) then
        perform "queue"._lock_keys(p_ids);
    end if;
    select count(*), count(*) filter (where has_key), array_agg(row), array_agg(id), array_agg(result)
    into v_owned, v_keyed, p_rows, p_ids, p_results
    from (select * from unnest(p_ids, p_results) o(wanted, result) order by wanted offset 0) o,
        lateral (select ctid as row, id, has_key from "queue".running where id = o.wanted and token = p_token for update) r;
    if v_owned < v_count then
        raise exception 'the attempt has lost its job' using errcode = 'QU001';
    elsif v_keyed = 0 then
        perform "queue"._complete_running(p_rows, p_ids, array_fill(p_token, array[v_count]), p_results);
    else
        perform "queue"._apply_outcomes(p_ids, array_fill('complete'::text, array[v_count]), null, null, p_results);
    end if;
end
$$;


CREATE FUNCTION queue._complete_job(p_row tid, p_id bigint, p_token bigint, p_result text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_now timestamptz := clock_timestamp();
    j     record;
begin
    delete from "queue".running where ctid = p_row and id + 0 = p_id and token = p_token and not has_key
    returning run_at, started_at, attempt, queue, grp into j;
    if not found then
        return false;
    end if;
    insert into "queue".done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
    values (p_id, j.run_at, j.started_at, v_now, j.attempt, false, j.queue, nullif(p_result, ''));

    perform from "queue"._work_after_end(array[p_id], array[j.queue]);
    if found or j.grp is not null or "queue"._snapshot_may_be_old() then
        perform "queue"._after_jobs_end(array[p_id], array[j.queue], nullif(array[j.grp], '{null}'), null, null, null, v_now);
    else -- this is all that _after_jobs_end would do
        insert into "queue".done_log (finished_at, queue, ids) values (v_now, j.queue, array[p_id]);
    end if;
    return true;
end
$$;


CREATE FUNCTION queue._complete_running(p_rows tid[], p_ids bigint[], p_tokens bigint[], p_results text[]) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
declare
    v_now       timestamptz := clock_timestamp();
    v_positions integer[];
    v_ids       bigint[];
    v_queues    text[];
    v_groups    text[];
begin
    if cardinality(p_rows) = 1 then
        return case when "queue"._complete_job(p_rows[1], p_ids[1], p_tokens[1], p_results[1]) then array[1] else '{}' end;
    end if;
    with ended as (
        delete from "queue".running r using generate_series(1, cardinality(p_rows)) i
        where r.ctid = p_rows[i] and r.id + 0 = p_ids[i] and r.token = p_tokens[i] and not r.has_key
        returning i, r.id, r.run_at, r.started_at, r.attempt, r.queue, r.grp
    ), stored as (
        insert into "queue".done (id, run_at, started_at, finished_at, attempt, cancelled, queue, result)
        select id, run_at, started_at, v_now, attempt, false, queue, nullif(p_results[i], '') from ended
    )
    select array_agg(i), array_agg(id), array_agg(queue), case when count(grp) > 0 then array_agg(grp) end
    into v_positions, v_ids, v_queues, v_groups from ended;
    perform "queue"._after_jobs_end(v_ids, v_queues, v_groups, null, null, null, v_now);
    return coalesce(v_positions, '{}');
end
$$;


CREATE FUNCTION queue._consumers(p_queues text[]) RETURNS TABLE(queue text, type text, lease_id bigint, workers integer, idle bigint, kinds text[], batches jsonb)
    LANGUAGE plpgsql STABLE ROWS 10
    SET jit TO 'off'
    AS $$
#variable_conflict use_column
begin
    return query
    select p.queue, 'pool', p.lease_id, p.workers, greatest(p.workers - coalesce(used.calls, 0), 0), l.kinds, l.batches
    from "queue"._pools_of(p_queues) p
    join "queue".lease l on l.id = p.lease_id
    left join (
        select r.lease_id, case when l.queues ? r.queue then r.queue else '*' end as entry, count(distinct (r.queue, r.call_id)) as calls
        from "queue"._running_jobs() r join "queue".lease l on l.id = r.lease_id group by 1, 2
    ) used on (used.lease_id, used.entry) = (p.lease_id, p.entry);

    return query
    select q, 'pull', null::bigint, 0, 0::bigint, kinds, null::jsonb from (
        select q, kinds from unnest(p_queues) q, "queue"._live_lease where pull and queues ? q
        union
        select queue collate "default", pull_kinds from "queue".tally
        where minute > statement_timestamp() - interval '1 hour' and pull_kinds is not null and queue = any(p_queues)) pulls
    union all
    select queue collate "default", 'sql', null, 0, 0, kinds, null from "queue"._live_sql_worker where queue = any(p_queues);
end
$$;


CREATE FUNCTION queue._count_changes(p_jobs bigint[], p_sizes bigint[], p_examples bigint[], p_after_end boolean[], p_from text[], p_to text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    with change as (
        select job_id, sum(n) as total, sum(n * (ending = 'completed')::integer) as completed,
               sum(n * (ending = 'failed')::integer) as failed, sum(n * (ending = 'cancelled')::integer) as cancelled,
               sum(n * (not "queue"._is_met(ending, after_end))::integer) as unmet,
               min(example) filter (where n > 0 and ending = 'cancelled' and not after_end) as cancelled_by
        from unnest(p_jobs, p_sizes::integer[], p_examples, p_after_end, p_from, p_to) d(job_id, size, example, after_end, was, now),
            lateral (values (now, size), (was, -size)) side(ending, n)
        where ending is not null
        group by job_id
    ), counted as materialized (
        select d.job_id, c.count_row, c.seq + 1 as seq, c.round, c.after_end, c.total + d.total as total,
               c.completed + d.completed as completed, c.failed + d.failed as failed, c.cancelled + d.cancelled as cancelled,
               c.unmet + d.unmet as unmet, coalesce(c.cancelled_by, d.cancelled_by) as cancelled_by
        from change d, "queue"._dependency_count(d.job_id) c
    ), replaced as (
        -- The delete comes first, so that a count that an old snapshot cannot see is a serialization failure, and not a duplicate key.
        delete from "queue".dependency_count old using counted c where old.ctid = c.count_row returning c.*
    )
    insert into "queue".dependency_count (job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by)
    select job_id, seq, round, after_end, total, completed, failed, cancelled, unmet, cancelled_by from replaced;
end
$$;


CREATE FUNCTION queue._count_each(p_names text[]) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select jsonb_object_agg(name, n) from (select name, count(*) as n from unnest(p_names) name group by name) c);
end
$$;


CREATE FUNCTION queue._count_ending(p_rounds jsonb, p_ids bigint[], p_ending text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    c record;
begin
    with changed as materialized (
        select * from "queue"._dependencies_on(p_ids)
        where counted_as not in (p_ending, 'completed') and round = (p_rounds->(job_id::text))::integer
    ), counted as (update "queue".dependency set counted_as = p_ending where ctid = any(array(select row_id from changed)))
    select array_agg(job_id) as jobs, array_agg(size) as sizes, array_agg(example) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as was, array_agg(p_ending) as now, coalesce(sum(size), 0) as total
    into c from (select job_id, count(*) as size, min(depends_on) as example, after_end, counted_as from changed group by 1, 4, 5) g;
    if c.total > 0 then
        perform "queue"._count_changes(c.jobs, c.sizes, c.examples, c.after_end, c.was, c.now);
    end if;
    return c.total;
end
$$;


CREATE FUNCTION queue._count_jobs() RETURNS TABLE(queue text, state text, jobs bigint, estimated boolean, oldest timestamp with time zone)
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
    v_blocked_percent real := "queue"._sample_percent(null::"queue".blocked);
    v_failed_percent  real := "queue"._sample_percent(null::"queue".failed);
    v_done_percent    real := "queue"._sample_percent(null::"queue".done);
begin
    return query select queue, state, jobs, estimated, oldest from "queue"._count_waiting();
    return query select queue, 'running', count(*), false, null::timestamptz from "queue"._running_jobs() group by 1;

    if (select id from "queue".blocked order by id offset 10000 limit 1) is null then
        return query select queue, state collate "default", count(*), false, min(run_at)
        from (select queue, state, run_at from "queue"._job_state where stored_in = 'blocked' order by id) j group by 1, 2;
    else
        return query select queue, case awaits when 'key' then "queue"._waiting_state(run_at, attempt) else 'blocked' end,
            round(count(*) * 100 / v_blocked_percent::numeric)::bigint, v_blocked_percent < 100, min(run_at)
        from "queue".blocked tablesample system (v_blocked_percent) repeatable (1) group by 1, 2;
        return query select null, 'blocked', 0::bigint, v_blocked_percent < 100, null::timestamptz;
    end if;

    if (select id from "queue".failed order by id offset 10000 limit 1) is null then
        return query select queue, 'failed', count(*), false, null::timestamptz from (select queue from "queue".failed order by id) j group by 1;
    else
        return query select queue, 'failed', round(count(*) * 100 / v_failed_percent::numeric)::bigint, false, null::timestamptz
        from "queue".failed tablesample system (v_failed_percent) repeatable (1) group by 1;
        return query select null, 'failed', 0::bigint, v_failed_percent < 100, null::timestamptz;
    end if;

    return query
    select queue, case when cancelled then 'cancelled' else 'completed' end, round(count(*) * 100 / v_done_percent::numeric)::bigint,
           false, null::timestamptz
    from "queue".done tablesample system (v_done_percent) repeatable (1) group by queue, cancelled;
    return query select null, unnest('{completed,cancelled}'::text[]), 0::bigint, v_done_percent < 100, null::timestamptz;
end
$$;


CREATE FUNCTION queue._count_matches(p_filter jsonb) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
declare
    v_count bigint;
begin
    execute 'select count(*)' || "queue"._all_matches(p_filter)
    into v_count using "queue"._filter_tables(p_filter);
    return v_count;
end
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE queue.turn (
    queue text NOT NULL COLLATE pg_catalog."C",
    kinds bigint NOT NULL,
    seq bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    served text[] NOT NULL,
    open bigint[],
    revision bigint,
    unnumbered bigint[],
    credit integer[]
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');


CREATE FUNCTION queue._count_running(p_queue text, p_turn queue.turn, p_revision bigint, OUT slots integer, OUT groups text[], OUT open bigint[], OUT unnumbered bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    if p_turn.revision is distinct from p_revision then
        p_turn.seq := 0;
        p_turn.open := null;
        p_turn.unnumbered := array(select id from "queue".running where queue = p_queue and seq is null order by id);
    end if;
    with running as materialized (
        select j.* from unnest(p_turn.open) o(seq), lateral (
            select id, grp, seq, token, in_batch from "queue".running where queue = p_queue and seq between o.seq and o.seq order by seq) j
        union all
        (select id, grp, seq, token, in_batch from "queue".running where queue = p_queue and seq >= p_turn.seq order by seq)
        union all
        select id, grp, seq, token, in_batch from "queue".running where id = any(p_turn.unnumbered) and seq is null
    )
    select count(*) filter (where not in_batch) + count(distinct token) filter (where in_batch),
           array_agg(coalesce(grp, '')) filter (where not in_batch)
               || array(select coalesce(grp, '') from running where in_batch group by token, grp),
           array_agg(distinct seq) filter (where seq is not null), array_agg(id) filter (where seq is null)
    into slots, groups, open, unnumbered from running;
end
$$;


CREATE FUNCTION queue._count_that_fit(p_sizes integer[], p_total bigint, p_bytes bigint, p_needs_connection boolean[], p_connections integer) RETURNS integer
    LANGUAGE sql
    AS $$
    select least(
        case when p_total > p_bytes then "queue"._count_within_budget(p_sizes, p_bytes) else cardinality(p_sizes) end,
        (array_positions(p_needs_connection, true))[p_connections + 1] - 1)
$$;


CREATE FUNCTION queue._count_waiting() RETURNS TABLE(queue text, kind text, state text, jobs bigint, estimated boolean, oldest timestamp with time zone)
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
    v_now     timestamptz := statement_timestamp();
    v_percent real := "queue"._sample_percent(null::"queue".waiting);
    v_queues  text[] := case when v_percent < 100 then "queue"._waiting_queues() end;
    v_most    integer := "queue"._range_budget(v_queues);
    v_front   integer := greatest(100, v_most / 10);
begin
    return query
    with sampled as materialized (
        -- Grouping by booleans is much quicker than by the names of ranges and states.
        select case when grouped then 'grouped' when due then 'due' else 'later' end as range, queue, kind,
               "queue"._waiting_state(oldest, attempted::integer) as state, round(n * 100 / v_percent::numeric)::bigint as n, oldest
        from (select queue, kind, grp is not null as grouped, run_at <= v_now as due, run_at > v_now and attempt > 0 as attempted,
                     count(*) as n, min(run_at) as oldest
              from "queue".waiting tablesample system (v_percent) repeatable (1) group by 1, 2, 3, 4, 5) s
    ), surely_large as (
        -- Either the sample itself has that many, or it has far too many to be chance.
        select range, queue from sampled where v_percent < 100 group by 1, 2
        having sum(n) * v_percent / 100 > v_most or sum(n) > 4 * v_most and sum(n) * v_percent / 100 > 1000
    ), by_index as (
        select r.range, q.queue collate "C" as queue, j.kind collate "C" as kind, "queue"._waiting_state(j.run_at, j.attempt) as state,
               count(*) as n, min(j.run_at) as oldest
        from unnest(v_queues) q(queue), "queue"._waiting_range r, lateral (
            select * from "queue"._waiting_in_range(q.queue, r.range)
            limit case when (r.range, q.queue) in (select * from surely_large) then v_front else v_most + 1 end) j
        group by 1, 2, 3, 4
    ), over_budget as (
        select range, queue from by_index group by 1, 2 having sum(n) > v_most
        union all
        select * from surely_large
    )
    select queue collate "default", kind collate "default", state, max(n), (range, queue) in (select * from over_budget), min(oldest)
    from (
        select * from by_index
        union all
        select * from sampled where v_percent = 100 or (range, queue) in (select * from over_budget)
        union all
        -- A few due jobs among many grouped ones would slip through the sample.
        select o.range, o.queue, j.kind, 'ready', count(*), min(j.run_at)
        from over_budget o, lateral (
            select kind, run_at from "queue".waiting where queue = o.queue and grp is not null and parked_until is null
            order by priority desc limit v_front) j
        where o.range = 'grouped' group by 1, 2, 3
        union all
        -- That the sample found no job in a state is an estimate too. These rows have no kind.
        select range, queue, null, unnest(states), 0, null from over_budget join "queue"._waiting_range using (range)
    ) j group by range, j.queue, j.kind, state;
end
$$;


CREATE FUNCTION queue._count_within_budget(p_sizes integer[], p_budget bigint) RETURNS integer
    LANGUAGE plpgsql
    AS $$
begin
    for i in 1 .. cardinality(p_sizes) loop
        p_budget := p_budget - p_sizes[i];
        if p_budget < 0 and i > 1 then
            return i - 1;
        end if;
    end loop;
    return cardinality(p_sizes);
end
$$;


CREATE FUNCTION queue._create_lease(p_lease bigint, p_spec jsonb, p_since timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
declare
    v_duration interval := "queue"._micros((p_spec->>'duration')::bigint / 1000);
    v_keep     interval := "queue"._micros((p_spec->>'retention')::bigint / 1000);
    v_pull     boolean := coalesce((p_spec->>'pull')::boolean, false);
    v_queues   text[] := case when v_pull then array(select jsonb_object_keys(p_spec->'queues')) else "queue"._queues_of(p_spec->'queues') end;
begin
    insert into "queue".lease (id, started_at, expires_at, duration, keep, pull, process, queues, kinds, batches)
    values (p_lease, coalesce(p_since, now()), clock_timestamp() + v_duration, v_duration, coalesce(v_keep, '0'), v_pull,
            p_spec->>'process', p_spec->'queues', array(select jsonb_array_elements_text(p_spec->'kinds')), p_spec->'batches');
    if not v_pull then
        perform "queue"._update_retention(v_queues, null);
    elsif v_keep is not null and not exists (select from "queue".retention where queue = v_queues[1] and keep = v_keep) then
        perform "queue"._update_retention(v_queues, v_keep);
    end if;
    return coalesce(p_since, now());
end
$$;


CREATE FUNCTION queue._cycle_lock_class() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select -4$$;


CREATE FUNCTION queue._deadlocked_jobs(p_ids bigint[]) RETURNS json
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
    return (
        select json_agg(s) from (
            select a.origin as job, min(a.id) as waits_for, b.queue, b.grp as "group"
            from "queue"._awaited_jobs(p_ids) a,
                lateral (select queue, grp from "queue".blocked where id = a.origin limit 1) b,
                lateral (select queue, grp from "queue".job where id = a.id limit 1) j
            where a.id > a.origin and (j.queue, j.grp) = (b.queue, b.grp)
            group by 1, 3, 4 order by 1) s);
end
$$;


CREATE FUNCTION queue._debounce(p_twins bigint[], p_modes text[], p_max_waits bigint[], p_payloads text[], p_metadata jsonb[], p_run_at timestamp with time zone[], p_expires_at timestamp with time zone[], p_now timestamp with time zone) RETURNS void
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
    v_blocked_keys bytea[];
    v_woken        bigint;
begin
    if array_remove(p_twins, null) = '{}' then
        return;
    end if;
    with twin as materialized (
        select j.ctid as job_row, j.unique_key, w.ctid as waiting_row, b.ctid as blocked_row,
               "queue"._nth(p_payloads, i) as payload, "queue"._nth(p_metadata, i) as metadata, "queue"._nth(p_expires_at, i) as expires_at,
               case when coalesce(w.run_at, b.run_at) <= p_now then coalesce(w.run_at, b.run_at)
                    else least("queue"._nth(p_run_at, i), j.created_at + "queue"._micros(nullif("queue"._nth(p_max_waits, i), 0))) end as run_at
        from (select generate_subscripts(p_twins, 1) as i, unnest(p_twins) as id) wanted
        cross join lateral (
            select ctid, created_at, unique_key from "queue".job where id between wanted.id and wanted.id order by id desc limit 1) j
        left join lateral (select ctid, run_at from "queue".waiting where id between wanted.id and wanted.id order by id desc limit 1) w on true
        left join lateral (select ctid, run_at from "queue".blocked where id between wanted.id and wanted.id order by id desc limit 1) b on true
        where "queue"._nth(p_modes, i) = 'debounce'
    ), new_payload as (
        update "queue".job j set payload = t.payload, metadata = t.metadata, expires_at = t.expires_at
        from twin t where j.ctid = t.job_row and (j.payload, j.metadata, j.expires_at) is distinct from (t.payload, t.metadata, t.expires_at)
    ), while_blocked as (
        update "queue".blocked b set run_at = t.run_at, expires_at = t.expires_at, changed_at = p_now
        from twin t where b.ctid = t.blocked_row returning t.unique_key
    ), while_waiting as (
        update "queue".waiting w
        set run_at = t.run_at, expires_at = t.expires_at, changed_at = p_now, parked_until = "queue"._parked_until(w.grp, t.run_at),
            bytes = octet_length(t.payload) + coalesce(pg_column_size(t.metadata), 0), replacements = w.replacements + 1
        from twin t where w.ctid = t.waiting_row returning w.queue
    )
    select array(select unique_key from while_blocked), count("queue"._wake(queue)) into v_blocked_keys, v_woken
    from (select queue from while_waiting group by queue) q;
    if v_blocked_keys <> '{}' then
        perform "queue"._supersede_retries(v_blocked_keys);
    end if;
end
$$;


CREATE FUNCTION queue._delete_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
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
    v_unfinished bigint[];
begin
    select array_agg(id), array_agg(id) filter (where stored_in <> 'done') into p_ids, v_unfinished
    from "queue"._lock_jobs(p_ids, p_states) where stored_in <> 'running';
    perform "queue"._end_all(v_unfinished, 'cancel', null);
    perform "queue"._remove_jobs(p_ids, 'infinity');
    return coalesce(cardinality(p_ids), 0);
end
$$;


CREATE FUNCTION queue._delete_lease(p_lease bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_lease "queue".lease;
begin
    delete from "queue".lease where id = p_lease returning * into v_lease;
    if not v_lease.pull then
        delete from "queue".connection_shortage where lease_id = p_lease;
        perform "queue"._update_retention("queue"._queues_of(v_lease.queues), null);
    end if;
end
$$;


CREATE FUNCTION queue._delete_schedule(p_name text, OUT deleted boolean, OUT existed boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    delete from "queue".schedule where name = p_name and (lease_id is null or not "queue"._schedule_is_active(lease_id));
    deleted := found;
    existed := deleted or exists (select from "queue".schedule where name = p_name and lease_id is not null);
end
$$;


CREATE FUNCTION queue._dependant_budget() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select 10000$$;


CREATE FUNCTION queue._dependencies_on(p_ids bigint[]) RETURNS TABLE(row_id tid, job_id bigint, depends_on bigint, round integer, after_end boolean, counted_as text)
    LANGUAGE sql STABLE
    AS $$
    select ctid, job_id, depends_on, round, after_end, counted_as from "queue".dependency where depends_on = any(p_ids) order by depends_on offset 0
$$;


CREATE FUNCTION queue._dependencies_to_resume(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return array(
        select depends_on from (select id from "queue".done where id = any(p_ids) offset 0) j, "queue"._open_dependencies(j.id)
        where counted_as <> 'completed');
end
$$;


CREATE FUNCTION queue._dependency_count(p_id bigint) RETURNS TABLE(count_row tid, seq bigint, round integer, total integer, completed integer, failed integer, cancelled integer, unmet integer, cancelled_by bigint, after_end boolean, released boolean)
    LANGUAGE sql STABLE
    AS $$
    select ctid, seq, round, total, completed, failed, cancelled, unmet, cancelled_by, after_end, released
    from "queue".dependency_count where job_id = p_id order by job_id desc, seq desc limit 1
$$;


CREATE FUNCTION queue._diagnose() RETURNS json
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    with lost as (
        select queue, count(*) as jobs from "queue"._running_jobs()
        where case lease_id when 0 then deadline < statement_timestamp() else lease_id not in (select id from "queue"._live_lease) end
        group by 1
    ), overdue as (
        select name, spec->>'queue' as queue, next_at, "queue"._schedule_is_active(lease_id) as active
        from "queue".schedule where next_at < statement_timestamp() - interval '5 seconds'
    ), subscribed as (
        select kind, name, coalesce(options->>'queue', 'default') as queue from "queue".subscription
    ), consumer as materialized (
        select * from "queue"._consumers(array(select queue from lost union select queue from overdue union select queue from subscribed))
    )
    select json_build_object(
        'queues', "queue"._diagnose_queues(), 'behind_failures', "queue"._jobs_behind_failures(), 'deadlocked', "queue"._all_deadlocked_jobs(),
        'lost', (
            select json_agg(json_build_object('queue', queue, 'jobs', jobs,
                'has_pool', queue in (select queue from consumer where type = 'pool')) order by queue collate "C")
            from lost),
        -- A declared schedule that is inactive while its queue has a pool was removed from the Config.
        'overdue', (
            select json_agg(json_build_object('name', name, 'queue', queue, 'late', "queue"._nanos_since(next_at)) order by next_at, name)
            from overdue where active or queue not in (select queue from consumer where type = 'pool')),
        'unworked_subscriptions', (
            select json_agg(s order by kind, name) from subscribed s
            where not exists (select from consumer c where c.queue = s.queue and (c.kinds is null or s.kind || '/' || s.name = any(c.kinds)))))
$$;


CREATE FUNCTION queue._diagnose_queues() RETURNS json
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    with ready as materialized (
        select queue, kind, sum(jobs) as jobs, bool_or(estimated) as estimated, min(oldest) as oldest
        from "queue"._count_waiting() where state = 'ready' and kind is not null group by 1, 2
    )
    select json_agg(q.status || jsonb_build_object(
        'estimated', q.name in (select queue from ready where estimated),
        'held', case when q.ordered then (select json_agg(g order by stored_in <> 'failed', head) from "queue"._held_groups(q.name) g) end
    ) order by q.name collate "C")
    from "queue"._queue_status(
        array(select queue from ready union select name from "queue".queue_setting where paused), (select jsonb_agg(ready) from ready), null) q
$$;


CREATE FUNCTION queue._done_log_batch() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select 200$$;


CREATE FUNCTION queue._drop_group_cursors(p_queues text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    delete from "queue".group_cursor where ctid = any(array(select ctid from "queue".group_cursor where queue = any(p_queues) for update skip locked));
end
$$;


CREATE FUNCTION queue._due_in_group(p_queue text, p_priority smallint, p_group text, p_only_kind text, p_kinds text[], p_after_at timestamp with time zone, p_after_id bigint) RETURNS TABLE(row_id tid, run_at timestamp with time zone, id bigint)
    LANGUAGE sql STABLE
    AS $$
    (select row_id, run_at, id from "queue"._grouped_of_kind(p_queue, p_priority, coalesce(p_only_kind, p_kinds[1]))
     where (p_only_kind is not null or cardinality(p_kinds) = 1) and grp = p_group and (run_at, id) > (p_after_at, p_after_id)
     order by run_at, id)
    union all
    (select row_id, run_at, id from "queue"._grouped_due
     where p_kinds is null and queue = p_queue and priority = p_priority and grp = p_group and (run_at, id) > (p_after_at, p_after_id)
     order by run_at, id)
    union all
    (with recursive merged(row_id, run_at, id) as (
        select null::tid, p_after_at, p_after_id
        union all
        select next.* from merged, lateral (
            select j.* from (select unnest(p_kinds) as name) k, lateral (
                select row_id, run_at, id from "queue"._grouped_of_kind(p_queue, p_priority, k.name)
                where grp = p_group and (run_at, id) > (merged.run_at, merged.id)
                order by run_at, id limit 1) j
            order by run_at, id limit 1) next)
     select * from merged where p_only_kind is null and cardinality(p_kinds) > 1 and row_id is not null)
$$;


CREATE FUNCTION queue._end_all(p_ids bigint[], p_verdict text, p_reason text) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_count integer[] := array[cardinality(p_ids)];
begin
    if cardinality(p_ids) > 0 then
        perform "queue"._apply_outcomes(p_ids, array_fill(p_verdict, v_count), null,
            case when p_reason is not null then array_fill(json_build_object('message', p_reason)::text, v_count) end, null);
    end if;
end
$$;


CREATE FUNCTION queue._ended_jobs(p_ids bigint[]) RETURNS json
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
    v_finished bigint[];
    v_missing  bigint[];
begin
    select array_agg(wanted.id) filter (where s.finished_at is not null), array_agg(wanted.id) filter (where s.id is null)
    into v_finished, v_missing
    from unnest(p_ids) wanted(id) left join lateral (select id, finished_at from "queue"._job_state where id = wanted.id limit 1) s on true;
    return (
        select coalesce(json_object_agg(id, job), '{}') from (
            select (job).id, "queue"._job_json(job) from "queue"._find_jobs_for_reply(v_finished) where fits
            union all
            select unnest(v_missing), null) j(id, job));
end
$$;


CREATE FUNCTION queue._ending_of(p_id bigint) RETURNS TABLE(ending text)
    LANGUAGE sql STABLE
    AS $$
    select coalesce(
        (select case when cancelled then 'cancelled' else 'completed' end from "queue".done where id = p_id),
        (select 'failed' from "queue".failed where id = p_id),
        (select 'unfinished' from "queue".job where id = p_id))
$$;


CREATE FUNCTION queue._endings_of(p_ids bigint[]) RETURNS TABLE(ending text, ids bigint[])
    LANGUAGE plpgsql STABLE
    AS $$
begin
    ending := 'completed';
    ids := array(select id from "queue".done where id = any(p_ids) and not cancelled);
    if ids <> '{}' then
        return next;
    end if;
    if cardinality(ids) < cardinality(p_ids) then
        return query
        select coalesce(e.ending, 'cancelled'), array_agg(id)
        from (select unnest(p_ids) except select unnest(ids)) j(id), "queue"._ending_of(id) e group by 1;
    end if;
end
$$;


CREATE FUNCTION queue._error_pattern(p_message text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$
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
$_$;


CREATE FUNCTION queue._expire_jobs(p_ids bigint[]) RETURNS void
    LANGUAGE sql
    AS $$
    select "queue"._end_all(p_ids, 'expire', 'the job expired before it could run')
$$;


CREATE FUNCTION queue._expire_overdue(p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[] := "queue"._try_lock_keys(
        array(select id from "queue".waiting where expires_at <= p_now order by expires_at limit 1000 for update skip locked)
        || array(select id from "queue".blocked where expires_at <= p_now order by expires_at limit 1000 for update skip locked));
begin
    perform "queue"._expire_jobs(v_ids);
    return cardinality(v_ids) >= 1000;
end
$$;


CREATE FUNCTION queue._explain_job(p_id bigint, p_queue text, p_kind text, p_group text) RETURNS jsonb
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    select status || jsonb_build_object(
        'now', "queue"._utc(clock_timestamp()), 'key_holder', "queue"._key_holder(p_id),
        'head', case when ordered then "queue"._head_of_line(p_queue, p_group) end,
        'awaits', b.awaits, 'signal', b.signal, 'wake_at', "queue"._utc(b.wake_at),
        'deadlocked', case when ordered and b.awaits = 'jobs' then "queue"._deadlocked_jobs(array[p_id]) end,
        'behind_failure', case when b.awaits = 'jobs' then (
            select json_build_object('job', id, 'waits_for', failed, 'queue', p_queue)
            from "queue"._awaited_jobs(array[p_id]), "queue"._failed_dependency(id) failed where failed is not null limit 1) end)
    from "queue"._queue_status(array[p_queue], jsonb_build_array(jsonb_build_object('queue', p_queue, 'kind', p_kind)), p_group)
    left join "queue".blocked b on b.id = p_id
$$;


CREATE FUNCTION queue._failed_dependency(p_id bigint) RETURNS bigint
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
    return (
        select depends_on from "queue"._dependency_count(p_id) c, lateral (
            select depends_on from "queue".dependency
            where job_id = p_id and round = c.round and counted_as = 'failed' and not after_end order by depends_on limit 1) d
        where c.failed > 0 and not c.released);
end
$$;


CREATE FUNCTION queue._failure_groups() RETURNS json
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
    v_queues text[] := "queue"._waiting_queues();
    v_most   integer := "queue"._range_budget(v_queues);
begin
    return (
        with found as (
            select 'failed' as state, id, finished_at as failed_at, row_number() over () > 10000 as excess
            from (select id, finished_at from "queue".failed order by id desc limit 10001) j
            union all
            select 'retrying', j.id, j.changed_at, j.excess
            from unnest(v_queues) q, lateral (
                select id, changed_at, attempt, run_at, row_number() over () > v_most as excess
                from (select * from "queue"._waiting_in_range(q, 'later') limit v_most + 1) ungrouped
                union all
                select id, changed_at, attempt, run_at, row_number() over () > v_most
                from (select * from "queue"._parked_for_a_time(q) limit v_most + 1) grouped) j
            where j.excess or j.attempt > 0 and j.run_at > statement_timestamp()
        ), weighed as (
            select f.state, f.id, f.failed_at, d.errors, f.excess or coalesce(sum(pg_column_size(d.errors)) over newer, 0) > 4194304 as excess
            from found f left join lateral (select errors from "queue".job_detail where id = f.id limit 1) d on true
            window newer as (partition by f.state order by f.id desc rows between unbounded preceding and 1 preceding)
        ), by_message as materialized (
            select state, kind, coalesce(errors->-1->>'message', '') collate "C" as message, count(*) as jobs, max(id) as job_id,
                   max(failed_at) as last_at
            from weighed w, lateral (select kind from "queue".job where id = w.id limit 1) j
            where not excess
            group by 1, 2, 3
        ), matched as (
            -- Finding a pattern takes time by the length of the message.
            select *, sum(octet_length(message) + 100) over (partition by state order by job_id desc rows unbounded preceding) > 1048576 as excess
            from by_message
        )
        select coalesce(json_agg(g), '[]') from (
            select state, kind, case when count(*) = 1 then min(message) else pattern end as error,
                   case when count(*) > 1 then (array_agg(message order by job_id desc))[:3] end as examples,
                   sum(jobs) as count, max(job_id) as job_id, "queue"._utc(max(last_at)) as last_at,
                   state in (select state from weighed where excess union select state from matched where excess) as partial
            from (select *, "queue"._error_pattern(message) as pattern from matched where not excess offset 0) m
            group by state, kind, pattern order by count desc, job_id desc limit 200) g);
end
$$;


CREATE FUNCTION queue._filter_condition(p_filter jsonb) RETURNS text
    LANGUAGE sql STABLE
    AS $_$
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
                   || $sql$) and "queue"._error_pattern(errors->-1->>'message') = any($sql$ || quote_literal(errors) || ')' end || ')',
        (select string_agg("queue"._text_condition(in_payload, in_error), ' and ') from jsonb_to_recordset(searches) s(in_payload text[], in_error text)),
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
$_$;


CREATE FUNCTION queue._filter_tables(p_filter jsonb) RETURNS text[]
    LANGUAGE sql STABLE
    AS $$
    select array(
        select name from (values
            ('waiting', '{ready,scheduled,retrying}'::text[], false),
            ('blocked', '{blocked,ready,scheduled,retrying}', false),
            ('running', '{running}', false),
            ('failed', '{failed}', true),
            ('done', '{completed,cancelled}', true)) t(name, states, finished)
        where coalesce(p_filter->'states' ?| states, true) and (finished or not p_filter ?| '{finished_after,finished_before}'))
$$;


CREATE FUNCTION queue._find_behind(p_queue text, p_kinds text[], p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[]) RETURNS json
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
        select json_build_object('priority', c.priority, 'after_at', "queue"._utc(j.run_at))
        from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id), lateral (
            select run_at from "queue".waiting
            where grp is null and queue = p_queue and priority = c.priority
              and (run_at, id) <= (c.at, c.id) and coalesce(kind = any(p_kinds), true)
            order by run_at, id limit 1) j));
end
$$;


CREATE FUNCTION queue._waiting_state(p_run_at timestamp with time zone, p_attempt integer) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    select case
        when p_run_at <= statement_timestamp() then 'ready'
        when p_attempt > 0 then 'retrying'
        else 'scheduled'
    end
$$;


CREATE TABLE queue.blocked (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    changed_at timestamp with time zone,
    expires_at timestamp with time zone,
    wake_at timestamp with time zone,
    attempt integer NOT NULL,
    awaits text NOT NULL,
    signal text COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05', vacuum_truncate=off);


CREATE TABLE queue.done (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    finished_at timestamp with time zone NOT NULL,
    attempt integer NOT NULL,
    cancelled boolean NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    result text
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE TABLE queue.failed (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    finished_at timestamp with time zone NOT NULL,
    attempt integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C"
)
WITH (vacuum_truncate=off);


CREATE TABLE queue.running (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone NOT NULL,
    lease_id bigint NOT NULL,
    token bigint NOT NULL,
    changed_at timestamp with time zone,
    seq bigint,
    deadline timestamp with time zone,
    attempt integer NOT NULL,
    has_key boolean NOT NULL,
    in_batch boolean DEFAULT false NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate=off);


CREATE TABLE queue.waiting (
    id bigint NOT NULL,
    run_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    changed_at timestamp with time zone,
    expires_at timestamp with time zone,
    parked_until timestamp with time zone,
    attempt integer DEFAULT 0 NOT NULL,
    replacements integer DEFAULT 0 NOT NULL,
    bytes integer NOT NULL,
    priority smallint NOT NULL,
    has_key boolean NOT NULL,
    max_batch smallint,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='0', vacuum_index_cleanup='on', vacuum_truncate=off);


CREATE VIEW queue._job_state AS
 SELECT running.id,
    'running'::text AS stored_in,
    ('running'::text COLLATE "C") AS state,
    running.queue,
    running.run_at,
    running.started_at,
    running.changed_at,
    NULL::timestamp with time zone AS finished_at,
    running.attempt,
    running.cancel_requested,
    NULL::text AS result
   FROM queue.running
UNION ALL
 SELECT waiting.id,
    'waiting'::text AS stored_in,
    queue._waiting_state(waiting.run_at, waiting.attempt) AS state,
    waiting.queue,
    waiting.run_at,
    waiting.started_at,
    waiting.changed_at,
    NULL::timestamp with time zone AS finished_at,
    waiting.attempt,
    false AS cancel_requested,
    NULL::text AS result
   FROM queue.waiting
UNION ALL
 SELECT blocked.id,
    'blocked'::text AS stored_in,
        CASE blocked.awaits
            WHEN 'key'::text THEN queue._waiting_state(blocked.run_at, blocked.attempt)
            ELSE 'blocked'::text
        END AS state,
    blocked.queue,
    blocked.run_at,
    blocked.started_at,
    blocked.changed_at,
    NULL::timestamp with time zone AS finished_at,
    blocked.attempt,
    false AS cancel_requested,
    NULL::text AS result
   FROM queue.blocked
UNION ALL
 SELECT failed.id,
    'failed'::text AS stored_in,
    'failed'::text AS state,
    failed.queue,
    failed.run_at,
    failed.started_at,
    failed.finished_at AS changed_at,
    failed.finished_at,
    failed.attempt,
    false AS cancel_requested,
    NULL::text AS result
   FROM queue.failed
UNION ALL
 SELECT done.id,
    'done'::text AS stored_in,
        CASE
            WHEN done.cancelled THEN 'cancelled'::text
            ELSE 'completed'::text
        END AS state,
    done.queue,
    done.run_at,
    done.started_at,
    done.finished_at AS changed_at,
    done.finished_at,
    done.attempt,
    false AS cancel_requested,
    done.result
   FROM queue.done;


CREATE SEQUENCE queue.job_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE TABLE queue.job (
    id bigint DEFAULT nextval('queue.job_id'::regclass) NOT NULL,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    tick timestamp with time zone,
    max_attempts integer NOT NULL,
    priority smallint NOT NULL,
    debounced boolean DEFAULT false NOT NULL,
    superseded boolean,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    grp text COLLATE pg_catalog."C",
    payload text NOT NULL,
    metadata jsonb,
    schedule text,
    unique_key bytea
)
WITH (autovacuum_vacuum_scale_factor='0.05');
ALTER TABLE ONLY queue.job ALTER COLUMN payload SET COMPRESSION lz4;


CREATE TABLE queue.job_detail (
    id bigint NOT NULL,
    snoozes integer DEFAULT 0 NOT NULL,
    crashes smallint DEFAULT 0 NOT NULL,
    setbacks smallint DEFAULT 0 NOT NULL,
    max_batch smallint,
    errors jsonb,
    progress text
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE VIEW queue._job_info AS
 SELECT s.id,
    s.stored_in,
    s.state,
    s.queue,
    s.attempt,
    s.cancel_requested,
    s.run_at,
    s.started_at,
    s.finished_at,
    s.result,
    j.kind,
    j.grp,
    j.priority,
    j.max_attempts,
    j.created_at,
    j.expires_at,
    j.schedule,
    j.tick,
    j.payload,
    j.metadata,
    GREATEST(j.created_at, s.started_at, s.changed_at) AS updated_at,
    COALESCE(d.snoozes, 0) AS snoozes,
    d.errors,
    d.progress,
    s.changed_at
   FROM ((queue._job_state s
     LEFT JOIN queue.job j ON ((j.id = s.id)))
     LEFT JOIN queue.job_detail d ON ((d.id = s.id)));


CREATE FUNCTION queue._find_jobs(p_ids bigint[]) RETURNS SETOF queue._job_info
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
    return query select j.* from unnest(p_ids) wanted(id), lateral (select * from "queue"._job_info where id = wanted.id limit 1) j;
end
$$;


CREATE FUNCTION queue._find_jobs_for_reply(p_ids bigint[]) RETURNS TABLE(job queue._job_info, place bigint, fits boolean)
    LANGUAGE sql STABLE
    AS $$
    select j, row_number() over newer, coalesce(sum("queue"._job_size(j)) over newer, 0) < 33554432
    from "queue"._find_jobs(array(select distinct unnest(p_ids))) j
    window newer as (order by j.id desc rows between unbounded preceding and 1 preceding)
$$;


CREATE FUNCTION queue._find_queues() RETURNS json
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
        with recursive plain(name) as (
            (select queue from "queue".waiting where grp is null order by queue desc, priority desc limit 1)
            union all
            select (select queue from "queue".waiting where grp is null and queue < name order by queue desc, priority desc limit 1)
            from plain where name is not null
        ), grouped(name) as (
            (select queue from "queue".waiting where grp is not null order by queue desc, grp desc limit 1)
            union all
            select (select queue from "queue".waiting where grp is not null and queue < name order by queue desc, grp desc limit 1)
            from grouped where name is not null
        )
        select name from plain where name is not null union select name from grouped where name is not null));
end
$$;


CREATE FUNCTION queue._fire_schedule(p_name text, p_revision bigint, p_seen timestamp with time zone, p_ticks timestamp with time zone[], p_next timestamp with time zone) RETURNS boolean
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
    -- If the job has a key, those of later ticks would be duplicates of the first.
    if cardinality(p_ticks) > 0 then
        select coalesce(duplicate_of[cardinality(ids)], ids[cardinality(ids)]) into s.last_job_id
        from "queue"._insert_specs(array[s.spec], array[s.payload], null, null, p_name, case when s.spec ? 'key' then p_ticks[:1] else p_ticks end);
    end if;
    update "queue".schedule set next_at = p_next, last_at = coalesce(p_ticks[cardinality(p_ticks)], last_at), last_job_id = s.last_job_id
    where name = p_name;
    return true;
end
$$;


CREATE FUNCTION queue._first_after(p_queue text, p_priority smallint, p_kinds text[], p_after_at timestamp with time zone, p_after_id bigint, p_now timestamp with time zone) RETURNS TABLE(run_at timestamp with time zone, id bigint)
    LANGUAGE sql STABLE
    AS $$
    select run_at, id from "queue".waiting
    where grp is null and queue = p_queue and priority = p_priority
      and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now and coalesce(kind = any(p_kinds), true)
    order by run_at, id limit 1
$$;


CREATE FUNCTION queue._first_in_line(p_queue text, p_group text) RETURNS TABLE(id bigint, stored_in text, run_at timestamp with time zone, kind text)
    LANGUAGE sql STABLE
    AS $$
    (select id, 'waiting', run_at, kind from "queue".waiting where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    union all
    (select id, 'blocked', run_at, null from "queue".blocked where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    union all
    (select id, 'failed', run_at, null from "queue".failed where queue = p_queue and grp between p_group and p_group order by grp, id limit 1)
    order by 1 limit 1
$$;


CREATE FUNCTION queue._fits_jobs(p_values anyarray, p_count integer) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    select p_values is null or coalesce(array_dims(p_values) in ('[1:1]', '[1:' || p_count::text || ']'), false)
$$;


CREATE FUNCTION queue._forget_if_old(p_name text, p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    -- "+ interval '0'" keeps the planner on the primary key.
    perform from "queue".sent_signal where name = p_name and sent_at + interval '0' < p_now - "queue"._signal_lifetime() for update;
    if found then
        perform "queue"._forget_signals(array[p_name], p_now);
    end if;
end
$$;


CREATE FUNCTION queue._forget_signals(p_names text[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    update "queue".step s set finished_at = p_now, value = "queue"._outcome_of_wait(s, p_now)
    where signal = any(p_names) and signal is not null and finished_at is null;
    delete from "queue".sent_signal where name = any(p_names);
end
$$;


CREATE FUNCTION queue._get_group_limits(p_queue text, p_group text) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    select coalesce(jsonb_object_agg(grp, jsonb_strip_nulls(jsonb_build_object(
        'concurrency', concurrency, 'rate', "queue"._rate_json(rate, rate_per), 'weight', weight))), '{}')
    from "queue".group_setting where queue = p_queue and grp = coalesce(p_group, grp)
$$;


CREATE FUNCTION queue._get_limits(p_queue text) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    select coalesce((
        select jsonb_strip_nulls(jsonb_build_object(
            'concurrency', concurrency, 'group_concurrency', group_concurrency, 'ordered', nullif(ordered, false),
            'rate', "queue"._rate_json(rate, rate_per), 'group_rate', "queue"._rate_json(group_rate, group_rate_per)))
        from "queue".queue_setting where name = p_queue), '{}')
$$;


CREATE FUNCTION queue._grant_functions(p_role name, p_functions name[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
begin
    if not pg_has_role((select relowner from pg_class where relnamespace = "queue"._schema() and relname = 'job'), 'usage') then
        raise insufficient_privilege using message = format('queue: only the owner of the tables in schema %s can grant this', "queue"._schema());
    end if;
    execute format('grant usage on schema %s to %I', "queue"._schema(), p_role);
    execute format('grant select on %1$s.queue_migration, %1$s.routine_revision to %2$I', "queue"._schema(), p_role);
    execute format('grant execute on function %s to %I', (
        select string_agg(oid::regprocedure::text, ', ') from pg_proc
        where pronamespace = "queue"._schema() and (proname = any(p_functions) or starts_with(proname, '_') and not prosecdef)), p_role);
end
$_$;


CREATE FUNCTION queue._group_cursor(p_queue text, p_kinds_hash bigint, p_priority smallint, p_group text, p_now timestamp with time zone) RETURNS TABLE(after_at timestamp with time zone, after_id bigint, until timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select after_at, after_id, until from "queue".group_cursor
    where queue = p_queue and kinds = p_kinds_hash and priority = p_priority and grp = p_group and until > p_now
    order by until desc, after_at desc, after_id desc limit 1
$$;


CREATE FUNCTION queue._group_entries_read() RETURNS bigint
    LANGUAGE sql
    RETURN (pg_stat_get_xact_tuples_returned((to_regclass((('queue.waiting'::regclass)::text || '_group_due'::text)))::oid) + pg_stat_get_xact_tuples_returned((to_regclass((('queue.waiting'::regclass)::text || '_group_kind'::text)))::oid));


CREATE FUNCTION queue._group_has_due_job(p_queue text, p_group text, p_most integer) RETURNS boolean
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
    return exists (select from (select run_at from "queue"._waiting_in_group(p_queue, p_group) limit p_most) j where run_at <= statement_timestamp());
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
    revision bigint DEFAULT 1 NOT NULL,
    stale boolean DEFAULT false NOT NULL,
    has_group_settings boolean DEFAULT false NOT NULL,
    limited boolean GENERATED ALWAYS AS ((ordered OR has_group_settings OR (COALESCE(concurrency, group_concurrency, rate, group_rate) IS NOT NULL))) STORED NOT NULL
);


CREATE FUNCTION queue._group_statuses(s queue.queue_setting, p_group text) RETURNS json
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
    return (
        with recursive walk(priority, grp, place) as (
            select priority, ''::text collate "C", 0 from generate_series(-4, 4) priority where p_group is null
            union all
            select w.priority, next.name collate "C", w.place + 1 from walk w, "queue"._next_group(s.name, w.priority::smallint, w.grp) next
            where w.place < 250
        ), candidate as materialized (
            select grp, sum(calls) as running from (
                select grp collate "C" as grp, count(distinct call_id) as calls from "queue"._running_jobs()
                where queue = s.name and grp = coalesce(p_group, grp) group by 1
                union all
                select grp, 0 from (select queue, grp from "queue".start_log where p_group is null order by until desc limit 2500) l where queue = s.name
                union all
                select grp, 0 from walk
                union all
                select p_group, 0) g
            where grp <> '' group by 1
        )
        select json_agg(json_build_object(
            'name', c.grp, 'running', c.running, 'concurrency', l.concurrency, 'rate_reached', r.now, 'rate_reached_lately', r.lately,
            'rate', json_build_object('jobs', l.rate, 'per', trunc(extract(epoch from l.rate_per) * 1e9))) order by c.grp)
        from candidate c, "queue"._limits_of_group(s, c.grp) l, lateral (select * from "queue"._rate_reached(s.name, c.grp, l.rate, l.rate_per) offset 0) r
        where p_group is not null or "queue"._group_has_due_job(s.name, c.grp, (select greatest(20, 50000 / count(*))::integer from candidate)));
end
$$;


CREATE VIEW queue._grouped_due AS
 SELECT waiting.ctid AS row_id,
    waiting.id,
    waiting.run_at,
    waiting.queue,
    waiting.priority,
    waiting.kind,
    waiting.grp,
    waiting.bytes,
    waiting.max_batch,
    waiting.expires_at,
    hashtextextended(waiting.queue, (waiting.priority)::bigint) AS queue_hash,
    hashtextextended(waiting.kind, (0)::bigint) AS kind_hash
   FROM queue.waiting
  WHERE ((waiting.grp IS NOT NULL) AND (waiting.parked_until IS NULL));


CREATE FUNCTION queue._grouped_of_kind(p_queue text, p_priority smallint, p_kind text) RETURNS SETOF queue._grouped_due
    LANGUAGE sql STABLE
    AS $$
    select * from "queue"._grouped_due where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash = hashtextextended(p_kind, 0)
$$;


CREATE FUNCTION queue._grouped_work(p_queue text, p_own_kinds text[], p_now timestamp with time zone) RETURNS TABLE(due boolean)
    LANGUAGE sql STABLE
    AS $$
    select true from (select kind, parked_until from "queue".waiting where grp is not null and queue = p_queue order by grp desc, id desc limit 1) last
    where case
        when last.parked_until is null and coalesce(last.kind = any(p_own_kinds), true) then true
        when (select true from "queue".waiting where queue = p_queue and parked_until <= p_now order by parked_until limit 1) then true
        when (select true from "queue"._grouped_due where queue = p_queue order by priority, grp desc limit 1)
            then p_own_kinds is null or "queue"._has_grouped_kind(p_queue, p_own_kinds)
    end
$$;


CREATE FUNCTION queue._has_grouped_kind(p_queue text, p_own_kinds text[]) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (
        with recursive used(priority) as (
            select -5::smallint
            union all
            select next.priority from used, lateral (
                select priority from "queue"._grouped_due where queue = p_queue and priority > used.priority order by priority, grp desc limit 1) next)
        select from used, lateral (
            select from unnest(p_own_kinds) own,
                lateral (select from "queue"._grouped_of_kind(p_queue, used.priority, own) order by grp desc, run_at limit 1) j
            offset 0) j
        where used.priority > -5);
end
$$;


CREATE FUNCTION queue._has_left_behind(p_version integer) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select coalesce((select oldest_library > p_version from "queue".queue_migration order by version desc limit 1), false)
$$;


CREATE FUNCTION queue._has_table_rights() RETURNS boolean
    LANGUAGE sql STABLE
    RETURN has_table_privilege(('queue.job'::regclass)::oid, 'insert'::text);


CREATE FUNCTION queue._has_uncounted_retry(p_id bigint, p_round integer) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (
        select from (select depends_on from "queue".dependency where job_id = p_id and round = p_round and counted_as <> 'completed' offset 0) d,
            "queue"._ending_of(d.depends_on)
        where ending = 'unfinished');
end
$$;


CREATE FUNCTION queue._hash_key(p_mode text, p_kind text, p_key text) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    select encode(sha256(convert_to(p_mode || octet_length(convert_to(p_kind, 'UTF8')) || ':' || p_kind || p_key, 'UTF8')), 'base64')
$$;


CREATE FUNCTION queue._head_of_line(p_queue text, p_group text) RETURNS json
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
    return (
        select json_build_object('name', p_group, 'head', id, 'stored_in', stored_in) from (
            select id, stored_in from "queue"._first_in_line(p_queue, p_group)
            union all
            select id, 'running' from "queue"._running_jobs() where queue = p_queue and grp = p_group) j
        order by id limit 1);
end
$$;


CREATE FUNCTION queue._heartbeat(p_lease bigint, p_version integer, p_report bigint, p_tally jsonb, p_waiting_kinds text[], p_max_conns integer) RETURNS json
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
    update "queue".lease set expires_at = clock_timestamp() + duration, suspected_at = null where id = p_lease and not revoked;
    if not found then
        return '{}';
    end if;
    begin
        perform set_config('lock_timeout', '20ms', true);
        perform "queue"._report_tally(p_lease, p_lease, p_report, p_tally);
        if p_waiting_kinds is not null then
            insert into "queue".connection_shortage (lease_id, until, max_conns, kinds)
            values (p_lease, clock_timestamp() + interval '3 seconds', p_max_conns, p_waiting_kinds)
            on conflict (lease_id) do update set until = excluded.until;
        end if;
        return json_build_object('alive', true, 'reported', true, 'left_behind', "queue"._has_left_behind(p_version),
            'cancelled', array(select id from "queue".running where cancel_requested and lease_id = p_lease order by lease_id));
    exception when lock_not_available then
        return '{"alive": true}';
    end;
end
$$;


CREATE FUNCTION queue._held_groups(p_queue text) RETURNS TABLE(name text, head bigint, stored_in text)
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
begin
    return query
    with running as materialized (
        select grp collate "C" as grp, min(id) as id, min(started_at) as started_at from "queue"._running_jobs()
        where queue = p_queue and grp is not null group by 1
    ), suspect as (
        (select distinct on (grp) grp, id, 'failed' as stored_in
         from (select grp, id from "queue".failed where queue = p_queue and grp is not null order by grp, id limit 20000) j
         order by grp, id limit 2500)
        union all
        (select grp, id, 'waiting' from (select * from "queue"._parked_for_a_time(p_queue) limit 20000) j
         where run_at > statement_timestamp() limit 2500)
        union all
        (select grp, id, 'blocked' from (select * from "queue".blocked where queue = p_queue and grp is not null order by grp, id limit 2500) j
         where awaits <> 'key' or run_at > statement_timestamp())
    ), first_job as materialized (
        select * from suspect h
        where h.id = (select id from "queue"._first_in_line(p_queue, h.grp)) and h.grp not in (select grp from running)
        union all
        select grp, id, 'running' from running where started_at < statement_timestamp() - interval '5 seconds'
    )
    select grp collate "default", id, stored_in from first_job
    where "queue"._group_has_due_job(p_queue, grp, (select greatest(20, 50000 / count(*))::integer from first_job));
end
$$;


CREATE FUNCTION queue._histogram(p_durations interval[]) RETURNS bigint[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
declare
    v_counts bigint[] := array_fill(0, '{32}');
    v_bucket integer;
    v_count  bigint;
begin
    for v_bucket, v_count in
        select least(32, 2 + floor(ln(greatest(date_part('epoch', duration) * 1000, 0.6)) / ln(2.0::float8))), count(*)
        from (select unnest(p_durations)) d(duration) group by 1
    loop
        v_counts[v_bucket] := v_count;
    end loop;
    return v_counts;
end
$$;


CREATE FUNCTION queue._hold_jobs(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    v_xid    xid := pg_current_xact_id_if_assigned()::xid;
    -- Nobody else can reach a row that this transaction wrote, so it needs no lock.
    v_own    bigint[] := array(select id from "queue".waiting where id = any(p_ids) and xmin = v_xid);
    v_missed bigint[];
begin
    if cardinality(v_own) = cardinality(p_ids) then
        return v_own;
    end if;
    p_ids := array(select unnest(p_ids) except select unnest(v_own));
    p_ids := array(select id from "queue".job where id = any(p_ids) order by id for key share);
    v_missed := p_ids;
    while v_missed <> '{}' loop
        v_missed := array(
            select id from "queue"._job_state where id = any(v_missed) and state <> 'completed'
            except (select id from (select id from "queue".waiting where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from "queue".blocked where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from "queue".running where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from "queue".failed where id = any(v_missed) order by id for key share) j)
            except (select id from (select id from "queue".done where id = any(v_missed) and cancelled order by id for key share) j));
    end loop;
    return v_own || p_ids;
end
$$;


CREATE FUNCTION queue._import_jobs(p_specs jsonb[], p_payloads text[], p_metadata jsonb[], p_histories jsonb[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[] := (select ids from "queue"._insert_specs(p_specs, p_payloads, p_metadata));
    h     record;
begin
    for h in
        select id, r.* from unnest(v_ids, p_histories) j(id, history),
            jsonb_to_record(history) r(created_at timestamptz, started_at timestamptz, attempt integer, snoozes integer, errors jsonb)
    loop
        update "queue".job set created_at = h.created_at where id = h.id;
        if h.errors is not null or h.snoozes > 0 then
            insert into "queue".job_detail (id, snoozes, errors) values (h.id, h.snoozes, h.errors);
        end if;
        if h.errors is not null or h.snoozes > 0 or h.attempt > 0 then
            update "queue".waiting w
            set attempt = h.attempt, started_at = h.started_at, changed_at = clock_timestamp(),
                (bytes, max_batch) = (select bytes, max_batch from "queue"._waiting_columns(h.id, w.run_at, h.attempt))
            where id = h.id;
        end if;
    end loop;
    return v_ids;
end
$$;


CREATE FUNCTION queue._indexed_candidates(p_sources text[], p_before bigint, p_most integer, OUT ids bigint[], OUT next bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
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
$_$;


CREATE FUNCTION queue._indexed_sources(p_filter jsonb) RETURNS text[]
    LANGUAGE sql STABLE
    AS $_$
    select array_remove(array[
        $sql$ select depends_on as id from "queue".dependency where round > 0 and job_id = $sql$ || dependencies_of
            || ' and round = ' || coalesce((select round from "queue"._dependency_count(dependencies_of) where dependencies_of is not null), 0),
        $sql$ select distinct job_id as id from "queue".dependency where round > 0 and depends_on = $sql$ || dependants_of,
        $sql$ select job_id as id from "queue".job_tag where tag = $sql$ || quote_literal(tag),
        $sql$ select id from "queue".job where schedule = $sql$ || quote_literal(schedule)], null)
    from jsonb_to_record(p_filter) f(dependencies_of bigint, dependants_of bigint, tag text, schedule text)
$_$;


CREATE FUNCTION queue._insert_alerts(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform "queue"._insert_specs(array[a.spec], array[a.payload], f.metadata)
    from "queue".alert a, lateral (
        select array_agg(jsonb_build_object('queue.alert_for', id::text)) as metadata
        from "queue".job where id = any(p_ids) and metadata->'queue.alert_for' is null) f
    where a.one and f.metadata is not null;
end
$$;


CREATE FUNCTION queue._insert_extras(p_extras jsonb, p_ids bigint[]) RETURNS void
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
    v_dependants bigint[];
    v_after_end  boolean[];
    e            record;
begin
    with extra as materialized (
        select p_ids[i] as id, x->'tags' as tags, x->'on_failure' as follow_up, x ?| '{after,after_end}' as waits, x ? 'after_end' as after_end
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i
        where p_ids[i] is not null
    ), tagged as (
        insert into "queue".job_tag (job_id, tag) select id, tag from extra, jsonb_array_elements_text(tags) tag on conflict do nothing
    ), followed as (
        insert into "queue".follow_up (job_id, spec, payload)
        select id, follow_up->'spec', follow_up->>'payload' from extra where follow_up is not null
    )
    select array_agg(id), array_agg(after_end) into v_dependants, v_after_end from extra where waits;

    select array_agg(job_id) as jobs, array_agg(depends_on) as depends_on, array_agg(after_end) as after_end
    into e from (
        select p_ids[i], w.id, w.after_end
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i,
            lateral (select * from "queue"._waits_for(x) where p_ids[i] is not null offset 0) w
        union all
        select (x->'before')::bigint, p_ids[i], null
        from jsonb_array_elements(p_extras) x, generate_series((x->'first')::integer, (x->'last')::integer) i where x ? 'before'
    ) d(job_id, depends_on, after_end)
    where job_id is not null and depends_on is not null;

    if v_dependants is not null then
        perform "queue"._start_round(v_dependants, v_after_end);
    end if;
    if e.jobs is not null then
        perform "queue"._add_dependencies(e.jobs, e.depends_on, e.after_end);
    end if;
    if v_dependants is not null then
        perform "queue"._review_blocked(v_dependants);
    end if;
end
$$;


CREATE FUNCTION queue._insert_follow_ups(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_batch bigint[];
begin
    for v_batch in
        select array_agg(job_id) from (
            select job_id, sum(octet_length(payload) + octet_length(spec::text)) over (rows unbounded preceding) as bytes
            from "queue".follow_up where job_id = any(p_ids)) f
        group by bytes / (8 * "queue"._reply_budget())
    loop
        perform "queue"._insert_specs(array_agg(f.spec), array_agg(f.payload),
            array_agg(coalesce(j.metadata, '{}') || jsonb_build_object('queue.follow_up_for', f.job_id::text)))
        from (select * from "queue".follow_up where job_id = any(v_batch) offset 0) f,
            lateral (select metadata from "queue".job where id = f.job_id limit 1) j;
    end loop;
end
$$;


CREATE FUNCTION queue._insert_job(p_payload text, p_kind text, p_queue text, p_priority smallint, p_max_attempts integer, p_metadata jsonb, p_group text DEFAULT NULL::text, p_run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, p_delay bigint DEFAULT NULL::bigint, p_lifetime bigint DEFAULT NULL::bigint, p_id bigint DEFAULT NULL::bigint, p_key bytea DEFAULT NULL::bytea, p_debounced boolean DEFAULT false, p_now timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_id           bigint;
    v_now          timestamptz := coalesce(p_now, clock_timestamp());
    v_run_at       timestamptz := v_now;
    v_expires_at   timestamptz;
    v_parked_until timestamptz;
    v_woken        boolean;
begin
    if not "queue"._has_table_rights() then
        return ("queue"._insert_jobs(array[p_payload], array[p_kind], array[p_queue], array[p_group], array[p_priority], array[p_max_attempts],
            array[p_run_at], array[coalesce(p_delay, 0)], array[p_lifetime], array[p_metadata])).ids[1];
    end if;
    if p_run_at is not null or p_delay is not null or p_lifetime is not null then
        v_run_at := coalesce(p_run_at, v_now + "queue"._micros(p_delay), v_now);
        v_expires_at := v_now + "queue"._micros(p_lifetime);
        v_parked_until := "queue"._parked_until(p_group, v_run_at);
    end if;
    v_id := coalesce(p_id, "queue"._next_job_id());
    v_woken := "queue"._wake(p_queue);
    -- A prepared statement locks its main table first, and that must be job; _insert_jobs says why.
    with queued as (
        insert into "queue".waiting (id, run_at, expires_at, parked_until, bytes, priority, has_key, max_batch, queue, kind, grp)
        values (v_id, v_run_at, v_expires_at, v_parked_until, octet_length(p_payload) + coalesce(pg_column_size(p_metadata), 0),
                p_priority, p_key is not null, case when p_max_attempts = 1 then 1::smallint end, p_queue, p_kind, p_group)
    )
    insert into "queue".job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata, debounced, unique_key)
    values (v_id, v_now, v_expires_at, p_max_attempts, p_priority, p_queue, p_kind, p_group, p_payload, p_metadata, p_debounced, p_key);
    return v_id;
end
$$;


CREATE FUNCTION queue._insert_jobs(p_payloads text[], p_kinds text[], p_queues text[], p_groups text[], p_priorities bigint[], p_max_attempts bigint[], p_run_at timestamp with time zone[], p_delays bigint[], p_lifetimes bigint[], p_metadata jsonb[], p_keys text[] DEFAULT NULL::text[], p_key_modes text[] DEFAULT NULL::text[], p_key_periods bigint[] DEFAULT NULL::bigint[], p_inserters bigint[] DEFAULT NULL::bigint[], p_ids bigint[] DEFAULT NULL::bigint[], p_extras jsonb DEFAULT NULL::jsonb, p_schedule text DEFAULT NULL::text, p_ticks timestamp with time zone[] DEFAULT NULL::timestamp with time zone[], OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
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
    if not "queue"._has_table_rights() then
        select * into ids, duplicate_of, problem from "queue"._insert_jobs_as_owner(p_payloads, p_kinds, p_queues, p_groups, p_priorities,
            p_max_attempts, p_run_at, p_delays, p_lifetimes, p_metadata, p_keys, p_key_modes, p_key_periods, p_inserters, p_ids, p_extras);
        return;
    end if;
    -- A migration locks job before waiting, and the statement below would do the opposite. Inserts would
    -- then hold waiting while they wait for job, and a steady flow of them would keep the migration out for ever.
    lock table "queue".job in row exclusive mode;
    v_linked := p_extras is not null and jsonb_path_exists(p_extras, '$[*] ? (exists(@ .after) || exists(@ .after_end) || exists(@ .before))');
    if v_linked and p_keys is null then
        problem := "queue"._check_dependencies(p_extras);
        if problem is not null then
            return;
        end if;
    end if;
    ids := p_ids;
    if ids is null then
        ids := array(select "queue"._next_job_id() from (select generate_series(1, v_count)) job);
    end if;
    for i in 1 .. greatest(cardinality(p_run_at), cardinality(p_delays), cardinality(p_lifetimes)) loop
        v_run_at[i] := coalesce(nullif("queue"._nth(p_run_at, i), '0001-01-01Z'), v_now + "queue"._micros("queue"._nth(p_delays, i)));
        v_expires_at[i] := v_now + "queue"._micros(nullif("queue"._nth(p_lifetimes, i), 0));
    end loop;
    if p_keys is not null and v_linked then
        -- Keys are locked before jobs, and taking one can expire a job that the check looks at.
        -- So the keys come first, and are given back if the check fails.
        begin
            v_keys := "queue"._take_keys(ids, p_keys, p_key_modes, p_key_periods, p_inserters, v_now);
            problem := "queue"._check_dependencies(p_extras);
            if problem is not null then
                raise sqlstate 'QU900';
            end if;
        exception when sqlstate 'QU900' then
            ids := null;
            return;
        end;
        duplicate_of := v_keys.duplicate_of;
    elsif p_keys is not null then
        v_keys := "queue"._take_keys(ids, p_keys, p_key_modes, p_key_periods, p_inserters, v_now);
        duplicate_of := v_keys.duplicate_of;
    end if;
    if p_keys is not null then
        if 'debounce' = any(p_key_modes) then
            perform "queue"._debounce(duplicate_of, p_key_modes, p_key_periods, p_payloads, p_metadata, v_run_at, v_expires_at, v_now);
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
        insert into "queue".blocked (id, run_at, changed_at, expires_at, attempt, awaits, queue, grp)
        select ids[i], "queue"._nth(v_run_at, i), v_now, "queue"._nth(v_expires_at, i), 0, 'jobs', "queue"._nth(p_queues, i), nullif("queue"._nth(p_groups, i), '')
        from generate_series(1, v_count) i where v_waits[i] and duplicate_of[i] is null;
    end if;

    v_variants := greatest(cardinality(p_kinds), cardinality(p_queues), cardinality(p_groups), cardinality(p_priorities),
        cardinality(p_max_attempts), cardinality(v_run_at), cardinality(p_metadata), cardinality(p_key_modes));
    -- If the jobs share all of their options, as most batches do, those are worked out once. A set
    -- function in a select list yields its rows directly, where one in FROM would store them first.
    with options as materialized (
        select i as first_job, case when v_variants = 1 then v_count else i end as last_job,
               "queue"._nth(p_queues, i) as queue, "queue"._nth(p_kinds, i) as kind, nullif("queue"._nth(p_groups, i), '') as grp,
               "queue"._nth(p_priorities, i)::smallint as priority, "queue"._nth(p_max_attempts, i)::integer as max_attempts,
               "queue"._nth(v_run_at, i) as run_at, "queue"._nth(v_expires_at, i) as expires_at, "queue"._nth(p_metadata, i) as metadata,
               coalesce("queue"._nth(p_key_modes, i) in ('unique', 'debounce'), false) as has_key,
               coalesce("queue"._nth(p_key_modes, i) = 'debounce', false) as debounced
        from (select generate_series(1, v_variants) as i) variant
    ), new as not materialized (
        select * from options, lateral (select generate_series(first_job, last_job) as i) job where duplicate_of[i] is null
    ), stored as (
        insert into "queue".job (id, created_at, expires_at, max_attempts, priority, queue, kind, grp, payload, metadata,
                           schedule, tick, debounced, unique_key)
        select ids[i], v_now, expires_at, max_attempts, priority, queue, kind, grp, coalesce(p_payloads[i], p_payloads[1]), metadata,
               p_schedule, p_ticks[i], debounced, case when has_key then decode("queue"._nth(p_keys, i), 'base64') end
        from new
    )
    insert into "queue".waiting (id, run_at, changed_at, expires_at, parked_until, bytes, priority, has_key, max_batch, queue, kind, grp)
    select ids[i], run_at, case when p_extras is not null then v_now end, expires_at, "queue"._parked_until(grp, run_at),
           octet_length(coalesce(p_payloads[i], p_payloads[1])) + coalesce(pg_column_size(metadata), 0),
           priority, has_key, case when max_attempts = 1 then 1 end, queue, kind, grp
    from new where v_waits[i] is not true;

    if p_keys is not null then
        if v_keys.successors is not null then
            perform "queue"._block_jobs(v_keys.successors, 'key');
            perform "queue"._supersede_retries(array(select key from "queue"._keys_of(v_keys.successors)));
        end if;
    end if;
    if p_extras is not null then
        perform "queue"._insert_extras(p_extras, array(select case when duplicate_of[i] is null then ids[i] end from generate_series(1, v_count) i));
    end if;
    perform "queue"._wake(queue) from unnest(p_queues) queue group by queue;
end
$_$;


CREATE FUNCTION queue._insert_jobs_as_owner(text[], text[], text[], text[], bigint[], bigint[], timestamp with time zone[], bigint[], bigint[], jsonb[], text[], text[], bigint[], bigint[], bigint[], jsonb, OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) RETURNS record
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select "queue"._check_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $15, $16, 0);
    select ids, duplicate_of, problem from "queue"._insert_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
$_$;


CREATE FUNCTION queue._insert_keyed_job(p_payload text, p_kind text, p_queue text, p_priority smallint, p_max_attempts integer, p_metadata jsonb, p_group text, p_run_at timestamp with time zone, p_delay bigint, p_lifetime bigint, p_key text, p_key_mode text, p_key_period bigint, p_inserters bigint[], OUT id bigint, OUT duplicate boolean) RETURNS record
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
    v_key bytea := decode(p_key, 'base64');
    v_now timestamptz := clock_timestamp(); -- a window begins at the instant at which its job is created
begin
    if "queue"._has_table_rights() then
        lock table "queue".job in row exclusive mode; -- before any other table, as in _insert_jobs
        -- The insert alone would wait for a transaction that is ending the key's holder. So, as in
        -- _take_keys, the key is first looked up, unless the snapshot may be too old for that.
        insert into "queue".job_key (key, job_id, until)
        select v_key, "queue"._next_job_id(), case when p_key_mode = 'window' then v_now + "queue"._micros(p_key_period) end
        where current_setting('transaction_isolation') <> 'read committed' or not exists (select from "queue".job_key where key = v_key)
        on conflict do nothing returning job_id into id;
    end if;
    if id is not null then
        id := "queue"._insert_job(p_payload, p_kind, p_queue, p_priority, p_max_attempts, p_metadata, p_group, p_run_at, p_delay, p_lifetime,
            id, case when p_key_mode <> 'window' then v_key end, p_key_mode = 'debounce', v_now);
        duplicate := false;
        return;
    end if;
    select coalesce(duplicate_of[1], ids[1]), duplicate_of[1] is not null into id, duplicate
    from "queue"._insert_jobs(array[p_payload], array[p_kind], array[p_queue], array[p_group], array[p_priority], array[p_max_attempts],
        array[p_run_at], array[coalesce(p_delay, 0)], array[p_lifetime], array[p_metadata],
        array[p_key], array[p_key_mode], array[p_key_period], p_inserters);
end
$$;


CREATE FUNCTION queue._insert_specs(p_specs jsonb[], p_payloads text[], p_metadata jsonb[], p_inserters bigint[] DEFAULT NULL::bigint[], p_schedule text DEFAULT NULL::text, p_ticks timestamp with time zone[] DEFAULT NULL::timestamp with time zone[], OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
    from generate_series(1, greatest(cardinality(p_specs), cardinality(p_metadata), cardinality(p_ticks))) i, "queue"._nth(p_specs, i) s;
    select * into ids, duplicate_of, problem from "queue"._insert_jobs(
        p_payloads, c.kinds, c.queues, c.groups, c.priorities, c.max_attempts, c.run_at, c.delays, c.lifetimes, p_metadata,
        c.keys, c.modes, c.periods, p_inserters, null, c.extras, p_schedule, p_ticks);
end
$$;


CREATE FUNCTION queue._is_met(p_ending text, p_after_end boolean) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    select p_ending = 'completed' or p_after_end and p_ending <> 'unfinished'
$$;


CREATE FUNCTION queue._is_one_call(c queue._claimer) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    select c.linger is not null or c.epoch is null and c.deadline is null
$$;


CREATE FUNCTION queue._is_too_deep(p_json text) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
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


CREATE FUNCTION queue._is_waited_for(p_id bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (
        select from "queue"._dependencies_on(array[p_id]) d
        where (select c.round = d.round and not c.released from "queue".blocked b, "queue"._dependency_count(b.id) c where b.id = d.job_id));
end
$$;


CREATE FUNCTION queue._job_details(p_rows tid[]) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_nestloop TO 'on'
    SET enable_hashjoin TO 'off'
    AS $$
begin
    return (
        select jsonb_object_agg(w.id, json_build_object('snoozes', d.snoozes, 'errors', d.errors, 'progress', d.progress, 'max_batch', d.max_batch,
            'tags', (select json_agg(tag) from (select tag from "queue".job_tag where job_id = w.id order by job_id, tag) t),
            'has_steps', exists (select from "queue".step where job_id = w.id offset 0),
            'dependencies', (select json_build_object('total', total, 'completed', completed, 'failed', failed, 'cancelled', cancelled)
                             from "queue"._dependency_count(w.id)))::text)
        from "queue".waiting w
        left join lateral (select snoozes, errors, progress, max_batch from "queue".job_detail where id = w.id limit 1) d on true
        where w.ctid = any(p_rows) and w.changed_at is not null);
end
$$;


CREATE FUNCTION queue._job_extra(p_details text, p_expires_at timestamp with time zone, p_schedule text, p_tick timestamp with time zone) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if p_expires_at is null and p_schedule is null then
        return p_details;
    end if;
    return coalesce(p_details, '{}')::jsonb
        || jsonb_build_object('expires_at', "queue"._utc(p_expires_at), 'schedule', p_schedule, 'tick', "queue"._utc(p_tick));
end
$$;


CREATE FUNCTION queue._job_json(j queue._job_info) RETURNS json
    LANGUAGE sql STABLE
    AS $$
    select json_build_object(
        'id', j.id, 'kind', j.kind, 'queue', j.queue, 'group', j.grp, 'state', j.state, 'priority', j.priority,
        'attempt', j.attempt, 'max_attempts', j.max_attempts, 'snoozes', j.snoozes, 'cancel_requested', j.cancel_requested,
        'created_at', "queue"._utc(j.created_at), 'run_at', "queue"._utc(j.run_at), 'started_at', "queue"._utc(j.started_at),
        'finished_at', "queue"._utc(j.finished_at), 'updated_at', "queue"._utc(j.updated_at), 'expires_at', "queue"._utc(j.expires_at),
        'schedule', j.schedule, 'tick', "queue"._utc(j.tick), 'payload', j.payload, 'progress', j.progress, 'result', j.result,
        'metadata', j.metadata, 'errors', j.errors,
        'tags', (select json_agg(tag) from (select tag from "queue".job_tag where job_id = j.id order by job_id, tag) t),
        'dependencies', (select json_build_object('total', total, 'completed', completed, 'failed', failed, 'cancelled', cancelled)
                         from "queue"._dependency_count(j.id)))
$$;


CREATE FUNCTION queue._job_page(p_ids bigint[], p_limit integer, p_next bigint) RETURNS json
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    select json_build_object('jobs', jobs, 'next', next, 'reached', (select "queue"._utc(created_at) from "queue"._find_jobs(array[next])))
    from (
        select json_agg("queue"._job_json(job) order by place) filter (where included) as jobs,
               case when bool_or(not included) then min((job).id) filter (where included) else p_next end as next
        from (select job, place, fits and place <= p_limit as included from "queue"._find_jobs_for_reply(p_ids)) j) page
$$;


CREATE FUNCTION queue._job_size(j queue._job_info) RETURNS integer
    LANGUAGE sql STABLE
    AS $$
    select octet_length(j.payload) + coalesce(octet_length(j.progress), 0) + coalesce(octet_length(j.errors::text), 0)
         + coalesce(octet_length(j.result), 0)
$$;


CREATE FUNCTION queue._jobs_behind_failures() RETURNS json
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
    if (select id from "queue".blocked order by id limit 1) is null then
        return null;
    end if;
    return (
        select json_agg(s) from (
            select distinct on (waits_for) job, waits_for, queue from (
                select b.id as job, f.id as waits_for, b.queue
                from (select id from "queue".failed order by id desc limit 10000) f, lateral (
                    select b.* from (select job_id, after_end from "queue".dependency where depends_on = f.id limit 1000) d,
                        lateral (select id, queue from "queue".blocked where id = d.job_id limit 1) b
                    where not d.after_end limit 1) b
                union all
                select id, "queue"._failed_dependency(id), queue from (
                    select b.* from (select id, queue, awaits from "queue".blocked order by id limit 5000) b, "queue"._dependency_count(b.id) c
                    where b.awaits = 'jobs' and c.failed > 0 and not c.after_end limit 3) b) s
            where waits_for is not null order by waits_for, job) s);
end
$$;


CREATE FUNCTION queue._jobs_to_rescue(p_now timestamp with time zone) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return array(select j.id from "queue".lease l, lateral (select id from "queue".running where lease_id = l.id order by id) j where l.revoked)
        || array(select id from "queue".running where deadline <= p_now order by deadline limit 1000);
end
$$;


CREATE FUNCTION queue._join_closes_cycle(p_id bigint, p_jobs bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    return "queue"._closes_cycle(array[p_id],
        coalesce((select jsonb_build_object(p_id, array[next_id]) from "queue"._keys_of(array[p_id]) where next_id is not null), '{}')
        || (select jsonb_object_agg(id, array[p_id]) from unnest(p_jobs) id));
end
$$;


CREATE FUNCTION queue._keep_inserted_jobs(p_id bigint, p_last_job bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_xid bigint := pg_current_xact_id()::text::bigint;
begin
    insert into "queue".dependency (job_id, depends_on, round, after_end, counted_as)
    select p_id, id, 0, true, 'unfinished'
    from (select id, (xmin::text::bigint - v_xid) & 4294967295 as later from "queue".job where id > p_last_job offset 0) j
    where case when later < 2147483648 then pg_xact_status((v_xid + later)::text::xid8) = 'in progress' end;
    if found and not exists (select from "queue"._dependency_count(p_id)) then
        insert into "queue".dependency_count (job_id, seq, round, after_end, released) values (p_id, 0, 0, true, true) on conflict do nothing;
    end if;
end
$$;


CREATE FUNCTION queue._key_holder(p_id bigint) RETURNS bigint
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
    return (select job_id from "queue".job_key where key = (select unique_key from "queue".job where id = p_id) and next_id = p_id);
end
$$;


CREATE FUNCTION queue._key_row(p_key bytea) RETURNS TABLE(key_row tid, job_id bigint, next_id bigint)
    LANGUAGE sql STABLE
    AS $$
    select ctid, job_id, next_id from "queue".job_key k
    where key = p_key and (current_setting('transaction_isolation') = 'read committed'
        or not exists (select from "queue".job_key where key = p_key and age(xmin) < age(k.xmin) offset 0))
    limit 1
$$;


CREATE FUNCTION queue._keys_of(p_ids bigint[]) RETURNS TABLE(id bigint, key bytea, key_row tid, is_next boolean, next_id bigint)
    LANGUAGE sql STABLE
    AS $$
    select j.id, j.unique_key, k.key_row, j.id <> k.job_id, k.next_id
    from unnest(p_ids) wanted(id),
        lateral (select id, unique_key from "queue".job where id = wanted.id limit 1) j,
        "queue"._key_row(j.unique_key) k
    where j.id in (k.job_id, k.next_id)
$$;


CREATE FUNCTION queue._kinds_to_read(p_queue text, p_priority smallint, p_own_kinds text[], p_served text) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_few constant integer := 100; -- jobs of other kinds, which cost less to step over than a merge does
    v_kinds text[];
begin
    if p_own_kinds is null then
        perform from unnest(array[p_served, '']) after, lateral (
            select from "queue"._grouped_due where queue = p_queue and priority = p_priority and grp >= after order by grp, run_at desc limit 1) j
        limit 1;
        return case when not found then '{}'::text[] end;
    end if;

    v_kinds := array(
        select own from unnest(p_own_kinds) own
        where coalesce(
            (select grp from "queue"._grouped_of_kind(p_queue, p_priority, own) where grp >= p_served order by grp, run_at desc limit 1),
            (select name from "queue"._next_group_of_kind(p_queue, p_priority, own, '') where p_served <> '')) is not null);
    if cardinality(v_kinds) <= 1 then
        return v_kinds;
    end if;

    -- The jobs of other kinds lie in the gaps between these.
    perform from (
        select hash as low, lead(hash, 1, 9223372036854775807) over (order by hash) as high
        from (select hashtextextended(unnest(v_kinds), 0) union all select -9223372036854775808) own(hash)) gap,
    lateral (select from "queue"._grouped_due
             where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash > gap.low and kind_hash < gap.high
             order by kind_hash offset 0) j
    offset c_few limit 1;
    return case when found then v_kinds end;
end
$$;


CREATE FUNCTION queue._last_job_id() RETURNS bigint
    LANGUAGE sql
    RETURN COALESCE(pg_sequence_last_value('queue.job_id'::regclass), (0)::bigint);


CREATE FUNCTION queue._leave(p_lease bigint, p_holds_nothing boolean, p_report bigint, p_tally jsonb, p_last_tally jsonb) RETURNS void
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
    -- With the lease's id as the writer, every pull would add a row.
    perform "queue"._report_tally(p_lease, pg_backend_pid(), p_report, p_tally), "queue"._report_tally(p_lease, pg_backend_pid(), p_report + 1, p_last_tally);
    if not p_holds_nothing then
        p_holds_nothing := "queue"._reconcile(p_lease, 2147483647, '{}', '{}');
    end if;
    if not p_holds_nothing then
        update "queue".lease set revoked = true where id = p_lease;
    elsif exists (select from "queue".lease where id = p_lease and not revoked for update) then
        perform "queue"._delete_lease(p_lease);
    end if;
end
$$;


CREATE FUNCTION queue._leave_lines(p_queues text[], p_groups text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        -- This snapshot may be older than the parking, so upkeep must look.
        insert into "queue".stalled_line (queue, grp) select distinct queue, grp from unnest(p_queues, p_groups) l(queue, grp) where grp is not null;
    elsif exists (select from "queue".queue_setting where name = any(p_queues) and (ordered or stale)) then
        perform "queue"._advance_lines(p_queues, p_groups);
    end if;
end
$$;


CREATE FUNCTION queue._limit_idle_time(p_deadline timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_earlier bigint := nullif(current_setting('queue.idle_limit', true), ''); -- set by an earlier call in this transaction
    v_millis  text := least(greatest(date_part('epoch', p_deadline - clock_timestamp()) * 1000, v_earlier, 5000), 2147483647)::bigint;
begin
    if v_earlier is not null or current_setting('idle_in_transaction_session_timeout') = '0' then
        perform set_config('idle_in_transaction_session_timeout', v_millis, true), set_config('queue.idle_limit', v_millis, true);
    end if;
    perform set_config('tcp_user_timeout', v_millis, true); -- for a client that has stopped reading a long reply
end
$$;


CREATE FUNCTION queue._limits_json(s queue.queue_setting) RETURNS json
    LANGUAGE sql STABLE
    AS $$
    select json_build_object(
        'concurrency', s.concurrency, 'group_concurrency', s.group_concurrency, 'ordered', s.ordered,
        'rate', json_build_object('jobs', s.rate, 'per', trunc(extract(epoch from s.rate_per) * 1e9)),
        'group_rate', json_build_object('jobs', s.group_rate, 'per', trunc(extract(epoch from s.group_rate_per) * 1e9)))
$$;


CREATE FUNCTION queue._limits_of_group(s queue.queue_setting, p_group text) RETURNS TABLE(concurrency integer, rate integer, rate_per interval, weight integer)
    LANGUAGE sql STABLE
    AS $$
    select coalesce(own.concurrency, s.group_concurrency), coalesce(own.rate, s.group_rate), coalesce(own.rate_per, s.group_rate_per),
           coalesce(own.weight, 1)
    from (select) one left join lateral (
        select * from "queue".group_setting where s.has_group_settings and queue = s.name and grp = p_group limit 1) own on true
$$;


CREATE FUNCTION queue._lingers_until(p_claimer queue._claimer, p_queue text, p_size integer, p_priorities smallint[], p_after_at timestamp with time zone[], p_after_id bigint[], p_now timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
declare
    v_count  integer;
    v_until  timestamptz;
    v_halved boolean;
begin
    select count(*), min(run_at) + "queue"._micros(p_claimer.linger), count(max_batch) > 0 into v_count, v_until, v_halved from (
        select j.run_at, j.max_batch from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id), lateral (
            (select kind, run_at, max_batch from "queue".waiting
             where grp is null and queue = p_queue and priority = c.priority and (run_at, id) > (c.at, c.id) and run_at <= p_now
             order by run_at, id limit 10000)
            union all
            (select j.* from unnest(p_claimer.kinds) own, lateral (
                select kind, run_at, max_batch from "queue"._grouped_of_kind(p_queue, c.priority, own) order by grp desc, run_at limit p_size) j)) j
        where j.kind = any(p_claimer.kinds)
        limit p_size) due;
    return case when v_count < p_size and v_until > p_now and not v_halved then v_until end;
end
$$;


CREATE FUNCTION queue._list_jobs(p_filter jsonb, p_before bigint, p_limit integer) RETURNS json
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
    AS $_$
declare
    -- The jobs to search: all of the tables $1, and the candidates $2 in the tables $3.
    c_searched constant text := $sql$
        (select * from "queue"._job_state where stored_in = any($1) and id < $4 order by id desc)
        union all
        (select * from "queue"._job_state where stored_in = any($3) and id = any($2) and id < $4 order by id desc)
        order by id desc $sql$;
    c_joined constant text := '(' || c_searched || $sql$ limit $5) s
        left join "queue".job using (id, queue)
        left join "queue".job_detail using (id) $sql$;
    v_sources    text[] := "queue"._indexed_sources(p_filter);
    v_reads_text boolean := p_filter ?| '{errors,searches}';
    v_most       integer := case when v_reads_text or v_sources <> '{}' then 10000 else 50000 end;
    v_whole      text[] := "queue"._filter_tables(p_filter);
    v_narrowed   text[] := '{}';
    v_candidates bigint[];
    v_ids        bigint[];
    v_last       bigint[];
    v_next       bigint;
begin
    if v_sources <> '{}' then
        select * into v_candidates, v_next from "queue"._indexed_candidates(v_sources, p_before, v_most);
        v_narrowed := v_whole;
        v_whole := '{}';
    elsif 'waiting' = any(v_whole) then
        -- Searching only the candidates finds a few waiting jobs among many, however old they are.
        v_candidates := "queue"._waiting_candidates(p_filter);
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
    execute 'select array(select id from ' || c_joined || ' where coalesce(' || "queue"._filter_condition(p_filter) || ', false) order by id desc limit $6)'
    into v_ids using v_whole, v_candidates, v_narrowed, p_before, v_most, p_limit + 1;

    if cardinality(v_ids) <= p_limit then
        -- The last job that was searched, and the one after it if there is any.
        execute 'select array(select id from (' || c_searched || ' offset $5 - 1 limit 2) s)'
        into v_last using v_whole, v_candidates, v_narrowed, p_before, v_most;
    end if;
    return "queue"._job_page(v_ids, p_limit, case when cardinality(v_last) = 2 then v_last[1] else v_next end);
end
$_$;


CREATE FUNCTION queue._list_pools() RETURNS json
    LANGUAGE sql STABLE
    AS $$
    select coalesce(json_agg(json_build_object(
        'id', id::text, 'process', process, 'queues', queues, 'kinds', kinds, 'running', r.jobs,
        'started_at', "queue"._utc(started_at), 'seen_at', "queue"._utc(expires_at - duration)) order by started_at, id), '[]')
    from "queue"._live_lease left join (select lease_id, count(*) as jobs from "queue"._running_jobs() group by 1) r on lease_id = id
    where not pull
$$;


CREATE FUNCTION queue._list_schedules() RETURNS json
    LANGUAGE sql STABLE
    AS $$
    select coalesce(json_agg(json_build_object(
        'name', name, 'cron', cron, 'location', location, 'catch_up', catch_up, 'kind', spec->'kind', 'queue', spec->'queue',
        'next_tick', "queue"._utc(next_at), 'last_tick', "queue"._utc(last_at),
        'last_job_id', last_job_id, 'last_job_state', (select state from "queue"._job_state where id = last_job_id limit 1),
        'declared', lease_id is not null, 'active', "queue"._schedule_is_active(lease_id)) order by name), '[]')
    from "queue".schedule
$$;


CREATE FUNCTION queue._list_sql_workers() RETURNS json
    LANGUAGE sql STABLE
    AS $$
    select coalesce(json_agg(json_build_object('name', name, 'queue', queue, 'kinds', kinds, 'seen_at', "queue"._utc(seen_at))
        order by queue, name, kinds), '[]')
    from "queue"._live_sql_worker
$$;


CREATE FUNCTION queue._list_steps(p_id bigint) RETURNS json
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
    return (
        select coalesce(json_agg(json_build_object(
            'name', name, 'started_at', "queue"._utc(started_at), 'finished_at', "queue"._utc(finished_at), 'value', value,
            'awaits', awaits, 'signal', signal, 'deadline', "queue"._utc(deadline)) order by started_at, name), '[]')
        from "queue".step where job_id = p_id
        having exists (select from "queue".job where id = p_id));
end
$$;


CREATE FUNCTION queue._list_subscriptions() RETURNS json
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
begin
    return (
        select coalesce(json_agg(json_build_object('kind', s.kind, 'name', name, 'job_kind', s.kind || '/' || name,
            'queue', options->'queue', 'created_at', "queue"._utc(created_at), 'backlog', w.jobs) order by s.kind, name), '[]')
        from "queue".subscription s
        left join (select kind, sum(jobs) as jobs from "queue"._count_waiting() group by 1) w on w.kind = s.kind || '/' || name);
end
$$;


CREATE FUNCTION queue._load_steps(p_id bigint) RETURNS json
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
    return (select coalesce(json_object_agg(name, json_build_object('awaits', awaits, 'value', value)), '{}') from "queue".step where job_id = p_id);
end
$$;


CREATE FUNCTION queue._lock_and_review(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_jobs record := "queue"._lock_blocked(p_ids);
begin
    if v_jobs.missed <> '{}' then
        perform "queue"._recheck_later(v_jobs.missed);
    end if;
    if v_jobs.locked <> '{}' then
        perform "queue"._review_blocked(v_jobs.locked);
    end if;
end
$$;


CREATE FUNCTION queue._lock_blocked(p_ids bigint[], OUT locked bigint[], OUT missed bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_timeout text := current_setting('lock_timeout');
    v_setting text;
begin
    begin
        if v_timeout::interval not between '1 ms' and '500 ms' then
            v_setting := set_config('lock_timeout', '500ms', true);
        end if;
        locked := array(select id from "queue".blocked where id = any(p_ids) order by id for update);
        missed := '{}';
        v_setting := set_config('lock_timeout', v_timeout, true);
    exception when lock_not_available or deadlock_detected then
        locked := array(select id from "queue".blocked where id = any(p_ids) order by id for update skip locked);
        missed := array(select id from "queue".blocked where id = any(p_ids) except select unnest(locked));
    end;
    if "queue"._snapshot_may_be_old() then
        perform "queue"._recheck_later(locked); -- something else that they wait for may have happened since
    end if;
end
$$;


CREATE FUNCTION queue._lock_in_turn(p_queue text, p_priority smallint, p_own_kinds text[], p_kinds text[], p_cursors bigint, p_groups text[], p_only_kinds text[], p_rooms integer[], p_weights integer[], p_heads bigint[], p_share integer, p_limit integer, p_after_at timestamp with time zone, p_after_id bigint, p_now timestamp with time zone) RETURNS TABLE(row_id tid, bytes integer, max_batch smallint, kind text, name text)
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    v_kind text := case when cardinality(p_kinds) = 1 then p_kinds[1] end;
begin
    if p_groups = '{""}' then
        return query select *, '' from "queue"._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now);
    elsif array_remove(p_heads, null) <> '{}' then -- the groups are ordered
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_heads) g(name, room, head), lateral (
            select * from "queue"._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select ctid, bytes, max_batch, kind from "queue".waiting
                where id = g.head and run_at <= p_now and (expires_at is null or expires_at > p_now)
                for update skip locked) head_of_line) j
        where g.room > 0 limit p_limit;
    elsif p_cursors is null and v_kind is not null then
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_weights) g(name, room, weight), lateral (
            select * from "queue"._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select row_id, bytes, max_batch, kind from "queue"._grouped_due
                where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash = hashtextextended(v_kind, 0) and grp = g.name
                  and queue = p_queue and kind = v_kind and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share::bigint * g.weight) for update skip locked) grouped) j
        where g.room > 0 limit p_limit;
    elsif p_cursors is null and p_kinds is null then
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_weights) g(name, room, weight), lateral (
            select * from "queue"._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select row_id, bytes, max_batch, kind from "queue"._grouped_due
                where queue = p_queue and priority = p_priority and grp = g.name
                  and coalesce(kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share::bigint * g.weight) for update skip locked) grouped) j
        where g.room > 0 limit p_limit;
    else
        return query
        select j.*, g.name from unnest(p_groups, p_only_kinds, p_rooms, p_weights) g(name, only_kind, room, weight), lateral (
            select * from "queue"._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            -- The jobs after the group's cursor come first, and then any that have committed behind it.
            (select locked.*
             from (select) one
             left join (select * from "queue"._group_cursor(p_queue, p_cursors, p_priority, g.name, p_now) where p_cursors is not null offset 0) c on true,
             lateral (select coalesce(c.after_at, '-infinity') as at, coalesce(c.after_id, 0) as id, false as behind
                      union all select '-infinity', 0, true where c.after_at is not null) start,
             lateral (select row_id from "queue"._due_in_group(p_queue, p_priority, g.name, g.only_kind, p_kinds, start.at, start.id)
                      where not start.behind or (run_at, id) <= (c.after_at, c.after_id) offset 0) due,
             lateral (select ctid, bytes, max_batch, kind from "queue".waiting
                      where ctid = due.row_id and queue = p_queue and parked_until is null
                        and coalesce(kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
                      for update skip locked) locked
             where g.name <> ''
             limit least(g.room, p_share::bigint * g.weight))) j
        where g.room > 0 limit p_limit;
    end if;
end
$$;


CREATE FUNCTION queue._lock_jobs(p_ids bigint[], p_states text[]) RETURNS TABLE(id bigint, stored_in text, state text)
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    v_missed bigint[];
begin
    perform "queue"._lock_keys(p_ids);
    p_ids := array(select id from "queue".job where id = any(p_ids) order by id for update);
    v_missed := p_ids;
    while v_missed <> '{}' loop
        v_missed := array(
            select id from "queue"._job_state where id = any(v_missed)
            except (select id from (select id from "queue".waiting where id = any(v_missed) order by id for update) j)
            except (select id from (select id from "queue".blocked where id = any(v_missed) order by id for update) j)
            except (select id from (select id from "queue".running where id = any(v_missed) order by id for update) j)
            except (select id from (select id from "queue".failed where id = any(v_missed) order by id for update) j)
            except (select id from (select id from "queue".done where id = any(v_missed) order by id for update) j));
    end loop;
    return query
    select s.id, s.stored_in, s.state::text collate "default" from "queue"._job_state s
    where s.id = any(p_ids) and (p_states is null or s.state = any(p_states));
end
$$;


CREATE FUNCTION queue._lock_keys(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_free tid[];
    v_keys bytea[] := (
        select array_agg(distinct unique_key order by unique_key) from "queue".job j
        where id = any(p_ids) and unique_key is not null
          and not exists (select from "queue".done where id = j.id and not cancelled offset 0));
begin
    if v_keys is null then
        return;
    end if;
    with reserved as (
        insert into "queue".job_key (key, job_id) select unnest(v_keys), 0
        on conflict (key) do update set job_id = 0 where false -- which locks the row and leaves it as it is
        returning ctid
    )
    select array_agg(ctid) into v_free from reserved;
    delete from "queue".job_key where ctid = any(v_free);
end
$$;


CREATE FUNCTION queue._lock_receipts(p_receipts text[]) RETURNS TABLE(place integer, id bigint, token bigint, row_id tid, has_key boolean, cancel_requested boolean, attempt integer, deadline timestamp with time zone)
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    v_read record := "queue"._read_receipts(p_receipts);
begin
    if exists (select from "queue".running where id = any(v_read.ids) and has_key) then
        perform "queue"._lock_keys(v_read.ids);
    end if;
    return query
    select o.place, o.id, o.token, r.ctid, r.has_key, r.cancel_requested, r.attempt, r.deadline
    from unnest(v_read.places, v_read.ids, v_read.tokens) o(place, id, token),
        lateral (select ctid, * from "queue".running where id = o.id and token = o.token
                 and coalesce(deadline > clock_timestamp(), false) for update) r;
end
$$;


CREATE FUNCTION queue._lock_setting(p_queue text) RETURNS void
    LANGUAGE sql
    AS $$
    insert into "queue".queue_setting (name) values (p_queue) on conflict (name) do update set name = excluded.name where false
$$;


CREATE FUNCTION queue._lock_ungrouped(p_queue text, p_priority smallint, p_own_kinds text[], p_after_at timestamp with time zone, p_after_id bigint, p_limit integer, p_now timestamp with time zone) RETURNS TABLE(row_id tid, bytes integer, max_batch smallint, kind text)
    LANGUAGE plpgsql
    AS $$
begin
    return query
    select w.ctid, w.bytes, w.max_batch, w.kind from "queue".waiting w
    where grp is null and queue = p_queue and priority = p_priority and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now
      and coalesce(w.kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
    order by run_at, id limit p_limit for update skip locked;
end
$$;


CREATE FUNCTION queue._lock_unstarted(p_ids bigint[], p_given_back boolean DEFAULT false) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return array(
            select w.id from (select unnest(p_ids) order by 1 offset 0) wanted(id), lateral (
                select id from "queue".waiting where id between wanted.id and wanted.id and (p_given_back or started_at is null)
                order by id desc limit 1 for update) w)
        || array(select id from "queue".blocked where id = any(p_ids) and (p_given_back or started_at is null) for update);
end
$$;


CREATE FUNCTION queue._lock_with_dependencies(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_awaited bigint[];
begin
    loop
        v_awaited := "queue"._dependencies_to_resume(p_ids);
        begin
            perform "queue"._lock_jobs(p_ids || v_awaited, null);
            exit when not exists (select unnest("queue"._dependencies_to_resume(p_ids)) except select unnest(v_awaited));
            raise sqlstate 'QU900';
        exception when sqlstate 'QU900' then
            null;
        end;
    end loop;
end
$$;


CREATE FUNCTION queue._log_dependencies(p_done bigint[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "queue".done_log (finished_at, queue, ids)
    select p_now, queue, ids[first : first + "queue"._done_log_batch() - 1]
    from (select queue, array_agg(id) as ids from "queue".job
          where id = any(array(select depends_on from "queue".dependency where job_id = any(p_done)))
          group by queue) q,
        generate_series(1, cardinality(ids), "queue"._done_log_batch()) first;
end
$$;


CREATE FUNCTION queue._log_starts(s queue.queue_setting, p_groups text[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "queue".start_log (at, until, total, jobs, queue, grp)
    select greatest(p_now, last.at), greatest(p_now, last.at) + r.per, coalesce(last.total, 0) + g.jobs, g.jobs, s.name, g.name
    from (select name, count(*) as jobs from unnest(p_groups) name group by name) g
    cross join lateral (select case g.name when '' then s.rate_per else rate_per end as per from "queue"._limits_of_group(s, g.name)) r
    left join lateral (select at, total from "queue".start_log where queue = s.name and grp = g.name
                       order by at desc, total desc limit 1) last on true
    where r.per is not null;
end
$$;


CREATE FUNCTION queue._mark_superseded(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    update "queue".job set superseded = true where ctid = any(array(
        select older.ctid
        from (select id, unique_key from "queue".job where id = any(p_ids) and debounced is not distinct from true offset 0) j,
            lateral (select from "queue"._job_state where id = j.id and started_at is not null limit 1) ran,
            lateral (select coalesce((
                select id from "queue".job o where debounced and unique_key = j.unique_key and id < j.id
                  and exists (select from "queue"._job_state where id = o.id and started_at is not null offset 0)
                order by unique_key desc, id desc limit 1), 0) as id offset 0) last_started,
            lateral (
                select ctid from "queue".job o where debounced and unique_key = j.unique_key and id >= last_started.id and id < j.id
                  and superseded is null and exists (select from "queue"._job_state where id = o.id and state in ('failed', 'cancelled') offset 0)
                order by unique_key, id for no key update skip locked) older));
end
$$;


CREATE FUNCTION queue._matching_ids(p_filter jsonb) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
declare
    v_ids bigint[];
begin
    execute 'select array(select id' || "queue"._all_matches(p_filter) || ')'
    into v_ids using "queue"._filter_tables(p_filter);
    return v_ids;
end
$$;


CREATE FUNCTION queue._may_notify() RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select coalesce(nullif(current_setting('queue.notify', true), '')::boolean, true)
$$;


CREATE FUNCTION queue._micros(n bigint) RETURNS interval
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select n * interval '1 microsecond'
$$;


CREATE FUNCTION queue._micros_from(p_start timestamp with time zone, p_length interval) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
    select (extract(epoch from p_start + p_length - p_start) * 1000000)::bigint
$$;


CREATE FUNCTION queue._move_group_cursors(p_queue text, p_kinds_hash bigint, p_priority smallint, p_kinds text[], p_groups text[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    c_worth_skipping constant integer := 8;
    c_life_per_entry constant interval := '20 microseconds'; -- 40 times what it takes to step over one
    v_last_expiry timestamptz := greatest(p_now + interval '1 second', (select until from "queue".group_cursor order by until desc limit 1));
    v_group text;
    v_read  bigint;
    v_first record;
begin
    foreach v_group in array p_groups loop
        v_read := "queue"._group_entries_read();
        select j.run_at, j.id, c.until into v_first
        from (select) one left join "queue"._group_cursor(p_queue, p_kinds_hash, p_priority, v_group, p_now) c on true,
             lateral (select * from "queue"._due_in_group(p_queue, p_priority, v_group, null, p_kinds,
                                                    coalesce(c.after_at, '-infinity'), coalesce(c.after_id, 0)) limit 1) j;
        v_read := "queue"._group_entries_read() - v_read - coalesce(cardinality(p_kinds), 1);
        continue when not found or v_read < c_worth_skipping;
        if v_first.until is null then
            v_last_expiry := v_last_expiry + v_read * c_life_per_entry;
        end if;
        insert into "queue".group_cursor (queue, kinds, priority, grp, until, after_at, after_id)
        values (p_queue, p_kinds_hash, p_priority, v_group, coalesce(v_first.until, v_last_expiry), v_first.run_at, v_first.id - 1);
    end loop;
end
$$;


CREATE FUNCTION queue._nanos_since(t timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE STRICT
    AS $$
    select least((extract(epoch from statement_timestamp()) - extract(epoch from t)) * 1e9, 9223372036854775807)::bigint
$$;


CREATE FUNCTION queue._new_claimer(p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_tx_kinds text[], p_linger bigint) RETURNS queue._claimer
    LANGUAGE sql IMMUTABLE
    AS $$
    select row(p_lease, p_epoch, p_token, coalesce(p_kinds, '{}'), p_tx_kinds, p_linger, null)::"queue"._claimer
$$;


CREATE SEQUENCE queue.claim_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE FUNCTION queue._next_claim_seq() RETURNS bigint
    LANGUAGE sql
    RETURN nextval('queue.claim_seq'::regclass);


CREATE FUNCTION queue._next_due(p_queue text, p_kinds text[], p_from timestamp with time zone, p_to timestamp with time zone) RETURNS TABLE(at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select min(at) from (
        select run_at as at from generate_series(-4, 4) p, lateral (
            select run_at from "queue".waiting
            where grp is null and queue = p_queue and priority = p and run_at > p_from and run_at <= p_to and coalesce(kind = any(p_kinds), true)
            order by run_at limit 1) j
        union all
        (select parked_until from "queue".waiting
         where queue = p_queue and parked_until > p_from and parked_until <= p_to order by parked_until limit 1)
    ) firsts
$$;


CREATE FUNCTION queue._next_group(p_queue text, p_priority smallint, p_after text) RETURNS TABLE(name text)
    LANGUAGE sql STABLE
    AS $$
    select grp from "queue"._grouped_due where queue = p_queue and priority = p_priority and grp > p_after order by grp, run_at desc limit 1
$$;


CREATE FUNCTION queue._next_group_of_kind(p_queue text, p_priority smallint, p_kind text, p_after text) RETURNS TABLE(name text)
    LANGUAGE sql STABLE
    AS $$
    select grp from "queue"._grouped_of_kind(p_queue, p_priority, p_kind) where grp > p_after order by grp, run_at desc limit 1
$$;


CREATE FUNCTION queue._next_groups(p_queue text, p_priority smallint, p_kinds text[], p_after text, p_upto text, p_limit integer, OUT groups text[], OUT only_kinds text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_kind text := p_kinds[1];
begin
    if p_kinds is null then
        groups := array(
            with recursive g(name) as (
                select p_after collate "C"
                union all
                select next.name from g, "queue"._next_group(p_queue, p_priority, g.name) next where coalesce(next.name <= p_upto collate "C", true))
            select name from g offset 1 limit p_limit);
    elsif cardinality(p_kinds) = 1 then
        groups := array(
            with recursive g(name) as (
                select p_after collate "C"
                union all
                select next.name from g, "queue"._next_group_of_kind(p_queue, p_priority, v_kind, g.name) next
                where coalesce(next.name <= p_upto collate "C", true))
            select name from g offset 1 limit p_limit);
    else
        -- reached has the group that the walk has come to in each kind. A step moves on those that are at the last group.
        with recursive g(name, reached) as (
            select p_after collate "C", array_fill(p_after, array[cardinality(p_kinds)]) collate "C"
            union all
            select next.* from g, lateral (
                select min(name collate "C") as name, array_agg(name) from (
                    select case k.name when g.name then (select name from "queue"._next_group_of_kind(p_queue, p_priority, k.kind, g.name)) else k.name end
                    from (select unnest(p_kinds) as kind, unnest(g.reached) as name) k offset 0) k(name)) next
            where next.name <= coalesce(p_upto, next.name)
        )
        select coalesce(array_agg(name), '{}'),
               array_agg(case when cardinality(array_positions(reached, name)) = 1 then p_kinds[array_position(reached, name)] end)
        into groups, only_kinds from (select * from g offset 1 limit p_limit) g;
    end if;
end
$$;


CREATE FUNCTION queue._next_job_id() RETURNS bigint
    LANGUAGE sql
    RETURN nextval('queue.job_id'::regclass);


CREATE FUNCTION queue._nth(p_values anyarray, i integer) RETURNS anyelement
    LANGUAGE sql IMMUTABLE
    AS $$
    select p_values[least(i, cardinality(p_values))]
$$;


CREATE FUNCTION queue._oldest_due(p_queue text) RETURNS timestamp with time zone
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
    return (select min(run_at) from generate_series(-4, 4) p(priority), lateral (
        select run_at from "queue".waiting
        where grp is null and queue = p_queue and priority = p.priority and run_at <= statement_timestamp()
        order by run_at, id limit 1) j);
end
$$;


CREATE FUNCTION queue._open_dependencies(p_id bigint) RETURNS TABLE(row_id tid, depends_on bigint, after_end boolean, counted_as text)
    LANGUAGE sql STABLE
    AS $$
    select d.* from "queue"._dependency_count(p_id) c,
        lateral (select ctid, depends_on, after_end, counted_as from "queue".dependency where job_id = p_id and round = c.round offset 0) d
    where not c.released
$$;


CREATE FUNCTION queue._open_rounds(p_ids bigint[]) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select jsonb_object_agg(id, round) from unnest(p_ids) id, "queue"._dependency_count(id) where not released);
end
$$;


CREATE TABLE queue.step (
    job_id bigint NOT NULL,
    started_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone,
    name text NOT NULL COLLATE pg_catalog."C",
    value text,
    awaits text,
    signal text COLLATE pg_catalog."C",
    deadline timestamp with time zone,
    job_ids bigint[]
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE FUNCTION queue._outcome_of_wait(s queue.step, p_now timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    AS $$
begin
    return case s.awaits
        when 'time' then case when s.deadline <= p_now then 'true' end
        when 'signal' then coalesce(
            (select json_build_object('value', value)::text from "queue".sent_signal where name = s.signal and sent_at <= coalesce(s.deadline, 'infinity')),
            case when s.deadline <= p_now then '{}' end)
        else (select case when count(*) filter (where ending = 'unfinished') = 0
                          then coalesce(json_agg(id order by id) filter (where ending <> 'completed'), '[]')::text end
              from (
                  -- A job that has been deleted was cancelled first, unless it had completed.
                  select id, coalesce(e.ending, (
                      select counted_as from (select job_id, counted_as from "queue".dependency where depends_on = id offset 0) d
                      where job_id = s.job_id and counted_as = 'completed' limit 1), 'cancelled') as ending
                  from unnest(s.job_ids) id, "queue"._ending_of(id) e offset 0) j)
    end;
end
$$;


CREATE FUNCTION queue._owner_lock(p_owner bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select p_owner # 5801191
$$;


CREATE FUNCTION queue._park_followers(p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_only_kinds text[], p_heads bigint[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_rows tid[] := array(
        select j.ctid
        from (
            select * from unnest(p_groups, p_only_kinds, p_heads) g(name, only_kind, head)
            where head is not null and coalesce(
                (select true from "queue".failed where id = head for update skip locked),
                (select true from "queue".waiting where id = head for update skip locked),
                (select true from "queue".blocked where id = head for update skip locked))
            offset 0) g,
        lateral (
            select locked.ctid from "queue"._due_in_group(p_queue, p_priority, g.name, g.only_kind, p_kinds, '-infinity', 0) due, lateral (
                select ctid from "queue".waiting
                where ctid = due.row_id and queue = p_queue and parked_until is null and id + 0 > g.head for update skip locked) locked
            limit 100) j
        limit 2000);
begin
    update "queue".waiting set parked_until = 'infinity' where ctid = any(v_rows);
    return cardinality(v_rows);
end
$$;


CREATE FUNCTION queue._park_over_rate(p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_only_kinds text[], p_untils timestamp with time zone[], p_urgent boolean, p_budget integer, p_now timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_first   integer := random() * cardinality(p_groups);
    v_misses  integer := 0; -- how many more groups were too large than were parked
    v_parked  integer := 0;
    v_seconds float;
    v_most    integer;
    v_rows    tid[];
    g         integer;
begin
    for i in 1 .. cardinality(p_groups) loop
        g := (v_first + i) % cardinality(p_groups) + 1;
        continue when p_untils[g] is null;
        v_seconds := date_part('epoch', p_untils[g] - p_now);
        v_most := case when p_urgent then least(1000, 8 * v_seconds) else least(4, v_seconds / 4) end;
        v_rows := array(select row_id from "queue"._due_in_group(p_queue, p_priority, p_groups[g], p_only_kinds[g], p_kinds, '-infinity', 0) limit v_most + 1);
        if cardinality(v_rows) > v_most then
            v_misses := v_misses + 1;
        else
            v_rows := array(select ctid from "queue".waiting where ctid = any(v_rows) and queue = p_queue and parked_until is null for update skip locked);
            update "queue".waiting set parked_until = p_untils[g] where ctid = any(v_rows);
            v_parked := v_parked + cardinality(v_rows);
            v_misses := v_misses - 1;
        end if;
        exit when v_misses > 3 or v_parked >= p_budget;
    end loop;
    return v_parked;
end
$$;


CREATE FUNCTION queue._parked_for_a_time(p_queue text) RETURNS TABLE(id bigint, grp text, run_at timestamp with time zone, changed_at timestamp with time zone, attempt integer)
    LANGUAGE sql STABLE
    AS $$
    select id, grp, run_at, changed_at, attempt from "queue".waiting
    where queue = p_queue and parked_until > statement_timestamp() and parked_until < 'infinity' order by parked_until
$$;


CREATE FUNCTION queue._parked_until(p_group text, p_run_at timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$
    select case when p_group is not null and p_run_at > clock_timestamp() then p_run_at end
$$;


CREATE FUNCTION queue._percentile(p_counts double precision[], p_share double precision) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select (1e6 * (low + (2 ^ (bucket - 1) - low) * (p_share * total - (so_far - n)) / n))::bigint
    from (select bucket, n, floor(2 ^ (bucket - 2)) as low, sum(n) over (order by bucket) as so_far, sum(n) over () as total
          from unnest(p_counts) with ordinality b(n, bucket)) b
    where n > 0 and so_far >= p_share * total
    order by bucket limit 1
$$;


CREATE FUNCTION queue._pick_jobs(p_claimer queue._claimer, p_queue text, p_priority smallint, p_kinds text[], p_cursors bigint, p_groups text[], p_only_kinds text[], p_rooms integer[], p_weights integer[], p_heads bigint[], p_share integer, p_limit integer, p_after_at timestamp with time zone, p_after_id bigint, p_now timestamp with time zone, INOUT bytes bigint, INOUT connections integer, OUT rows tid[], OUT groups text[], OUT truncated boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_in_batch boolean := "queue"._is_one_call(p_claimer);
    v_sizes    integer[];
    v_total    bigint := 0;
    v_in_tx    boolean[];
    v_taken    integer;
begin
    if 0 < any(p_rooms) then
        select array_agg(row_id), array_agg(name), array_agg(size), coalesce(sum(size), 0),
               array_agg(kind = any(p_claimer.tx_kinds)) filter (where p_claimer.tx_kinds is not null)
        into rows, groups, v_sizes, v_total, v_in_tx from (
            select *, "queue"._claim_size(j.bytes, max_batch, v_in_batch) as size
            from "queue"._lock_in_turn(p_queue, p_priority, p_claimer.kinds, p_kinds, p_cursors, p_groups, p_only_kinds, p_rooms, p_weights, p_heads,
                p_share, p_limit, p_after_at, p_after_id, p_now) j) picked;
    end if;

    -- Only the first job of a whole claim may be larger than what is left.
    v_taken := case when v_sizes[1] > bytes and bytes < "queue"._reply_budget() then 0
                    else "queue"._count_that_fit(v_sizes, v_total, bytes, v_in_tx, connections) end;
    bytes := bytes - v_total;
    connections := connections - coalesce(cardinality(array_positions(v_in_tx, true)), 0);
    truncated := bytes < 0 or connections < 0;
    if truncated then
        rows := nullif(rows[:v_taken], '{}');
        groups := groups[:v_taken];
    end if;
end
$$;


CREATE FUNCTION queue._pools_of(p_queues text[]) RETURNS TABLE(queue text, lease_id bigint, entry text, workers integer)
    LANGUAGE sql STABLE
    AS $$
    select q, l.id, entry, (l.queues->>entry)::integer
    from unnest(p_queues) q, "queue"._live_lease l, lateral (select case when l.queues ? q then q else '*' end as entry) e
    where not l.pull and l.queues ? entry
$$;


CREATE FUNCTION queue._prune(p_since timestamp with time zone, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_jobs_left  integer := 10000;
    v_bytes_left bigint := "queue"._prune_budget();
    v_queue      record;
    v_ids        bigint[];
    v_pruned     record;
begin
    for v_queue in
        with recursive logged(queue) as (
            (select queue from "queue".done_log order by queue desc, finished_at desc limit 1)
            union all
            select (select queue from "queue".done_log where queue < l.queue order by queue desc, finished_at desc limit 1)
            from logged l where l.queue is not null
        ), span as (
            select l.queue, p_now - coalesce(r.keep, '24 hours') as done_by,
                   case when r.changed_at >= p_since then '-infinity' else p_since - coalesce(r.keep, '24 hours') end as done_from
            from logged l left join lateral (select keep, changed_at from "queue".retention where queue = l.queue limit 1) r on true
        )
        select span.* from span, lateral (
            select from "queue".done_log where queue = span.queue and finished_at between done_from and done_by order by finished_at limit 1) due
    loop
        with oldest as (
            select ctid, sum(cardinality(ids)) over (rows unbounded preceding) - cardinality(ids) as jobs_before
            from "queue".done_log where queue = v_queue.queue and finished_at between v_queue.done_from and v_queue.done_by
            order by finished_at limit v_jobs_left
        ), taken as (
            delete from "queue".done_log where ctid = any(array(
                select ctid from "queue".done_log where ctid = any(array(select ctid from oldest where jobs_before < v_jobs_left))
                for update skip locked))
            returning ids
        )
        select array_agg(id) into v_ids from taken, unnest(ids) id;
        continue when v_ids is null;

        v_pruned := "queue"._prune_jobs(v_ids, v_queue.done_by, v_bytes_left);
        if cardinality(v_pruned.over_budget || v_pruned.locked) > 0 then
            insert into "queue".done_log (finished_at, queue, ids) values (v_queue.done_by, v_queue.queue, v_pruned.over_budget || v_pruned.locked);
        end if;
        v_jobs_left := v_jobs_left - cardinality(v_ids);
        v_bytes_left := v_bytes_left - v_pruned.bytes;
        if v_jobs_left <= 0 or v_bytes_left <= 0 then
            return true;
        end if;
    end loop;
    return false;
end
$$;


CREATE FUNCTION queue._prune_budget() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select 8 * "queue"._reply_budget()
$$;


CREATE FUNCTION queue._prune_jobs(p_ids bigint[], p_done_by timestamp with time zone, p_budget bigint, OUT over_budget bigint[], OUT locked bigint[], OUT bytes bigint) RETURNS record
    LANGUAGE plpgsql
    SET lock_timeout TO '20ms'
    AS $$
declare
    v_sizes integer[];
    v_fits  integer;
    v_free  bigint[];
    v_kept  bigint[];
begin
    v_kept := "queue"._still_depended_on(p_ids);
    if v_kept <> '{}' then
        p_ids := array(select unnest(p_ids) except select unnest(v_kept));
    end if;
    select array_agg(id), array_agg(size), coalesce(sum(size), 0) into p_ids, v_sizes, bytes from (
        select id, j.bytes + coalesce((select octet_length(result) from "queue".done where id = j.id), 0)
                   + coalesce((select sum(octet_length(value))::integer from "queue".step where job_id = j.id), 0) as size
        from "queue"._job_data j where id = any(p_ids) offset 0) j;
    if bytes > p_budget then
        v_fits := "queue"._count_within_budget(v_sizes, p_budget);
        over_budget := p_ids[v_fits + 1:];
        p_ids := p_ids[:v_fits];
    end if;
    -- A done job is seldom locked, so it is cheaper to try than to lock them all first.
    begin
        perform "queue"._remove_jobs(p_ids, p_done_by);
        if "queue"._still_depended_on(p_ids) <> '{}' then -- by a job that committed while we waited
            raise lock_not_available;
        end if;
    exception when lock_not_available then
        v_free := array(select id from "queue".job where id = any(p_ids) for update skip locked);
        v_free := array(select id from "queue".done where id = any(v_free) for update skip locked);
        v_free := array(select unnest(v_free) except select unnest("queue"._still_depended_on(v_free)));
        perform "queue"._remove_jobs(v_free, p_done_by);
        locked := array(select unnest(p_ids) except select unnest(v_free));
    end;
end
$$;


CREATE FUNCTION queue._prune_signals(p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_names text[] := array(
        select name from "queue".sent_signal where sent_at < p_now - "queue"._signal_lifetime() order by sent_at limit 10000 for update skip locked);
begin
    if v_names <> '{}' then
        perform "queue"._forget_signals(v_names, p_now);
    end if;
exception when lock_not_available then
    null; -- the next round tries again
end
$$;


CREATE FUNCTION queue._publish(p_spec jsonb, p_payload text, p_metadata jsonb, p_inserters bigint[], OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_specs jsonb[];
begin
    if not "queue"._has_table_rights() then
        select * into ids, duplicate_of, problem from "queue"._publish_as_owner(p_spec, p_payload, p_metadata, p_inserters);
        return;
    end if;
    v_specs := array(select "queue"._subscriber_spec(p_spec, name, options) from "queue".subscription where kind = p_spec->>'kind' order by name);
    if v_specs = '{}' then
        ids := '{}';
        return;
    end if;
    select * into ids, duplicate_of, problem from "queue"._insert_specs(v_specs, array[p_payload], array[p_metadata], p_inserters);
end
$$;


CREATE FUNCTION queue._publish_as_owner(jsonb, text, jsonb, bigint[], OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) RETURNS record
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select "queue"._check_spec($1, $2, $3, 0);
    select ids, duplicate_of, problem from "queue"._publish($1, $2, $3, $4)
$_$;


CREATE FUNCTION queue._pull(p_lease bigint, p_token bigint, p_spec jsonb, p_version integer, p_queue text, p_max integer, p_horizon bigint) RETURNS SETOF queue._claimed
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
    v_rows bigint;
begin
    if "queue"._has_left_behind(p_version) then
        raise exception 'the schema is too new for this client' using errcode = 'QU003';
    elsif current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'a claim needs READ COMMITTED' using errcode = 'QU002';
    end if;
    -- A client that freezes without reading its reply would keep this transaction's locks.
    perform set_config('tcp_user_timeout', ((p_spec->>'duration')::bigint / 1000000)::text, true);
    return query select * from "queue"._claim_queue(p_lease, p_token, array(select jsonb_array_elements_text(p_spec->'kinds')),
        p_queue, p_max, p_horizon, null, null, null, null);
    get diagnostics v_rows = row_count;
    if v_rows > 1 then -- one is the trailer
        perform "queue"._create_lease(p_lease, p_spec, null);
    end if;
end
$$;


CREATE FUNCTION queue._queue_stats(p_states text[]) RETURNS json
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    with counted as (
        select queue collate "C" as queue, state, sum(jobs) as jobs, bool_or(estimated) as estimated, min(oldest) as oldest
        from "queue"._count_jobs() group by 1, 2
    ), named as (
        select queue from counted where queue is not null
        union select queue from "queue"._live_lease, jsonb_object_keys(queues) queue where not pull and queue <> '*'
        union select queue from "queue"._live_sql_worker
        union select name from "queue".queue_setting where paused or limited
        -- A sample of done jobs can miss a small queue, which the tally remembers.
        union select queue from "queue".tally where minute > statement_timestamp() - interval '1 hour'
    ), by_queue as (
        select q.queue, json_object_agg(s.state, coalesce(c.jobs, 0)) as counts,
               array_agg(s.state order by s.place) filter (
                   where c.estimated or s.state in (select state from counted where queue is null and estimated)) as estimated,
               min(c.oldest) filter (where s.state = 'ready') as oldest
        from named q cross join unnest(p_states) with ordinality s(state, place)
        left join counted c on c.queue = q.queue and c.state = s.state
        group by 1
    )
    select coalesce(json_agg(json_build_object(
        'name', q.queue, 'counts', q.counts, 'estimated', q.estimated, 'paused', s.paused, 'limits', "queue"._limits_json(s), 'workers', w.n,
        'oldest_wait', "queue"._nanos_since(least(q.oldest, "queue"._oldest_due(q.queue))),
        'held_groups', case when s.ordered then (select count(*) from "queue"._held_groups(q.queue)) end
    ) order by q.queue), '[]')
    from by_queue q
    left join "queue".queue_setting s on s.name = q.queue
    left join (select queue, sum(workers) as n from "queue"._pools_of(array(select queue from named)) group by 1) w on w.queue = q.queue
$$;


CREATE FUNCTION queue._queue_status(p_queues text[], p_ready jsonb, p_group text) RETURNS TABLE(name text, ordered boolean, status jsonb)
    LANGUAGE sql STABLE ROWS 10
    SET jit TO 'off'
    AS $$
    with consumer as materialized (
        select * from "queue"._consumers(p_queues)
    ), by_kind as (
        select r.queue, r.kind, r.jobs, "queue"._nanos_since(r.oldest) as wait, count(c.type) > 0 as handled, sum(c.idle) as idle,
               max((c.batches->r.kind->>'size')::integer) as batch_size, max((c.batches->r.kind->>'linger')::bigint) as linger
        from jsonb_to_recordset(p_ready) r(queue text, kind text, jobs bigint, oldest timestamptz)
        left join consumer c on c.queue = r.queue and (c.kinds is null or r.kind = any(c.kinds))
        group by r.queue, r.kind, r.jobs, r.oldest
    ), active as (
        select distinct queue from "queue".tally where minute > statement_timestamp() - interval '70 seconds'
    )
    select q.name, s.ordered, jsonb_build_object(
        'queue', q.name, 'paused', s.paused, 'limits', "queue"._limits_json(s), 'running', r.calls, 'ready', k.kinds,
        'workers', c.workers, 'pools', c.pools, 'pulled', c.pulled, 'sql_workers', c.sql_workers, 'shortages', short.pools,
        'rate_reached', rate.now, 'rate_reached_lately', rate.lately, 'ungrouped_due', "queue"._oldest_due(q.name) is not null,
        -- The tally has every outcome, but it is a second late.
        'ended_lately', q.name in (select queue from active) or exists (
            select from "queue".done_log where queue = q.name and finished_at > statement_timestamp() - interval '10 seconds'),
        'groups', case when s.limited and p_group is distinct from '' then "queue"._group_statuses(s, p_group) end)
    from unnest(p_queues) q(name)
    left join "queue".queue_setting s on s.name = q.name
    cross join "queue"._rate_reached(q.name, '', s.rate, s.rate_per) rate
    left join (select queue, count(distinct call_id) as calls from "queue"._running_jobs() group by 1) r on r.queue = q.name
    left join (
        select queue, sum(workers) as workers, count(*) filter (where type = 'pool') as pools,
               bool_or(type = 'pull') as pulled, bool_or(type = 'sql') as sql_workers
        from consumer group by 1) c on c.queue = q.name
    left join (select queue, json_agg(by_kind order by kind collate "C") as kinds from by_kind group by 1) k on k.queue = q.name
    left join (
        select c.queue, json_agg(json_build_object('max_conns', cs.max_conns, 'kinds', cs.kinds) order by cs.max_conns) as pools
        from consumer c join "queue".connection_shortage cs on cs.lease_id = c.lease_id
        where cs.until > statement_timestamp() group by 1) short on short.queue = q.name
$$;


CREATE FUNCTION queue._queues_of(p_queues jsonb) RETURNS text[]
    LANGUAGE sql STABLE
    AS $$
    select array(select name from jsonb_object_keys(p_queues) name where name <> '*'
                 union select queue from "queue".retention where p_queues ? '*')
$$;


CREATE FUNCTION queue._queues_with_work(p_queues text[], p_horizon bigint) RETURNS json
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
    v_by timestamptz := clock_timestamp() + "queue"._micros(p_horizon);
begin
    return to_json(array(
        select q.name from unnest(p_queues) q(name)
        where case when (
                select first.run_at <= v_by
                    -- Few queues use more than one priority, so look for another before reading each.
                    or (select true from "queue".waiting where grp is null and queue = q.name and priority > first.priority order by priority limit 1) is not null
                        and (select at is not null from "queue"._next_due(q.name, null, '-infinity', v_by))
                from (select priority, run_at from "queue".waiting where grp is null and queue = q.name order by priority, run_at limit 1) first)
            or (select (select due from "queue"._grouped_work(q.name, null, v_by)) or (select stale from "queue".queue_setting where name = q.name)
                from (select from "queue".waiting where grp is not null and queue = q.name order by grp, id limit 1) grouped)
        then (select paused from "queue".queue_setting where name = q.name) is not true end));
end
$$;


CREATE FUNCTION queue._raise_problem(p_function text, p_problem text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_problem is not null then
        raise invalid_parameter_value using message = format('queue: %s%s', p_function, substr(p_problem, strpos(p_problem, ':')));
    end if;
end
$$;


CREATE FUNCTION queue._range_budget(p_queues text[]) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    select least(10000, greatest(100, 25000 / greatest(cardinality(p_queues), 1)))
$$;


CREATE FUNCTION queue._rate_json(p_jobs integer, p_per interval) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when p_jobs is not null then jsonb_build_object('jobs', p_jobs, 'per', least(extract(epoch from p_per) * 1e9, 9223372036854775807)::bigint) end
$$;


CREATE FUNCTION queue._rate_reached(p_queue text, p_group text, p_jobs integer, p_per interval, OUT now boolean, OUT lately boolean) RETURNS record
    LANGUAGE sql STABLE
    AS $$
    select coalesce((select room <= 0 from "queue"._rate_room(p_queue, p_group, p_jobs, p_per, statement_timestamp())), false),
           coalesce((select room <= 0 from "queue"._rate_room(p_queue, p_group, p_jobs,
               p_per + least(greatest(p_per / 10, '250 ms'), '2 seconds'), statement_timestamp())), false)
$$;


CREATE FUNCTION queue._rate_room(p_queue text, p_group text, p_jobs integer, p_per interval, p_now timestamp with time zone) RETURNS TABLE(room bigint, free_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select p_jobs - (select total from "queue".start_log where queue = p_queue and grp = p_group
                     order by at desc, total desc limit 1) + total - jobs,
           at + p_per
    from "queue".start_log
    where p_jobs is not null and queue = p_queue and grp = p_group and at > p_now - p_per
    order by at, total
    limit 1
$$;


CREATE FUNCTION queue._read_receipts(p_receipts text[], OUT places integer[], OUT ids bigint[], OUT tokens bigint[]) RETURNS record
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
declare
    v_bad text;
begin
    -- The id has up to 18 digits and the token 16. Counts in the pattern would make it several times slower.
    select receipt into v_bad from unnest(p_receipts) receipt
    where (receipt collate "C" ~ '^[0-9]+:[0-9a-f]+$' and octet_length(receipt) <= 35 and strpos(receipt, ':') = octet_length(receipt) - 16)
        is not true
    limit 1;
    if found then
        raise invalid_parameter_value using
            message = format('queue: %s is not a receipt; pass the one that dequeue returned', coalesce(quote_literal(left(v_bad, 60)), 'null'));
    end if;
    select array_agg(place), array_agg(id), array_agg(token) into places, ids, tokens from (
        select min(place) as place, split_part(receipt, ':', 1)::bigint as id, ('x' || split_part(receipt, ':', 2))::bit(64)::bigint as token
        from unnest(p_receipts) with ordinality r(receipt, place) group by 2, 3 order by 2, 3) r;
end
$_$;


CREATE FUNCTION queue._recheck_blocked(p_now timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    SET lock_timeout TO '20ms'
    AS $$
declare
    v_due     bigint[] := array(select id from "queue".blocked where wake_at <= p_now order by wake_at limit 5000 for update skip locked);
    v_ids     bigint[];
    v_signals text[];
    v_count   integer;
    v_updated record;
begin
    if v_due <> '{}' then
        perform "queue"._review_blocked(v_due);
    end if;
    with taken as (
        delete from "queue".recheck where ctid = any(array(select ctid from "queue".recheck order by seq limit 5000 for update skip locked))
        returning job_id, signal
    )
    select array_agg(distinct job_id) filter (where job_id is not null), array_agg(signal) filter (where signal is not null), count(*)
    into v_ids, v_signals, v_count from taken;
    if v_count > 0 then
        v_updated := "queue"._update_dependants(v_ids);
        -- Trying again at once would only meet the same lock.
        v_count := v_updated.counted + case when v_updated.met_lock then 1 else v_count end;
        perform "queue"._lock_and_review(v_ids || array(select id from "queue".blocked where signal = any(v_signals)));
    end if;
    return cardinality(v_due) + v_count;
end
$$;


CREATE FUNCTION queue._recheck_later(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "queue".recheck (job_id) select unnest(p_ids);
end
$$;


CREATE FUNCTION queue._reconcile(p_lease bigint, p_epoch integer, p_ids bigint[], p_tokens bigint[]) RETURNS boolean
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
    v_unheld bigint[];
    v_locked bigint[];
begin
    begin
        perform pg_advisory_xact_lock("queue"._owner_lock(p_lease));
    exception when lock_not_available then
        perform "queue"._terminate_holders(array[p_lease], p_spare_busy => true); -- the pool's own recorder may only be slow
        perform pg_advisory_xact_lock("queue"._owner_lock(p_lease));
    end;
    if not exists (select from "queue".lease where id = p_lease and epoch < p_epoch) then
        return true;
    end if;
    v_unheld := array(
        select id from "queue".running
        where lease_id = p_lease and (id, token) not in (select * from unnest(p_ids, p_tokens))
        order by id);
    perform "queue"._wait_for_key(v_unheld, '500ms');
    v_locked := "queue"._try_lock_running(v_unheld, p_lease);
    perform "queue"._end_all(v_locked, 'release', null);
    -- This comes last, because the heartbeat waits for whoever has the lease's row locked.
    update "queue".lease set epoch = p_epoch where id = p_lease;
    return cardinality(v_locked) = cardinality(v_unheld);
end
$$;


CREATE FUNCTION queue._record_after_key(p_lease bigint, p_ids bigint[], p_tokens bigint[], p_rows tid[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[], OUT positions integer[], OUT states text[]) RETURNS record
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
    perform "queue"._wait_for_key(p_ids, '2s');
    select * into positions, states from "queue"._record_outcomes(p_lease, p_ids, p_tokens, p_rows, p_verdicts, p_delays, p_errors, p_results);
end
$$;


CREATE FUNCTION queue._record_crashes(p_ids bigint[], p_reason text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform "queue"._apply_outcomes(array_agg(id), array_agg('crash'::text),
        array_agg(case when crashes > 0 then (2 ^ least(crashes, 8) * random() * 1e6)::bigint end),
        array_agg(jsonb_strip_nulls(jsonb_build_object('message', p_reason, 'max_batch', case when crashes > 0 then 1 end))::text), null)
    from unnest(p_ids) j(id) left join lateral (select crashes from "queue".job_detail where id = j.id limit 1) d on true
    having count(*) > 0;
end
$$;


CREATE FUNCTION queue._record_outcomes(p_lease bigint, p_ids bigint[], p_tokens bigint[], p_rows tid[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[], OUT positions integer[], OUT states text[]) RETURNS record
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
    -- Marks this backend as the lease's, to be ended if the client goes silent.
    v_marked    boolean := pg_try_advisory_xact_lock_shared("queue"._owner_lock(p_lease));
    v_completed integer[];
    v_free      integer[];
begin
    if p_rows is not null then
        begin
            v_completed := "queue"._complete_running(p_rows, p_ids, p_tokens, p_results);
        exception when lock_not_available or deadlock_detected then
            null;
        end;
        if cardinality(v_completed) = cardinality(p_ids) then
            return;
        end if;
    end if;

    with outcome as materialized (
        select i, exists (
            select from (select id, has_key from "queue".running where id = p_ids[i] and token = p_tokens[i] offset 0 for update skip locked) r
            where not has_key or "queue"._try_lock_keys(array[id]) <> '{}') as free
        from generate_series(1, cardinality(p_ids)) i where i not in (select unnest(v_completed))
    )
    select array_agg(i) filter (where free), array_agg(p_ids[i]) filter (where free),
           array_agg(coalesce(nullif(p_verdicts[i], ''), 'complete')) filter (where free), array_agg(p_delays[i]) filter (where free),
           array_agg(p_errors[i]) filter (where free), array_agg(p_results[i]) filter (where free), array_agg(i) filter (where not free),
           array_agg(coalesce((select case when has_key then 'running with a key' else 'running' end
                               from "queue".running where id = p_ids[i] and token = p_tokens[i]), '')) filter (where not free)
    into v_free, p_ids, p_verdicts, p_delays, p_errors, p_results, positions, states
    from outcome;
    if v_free is not null then
        positions := positions || v_free;
        states := states || "queue"._apply_outcomes(p_ids, p_verdicts, p_delays, p_errors, p_results);
    end if;
end
$$;


CREATE FUNCTION queue._refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    raise invalid_transaction_termination using
        message = 'queue: a handler must not commit its transaction; return nil instead';
end
$$;


CREATE FUNCTION queue._refuse_input(p_problem text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_problem is not null then
        raise invalid_parameter_value using message = 'queue: insert: ' || p_problem;
    end if;
end
$$;


CREATE FUNCTION queue._release_keys(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_free       tid[];
    v_passed     tid[];
    v_successors bigint[];
begin
    update "queue".job_key set next_id = null where ctid = any(array(select key_row from "queue"._keys_of(p_ids) where is_next));
    select array_agg(key_row) filter (where next_id is null), array_agg(key_row) filter (where next_id is not null),
           array_agg(next_id) filter (where next_id is not null)
    into v_free, v_passed, v_successors from "queue"._keys_of(p_ids);
    delete from "queue".job_key where ctid = any(v_free);
    if v_passed is not null then
        update "queue".job_key set job_id = next_id, next_id = null where ctid = any(v_passed);
        perform "queue"._lock_and_review(v_successors);
    end if;
end
$$;


CREATE FUNCTION queue._remove_jobs(p_ids bigint[], p_done_by timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    with removed as (delete from "queue".done where id = any(p_ids) and finished_at <= p_done_by returning id)
    select array_agg(id) into p_ids from removed;
    with details as (delete from "queue".job_detail where id = any(p_ids)),
         tags as (delete from "queue".job_tag where job_id = any(p_ids)),
         steps as (delete from "queue".step where job_id = any(p_ids)),
         follow_ups as (delete from "queue".follow_up where job_id = any(p_ids)),
         dependencies as (delete from "queue".dependency where job_id = any(p_ids)),
         counts as (delete from "queue".dependency_count where job_id = any(p_ids))
    delete from "queue".job where id = any(p_ids);
end
$$;


CREATE FUNCTION queue._reply_budget() RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select 8388608::bigint
$$;


CREATE FUNCTION queue._report_tally(p_lease bigint, p_writer bigint, p_report bigint, p_counts jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_counts <> 'null' then
        update "queue".lease set last_report = p_report where id = p_lease and last_report < p_report;
        if found then
            perform "queue"._add_tally(p_lease, p_writer, p_counts);
        end if;
    end if;
end
$$;


CREATE FUNCTION queue._require_current_dependencies(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_counts tid[] := array(
        with recursive reached(id) as (
            select unnest(p_ids)
            union
            select depends_on from reached, "queue"._open_dependencies(id) where counted_as <> 'completed'
        )
        select count_row from reached, "queue"._dependency_count(id));
begin
    perform from "queue".dependency_count where ctid = any(v_counts) for share skip locked;
    raise sqlstate 'QU900';
exception when sqlstate 'QU900' then
    null;
end
$$;


CREATE FUNCTION queue._require_utf8() RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if pg_client_encoding() = 'UTF8' or pg_client_encoding() = 'SQL_ASCII' and getdatabaseencoding() in ('SQL_ASCII', 'UTF8') then
        return true;
    end if;
    raise invalid_parameter_value using message = format(
        'queue: the connection''s client_encoding is %s, which garbles text that is not ASCII; '
        'add client_encoding=UTF8 to the connection string', pg_client_encoding());
end
$$;


CREATE FUNCTION queue._rescue() RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_now    timestamptz := clock_timestamp();
    v_lease  bigint;
    v_quiet  boolean;
    v_jobs   bigint[];
    v_owners bigint[];
    v_locked bigint[];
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
        -- A claim that is still in flight may add jobs, so the lease stays until none is.
        v_quiet := pg_try_advisory_xact_lock("queue"._owner_lock(v_lease));
        select array_agg(id), array_agg(id # token) into v_jobs, v_owners
        from (select id, token from "queue".running where lease_id = v_lease order by id) j;
        perform "queue"._terminate_holders(v_owners || v_lease);

        v_locked := "queue"._try_lock_running(v_jobs, v_lease);
        perform "queue"._record_crashes(v_locked, 'the process running this attempt died or lost its lease');
        v_total := v_total + cardinality(v_locked);
        if v_quiet and cardinality(v_locked) = coalesce(cardinality(v_jobs), 0) then
            perform "queue"._delete_lease(v_lease);
        end if;
    end loop;
    return v_total;
end
$$;


CREATE FUNCTION queue._rescue_overdue(p_now timestamp with time zone, p_queue text DEFAULT NULL::text) RETURNS integer
    LANGUAGE plpgsql
    SET lock_timeout TO '100ms'
    AS $$
declare
    v_ids bigint[];
begin
    v_ids := array(
        select id from "queue".running where deadline <= p_now and coalesce(queue = p_queue, true)
        order by deadline limit 1000 for update skip locked);
    if v_ids <> '{}' then
        v_ids := "queue"._try_lock_keys(v_ids);
        perform "queue"._record_crashes(v_ids, 'the worker did not complete or extend this attempt within its lease');
    end if;
    return cardinality(v_ids);
exception when lock_not_available or deadlock_detected then
    return 0;
end
$$;


CREATE FUNCTION queue._resume_dependencies(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_counts tid[];
    c        record;
begin
    select array_agg(id), array_agg(count_row) into p_ids, v_counts from unnest(p_ids) id, "queue"._dependency_count(id) where not released;
    if p_ids is null then
        return;
    end if;
    perform "queue"._hold_jobs(array(select depends_on from unnest(p_ids) id, "queue"._open_dependencies(id) where counted_as <> 'completed'));
    perform "queue"._block_jobs(p_ids, 'jobs');
    update "queue".dependency_count set cancelled_by = null where ctid = any(v_counts); -- one that is still cancelled sets it again
    with unmet as materialized (
        select id, d.*, coalesce((select ending from "queue"._ending_of(d.depends_on)), 'cancelled') as now
        from unnest(p_ids) id, "queue"._open_dependencies(id) d where counted_as <> 'completed'
    ), counted as (
        update "queue".dependency d set counted_as = u.now from unmet u where d.ctid = u.row_id and u.now <> u.counted_as
    )
    select array_agg(id) as jobs, array_agg(1::bigint) as sizes, array_agg(depends_on) as examples, array_agg(after_end) as after_end,
           array_agg(counted_as) as was, array_agg(now) as now
    into c from unmet;
    perform "queue"._count_changes(c.jobs, c.sizes, c.examples, c.after_end, c.was, c.now);
    perform "queue"._review_blocked(p_ids);
end
$$;


CREATE FUNCTION queue._retake_keys(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[];
begin
    with taken as (
        insert into "queue".job_key (key, job_id)
        select unique_key, max(id) from "queue".job where id = any(p_ids) and unique_key is not null and superseded is null
        group by unique_key order by unique_key
        on conflict do nothing
        returning job_id
    )
    select array_agg(job_id) into v_ids from taken;
    return v_ids || array(select id from "queue".job where id = any(p_ids) and unique_key is null);
end
$$;


CREATE FUNCTION queue._retention_lock_class() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select -3$$;


CREATE FUNCTION queue._retry_jobs(p_ids bigint[], p_states text[]) RETURNS bigint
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
    v_waiting bigint[];
    v_ended   bigint[];
begin
    if exists (select from "queue".dependency_count where job_id = any(p_ids) and not released) then
        perform "queue"._lock_with_dependencies(p_ids);
    end if;
    select array_agg(id) filter (where state in ('ready', 'scheduled', 'retrying')), array_agg(id) filter (where state in ('failed', 'cancelled'))
    into v_waiting, v_ended from "queue"._lock_jobs(p_ids, p_states);
    v_ended := "queue"._retake_keys(v_ended);
    p_ids := v_waiting || v_ended;
    if coalesce(cardinality(p_ids), 0) = 0 then
        return 0;
    end if;

    update "queue".job j
    set expires_at = case when expires_at > v_now then expires_at end,
        max_attempts = greatest(max_attempts, (select attempt + 1 from "queue"._job_state where id = j.id limit 1))
    where id = any(p_ids) and (expires_at <= v_now or max_attempts <= (select attempt from "queue"._job_state where id = j.id limit 1));
    update "queue".waiting
    set run_at = least(run_at, v_now), expires_at = case when expires_at > v_now then expires_at end, parked_until = null, changed_at = v_now
    where id = any(v_waiting);
    update "queue".blocked
    set run_at = least(run_at, v_now), expires_at = case when expires_at > v_now then expires_at end, changed_at = v_now
    where id = any(v_waiting);

    with from_failed as (delete from "queue".failed where id = any(v_ended) returning id, started_at, attempt),
         from_done as (delete from "queue".done where id = any(v_ended) returning id, started_at, attempt)
    insert into "queue".waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority, has_key,
                           max_batch, queue, kind, grp)
    select j.id, v_now, j.started_at, v_now, j.attempt, w.*
    from (select * from from_failed union all select * from from_done) j, "queue"._waiting_columns(j.id, null, j.attempt) w;

    perform "queue"._resume_dependencies(v_ended);
    perform "queue"._update_dependants(v_ended);
    perform "queue"._supersede_retries(array(select key from "queue"._keys_of(v_waiting) where is_next));
    perform "queue"._wake_all();
    return cardinality(p_ids);
end
$$;


CREATE FUNCTION queue._review_blocked(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_now    timestamptz := clock_timestamp();
    v_free   bigint[];
    v_to_cancel bigint[];
    v_counts tid[];
    v_woken  bigint;
begin
    select array_agg(b.id) filter (where free), array_agg(c.count_row) filter (where free and c.count_row is not null),
           array_agg(b.id) filter (where c.cancelled_by is not null)
    into v_free, v_counts, v_to_cancel
    from unnest(p_ids) wanted(id)
    cross join lateral (select * from "queue".blocked where id = wanted.id limit 1) b
    left join lateral "queue"._dependency_count(b.id) c on b.awaits = 'jobs'
    cross join lateral (
        select not exists (select from "queue"._keys_of(array[b.id]) where is_next offset 0) and case b.awaits
            when 'jobs' then c.unmet = 0 and c.cancelled_by is null
                             and (c.failed + c.cancelled = 0 or not "queue"._has_uncounted_retry(b.id, c.round))
            when 'signal' then b.wake_at <= v_now or exists (select from "queue".sent_signal where name = b.signal offset 0)
            when 'time' then b.wake_at <= v_now
            else true
        end as free offset 0) f;

    if v_free is not null then
        update "queue".dependency_count set released = true where ctid = any(v_counts);
        with moved as (
            delete from "queue".blocked where id = any(v_free) returning id, greatest(run_at, v_now) as run_at, started_at, attempt
        ), released as (
            insert into "queue".waiting (id, run_at, started_at, changed_at, attempt, expires_at, parked_until, bytes, priority,
                                   has_key, max_batch, queue, kind, grp)
            select m.id, m.run_at, m.started_at, v_now, m.attempt, w.*
            from moved m, "queue"._waiting_columns(m.id, nullif(m.run_at, v_now), m.attempt) w
            returning queue
        )
        select count("queue"._wake(queue)) into v_woken from (select queue from released group by queue) q;
    end if;
    if v_to_cancel is not null then
        perform "queue"._cancel_downstream(v_to_cancel);
    end if;
end
$$;


CREATE FUNCTION queue._review_schedules(p_lease bigint, p_declared text[], p_now timestamp with time zone) RETURNS json
    LANGUAGE plpgsql
    AS $$
declare
    v_adopt text[] := array(
        select n from unnest(p_declared) n
        where not exists (
            select from "queue".schedule s, "queue".lease owner, "queue".lease me
            where s.name = n and owner.id = s.lease_id and not owner.revoked and me.id = p_lease
              and (owner.started_at, owner.id) >= (me.started_at, me.id)));
begin
    delete from "queue".schedule where ctid = any(array(
        select ctid from "queue".schedule
        where next_at < p_now - interval '30 days' and name <> all(p_declared) and not "queue"._schedule_is_active(lease_id)
        order by next_at limit 100 for update skip locked));

    return json_build_object(
        'adopt', v_adopt,
        'due', array(
            select json_build_object('name', name, 'cron', cron, 'location', location, 'catch_up', catch_up,
                'next_at', "queue"._utc(next_at), 'revision', revision, 'spec', json_build_object('queue', spec->'queue'))
            from "queue".schedule
            where next_at <= p_now and name <> all(v_adopt)
              and (lease_id is null or name = any(p_declared) and "queue"._schedule_is_active(lease_id))
            order by next_at limit 1000),
        'next', (select "queue"._utc(next_at) from "queue".schedule where next_at > p_now order by next_at limit 1));
end
$$;


CREATE FUNCTION queue._run_schedule(p_name text) RETURNS json
    LANGUAGE plpgsql
    AS $$
declare
    s "queue".schedule;
    j record;
begin
    select * into s from "queue".schedule where name = p_name for update;
    if not found then
        return null;
    end if;
    j := "queue"._insert_specs(array[s.spec], array[s.payload], null, null, p_name, array[clock_timestamp()]);
    s.last_job_id := coalesce(j.duplicate_of[1], j.ids[1]);
    update "queue".schedule set last_job_id = s.last_job_id where name = p_name;
    return json_build_object('ID', s.last_job_id, 'Duplicate', j.duplicate_of[1] is not null);
end
$$;


CREATE FUNCTION queue._running_jobs() RETURNS TABLE(id bigint, queue text, grp text, lease_id bigint, call_id bigint, started_at timestamp with time zone, deadline timestamp with time zone)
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
    return query
    select r.id, r.queue, r.grp, r.lease_id, case when r.in_batch then r.token else r.id end, r.started_at, r.deadline
    from "queue".running r order by r.id;
end
$$;


CREATE FUNCTION queue._sample_percent(p_row anyelement) RETURNS real
    LANGUAGE sql STABLE
    AS $$
    select case when pages <= 2048 then 100 else 100.0 * 1024 / pages end
    from pg_type, lateral (select pg_relation_size(typrelid) / current_setting('block_size')::integer as pages) size
    where oid = pg_typeof(p_row)
$$;


CREATE FUNCTION queue._save_step_in_tx(p_id bigint, p_token bigint, p_name text, p_value text, p_last_job bigint) RETURNS void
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
    execute 'close queue_commit_guard';
    perform from "queue".running where id = p_id and token = p_token for key share;
    if not found then
        raise exception 'the attempt has lost its job' using errcode = 'QU001';
    end if;
    insert into "queue".step (job_id, name, started_at, finished_at, value) values (p_id, p_name, now(), clock_timestamp(), p_value);
    if "queue"._last_job_id() > p_last_job then
        perform "queue"._keep_inserted_jobs(p_id, p_last_job);
    end if;
end
$$;


CREATE FUNCTION queue._save_steps(p_requests jsonb, p_values text[]) RETURNS json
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
    v_now     timestamptz := clock_timestamp();
    v_replies json[];
    v_waits   integer[];
    i         integer;
begin
    with request as materialized (
        select place::integer, (r->'job')::bigint as id, r, case
            when exists (select from "queue".running where id = (r->'job')::bigint and token = (r->'token')::bigint for key share skip locked) then 'ok'
            when exists (select from "queue".running where id = (r->'job')::bigint and token = (r->'token')::bigint offset 0) then 'locked'
            else 'lost'
        end as status
        from jsonb_array_elements(p_requests) with ordinality e(r, place)
    ), saved as (
        insert into "queue".step (job_id, name, started_at, finished_at, value)
        select id, r->>'name', v_now - "queue"._micros((r->'took')::bigint), v_now, p_values[place]
        from request where status = 'ok' and not r ? 'awaits'
        on conflict do nothing -- a request is sent again if its reply is lost
    )
    select array_agg(json_build_object('status', status) order by place), array_agg(place) filter (where status = 'ok' and r ? 'awaits')
    into v_replies, v_waits from request;

    foreach i in array coalesce(v_waits, '{}') loop
        v_replies[i] := (select json_build_object('status', 'ok', 'value', value, 'problem', problem)
                         from "queue"._check_wait((p_requests->(i - 1)->'job')::bigint, p_requests->(i - 1), v_now));
    end loop;
    return to_json(v_replies);
end
$$;


CREATE FUNCTION queue._schedule_is_active(p_lease bigint) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select p_lease is null or exists (select from "queue".lease where id = p_lease and not revoked and expires_at > statement_timestamp())
$$;


CREATE FUNCTION queue._schema() RETURNS regnamespace
    LANGUAGE sql STABLE
    RETURN (SELECT (pg_class.relnamespace)::regnamespace AS relnamespace FROM pg_class WHERE (pg_class.oid = ('queue.job'::regclass)::oid));


CREATE FUNCTION queue._set_alert(p_spec jsonb, p_payload text) RETURNS void
    LANGUAGE sql
    AS $$
    delete from "queue".alert where p_spec is null;
    insert into "queue".alert (spec, payload) select p_spec, p_payload where p_spec is not null
    on conflict (one) do update set spec = excluded.spec, payload = excluded.payload;
$$;


CREATE FUNCTION queue._set_group_limits(p_queue text, p_group text, p_limits jsonb, p_expected jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_old jsonb;
begin
    perform "queue"._lock_setting(p_queue);
    v_old := coalesce("queue"._get_group_limits(p_queue, p_group)->p_group, '{}');
    if v_old <> p_expected then
        return false;
    end if;
    delete from "queue".group_setting where queue = p_queue and grp = p_group;
    insert into "queue".group_setting (queue, grp, concurrency, rate, rate_per, weight)
    select p_queue, p_group, (p_limits->>'concurrency')::integer, (p_limits#>>'{rate,jobs}')::integer,
           "queue"._micros((p_limits#>>'{rate,per}')::bigint / 1000), (p_limits->>'weight')::integer
    where p_limits <> '{}';
    update "queue".queue_setting
    set has_group_settings = exists (select from "queue".group_setting where queue = p_queue), revision = revision + 1,
        stale = stale or (v_old ? 'rate' or group_rate is not null) and v_old->'rate' is distinct from p_limits->'rate'
    where name = p_queue;
    perform "queue"._wake_all();
    return true;
end
$$;


CREATE FUNCTION queue._set_limits(p_queue text, p_limits jsonb, p_expected jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_old jsonb;
begin
    perform "queue"._lock_setting(p_queue);
    v_old := "queue"._get_limits(p_queue);
    if v_old <> p_expected then
        return false;
    end if;
    update "queue".queue_setting
    set concurrency = (p_limits->>'concurrency')::integer, group_concurrency = (p_limits->>'group_concurrency')::integer,
        rate = (p_limits#>>'{rate,jobs}')::integer, rate_per = "queue"._micros((p_limits#>>'{rate,per}')::bigint / 1000),
        group_rate = (p_limits#>>'{group_rate,jobs}')::integer, group_rate_per = "queue"._micros((p_limits#>>'{group_rate,per}')::bigint / 1000),
        ordered = p_limits ? 'ordered', revision = revision + 1,
        stale = stale or ordered and not p_limits ? 'ordered'
                or group_rate is not null and v_old->'group_rate' is distinct from p_limits->'group_rate'
    where name = p_queue;
    perform "queue"._wake_all();
    return true;
end
$$;


CREATE FUNCTION queue._set_paused(p_queue text, p_paused boolean) RETURNS void
    LANGUAGE sql
    AS $$
    insert into "queue".queue_setting (name, paused) values (p_queue, p_paused) on conflict (name) do update set paused = excluded.paused;
    select "queue"._wake_all();
$$;


CREATE FUNCTION queue._set_progress(p_id bigint, p_token bigint, p_progress text) RETURNS boolean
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
    update "queue".running set changed_at = clock_timestamp() where id = p_id and token = p_token;
    if not found then
        return false;
    end if;
    insert into "queue".job_detail (id, progress) values (p_id, p_progress) on conflict (id) do update set progress = excluded.progress;
    return true;
end
$$;


CREATE FUNCTION queue._set_schedule(p_name text, p_cron text, p_location text, p_catch_up integer, p_spec jsonb, p_payload text, p_next timestamp with time zone, p_lease bigint) RETURNS boolean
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
    where p_lease is not null or s.lease_id is null or not "queue"._schedule_is_active(s.lease_id);
    return found;
end
$$;


CREATE FUNCTION queue._signal(p_name text, p_value text) RETURNS boolean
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
    if not "queue"._has_table_rights() then
        return "queue"._signal_as_owner(p_name, p_value);
    end if;
    perform "queue"._forget_if_old(p_name, clock_timestamp());
    insert into "queue".sent_signal (name, sent_at, value) values (p_name, clock_timestamp(), p_value) on conflict do nothing;
    if not found then
        return false;
    end if;
    -- Upkeep looks again after we commit, which covers the jobs that we cannot see or lock. Under an
    -- older snapshot, locking a job that has moved would fail the caller's transaction, so all are left to it.
    insert into "queue".recheck (signal) values (p_name);
    if current_setting('transaction_isolation') = 'read committed' then
        perform "queue"._review_blocked(array(select id from "queue".blocked where signal = p_name for update skip locked));
    end if;
    return true;
end
$$;


CREATE FUNCTION queue._signal_as_owner(text, text) RETURNS boolean
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
    select "queue".signal($1, $2)
$_$;


CREATE FUNCTION queue._signal_lifetime() RETURNS interval
    LANGUAGE sql IMMUTABLE
    AS $$ select interval '720 hours' $$;


CREATE FUNCTION queue._snapshot_may_be_old() RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select current_setting('transaction_isolation') <> 'read committed'
$$;


CREATE FUNCTION queue._sql_worker_lock_class() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$select -5$$;


CREATE FUNCTION queue._sql_worker_upkeep(p_queue text, p_kinds text[]) RETURNS void
    LANGUAGE plpgsql
    SET lock_timeout TO '100ms'
    AS $$
declare
    c_every constant interval := '1 second';
    v_now   timestamptz := clock_timestamp();
    v_name  text := left(concat_ws(' ', session_user, nullif(current_setting('application_name'), '')), 200);
    v_kinds bigint := coalesce(hash_array_extended(p_kinds, 0), 0);
    v_more  boolean := false;
begin
    -- Workers that are alike share a row, and whichever has the lock writes it.
    if exists (select from "queue".sql_worker where queue = p_queue and name = v_name and kinds_hash = v_kinds and seen_at > v_now - c_every) then
        return;
    elsif not pg_try_advisory_xact_lock(5801191 # (hashtext(p_queue || v_name || v_kinds) & 1023), "queue"._sql_worker_lock_class()) then
        return;
    end if;
    if not exists (select from "queue".lease where not pull and not revoked and expires_at > v_now and expires_at - duration > v_now - interval '1 minute') then
        begin
            v_more := "queue"._upkeep(0, '{}', '-infinity')->>'more';
        exception when lock_not_available or deadlock_detected then
            null; -- the caller's transaction must not fail on this account
        end;
    end if;
    -- If upkeep has more to do, an earlier time makes the next call go on with it.
    insert into "queue".sql_worker (queue, name, kinds_hash, kinds, seen_at)
    values (p_queue, v_name, v_kinds, p_kinds, case when v_more then v_now - c_every else clock_timestamp() end)
    on conflict (queue, name, kinds_hash) do update set seen_at = excluded.seen_at;
exception when lock_not_available then
    null;
end
$$;


CREATE FUNCTION queue._start_jobs(p_claimer queue._claimer, p_rows tid[], p_seq bigint, p_now timestamp with time zone, p_any_changed boolean DEFAULT true) RETURNS SETOF queue._claimed
    LANGUAGE plpgsql
    SET enable_nestloop TO 'off'
    SET enable_hashjoin TO 'on'
    AS $$
declare
    v_details jsonb;
begin
    if p_any_changed then
        v_details := "queue"._job_details(p_rows);
    end if;
    return query
    with taken as (
        delete from "queue".waiting where ctid = any(p_rows) returning id, run_at, changed_at, attempt, has_key, queue, grp
    ), started as (
        insert into "queue".running (id, run_at, started_at, lease_id, token, changed_at, seq, deadline, attempt, has_key, in_batch, queue, grp)
        select id, run_at, p_now, p_claimer.lease, p_claimer.token, changed_at, p_seq, p_claimer.deadline, attempt + 1, has_key,
               p_claimer.linger is not null, queue, grp
        from taken
        returning ctid, id, run_at, changed_at, attempt
    )
    select s.id, j.queue, j.kind, coalesce(j.grp, ''), j.priority, s.attempt, j.max_attempts, "queue"._unix_micros(s.run_at),
           "queue"._unix_micros(j.created_at), j.payload, j.metadata::text,
           case when num_nonnulls(s.changed_at, j.expires_at, j.schedule) > 0
                then "queue"._job_extra(v_details->>s.id::text, j.expires_at, j.schedule, j.tick) end,
           s.ctid, null::text
    from (select id, queue, kind, grp, priority, max_attempts, created_at, payload, metadata, expires_at, schedule, tick
          from "queue".job where id = any(array(select id from taken)) offset 0) j
    join started s on s.id = j.id;
end
$$;


CREATE FUNCTION queue._start_round(p_ids bigint[], p_after_end boolean[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    with previous as materialized (
        select j.id, j.after_end, c.count_row, c.seq, c.round
        from unnest(p_ids, p_after_end) j(id, after_end) left join lateral "queue"._dependency_count(j.id) c on true
    ), replaced as (delete from "queue".dependency_count where ctid = any(array(select count_row from previous)))
    insert into "queue".dependency_count (job_id, seq, round, after_end)
    select id, coalesce(seq, 0) + 1, coalesce(round, 0) + 1, after_end from previous;
end
$$;


CREATE FUNCTION queue._step_committed(p_id bigint, p_name text, p_value text, p_owner bigint) RETURNS boolean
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
    if not pg_try_advisory_xact_lock("queue"._owner_lock(p_owner)) then
        perform "queue"._terminate_holders(array[p_owner]);
        return null;
    end if;
    return exists (select from "queue".step where job_id = p_id and name = p_name and value = p_value);
end
$$;


CREATE FUNCTION queue._still_depended_on(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return array(
        select id from (select depends_on from "queue"._dependencies_on(p_ids) group by depends_on) j(id),
            lateral (select from "queue"._dependencies_on(array[j.id]) d
                     where not exists (select from "queue".done where id = d.job_id offset 0) limit 1) unfinished);
end
$$;


CREATE FUNCTION queue._subscribe(p_kind text, p_name text, p_options jsonb) RETURNS void
    LANGUAGE sql
    AS $$
    insert into "queue".subscription (kind, name, options, created_at)
    select p_kind, p_name, p_options, now()
    where not exists (select from "queue".subscription where kind = p_kind and name = p_name and options = p_options)
    on conflict (kind, name) do update set options = excluded.options
$$;


CREATE FUNCTION queue._subscriber_spec(p_spec jsonb, p_name text, p_options jsonb) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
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


CREATE FUNCTION queue._supersede_retries(p_keys bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_holders bigint[];
begin
    v_holders := array(
        select holder.id from unnest(p_keys) wanted(key),
            "queue"._key_row(wanted.key) k,
            lateral (select run_at from "queue".blocked where id = k.next_id limit 1) successor,
            lateral (select from "queue".job where id = k.next_id and debounced is not distinct from true limit 1) debounced,
            lateral (select id from "queue".waiting where id = k.job_id and run_at > successor.run_at
                     and (run_at > clock_timestamp() or not exists (select from "queue".step where job_id = k.job_id offset 0))
                     and not "queue"._is_waited_for(k.job_id)
                     for update) holder);
    if v_holders <> '{}' then
        -- A lock may have waited for the insert of a dependant, which only a new statement sees.
        perform "queue"._end_all(array(select id from unnest(v_holders) id where not "queue"._is_waited_for(id)),
            'cancel', 'a newer job with the same Debounce key replaced it');
    end if;
end
$$;


CREATE FUNCTION queue._suspend_for_jobs(p_id bigint, p_step text, p_jobs bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    if cardinality("queue"._hold_jobs(p_jobs)) < cardinality(p_jobs)
        or "queue"._join_closes_cycle(p_id, array(select id from unnest(p_jobs) id, "queue"._ending_of(id) where ending = 'unfinished')) then
        delete from "queue".step where job_id = p_id and name = p_step;
        return false;
    end if;
    perform "queue"._block_jobs(array[p_id], 'jobs');
    perform "queue"._start_round(array[p_id], array[true]);
    perform "queue"._add_dependencies(array_fill(p_id, array[cardinality(p_jobs)]), p_jobs, null);
    return true;
end
$$;


CREATE FUNCTION queue._suspend_jobs(p_ids bigint[], p_steps text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_blocked   bigint[];
    v_awaits    text[];
    v_signals   text[];
    v_deadlines timestamptz[];
    v_joining   integer[];
    i           integer;
begin
    select array_agg(j.id) filter (where awaits <> 'jobs'), array_agg(awaits) filter (where awaits <> 'jobs'),
           array_agg(signal) filter (where awaits <> 'jobs'), array_agg(deadline) filter (where awaits <> 'jobs'),
           array_agg(place) filter (where awaits = 'jobs')
    into v_blocked, v_awaits, v_signals, v_deadlines, v_joining
    from unnest(p_ids, p_steps) with ordinality j(id, step, place),
        lateral (select awaits, signal, deadline from "queue".step where job_id = j.id and name = j.step and finished_at is null limit 1) s;

    if v_blocked is not null then
        perform "queue"._block_jobs(v_blocked, 'time');
        with wait as materialized (
            select w.*, b.ctid as row from unnest(v_blocked, v_awaits, v_signals, v_deadlines) w(id, awaits, signal, deadline),
                lateral (select ctid from "queue".blocked where id = w.id limit 1) b
        ), described as (
            update "queue".blocked b set awaits = w.awaits, signal = w.signal, wake_at = w.deadline from wait w where b.ctid = w.row
        )
        -- A signal that commits while this does would not see the job, nor we the signal.
        insert into "queue".recheck (job_id) select id from wait where awaits = 'signal';
    end if;
    foreach i in array coalesce(v_joining, '{}') loop
        if "queue"._suspend_for_jobs(p_ids[i], p_steps[i], (select job_ids from "queue".step where job_id = p_ids[i] and name = p_steps[i])) then
            v_blocked := v_blocked || p_ids[i];
        end if;
    end loop;
    perform "queue"._review_blocked(v_blocked);
    if coalesce(cardinality(v_blocked), 0) < cardinality(p_ids) then
        perform "queue"._wake_all(); -- they have kept their places, behind the pools' cursors
    end if;
end
$$;


CREATE FUNCTION queue._take_keys(p_ids bigint[], p_keys text[], p_modes text[], p_periods bigint[], p_inserters bigint[], p_now timestamp with time zone, OUT duplicate_of bigint[], OUT successors bigint[]) RETURNS record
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
    v_keys     bytea[] := array(select decode(nullif(key, ''), 'base64') from (select unnest(p_keys) as key) job);
    v_in_use   bytea[];   -- those of them that have a row, or null if that is not known
    v_wanted   integer[]; -- the places of the jobs whose keys have to be locked
    v_taken    integer;
    v_expiring bigint[];
    v_rows     tid[];
begin
    -- A plain duplicate is found without a lock, so that it never holds up its twin. At
    -- a stricter level than READ COMMITTED, the twin that we see may have ended long ago.
    if not "queue"._snapshot_may_be_old() then
        v_in_use := array(select key from "queue".job_key where key = any(v_keys));
    end if;
    duplicate_of := array_fill(null::bigint, array[cardinality(p_ids)]);
    if v_in_use <> '{}' and p_modes && '{unique,window}' then
        duplicate_of := array(
            select case when v_keys[i] in (select unnest(v_in_use)) then (
                select coalesce(next_id, job_id) from "queue".job_key
                where key = v_keys[i] and case "queue"._nth(p_modes, i)
                    when 'window' then until > p_now
                    when 'unique' then (next_id is null and job_id = any(p_inserters)) is not true
                                       and not exists (select from "queue"._cannot_start(coalesce(next_id, job_id), p_now) offset 0)
                end
                limit 1) end
            from generate_subscripts(p_ids, 1) i);
    end if;
    v_wanted := array(
        select i from (select generate_subscripts(p_ids, 1) as i) job
        where duplicate_of[i] is null and v_keys[i] is not null order by v_keys[i]);
    if v_wanted = '{}' then
        return;
    end if;

    -- ON CONFLICT searches the index once more for each key. A large batch whose keys all
    -- look free first tries without it, which is worth the subtransaction.
    if v_in_use = '{}' and cardinality(v_wanted) >= 1000 then
        begin
            insert into "queue".job_key (key, job_id, until)
            select v_keys[i], p_ids[i], case when "queue"._nth(p_modes, i) = 'window' then p_now + "queue"._micros("queue"._nth(p_periods, i)) end
            from (select unnest(v_wanted) as i) job;
            return;
        exception when unique_violation then
            null; -- a rival has taken one since
        end;
    end if;

    -- This takes the keys that are free, and locks the others.
    insert into "queue".job_key as k (key, job_id, until)
    select v_keys[i], p_ids[i], case when "queue"._nth(p_modes, i) = 'window' then p_now + "queue"._micros("queue"._nth(p_periods, i)) end
    from (select unnest(v_wanted) as i) job
    on conflict (key) do update set job_id = excluded.job_id, until = excluded.until where k.until <= p_now;
    get diagnostics v_taken = row_count;
    if v_taken = cardinality(v_wanted) then
        return;
    end if;

    -- A twin that can never start must not stand in for the new job. If that is the
    -- successor, the holder is the twin next, and may be no better.
    for pass in 1 .. 2 loop
        exit when not p_modes && '{unique}';
        v_expiring := array(
            select j.id from unnest(v_wanted) i, "queue"._key_row(v_keys[i]) k, "queue"._cannot_start(coalesce(k.next_id, k.job_id), p_now) j
            where "queue"._nth(p_modes, i) = 'unique');
        exit when v_expiring = '{}';
        perform "queue"._expire_jobs("queue"._lock_unstarted(v_expiring, p_given_back => true));
        insert into "queue".job_key (key, job_id)
        select v_keys[i], p_ids[i] from unnest(v_wanted) i where "queue"._nth(p_modes, i) = 'unique'
        on conflict do nothing;
    end loop;

    -- A key that another job holds makes the new job either a duplicate or the successor.
    with contested as materialized (
        select i, k.key_row, coalesce(k.next_id, k.job_id) as twin, k.next_id is null and case "queue"._nth(p_modes, i)
            when 'debounce' then "queue"._lock_unstarted(array[k.job_id]) = '{}'
            when 'unique' then coalesce(k.job_id = any(p_inserters), false) and exists (select from "queue".running where id = k.job_id offset 0)
            else false
        end as succeeds
        from unnest(v_wanted) i, "queue"._key_row(v_keys[i]) k
        where k.job_id <> p_ids[i]
    )
    select array_agg(twin order by i), array_agg(p_ids[i]) filter (where succeeds), array_agg(key_row) filter (where succeeds)
    into duplicate_of, successors, v_rows
    from (
        select i, max(twin) as twin, bool_or(succeeds) as succeeds, max(key_row) as key_row from (
            select i, duplicate_of[i] as twin, false as succeeds, null::tid as key_row from generate_subscripts(p_ids, 1) i
            union all
            select i, case when not succeeds then twin end, succeeds, key_row from contested) c
        group by i) c;
    if successors is not null then
        update "queue".job_key k set next_id = s.id from unnest(v_rows, successors) s(key_row, id) where k.ctid = s.key_row;
    end if;
end
$$;


CREATE FUNCTION queue._take_turns(p_claimer queue._claimer, s queue.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_kinds_hash bigint, p_busy jsonb, p_room integer, p_after_at timestamp with time zone, p_after_id bigint, p_seq bigint, p_now timestamp with time zone, INOUT served text, INOUT credit integer, INOUT bytes bigint, INOUT connections integer, OUT jobs queue._claimed[], OUT groups text[], OUT truncated boolean, OUT free_at timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_crowded    constant integer := 256; -- parking pays only where more groups than this have no room
    v_began      timestamptz := clock_timestamp();
    v_start      text := served;
    v_after      text := served;
    v_resumed    text := case when credit > 0 then served end;
    v_own_weight integer;           -- of the resumed group, while its credit stands in for it
    v_phase      text := 'to the end';
    v_stride     integer;
    v_skipped    integer := 0;
    v_parked     integer := 0;
    v_too_long   boolean := false;
    v_no_room    integer;
    v_walked       text[];          -- the groups of the steps that met one with no room, for _park_over_rate
    v_walked_kinds text[];
    v_untils       timestamptz[];
    v_share      integer;
    v_more       text[] := '{}';    -- the groups that may have more, for the later rounds
    v_more_kinds text[] := '{}';
    v_more_rooms integer[] := '{}';
    v_weights    integer[] := '{}';
    v_cursors    bigint := (select p_kinds_hash from "queue".group_cursor where until > p_now order by until desc limit 1);
    v_read       bigint;            -- the index entries that picking jobs has read
    w            record;            -- the groups of this step
    p            record;            -- the jobs picked from them
begin
    jobs := '{}';
    groups := '{}';
    truncated := false;
    while p_room > 0 and not truncated loop
        v_share := 1;
        if v_phase = 'later rounds' then
            exit when v_more = '{}' or v_more is null;
            select v_more as groups, v_more_kinds as only_kinds, v_more_rooms as rooms, v_weights as weights, null::bigint[] as heads into w;
            v_share := greatest(p_room / cardinality(v_more), 1);
            if s.has_group_settings then
                v_share := greatest(p_room / (select sum(weight) from unnest(v_weights) weight), 1);
            end if;
        else
            v_stride := p_room + least(v_skipped, 1000); -- longer where many groups have no room
            w := "queue"._walk_groups(p_claimer, s, p_queue, p_priority, p_kinds, p_busy, coalesce(v_after, ''),
                case when v_phase = 'from the start' then v_start end, v_resumed, v_stride, p_now);
            if w.groups[1] = v_resumed then
                v_own_weight := w.weights[1];
                w.weights[1] := credit;
                v_stride := v_stride + 1; -- it took no step of the walk
            end if;
            v_no_room := coalesce(cardinality(array_positions(w.rooms, 0)), 0);
            if v_no_room > 0 then
                v_skipped := v_skipped + v_no_room;
                if s.group_rate is not null or s.has_group_settings then
                    v_walked := v_walked || w.groups;
                    v_walked_kinds := v_walked_kinds || w.only_kinds;
                    v_untils := v_untils || w.untils;
                end if;
                if s.ordered and v_skipped > c_crowded and not s.stale then
                    select v_parked + "queue"._park_followers(p_queue, p_priority, p_kinds, array_agg(name), array_agg(only_kind), array_agg(head))
                    into v_parked
                    from unnest(w.groups, w.only_kinds, w.rooms, w.heads) g(name, only_kind, room, head) where room = 0;
                end if;
                -- A long walk stops, so that others can have the lock.
                v_too_long := v_skipped > 4000 and clock_timestamp() > v_began + interval '100 ms';
                truncated := v_parked >= 2000;
            end if;
            v_stride := v_stride - coalesce(cardinality(w.groups), 0); -- above 0 if the walk ran out of groups
            if v_after is null and p_after_at is not null then
                w.groups := ''::text || w.groups;
                w.only_kinds := null::text || w.only_kinds;
                w.rooms := 1000000 || w.rooms;
                w.weights := 1 || w.weights;
                w.heads := null::bigint || w.heads;
            end if;
        end if;

        v_read := "queue"._group_entries_read();
        p := "queue"._pick_jobs(p_claimer, p_queue, p_priority, p_kinds, v_cursors, w.groups, w.only_kinds, w.rooms, w.weights, w.heads,
            v_share, p_room, p_after_at, p_after_id, p_now, bytes, connections);
        bytes := p.bytes;
        connections := p.connections;
        v_read := "queue"._group_entries_read() - v_read;
        if p.rows is not null then
            if v_read > 200 + (16 + coalesce(cardinality(p_kinds), 1)) * cardinality(p.rows) then -- most of them were dead
                perform "queue"._move_group_cursors(p_queue, p_kinds_hash, p_priority, p_kinds,
                    array(select distinct name from unnest(p.groups) name where name <> ''), p_now);
                v_cursors := p_kinds_hash;
            end if;
            jobs := jobs || array(select j from "queue"._start_jobs(p_claimer, p.rows, p_seq, p_now) j);
            groups := groups || p.groups;
            served := p.groups[cardinality(p.groups)];
            p_room := p_room - cardinality(p.rows);
            credit := case when s.has_group_settings and (p_room = 0 or p.truncated)
                then w.weights[array_position(w.groups, served)] - cardinality(array_positions(p.groups, served)) else 0 end;
        end if;
        truncated := truncated or p.truncated;
        exit when p_room = 0 or p.truncated;

        -- A group stays in the later rounds while it gives its whole share and has room for more.
        if v_phase = 'later rounds' then
            v_more := '{}';
            v_more_kinds := '{}';
            v_more_rooms := '{}';
            v_weights := '{}';
        end if;
        if p.rows is not null and v_share < any(w.rooms) then
            select v_more || array_agg(name), v_more_kinds || array_agg(only_kind),
                   v_more_rooms || array_agg(room - v_share * weight), v_weights || array_agg(weight)
            into v_more, v_more_kinds, v_more_rooms, v_weights
            from unnest(w.groups, w.only_kinds, w.rooms, w.weights) g(name, only_kind, room, weight),
                 (select "queue"._count_each(p.groups) as given offset 0) t
            where room > v_share * weight and (given->>name)::integer = v_share * weight;
            if v_more[1] = v_resumed then
                v_weights[1] := v_own_weight;
            end if;
        end if;

        if v_phase <> 'later rounds' then
            v_after := w.groups[cardinality(w.groups)];
            if truncated or v_too_long then
                served := v_after;
                credit := 0;
                exit;
            elsif v_stride > 0 then
                v_after := null;
                v_phase := case v_phase when 'to the end' then 'from the start' else 'later rounds' end;
            end if;
        end if;
    end loop;

    if v_untils is not null then
        select min(until) into free_at from unnest(v_untils) until;
    end if;
    if v_skipped > c_crowded then
        if free_at is not null and not s.stale then
            v_parked := v_parked + "queue"._park_over_rate(p_queue, p_priority, p_kinds, v_walked, v_walked_kinds, v_untils,
                groups <> '{}' or v_too_long, v_skipped / 2, p_now);
        end if;
        truncated := truncated or v_too_long and v_parked > 0;
        -- Among so many groups, some rate is always about to free up. One walk serves all those that do
        -- in 40 times as long as this one took, or in a tenth of the rate's period if that is less.
        if free_at is not null or v_too_long then
            free_at := greatest(case when not v_too_long then free_at end,
                                p_now + least(40 * (clock_timestamp() - v_began), s.group_rate_per / 10));
        end if;
    end if;
end
$$;


CREATE FUNCTION queue._tally_attempts(p_ids bigint[], p_completed boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_now timestamptz := clock_timestamp();
begin
    perform "queue"._add_tally(0, pg_backend_pid(), jsonb_agg(c)) from (
        select r.queue, j.kind, count(*) filter (where p_completed) as completed,
               count(*) filter (where not p_completed and not cancel_requested) as errored,
               count(*) filter (where not p_completed and cancel_requested) as cancelled,
               "queue"._histogram(array_agg(started_at - run_at)) as waited, "queue"._histogram(array_agg(v_now - started_at)) as ran
        from (select kind, array_agg(id) as ids from "queue".job where id = any(p_ids) group by kind) j,
            lateral (select * from "queue".running where id = any(j.ids) offset 0) r
        group by r.queue, j.kind) c;
end
$$;


CREATE FUNCTION queue._terminate_holders(p_owners bigint[], p_spare_busy boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_pid integer;
begin
    for v_pid in
        select pid from pg_locks l
        where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock' and pid <> pg_backend_pid()
          -- A restored dump has the same leases and tokens as the database that it came from.
          and database = (select oid from pg_database where datname = current_database())
          and "queue"._owner_lock(classid::bigint << 32 | objid::bigint) = any(p_owners) -- XOR undoes itself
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


CREATE FUNCTION queue._text_condition(p_in_payload text[], p_in_error text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$
    select '(' || concat_ws(' or ',
        (select string_agg('strpos(lower(payload collate "C"), ' || quote_literal(lower(spelling collate "C")) || ') > 0', ' or ')
         from unnest(p_in_payload) spelling),
        $sql$ errors is not null and exists (select from jsonb_array_elements(errors) e where strpos(lower((e->>'message') collate "C"), $sql$
            || quote_literal(lower(p_in_error collate "C")) || ') > 0)') || ')'
$_$;


CREATE FUNCTION queue._throughput(p_span interval, p_step interval) RETURNS json
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    select coalesce(json_agg(json_build_object(
        'at', "queue"._utc(at), 'queue', queue, 'completed', completed, 'errored', errored, 'cancelled', cancelled) order by at, queue), '[]')
    from (
        select date_bin(p_step, minute, 'epoch') as at, queue, sum(completed) as completed, sum(errored) as errored,
               sum(cancelled) as cancelled
        from "queue".tally where minute >= date_bin(p_step, statement_timestamp() - p_span, 'epoch')
        group by 1, 2) t
$$;


CREATE FUNCTION queue._tidy_groups(p_lease bigint, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_count  integer;
    v_more   boolean;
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
        perform "queue"._advance_lines(v_queues, v_groups);
    end if;

    delete from "queue".turn where ctid = any(array(
        select ctid from "queue".turn where at < p_now - interval '1 day' order by at limit 1000 for update skip locked));
    delete from "queue".group_cursor where ctid = any(array(
        select ctid from "queue".group_cursor where until <= p_now order by until limit 10000 for update skip locked));
    delete from "queue".start_log where ctid = any(array(
        select ctid from "queue".start_log where until <= p_now - interval '1 minute' -- a claim in flight counts from an earlier time
        order by until limit 10000 for update skip locked));
    get diagnostics v_count = row_count;

    -- A pool may have thousands of queues, so this visits only those that have parked jobs.
    with recursive parked(queue, first_at) as (
        select '' collate "C", null::timestamptz
        union all
        select next.* from parked, lateral (
            select queue, parked_until from "queue".waiting where parked_until is not null and queue > parked.queue
            order by queue, parked_until limit 1) next
    )
    select coalesce(bool_or("queue"._unpark_due(queue, p_now)), false) into v_more from parked
    where first_at <= p_now and (select queues ?| array[queue, '*'] from "queue".lease where id = p_lease);
    return v_count = 10000 or v_more;
end
$$;


CREATE FUNCTION queue._timings(p_span interval) RETURNS json
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
declare
    v_since timestamptz := date_trunc('minute', statement_timestamp() - p_span, 'UTC');
begin
    return (
        with counted as materialized (
            select queue, kind, sum(completed) as completed, sum(errored) as errored, sum(cancelled) as cancelled,
                   count(*) as tally_rows, greatest(20, 5000 / count(*) over ()) as budget
            from "queue".tally where minute >= v_since group by 1, 2
        ), sampled as materialized (
            select queue, kind, waited, ran, 1 / chance as weight
            from "queue".tally t
            join (select queue, kind, case when tally_rows > budget then budget / (completed + errored + cancelled + tally_rows)::float8 end
                  from counted) c(queue, kind, chance_per_attempt) using (queue, kind),
            lateral (select least(1, chance_per_attempt * (completed + errored + cancelled + 1)) as chance) p
            where minute >= v_since and hashint8(writer # date_part('epoch', minute)::bigint) & 1048575 < chance * 1048576
        ), by_pair as materialized (
            select queue, kind, bucket, sum(waited[bucket] * weight) as waited, sum(ran[bucket] * weight) as ran
            from sampled, generate_series(1, 32) bucket group by 1, 2, 3
        ), histogram as (
            select queue, kind, array_agg(waited order by bucket) as waited, array_agg(ran order by bucket) as ran
            from (select queue, kind, bucket, sum(waited) as waited, sum(ran) as ran
                  from by_pair group by bucket, grouping sets (queue, kind, (queue, kind))) b
            group by 1, 2
        ), total as (
            select queue, kind, sum(completed) as completed, sum(errored) as errored, sum(cancelled) as cancelled
            from counted group by grouping sets (queue, kind, (queue, kind))
        )
        select coalesce(json_agg(json_build_object(
            'queue', t.queue, 'kind', t.kind, 'completed', completed, 'errored', errored, 'cancelled', cancelled,
            'error_share', errored::float8 / nullif(completed + errored, 0),
            'wait_median', "queue"._percentile(waited, 0.5), 'wait_p95', "queue"._percentile(waited, 0.95),
            'run_median', "queue"._percentile(ran, 0.5), 'run_p95', "queue"._percentile(ran, 0.95)
        ) order by t.queue nulls first, t.kind nulls first), '[]')
        from total t
        left join histogram h on (coalesce(h.queue, ''), coalesce(h.kind, '')) = (coalesce(t.queue, ''), coalesce(t.kind, ''))
        where t.kind is distinct from ''); -- rows from before the tally had kinds count only for their queues
end
$$;


CREATE FUNCTION queue._try_lock_blocked(p_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform from "queue".blocked where id = p_id for update skip locked;
    return found and "queue"._try_lock_keys(array[p_id]) <> '{}';
end
$$;


CREATE FUNCTION queue._try_lock_keys(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return array(
        select wanted.id from unnest(p_ids) wanted(id)
        where not exists (
            select from "queue"._keys_of(array[wanted.id]) k
            where (select true from "queue".job_key where key = k.key for update skip locked) is null offset 0));
end
$$;


CREATE FUNCTION queue._try_lock_running(p_ids bigint[], p_lease bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
begin
    return "queue"._try_lock_keys(array(select id from "queue".running where id = any(p_ids) and lease_id + 0 = p_lease for update skip locked));
end
$$;


CREATE FUNCTION queue._unix_micros(t timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    select (date_part('epoch', t) * 1e6)::bigint
$$;


CREATE FUNCTION queue._unpark_due(p_queue text, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_rows tid[] := array(
        select ctid from "queue".waiting where queue = p_queue and parked_until <= p_now
        order by parked_until limit 1000 for update skip locked);
begin
    -- One group may have a flood of such jobs, so each of the others also gets a few through.
    if cardinality(v_rows) = 1000 then
        v_rows := v_rows || array(
            with recursive g(at, name, n) as (
                select p_now, '' collate "C", 0
                union all
                select j.parked_until, j.grp, n + 1 from g, lateral (
                    select parked_until, grp from "queue".waiting
                    where queue = p_queue and parked_until <= g.at and (parked_until, grp) < (g.at, g.name)
                    order by parked_until desc, grp desc limit 1) j
                where n < 200
            )
            select j.ctid from g, lateral (
                select ctid from "queue".waiting
                where queue = p_queue and parked_until between g.at and g.at and grp = g.name
                order by parked_until, id limit 10 for update skip locked) j);
    end if;
    if cardinality(v_rows) > 0 then
        update "queue".waiting set parked_until = null where ctid = any(v_rows);
        perform "queue"._wake(p_queue);
    end if;
    return cardinality(v_rows) >= 1000;
end
$$;


CREATE FUNCTION queue._unpark_stale(p_queue text, p_revision bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[] := array(
        select id from "queue".waiting where queue = p_queue and parked_until > run_at order by parked_until desc limit 5000);
    v_rows tid[] := array(select ctid from "queue".waiting where id = any(v_ids) for update skip locked);
begin
    update "queue".waiting set parked_until = "queue"._parked_until(grp, run_at) where ctid = any(v_rows);
    if cardinality(v_ids) < 5000 and cardinality(v_rows) = cardinality(v_ids) then
        update "queue".queue_setting set stale = false where ctid = (
            select ctid from "queue".queue_setting where name = p_queue and revision = p_revision for update skip locked);
    end if;
    return cardinality(v_ids) = 5000 and cardinality(v_rows) > 0;
end
$$;


CREATE FUNCTION queue._update_dependants(p_ids bigint[], OUT counted integer, OUT met_lock boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_dependants bigint[] := array(select job_id from "queue"._dependencies_on(p_ids) group by job_id);
    v_locks      record;
    v_rounds     jsonb;
    v_more       boolean := false;
    e            record;
begin
    counted := 0;
    met_lock := false;
    if "queue"._snapshot_may_be_old() then
        perform "queue"._recheck_later(p_ids); -- there may be dependants that it does not show
    end if;
    if v_dependants = '{}' then
        return;
    elsif cardinality(v_dependants) > "queue"._dependant_budget() then
        v_dependants := array(
            select d.job_id from "queue"._endings_of(p_ids) n, "queue"._dependencies_on(n.ids) d
            where d.counted_as not in (n.ending, 'completed') and (
                select c.round = d.round and not c.released from "queue".blocked b, "queue"._dependency_count(b.id) c where b.id = d.job_id)
            limit "queue"._dependant_budget());
        v_more := v_dependants <> '{}';
    end if;

    v_locks := "queue"._lock_blocked(v_dependants);
    met_lock := v_locks.missed <> '{}';
    if met_lock or v_more then
        perform "queue"._recheck_later(array(select depends_on from "queue"._dependencies_on(p_ids) group by depends_on));
    end if;
    v_rounds := "queue"._open_rounds(v_locks.locked);
    if v_rounds is not null then
        for e in select * from "queue"._endings_of(p_ids) loop
            counted := counted + "queue"._count_ending(v_rounds, e.ids, e.ending);
        end loop;
        -- In a large batch there is nothing to review until the last end, and this costs less than finding that out.
        v_dependants := array(select id from unnest(v_locks.locked) id, "queue"._dependency_count(id) where unmet = 0 or cancelled_by is not null);
        if v_dependants <> '{}' then
            perform "queue"._review_blocked(v_dependants);
        end if;
    end if;
end
$$;


CREATE FUNCTION queue._update_retention(p_queues text[], p_otherwise interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_advisory_xact_lock(5801191, "queue"._retention_lock_class());
    insert into "queue".retention as r (queue, keep, changed_at)
    select queue, keep, clock_timestamp()
    from unnest(p_queues) queue,
        lateral (select coalesce(max(keep), p_otherwise) as keep from "queue".lease where queues ?| array[queue, '*'] and not pull and not revoked) l
    where keep is not null
    on conflict (queue) do update set keep = excluded.keep, changed_at = excluded.changed_at where r.keep <> excluded.keep;
end
$$;


CREATE FUNCTION queue._upkeep(p_lease bigint, p_declared text[], p_pruned_at timestamp with time zone) RETURNS json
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
    v_now     timestamptz := clock_timestamp();
    v_more    boolean;
    v_windows integer;
    v_rescued integer;
begin
    perform "queue"._wait_for_key("queue"._jobs_to_rescue(v_now), '500ms'); -- first, because keys are locked before jobs
    v_more := "queue"._expire_overdue(v_now);
    v_more := "queue"._recheck_blocked(v_now) >= 5000 or v_more;
    v_more := "queue"._prune(p_pruned_at, v_now) or v_more;
    v_more := "queue"._tidy_groups(p_lease, v_now) or v_more;

    delete from "queue".job_key where ctid = any(array(
        select ctid from "queue".job_key where until <= v_now order by until limit 10000 for update skip locked));
    get diagnostics v_windows = row_count;

    delete from "queue".tally where ctid = any(array(
        select ctid from "queue".tally where minute < v_now - interval '25 hours' order by minute limit 10000 for update skip locked));

    perform "queue"._prune_signals(v_now);

    delete from "queue".sql_worker where ctid = any(array(
        select ctid from "queue".sql_worker where seen_at < v_now - interval '1 day' order by queue for update skip locked));

    v_rescued := "queue"._rescue_overdue(v_now) + "queue"._rescue(); -- last, because heartbeats wait for the leases that it locks

    return json_build_object(
        'now', "queue"._utc(v_now), 'rescued', v_rescued, 'more', v_more or v_windows = 10000,
        'next_wake', (select "queue"._utc(wake_at) from "queue".blocked where wake_at > v_now order by wake_at limit 1),
        'overdue', exists (
            select from "queue".lease me, "queue".lease l
            where me.id = p_lease and not l.revoked and l.expires_at < v_now
              and (select true from "queue".running where lease_id = l.id and me.queues ?| array[queue, '*'] order by id limit 1)),
        'schedules', case when p_lease <> 0 then "queue"._review_schedules(p_lease, p_declared, v_now) end);
end
$$;


CREATE FUNCTION queue._utc(t timestamp with time zone) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    select to_char(t at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;


CREATE FUNCTION queue._wait_for_key(p_ids bigint[], p_timeout text) RETURNS void
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
begin
    if cardinality(p_ids) > 0 then
        perform set_config('lock_timeout', p_timeout, true);
        perform "queue"._lock_keys(array(select id from "queue".running where id = any(p_ids) and has_key order by random() limit 1));
    end if;
exception when lock_not_available or deadlock_detected then
    null;
end
$$;


CREATE FUNCTION queue._waiting_candidates(p_filter jsonb) RETURNS bigint[]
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
    v_states text[];
    v_queues text[];
    v_groups text[];
    v_ids    bigint[];
begin
    select * into v_states, v_queues, v_groups from jsonb_to_record(p_filter) f(states text[], queues text[], groups text[]);
    if num_nonnulls(v_states, v_queues, v_groups) = 0 then
        return null;
    end if;
    v_queues := coalesce(v_queues, "queue"._waiting_queues());
    if '' <> all(v_groups) then
        v_ids := array(
            select id from unnest(v_queues) q, unnest(v_groups) g, lateral (select id from "queue"._waiting_in_group(q, g) offset 0) j
            limit 10001);
    else
        v_ids := array(
            select id from unnest(v_queues) q, "queue"._waiting_range r, lateral (select id from "queue"._waiting_in_range(q, r.range) offset 0) j
            where v_states is null or v_states && r.states
            limit 10001);
    end if;
    return case when cardinality(v_ids) <= 10000 then v_ids end;
end
$$;


CREATE FUNCTION queue._waiting_columns(p_id bigint, p_run_at timestamp with time zone, p_attempt integer) RETURNS TABLE(expires_at timestamp with time zone, parked_until timestamp with time zone, bytes integer, priority smallint, has_key boolean, max_batch smallint, queue text, kind text, grp text)
    LANGUAGE sql STABLE
    AS $$
    select expires_at, case when grp is not null and p_run_at > statement_timestamp() then p_run_at end, bytes, priority,
           unique_key is not null, case when p_attempt + 1 >= max_attempts then 1::smallint else max_batch end, queue, kind, grp
    from "queue"._job_data where id = p_id limit 1
$$;


CREATE FUNCTION queue._waiting_in_group(p_queue text, p_group text) RETURNS TABLE(id bigint, run_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select id, run_at from "queue".waiting where queue = p_queue and grp between p_group and p_group order by grp, id
$$;


CREATE FUNCTION queue._waiting_in_range(p_queue text, p_range text) RETURNS TABLE(id bigint, kind text, run_at timestamp with time zone, changed_at timestamp with time zone, attempt integer)
    LANGUAGE sql STABLE
    AS $$
    select j.* from generate_series(4, -4, -1) p(priority), lateral (
        select id, kind, run_at, changed_at, attempt from "queue".waiting
        where grp is null and queue = p_queue and priority = p.priority
          and run_at >= case p_range when 'due' then '-infinity' else statement_timestamp() + interval '1 microsecond' end
          and run_at <= case p_range when 'due' then statement_timestamp() else 'infinity' end
        order by run_at, id offset 0) j
    where p_range <> 'grouped'
    union all
    (select id, kind, run_at, changed_at, attempt from "queue".waiting
     where p_range = 'grouped' and queue = p_queue and grp is not null order by grp, id)
$$;


CREATE FUNCTION queue._waiting_queues() RETURNS text[]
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
                (select queue from "queue".waiting where grp is null and queue > name order by queue, priority limit 1),
                (select queue from "queue".waiting where grp is not null and queue > name order by queue, grp, id limit 1))
            from q where name is not null)
        select name from q where name <> '');
end
$$;


CREATE FUNCTION queue._waits_for(p_extra jsonb) RETURNS TABLE(id bigint, after_end boolean)
    LANGUAGE sql IMMUTABLE
    AS $$
    select jsonb_array_elements(p_extra->'after')::bigint, false
    union all
    select jsonb_array_elements(p_extra->'after_end')::bigint, true
$$;


CREATE FUNCTION queue._wake(p_queue text) RETURNS boolean
    LANGUAGE sql
    AS $$
    select case when "queue"._may_notify() and pg_try_advisory_xact_lock(
            5801191 # (hashtext(p_queue) & 255),
            ((date_part('epoch', now()) * 100)::bigint & 2147483647)::integer)
        then pg_notify('queue_00b109cf1123a591253cc534', p_queue) is not null
        else false
    end
$$;


CREATE FUNCTION queue._wake_all() RETURNS boolean
    LANGUAGE sql
    AS $$
    select case when "queue"._may_notify() then pg_notify('queue_00b109cf1123a591253cc534', '') is not null else false end
$$;


CREATE FUNCTION queue._walk_groups(p_claimer queue._claimer, s queue.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb, p_after text, p_upto text, p_resumed text, p_limit integer, p_now timestamp with time zone, OUT groups text[], OUT only_kinds text[], OUT rooms integer[], OUT weights integer[], OUT heads bigint[], OUT untils timestamp with time zone[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_jobs_per_start bigint := case when p_claimer.linger is null then 1 else 1000000 end;
    v_next record := "queue"._next_groups(p_queue, p_priority, p_kinds, p_after, p_upto, p_limit);
begin
    groups := v_next.groups;
    only_kinds := v_next.only_kinds;
    if p_resumed = p_after then
        groups := p_resumed || groups;
        only_kinds := null::text || only_kinds;
    elsif p_resumed = any(groups) then -- it is the last, since the walk ends where it began
        groups := trim_array(groups, 1);
        only_kinds := trim_array(only_kinds, 1);
    end if;

    if groups = '{}' then
        return;
    elsif s.ordered or s.has_group_settings or s.group_rate is not null then
        select array_agg(greatest(0, least(1000000, least(l.concurrency - busy, coalesce(r.room, l.rate)) * v_jobs_per_start,
                   case when s.ordered then (busy = 0 and h.startable is true)::integer end))::integer),
               array_agg(l.weight),
               array_agg(case when not h.startable or busy = 0 and coalesce(r.room, 1) > 0 then h.id end),
               array_agg(case when r.room <= 0 then r.free_at end)
        into rooms, weights, heads, untils
        from (select name, coalesce((p_busy->>name)::integer, 0) as busy from unnest(groups) name offset 0) g
        cross join lateral "queue"._limits_of_group(s, name) l
        left join lateral "queue"._rate_room(p_queue, name, l.rate, l.rate_per, p_now) r on true
        left join lateral (
            select id, stored_in = 'waiting' and run_at <= p_now and coalesce(kind = any(p_claimer.kinds), true) as startable
            from "queue"._first_in_line(p_queue, name) where s.ordered offset 0) h on true;
    else
        rooms := array(
            select greatest(0, least(1000000, (s.group_concurrency - coalesce((p_busy->>name)::integer, 0)) * v_jobs_per_start))::integer
            from unnest(groups) name);
        weights := array_fill(1, array[cardinality(groups)]);
    end if;
end
$$;


CREATE FUNCTION queue._work_after_end(p_ids bigint[], p_queues text[]) RETURNS TABLE(step text, queue text)
    LANGUAGE sql STABLE
    AS $$
    (select 'update dependants', null from "queue".dependency where depends_on = any(p_ids) order by depends_on limit 1)
    union all
    (select 'log dependencies', null from "queue".dependency_count where job_id = any(p_ids) limit 1)
    union all
    select 'wake', name from "queue".queue_setting where name = any(p_queues) and limited -- a job that ends frees a slot
    union all
    select 'prune', queue from "queue".retention where queue = any(p_queues) and keep = '0'
$$;


CREATE FUNCTION queue.cancel(id bigint) RETURNS boolean
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$ select "queue"._cancel_jobs(array[id], null) > 0 $$;


CREATE FUNCTION queue.channel() RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    select 'queue_00b109cf1123a591253cc534'
$$;


CREATE FUNCTION queue.complete(receipt text, result json) RETURNS boolean
    LANGUAGE sql
    AS $$ select "queue".complete(receipt, result::text) $$;


CREATE FUNCTION queue.complete(receipt text, result jsonb) RETURNS boolean
    LANGUAGE sql
    AS $$ select "queue".complete(receipt, result::text) $$;


CREATE FUNCTION queue.complete(receipt text, result text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE sql
    AS $$
    select ("queue".complete_many(array[receipt], array[result]))[1]
$$;


CREATE FUNCTION queue.complete_many(receipts text[], results text[] DEFAULT NULL::text[]) RETURNS boolean[]
    LANGUAGE plpgsql SECURITY DEFINER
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
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    v_held boolean[] := array_fill(false, array[coalesce(cardinality(receipts), 0)]);
    v_place integer;
    j       record;
begin
    if cardinality(results) <> cardinality(v_held) then
        raise invalid_parameter_value using message = 'queue: complete: give one result for each receipt';
    end if;
    perform "queue"._check_json('complete', 'result', r) from unnest(results) r where r is not null;
    results := array(select unnest(results)); -- numbered from 1, whatever the caller's bounds
    select array_agg(place) as places, array_agg(id) as ids, array_agg(token) as tokens, array_agg(row_id) as rows,
           array_agg(results[place]) as results, bool_or(has_key) as keyed, max(deadline) as deadline
    into j from "queue"._lock_receipts(receipts);
    if j.ids is null then
        return v_held;
    end if;
    perform "queue"._limit_idle_time(j.deadline);
    perform "queue"._tally_attempts(j.ids, true);
    if j.keyed then
        perform "queue"._apply_outcomes(j.ids, array_fill('complete'::text, array[cardinality(j.ids)]), null, null, j.results);
    else
        perform "queue"._complete_running(j.rows, j.ids, j.tokens, j.results);
    end if;
    foreach v_place in array j.places loop
        v_held[v_place] := true;
    end loop;
    return v_held;
end
$$;


CREATE FUNCTION queue.dequeue(queue text DEFAULT 'default'::text, max_jobs integer DEFAULT 1, kinds text[] DEFAULT NULL::text[], lease interval DEFAULT '00:01:00'::interval) RETURNS TABLE(id bigint, kind text, payload json, attempt integer, max_attempts integer, group_name text, priority integer, metadata jsonb, created_at timestamp with time zone, receipt text)
    LANGUAGE plpgsql SECURITY DEFINER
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
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    v_token   bigint := ('x' || left(md5(gen_random_uuid()::text), 16))::bit(64)::bigint;
    v_jobs    "queue"._claimed[];
    v_problem text := case
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when coalesce(max_jobs, 0) not between 1 and 5000 then 'max_jobs must be from 1 to 5000'
        when cardinality(kinds) = 0 or array_ndims(kinds) > 1 then 'kinds must be a list of at least one kind, or null for all'
        when array_position(kinds, null) is not null then 'kinds must not hold a null'
        when lease is null or lease <= '0' or lease > '30 days' then 'lease must be positive and at most 30 days'
        when current_setting('transaction_isolation') <> 'read committed' then 'the transaction must be READ COMMITTED'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = 'queue: dequeue: ' || v_problem;
    end if;
    perform "queue"._limit_idle_time(clock_timestamp() + lease), "queue"._sql_worker_upkeep(queue, kinds);
    v_jobs := "queue"._claim_for_sql_worker(queue, max_jobs, kinds, v_token, lease);
    return query
    select j.id, j.kind, j.payload::json, j.attempt, j.max_attempts, nullif(j.grp, ''), j.priority::integer,
           coalesce(j.metadata, '{}')::jsonb, 'epoch'::timestamptz + "queue"._micros(j.created_at), j.id || ':' || lpad(to_hex(v_token), 16, '0')
    from unnest(v_jobs) j;
end
$$;


CREATE FUNCTION queue.extend(receipt text, lease interval) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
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
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    j record;
begin
    if lease is null or lease <= '0' or lease > '30 days' then
        raise invalid_parameter_value using message = 'queue: extend: lease must be positive and at most 30 days';
    end if;
    select * into j from "queue"._lock_receipts(array[receipt]);
    if not found then
        return false;
    end if;
    perform "queue"._limit_idle_time(clock_timestamp() + lease);
    if j.cancel_requested then
        perform "queue"._end_all(array[j.id], 'cancel', null);
        return false;
    end if;
    update "queue".running set deadline = clock_timestamp() + lease where ctid = j.row_id;
    return true;
end
$$;


CREATE FUNCTION queue.fail(receipt text, error text, retry_in interval DEFAULT NULL::interval, permanent boolean DEFAULT false) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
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
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    j record;
begin
    select * into j from "queue"._lock_receipts(array[receipt]);
    if not found then
        return false;
    end if;
    perform "queue"._limit_idle_time(j.deadline);
    perform "queue"._tally_attempts(array[j.id], false);
    error := left(coalesce(nullif(error, ''), 'the worker gave no reason'), 4096);
    while octet_length(error) > 4096 loop -- a character has up to four bytes
        error := left(error, -((octet_length(error) - 4096 + 3) / 4));
    end loop;
    retry_in := coalesce(retry_in, least(2 ^ least(j.attempt - 1, 20), 21600) * (0.8 + 0.4 * random()) * interval '1 second');
    perform "queue"._apply_outcomes(array[j.id], array[case when permanent then 'fail' else 'retry' end],
        array[case when permanent is not true then (extract(epoch from least(greatest(retry_in, '0'), '365 days')) * 1e6)::bigint end],
        array[json_build_object('message', error)::text], null);
    return true;
end
$$;


CREATE FUNCTION queue.grant_producer(role name) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform "queue"._grant_functions(role, '{insert,publish,signal,_insert_jobs_as_owner,_publish_as_owner,_signal_as_owner}');
    execute format('grant usage on sequence %s.job_id to %I', "queue"._schema(), role); -- a batch of over 64 MiB draws its ids first
end
$$;


CREATE FUNCTION queue.grant_sql_worker(role name) RETURNS void
    LANGUAGE sql
    AS $$
    select "queue"._grant_functions(role, '{channel,dequeue,complete,complete_many,fail,extend,cancel,retry,subscribe,unsubscribe}')
$$;


CREATE FUNCTION queue.insert(kind text, payload json, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    select "queue".insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;


CREATE FUNCTION queue.insert(kind text, payload jsonb, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    select "queue".insert(kind, payload::text, queue, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                    unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;


CREATE FUNCTION queue.insert(kind text, payload text, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_spec jsonb := "queue"._checked_spec('insert', kind, payload, queue, priority, delay, run_at, max_attempts, expires, metadata,
        group_name, unique_key, unique_for, debounce, max_wait, tags, after, after_end, before);
    v_inserted record;
begin
    if num_nonnulls(unique_key, tags, after, after_end, before) = 0 then
        return "queue"._insert_job(payload, kind, queue, priority::smallint, max_attempts, metadata, nullif(group_name, ''),
            (v_spec->>'run_at')::timestamptz, null, (v_spec->'expires')::bigint);
    elsif num_nonnulls(tags, after, after_end, before) = 0 then
        return ("queue"._insert_keyed_job(payload, kind, queue, priority::smallint, max_attempts, metadata, nullif(group_name, ''),
            (v_spec->>'run_at')::timestamptz, null, (v_spec->'expires')::bigint,
            v_spec->>'key', v_spec->>'mode', coalesce(v_spec->'period', v_spec->'max_wait')::bigint, null)).id;
    end if;
    v_inserted := "queue"._insert_specs(array[v_spec], array[payload], array[metadata]);
    perform "queue"._raise_problem('insert', v_inserted.problem);
    return coalesce(v_inserted.duplicate_of[1], v_inserted.ids[1]);
end
$$;


CREATE FUNCTION queue.publish(kind text, payload json, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint[]
    LANGUAGE sql
    AS $$
    select "queue".publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;


CREATE FUNCTION queue.publish(kind text, payload jsonb, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint[]
    LANGUAGE sql
    AS $$
    select "queue".publish(kind, payload::text, priority, delay, run_at, max_attempts, expires, metadata, group_name,
                     unique_key, unique_for, debounce, max_wait, tags, after, after_end, before)
$$;


CREATE FUNCTION queue.publish(kind text, payload text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT 25, expires interval DEFAULT NULL::interval, metadata jsonb DEFAULT NULL::jsonb, group_name text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, unique_for interval DEFAULT NULL::interval, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, tags text[] DEFAULT NULL::text[], after bigint[] DEFAULT NULL::bigint[], after_end bigint[] DEFAULT NULL::bigint[], before bigint DEFAULT NULL::bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    v_published record := "queue"._publish(
        "queue"._checked_spec('publish', kind, payload, 'default', priority, delay, run_at, max_attempts, expires, metadata,
                        group_name, unique_key, unique_for, debounce, max_wait, tags, after, after_end, before),
        payload, metadata, null);
begin
    perform "queue"._raise_problem('publish', v_published.problem);
    return array(select coalesce(duplicate_of, id) from unnest(v_published.ids, v_published.duplicate_of) j(id, duplicate_of));
end
$$;


CREATE FUNCTION queue.retry(id bigint) RETURNS boolean
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$ select "queue"._retry_jobs(array[id], null) > 0 $$;


CREATE FUNCTION queue.signal(name text, value json) RETURNS boolean
    LANGUAGE sql
    AS $$ select "queue".signal(name, value::text) $$;


CREATE FUNCTION queue.signal(name text, value jsonb) RETURNS boolean
    LANGUAGE sql
    AS $$ select "queue".signal(name, value::text) $$;


CREATE FUNCTION queue.signal(name text, value text DEFAULT 'null'::text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    if coalesce(octet_length(name), 0) not between 1 and 255 then
        raise invalid_parameter_value using message = 'queue: signal: name must be 1 to 255 bytes';
    end if;
    return "queue"._signal(name, "queue"._check_json('signal', 'value', coalesce(value, 'null')));
end
$$;


CREATE FUNCTION queue.subscribe(kind text, name text, queue text DEFAULT 'default'::text, priority integer DEFAULT NULL::integer, max_attempts integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    if coalesce(kind, '') = '' or coalesce(name, '') = '' or strpos(name, '/') > 0 then
        raise invalid_parameter_value using message = 'queue: subscribe: kind and name must not be empty, and name must have no slash';
    elsif octet_length(kind || name) > 127 then
        raise invalid_parameter_value using message = 'queue: subscribe: kind and name must be at most 127 bytes together';
    end if;
    perform "queue"._checked_spec('subscribe', kind || '/' || name, '{}', queue, coalesce(priority, 0), null, null,
        coalesce(max_attempts, 25), null, null, null, null, null, null, null, null, null, null, null);
    perform "queue"._subscribe(kind, name, jsonb_strip_nulls(jsonb_build_object('queue', queue, 'priority', priority, 'max_attempts', max_attempts)));
    return kind || '/' || name;
end
$$;


CREATE FUNCTION queue.unsubscribe(kind text, name text) RETURNS boolean
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    with gone as (delete from "queue".subscription s where s.kind = unsubscribe.kind and s.name = unsubscribe.name returning 1)
    select exists (select from gone)
$$;


CREATE TABLE public.receipt (
    receipt text
);


CREATE VIEW queue._job_data AS
 SELECT j.id,
    j.created_at,
    j.expires_at,
    j.tick,
    j.max_attempts,
    j.priority,
    j.debounced,
    j.queue,
    j.kind,
    j.grp,
    j.payload,
    j.metadata,
    j.schedule,
    j.unique_key,
    COALESCE(d.snoozes, 0) AS snoozes,
    COALESCE((d.crashes)::integer, 0) AS crashes,
    COALESCE((d.setbacks)::integer, 0) AS setbacks,
    d.max_batch,
    d.errors,
    d.progress,
    (((octet_length(j.payload) + COALESCE(octet_length((j.metadata)::text), 0)) + COALESCE(octet_length(d.progress), 0)) + COALESCE(octet_length((d.errors)::text), 0)) AS bytes
   FROM (queue.job j
     LEFT JOIN LATERAL ( SELECT job_detail.snoozes,
            job_detail.crashes,
            job_detail.setbacks,
            job_detail.max_batch,
            job_detail.errors,
            job_detail.progress
           FROM queue.job_detail
          WHERE (job_detail.id = j.id)
         LIMIT 1) d ON (true));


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
    kinds text[] NOT NULL,
    last_report bigint DEFAULT 0 NOT NULL,
    batches jsonb
);


CREATE VIEW queue._live_lease AS
 SELECT lease.id,
    lease.started_at,
    lease.expires_at,
    lease.duration,
    lease.pull,
    lease.process,
    lease.queues,
    lease.kinds
   FROM queue.lease
  WHERE ((NOT lease.revoked) AND (lease.expires_at > statement_timestamp()));


CREATE TABLE queue.sql_worker (
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    kinds_hash bigint NOT NULL,
    kinds text[],
    seen_at timestamp with time zone NOT NULL
);


CREATE VIEW queue._live_sql_worker AS
 SELECT w.queue,
    w.name,
    w.kinds,
    w.seen_at
   FROM queue.sql_worker w
  WHERE ((w.seen_at > (statement_timestamp() - '00:05:00'::interval)) OR (EXISTS ( SELECT
           FROM queue.running r
          WHERE ((r.deadline > statement_timestamp()) AND (r.queue = w.queue) AND (r.started_at < (w.seen_at + '00:05:00'::interval))))));


CREATE VIEW queue._waiting_range AS
 SELECT "*VALUES*".column1 AS range,
    "*VALUES*".column2 AS states
   FROM (VALUES ('due'::text,'{ready}'::text[]), ('later'::text,'{scheduled,retrying}'::text[]), ('grouped'::text,'{ready,scheduled,retrying}'::text[])) "*VALUES*";


CREATE TABLE queue.alert (
    one boolean DEFAULT true NOT NULL,
    spec jsonb NOT NULL,
    payload text NOT NULL,
    CONSTRAINT alert_one_check CHECK (one)
);


CREATE TABLE queue.connection_shortage (
    lease_id bigint NOT NULL,
    until timestamp with time zone NOT NULL,
    max_conns integer NOT NULL,
    kinds text[] NOT NULL
);


CREATE TABLE queue.dependency (
    job_id bigint NOT NULL,
    depends_on bigint NOT NULL,
    round integer NOT NULL,
    after_end boolean NOT NULL,
    counted_as text NOT NULL
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0.05');


CREATE TABLE queue.dependency_count (
    job_id bigint NOT NULL,
    seq bigint NOT NULL,
    cancelled_by bigint,
    round integer NOT NULL,
    total integer DEFAULT 0 NOT NULL,
    completed integer DEFAULT 0 NOT NULL,
    failed integer DEFAULT 0 NOT NULL,
    cancelled integer DEFAULT 0 NOT NULL,
    unmet integer DEFAULT 0 NOT NULL,
    after_end boolean NOT NULL,
    released boolean DEFAULT false NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE TABLE queue.done_log (
    finished_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    ids bigint[] NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');

ALTER TABLE ONLY queue.done_log REPLICA IDENTITY FULL;


CREATE TABLE queue.follow_up (
    job_id bigint NOT NULL,
    spec jsonb NOT NULL,
    payload text NOT NULL
);


CREATE TABLE queue.group_cursor (
    until timestamp with time zone NOT NULL,
    after_at timestamp with time zone NOT NULL,
    after_id bigint NOT NULL,
    kinds bigint NOT NULL,
    priority smallint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');

ALTER TABLE ONLY queue.group_cursor REPLICA IDENTITY FULL;


CREATE TABLE queue.group_setting (
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C",
    concurrency integer,
    rate integer,
    rate_per interval,
    weight integer
);


CREATE TABLE queue.job_key (
    job_id bigint NOT NULL,
    next_id bigint,
    until timestamp with time zone,
    key bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05', vacuum_truncate=off);


CREATE TABLE queue.job_tag (
    job_id bigint NOT NULL,
    tag text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05');


CREATE VIEW queue.jobs AS
 SELECT s.id,
    j.kind,
    s.queue,
    j.grp AS group_name,
    (j.priority)::integer AS priority,
    s.state,
    s.attempt,
    j.max_attempts,
    COALESCE(d.snoozes, 0) AS snoozes,
    (j.payload)::json AS payload,
    COALESCE(j.metadata, '{}'::jsonb) AS metadata,
    COALESCE(d.errors, '[]'::jsonb) AS errors,
    (d.progress)::json AS progress,
    (s.result)::json AS result,
    j.created_at,
    s.run_at,
    s.started_at,
    s.finished_at,
    GREATEST(j.created_at, s.started_at, s.changed_at) AS updated_at,
    j.expires_at,
    j.schedule,
    j.tick
   FROM ((queue._job_state s
     LEFT JOIN queue.job j ON ((j.id = s.id)))
     LEFT JOIN queue.job_detail d ON ((d.id = s.id)));


CREATE TABLE queue.queue_migration (
    version integer NOT NULL,
    oldest_library integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE queue.recheck (
    seq bigint DEFAULT nextval('queue.claim_seq'::regclass) NOT NULL,
    job_id bigint,
    signal text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_truncate=off);


CREATE TABLE queue.retention (
    queue text NOT NULL COLLATE pg_catalog."C",
    keep interval NOT NULL,
    changed_at timestamp with time zone NOT NULL
);


CREATE TABLE queue.routine_revision (
    revision integer NOT NULL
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
    lease_id bigint,
    last_job_id bigint
);


CREATE TABLE queue.sent_signal (
    sent_at timestamp with time zone NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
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


CREATE TABLE queue.subscription (
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    options jsonb NOT NULL,
    created_at timestamp with time zone NOT NULL
);


CREATE TABLE queue.tally (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    writer bigint NOT NULL,
    completed bigint NOT NULL,
    errored bigint NOT NULL,
    pull_kinds text[],
    kind text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    cancelled bigint DEFAULT 0 NOT NULL,
    waited bigint[],
    ran bigint[]
);


INSERT INTO public.receipt VALUES ('1153:83a8d3107422f6f5');


INSERT INTO queue.alert VALUES (true, '{"kind": "task", "queue": "alerts", "priority": 0, "max_attempts": 25}', '{"N":1}');


INSERT INTO queue.blocked VALUES (20, '2027-01-02 06:19:50.935049+00', '2027-01-02 06:19:51.081024+00', '2027-01-02 06:19:51.098425+00', NULL, '2028-01-02 06:19:51.08629+00', 0, 'time', NULL, 'default', NULL);
INSERT INTO queue.blocked VALUES (21, '2027-01-02 06:19:50.935269+00', '2027-01-02 06:19:51.09234+00', '2027-01-02 06:19:51.103658+00', NULL, '2028-01-02 06:19:51.101757+00', 0, 'signal', 'shipped', 'default', NULL);
INSERT INTO queue.blocked VALUES (22, '2027-01-02 06:19:50.935454+00', '2027-01-02 06:19:51.10402+00', '2027-01-02 06:19:51.110203+00', NULL, '2028-01-02 06:19:51.10523+00', 0, 'signal', 'paid', 'default', NULL);
INSERT INTO queue.blocked VALUES (23, '2027-01-02 06:19:50.935665+00', '2027-01-02 06:19:51.130057+00', '2027-01-02 06:19:51.163784+00', NULL, NULL, 0, 'jobs', NULL, 'default', NULL);
INSERT INTO queue.blocked VALUES (642, '2027-01-02 06:19:51.449879+00', NULL, '2027-01-02 06:19:51.449879+00', '2036-12-30 06:19:51.449879+00', NULL, 0, 'jobs', NULL, 'default', 'b');
INSERT INTO queue.blocked VALUES (644, '2027-01-02 06:19:51.456797+00', NULL, '2027-01-02 06:19:51.456797+00', NULL, NULL, 0, 'jobs', NULL, 'default', NULL);
INSERT INTO queue.blocked VALUES (645, '2027-01-02 06:19:51.45838+00', NULL, '2027-01-02 06:19:51.45838+00', NULL, NULL, 0, 'jobs', NULL, 'default', NULL);
INSERT INTO queue.blocked VALUES (652, '2027-01-02 06:19:51.572054+00', NULL, NULL, NULL, NULL, 0, 'key', NULL, 'busy', NULL);


INSERT INTO queue.connection_shortage VALUES (4801360234282831871, '2027-01-02 06:19:55.492282+00', 1, '{task}');


INSERT INTO queue.dependency VALUES (11, 9, 1, false, 'completed');
INSERT INTO queue.dependency VALUES (23, 626, 0, true, 'unfinished');
INSERT INTO queue.dependency VALUES (23, 626, 1, true, 'unfinished');
INSERT INTO queue.dependency VALUES (641, 640, 1, false, 'cancelled');
INSERT INTO queue.dependency VALUES (642, 9, 1, false, 'completed');
INSERT INTO queue.dependency VALUES (642, 631, 1, false, 'unfinished');
INSERT INTO queue.dependency VALUES (642, 643, 1, false, 'unfinished');
INSERT INTO queue.dependency VALUES (644, 12, 1, false, 'failed');
INSERT INTO queue.dependency VALUES (645, 9, 1, true, 'completed');
INSERT INTO queue.dependency VALUES (645, 12, 1, true, 'failed');
INSERT INTO queue.dependency VALUES (645, 635, 1, true, 'unfinished');
INSERT INTO queue.dependency VALUES (645, 640, 1, true, 'cancelled');


INSERT INTO queue.dependency_count VALUES (11, 3, NULL, 1, 1, 1, 0, 0, 0, false, true);
INSERT INTO queue.dependency_count VALUES (23, 2, NULL, 1, 1, 0, 0, 0, 1, true, false);
INSERT INTO queue.dependency_count VALUES (641, 3, 640, 1, 1, 0, 0, 1, 1, false, false);
INSERT INTO queue.dependency_count VALUES (642, 3, NULL, 1, 3, 1, 0, 0, 2, false, false);
INSERT INTO queue.dependency_count VALUES (644, 2, NULL, 1, 1, 0, 1, 0, 1, false, false);
INSERT INTO queue.dependency_count VALUES (645, 2, NULL, 1, 4, 1, 1, 1, 1, true, false);


INSERT INTO queue.done VALUES (1, '2026-12-30 06:19:50.829245+00', '2026-12-30 06:19:50.854759+00', '2026-12-30 06:19:50.863046+00', 1, false, 'batches', NULL);
INSERT INTO queue.done VALUES (2, '2026-12-30 06:19:50.831448+00', '2026-12-30 06:19:50.854759+00', '2026-12-30 06:19:50.863046+00', 1, false, 'batches', NULL);
INSERT INTO queue.done VALUES (16, '2027-01-02 06:19:50.924344+00', NULL, '2027-01-02 06:19:50.928897+00', 0, true, 'default', NULL);
INSERT INTO queue.done VALUES (7, '2027-01-02 06:19:50.902665+00', '2027-01-02 06:19:51.001133+00', '2027-01-02 06:19:51.024176+00', 1, false, 'default', '"result"');
INSERT INTO queue.done VALUES (8, '2027-01-02 06:19:50.902665+00', '2027-01-02 06:19:51.017607+00', '2027-01-02 06:19:51.031855+00', 1, false, 'default', '"result"');
INSERT INTO queue.done VALUES (5, '2026-12-30 06:19:50.884491+00', NULL, '2027-01-02 06:19:51.039921+00', 0, true, 'default', NULL);
INSERT INTO queue.done VALUES (9, '2027-01-02 06:19:50.905943+00', '2027-01-02 06:19:51.046183+00', '2027-01-02 06:19:51.055224+00', 1, false, 'rated', '"result"');
INSERT INTO queue.done VALUES (17, '2027-01-02 06:19:50.933988+00', '2027-01-02 06:19:51.051069+00', '2027-01-02 06:19:51.090119+00', 1, false, 'default', '"result"');
INSERT INTO queue.done VALUES (11, '2027-01-02 06:19:51.067817+00', '2027-01-02 06:19:51.167641+00', '2027-01-02 06:19:51.175185+00', 1, false, 'default', '"result"');
INSERT INTO queue.done VALUES (625, '2027-01-02 06:19:51.08475+00', '2027-01-02 06:19:51.177826+00', '2027-01-02 06:19:51.179051+00', 1, false, 'default', '"result"');
INSERT INTO queue.done VALUES (6, '2026-12-30 06:19:50.88518+00', '2027-01-02 06:19:51.276359+00', '2027-01-02 06:19:51.300711+00', 2, false, 'sql', '"result"');
INSERT INTO queue.done VALUES (627, '2027-01-02 06:19:51.402522+00', '2027-01-02 06:19:51.408703+00', '2027-01-02 06:19:51.41316+00', 1, false, 'sql', '"from SQL"');
INSERT INTO queue.done VALUES (640, '2027-01-02 06:19:51.434821+00', NULL, '2027-01-02 06:19:51.441001+00', 0, true, 'default', NULL);
INSERT INTO queue.done VALUES (641, '2027-01-02 06:19:51.435842+00', NULL, '2027-01-02 06:19:51.447643+00', 0, true, 'default', NULL);
INSERT INTO queue.done VALUES (14, '2028-01-02 06:19:50.923169+00', NULL, '2027-01-02 06:19:52.759371+00', 0, true, 'ordered', NULL);


INSERT INTO queue.done_log VALUES ('2026-12-30 06:19:50.863046+00', 'batches', '{1,2}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:50.928897+00', 'default', '{16}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.024176+00', 'default', '{7}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.031855+00', 'default', '{8}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.039921+00', 'default', '{5}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.055224+00', 'rated', '{9}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.090119+00', 'default', '{17}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.175185+00', 'default', '{11}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.175185+00', 'rated', '{9}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.179051+00', 'default', '{625}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.300711+00', 'sql', '{6}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.379141+00', 'ordered', '{24,25,26,27,28,29,30,31,32,33,34,35,36,37,38,39,40,41,42,43,44,45,46,47,48,49,50,51,52,53,54,55,56,57,58,59,60,61,62,63,64,65,66,67,68,69,70,71,72,73,74,75,76,77,78,79,80,81,82,83,84,85,86,87,88,89,90,91,92,93,94,95,96,97,98,99,100,101,102,103,104,105,106,107,108,109,110,111,112,113,114,115,116,117,118,119,120,121,122,123,124,125,126,127,128,129,130,131,132,133,134,135,136,137,138,139,140,141,142,143,144,145,146,147,148,149,150,151,152,153,154,155,156,157,158,159,160,161,162,163,164,165,166,167,168,169,170,171,172,173,174,175,176,177,178,179,180,181,182,183,184,185,186,187,188,189,190,191,192,193,194,195,196,197,198,199,200,201,202,203,204,205,206,207,208,209,210,211,212,213,214,215,216,217,218,219,220,221,222,223}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.379141+00', 'ordered', '{224,225,226,227,228,229,230,231,232,233,234,235,236,237,238,239,240,241,242,243,244,245,246,247,248,249,250,251,252,253,254,255,256,257,258,259,260,261,262,263,264,265,266,267,268,269,270,271,272,273,274,275,276,277,278,279,280,281,282,283,284,285,286,287,288,289,290,291,292,293,294,295,296,297,298,299,300,301,302,303,304,305,306,307,308,309,310,311,312,313,314,315,316,317,318,319,320,321,322,323,324,325,326,327,328,329,330,331,332,333,334,335,336,337,338,339,340,341,342,343,344,345,346,347,348,349,350,351,352,353,354,355,356,357,358,359,360,361,362,363,364,365,366,367,368,369,370,371,372,373,374,375,376,377,378,379,380,381,382,383,384,385,386,387,388,389,390,391,392,393,394,395,396,397,398,399,400,401,402,403,404,405,406,407,408,409,410,411,412,413,414,415,416,417,418,419,420,421,422,423}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.379141+00', 'ordered', '{424,425,426,427,428,429,430,431,432,433,434,435,436,437,438,439,440,441,442,443,444,445,446,447,448,449,450,451,452,453,454,455,456,457,458,459,460,461,462,463,464,465,466,467,468,469,470,471,472,473,474,475,476,477,478,479,480,481,482,483,484,485,486,487,488,489,490,491,492,493,494,495,496,497,498,499,500,501,502,503,504,505,506,507,508,509,510,511,512,513,514,515,516,517,518,519,520,521,522,523,524,525,526,527,528,529,530,531,532,533,534,535,536,537,538,539,540,541,542,543,544,545,546,547,548,549,550,551,552,553,554,555,556,557,558,559,560,561,562,563,564,565,566,567,568,569,570,571,572,573,574,575,576,577,578,579,580,581,582,583,584,585,586,587,588,589,590,591,592,593,594,595,596,597,598,599,600,601,602,603,604,605,606,607,608,609,610,611,612,613,614,615,616,617,618,619,620,621,622,623}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.41316+00', 'sql', '{627}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.441001+00', 'default', '{640}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.447643+00', 'default', '{641}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:51.447643+00', 'default', '{640}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:52.513632+00', 'sql', '{653,654,655,656,657,658,659,660,661,662,663,664,665,666,667,668,669,670,671,672,673,674,675,676,677,678,679,680,681,682,683,684,685,686,687,688,689,690,691,692,693,694,695,696,697,698,699,700,701,702,703,704,705,706,707,708,709,710,711,712,713,714,715,716,717,718,719,720,721,722,723,724,725,726,727,728,729,730,731,732,733,734,735,736,737,738,739,740,741,742,743,744,745,746,747,748,749,750,751,752,753,754,755,756,757,758,759,760,761,762,763,764,765,766,767,768,769,770,771,772,773,774,775,776,777,778,779,780,781,782,783,784,785,786,787,788,789,790,791,792,793,794,795,796,797,798,799,800,801,802,803,804,805,806,807,808,809,810,811,812,813,814,815,816,817,818,819,820,821,822,823,824,825,826,827,828,829,830,831,832,833,834,835,836,837,838,839,840,841,842,843,844,845,846,847,848,849,850,851,852}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:52.513632+00', 'sql', '{853,854,855,856,857,858,859,860,861,862,863,864,865,866,867,868,869,870,871,872,873,874,875,876,877,878,879,880,881,882,883,884,885,886,887,888,889,890,891,892,893,894,895,896,897,898,899,900,901,902,903,904,905,906,907,908,909,910,911,912,913,914,915,916,917,918,919,920,921,922,923,924,925,926,927,928,929,930,931,932,933,934,935,936,937,938,939,940,941,942,943,944,945,946,947,948,949,950,951,952,953,954,955,956,957,958,959,960,961,962,963,964,965,966,967,968,969,970,971,972,973,974,975,976,977,978,979,980,981,982,983,984,985,986,987,988,989,990,991,992,993,994,995,996,997,998,999,1000,1001,1002,1003,1004,1005,1006,1007,1008,1009,1010,1011,1012,1013,1014,1015,1016,1017,1018,1019,1020,1021,1022,1023,1024,1025,1026,1027,1028,1029,1030,1031,1032,1033,1034,1035,1036,1037,1038,1039,1040,1041,1042,1043,1044,1045,1046,1047,1048,1049,1050,1051,1052}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:52.513632+00', 'sql', '{1053,1054,1055,1056,1057,1058,1059,1060,1061,1062,1063,1064,1065,1066,1067,1068,1069,1070,1071,1072,1073,1074,1075,1076,1077,1078,1079,1080,1081,1082,1083,1084,1085,1086,1087,1088,1089,1090,1091,1092,1093,1094,1095,1096,1097,1098,1099,1100,1101,1102,1103,1104,1105,1106,1107,1108,1109,1110,1111,1112,1113,1114,1115,1116,1117,1118,1119,1120,1121,1122,1123,1124,1125,1126,1127,1128,1129,1130,1131,1132,1133,1134,1135,1136,1137,1138,1139,1140,1141,1142,1143,1144,1145,1146,1147,1148,1149,1150,1151,1152}');
INSERT INTO queue.done_log VALUES ('2027-01-02 06:19:52.759371+00', 'ordered', '{14}');


INSERT INTO queue.failed VALUES (12, '2027-01-02 06:19:50.921045+00', '2027-01-02 06:19:51.021144+00', '2027-01-02 06:19:51.07297+00', 1, 'ordered', 'a');


INSERT INTO queue.follow_up VALUES (12, '{"kind": "chore", "queue": "default", "priority": 0, "max_attempts": 25}', '{"Name":"follow-up"}');
INSERT INTO queue.follow_up VALUES (637, '{"kind": "chore", "queue": "default", "priority": 1, "max_attempts": 25}', '{"Name":"doomed''s follow-up"}');


INSERT INTO queue.group_cursor VALUES ('2027-01-02 06:19:53.645393+00', '2027-01-02 06:19:52.526193+00', 1152, 0, 0, 'sql', 'a');


INSERT INTO queue.group_setting VALUES ('ordered', 'b', 1, 1, '8760:00:00', 2);


INSERT INTO queue.job VALUES (1, '2026-12-30 06:19:50.829245+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"pulled 1"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (2, '2026-12-30 06:19:50.831448+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"pulled 2"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (3, '2026-12-30 06:19:50.869198+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"halved 1"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (4, '2026-12-30 06:19:50.86978+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"halved 2"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (5, '2026-12-30 06:19:50.884491+00', '2026-12-30 07:19:50.884491+00', NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"expired earlier"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (6, '2026-12-30 06:19:50.88518+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', NULL, '{"Name":"crashed"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (7, '2027-01-02 06:19:50.902665+00', NULL, '2027-01-04 01:30:00+00', 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"tick"}', NULL, 'nightly', NULL);
INSERT INTO queue.job VALUES (8, '2027-01-02 06:19:50.902665+00', NULL, '2027-01-05 01:30:00+00', 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"tick"}', NULL, 'nightly', NULL);
INSERT INTO queue.job VALUES (9, '2027-01-02 06:19:50.905943+00', NULL, NULL, 25, 0, false, NULL, 'rated', 'chore', 'a', '{"Name":"completed"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (10, '2027-01-02 06:19:50.907205+00', NULL, NULL, 25, 0, false, NULL, 'rated', 'chore', 'a', '{"Name":"over its rate"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (11, '2027-01-02 06:19:50.908455+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"released"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (12, '2027-01-02 06:19:50.921045+00', NULL, NULL, 1, 0, false, NULL, 'ordered', 'chore', 'a', '{"Name":"failed"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (13, '2027-01-02 06:19:50.922413+00', NULL, NULL, 25, 0, false, NULL, 'ordered', 'chore', 'a', '{"Name":"held"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (14, '2027-01-02 06:19:50.923169+00', NULL, NULL, 25, 0, false, NULL, 'ordered', 'chore', 'c', '{"Name":"head of the line"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (15, '2027-01-02 06:19:50.92383+00', NULL, NULL, 25, 0, false, NULL, 'ordered', 'chore', 'c', '{"Name":"next in line"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (17, '2027-01-02 06:19:50.933988+00', NULL, NULL, 25, 0, true, NULL, 'default', 'chore', NULL, '{"Name":"superseding"}', NULL, NULL, '\x7825290974cb925c886a45b11d835e44feee1dcefba94be6265fec403e7e5d77');
INSERT INTO queue.job VALUES (18, '2027-01-02 06:19:50.934511+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"retrying"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (19, '2027-01-02 06:19:50.934825+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"snoozed"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (20, '2027-01-02 06:19:50.935049+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"sleeping"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (21, '2027-01-02 06:19:50.935269+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"awaiting"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (22, '2027-01-02 06:19:50.935454+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"signalled"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (23, '2027-01-02 06:19:50.935665+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"joining"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (16, '2027-01-02 06:19:50.924344+00', NULL, NULL, 25, 0, true, true, 'default', 'chore', NULL, '{"Name":"superseded"}', NULL, NULL, '\x7825290974cb925c886a45b11d835e44feee1dcefba94be6265fec403e7e5d77');
INSERT INTO queue.job VALUES (624, '2027-01-02 06:19:51.081607+00', NULL, NULL, 25, 0, false, NULL, 'alerts', 'task', NULL, '{"N":1}', '{"queue.alert_for": "12"}', NULL, NULL);
INSERT INTO queue.job VALUES (625, '2027-01-02 06:19:51.08475+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"follow-up"}', '{"queue.follow_up_for": "12"}', NULL, NULL);
INSERT INTO queue.job VALUES (626, '2027-01-02 06:19:51.149873+00', NULL, NULL, 25, 0, false, NULL, 'paused', 'chore', NULL, '{"Name":"child"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (627, '2027-01-02 06:19:51.402522+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', NULL, '{"Name":"completed in SQL"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (628, '2027-01-02 06:19:51.415069+00', NULL, NULL, 7, 3, false, NULL, 'default', 'chore', NULL, '{"Name":"ready"}', '{"tenant": "acme"}', NULL, NULL);
INSERT INTO queue.job VALUES (629, '2027-01-02 06:19:51.416579+00', NULL, NULL, 25, 2, false, NULL, 'audit', 'chore/audit', NULL, '{"Name":"published"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (630, '2027-01-02 06:19:51.418481+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name": "from SQL"}', NULL, NULL, '\x4f52d3b57e9313baede0696cef3c67b33c746fc575819360565fdb1f488fba62');
INSERT INTO queue.job VALUES (631, '2027-01-02 06:19:51.419107+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', 'b', '{"Name":"scheduled"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (632, '2027-01-02 06:19:51.419487+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"unique"}', NULL, NULL, '\x6e3bda3b6344b5b065e6d4638e6d610a749dee601130aae310e1d5fb5ef86dbb');
INSERT INTO queue.job VALUES (633, '2027-01-02 06:19:51.419862+00', NULL, NULL, 25, 0, true, NULL, 'default', 'chore', NULL, '{"Name":"debounced"}', NULL, NULL, '\x4092fbbc2b9c2a35f4ec92ee6d4d8222c0c1d72d04c1ebe5d724dc6311d8a26b');
INSERT INTO queue.job VALUES (635, '2027-01-02 06:19:51.427047+00', NULL, NULL, 25, 0, false, NULL, 'paused', 'chore', NULL, '{"Name":"paused"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (636, '2027-01-02 06:19:51.427495+00', NULL, NULL, 25, 0, false, NULL, 'ordered', 'chore', 'b', '{"Name":"other group"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (637, '2027-01-02 06:19:51.4283+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"doomed"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (638, '2027-01-02 06:19:51.429602+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"NUL \u0000 😀 <&>"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (639, '2027-01-02 06:19:51.433843+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"large","Padding":"0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (640, '2027-01-02 06:19:51.434821+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"cancelled"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (641, '2027-01-02 06:19:51.435842+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"after a cancelled job"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (642, '2027-01-02 06:19:51.449879+00', '2036-12-30 06:19:51.449879+00', NULL, 25, 0, false, NULL, 'default', 'chore', 'b', '{"Name":"blocked"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (643, '2027-01-02 06:19:51.453804+00', NULL, NULL, 25, 0, false, NULL, 'paused', 'chore', NULL, '{"Name":"before"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (644, '2027-01-02 06:19:51.456797+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"after a failed job"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (645, '2027-01-02 06:19:51.45838+00', NULL, NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"after any end"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (646, '2027-01-02 06:19:51.459857+00', NULL, NULL, 25, 0, true, NULL, 'busy', 'chore', 'a', '{"Name":"running"}', NULL, NULL, '\x9d0a8b527cead6d65eae7147fc3b6c469ae8d5fa036d96b8bc3b53d7728fc35f');
INSERT INTO queue.job VALUES (647, '2027-01-02 06:19:51.460445+00', NULL, NULL, 25, 0, false, NULL, 'busy', 'task', NULL, '{"N":0}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (648, '2027-01-02 06:19:51.460445+00', NULL, NULL, 25, 0, false, NULL, 'busy', 'task', NULL, '{"N":1}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (649, '2027-01-02 06:19:51.498337+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"in a batch 1"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (650, '2027-01-02 06:19:51.499613+00', NULL, NULL, 25, 0, false, NULL, 'batches', 'chore', NULL, '{"Name":"in a batch 2"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (651, '2027-01-02 06:19:51.543056+00', NULL, NULL, 25, 0, false, NULL, 'pulls', 'chore', NULL, '{"Name":"in a pull"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (652, '2027-01-02 06:19:51.572054+00', NULL, NULL, 25, 0, true, NULL, 'busy', 'chore', NULL, '{"Name":"successor"}', NULL, NULL, '\x9d0a8b527cead6d65eae7147fc3b6c469ae8d5fa036d96b8bc3b53d7728fc35f');
INSERT INTO queue.job VALUES (1153, '2027-01-02 06:19:52.526193+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', 'a', '{"Name":"with a receipt"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (1154, '2027-01-02 06:19:52.526814+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', 'a', '{"Name":"with a SQL worker"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (1155, '2027-01-02 06:19:52.527181+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', 'a', '{"Name":"being cancelled"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (1156, '2027-01-02 06:19:52.527385+00', NULL, NULL, 25, 0, false, NULL, 'sql', 'chore', 'a', '{"Name":"after the cursor"}', NULL, NULL, NULL);
INSERT INTO queue.job VALUES (1157, '2027-01-02 06:19:52.757102+00', '2027-01-02 06:19:52.757103+00', NULL, 25, 0, false, NULL, 'default', 'chore', NULL, '{"Name":"expired"}', NULL, NULL, NULL);


INSERT INTO queue.job_detail VALUES (3, 0, 0, 0, 1, '[{"at": "2026-12-30T06:19:50.874488Z", "attempt": 1, "message": "boom"}]', NULL);
INSERT INTO queue.job_detail VALUES (4, 0, 0, 0, 1, '[{"at": "2026-12-30T06:19:50.874488Z", "attempt": 1, "message": "boom"}]', NULL);
INSERT INTO queue.job_detail VALUES (5, 0, 0, 0, NULL, '[{"at": "2027-01-02T06:19:51.039921Z", "attempt": 0, "message": "the job expired before it could run"}]', NULL);
INSERT INTO queue.job_detail VALUES (6, 0, 1, 0, NULL, '[{"at": "2027-01-02T06:19:51.060718Z", "attempt": 1, "message": "the worker did not complete or extend this attempt within its lease"}]', NULL);
INSERT INTO queue.job_detail VALUES (12, 0, 0, 0, NULL, '[{"at": "2027-01-02T06:19:51.072970Z", "stack": "goroutine 44 [running]:\nruntime/debug.Stack()\n\truntime/debug/stack.go:26 +0x5e\ngithub.com/queue/queue/internal/crash.crashed(...)\n\tgithub.com/queue/queue/internal/crash/crash.go:18\ngithub.com/queue/queue/internal/crash.Recovering.func1()\n\tgithub.com/queue/queue/internal/crash/crash.go:80 +0x3d\npanic({0xd7d380?, 0x104b1d0?})\n\truntime/panic.go:860 +0x13a\ngithub.com/queue/queue/internal/upgrade.sample.handle({0x1bd61ce93208?, 0x1bd61cdd2000?, 0x1bd61cf84d80?}, {0x105dd08, 0x1bd61d0170e0}, 0x5ad9b9?)\n\tgithub.com/queue/queue/internal/upgrade/sample_test.go:139 +0x445\ngithub.com/queue/queue.Register[...].func1({{0x11?, 0xdbc8c0?}, 0x1bd61cf1f9e0?}, {0x1bd61cd140d8?, 0x1073b28?, 0x2?})\n\tgithub.com/queue/queue/registry.go:35 +0x31\ngithub.com/queue/queue.(*jobsOf[...]).call(0x0?, {0x105dd08?, 0x1bd61d0170e0?}, {{0x0?, 0x0?}, 0x0?})\n\tgithub.com/queue/queue/registry.go:148 +0x193\ngithub.com/queue/queue.(*call).callUser(0x1bd61ce40420, {0x105dd08, 0x1bd61d0170e0}, {{0x0?, 0x0?}, 0x0?})\n\tgithub.com/queue/queue/worker.go:195 +0xdd\ngithub.com/queue/queue.(*call).callHandler.func2()\n\tgithub.com/queue/queue/worker.go:182 +0x7d\ngithub.com/queue/queue/internal/crash.Recovering(0x4000000000001?)\n\tgithub.com/queue/queue/internal/crash/crash.go:83 +0x51\ngithub.com/queue/queue.(*call).callHandler(0x1bd61ce40420, {0x105dd08, 0x1bd61d0170e0})\n\tgithub.com/queue/queue/worker.go:172 +0x1bb\ngithub.com/queue/queue.(*call).run.func2({0x105dd08, 0x1bd61d0170e0})\n\tgithub.com/queue/queue/worker.go:138 +0x54\ngithub.com/queue/queue.through({0x105dd08?, 0x1bd61d0170e0?}, {0x1bd61ce2b8a8?, 0x1bd61cd83c50?, 0x48d025?}, 0x30?, 0xe9cb20?)\n\tgithub.com/queue/queue/worker.go:147 +0xdd\ngithub.com/queue/queue.through.func1({0x105dd08?, 0x1bd61d0170e0?})\n\tgithub.com/queue/queue/worker.go:149 +0x52\ngithub.com/queue/queue/queuetest.(*panicWatcher).around.func2({0x105dd08?, 0x1bd61d0170e0?}, 0x1bd61cf38000, 0x0?)\n\tgithub.com/queue/queue/queuetest/panics.go:33 +0x2e\ngithub.com/queue/queue.through({0x105dd08, 0x1bd61d0170e0}, {0x1bd61ce2b8a8, 0x1, 0x1}, 0x1bd61cf38000, 0x1bd61cf207f8)\n\tgithub.com/queue/queue/worker.go:149 +0xcf\ngithub.com/queue/queue.through.func1({0x105dd08?, 0x1bd61d0170e0?})\n\tgithub.com/queue/queue/worker.go:149 +0x52\ngithub.com/queue/queue/queuetest.(*panicWatcher).around.func1.1()\n\tgithub.com/queue/queue/queuetest/panics.go:29 +0x1f\ngithub.com/queue/queue/internal/crash.Guard(0x1bd61d017110?, 0x1bd61cd83da8?)\n\tgithub.com/queue/queue/internal/crash/crash.go:72 +0x65\ngithub.com/queue/queue/queuetest.(*panicWatcher).around.func1({0x105dd08?, 0x1bd61d0170e0?}, 0xe66b20?, 0x1892301?)\n\tgithub.com/queue/queue/queuetest/panics.go:29 +0x6c\ngithub.com/queue/queue.through({0x105dd08, 0x1bd61d0170e0}, {0x1bd61ce2b8a0, 0x2, 0x2}, 0x1bd61cf38000, 0x1bd61cf207f8)\n\tgithub.com/queue/queue/worker.go:149 +0xcf\ngithub.com/queue/queue.(*call).run(0x1bd61ce40420)\n\tgithub.com/queue/queue/worker.go:135 +0x2d7\ngithub.com/queue/queue/internal/crash.Guard(0x0?, 0x1bd61cd71fd0?)\n\tgithub.com/queue/queue/internal/crash/crash.go:72 +0x65\ngithub.com/queue/queue.(*worker).work(0x1bd61d032580, 0x1bd61d05a1a0)\n\tgithub.com/queue/queue/worker.go:106 +0x1ae\ngithub.com/queue/queue/internal/engine.(*runner).ensureGoroutine.func1()\n\tgithub.com/queue/queue/internal/engine/runner.go:32 +0x34\ncreated by github.com/queue/queue/internal/engine.(*runner).ensureGoroutine in goroutine 58\n\tgithub.com/queue/queue/internal/engine/runner.go:30 +0x65\n", "attempt": 1, "message": "panic: kaboom"}]', NULL);
INSERT INTO queue.job_detail VALUES (18, 0, 0, 0, NULL, '[{"at": "2027-01-02T06:19:51.090119Z", "attempt": 1, "message": "boom"}]', '"checkpoint"');
INSERT INTO queue.job_detail VALUES (19, 1, 0, 0, NULL, NULL, NULL);
INSERT INTO queue.job_detail VALUES (641, 0, 0, 0, NULL, '[{"at": "2027-01-02T06:19:51.447643Z", "attempt": 0, "message": "job 640, which it depends on, was cancelled, deleted or expired"}]', NULL);


INSERT INTO queue.job_key VALUES (9, NULL, '2028-01-02 06:19:50.905943+00', '\xcebbffdf8ceaf9fe80380a0937359d893f407d4c1ae51b8ad5ebfc21c7fa5fe1');
INSERT INTO queue.job_key VALUES (630, NULL, NULL, '\x4f52d3b57e9313baede0696cef3c67b33c746fc575819360565fdb1f488fba62');
INSERT INTO queue.job_key VALUES (632, NULL, NULL, '\x6e3bda3b6344b5b065e6d4638e6d610a749dee601130aae310e1d5fb5ef86dbb');
INSERT INTO queue.job_key VALUES (633, NULL, NULL, '\x4092fbbc2b9c2a35f4ec92ee6d4d8222c0c1d72d04c1ebe5d724dc6311d8a26b');
INSERT INTO queue.job_key VALUES (646, 652, NULL, '\x9d0a8b527cead6d65eae7147fc3b6c469ae8d5fa036d96b8bc3b53d7728fc35f');


INSERT INTO queue.job_tag VALUES (642, 'user:7');
INSERT INTO queue.job_tag VALUES (642, 'import');


INSERT INTO queue.lease VALUES (4801360234282831871, 2, '2027-01-02 06:19:51.481797+00', '2027-01-02 06:29:52.491712+00', '00:10:00', NULL, false, '876000:00:00', false, 'worker:1', '{"busy": 5}', '{chore,task}', 0, '{}');
INSERT INTO queue.lease VALUES (6671072852596156371, 1, '2027-01-02 06:19:51.530154+00', '2027-01-02 06:29:52.54376+00', '00:10:00', NULL, false, '876000:00:00', false, 'worker:1', '{"batches": 5}', '{chore}', 0, '{"chore": {"size": 2, "linger": 60000000000}}');
INSERT INTO queue.lease VALUES (955400732161547987, 0, '2027-01-02 06:19:51.544268+00', '2027-01-02 06:29:52.561343+00', '00:10:00', NULL, false, '00:00:00', true, 'worker:1', '{"pulls": 1}', '{chore}', 0, '{}');


INSERT INTO queue.queue_migration VALUES (1, 1, '2027-01-02 06:19:50.495588+00');
INSERT INTO queue.queue_migration VALUES (2, 2, '2027-01-02 06:19:50.495588+00');


INSERT INTO queue.queue_setting VALUES ('rated', false, NULL, NULL, 1, '8760:00:00', 1, '8760:00:00', false, 2, false, false, DEFAULT);
INSERT INTO queue.queue_setting VALUES ('ordered', false, 5, 2, NULL, NULL, NULL, NULL, true, 3, false, true, DEFAULT);
INSERT INTO queue.queue_setting VALUES ('busy', false, 10, NULL, NULL, NULL, NULL, NULL, false, 2, false, false, DEFAULT);
INSERT INTO queue.queue_setting VALUES ('paused', true, NULL, NULL, NULL, NULL, NULL, NULL, false, 1, false, false, DEFAULT);


INSERT INTO queue.recheck VALUES (30, NULL, 'paid');
INSERT INTO queue.recheck VALUES (31, 14, NULL);


INSERT INTO queue.retention VALUES ('batches', '876000:00:00', '2026-12-30 06:19:50.859754+00');
INSERT INTO queue.retention VALUES ('default', '876000:00:00', '2027-01-02 06:19:50.999342+00');
INSERT INTO queue.retention VALUES ('rated', '876000:00:00', '2027-01-02 06:19:50.999373+00');
INSERT INTO queue.retention VALUES ('ordered', '876000:00:00', '2027-01-02 06:19:50.999399+00');
INSERT INTO queue.retention VALUES ('alerts', '876000:00:00', '2027-01-02 06:19:51.273145+00');
INSERT INTO queue.retention VALUES ('paused', '876000:00:00', '2027-01-02 06:19:51.273177+00');
INSERT INTO queue.retention VALUES ('sql', '876000:00:00', '2027-01-02 06:19:51.273204+00');
INSERT INTO queue.retention VALUES ('busy', '876000:00:00', '2027-01-02 06:19:51.488398+00');


INSERT INTO queue.routine_revision VALUES (1);


INSERT INTO queue.running VALUES (646, '2027-01-02 06:19:51.459857+00', '2027-01-02 06:19:51.510451+00', 4801360234282831871, 5249960928918785552, NULL, 27, NULL, 1, true, false, false, 'busy', 'a');
INSERT INTO queue.running VALUES (647, '2027-01-02 06:19:51.460445+00', '2027-01-02 06:19:51.510451+00', 4801360234282831871, 5249960928918785552, NULL, 27, NULL, 1, false, false, false, 'busy', NULL);
INSERT INTO queue.running VALUES (651, '2027-01-02 06:19:51.543056+00', '2027-01-02 06:19:51.545932+00', 955400732161547987, 1876449624458681037, NULL, NULL, NULL, 1, false, false, false, 'pulls', NULL);
INSERT INTO queue.running VALUES (649, '2027-01-02 06:19:51.498337+00', '2027-01-02 06:19:51.5411+00', 6671072852596156371, 6982190058449569576, NULL, NULL, NULL, 1, false, true, false, 'batches', NULL);
INSERT INTO queue.running VALUES (650, '2027-01-02 06:19:51.499613+00', '2027-01-02 06:19:51.5411+00', 6671072852596156371, 6982190058449569576, NULL, NULL, NULL, 1, false, true, false, 'batches', NULL);
INSERT INTO queue.running VALUES (1153, '2027-01-02 06:19:52.526193+00', '2027-01-02 06:19:52.635393+00', 0, -8959679391032215819, NULL, NULL, '2027-02-01 06:19:52.632261+00', 1, false, false, false, 'sql', 'a');
INSERT INTO queue.running VALUES (1154, '2027-01-02 06:19:52.526814+00', '2027-01-02 06:19:52.748705+00', 0, -8743341812496396589, NULL, NULL, '2027-01-02 06:29:52.748333+00', 1, false, false, false, 'sql', 'a');
INSERT INTO queue.running VALUES (1155, '2027-01-02 06:19:52.527181+00', '2027-01-02 06:19:52.748705+00', 0, -8743341812496396589, '2027-01-02 06:19:52.756599+00', NULL, '2027-01-02 06:29:52.748333+00', 1, false, false, true, 'sql', 'a');


INSERT INTO queue.schedule VALUES ('nightly', '30 2 * * *', 'Europe/Berlin', 2, '{"kind": "chore", "queue": "default", "priority": 0, "max_attempts": 25}', '{"Name":"tick"}', '2027-01-03 01:30:00+00', '2027-01-05 01:30:00+00', 1, NULL, 8);
INSERT INTO queue.schedule VALUES ('declared', '@yearly', 'UTC', 1, '{"kind": "chore", "queue": "default", "priority": 0, "max_attempts": 25}', '{"Name":"declared tick"}', '2028-01-01 00:00:00+00', NULL, 1, 4801360234282831871, NULL);


INSERT INTO queue.sent_signal VALUES ('2027-01-02 06:19:50.948559+00', 'approved', '"by Ada"');
INSERT INTO queue.sent_signal VALUES ('2027-01-02 06:19:52.758498+00', 'paid', '"by card"');


INSERT INTO queue.sql_worker VALUES ('sql', 'postgres', -910123935100097783, '{chore}', '2027-01-02 06:19:51.408264+00');


INSERT INTO queue.stalled_line VALUES ('ordered', 'c');


INSERT INTO queue.start_log VALUES ('2027-01-02 06:19:51.046183+00', '2028-01-02 06:19:51.046183+00', 1, 1, 'rated', '');
INSERT INTO queue.start_log VALUES ('2027-01-02 06:19:51.046183+00', '2028-01-02 06:19:51.046183+00', 1, 1, 'rated', 'a');


INSERT INTO queue.step VALUES (20, '2027-01-02 06:19:51.082988+00', '2027-01-02 06:19:51.083006+00', 'charge', '"ch_1"', NULL, NULL, NULL, NULL);
INSERT INTO queue.step VALUES (20, '2027-01-02 06:19:51.08629+00', NULL, 'nap', NULL, 'time', NULL, '2028-01-02 06:19:51.08629+00', NULL);
INSERT INTO queue.step VALUES (21, '2027-01-02 06:19:51.094392+00', '2027-01-02 06:19:51.094392+00', 'signal:approved', '{"value" : "\"by Ada\""}', 'signal', 'approved', '2028-01-02 06:19:51.094392+00', NULL);
INSERT INTO queue.step VALUES (21, '2027-01-02 06:19:51.097664+00', '2027-01-02 06:19:51.097664+00', 'signal:too late', '{}', 'signal', 'too late', '2027-01-02 06:19:51.097664+00', NULL);
INSERT INTO queue.step VALUES (21, '2027-01-02 06:19:51.101757+00', NULL, 'signal:shipped', NULL, 'signal', 'shipped', '2028-01-02 06:19:51.101757+00', NULL);
INSERT INTO queue.step VALUES (22, '2027-01-02 06:19:51.10523+00', NULL, 'signal:paid', NULL, 'signal', 'paid', '2028-01-02 06:19:51.10523+00', NULL);
INSERT INTO queue.step VALUES (23, '2027-01-02 06:19:51.142818+00', '2027-01-02 06:19:51.153616+00', 'fork', '626', NULL, NULL, NULL, NULL);
INSERT INTO queue.step VALUES (23, '2027-01-02 06:19:51.15657+00', NULL, 'join', NULL, 'jobs', NULL, NULL, '{626}');
INSERT INTO queue.step VALUES (646, '2027-01-02 06:19:51.551435+00', '2027-01-02 06:19:51.551448+00', 'charge', '"ch_1"', NULL, NULL, NULL, NULL);


INSERT INTO queue.subscription VALUES ('chore', 'audit', '{"queue": "audit", "priority": 2}', '2026-12-30 06:19:50.827817+00');


INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'batches', 25727, 2, 2, '{chore}', 'chore', 0, '{0,2,0,0,0,2,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}', '{2,0,0,2,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');
INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'default', 25730, 5, 1, NULL, 'chore', 0, '{0,0,0,0,0,0,0,5,6,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}', '{6,1,0,2,1,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');
INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'ordered', 25730, 0, 1, NULL, 'chore', 0, '{0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}', '{1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');
INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'rated', 25730, 1, 0, NULL, 'chore', 0, '{0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}', '{1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');
INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'sql', 25734, 1, 0, NULL, 'chore', 0, '{0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0}', '{1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');
INSERT INTO queue.tally VALUES ('2027-01-02 06:19:00+00', 'sql', 25727, 1, 0, NULL, 'chore', 0, '{0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}', '{0,0,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}');


INSERT INTO queue.turn VALUES ('rated', -910123935100097783, 3, '2027-01-02 06:19:51.046183+00', '[-4:4]={"","","","",a,"","","",""}', NULL, NULL, NULL, NULL);
INSERT INTO queue.turn VALUES ('ordered', -910123935100097783, 25, '2027-01-02 06:19:51.32677+00', '[-4:4]={"","","","",a,"","","",""}', NULL, 3, NULL, '[0:0]={0}');
INSERT INTO queue.turn VALUES ('busy', 7927500809409925247, 27, '2027-01-02 06:19:51.510451+00', '[-4:4]={"","","","","","","","",""}', NULL, 2, NULL, NULL);
INSERT INTO queue.turn VALUES ('sql', 0, 28, '2027-01-02 06:19:52.635393+00', '[-4:4]={"","","","",a,"","","",""}', NULL, NULL, NULL, NULL);


INSERT INTO queue.waiting VALUES (3, '2027-12-30 06:19:50.874488+00', '2026-12-30 06:19:50.871014+00', '2026-12-30 06:19:50.874488+00', NULL, NULL, 1, 0, 104, 0, false, 1, 'batches', 'chore', NULL);
INSERT INTO queue.waiting VALUES (4, '2027-12-30 06:19:50.874488+00', '2026-12-30 06:19:50.871014+00', '2026-12-30 06:19:50.874488+00', NULL, NULL, 1, 0, 104, 0, false, 1, 'batches', 'chore', NULL);
INSERT INTO queue.waiting VALUES (10, '2027-01-02 06:19:50.907205+00', NULL, NULL, NULL, NULL, 0, 0, 24, 0, false, NULL, 'rated', 'chore', 'a');
INSERT INTO queue.waiting VALUES (13, '2027-01-02 06:19:50.922413+00', NULL, NULL, NULL, NULL, 0, 0, 15, 0, false, NULL, 'ordered', 'chore', 'a');
INSERT INTO queue.waiting VALUES (15, '2027-01-02 06:19:50.92383+00', NULL, NULL, NULL, 'infinity', 0, 0, 23, 0, false, NULL, 'ordered', 'chore', 'c');
INSERT INTO queue.waiting VALUES (624, '2027-01-02 06:19:51.081607+00', NULL, NULL, NULL, NULL, 0, 0, 37, 0, false, NULL, 'alerts', 'task', NULL);
INSERT INTO queue.waiting VALUES (18, '2028-01-02 06:19:51.090119+00', '2027-01-02 06:19:51.067866+00', '2027-01-02 06:19:51.090119+00', NULL, NULL, 1, 0, 116, 0, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (19, '2028-01-02 06:19:51.090119+00', '2027-01-02 06:19:51.079689+00', '2027-01-02 06:19:51.090119+00', NULL, NULL, 0, 0, 18, 0, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (626, '2027-01-02 06:19:51.149873+00', NULL, NULL, NULL, NULL, 0, 0, 16, 0, false, NULL, 'paused', 'chore', NULL);
INSERT INTO queue.waiting VALUES (628, '2027-01-02 06:19:51.415069+00', NULL, NULL, NULL, NULL, 0, 0, 42, 3, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (629, '2027-01-02 06:19:51.416579+00', NULL, NULL, NULL, NULL, 0, 0, 20, 2, false, NULL, 'audit', 'chore/audit', NULL);
INSERT INTO queue.waiting VALUES (630, '2027-01-02 06:19:51.417498+00', NULL, NULL, NULL, NULL, 0, 0, 20, 0, true, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (631, '2028-01-02 06:19:51.419107+00', NULL, NULL, NULL, '2028-01-02 06:19:51.419107+00', 0, 0, 20, 0, false, NULL, 'default', 'chore', 'b');
INSERT INTO queue.waiting VALUES (632, '2027-01-02 06:19:51.419487+00', NULL, NULL, NULL, NULL, 0, 0, 17, 0, true, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (633, '2028-01-02 06:19:51.419862+00', NULL, '2027-01-02 06:19:51.420918+00', NULL, NULL, 0, 1, 20, 0, true, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (635, '2027-01-02 06:19:51.427047+00', NULL, NULL, NULL, NULL, 0, 0, 17, 0, false, NULL, 'paused', 'chore', NULL);
INSERT INTO queue.waiting VALUES (636, '2027-01-02 06:19:51.427495+00', NULL, NULL, NULL, NULL, 0, 0, 22, 0, false, NULL, 'ordered', 'chore', 'b');
INSERT INTO queue.waiting VALUES (637, '2027-01-02 06:19:51.4283+00', NULL, '2027-01-02 06:19:51.4283+00', NULL, NULL, 0, 0, 17, 0, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (638, '2027-01-02 06:19:51.429602+00', NULL, NULL, NULL, NULL, 0, 0, 30, 0, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (639, '2027-01-02 06:19:51.433843+00', NULL, NULL, NULL, NULL, 0, 0, 100029, 0, false, NULL, 'default', 'chore', NULL);
INSERT INTO queue.waiting VALUES (643, '2027-01-02 06:19:51.453804+00', NULL, '2027-01-02 06:19:51.453804+00', NULL, NULL, 0, 0, 17, 0, false, NULL, 'paused', 'chore', NULL);
INSERT INTO queue.waiting VALUES (648, '2027-01-02 06:19:51.460445+00', NULL, NULL, NULL, NULL, 0, 0, 7, 0, false, NULL, 'busy', 'task', NULL);
INSERT INTO queue.waiting VALUES (1156, '2027-01-02 06:19:52.527385+00', NULL, NULL, NULL, NULL, 0, 0, 27, 0, false, NULL, 'sql', 'chore', 'a');
INSERT INTO queue.waiting VALUES (1157, '2027-01-02 06:19:52.757102+00', NULL, NULL, '2027-01-02 06:19:52.757103+00', NULL, 0, 0, 18, 0, false, NULL, 'default', 'chore', NULL);


SELECT pg_catalog.setval('queue.claim_seq', 31, true);


SELECT pg_catalog.setval('queue.job_id', 1157, true);


ALTER TABLE ONLY queue.alert
    ADD CONSTRAINT alert_pkey PRIMARY KEY (one);


ALTER TABLE ONLY queue.blocked
    ADD CONSTRAINT blocked_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.connection_shortage
    ADD CONSTRAINT connection_shortage_pkey PRIMARY KEY (lease_id);


ALTER TABLE ONLY queue.dependency_count
    ADD CONSTRAINT dependency_count_pkey PRIMARY KEY (job_id, seq);


ALTER TABLE ONLY queue.dependency
    ADD CONSTRAINT dependency_pkey PRIMARY KEY (job_id, round, depends_on);


ALTER TABLE ONLY queue.done
    ADD CONSTRAINT done_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.failed
    ADD CONSTRAINT failed_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.follow_up
    ADD CONSTRAINT follow_up_pkey PRIMARY KEY (job_id);


ALTER TABLE ONLY queue.group_setting
    ADD CONSTRAINT group_setting_pkey PRIMARY KEY (queue, grp);


ALTER TABLE ONLY queue.job_detail
    ADD CONSTRAINT job_detail_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.job_key
    ADD CONSTRAINT job_key_pkey PRIMARY KEY (key);


ALTER TABLE ONLY queue.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.job_tag
    ADD CONSTRAINT job_tag_pkey PRIMARY KEY (job_id, tag);


ALTER TABLE ONLY queue.lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.queue_migration
    ADD CONSTRAINT queue_migration_pkey PRIMARY KEY (version);


ALTER TABLE ONLY queue.queue_setting
    ADD CONSTRAINT queue_setting_pkey PRIMARY KEY (name);


ALTER TABLE ONLY queue.recheck
    ADD CONSTRAINT recheck_pkey PRIMARY KEY (seq);


ALTER TABLE ONLY queue.retention
    ADD CONSTRAINT retention_pkey PRIMARY KEY (queue);


ALTER TABLE ONLY queue.routine_revision
    ADD CONSTRAINT routine_revision_pkey PRIMARY KEY (revision);


ALTER TABLE ONLY queue.running
    ADD CONSTRAINT running_pkey PRIMARY KEY (id);


ALTER TABLE ONLY queue.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name);


ALTER TABLE ONLY queue.sent_signal
    ADD CONSTRAINT sent_signal_pkey PRIMARY KEY (name);


ALTER TABLE ONLY queue.sql_worker
    ADD CONSTRAINT sql_worker_pkey PRIMARY KEY (queue, name, kinds_hash);


ALTER TABLE ONLY queue.step
    ADD CONSTRAINT step_pkey PRIMARY KEY (job_id, name);


ALTER TABLE ONLY queue.subscription
    ADD CONSTRAINT subscription_pkey PRIMARY KEY (kind, name);


ALTER TABLE ONLY queue.tally
    ADD CONSTRAINT tally_pkey PRIMARY KEY (minute, queue, kind, writer);


ALTER TABLE ONLY queue.turn
    ADD CONSTRAINT turn_pkey PRIMARY KEY (queue, kinds, seq);


ALTER TABLE ONLY queue.waiting
    ADD CONSTRAINT waiting_pkey PRIMARY KEY (id, replacements);


CREATE INDEX blocked_expiry ON queue.blocked USING btree (expires_at) WHERE (expires_at IS NOT NULL);


CREATE INDEX blocked_line ON queue.blocked USING btree (queue, grp, id) WHERE (grp IS NOT NULL);


CREATE INDEX blocked_signal ON queue.blocked USING btree (signal) WHERE (signal IS NOT NULL);


CREATE INDEX blocked_wake ON queue.blocked USING btree (wake_at) WHERE (wake_at IS NOT NULL);


CREATE INDEX dependency_dependants ON queue.dependency USING btree (depends_on);


CREATE INDEX done_log_age ON queue.done_log USING btree (queue, finished_at);


CREATE INDEX failed_line ON queue.failed USING btree (queue, grp, id) WHERE (grp IS NOT NULL);


CREATE INDEX group_cursor_latest ON queue.group_cursor USING btree (queue, kinds, priority, grp, until, after_at, after_id);


CREATE INDEX group_cursor_until ON queue.group_cursor USING btree (until);


CREATE INDEX job_debounced ON queue.job USING btree (unique_key, id) WHERE debounced;


CREATE INDEX job_key_until ON queue.job_key USING btree (until) WHERE (until IS NOT NULL);


CREATE INDEX job_scheduled ON queue.job USING btree (schedule, id) WHERE (schedule IS NOT NULL);


CREATE INDEX job_tag_jobs ON queue.job_tag USING btree (tag, job_id);


CREATE INDEX running_cancelled ON queue.running USING btree (lease_id) WHERE cancel_requested;


CREATE INDEX running_counted ON queue.running USING btree (queue, seq) WHERE (seq IS NOT NULL);


CREATE INDEX running_deadline ON queue.running USING btree (deadline) WHERE (deadline IS NOT NULL);


CREATE INDEX schedule_next ON queue.schedule USING btree (next_at);


CREATE INDEX sent_signal_age ON queue.sent_signal USING btree (sent_at);


CREATE INDEX stalled_line_group ON queue.stalled_line USING btree (queue, grp);


CREATE INDEX start_log_until ON queue.start_log USING btree (until);


CREATE INDEX start_log_window ON queue.start_log USING btree (queue, grp, at, total);


CREATE INDEX step_signal ON queue.step USING btree (signal) WHERE ((signal IS NOT NULL) AND (finished_at IS NULL));


CREATE INDEX turn_at ON queue.turn USING btree (at);


CREATE INDEX waiting_due ON queue.waiting USING btree (queue, priority, run_at, id) WITH (deduplicate_items=off) WHERE (grp IS NULL);


CREATE INDEX waiting_expiry ON queue.waiting USING btree (expires_at) WHERE (expires_at IS NOT NULL);


CREATE INDEX waiting_group_due ON queue.waiting USING btree (queue, priority, grp DESC, run_at, id) WITH (deduplicate_items=off) WHERE ((grp IS NOT NULL) AND (parked_until IS NULL));


CREATE INDEX waiting_group_kind ON queue.waiting USING btree (hashtextextended(queue, (priority)::bigint), hashtextextended(kind, (0)::bigint), grp DESC, run_at, id) WITH (deduplicate_items=off) WHERE ((grp IS NOT NULL) AND (parked_until IS NULL));


CREATE INDEX waiting_line ON queue.waiting USING btree (queue, grp, id) WHERE (grp IS NOT NULL);


CREATE INDEX waiting_parked ON queue.waiting USING btree (queue, parked_until, grp, id) WITH (deduplicate_items=off) WHERE (parked_until IS NOT NULL);


REVOKE ALL ON FUNCTION queue._insert_jobs_as_owner(text[], text[], text[], text[], bigint[], bigint[], timestamp with time zone[], bigint[], bigint[], jsonb[], text[], text[], bigint[], bigint[], bigint[], jsonb, OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue._publish_as_owner(jsonb, text, jsonb, bigint[], OUT ids bigint[], OUT duplicate_of bigint[], OUT problem text) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue._signal_as_owner(text, text) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.cancel(id bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.complete_many(receipts text[], results text[]) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.dequeue(queue text, max_jobs integer, kinds text[], lease interval) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.extend(receipt text, lease interval) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.fail(receipt text, error text, retry_in interval, permanent boolean) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.retry(id bigint) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.subscribe(kind text, name text, queue text, priority integer, max_attempts integer) FROM PUBLIC;


REVOKE ALL ON FUNCTION queue.unsubscribe(kind text, name text) FROM PUBLIC;



