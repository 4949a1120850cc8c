-- How groups take turns within one priority.

-- Starts up to p_room jobs of one priority. The first round goes from the group that was
-- served last to the end, and then from '' back to that group, taking one job from each, or as
-- many as its weight. If workers are left, further rounds share them among the groups that may have
-- more. credit is how many more jobs the group that was served last may take in its turn.
-- p_kinds comes from _kinds_to_read, and p_kinds_hash stands for all of the claimer's kinds.
-- p_after_at is null if no job without a group is due.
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
            if v_after is null and p_after_at is not null then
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
        if p.rows is not null and v_share < any(w.rooms) then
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
