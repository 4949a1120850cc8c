-- The claim runs hundreds of times a second, and each query in it costs as much
-- to start as several jobs do to claim. Assignments from plain expressions cost
-- almost nothing, so functions are called that way rather than with PERFORM.

-- A claim returns its jobs, then one row that has only a note (store.Claim).
create type {{.Schema}}.claimed as (
    id bigint, queue text, kind text, grp text, priority smallint, attempt integer, max_attempts integer,
    run_at timestamptz, created_at timestamptz, payload text, metadata text, rare text, place tid, note text
);

create function {{.Schema}}.note(note json) returns {{.Schema}}.claimed
language sql stable as $$
    select row(null, null, null, null, null, null, null, null, null, null, null, null, null, note::text)::{{.Schema}}.claimed
$$;

-- With -2, the advisory lock that claims on a queue share, and that a claim
-- under limits holds alone.
create function {{.Schema}}.queue_lock(queue text) returns integer
language sql immutable as $$
    select {{.LockSpace}} # (hashtext(queue) & 1023)
$$;

-- Lets a claim proceed only under a live lease. The shared lock on the lease's
-- id is how rescue and reconcile learn of a claim that has not committed yet;
-- unlike a row lock, it writes nothing.
create function {{.Schema}}.check_lease(p_lease bigint, p_epoch integer) returns boolean
language plpgsql as $$
begin
    if pg_try_advisory_xact_lock_shared(p_lease) then
        perform from {{.Schema}}.lease
        where id = p_lease and epoch = p_epoch and not revoked and expires_at > clock_timestamp();
        if found then
            return true;
        end if;
    end if;
    raise exception 'the lease is not live' using errcode = 'QU001';
end
$$;

-- What a job adds to a claim's reply.
create function {{.Schema}}.weight(payload text, progress text, errors jsonb) returns integer
language sql stable as $$
    select octet_length(payload) + coalesce(octet_length(progress), 0) + coalesce(pg_column_size(errors), 0)
$$;

-- The most that they may add up to: 8 MiB.
create function {{.Schema}}.reply_budget() returns bigint
language sql immutable as $$
    select 8388608::bigint
$$;

-- How many of the picked jobs fit in what is left of that, and always one.
create function {{.Schema}}.fitting(p_weights integer[], p_budget bigint) returns integer
language plpgsql as $$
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

-- Starts an attempt on rows that the caller has locked. It is a statement of
-- its own so that its snapshot sees the row versions that were locked, and
-- goes by ctid to save an index lookup. claim() repeats the statement rather
-- than call this, which would copy every job once more.
create function {{.Schema}}.start(v_rows tid[], p_lease bigint, p_token bigint, v_seq bigint, v_now timestamptz)
returns setof {{.Schema}}.claimed
language plpgsql as $$
begin
{{- block "start" .}}
    return query
    update {{.Schema}}.job j
    set state = 'running', attempt = j.attempt + 1, started_at = v_now, lease_id = p_lease, token = p_token,
        seq = v_seq, wake_at = null, unique_key = case when not j.debounced then j.unique_key end
    where j.ctid = any(v_rows)
    returning j.id, j.queue, j.kind, coalesce(j.grp, ''), j.priority, j.attempt, j.max_attempts, j.run_at,
        j.created_at, j.payload, j.metadata::text,
        case when j.snoozes > 0 or num_nonnulls(j.errors, j.progress, j.expires_at, j.schedule) > 0 then
            json_build_object('snoozes', j.snoozes, 'errors', j.errors, 'progress', j.progress,
                'expires_at', {{.Schema}}.utc(j.expires_at), 'schedule', j.schedule, 'tick', {{.Schema}}.utc(j.tick))::text
        end,
        j.ctid, null::text;
{{- end}}
end
$$;

-- The first due job after a lane's cursor, without locking it.
create function {{.Schema}}.first_in_lane(
    p_queue text, p_priority smallint, p_kinds text[], p_after_at timestamptz, p_after_id bigint, p_now timestamptz
) returns table (run_at timestamptz, id bigint)
language sql stable as $$
    select run_at, id from {{.Schema}}.job
    where state = 'waiting' and grp is null and queue = p_queue and priority = p_priority
      and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now and kind = any(p_kinds)
    order by run_at, id limit 1
$$;

-- Yields a row if the queue has a grouped job that is due.
create function {{.Schema}}.grouped_due(p_queue text, p_now timestamptz) returns table (due boolean)
language sql stable as $$
    (select true from {{.Schema}}.job where state = 'waiting' and grp is not null and wake_at is null and queue = p_queue
     order by priority desc limit 1)
    union all
    (select true from {{.Schema}}.job where state = 'waiting' and queue = p_queue and wake_at <= p_now order by wake_at limit 1)
    limit 1
$$;

-- When a queue's first job after p_from falls due, if that is by p_to.
create function {{.Schema}}.next_due(p_queue text, p_kinds text[], p_from timestamptz, p_to timestamptz)
returns table (at timestamptz)
language sql stable as $$
    select min(at) from (
        select run_at as at from generate_series(-4, 4) lane, lateral (
            select run_at from {{.Schema}}.job
            where state = 'waiting' and grp is null and queue = p_queue and priority = lane
              and run_at > p_from and run_at <= p_to and kind = any(p_kinds)
            order by run_at limit 1) j
        union all
        (select wake_at from {{.Schema}}.job
         where state = 'waiting' and queue = p_queue and wake_at > p_from and wake_at <= p_to order by wake_at limit 1)
    ) firsts
$$;

-- Sorts out the queues that claim() must skip: the paused, and those that have
-- limits or grouped jobs. Of the latter, fair names those with work for claim_fair().
create function {{.Schema}}.survey(
    p_kinds text[], p_queues text[], p_gated text[], p_first integer[], p_last integer[],
    p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[], p_now timestamptz,
    out paused text[], out fair text[], out skip text[]
) language plpgsql as $$
begin
    select array_agg(q.name) filter (where s.paused),
           array_agg(q.name) filter (where s.paused is not true and has_work),
           coalesce(array_agg(q.name) filter (where s.paused or s.limited or has_work), '{}')
    into paused, fair, skip
    from unnest(p_queues, p_first, p_last) q(name, first, last)
    left join lateral (select * from {{.Schema}}.queue_setting where name = q.name limit 1) s on true,
    lateral (
        select q.name = any(p_gated) or s.stale or (select due from {{.Schema}}.grouped_due(q.name, p_now))
            or s.limited is true and (
                select true from generate_series(q.first, q.last) lane,
                    {{.Schema}}.first_in_lane(q.name, p_priorities[lane], p_kinds, p_after_at[lane], p_after_id[lane], p_now)
                limit 1) as has_work
        offset 0) f;
end
$$;

-- Claims for several queues at once. Queue q wants p_wants[q] jobs from lanes
-- p_first[q] to p_last[q]. A lane is a priority and a cursor; each is one
-- equality probe of job_due, so future jobs and dead entries behind the cursor
-- are never walked. Lateral joins can only be nested loops, which take lanes
-- in order and stop at the limit: nothing is locked that is not wanted.
-- A busy pool sets p_survey, to look for grouped jobs, only now and then.
create function {{.Schema}}.claim(
    p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_horizon bigint, p_survey boolean,
    p_queues text[], p_wants integer[], p_first integer[], p_last integer[],
    p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[]
) returns setof {{.Schema}}.claimed
language plpgsql {{.Pinned}} as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_live    boolean := {{.Schema}}.check_lease(p_lease, p_epoch);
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
        if not pg_try_advisory_xact_lock_shared({{.Schema}}.queue_lock(p_queues[q]), -2) then
            v_gated := v_gated || p_queues[q];
        end if;
    end loop;
    if p_survey or v_gated is not null
        or exists (select from {{.Schema}}.queue_setting where name = any(p_queues) and (paused or limited or stale))
    then
        v_survey := {{.Schema}}.survey(p_kinds, p_queues, v_gated, p_first, p_last, p_priorities, p_after_at, p_after_id, v_now);
        v_paused := v_survey.paused;
        v_fair := v_survey.fair;
        v_skip := v_survey.skip;
    end if;

    select array_agg(j.row), array_agg(j.weight), sum(j.weight) into v_rows, v_weights, v_weight
    from generate_series(1, cardinality(p_queues)) q,
    lateral (
        select j.* from generate_series(p_first[q], p_last[q]) lane,
        lateral (
            select ctid as row, {{.Schema}}.weight(payload, progress, errors)
            from {{.Schema}}.job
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

    if v_weight > {{.Schema}}.reply_budget() then
        v_rows := v_rows[:{{.Schema}}.fitting(v_weights, {{.Schema}}.reply_budget())];
        v_cut := true;
    end if;
    if v_rows is not null then
        v_seq := nextval({{.Literal "claim_seq"}});
        {{- template "start" .}}
    end if;

    -- Workers are left over, so say when the next job falls due.
    if coalesce(cardinality(v_rows), 0) < v_wanted then
        select min(at) into v_next
        from unnest(p_queues) name, {{.Schema}}.next_due(name, p_kinds, v_now, v_now + {{.Schema}}.micros(p_horizon));
    end if;

    return next {{.Schema}}.note(json_build_object(
        'now', {{.Schema}}.utc(v_now), 'next', {{.Schema}}.utc(v_next), 'cut', v_cut, 'paused', v_paused, 'fair', v_fair,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;

-- The first job behind each lane's cursor, as store.Lane.
create function {{.Schema}}.behind(
    p_queue text, p_kinds text[], p_priorities smallint[], p_ats timestamptz[], p_ids bigint[]
) returns json
language plpgsql stable {{.Pinned}} as $$
begin
    return to_json(array(
        select json_build_object('Priority', l.priority, 'AfterAt', {{.Schema}}.utc(j.run_at))
        from unnest(p_priorities, p_ats, p_ids) l(priority, at, id), lateral (
            select run_at from {{.Schema}}.job
            where state = 'waiting' and grp is null and queue = p_queue and priority = l.priority
              and (run_at, id) <= (l.at, l.id) and kind = any(p_kinds)
            order by run_at, id limit 1) j));
end
$$;

-- Microseconds until the queue has a job to claim, at most p_limit.
create function {{.Schema}}.due_in(p_queue text, p_kinds text[], p_limit bigint) returns bigint
language plpgsql {{.Pinned}} as $$
declare
    v_now  timestamptz := clock_timestamp();
    v_next timestamptz;
begin
    if exists (select from {{.Schema}}.queue_setting where name = p_queue and paused) then
        return p_limit;
    elsif exists (select from {{.Schema}}.queue_setting where name = p_queue and stale)
        or (select due from {{.Schema}}.grouped_due(p_queue, v_now)) then
        return 0;
    end if;
    select at into v_next from {{.Schema}}.next_due(p_queue, p_kinds, '-infinity', v_now + {{.Schema}}.micros(p_limit));
    return least(date_part('epoch', v_next - v_now) * 1e6, p_limit);
end
$$;
