-- Reading the grouped jobs that are due. Two indexes hold them.
--
-- waiting_group_due has each group's jobs of all kinds together. A claim that reads it must step over
-- the jobs of kinds that it lacks. waiting_group_kind keeps each kind apart, so a claim that reads it
-- must probe it once for each of its kinds, and merge what it finds. _kinds_to_read chooses. Here and
-- in the callers, p_kinds is its choice: the kinds to read, or null to read waiting_group_due.
--
-- A probe compares every entry up to the end of its page, so waiting_group_kind holds hashes of the names,
-- which are cheaper to compare. Whoever locks a job checks its queue and kind.
--
-- A group's oldest jobs are claimed first, and their entries stay until a vacuum. So the walk from
-- group to group reads an index backward, which meets each group at its newest job.

create or replace view @._grouped_due as
select ctid as row_id, id, run_at, queue, priority, kind, grp, bytes, max_batch, expires_at,
       hashtextextended(queue, priority) as queue_hash, hashtextextended(kind, 0) as kind_hash
from @.waiting where grp is not null and parked_until is null;

-- The entries of waiting_group_kind for one kind.
create or replace function @._grouped_of_kind(p_queue text, p_priority smallint, p_kind text) returns setof @._grouped_due
language sql stable as $$
    select * from @._grouped_due where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash = hashtextextended(p_kind, 0)
$$;

-- The first group after p_after, by name, that has a due job.
create or replace function @._next_group(p_queue text, p_priority smallint, p_after text) returns table (name text)
language sql stable as $$
    select grp from @._grouped_due where queue = p_queue and priority = p_priority and grp > p_after order by grp, run_at desc limit 1
$$;

create or replace function @._next_group_of_kind(p_queue text, p_priority smallint, p_kind text, p_after text) returns table (name text)
language sql stable as $$
    select grp from @._grouped_of_kind(p_queue, p_priority, p_kind) where grp > p_after order by grp, run_at desc limit 1
$$;

-- How a claimer of p_own_kinds (null for all) should read one priority. It is empty if there is nothing
-- to read. p_served is the group that was served last. Dead entries lie before it, so searches start there.
create or replace function @._kinds_to_read(p_queue text, p_priority smallint, p_own_kinds text[], p_served text) returns text[]
language plpgsql stable as $$
declare
    c_few constant integer := 100; -- jobs of other kinds, which cost less to step over than a merge does
    v_kinds text[];
begin
    if p_own_kinds is null then
        perform from unnest(array[p_served, '']) after, lateral (
            select from @._grouped_due where queue = p_queue and priority = p_priority and grp >= after order by grp, run_at desc limit 1) j
        limit 1;
        return case when not found then '{}'::text[] end;
    end if;

    v_kinds := array(
        select own from unnest(p_own_kinds) own
        where coalesce(
            (select grp from @._grouped_of_kind(p_queue, p_priority, own) where grp >= p_served order by grp, run_at desc limit 1),
            (select name from @._next_group_of_kind(p_queue, p_priority, own, '') where p_served <> '')) is not null);
    if cardinality(v_kinds) <= 1 then
        return v_kinds;
    end if;

    -- The jobs of other kinds lie in the gaps between these.
    perform from (
        select hash as low, lead(hash, 1, 9223372036854775807) over (order by hash) as high
        from (select hashtextextended(unnest(v_kinds), 0) union all select -9223372036854775808) own(hash)) gap,
    lateral (select from @._grouped_due
             where queue_hash = hashtextextended(p_queue, p_priority) and kind_hash > gap.low and kind_hash < gap.high
             order by kind_hash offset 0) j
    offset c_few limit 1;
    return case when found then v_kinds end;
end
$$;

-- A group's due jobs after a position, in the order of a claim and without locking them. p_only_kind
-- may name the only one of p_kinds that the group has, which saves a merge. It reads no further than its caller does.
create or replace function @._due_in_group(
    p_queue text, p_priority smallint, p_group text, p_only_kind text, p_kinds text[], p_after_at timestamptz, p_after_id bigint
) returns table (row_id tid, run_at timestamptz, id bigint)
language sql stable as $$
    (select row_id, run_at, id from @._grouped_of_kind(p_queue, p_priority, coalesce(p_only_kind, p_kinds[1]))
     where (p_only_kind is not null or cardinality(p_kinds) = 1) and grp = p_group and (run_at, id) > (p_after_at, p_after_id)
     order by run_at, id)
    union all
    (select row_id, run_at, id from @._grouped_due
     where p_kinds is null and queue = p_queue and priority = p_priority and grp = p_group and (run_at, id) > (p_after_at, p_after_id)
     order by run_at, id)
    union all
    (with recursive merged(row_id, run_at, id) as (
        select null::tid, p_after_at, p_after_id
        union all
        select next.* from merged, lateral (
            select j.* from (select unnest(p_kinds) as name) k, lateral (
                select row_id, run_at, id from @._grouped_of_kind(p_queue, p_priority, k.name)
                where grp = p_group and (run_at, id) > (merged.run_at, merged.id)
                order by run_at, id limit 1) j
            order by run_at, id limit 1) next)
     select * from merged where p_only_kind is null and cardinality(p_kinds) > 1 and row_id is not null)
$$;

-- Whether a queue has a due job in a group, of one of p_own_kinds.
create or replace function @._has_grouped_kind(p_queue text, p_own_kinds text[]) returns boolean
language plpgsql stable as $$
begin
    return exists (
        with recursive used(priority) as (
            select -5::smallint
            union all
            select next.priority from used, lateral (
                select priority from @._grouped_due where queue = p_queue and priority > used.priority order by priority, grp desc limit 1) next)
        select from used, lateral (
            select from unnest(p_own_kinds) own,
                lateral (select from @._grouped_of_kind(p_queue, used.priority, own) order by grp desc, run_at limit 1) j
            offset 0) j
        where used.priority > -5);
end
$$;

-- Yields a row if a queue has a grouped job of one of p_own_kinds (null for all) that is due, or any job to
-- unpark. The newest job of its last group usually settles that, and has the fewest dead entries in its way.
create or replace function @._grouped_work(p_queue text, p_own_kinds text[], p_now timestamptz) returns table (due boolean)
language sql stable as $$
    select true from (select kind, parked_until from @.waiting where grp is not null and queue = p_queue order by grp desc, id desc limit 1) last
    where case
        when last.parked_until is null and coalesce(last.kind = any(p_own_kinds), true) then true
        when (select true from @.waiting where queue = p_queue and parked_until <= p_now order by parked_until limit 1) then true
        when (select true from @._grouped_due where queue = p_queue order by priority, grp desc limit 1)
            then p_own_kinds is null or @._has_grouped_kind(p_queue, p_own_kinds)
    end
$$;
