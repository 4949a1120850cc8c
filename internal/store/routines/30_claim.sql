-- The claim: it locks due jobs in waiting, and moves them to running.
--
-- It runs hundreds of times a second, and each query in it costs as much to start as
-- several jobs do to claim. Assigning a plain expression costs almost nothing, so
-- functions are called that way here rather than with PERFORM.

-- The last row of a claim's reply. It describes the claim as a whole (model.Claim).
create or replace function @._claim_trailer(p_trailer json) returns @._claimed
language sql stable as $$
    select row(null, null, null, null, null, null, null, null, null, null, null, null, null, p_trailer::text)::@._claimed
$$;

-- Go makes a _claimer with this, so that the type can gain fields.
create or replace function @._new_claimer(p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_tx_kinds text[], p_linger bigint)
returns @._claimer
language sql immutable as $$
    select row(p_lease, p_epoch, p_token, coalesce(p_kinds, '{}'), p_tx_kinds, p_linger, null)::@._claimer
$$;

-- Lets a claim proceed only under a live lease. The shared lock is how a rescue or a
-- reconcile learns of a claim that has not committed yet; unlike a row lock, it
-- writes nothing. Only a pool has an epoch, and a lease to check.
create or replace function @._check_lease(p_lease bigint, p_epoch integer) returns boolean
language plpgsql as $$
begin
    if pg_try_advisory_xact_lock_shared(@._owner_lock(p_lease)) then
        if p_epoch is null then
            return true;
        end if;
        perform from @.lease where id = p_lease and epoch = p_epoch and not revoked and expires_at > clock_timestamp();
        if found then
            return true;
        end if;
    end if;
    raise exception 'the lease is not live' using errcode = 'QU001';
end
$$;

-- The most bytes of jobs in one claim's reply: 8 MiB.
create or replace function @._reply_budget() returns bigint
language sql immutable as $$
    select 8388608::bigint
$$;

-- Whether the jobs that a claim takes from a queue go to one call of a batch handler or of a pull's function.
create or replace function @._is_one_call(c @._claimer) returns boolean
language sql immutable as $$
    select c.linger is not null or c.epoch is null and c.deadline is null
$$;

-- How much of that budget a job takes. In a batch, a job that may be one of at most n takes at
-- least an nth. So at most n such jobs share a batch, and a job with a max_batch of 1 is alone.
create or replace function @._claim_size(p_bytes integer, p_max_batch smallint, p_in_batch boolean) returns integer
language sql immutable as $$
    select case when p_in_batch then greatest(p_bytes, (@._reply_budget() / p_max_batch)::integer) else p_bytes end
$$;

-- How many of the locked jobs, from the first, a claim can take. They must fit in
-- p_bytes, and it may take only p_connections of those whose handlers need a connection.
create or replace function @._count_that_fit(p_sizes integer[], p_total bigint, p_bytes bigint, p_needs_connection boolean[], p_connections integer)
returns integer
language sql as $$
    select least(
        case when p_total > p_bytes then @._count_within_budget(p_sizes, p_bytes) else cardinality(p_sizes) end,
        (array_positions(p_needs_connection, true))[p_connections + 1] - 1)
$$;

-- What the side tables hold about the jobs of these rows of waiting: a JSON object, by id.
create or replace function @._job_details(p_rows tid[]) returns jsonb
language plpgsql set enable_nestloop = on set enable_hashjoin = off as $$
begin
    return (
        select jsonb_object_agg(w.id, json_build_object('snoozes', d.snoozes, 'errors', d.errors, 'progress', d.progress, 'max_batch', d.max_batch,
            'tags', (select json_agg(tag) from (select tag from @.job_tag where job_id = w.id order by job_id, tag) t),
            'has_steps', exists (select from @.step where job_id = w.id offset 0),
            'dependencies', (select json_build_object('total', total, 'completed', completed, 'failed', failed, 'cancelled', cancelled)
                             from @._dependency_count(w.id)))::text)
        from @.waiting w
        left join lateral (select snoozes, errors, progress, max_batch from @.job_detail where id = w.id limit 1) d on true
        where w.ctid = any(p_rows) and w.changed_at is not null);
end
$$;

-- What few jobs have travels as JSON, so that the others pay for one null. This adds what the table job holds.
create or replace function @._job_extra(p_details text, p_expires_at timestamptz, p_schedule text, p_tick timestamptz) returns text
language plpgsql stable as $$
begin
    if p_expires_at is null and p_schedule is null then
        return p_details;
    end if;
    return coalesce(p_details, '{}')::jsonb
        || jsonb_build_object('expires_at', @._utc(p_expires_at), 'schedule', p_schedule, 'tick', @._utc(p_tick));
end
$$;

-- Starts an attempt on rows of waiting that the caller has locked, and returns their
-- jobs. It is a statement of its own so that its snapshot sees the row versions that
-- were locked. It finds them by ctid, which saves an index lookup for each. A caller
-- that knows that none of the rows has a changed_at can say so, which saves a query.
--
-- One index scan for all the ids costs less than a lookup for each, so this is the one
-- routine that asks for a hash join. Both of its sides hold only the claim's own jobs.
create or replace function @._start_jobs(p_claimer @._claimer, p_rows tid[], p_seq bigint, p_now timestamptz, p_any_changed boolean default true)
returns setof @._claimed
language plpgsql set enable_nestloop = off set enable_hashjoin = on as $$
declare
    v_details jsonb;
begin
    if p_any_changed then
        v_details := @._job_details(p_rows);
    end if;
    return query
    with taken as (
        delete from @.waiting where ctid = any(p_rows) returning id, run_at, changed_at, attempt, has_key, queue, grp
    ), started as (
        insert into @.running (id, run_at, started_at, lease_id, token, changed_at, seq, deadline, attempt, has_key, in_batch, queue, grp)
        select id, run_at, p_now, p_claimer.lease, p_claimer.token, changed_at, p_seq, p_claimer.deadline, attempt + 1, has_key,
               p_claimer.linger is not null, queue, grp
        from taken
        returning ctid, id, run_at, changed_at, attempt
    )
    select s.id, j.queue, j.kind, coalesce(j.grp, ''), j.priority, s.attempt, j.max_attempts, @._unix_micros(s.run_at),
           @._unix_micros(j.created_at), j.payload, j.metadata::text,
           case when num_nonnulls(s.changed_at, j.expires_at, j.schedule) > 0
                then @._job_extra(v_details->>s.id::text, j.expires_at, j.schedule, j.tick) end,
           s.ctid, null::text
    from (select id, queue, kind, grp, priority, max_attempts, created_at, payload, metadata, expires_at, schedule, tick
          from @.job where id = any(array(select id from taken)) offset 0) j
    join started s on s.id = j.id;
end
$$;

-- The first due job after a cursor, without locking it.
create or replace function @._first_after(
    p_queue text, p_priority smallint, p_kinds text[], p_after_at timestamptz, p_after_id bigint, p_now timestamptz
) returns table (run_at timestamptz, id bigint)
language sql stable as $$
    select run_at, id from @.waiting
    where grp is null and queue = p_queue and priority = p_priority
      and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now and coalesce(kind = any(p_kinds), true)
    order by run_at, id limit 1
$$;

-- When a queue's first job after p_from falls due, if that is by p_to.
create or replace function @._next_due(p_queue text, p_kinds text[], p_from timestamptz, p_to timestamptz)
returns table (at timestamptz)
language sql stable as $$
    select min(at) from (
        select run_at as at from generate_series(-4, 4) p, lateral (
            select run_at from @.waiting
            where grp is null and queue = p_queue and priority = p and run_at > p_from and run_at <= p_to and coalesce(kind = any(p_kinds), true)
            order by run_at limit 1) j
        union all
        (select parked_until from @.waiting
         where queue = p_queue and parked_until > p_from and parked_until <= p_to order by parked_until limit 1)
    ) firsts
$$;

-- For a batch handler: if a queue has some due jobs but too few for a batch of p_size, and the
-- oldest has not yet waited for the claimer's linger, the time at which it will have. Otherwise null.
-- A job that has a max_batch cannot be in a full batch, so with such a job among them they do not wait.
-- The ungrouped jobs of other kinds are in the way, so it reads at most 10,000 of each priority.
create or replace function @._lingers_until(
    p_claimer @._claimer, p_queue text, p_size integer, p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[], p_now timestamptz
) returns timestamptz
language plpgsql as $$
declare
    v_count  integer;
    v_until  timestamptz;
    v_halved boolean;
begin
    select count(*), min(run_at) + @._micros(p_claimer.linger), count(max_batch) > 0 into v_count, v_until, v_halved from (
        select j.run_at, j.max_batch from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id), lateral (
            (select kind, run_at, max_batch from @.waiting
             where grp is null and queue = p_queue and priority = c.priority and (run_at, id) > (c.at, c.id) and run_at <= p_now
             order by run_at, id limit 10000)
            union all
            (select j.* from unnest(p_claimer.kinds) own, lateral (
                select kind, run_at, max_batch from @._grouped_of_kind(p_queue, c.priority, own) order by grp desc, run_at limit p_size) j)) j
        where j.kind = any(p_claimer.kinds)
        limit p_size) due;
    return case when v_count < p_size and v_until > p_now and not v_halved then v_until end;
end
$$;

-- Finds the queues that _claim must skip: those that are paused, and those that have
-- limits or grouped jobs. Of the latter, fair names the ones with work for _claim_fair.
-- p_locked are queues whose claim lock someone holds alone.
create or replace function @._classify_queues(
    p_kinds text[], p_queues text[], p_locked text[], p_first integer[], p_last integer[],
    p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[], p_now timestamptz,
    out paused text[], out fair text[], out skip text[]
) language plpgsql as $$
begin
    select array_agg(q.name) filter (where s.paused),
           array_agg(q.name) filter (where s.paused is not true and has_work),
           coalesce(array_agg(q.name) filter (where s.paused or s.limited or has_work), '{}')
    into paused, fair, skip
    from unnest(p_queues, p_first, p_last) q(name, first, last)
    left join lateral (select * from @.queue_setting where name = q.name limit 1) s on true,
    lateral (
        select q.name = any(p_locked) or s.stale or (select due from @._grouped_work(q.name, p_kinds, p_now))
            or s.limited is true and (
                select true from generate_series(q.first, q.last) c,
                    @._first_after(q.name, p_priorities[c], p_kinds, p_after_at[c], p_after_id[c], p_now)
                limit 1) as has_work
        offset 0) f;
end
$$;

-- Claims for several queues at once. Queue q wants p_wants[q] jobs, from the cursors
-- p_first[q] to p_last[q]. A cursor is a priority and a position in it. Each is one
-- probe of waiting_due, so neither future jobs nor the dead index entries behind the
-- cursor are read. Lateral joins can only run as nested loops, which take the cursors
-- in order and stop at the limit, so the claim locks no more jobs than were asked for.
--
-- p_connections is how many jobs it may take whose handlers need a connection.
-- Looking for grouped jobs costs a query, so a busy pool sets p_classify only now and then.
--
-- A claim locks the table waiting before job, and an insert does the opposite, so a migration
-- that needs both can meet either halfway. The short lock_timeout makes the claim give way.
create or replace function @._claim(
    p_claimer @._claimer, p_connections integer, p_horizon bigint, p_classify boolean,
    p_queues text[], p_wants integer[], p_first integer[], p_last integer[],
    p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[]
) returns setof @._claimed
language plpgsql @pinned_plans set lock_timeout = '200ms' as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_live    boolean := @._check_lease(p_claimer.lease, p_claimer.epoch);
    v_kinds   text[] := p_claimer.kinds;
    v_tx_kinds text[] := p_claimer.tx_kinds;
    v_batch   boolean := @._is_one_call(p_claimer);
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
        if not pg_try_advisory_xact_lock_shared(@._claim_lock(p_queues[q]), @._claim_lock_class()) then
            v_locked := v_locked || p_queues[q];
        end if;
    end loop;
    if p_classify or v_locked is not null
        or exists (select from @.queue_setting where name = any(p_queues) and (paused or limited or stale))
    then
        v_classes := @._classify_queues(v_kinds, p_queues, v_locked, p_first, p_last, p_priorities, p_after_at, p_after_id, v_now);
        v_paused := v_classes.paused;
        v_fair := v_classes.fair;
        v_skip := v_classes.skip;
    end if;
    if p_claimer.linger > 0 then
        select array_agg(p_queues[q]), min(until) into v_lingering, v_next
        from generate_series(1, cardinality(p_queues)) q, @._lingers_until(p_claimer, p_queues[q], p_wants[q],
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
            select ctid as row, @._claim_size(bytes, max_batch, v_batch) as bytes, kind = any(v_tx_kinds) as in_tx,
                   changed_at is not null as changed
            from @.waiting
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
        v_taken := @._count_that_fit(v_sizes, v_total, @._reply_budget(), v_in_tx, p_connections);
        return query select * from @._start_jobs(p_claimer, v_rows[:v_taken], null, v_now, v_changed);
    end if;

    -- Workers are left over, so say when the next job falls due.
    if coalesce(cardinality(v_rows), 0) < v_wanted then
        select least(v_next, min(at)) into v_next from unnest(p_queues) name, @._next_due(name, v_kinds, v_now, v_now + @._micros(p_horizon));
    end if;

    return next @._claim_trailer(json_build_object(
        'now', @._utc(v_now), 'next', @._utc(v_next), 'truncated', v_taken < cardinality(v_rows),
        'paused', v_paused, 'fair', v_fair, 'lingering', v_lingering, 'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;

-- For each cursor that has a job behind it, where the first such job is (model.Position).
create or replace function @._find_behind(
    p_queue text, p_kinds text[], p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[]
) returns json
language plpgsql stable @pinned_plans as $$
begin
    return to_json(array(
        select json_build_object('priority', c.priority, 'after_at', @._utc(j.run_at))
        from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id), lateral (
            select run_at from @.waiting
            where grp is null and queue = p_queue and priority = c.priority
              and (run_at, id) <= (c.at, c.id) and coalesce(kind = any(p_kinds), true)
            order by run_at, id limit 1) j));
end
$$;
