-- Each steering function takes ids and, unless null, the states that those jobs
-- must still be in once locked, and returns how many it changed. Live rows are
-- locked by key and then id, since a batch of inserts takes its twins by key.
-- History comes in a later statement, whose snapshot sees a job that moved there
-- meanwhile.
create function {{.Schema}}.lock_jobs(p_ids bigint[], p_states text[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select id from {{.Schema}}.job
        where id = any(p_ids) and (p_states is null or {{.Schema}}.state_of(state, run_at, attempt) = any(p_states))
        order by unique_key, id for update);
end
$$;

-- A running job is only flagged. Its pool's next heartbeat sees that, and the
-- job keeps its slot and its unique key until the attempt has really ended.
create function {{.Schema}}.cancel_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql {{.Pinned}} as $$
declare
    v_ids bigint[] := {{.Schema}}.lock_jobs(p_ids, p_states);
begin
    update {{.Schema}}.job set cancel_requested = true, changed_at = clock_timestamp()
    where id = any(v_ids) and token is not null;
    perform {{.Schema}}.settle_all(
        array(select id from {{.Schema}}.job where id = any(v_ids) and token is null), 'cancel', null);
    return cardinality(v_ids);
end
$$;

create function {{.Schema}}.delete_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql {{.Pinned}} as $$
declare
    v_ids  bigint[] := {{.Schema}}.lock_jobs(p_ids, p_states);
    v_rows tid[] := array(select ctid from {{.Schema}}.job where id = any(v_ids) and token is null);
    v_past bigint;
begin
    perform {{.Schema}}.finish(v_rows, 'cancelled', '0');
    delete from {{.Schema}}.history where ctid = any(array(
        select ctid from {{.Schema}}.history where id = any(p_ids) and (p_states is null or state = any(p_states))
        order by id for update));
    get diagnostics v_past = row_count;
    return cardinality(v_rows) + v_past;
end
$$;

-- Makes waiting, failed and cancelled jobs ready, with at least one attempt
-- left. A job whose unique key a newer twin has taken stays as it is.
create function {{.Schema}}.retry_jobs(p_ids bigint[], p_states text[]) returns bigint
language plpgsql {{.Pinned}} as $$
declare
    v_now   timestamptz := clock_timestamp();
    v_ids   bigint[] := {{.Schema}}.lock_jobs(p_ids, p_states);
    v_back  bigint[];
    v_id    bigint;
    v_count bigint := 0;
begin
    -- Cancelled jobs come back as failed ones, which hold no key, to share the steps below.
    with back as (
        insert into {{.Schema}}.job (id, run_at, created_at, started_at, expires_at, tick, attempt, max_attempts, snoozes,
            priority, debounced, state, queue, kind, grp, payload, progress, metadata, errors, schedule, unique_key)
        select id, run_at, created_at, started_at, expires_at, tick, attempt, max_attempts, snoozes,
            priority, debounced, 'failed', queue, kind, grp, payload, progress, metadata, errors, schedule, unique_key
        from (select * from {{.Schema}}.history
              where id = any(p_ids) and state = 'cancelled' and (p_states is null or 'cancelled' = any(p_states))
              order by id for update) h
        returning id
    )
    select array_agg(id) into v_back from back;
    v_ids := v_ids || v_back;

    v_count := {{.Schema}}.make_ready(
        array(select id from {{.Schema}}.job where id = any(v_ids) and token is null and unique_key is null), v_now);
    for v_id in
        select unnest(array_agg(id order by unique_key, id desc)) from {{.Schema}}.job
        where id = any(v_ids) and token is null and unique_key is not null
    loop
        begin
            v_count := v_count + {{.Schema}}.make_ready(array[v_id], v_now);
        exception when unique_violation then
            null;
        end;
    end loop;

    delete from {{.Schema}}.job where id = any(v_back) and changed_at is null;
    delete from {{.Schema}}.history where id = any(array(select id from {{.Schema}}.job where id = any(v_back)));
    if v_count > 0 then
        perform {{.Schema}}.rewind();
    end if;
    return v_count;
end
$$;

create function {{.Schema}}.make_ready(p_ids bigint[], p_now timestamptz) returns bigint
language plpgsql as $$
declare
    v_count bigint;
begin
    update {{.Schema}}.job
    set run_at = case when state = 'failed' then p_now else least(run_at, p_now) end,
        expires_at = case when expires_at > p_now then expires_at end,
        max_attempts = greatest(max_attempts, attempt + 1), state = 'waiting', wake_at = null, changed_at = p_now
    where id = any(p_ids);
    get diagnostics v_count = row_count;
    return v_count;
end
$$;
