-- What a running attempt does in the database: its own transaction, and its progress.

-- Prepares a transaction for a handler. The tag lets evict() find it. The idle
-- limit replaces the database's, which knows nothing of the handler's timeout.
create function {{.Schema}}.open_attempt(p_tag bigint, p_idle_ms bigint) returns void
language plpgsql as $$
begin
    perform pg_try_advisory_xact_lock_shared(p_tag),
            set_config('idle_in_transaction_session_timeout', least(p_idle_ms, 2147483647)::text, true);
    if current_setting('transaction_timeout', true) <> '0' then
        perform set_config('transaction_timeout', '0', true);
    end if;
end
$$;

-- A cursor WITH HOLD is run at COMMIT. One over this function makes a
-- handler's own COMMIT fail; the library closes the cursor before it commits.
create function {{.Schema}}.refuse_commit() returns void
language plpgsql as $$
begin
    raise invalid_transaction_termination using
        message = 'queue: a handler must not commit its transaction; return nil instead';
end
$$;

-- Completes jobs inside their handler's transaction, all or none, and says
-- which. From here to COMMIT the rows are locked, so a client that freezes in
-- between is dropped after p_idle_ms.
create function {{.Schema}}.complete(p_ids bigint[], p_token bigint, p_results text[], p_keep bigint, p_idle_ms bigint)
returns boolean
language plpgsql {{.Pinned}} set lock_timeout = 0 as $$
declare
    v_rows tid[];
begin
    perform set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
    v_rows := array(
        select ctid from {{.Schema}}.job where id = any(p_ids) and token = p_token
        order by unique_key, id for update); -- as lock_jobs() does
    if cardinality(v_rows) < cardinality(p_ids) then
        return false;
    elsif '' = all(p_results) then
        perform {{.Schema}}.finish(v_rows, 'completed', {{.Schema}}.micros(p_keep));
    else
        perform {{.Schema}}.settle(p_ids, array_fill('complete'::text, array[cardinality(p_ids)]), null, null,
            p_results, {{.Schema}}.micros(p_keep));
    end if;
    return true;
end
$$;

create function {{.Schema}}.set_progress(p_id bigint, p_token bigint, p_progress text) returns boolean
language plpgsql {{.Pinned}} set lock_timeout = '20ms' as $$
begin
    update {{.Schema}}.job set progress = p_progress, changed_at = clock_timestamp() where id = p_id and token = p_token;
    return found;
end
$$;
