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
                          then coalesce(json_agg(id order by id) filter (where ending <> 'completed'), '[]')::text end
              from (
                  -- A job that has been deleted was cancelled first, unless it had completed.
                  select id, coalesce(e.ending, (
                      select counted_as from (select job_id, counted_as from @.dependency where depends_on = id offset 0) d
                      where job_id = s.job_id and counted_as = 'completed' limit 1), 'cancelled') as ending
                  from unnest(s.job_ids) id, @._ending_of(id) e offset 0) j)
    end;
end
$$;

-- Whether a job that waited for these others would come to wait for itself. The job that is
-- next in line for its key already waits for it.
create or replace function @._join_closes_cycle(p_id bigint, p_jobs bigint[]) returns boolean
language plpgsql as $$
begin
    return @._closes_cycle(array[p_id],
        coalesce((select jsonb_build_object(p_id, array[next_id]) from @._keys_of(array[p_id]) where next_id is not null), '{}')
        || (select jsonb_object_agg(id, array[p_id]) from unnest(p_jobs) id));
end
$$;

-- Begins or continues a wait, and finishes its step if it is over. A stored deadline stands.
create or replace function @._check_wait(p_id bigint, p_request jsonb, p_now timestamptz, out value text, out problem text)
language plpgsql as $$
declare
    s            @.step;
    v_missing    bigint;
    v_unfinished bigint[];
begin
    select * into s from @.step where job_id = p_id and name = p_request->>'name' for update;
    if not found then
        s.job_id := p_id;
        s.name := p_request->>'name';
        s.awaits := p_request->>'awaits';
        s.signal := p_request->>'signal';
        s.started_at := p_now;
        s.deadline := p_now + @._micros((p_request->>'timeout')::bigint);
        if s.awaits = 'signal' then
            perform @._forget_if_old(s.signal, p_now);
        elsif s.awaits = 'jobs' then
            s.job_ids := array(select distinct jsonb_array_elements(p_request->'jobs')::bigint);
            select min(id) filter (where ending is null), array_agg(id) filter (where ending = 'unfinished')
            into v_missing, v_unfinished from unnest(s.job_ids) id, @._ending_of(id);
            if v_missing is not null then
                problem := format('missing: job %s does not exist; a job that was not inserted in a StepTx may have been pruned', v_missing);
                return;
            elsif v_unfinished is not null and @._join_closes_cycle(p_id, v_unfinished) then
                problem := 'cycle: the jobs would wait for each other in a cycle';
                return;
            end if;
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

-- The highest id that has been given to a job.
create or replace function @._last_job_id() returns bigint language sql return coalesce(pg_sequence_last_value('job_id'), 0);

-- Marks a step's transaction for _step_committed, and returns _save_step_in_tx's p_last_job.
create or replace function @._begin_step(p_owner bigint) returns bigint
language plpgsql as $$
begin
    perform pg_advisory_xact_lock_shared(@._owner_lock(p_owner));
    return @._last_job_id();
end
$$;

-- Whether a step's transaction committed, for a client that got no answer to its COMMIT. While
-- the transaction is open that could still arrive, so this ends it and returns null: ask again.
-- A later attempt may have stored the step meanwhile, so the value must be the caller's too.
create or replace function @._step_committed(p_id bigint, p_name text, p_value text, p_owner bigint) returns boolean
language plpgsql @pinned_plans as $$
begin
    if not pg_try_advisory_xact_lock(@._owner_lock(p_owner)) then
        perform @._terminate_holders(array[p_owner]);
        return null;
    end if;
    return exists (select from @.step where job_id = p_id and name = p_name and value = p_value);
end
$$;

-- Keeps the jobs that this transaction has inserted from being pruned until job p_id is done, since
-- it may join them after they have ended. They become its dependencies in round 0, which is never counted.
--
-- A row that we can see, and whose transaction is in progress, is ours, even from a savepoint.
-- Its xmin has only the low 32 bits of that transaction's id, which is not below our own.
create or replace function @._keep_inserted_jobs(p_id bigint, p_last_job bigint) returns void
language plpgsql as $$
declare
    v_xid bigint := pg_current_xact_id()::text::bigint;
begin
    insert into @.dependency (job_id, depends_on, round, after_end, counted_as)
    select p_id, id, 0, true, 'unfinished'
    from (select id, (xmin::text::bigint - v_xid) & 4294967295 as later from @.job where id > p_last_job offset 0) j
    where case when later < 2147483648 then pg_xact_status((v_xid + later)::text::xid8) = 'in progress' end;
    if found and not exists (select from @._dependency_count(p_id)) then
        insert into @.dependency_count (job_id, seq, round, after_end, released) values (p_id, 0, 0, true, true) on conflict do nothing;
    end if;
end
$$;

-- Stores a step inside its own transaction, which _begin_attempt began. Like _complete_in_tx it
-- raises an error if the attempt has lost the job, so the client need not wait before its COMMIT.
create or replace function @._save_step_in_tx(p_id bigint, p_token bigint, p_name text, p_value text, p_last_job bigint) returns void
language plpgsql @pinned_plans set lock_timeout = 0 as $$
begin
    execute 'close queue_commit_guard';
    perform from @.running where id = p_id and token = p_token for key share;
    if not found then
        raise exception 'the attempt has lost its job' using errcode = 'QU001';
    end if;
    insert into @.step (job_id, name, started_at, finished_at, value) values (p_id, p_name, now(), clock_timestamp(), p_value);
    if @._last_job_id() > p_last_job then
        perform @._keep_inserted_jobs(p_id, p_last_job);
    end if;
end
$$;

-- A job's steps, as a JSON object of model.StoredStep by name.
create or replace function @._load_steps(p_id bigint) returns json
language plpgsql stable @pinned_plans as $$
begin
    return (select coalesce(json_object_agg(name, json_build_object('awaits', awaits, 'value', value)), '{}') from @.step where job_id = p_id);
end
$$;

-- Blocks a job that has just been given back until other jobs have ended, and says whether it did.
-- Since _check_wait, one of those may have been pruned, or have begun to wait for this one. The
-- step is then forgotten, so that the job's next run begins it again and is told.
create or replace function @._suspend_for_jobs(p_id bigint, p_step text, p_jobs bigint[]) returns boolean
language plpgsql as $$
begin
    if cardinality(@._hold_jobs(p_jobs)) < cardinality(p_jobs)
        or @._join_closes_cycle(p_id, array(select id from unnest(p_jobs) id, @._ending_of(id) where ending = 'unfinished')) then
        delete from @.step where job_id = p_id and name = p_step;
        return false;
    end if;
    perform @._block_jobs(array[p_id], 'jobs');
    perform @._start_round(array[p_id], array[true]);
    perform @._add_dependencies(array_fill(p_id, array[cardinality(p_jobs)]), p_jobs, null);
    return true;
end
$$;

-- Blocks jobs that have just been given back, until the waits with these names are over. A job whose
-- wait is not there, as after a failover that lost it, stays ready, or nothing would ever release it.
create or replace function @._suspend_jobs(p_ids bigint[], p_steps text[]) returns void
language plpgsql as $$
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
        lateral (select awaits, signal, deadline from @.step where job_id = j.id and name = j.step and finished_at is null limit 1) s;

    if v_blocked is not null then
        perform @._block_jobs(v_blocked, 'time');
        with wait as materialized (
            select w.*, b.ctid as row from unnest(v_blocked, v_awaits, v_signals, v_deadlines) w(id, awaits, signal, deadline),
                lateral (select ctid from @.blocked where id = w.id limit 1) b
        ), described as (
            update @.blocked b set awaits = w.awaits, signal = w.signal, wake_at = w.deadline from wait w where b.ctid = w.row
        )
        -- A signal that commits while this does would not see the job, nor we the signal.
        insert into @.recheck (job_id) select id from wait where awaits = 'signal';
    end if;
    foreach i in array coalesce(v_joining, '{}') loop
        if @._suspend_for_jobs(p_ids[i], p_steps[i], (select job_ids from @.step where job_id = p_ids[i] and name = p_steps[i])) then
            v_blocked := v_blocked || p_ids[i];
        end if;
    end loop;
    perform @._review_blocked(v_blocked);
    if coalesce(cardinality(v_blocked), 0) < cardinality(p_ids) then
        perform @._wake_all(); -- they have kept their places, behind the pools' cursors
    end if;
end
$$;

create or replace function @._signal_lifetime() returns interval language sql immutable as $$ select interval '720 hours' $$;

-- Deletes signals that the caller has locked. A job that was waiting for one may not have run since,
-- because its queue is paused or it has failed, so the value is first copied to its step.
create or replace function @._forget_signals(p_names text[], p_now timestamptz) returns void
language plpgsql as $$
begin
    update @.step s set finished_at = p_now, value = @._outcome_of_wait(s, p_now)
    where signal = any(p_names) and signal is not null and finished_at is null;
    delete from @.sent_signal where name = any(p_names);
end
$$;

-- Upkeep's share: forgets signals that are too old.
create or replace function @._prune_signals(p_now timestamptz) returns void
language plpgsql as $$
declare
    v_names text[] := array(
        select name from @.sent_signal where sent_at < p_now - @._signal_lifetime() order by sent_at limit 10000 for update skip locked);
begin
    if v_names <> '{}' then
        perform @._forget_signals(v_names, p_now);
    end if;
exception when lock_not_available then
    null; -- the next round tries again
end
$$;

-- Forgets a signal that is too old, in case upkeep has not yet.
create or replace function @._forget_if_old(p_name text, p_now timestamptz) returns void
language plpgsql as $$
begin
    -- "+ interval '0'" keeps the planner on the primary key.
    perform from @.sent_signal where name = p_name and sent_at + interval '0' < p_now - @._signal_lifetime() for update;
    if found then
        perform @._forget_signals(array[p_name], p_now);
    end if;
end
$$;

-- Sends a signal, and says whether it was the first of its name. The callers have checked it.
create or replace function @._signal(p_name text, p_value text) returns boolean
language plpgsql @pinned_plans as $$
begin
    if not @._has_table_rights() then
        return @._signal_as_owner(p_name, p_value);
    end if;
    perform @._forget_if_old(p_name, clock_timestamp());
    insert into @.sent_signal (name, sent_at, value) values (p_name, clock_timestamp(), p_value) on conflict do nothing;
    if not found then
        return false;
    end if;
    -- Upkeep looks again after we commit, which covers the jobs that we cannot see or lock. Under an
    -- older snapshot, locking a job that has moved would fail the caller's transaction, so all are left to it.
    insert into @.recheck (signal) values (p_name);
    if current_setting('transaction_isolation') = 'read committed' then
        perform @._review_blocked(array(select id from @.blocked where signal = p_name for update skip locked));
    end if;
    return true;
end
$$;

-- Sends a signal to the jobs that await it, now or within 30 days. It returns false, and
-- changes nothing, if a signal of that name has been sent in the last 30 days.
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
