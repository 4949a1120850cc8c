-- Durable steps, and the signals that they can wait for. A step is a row of step under its
-- name. It has finished once it has a finished_at, and is then never changed.

-- The outcome of a wait, which becomes its step's value, or null while the wait goes on.
--   time    true, once the deadline has passed
--   signal  an object with its "value" if the signal came by the deadline, and {} if it did not
--   jobs    the ids of those that did not complete, once all have ended
create or replace function @._outcome_of_wait(s @.step, p_now timestamptz) returns text
language plpgsql as $$
begin
    return case s.awaits
        when 'time' then case when s.deadline <= p_now then 'true' end
        when 'signal' then coalesce(
            (select json_build_object('value', value)::text from @.sent_signal where name = s.signal and sent_at <= coalesce(s.deadline, 'infinity')),
            case when s.deadline <= p_now then '{}' end)
        else (select case when count(*) filter (where ending = 'unfinished') = 0
                          then coalesce(json_agg(id) filter (where ending is distinct from 'completed'), '[]')::text end
              from unnest(s.job_ids) id, @._ending_of(id))
    end;
end
$$;

-- Begins or continues a wait, and finishes its step if it is over. A stored deadline stands.
create or replace function @._check_wait(p_id bigint, p_request jsonb, p_now timestamptz, out value text, out problem text)
language plpgsql as $$
declare
    s         @.step;
    v_missing bigint;
begin
    select * into s from @.step where job_id = p_id and name = p_request->>'name';
    if not found then
        s.job_id := p_id;
        s.name := p_request->>'name';
        s.awaits := p_request->>'awaits';
        s.signal := p_request->>'signal';
        s.started_at := p_now;
        s.deadline := p_now + @._micros((p_request->>'timeout')::bigint);
        s.job_ids := array(select distinct jsonb_array_elements(p_request->'jobs')::bigint);
        v_missing := (select min(id) from unnest(s.job_ids) id, @._ending_of(id) where ending is null);
        if v_missing is not null then
            problem := format('missing: job %s, which it was to wait for, does not exist', v_missing);
            return;
        elsif s.job_ids <> '{}' and @._closes_cycle(array[p_id], (select jsonb_object_agg(id, array[p_id]) from unnest(s.job_ids) id)) then
            problem := 'cycle: the jobs would wait for each other in a cycle';
            return;
        end if;
        insert into @.step (job_id, name, started_at, awaits, signal, deadline, job_ids)
        values (s.job_id, s.name, s.started_at, s.awaits, s.signal, s.deadline, s.job_ids);
    end if;
    value := coalesce(s.value, @._outcome_of_wait(s, p_now));
    if value is not null and s.finished_at is null then
        update @.step set finished_at = p_now, value = _check_wait.value, job_ids = null where job_id = p_id and name = s.name;
    end if;
end
$$;

-- Stores the steps of many attempts at once. p_requests is a JSON array of model.StepRequest,
-- and p_values has the values of those that are not waits. The reply is an array of
-- model.StepReply in the same order. The token fences each request.
create or replace function @._save_steps(p_requests jsonb, p_values text[]) returns json
language plpgsql @pinned_plans set lock_timeout = '200ms' as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_replies json[];
    v_waits   integer[];
    i         integer;
begin
    with request as materialized (
        select place::integer, (r->'job')::bigint as id, r, case
            when exists (select from @.running where id = (r->'job')::bigint and token = (r->'token')::bigint for key share skip locked) then 'ok'
            when exists (select from @.running where id = (r->'job')::bigint and token = (r->'token')::bigint offset 0) then 'locked'
            else 'lost'
        end as status
        from jsonb_array_elements(p_requests) with ordinality e(r, place)
    ), saved as (
        insert into @.step (job_id, name, started_at, finished_at, value)
        select id, r->>'name', v_now - @._micros((r->'took')::bigint), v_now, p_values[place]
        from request where status = 'ok' and not r ? 'awaits'
        on conflict do nothing -- a request is sent again if its reply is lost
    )
    select array_agg(json_build_object('status', status) order by place), array_agg(place) filter (where status = 'ok' and r ? 'awaits')
    into v_replies, v_waits from request;

    foreach i in array coalesce(v_waits, '{}') loop
        v_replies[i] := (select json_build_object('status', 'ok', 'value', value, 'problem', problem)
                         from @._check_wait((p_requests->(i - 1)->'job')::bigint, p_requests->(i - 1), v_now));
    end loop;
    return to_json(v_replies);
end
$$;

-- Stores a step inside its own transaction, which _begin_attempt began. Like _complete_in_tx it
-- raises an error if the attempt has lost the job, so the client need not wait before its COMMIT.
create or replace function @._save_step_in_tx(p_id bigint, p_token bigint, p_name text, p_value text) returns void
language plpgsql @pinned_plans set lock_timeout = 0 as $$
begin
    execute 'close queue_commit_guard';
    perform from @.running where id = p_id and token = p_token for key share;
    if not found then
        raise exception 'the attempt has lost its job' using errcode = 'QU001';
    end if;
    insert into @.step (job_id, name, started_at, finished_at, value) values (p_id, p_name, now(), clock_timestamp(), p_value);
end
$$;

-- A job's steps, as a JSON object of model.StoredStep by name.
create or replace function @._load_steps(p_id bigint) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (select coalesce(json_object_agg(name, json_build_object('awaits', awaits, 'value', value)), '{}') from @.step where job_id = p_id);
end
$$;

-- Blocks jobs that have just been given back, until the waits with these names are over.
create or replace function @._suspend_jobs(p_ids bigint[], p_steps text[]) returns void
language plpgsql as $$
declare
    v_joining    bigint[];
    v_jobs       bigint[];
    v_depends_on bigint[];
begin
    perform @._block_jobs(p_ids, 'time');
    with wait as materialized (
        select j.id, b.ctid as row, s.* from unnest(p_ids, p_steps) j(id, step),
            lateral (select ctid from @.blocked where id = j.id limit 1) b,
            lateral (select awaits, signal, deadline, job_ids from @.step where job_id = j.id and name = j.step limit 1) s
    ), described as (
        update @.blocked b set awaits = w.awaits, signal = w.signal, wake_at = w.deadline from wait w where b.ctid = w.row
    ), rechecked as (
        -- A signal that commits while this does would not see the job, nor we the signal.
        insert into @.recheck (job_id) select id from wait where awaits = 'signal'
    )
    select array_agg(id), array_agg(depends_on), array_agg(distinct id) into v_jobs, v_depends_on, v_joining
    from wait, unnest(job_ids) depends_on;

    if v_joining is not null then
        perform @._hold_jobs(v_depends_on);
        perform @._start_round(v_joining, array_fill(true, array[cardinality(v_joining)]));
        perform @._add_dependencies(v_jobs, v_depends_on, null);
    end if;
    perform @._review_blocked(p_ids);
end
$$;

-- Sends a signal, and says whether it was the first of its name. The callers have checked it.
create or replace function @._signal(p_name text, p_value text) returns boolean
language plpgsql @pinned_plans as $$
begin
    if not @._has_table_rights() then
        return @._signal_as_owner(p_name, p_value);
    end if;
    insert into @.sent_signal (name, sent_at, value) values (p_name, clock_timestamp(), p_value) on conflict do nothing;
    if not found then
        return false;
    end if;
    -- Upkeep looks again after we commit, which covers the jobs that we cannot see or lock.
    insert into @.recheck (signal) values (p_name);
    perform @._review_blocked(array(select id from @.blocked where signal = p_name for update skip locked));
    return true;
end
$$;

-- Sends a signal to the jobs that await it, now or within 30 days. It returns false, and
-- changes nothing, if a signal of that name has already been sent.
create or replace function @.signal(name text, value text default 'null') returns boolean
language plpgsql as $$
begin
    if coalesce(octet_length(name), 0) not between 1 and 255 then
        raise invalid_parameter_value using message = 'queue: signal: name must be 1 to 255 bytes';
    end if;
    return @._signal(name, @._check_json('signal', 'value', coalesce(value, 'null')));
end
$$;

create or replace function @.signal(name text, value json) returns boolean
language sql as $$ select @.signal(name, value::text) $$;

create or replace function @.signal(name text, value jsonb) returns boolean
language sql as $$ select @.signal(name, value::text) $$;
