-- Cursors for groups. While an old snapshot is open, dead index entries pile up before each
-- group's first job. A claim that has stepped over many notes where its groups' jobs begin, and
-- later claims start there. On a healthy table there are no cursors, and none is looked up.
--
-- A job can commit behind a cursor. It is taken once its group has no job after the cursor, or
-- else when the cursor expires and a claim reads the group from its head again.

-- How many entries of the two indexes of grouped jobs this session has lately read, dead ones included.
-- Only the difference between two calls in one transaction has a meaning. The indexes are looked up by
-- name at each call, because REINDEX CONCURRENTLY gives them new OIDs.
create or replace function @._group_entries_read() returns bigint
language sql
return pg_stat_get_xact_tuples_returned(to_regclass('waiting'::regclass::text || '_group_due'))
     + pg_stat_get_xact_tuples_returned(to_regclass('waiting'::regclass::text || '_group_kind'));

-- A job that is given back keeps its place, which is behind its group's cursor. This lets claims find it at once.
create or replace function @._drop_group_cursors(p_queues text[]) returns void
language plpgsql as $$
begin
    delete from @.group_cursor where ctid = any(array(select ctid from @.group_cursor where queue = any(p_queues) for update skip locked));
end
$$;

create or replace function @._group_cursor(p_queue text, p_kinds_hash bigint, p_priority smallint, p_group text, p_now timestamptz)
returns table (after_at timestamptz, after_id bigint, until timestamptz)
language sql stable as $$
    select after_at, after_id, until from @.group_cursor
    where queue = p_queue and kinds = p_kinds_hash and priority = p_priority and grp = p_group and until > p_now
    order by until desc, after_at desc, after_id desc limit 1
$$;

-- Moves the cursor of each of these groups up to its first job, if enough dead entries lie between.
-- Cursors expire one after another, at such intervals that reading their groups from the head
-- again takes about 2.5% of the time. A cursor that moves keeps its time of expiry.
create or replace function @._move_group_cursors(
    p_queue text, p_kinds_hash bigint, p_priority smallint, p_kinds text[], p_groups text[], p_now timestamptz
) returns void
language plpgsql as $$
declare
    c_worth_skipping constant integer := 8;
    c_life_per_entry constant interval := '20 microseconds'; -- 40 times what it takes to step over one
    v_last_expiry timestamptz := greatest(p_now + interval '1 second', (select until from @.group_cursor order by until desc limit 1));
    v_group text;
    v_read  bigint;
    v_first record;
begin
    foreach v_group in array p_groups loop
        v_read := @._group_entries_read();
        select j.run_at, j.id, c.until into v_first
        from (select) one left join @._group_cursor(p_queue, p_kinds_hash, p_priority, v_group, p_now) c on true,
             lateral (select * from @._due_in_group(p_queue, p_priority, v_group, null, p_kinds,
                                                    coalesce(c.after_at, '-infinity'), coalesce(c.after_id, 0)) limit 1) j;
        v_read := @._group_entries_read() - v_read - coalesce(cardinality(p_kinds), 1);
        continue when not found or v_read < c_worth_skipping;
        if v_first.until is null then
            v_last_expiry := v_last_expiry + v_read * c_life_per_entry;
        end if;
        insert into @.group_cursor (queue, kinds, priority, grp, until, after_at, after_id)
        values (p_queue, p_kinds_hash, p_priority, v_group, coalesce(v_first.until, v_last_expiry), v_first.run_at, v_first.id - 1);
    end loop;
end
$$;
