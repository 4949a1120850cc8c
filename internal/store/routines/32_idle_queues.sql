-- A claim reads nine priorities of each of its queues, and takes a lock for each queue. That is
-- too much to spend on thousands of idle queues at every poll, so a pool asks this first.

-- Which of these queues have a job, of any kind, that is due within p_horizon. An empty queue costs
-- two index probes, and one whose jobs are all for later costs a few more.
create or replace function @._queues_with_work(p_queues text[], p_horizon bigint) returns json
language plpgsql @pinned_plans as $$
declare
    v_by timestamptz := clock_timestamp() + @._micros(p_horizon);
begin
    return to_json(array(
        select q.name from unnest(p_queues) q(name)
        where case when (
                select first.run_at <= v_by
                    -- Few queues use more than one priority, so look for another before reading each.
                    or (select true from @.waiting where grp is null and queue = q.name and priority > first.priority order by priority limit 1) is not null
                        and (select at is not null from @._next_due(q.name, null, '-infinity', v_by))
                from (select priority, run_at from @.waiting where grp is null and queue = q.name order by priority, run_at limit 1) first)
            or (select (select due from @._grouped_work(q.name, null, v_by)) or (select stale from @.queue_setting where name = q.name)
                from (select from @.waiting where grp is not null and queue = q.name order by grp, id limit 1) grouped)
        then (select paused from @.queue_setting where name = q.name) is not true end));
end
$$;
