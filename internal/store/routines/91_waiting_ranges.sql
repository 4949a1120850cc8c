-- Reading the table waiting by the indexes that claims use. Lists and statistics have no
-- indexes of their own, because each one would slow every insert.

-- The queues that have waiting jobs, found with one probe of each index for each queue.
create or replace function @._waiting_queues() returns text[]
language plpgsql stable @pinned_plans as $$
begin
    return array(
        with recursive q(name) as (
            select ''::text collate "C"
            union all
            select least(
                (select queue from @.waiting where grp is null and queue > name order by queue, priority limit 1),
                (select queue from @.waiting where grp is not null and queue > name order by queue, grp, id limit 1))
            from q where name is not null)
        select name from q where name <> '');
end
$$;

-- A queue's waiting jobs fall into three ranges, each of which an index can read alone.
-- These are their names, and the states that their jobs can be in.
create or replace view @._waiting_range (range, states) as
values ('due', '{ready}'::text[]), ('later', '{scheduled,retrying}'), ('grouped', '{ready,scheduled,retrying}');

-- The jobs of one range. Those without a group come in the order of a claim.
create or replace function @._waiting_in_range(p_queue text, p_range text)
returns table (id bigint, kind text, run_at timestamptz, changed_at timestamptz, attempt integer)
language sql stable as $$
    select j.* from generate_series(4, -4, -1) p(priority), lateral (
        select id, kind, run_at, changed_at, attempt from @.waiting
        where grp is null and queue = p_queue and priority = p.priority
          and run_at >= case p_range when 'due' then '-infinity' else statement_timestamp() + interval '1 microsecond' end
          and run_at <= case p_range when 'due' then statement_timestamp() else 'infinity' end
        order by run_at, id offset 0) j
    where p_range <> 'grouped'
    union all
    (select id, kind, run_at, changed_at, attempt from @.waiting
     where p_range = 'grouped' and queue = p_queue and grp is not null order by grp, id)
$$;

-- How many jobs to read from each range. The queues share 25,000.
create or replace function @._range_budget(p_queues text[]) returns integer
language sql immutable as $$
    select least(10000, greatest(100, 25000 / greatest(cardinality(p_queues), 1)))
$$;

-- A group's waiting jobs, in the order of their ids. _first_in_line says why it uses BETWEEN.
create or replace function @._waiting_in_group(p_queue text, p_group text) returns table (id bigint, run_at timestamptz)
language sql stable as $$
    select id, run_at from @.waiting where queue = p_queue and grp between p_group and p_group order by grp, id
$$;

-- A queue's grouped jobs that are parked until a time, soonest first.
create or replace function @._parked_for_a_time(p_queue text)
returns table (id bigint, grp text, run_at timestamptz, changed_at timestamptz, attempt integer)
language sql stable as $$
    select id, grp, run_at, changed_at, attempt from @.waiting
    where queue = p_queue and parked_until > statement_timestamp() and parked_until < 'infinity' order by parked_until
$$;
