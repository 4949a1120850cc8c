-- How a fair claim locks its jobs.

-- Locks up to p_limit jobs that have no group, after a position.
create or replace function @._lock_ungrouped(
    p_queue text, p_priority smallint, p_own_kinds text[], p_after_at timestamptz, p_after_id bigint, p_limit integer, p_now timestamptz
) returns table (row_id tid, bytes integer, max_batch smallint, kind text)
language plpgsql as $$
begin
    return query
    select w.ctid, w.bytes, w.max_batch, w.kind from @.waiting w
    where grp is null and queue = p_queue and priority = p_priority and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now
      and coalesce(w.kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
    order by run_at, id limit p_limit for update skip locked;
end
$$;

-- Locks up to p_share times its weight of jobs from each group that has room, in turn, and p_limit in all.
-- The group '' stands for the jobs that have none. p_cursors is the hash under which the claimer's
-- cursors are stored, or null if there are none.
create or replace function @._lock_in_turn(
    p_queue text, p_priority smallint, p_own_kinds text[], p_kinds text[], p_cursors bigint,
    p_groups text[], p_only_kinds text[], p_rooms integer[], p_weights integer[], p_heads bigint[],
    p_share integer, p_limit integer, p_after_at timestamptz, p_after_id bigint, p_now timestamptz
) returns table (row_id tid, bytes integer, max_batch smallint, kind text, name text)
language plpgsql as $$
#variable_conflict use_column
declare
    v_kind text := case when cardinality(p_kinds) = 1 then p_kinds[1] end;
begin
    if p_groups = '{""}' then
        return query select *, '' from @._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now);
    elsif array_remove(p_heads, null) <> '{}' then -- the groups are ordered
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_heads) g(name, room, head), lateral (
            select * from @._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select ctid, bytes, max_batch, kind from @.waiting
                where id = g.head and run_at <= p_now and (expires_at is null or expires_at > p_now)
                for update skip locked) head_of_line) j
        where g.room > 0 limit p_limit;
    elsif p_cursors is null and v_kind is not null then
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_weights) g(name, room, weight), lateral (
            select * from @._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select row_id, bytes, max_batch, kind from @._grouped_due
                where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash = hashtextextended(v_kind, 0) and grp = g.name
                  and queue = p_queue and kind = v_kind and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share::bigint * g.weight) for update skip locked) grouped) j
        where g.room > 0 limit p_limit;
    elsif p_cursors is null and p_kinds is null then
        return query
        select j.*, g.name from unnest(p_groups, p_rooms, p_weights) g(name, room, weight), lateral (
            select * from @._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            select * from (
                select row_id, bytes, max_batch, kind from @._grouped_due
                where queue = p_queue and priority = p_priority and grp = g.name
                  and coalesce(kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share::bigint * g.weight) for update skip locked) grouped) j
        where g.room > 0 limit p_limit;
    else
        return query
        select j.*, g.name from unnest(p_groups, p_only_kinds, p_rooms, p_weights) g(name, only_kind, room, weight), lateral (
            select * from @._lock_ungrouped(p_queue, p_priority, p_own_kinds, p_after_at, p_after_id, p_share, p_now) where g.name = ''
            union all
            -- The jobs after the group's cursor come first, and then any that have committed behind it.
            (select locked.*
             from (select) one
             left join (select * from @._group_cursor(p_queue, p_cursors, p_priority, g.name, p_now) where p_cursors is not null offset 0) c on true,
             lateral (select coalesce(c.after_at, '-infinity') as at, coalesce(c.after_id, 0) as id, false as behind
                      union all select '-infinity', 0, true where c.after_at is not null) start,
             lateral (select row_id from @._due_in_group(p_queue, p_priority, g.name, g.only_kind, p_kinds, start.at, start.id)
                      where not start.behind or (run_at, id) <= (c.after_at, c.after_id) offset 0) due,
             lateral (select ctid, bytes, max_batch, kind from @.waiting
                      where ctid = due.row_id and queue = p_queue and parked_until is null
                        and coalesce(kind = any(p_own_kinds), true) and (expires_at is null or expires_at > p_now)
                      for update skip locked) locked
             where g.name <> ''
             limit least(g.room, p_share::bigint * g.weight))) j
        where g.room > 0 limit p_limit;
    end if;
end
$$;

-- _lock_in_turn for a claim. The jobs come out of the claim's bytes and connections, and truncated says that those ran out.
create or replace function @._pick_jobs(
    p_claimer @._claimer, p_queue text, p_priority smallint, p_kinds text[], p_cursors bigint,
    p_groups text[], p_only_kinds text[], p_rooms integer[], p_weights integer[], p_heads bigint[],
    p_share integer, p_limit integer, p_after_at timestamptz, p_after_id bigint, p_now timestamptz,
    inout bytes bigint, inout connections integer, out rows tid[], out groups text[], out truncated boolean
) language plpgsql as $$
declare
    v_in_batch boolean := @._is_one_call(p_claimer);
    v_sizes    integer[];
    v_total    bigint := 0;
    v_in_tx    boolean[];
    v_taken    integer;
begin
    if 0 < any(p_rooms) then
        select array_agg(row_id), array_agg(name), array_agg(size), coalesce(sum(size), 0),
               array_agg(kind = any(p_claimer.tx_kinds)) filter (where p_claimer.tx_kinds is not null)
        into rows, groups, v_sizes, v_total, v_in_tx from (
            select *, @._claim_size(j.bytes, max_batch, v_in_batch) as size
            from @._lock_in_turn(p_queue, p_priority, p_claimer.kinds, p_kinds, p_cursors, p_groups, p_only_kinds, p_rooms, p_weights, p_heads,
                p_share, p_limit, p_after_at, p_after_id, p_now) j) picked;
    end if;

    -- Only the first job of a whole claim may be larger than what is left.
    v_taken := case when v_sizes[1] > bytes and bytes < @._reply_budget() then 0
                    else @._count_that_fit(v_sizes, v_total, bytes, v_in_tx, connections) end;
    bytes := bytes - v_total;
    connections := connections - coalesce(cardinality(array_positions(v_in_tx, true)), 0);
    truncated := bytes < 0 or connections < 0;
    if truncated then
        rows := nullif(rows[:v_taken], '{}');
        groups := groups[:v_taken];
    end if;
end
$$;
