-- How groups take turns within one priority.

-- Walks up to p_limit groups that have due jobs, after p_after and no further than
-- p_upto. Each takes one index probe, or one for each of p_kinds that it has, so the size of a group
-- costs nothing. only_kinds has that kind if there is just one, and otherwise null. p_busy
-- counts each group's running jobs. p_resumed is a group whose turn the last claim cut
-- short: it comes first if it is p_after, and is left out otherwise.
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
    v_in_batch  boolean := p_claimer.linger is not null;
    v_only_kind text := case when cardinality(p_kinds) = 1 then p_kinds[1] end;
begin
    -- reached has the group that the walk has come to in each kind. A step moves on those that are at the last group.
    with recursive g(name, reached, n) as (
        select p_after collate "C", array_fill(p_after, array[coalesce(cardinality(p_kinds), 0)]) collate "C", 0
        union all
        select next.name, next.reached, n + 1 from g, lateral (
            select name collate "C", null::text[] collate "C" as reached
            from @._next_group_of_kind(p_queue, p_priority, v_only_kind, g.name) where v_only_kind is not null
            union all
            select name, null from @._next_group(p_queue, p_priority, g.name) where p_kinds is null
            union all
            select min(name), array_agg(name) from (
                select case k.name when g.name then (select name from @._next_group_of_kind(p_queue, p_priority, k.kind, g.name)) else k.name end
                from (select unnest(p_kinds) as kind, unnest(g.reached) as name) k offset 0) k(name)
            having cardinality(p_kinds) > 1) next
        where n < p_limit and next.name <= coalesce(p_upto, next.name)
    )
    select array_agg(name),
           array_agg(coalesce(v_only_kind,
               case when cardinality(array_positions(reached, name)) = 1 then p_kinds[array_position(reached, name)] end)),
           array_agg(greatest(0, least(1000000, least(l.concurrency - busy, coalesce(r.room, l.rate)) * case when v_in_batch then 1000000::bigint else 1 end,
               case when s.ordered then (busy = 0 and h.startable)::integer end))::integer),
           array_agg(l.weight),
           array_agg(case when not h.startable or busy = 0 and coalesce(r.room, 1) > 0 then h.id end),
           array_agg(case when r.room <= 0 then r.free_at end)
    into groups, only_kinds, rooms, weights, heads, untils
    from g
    cross join lateral (select coalesce((p_busy->>name)::integer, 0) as busy offset 0) b
    cross join lateral @._limits_of_group(s, name) l
    left join lateral @._rate_room(p_queue, name, l.rate, l.rate_per, p_now) r on true
    left join lateral (
        select id, stored_in = 'waiting' and run_at <= p_now and coalesce(kind = any(p_claimer.kinds), true) as startable
        from @._first_in_line(p_queue, name) where s.ordered offset 0) h on true
    where case when n = 0 then name = p_resumed else name is distinct from p_resumed end;
end
$$;

-- Locks up to p_share times its weight of jobs from each group that has room, in turn, and p_limit in all.
-- The group '' stands for the jobs that have none. The jobs come out of the claim's bytes
-- and connections, and truncated says that those ran out. p_cursors is the hash under which
-- the claimer's cursors are stored, or null if there are none.
create or replace function @._pick_jobs(
    p_claimer @._claimer, p_queue text, p_priority smallint, p_kinds text[], p_cursors bigint,
    p_groups text[], p_only_kinds text[], p_rooms integer[], p_weights integer[], p_heads bigint[],
    p_share integer, p_limit integer, p_after_at timestamptz, p_after_id bigint, p_now timestamptz,
    inout bytes bigint, inout connections integer, out rows tid[], out groups text[], out truncated boolean
) language plpgsql as $$
declare
    v_kinds text[] := p_claimer.kinds;
    v_sizes integer[];
    v_total bigint;
    v_in_tx boolean[];
    v_taken integer;
begin
    select array_agg(row), array_agg(name), array_agg(size), coalesce(sum(size), 0),
           array_agg(kind = any(p_claimer.tx_kinds)) filter (where p_claimer.tx_kinds is not null)
    into rows, groups, v_sizes, v_total, v_in_tx from (
        select j.row, j.kind, @._claim_size(j.bytes, j.max_batch, @._is_one_call(p_claimer)) as size, g.name
        from unnest(p_groups, p_only_kinds, p_rooms, p_weights, p_heads) g(name, only_kind, room, weight, head), lateral (
            select * from (
                select ctid as row, w.bytes, max_batch, kind from @.waiting w
                where g.name = '' and grp is null and queue = p_queue and priority = p_priority
                  and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now
                  and coalesce(kind = any(v_kinds), true) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit p_share for update skip locked) ungrouped
            union all
            select * from (
                -- The jobs after the group's cursor come first, and then any that have committed behind it.
                select locked.*
                from (select) one
                left join (select * from @._group_cursor(p_queue, p_cursors, p_priority, g.name, p_now) where p_cursors is not null offset 0) c on true,
                lateral (select coalesce(c.after_at, '-infinity') as at, coalesce(c.after_id, 0) as id, false as behind
                         union all select '-infinity', 0, true where c.after_at is not null) start,
                lateral (select row_id from @._due_in_group(p_queue, p_priority, g.name, g.only_kind, p_kinds, start.at, start.id)
                         where not start.behind or (run_at, id) <= (c.after_at, c.after_id) offset 0) due,
                lateral (select ctid, w.bytes, max_batch, kind from @.waiting w
                         where ctid = due.row_id and queue = p_queue and parked_until is null
                           and coalesce(kind = any(v_kinds), true) and (expires_at is null or expires_at > p_now)
                         for update skip locked) locked
                where g.name <> '' and g.head is null
                limit least(g.room, p_share::bigint * g.weight)) grouped
            union all
            select * from (
                select ctid, w.bytes, max_batch, kind from @.waiting w
                where g.head is not null and id = g.head and run_at <= p_now and (expires_at is null or expires_at > p_now)
                for update skip locked) head_of_line
        ) j
        where g.room > 0
        limit p_limit
    ) picked;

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

-- Starts up to p_room jobs of one priority. The first round goes from the group that was
-- served last to the end, and then from '' back to that group, taking one job from each, or as
-- many as its weight. If workers are left, further rounds share them among the groups that may have
-- more. credit is how many more jobs the group that was served last may take in its turn.
-- p_kinds comes from _kinds_to_read, and p_kinds_hash stands for all of the claimer's kinds.
create or replace function @._take_turns(
    p_claimer @._claimer, s @.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_kinds_hash bigint, p_busy jsonb, p_room integer,
    p_after_at timestamptz, p_after_id bigint, p_seq bigint, p_now timestamptz,
    inout served text, inout credit integer, inout bytes bigint, inout connections integer,
    out jobs @._claimed[],
    out groups text[],       -- of those jobs
    out truncated boolean,   -- it stopped early, so the pool should claim again
    out free_at timestamptz  -- when it is next worth claiming
) language plpgsql as $$
declare
    c_crowded    constant integer := 256; -- parking pays only where more groups than this have no room
    v_began      timestamptz := clock_timestamp();
    v_start      text := served;
    v_after      text := served;
    v_resumed    text := case when credit > 0 then served end;
    v_own_weight integer;           -- of the resumed group, while its credit stands in for it
    v_phase      text := 'to the end';
    v_stride     integer;
    v_skipped    integer := 0;
    v_parked     integer := 0;
    v_too_long   boolean := false;
    v_no_room    integer;
    v_walked       text[];          -- the groups of the steps that met one with no room, for _park_over_rate
    v_walked_kinds text[];
    v_untils       timestamptz[];
    v_share      integer;
    v_more       text[] := '{}';    -- the groups that may have more, for the later rounds
    v_more_kinds text[] := '{}';
    v_more_rooms integer[] := '{}';
    v_weights    integer[] := '{}';
    v_cursors    bigint := (select p_kinds_hash from @.group_cursor where until > p_now order by until desc limit 1);
    v_read       bigint;            -- the index entries that picking jobs has read
    w            record;            -- the groups of this step
    p            record;            -- the jobs picked from them
begin
    jobs := '{}';
    groups := '{}';
    truncated := false;
    while p_room > 0 and not truncated loop
        v_share := 1;
        if v_phase = 'later rounds' then
            exit when v_more = '{}' or v_more is null;
            select v_more as groups, v_more_kinds as only_kinds, v_more_rooms as rooms, v_weights as weights, null::bigint[] as heads into w;
            v_share := greatest(p_room / cardinality(v_more), 1);
            if s.has_group_settings then
                v_share := greatest(p_room / (select sum(weight) from unnest(v_weights) weight), 1);
            end if;
        else
            v_stride := p_room + least(v_skipped, 1000); -- longer where many groups have no room
            w := @._walk_groups(p_claimer, s, p_queue, p_priority, p_kinds, p_busy, coalesce(v_after, ''),
                case when v_phase = 'from the start' then v_start end, v_resumed, v_stride, p_now);
            if w.groups[1] = v_resumed then
                v_own_weight := w.weights[1];
                w.weights[1] := credit;
                v_stride := v_stride + 1; -- it took no step of the walk
            end if;
            v_no_room := coalesce(cardinality(array_positions(w.rooms, 0)), 0);
            if v_no_room > 0 then
                v_skipped := v_skipped + v_no_room;
                if s.group_rate is not null or s.has_group_settings then
                    v_walked := v_walked || w.groups;
                    v_walked_kinds := v_walked_kinds || w.only_kinds;
                    v_untils := v_untils || w.untils;
                end if;
                if s.ordered and v_skipped > c_crowded and not s.stale then
                    select v_parked + @._park_followers(p_queue, p_priority, p_kinds, array_agg(name), array_agg(only_kind), array_agg(head))
                    into v_parked
                    from unnest(w.groups, w.only_kinds, w.rooms, w.heads) g(name, only_kind, room, head) where room = 0;
                end if;
                -- A long walk stops, so that others can have the lock.
                v_too_long := v_skipped > 4000 and clock_timestamp() > v_began + interval '100 ms';
                truncated := v_parked >= 2000;
            end if;
            v_stride := v_stride - coalesce(cardinality(w.groups), 0); -- above 0 if the walk ran out of groups
            if v_after is null then
                w.groups := ''::text || w.groups;
                w.only_kinds := null::text || w.only_kinds;
                w.rooms := 1000000 || w.rooms;
                w.weights := 1 || w.weights;
                w.heads := null::bigint || w.heads;
            end if;
        end if;

        v_read := @._group_entries_read();
        p := @._pick_jobs(p_claimer, p_queue, p_priority, p_kinds, v_cursors, w.groups, w.only_kinds, w.rooms, w.weights, w.heads,
            v_share, p_room, p_after_at, p_after_id, p_now, bytes, connections);
        bytes := p.bytes;
        connections := p.connections;
        v_read := @._group_entries_read() - v_read;
        if p.rows is not null then
            if v_read > 200 + (16 + coalesce(cardinality(p_kinds), 1)) * cardinality(p.rows) then -- most of them were dead
                perform @._move_group_cursors(p_queue, p_kinds_hash, p_priority, p_kinds,
                    array(select distinct name from unnest(p.groups) name where name <> ''), p_now);
                v_cursors := p_kinds_hash;
            end if;
            jobs := jobs || array(select j from @._start_jobs(p_claimer, p.rows, p_seq, p_now) j);
            groups := groups || p.groups;
            served := p.groups[cardinality(p.groups)];
            p_room := p_room - cardinality(p.rows);
            credit := case when s.has_group_settings and (p_room = 0 or p.truncated)
                then w.weights[array_position(w.groups, served)] - cardinality(array_positions(p.groups, served)) else 0 end;
        end if;
        truncated := truncated or p.truncated;
        exit when p_room = 0 or p.truncated;

        -- A group stays in the later rounds while it gives its whole share and has room for more.
        if v_phase = 'later rounds' then
            v_more := '{}';
            v_more_kinds := '{}';
            v_more_rooms := '{}';
            v_weights := '{}';
        end if;
        if p.rows is not null then
            select v_more || array_agg(name), v_more_kinds || array_agg(only_kind),
                   v_more_rooms || array_agg(room - v_share * weight), v_weights || array_agg(weight)
            into v_more, v_more_kinds, v_more_rooms, v_weights
            from unnest(w.groups, w.only_kinds, w.rooms, w.weights) g(name, only_kind, room, weight),
                 (select @._count_each(p.groups) as given offset 0) t
            where room > v_share * weight and (given->>name)::integer = v_share * weight;
            if v_more[1] = v_resumed then
                v_weights[1] := v_own_weight;
            end if;
        end if;

        if v_phase <> 'later rounds' then
            v_after := w.groups[cardinality(w.groups)];
            if truncated or v_too_long then
                served := v_after;
                credit := 0;
                exit;
            elsif v_stride > 0 then
                v_after := null;
                v_phase := case v_phase when 'to the end' then 'from the start' else 'later rounds' end;
            end if;
        end if;
    end loop;

    if v_untils is not null then
        select min(until) into free_at from unnest(v_untils) until;
    end if;
    if v_skipped > c_crowded then
        if free_at is not null and not s.stale then
            v_parked := v_parked + @._park_over_rate(p_queue, p_priority, p_kinds, v_walked, v_walked_kinds, v_untils,
                groups <> '{}' or v_too_long, v_skipped / 2, p_now);
        end if;
        truncated := truncated or v_too_long and v_parked > 0;
        -- Among so many groups, some rate is always about to free up. One walk serves all those that do
        -- in 40 times as long as this one took, or in a tenth of the rate's period if that is less.
        if free_at is not null or v_too_long then
            free_at := greatest(case when not v_too_long then free_at end,
                                p_now + least(40 * (clock_timestamp() - v_began), s.group_rate_per / 10));
        end if;
    end if;
end
$$;

-- How often each name occurs, as an object, so that a name can be looked up quickly.
create or replace function @._count_each(p_names text[]) returns jsonb
language plpgsql stable as $$
begin
    return (select jsonb_object_agg(name, n) from (select name, count(*) as n from unnest(p_names) name group by name) c);
end
$$;
