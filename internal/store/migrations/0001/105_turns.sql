-- How groups take turns within one priority.

-- Walks up to p_limit groups that have due jobs, after p_after and no further
-- than p_upto, by one index probe each: the size of a group costs nothing. For
-- each it says how many jobs the limits let start. For a blocked group, until is
-- when its rate frees up, or head is the job that holds it. Under Ordered, head
-- is otherwise the one job that may start.
create function {{.Schema}}.walk(
    s {{.Schema}}.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb,
    p_after text, p_upto text, p_limit integer, p_now timestamptz,
    out groups text[], out rooms integer[], out heads bigint[], out untils timestamptz[]
) language plpgsql as $$
begin
    with recursive g(name, n) as (
        select p_after collate "C", 0
        union all
        select next.grp, n + 1 from g, lateral (
            select grp from {{.Schema}}.job
            where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority
              and grp > g.name and kind = any(p_kinds)
            order by grp, run_at limit 1) next
        where n < p_limit and (p_upto is null or next.grp <= p_upto)
    )
    select array_agg(name),
           array_agg(greatest(0, least(1000000, s.group_concurrency - busy, coalesce(r.room, s.group_rate),
               case when s.ordered then (busy = 0 and h.startable)::integer end))::integer),
           array_agg(case when h.startable and busy = 0 and coalesce(r.room, 1) > 0 or not h.startable and h.state <> 'running' then h.id end),
           array_agg(case when r.room <= 0 then r.free_at end)
    into groups, rooms, heads, untils
    from g
    cross join lateral (select coalesce((p_busy->>name)::integer, 0) as busy offset 0) b
    left join lateral {{.Schema}}.rate_room(p_queue, name, s.group_rate, s.group_rate_per, p_now) r on true
    left join lateral (
        select id, state, state = 'waiting' and run_at <= p_now and kind = any(p_kinds) as startable
        from {{.Schema}}.job
        where s.ordered and queue = p_queue and grp between name and name -- not "=", or the primary key could supply the order
        order by grp, id limit 1) h on true
    where n > 0;
end
$$;

-- Locks up to p_share jobs from each group that has room, in turn, and p_limit
-- in all. The group '' stands for the jobs that have none. They come out of the
-- reply's budget, which is negative once the reply is full.
create function {{.Schema}}.pick(
    p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_rooms integer[], p_heads bigint[],
    p_share integer, p_limit integer, p_after_at timestamptz, p_after_id bigint, p_now timestamptz,
    p_budget bigint, out rows tid[], out groups text[], out budget bigint
) language plpgsql as $$
declare
    v_weights integer[];
begin
    select array_agg(row), array_agg(name), array_agg(weight), p_budget - coalesce(sum(weight), 0)
    into rows, groups, v_weights, budget from (
        select j.*, g.name from unnest(p_groups, p_rooms, p_heads) g(name, room, head), lateral (
            select * from (
                select ctid as row, {{.Schema}}.weight(payload, progress, errors) from {{.Schema}}.job
                where g.name = '' and state = 'waiting' and grp is null and queue = p_queue and priority = p_priority
                  and (run_at, id) > (p_after_at, p_after_id) and run_at <= p_now
                  and kind = any(p_kinds) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit p_share for update skip locked) ungrouped
            union all
            select * from (
                select ctid, {{.Schema}}.weight(payload, progress, errors) from {{.Schema}}.job
                where g.name <> '' and g.head is null
                  and state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
                  and kind = any(p_kinds) and (expires_at is null or expires_at > p_now)
                order by run_at, id limit least(g.room, p_share) for update skip locked) grouped
            union all
            select * from (
                select ctid, {{.Schema}}.weight(payload, progress, errors) from {{.Schema}}.job
                where g.head is not null and id = g.head and token is null and state <> 'failed' and run_at <= p_now
                  and (expires_at is null or expires_at > p_now)
                for update skip locked) head_of_line
        ) j
        where g.room > 0
        limit p_limit
    ) picked;
    if budget < 0 then
        rows := rows[:{{.Schema}}.fitting(v_weights, p_budget)];
        groups := groups[:cardinality(rows)];
    end if;
end
$$;

create type {{.Schema}}.lap as (
    jobs    {{.Schema}}.claimed[],
    groups  text[],      -- of those jobs
    served  text,
    budget  bigint,      -- as for pick()
    cut     boolean,     -- stopped early; claim again
    free_at timestamptz  -- when it is next worth claiming
);

-- Starts up to p_room jobs of one priority. A lap goes from the group last
-- served to the end, then from '' back to it, taking one job from each. If
-- workers are left, the groups that may have more share them evenly.
create function {{.Schema}}.take_turns(
    s {{.Schema}}.queue_setting, p_queue text, p_priority smallint, p_kinds text[], p_busy jsonb, p_room integer,
    p_served text, p_budget bigint, p_after_at timestamptz, p_after_id bigint,
    p_lease bigint, p_token bigint, p_seq bigint, p_now timestamptz
) returns {{.Schema}}.lap
language plpgsql as $$
declare
    lap       {{.Schema}}.lap := row('{}', '{}', p_served, p_budget, false, null);
    v_began   timestamptz := clock_timestamp();
    v_after   text := p_served;
    v_phase   text := 'to the end';
    v_chunk   integer;
    v_skipped integer := 0;
    v_parked  integer := 0;
    v_tired   boolean := false;
    v_blocked integer;
    v_share   integer;
    v_groups  text[] := '{}';    -- that may have more, for the later rounds
    v_rooms   integer[] := '{}';
    w         record;            -- the groups of this step
    p         record;            -- the jobs picked from them
begin
    while p_room > 0 and not lap.cut loop
        v_share := 1;
        if v_phase = 'rounds' then
            exit when v_groups = '{}' or v_groups is null;
            select v_groups as groups, v_rooms as rooms, null::bigint[] as heads into w;
            v_share := greatest(p_room / cardinality(v_groups), 1);
        else
            v_chunk := p_room + least(v_skipped, 1000); -- longer strides over blocked groups
            w := {{.Schema}}.walk(s, p_queue, p_priority, p_kinds, p_busy, coalesce(v_after, ''),
                case when v_phase = 'from the start' then p_served end, v_chunk, p_now);
            v_blocked := coalesce(cardinality(array_positions(w.rooms, 0)), 0);
            if v_blocked > 0 then
                v_skipped := v_skipped + v_blocked;
                lap.free_at := least(lap.free_at, (select min(until) from unnest(w.untils) until));
                -- Parking pays only where blocked groups crowd the walk.
                if v_skipped > 256 and not s.stale then
                    select v_parked + {{.Schema}}.park(p_queue, p_priority, array_agg(name), array_agg(head), array_agg(until), p_now)
                    into v_parked
                    from unnest(w.groups, w.rooms, w.heads, w.untils) g(name, room, head, until) where room = 0;
                end if;
                -- A walk that parking cannot shorten rests, and lets others have the lock.
                v_tired := v_skipped > 1000 and clock_timestamp() > v_began + interval '100 ms';
                lap.cut := v_parked >= 2000 or v_tired and v_parked > 0;
            end if;
            v_chunk := v_chunk - coalesce(cardinality(w.groups), 0); -- above 0 where the walk ran out
            if v_after is null then
                w.groups := ''::text || w.groups;
                w.rooms := 1000000 || w.rooms;
                w.heads := null::bigint || w.heads;
            end if;
        end if;

        p := {{.Schema}}.pick(p_queue, p_priority, p_kinds, w.groups, w.rooms, w.heads,
            v_share, p_room, p_after_at, p_after_id, p_now, lap.budget);
        if p.rows is not null then
            lap.budget := p.budget;
            lap.jobs := lap.jobs || array(select j from {{.Schema}}.start(p.rows, p_lease, p_token, p_seq, p_now) j);
            lap.groups := lap.groups || p.groups;
            lap.served := p.groups[cardinality(p.groups)];
            p_room := p_room - cardinality(p.rows);
        end if;
        exit when p_room = 0 or lap.budget < 0;

        -- A group stays in while it gives its whole share and has room for more.
        if v_phase = 'rounds' then
            v_groups := '{}';
            v_rooms := '{}';
        end if;
        if p.rows is not null then
            select v_groups || array_agg(name), v_rooms || array_agg(room - v_share) into v_groups, v_rooms
            from unnest(w.groups, w.rooms) g(name, room),
                 (select jsonb_object_agg(name, n) as given from (select name, count(*) as n from unnest(p.groups) name group by name) c) t
            where room > v_share and (given->>name)::integer = v_share;
        end if;

        if v_phase <> 'rounds' then
            v_after := w.groups[cardinality(w.groups)];
            if lap.cut or v_tired then
                lap.served := v_after;
                lap.free_at := least(lap.free_at, clock_timestamp() + interval '100 ms');
                exit;
            elsif v_chunk > 0 then
                v_after := null;
                v_phase := case v_phase when 'to the end' then 'from the start' else 'rounds' end;
            end if;
        end if;
    end loop;
    return lap;
end
$$;
