-- How a claim walks from group to group, and learns how many jobs each may start.
--
-- Starting a query costs more the more parts it has, whether they run or not. So here and in
-- 84_picking.sql the common cases have short queries of their own.

-- Up to p_limit groups that have due jobs, after p_after and no further than p_upto. Each takes one
-- index probe, or one for each of p_kinds that it has, so the size of a group costs nothing.
-- only_kinds has that kind for a group that has just one of several p_kinds.
create or replace function @._next_groups(
    p_queue text, p_priority smallint, p_kinds text[], p_after text, p_upto text, p_limit integer, out groups text[], out only_kinds text[]
) language plpgsql as $$
declare
    v_kind text := p_kinds[1];
begin
    if p_kinds is null then
        groups := array(
            with recursive g(name) as (
                select p_after collate "C"
                union all
                select next.name from g, @._next_group(p_queue, p_priority, g.name) next where coalesce(next.name <= p_upto collate "C", true))
            select name from g offset 1 limit p_limit);
    elsif cardinality(p_kinds) = 1 then
        groups := array(
            with recursive g(name) as (
                select p_after collate "C"
                union all
                select next.name from g, @._next_group_of_kind(p_queue, p_priority, v_kind, g.name) next
                where coalesce(next.name <= p_upto collate "C", true))
            select name from g offset 1 limit p_limit);
    else
        -- reached has the group that the walk has come to in each kind. A step moves on those that are at the last group.
        with recursive g(name, reached) as (
            select p_after collate "C", array_fill(p_after, array[cardinality(p_kinds)]) collate "C"
            union all
            select next.* from g, lateral (
                select min(name collate "C") as name, array_agg(name) from (
                    select case k.name when g.name then (select name from @._next_group_of_kind(p_queue, p_priority, k.kind, g.name)) else k.name end
                    from (select unnest(p_kinds) as kind, unnest(g.reached) as name) k offset 0) k(name)) next
            where next.name <= coalesce(p_upto, next.name)
        )
        select coalesce(array_agg(name), '{}'),
               array_agg(case when cardinality(array_positions(reached, name)) = 1 then p_kinds[array_position(reached, name)] end)
        into groups, only_kinds from (select * from g offset 1 limit p_limit) g;
    end if;
end
$$;

-- _next_groups, with what the limits say about each group. p_busy counts each group's running jobs.
-- p_resumed is a group whose turn the last claim cut short: it comes first if it is p_after, and is
-- left out otherwise.
--
-- rooms says how many jobs the limits let each group start. For a group with no room,
-- untils is when its rate frees up, or heads is the job that holds its line. For an
-- ordered group that has room, heads is the one job that may start. A call of a batch handler
-- counts once in each of its groups, so for such a claimer any room is room for all.
create or replace function @._walk_groups(
    p_claimer @._claimer, s @.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb,
    p_after text, p_upto text, p_resumed text, p_limit integer, p_now timestamptz,
    out groups text[], out only_kinds text[], out rooms integer[], out weights integer[], out heads bigint[], out untils timestamptz[]
) language plpgsql as $$
declare
    v_jobs_per_start bigint := case when p_claimer.linger is null then 1 else 1000000 end;
    v_next record := @._next_groups(p_queue, p_priority, p_kinds, p_after, p_upto, p_limit);
begin
    groups := v_next.groups;
    only_kinds := v_next.only_kinds;
    if p_resumed = p_after then
        groups := p_resumed || groups;
        only_kinds := null::text || only_kinds;
    elsif p_resumed = any(groups) then -- it is the last, since the walk ends where it began
        groups := trim_array(groups, 1);
        only_kinds := trim_array(only_kinds, 1);
    end if;

    if groups = '{}' then
        return;
    elsif s.ordered or s.has_group_settings or s.group_rate is not null then
        select array_agg(greatest(0, least(1000000, least(l.concurrency - busy, coalesce(r.room, l.rate)) * v_jobs_per_start,
                   case when s.ordered then (busy = 0 and h.startable is true)::integer end))::integer),
               array_agg(l.weight),
               array_agg(case when not h.startable or busy = 0 and coalesce(r.room, 1) > 0 then h.id end),
               array_agg(case when r.room <= 0 then r.free_at end)
        into rooms, weights, heads, untils
        from (select name, coalesce((p_busy->>name)::integer, 0) as busy from unnest(groups) name offset 0) g
        cross join lateral @._limits_of_group(s, name) l
        left join lateral @._rate_room(p_queue, name, l.rate, l.rate_per, p_now) r on true
        left join lateral (
            select id, stored_in = 'waiting' and run_at <= p_now and coalesce(kind = any(p_claimer.kinds), true) as startable
            from @._first_in_line(p_queue, name) where s.ordered offset 0) h on true;
    else
        rooms := array(
            select greatest(0, least(1000000, (s.group_concurrency - coalesce((p_busy->>name)::integer, 0)) * v_jobs_per_start))::integer
            from unnest(groups) name);
        weights := array_fill(1, array[cardinality(groups)]);
    end if;
end
$$;
