-- Moves rows to history, and returns how many. Either the caller has locked
-- them, or it gives the id and token that each must have ("+ 0" keeps the
-- planner off the primary key). A null p_keep means that no pool is asking, and
-- takes the retention of the pools that work each job's queue.
create function {{.Schema}}.finish(
    p_rows tid[], p_state text, p_keep interval, p_ids bigint[] default null, p_tokens bigint[] default null
) returns integer
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_queues  text[];
    v_blocked text[];
    v_groups  text[];
begin
    with gone as (
        delete from {{.Schema}}.job j using generate_series(1, cardinality(p_rows)) i
        where j.ctid = p_rows[i] and (p_ids is null or j.id + 0 = p_ids[i] and j.token = p_tokens[i])
        returning j.*
    ),
    kept as (
        insert into {{.Schema}}.history
        select id, run_at, created_at, v_now, v_now + keep, started_at, expires_at, tick, attempt, max_attempts,
               snoozes, priority, debounced, p_state, queue, kind, grp, payload, progress, result, metadata, errors,
               schedule, unique_key
        from (
            select *, coalesce(p_keep, (select max(l.keep) from {{.Schema}}.lease l where l.queues ? gone.queue and not l.pull),
                               '24 hours') as keep
            from gone
        ) j
        where keep > '0'
    )
    select array_agg(queue), array_agg(queue) filter (where blocks), array_agg(grp) filter (where blocks)
    into v_queues, v_blocked, v_groups
    from gone;

    if v_groups is not null then
        perform {{.Schema}}.advance_lines(v_blocked, v_groups);
    end if;
    -- A slot or a line has come free.
    perform {{.Schema}}.wake(name) from {{.Schema}}.queue_setting where name = any(v_queues) and limited;
    return coalesce(cardinality(v_queues), 0);
end
$$;

-- The one way that a job leaves an attempt or ends, whoever decides it. The
-- caller has locked the rows. Verdicts:
--   complete  the job is done
--   retry     the attempt failed; run again after the delay if attempts remain
--   crash     the same, for an attempt whose process was lost
--   fail      no more attempts
--   snooze    run again after the delay, with the attempt given back
--   release   the attempt was interrupted; give it back
--   cancel    never run again
-- With no delay, the job keeps its place in line.
create function {{.Schema}}.settle(
    p_ids bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[], p_keep interval
) returns void
language plpgsql as $$
declare
    v_now       timestamptz := clock_timestamp();
    v_completed tid[];
    v_cancelled tid[];
    v_failed    bigint[];
    v_queues    text[];
    v_behind    boolean;
begin
    with settled as (
        update {{.Schema}}.job j
        set state = case
                when o.verdict = 'complete' then 'completed'
                when o.verdict = 'cancel' or j.cancel_requested then 'cancelled'
                when o.verdict = 'fail' or o.verdict in ('retry', 'crash') and j.attempt >= j.max_attempts then 'failed'
                else 'waiting'
            end,
            (run_at, wake_at) = (
                select at, {{.Schema}}.parking(j.grp, at)
                from coalesce(case when o.verdict = 'snooze' or j.attempt < j.max_attempts
                              then v_now + {{.Schema}}.micros(nullif(o.delay, -1)) end, j.run_at) at),
            attempt = j.attempt - (o.verdict in ('snooze', 'release'))::integer,
            snoozes = least(j.snoozes + (o.verdict = 'snooze')::integer, 2000000000),
            crashes = least(j.crashes + (o.verdict = 'crash')::integer, 100),
            -- The first error and the latest 49 are kept.
            errors = case when o.error <> '' then
                case when jsonb_array_length(j.errors) >= 50 then j.errors - 1 else coalesce(j.errors, '[]') end
                || (o.error::jsonb || jsonb_build_object('attempt', j.attempt, 'at', {{.Schema}}.utc(v_now)))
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
        perform {{.Schema}}.finish(v_completed, 'completed', p_keep);
    end if;
    if v_cancelled is not null then
        perform {{.Schema}}.finish(v_cancelled, 'cancelled', p_keep);
    end if;
    if v_failed is not null then
        perform {{.Schema}}.put(a.spec || jsonb_build_object('metadata', jsonb_build_object('queue.alert_for', id::text)), a.payload)
        from {{.Schema}}.alert a, unnest(v_failed) id
        where a.one;
    end if;
    if v_behind then
        perform {{.Schema}}.rewind();
    elsif v_queues is not null then
        perform {{.Schema}}.wake(name) from unnest(v_queues) name;
    end if;
end
$$;

-- The same verdict and reason for each of the locked jobs.
create function {{.Schema}}.settle_all(p_ids bigint[], p_verdict text, p_reason text) returns void
language plpgsql as $$
declare
    v_count integer[] := array[cardinality(p_ids)];
begin
    if cardinality(p_ids) > 0 then
        perform {{.Schema}}.settle(p_ids, array_fill(p_verdict, v_count), null,
            case when p_reason is not null then array_fill(json_build_object('message', p_reason)::text, v_count) end,
            null, null);
    end if;
end
$$;

-- Records a batch of outcomes. The token fences each one: an attempt that lost
-- its job matches no row. Rows that someone else has locked are skipped, so
-- that they neither hold up the batch nor deadlock it, and their ids are
-- returned. Plain completions, the usual case, come apart from the rest. They
-- are first tried where the claim left them, without the cost of locking first.
create function {{.Schema}}.record(
    p_lease bigint, p_keep bigint, p_done_ids bigint[], p_done_tokens bigint[], p_done_places tid[],
    p_ids bigint[], p_tokens bigint[], p_verdicts text[], p_delays bigint[], p_errors text[], p_results text[]
) returns bigint[]
language plpgsql {{.Pinned}} set lock_timeout = '20ms' as $$
declare
    v_count integer := 0;
    -- Marks this backend as the lease's, to be ended if the client goes silent.
    v_marked boolean := pg_try_advisory_xact_lock_shared(p_lease);
begin
    if cardinality(p_done_ids) > 0 then
        begin
            v_count := {{.Schema}}.finish(p_done_places, 'completed', {{.Schema}}.micros(p_keep), p_done_ids, p_done_tokens);
        exception when lock_not_available or deadlock_detected then
            null;
        end;
        if v_count < cardinality(p_done_ids) then
            v_count := v_count + {{.Schema}}.finish(array(
                select j.ctid from unnest(p_done_ids, p_done_tokens) o(id, token),
                lateral (select ctid from {{.Schema}}.job where id = o.id and token = o.token for update skip locked) j
            ), 'completed', {{.Schema}}.micros(p_keep));
        end if;
    end if;

    if cardinality(p_ids) > 0 then
        select v_count + count(*), {{.Schema}}.settle(array_agg(o.id), array_agg(verdict), array_agg(delay),
            array_agg(error), array_agg(result), {{.Schema}}.micros(p_keep))
        into v_count
        from unnest(p_ids, p_tokens, p_verdicts, p_delays, p_errors, p_results) o(id, token, verdict, delay, error, result),
        lateral (select from {{.Schema}}.job where id = o.id and token = o.token for update skip locked) j;
    end if;

    if v_count = cardinality(p_done_ids) + cardinality(p_ids) then
        return '{}';
    end if;
    return array(
        select o.id from unnest(p_done_ids || p_ids, p_done_tokens || p_tokens) o(id, token),
        lateral (select from {{.Schema}}.job where id = o.id and token = o.token limit 1) j);
end
$$;
