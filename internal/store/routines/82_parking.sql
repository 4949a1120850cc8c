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

-- In ordered groups, parks the jobs behind the head of the line (p_heads) until it ends, and
-- returns how many. The head is locked meanwhile, so whoever ends it is sure to see them.
create or replace function @._park_followers(
    p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_only_kinds text[], p_heads bigint[]
) returns integer
language plpgsql as $$
declare
    v_rows tid[] := array(
        select j.ctid
        from (
            select * from unnest(p_groups, p_only_kinds, p_heads) g(name, only_kind, head)
            where head is not null and coalesce(
                (select true from @.failed where id = head for update skip locked),
                (select true from @.waiting where id = head for update skip locked),
                (select true from @.blocked where id = head for update skip locked))
            offset 0) g,
        lateral (
            select locked.ctid from @._due_in_group(p_queue, p_priority, g.name, g.only_kind, p_kinds, '-infinity', 0) due, lateral (
                select ctid from @.waiting
                where ctid = due.row_id and queue = p_queue and parked_until is null and id + 0 > g.head for update skip locked) locked
            limit 100) j
        limit 2000);
begin
    update @.waiting set parked_until = 'infinity' where ctid = any(v_rows);
    return cardinality(v_rows);
end
$$;

-- Parks about p_budget jobs of groups that are over their rates until p_untils, and returns how many.
--
-- Moving a group's jobs out and back must cost less than stepping over the group until then. So only
-- small groups are parked, and only the very smallest unless the steps delay other jobs (p_urgent).
-- Finding that a group is too large has a cost too, so it starts anywhere, and stops once most are.
create or replace function @._park_over_rate(
    p_queue text, p_priority smallint, p_kinds text[], p_groups text[], p_only_kinds text[], p_untils timestamptz[],
    p_urgent boolean, p_budget integer, p_now timestamptz
) returns integer
language plpgsql as $$
declare
    v_first   integer := random() * cardinality(p_groups);
    v_misses  integer := 0; -- how many more groups were too large than were parked
    v_parked  integer := 0;
    v_seconds float;
    v_most    integer;
    v_rows    tid[];
    g         integer;
begin
    for i in 1 .. cardinality(p_groups) loop
        g := (v_first + i) % cardinality(p_groups) + 1;
        continue when p_untils[g] is null;
        v_seconds := date_part('epoch', p_untils[g] - p_now);
        v_most := case when p_urgent then least(1000, 8 * v_seconds) else least(4, v_seconds / 4) end;
        v_rows := array(select row_id from @._due_in_group(p_queue, p_priority, p_groups[g], p_only_kinds[g], p_kinds, '-infinity', 0) limit v_most + 1);
        if cardinality(v_rows) > v_most then
            v_misses := v_misses + 1;
        else
            v_rows := array(select ctid from @.waiting where ctid = any(v_rows) and queue = p_queue and parked_until is null for update skip locked);
            update @.waiting set parked_until = p_untils[g] where ctid = any(v_rows);
            v_parked := v_parked + cardinality(v_rows);
            v_misses := v_misses - 1;
        end if;
        exit when v_misses > 3 or v_parked >= p_budget;
    end loop;
    return v_parked;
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
    v_more   boolean;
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
    delete from @.group_cursor where ctid = any(array(
        select ctid from @.group_cursor where until <= p_now order by until limit 10000 for update skip locked));
    delete from @.start_log where ctid = any(array(
        select ctid from @.start_log where until <= p_now - interval '1 minute' -- a claim in flight counts from an earlier time
        order by until limit 10000 for update skip locked));
    get diagnostics v_count = row_count;

    -- A pool may have thousands of queues, so this visits only those that have parked jobs.
    with recursive parked(queue, first_at) as (
        select '' collate "C", null::timestamptz
        union all
        select next.* from parked, lateral (
            select queue, parked_until from @.waiting where parked_until is not null and queue > parked.queue
            order by queue, parked_until limit 1) next
    )
    select coalesce(bool_or(@._unpark_due(queue, p_now)), false) into v_more from parked
    where first_at <= p_now and (select queues ?| array[queue, '*'] from @.lease where id = p_lease);
    return v_count = 10000 or v_more;
end
$$;
