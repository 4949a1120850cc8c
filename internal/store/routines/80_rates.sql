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

-- The limits that apply to a group: its own, or else those of its queue.
create or replace function @._limits_of_group(s @.queue_setting, p_group text)
returns table (concurrency integer, rate integer, rate_per interval, weight integer)
language sql stable as $$
    select coalesce(own.concurrency, s.group_concurrency), coalesce(own.rate, s.group_rate), coalesce(own.rate_per, s.group_rate_per),
           coalesce(own.weight, 1)
    from (select) one left join lateral (
        select * from @.group_setting where s.has_group_settings and queue = s.name and grp = p_group limit 1) own on true
$$;

-- Logs one start for each element of p_groups that has a rate. Here '' stands for the whole queue.
create or replace function @._log_starts(s @.queue_setting, p_groups text[], p_now timestamptz) returns void
language plpgsql as $$
begin
    insert into @.start_log (at, until, total, jobs, queue, grp)
    select greatest(p_now, last.at), greatest(p_now, last.at) + r.per, coalesce(last.total, 0) + g.jobs, g.jobs, s.name, g.name
    from (select name, count(*) as jobs from unnest(p_groups) name group by name) g
    cross join lateral (select case g.name when '' then s.rate_per else rate_per end as per from @._limits_of_group(s, g.name)) r
    left join lateral (select at, total from @.start_log where queue = s.name and grp = g.name
                       order by at desc, total desc limit 1) last on true
    where r.per is not null;
end
$$;
