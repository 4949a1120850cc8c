-- The claim for a queue that has limits or grouped jobs. claim() sends pools here.

-- Claims for one queue, whose lanes are as for claim(). With limits, claims take
-- turns under the queue's lock, each seeing the last one's commit; a slot is
-- then simply a running row, and lasts exactly as long as the attempt.
create function {{.Schema}}.claim_fair(
    p_lease bigint, p_epoch integer, p_token bigint, p_kinds text[], p_horizon bigint,
    p_queue text, p_want integer, p_priorities smallint[], p_after_at timestamptz[], p_after_id bigint[]
) returns setof {{.Schema}}.claimed
language plpgsql {{.Pinned}} set lock_timeout = '200ms' as $$
declare
    s           {{.Schema}}.queue_setting;
    t           {{.Schema}}.turn;
    lap         {{.Schema}}.lap;
    v_live      boolean := {{.Schema}}.check_lease(p_lease, p_epoch);
    v_kinds     bigint := hash_array_extended(p_kinds, 0);
    v_exclusive boolean;
    v_counting  boolean;
    v_now       timestamptz;
    v_seq       bigint;
    v_running   text[] := '{}'; -- the group of each running job
    v_room      integer := p_want;
    v_rate      record;
    v_lane      record;
    v_picked    record;
    v_lanes     json[];
    v_budget    bigint := {{.Schema}}.reply_budget();
    v_cut       boolean := false;
    v_grouped   boolean := false;
    v_moved     boolean := false;
    v_next      timestamptz;
    v_scan      interval := '0';
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise exception 'limits need READ COMMITTED' using errcode = 'QU002';
    end if;
    v_exclusive := exists (select from {{.Schema}}.queue_setting where name = p_queue and (limited or stale));
    if v_exclusive then
        perform pg_advisory_xact_lock({{.Schema}}.queue_lock(p_queue), -2);
    else
        perform pg_advisory_xact_lock_shared({{.Schema}}.queue_lock(p_queue), -2);
    end if;
    select * into s from {{.Schema}}.queue_setting where name = p_queue;
    s.ordered := coalesce(s.ordered, false);
    s.stale := coalesce(s.stale, false);
    v_now := clock_timestamp();
    v_seq := nextval({{.Literal "claim_seq"}});

    if s.paused then
        v_room := 0;
    elsif (s.limited or s.stale) and not v_exclusive then
        v_room := 0;
        v_cut := true;
    else
        v_cut := {{.Schema}}.unpark(p_queue, v_now);
        if s.stale then
            v_cut := {{.Schema}}.unpark_stale(p_queue, s.revision) or v_cut;
        end if;
        select * into t from {{.Schema}}.turn where queue = p_queue and kinds = v_kinds order by seq desc limit 1;
        t.served := coalesce(t.served, array_fill(''::text, array[9], array[-4]));

        -- Whatever runs now was open at the last count or has been claimed since,
        -- so the count never walks the dead entries of older claims.
        v_counting := coalesce(s.ordered or s.concurrency > 0 or s.group_concurrency > 0, false);
        if v_counting then
            select coalesce(array_agg(coalesce(grp, '')), '{}'), array_agg(distinct seq) into v_running, t.open from (
                select j.* from unnest(case when t.revision = s.revision then t.open end) o(seq), lateral (
                    select grp, seq from {{.Schema}}.job
                    where state = 'running' and queue = p_queue and seq between o.seq and o.seq order by seq) j
                union all
                (select grp, seq from {{.Schema}}.job
                 where state = 'running' and queue = p_queue and seq >= case when t.revision = s.revision then t.seq else 0 end
                 order by seq)
            ) running;
            v_room := least(v_room, s.concurrency - cardinality(v_running));
        end if;
        if s.rate is not null then
            select * into v_rate from {{.Schema}}.rate_room(p_queue, '', s.rate, s.rate_per, v_now);
            if coalesce(v_rate.room, s.rate) < v_room then
                v_room := coalesce(v_rate.room, s.rate);
                v_next := coalesce(v_rate.free_at, v_now + s.rate_per);
            end if;
        end if;
    end if;

    if v_room > 0 then
        for v_lane in
            select l.priority, coalesce(first.run_at, v_now) as at, coalesce(first.id - 1, 0) as id,
                   first.id is not null as plain, clock_timestamp() - v_now as scan,
                   -- From the last group served first, since dead entries lie behind it.
                   (select true from unnest(array[t.served[l.priority], '']) after, lateral (
                        select from {{.Schema}}.job
                        where state = 'waiting' and wake_at is null and queue = p_queue and priority = l.priority and grp > after
                        order by grp, run_at limit 1) j
                    limit 1) is not null as grouped
            from unnest(p_priorities, p_after_at, p_after_id) l(priority, at, id)
            left join lateral {{.Schema}}.first_in_lane(p_queue, l.priority, p_kinds, l.at, l.id, v_now) first on true
        loop
            v_lanes := v_lanes || json_build_object('Priority', v_lane.priority, 'AfterAt', {{.Schema}}.utc(v_lane.at), 'AfterID', v_lane.id);
            v_scan := v_lane.scan;
            v_grouped := v_grouped or v_lane.grouped;
            continue when v_room = 0 or v_budget < 0 or not (v_lane.plain or v_lane.grouped);

            if v_lane.grouped then
                lap := {{.Schema}}.take_turns(s, p_queue, v_lane.priority, p_kinds,
                    case when s.ordered or s.group_concurrency > 0 then
                        (select jsonb_object_agg(name, n) from (select name, count(*) as n from unnest(v_running) name group by name) c) end,
                    v_room, t.served[v_lane.priority], v_budget, v_lane.at, v_lane.id, p_lease, p_token, v_seq, v_now);
                return query select * from unnest(lap.jobs);
            else -- there are no turns to take
                v_picked := {{.Schema}}.pick(p_queue, v_lane.priority, p_kinds, '{""}', '{1}', null,
                    v_room, v_room, v_lane.at, v_lane.id, v_now, v_budget);
                continue when v_picked.rows is null;
                lap := row(null, v_picked.groups, t.served[v_lane.priority], v_picked.budget, false, null);
                return query select * from {{.Schema}}.start(v_picked.rows, p_lease, p_token, v_seq, v_now);
            end if;

            if s.rate is not null then
                perform {{.Schema}}.log_starts(p_queue, array_fill(''::text, array[cardinality(lap.groups)]), s.rate_per, v_now);
            end if;
            if s.group_rate is not null then
                perform {{.Schema}}.log_starts(p_queue, array_remove(lap.groups, ''), s.group_rate_per, v_now);
            end if;
            v_running := v_running || lap.groups;
            v_room := v_room - cardinality(lap.groups);
            v_moved := v_moved or lap.served <> t.served[v_lane.priority];
            t.served[v_lane.priority] := lap.served;
            v_budget := lap.budget;
            v_cut := v_cut or lap.cut or v_budget < 0;
            v_next := least(v_next, lap.free_at);
        end loop;
        if v_room > 0 then
            v_next := least(v_next, (
                select at from {{.Schema}}.next_due(p_queue, p_kinds, v_now, v_now + {{.Schema}}.micros(p_horizon))));
        end if;
    end if;

    if v_moved or v_counting then
        delete from {{.Schema}}.turn where ctid = (
            select ctid from {{.Schema}}.turn where queue = p_queue and kinds = v_kinds and seq between t.seq and t.seq
            order by seq for update skip locked);
        if found or v_counting or t.seq is null then -- else a claim beside this one has moved the turn on
            insert into {{.Schema}}.turn
            values (p_queue, v_kinds, v_seq, v_now, t.served, t.open, case when v_counting then s.revision end);
        end if;
    end if;

    return next {{.Schema}}.note(json_build_object(
        'now', {{.Schema}}.utc(v_now), 'next', {{.Schema}}.utc(v_next), 'cut', v_cut, 'lanes', v_lanes,
        'fair', case when s.limited or s.stale or v_grouped then array[p_queue] end,
        'scan', (date_part('epoch', v_scan) * 1e9)::bigint));
end
$$;
