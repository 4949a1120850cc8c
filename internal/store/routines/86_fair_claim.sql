-- The claim for a queue that has limits or grouped jobs. _claim sends pools here.

-- Counts the slots that a queue's running jobs take, and lists their groups ('' for none). A job
-- takes a slot. A call of a batch handler takes one in the queue, and one in each of its groups.
--
-- running has no index of every job by queue, since plain jobs would pay for it. Under
-- a concurrency limit each claim has a number, which is indexed. A job that runs now
-- was therefore either seen by the last count, which p_turn holds, or claimed since.
-- Only the first count after the limits change reads the whole table.
create or replace function @._count_running(
    p_queue text, p_turn @.turn, p_revision bigint, out slots integer, out groups text[], out open bigint[], out unnumbered bigint[]
) language plpgsql as $$
begin
    if p_turn.revision is distinct from p_revision then
        p_turn.seq := 0;
        p_turn.open := null;
        p_turn.unnumbered := array(select id from @.running where queue = p_queue and seq is null order by id);
    end if;
    with running as materialized (
        select j.* from unnest(p_turn.open) o(seq), lateral (
            select id, grp, seq, token, in_batch from @.running where queue = p_queue and seq between o.seq and o.seq order by seq) j
        union all
        (select id, grp, seq, token, in_batch from @.running where queue = p_queue and seq >= p_turn.seq order by seq)
        union all
        select id, grp, seq, token, in_batch from @.running where id = any(p_turn.unnumbered) and seq is null
    )
    select count(*) filter (where not in_batch) + count(distinct token) filter (where in_batch),
           array_agg(coalesce(grp, '')) filter (where not in_batch)
               || array(select coalesce(grp, '') from running where in_batch group by token, grp),
           array_agg(distinct seq) filter (where seq is not null), array_agg(id) filter (where seq is null)
    into slots, groups, open, unnumbered from running;
end
$$;

-- Claims for one queue. The arguments are as for _claim. Under limits, claims take turns
-- at the queue's lock, and each sees the last one's commit. A slot is then simply a row
-- of running, and lasts exactly as long as the attempt.
create or replace function @._claim_fair(
    p_claimer @._claimer, p_connections integer, p_horizon bigint, p_queue text, p_want integer,
    p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[]
) returns setof @._claimed
language plpgsql @pinned_plans set lock_timeout = '200ms' as $$
declare
    s           @.queue_setting;
    t           @.turn;
    v_live      boolean := @._check_lease(p_claimer.lease, p_claimer.epoch);
    v_kinds     bigint := coalesce(hash_array_extended(p_claimer.kinds, 0), 0);
    v_batch     boolean := p_claimer.linger is not null;
    v_exclusive boolean;
    v_counting  boolean;
    v_now       timestamptz;
    v_seq       bigint;
    v_running   text[] := '{}'; -- the group of each running job
    v_slots     integer;
    v_starts    integer := p_want; -- how many the queue's limits allow
    v_room      integer := 0;      -- how many more jobs to take
    v_counted   text[] := '{}';    -- the groups of the starts so far
    v_rate      record;
    v_cursor    record;
    v_taken     record;
    v_rows      tid[];
    v_groups    text[];         -- of the jobs just started
    v_positions json[];
    v_bytes     bigint := @._reply_budget();
    v_truncated boolean := false;
    v_turns     boolean;        -- this priority has grouped jobs for the claimer
    v_grouped   boolean := false; -- some priority has
    v_moved     boolean := false;
    v_next      timestamptz;
    v_scan      interval := '0';
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'limits need READ COMMITTED' using errcode = 'QU002';
    end if;
    v_exclusive := exists (select from @.queue_setting where name = p_queue and (limited or stale));
    if v_exclusive then
        perform pg_advisory_xact_lock(@._claim_lock(p_queue), @._claim_lock_class());
    else
        perform pg_advisory_xact_lock_shared(@._claim_lock(p_queue), @._claim_lock_class());
    end if;
    select * into s from @.queue_setting where name = p_queue;
    s.ordered := coalesce(s.ordered, false);
    s.stale := coalesce(s.stale, false);
    v_now := clock_timestamp();
    v_seq := @._next_claim_seq();

    if s.paused then
        v_starts := 0;
    elsif (s.limited or s.stale) and not v_exclusive then -- limits were set while we took the lock
        v_starts := 0;
        v_truncated := true;
    else
        v_truncated := @._unpark_due(p_queue, v_now);
        if s.stale then
            v_truncated := @._unpark_stale(p_queue, s.revision) or v_truncated;
        end if;
        select * into t from @.turn where queue = p_queue and kinds = v_kinds order by seq desc limit 1;
        t.served := coalesce(t.served, array_fill(''::text, array[9], array[-4]));
        if t.revision is distinct from s.revision then
            t.credit := null;
        end if;

        v_counting := coalesce(s.ordered or s.has_group_settings or s.concurrency > 0 or s.group_concurrency > 0, false);
        if v_counting then
            select * into v_slots, v_running, t.open, t.unnumbered from @._count_running(p_queue, t, s.revision);
            v_starts := least(v_starts, s.concurrency - v_slots);
        end if;
        if s.rate is not null then
            select * into v_rate from @._rate_room(p_queue, '', s.rate, s.rate_per, v_now);
            if coalesce(v_rate.room, s.rate) < v_starts then
                v_starts := coalesce(v_rate.room, s.rate);
                v_next := coalesce(v_rate.free_at, v_now + s.rate_per);
            end if;
        end if;
    end if;

    if v_starts > 0 then
        v_room := case when v_batch then p_want else v_starts end;
    end if;
    if v_room > 0 and p_claimer.linger > 0 then
        v_next := @._lingers_until(p_claimer, p_queue, p_want, p_priorities, p_after_at, p_after_id, v_now);
        v_room := case when v_next is null then v_room else 0 end;
    end if;

    if v_room > 0 then
        for v_cursor in
            select c.priority, coalesce(first.run_at, v_now) as at, coalesce(first.id - 1, 0) as id,
                   first.id is not null as has_ungrouped, clock_timestamp() - v_now as scan,
                   -- Most priorities are never used, and one probe tells so for all kinds.
                   case when t.served[c.priority] <> '' or (select true from @._next_group(p_queue, c.priority, ''))
                        then @._kinds_to_read(p_queue, c.priority, p_claimer.kinds, t.served[c.priority]) else '{}' end as kinds
            from unnest(p_priorities, p_after_at, p_after_id) c(priority, at, id)
            left join lateral @._first_after(p_queue, c.priority, p_claimer.kinds, c.at, c.id, v_now) first on true
        loop
            v_positions := v_positions || json_build_object('priority', v_cursor.priority, 'after_at', @._utc(v_cursor.at), 'after_id', v_cursor.id);
            v_scan := v_cursor.scan;
            v_turns := v_cursor.kinds is distinct from '{}';
            v_grouped := v_grouped or v_turns;
            continue when v_room = 0 or v_bytes < 0 or p_connections < 0 or not (v_cursor.has_ungrouped or v_turns);

            if v_turns then
                v_taken := @._take_turns(p_claimer, s, p_queue, v_cursor.priority, v_cursor.kinds, v_kinds,
                    case when s.ordered or s.has_group_settings or s.group_concurrency > 0 then @._count_each(v_running) end, v_room,
                    case when v_cursor.has_ungrouped then v_cursor.at end, v_cursor.id, case when v_counting then v_seq end, v_now,
                    t.served[v_cursor.priority], t.credit[v_cursor.priority], v_bytes, p_connections);
                return query select * from unnest(v_taken.jobs);
                v_moved := v_moved or v_taken.served <> t.served[v_cursor.priority];
                t.served[v_cursor.priority] := v_taken.served;
                if s.has_group_settings then
                    t.credit[v_cursor.priority] := v_taken.credit;
                end if;
                v_next := least(v_next, v_taken.free_at);
                select v_taken.groups, v_taken.bytes, v_taken.connections, v_truncated or v_taken.truncated
                into v_groups, v_bytes, p_connections, v_truncated;
            else -- there are no turns to take
                select rows, coalesce(groups, '{}'), bytes, connections, v_truncated or truncated
                into v_rows, v_groups, v_bytes, p_connections, v_truncated
                from @._pick_jobs(p_claimer, p_queue, v_cursor.priority, null, null, '{""}', null, '{1}', null, null,
                    v_room, v_room, v_cursor.at, v_cursor.id, v_now, v_bytes, p_connections);
                return query select * from @._start_jobs(p_claimer, v_rows, case when v_counting then v_seq end, v_now);
            end if;

            v_room := v_room - cardinality(v_groups);
            v_starts := cardinality(v_groups);
            if v_batch then -- the call is one start in the queue, and one in each group
                v_starts := (v_starts > 0 and v_counted = '{}')::integer;
                v_groups := array(select unnest(v_groups) except select unnest(v_counted));
                v_counted := v_counted || v_groups;
            end if;
            if s.rate is not null then
                perform @._log_starts(s, array_fill(''::text, array[v_starts]), v_now);
            end if;
            if s.group_rate is not null or s.has_group_settings then
                perform @._log_starts(s, array_remove(v_groups, ''), v_now);
            end if;
            v_running := v_running || v_groups;
        end loop;
        if v_room > 0 then
            v_next := least(v_next, (select at from @._next_due(p_queue, p_claimer.kinds, v_now, v_now + @._micros(p_horizon))));
        end if;
    end if;

    if v_moved or v_counting then
        delete from @.turn where ctid = (
            select ctid from @.turn where queue = p_queue and kinds = v_kinds and seq between t.seq and t.seq
            order by seq for update skip locked);
        if found or v_counting or t.seq is null then -- otherwise a claim beside this one has moved the turn on
            insert into @.turn (queue, kinds, seq, at, served, credit, open, unnumbered, revision)
            values (p_queue, v_kinds, v_seq, v_now, t.served, t.credit, t.open, t.unnumbered, case when v_counting then s.revision end);
        end if;
    end if;

    return next @._claim_trailer(json_build_object(
        'now', @._utc(v_now), 'next', @._utc(v_next), 'truncated', v_truncated, 'positions', v_positions,
        'fair', case when s.limited or s.stale or v_grouped then array[p_queue] end,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;
