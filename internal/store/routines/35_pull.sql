-- A claim by a client that runs no pool. Such a client keeps no cursor and no lease
-- between calls, so this reads the queue from its head, and creates the lease only if
-- it takes a job. A pull that finds nothing due writes nothing.
--
-- p_spec is a model.LeaseSpec as JSON, and p_version the caller's schema version.
create or replace function @._pull(
    p_lease bigint, p_token bigint, p_spec jsonb, p_version integer, p_queue text, p_max integer, p_horizon bigint
) returns setof @._claimed
language plpgsql @pinned_plans as $$
declare
    c_priorities constant smallint[] := '{4,3,2,1,0,-1,-2,-3,-4}';
    c_head_at    constant timestamptz[] := array_fill('-infinity'::timestamptz, '{9}');
    c_head_id    constant bigint[] := array_fill(0, '{9}');
    v_kinds      text[] := array(select jsonb_array_elements_text(p_spec->'kinds'));
    v_now        timestamptz := clock_timestamp();
    v_setting    @.queue_setting;
    v_grouped    boolean;
    v_next       timestamptz;
    v_rows       bigint;
begin
    if @._has_left_behind(p_version) then
        raise exception 'the schema is too new for this client' using errcode = 'QU003';
    elsif current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'a claim needs READ COMMITTED' using errcode = 'QU002';
    end if;
    select * into v_setting from @.queue_setting where name = p_queue;
    if v_setting.paused is not true then
        select v_setting.stale or (select due from @._grouped_job_due(p_queue, v_now)), at into v_grouped, v_next
        from @._next_due(p_queue, v_kinds, '-infinity', v_now + @._micros(p_horizon));
    end if;
    if (v_grouped or v_next <= v_now) is not true then
        return next @._claim_trailer(json_build_object('now', @._utc(v_now), 'next', @._utc(v_next)));
        return;
    end if;

    -- A client that freezes without reading its reply would keep this transaction's locks.
    perform set_config('tcp_user_timeout', ((p_spec->>'duration')::bigint / 1000000)::text, true);
    -- If a claim holds the queue's lock alone, limits have just been set.
    if v_grouped or v_setting.limited or not pg_try_advisory_xact_lock_shared(@._claim_lock(p_queue), @._claim_lock_class()) then
        return query select * from @._claim_fair(
            p_lease, null, p_token, v_kinds, null, 0, p_horizon, p_queue, p_max, c_priorities, c_head_at, c_head_id);
    else
        return query select * from @._claim(
            p_lease, null, p_token, v_kinds, null, 0, p_horizon, false, array[p_queue], array[p_max], '{1}', '{9}',
            c_priorities, c_head_at, c_head_id);
    end if;
    get diagnostics v_rows = row_count;
    if v_rows > 1 then -- one is the trailer
        perform @._create_lease(p_lease, p_spec, null);
    end if;
end
$$;
