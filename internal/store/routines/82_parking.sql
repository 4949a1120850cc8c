-- Parking. A fair claim walks from group to group, and a group that cannot start a job
-- costs it a step all the same. Parking takes such a group's jobs out of that walk.

-- Returns parked jobs whose time has come to the walk, and says whether more remain.
create or replace function @._unpark_due(p_queue text, p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_rows tid[] := array(
        select ctid from @.waiting where queue = p_queue and parked_until <= p_now
        order by parked_until limit 1000 for update skip locked);
begin
    -- One group may have a flood of such jobs, so each of the others also gets a few through.
    if cardinality(v_rows) = 1000 then
        v_rows := v_rows || array(
            with recursive g(at, name, n) as (
                select p_now, '' collate "C", 0
                union all
                select j.parked_until, j.grp, n + 1 from g, lateral (
                    select parked_until, grp from @.waiting
                    where queue = p_queue and parked_until <= g.at and (parked_until, grp) < (g.at, g.name)
                    order by parked_until desc, grp desc limit 1) j
                where n < 200
            )
            select j.ctid from g, lateral (
                select ctid from @.waiting
                where queue = p_queue and parked_until between g.at and g.at and grp = g.name
                order by parked_until, id limit 10 for update skip locked) j);
    end if;
    if cardinality(v_rows) > 0 then
        update @.waiting set parked_until = null where ctid = any(v_rows);
        perform @._wake(p_queue);
    end if;
    return cardinality(v_rows) >= 1000;
end
$$;

-- Unparks jobs that were parked under limits that have since changed, and says
-- whether more remain.
create or replace function @._unpark_stale(p_queue text, p_revision bigint) returns boolean
language plpgsql as $$
declare
    v_ids bigint[] := array(
        select id from @.waiting where queue = p_queue and parked_until > run_at order by parked_until desc limit 5000);
    v_rows tid[] := array(select ctid from @.waiting where id = any(v_ids) for update skip locked);
begin
    update @.waiting set parked_until = @._parked_until(grp, run_at) where ctid = any(v_rows);
    if cardinality(v_ids) < 5000 and cardinality(v_rows) = cardinality(v_ids) then
        update @.queue_setting set stale = false where ctid = (
            select ctid from @.queue_setting where name = p_queue and revision = p_revision for update skip locked);
    end if;
    return cardinality(v_ids) = 5000 and cardinality(v_rows) > 0;
end
$$;

-- Parks the jobs of groups that cannot start any, and returns how many.
--
-- In an ordered group, the jobs behind the head of the line (p_heads) are parked until
-- it ends. The head is locked meanwhile, so whoever ends it is sure to see them.
-- A group that is over its rate is parked until p_untils, provided that it is small:
-- moving its jobs out and back must cost less than stepping over it until then.
create or replace function @._park_groups(
    p_queue text, p_priority smallint, p_groups text[], p_heads bigint[], p_untils timestamptz[], p_now timestamptz
) returns integer
language plpgsql as $$
declare
    v_rows   tid[];
    v_untils timestamptz[];
begin
    select array_agg(row), array_agg(until) into v_rows, v_untils from (
        select j.ctid as row, g.until
        from (
            select name, head, 'infinity'::timestamptz as until, 100 as most
            from unnest(p_groups, p_heads) g(name, head)
            where head is not null and coalesce(
                (select true from @.failed where id = head for update skip locked),
                (select true from @.waiting where id = head for update skip locked),
                (select true from @.blocked where id = head for update skip locked))
            union all
            select name, 0, until, most
            from unnest(p_groups, p_heads, p_untils) g(name, head, until),
                 lateral (select least(1000, greatest(0, 8 * date_part('epoch', until - p_now)))::integer as most) m
            where head is null and until is not null and (
                select id from @.waiting
                where parked_until is null and queue = p_queue and priority = p_priority and grp = g.name
                order by run_at, id offset most limit 1) is null
        ) g,
        lateral (
            select ctid from @.waiting
            where parked_until is null and queue = p_queue and priority = p_priority and grp = g.name and id + 0 > g.head
            order by run_at, id limit g.most for update skip locked) j
        limit 2000
    ) p;
    update @.waiting j set parked_until = p.until from unnest(v_rows, v_untils) p(row, until) where j.ctid = p.row;
    return coalesce(cardinality(v_rows), 0);
end
$$;

-- In each of these groups, unparks the first job that is parked behind another. If
-- someone has that job locked, waiting would stall outcomes and upkeep, so the group is
-- noted in stalled_line instead.
create or replace function @._advance_lines(p_queues text[], p_groups text[]) returns void
language plpgsql as $$
declare
    v_rows tid[];
begin
    with firsts as materialized (
        select line.*, (select ctid from @.waiting
                        where id = j.id and parked_until is not distinct from 'infinity' for update skip locked) as row
        from unnest(p_queues, p_groups) line(queue, grp), lateral (
            select id from @.waiting
            where queue = line.queue and parked_until >= 'infinity' and grp = line.grp
            order by parked_until, id limit 1) j
    ),
    noted as (insert into @.stalled_line (queue, grp) select queue, grp from firsts where row is null)
    select array_agg(row) filter (where row is not null) into v_rows from firsts;
    if v_rows is not null then
        update @.waiting set parked_until = @._parked_until(grp, run_at) where ctid = any(v_rows);
    end if;
end
$$;

-- Called with the queues and groups of jobs that are done, which no longer hold their lines.
create or replace function @._leave_lines(p_queues text[], p_groups text[]) returns void
language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        -- This snapshot may be older than the parking, so upkeep must look.
        insert into @.stalled_line (queue, grp) select distinct queue, grp from unnest(p_queues, p_groups) l(queue, grp) where grp is not null;
    elsif exists (select from @.queue_setting where name = any(p_queues) and (ordered or stale)) then
        perform @._advance_lines(p_queues, p_groups);
    end if;
end
$$;

-- A pool's share of the upkeep of groups. Says whether more remains.
create or replace function @._tidy_groups(p_lease bigint, p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_count  integer;
    v_queues text[];
    v_groups text[];
begin
    with stalled as (
        delete from @.stalled_line where ctid = any(array(
            select ctid from @.stalled_line order by queue, grp limit 10000 for update skip locked))
        returning queue, grp
    )
    select array_agg(queue), array_agg(grp) into v_queues, v_groups from stalled;
    if v_queues is not null then
        perform @._advance_lines(v_queues, v_groups);
    end if;

    delete from @.turn where ctid = any(array(
        select ctid from @.turn where at < p_now - interval '1 day' order by at limit 1000 for update skip locked));
    delete from @.start_log where ctid = any(array(
        select ctid from @.start_log where until <= p_now - interval '1 minute' -- a claim in flight counts from an earlier time
        order by until limit 10000 for update skip locked));
    get diagnostics v_count = row_count;
    return coalesce((select bool_or(@._unpark_due(name, p_now)) from @.lease, unnest(@._queues_of(queues)) name where id = p_lease), false)
        or v_count = 10000;
end
$$;
