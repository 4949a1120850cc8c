-- Workers that use nothing but SQL. They take jobs through the same claim as a pool, and end
-- them through the same way out. Such a worker sends no heartbeats, so it has no row in
-- lease: its jobs run under the lease 0, and each has a deadline of its own.

-- The channel on which to LISTEN. A notification's payload is a queue's name, or '' for any.
create or replace function @.channel() returns text
language sql immutable as $$
    select '@channel'
$$;

-- A receipt names one attempt: the job's id and the claim's token. This reads an array of them, in
-- the order of their ids. places has each one's place in it; one that comes twice counts the first time.
create or replace function @._read_receipts(p_receipts text[], out places integer[], out ids bigint[], out tokens bigint[])
language plpgsql immutable as $$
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
$$;

-- Locks the jobs whose receipts still hold, and their keys. place is a receipt's place in the array.
create or replace function @._lock_receipts(p_receipts text[])
returns table (place integer, id bigint, token bigint, row_id tid, has_key boolean, cancel_requested boolean, attempt integer,
               deadline timestamptz)
language plpgsql as $$
#variable_conflict use_column
declare
    v_read record := @._read_receipts(p_receipts);
begin
    if exists (select from @.running where id = any(v_read.ids) and has_key) then
        perform @._lock_keys(v_read.ids);
    end if;
    return query
    select o.place, o.id, o.token, r.ctid, r.has_key, r.cancel_requested, r.attempt, r.deadline
    from unnest(v_read.places, v_read.ids, v_read.tokens) o(place, id, token),
        lateral (select ctid, * from @.running where id = o.id and token = o.token
                 and coalesce(deadline > clock_timestamp(), false) for update) r;
end
$$;

-- A rescue skips locked jobs, so a worker that froze in a transaction would keep them for ever.
-- This has the server end such a session once it has been silent for the rest of its lease, and
-- for at least 5 seconds. A limit on idle time that the database or the client has set stays.
create or replace function @._limit_idle_time(p_deadline timestamptz) returns void
language plpgsql as $$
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

-- Takes back the jobs whose deadlines have passed, of one queue or of all, and returns how many.
-- If what follows from that needs a lock that someone holds, it leaves them for the next call.
create or replace function @._rescue_overdue(p_now timestamptz, p_queue text default null) returns integer
language plpgsql set lock_timeout = '100ms' as $$
declare
    v_ids bigint[];
begin
    v_ids := array(
        select id from @.running where deadline <= p_now and coalesce(queue = p_queue, true)
        order by deadline limit 1000 for update skip locked);
    if v_ids <> '{}' then
        v_ids := @._try_lock_keys(v_ids);
        perform @._record_crashes(v_ids, 'the worker did not complete or extend this attempt within its lease');
    end if;
    return cardinality(v_ids);
exception when lock_not_available or deadlock_detected then
    return 0;
end
$$;

-- Once a second, this tells Diagnose that the worker exists and, if no pool is running, does the
-- upkeep. A pool does that in a short transaction of its own. Here it is part of the caller's,
-- which may stay open and keep the locks, so it is left to the pools whenever there are any.
create or replace function @._sql_worker_upkeep(p_queue text, p_kinds text[]) returns void
language plpgsql set lock_timeout = '100ms' as $$
declare
    c_every constant interval := '1 second';
    v_now   timestamptz := clock_timestamp();
    v_name  text := left(concat_ws(' ', session_user, nullif(current_setting('application_name'), '')), 200);
    v_kinds bigint := coalesce(hash_array_extended(p_kinds, 0), 0);
    v_more  boolean := false;
begin
    -- Workers that are alike share a row, and whichever has the lock writes it.
    if exists (select from @.sql_worker where queue = p_queue and name = v_name and kinds_hash = v_kinds and seen_at > v_now - c_every) then
        return;
    elsif not pg_try_advisory_xact_lock(@lock_space # (hashtext(p_queue || v_name || v_kinds) & 1023), @._sql_worker_lock_class()) then
        return;
    end if;
    if not exists (select from @.lease where not pull and not revoked and expires_at > v_now and expires_at - duration > v_now - interval '1 minute') then
        begin
            v_more := @._upkeep(0, '{}', '-infinity')->>'more';
        exception when lock_not_available or deadlock_detected then
            null; -- the caller's transaction must not fail on this account
        end;
    end if;
    -- If upkeep has more to do, an earlier time makes the next call go on with it.
    insert into @.sql_worker (queue, name, kinds_hash, kinds, seen_at)
    values (p_queue, v_name, v_kinds, p_kinds, case when v_more then v_now - c_every else clock_timestamp() end)
    on conflict (queue, name, kinds_hash) do update set seen_at = excluded.seen_at;
exception when lock_not_available then
    null;
end
$$;

-- Claims for a SQL worker, and returns the jobs in the order in which to work them.
--
-- Under a backlog, a call resumes where the session's last one stopped, so that it need not walk
-- the dead index entries at the head of the queue. It still reads from the head every 100 ms, and
-- whenever it finds too few jobs. The position is only a shortcut, so a pooler may lose it.
create or replace function @._claim_for_sql_worker(p_queue text, p_max integer, p_kinds text[], p_token bigint, p_lease interval)
returns @._claimed[]
language plpgsql as $$
declare
    c_setting constant text := 'queue.dequeue_@lock_space';
    v_now     timestamptz := clock_timestamp();
    v_request jsonb := jsonb_build_array(p_queue, p_kinds);
    v_cursor  jsonb := nullif(current_setting(c_setting, true), '');
    v_head_at bigint := v_cursor->'head_at'; -- when the session last read from the head
    v_jobs    @._claimed[] := '{}';
    v_reply   @._claimed[];
    v_last    @._claimed;
begin
    if v_cursor->'request' = v_request and v_head_at > @._unix_micros(v_now) - 100000 then
        v_jobs := array(
            select j from @._claim_queue(0, p_token, p_kinds, p_queue, p_max, 0, v_now + p_lease, (v_cursor->'priority')::integer,
                'epoch'::timestamptz + @._micros((v_cursor->'run_at')::bigint), (v_cursor->'id')::bigint) j
            where j.trailer is null);
    end if;
    if cardinality(v_jobs) < p_max then
        v_head_at := @._unix_micros(v_now);
        perform @._rescue_overdue(v_now, p_queue);
        -- A claim may stop early to set aside jobs that their groups' limits hold back. To the
        -- worker that would look like an empty queue, so we claim again.
        for pass in 1 .. 10 loop
            v_reply := array(select j from @._claim_queue(0, p_token, p_kinds, p_queue, p_max - cardinality(v_jobs), 0,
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

-- Takes up to max_jobs due jobs of a queue, of any kind unless kinds are given. Each must
-- be completed, failed or extended within the lease; otherwise it runs again.
create or replace function @.dequeue(
    queue text default 'default', max_jobs integer default 1, kinds text[] default null, lease interval default '1 minute'
) returns table (
    id bigint, kind text, payload json, attempt integer, max_attempts integer, group_name text, priority integer,
    metadata jsonb, created_at timestamptz, receipt text
) language plpgsql @pinned_plans as $$
declare
    v_token   bigint := ('x' || left(md5(gen_random_uuid()::text), 16))::bit(64)::bigint;
    v_jobs    @._claimed[];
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
    perform @._limit_idle_time(clock_timestamp() + lease), @._sql_worker_upkeep(queue, kinds);
    v_jobs := @._claim_for_sql_worker(queue, max_jobs, kinds, v_token, lease);
    return query
    select j.id, j.kind, j.payload::json, j.attempt, j.max_attempts, nullif(j.grp, ''), j.priority::integer,
           coalesce(j.metadata, '{}')::jsonb, 'epoch'::timestamptz + @._micros(j.created_at), j.id || ':' || lpad(to_hex(v_token), 16, '0')
    from unnest(v_jobs) j;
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
           array_agg(results[place]) as results, bool_or(has_key) as keyed, max(deadline) as deadline
    into j from @._lock_receipts(receipts);
    if j.ids is null then
        return v_held;
    end if;
    perform @._limit_idle_time(j.deadline);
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
    perform @._limit_idle_time(j.deadline);
    perform @._tally_attempts(array[j.id], false);
    error := left(coalesce(nullif(error, ''), 'the worker gave no reason'), 4096);
    while octet_length(error) > 4096 loop -- a character has up to four bytes
        error := left(error, -((octet_length(error) - 4096 + 3) / 4));
    end loop;
    retry_in := coalesce(retry_in, least(2 ^ least(j.attempt - 1, 20), 21600) * (0.8 + 0.4 * random()) * interval '1 second');
    perform @._apply_outcomes(array[j.id], array[case when permanent then 'fail' else 'retry' end],
        array[case when permanent is not true then (extract(epoch from least(greatest(retry_in, '0'), '365 days')) * 1e6)::bigint end],
        array[json_build_object('message', error)::text], null);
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
    end if;
    perform @._limit_idle_time(clock_timestamp() + lease);
    if j.cancel_requested then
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
