-- Rate limits, which count the rows of start_log.

-- How many more jobs may start under a rate, and when the oldest start leaves the
-- window. It yields no row if the window is empty.
create or replace function @._rate_room(p_queue text, p_group text, p_jobs integer, p_per interval, p_now timestamptz)
returns table (room bigint, free_at timestamptz)
language sql stable as $$
    select p_jobs - (select total from @.start_log where queue = p_queue and grp = p_group
                     order by at desc, total desc limit 1) + total - jobs,
           at + p_per
    from @.start_log
    where p_jobs is not null and queue = p_queue and grp = p_group and at > p_now - p_per
    order by at, total
    limit 1
$$;

-- Logs one start for each element of p_groups.
create or replace function @._log_starts(p_queue text, p_groups text[], p_per interval, p_now timestamptz) returns void
language plpgsql as $$
begin
    insert into @.start_log (at, until, total, jobs, queue, grp)
    select greatest(p_now, last.at), greatest(p_now, last.at) + p_per, coalesce(last.total, 0) + g.jobs, g.jobs, p_queue, g.name
    from (select name, count(*) as jobs from unnest(p_groups) name group by name) g
    left join lateral (select at, total from @.start_log where queue = p_queue and grp = g.name
                       order by at desc, total desc limit 1) last on true;
end
$$;
