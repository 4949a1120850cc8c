-- Workers that use nothing but SQL. They take jobs through the same claim as a pool, and end
-- them through the same way out. Such a worker sends no heartbeats, so it has no row in
-- lease: its jobs run under the lease 0, and each has a deadline of its own.

-- The channel on which to LISTEN. A notification's payload is a queue's name, or '' for any.
create or replace function @.channel() returns text
language sql immutable as $$
    select '@channel'
$$;

-- A receipt names one attempt: the job's id and the claim's token.
create or replace function @._read_receipt(p_receipt text, out id bigint, out token bigint)
language plpgsql immutable as $$
declare
    v_id text := split_part(p_receipt, ':', 1);
begin
    if p_receipt is null or p_receipt !~ '^[0-9]{1,18}:[0-9a-f]{16}$' then
        raise invalid_parameter_value using
            message = format('queue: %s is not a receipt; pass the one that dequeue returned', coalesce(quote_literal(left(p_receipt, 60)), 'null'));
    end if;
    id := v_id::bigint;
    token := ('x' || right(p_receipt, 16))::bit(64)::bigint;
end
$$;

-- Locks the jobs whose receipts still hold, and their keys. place is a receipt's place in the array.
create or replace function @._lock_receipts(p_receipts text[])
returns table (place integer, id bigint, token bigint, row_id tid, has_key boolean, cancel_requested boolean, attempt integer, queue text)
language plpgsql as $$
#variable_conflict use_column
declare
    v_places integer[];
    v_ids    bigint[];
    v_tokens bigint[];
begin
    -- A receipt that comes twice holds only the first time.
    select array_agg(place order by id), array_agg(id order by id), array_agg(token order by id) into v_places, v_ids, v_tokens
    from (select min(place) as place, id, token from unnest(p_receipts) with ordinality r(receipt, place), @._read_receipt(receipt)
          group by id, token) r;
    if exists (select from @.running where id = any(v_ids) and has_key) then
        perform @._lock_keys(v_ids);
    end if;
    return query
    select o.place, o.id, o.token, r.ctid, r.has_key, r.cancel_requested, r.attempt, r.queue::text collate "default"
    from unnest(v_places, v_ids, v_tokens) o(place, id, token),
        lateral (select ctid, * from @.running where id = o.id and token = o.token
                 and coalesce(deadline > clock_timestamp(), false) for update) r;
end
$$;

-- Takes back the jobs whose deadlines have passed, and returns how many.
create or replace function @._rescue_overdue(p_now timestamptz) returns integer
language plpgsql as $$
declare
    v_ids bigint[] := array(select id from @.running where deadline <= p_now order by deadline limit 1000 for update skip locked);
begin
    if v_ids = '{}' then
        return 0;
    end if;
    v_ids := @._try_lock_keys(v_ids);
    perform @._record_crashes(v_ids, 'the worker did not complete or extend this attempt within its lease');
    return cardinality(v_ids);
end
$$;

-- There may be no pool anywhere, so SQL workers share the upkeep, and tell Diagnose that they
-- exist. The caller's transaction must not fail or wait on that account.
create or replace function @._sql_worker_upkeep(p_queue text, p_kinds text[]) returns boolean
language plpgsql set lock_timeout = '100ms' as $$
declare
    v_name text := left(concat_ws(' ', session_user, nullif(current_setting('application_name'), '')), 200);
begin
    -- Workers of the same name share a row, and whichever has the lock writes it.
    if pg_try_advisory_xact_lock(@lock_space # (hashtext(p_queue || v_name) & 1023), @._sql_worker_lock_class()) then
        insert into @.sql_worker (queue, name, kinds_hash, kinds, seen_at)
        values (p_queue, v_name, coalesce(hash_array_extended(p_kinds, 0), 0), p_kinds, clock_timestamp())
        on conflict (queue, name, kinds_hash) do update set seen_at = excluded.seen_at;
    end if;
    return not (@._upkeep(0, '{}', '-infinity')->>'more')::boolean;
exception when lock_not_available or deadlock_detected then
    return true;
end
$$;

-- Takes up to max_jobs due jobs of a queue, of any kind unless kinds are given. Each must
-- be completed, failed or extended within the lease; otherwise it runs again.
create or replace function @.dequeue(
    queue text default 'default', max_jobs integer default 1, kinds text[] default null, lease interval default '1 minute'
) returns table (
    id bigint, kind text, payload json, attempt integer, max_attempts integer, group_name text, priority integer,
    metadata jsonb, created_at timestamptz, receipt text
) language plpgsql @pinned_plans as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_token   bigint := ('x' || left(md5(gen_random_uuid()::text), 16))::bit(64)::bigint;
    -- What this session remembers of its last call. It is only a shortcut, so a pooler may lose it.
    v_memory  jsonb := nullif(current_setting('queue.dequeue_@lock_space', true), '');
    v_request jsonb := jsonb_build_array(queue, kinds);
    v_jobs    @._claimed[];
    v_last    @._claimed;
    v_problem text := case
        when coalesce(octet_length(queue), 0) not between 1 and 128 then 'queue must be 1 to 128 bytes'
        when coalesce(max_jobs, 0) not between 1 and 5000 then 'max_jobs must be from 1 to 5000'
        when lease is null or lease <= '0' or lease > '30 days' then 'lease must be positive and at most 30 days'
        when current_setting('transaction_isolation') <> 'read committed' then 'the transaction must be READ COMMITTED'
    end;
begin
    if v_problem is not null then
        raise invalid_parameter_value using message = 'queue: dequeue: ' || v_problem;
    end if;
    if v_memory->'request' is distinct from v_request then
        v_memory := jsonb_build_object('request', v_request);
    end if;
    if coalesce((v_memory->>'upkeep_at')::timestamptz, '-infinity') < v_now - interval '1 second' and @._sql_worker_upkeep(queue, kinds) then
        v_memory := v_memory || jsonb_build_object('upkeep_at', @._utc(v_now));
    end if;

    -- Under a backlog, a call resumes where the last one stopped, so that it need not walk the
    -- dead index entries at the head of the queue. It still reads from the head every 100 ms.
    if @._rescue_overdue(v_now) + @._recheck_blocked(v_now) = 0 and (v_memory->>'head_at')::timestamptz > v_now - interval '100 ms' then
        v_jobs := array(select j from @._claim_queue(0, v_token, kinds, queue, max_jobs, 0, v_now + lease,
            (v_memory->>'priority')::integer, 'epoch'::timestamptz + @._micros((v_memory->>'run_at')::bigint), (v_memory->>'id')::bigint) j
            where j.trailer is null);
    end if;
    if coalesce(cardinality(v_jobs), 0) < max_jobs then
        v_jobs := v_jobs || array(select j from @._claim_queue(0, v_token, kinds, queue, max_jobs - coalesce(cardinality(v_jobs), 0), 0,
            v_now + lease, null, null, null) j where j.trailer is null);
        v_memory := v_memory || jsonb_build_object('head_at', @._utc(v_now));
    end if;

    v_jobs := array(select unnest(array_agg(j order by j.priority desc, j.run_at, j.id)) from unnest(v_jobs) j);
    v_last := v_jobs[cardinality(v_jobs)];
    v_memory := case when cardinality(v_jobs) = max_jobs and v_last.grp = ''
        then v_memory || jsonb_build_object('priority', v_last.priority, 'run_at', v_last.run_at, 'id', v_last.id)
        else v_memory - 'head_at' end;
    perform set_config('queue.dequeue_@lock_space', v_memory::text, false);

    return query
    select j.id, j.kind, j.payload::json, j.attempt, j.max_attempts, nullif(j.grp, ''), j.priority::integer,
           coalesce(j.metadata, '{}')::jsonb, 'epoch'::timestamptz + @._micros(j.created_at), j.id || ':' || lpad(to_hex(v_token), 16, '0')
    from unnest(v_jobs) j;
exception when lock_not_available then
    return; -- another claim holds the queue's lock; the caller looks again
end
$$;

-- Completes jobs, and says for each whether its receipt still held. One call for many
-- jobs costs far less than a call for each.
create or replace function @.complete_many(receipts text[], results text[] default null) returns boolean[]
language plpgsql @pinned_plans as $$
declare
    v_held boolean[] := array_fill(false, array[coalesce(cardinality(receipts), 0)]);
    v_place integer;
    j       record;
begin
    if cardinality(results) <> cardinality(v_held) then
        raise invalid_parameter_value using message = 'queue: complete: give one result for each receipt';
    end if;
    perform @._check_json('complete', 'result', r) from unnest(results) r where r is not null;
    results := array(select unnest(results)); -- numbered from 1, whatever the caller's bounds
    select array_agg(place) as places, array_agg(id) as ids, array_agg(token) as tokens, array_agg(row_id) as rows,
           array_agg(results[place]) as results, bool_or(has_key) as keyed
    into j from @._lock_receipts(receipts);
    if j.ids is null then
        return v_held;
    end if;
    perform @._tally_attempts(j.ids, true);
    if j.keyed then
        perform @._apply_outcomes(j.ids, array_fill('complete'::text, array[cardinality(j.ids)]), null, null, j.results);
    else
        perform @._complete_running(j.rows, j.ids, j.tokens, j.results);
    end if;
    foreach v_place in array j.places loop
        v_held[v_place] := true;
    end loop;
    return v_held;
end
$$;

-- Completes a job, and says whether the receipt still held. If it did not, the job may
-- have run again, so the caller must roll back whatever it wrote for it.
create or replace function @.complete(receipt text, result text default null) returns boolean
language sql as $$
    select (@.complete_many(array[receipt], array[result]))[1]
$$;

create or replace function @.complete(receipt text, result json) returns boolean
language sql as $$ select @.complete(receipt, result::text) $$;

create or replace function @.complete(receipt text, result jsonb) returns boolean
language sql as $$ select @.complete(receipt, result::text) $$;

-- Fails an attempt, and says whether the receipt still held. The job runs again after retry_in
-- or else a pool's default backoff, unless the failure is permanent or no attempt is left.
create or replace function @.fail(receipt text, error text, retry_in interval default null, permanent boolean default false)
returns boolean
language plpgsql @pinned_plans as $$
declare
    j record;
begin
    select * into j from @._lock_receipts(array[receipt]);
    if not found then
        return false;
    end if;
    perform @._tally_attempts(array[j.id], false);
    retry_in := coalesce(retry_in, least(2 ^ least(j.attempt - 1, 20), 21600) * (0.8 + 0.4 * random()) * interval '1 second');
    perform @._apply_outcomes(array[j.id], array[case when permanent then 'fail' else 'retry' end],
        array[case when permanent is not true then (extract(epoch from least(greatest(retry_in, '0'), '365 days')) * 1e6)::bigint end],
        array[json_build_object('message', left(coalesce(nullif(error, ''), 'the worker gave no reason'), 4096))::text], null);
    return true;
end
$$;

-- Gives an attempt until lease from now, and says whether the receipt still held. If someone
-- has cancelled the job, this ends the attempt and returns false.
create or replace function @.extend(receipt text, lease interval) returns boolean
language plpgsql @pinned_plans as $$
declare
    j record;
begin
    if lease is null or lease <= '0' or lease > '30 days' then
        raise invalid_parameter_value using message = 'queue: extend: lease must be positive and at most 30 days';
    end if;
    select * into j from @._lock_receipts(array[receipt]);
    if not found then
        return false;
    elsif j.cancel_requested then
        perform @._end_all(array[j.id], 'cancel', null);
        return false;
    end if;
    update @.running set deadline = clock_timestamp() + lease where ctid = j.row_id;
    return true;
end
$$;

-- Cancels a job as Go's Cancel does, and says whether that changed it.
create or replace function @.cancel(id bigint) returns boolean
language sql as $$ select @._cancel_jobs(array[id], null) > 0 $$;

-- Retries a job as Go's Retry does, and says whether that changed it.
create or replace function @.retry(id bigint) returns boolean
language sql as $$ select @._retry_jobs(array[id], null) > 0 $$;
