-- What groups and limits store. Grouped jobs have indexes of their own, so that
-- plain jobs pay nothing for them.

-- Due jobs, for the walk from group to group.
create index job_group_due on {{.Schema}}.job (queue, priority, grp, run_at, id)
    where state = 'waiting' and grp is not null and wake_at is null;
-- Jobs kept out of that walk: not yet due, over their rate, or held (wake_at is infinity).
create index job_parked on {{.Schema}}.job (queue, wake_at, grp, id) where state = 'waiting' and wake_at is not null;
-- Each group's line, for Ordered.
create index job_line on {{.Schema}}.job (queue, grp, id) where grp is not null;

-- The starts that rates count; the whole queue's are under the group ''. Rows
-- are only added, and carry a running total, so the starts in a window take two
-- probes however many there are and however old the oldest snapshot is.
create table {{.Schema}}.start_log (
    at    timestamptz not null,
    until timestamptz not null,
    total bigint not null, -- including this row's jobs
    jobs  integer not null,
    queue text collate "C" not null,
    grp   text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

create index start_log_window on {{.Schema}}.start_log (queue, grp, at, total);
create index start_log_until on {{.Schema}}.start_log (until);

-- Where the last fair claim left off. Each adds a row and deletes the one
-- before, rather than updating it, so the newest is always first in the index.
create table {{.Schema}}.turn (
    queue    text collate "C" not null,
    kinds    bigint not null,   -- a hash: pools with other kinds see other groups
    seq      bigint not null,
    at       timestamptz not null,
    served   text[] not null,   -- the last group served, by priority
    open     bigint[],          -- the claims that still had running jobs, if counted
    revision bigint,            -- of the limits they were counted under
    primary key (queue, kinds, seq)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

create index turn_at on {{.Schema}}.turn (at);

-- Lines that could not be advanced, because someone had the next job locked.
create table {{.Schema}}.stalled_line (
    queue text collate "C" not null,
    grp   text collate "C" not null
);

create index stalled_line_group on {{.Schema}}.stalled_line (queue, grp);

-- These two have no key, and in a publication such a table refuses every delete.
alter table {{.Schema}}.start_log replica identity full;
alter table {{.Schema}}.stalled_line replica identity full;

-- How many more may start under a rate, and when the oldest start leaves the window.
create function {{.Schema}}.rate_room(p_queue text, p_grp text, p_jobs integer, p_per interval, p_now timestamptz)
returns table (room bigint, free_at timestamptz)
language sql stable as $$
    select p_jobs - (select total from {{.Schema}}.start_log where queue = p_queue and grp = p_grp
                     order by at desc, total desc limit 1) + total - jobs,
           at + p_per
    from {{.Schema}}.start_log
    where p_jobs is not null and queue = p_queue and grp = p_grp and at > p_now - p_per
    order by at, total
    limit 1
$$;

-- Logs one start for each element of p_groups.
create function {{.Schema}}.log_starts(p_queue text, p_groups text[], p_per interval, p_now timestamptz) returns void
language plpgsql as $$
begin
    insert into {{.Schema}}.start_log
    select greatest(p_now, last.at), greatest(p_now, last.at) + p_per, coalesce(last.total, 0) + g.jobs, g.jobs, p_queue, g.name
    from (select name, count(*) as jobs from unnest(p_groups) name group by name) g
    left join lateral (select at, total from {{.Schema}}.start_log where queue = p_queue and grp = g.name
                       order by at desc, total desc limit 1) last on true;
end
$$;

-- Returns parked jobs whose time has come to the walk, and says whether more remain.
create function {{.Schema}}.unpark(p_queue text, p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_rows tid[] := array(
        select ctid from {{.Schema}}.job where state = 'waiting' and queue = p_queue and wake_at <= p_now
        order by wake_at limit 1000 for update skip locked);
begin
    -- Behind a flood, each other group that has fallen due also gets a few through.
    if cardinality(v_rows) = 1000 then
        v_rows := v_rows || array(
            with recursive g(at, name, n) as (
                select p_now, '' collate "C", 0
                union all
                select j.wake_at, j.grp, n + 1 from g, lateral (
                    select wake_at, grp from {{.Schema}}.job
                    where state = 'waiting' and queue = p_queue and wake_at <= g.at and (wake_at, grp) < (g.at, g.name)
                    order by wake_at desc, grp desc limit 1) j
                where n < 200
            )
            select j.ctid from g, lateral (
                select ctid from {{.Schema}}.job
                where state = 'waiting' and queue = p_queue and wake_at between g.at and g.at and grp = g.name
                order by wake_at, id limit 10 for update skip locked) j);
    end if;
    if cardinality(v_rows) > 0 then
        update {{.Schema}}.job set wake_at = null where ctid = any(v_rows);
        perform {{.Schema}}.wake(p_queue);
    end if;
    return cardinality(v_rows) >= 1000;
end
$$;

-- Frees jobs that were parked under limits that have since changed, and says
-- whether more remain.
create function {{.Schema}}.unpark_stale(p_queue text, p_revision bigint) returns boolean
language plpgsql as $$
declare
    v_ids bigint[] := array(
        select id from {{.Schema}}.job where state = 'waiting' and queue = p_queue and wake_at > run_at
        order by wake_at desc limit 5000);
    v_rows tid[] := array(select ctid from {{.Schema}}.job where id = any(v_ids) for update skip locked);
begin
    update {{.Schema}}.job set wake_at = {{.Schema}}.parking(grp, run_at) where ctid = any(v_rows);
    if cardinality(v_ids) < 5000 and cardinality(v_rows) = cardinality(v_ids) then
        update {{.Schema}}.queue_setting set stale = false where ctid = (
            select ctid from {{.Schema}}.queue_setting where name = p_queue and revision = p_revision for update skip locked);
    end if;
    return cardinality(v_ids) = 5000 and cardinality(v_rows) > 0;
end
$$;

-- Takes blocked groups out of the walk, and returns how many jobs that moved.
--
-- The jobs behind the head of a line are parked until it ends. The head
-- is marked while it is locked, so whoever ends it is sure to see the mark.
-- A group over its rate is parked until p_untils, if it is small enough that
-- moving its jobs out and back costs less than stepping over it meanwhile.
create function {{.Schema}}.park(
    p_queue text, p_priority smallint, p_groups text[], p_heads bigint[], p_untils timestamptz[], p_now timestamptz
) returns integer
language plpgsql as $$
declare
    v_heads  tid[];
    v_ids    bigint[];
    v_held   text[];
    v_rows   tid[];
    v_untils timestamptz[];
begin
    select array_agg(h.ctid), array_agg(head), array_agg(h.grp) into v_heads, v_ids, v_held
    from unnest(p_heads) head, lateral (
        select ctid, grp from {{.Schema}}.job where id = head and token is null for update skip locked) h;
    update {{.Schema}}.job set blocks = true where ctid = any(v_heads);

    select array_agg(row), array_agg(until) into v_rows, v_untils from (
        select j.ctid as row, g.until
        from (
            select name, head, 'infinity'::timestamptz as until, 100 as most from unnest(v_held, v_ids) h(name, head)
            union all
            select name, 0, until, most
            from unnest(p_groups, p_heads, p_untils) g(name, head, until),
                 lateral (select least(1000, greatest(0, 8 * date_part('epoch', until - p_now)))::integer as most) m
            where head is null and until is not null and (
                select id from {{.Schema}}.job
                where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
                order by run_at, id offset most limit 1) is null
        ) g,
        lateral (
            select ctid from {{.Schema}}.job
            where state = 'waiting' and wake_at is null and queue = p_queue and priority = p_priority and grp = g.name
              and id + 0 > g.head
            order by run_at, id limit g.most for update skip locked) j
        limit 2000
    ) p;
    update {{.Schema}}.job j set wake_at = p.until from unnest(v_rows, v_untils) p(row, until) where j.ctid = p.row;
    return coalesce(cardinality(v_rows), 0);
end
$$;

-- Called when marked jobs have ended: in each of their groups, the first held
-- job rejoins the walk and takes over the mark. If someone has that job locked,
-- waiting would stall outcomes and upkeep, so the line is noted for later.
create function {{.Schema}}.advance_lines(p_queues text[], p_groups text[]) returns void
language plpgsql as $$
declare
    v_rows tid[];
begin
    with firsts as materialized (
        select line.*, (select ctid from {{.Schema}}.job
                        where id = j.id and token is null and wake_at is not distinct from 'infinity' for update skip locked) as row
        from unnest(p_queues, p_groups) line(queue, grp), lateral (
            select id from {{.Schema}}.job
            where state = 'waiting' and queue = line.queue and wake_at >= 'infinity' and grp = line.grp
            order by wake_at, id limit 1) j
    ),
    noted as (insert into {{.Schema}}.stalled_line select queue, grp from firsts where row is null)
    select array_agg(row) filter (where row is not null) into v_rows from firsts;
    update {{.Schema}}.job set wake_at = {{.Schema}}.parking(grp, run_at), blocks = true where ctid = any(v_rows);
end
$$;

-- A pool's share of the upkeep of groups. Says whether more remains.
create function {{.Schema}}.tidy_groups(p_lease bigint, p_now timestamptz) returns boolean
language plpgsql as $$
declare
    v_count  integer;
    v_queues text[];
    v_groups text[];
begin
    with stalled as (
        delete from {{.Schema}}.stalled_line where ctid = any(array(
            select ctid from {{.Schema}}.stalled_line order by queue, grp limit 10000 for update skip locked))
        returning queue, grp
    )
    select array_agg(queue), array_agg(grp) into v_queues, v_groups from stalled;
    if v_queues is not null then
        perform {{.Schema}}.advance_lines(v_queues, v_groups);
    end if;

    delete from {{.Schema}}.turn where ctid = any(array(
        select ctid from {{.Schema}}.turn where at < p_now - interval '1 day' order by at limit 1000 for update skip locked));
    delete from {{.Schema}}.start_log where ctid = any(array(
        select ctid from {{.Schema}}.start_log where until <= p_now - interval '1 minute' -- a claim in flight counts from earlier
        order by until limit 10000 for update skip locked));
    get diagnostics v_count = row_count;
    return coalesce((select bool_or({{.Schema}}.unpark(name, p_now))
                     from {{.Schema}}.lease, jsonb_object_keys(queues) name where id = p_lease), false)
        or v_count = 10000;
end
$$;
