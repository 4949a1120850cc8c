-- Claims by clients that run no pool: Go's pulls, and SQL workers.

-- Claims from one queue, by whichever claim it needs. It reads from the head, except that the
-- priority p_priority, if given, is read after a position. If nothing is due, it writes nothing.
create or replace function @._claim_queue(
    p_lease bigint, p_token bigint, p_kinds text[], p_queue text, p_max integer, p_horizon bigint, p_deadline timestamptz,
    p_priority integer, p_after_at timestamptz, p_after_id bigint
) returns setof @._claimed
language plpgsql as $$
declare
    c_priorities constant smallint[] := '{4,3,2,1,0,-1,-2,-3,-4}';
    v_after_at   timestamptz[] := array_fill('-infinity'::timestamptz, '{9}');
    v_after_id   bigint[] := array_fill(0, '{9}');
    v_claimer    @._claimer;
    v_now        timestamptz := clock_timestamp();
    v_setting    @.queue_setting;
    v_grouped    boolean;
    v_next       timestamptz := v_now;
begin
    select * into v_setting from @.queue_setting where name = p_queue;
    v_grouped := v_setting.stale or (select due from @._grouped_work(p_queue, p_kinds, v_now));
    if p_priority is not null then
        v_after_at[5 - p_priority] := p_after_at;
        v_after_id[5 - p_priority] := p_after_id;
    else
        select at into v_next from @._next_due(p_queue, p_kinds, '-infinity', v_now + @._micros(p_horizon));
    end if;
    if v_setting.paused or (v_grouped or v_next <= v_now) is not true then
        return next @._claim_trailer(json_build_object('now', @._utc(v_now), 'next', case when v_next > v_now then @._utc(v_next) end));
        return;
    end if;

    v_claimer.lease := p_lease;
    v_claimer.token := p_token;
    v_claimer.kinds := p_kinds;
    v_claimer.deadline := p_deadline;
    -- If a claim holds the queue's lock alone, limits have just been set.
    if v_grouped or v_setting.limited or not pg_try_advisory_xact_lock_shared(@._claim_lock(p_queue), @._claim_lock_class()) then
        return query select * from @._claim_fair(v_claimer, 0, p_horizon, p_queue, p_max, c_priorities, v_after_at, v_after_id);
    else
        return query select * from @._claim(v_claimer, 0, p_horizon, false, array[p_queue], array[p_max], '{1}', '{9}',
            c_priorities, v_after_at, v_after_id);
    end if;
end
$$;

-- A pull keeps no lease between calls, so this creates one if it takes a job. p_spec is a
-- model.LeaseSpec as JSON, and p_version the caller's schema version.
create or replace function @._pull(
    p_lease bigint, p_token bigint, p_spec jsonb, p_version integer, p_queue text, p_max integer, p_horizon bigint
) returns setof @._claimed
language plpgsql @pinned_plans as $$
declare
    v_rows bigint;
begin
    if @._has_left_behind(p_version) then
        raise exception 'the schema is too new for this client' using errcode = 'QU003';
    elsif current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'a claim needs READ COMMITTED' using errcode = 'QU002';
    end if;
    -- A client that freezes without reading its reply would keep this transaction's locks.
    perform set_config('tcp_user_timeout', ((p_spec->>'duration')::bigint / 1000000)::text, true);
    return query select * from @._claim_queue(p_lease, p_token, array(select jsonb_array_elements_text(p_spec->'kinds')),
        p_queue, p_max, p_horizon, null, null, null, null);
    get diagnostics v_rows = row_count;
    if v_rows > 1 then -- one is the trailer
        perform @._create_lease(p_lease, p_spec, null);
    end if;
end
$$;
