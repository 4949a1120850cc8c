-- What a running attempt does in the database: its own transaction, and its progress.

-- A cursor WITH HOLD is run at COMMIT. One over this function therefore makes a
-- handler's own COMMIT fail. _complete_in_tx closes the cursor.
create or replace function @._refuse_commit() returns void
language plpgsql as $$
begin
    raise invalid_transaction_termination using
        message = 'queue: a handler must not commit its transaction; return nil instead';
end
$$;

-- Prepares a transaction for a handler. The lock lets _terminate_holders find it. The
-- limit on idle time replaces the database's, which knows nothing of the handler's timeout.
create or replace function @._begin_attempt(p_owner bigint, p_idle_ms bigint) returns void
language plpgsql as $$
declare
    v_marked  boolean := pg_try_advisory_xact_lock_shared(@._owner_lock(p_owner));
    v_setting text := set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
begin
    v_setting := set_config('queue.attempt_role', current_setting('role'), true); -- the handler may set another
    if current_setting('transaction_timeout', true) <> '0' then
        v_setting := set_config('transaction_timeout', '0', true);
    end if;
    execute $guard$ declare queue_commit_guard cursor with hold for select @._refuse_commit() $guard$;
end
$$;

-- Completes the jobs of one claim inside their handler's transaction. If any is no
-- longer the claim's, it raises an error, so the transaction can only roll back. The
-- client can therefore send its COMMIT without waiting for the answer.
create or replace function @._complete_in_tx(p_rows tid[], p_ids bigint[], p_token bigint, p_results text[])
returns void
language plpgsql @pinned_plans set lock_timeout = 0 as $$
declare
    v_count integer := cardinality(p_ids);
    v_keyed integer;
    v_owned integer;
    v_guard refcursor := 'queue_commit_guard';
begin
    close v_guard;
    if v_count = 1 and @._complete_job(p_rows[1], p_ids[1], p_token, p_results[1]) then
        return;
    end if;

    -- Several jobs are locked in the order that _lock_jobs uses, so the two cannot deadlock.
    if exists (select from @.running where id = any(p_ids) and has_key) then
        perform @._lock_keys(p_ids);
    end if;
    select count(*), count(*) filter (where has_key), array_agg(row), array_agg(id), array_agg(result)
    into v_owned, v_keyed, p_rows, p_ids, p_results
    from (select * from unnest(p_ids, p_results) o(wanted, result) order by wanted offset 0) o,
        lateral (select ctid as row, id, has_key from @.running where id = o.wanted and token = p_token for update) r;
    if v_owned < v_count then
        raise exception 'the attempt has lost its job' using errcode = 'QU001';
    elsif v_keyed = 0 then
        perform @._complete_running(p_rows, p_ids, array_fill(p_token, array[v_count]), p_results);
    else
        perform @._apply_outcomes(p_ids, array_fill('complete'::text, array[v_count]), null, null, p_results);
    end if;
end
$$;

-- Stores a running job's progress, and says whether the job was still the attempt's.
create or replace function @._set_progress(p_id bigint, p_token bigint, p_progress text) returns boolean
language plpgsql @pinned_plans set lock_timeout = '20ms' as $$
begin
    update @.running set changed_at = clock_timestamp() where id = p_id and token = p_token;
    if not found then
        return false;
    end if;
    insert into @.job_detail (id, progress) values (p_id, p_progress) on conflict (id) do update set progress = excluded.progress;
    return true;
end
$$;
